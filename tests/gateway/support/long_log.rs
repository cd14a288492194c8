//! Giving a stopped home a long past in a few seconds.

use std::{fs, path::Path};

use sshledger_events::{Anchors, Body, CallId, GatewayStopped, Header, Labels, Log, Reader, Sealed, Signer, Time};
use tempfile::TempDir;

use super::{Gateway, Value, id, wait_until};

/// As many callers as wait for each sync.
const CALLS_PER_SYNC: u64 = 256;
pub const EVENTS_BETWEEN_SNAPSHOTS: u64 = 1 << 14;

/// Goes on with the log of a home that no gateway is writing. Its checkpoints are signed with a key of no use.
pub fn open_log(home: &Path) -> Log {
    let scratch = TempDir::new().unwrap();
    let reader = Reader::of_stopped(home, scratch.path()).unwrap();
    let position = sshledger_replay::rebuild(&reader, &Anchors::read(home).unwrap()).unwrap().position;
    Log::open(home, position.tail, Signer::new(&position.epochs.last().unwrap().origin, &[0; 32])).unwrap()
}

impl Gateway {
    /// Writes a call again under new ids, and gives the number of events written.
    pub fn repeat_call(&self, model: &Value, calls: u64) -> u64 {
        let (reader, model) = (Reader::of_stopped(&self.home(), &self.path("")).unwrap(), id(model).parse().ok());
        let all = (0..reader.end().unwrap()).filter(|seq| reader.header(*seq).unwrap().labels.call == model);
        let chain: Vec<(Header, Body)> = all.map(|seq| reader.event(seq).unwrap()).collect();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        self.append(|log| {
            for written in 1..=calls {
                let (call, mut previous) = (Some(CallId::fresh(|_| false)), None);
                for (header, body) in &chain {
                    let labels = Labels { call, previous, ..header.labels };
                    previous = Some(log.append(labels, Sealed::new(body), Time::now()).unwrap().seq);
                }
                if written % CALLS_PER_SYNC == 0 {
                    runtime.block_on(log.sync()).unwrap();
                }
            }
        });
        calls * chain.len() as u64
    }

    /// Adds events that are about no call.
    pub fn pad_log(&self, events: u64) {
        let body = Body::GatewayStopped(GatewayStopped { signal: "SIGTERM".into() });
        self.append(|log| {
            (0..events).for_each(|_| _ = log.append(Labels::default(), Sealed::new(&body), Time::now()).unwrap())
        });
    }

    fn append(&self, write: impl FnOnce(&Log)) {
        let path = self.home().join("checkpoint");
        let (checkpoint, log) = (fs::read(&path).unwrap(), open_log(&self.home()));
        write(&log);
        log.close().unwrap();
        // The gateway signs the rest when it starts.
        fs::write(path, checkpoint).unwrap();
    }

    pub fn wait_for_a_snapshot(&self) {
        wait_until("there is a snapshot", || self.home().join("snapshot/root").exists());
    }
}
