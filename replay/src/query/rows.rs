//! How an answer leaves a query: as lines, each with a first byte that tells its kind.

use std::{
    cell::{Cell, RefCell},
    io,
    time::{Duration, Instant},
};

use serde::{Serialize, de::DeserializeOwned};

use crate::visible::visible;

pub const ROW: u8 = b'+';

/// How far long work has come, as `[done, all]`.
pub const PROGRESS: u8 = b'%';

/// A warning for the person, as a JSON string.
pub const NOTE: u8 = b'*';

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// Where the rows of an answer go, each as JSON.
pub struct Rows<'a> {
    lines: RefCell<Lines<'a>>,
    next_progress: Cell<Instant>,
}

/// Takes a line's first byte, and the rest.
type Lines<'a> = &'a mut dyn FnMut(u8, &[u8]) -> io::Result<()>;

impl<'a> Rows<'a> {
    pub fn new(lines: Lines<'a>) -> Self {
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

    /// A row that is text of one line, and not JSON.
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

    pub fn line(&self, mark: u8, json: &[u8]) -> io::Result<()> {
        (self.lines.borrow_mut())(mark, json)
    }
}
