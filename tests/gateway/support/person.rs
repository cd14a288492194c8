//! People: in a browser without scripts, on a machine of their own, and with an authenticator app.

use std::time::UNIX_EPOCH;

use reqwest::{
    Method, StatusCode,
    blocking::{Client, ClientBuilder, RequestBuilder, Response},
    header, redirect,
};

use super::Gateway;

pub const PERSONS_PASSWORD: &str = "Tr0ub4dor & 3 horses";

pub fn http_client() -> ClientBuilder {
    #[expect(deprecated, reason = "the product uses the same back end")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().timeout(None).pool_max_idle_per_host(0).redirect(redirect::Policy::none())
}

impl Gateway {
    /// With [`PERSONS_PASSWORD`]. The first is an admin, and the owner of the agents so far.
    pub fn add_person(&self, name: &str, options: &[&str]) {
        self.cli_with_input(&[&["user", "add", name, "--password-stdin"], options].concat(), PERSONS_PASSWORD);
    }

    /// A home of their own, whose commands come to this gateway.
    pub fn log_in(&self, name: &str) -> Self {
        let elsewhere = Self::stopped();
        elsewhere.cli_with_input(&["login", &self.url(), "--as", name], PERSONS_PASSWORD);
        elsewhere
    }

    pub fn browser_of(&self, name: &str) -> Browser {
        let mut browser = Browser::new(&self.url());
        assert_eq!(browser.sign_in(name, PERSONS_PASSWORD, ""), StatusCode::SEE_OTHER);
        browser
    }
}

#[derive(Clone)]
pub struct Browser {
    pub url: String,
    pub http: Client,
    /// All of the last `Set-Cookie` header.
    pub cookie: String,
}

impl Browser {
    pub fn new(url: &str) -> Self {
        Self { url: url.into(), http: http_client().tls_certs_only([]).build().unwrap(), cookie: String::new() }
    }

    /// The cookie's name and value.
    pub fn token(&self) -> (&str, &str) {
        self.cookie.split(';').next().unwrap().split_once('=').unwrap_or_default()
    }

    /// With no `Origin`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let (name, value) = self.token();
        self.http.request(method, format!("{}{path}", self.url)).header(header::COOKIE, format!("{name}={value}"))
    }

    pub fn get(&self, path: &str) -> Response {
        self.request(Method::GET, path).send().unwrap()
    }

    #[track_caller]
    pub fn page(&self, path: &str) -> String {
        let response = self.get(path);
        assert_eq!(response.status(), StatusCode::OK, "{path}");
        response.text().unwrap()
    }

    pub fn form(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let request = self.request(Method::POST, path).body(serde_urlencoded::to_string(fields).unwrap());
        request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
    }

    pub fn post(&mut self, path: &str, fields: &[(&str, &str)]) -> Response {
        let response = self.form(path, fields).header(header::ORIGIN, &self.url).send().unwrap();
        if let Some(cookie) = response.headers().get(header::SET_COOKIE) {
            self.cookie = cookie.to_str().unwrap().into();
        }
        response
    }

    /// Opens the page that a program has asked for, and sends its form with `choices`. Gives where the browser then goes, or
    /// the page that says why not.
    pub fn agree(&mut self, url: &str, choices: &[(&str, &str)]) -> Result<reqwest::Url, String> {
        let url = reqwest::Url::parse(url).unwrap();
        let page = self.get(&format!("{}?{}", url.path(), url.query().unwrap()));
        if page.status() != StatusCode::OK {
            return Err(page.text().unwrap());
        }
        let asked: Vec<_> = url.query_pairs().collect();
        let fields: Vec<_> =
            asked.iter().map(|(name, value)| (&**name, &**value)).chain(choices.iter().copied()).collect();
        let response = self.post(url.path(), &fields);
        let onward = response
            .headers()
            .get(header::REFRESH)
            .map(|it| it.to_str().unwrap().split_once("url=").unwrap().1.parse().unwrap());
        onward.ok_or_else(|| response.text().unwrap())
    }

    pub fn sign_in(&mut self, name: &str, password: &str, code: &str) -> StatusCode {
        self.post("/sign-in", &[("name", name), ("password", password), ("code", code)]).status()
    }

    /// Asking does not count as activity.
    pub fn is_signed_in(&self) -> bool {
        let request = self.request(Method::GET, "/account").header("sshledger-unattended", "yes");
        request.send().unwrap().status() == StatusCode::OK
    }

    pub fn set_up_totp(&mut self) -> Authenticator {
        let page = self.page("/account");
        let seed = page.split("id=\"seed\">").nth(1).unwrap().split('<').next().unwrap();
        let mut app = Authenticator { seed: seed.into(), step: 0 };
        let response = self.post("/account/totp", &[("password", PERSONS_PASSWORD), ("code", &app.next_code())]);
        assert_eq!(response.status(), StatusCode::SEE_OTHER);
        app
    }
}

pub struct Authenticator {
    pub seed: String,
    step: u64,
}

impl Authenticator {
    /// One that it has not given before. Only two in a row are good, since the gateway looks one step ahead.
    pub fn next_code(&mut self) -> String {
        self.step = (UNIX_EPOCH.elapsed().unwrap().as_secs() / 30).max(self.step + 1);
        self.last_code()
    }

    pub fn last_code(&self) -> String {
        let secret = totp_rs::Secret::try_from_base32(&self.seed).unwrap();
        totp_rs::Builder::new().with_secret(secret).build().unwrap().generate(self.step * 30).to_string()
    }
}
