//! Keeping what sudo says at every start, such as `unable to resolve host`, out of a command's output.

use bytes::Bytes;
use sshledger_events::Stream;

const MOST_LINES: usize = 4;

#[derive(Default)]
pub(crate) struct Notices {
    lines: Vec<Vec<u8>>,
    /// For each stream, an end that may begin one of the lines.
    held: [Vec<u8>; 2],
}

impl Notices {
    /// `said` is from a run of sudo that succeeded.
    pub fn among(said: &str) -> Self {
        let lines = said.lines().filter(|line| line.starts_with("sudo: ")).take(MOST_LINES);
        Self { lines: lines.map(|line| format!("{line}\n").into()).collect(), held: Default::default() }
    }

    pub fn remove(&mut self, stream: Stream, bytes: Bytes) -> Bytes {
        if self.lines.is_empty() {
            return bytes;
        }
        let held = &mut self.held[usize::from(stream == Stream::Stderr)];
        let mut output = [&held[..], &bytes].concat();
        for line in &self.lines {
            let (mut kept, mut from) = (Vec::with_capacity(output.len()), 0);
            for at in memchr::memmem::find_iter(&output, line) {
                kept.extend(output.get(from..at).unwrap_or_default());
                from = at + line.len();
            }
            kept.extend(output.get(from..).unwrap_or_default());
            output = kept;
        }
        let starts = self.lines.iter().flat_map(|line| (1..line.len()).filter_map(|length| line.get(..length)));
        let begun = starts.filter(|start| output.ends_with(start)).map(<[u8]>::len).max();
        *held = output.split_off(output.len() - begun.unwrap_or(0));
        output.into()
    }

    pub fn finish(&mut self, stream: Stream) -> Bytes {
        std::mem::take(&mut self.held[usize::from(stream == Stream::Stderr)]).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_is_removed_however_it_is_cut() {
        let text = b"a\nsudo: no such host\nb\nsudo: no such host\nsudo: other\nsu";
        for size in 1..text.len() {
            let mut notices = Notices::among("User x may run\nsudo: no such host\n");
            let mut output: Vec<u8> =
                text.chunks(size).flat_map(|piece| notices.remove(Stream::Stderr, piece.into())).collect();
            output.extend(notices.finish(Stream::Stderr));
            assert_eq!(output, b"a\nb\nsudo: other\nsu");
        }
    }
}
