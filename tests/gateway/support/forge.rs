//! Changing a stopped home behind the gateway's back, as someone with its files and keys could.

use std::{fs, path::PathBuf, process::Command};

use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use sshledger_events::{Checkpoint, Header, Receipt, Signer, Tree};

use super::{Gateway, Value};

/// A header, and its salt and body.
pub type Event = (Header, Option<Vec<u8>>);

/// Text that no compression hides from a search of the files.
pub fn marker() -> String {
    rand::distr::SampleString::sample_string(&rand::distr::Alphanumeric, &mut rand::rng(), 24)
}

impl Gateway {
    /// Another stopped gateway, on a copy of this one's home.
    pub fn copy(&self) -> Self {
        let copy = Self::stopped();
        assert!(Command::new("cp").arg("-a").args([self.home(), copy.home()]).status().unwrap().success());
        copy
    }

    /// In the order of their names.
    pub fn volumes(&self) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.home().join("log")).unwrap().map(|entry| entry.unwrap().path());
        let mut volumes: Vec<_> = paths.filter(|path| path.is_dir()).collect();
        volumes.sort();
        volumes
    }

    /// The one that is being written.
    pub fn journal(&self) -> PathBuf {
        let journals = self.files().into_iter().filter(|file| file.extension().is_some_and(|kind| kind == "jnl"));
        journals.max().unwrap()
    }

    /// Changes one bit where the journal first has this text.
    pub fn damage_journal_at(&self, text: &str) {
        let mut journal = fs::read(self.journal()).unwrap();
        let place = memchr::memmem::find(&journal, text.as_bytes()).unwrap();
        journal[place] ^= 1;
        fs::write(self.journal(), journal).unwrap();
    }

    /// Stores each event under the number in its header, in the volume that had that number. The anchors stay as they are.
    pub fn tamper(&self, change: impl FnOnce(&mut Vec<Event>)) -> Vec<Event> {
        let (mut events, mut volumes) = (Vec::new(), Vec::new());
        for path in self.volumes() {
            let volume = fjall::Database::builder(path).open().unwrap();
            let [headers, bodies] = ["headers", "bodies"].map(|name| volume.keyspace(name, Default::default).unwrap());
            let before = events.len();
            for (key, header) in headers.iter().map(|found| found.into_inner().unwrap()).collect::<Vec<_>>() {
                events.push((Header::decode(&header).unwrap(), bodies.get(&key).unwrap().map(|body| body.to_vec())));
                headers.remove(key.clone()).and_then(|()| bodies.remove(key)).unwrap();
            }
            volumes.push((events.get(before).map(|(first, _): &Event| first.seq), headers, bodies, volume));
        }
        events.sort_by_key(|(header, _)| header.seq);
        // Only the volume that is being written can be empty.
        volumes.sort_by_key(|(first, ..)| first.unwrap_or(u64::MAX));
        let end = events.len() as u64;
        change(&mut events);
        for (header, body) in &events {
            let (_, headers, bodies, _) =
                volumes.iter().rfind(|(first, ..)| first.unwrap_or(end) <= header.seq).unwrap();
            headers.insert(header.seq.to_be_bytes(), header.encode()).unwrap();
            body.iter().for_each(|body| bodies.insert(header.seq.to_be_bytes(), body).unwrap());
        }
        events
    }

    /// Changes a log of one epoch, and signs the result with the key from `seed`.
    pub fn rewrite(&self, seed: &[u8; 32], change: impl FnOnce(&mut Vec<Event>)) {
        let mut tree = Tree::default();
        self.tamper(change).iter().for_each(|(header, _)| tree.push(&header.encode()));
        let tree = Receipt { size: tree.size(), root: tree.root() };
        let head = Checkpoint { tree, ..fs::read_to_string(self.home().join("head")).unwrap().parse().unwrap() };
        fs::write(self.home().join("head"), head.to_string()).unwrap();
        fs::write(self.home().join("checkpoint"), Signer::new(&head.origin, seed).sign(&head.to_string())).unwrap();
    }

    /// Makes all that is in the log so far this much older, which to the gateway is a jump of its clock.
    pub fn age(&self, days: u64) {
        let earlier = |(header, _): &mut Event| header.time.0 -= days * 24 * 3600 * 1_000_000;
        self.rewrite(&self.signing_seed(), |events| events.iter_mut().for_each(earlier));
    }

    pub fn signing_seed(&self) -> [u8; 32] {
        let key = blake3::derive_key("sshledger secret store 1", &fs::read(self.home().join("secret.key")).unwrap());
        let file = fs::read(self.home().join("secrets/root")).unwrap();
        let (nonce, msg) = file.split_first_chunk::<24>().unwrap();
        let root = XChaCha20Poly1305::new(&key.into()).decrypt(nonce.into(), Payload { msg, aad: b"root" }).unwrap();
        let root: Value = serde_json::from_slice(&root).unwrap();
        hex::decode(root["signing"].as_str().unwrap()).unwrap().try_into().unwrap()
    }

    /// The files under the home that have `text` in them.
    pub fn files_holding(&self, text: &str) -> Vec<PathBuf> {
        let holds = |bytes: Vec<u8>| memchr::memmem::find(&bytes, text.as_bytes()).is_some();
        self.files().into_iter().filter(|file| fs::read(file).is_ok_and(holds)).collect()
    }

    /// The number of a call's first event of this kind.
    pub fn seq_of(&self, call: &Value, kind: &str) -> usize {
        let event = self.events(kind).into_iter().find(|event| event["callId"] == call["callId"]);
        event.unwrap()["seq"].as_u64().unwrap() as usize
    }
}
