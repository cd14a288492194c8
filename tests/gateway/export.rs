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
    vec![
        (Kind::StrangersRefused, json!({"count": 3, "since": time, "addresses": ["2001:db8::1"]})),
        (Kind::Throttled, json!({"count": 3, "since": time})),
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
