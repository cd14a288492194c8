//! Telling the shell's marks from output. A mark is `RS nonce : words RS`, where RS is the byte 0x1e.

use bytes::{Buf, Bytes};
use sshledger_ledger::hosts::End;

const RS: u8 = 0x1e;
const LONGEST_WORDS: usize = 48;
pub(super) const NONCE_BYTES: usize = 12;
pub(super) const LONGEST_MARK: usize = 2 * NONCE_BYTES + LONGEST_WORDS + 2;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Mark {
    /// The shell has read the greeting. The first one also names the channel's process and, if that can keep the
    /// command's output, the watcher.
    Ready {
        pid: u32,
        helpers: Vec<u32>,
    },
    /// The watcher has passed on the bytes that it was told to.
    Copied,
    /// The watcher has gone, as it was told to.
    Bye,
    NoDirectory,
    /// Of a question that was put to the shell.
    Status(i32),
    SendInput,
    InputStored,
    BadCwd,
    BadEnv,
    /// The command comes next. Once for each stream.
    Started,
    /// The shell has exited, and its output is all here. Once for each stream.
    End,
    /// The shell has exited.
    Exit(End),
    Stopped {
        confirmed: bool,
    },
    PasswordPrompt,
    /// sudo or `script` has started a new shell.
    Granted,
}

impl Mark {
    fn parse(words: &[u8]) -> Option<Self> {
        let words = str::from_utf8(words).ok()?;
        Some(match words.split_once(' ').unwrap_or((words, "")) {
            ("ready", ids) => {
                let ids: Vec<u32> = ids.split_whitespace().map(|id| id.parse().ok()).collect::<Option<_>>()?;
                ids.split_first().map(|(pid, helpers)| Self::Ready { pid: *pid, helpers: helpers.to_vec() })?
            }
            ("copied", "") => Self::Copied,
            ("bye", "") => Self::Bye,
            ("nodirectory", "") => Self::NoDirectory,
            ("status", code) => Self::Status(code.parse().ok()?),
            ("input", "") => Self::SendInput,
            ("stored", "") => Self::InputStored,
            ("cwd", "") => Self::BadCwd,
            ("badenv", "") => Self::BadEnv,
            ("started", "") => Self::Started,
            ("end", "") => Self::End,
            ("exit", code) => Self::Exit(End::Exited { code: Some(code.parse().ok()?), signal: None }),
            ("signal", name) if name.chars().all(|letter| letter.is_ascii_graphic()) => {
                Self::Exit(End::Exited { code: None, signal: Some(name.into()) })
            }
            ("stopped", "") => Self::Stopped { confirmed: true },
            ("survivors", "") => Self::Stopped { confirmed: false },
            ("password%", "") => Self::PasswordPrompt,
            ("granted", "") => Self::Granted,
            _ => return None,
        })
    }
}

/// For `sudo -p`, which halves the `%%`. So a command that prints sudo's arguments does not print the prompt.
pub(super) fn sudo_prompt(nonce: &str) -> String {
    format!("\x1e{nonce}:password%%\x1e")
}

#[derive(Debug, PartialEq)]
pub(super) enum Piece {
    Output(Bytes),
    Mark(Mark),
}

/// For one stream. It holds back only what may be the start of a mark.
pub(super) struct Scanner {
    opening: memchr::memmem::Finder<'static>,
    unread: Bytes,
}

impl Scanner {
    pub fn new(nonce: &str) -> Self {
        Self { opening: memchr::memmem::Finder::new(&format!("\x1e{nonce}:")).into_owned(), unread: Bytes::new() }
    }

    pub fn push(&mut self, bytes: Bytes) {
        self.unread = if self.unread.is_empty() { bytes } else { [&self.unread[..], &bytes].concat().into() };
    }

    pub fn next(&mut self) -> Option<Piece> {
        let opening = self.opening.needle();
        let plain = match self.opening.find(&self.unread) {
            Some(0) => {
                let rest = self.unread.get(opening.len()..)?;
                let length = rest.iter().take(LONGEST_WORDS).position(|byte| *byte == RS);
                if length.is_none() && rest.len() < LONGEST_WORDS {
                    return None;
                }
                if let Some((length, mark)) = length.and_then(|end| Some((end, Mark::parse(rest.get(..end)?)?))) {
                    self.unread.advance(opening.len() + length + 1);
                    return Some(Piece::Mark(mark));
                }
                opening.len()
            }
            Some(at) => at,
            None => {
                let begun = (1..opening.len()).rev().find(|&length| self.unread.ends_with(&opening[..length]));
                self.unread.len() - begun.unwrap_or(0)
            }
        };
        (plain > 0).then(|| Piece::Output(self.unread.split_to(plain)))
    }

    pub fn unread_bytes(&self) -> usize {
        self.unread.len()
    }

    /// What was held back, now that the stream has ended.
    pub fn flush(&mut self) -> Option<Bytes> {
        Some(std::mem::take(&mut self.unread)).filter(|rest| !rest.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn marks_are_found_and_output_is_kept_however_the_stream_is_cut(
            before in "(\x1e|\x1ea|\x1eab|\x1eab:x|[x-z\n]){0,40}",
            after in "(\x1e|\x1ea|\x1eab|\x1eab:x|[x-z\n]){0,40}",
            size in 1..50usize,
        ) {
            let (mut scanner, mut seen) = (Scanner::new("ab"), Vec::new());
            for chunk in format!("{before}\x1eab:ready 3\x1e{after}").as_bytes().chunks(size) {
                scanner.push(Bytes::copy_from_slice(chunk));
                while let Some(piece) = scanner.next() {
                    match piece {
                        Piece::Output(bytes) => seen.extend(bytes),
                        Piece::Mark(mark) => seen.extend(format!("{mark:?}").bytes()),
                    }
                }
            }
            seen.extend(scanner.flush().unwrap_or_default());
            prop_assert_eq!(String::from_utf8(seen).unwrap(), format!("{before}Ready {{ pid: 3, helpers: [] }}{after}"));
        }
    }
}
