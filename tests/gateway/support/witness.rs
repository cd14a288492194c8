//! `sshledger witness serve`, as a process of its own.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use super::{Gateway, Value};

pub struct Witness {
    /// Its home and its address.
    pub place: Gateway,
    pub key: String,
    process: Option<Child>,
}

impl Witness {
    /// Following the gateway's log, which has it under this name.
    pub fn of(gateway: &Gateway, name: &str) -> Self {
        let mut witness = Self { place: Gateway::stopped(), key: String::new(), process: None };
        witness.start(&["--log", gateway.cli(&["key"]).trim()]);
        gateway.cli(&["witness", "add", name, &witness.url(), "--key", &witness.key]);
        witness
    }

    /// Another program, which is killed with this.
    pub fn adopt(process: Child) -> Self {
        Self { place: Gateway::stopped(), key: String::new(), process: Some(process) }
    }

    pub fn start(&mut self, options: &[&str]) {
        let mut command =
            self.place.command(&[&["witness", "serve", "--json", "--listen", &self.place.address], options].concat());
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let greeting = BufReader::new(process.stdout.take().unwrap()).lines().next();
        self.process = Some(process);
        self.key = serde_json::from_str::<Value>(&greeting.unwrap().unwrap()).unwrap()["key"].as_str().unwrap().into();
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    pub fn url(&self) -> String {
        self.place.url()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.kill();
    }
}
