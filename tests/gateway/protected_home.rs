//! A process with the person's OS user, and without their password.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    process::Command,
};

use sshledger_events::{Body, Header, Kind, Labels};

use crate::{permissions::actions::messages, support::*};

const OWN_PASSWORD: &str = "only in the person's head";
const NOWHERE: [&str; 0] = [];

fn stopped() -> Gateway {
    let mut gateway = Gateway::stopped();
    gateway.is_protected = true;
    gateway
}

fn choose_password(terminal: &mut Terminal) {
    terminal.answer_hidden("New password: ", OWN_PASSWORD);
    terminal.answer_hidden("Repeat the password: ", OWN_PASSWORD);
}

/// Its first start is at a terminal.
fn protect(gateway: &Gateway) -> Option<()> {
    let mut terminal = Terminal::open(&gateway.command(&["serve", "--listen", &gateway.address]))?;
    choose_password(&mut terminal);
    terminal.see("Sign in as");
    assert!(!terminal.screen().contains("/link/") && !terminal.screen().contains(OWN_PASSWORD));
    terminal.press("\u{3}");
    assert!(terminal.end());
    Some(())
}

fn serve(gateway: &mut Gateway) {
    let (reader, mut writer) = io::pipe().unwrap();
    writeln!(writer, "{OWN_PASSWORD}").unwrap();
    let mut serve = gateway.command(&["serve"]);
    serve.stdin(reader);
    gateway.serve_with(serve);
}

fn as_the_person(gateway: &Gateway, arguments: &[&str]) -> String {
    gateway.cli_with_input(arguments, OWN_PASSWORD)
}

/// A new home, in which a call waits.
fn scene() -> Option<(Scene, Value)> {
    let (mut gateway, host) = (stopped(), Host::builder().start()?);
    protect(&gateway)?;
    serve(&mut gateway);
    as_the_person(&gateway, &["connection", "add", "web", &host.address(), "--key", host.key().file.to_str().unwrap()]);
    as_the_person(&gateway, &["connection", "trust", "web", "--fingerprint", &host.host_key().fingerprint()]);
    as_the_person(&gateway, &["settings", "set", "approvalWaitSec", "0"]);
    let added: Value = serde_json::from_str(&as_the_person(&gateway, &["agent", "add", "coder", "--json"])).unwrap();
    let agent = Agent::new(&gateway.url(), added["token"].as_str().unwrap());
    let waiting = agent.exec("touch ran");
    Some((Scene { gateway, host, agent }, waiting))
}

fn changes(gateway: &Gateway) -> Vec<Value> {
    let is_change = |event: &Value| event["kind"].as_str().unwrap().parse::<Kind>().unwrap().is_configuration();
    gateway.rows(&["events"]).into_iter().filter(|event| is_change(event) || event["kind"] == "approved").collect()
}

#[test]
fn no_command_approves_loosens_or_gives_a_link_whether_the_gateway_runs_or_not() {
    let Some((mut scene, waiting)) = scene() else { return };
    let gateway = &mut scene.gateway;
    let (before, call) = (changes(gateway), id(&waiting));
    let (own_key, config) = (gateway.write("own-key", marker().repeat(2)), gateway.write("config", ""));
    let stolen = gateway.path("stolen").display().to_string();
    let attempts: &[&[&str]] = &[
        &["approve", call],
        &["approve", call, "--secret-key-file", &own_key],
        &["rule", "add", "allow", "touch *"],
        &["connection", "edit", "web", "--mode", "auto"],
        &["settings", "set", "requireSignIn", "false"],
        &["config", "apply", &config],
        &["agent", "add", "second"],
        &["agent", "rotate", "coder"],
        &["user", "link"],
        &["user", "add", "second", "--role", "admin"],
        &["secret", "set", "x", "--tag", "x", "--command", "true"],
        &["erase", call, "--reason", "x"],
        &["key", "rotate"],
        &["key", "unlock", &stolen],
        &["recover", "--restored"],
        &["serve", "--listen", "127.0.0.1:0"],
        &["setup"],
        &["resume"],
    ];
    let admin = gateway.row(&["user", "list"])["name"].as_str().unwrap().to_owned();
    let try_all = |gateway: &Gateway, input: &str| {
        for attempt in attempts.iter().copied().chain([&["user", "reset", &admin][..]]) {
            let said = gateway.cli_fails_with_input(1, attempt, input);
            assert!(!said.contains("/link/") && !said.contains("sshl_"), "{said}");
        }
    };
    try_all(gateway, "");
    for (roles, message) in messages().filter(|(roles, _)| !roles.contains(&"auditor")) {
        let stops = ["Halt", "Stop", "Deny", "Revoke", "CancelJob", "CloseWorkSession"];
        if !stops.iter().any(|name| message.to_string().starts_with(&format!(r#"{{"Operate":{{"{name}"#))) {
            let mut socket = UnixStream::connect(gateway.home().join("control.sock")).unwrap();
            writeln!(socket, "{message}").unwrap();
            assert_eq!(io::read_to_string(socket).unwrap(), "?\n", "{roles:?} {message}");
        }
    }
    gateway.kill();
    try_all(gateway, "");
    try_all(gateway, "a wrong password");
    assert_eq!(changes(gateway), before);

    serve(gateway);
    assert_says(gateway.cli_fails_with_input(1, &["approve", call], "a wrong password"), "password");
    assert_says(gateway.cli_fails_with_input(1, attempts[4], OWN_PASSWORD), "always asks");
    assert!(!scene.host.home().join("ran").exists());
    as_the_person(gateway, &["approve", call]);
    assert_fields(&scene.agent.outcome(&waiting), json!({"exitCode": 0}));
}

#[test]
fn no_file_of_the_home_gives_a_key() {
    let Some((mut scene, _)) = scene() else { return };
    let gateway = &mut scene.gateway;
    let value = marker();
    gateway.cli_with_input(&["secret", "set", "db", "--connection", "web"], &format!("{value}\n{OWN_PASSWORD}\n"));
    gateway.stop();
    for file in gateway.files() {
        gateway.cli_fails(1, &["agent", "list", "--secret-key-file", file.to_str().unwrap()]);
    }

    let (key, home) = (gateway.path("key").display().to_string(), gateway.copy());
    as_the_person(gateway, &["key", "unlock", &key]);
    assert_says(gateway.cli(&["secret", "list", "--secret-key-file", &key]), "db");
    let key_line = scene.host.key().private().lines().nth(3).unwrap().to_owned();
    for secret in [&fs::read_to_string(&key).unwrap(), OWN_PASSWORD, &key_line, &value] {
        assert_eq!(home.places_holding(secret), NOWHERE);
    }
}

#[test]
fn the_gateway_cannot_be_read_or_traced_by_its_own_user() {
    let programs = require_program("strace").zip(require_program("setpriv"));
    let Some((strace, setpriv)) = programs.filter(|_| require(rustix::process::geteuid().is_root(), "root")) else {
        return;
    };
    let gateway = stopped();
    let program = gateway.path("sshledger");
    fs::hard_link(binary(), &program).or_else(|_| fs::copy(binary(), &program).map(drop)).unwrap();
    std::os::unix::fs::chown(gateway.path(""), Some(65_534), None).unwrap();
    let as_nobody = |words: &[&str]| {
        let mut command = Command::new(&setpriv);
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]).args(words);
        command.env("SSHLEDGER_HOME", gateway.home()).env_remove("SSHLEDGER_SECRET_KEY_FILE");
        command
    };
    let serve = [program.to_str().unwrap(), "serve", "--listen", &gateway.address];
    let strace = strace.to_str().unwrap();
    let Some(mut traced) = Terminal::open(&as_nobody(&[&[strace, "-o", "/dev/null"], &serve[..]].concat())) else {
        return;
    };
    traced.see("another process is tracing");
    assert!(!traced.end());

    let mut terminal = Terminal::open(&as_nobody(&serve)).unwrap();
    choose_password(&mut terminal);
    terminal.see("Sign in as");
    let pid = gateway.events("gateway_started")[0]["body"]["pid"].to_string();
    let fails = |words: &[&str]| !as_nobody(words).output().unwrap().status.success();
    assert!(!fails(&["cat", &format!("/proc/{pid}/status")]));
    for file in ["mem", "maps", "environ"] {
        assert!(fails(&["sh", "-c", &format!("exec < /proc/{pid}/{file}")]));
    }
    assert!(fails(&[strace, "-p", &pid]));
    terminal.press("\u{3}");
    assert!(terminal.end());
}

#[test]
fn events_that_were_written_without_the_key_are_not_obeyed() {
    let Some((mut scene, waiting)) = scene() else { return };
    let gateway = &mut scene.gateway;
    gateway.stop();
    let rule = json!({"by": {"name": "x", "via": "cli"}, "rule": {"id": "0000000a", "effect": "allow", "pattern": "touch *", "scope": {}}});
    let body = Body::RuleAdded(serde_json::from_value(rule).unwrap());
    gateway.tamper(|events| {
        let (last, mut salted) = (events.last().unwrap().0, vec![0; 16]);
        ciborium::into_writer(&body, &mut salted).unwrap();
        let labels = Labels { seal: last.labels.seal, ..Labels::default() };
        let header =
            Header { seq: last.seq + 1, kind: body.kind(), labels, digest: blake3::hash(&salted).into(), ..last };
        events.push((header, Some(salted)));
    });
    let start = ["serve", "--listen", "127.0.0.1:0"];
    assert_says(gateway.cli_fails_with_input(1, &start, OWN_PASSWORD), "without the key");
    as_the_person(gateway, &["recover"]);
    serve(gateway);
    assert!(gateway.rows(&["rule", "list"]).is_empty());
    assert_fields(&scene.agent.outcome(&waiting), json!({"status": "interrupted"}));
    assert!(!scene.host.home().join("ran").exists());
    gateway.kill();
    serve(gateway);
    gateway.cli(&["verify"]);
}

#[test]
fn a_revocation_cannot_be_cut_off_the_log() {
    let Some((mut scene, _)) = scene() else { return };
    let gateway = &mut scene.gateway;
    gateway.stop();
    let checkpoint = fs::read(gateway.home().join("checkpoint")).unwrap();
    let (head, kept) = (fs::read_to_string(gateway.home().join("head")).unwrap(), gateway.rows(&["events"]).len());
    serve(gateway);
    gateway.cli(&["agent", "revoke", "coder"]);
    gateway.kill();
    gateway.tamper(|events| events.truncate(kept));
    for (file, content) in [("head", head.as_bytes()), ("checkpoint", &checkpoint), ("trail", b"")] {
        fs::write(gateway.home().join(file), content).unwrap();
    }
    gateway.cli(&["verify"]);
    assert_says(
        gateway.cli_fails_with_input(1, &["serve", "--listen", "127.0.0.1:0"], OWN_PASSWORD),
        "the secret store covers",
    );
    assert_says(as_the_person(gateway, &["recover", "--json"]), r#""halted":true"#);
}

#[test]
fn stopping_asks_nothing_whether_the_gateway_runs_or_not() {
    let Some((mut scene, waiting)) = scene() else { return };
    let (gateway, agent) = (&mut scene.gateway, &scene.agent);
    gateway.cli(&["deny", id(&waiting)]);
    assert_refused(&agent.outcome(&waiting), "denied_by_person", "");
    let second = agent.exec("touch second");
    gateway.stop();

    gateway.cli_fails(1, &["agent", "revoke", "codr"]);
    gateway.cli(&["deny", id(&second)]);
    gateway.cli(&["halt"]);
    let loosening = json!({"Operate": {"Resume": {}}});
    writeln!(fs::OpenOptions::new().append(true).open(gateway.home().join("stops")).unwrap(), "\n{loosening}").unwrap();
    serve(gateway);
    assert_refused(&agent.outcome(&second), "denied_by_person", "");
    assert_refused(&agent.exec("id"), "halted", "");
}

#[test]
fn a_process_in_the_sockets_place_learns_neither_the_password_nor_the_request() {
    let Some((scene, _)) = scene() else { return };
    let (socket, moved) = (scene.gateway.home().join("control.sock"), scene.gateway.home().join("moved.sock"));
    fs::rename(&socket, &moved).unwrap();
    let listener = UnixListener::bind(&socket).unwrap();
    let relay = std::thread::spawn(move || {
        let (client, real) = (listener.accept().unwrap().0, UnixStream::connect(&moved).unwrap());
        let pass = |mut from: &UnixStream, mut to: &UnixStream| {
            let (mut seen, mut buffer) = (Vec::new(), [0; 4096]);
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                seen.extend_from_slice(&buffer[..count]);
                let _ = to.write_all(&buffer[..count]);
            }
            seen
        };
        let (sent, answered) = std::thread::scope(|scope| {
            let sent = scope.spawn(|| pass(&client, &real));
            let answered = pass(&real, &client);
            (sent.join().unwrap(), answered)
        });
        let mut again = UnixStream::connect(&moved).unwrap();
        again.write_all(&sent).unwrap();
        let verdict = BufReader::new(again).lines().nth(1).unwrap().unwrap();
        (String::from_utf8_lossy(&[sent, answered].concat()).into_owned(), verdict)
    });
    assert_says(as_the_person(&scene.gateway, &["user", "link"]), "/link/");
    let (seen, verdict) = relay.join().unwrap();
    assert!(![OWN_PASSWORD, "IssueLink", "/link/"].iter().any(|text| seen.contains(text)), "{seen}");
    assert!(verdict.starts_with('%'), "{verdict}");
}

#[test]
fn a_new_home_needs_a_terminal_or_a_key_file_and_a_service_prints_no_link() {
    let mut gateway = stopped();
    for first in [&["serve", "--listen", "127.0.0.1:0"][..], &["agent", "add", "coder"]] {
        let said = gateway.cli_fails(1, first);
        assert!(said.contains("terminal") && said.contains("--secret-key-file"), "{said}");
    }
    let key = gateway.path("key").display().to_string();
    gateway.serve_with(gateway.command(&["serve", "--secret-key-file", &key]));
    gateway.cli(&["agent", "add", "coder"]);
    assert!(!gateway.trace().contains("/link/") && gateway.events("link_issued").is_empty());
}

#[test]
fn an_existing_home_is_protected_by_its_next_start_at_a_terminal_and_follows_a_new_password() {
    let Some(Scene { mut gateway, agent, host: _host }) = Scene::new("auto") else { return };
    let link = gateway.row(&["user", "link"])["url"].as_str().unwrap().to_owned();
    gateway.stop();
    let Some(()) = protect(&gateway) else { return };
    assert!(!gateway.home().join("secret.key").exists());
    serve(&mut gateway);
    assert_fields(&agent.exec("echo in"), json!({"stdout": "in\n"}));
    assert_eq!(agent.http.get(link).send().unwrap().status(), 404);

    let admin = gateway.row(&["user", "list"])["name"].as_str().unwrap().to_owned();
    assert_says(gateway.cli_fails_with_input(1, &["user", "reset", &admin], OWN_PASSWORD), "opens this home");
    gateway
        .cli_with_input(&["user", "edit", &admin, "--password-stdin"], &format!("a later password\n{OWN_PASSWORD}\n"));
    gateway.kill();
    gateway.cli_fails_with_input(1, &["agent", "list"], OWN_PASSWORD);
    assert_says(gateway.cli_with_input(&["agent", "list"], "a later password"), "coder");
}

#[test]
fn setup_goes_from_nothing_to_an_approved_call_and_asks_for_the_password_once() {
    let (gateway, Some(host)) = (stopped(), Host::builder().sudo().start()) else { return };
    let mut setup = gateway.command(&["setup", "--listen", &gateway.address]);
    setup.env("HOME", gateway.path(""));
    let Some(mut terminal) = Terminal::open(&setup) else { return };
    choose_password(&mut terminal);
    terminal.answer("A host, as", "app@web:ssh");
    terminal.see("Not done");
    terminal.answer("A host, as", &host.address());
    terminal.answer("Its name", "web");
    terminal.answer("The private key's file", host.key().file.to_str().unwrap());
    terminal.answer("Another host", "");
    terminal.see(&host.host_key().fingerprint());
    terminal.answer("[y/N]", "y");
    terminal.answer("Store the sudo password", "y");
    terminal.answer_hidden("sudo password: ", PASSWORD);
    terminal.see("takes the stored password");
    terminal.answer("read-only commands", "yse");
    terminal.answer("read-only commands", "");
    terminal.answer("Its client", "other");
    terminal.answer("Its name", "");
    terminal.answer("Start the gateway now?", "");
    terminal.see("Sign in as");
    let screen = terminal.screen();
    assert_says(&screen, &format!("{}/mcp\r\nOver stdio", gateway.url()));
    let token = screen.split("shown only now:").nth(1).unwrap().split_whitespace().next().unwrap();
    let agent = Agent::new(&gateway.url(), token);
    assert_fields(&agent.exec("uname"), json!({"stdout": "Linux\n"}));

    let mut watch = Terminal::open(&gateway.command(&["pending", "--watch"])).unwrap();
    for round in 0..2 {
        let call = agent.exec_in_background(json!({"command": format!("touch {round}")}));
        watch.see("[q]uit");
        watch.press("a");
        if round == 0 {
            watch.answer_hidden("Password of", "a slip of the finger");
            watch.see("[q]uit");
            watch.press("a");
            watch.answer_hidden("Password of", OWN_PASSWORD);
        }
        assert_fields(&call.join().unwrap().unwrap(), json!({"exitCode": 0}));
    }
    terminal.press("\u{3}");
    assert!(terminal.end());
}
