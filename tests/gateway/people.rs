//! Signing in, staying signed in, and what a person is given.

use reqwest::StatusCode;
use sshledger_test_hosts::{KeyPair, KeyType};

use crate::support::*;

fn with_admin() -> Gateway {
    let gateway = Gateway::start();
    gateway.add_person("ops", &[]);
    gateway
}

fn path_of(gateway: &Gateway, link: &Value) -> String {
    link["url"].as_str().unwrap().strip_prefix(&gateway.console_url()).unwrap().into()
}

fn agent_of(gateway: &Gateway, person: &Gateway, name: &str) -> Agent {
    Agent::new(&gateway.url(), person.row(&["agent", "add", name])["token"].as_str().unwrap())
}

#[test]
fn a_link_signs_in_once_and_no_secret_of_it_is_kept() {
    let gateway = with_admin();
    let link = path_of(&gateway, &gateway.row(&["user", "add", "on-call", "--role", "approver"]));
    let mut browser = Browser::new(&gateway.url());
    // Neither looking at it nor a refused password uses it up.
    assert_says(browser.page(&link), "on-call");
    assert_eq!(browser.post(&link, &[("password", "short")]).status(), StatusCode::UNPROCESSABLE_ENTITY);
    assert_eq!(browser.post(&link, &[("password", PERSONS_PASSWORD)]).status(), StatusCode::SEE_OTHER);
    assert!(browser.is_signed_in());
    assert_says(&browser.cookie, "HttpOnly; SameSite=Lax");
    assert_eq!(Browser::new(&gateway.url()).post(&link, &[]).status(), StatusCode::NOT_FOUND);
    for secret in [PERSONS_PASSWORD, link.rsplit('/').next().unwrap(), browser.token().1] {
        assert_eq!(gateway.places_holding(secret), [""; 0]);
    }

    let copy = browser.clone();
    browser.post("/account/sign-out", &[]);
    assert!(!copy.is_signed_in());
    assert_eq!(browser.sign_in(" On-Call", PERSONS_PASSWORD, ""), StatusCode::SEE_OTHER);
    let by_link: Vec<_> = gateway.events("signed_in").iter().map(|event| event["body"]["byLink"].clone()).collect();
    assert_eq!(by_link, [true, false]);
}

#[test]
fn a_new_password_ends_the_other_sign_ins() {
    let gateway = with_admin();
    let (mut here, there) = (gateway.browser_of("ops"), gateway.browser_of("ops"));
    let change = |old| [("password", old), ("new_password", "another long password")];
    assert_eq!(here.post("/account/password", &change("not the old one")).status(), StatusCode::UNAUTHORIZED);
    assert!(there.is_signed_in());
    here.post("/account/password", &change(PERSONS_PASSWORD));
    assert!(here.is_signed_in() && !there.is_signed_in());
    assert_eq!(here.sign_in("ops", PERSONS_PASSWORD, ""), StatusCode::UNAUTHORIZED);
}

#[test]
fn totp_can_be_mandatory_and_a_code_is_good_once_even_across_a_restart() {
    let mut gateway = with_admin();
    gateway.cli(&["settings", "set", "requireTotp", "true"]);
    let mut browser = gateway.browser_of("ops");
    assert_eq!(browser.get("/history").headers()["location"], "/account");
    assert_says(gateway.log_in("ops").cli_fails(1, &["history"]), "needs TOTP");
    let mut app = browser.set_up_totp();
    browser.page("/history");

    let mut other = Browser::new(&gateway.url());
    for code in ["", &app.last_code()] {
        assert_eq!(other.sign_in("ops", PERSONS_PASSWORD, code), StatusCode::UNAUTHORIZED);
    }
    let elsewhere = Gateway::stopped();
    elsewhere
        .cli_with_input(&["login", &gateway.url()], &format!("ops\r\n{PERSONS_PASSWORD}\r\n{}\r\n", app.next_code()));
    gateway.kill_and_restart();
    assert_eq!(other.sign_in("ops", PERSONS_PASSWORD, &app.last_code()), StatusCode::UNAUTHORIZED);
    assert_fields(&elsewhere.row(&["user", "list"]), json!({"name": "ops", "hasTotp": true}));
    assert_says(browser.post("/account/totp/remove", &[("code", "000000")]).text().unwrap(), "mandatory");
    assert_eq!(gateway.places_holding(&app.seed), [""; 0]);

    gateway.cli(&["user", "reset", "ops"]);
    assert_fields(&gateway.row(&["user", "list"]), json!({"hasTotp": false, "hasPassword": false}));
    assert!(!browser.is_signed_in());
}

#[test]
fn failed_sign_ins_are_recorded_and_limited_for_that_name_at_that_door() {
    let gateway = with_admin();
    gateway.add_person("on-call", &[]);
    let mut browser = Browser::new(&gateway.url());
    for _ in 0..5 {
        assert_eq!(browser.sign_in("on-call", "a wrong guess", ""), StatusCode::UNAUTHORIZED);
    }
    assert_eq!(browser.sign_in("on-call", PERSONS_PASSWORD, ""), StatusCode::TOO_MANY_REQUESTS);
    let login = ["login", &gateway.url(), "--as", "on-call"];
    Gateway::stopped().cli_with_input(&login, PERSONS_PASSWORD);
    // People type their password into the field for the name.
    assert_eq!(browser.sign_in(PERSONS_PASSWORD, "ops", ""), StatusCode::UNAUTHORIZED);
    assert_eq!(browser.sign_in("ops", PERSONS_PASSWORD, ""), StatusCode::SEE_OTHER);
    let failures = gateway.events("sign_in_failed");
    assert_eq!(failures.len(), 6);
    assert_fields(&failures[0]["body"], json!({"person": "on-call", "cause": "password", "address": "127.0.0.1"}));
    assert_eq!(gateway.places_holding(PERSONS_PASSWORD), [""; 0]);

    (0..5).for_each(|_| drop(Gateway::stopped().cli_fails_with_input(1, &login, "a wrong guess")));
    assert_says(Gateway::stopped().cli_fails_with_input(1, &login, PERSONS_PASSWORD), "too many attempts");
}

#[test]
fn use_renews_a_sign_in_and_an_idle_one_ends_for_good() {
    let gateway = with_admin();
    let browser = gateway.browser_of("ops");
    gateway.cli(&["settings", "set", "signInIdleSec", "40"]);
    wait_until("it is renewed", || {
        browser.get("/account").status().is_success() && !gateway.events("sign_in_renewed").is_empty()
    });
    gateway.cli(&["settings", "set", "signInIdleSec", "2"]);
    wait_until("it has ended", || !browser.is_signed_in());
    gateway.cli(&["settings", "set", "signInIdleSec", "1h"]);
    assert_eq!(browser.get("/history?agent=coder").headers()["location"], "/sign-in?next=%2Fhistory%3Fagent%3Dcoder");
}

#[test]
fn disabling_a_person_ends_their_sign_ins_agents_and_waiting_calls() {
    let Some(scene) = Scene::asking() else { return };
    let gateway = &scene.gateway;
    gateway.add_person("ops", &[]);
    gateway.add_person("dev", &["--connection", "web"]);
    let (mut browser, dev) = (gateway.browser_of("dev"), gateway.log_in("dev"));
    let agent = agent_of(gateway, &dev, "helper");
    let waiting = agent.exec("echo ran > count");

    gateway.cli(&["user", "disable", "dev"]);
    assert_eq!(browser.sign_in("dev", PERSONS_PASSWORD, ""), StatusCode::UNAUTHORIZED);
    gateway.cli(&["user", "enable", "dev"]);
    assert!(!browser.is_signed_in());
    assert_says(dev.cli_fails(1, &["history"]), "sshledger login");
    assert_eq!(agent.post(&Agent::request("tools/list", json!({}))).send().unwrap().status(), StatusCode::UNAUTHORIZED);
    assert_fields(&gateway.row(&["show", id(&waiting)]), json!({"status": "denied"}));
    assert_eq!(scene.file("count"), "");
    assert_says(gateway.cli_fails(1, &["user", "disable", "ops"]), "there must be an admin");
}

#[test]
fn people_and_their_agents_have_only_the_connections_given_to_them() {
    let Some(scene) = Scene::asking() else { return };
    let gateway = &scene.gateway;
    gateway.connect("payroll", &scene.host, "ask");
    for name in ["web", "payroll"] {
        gateway.cli(&["connection", "edit", name, "--add-tag", "prod"]);
    }
    gateway.add_person("ops", &[]);
    gateway.add_person("dev", &["--connection", "web"]);
    gateway.add_person("on-call", &["--role", "approver", "--connection", "web"]);
    let (dev, approver) = (gateway.log_in("dev"), gateway.log_in("on-call"));
    let agent = agent_of(gateway, &dev, "helper");

    let listed = agent.call("list_connections", json!({})).to_string();
    assert!(listed.contains("web") && !listed.contains("payroll"), "{listed}");
    let on_payroll = json!({"connection": "payroll", "command": "echo ran >> count"});
    assert_fields(&agent.on_host("exec", on_payroll.clone()), json!({"code": "unknown_connection"}));
    let both = json!({"description": "OPS-7", "server_ids": ["web", "payroll"]});
    assert_fields(&agent.call("work_session_create", both.clone()), json!({"code": "unknown_connection"}));
    let group =
        agent.call("execute_command_multi_server", json!({"tag": "prod", "command": "id", "purpose": "a test"}));
    assert_eq!(gateway.wait_for_pending()["group"]["hostsInAll"], 1);
    approver.cli(&["deny", id(&group)]);
    let mut action = gateway.command(&["action"]);
    let payload = json!({"action": "ssh", "thinking": "a test", "properties": [{"name": "host", "value": "elsewhere"}, {"name": "command", "value": "id"}]});
    action.stdin(std::fs::File::open(gateway.write("payload", payload.to_string())).unwrap());
    let said = action.env("SSHLEDGER_URL", gateway.url()).env("SSHLEDGER_TOKEN", &agent.token).output().unwrap().stdout;
    let said = String::from_utf8(said).unwrap();
    assert!(said.contains("web") && !said.contains("payroll"), "{said}");

    // The admin's agent has both, and the approver still only one.
    let (hidden, session) = (scene.agent.on_host("exec", on_payroll), scene.agent.call("work_session_create", both));
    assert_says(approver.cli_fails(1, &["approve", id(&hidden)]), "no waiting call");
    assert_says(approver.cli_fails(1, &["approve", id(&session)]), "a connection that is not given to you");
    for person in [&dev, &approver] {
        assert_says(person.cli_fails(1, &["show", id(&hidden)]), "no call");
        assert!(!person.cli(&["history"]).contains(&id(&hidden)[..8]));
        assert_eq!(person.row(&["connection", "list"])["name"], "web");
    }
    assert_says(dev.cli_fails(1, &["agent", "revoke", "coder"]), "no agent");

    let waiting = agent.exec("echo ran >> count");
    gateway.cli(&["user", "edit", "dev", "--remove-connection", "web"]);
    assert_fields(&agent.outcome(&waiting), json!({"code": "agent_revoked"}));
    assert_eq!(scene.file("count"), "");
}

#[test]
fn on_a_personal_connection_each_agent_logs_in_with_its_owners_key() {
    let Some(host) = Host::builder().start() else { return };
    let mut gateway = with_admin();
    gateway.cli(&["connection", "add", "web", &host.address(), "--personal", "--mode", "auto"]);
    gateway.cli(&["connection", "trust", "web", "--fingerprint", &host.host_key().fingerprint()]);
    gateway.add_person("dev", &["--all-connections"]);
    let dev = gateway.log_in("dev");
    let (first, second) = (gateway.add_agent("coder"), agent_of(&gateway, &dev, "helper"));
    let own_key = KeyPair::generate(&gateway.path("own-key"), KeyType::Ed25519, &[]);
    host.authorize(&format!("command=\"echo forced\" {}", own_key.public()));

    let store = |person: &Gateway, key: &KeyPair| {
        person.cli(&["connection", "credentials", "web", "--key", key.file.to_str().unwrap()])
    };
    store(&gateway, host.key());
    assert_fields(&first.exec("echo free"), json!({"stdout": "free\n"}));
    assert_refused(&second.exec("true"), "PERSONAL_CREDENTIALS_REQUIRED", "`web`");
    assert_refused(&second.on_host("list_dir", json!({"path": "."})), "PERSONAL_CREDENTIALS_REQUIRED", "`web`");

    // With the first one's link open, the host still tells the two apart.
    gateway.cli(&["connection", "edit", "web", "--plain-exec"]);
    store(&dev, &own_key);
    gateway.kill_and_restart();
    for _ in 0..2 {
        assert_fields(&first.exec("echo free"), json!({"stdout": "free\n"}));
        assert_fields(&second.exec("echo free"), json!({"stdout": "forced\n"}));
    }
    assert_eq!(gateway.places_holding(own_key.private().lines().nth(3).unwrap()), [""; 0]);
    let shared = ["connection", "edit", "web", "--key", own_key.file.to_str().unwrap()];
    assert_says(gateway.cli_fails(1, &shared), "is personal");

    dev.cli(&["connection", "credentials", "web", "--remove"]);
    assert_refused(&second.exec("true"), "PERSONAL_CREDENTIALS_REQUIRED", "`web`");
    // No admin gets people's passwords by pointing the connection at another host.
    gateway.cli(&["connection", "edit", "web", "--address", &format!("{}@localhost:{}", host.user(), host.port())]);
    assert_refused(&first.exec("true"), "PERSONAL_CREDENTIALS_REQUIRED", "`web`");
}

#[test]
fn require_sign_in_is_offered_first_and_makes_the_socket_ask_for_a_password() {
    let Some(Scene { mut gateway, agent, host: _host }) = Scene::asking() else { return };
    assert_says(gateway.cli_fails(1, &["settings", "set", "requireSignIn", "true"]), "no admin has a password");
    let (mut browser, link) = (Browser::new(&gateway.url()), path_of(&gateway, &gateway.row(&["user", "link"])));
    assert_says(browser.page(&link), "requireSignIn");
    browser.post(&link, &[("name", "ops"), ("password", PERSONS_PASSWORD), ("require_sign_in", "on")]);

    let waiting = agent.exec("echo ran");
    let approve = ["approve", id(&waiting)];
    let lift = ["settings", "set", "requireSignIn", "false"];
    for change in [&approve[..], &lift, &["user", "link"], &["user", "reset", "ops"], &["rule", "add", "allow", "id"]] {
        assert_says(gateway.cli_fails(1, change), "asks for a person's password");
    }
    assert_says(gateway.cli_fails_with_input(1, &approve, "a wrong guess"), "password is wrong");
    assert_eq!(gateway.row(&["pending"])["callId"], id(&waiting));
    gateway.cli_with_input(&approve, PERSONS_PASSWORD);
    assert_fields(&agent.outcome(&waiting), json!({"stdout": "ran\n"}));
    let by = json!({"name": "ops", "via": "cli", "uid": rustix::process::getuid().as_raw()});
    assert_fields(&gateway.events("approved")[0]["body"]["by"], by);

    gateway.stop();
    assert_says(gateway.cli_fails(1, &lift), "asks for a person's password");
    assert_says(gateway.cli(&["user", "reset", "ops"]), "/link/");
}

#[test]
fn a_member_cannot_read_a_file_by_asking_to_write_it() {
    let Some(scene) = Scene::asking() else { return };
    scene.gateway.add_person("admin", &["--role", "admin"]);
    scene.gateway.add_person("dev", &["--role", "member", "--connection", "web"]);
    let member = scene.gateway.log_in("dev");
    let agent = Agent::new(&scene.gateway.url(), member.row(&["agent", "add", "own"])["token"].as_str().unwrap());
    std::fs::write(scene.host.home().join("notes"), "not for members\n").unwrap();
    agent.on_host("write_file", json!({"path": "~/notes", "content": ""}));
    assert_says(scene.gateway.row(&["pending"])["diff"].as_str().unwrap(), "-not for members");
    assert_fields(&member.row(&["pending"]), json!({"tool": "write_file", "diff": null}));
}

#[test]
fn a_crowd_of_viewers_does_not_use_up_the_threads_that_each_of_them_needs() {
    let Some(scene) = Scene::asking() else { return };
    scene.gateway.add_person("admin", &["--role", "admin"]);
    let browser = scene.gateway.browser_of("admin");
    // Each card of a file is read on a blocking thread.
    for file in 0..20 {
        scene.agent.on_host("list_dir", json!({"path": format!("/{file}")}));
    }
    std::thread::scope(|scope| {
        for _ in 0..100 {
            scope.spawn(|| assert_says(browser.page("/"), "list_dir"));
        }
    });
}
