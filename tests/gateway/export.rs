//! `export`, checked by OCSF's schema and by a CEF parser that is not ours.

use std::{
    collections::BTreeSet,
    fs::File,
    process::{Command, Output},
};

use sshledger_events::{CallId, Header, Kind, Labels};

use crate::support::*;

pub fn records(gateway: &Gateway, options: &[&str]) -> Vec<Value> {
    gateway.rows(&[&["export", "--format", "jsonl"], options].concat())
}

pub fn fed(gateway: &Gateway, mut program: Command, input: &str) -> Output {
    program.stdin(File::open(gateway.write("input", input)).unwrap()).output().unwrap()
}

#[track_caller]
fn of<'a>(records: &'a [Value], call: &Value, kind: &str) -> &'a Value {
    let found = records.iter().rfind(|record| record["callId"] == call["callId"] && record["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} of {call}"))
}

fn approved(scene: &Scene, tool: &str, arguments: Value) -> Value {
    let call = scene.agent.on_host(tool, arguments);
    scene.gateway.cli(&["approve", id(&call)]);
    scene.agent.outcome(&call)
}

/// Bodies for the kinds that `act_in_many_ways` does not bring about.
fn rare_events() -> Vec<(Kind, Value)> {
    let (by, time, digest) = (json!({"name": "ada", "via": "console"}), "2030-01-01T00:00:00Z", "00".repeat(32));
    let (short, long, cursor) = ("0000000a", "000000000000000a", json!({"offset": 0, "covered": 0}));
    let script = json!({"id": short, "connection": short, "target": digest, "interpreter": "sh", "path": "/a.sh",
        "args": [], "sha256": digest, "expiresAt": time, "fromCall": long});
    let session =
        json!({"id": short, "description": "", "connections": [], "scopes": [], "sudo": [], "expiresAt": time});
    let witness = sshledger_events::Cosigner::new("w", &[1; 32]).public.to_string();
    let fork = json!({"witness": short, "name": "w", "origin": "sshledger/a", "size": 3});
    vec![
        (Kind::StrangersRefused, json!({"count": 3, "since": time, "addresses": ["2001:db8::1"]})),
        (Kind::Throttled, json!({"count": 3, "since": time})),
        (
            Kind::WitnessAdded,
            json!({"by": by, "witness": {"id": short, "name": "w", "url": "https://w.example.com", "key": witness}}),
        ),
        (Kind::WitnessRemoved, json!({"by": by, "witness": short})),
        (Kind::ForkReported, fork.clone()),
        (Kind::AuthoritiesSet, json!({"by": by, "authorities": []})),
        (
            Kind::SsoSet,
            json!({"by": by, "sso": {"issuer": "https://id.example.com", "clientId": "a", "groupsClaim": "groups", "groups": []}}),
        ),
        (Kind::TokenRefreshed, json!({"generation": 1, "address": "192.0.2.1"})),
        (Kind::InputSent, json!({"text": "a"})),
        (Kind::TerminalResized, json!({"columns": 80, "rows": 24})),
        (Kind::TakenOver, json!({"by": by, "handedBack": false})),
        (Kind::ForkCleared, fork),
        (
            Kind::KeyAdded,
            json!({"by": by, "person": "ada", "key": {"key": "ssh-ed25519 AAAA", "fingerprint": "SHA256:a"}}),
        ),
        (Kind::KeysRemoved, json!({"by": by, "person": "ada", "fingerprints": ["SHA256:a"]})),
        (Kind::HostKeyRefused, json!({"key": "ssh-ed25519 AAAA", "fingerprint": "SHA256:a", "authority": false})),
        (Kind::SignInFailed, json!({"cause": "name", "via": "console", "address": "192.0.2.1"})),
        (
            Kind::SecretSet,
            json!({"by": by, "secret": {"name": "db", "place": {"tag": "prod"}, "source": {"type": "stored", "value": long}}}),
        ),
        (Kind::SecretRemoved, json!({"by": by, "name": "db", "place": {"tag": "prod"}})),
        (Kind::Interrupted, json!({"status": "interrupted"})),
        (Kind::StopRequested, json!({"cause": "person", "by": by})),
        (Kind::TransferOffered, json!({"expiresAt": time, "maxBytes": 1})),
        (Kind::TransferClaimed, json!({"address": "192.0.2.1:9"})),
        (Kind::JobGap, json!({"offset": 0, "next": cursor})),
        (Kind::JobCancelRequested, json!({"cause": "person", "by": by})),
        (Kind::AskedAhead, json!({})),
        (Kind::PurposeStated, json!({"purpose": "why"})),
        (Kind::GroupFormed, json!({})),
        (Kind::TurnCame, json!({})),
        (Kind::ScriptApproved, json!({"by": by, "approval": script})),
        (Kind::ScriptRevoked, json!({"by": by, "approval": short})),
        (Kind::WorkSessionSet, json!({"by": by, "workSession": session})),
        (Kind::WorkSessionClosed, json!({"workSession": short})),
        (Kind::SignedIn, json!({"by": by, "signIn": digest, "byLink": true, "address": "192.0.2.1"})),
        (Kind::SignInRenewed, json!({"by": by, "signIn": digest})),
        (Kind::SignedOut, json!({"by": by, "signIn": digest})),
        (Kind::Endorsed, json!({"by": by, "person": "ada", "target": digest})),
        (Kind::CredentialsSet, json!({"by": by, "person": "ada"})),
        (Kind::WebhookSet, json!({"by": by})),
        (
            Kind::ArchiveSet,
            json!({"by": by, "archive": {"id": short, "name": "a", "location": {"type": "directory", "path": "/a"}}}),
        ),
        (Kind::ArchiveRemoved, json!({"by": by, "archive": short})),
        (Kind::KeysRehashed, json!({"by": by, "keys": []})),
        (Kind::ClockJumped, json!({"seconds": 1})),
        (Kind::ClockConfirmed, json!({"by": by})),
        (Kind::LogRewritten, json!({"by": by, "damage": "its journal is damaged"})),
        (Kind::ApprovalLapsed, json!({"why": "ada may no longer approve it"})),
        (Kind::ActionRefused, json!({"by": by, "action": "add rule", "why": "no", "address": "192.0.2.1", "count": 1})),
        (
            Kind::ChangeProposed,
            json!({"id": short, "by": by, "changes": ["remove sink a"], "request": long, "expiresAt": time}),
        ),
        (Kind::ChangeSettled, json!({"by": by, "proposal": short, "approved": true})),
        (Kind::BreakGlassOpened, json!({"by": by, "reason": "why", "expiresAt": time})),
        (Kind::BreakGlassClosed, json!({"by": by, "person": "ada"})),
        (
            Kind::Reviewed,
            json!({"by": by, "note": "fine", "through": 1, "exceptions": 0, "checkpoint": "",
                "signIn": {"id": digest, "method": "password", "address": "192.0.2.1"}}),
        ),
        (Kind::Reconciled, json!({"by": by, "matched": 1, "unmatched": 1, "logins": [], "unlisted": 1})),
        (Kind::SinkClosed, json!({"sink": short, "name": "a", "notified": true})),
        (Kind::CodeUsed, json!({"person": "ada", "step": 1})),
    ]
}

/// Gives a call that can be erased.
fn act_in_many_ways(scene: &Scene) -> Value {
    let (gateway, agent) = (&scene.gateway, &scene.agent);
    let twice = json!({"command": "echo out; echo err >&2", "idempotencyKey": "k"});
    let command = approved(scene, "exec", twice.clone());
    agent.on_host("exec", twice);
    gateway.cli(&["deny", id(&agent.exec("uptime")), "--message", "no"]);
    let rule = gateway.row(&["rule", "add", "deny", "reboot"]);
    agent.exec("reboot");
    agent.on_host("exec", json!({"connection": "nowhere", "command": "true"}));
    agent.call("exec", json!({"misspelt": 1}));
    gateway.cli(&["connection", "edit", "web", "--mode", "auto"]);
    agent.on_host("write_file", json!({"path": "~/file", "content": "text"}));
    agent.on_host("read_file", json!({"path": "~/file"}));
    agent.on_host("list_dir", json!({"path": "/"}));
    let job = agent.on_host("start_job", json!({"command": "echo job"}));
    wait_until("the job is closed", || {
        agent.on_host("job_status", json!({"job": job["jobId"]}));
        !gateway.events("job_closed").is_empty()
    });
    let hold = gateway.row(&["hold", "add", "--connection", "web", "--reason", "a case"]);
    let changes: [&[&str]; 11] = [
        &["show", id(&command), "--stdout"],
        &["rule", "remove", rule["id"].as_str().unwrap()],
        &["hold", "release", hold["id"].as_str().unwrap()],
        &["halt"],
        &["resume"],
        &["user", "add", "ada", "--role", "admin"],
        &["sink", "add", "copy", "file", &gateway.write("copy", "")],
        &["sink", "remove", "copy"],
        &["metrics", "token"],
        &["agent", "revoke", "coder"],
        &["connection", "remove", "web"],
    ];
    changes.iter().for_each(|change| drop(gateway.cli(change)));
    command
}

#[test]
fn every_kind_of_event_is_valid_ocsf_with_its_body_and_without() {
    let Some(mut scene) = Scene::asking() else { return };
    let erasable = act_in_many_ways(&scene);
    scene.gateway.stop();
    let gateway = &scene.gateway;
    gateway.rewrite(&gateway.signing_seed(), |events| {
        for (kind, body) in rare_events() {
            let (last, mut salted) = (events.last().unwrap().0, vec![0; 16]);
            ciborium::into_writer(&body, &mut salted).unwrap();
            let call = kind.is_erasable().then_some(CallId(last.seq));
            let (labels, digest) =
                (Labels { call, last: call.is_some(), ..Labels::default() }, blake3::hash(&salted).into());
            events.push((Header { seq: last.seq + 1, time: last.time, kind, labels, digest }, Some(salted)));
        }
    });
    let mut lines = gateway.cli(&["export", "--with-output"]);
    gateway.cli(&["erase", id(&erasable), "--reason", "asked for"]);
    gateway.cli(&["key", "rotate"]);
    lines += &gateway.cli(&["export", "--format", "ocsf", "--with-output"]);

    let records: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let kinds: BTreeSet<_> = records.iter().map(|record| record["metadata"]["event_code"].as_str().unwrap()).collect();
    let missing: Vec<_> = Kind::ALL.iter().filter(|kind| !kinds.contains(kind.name())).collect();
    assert!(missing.is_empty() && kinds.contains("checkpoint"), "add these to `rare_events`: {missing:?}");
    let classes: BTreeSet<_> = records.iter().map(|record| record["class_uid"].as_u64().unwrap()).collect();
    assert_eq!(Vec::from_iter(classes), [1001, 1007, 1008, 3002, 3004, 6002, 6003]);

    let validate = |lines: &str| Some(fed(gateway, python("tests/siem/validate_ocsf.py")?, lines));
    let Some(verdict) = validate(&lines) else { return };
    assert_eq!(String::from_utf8_lossy(&verdict.stdout), format!("{} valid\n", records.len()), "{verdict:?}");
    let spoiled = lines.lines().next().unwrap().replacen("\"log_name\"", "\"log_nam\"", 1);
    assert!(String::from_utf8_lossy(&validate(&spoiled).unwrap().stdout).contains("log_nam"));
}

#[test]
fn a_record_stands_alone_wherever_the_export_starts_and_whatever_it_reads() {
    let Some(mut scene) = Scene::asking() else { return };
    let text = "echo 'a=b=c\\d' suser=root\nexit 3";
    let call = approved(&scene, "exec", json!({"command": text, "reason": "why not"}));
    let (gateway, me) = (&scene.gateway, &scene.gateway.events("approved")[0]["body"]["by"]["name"]);
    gateway.cli(&["connection", "edit", "web", "--address", "other@127.0.0.1:1"]);

    let all = records(gateway, &[]);
    let end = of(&all, &call, "finished");
    let origin = end["origin"].as_str().unwrap();
    assert_fields(
        end,
        json!({"id": format!("{origin}:{}", end["seq"]), "agent": "coder", "owner": me, "connection": "web",
            "host": "127.0.0.1", "port": scene.host.port(), "user": scene.host.user(), "command": text,
            "reason": "why not", "approvedBy": me, "status": "done", "exitCode": 3, "sourceIp": "127.0.0.1"}),
    );
    let since = end["time"].as_str().unwrap();
    let later = records(gateway, &["--since", since]);
    assert_eq!(later, all[all.iter().position(|record| record["time"] == since).unwrap()..]);
    let earlier = records(gateway, &["--until", since]);
    assert_eq!(earlier.len() + later.len(), all.len() + 1, "only the checkpoint is in both");

    let ocsf = gateway.rows(&["export", "--since", since]);
    let ocsf = ocsf.iter().find(|record| record["metadata"]["uid"] == end["id"]).unwrap();
    assert_fields(ocsf, json!({"type_uid": 100_702, "exit_code": 3, "status": "Failure"}));
    assert_eq!((&ocsf["process"]["cmd_line"], &ocsf["unmapped"]["approved_by"]), (&json!(text), me));
    assert_eq!((&ocsf["actor"]["app_name"], &ocsf["actor"]["user"]["name"]), (&json!("coder"), me));

    assert!(all.iter().all(|record| record["kind"] != "stdout") && gateway.events("output_read").is_empty());
    assert_eq!(of(&records(gateway, &["--with-output"]), &call, "stdout")["output"], call["stdout"]);
    assert_eq!(gateway.events("output_read")[0]["body"]["command"], "export");

    let bundle = gateway.path("bundle").display().to_string();
    gateway.cli(&["bundle", "--call", id(&call), "-o", &bundle]);
    assert_eq!(of(&records(gateway, &["--from", &bundle, "--since", since]), &call, "finished"), end);
    let archive = gateway.path("archive").display().to_string();
    std::fs::create_dir(&archive).unwrap();
    gateway.cli(&["archive", "add", &archive, "--name", "one"]);
    gateway.cli(&["archive", "sync"]);
    assert_eq!(of(&records(gateway, &["--from", &archive]), &call, "finished"), end);
    scene.gateway.stop();
    assert_eq!(of(&records(&scene.gateway, &[]), &call, "finished"), end);

    let Some(tenzir) = tool("venv/bin/tenzir") else { return };
    let (mut parser, cef) = (Command::new(tenzir), scene.gateway.cli(&["export", "--format", "cef"]));
    parser.arg("from_stdin { read_cef } | write_ndjson");
    let parsed = fed(&scene.gateway, parser, &cef);
    let parsed: Vec<Value> = serde_json::Deserializer::from_slice(&parsed.stdout).into_iter().flatten().collect();
    assert_eq!(parsed.len(), cef.lines().count());
    let ours = parsed.iter().find(|record| record["extension"]["externalId"] == end["id"]).unwrap();
    assert_fields(&ours["extension"], json!({"cs1": text, "suser": "coder", "cs5": me, "outcome": "failure"}));
}

#[test]
fn an_erased_call_keeps_its_records_and_a_body_that_vanished_is_damage() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let secret = marker();
    let call = scene.agent.exec(&format!("echo {secret}"));
    scene.gateway.stop();
    let (damaged, request) = (scene.gateway.copy(), scene.gateway.seq_of(&call, "requested"));
    damaged.tamper(|events| events[request].1 = None);
    assert!(damaged.cli_fails(1, &["export"]).contains("no erasure accounts"));

    scene.gateway.cli(&["erase", id(&call), "--reason", "a leak"]);
    let all = records(&scene.gateway, &["--with-output"]);
    assert!(!json!(all).to_string().contains(&secret));
    let expected = json!({"erased": true, "agent": "coder", "connection": "web", "status": "done", "command": null});
    assert_fields(of(&all, &call, "finished"), expected);
    assert_fields(of(&all, &call, "erased"), json!({"reason": "a leak", "count": 1}));
}

/// The ids of the calls whose records the manual's condition finds.
fn detected(gateway: &Gateway, what: &str) -> BTreeSet<String> {
    let manual = std::fs::read_to_string(in_repository("docs/export.md")).unwrap();
    let row = manual.lines().find(|line| line.starts_with(&format!("| {what}"))).unwrap();
    let condition = row.rsplit('`').nth(1).unwrap().replace("\\|", "|");
    let mut jq = Command::new("jq");
    jq.args(["-r", &format!("select({condition}) | .metadata.correlation_uid")]);
    let found = fed(gateway, jq, &gateway.cli(&["export"]));
    assert!(found.status.success(), "{found:?}");
    String::from_utf8_lossy(&found.stdout).lines().map(Into::into).collect()
}

#[test]
fn the_manuals_detections_see_sudo_and_are_not_misled_by_erasure() {
    let Some(scene) = require_program("jq").and_then(|_| Scene::with_sudo("ask")) else { return };
    let gateway = &scene.gateway;
    gateway.add_person("owner", &[]);
    gateway.add_person("approver", &["--role", "approver", "--all-connections"]);
    // None of them gets as far as writing.
    let writes = [
        json!({"command": "false && echo x | sudo tee /etc/motd"}),
        json!({"command": "false && sed -i s/a/b/ motd", "cwd": "/etc", "sudo": true}),
    ];
    let writes = writes.map(|arguments| id(&approved(&scene, "exec", arguments)).to_owned());
    let erased = scene.agent.on_host("exec", json!({"command": "ls /etcetera /opt/etc/", "sudo": true}));
    gateway.log_in("approver").cli(&["approve", id(&erased)]);
    scene.agent.outcome(&erased);
    assert_eq!(detected(gateway, "Writes under"), writes.clone().into());

    gateway.cli(&["erase", id(&erased), "--reason", "a leak"]);
    assert_eq!(detected(gateway, "Owners approving"), writes.into());
    assert_eq!(detected(gateway, "Sudo that no person"), [].into());
    let expected = json!({"erased": true, "approvedBy": "approver", "runAs": "unknown", "exitCode": 2});
    assert_fields(of(&records(gateway, &[]), &erased, "finished"), expected);
    assert_fields(of(&records(gateway, &[]), &erased, "approved"), json!({"by": "approver"}));
}

#[test]
fn no_padding_pushes_a_short_field_past_what_splunk_reads() {
    let Some(scene) = Scene::with_sudo("ask") else { return };
    scene.gateway.cli(&["connection", "edit", "web", "--tag", "pci"]);
    let (command, reason) = (format!("true {} # end", "é=\u{200b}".repeat(3000)), "\u{200b}".repeat(600));
    let call = approved(&scene, "exec", json!({"command": command, "reason": reason, "sudo": true}));
    for (format, fields) in [
        ("ocsf", [r#""run_as":"root""#, r#""tags":["pci"]"#, r#""wait_ms":"#, r#""approved_by":"#]),
        ("jsonl", [r#""runAs":"root""#, r#""tags":["pci"]"#, r#""waitMs":"#, r#""approvedBy":"#]),
        ("cef", ["sshledgerRunAs=root", "sshledgerTags=pci", "sshledgerWaitMs=", "sshledgerTruncated=true"]),
    ] {
        let lines = scene.gateway.cli(&["export", "--format", format]);
        let line = lines.lines().find(|line| line.contains(id(&call)) && line.contains("dispatched")).unwrap();
        fields.iter().for_each(|field| assert_says(&line[..line.floor_char_boundary(5000)], field));
        if let Some((_, rest)) = line.split_once(" cs1=") {
            let value = rest.split(" cs2Label=").next().unwrap();
            assert!(
                value.ends_with("…[cut]") && (3990..=4000).contains(&value.chars().count()),
                "{}",
                value.chars().count()
            );
        }
    }
}
