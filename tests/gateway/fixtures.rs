//! What earlier releases stored, which every later one must open. `scripts/fixture` adds one; none is ever changed.

mod make;

use std::{fs, path::Path, process::Command};

use crate::support::*;

/// A copy of a fixture's home, and what the release that wrote it said of it.
struct Fixture {
    gateway: Gateway,
    known: Value,
    bundle: String,
}

impl Fixture {
    fn open(directory: &Path) -> Self {
        let gateway = Gateway::stopped();
        let mut unpack = Command::new("tar");
        succeeds(
            unpack.args(["--no-same-owner", "-xzf"]).arg(directory.join("home.tar.gz")).current_dir(gateway.path("")),
        );
        let known = serde_json::from_slice(&fs::read(gateway.path("known.json")).unwrap()).unwrap();
        Self { gateway, known, bundle: directory.join("whole.bundle").display().to_string() }
    }

    fn all() -> Vec<Self> {
        let directories = fs::read_dir(in_repository("tests/fixtures")).unwrap();
        directories.map(|directory| Self::open(&directory.unwrap().path())).collect()
    }

    fn text(&self, name: &str) -> &str {
        self.known[name].as_str().unwrap()
    }

    #[track_caller]
    fn verified(&self, from: &[&str]) -> Value {
        self.gateway
            .row(&[&["verify", "--key", self.text("firstKey"), "--receipt", self.text("receipt")], from].concat())
    }

    /// `from` is empty for the home.
    fn assert_reads_as_it_did(&self, from: &[&str]) {
        let rows = |arguments: &[&str]| Value::from(self.gateway.rows(&[arguments, from].concat()));
        let verdict = self.verified(from);
        for field in ["ok", "events", "erasedBodies", "epochs"] {
            assert_includes(&verdict[field], &self.known["verify"][field], field);
        }
        assert_includes(&rows(&["events"]), &self.known["events"], "events");
        assert_includes(&rows(&["history", "--limit", "1000"]), &self.history_after_upgrade(), "history");
        assert_includes(&rows(&["show", self.text("call")]), &self.known["show"], "show");
        assert_eq!(self.gateway.cli(&[&["show", self.text("call"), "--stdout"], from].concat()), "kept\n");
        if let Some(signed) = self.known["signed"].as_str() {
            let approvals = rows(&["show", signed, "--approvals"]);
            assert_includes(&approvals, &self.known["approvals"], "approvals");
            assert!(approvals[1]["signature"].is_string() && approvals[1]["problem"].is_null());
            assert!(self.verified(&[from, &["--witness", self.text("witness")]].concat())["pinned"].is_object());
        }
    }

    /// With the differences that the changelog names.
    fn history_after_upgrade(&self) -> Value {
        let events = self.known["events"].as_array().unwrap();
        let first = |kind: &str| events.iter().find(|event| event["kind"] == kind).unwrap();
        let (os_user, admin) =
            (&first("person_set")["body"]["by"]["name"], &first("person_set")["body"]["person"]["name"]);
        let mut history = self.known["history"].clone();
        let member_of = |group: &Value| {
            let member =
                events.iter().find(|event| event["kind"] == "requested" && event["body"]["action"]["group"] == *group);
            self.known["history"]
                .as_array()
                .unwrap()
                .iter()
                .find(|row| row["callId"] == member.unwrap()["callId"])
                .unwrap()
        };
        for row in history.as_array_mut().unwrap() {
            if row["erased"]["outputOnly"] == false && row.get("selfApproved").is_none() {
                let dispatched =
                    events.iter().find(|event| event["kind"] == "dispatched" && event["callId"] == row["callId"]);
                (row["sudo"], row["startedAt"]) = (Value::Null, dispatched.unwrap()["time"].clone());
            }
            if row["tool"] == "execute_command_multi_server" {
                row["decidedBy"] = member_of(&row["callId"])["decidedBy"].clone();
            }
            if row["tool"] == "start_job" {
                row["exitCode"] = first("job_ended")["body"]["exitCode"].clone();
            }
            if row["requestedAt"].as_str() > first("person_set")["time"].as_str() {
                for place in ["/decidedBy", "/erased/by"] {
                    if let Some(name) = row.pointer_mut(place).filter(|name| *name == os_user) {
                        name.clone_from(admin);
                    }
                }
            }
        }
        history
    }

    fn assert_python_agrees(&self) {
        let (key, events) = (self.text("firstKey"), &self.known["verify"]["events"]);
        let Some(verdict) = python_verdict(&self.gateway, key, &[self.text("receipt")]) else { return };
        assert_fields(&verdict, json!({"ok": true, "events": events}));
        let mut verifier = python("tests/verifier/verify_bundle.py").unwrap();
        verifier.args([&self.gateway.write("key", key), &self.bundle]).env("PYTHONDONTWRITEBYTECODE", "1");
        assert_fields(&serde_json::from_str(&succeeds(&mut verifier)).unwrap(), json!({"ok": true, "events": events}));
    }

    /// With the stored key for the host, the stored rules, the agent's old token and a person's old password.
    fn assert_serves_on(&mut self) {
        let Some(host) = Host::builder().start() else { return };
        host.authorize(self.text("loginKey"));
        self.gateway.cli(&["connection", "edit", "web", "--address", &host.address()]);
        self.gateway.cli(&["connection", "trust", "web", "--fingerprint", &host.host_key().fingerprint()]);
        self.gateway.serve();
        let agent = Agent::new(&self.gateway.url(), self.text("token"));
        assert_fields(&agent.exec("echo again"), json!({"status": "done", "stdout": "again\n"}));
        assert_refused(&agent.exec("crontab -l"), "denied_by_policy", "crontab *");
        assert_eq!(agent.on_host("exec_output", json!({"outputId": self.text("call")}))["content"], "kept\n");
        assert_eq!(agent.outcome(&json!({"callId": self.text("waiting")}))["status"], "expired");
        assert_eq!(Browser::new(&self.gateway.url()).sign_in("ops", self.text("password"), ""), 303);
        self.gateway.stop();
        let verdict = self.verified(&[]);
        assert!(verdict["events"].as_u64() > self.known["verify"]["events"].as_u64(), "{verdict}");
    }
}

/// A later release may add fields, and neither drops nor changes one.
#[track_caller]
fn assert_includes(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().for_each(|(name, then)| assert_includes(&now[name], then, &format!("{place}.{name}")));
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            (0..now.len()).for_each(|index| assert_includes(&now[index], &then[index], &format!("{place}[{index}]")));
        }
        _ => assert!(now == then, "{place} was {:.500} and is {:.500}", then.to_string(), now.to_string()),
    }
}

#[test]
fn this_format_has_a_fixture() {
    assert!(in_repository(&format!("tests/fixtures/format-{}", sshledger_events::FORMAT)).is_dir());
}

#[test]
fn stored_homes_bundles_and_archives_verify_and_read_as_they_did() {
    for fixture in Fixture::all() {
        fixture.assert_reads_as_it_did(&[]);
        fixture.assert_reads_as_it_did(&["--from", &fixture.bundle]);
        fixture.assert_reads_as_it_did(&["--from", fixture.gateway.path("archive").to_str().unwrap()]);
        fixture.assert_python_agrees();
    }
}

#[test]
fn a_gateway_goes_on_from_each_stored_home() {
    Fixture::all().iter_mut().for_each(Fixture::assert_serves_on);
}

#[test]
fn a_person_of_format_1_has_one_id_in_old_records_and_new() {
    let Fixture { gateway, bundle, .. } = Fixture::open(&in_repository("tests/fixtures/format-1"));
    // The first 8 bytes of the SHA-256 of `ops`.
    let ops = json!("a92c36e66a25ee99");
    gateway.cli(&["user", "edit", "ops", "--tag", "prod"]);
    assert_fields(&gateway.rows(&["user", "list"])[0], json!({"name": "ops", "id": ops}));
    let edited = gateway.events("person_set").pop().unwrap();
    assert_eq!([&edited["body"]["person"]["id"], &edited["body"]["by"]["personId"]], [&ops; 2]);
    for from in [&[][..], &["--from", &bundle]] {
        let call = gateway.row(&[&["history", "--connection", "db"], from].concat());
        assert_fields(&call, json!({"decidedBy": "ops", "owner": "ops", "ownerId": ops}));
        assert_fields(&call["approvals"][1], json!({"by": "ops", "personId": ops}));
    }
}

#[test]
fn a_new_fixture_can_be_made() {
    let scratch = tempfile::tempdir().unwrap();
    let directory = std::env::var_os("NEW_FIXTURE").map_or(scratch.path().join("fixture"), Into::into);
    let Some(()) = make::fixture(&directory) else { return };
    Fixture::open(&directory).assert_reads_as_it_did(&[]);
}

#[test]
fn what_format_1_did_not_keep_of_an_erased_call_is_shown_as_unknown() {
    let Fixture { gateway, .. } = Fixture::open(&in_repository("tests/fixtures/format-1"));
    let table = gateway.cli(&["history", "--limit", "1000"]);
    let line = table.lines().find(|line| line.contains("(erased")).unwrap();
    assert!(line.contains("  unknown  ") && line.contains("[sudo unknown]"), "{line}");
    assert_says(gateway.cli_fails(0, &["history", "--sudo"]), "Erased calls that may match, and are not listed: 1");
    assert_eq!(gateway.row(&["report"])["findings"]["unknownCalls"], 1);
}
