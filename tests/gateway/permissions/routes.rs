use std::{collections::BTreeSet, fs, path::Path};

use reqwest::{
    Method, StatusCode,
    blocking::{RequestBuilder, Response},
    header,
};

use super::*;

/// For people who are signed in.
const CONSOLE: &[(Roles, &str)] = &[
    (EVERYONE, "GET /"),
    (EVERYONE, "GET /pulse"),
    (EVERYONE, "POST /account/keys/add"),
    (EVERYONE, "POST /account/keys/remove"),
    (APPROVERS, "POST /approve"),
    (APPROVERS, "POST /deny"),
    (APPROVERS, "POST /stop"),
    (ADMINS, "POST /halt"),
    (ADMINS, "POST /resume"),
    (EVERYONE, "GET /history"),
    (EVERYONE, "GET /history.csv"),
    (APPROVERS, "POST /call/revert"),
    (APPROVERS, "POST /terminal/take"),
    (APPROVERS, "POST /terminal/type"),
    (ADMINS, "POST /call/erase"),
    (EVERYONE, "GET /calls/{id}"),
    (EVERYONE, "GET /calls/{id}/output"),
    (EVERYONE, "GET /calls/{id}/download/{what}"),
    (EVERYONE, "GET /sessions"),
    (ADMINS, "POST /work-sessions/add"),
    (ADMINS, "POST /work-sessions/close"),
    (EVERYONE, "GET /jobs"),
    (APPROVERS, "POST /jobs/cancel"),
    (EVERYONE, "GET /connections"),
    (EVERYONE, "GET /connections/{id}"),
    (ADMINS, "GET /connection/new"),
    (ADMINS, "GET /connection/import"),
    (ADMINS, "POST /connection/import"),
    (ADMINS, "POST /connection/add"),
    (ADMINS, "POST /connection/edit"),
    (ADMINS, "POST /connection/key"),
    (ADMINS, "POST /connection/trust"),
    (ADMINS, "POST /connection/sudo"),
    (ADMINS, "POST /connection/test"),
    (ADMINS, "POST /connection/reconnect"),
    (ADMINS, "POST /connection/remove"),
    (ALL_BUT_AUDITORS, "POST /connection/credentials"),
    (AUDITORS, "GET /rules"),
    (AUDITORS, "POST /rules/try"),
    (AUDITORS, "POST /rules/simulate"),
    (ADMINS, "POST /rules/add"),
    (ADMINS, "POST /rules/preset"),
    (ADMINS, "POST /rules/remove"),
    (ADMINS, "POST /scripts/revoke"),
    (ADMINS, "POST /changes/approve"),
    (ADMINS, "POST /changes/deny"),
    (APPROVERS, "POST /break-glass"),
    (APPROVERS, "POST /break-glass/end"),
    (AUDITORS, "GET /review"),
    (AUDITORS, "GET /review.csv"),
    (AUDITORS, "POST /review/sign-off"),
    (AUDITORS, "GET /access"),
    (AUDITORS, "GET /access.csv"),
    (AUDITORS, "GET /evidence"),
    (AUDITORS, "POST /evidence/verify"),
    (ADMINS, "POST /sinks/resume"),
    (ADMINS, "POST /holds/add"),
    (ADMINS, "POST /holds/release"),
    (EVERYONE, "GET /settings"),
    (ADMINS, "POST /settings/set"),
    (ADMINS, "POST /settings/webhook"),
    (ADMINS, "POST /settings/webhook/test"),
    (ADMINS, "POST /settings/secrets/set"),
    (ADMINS, "POST /settings/secrets/remove"),
    (ADMINS, "POST /settings/sso"),
    (ADMINS, "POST /settings/sso/test"),
    (ADMINS, "POST /settings/sso/remove"),
    (AGENT_OWNERS, "GET /oauth/authorize"),
    (AGENT_OWNERS, "POST /oauth/authorize"),
    (EVERYONE, "GET /login"),
    (EVERYONE, "POST /login"),
    (AGENT_OWNERS, "POST /agents/add"),
    (AGENT_OWNERS, "POST /agents/rotate"),
    (AGENT_OWNERS, "POST /agents/revoke"),
    (ADMINS, "POST /people/add"),
    (ADMINS, "POST /people/edit"),
    (ADMINS, "POST /people/link"),
    (ADMINS, "POST /people/reset"),
    (EVERYONE, "GET /account"),
    (EVERYONE, "POST /account/password"),
    (EVERYONE, "POST /account/totp"),
    (EVERYONE, "POST /account/totp/remove"),
    (EVERYONE, "POST /account/sign-out"),
];

/// A cookie opens none of these. Each has the status for a stranger, for an agent's token and for a person's.
const OTHERS: &[(&str, [u16; 3])] = &[
    ("GET /sign-in/passkey", [200; 3]),
    ("GET /health", [200; 3]),
    ("GET /metrics", [200; 3]),
    ("GET /assets/{name}", [200; 3]),
    ("GET /sign-in", [200; 3]),
    ("POST /sign-in", [401; 3]),
    ("GET /link/{token}", [404; 3]),
    ("POST /link/{token}", [404; 3]),
    ("POST /control/sign-in", [415; 3]),
    ("POST /control/sign-in/browser", [415; 3]),
    ("GET /control/sign-in", [200; 3]),
    ("GET /sso/start", [422; 3]),
    ("GET /sso/callback", [422; 3]),
    ("GET /.well-known/oauth-protected-resource/mcp", [200; 3]),
    ("GET /.well-known/oauth-authorization-server", [200; 3]),
    ("POST /oauth/register", [400; 3]),
    ("POST /oauth/token", [400; 3]),
    ("POST /oauth/revoke", [200; 3]),
    ("POST /control", [401, 401, 200]),
    ("POST /mcp", [401, 406, 401]),
    ("GET /transfer/{call}", [403; 3]),
];

/// Enough for every form to be understood.
const FIELDS: &[(&str, &str)] = &[
    ("id", "none"),
    ("name", "approvalWaitSec"),
    ("address", "deploy@web.test"),
    ("port", "22"),
    ("authority", "false"),
    ("effect", "deny"),
    ("pattern", "id"),
    ("scopes", "command"),
    ("format", "json"),
    ("shown", "0000000000000000000000000000000000000000000000000000000000000000"),
    ("loaded", "{}"),
];

fn request(browser: &Browser, route: &str) -> RequestBuilder {
    let (method, path) = route.split_once(' ').unwrap();
    let parts =
        [("{id}", NO_CALL), ("{call}", NO_CALL), ("{what}", "stdout"), ("{name}", "icon.svg"), ("{token}", "none")];
    let path = parts.iter().fold(path.to_owned(), |path, (name, value)| path.replace(name, value));
    if method == "POST" { browser.form(&path, FIELDS) } else { browser.request(method.parse().unwrap(), &path) }
}

fn visit(browser: &Browser, route: &str) -> Response {
    request(browser, route).header(header::ORIGIN, &browser.url).send().unwrap()
}

fn leads_to_sign_in(response: &Response) -> bool {
    response.headers().get(header::LOCATION).is_some_and(|place| place.as_bytes().starts_with(b"/sign-in"))
}

fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

#[test]
fn the_tables_have_every_route() {
    let routes = CONSOLE.iter().map(|(_, route)| *route).chain(OTHERS.iter().map(|(route, _)| *route));
    let paths: BTreeSet<_> = routes.map(|route| route.split_once(' ').unwrap().1).collect();
    let source = String::from_iter(["src", "crates/console", "crates/mcp"].map(|place| source(&in_repository(place))));
    let declared: Vec<_> = source.split(".route(").skip(1).collect();
    for path in declared.iter().filter_map(|rest| rest.trim_start().strip_prefix('"')?.split('"').next()) {
        assert!(paths.contains(path), "give {path} a row");
    }
    assert_eq!(declared.len(), paths.len(), "give a row to each route, also to one whose path is a constant");
}

#[test]
fn each_page_and_form_keeps_to_its_roles_and_its_origin() {
    let gateway = staffed();
    let (agent, browsers) = (gateway.add_agent("coder"), ROLES.map(|role| gateway.browser_of(role)));
    let (stranger, [.., admin]) = (Browser::new(&gateway.url()), &browsers);
    let impostor = Browser { cookie: format!("{}={}", admin.token().0, agent.token), ..stranger.clone() };

    let before = changes(&gateway);
    for (roles, route) in CONSOLE {
        let as_agent = request(&impostor, route).header(header::ORIGIN, gateway.url()).bearer_auth(&agent.token);
        assert!(leads_to_sign_in(&visit(&stranger, route)) && leads_to_sign_in(&as_agent.send().unwrap()), "{route}");
        for (role, browser) in ROLES.iter().zip(&browsers).filter(|(role, _)| !roles.contains(role)) {
            let response = visit(browser, route);
            assert_eq!(response.status(), StatusCode::FORBIDDEN, "{role}: {route}");
            assert_says(response.text().unwrap(), "may not do this");
        }
        let origins = ["https://other.test", "http://127.0.0.1:1", "null"];
        let foreign = origins.map(|origin| request(admin, route).header(header::ORIGIN, origin));
        let unvouched = route.starts_with("POST").then(|| request(admin, route));
        for request in foreign.into_iter().chain(unvouched) {
            assert_eq!(request.send().unwrap().status(), StatusCode::FORBIDDEN, "{route}");
        }
        let path = route.split_once(' ').unwrap().1;
        let others = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE]
            .map(|method| format!("{method} {path}"));
        for other in others.iter().filter(|other| CONSOLE.iter().all(|(_, listed)| listed != other)) {
            assert_eq!(visit(admin, other).status(), StatusCode::METHOD_NOT_ALLOWED, "give {other} a row");
        }
    }
    assert_eq!(changes(&gateway), before);

    for (role, browser) in ROLES.iter().zip(&browsers) {
        for (_, route) in CONSOLE.iter().filter(|(roles, _)| roles.contains(role)) {
            let response = visit(browser, route);
            assert!(
                matches!(response.status().as_u16(), 200 | 303 | 401 | 404 | 409 | 422),
                "{role}: {route}: {response:?}"
            );
            assert_eq!(leads_to_sign_in(&response), route.ends_with("sign-out"), "{role}: {route}");
            assert_says(response.headers()[header::CONTENT_SECURITY_POLICY].to_str().unwrap(), "default-src 'none'");
        }
    }
}

#[test]
fn the_other_routes_take_only_their_own_kind_of_token() {
    let gateway = staffed();
    let (agent, stranger) = (gateway.add_agent("coder"), Browser::new(&gateway.url()));
    let browsers = ROLES.map(|role| gateway.browser_of(role));
    for (route, [for_stranger, for_agent, for_person]) in OTHERS {
        let bearing = |token: &str| {
            request(&stranger, route).header(header::ORIGIN, gateway.url()).bearer_auth(token).send().unwrap()
        };
        assert_eq!(visit(&stranger, route).status(), *for_stranger, "{route}");
        assert_eq!(bearing(&agent.token).status(), *for_agent, "{route}");
        for browser in &browsers {
            // Past five failures for one name, signing in is refused in another way.
            let status = |response: Response| if response.status() == 429 { 401 } else { response.status().as_u16() };
            assert_eq!(
                [status(visit(browser, route)), status(bearing(browser.token().1))],
                [*for_stranger, *for_person],
                "{route}"
            );
        }
    }
}
