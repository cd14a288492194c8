//! An OpenID Connect provider, and a person who signs in through it.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use reqwest::{Url, header};

use super::{Browser, Gateway, Value, in_repository, json, require_program, tool};

pub const CLIENT_SECRET: &str = "a secret+/:%";

pub struct Provider {
    process: Child,
    pub issuer: String,
    file: PathBuf,
}

impl Provider {
    /// Each account's subject is `id-` and its name. Its groups are as given.
    pub fn start(gateway: &Gateway, accounts: &[(&str, &[&str])]) -> Option<Self> {
        let account = |(name, groups): &(&str, &[&str])| {
            (
                format!("id-{name}"),
                json!({"preferred_username": name, "email": format!("{name}@example.com"), "groups": groups}),
            )
        };
        let file = gateway.path("provider.json");
        fs::write(&file, json!({"accounts": accounts.iter().map(account).collect::<BTreeMap<_, _>>()}).to_string())
            .unwrap();
        let mut node = Command::new(tool("node22/bin/node").or_else(|| require_program("node"))?);
        node.arg(in_repository("tests/clients/provider.mjs"))
            .arg(&file)
            .arg(format!("{}/sso/callback", gateway.console_url()));
        node.env("PROVIDER_PACKAGE", tool("node/node_modules/oidc-provider")?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut process = node.spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        let issuer =
            lines.find_map(|line| Some(line.strip_prefix("issuer ")?.to_owned())).expect("the provider starts");
        std::thread::spawn(move || lines.count());
        Some(Self { process, issuer, file })
    }

    pub fn change(&self, change: impl FnOnce(&mut Value)) {
        let mut settings = serde_json::from_slice(&fs::read(&self.file).unwrap()).unwrap();
        change(&mut settings);
        sshledger_events::replace_file(&self.file, settings.to_string().as_bytes()).unwrap();
    }

    /// Follows every redirect in a new browser. An error has the gateway's last page.
    pub fn sign_in(&self, gateway: &Gateway, name: &str) -> Result<Browser, String> {
        let (mut browser, mut jar) = (Browser::new(&gateway.console_url()), BTreeMap::new());
        let mut url = Url::parse(&format!("{}/sso/start", browser.url)).unwrap();
        while url.path() != "/" {
            if url.path().starts_with("/interaction/") {
                url.set_query(Some(&format!("account=id-{name}")));
            }
            let cookies = jar.values().cloned().collect::<Vec<String>>().join("; ");
            let response = browser.http.get(url.clone()).header(header::COOKIE, cookies).send().unwrap();
            for line in response.headers().get_all(header::SET_COOKIE) {
                browser.cookie = line.to_str().unwrap().into();
                jar.insert(browser.token().0.to_owned(), browser.cookie.split(';').next().unwrap().to_owned());
            }
            match response.headers().get(header::LOCATION) {
                Some(next) => url = url.join(next.to_str().unwrap()).unwrap(),
                None => return Err(response.text().unwrap()),
            }
        }
        Ok(browser)
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
