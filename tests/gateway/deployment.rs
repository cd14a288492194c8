//! Reaching the gateway from elsewhere: over its own TLS, and through real nginx as the manual sets it up.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::{Ipv4Addr, TcpStream},
    process::{Child, Command},
};

use reqwest::{Certificate, StatusCode, blocking::Client, header};

use crate::{files::noise, support::*};

/// Resolved to loopback by the clients themselves.
const NAME: &str = "gate.example.com";

/// The files of a self-signed certificate and its key.
fn certificate(gateway: &Gateway, name: &str) -> Option<[String; 2]> {
    let [certificate, key] = ["pem", "key"].map(|kind| gateway.write(&format!("{name}.{kind}"), ""));
    let mut openssl = Command::new(require_program("openssl")?);
    openssl.args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=gate".split(' '));
    openssl.args(["-addext", &format!("subjectAltName=DNS:{NAME},IP:127.0.0.1")]);
    openssl.args(["-addext", "basicConstraints=critical,CA:FALSE", "-out", &certificate, "-keyout", &key]);
    assert!(openssl.output().unwrap().status.success());
    Some([certificate, key])
}

/// It comes from 127.0.0.7, and claims to be a proxy for someone else.
fn client(certificate: &str) -> Client {
    let claim = [("x-forwarded-for".parse::<header::HeaderName>().unwrap(), "192.0.2.66".parse().unwrap())];
    http_client()
        .tls_certs_only([Certificate::from_pem(&fs::read(certificate).unwrap()).unwrap()])
        .resolve(NAME, (Ipv4Addr::LOCALHOST, 0).into())
        .local_address(Some(Ipv4Addr::new(127, 0, 0, 7).into()))
        .default_headers(claim.into_iter().collect())
        .build()
        .unwrap()
}

#[test]
fn it_serves_tls_and_people_log_in_from_another_home() {
    let mut gateway = Gateway::stopped();
    let Some(([cert, key], [other, other_key])) = certificate(&gateway, "own").zip(certificate(&gateway, "other"))
    else {
        return;
    };
    assert_says(gateway.cli_fails(1, &["serve", "--tls-cert", &cert, "--tls-key", &other_key]), "does not go with");
    assert_says(gateway.cli_fails(1, &["serve", "--tls-cert", &key, "--tls-key", &cert]), "holds no certificate");
    gateway.serve_with(gateway.command(&["serve", "--tls-cert", &cert, "--tls-key", &key]));
    let url = format!("https://{}", gateway.address);
    assert_says(gateway.cli(&["user", "link"]), &format!("{url}/link/"));
    gateway.add_person("ops", &[]);

    // A client that says nothing holds up no other.
    let _silent = TcpStream::connect(&gateway.address).unwrap();
    let mut browser = Browser { http: client(&cert), ..Browser::new(&url) };
    assert_eq!(browser.sign_in("ops", PERSONS_PASSWORD, ""), StatusCode::SEE_OTHER);
    assert_says(&browser.cookie, "; Secure");
    assert_eq!(gateway.events("signed_in")[0]["body"]["address"], "127.0.0.7");
    assert!(browser.http.get(format!("{}/health", gateway.url())).send().is_err());

    let elsewhere = Gateway::stopped();
    let login = |authority| ["login", &url, "--as", "ops", "--ca-cert", authority];
    assert_says(elsewhere.cli_fails(2, &["login", "http://gate.test"]), "must start with https://");
    assert_says(elsewhere.cli_fails_with_input(1, &login(&other), PERSONS_PASSWORD), "certificate");
    elsewhere.cli_with_input(&login(&cert), PERSONS_PASSWORD);
    let added = elsewhere.row(&["agent", "add", "coder"]);
    assert_fields(&added, json!({"owner": "ops", "url": format!("{url}/mcp")}));
    let agent = Agent { http: client(&cert), ..Agent::new(&url, added["token"].as_str().unwrap()) };
    assert_fields(&agent.call("list_connections", json!({})), json!({"connections": []}));
    assert_eq!(elsewhere.row(&["history"])["tool"], "list_connections");
    assert_eq!(elsewhere.row(&["verify"])["ok"], true);

    let saved = fs::read(elsewhere.home().join("login.json")).unwrap();
    elsewhere.cli(&["logout"]);
    fs::write(elsewhere.home().join("login.json"), saved).unwrap();
    assert_says(elsewhere.cli_fails(1, &["history"]), "your sign-in has ended");
}

struct Nginx(Child);

impl Nginx {
    /// With the manual's `server` block, in which only the addresses and the certificate's files are changed.
    fn start(gateway: &Gateway, address: &str, [certificate, key]: &[String; 2]) -> Option<Self> {
        let manual = fs::read_to_string(in_repository("docs/deployment.md")).unwrap();
        let mut server = manual.split("```nginx").nth(1).unwrap().split("```").next().unwrap().to_owned();
        for (from, to) in [
            ("listen 443", &format!("listen {address}")),
            ("127.0.0.1:3717", &gateway.address),
            ("/etc/ssl/gate/fullchain.pem", certificate),
            ("/etc/ssl/gate/key.pem", key),
        ] {
            assert_says(&server, from);
            server = server.replace(from, to);
        }
        let scratch =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
        let whole =
            format!("daemon off; master_process off; pid pid; events {{}} http {{ {} {server} }}", scratch.concat());
        let mut command = Command::new(tool("nginx/usr/sbin/nginx")?);
        command.args(["-e", "stderr", "-c", &gateway.write("nginx.conf", whole), "-p"]).arg(gateway.path(""));
        let mut nginx = Self(command.spawn().unwrap());
        wait_until("nginx listens", || {
            assert!(nginx.0.try_wait().unwrap().is_none(), "nginx ended");
            TcpStream::connect(address).is_ok()
        });
        Some(nginx)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn a_waiting_call_and_transfers_work_through_nginx() {
    let Some(host) = require_program("curl").and_then(|_| Host::builder().start()) else { return };
    let (mut gateway, front) = (Gateway::stopped(), Gateway::stopped().address.clone());
    let Some(files) = certificate(&gateway, "own") else { return };
    let authority = front.replace("127.0.0.1", NAME);
    let url = format!("https://{authority}");
    gateway.cli(&["settings", "set", "publicUrl", &url]);
    gateway.cli(&["settings", "set", "approvalWaitSec", "600"]);
    gateway.serve_with(gateway.command(&["serve", "--behind-proxy"]));
    let Some(_nginx) = Nginx::start(&gateway, &front, &files) else { return };
    gateway.connect("web", &host, "ask");
    gateway.add_person("ops", &[]);
    let agent = Agent { http: client(&files[0]), ..Agent::new(&url, &gateway.add_agent("coder").token) };
    let mut browser = Browser { http: client(&files[0]), ..Browser::new(&url) };
    assert_eq!(browser.sign_in("ops", PERSONS_PASSWORD, ""), StatusCode::SEE_OTHER);
    assert_eq!(gateway.events("signed_in")[0]["body"]["address"], "127.0.0.7");

    let mut pulses = BufReader::new(browser.get("/pulse")).lines();
    let held = agent.exec_in_background(json!({"command": "echo through"}));
    assert!(pulses.any(|line| line.unwrap().contains("\"waiting\":1")));
    let card = gateway.wait_for_pending();
    assert_eq!(
        browser.post("/approve", &[("id", id(&card)), ("shown", card["shown"].as_str().unwrap())]).status(),
        StatusCode::OK
    );
    assert_fields(&held.join().unwrap().unwrap(), json!({"status": "done", "stdout": "through\n"}));

    // Larger than nginx takes by default.
    gateway.cli(&["connection", "edit", "web", "--mode", "auto"]);
    let content = noise(24 << 20);
    let (sent, received) = (gateway.write("sent", &content), gateway.write("received", ""));
    for (tool, local) in [("upload", &sent), ("download", &received)] {
        let offer = agent.on_host(tool, json!({"remotePath": "large"}));
        let line = offer["curl"].as_str().unwrap().replace("<LOCAL_FILE>", local);
        assert_says(&line, &url);
        let line = format!("{line} --noproxy '*' --resolve {authority}:127.0.0.1 --cacert {}", files[0]);
        let curl = Command::new("sh").args(["-c", &line]).output().unwrap();
        assert!(curl.status.success(), "{curl:?}");
        assert_fields(&agent.outcome(&offer), json!({"status": "done", "bytes": content.len()}));
    }
    assert!(fs::read(host.home().join("large")).unwrap() == content && fs::read(received).unwrap() == content);

    let variables = [
        ("SSHLEDGER_URL", format!("https://{front}")),
        ("SSHLEDGER_TOKEN", agent.token.clone()),
        ("SSL_CERT_FILE", files[0].clone()),
    ];
    let Some(ssh) = SshClient::with(variables.into()) else { return };
    assert_eq!(
        ssh.succeeds("scp web:large . && ssh web cat - large < /dev/null | cmp - large && ssh web echo through"),
        "through\n"
    );

    let foreign = browser.form("/halt", &[]).header(header::ORIGIN, "https://other.test");
    assert_says(foreign.send().unwrap().text().unwrap(), "not the gateway's own");
}
