//! The syntax of a C2SP `signed-note` and of its keys, which the log and its witnesses share.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};

use crate::Sha256;

const DASH: &str = "\u{2014} ";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NoteKey {
    pub name: String,
    pub algorithm: u8,
    pub public: Vec<u8>,
}

impl NoteKey {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim().splitn(3, '+');
        let (name, id, typed) = (parts.next()?, parts.next()?, BASE64.decode(parts.next()?).ok()?);
        let (algorithm, public) = typed.split_first()?;
        let key = Self { name: name.into(), algorithm: *algorithm, public: public.into() };
        hex::encode(key.id()).eq_ignore_ascii_case(id).then_some(key)
    }

    /// What follows the key's id, if the line names this key.
    pub fn signature(&self, line: &str) -> Option<Vec<u8>> {
        let (name, bytes) = parts(line)?;
        bytes.strip_prefix(&self.id()).filter(|_| name == self.name).map(Into::into)
    }

    pub fn line(&self, signature: &[u8]) -> String {
        format!("{DASH}{} {}\n", self.name, BASE64.encode([&self.id(), signature].concat()))
    }

    fn id(&self) -> [u8; 4] {
        let [a, b, c, d, ..] = Sha256::of(&[self.name.as_bytes(), b"\n", &[self.algorithm], &self.public]);
        [a, b, c, d]
    }
}

impl fmt::Display for NoteKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let typed = [&[self.algorithm], &self.public[..]].concat();
        write!(f, "{}+{}+{}", self.name, hex::encode(self.id()), BASE64.encode(typed))
    }
}

/// What is signed, with its last newline.
pub(crate) fn text_of(note: &str) -> Option<&str> {
    note.get(..note.rfind("\n\n")? + 1)
}

/// Each with its newline.
pub(crate) fn signature_lines(note: &str) -> impl Iterator<Item = &str> {
    let lines = note.rsplit_once("\n\n").unwrap_or_default().1;
    lines.split_inclusive('\n').filter(|line| parts(line).is_some())
}

/// The name and the id of the key.
pub(crate) fn signer_of(line: &str) -> Option<(&str, [u8; 4])> {
    let (name, bytes) = parts(line)?;
    Some((name, *bytes.first_chunk()?))
}

fn parts(line: &str) -> Option<(&str, Vec<u8>)> {
    let (name, encoded) = line.strip_prefix(DASH)?.split_once(' ')?;
    Some((name, BASE64.decode(encoded.trim_end_matches('\n')).ok()?))
}
