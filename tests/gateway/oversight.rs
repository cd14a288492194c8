//! Refusals on record, second people, weakening, second admins and break-glass.

use crate::{export::records, support::*};

/// With the admins `first` and `second`, who are signed in elsewhere.
fn two_admins(gateway: &Gateway) -> [Gateway; 2] {
    ["first", "second"].map(|name| {
        gateway.add_person(name, &["--role", "admin"]);
        gateway.log_in(name)
    })
}

/// A command that must come to wait for a second admin. Gives the id of its proposal.
#[track_caller]
fn propose(admin: &Gateway, arguments: &[&str]) -> String {
    let said = admin.cli_fails(1, arguments);
    said.split("change approve ").nth(1).unwrap_or_else(|| panic!("{arguments:?}: {said}"))[..8].to_owned()
}

fn follow_link(gateway: &Gateway, link: &Value, password: &str) -> Browser {
    let mut browser = Browser::new(&gateway.url());
    browser
        .post(link["url"].as_str().unwrap().strip_prefix(&gateway.console_url()).unwrap(), &[("password", password)]);
    assert!(browser.is_signed_in());
    browser
}

fn approve_in(browser: &mut Browser, gateway: &Gateway, call: &Value) -> String {
    let card = gateway.wait_for_pending();
    browser.post("/approve", &[("id", id(call)), ("shown", card["shown"].as_str().unwrap())]).text().unwrap()
}

#[test]
fn what_is_refused_is_on_record_without_its_text_and_at_a_bounded_rate() {
    let Some(Scene { mut gateway, agent, host: _host }) = Scene::asking() else { return };
    gateway.add_person("admin", &[]);
    gateway.add_person("member", &["--all-connections"]);
    gateway.add_person("elsewhere", &["--role", "approver", "--tag", "other"]);
    gateway.cli(&["connection", "edit", "web", "--no-self-approval"]);
    let (member, call, text) = (gateway.log_in("member"), agent.exec("true"), marker());

    member.cli_fails(1, &["approve", id(&call)]);
    member.cli_fails(1, &["rule", "add", "allow", &text]);
    member.cli_fails(1, &["agent", "revoke", "coder"]);
    gateway.log_in("elsewhere").cli_fails(1, &["approve", id(&call)]);
    gateway.cli_fails(1, &["approve", id(&call)]);
    gateway.cli_fails(1, &["approve", "0123456789abcdef"]);
    gateway.cli(&["agent", "revoke", "coder"]);
    (0..5).for_each(|_| assert!(agent.post(&json!({})).send().unwrap().status() == 401));

    let refused = gateway.events("action_refused");
    let told = |event: &Value| {
        json!([event["body"]["by"]["name"], event["body"]["action"], event["parentId"], event["body"]["address"]])
    };
    assert_eq!(
        Value::from_iter(refused.iter().map(told)),
        json!([
            ["member", "approve", id(&call), "127.0.0.1"],
            ["member", "add rule", null, "127.0.0.1"],
            ["member", "change an agent", null, "127.0.0.1"],
            ["elsewhere", "approve", id(&call), "127.0.0.1"],
            ["admin", "approve", id(&call), null],
            [null, "use a token", null, "127.0.0.1"],
        ])
    );
    assert_fields(gateway.rows(&["review", "--kind", "refusal"]).last().unwrap(), json!({"by": "coder"}));
    assert_eq!(gateway.places_holding(&text), [""; 0]);

    let mut browser = gateway.browser_of("member");
    (0..200).for_each(|_| drop(browser.post("/halt", &[])));
    gateway.stop();
    let refused = gateway.events("action_refused");
    assert!(refused.len() < 60, "{}", refused.len());
    assert_eq!(refused.iter().map(|event| event["body"]["count"].as_u64().unwrap()).sum::<u64>(), 5 + 5 + 200);
}

#[test]
fn an_admin_is_no_second_person_through_a_colleagues_link_or_password() {
    let Some(scene @ Scene { .. }) = Scene::asking() else { return };
    let Scene { gateway, agent, .. } = &scene;
    gateway.add_person("admin", &[]);
    gateway.add_person("colleague", &["--role", "approver", "--all-connections"]);
    gateway.add_person("third", &["--role", "approver", "--all-connections"]);
    gateway.cli(&["connection", "edit", "web", "--two-approvers"]);
    let (mut admin, _) = (gateway.browser_of("admin"), gateway.browser_of("colleague"));
    let link = || gateway.row(&["user", "link", "colleague"]);

    // In either order.
    let (call, mut by_link) = (agent.exec("echo 1 >> ran"), follow_link(gateway, &link(), ""));
    approve_in(&mut by_link, gateway, &call);
    assert_says(approve_in(&mut admin, gateway, &call), "no second person");
    gateway.cli(&["deny", id(&call)]);
    let call = agent.exec("echo 2 >> ran");
    approve_in(&mut admin, gateway, &call);
    assert_says(approve_in(&mut by_link, gateway, &call), "no second person");

    // The link also sets a password, and a later request does not help.
    follow_link(gateway, &link(), PERSONS_PASSWORD);
    assert_says(approve_in(&mut gateway.browser_of("colleague"), gateway, &call), "no second person");
    gateway.cli(&["deny", id(&call)]);
    let call = agent.exec("echo 3 >> ran");
    approve_in(&mut admin, gateway, &call);
    assert_says(gateway.log_in("colleague").cli_fails(1, &["approve", id(&call)]), "no second person");
    gateway.add_person("invented", &["--role", "approver", "--all-connections"]);
    assert_says(gateway.log_in("invented").cli_fails(1, &["approve", id(&call)]), "no second person");
    assert_eq!(scene.file("ran"), "");

    gateway.log_in("third").cli(&["approve", id(&call)]);
    assert_fields(&agent.outcome(&call), json!({"exitCode": 0}));
    let (approvals, sign_ins) = (gateway.row(&["show", id(&call)])["approvals"].take(), gateway.events("signed_in"));
    let named = json!({"id": sign_ins.last().unwrap()["body"]["signIn"], "method": "password", "address": "127.0.0.1"});
    assert_eq!((&approvals[1]["signIn"], scene.file("ran").as_str()), (&named, "3\n"));
}

#[test]
fn each_weakening_is_marked_and_its_reverse_is_not() {
    let gateway = Gateway::start();
    two_admins(&gateway);
    gateway.add_person("on-call", &["--tag", "pci"]);
    gateway.add_person("member", &[]);
    gateway.cli(&["connection", "add", "web", "ops@127.0.0.1:1", "--agent-auth", "--tag", "prod"]);
    gateway.cli(&["rule", "add", "deny", "reboot", "--tag", "prod"]);
    let (sink, archive) = (gateway.path("sink").display().to_string(), gateway.path("archive").display().to_string());
    let edit = "connection edit web";
    let pairs = [
        (format!("{edit} --mode locked"), format!("{edit} --mode ask"), r#"mode "locked" -> "ask""#),
        (
            format!("{edit} --two-approvers"),
            "connection add twin ops@127.0.0.1:1 --agent-auth".into(),
            "add connection twin",
        ),
        (format!("{edit} --description x"), "rule add allow uptime --connection web".into(), "add rule allow uptime"),
        (format!("{edit} --sudo-totp"), format!("{edit} --two-approvers=false"), "twoApprovers true -> false"),
        (format!("{edit} --guard tunnel=deny"), format!("{edit} --guard tunnel=ask"), r#""deny" -> "ask""#),
        (format!("{edit} --tag eu"), format!("{edit} --remove-tag prod"), r#"["eu","prod"] -> ["eu"]"#),
        ("rule add allow id --connection twin".into(), format!("{edit} --masking off"), "masking true -> false"),
        ("rule add deny halt".into(), "rule add allow * --connection twin".into(), "add rule allow *"),
        ("user edit on-call --role member".into(), "user edit on-call --role approver".into(), "change user on-call"),
        (format!("{edit} --add-tag us"), format!("{edit} --add-tag pci"), "pci"),
        (
            "work-session create OPS-1 --connection twin --sudo id".into(),
            "work-session create OPS-2 --connection twin --sudo *".into(),
            "sudo *",
        ),
        ("settings set retentionDays 500".into(), "settings set retentionDays 450 --yes".into(), "500 -> 450"),
        (
            "user edit member --connection web".into(),
            "user edit member --role approver".into(),
            r#""member" -> "approver""#,
        ),
        ("user edit member --role member".into(), "user link second".into(), "sign-in link for second"),
        (format!("sink add siem file {sink}"), "sink remove siem".into(), "remove sink siem"),
        (format!("archive add {archive}"), "archive remove".into(), "remove archive"),
    ];
    let marked = || records(&gateway, &[]).into_iter().filter(|record| record["weakens"] == true).collect::<Vec<_>>();
    for (stricter, weaker, words) in &pairs {
        let before = marked().len();
        gateway.cli(&Vec::from_iter(stricter.split(' ')));
        assert_eq!(marked().len(), before, "{stricter}");
        gateway.cli(&Vec::from_iter(weaker.split(' ')));
        let [record] = &marked()[before..] else { panic!("{weaker}") };
        assert_says(record["change"].as_str().unwrap(), words);
    }
    for url in ["http://127.0.0.1:1/old", "http://127.0.0.1:1/new"] {
        gateway.cli_with_input(&["webhook", "set"], url);
    }
    assert_eq!(marked().last().unwrap()["change"], "change webhook: url replaced");
    let about_twin = gateway.row(&["report", "--connection", "twin"])["findings"]["exceptions"].to_string();
    assert!(about_twin.contains("OPS-2") && !about_twin.contains("uptime"), "{about_twin}");
    let ocsf = gateway.cli(&["export", "--format", "ocsf"]);
    let high =
        ocsf.lines().flat_map(serde_json::from_str::<Value>).filter(|record| record["severity"] == "High").count();
    assert_eq!([high, gateway.rows(&["review", "--kind", "weakening"]).len()], [marked().len(); 2]);
}

#[test]
fn a_second_admin_must_approve_weakening_erasing_and_turning_that_off() {
    let Some(Scene { mut gateway, agent, host }) = Scene::new("auto") else { return };
    assert_says(gateway.cli_fails(1, &["settings", "set", "requireSecondAdmin", "true"]), "two admins");
    let ([first, second], call) = (two_admins(&gateway), agent.exec("true"));
    first.cli(&["settings", "set", "requireSecondAdmin", "true"]);
    first.cli(&["connection", "edit", "web", "--mode", "locked"]);
    let mode = || first.row(&["connection", "show", "web"])["mode"].take();

    let change = propose(&first, &["connection", "edit", "web", "--mode", "auto"]);
    assert_says(first.cli_fails(1, &["change", "approve", &change]), "another admin must approve");
    assert_says(gateway.browser_of("second").page("/"), "waits for a second admin");
    assert_eq!(mode(), "locked");
    gateway.kill_and_restart();
    second.cli(&["change", "approve", &change]);
    assert_eq!(mode(), "auto");
    second.cli_fails(1, &["change", "approve", &change]);

    // What the second admin read is what is done.
    first.cli(&["connection", "edit", "web", "--mode", "locked"]);
    let change = propose(&first, &["connection", "edit", "web", "--mode", "auto"]);
    second.cli(&["change", "approve", &propose(&first, &["connection", "edit", "web", "--mode", "ask"])]);
    assert_says(second.cli_fails(1, &["change", "approve", &change]), "something else");
    assert_eq!(mode(), "ask");

    let file = gateway.write("config.toml", first.cli(&["config", "export"]).replace("\"ask\"", "\"auto\""));
    let back_doors: [&[&str]; 5] = [
        &["config", "apply", &file],
        &["rule", "add", "allow", "sh *"],
        &["user", "add", "invented", "--role", "admin"],
        &["user", "reset", "second"],
        &["settings", "set", "requireSecondAdmin", "false"],
    ];
    for arguments in back_doors {
        second.cli(&["change", "deny", &propose(&first, arguments)]);
    }
    assert_eq!((mode(), first.rows(&["change", "list"]).len()), ("ask".into(), 0));

    // Another name for the same host, and the token of another's agent, would get round the safeguards.
    first.cli(&["connection", "edit", "web", "--no-self-approval"]);
    let (key, alias) = (host.key().file.display().to_string(), host.address().replace("127.0.0.1", "localhost"));
    first.cli(&["connection", "add", "alias", &alias, "--key", &key]);
    propose(&first, &["connection", "trust", "alias", "--fingerprint", &host.host_key().fingerprint()]);
    propose(&first, &["agent", "add", "borrowed", "--owner", "second"]);

    let change = propose(&first, &["erase", id(&call), "--reason", "a leak"]);
    assert!(first.row(&["show", id(&call)])["erased"].is_null());
    second.cli(&["change", "approve", &change]);
    assert_fields(&first.row(&["show", id(&call)])["erased"], json!({"by": "second", "proposedBy": "first"}));

    let added = second.row(&["change", "approve", &propose(&first, &["user", "add", "third", "--role", "admin"])]);
    follow_link(&gateway, &added, PERSONS_PASSWORD);
    second.cli(&["change", "approve", &propose(&first, &["settings", "set", "requireSecondAdmin", "false"])]);
    first.cli(&["connection", "edit", "web", "--mode", "auto"]);
}

#[test]
fn break_glass_does_without_a_second_person_and_stays_open_until_another_reviews_it() {
    let Some(scene @ Scene { .. }) = Scene::asking() else { return };
    let Scene { gateway, agent, .. } = &scene;
    let [first, second] = two_admins(gateway);
    first.cli(&["connection", "edit", "web", "--two-approvers"]);
    first.cli(&["settings", "set", "requireSecondAdmin", "true"]);
    let call = agent.exec("echo once >> ran");
    first.cli(&["approve", id(&call)]);

    first.cli_fails(1, &["break-glass", "--reason", "too long", "--for", "2h"]);
    first.cli(&["break-glass", "--reason", "the disk is full"]);
    assert_says(gateway.browser_of("second").page("/"), "the disk is full");
    assert_says(gateway.cli(&["doctor"]), "needs no second person");
    first.cli(&["approve", id(&call)]);
    assert_fields(&agent.outcome(&call), json!({"exitCode": 0}));
    first.cli_with_input(&["user", "add", "invented", "--role", "admin", "--password-stdin"], PERSONS_PASSWORD);
    propose(&second, &["settings", "set", "retentionDays", "398", "--yes"]);

    // What it approved does not outlast it.
    let at = jiff::Timestamp::now() + std::time::Duration::from_secs(3600);
    let later = json!({"server_id": "web", "command": "echo later >> ran", "purpose": "tidy up", "scheduled_at": at});
    let later = agent.call("execute_command", later);
    first.cli(&["approve", id(&later)]);
    second.cli(&["break-glass", "--end", "first"]);
    wait_until("its approval lapses", || gateway.events("approval_lapsed").len() == 1);
    let (change, invented) =
        (propose(&first, &["settings", "set", "retentionDays", "397", "--yes"]), gateway.log_in("invented"));
    assert_says(invented.cli_fails(1, &["change", "approve", &change]), "no second person");
    assert_eq!(scene.file("ran"), "once\n");

    assert_eq!(first.rows(&["review", "--kind", "break-glass"]).len(), 3);
    assert_fields(&first.row(&["review", "--sign-off", "--note", "all mine"]), json!({"stillOpen": 1}));
    assert_fields(&invented.row(&["review", "--sign-off", "--note", "fine"]), json!({"stillOpen": 1}));
    assert_fields(&first.row(&["review"]), json!({"kind": "break_glass", "by": "first", "reviewedBy": null}));
    let page = gateway.browser_of("second").page("/review");
    let through = page.split("name=\"through\" value=\"").nth(1).unwrap().split('"').next().unwrap();
    second.cli_fails(1, &["change", "approve", second.rows(&["change", "list"])[0]["id"].as_str().unwrap()]);
    assert!(
        gateway
            .browser_of("second")
            .post("/review/sign-off", &[("through", through), ("note", "it was full")])
            .status()
            .is_success()
    );
    // What came after the list that was signed off is still open.
    assert_fields(&first.row(&["review"]), json!({"kind": "refusal", "by": "second"}));
    let note = gateway.write("note", gateway.events("reviewed")[2]["body"]["checkpoint"].as_str().unwrap());
    gateway.cli(&["verify", "--checkpoint", &note]);
}
