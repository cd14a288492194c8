//! How the command line reaches a gateway: through the socket in the home if one is running, and else by opening
//! the home itself, or after `login`, over HTTP. The same code answers each way.
//!
//! On the socket, a request is one line of JSON. The answer is one line for each row, then one that ends it.

mod access;
mod client;
pub mod http;
mod meter;
mod operation;
mod remote;
mod server;
mod streaming;

use std::{
    cell::{Cell, RefCell},
    io,
    time::{Duration, Instant},
};

pub use client::{Door, DoorError};
pub use meter::Meter;
pub use operation::Operation;
pub use remote::Remote;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use server::{list, serve};
use sshledger_events::Actor;
pub use streaming::stream;

use crate::{forensics::Inquiry, gateway::Secret, visible::visible};

/// The first byte of each line of an answer.
const ROW: u8 = b'+';
/// How far long work has come, as `[done, all]`.
const PROGRESS: u8 = b'%';
/// A warning for the person, as a JSON string.
const NOTE: u8 = b'*';
const END: u8 = b'.';
/// The rest of the line is the message, as a JSON string.
const FAILURE: u8 = b'!';
/// Nothing was done. The request can be sent again with a person's password, or with a TOTP code.
const PASSWORD: u8 = b'?';
const CODE: u8 = b'#';
/// Nothing was done. The rest of the line says what the person would have to agree to, as a JSON string.
const CONSENT: u8 = b'=';

#[derive(Serialize, Deserialize)]
struct Message {
    request: Request,
    identity: Option<Identity>,
}

/// Without a name, the password is the oldest admin's.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    name: Option<String>,
    password: Secret,
}

const SOCKET_BUFFER_BYTES: usize = 64 << 10;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Operate(Box<Operation>),
    Inquire(Box<Inquiry>),
}

impl From<Operation> for Request {
    fn from(operation: Operation) -> Self {
        Self::Operate(Box::new(operation))
    }
}

impl From<Inquiry> for Request {
    fn from(inquiry: Inquiry) -> Self {
        Self::Inquire(Box::new(inquiry))
    }
}

/// Where the rows of an answer go, each as JSON.
pub struct Rows<'a> {
    lines: RefCell<Lines<'a>>,
    next_progress: Cell<Instant>,
}

/// Takes a line's first byte, and the rest.
type Lines<'a> = &'a mut dyn FnMut(u8, &[u8]) -> io::Result<()>;

impl<'a> Rows<'a> {
    fn new(lines: Lines<'a>) -> Self {
        Self { lines: RefCell::new(lines), next_progress: Cell::new(Instant::now()) }
    }

    pub fn send(&self, row: &impl Serialize) -> io::Result<()> {
        self.line(ROW, &serde_json::to_vec(row)?)
    }

    /// Hands the rows that `answer` sends to `take`.
    pub fn into_each<R: DeserializeOwned, T>(
        mut take: impl FnMut(R) -> io::Result<()>,
        answer: impl FnOnce(&mut Rows) -> T,
    ) -> T {
        let mut line = |mark, row: &[u8]| if mark == ROW { take(serde_json::from_slice(row)?) } else { Ok(()) };
        answer(&mut Rows::new(&mut line))
    }

    pub fn note(&self, text: &str) -> io::Result<()> {
        self.line(NOTE, &serde_json::to_vec(&visible(text))?)
    }

    /// A row that is text of one line, for `Door::lines`.
    pub fn send_line(&self, line: &[u8]) -> io::Result<()> {
        self.line(ROW, line)
    }

    /// Cheap enough to call for every event. It fails once no one is listening.
    pub fn progress(&self, done: u64, all: u64) -> io::Result<()> {
        let now = Instant::now();
        if now < self.next_progress.get() {
            return Ok(());
        }
        self.next_progress.set(now + PROGRESS_INTERVAL);
        self.line(PROGRESS, &serde_json::to_vec(&(done, all))?)
    }

    fn line(&self, mark: u8, json: &[u8]) -> io::Result<()> {
        (self.lines.borrow_mut())(mark, json)
    }
}

/// Whoever has this OS user, and can open the home.
pub fn actor(uid: u32) -> Actor {
    let name = uzers::get_user_by_uid(uid).map(|user| user.name().to_string_lossy().into_owned());
    Actor { name: name.unwrap_or_else(|| format!("uid {uid}")), via: "cli".into(), uid: Some(uid) }
}
