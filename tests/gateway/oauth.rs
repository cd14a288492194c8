//! MCP clients that get their agent by OAuth.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::{Command, Stdio},
};

use reqwest::{StatusCode, Url, header};

use crate::support::*;

const REDIRECT: &str = "https://client.test/back";
const VERIFIER: &str = "a-verifier-of-the-length-that-pkce-asks-for-or-more";
const CHOICES: [(&str, &str); 4] = [("allow", "yes"), ("name", "editor"), ("connection", "web"), ("tool", "exec")];

fn scene() -> Option<(Scene, Browser)> {
    let scene = Scene::asking()?;
    scene.gateway.add_person("ada", &[]);
    scene.gateway.add_person("dev", &["--all-connections"]);
    let browser = scene.gateway.browser_of("dev");
    Some((scene, browser))
}

pub struct Client {
    browser: Browser,
    id: String,
}

impl Client {
    pub fn register(browser: &Browser) -> Self {
        let metadata = json!({"client_name": "<b>Editor", "redirect_uris": [REDIRECT, "http://plain.test/"]});
        let registered: Value = browser
            .http
            .post(format!("{}/oauth/register", browser.url))
            .json(&metadata)
            .send()
            .unwrap()
            .json()
            .unwrap();
        assert_eq!(registered["redirect_uris"], json!([REDIRECT]));
        Self { browser: browser.clone(), id: registered["client_id"].as_str().unwrap().into() }
    }

    fn authorization_url(&self, changed: &[(&str, &str)]) -> String {
        let (challenge, resource) = (sshledger_identity::pkce_challenge(VERIFIER), format!("{}/mcp", self.browser.url));
        let usual = [
            ("response_type", "code"),
            ("client_id", &self.id),
            ("redirect_uri", REDIRECT),
            ("state", "a b&c"),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
            ("resource", &resource),
        ];
        let fields = usual.map(|field| changed.iter().copied().find(|(name, _)| *name == field.0).unwrap_or(field));
        Url::parse_with_params(&format!("{}/oauth/authorize", self.browser.url), fields).unwrap().into()
    }

    fn code(&mut self) -> String {
        let back = self.browser.agree(&self.authorization_url(&[]), &CHOICES).unwrap();
        let field = |name| back.query_pairs().find(|(each, _)| each == name).unwrap().1.into_owned();
        assert_eq!((&*field("state"), field("iss"), back.path()), ("a b&c", self.browser.url.clone(), "/back"));
        field("code")
    }

    fn token(&self, fields: &[(&str, &str)]) -> Value {
        let mut fields = fields.to_vec();
        fields.extend(fields.iter().all(|(name, _)| *name != "client_id").then_some(("client_id", &*self.id)));
        self.browser.form("/oauth/token", &fields).send().unwrap().json().unwrap()
    }

    fn redeem(&self, code: &str, more: &[(&str, &str)]) -> Value {
        self.token(
            &[&[("grant_type", "authorization_code"), ("code", code), ("code_verifier", VERIFIER)], more].concat(),
        )
    }

    pub fn connect(&mut self) -> Value {
        let code = self.code();
        self.redeem(&code, &[])
    }

    fn refresh(&self, tokens: &Value) -> Value {
        self.token(&[("grant_type", "refresh_token"), ("refresh_token", tokens["refresh_token"].as_str().unwrap())])
    }

    fn agent(&self, tokens: &Value) -> Agent {
        Agent::new(&self.browser.url, tokens["access_token"].as_str().unwrap())
    }

    fn works(&self, tokens: &Value) -> bool {
        self.agent(tokens).post(&Agent::request("tools/list", json!({}))).send().unwrap().status() == StatusCode::OK
    }
}

#[test]
fn an_agent_has_what_its_person_chose_and_needs_a_work_session() {
    let Some((Scene { gateway, host, .. }, browser)) = &scene() else { return };
    gateway.connect("db", host, "auto");
    let mut client = Client::register(browser);
    let page = browser
        .http
        .get(client.authorization_url(&[]))
        .header(header::COOKIE, &browser.cookie)
        .send()
        .unwrap()
        .text()
        .unwrap();
    assert!(
        page.contains("will go to <strong>client.test</strong>")
            && page.contains("&lt;b&gt;Editor")
            && !page.contains("waive")
    );

    let tokens = client.connect();
    let agent = client.agent(&tokens);
    assert_fields(
        &gateway.rows(&["agent", "list"])[1],
        json!({"name": "editor", "owner": "dev", "connections": ["web"], "tools": ["exec"], "requiresWorkSession": true}),
    );
    assert_says(agent.exec("true")["error"].as_str().unwrap(), "work session");
    assert_eq!(agent.on_host("exec", json!({"connection": "db", "command": "true"}))["code"], "unknown_connection");
    assert_says(gateway.cli_fails(1, &["agent", "rotate", "editor"]), "by OAuth");

    let (url, waiving) = (client.authorization_url(&[]), [&CHOICES[..], &[("waive", "yes")]].concat());
    assert_says(client.browser.agree(&url, &waiving).unwrap_err(), "need a work session");
    gateway.cli(&["user", "edit", "dev", "--may-waive-work-session"]);
    let back = client.browser.agree(&url, &waiving).unwrap();
    let again = client.redeem(&back.query_pairs().next().unwrap().1, &[]);
    assert_eq!((client.works(&tokens), client.refresh(&tokens)["error"].as_str()), (false, Some("invalid_grant")));
    assert_eq!(client.agent(&again).exec("true")["status"], "awaiting_approval");
    assert_says(gateway.browser_of("ada").agree(&url, &CHOICES).unwrap_err(), "exists already");
    assert_says(client.browser.agree(&url, &[("deny", "yes")]).unwrap(), "error=access_denied");
    for token in ["access_token", "refresh_token"] {
        assert_eq!(gateway.places_holding(again[token].as_str().unwrap()), [""; 0]);
    }
}

#[test]
fn nothing_goes_to_another_redirect_resource_or_client() {
    let Some((_scene, browser)) = &scene() else { return };
    let mut client = Client::register(browser);
    let forged = client.id.replacen("sshlc_e", "sshlc_f", 1);
    for (field, value, why) in [
        ("redirect_uri", "https://client.test/back/", "not registered that redirect"),
        ("redirect_uri", "https://client.test:444/back", "not registered that redirect"),
        ("redirect_uri", "http://plain.test/", "not registered that redirect"),
        ("resource", "https://other.test/mcp", "another resource"),
        ("code_challenge_method", "plain", "S256"),
        ("code_challenge", "", "S256"),
        ("client_id", &forged, "does not know that client"),
    ] {
        assert_says(client.browser.agree(&client.authorization_url(&[(field, value)]), &CHOICES).unwrap_err(), why);
    }
    for (field, error) in [
        (("redirect_uri", "https://other.test/"), "invalid_grant"),
        (("client_id", "other"), "invalid_grant"),
        (("resource", "https://other.test/mcp"), "invalid_target"),
    ] {
        let code = client.code();
        assert_eq!(client.redeem(&code, &[field])["error"], error);
    }
    let code = client.code();
    assert_eq!(
        client.token(&[("grant_type", "authorization_code"), ("code", &code), ("code_verifier", "guess")])["error"],
        "invalid_grant"
    );

    let (tokens, other) = (client.redeem(&code, &[]), Gateway::start());
    assert!(client.works(&tokens) && !client.works(&json!({"access_token": tokens["refresh_token"]})));
    assert!(!Client { browser: Browser::new(&other.url()), id: String::new() }.works(&tokens));
    assert_eq!((client.redeem(&code, &[])["error"].as_str(), client.works(&tokens)), (Some("invalid_grant"), false));
}

#[test]
fn a_refresh_token_works_once_also_across_a_crash() {
    let Some((Scene { gateway, .. }, browser)) = &mut scene() else { return };
    let mut client = Client::register(browser);
    let first = client.connect();
    let second = client.refresh(&first);
    gateway.kill_and_restart();
    let third = client.refresh(&second);
    assert!(client.works(&first) && client.works(&third));
    let request = json!({"description": "OPS-7", "server_ids": ["web"]});
    assert_eq!(client.agent(&third).call("work_session_create", request)["status"], "awaiting_approval");
    assert_eq!(client.refresh(&first)["error"], "invalid_grant");
    assert_eq!((client.works(&third), client.refresh(&third)["error"].as_str()), (false, Some("invalid_grant")));
    let ended = gateway.rows(&["agent", "list"]).remove(1);
    assert_eq!(ended["state"], "expired");
    assert_eq!(gateway.rows(&["pending"]).len(), 0);
    gateway.kill_and_restart();
    assert_says(gateway.events("action_refused")[0]["body"]["why"].as_str().unwrap(), "used twice");

    let mut tokens = client.connect();
    assert_fields(&gateway.rows(&["agent", "list"])[1], json!({"id": ended["id"], "state": "active"}));
    assert!(!client.works(&third));
    wait_until("it is slowed down", || match client.refresh(&tokens) {
        refused if refused["error"] == "temporarily_unavailable" => true,
        next => std::mem::replace(&mut tokens, next).is_null(),
    });
    assert!(client.works(&tokens));
    client.browser.form("/oauth/revoke", &[("token", tokens["refresh_token"].as_str().unwrap())]).send().unwrap();
    assert!(!client.works(&tokens));
}

#[test]
fn calls_that_are_refused_together_may_each_refresh_and_no_more() {
    let Some((Scene { gateway, .. }, browser)) = &scene() else { return };
    let mut client = Client::register(browser);
    gateway.cli(&["settings", "set", "accessTokenSec", "1"]);
    let first = client.connect();
    gateway.cli(&["settings", "set", "accessTokenSec", "900"]);
    wait_until("it expires", || !client.works(&first));
    assert!(!client.works(&first) && !client.works(&first));
    let [one, other] = [(); 2].map(|()| client.refresh(&first));
    let late = client.refresh(&one);
    assert!(
        [&other, &late].iter().all(|tokens| client.works(tokens) && tokens["refresh_token"] == one["refresh_token"])
    );
    assert_eq!((client.refresh(&first)["error"].as_str(), client.works(&one)), (Some("invalid_grant"), false));
}

#[test]
fn behind_a_proxy_the_public_url_is_the_issuer_and_the_only_resource() {
    let Some((Scene { gateway, .. }, browser)) = &scene() else { return };
    gateway.cli(&["settings", "set", "publicUrl", "https://gate.test"]);
    let challenge =
        browser.http.post(format!("{}/mcp", browser.url)).send().unwrap().headers()[header::WWW_AUTHENTICATE].clone();
    assert_eq!(challenge, r#"Bearer resource_metadata="https://gate.test/.well-known/oauth-protected-resource/mcp""#);
    let metadata = browser.get("/.well-known/oauth-authorization-server").json().unwrap();
    assert_fields(
        &metadata,
        json!({"issuer": "https://gate.test", "authorization_endpoint": "https://gate.test/oauth/authorize"}),
    );

    let mut client = Client::register(browser);
    assert_says(client.browser.agree(&client.authorization_url(&[]), &CHOICES).unwrap_err(), "another resource");
    let back = client.browser.agree(&client.authorization_url(&[("resource", "https://GATE.test:443/mcp/")]), &CHOICES);
    assert_says(back.unwrap(), "iss=https%3A%2F%2Fgate.test&");
}

#[test]
fn no_document_is_fetched_from_the_gateways_own_machine() {
    let Some((_scene, browser)) = &scene() else { return };
    let (mut client, listener) = (Client::register(browser), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    for start in [
        "https://127.0.0.1",
        "https://localhost",
        "https://2130706433",
        "https://[::ffff:7f00:1]",
        "https://a@127.0.0.1",
        "http://127.0.0.1",
    ] {
        let url = client.authorization_url(&[("client_id", &format!("{start}:{port}/client.json"))]);
        assert_says(client.browser.agree(&url, &CHOICES).unwrap_err(), "on a public address");
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

fn from_the_bare_url(language: &str, generation: &str) -> Option<()> {
    let (Scene { gateway, .. }, browser) = &mut scene()?;
    gateway.cli(&["settings", "set", "accessTokenSec", "3"]);
    let mut command = if language == "python" {
        python("tests/clients/oauth.py")?
    } else {
        let mut node = Command::new(require_program("node")?);
        node.arg(in_repository("tests/clients/oauth.mjs")).env("NODE_PACKAGES", tool("node")?);
        node
    };
    let mut process = command
        .arg(generation)
        .env("SSHLEDGER_URL", gateway.url())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (input, mut lines) = (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()).lines());
    let mut read = || {
        serde_json::from_str::<Value>(&lines.next().expect("an answer; the client's error is above").unwrap()).unwrap()
    };

    let mut url = read()["open"].as_str().unwrap().to_owned();
    if language == "python" {
        url = browser.http.get(&url).send().unwrap().headers()[header::LOCATION].to_str().unwrap().into();
        browser.http.get(browser.clone().agree(&url, &CHOICES).unwrap()).send().unwrap();
    } else {
        writeln!(&input, "{}", browser.agree(&url, &CHOICES).unwrap()).unwrap();
    }
    assert_eq!(read()["connected"], true);
    let mut call = |name: &str, arguments: Value| {
        writeln!(&input, "{}", json!({"name": name, "arguments": arguments})).unwrap();
        read()
    };
    let mut approved = |name: &str, arguments: Value| {
        let waiting = call(name, arguments);
        assert_eq!(waiting["status"], "awaiting_approval", "{waiting}");
        gateway.cli(&["approve", id(&waiting)]);
        call("await_call", json!({"callId": id(&waiting)}))
    };
    let session =
        approved("work_session_create", json!({"description": "OPS-7", "server_ids": ["web"], "scopes": ["command"]}));
    let done =
        approved("exec", Agent::on_web(json!({"command": "echo in", "workSessionId": session["workSessionId"]})));
    assert_eq!(done["stdout"], "in\n", "{done}");

    let before = gateway.events("token_refreshed").len();
    wait_until("it has refreshed", || {
        call("list_connections", json!({}))["status"] == "done" && gateway.events("token_refreshed").len() > before + 1
    });
    assert_eq!(gateway.rows(&["agent", "list"])[1]["state"], "active");
    gateway.cli(&["agent", "revoke", "editor"]);
    assert!(call("list_connections", json!({}))["open"].is_string(), "it asks its person again");
    process.kill().and_then(|()| process.wait()).ok().map(drop)
}

#[test]
fn the_python_sdk_goes_from_the_url_to_a_command_a_refresh_and_a_revocation() {
    ["initialize", "sessionless"].into_iter().for_each(|generation| _ = from_the_bare_url("python", generation));
}

#[test]
fn the_typescript_sdk_goes_from_the_url_to_a_command_a_refresh_and_a_revocation() {
    ["initialize", "sessionless"].into_iter().for_each(|generation| _ = from_the_bare_url("typescript", generation));
}
