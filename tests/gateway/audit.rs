//! The manual's page for auditors, run on a hundred days of work by several people.

use std::{collections::BTreeSet, fs, process::Command};

use sshledger_events::{CallId, Time};

use crate::{reconcile::go_round, support::*};

const DAYS: usize = 100;
const SECOND: u64 = 1_000_000;
const DAY: u64 = 24 * 3600 * SECOND;
const UNREVIEWED: [usize; 3] = [40, 41, 42];

struct Company {
    scene: Scene,
    /// `dev`'s. The scene's own agent is `admin`'s.
    builder: Agent,
    approver: Gateway,
    /// The first event of each day after the first.
    mornings: Vec<u64>,
    /// Each as its kind, its day, and its call or else its person.
    planted: Vec<(&'static str, usize, Value)>,
    /// By the name that the test knows them under.
    calls: Value,
}

impl Company {
    fn new() -> Option<Self> {
        let scene = Scene::with_sudo("ask")?;
        let gateway = &scene.gateway;
        gateway.add_person("admin", &[]);
        gateway.add_person("approver", &["--role", "approver", "--all-connections"]);
        gateway.add_person("auditor", &["--role", "auditor"]);
        gateway.add_person("dev", &["--tag", "pci"]);
        gateway.cli(&["connection", "edit", "web", "--tag", "pci"]);
        gateway.connect("db", &scene.host, "ask");
        gateway.cli(&["rule", "add", "allow", "uptime", "--connection", "web"]);
        gateway.cli(&["rule", "add", "deny", "reboot", "--connection", "db"]);
        gateway.cli(&["connection", "edit", "db", "--two-approvers"]);
        // Giving out the roles of approver and auditor is on the first day's list.
        let builder = Agent::new(
            &gateway.url(),
            gateway.log_in("dev").row(&["agent", "add", "builder"])["token"].as_str().unwrap(),
        );
        let planted = vec![("weakening", 0, "admin".into()); 2];
        Some(Self {
            builder,
            approver: gateway.log_in("approver"),
            mornings: Vec::new(),
            planted,
            calls: json!({}),
            scene,
        })
    }

    fn approved(&mut self, name: &str, tool: &str, arguments: Value) -> Value {
        let call = self.builder.on_host(tool, arguments);
        self.approver.cli(&["approve", id(&call)]);
        self.calls[name] = call["callId"].clone();
        self.builder.outcome(&call)
    }

    fn live_through(&mut self, day: usize) {
        assert_fields(
            &self.builder.on_host("exec", json!({"command": "uptime", "reason": day.to_string()})),
            json!({"status": "done"}),
        );
        let admin = Value::from("admin");
        let planted = match day {
            3 => return drop(self.approved("root", "exec", json!({"command": "id; exit 3", "sudo": true}))),
            5 => return drop(self.approved("write", "write_file", json!({"path": "~/app.conf", "content": "a"}))),
            7 => {
                let group = self.builder.call(
                    "execute_command_multi_server",
                    json!({"server_ids": ["web"], "command": "uptime", "purpose": "look"}),
                );
                return drop(self.builder.outcome(&group));
            }
            10 => {
                let call = self.scene.agent.exec("echo mine");
                self.scene.gateway.cli(&["approve", id(&call)]);
                self.calls["own"] = self.scene.agent.outcome(&call)["callId"].take();
                vec![("self_approval", call["callId"].clone())]
            }
            20 => vec![(
                "quick_approval",
                self.approved("quick", "exec", json!({"command": "echo hurry"}))["callId"].take(),
            )],
            25 => {
                self.scene.gateway.cli(&["connection", "edit", "web", "--masking", "off"]);
                self.scene.gateway.cli(&["connection", "edit", "web", "--masking", "on"]);
                vec![("weakening", admin)]
            }
            30 => {
                self.scene.gateway.cli(&["user", "edit", "dev", "--role", "approver"]);
                self.scene.gateway.cli(&["user", "edit", "dev", "--role", "member"]);
                vec![("weakening", admin.clone()), ("short_promotion", admin)]
            }
            40 => vec![("no_review", Value::Null)],
            50 => {
                for name in ["root", "own"] {
                    self.scene.gateway.cli(&["erase", self.calls[name].as_str().unwrap(), "--reason", "asked for"]);
                }
                vec![("erasure", self.calls["root"].clone()), ("erasure", self.calls["own"].clone())]
            }
            60 => {
                self.scene.gateway.log_in("dev").cli_fails(1, &["rule", "add", "allow", "*"]);
                vec![("refusal", "dev".into())]
            }
            70 => {
                let call = self.scene.agent.on_host("exec", json!({"connection": "db", "command": "echo now"}));
                self.approver.cli(&["break-glass", "--reason", "an outage"]);
                self.approver.cli(&["approve", id(&call)]);
                self.calls["alone"] = self.scene.agent.outcome(&call)["callId"].take();
                self.approver.cli(&["break-glass", "--end"]);
                vec![("break_glass", "approver".into()), ("break_glass", call["callId"].clone())]
            }
            80 => {
                self.scene.gateway.kill_and_restart();
                vec![("interruption", Value::Null)]
            }
            90 => {
                go_round(&self.scene.host);
                let gateway = &self.scene.gateway;
                gateway.cli_fails(1, &["reconcile", "web", &gateway.write("auth.log", self.scene.host.log())]);
                vec![("unmatched_login", Value::Null)]
            }
            95 => return drop(self.scene.gateway.cli(&["connection", "edit", "web", "--description", "the shop"])),
            _ => return,
        };
        self.planted.extend(planted.into_iter().map(|(kind, what)| (kind, day, what)));
    }

    /// Moves each day's events to its own date, ending yesterday, and five seconds apart. Gives the first day's start.
    fn spread(&mut self) -> u64 {
        self.scene.gateway.stop();
        let (gateway, first) = (&self.scene.gateway, (Time::now().0 / DAY - DAYS as u64) * DAY);
        let quick: CallId = self.calls["quick"].as_str().unwrap().parse().unwrap();
        gateway.rewrite(&gateway.signing_seed(), |events| {
            let mut time = 0;
            for (header, _) in events {
                let day = self.mornings.partition_point(|first| *first <= header.seq) as u64;
                time = (first + day * DAY).max(time)
                    + if header.labels.call == Some(quick) { SECOND / 10 } else { 5 * SECOND };
                header.time = Time(time);
            }
        });
        self.scene.gateway.serve();
        first
    }
}

/// The commands of the manual's tables, each with its row's first cell.
fn commands_of_the_manual() -> Vec<(String, String)> {
    let manual = fs::read_to_string(in_repository("docs/audit.md")).unwrap();
    let command = |line: &str| {
        let (criterion, rest) = line.strip_prefix("| ")?.split_once(" |")?;
        Some((criterion.to_owned(), rest.split_once("`sshledger ")?.1.split('`').next()?.to_owned()))
    };
    manual.lines().filter_map(command).collect()
}

fn lines(text: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(text).into_iter().map(Result::unwrap).collect()
}

#[test]
fn the_manuals_commands_find_each_planted_violation_and_nothing_else() {
    let Some(mut company) = Company::new() else { return };
    let auditor = company.scene.gateway.log_in("auditor");
    for day in 0..DAYS {
        if day > 0 {
            company.mornings.push(auditor.row(&["checkpoint"])["size"].as_u64().unwrap());
        }
        company.live_through(day);
        if !UNREVIEWED.contains(&day) {
            auditor.cli(&["review", "--sign-off", "--note", "looked at"]);
        }
    }
    let first = company.spread();
    let (Company { scene: Scene { gateway, host, .. }, planted, calls, .. }, until) =
        (&company, Time(first + DAYS as u64 * DAY));
    gateway.write("auth.log", host.log());
    gateway.write("gateway.key", gateway.cli(&["key"]));
    gateway.write("checkpoint.txt", gateway.cli(&["checkpoint"]));

    let sorted = |mut found: Vec<(String, usize, String)>| {
        found.sort();
        found
    };
    let found_in = |rows: &[Value]| {
        let day = |row: &Value| (serde_json::from_value::<Time>(row["at"].clone()).unwrap().0 - first) / DAY;
        let about =
            |row: &Value| if row["callId"].is_null() { row["by"].to_string() } else { row["callId"].to_string() };
        let in_the_period = rows.iter().filter(|row| day(row) < DAYS as u64);
        sorted(in_the_period.map(|row| (row["kind"].as_str().unwrap().into(), day(row) as usize, about(row))).collect())
    };
    let of_kinds = |kinds: &str| {
        let chosen = planted
            .iter()
            .filter(|(kind, ..)| kinds.is_empty() || kinds.split(',').any(|it| it.replace('-', "_") == *kind));
        sorted(chosen.map(|(kind, day, what)| (kind.to_string(), *day, what.to_string())).collect())
    };
    let ids = |rows: &[Value]| BTreeSet::from_iter(rows.iter().map(|row| row["callId"].to_string()));
    let named = |names: &[&str]| BTreeSet::from_iter(names.iter().map(|name| calls[name].to_string()));

    let commands = commands_of_the_manual();
    assert!(commands.len() >= 20, "{commands:?}");
    for (criterion, command) in &commands {
        let words: Vec<_> = command.split(' ').chain(["--json"]).collect();
        let output = gateway.command(&words).current_dir(gateway.path("")).output().unwrap();
        assert_eq!(output.status.code(), Some((words[0] == "reconcile").into()), "{criterion}: {output:?}");
        let rows = lines(&output.stdout);
        match words[0] {
            "review" if words.contains(&"--since") => {
                let kinds = words.iter().skip_while(|word| **word != "--kind").nth(1).unwrap_or(&"");
                assert_eq!(found_in(&rows), of_kinds(kinds), "{criterion}");
                assert!(rows.iter().all(|row| row["reviewedBy"] == "auditor"), "{criterion}: {rows:?}");
            }
            "review" => assert_eq!(found_in(&rows), [], "{criterion}"),
            "history" if words.contains(&"--sudo") => assert_eq!(ids(&rows), named(&["root"]), "{criterion}"),
            "history" if words.contains(&"--self-approved") => assert_eq!(ids(&rows), named(&["own"]), "{criterion}"),
            "history" if words.contains(&"write_file,edit_file,upload,revert_file") => {
                assert_eq!(ids(&rows), named(&["write"]))
            }
            "history" if words.contains(&"pci") => assert_eq!(rows.len(), DAYS + 5, "{criterion}"),
            "reconcile" => assert_eq!(rows.len(), 1, "{criterion}"),
            "report" => {
                let exceptions = rows[0]["findings"]["exceptions"]["first"].as_array().unwrap();
                assert_eq!(found_in(exceptions), of_kinds(""), "{criterion}");
            }
            "sink" => assert!(rows.is_empty()),
            _ => assert!(!rows.is_empty(), "{criterion}"),
        }
    }

    // Erasure took the text, and none of the facts.
    let root = gateway.row(&["history", "--failed", "--owner", "dev,admin", "--decided-by", "approver"]);
    assert_fields(
        &root,
        json!({"callId": calls["root"], "command": "", "sudo": true, "exitCode": 3, "owner": "dev", "selfApproved": false}),
    );
    assert_says(
        gateway.cli_fails(0, &["history", "--command", "id"]),
        "Erased calls that may match, and are not listed: 2",
    );

    // One answer, in every form.
    let (browser, until) = (gateway.browser_of("auditor"), until.to_string());
    for (command, option, value, count) in
        [("review", "until", &until[..], planted.len()), ("history", "tag", "pci", DAYS + 5)]
    {
        let (flag, query) = (format!("--{option}"), serde_urlencoded::to_string([(option, value)]).unwrap());
        let csv = gateway.cli(&[command, &flag, value, "--csv"]);
        assert_eq!((csv.lines().count(), &browser.page(&format!("/{command}.csv?{query}"))), (count + 1, &csv));
    }
    assert_eq!(gateway.cli(&["review", "--until", &until]).lines().count(), planted.len() + 1);
    assert_eq!(browser.page(&format!("/review?until={until}")).matches("<tr>").count(), planted.len() + 1);
    assert_says(browser.page("/history?tag=pci"), &format!("{} calls", DAYS + 5));
    assert_eq!(gateway.row(&["report", "--tag", "pci"])["findings"]["total"]["calls"], DAYS + 5);
    assert_eq!(browser.page("/access.csv"), gateway.cli(&["access", "--csv"]));

    let day = |day: u64| Time(first + day * DAY).to_string();
    let rights_of_dev = |since, until| {
        let rows = gateway.rows(&["access", "--since", &day(since), "--until", &day(until), "--connection", "web"]);
        let own = rows.into_iter().filter(|row| row["who"] == "dev");
        Value::from_iter(own.map(|row| json!([row["through"], row["until"].is_string()])))
    };
    assert_eq!(rights_of_dev(10, 20), json!([["member", false]]));
    assert_eq!(rights_of_dev(29, 32), json!([["approver", true], ["member", true], ["member", false]]));

    // A stranger gets the same from a bundle, and is told what it lacks.
    let bundle = gateway.path("bundle").display().to_string();
    gateway.cli(&["bundle", "--connection", "web", "--output", &bundle]);
    assert_eq!(
        gateway.rows(&["history", "--tag", "pci", "--from", &bundle]),
        gateway.rows(&["history", "--tag", "pci"])
    );
    assert_eq!(
        Value::from_iter(
            gateway.row(&["state", "--from", &bundle])["rules"]
                .as_array()
                .unwrap()
                .iter()
                .map(|rule| rule["pattern"].clone())
        ),
        json!(["uptime"])
    );
    let page = gateway.cli(&["report", "--from", &bundle]);
    assert!(
        page.contains("Not in this bundle") && !page.contains("No one signed in") && page.contains("verdict caution")
    );
    let page = gateway.cli(&["report", "--checkpoint", gateway.path("checkpoint.txt").to_str().unwrap()]);
    assert!(page.contains("the checkpoint of sshledger/") && !page.contains("verdict caution"));
    assert!(page.find("<h2>Exceptions") < page.find("<h2>Activity"));
}

#[test]
fn a_call_is_found_by_path_ticket_and_checksum_and_what_was_not_stored_is_told() {
    let Some(Scene { gateway, agent, host }) = require_program("curl").and_then(|_| Scene::new("auto")) else { return };
    agent.exec("mkdir real && ln -s real link");
    let session = gateway.row(&["work-session", "add", "CHG-42 new build", "--connection", "web"])["id"].take();
    let upload = agent.on_host("upload", json!({"remotePath": "link/build", "workSessionId": session}));
    let file = gateway.write("build", "content");
    succeeds(Command::new("sh").args(["-c", &upload["curl"].as_str().unwrap().replace("<LOCAL_FILE>", &file)]));
    let checksum = succeeds(Command::new("sha256sum").arg(&file));
    let real = host.home().join("real");
    for filter in [
        ["--path", "link/"],
        ["--path", real.to_str().unwrap()],
        ["--ticket", "chg-42"],
        ["--sha256", &checksum],
        ["--text", &checksum[..12]],
    ] {
        assert_eq!(gateway.row(&[&["history"][..], &filter].concat())["callId"], upload["callId"], "{filter:?}");
    }
    assert_eq!(gateway.rows(&["history", "--path", &real.to_str().unwrap()[..real.as_os_str().len() - 1]]).len(), 0);
    assert_says(gateway.cli(&["state"]), "CHG-42 new build");
    let bundle = gateway.path("bundle").display().to_string();
    gateway.cli(&["bundle", "--call", id(&upload), "--output", &bundle]);
    assert_eq!(gateway.row(&["history", "--ticket", "CHG-42", "--from", &bundle])["callId"], upload["callId"]);
    assert_says(gateway.cli_fails(0, &["access", "--from", &bundle]), "not in this bundle");

    gateway.cli(&["settings", "set", "execStoredOutputLimitBytes", "16MiB"]);
    let long =
        agent.on_host("exec", json!({"command": "head -c 17000000 /dev/zero | tr '\\0' '\\n'", "maxOutput": 100}));
    let warning = |call: &Value| String::from_utf8(gateway.run(&["show", id(call), "--stdout"], "").stderr).unwrap();
    assert_says(warning(&upload), "never stored");
    assert_says(warning(&long), "dropped");
    assert_says(
        gateway.cli_fails(1, &["grep", "^content$", "--tool", "upload"]),
        "never stored, in whole or in part, and could not be searched: 1",
    );
}

#[test]
fn a_report_in_json_loses_no_row() {
    let Some(Scene { mut gateway, agent, host: _host }) = Scene::new("locked") else { return };
    let denied = agent.exec("true");
    gateway.stop();
    gateway.repeat_call(&denied, 600);
    gateway.rewrite(&gateway.signing_seed(), |_| ());
    assert_eq!(gateway.row(&["report"])["findings"]["denials"]["first"].as_array().unwrap().len(), 601);
    assert_says(gateway.cli(&["report"]), "the first 500 of 601");
}
