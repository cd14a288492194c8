//! Halts, denials and revocations for a stopped home whose key is locked. They ask for no password, so they wait in a
//! file until the home is opened. Anyone may write that file, since nothing in it that loosens is obeyed.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::OpenOptionsExt,
};

use serde_json::Value;
use sshledger_admin::{
    inquiry::InquiryError,
    operator::Operator,
    requests::{self, Request},
};
use sshledger_ledger::Home;
use sshledger_replay::{Evidence, StoppedHome, visible};

use super::DoorError;

const FILE: &str = "stops";
const MOST_BYTES: u64 = 1 << 20;

pub(super) fn keep(home: &Home, request: &Request) -> Result<(), DoorError> {
    let checked = StoppedHome::open(home.path()).map_err(InquiryError::from)?.look(|state| request.check_names(state));
    checked.map_err(InquiryError::from)??;
    let mut file = fs::OpenOptions::new().append(true).create(true).mode(0o600).open(home.path().join(FILE))?;
    // On a line of its own, whatever a crash has left before it.
    let line = [b"\n", &serde_json::to_vec(request).map_err(io::Error::from)?[..]].concat();
    if file.metadata()?.len() + line.len() as u64 > MOST_BYTES {
        return Err(DoorError::PasswordRequired);
    }
    file.write_all(&line)?;
    Ok(file.sync_all()?)
}

pub(super) async fn carry_out(operator: Operator) -> io::Result<()> {
    let (path, operator) = (operator.gateway().ledger.home.path().join(FILE), operator.in_an_emergency());
    if !path.is_file() {
        return Ok(());
    }
    for line in BufReader::new(fs::File::open(&path)?.take(MOST_BYTES)).split(b'\n') {
        let Some(request) = serde_json::from_slice(&line?).ok().filter(Request::only_stops) else {
            continue;
        };
        if let Err(error) = requests::list::<Value>(operator.clone(), request).await {
            let why = visible::visible(&error.to_string());
            writeln!(io::stderr(), "Warning: a stop that was given while the home was locked has failed: {why}")?;
        }
    }
    operator.gateway().ledger.sync().await.map_err(io::Error::other)?;
    fs::remove_file(path)
}
