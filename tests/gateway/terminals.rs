//! Terminals, for MCP clients and for `ssh -t`.

use crate::support::*;

const SHELL: &str = "env PS1='$ ' bash --norc";

fn open(agent: &Agent, command: &str) -> Value {
    agent.on_host("terminal_open", json!({"command": command}))
}

fn send(agent: &Agent, terminal: &Value, text: &str) -> Value {
    agent.call("terminal_send", json!({"callId": id(terminal), "text": text}))
}

/// All that is new from `first` on, up to `wanted`.
#[track_caller]
fn see(agent: &Agent, first: Value, wanted: &str) -> String {
    let shown = |result: &Value| {
        result["text"].as_str().or(result["screen"].as_str()).unwrap_or_else(|| panic!("{result}")).to_owned()
    };
    let mut all = shown(&first);
    wait_until(wanted, || {
        all.contains(wanted) || {
            all += &shown(&agent.call("terminal_read", json!({"callId": id(&first), "waitSec": 1})));
            false
        }
    });
    all
}

fn shell(agent: &Agent) -> Value {
    let terminal = open(agent, SHELL);
    see(agent, terminal.clone(), "$");
    terminal
}

#[test]
fn a_prompt_a_repl_and_top_work_and_are_shown_as_text() {
    let Some(Scene { gateway, agent, host }) = &Scene::new("auto") else { return };
    let asking = open(agent, r"printf '\033[1mGo on?\033[0m [y/N] '; read -r answer; echo said $answer; exit 4");
    assert_fields(&asking, json!({"status": "running", "open": true}));
    assert_eq!(see(agent, asking.clone(), "[y/N]"), "Go on? [y/N]");
    assert_eq!(see(agent, send(agent, &asking, "y\n"), "said y"), "Go on? [y/N] y\nsaid y");
    assert_fields(&agent.outcome(&asking), json!({"status": "done", "exitCode": 4, "open": false}));
    assert_refused(&send(agent, &asking, "more\n"), "terminal_not_open", "not open");

    let python = open(agent, "python3 -q");
    see(agent, python.clone(), ">>>");
    assert!(!see(agent, send(agent, &python, "print('(' * 3, 6 * 7)\n"), "((( 42").contains('\x1b'));
    assert_fields(
        &agent.call("cancel_call", json!({"callId": id(&python)})),
        json!({"status": "cancelled", "isError": false}),
    );
    assert!(!host.is_running("python3 -q"));

    let top = open(agent, "top -d 1");
    see(agent, top.clone(), "COMMAND");
    assert_says(
        agent.call("terminal_read", json!({"callId": id(&top), "screen": true}))["screen"].as_str().unwrap(),
        "load average",
    );
    send(agent, &top, "q");
    assert_eq!(agent.outcome(&top)["exitCode"], 0);

    let cast = gateway.cli(&["replay", id(&top), "--asciicast"]);
    assert!(cast.contains("COMMAND") && cast.contains(r"\u001b[H") && cast.contains(r#""width":120"#), "{cast}");
    assert_refused(&send(&gateway.add_agent("other"), &shell(agent), "id\n"), "unknown_call", "Unknown terminal");
}

#[test]
fn only_an_exact_rule_or_a_person_opens_one_and_only_its_own_grant_lets_an_agent_type() {
    let Some(scene @ Scene { gateway, agent, .. }) = &Scene::asking() else { return };
    gateway.cli(&["rule", "preset", "read-only"]);
    ["*", "grant any", "cat"].iter().for_each(|pattern| drop(gateway.cli(&["rule", "add", "allow", pattern])));
    for command in ["uptime", ""] {
        assert_eq!(open(agent, command)["status"], "awaiting_approval");
    }
    let other = open(agent, "cat");
    assert_eq!(other["status"], "running");

    let terminal = open(agent, SHELL);
    gateway.cli(&["approve", id(&terminal)]);
    see(agent, agent.call("await_call", json!({"callId": id(&terminal)})), "$");
    let [first, second] = ["echo 1 > one\n", "echo 2 > two\n"].map(|text| send(agent, &terminal, text));
    let card = gateway.rows(&["pending"]).into_iter().find(|card| card["callId"] == first["callId"]).unwrap();
    assert_fields(&card, json!({"command": r#"type "echo 1 > one\n""#, "prompt": "$ ", "terminal": id(&terminal)}));
    gateway.cli(&["approve", id(&first), "--grant", "5m"]);
    assert_eq!(agent.outcome(&first)["status"], "done");
    gateway.cli(&["approve", id(&second)]);
    assert_refused(&agent.outcome(&second), "terminal_changed", "came first");

    see(agent, send(agent, &terminal, "cat one; echo end$?\n"), "1\nend0");
    assert_eq!(scene.file("two"), "");
    for (terminal, text) in [(&other, "x\n"), (&terminal, "sudo id\n"), (&terminal, "rm -r one\n")] {
        assert_eq!(send(agent, terminal, text)["status"], "awaiting_approval", "{text}");
    }
    agent.call("cancel_call", json!({"callId": id(&terminal)}));
    assert!(gateway.rows(&["pending"]).iter().all(|card| card["terminal"] != terminal["callId"]));
}

#[test]
fn a_deny_rule_reads_a_line_however_it_is_typed() {
    let Some(scene @ Scene { gateway, agent, .. }) = &Scene::new("auto") else { return };
    gateway.cli(&["rule", "add", "deny", "touch *"]);
    gateway.cli(&["settings", "set", "approvalWaitSec", "0"]);
    let terminal = shell(agent);
    for sends in [
        &["touch x\n"][..],
        &["true\ntouch x\r"],
        &["tou", "ch x", "\n"],
        &["touch x\x04"],
        &["touch x\x0f"],
        &["toux\x7fch x\n"],
        &["touch \\\nx\n"],
        &["ouch x\x01t", "\n"],
    ] {
        let last = sends.iter().map(|text| send(agent, &terminal, text)).reduce(|_, later| later).unwrap();
        assert_refused(&last, "denied_by_policy", "touch *");
        send(agent, &terminal, "\x03");
    }
    assert_eq!(send(agent, &terminal, "ouch x\x01t\n")["status"], "awaiting_approval");
    assert!(!scene.host.home().join("x").exists());
}

#[test]
fn a_password_is_typed_by_name_or_by_a_person_and_is_never_recorded() {
    let Some(Scene { gateway, agent, .. }) = &Scene::with_sudo("auto") else { return };
    gateway.cli_with_input(&["secret", "set", "db", "--connection", "web"], "named-s3cret-value");
    let terminal = open(agent, "for n in 1 2; do printf 'Password: '; read -r it; echo \"has ${#it}\"; done; sleep 60");
    see(agent, terminal.clone(), "Password:");
    assert_refused(&send(agent, &terminal, "typed-by-the-agent\n"), "command_inline_credential", "asks for a password");
    let named = agent.call("terminal_send", json!({"callId": id(&terminal), "secret": "db"}));
    gateway.cli(&["approve", id(&named)]);
    assert_says(see(agent, agent.outcome(&named), "has 18\nPassword:"), "[MASKED:secret.db");

    gateway.add_person("ops", &[]);
    let mut browser = Browser::new(&gateway.url());
    browser.sign_in("ops", PERSONS_PASSWORD, "");
    assert_eq!(browser.post("/terminal/take", &[("id", id(&terminal))]).status(), 200);
    assert_refused(&send(agent, &terminal, "\x03"), "terminal_taken_over", "ops");
    assert_eq!(browser.post("/terminal/type", &[("id", id(&terminal)), ("password", "a persons own")]).status(), 200);
    let read = agent.call("terminal_read", json!({"callId": id(&terminal)}));
    assert_eq!(read["takenOverBy"], "ops");
    see(agent, read, "has 13");
    assert_says(
        browser.post("/terminal/type", &[("id", id(&terminal)), ("password", "rm -rf x")]).text().unwrap(),
        "Anything else is recorded",
    );
    for secret in ["typed-by-the-agent", "named-s3cret-value", "a persons own"] {
        assert!(
            !gateway.cli(&["export", "--with-output", "--format", "jsonl"]).contains(secret)
                && !gateway.cli(&["show", id(&terminal), "--stdout"]).contains(secret)
        );
    }
    assert_eq!(
        (gateway.places_holding("typed-by-the-agent"), gateway.places_holding("a persons own")),
        (vec![], vec![])
    );
}

#[test]
fn idle_time_number_and_output_are_bounded_and_a_crash_ends_each() {
    let Some(Scene { gateway, agent, host }) = &mut Scene::new("auto") else { return };
    gateway.cli(&["settings", "set", "execStoredOutputLimitBytes", "16MiB"]);
    assert_refused(&agent.outcome(&open(agent, "yes $(seq 1000)")), "limit_exceeded", "could not have been stored");
    gateway.cli(&["settings", "set", "terminalIdleSec", "1"]);
    let idle = open(agent, "echo idle; sleep 4711");
    wait_until("it is ended", || gateway.row(&["show", id(&idle)])["status"] == "timed_out");

    gateway.cli(&["settings", "set", "terminalIdleSec", "900"]);
    let all = [(); 8].map(|()| open(agent, "echo up; exec cat -u"));
    assert_refused(&open(agent, "cat"), "limit_exceeded", "8 terminals");
    let typed = send(agent, &all[0], "erase me\n");
    gateway.kill_and_restart();
    assert_eq!(
        (agent.outcome(&all[0])["status"].as_str(), gateway.rows(&["job", "list"]).len()),
        (Some("interrupted"), 0)
    );
    wait_until("they have ended", || !host.is_running("cat -u") && !host.is_running("sleep 4711"));
    gateway.cli(&["erase", id(&all[0]), "--reason", "asked for"]);
    assert!(gateway.row(&["show", id(&typed)])["erased"].is_object());
    assert_eq!(gateway.places_holding("erase me"), [""; 0]);
}

#[test]
fn ssh_with_a_terminal_asks_about_whole_lines_until_it_may_type() {
    let Some(scene @ Scene { gateway, agent, .. }) = &Scene::asking() else { return };
    let Some(client) = SshClient::of(agent) else { return };
    let Some(mut terminal) =
        Terminal::open(&client.command(&format!("stty rows 30 cols 100; exec ssh -t web \"{SHELL}\"")))
    else {
        return;
    };
    gateway.cli(&["approve", id(&gateway.wait_for_pending())]);
    terminal.see("$ ");
    for keys in ["stty ", "sizx", "\x7fe"] {
        terminal.press(keys);
        terminal.see(&keys[keys.len() - 1..]);
    }
    terminal.press("\r");
    let card = gateway.wait_for_pending();
    assert_eq!(card["command"], r#"type "stty size\n""#);
    gateway.cli(&["approve", id(&card), "--run"]);
    terminal.see("30 100");

    terminal.press("read -s -p \"$(echo Pass)word: \" it; echo \"[$it]\" > got\r");
    terminal.see("Password: ");
    terminal.press("hunter2hunter2\r");
    terminal.see("it is not sent");
    terminal.press("\r");
    wait_until("it has gone on", || scene.file("got") == "[]\n");
    terminal.see("$ ");
    terminal.press("exit\r");
    assert!(terminal.end());
    assert_eq!(gateway.places_holding("hunter2"), [""; 0]);
}
