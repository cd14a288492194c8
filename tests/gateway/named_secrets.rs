//! Secrets that an agent uses by name.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::support::{services::Service, *};

const NOWHERE: [&str; 0] = [];

fn set(gateway: &Gateway, name: &str, value: &str) {
    gateway.cli_with_input(&["secret", "set", name, "--connection", "web"], &format!("{value}\n"));
}

/// Runs it with the secret `db` in `DB_PASSWORD`, and has a person approve it.
fn approved(Scene { gateway, agent, .. }: &Scene, command: &str) -> Value {
    let waiting = agent.on_host("exec", json!({"command": command, "secrets": {"DB_PASSWORD": "db"}}));
    gateway.cli(&["approve", id(&waiting)]);
    agent.outcome(&waiting)
}

#[test]
fn a_real_migration_runs_with_a_password_that_appears_nowhere() {
    let password = format!("{} &/'é", marker());
    let Some((scene, postgres)) = &Scene::asking().zip(Service::postgres(&password)) else { return };
    let Scene { gateway, agent, .. } = scene;
    set(gateway, "db", &password);
    assert_eq!(agent.call("list_connections", json!({}))["connections"][0]["secrets"], json!(["db"]));

    let psql = format!("{} -XAtq -h 127.0.0.1 -p {} -U app postgres", postgres.client.display(), postgres.port());
    gateway.cli(&["rule", "add", "allow", &psql, "--input", "--secret", "db"]);
    let run = |secrets: Value| {
        let data = "create table shop (id int); insert into shop values (7); table shop;\n\\! echo \"$PGPASSWORD\"\n";
        let request =
            json!({"server_id": "web", "purpose": "migrate", "command": psql, "data": data, "secrets": secrets});
        agent.call("execute_command", request)
    };
    assert_says(run(json!({}))["stderr"].as_str().unwrap(), "password");
    let result = run(json!({"PGPASSWORD": "db"}));
    assert_fields(&result, json!({"exitCode": 0, "stderr": "", "masked": 1}));
    assert!(result["stdout"].as_str().unwrap().starts_with("7\n[MASKED:secret.db:"), "{result}");

    let used = gateway.row(&["history", "--secret", "db"]);
    assert_fields(
        &used,
        json!({"callId": id(&result), "agent": "coder", "connection": "web", "secrets": ["PGPASSWORD=db"]}),
    );
    assert_eq!(gateway.places_holding(&password[..24]), NOWHERE);
    assert!(!gateway.cli(&["export", "--with-output"]).contains(&password[..24]));
}

#[test]
fn only_a_rule_that_names_the_secret_covers_a_call_with_it() {
    let Some(Scene { gateway, agent, .. }) = &Scene::asking() else { return };
    set(gateway, "db", &marker());
    set(gateway, "other", &marker());
    gateway.cli(&["rule", "preset", "read-only"]);
    gateway.cli(&["rule", "add", "allow", "id *", "--env", "DB_PASSWORD"]);
    gateway.cli(&["connection", "edit", "web", "--mode", "auto"]);
    let status = |secrets: Value| agent.on_host("exec", json!({"command": "id", "secrets": secrets}))["status"].clone();
    assert_eq!(status(json!({"DB_PASSWORD": "db"})), "awaiting_approval");
    assert_says(gateway.cli(&["pending", "--json"]), "DB_PASSWORD=db");

    gateway.cli(&["rule", "add", "allow", "id", "--secret", "db"]);
    assert_eq!(status(json!({"PGPASSWORD": "DB"})), "done");
    assert_eq!(status(json!({"PGPASSWORD": "other"})), "awaiting_approval");
    assert_eq!(status(json!({"PGHOST": "db"})), "awaiting_approval");
    assert_says(gateway.cli_fails(1, &["rule", "add", "deny", "id", "--secret", "db"]), "allow rule");

    let mistaken = marker().to_lowercase();
    let refused = agent.on_host("exec", json!({"command": "id", "secrets": {"PGPASSWORD": mistaken}}));
    assert_refused(&refused, "unknown_secret", "list_connections");
    assert_eq!(gateway.places_holding(&mistaken), NOWHERE);
}

#[test]
fn the_value_is_masked_at_any_length_in_its_encodings_and_in_later_calls() {
    let Some(scene @ Scene { gateway, agent, .. }) = &Scene::asking() else { return };
    set(gateway, "db", "q7");
    let short = approved(scene, "echo a${DB_PASSWORD}b");
    assert!(short["stdout"].as_str().unwrap().starts_with("a[MASKED:secret.db:"), "{short}");

    let value = format!("{}/+\nsecond line", marker());
    set(gateway, "db", &value);
    let encoded = approved(scene, r#"printf %s "$DB_PASSWORD" > f; base64 f; od -An -tx1 f | tr -d ' \n'"#);
    assert_eq!(scene.file("f"), value);
    assert_fields(&encoded, json!({"masked": 2}));
    gateway.cli(&["rule", "preset", "read-only"]);
    assert_fields(&agent.exec("cat f"), json!({"masked": 1}));
    assert_fields(&agent.exec("cat -n f"), json!({"masked": 2}));

    let job = agent.on_host("start_job", json!({"command": "sleep 1; echo \"$A\"", "secrets": {"A": "db"}}));
    gateway.cli(&["approve", id(&job)]);
    let job = json!({"job": agent.outcome(&job)["jobId"]});
    gateway.cli(&["secret", "remove", "db"]);
    wait_until("the job ends", || agent.on_host("job_status", job.clone())["state"] == "exited");
    assert_fields(&agent.on_host("job_logs", job), json!({"masked": 1}));
    for form in [&value[..24], &BASE64_STANDARD.encode(&value)[..24], &hex::encode(&value)[..24]] {
        assert_eq!(gateway.places_holding(form), NOWHERE);
    }
}

#[test]
fn a_connections_own_secret_comes_before_that_of_its_tag() {
    let Some(scene @ Scene { gateway, agent, .. }) = &Scene::asking() else { return };
    gateway.cli(&["connection", "edit", "web", "--add-tag", "prod,eu"]);
    let given = || {
        approved(scene, "printf %s \"$DB_PASSWORD\" > f");
        scene.file("f")
    };
    gateway.cli_with_input(&["secret", "set", "db", "--tag", "Prod"], "\u{feff}of the tag\r\n");
    assert_eq!(given(), "of the tag");
    gateway.cli_with_input(&["secret", "set", "db", "--tag", "eu"], "of another tag");
    assert_refused(
        &agent.on_host("exec", json!({"command": "id", "secrets": {"A": "db"}})),
        "unknown_secret",
        "Two tags",
    );
    set(gateway, "db", "its own");
    assert_eq!(given(), "its own");
    assert_says(gateway.cli_fails(1, &["secret", "remove", "db"]), "several");
    gateway.cli(&["connection", "remove", "web"]);
    assert_eq!(gateway.rows(&["secret", "list"]).len(), 2);
}

#[test]
fn a_reference_is_read_at_each_use() {
    let Some((scene, vault)) = &Scene::asking().zip(Service::vault()) else { return };
    let (gateway, address) = (&scene.gateway, format!("http://{}", vault.address));
    let expect = |value: &str| {
        assert_fields(&approved(scene, "printf %s \"$DB_PASSWORD\" | tee f"), json!({"masked": 1}));
        assert_eq!((scene.file("f"), gateway.places_holding(value)), (value.into(), vec![]));
    };
    succeeds(&mut vault.vault_command(&["secrets", "enable", "-path=team/old", "-version=1", "kv"]));
    for path in ["secret/shop/db", "team/old/db"] {
        let put = |value: &str| succeeds(&mut vault.vault_command(&["kv", "put", path, &format!("pw={value}")]));
        let set = ["secret", "set", "db", "--connection", "web", "--vault", path, "--field", "pw"];
        let set = [&set[..], &["--vault-address", &address]].concat();
        assert_says(gateway.cli_fails_with_input(1, &set, "root"), "nothing at that path");
        put(&marker());
        assert_says(gateway.cli_fails_with_input(1, &set, "wrong"), "refused the token");
        gateway.cli_with_input(&set, "root");
        let rotated = marker();
        put(&rotated);
        expect(&rotated);
    }

    let (value, file) = (marker(), gateway.write("source", "at first"));
    gateway.cli(&["secret", "set", "db", "--connection", "web", "--command", &format!("cat {file}")]);
    fs::write(&file, format!("{value}\n")).unwrap();
    expect(&value);
    fs::remove_file(&file).unwrap();
    assert_refused(&approved(scene, "touch ran"), "secret_unavailable", "its command failed");
    assert!(!scene.host.home().join("ran").exists());

    gateway.add_person("ops", &[]);
    let from_afar = ["secret", "set", "db", "--connection", "web", "--command", "echo x"];
    assert_says(gateway.log_in("ops").cli_fails(1, &from_afar), "only there");
}
