//! The commands that examine a log.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use crate::support::*;

fn column<'a>(rows: &'a [Value], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[name].as_str().unwrap()).collect()
}

fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// All that a shell line writes to a terminal.
fn on_a_terminal(gateway: &Gateway, line: &str) -> Option<String> {
    let mut script = Command::new(require_program("script")?);
    script.args(["-qec", line, "/dev/null"]).env("SSHLEDGER_HOME", gateway.home()).env("TERM", "xterm");
    Some(stdout_of(script.env("BIN", binary()).current_dir(gateway.path("")).stdin(Stdio::null())))
}

#[test]
fn history_filters_by_each_field() {
    let Some(scene) = Scene::new("auto") else { return };
    let gateway = &scene.gateway;
    gateway.cli(&["rule", "add", "deny", "rm *"]);
    let exec = |agent: &Agent, arguments| id(&agent.on_host("exec", arguments)).to_owned();
    let echo = exec(&scene.agent, json!({"command": "echo Größe", "reason": "Ticket 41", "sessionLabel": "deploy"}));
    let exit = exec(&gateway.add_agent("other"), json!({"command": "exit 3"}));
    let rm = exec(&scene.agent, json!({"command": "rm -r old", "sudo": true}));
    let second = gateway.row(&["show", &exit]);
    let (session, time) = (second["sessionId"].as_str().unwrap(), second["requestedAt"].as_str().unwrap());
    for (filter, expected) in [
        (vec!["--connection", "WEB"], vec![&rm, &exit, &echo]),
        (vec!["--agent", "coder"], vec![&rm, &echo]),
        (vec!["--tool", "read_file"], vec![]),
        (vec!["--status", "denied"], vec![&rm]),
        (vec!["--call", &echo[..8]], vec![&echo]),
        (vec!["--session", session], vec![&exit]),
        (vec!["--exit-code", "3"], vec![&exit]),
        (vec!["--sudo"], vec![&rm]),
        (vec!["--command", "GRÖßE"], vec![&echo]),
        (vec!["--command", "-r"], vec![&rm]),
        (vec!["--reason", "ticket"], vec![&echo]),
        (vec!["--decided-by", "mode"], vec![&exit, &echo]),
        (vec!["--text", "deploy", "--limit", "1"], vec![&echo]),
        (vec!["--since", time], vec![&rm, &exit]),
        (vec!["--until", time], vec![&echo]),
        (vec!["--limit", "2"], vec![&rm, &exit]),
    ] {
        assert_eq!(column(&gateway.rows(&[&["history"], &filter[..]].concat()), "callId"), expected, "{filter:?}");
    }
}

#[test]
fn csv_keeps_formulas_as_text() {
    let Some(scene) = Scene::new("auto") else { return };
    assert_eq!(scene.gateway.cli(&["history", "--csv"]).lines().count(), 1);
    scene
        .agent
        .on_host("exec", json!({"command": "echo \"a,b\"\necho c", "reason": "=SUM(1,2)", "sessionLabel": "@x"}));
    let sheet = scene.gateway.cli(&["history", "--csv"]);
    let [row]: [BTreeMap<String, String>; 1] = csv::Reader::from_reader(sheet.as_bytes())
        .deserialize()
        .map(Result::unwrap)
        .collect::<Vec<_>>()
        .try_into()
        .unwrap();
    assert_eq!(
        ["command", "reason", "sessionLabel", "exitCode"].map(|name| &row[name]),
        ["echo \"a,b\"↵echo c", "'=SUM(1,2)", "'@x", "0"]
    );
}

#[test]
fn follow_tells_each_change_once_and_outlasts_a_restart() {
    let Some(mut scene) = Scene::asking() else { return };
    scene.gateway.cli(&["rule", "add", "allow", "echo *"]);
    let before = scene.agent.exec("echo before");
    let mut command = scene.gateway.command(&["history", "--follow", "--json", "--tool", "exec"]);
    let mut follower = command.stdout(Stdio::piped()).spawn().unwrap();
    let (lines, (sender, rows)) = (BufReader::new(follower.stdout.take().unwrap()).lines(), std::sync::mpsc::channel());
    std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let expect = |call: &Value, status: &str| {
        let row = || serde_json::from_str::<Value>(&rows.recv_timeout(Duration::from_secs(60)).unwrap()).unwrap();
        let row = std::iter::repeat_with(row).find(|row| row["status"] != "running").unwrap();
        assert_fields(&row, json!({"callId": id(call), "status": status}));
    };
    expect(&before, "done");
    let waiting = scene.agent.exec("uname");
    expect(&waiting, "awaiting_approval");
    scene.gateway.stop();
    scene.gateway.serve();
    scene.gateway.cli(&["deny", id(&waiting)]);
    expect(&waiting, "denied");
    expect(&scene.agent.exec("echo after"), "done");
    follower.kill().unwrap();
    follower.wait().unwrap();
}

#[test]
fn grep_finds_a_word_that_two_chunks_share_and_its_reading_is_recorded() {
    let Some(scene) = Scene::new("auto") else { return };
    let gateway = &scene.gateway;
    let command =
        "printf 'one\\nnee'; until [ -e go ]; do sleep 0.05; done; printf 'dle\\033[2J\\n'; echo NEE''DLE >&2";
    let running = scene.agent.exec_in_background(json!({"command": command}));
    wait_until("the first chunk is recorded", || !gateway.events("stdout").is_empty());
    fs::write(scene.host.home().join("go"), "").unwrap();
    let split = running.join().unwrap().unwrap();
    let named = scene.agent.exec("true\n: a.needle");

    let found = gateway.rows(&["grep", "-i", "needle"]);
    assert_eq!(column(&found, "source"), ["stdout", "stderr", "command"]);
    assert_fields(&found[0], json!({"callId": id(&split), "line": 2, "offset": 4, "text": "needle\u{1b}[2J"}));
    assert_fields(&found[2], json!({"callId": id(&named), "line": 2}));
    assert_eq!(gateway.events("output_read").len(), 1);
    assert!(gateway.cli(&["grep", "^needle"]).ends_with("stdout:2: needle<U+001B>[2J\n"));
    assert!(gateway.cli_fails(1, &["grep", "-F", "n.edle"]).contains("Nothing matches"));
    assert!(gateway.cli_fails(1, &["grep", "("]).contains("--fixed-strings"));
    assert_eq!(gateway.rows(&["grep", "--commands-only", "needle"]).len(), 1);
    assert_eq!(gateway.events("output_read").len(), 3);
}

#[test]
fn replay_keeps_the_timing_and_the_colours_and_asciinema_plays_it() {
    let Some(scene) = Scene::new("auto") else { return };
    let gateway = &scene.gateway;
    let command = "printf '\\033[31m%s\\033[0m\\n' early; until [ -e go ]; do sleep 0.05; done; sleep 0.6; \
                   printf '%s\\033]0;title\\007\\033[2J\\n' late >&2";
    let running = scene.agent.exec_in_background(json!({"command": command}));
    wait_until("the first chunk is recorded", || !gateway.events("stdout").is_empty());
    fs::write(scene.host.home().join("go"), "").unwrap();
    let call = running.join().unwrap().unwrap();
    scene.agent.exec("printf '%s-%s' second call");

    let pause = |options: &[&str]| {
        let cast = gateway.cli(&[&["replay", id(&call), "--asciicast"], options].concat());
        let lines: Vec<Value> = cast.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(lines[0]["version"], 2);
        let at = |start: &str| {
            lines[1..].iter().find(|line| line[2].as_str().unwrap().starts_with(start)).unwrap()[0].as_f64().unwrap()
        };
        at("late") - at("\x1b[31mearly")
    };
    let real = pause(&[]);
    assert!(real >= 0.6 && (pause(&["--speed", "4"]) - real / 4.0).abs() < 1e-4, "{real}");
    assert!(pause(&["--max-pause", "100ms"]) < 0.1001);
    let started = Instant::now();
    let played = gateway.cli(&["replay", id(&call)]);
    assert!(started.elapsed().as_secs_f64() >= real);
    assert!(played.ends_with("\x1b[31mearly\x1b[0m\nlate<U+001B>]0;title<U+0007><U+001B>[2J\n# done\n"), "{played}");
    assert!(gateway.cli_fails(2, &["replay", id(&call), "--speed", "0"]).contains("0.01"));

    let session = gateway.row(&["show", id(&call)])["sessionId"].as_str().unwrap().to_owned();
    gateway.cli(&["replay", &session[..10], "-o", gateway.path("session.cast").to_str().unwrap()]);
    let Some(_) = require_program("asciinema") else { return };
    let line = "ASCIINEMA_CONFIG_HOME=. LC_ALL=C.UTF-8 asciinema play --speed 10 session.cast";
    let Some(shown) = on_a_terminal(gateway, line) else { return };
    assert!(shown.contains("\x1b[31mearly") && shown.contains("second-call") && !shown.contains("\x1b[2J"), "{shown}");
}

#[test]
fn state_is_what_held_at_that_point() {
    let Some(scene) = Scene::asking() else { return };
    let gateway = &scene.gateway;
    let rule = gateway.row(&["rule", "add", "deny", "rm *"]);
    gateway.cli(&["user", "add", "checker", "--role", "admin"]);
    let waiting = scene.agent.exec("uname");
    let then = gateway.events("decided").remove(0);
    gateway.cli(&["deny", id(&waiting)]);
    gateway.cli(&["rule", "remove", rule["id"].as_str().unwrap()]);
    gateway.cli(&["connection", "edit", "web", "--mode", "locked"]);
    gateway.cli(&["agent", "revoke", "coder"]);

    for point in [then["seq"].to_string(), then["time"].as_str().unwrap().into()] {
        let state = gateway.row(&["state", "--at", &point]);
        assert_fields(&state, json!({"seq": then["seq"], "rules": [rule], "partial": false}));
        assert_eq!(state["connections"][0]["mode"], "ask");
        assert_eq!(state["connections"][0]["hostKeys"][0]["fingerprint"], scene.host.host_key().fingerprint());
        assert_fields(&state["people"][0], json!({"name": "checker", "role": "admin"}));
        assert_eq!(state["agents"][0]["name"], "coder");
        assert_fields(
            &state["openCalls"][0],
            json!({"callId": id(&waiting), "status": "awaiting_approval", "decidedBy": null}),
        );
    }
    assert_fields(&gateway.row(&["state"]), json!({"rules": [], "agents": [], "openCalls": []}));
    assert_fields(&gateway.row(&["state", "--at", "2001-01-01"]), json!({"seq": null, "connections": []}));
    assert!(gateway.cli_fails(1, &["state", "--at", "20260301"]).contains("the log ends with event"));
}

#[test]
fn a_simulated_rule_lists_the_calls_that_it_would_change_and_changes_nothing() {
    let Some(scene) = Scene::asking() else { return };
    let gateway = &scene.gateway;
    gateway.cli(&["rule", "add", "allow", "echo *"]);
    let [echo, uname, _] = ["echo hi", "uname -a", "date"].map(|command| scene.agent.exec(command));
    gateway.cli(&["rule", "add", "allow", "date"]);
    let events = gateway.rows(&["events"]).len();

    let allowed = gateway.row(&["rule", "simulate", "uname *"]);
    assert_fields(&allowed, json!({"callId": id(&uname), "was": "ask", "decision": "allow"}));
    assert_eq!(allowed["grounds"][0]["pattern"], "uname *");
    let denied = gateway.row(&["rule", "simulate", "deny", "echo *", "--connection", "web"]);
    assert_fields(&denied, json!({"callId": id(&echo), "was": "allow", "decision": "deny"}));
    assert_eq!(gateway.rows(&["rule", "simulate", "deny", "echo *", "--tag", "other"]), Vec::<Value>::new());
    assert!(gateway.cli_fails(2, &["rule", "simulate", "uname", "*"]).contains("in quotes"));
    assert!(gateway.cli_fails(1, &["rule", "simulate", "mistyped.toml"]).contains("cannot read"));

    let proposed = gateway.cli(&["config", "export"]).replace("mode = \"ask\"", "mode = \"locked\"");
    let changed = gateway.rows(&["rule", "simulate", &gateway.write("proposed.toml", proposed.replace('\n', "\r\n"))]);
    assert_eq!([column(&changed, "command"), column(&changed, "decision")], [["date", "uname -a"], ["allow", "deny"]]);
    assert_eq!(gateway.rows(&["events"]).len(), events);
}

#[test]
fn the_report_counts_what_happened_and_keeps_all_text_as_text() {
    let Some(mut scene) = Scene::asking() else { return };
    let hostile = "<script>alert(1)</script><img src=x>\u{202e}";
    let approved = scene.agent.on_host("exec", json!({"command": "echo '</code><b>'", "reason": hostile}));
    scene.gateway.cli(&["approve", id(&approved)]);
    scene.agent.outcome(&approved);
    scene.gateway.cli(&["rule", "add", "deny", "rm *"]);
    scene.agent.on_host("exec", json!({"command": "rm x", "sudo": true}));
    let cut = scene.agent.exec("echo started; sleep 20");
    scene.gateway.cli(&["approve", id(&cut)]);
    wait_until("it runs", || scene.gateway.events("stdout").len() == 2);
    scene.gateway.kill_and_restart();
    let gateway = &scene.gateway;

    let findings = &gateway.row(&["report", "--since", "1h"])["findings"];
    let on_web = json!({"calls": 3, "ran": 2, "approved": 2, "sudo": 1, "denied": 1, "interrupted": 1});
    assert_eq!(findings["byConnection"], json!({"web": on_web}));
    assert_eq!(findings["reviewers"].as_object().unwrap().values().next().unwrap()["approved"], 2);
    assert_eq!(gateway.row(&["report", "--until", "1h"])["findings"]["total"]["calls"], 0);
    let page = gateway.cli(&["report", "--since", "1d"]);
    for text in [
        "was checked against nothing else",
        "&lt;script&gt;",
        "&lt;U+202E&gt;",
        "without a recorded stop",
        "add rule deny rm *",
        id(&cut),
    ] {
        assert!(page.contains(text), "{text}");
    }
    for text in ["<script", "<img", "<b>", "\u{202e}", "href=", "url("] {
        assert!(!page.contains(text), "{text}");
    }
    let receipt = format!("2:{}=", "A".repeat(43));
    let page = gateway.cli_fails(1, &["report", "--receipt", &receipt]);
    assert!(page.contains("The log does not verify") && !page.contains("Approvals"));
}

#[test]
fn a_running_gateway_a_read_only_home_and_a_bundle_give_the_same_answers() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let call = scene.agent.exec("seq 100000");
    let now = scene.gateway.events("finished").remove(0)["seq"].to_string();
    let questions: [&[&str]; 7] = [
        &["history", "--csv"],
        &["show", id(&call), "--json"],
        &["grep", "^9999.$"],
        &["replay", id(&call), "--asciicast"],
        &["state", "--at", &now, "--json"],
        &["rule", "simulate", "deny", "seq *"],
        &["key"],
    ];
    let answers = |gateway: &Gateway, from: &[&str]| {
        let answers = questions.map(|question| gateway.cli(&[question, from].concat()));
        (answers, gateway.row(&[&["report"], from].concat())["findings"]["byAgent"].take())
    };
    let running = answers(&scene.gateway, &[]);
    assert!(running.0.iter().all(|answer| !answer.is_empty()));
    scene.gateway.stop();

    let gateway = &scene.gateway;
    let snapshot = || -> BTreeMap<PathBuf, _> {
        let look =
            |file: &PathBuf| (blake3::hash(&fs::read(file).unwrap()), file.metadata().unwrap().modified().unwrap());
        gateway.files().into_iter().map(|file| (file.clone(), look(&file))).collect()
    };
    stdout_of(Command::new("chmod").args(["-R", "a-w"]).arg(gateway.home()));
    let (before, file) = (snapshot(), gateway.path("all").display().to_string());
    assert!(answers(gateway, &[]) == running);
    gateway.cli(&["bundle", "-o", &file]);
    assert_eq!(snapshot(), before);
    assert_eq!(gateway.home().metadata().unwrap().permissions().mode() & 0o777, 0o500);
    stdout_of(Command::new("chmod").args(["-R", "u+w"]).arg(gateway.home()));
    assert!(answers(&Gateway::stopped(), &["--from", &file]) == running);
}

#[test]
fn long_work_shows_a_bar_on_a_terminal_and_nowhere_else() {
    let Some(scene) = Scene::new("auto") else { return };
    scene.agent.exec("echo hello");
    for arguments in ["verify", "grep hello", "bundle -o all", "report -o page", "verify --from all"] {
        let Some(shown) = on_a_terminal(&scene.gateway, &format!("\"$BIN\" {arguments}")) else { return };
        assert!(shown.contains('░') && shown.contains('%'), "{arguments}: {shown}");
    }
    assert_eq!(scene.gateway.run(&["verify"], "").stderr, b"");
}

#[test]
fn the_manuals_investigation_works_as_written() {
    let Some(host) = Host::builder().start() else { return };
    let gateway = Gateway::start();
    gateway.connect("db-1", &host, "auto");
    fs::write(host.home().join("postgresql.conf"), "max_connections = 200\n").unwrap();
    let agent = gateway.add_agent("tuner");
    let exec = |command| agent.on_host("exec", json!({"connection": "db-1", "command": command}));
    exec("grep max_connections postgresql.conf");
    let change = exec("sed s/200/20/ postgresql.conf");
    let record = gateway.row(&["show", id(&change)]);

    let manual = fs::read_to_string(in_repository("docs/forensics.md")).unwrap();
    let investigation = manual.split("\n## Reference").next().unwrap();
    let blocks = investigation.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
    let today = record["requestedAt"].as_str().unwrap()[..10].parse::<jiff::civil::Date>().unwrap();
    let script = (blocks.collect::<String>())
        .replace("5f3a9c1e", id(&change))
        .replace("b07d44e2", record["sessionId"].as_str().unwrap())
        .replace("2026-03-03T14:07:31Z", record["requestedAt"].as_str().unwrap())
        .replace("2026-03-03", &today.yesterday().unwrap().to_string())
        .replace("2026-03-04", &today.tomorrow().unwrap().to_string());
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("sshledger() {{ \"$BIN\" \"$@\"; }}\n{script}")]).env("BIN", binary());
    let said = stdout_of(shell.env("SSHLEDGER_HOME", gateway.home()).current_dir(gateway.path("")));
    for text in ["stdout:1: max_connections = 20\n", "mode auto", "WOULD BE", "Verified", "every event on db-1"] {
        assert!(said.contains(text), "{text}: {said}");
    }
    assert!(fs::read_to_string(gateway.path("report.html")).unwrap().contains("made from a bundle"));
}

#[test]
fn sudo_that_is_written_out_counts_as_sudo() {
    let Some(scene) = Scene::with_sudo("auto") else { return };
    let calls = ["sudo id", "cd / && sudo -n id", "echo sudo"].map(|command| scene.agent.exec(command));
    let found = scene.gateway.rows(&["history", "--sudo"]);
    assert_eq!(found.iter().map(id).collect::<Vec<_>>(), [id(&calls[1]), id(&calls[0])]);
    let records = scene.gateway.cli(&["export", "--format", "jsonl"]);
    let as_root = |call| records.lines().any(|line| line.contains(id(call)) && line.contains(r#""runAs":"root""#));
    assert_eq!(calls.each_ref().map(as_root), [true, true, false]);
}

#[test]
fn a_mistyped_name_is_not_taken_for_an_empty_past() {
    let gateway = Gateway::start();
    gateway.add_agent("coder");
    let said = |arguments: &[&str]| String::from_utf8(gateway.run(arguments, "").stderr).unwrap();
    assert_says(said(&["history", "--agent", "codr"]), "no agent named `codr`");
    assert_says(said(&["grep", "x", "--connection", "db1"]), "no connection named `db1`");
    assert!(!said(&["history", "--agent", "Coder"]).contains("no agent"));
}

#[test]
fn each_label_has_its_own_session() {
    let Some(scene) = Scene::new("auto") else { return };
    for label in [None, Some("deploy"), None, Some("backup"), Some("deploy")] {
        scene.agent.on_host("exec", json!({"command": "true", "sessionLabel": label}));
    }
    let sessions: Vec<_> = scene.gateway.rows(&["history"]).iter().rev().map(|row| row["sessionId"].clone()).collect();
    let is_the_first: Vec<_> = sessions.iter().map(|session| *session == sessions[0]).collect();
    assert_eq!(is_the_first, [true, true, true, false, true]);
}
