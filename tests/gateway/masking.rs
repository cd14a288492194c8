//! Secrets that a host prints reach neither the agent nor the log.

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown},
};

use crate::support::*;

const NOWHERE: [&str; 0] = [];

fn preset_scene() -> Option<Scene> {
    let scene = Scene::asking()?;
    scene.gateway.cli(&["rule", "preset", "read-only"]);
    scene.gateway.cli(&["rule", "add", "allow", "read_file ~/*"]);
    Some(scene)
}

fn text<'a>(result: &'a Value, field: &str) -> &'a str {
    result[field].as_str().unwrap_or_else(|| panic!("{result}"))
}

fn mask_in(text: &str) -> &str {
    &text[sshledger_masking::masks_in(text.as_bytes()).next().unwrap_or_else(|| panic!("{text}"))]
}

#[test]
fn what_the_preset_reads_is_masked_in_results_and_in_the_log() {
    let Some(scene @ Scene { gateway, host, agent }) = &preset_scene() else { return };
    let (password, token) = (marker(), format!("ghp_{}{}", marker(), &marker()[..12]));
    let compose = format!("image: shop@sha256:{}\nenvironment:\n  DB_PASSWORD: {password}\n", "ab12".repeat(16));
    fs::write(host.home().join("compose.yml"), &compose).unwrap();
    fs::write(host.home().join("app.log"), format!("open postgres://app:{password}@db/shop with {token}\n")).unwrap();

    let cat = agent.exec("cat compose.yml");
    let mask = mask_in(text(&cat, "stdout"));
    assert_fields(&cat, json!({"stdout": compose.replace(&password, mask), "masked": 1}));
    assert_says(text(&cat, "hint"), "unmasked: true");
    // The same secret has the same fingerprint in another form.
    let tail = agent.exec("tail app.log");
    assert_says(text(&tail, "stdout"), mask.rsplit(':').next().unwrap());
    assert_fields(&tail, json!({"masked": 2}));
    assert_fields(&agent.on_host("read_file", json!({"path": "compose.yml"})), json!({"content": cat["stdout"]}));
    let middle = json!({"path": "compose.yml", "offset": compose.len() - 10, "limit": 4});
    assert_fields(&agent.on_host("read_file", middle), json!({"content": mask}));

    gateway.cli(&["connection", "edit", "web", "--mode", "auto"]);
    let slowly = "head -c 35 app.log; sleep 0.3; tail -c +36 app.log";
    assert_fields(&agent.exec(slowly), json!({"stdout": tail["stdout"]}));
    let job =
        agent.on_host("start_job", json!({"command": "head -c 35 app.log; sleep 2; tail -c +36 app.log"}))["jobId"]
            .clone();
    wait_until("the job ends", || agent.on_host("job_status", json!({"job": job}))["state"] == "exited");
    assert_fields(&agent.on_host("job_logs", json!({"job": job})), json!({"content": tail["stdout"], "masked": 2}));
    for secret in [&password[..12], &password[12..], &token] {
        assert_eq!(scene.gateway.places_holding(secret), NOWHERE);
    }
}

#[test]
fn an_unmasked_call_always_waits_and_only_its_agent_sees_the_secret() {
    let Some(Scene { gateway, host, agent }) = &preset_scene() else { return };
    let password = marker();
    fs::write(host.home().join("app.ini"), format!("password = {password}\n")).unwrap();
    gateway.cli(&["connection", "edit", "web", "--mode", "auto"]);
    let request = json!({"command": "cat app.ini", "unmasked": true});
    let waiting = agent.on_host("exec", request.clone());
    assert_fields(&gateway.wait_for_pending(), json!({"unmasked": true}));
    gateway.cli(&["approve", id(&waiting)]);
    assert_fields(&agent.outcome(&waiting), json!({"stdout": format!("password = {password}\n"), "masked": null}));
    let listed = gateway.add_agent("other").call("list_commands", json!({})).to_string();
    assert!(listed.contains("[MASKED:") && !listed.contains(&password));
    assert_eq!(gateway.places_holding(&password), NOWHERE);

    assert_fields(&agent.on_host("exec", request.clone()), json!({"status": "awaiting_approval"}));
    gateway.cli(&["connection", "edit", "web", "--mode", "locked"]);
    assert_refused(&agent.on_host("exec", request), "denied_by_policy", "only a person");
}

#[test]
fn a_file_is_written_back_with_the_secrets_behind_its_masks() {
    let Some(scene @ Scene { gateway, host, agent }) = &preset_scene() else { return };
    let (password, path) = (marker(), "app.yml");
    fs::write(host.home().join(path), format!("port: 80\npassword: {password}\n")).unwrap();
    chown(host.home().join(path), Some(host.home().metadata().unwrap().uid()), None).unwrap();
    let read = agent.on_host("read_file", json!({"path": path}));
    let (content, mask) = (text(&read, "content"), mask_in(text(&read, "content")));

    let write =
        agent.on_host("write_file", json!({"path": path, "content": content.replace("port: 80", "port: 8080")}));
    assert_eq!(
        gateway.wait_for_pending()["diff"],
        format!("@@ -1,2 +1,2 @@\n-port: 80\n+port: 8080\n password: {mask}")
    );
    gateway.cli(&["approve", id(&write)]);
    assert_fields(&agent.outcome(&write), json!({"status": "done"}));
    assert_eq!(scene.file(path), format!("port: 8080\npassword: {password}\n"));

    for (path, content) in [(path, format!("colour: {mask}\n")), ("other.yml", content.into())] {
        let write = agent.on_host("write_file", json!({"path": path, "content": content}));
        assert_refused(&write, "redacted_content", "Read the file again");
    }
    assert_refused(&agent.exec(&format!("sed -i 's/x/{mask}/' app.yml")), "redacted_content", "not the secret");
    assert_eq!(gateway.places_holding(&password), NOWHERE);
}

#[test]
fn input_and_scripts_reach_the_host_whole_and_are_recorded_masked() {
    let Some(scene @ Scene { gateway, host, agent }) = &Scene::asking() else { return };
    let (password, plain) = (marker(), marker());
    let run = |tool, mut request: Value| {
        (request["server_id"], request["purpose"], request["timeout"]) = ("web".into(), "a test".into(), 1.into());
        let waiting = agent.call(tool, request);
        if waiting["isError"] == true {
            return waiting;
        }
        assert_says(gateway.cli(&["pending", "--json"]), "[MASKED:");
        gateway.cli(&["approve", id(&waiting)]);
        agent.outcome(&waiting)
    };
    let data = format!("name: {plain}\npassword: {password}\n");
    assert_fields(&run("execute_command", json!({"command": "cat > a", "data": data})), json!({"exitCode": 0}));
    assert_eq!(scene.file("a"), data);
    let (script, path) = (format!("cat > b <<END\n{data}END\n"), host.home().join("write.sh"));
    fs::write(&path, &script).unwrap();
    let request = json!({"path": path, "content": script});
    assert_refused(&run("execute_file", request.clone()), "command_inline_credential", "secrets");
    gateway.cli(&["connection", "edit", "web", "--inline-credentials", "allow"]);
    assert_fields(&run("execute_file", request), json!({"exitCode": 0}));
    gateway.cli(&["connection", "edit", "web", "--inline-credentials", "refuse"]);
    assert_eq!(scene.file("b"), data);

    let hiding = format!("password: \"{password}; reboot\"\n");
    assert_refused(
        &run("execute_command", json!({"command": "sh", "data": hiding})),
        "command_inline_credential",
        "hide",
    );
    assert_eq!(gateway.places_holding(&password), NOWHERE);
    assert!(!gateway.cli(&["export"]).contains(&plain));
    assert_says(gateway.cli(&["export", "--with-output"]), &plain);
}

#[test]
fn an_admin_adds_patterns_or_turns_masking_off() {
    let Some(Scene { gateway, host, agent }) = &preset_scene() else { return };
    fs::write(host.home().join("f"), "licence ACME-1234\npassword=Zq81xv0Lm3\n").unwrap();
    assert_says(gateway.cli_fails(1, &["connection", "edit", "web", "--mask-pattern", "("]), "no regular expression");
    gateway.cli(&["connection", "edit", "web", "--mask-pattern", r"ACME-(\d+)"]);
    assert_says(text(&agent.exec("cat f"), "stdout"), "licence ACME-[MASKED:pattern:");
    gateway.cli(&["connection", "edit", "web", "--masking", "off", "--mask-pattern", ""]);
    assert_fields(&agent.exec("cat f"), json!({"stdout": "licence ACME-1234\npassword=Zq81xv0Lm3\n", "masked": null}));
    assert_says(gateway.cli(&["config", "export"]), "masking = false");
}

#[test]
fn a_short_stored_password_is_redacted_only_as_a_word_and_the_result_says_so() {
    let Some(Scene { gateway, host, agent }) = &preset_scene() else { return };
    gateway.cli_with_input(&["connection", "sudo-password", "web"], "bar");
    fs::write(host.home().join("f"), "toolbar bar\n").unwrap();
    let result = agent.exec("cat f");
    assert_fields(&result, json!({"stdout": "toolbar [REDACTED]\n", "masked": 1}));
    assert_says(text(&result, "hint"), "ordinary word");
}

#[test]
fn erase_matching_lists_the_calls_with_a_text_and_erases_them_together() {
    let Some(Scene { gateway, host, agent }) = &Scene::new("auto") else { return };
    let leaked = marker();
    fs::write(host.home().join("f"), &leaked).unwrap();
    let printed = agent.exec("head -c 9 f; sleep 0.3; tail -c +10 f");
    let (typed, other) = (agent.exec(&format!("test -n {leaked}")), agent.exec("echo other"));
    let erase = |more: &[&'static str]| [&["erase", "--matching", "--reason", "it leaked"], more].concat();

    let listed = gateway.cli_fails_with_input(1, &erase(&[]), &leaked);
    assert!(listed.contains(id(&printed)) && listed.contains(id(&typed)) && listed.contains("--yes"), "{listed}");
    assert!(!listed.contains(id(&other)) && !listed.contains(&leaked));
    assert_says(gateway.cli_fails_with_input(1, &["erase", "--matching", "--reason", &leaked], &leaked), "reason");

    assert_says(gateway.cli_fails_with_input(1, &erase(&["--output-only", "--yes"]), &leaked), "still in 1 call");
    assert_says(gateway.cli(&["show", id(&printed)]), "head -c 9 f");
    gateway.cli_with_input(&erase(&["--yes"]), &format!("{leaked}\r\n"));
    for part in [&leaked[..9], &leaked[9..]] {
        assert_eq!(gateway.places_holding(part), NOWHERE);
    }
    assert_says(gateway.cli(&["show", id(&other)]), "echo other");
    gateway.cli(&["verify"]);
}
