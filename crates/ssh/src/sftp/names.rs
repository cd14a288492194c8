//! The exact bytes of the names in a listing. The library replaces those that are not UTF-8, which makes different
//! names equal, so they are read from a copy of the server's answer.

use std::sync::Arc;

use parking_lot::Mutex;
use russh_sftp::protocol::File;
use tokio_util::io::InspectReader;

use crate::wire::Wire;

/// More than the largest packet that the library reads.
const MOST_KEPT: usize = 512 * 1024;
/// A packet's length, type and id, and the number of its names.
const HEAD_BYTES: usize = 13;
/// The flag of each attribute that has a fixed size, and that size.
const ATTRIBUTES: [(u32, usize); 4] = [(1, 8), (2, 8), (4, 4), (8, 8)];
const EXTENDED: u32 = 1 << 31;

/// What the server has sent, from when it is asked for.
pub(super) struct Answers(Arc<Mutex<Option<Vec<u8>>>>);

impl Answers {
    pub fn of(stream: Box<dyn Wire>) -> (Box<dyn Wire>, Self) {
        let answers = Self(Arc::default());
        let kept = Arc::clone(&answers.0);
        let stream = InspectReader::new(stream, move |bytes: &[u8]| {
            if let Some(kept) = kept.lock().as_mut().filter(|kept| kept.len() < MOST_KEPT) {
                kept.extend_from_slice(bytes);
            }
        });
        (Box::new(stream), answers)
    }

    /// While no request is in flight, so that the copy starts with a packet.
    pub fn keep(&self) {
        *self.0.lock() = Some(Vec::new());
    }

    /// `files` is the one answer since `keep`, or since this was last asked.
    pub fn names_of(&self, files: &[File]) -> Vec<Vec<u8>> {
        let packet = self.0.lock().replace(Vec::new()).unwrap_or_default();
        let mut rest = packet.get(HEAD_BYTES..).unwrap_or_default();
        let name = |file: &File| {
            let exact = next_name(&mut rest).filter(|name| String::from_utf8_lossy(name) == file.filename);
            exact.unwrap_or(file.filename.as_bytes()).to_vec()
        };
        files.iter().map(name).collect()
    }
}

/// Takes a name, its line as `ls` has it, and its attributes.
fn next_name<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (name, _, flags) = (string(rest)?, string(rest)?, number(rest)?);
    let fixed: usize = ATTRIBUTES.iter().filter(|(flag, _)| flags & flag != 0).map(|(_, bytes)| bytes).sum();
    rest.split_off(..fixed)?;
    for _ in 0..if flags & EXTENDED == 0 { 0 } else { number(rest)? } {
        string(rest).and_then(|_| string(rest))?;
    }
    Some(name)
}

fn number(rest: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?))
}

fn string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = number(rest)?;
    rest.split_off(..length as usize)
}
