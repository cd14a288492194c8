//! Single sign-on, against a real provider.

use std::{
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use reqwest::StatusCode;

use crate::support::{
    provider::{CLIENT_SECRET, Provider},
    *,
};

pub fn set_up(gateway: &Gateway) -> Option<Provider> {
    gateway.add_person("ada", &[]);
    let accounts: [(_, &[_]); 5] = [
        ("ops", &["ops"]),
        ("sre", &["dev", "cn=sre,dc=example"]),
        ("dev", &["dev"]),
        ("ada", &["dev"]),
        ("guest", &["sales"]),
    ];
    let provider = Provider::start(gateway, &accounts)?;
    let groups = ["--group", "ops=admin", "--group", "cn=sre,dc=example=approver:prod", "--group", "dev=member:*"];
    let set = ["sso", "set", &provider.issuer, "--client-id", "gateway", "--client-secret-stdin"];
    gateway.cli_with_input(&[&set[..], &groups].concat(), CLIENT_SECRET);
    Some(provider)
}

fn person(gateway: &Gateway, name: &str) -> Value {
    gateway.rows(&["user", "list"]).into_iter().find(|person| person["name"] == name).unwrap()
}

fn status_for(agent: &Agent) -> StatusCode {
    agent.post(&Agent::request("tools/list", json!({}))).send().unwrap().status()
}

#[test]
fn groups_give_roles_and_no_name_leads_to_another_person() {
    let gateway = &Gateway::start();
    let Some(provider) = set_up(gateway) else { return };
    gateway.cli(&["sso", "test"]);
    gateway.cli(&["sso", "set", &format!("{}/", provider.issuer)]);
    assert_says(
        gateway.cli_fails_with_input(1, &["sso", "set", &provider.issuer, "--client-secret-stdin"], "wrong"),
        "client id or secret",
    );
    assert_says(
        gateway.cli_fails(
            1,
            &["sso", "set", &provider.issuer.replace("127.0.0.1", "localhost"), "--client-id", "gateway"],
        ),
        "calls itself",
    );

    for name in ["sre", "ada", "sre"] {
        assert!(provider.sign_in(gateway, name).unwrap().is_signed_in());
    }
    assert_fields(&person(gateway, "sre"), json!({"role": "approver", "tags": ["prod"], "allConnections": false}));
    assert_fields(&person(gateway, "ada-2"), json!({"role": "member", "allConnections": true, "hasPassword": false}));
    assert_says(provider.sign_in(gateway, "guest").err().unwrap(), "[sales]");
    assert_says(gateway.cli(&["review"]), "(guest@example.com): in no group");
    assert_says(gateway.row(&["sso", "show"])["warnings"][0].as_str().unwrap(), "approver:prod` gives no connection");
    assert_says(
        gateway.cli_fails(1, &["sso", "set", &provider.issuer, "--group", "ops=admin:staging"]),
        "takes no tags",
    );
    gateway.cli(&[
        "sso",
        "set",
        &provider.issuer,
        "--group",
        "audit=auditor",
        "--group",
        "cn=sre,dc=example=approver:*",
    ]);
    let groups = gateway.row(&["sso", "set", &provider.issuer, "--remove-group", "audit"])["groups"].take();
    assert_eq!(groups, json!(["ops=admin", "dev=member:*", "cn=sre,dc=example=approver:*"]));
    assert_eq!((gateway.rows(&["user", "list"]).len(), &gateway.row(&["sso", "show"])["warnings"]), (3, &json!([])));

    for refused in [&["user", "link", "sre"][..], &["user", "edit", "sre", "--role", "admin"]] {
        assert_says(gateway.cli_fails(1, refused), "through the provider");
    }
    gateway.cli(&["user", "disable", "sre"]);
    assert_says(provider.sign_in(gateway, "sre").err().unwrap(), "disabled here");

    gateway.add_person("developer", &[]);
    gateway.cli(&["user", "edit", "developer", "--sso-subject", "mistyped"]);
    gateway.cli(&["user", "edit", "developer", "--sso-subject", "id-dev"]);
    assert_says(provider.sign_in(gateway, "dev").unwrap().page("/account"), "developer");
    assert_eq!(Browser::new(&gateway.url()).sign_in("developer", PERSONS_PASSWORD, ""), StatusCode::UNAUTHORIZED);
    assert_says(gateway.cli_fails(1, &["user", "edit", "ada", "--sso-subject", "id-ops"]), "the way back in");
    assert_eq!(gateway.places_holding(CLIENT_SECRET), [""; 0]);
}

#[test]
fn a_token_that_is_not_for_this_sign_in_is_refused() {
    let gateway = &Gateway::start();
    let Some(provider) = set_up(gateway) else { return };
    let forgeries = [
        (json!({"iss": "https://other.test"}), "another issuer"),
        (json!({"aud": "other"}), "another audience"),
        (json!({"aud": ["gateway", "other"], "azp": "other"}), "another audience"),
        (json!({"nonce": "other"}), "another nonce"),
        (json!({"exp": 1}), "not valid at this time"),
        (json!({"sub": "id-dev"}), "someone else"),
        (json!({"withOtherKey": true}), "keys has signed it"),
    ];
    for (forged, why) in &forgeries {
        provider.change(|settings| settings["forged"] = forged.clone());
        assert_says(provider.sign_in(gateway, "ops").err().unwrap(), why);
    }
    let stranger = Browser::new(&gateway.console_url());
    assert_says(stranger.get("/sso/callback?code=a&state=b").text().unwrap(), "not begun in this browser");
    assert_eq!((gateway.events("sign_in_failed").len(), gateway.events("signed_in").len()), (forgeries.len(), 0));
    provider.change(|settings| settings["forged"] = json!({}));
    provider.sign_in(gateway, "ops").unwrap();
}

#[test]
fn removal_at_the_provider_ends_a_persons_access_and_their_agents_work() {
    let Some(Scene { gateway, host, .. }) = &mut Scene::new("auto") else { return };
    let Some(provider) = set_up(gateway) else { return };
    let browser = provider.sign_in(gateway, "dev").unwrap();
    let agent = Agent::new(
        &gateway.url(),
        gateway.row(&["agent", "add", "helper", "--owner", "dev"])["token"].as_str().unwrap(),
    );
    let running = agent.exec_in_background(json!({"command": "sleep 4712"}));
    agent.on_host("start_job", json!({"command": "sleep 4713"}));
    wait_until("both run", || host.is_running("sleep 4712") && host.is_running("sleep 4713"));

    gateway.cli(&["settings", "set", "ssoRecheckSec", "1"]);
    let account = |change: &dyn Fn(&mut Value)| provider.change(|settings| change(&mut settings["accounts"]["id-dev"]));
    account(&|account| *account = Value::Null);
    assert_fields(&running.join().unwrap().unwrap(), json!({"status": "cancelled", "code": "agent_revoked"}));
    wait_until("both have ended", || !host.is_running("sleep 4712") && !host.is_running("sleep 4713"));
    assert_eq!((browser.is_signed_in(), status_for(&agent)), (false, StatusCode::UNAUTHORIZED));
    assert_eq!(gateway.rows(&["agent", "list"])[1]["state"], "suspended");
    assert_says(person(gateway, "dev")["suspended"].as_str().unwrap(), "removed them");

    account(&|account| *account = json!({"groups": ["dev"]}));
    provider.sign_in(gateway, "dev").unwrap();
    assert_eq!(agent.exec("echo back")["stdout"], "back\n");
    account(&|account| account["groups"] = json!(["cn=sre,dc=example"]));
    wait_until("the role follows", || person(gateway, "dev")["role"] == "approver");
    gateway.cli(&["connection", "edit", "web", "--add-tag", "prod"]);
    assert_eq!(agent.exec("true")["code"], "unknown_connection");

    provider.change(|settings| settings["down"] = json!(true));
    gateway.kill_and_restart();
    assert_eq!(status_for(&agent), StatusCode::OK);
    wait_until("it is told", || {
        gateway.row(&["sso", "show"])["warnings"].to_string().contains("confirm dev: asking it fails")
    });
    gateway.cli(&["settings", "set", "ssoGraceSec", "1"]);
    wait_until("an outage ends it too", || status_for(&agent) == StatusCode::UNAUTHORIZED);
    gateway.cli(&["settings", "set", "ssoGraceSec", "8h"]);
    provider.change(|settings| settings["down"] = json!(false));
    gateway.cli(&["settings", "set", "ssoRecheckSec", "1h"]);
    wait_until("they can sign in", || provider.sign_in(gateway, "dev").is_ok());

    gateway.stop();
    account(&|account| account["groups"] = json!([]));
    gateway.serve();
    assert_eq!(status_for(&agent), StatusCode::UNAUTHORIZED);
}

#[test]
fn no_admin_makes_a_second_one_through_the_provider() {
    let gateway = &Gateway::start();
    let Some(provider) = set_up(gateway) else { return };
    provider.sign_in(gateway, "ops").unwrap();
    assert_says(gateway.cli_fails(1, &["user", "edit", "ops", "--sso-subject", "other"]), "stays that person");
    assert_says(gateway.cli_fails(1, &["user", "disable", "ada"]), "without a provider");

    gateway.add_person("second", &["--role", "admin"]);
    gateway.cli(&["settings", "set", "requireSecondAdmin", "true"]);
    let promote = ["sso", "set", &provider.issuer, "--group", "dev=admin"];
    for weakening in [&promote[..], &["user", "edit", "ada", "--sso-subject", "other"]] {
        assert_says(gateway.cli_fails(1, weakening), "second admin");
    }
    gateway.cli(&["break-glass", "--reason", "a test"]);
    assert_says(gateway.cli_fails(1, &promote), "break-glass does not change it");
}

#[test]
fn passwords_can_be_turned_off_and_the_home_still_lets_an_admin_in() {
    let gateway = &Gateway::start();
    let Some(provider) = set_up(gateway) else { return };
    assert_says(gateway.cli_fails(1, &["settings", "set", "requireSso", "true"]), "lock everyone out");
    let (mut by_password, mut admin) = (gateway.browser_of("ada"), provider.sign_in(gateway, "ops").unwrap());
    gateway.cli(&["settings", "set", "requireSso", "true"]);
    assert_eq!((by_password.is_signed_in(), admin.is_signed_in()), (false, true));
    assert_eq!(by_password.sign_in("ada", PERSONS_PASSWORD, ""), StatusCode::FORBIDDEN);
    assert!(!by_password.page("/sign-in").contains("password"));
    assert_says(admin.post("/people/link", &[("id", "ada")]).text().unwrap(), "own machine");
    assert_says(gateway.cli_fails(1, &["sso", "remove"]), "lock everyone out");

    let link = gateway.row(&["user", "link"]);
    by_password.post(&format!("/link/{}", link["url"].as_str().unwrap().rsplit('/').next().unwrap()), &[]);
    assert!(by_password.is_signed_in());
    assert_fields(&gateway.events("link_issued").pop().unwrap()["body"]["by"], json!({"name": "ada", "via": "cli"}));

    gateway.cli(&["settings", "set", "requireSso", "false"]);
    gateway.cli(&["sso", "remove"]);
    wait_until("its people are out", || !admin.is_signed_in());
}

#[test]
fn login_goes_through_the_browser_and_an_approval_names_the_account() {
    let Some(Scene { gateway, agent, .. }) = &Scene::asking() else { return };
    let Some(provider) = set_up(gateway) else { return };
    let mut browser = provider.sign_in(gateway, "ops").unwrap();
    for is_pasted in [false, true] {
        let elsewhere = Gateway::stopped();
        let mut login = elsewhere
            .command(&["login", &gateway.url()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut said = BufReader::new(login.stderr.take().unwrap()).lines().map_while(Result::ok);
        let back = browser.agree(said.find(|line| line.contains("/login?")).unwrap().trim(), &[]).unwrap();
        let stolen = browser
            .http
            .post(format!("{}/control/sign-in/browser", gateway.url()))
            .json(&json!([&back.query().unwrap()[5..], "guess"]));
        assert_eq!(stolen.send().unwrap().status(), StatusCode::UNAUTHORIZED);
        if is_pasted {
            writeln!(login.stdin.as_ref().unwrap(), "{back}").unwrap();
        } else {
            browser.http.get(back).send().unwrap();
        }
        assert!(login.wait().unwrap().success());

        let call = agent.exec("true");
        elsewhere.cli(&["approve", id(&call)]);
        let sign_in = gateway.events("approved").pop().unwrap()["body"]["signIn"].take();
        assert_fields(
            &sign_in,
            json!({"method": "sso", "account": {"issuer": provider.issuer, "subject": "id-ops", "email": "ops@example.com"}}),
        );
        assert_says(gateway.cli(&["show", id(&agent.outcome(&call))]), "signed in as id-ops at");
    }
}
