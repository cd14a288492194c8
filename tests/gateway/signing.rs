//! Approvals signed with SSH keys. Passkeys are in `browser.rs`.

use std::{
    fs::File,
    process::{Command, Stdio},
};

use sshledger_events::{Body, Sealed, Sha256, StoredEvent};

use crate::support::*;

/// Gives the private key's file.
pub fn new_key(gateway: &Gateway, name: &str, kind: &str, passphrase: &str) -> String {
    let file = gateway.path(name).to_str().unwrap().to_owned();
    succeeds(Command::new("ssh-keygen").args(["-q", "-t", kind, "-N", passphrase, "-f", &file]));
    file
}

/// With the admin `admin`, who has a key.
fn scene_with_a_key(scene: Scene) -> (Scene, String) {
    let key = new_key(&scene.gateway, "admin", "ed25519", "");
    scene.gateway.add_person("admin", &[]);
    scene.gateway.cli(&["user", "key", "add", "admin", &format!("{key}.pub")]);
    (scene, key)
}

fn signers(gateway: &Gateway) -> String {
    gateway.write("signers", gateway.cli(&["user", "key", "list", "--signers"]))
}

/// Whether OpenSSH takes a row of `show --approvals`.
pub fn openssh_accepts(gateway: &Gateway, approval: &Value) -> bool {
    let [statement, signature] =
        ["statement", "signature"].map(|name| gateway.write(name, approval[name].as_str().unwrap()));
    let mut verify = Command::new("ssh-keygen");
    verify.args(["-Y", "verify", "-n", "sshledger-approval", "-f", &signers(gateway), "-s", &signature]);
    verify.args(["-I", approval["by"].as_str().unwrap()]).stdin(File::open(statement).unwrap());
    verify.output().unwrap().status.success()
}

/// The exit status agrees with it.
fn verdict(gateway: &Gateway, options: &[&str]) -> Value {
    let output = gateway.run(&[&["verify", "--json"], options].concat(), "");
    let verdict: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(verdict["ok"], output.status.success());
    verdict
}

/// As an admin with the signing key could. The log then verifies.
fn forge(gateway: &Gateway, seq: usize, change: impl FnOnce(&mut Body)) -> Gateway {
    let copy = gateway.copy();
    copy.rewrite(&copy.signing_seed(), |events| {
        let (header, salted) = &mut events[seq];
        let mut body = StoredEvent::new(header.seq, &header.encode(), salted.as_deref()).body(header).unwrap();
        change(&mut body);
        let sealed = Sealed::new(&body);
        (header.digest, *salted) = (sealed.digest(), Some(sealed.bytes().into()));
    });
    copy.cli(&["verify", "--key", gateway.cli(&["key"]).trim()]);
    copy
}

#[test]
fn once_there_is_a_key_each_approval_is_signed_and_a_stranger_can_check_it() {
    let Some((scene, key)) = Scene::asking().map(scene_with_a_key) else { return };
    let Scene { gateway, agent, .. } = &scene;
    let call =
        agent.on_host("exec", json!({"command": "touch 'é\nx'", "cwd": "~", "env": {"API_TOKEN": "hunter2-hunter2"}}));
    assert_says(gateway.cli_fails(1, &["approve", id(&call)]), "must be signed");
    let other = new_key(gateway, "other", "ed25519", "");
    assert_says(gateway.cli_fails(1, &["approve", id(&call), "--sign-with", &other]), "is not one of admin's");
    assert_eq!((gateway.events("action_refused").len(), gateway.events("approved").len()), (2, 0));

    gateway.cli(&["approve", &id(&call)[..6], "--sign-with", &key, "--grant", "10m"]);
    assert_eq!(agent.outcome(&call)["exitCode"], 0);
    let approval = gateway.row(&["show", id(&call), "--approvals"]);
    let (statement, origin) = (approval["statement"].as_str().unwrap(), gateway.row(&["key"])["origin"].take());
    let (origin, call_line) = (format!("\norigin {}\n", origin.as_str().unwrap()), format!("\ncall {}\n", id(&call)));
    for line in [
        &origin,
        &call_line,
        "\nhost \"127.0.0.1\"\n",
        "\nsudo no\n",
        "\ncommand \"touch '\\u00e9\\nx'\"\n",
        "\nenv \"API_TOKEN\"\n",
        "\nadds grant without sudo until ",
    ] {
        assert_says(statement, line);
    }
    assert!(!statement.contains("hunter2") && openssh_accepts(gateway, &approval));
    assert!(!openssh_accepts(
        gateway,
        &json!({"by": "admin", "signature": approval["signature"], "statement": statement.replace("touch", "mkdir")})
    ));

    let (bundle, file) = (gateway.write("call.bundle", ""), signers(gateway));
    std::fs::remove_file(&bundle).unwrap();
    gateway.cli(&["bundle", "--call", id(&call), "--output", &bundle]);
    let auditor = Gateway::stopped();
    assert_eq!(auditor.row(&["show", id(&call), "--approvals", "--from", &bundle]), approval);
    assert_says(auditor.cli(&["events", "--from", &bundle]), "key_added");
    assert_fields(
        &verdict(&auditor, &["--from", &bundle, "--signers", &file])["approvals"],
        json!({"proven": 1, "unproven": []}),
    );
    let Some(found) = python_signatures(gateway, &std::fs::read_to_string(file).unwrap(), &[]) else { return };
    assert_fields(&found, json!({"ok": true, "ssh": 1}));
}

#[test]
fn every_kind_of_call_can_be_signed_and_one_signature_covers_a_fleet_or_a_plan() {
    let Some((scene, key)) = Scene::with_sudo("ask").map(scene_with_a_key) else { return };
    let Scene { gateway, agent, host } = &scene;
    gateway.connect("db", host, "ask");
    let script = host.home().join("deploy.sh");
    std::fs::write(&script, "echo deployed\n").unwrap();
    let approve = |call: Value, options: &[&str]| {
        gateway.cli(&[&["approve", id(&call), "--sign-with", &key], options].concat());
        let approvals = gateway.rows(&["show", id(&call), "--approvals"]);
        assert!(
            approvals.iter().all(|it| it["problem"].is_null() && it["signature"] == approvals[0]["signature"]),
            "{approvals:?}"
        );
        assert!(openssh_accepts(gateway, &approvals[0]));
        (approvals[0]["statement"].as_str().unwrap().to_owned(), approvals.len(), agent.outcome(&call))
    };
    let purposed = |tool, arguments| agent.call(tool, crate::fleet::on_web(arguments));

    let fleet = json!({"server_ids": ["web", "db"], "command": "touch both", "purpose": "a test"});
    let (statement, calls, _) = approve(agent.call("execute_command_multi_server", fleet), &["--rule"]);
    assert!(
        calls == 2
            && statement.contains("\ncommand \"touch both\"\n")
            && statement.contains("\nadds rule \"touch both\""),
        "{statement}"
    );
    let steps = json!([{"command": "echo one > steps"}, {"command": "echo two >> steps", "connection": "db"}]);
    let (statement, calls, _) = approve(agent.on_host("run_plan", json!({"steps": steps})), &[]);
    assert_eq!((calls, statement.contains("echo"), &*scene.file("steps")), (2, false, "one\ntwo\n"));

    let write = agent.on_host("write_file", json!({"path": "~/steps", "content": "three\n"}));
    let (statement, ..) = approve(write.clone(), &[]);
    let diff = gateway.row(&["show", id(&write), "--diff"])["diff"].take();
    assert_says(
        statement,
        &format!("\ndiff sha256:{}\n", hex::encode(Sha256::of(&[diff.as_str().unwrap().as_bytes()]))),
    );
    let reviewed = json!({"path": script, "content": "echo deployed\n", "interpreter": "/bin/sh"});
    assert_says(
        approve(purposed("execute_file", reviewed), &["--standing", "7"]).0,
        "\nadds standing approval for 7 days\n",
    );
    let (statement, _, result) =
        approve(agent.on_host("exec", json!({"command": "cat; id -u", "sudo": true, "data": "in\n"})), &[]);
    assert!(
        statement.contains("\nsudo yes\n") && statement.contains("\ncontent sha256:") && result["stdout"] == "in\n0\n",
        "{result}"
    );
    let (_, _, job) = approve(agent.on_host("start_job", json!({"command": "tail -f steps", "cwd": "~"})), &[]);
    gateway.cli(&["rule", "add", "ask", "tail *"]);
    let cancel = agent.on_host("cancel_job", json!({"job": job["jobId"]}));
    assert!(!approve(cancel, &[]).0.contains("tail"));
    approve(
        agent
            .call("work_session_create", json!({"description": "OPS-7", "server_ids": ["web"], "scopes": ["command"]})),
        &[],
    );

    let file = signers(gateway);
    let proven = gateway.events("approved").len();
    assert_fields(&verdict(gateway, &["--signers", &file])["approvals"], json!({"proven": proven, "unproven": []}));
    let Some(found) = python_signatures(gateway, &std::fs::read_to_string(file).unwrap(), &[]) else { return };
    assert_fields(&found, json!({"ok": true, "ssh": proven}));
}

#[test]
fn an_admin_with_every_key_of_the_gateway_cannot_forge_an_approval() {
    let Some((mut scene, key)) = Scene::asking().map(scene_with_a_key) else { return };
    let [first, second] = ["touch one", "touch two"].map(|command| {
        let call = scene.agent.exec(command);
        scene.gateway.cli(&["approve", id(&call), "--sign-with", &key]);
        scene.agent.outcome(&call)
    });
    let file = signers(&scene.gateway);
    scene.gateway.stop();
    let gateway = &scene.gateway;
    let [requested, decided, approved] = ["requested", "decided", "approved"].map(|kind| gateway.seq_of(&second, kind));
    let caught = |forged: Gateway, why: &str| {
        let found = verdict(&forged, &["--signers", &file]);
        let [named] = &found["approvals"]["unproven"].as_array().unwrap()[..] else { panic!("{found}") };
        assert_eq!((&found["ok"], &named["callId"]), (&json!(false), &second["callId"]));
        assert_says(named["problem"].as_str().unwrap(), why);
        assert_says(String::from_utf8(forged.run(&["verify", "--signers", &file], "").stdout).unwrap(), id(&second));
        let Some(found) = python_signatures(&forged, &std::fs::read_to_string(&file).unwrap(), &[]) else { return };
        assert_eq!(found["unproven"], json!([approved]));
    };
    let with_signature = |signed: Value| {
        forge(gateway, approved, |body| {
            let Body::Approved(approved) = body else { panic!() };
            approved.signed = serde_json::from_value(signed).unwrap();
        })
    };

    caught(with_signature(Value::Null), "it is not signed");
    caught(with_signature(gateway.row(&["show", id(&first), "--approvals"])), "not what was signed");
    let (own, mut resigned) =
        (new_key(gateway, "forger", "ed25519", ""), gateway.row(&["show", id(&second), "--approvals"]));
    let mut sign = Command::new("ssh-keygen");
    sign.args(["-Y", "sign", "-n", "sshledger-approval", "-f", &own]);
    resigned["signature"] =
        succeeds(sign.stdin(File::open(gateway.write("text", resigned["statement"].as_str().unwrap())).unwrap()))
            .into();
    resigned["key"] =
        std::fs::read_to_string(format!("{own}.pub")).unwrap().split(' ').take(2).collect::<Vec<_>>().join(" ").into();
    caught(with_signature(resigned), "is not among the signers");
    let another_command = |body: &mut Body| {
        let Body::Requested(request) = body else { panic!() };
        request.action.command_mut().unwrap().text = "rm two".into();
    };
    caught(forge(gateway, requested, another_command), "the log has `command \"rm two\"`");
    let another_account = |body: &mut Body| {
        let Body::Decided(decided) = body else { panic!() };
        decided.target.user = "postgres".into();
    };
    caught(forge(gateway, decided, another_account), "the log has `account \"postgres\"`");

    let erased = gateway.copy();
    erased.cli(&["erase", id(&second), "--reason", "nothing to see"]);
    assert_says(
        verdict(&erased, &["--signers", &file])["approvals"]["unproven"][0]["problem"].as_str().unwrap(),
        "admin erased its call",
    );
    let renamed = gateway.write("renamed", std::fs::read_to_string(&file).unwrap().replace("admin ", "release "));
    assert_says(
        verdict(gateway, &["--signers", &renamed])["approvals"].to_string(),
        "listed for release, and not for admin",
    );
}

#[test]
fn the_gateway_runs_nothing_on_a_signature_that_does_not_hold() {
    let Some((mut scene, key)) = Scene::asking().map(scene_with_a_key) else { return };
    let call = scene.agent.exec("touch ran");
    scene.gateway.cli(&["halt"]);
    scene.gateway.cli(&["approve", id(&call), "--sign-with", &key]);
    scene.gateway.stop();
    let mut forged = forge(&scene.gateway, scene.gateway.seq_of(&call, "approved"), |body| {
        let Body::Approved(approved) = body else { panic!() };
        approved.signed.as_mut().unwrap().statement.push_str("adds standing approval for 90 days\n");
    });
    forged.serve();
    forged.cli(&["resume"]);
    assert_eq!(forged.wait_for_pending()["callId"], call["callId"]);
    assert_says(forged.events("approval_lapsed")[0].to_string(), "takes a signature");
    assert!(!scene.host.home().join("ran").exists());
}

#[test]
fn a_further_key_takes_a_signature_and_a_reset_is_an_exception() {
    let Some((scene, first)) = Scene::asking().map(scene_with_a_key) else { return };
    let Scene { gateway, agent, .. } = &scene;
    let [second, third] = ["ecdsa", "rsa"].map(|kind| new_key(gateway, kind, kind, ""));
    let [second_public, third_public] = [&second, &third].map(|key| format!("{key}.pub"));
    let add = ["user", "key", "add", "admin"];
    assert_says(gateway.cli_fails(1, &[&add[..], &[&second]].concat()), "a private key");
    assert_says(
        gateway.cli_fails(1, &[&add[..], &[&second_public]].concat()),
        "takes the signature of a key that admin has",
    );
    assert_says(
        gateway.cli_fails(1, &[&add[..], &[&second_public, "--sign-with", &second]].concat()),
        "not one of admin's",
    );
    gateway.cli(&[&add[..], &[&second_public, "--sign-with", &first]].concat());
    gateway.cli(&[&add[..], &[&third_public, "--sign-with", &second]].concat());
    let weakenings = || Vec::from_iter(gateway.rows(&["review"]).into_iter().filter(|row| row["kind"] == "weakening"));
    assert_eq!(weakenings().len(), 0);

    // An approval that has not run ends with its key.
    let call = agent.exec("touch ran");
    gateway.cli(&["halt"]);
    gateway.cli(&["approve", id(&call), "--sign-with", &third]);
    let fingerprint = gateway.rows(&["user", "key", "list", "admin"])[2]["fingerprint"].take();
    let remove = ["user", "key", "remove", "admin", fingerprint.as_str().unwrap()];
    gateway.cli_fails(1, &remove);
    gateway.cli(&[&remove[..], &["--sign-with", &first]].concat());
    assert_eq!(gateway.wait_for_pending()["callId"], call["callId"]);

    gateway.add_person("on-call", &["--role", "member"]);
    assert_says(gateway.cli_fails(1, &["user", "key", "add", "on-call", &second_public]), "admin's already");
    gateway.cli(&["user", "key", "add", "on-call", &third_public]);
    gateway.log_in("on-call").cli_fails(1, &["user", "key", "reset", "on-call"]);
    gateway.cli(&["user", "reset", "on-call"]);
    gateway.cli(&["user", "key", "reset", "admin"]);
    assert_eq!(gateway.rows(&["user", "key", "list"]).len(), 0);
    let about_keys: Vec<_> =
        weakenings().iter().map(|row| row["what"].to_string()).filter(|what| what.contains("keys of")).collect();
    let [given, reset, own] = &about_keys[..] else { panic!("{about_keys:?}") };
    assert!(
        given.contains("keys of on-call")
            && reset.contains("reset without their signature")
            && own.contains("keys of admin")
    );
}

#[test]
fn a_connection_demands_signatures_of_everyone() {
    let Some((scene, key)) = Scene::asking().map(scene_with_a_key) else { return };
    let Scene { gateway, agent, .. } = &scene;
    gateway.add_person("on-call", &["--role", "approver", "--all-connections"]);
    let (elsewhere, call) = (gateway.log_in("on-call"), agent.exec("touch ran"));
    gateway.cli(&["connection", "edit", "web", "--two-approvers"]);
    elsewhere.cli(&["approve", id(&call)]);
    gateway.cli(&["connection", "edit", "web", "--signed-approvals"]);
    assert_says(gateway.cli(&["config", "export"]), "signedApprovals = true");
    assert_eq!(gateway.wait_for_pending()["approvedBy"], Value::Null);
    assert_says(elsewhere.cli_fails(1, &["approve", id(&call)]), "only signed approvals");

    // Their key is in an agent, and its private half is nowhere else.
    let (own, socket) = (new_key(&elsewhere, "own", "ed25519", ""), elsewhere.path("agent"));
    let mut ssh_agent = Command::new("ssh-agent").arg("-Da").arg(&socket).stdout(Stdio::null()).spawn().unwrap();
    wait_until("the agent takes the key", || {
        Command::new("ssh-add").arg(&own).env("SSH_AUTH_SOCK", &socket).output().unwrap().status.success()
    });
    std::fs::remove_file(&own).unwrap();
    elsewhere.cli(&["user", "key", "add", "on-call", &format!("{own}.pub")]);
    let mut approve = elsewhere.command(&["approve", id(&call)]);
    let approved = approve.env("SSH_AUTH_SOCK", &socket).env("SSHLEDGER_SIGN_WITH", format!("{own}.pub")).output();
    ssh_agent.kill().and_then(|()| ssh_agent.wait()).unwrap();
    assert!(approved.as_ref().unwrap().status.success(), "{approved:?}");
    gateway.cli(&["approve", id(&call), "--sign-with", &key]);
    assert_eq!(agent.outcome(&call)["exitCode"], 0);

    let found = verdict(gateway, &["--signers", &signers(gateway)]);
    assert_eq!(
        (&found["approvals"]["proven"], &found["approvals"]["unproven"][0]["by"]),
        (&json!(2), &json!("on-call"))
    );
    let demanded_at = gateway.events("connection_set").pop().unwrap()["time"].take();
    assert_eq!(
        verdict(gateway, &["--signers", &signers(gateway), "--since", demanded_at.as_str().unwrap()])["ok"],
        true
    );
}

#[test]
fn at_a_terminal_the_card_comes_before_the_passphrase() {
    let Some(Scene { gateway, agent, .. }) = &Scene::asking() else { return };
    let key = new_key(gateway, "locked", "ed25519", "open sesame");
    gateway.add_person("admin", &[]);
    gateway.cli(&["user", "key", "add", "admin", &format!("{key}.pub")]);

    let call = agent.exec("touch one");
    let Some(mut terminal) = Terminal::open(&gateway.command(&["approve", id(&call), "--sign-with", &key])) else {
        return;
    };
    terminal.see("touch one");
    terminal.answer("Sign and approve this?", "y");
    terminal.answer("passphrase", "open sesame");
    assert!(terminal.end());
    assert_eq!(agent.outcome(&call)["exitCode"], 0);

    let call = agent.exec("touch two");
    let mut terminal = Terminal::open(&gateway.command(&["pending", "--watch", "--sign-with", &key])).unwrap();
    terminal.see("[q]uit");
    terminal.press("r");
    terminal.answer("passphrase", "open sesame");
    assert_eq!(agent.outcome(&call)["exitCode"], 0);
    assert_says(gateway.cli(&["show", id(&call), "--approvals"]), "adds rule \"touch two\"");
}
