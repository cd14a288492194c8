use std::{
    collections::BTreeSet,
    fs,
    io::{self, Write},
    os::unix::net::UnixStream,
};

use reqwest::StatusCode;

use super::*;

fn operations() -> Vec<(Roles, Value)> {
    let none = "none";
    let connection = json!({"forget_sudo": false, "add_tags": [], "remove_tags": [], "guards": []});
    let person = json!({"add_connections": [], "remove_connections": [], "add_tags": [], "remove_tags": []});
    let session = json!({"connections": [none], "scopes": [], "sudo": [], "remove_sudo": []});
    let (scope, command) = (json!({"agent": none}), json!({"command": "id", "env": [], "sudo": false}));
    vec![
        (EVERYONE, json!("ListConnections")),
        (EVERYONE, json!({"ShowConnection": none})),
        (ADMINS, json!({"AddConnection": connection})),
        (ADMINS, json!({"EditConnection": [none, connection]})),
        (ADMINS, json!({"RemoveConnection": none})),
        (ADMINS, json!({"ImportConnections": []})),
        (ADMINS, json!({"Reconnect": none})),
        (ADMINS, json!({"TestConnection": none})),
        (ADMINS, json!({"FetchHostKey": none})),
        (ADMINS, json!({"Trust": {"connection": none, "address": [none, 22], "keys": []}})),
        (ALL_BUT_AUDITORS, json!("ListCredentials")),
        (ALL_BUT_AUDITORS, json!({"SetCredentials": [none, null]})),
        (AUDITORS, json!("ListRules")),
        (ADMINS, json!({"AddRule": rule()})),
        (ADMINS, json!({"RemoveRule": none})),
        (ADMINS, json!({"ReplaceRule": [none, rule()]})),
        (AUDITORS, json!({"TryRules": {"connection": none, "command": command}})),
        (EVERYONE, json!("ListAgents")),
        (AGENT_OWNERS, json!({"AddAgent": {"name": "", "access": {}}})),
        (ADMINS, json!({"AddAgent": {"name": "helper", "owner": none, "access": {}}})),
        (AGENT_OWNERS, json!({"RotateAgent": {"name": none}})),
        (ADMINS, json!({"EditAgent": [none, {}]})),
        (AGENT_OWNERS, json!({"RevokeAgent": none})),
        (EVERYONE, json!("ListPeople")),
        (ADMINS, json!({"AddPerson": ["newcomer", person]})),
        (ADMINS, json!({"EditPerson": [none, person]})),
        (ADMINS, json!({"ResetPerson": none})),
        (ADMINS, json!({"IssueLink": "admin"})),
        (AUDITORS, json!({"ListWorkSessions": {"all": true}})),
        (ADMINS, json!({"AddWorkSession": {"description": "OPS-7", "change": session}})),
        (ADMINS, json!({"UpdateWorkSession": [none, session]})),
        (ADMINS, json!({"CloseWorkSession": none})),
        (EVERYONE, json!("ShowAuthority")),
        (ADMINS, json!("MakeAuthority")),
        (ADMINS, json!("RotateAuthority")),
        (ADMINS, json!({"RetireAuthority": {"force": false}})),
        (AUDITORS, json!("ShowSso")),
        (ADMINS, json!({"SetSso": {"issuer": none}})),
        (ADMINS, json!("TestSso")),
        (ADMINS, json!("RemoveSso")),
        (
            AGENT_OWNERS,
            json!({"AuthorizeAgent": {"name": "", "client": {"id": none, "name": none, "redirectUri": none}, "access": {}}}),
        ),
        (AUDITORS, json!("ShowWebhook")),
        (ADMINS, json!({"SetWebhook": null})),
        (ADMINS, json!("TestWebhook")),
        (EVERYONE, json!("ListPending")),
        (EVERYONE, json!({"ShowPending": NO_CALL})),
        (APPROVERS, json!({"Approve": [none, {}]})),
        (APPROVERS, json!({"Deny": {"call": none}})),
        (APPROVERS, json!({"Stop": none})),
        (ALL_BUT_MEMBERS, json!({"ShowReplaced": none})),
        (APPROVERS, json!({"Revert": {"call": none}})),
        (APPROVERS, json!({"TakeOver": {"call": none, "hand_back": false}})),
        (APPROVERS, json!({"TypeIn": {"call": none, "keys": "x"}})),
        (AUDITORS, json!("ListScripts")),
        (ADMINS, json!({"RevokeScript": none})),
        (EVERYONE, json!({"GetSettings": null})),
        (ADMINS, json!({"SetSetting": ["approvalWaitSec", "1", "Given"]})),
        (AUDITORS, json!("ExportConfig")),
        (ADMINS, json!({"ApplyConfig": {"file": {}, "prune": false, "dry_run": true, "consent": "Given"}})),
        (ADMINS, json!({"Halt": scope})),
        (ADMINS, json!({"Resume": scope})),
        (ADMINS, json!({"LiftHalt": scope})),
        (APPROVERS, json!({"CancelJob": {"job": none, "abandon": false}})),
        (ADMINS, json!({"CancelJobs": scope})),
        (AUDITORS, json!("ListSinks")),
        (EVERYONE, json!("ListForks")),
        (AUDITORS, json!("ListWitnesses")),
        (
            ADMINS,
            json!({"AddWitness": {"name": "", "url": "", "key": sshledger_events::Cosigner::new("w", &[1; 32]).public}}),
        ),
        (ADMINS, json!({"RemoveWitness": none})),
        (AUDITORS, json!({"ShowKeys": none})),
        (ADMINS, json!({"AddKey": [none, {}]})),
        (ADMINS, json!({"RemoveKey": {"name": none, "key": none}})),
        (ADMINS, json!({"ResetKeys": none})),
        (APPROVERS, json!({"FindPending": none})),
        (
            ADMINS,
            json!({"AddSink": {"name": none, "kind": "file", "address": "", "format": "cef", "output": false, "credentials": {}}}),
        ),
        (ADMINS, json!({"TestSink": none})),
        (ADMINS, json!({"ResumeSink": [none, {}]})),
        (ADMINS, json!({"RemoveSink": none})),
        (ADMINS, json!({"SetMetricsToken": {"anew": false}})),
        (AUDITORS, json!("Doctor")),
        (AUDITORS, json!("ListArchives")),
        (AUDITORS, json!({"ShowArchive": none})),
        (ADMINS, json!({"AddArchive": {"location": {"type": "directory", "path": "/dev/null/none"}}})),
        (ADMINS, json!({"SetArchiveCredentials": [none, {"key_id": none, "secret": none}]})),
        (ADMINS, json!({"SyncArchive": none})),
        (ADMINS, json!({"RemoveArchive": none})),
        (AUDITORS, json!("ListHolds")),
        (AUDITORS, json!({"HoldsOn": none})),
        (ADMINS, json!({"AddHold": {"call": none, "reason": "a test"}})),
        (ADMINS, json!({"ReleaseHold": none})),
        (ADMINS, json!({"FindMatching": none})),
        (ADMINS, json!({"Erase": {"calls": [none], "reason": "a test", "output_only": false}})),
        (AUDITORS, json!("ListSecrets")),
        (ADMINS, json!({"SetSecret": [{"name": "db", "connection": none}, {"Value": none}]})),
        (ADMINS, json!({"RemoveSecret": {"name": none}})),
        (AUDITORS, json!({"PreviewExpiry": {"trusts_clock": false}})),
        (ADMINS, json!({"Expire": {"trusts_clock": true}})),
        (AUDITORS, json!("ListChanges")),
        (ADMINS, json!({"ApproveChange": none})),
        (ADMINS, json!({"DenyChange": none})),
        (APPROVERS, json!({"OpenBreakGlass": {"reason": ""}})),
        (APPROVERS, json!({"EndBreakGlass": null})),
        (AUDITORS, json!({"SignOff": {"note": "", "through": 0}})),
        (ADMINS, json!({"FetchHostLog": {"connection": none, "files": []}})),
        (ADMINS, json!("Repair")),
        (ADMINS, json!("RotateKey")),
        (EVERYONE, json!("ShowAccount")),
        (EVERYONE, json!("SignOut")),
    ]
}

fn inquiries() -> Vec<(Roles, Value)> {
    let outside = json!({"checkpoints": [], "receipts": []});
    let search = json!({"pattern": "x", "fixed": true, "ignore_case": false, "commands_only": false, "filter": {}});
    vec![
        (EVERYONE, json!({"History": {}})),
        (EVERYONE, json!({"HistoryPage": {"filter": {}}})),
        (EVERYONE, json!({"UnderWay": {}})),
        (EVERYONE, json!({"Activity": {}})),
        (EVERYONE, json!({"Sessions": {"filter": {}, "skip": 0}})),
        (EVERYONE, json!({"Stretch": {"call": NO_CALL, "window": {}}})),
        (EVERYONE, json!({"Show": {"call": NO_CALL}})),
        (EVERYONE, json!({"Output": {"call": NO_CALL, "stream": "stdout"}})),
        (EVERYONE, json!({"Jobs": {"running": false}})),
        (EVERYONE, json!("Checkpoint")),
        (EVERYONE, json!("Key")),
        (AUDITORS, json!({"ConfigurationHistory": {"limit": 1}})),
        (AUDITORS, json!("Events")),
        (AUDITORS, json!("RawEvents")),
        (AUDITORS, json!({"Verify": outside})),
        (AUDITORS, json!("Origins")),
        (AUDITORS, json!({"Signers": {"signers": ""}})),
        (EVERYONE, json!({"Approvals": {"call": NO_CALL}})),
        (AUDITORS, json!({"Changes": {"filter": {}}})),
        (AUDITORS, json!({"Grep": search})),
        (AUDITORS, json!({"Replay": {"id": NO_CALL}})),
        (AUDITORS, json!({"State": {"Seq": 0}})),
        (AUDITORS, json!({"Simulate": {"proposal": {"Rule": rule()}, "filter": {}}})),
        (AUDITORS, json!({"Report": {"filter": {}, "outside": outside}})),
        (AUDITORS, json!({"Exceptions": {}})),
        (AUDITORS, json!({"Access": {}})),
        (AUDITORS, json!({"HostAccounts": {"connection": "none"}})),
        (AUDITORS, json!({"Reconcile": {"connection": "none", "logins": []}})),
        (AUDITORS, json!({"Export": {"format": "cef", "output": false}})),
        (AUDITORS, json!({"Bundle": {"calls": [NO_CALL], "connections": [], "outside": outside}})),
    ]
}

fn rule() -> Value {
    json!({"effect": "deny", "pattern": "id", "connections": [], "tags": [], "agents": [], "env": [], "input": false})
}

/// Signing out is last.
pub fn messages() -> impl Iterator<Item = (Roles, Value)> {
    let wrap = |kind: &'static str| move |(roles, request)| (roles, json!({kind: request}));
    inquiries().into_iter().map(wrap("Inquire")).chain(operations().into_iter().map(wrap("Operate")))
}

#[test]
fn the_tables_have_every_action() {
    let kinds = [
        ("requests/operation.rs", "\noperations! {", operations()),
        ("requests/inquiries.rs", "\ninquiries! {", inquiries()),
    ];
    for (file, kind, table) in kinds {
        let source = fs::read_to_string(in_repository("crates/admin/src").join(file)).unwrap();
        let body = source.split(kind).nth(1).unwrap().split("\n}").next().unwrap();
        let starts = body.lines().filter_map(|line| line.strip_prefix("    ")?.split(['(', ',', ' ']).next());
        let declared: BTreeSet<_> = starts.filter(|word| word.starts_with(char::is_uppercase)).collect();
        let names =
            table.iter().filter_map(|(_, row)| row.as_str().or_else(|| Some(row.as_object()?.keys().next()?.as_str())));
        let tried: BTreeSet<_> = names.collect();
        assert_eq!(
            declared.symmetric_difference(&tried).collect::<Vec<_>>(),
            [&""; 0],
            "give each request in {file} a row"
        );
    }
}

#[test]
fn each_action_keeps_to_its_roles() {
    let gateway = staffed();
    let (agent, browsers) = (gateway.add_agent("coder"), ROLES.map(|role| gateway.browser_of(role)));
    let send = |token: &str, message: &Value| {
        let response =
            agent.http.post(format!("{}/control", gateway.url())).bearer_auth(token).json(message).send().unwrap();
        (response.status(), response.text().unwrap())
    };

    let before = changes(&gateway);
    for (roles, message) in messages() {
        for token in [agent.token.as_str(), "", &format!("sshlp_{}", "0".repeat(64))] {
            assert_eq!(send(token, &message).0, StatusCode::UNAUTHORIZED, "{message}");
        }
        for (role, browser) in ROLES.iter().zip(&browsers).filter(|(role, _)| !roles.contains(role)) {
            let refusal = format!("!\"the role `{role}` may not do this. Ask an admin\"\n");
            assert_eq!(send(browser.token().1, &message).1, refusal, "{message}");
        }
    }
    assert_eq!(changes(&gateway), before);

    for (role, browser) in ROLES.iter().zip(&browsers) {
        for (_, message) in messages().filter(|(roles, _)| roles.contains(role)) {
            let (status, answer) = send(browser.token().1, &message);
            let is_refused = answer.contains("may not do this. Ask") || answer.contains("does not understand");
            assert!(status.is_success() && !is_refused, "{role}: {message}: {answer}");
        }
    }
}

/// What changes nothing is what an auditor may do, and a few things that concern only the person.
#[test]
fn with_require_sign_in_the_socket_only_reads_and_stops_without_a_password() {
    let gateway = staffed();
    gateway.cli(&["settings", "set", "requireSignIn", "true"]);
    let before = changes(&gateway);
    for (roles, message) in messages() {
        let mut socket = UnixStream::connect(gateway.home().join("control.sock")).unwrap();
        writeln!(socket, "{message}").unwrap();
        let asks = io::read_to_string(socket).unwrap() == "?\n";
        let is_personal = ["ShowAccount", "SignOut"].iter().any(|name| message["Operate"] == *name)
            || message["Operate"]["SignOff"].is_object();
        let stops =
            ["Halt", "Stop", "Deny", "RevokeAgent", "RevokeScript", "CloseWorkSession", "CancelJob", "CancelJobs"];
        let only_stops = stops.iter().any(|name| !message["Operate"][name].is_null());
        assert_eq!(asks, !only_stops && (is_personal || !roles.contains(&"auditor")), "{message}");
    }
    assert_eq!(changes(&gateway), before);
}
