//! The bytes of a bundle: a first line, then records of a tag, a length and a payload.

use std::io::{self, BufRead, Read, Write};

use sha2::{Digest, Sha256};
use sshledger_events::{Cosigned, Hash, Header, StoredEvent};

use super::{Flaw, Selection};

const MAGIC: &[u8] = b"sshledger bundle 1\n";
const MAGIC_OF_ANY_VERSION: &[u8] = b"sshledger bundle ";
const LONGEST_PAYLOAD: u32 = 64 << 20;

const SELECTION: u8 = b'S';
const COSIGNED: u8 = b'W';
const CHECKPOINT: u8 = b'C';
const CHOSEN: u8 = b'E';
const OTHER: u8 = b'H';
const BODY: u8 = b'B';
const SUBTREE: u8 = b'T';

/// The next leaf or leaves of the tree.
pub(crate) enum Piece {
    Event {
        event: StoredEvent,
        chosen: bool,
    },
    /// The root over `1 << height` events that are not shown.
    Subtree {
        height: u8,
        root: Hash,
    },
}

pub(super) fn write_opening(
    out: &mut impl Write,
    selection: &Selection,
    checkpoint: &str,
    cosigned: &Cosigned,
) -> io::Result<()> {
    let json = serde_json::to_vec(selection)?;
    out.write_all(MAGIC)?;
    // No signature covers the selection: the events show whether it is true. The hash shows that it is as written.
    write(out, SELECTION, &[&Sha256::digest(&json), &json])?;
    write(out, CHECKPOINT, &[checkpoint.as_bytes()])?;
    cosigned.notes().iter().try_for_each(|note| write(out, COSIGNED, &[note.as_bytes()]))
}

pub(crate) fn write_piece(out: &mut impl Write, piece: &Piece) -> io::Result<()> {
    match piece {
        Piece::Subtree { height, root } => write(out, SUBTREE, &[&[*height], root]),
        Piece::Event { event, chosen } => {
            write(out, if *chosen { CHOSEN } else { OTHER }, &[event.header_bytes()])?;
            event.salt_and_body().map_or(Ok(()), |(salt, body)| write(out, BODY, &[salt, body]))
        }
    }
}

pub(crate) fn write(out: &mut impl Write, tag: u8, parts: &[&[u8]]) -> io::Result<()> {
    let length = u32::try_from(parts.iter().map(|part| part.len()).sum::<usize>()).ok();
    let length = length.filter(|length| *length <= LONGEST_PAYLOAD);
    out.write_all(&[tag])?;
    out.write_all(
        &length.ok_or_else(|| io::Error::other("an event is over a bundle's limit of 64 MiB"))?.to_be_bytes(),
    )?;
    parts.iter().try_for_each(|part| out.write_all(part))
}

pub(crate) struct Records<R> {
    input: R,
    /// Where the record that was read last began.
    start: u64,
    pub offset: u64,
}

impl<R: BufRead> Records<R> {
    pub fn new(input: R) -> Self {
        Self { input, start: 0, offset: 0 }
    }

    /// Reads as far as the first piece, and gives the selection, the checkpoint and the cosignatures.
    pub fn open(input: R) -> Result<(Self, Selection, String, Cosigned), Flaw> {
        let mut records = Self::new(input);
        match records.bytes(MAGIC.len() as u32)? {
            line if line == MAGIC => {}
            line if line.starts_with(MAGIC_OF_ANY_VERSION) => return Err(Flaw::UnknownVersion),
            _ => return Err(Flaw::NoBundle),
        }
        let selection = records.take(SELECTION)?.and_then(|payload| {
            let (_, json) = payload.split_at_checked(32).filter(|(hash, json)| Sha256::digest(json)[..] == **hash)?;
            serde_json::from_slice(json).ok().filter(Selection::is_valid)
        });
        let selection = selection.ok_or(records.malformed())?;
        // Exactly one signature, since a verifier passes over those of other keys and would leave their bytes free.
        let note = records.take(CHECKPOINT)?.and_then(|payload| String::from_utf8(payload).ok());
        let note = note.filter(|note| note.ends_with('\n') && note.matches('\n').count() == 5);
        let note = note.ok_or(records.malformed())?;
        let mut cosigned = Cosigned::default();
        while let Some(payload) = records.take(COSIGNED)? {
            let note = String::from_utf8(payload).ok().filter(|note| note.matches('\n').count() == 6);
            cosigned.keep(&note.ok_or(records.malformed())?);
        }
        Ok((records, selection, note, cosigned))
    }

    pub fn next_piece(&mut self) -> Result<Option<Piece>, Flaw> {
        let Some(tag) = self.next_tag()? else { return Ok(None) };
        let payload = self.take(tag)?.unwrap_or_default();
        let malformed = self.malformed();
        Ok(Some(match (tag, &payload[..]) {
            (SUBTREE, [height, root @ ..]) => {
                Piece::Subtree { height: *height, root: root.try_into().map_err(|_| malformed)? }
            }
            (CHOSEN | OTHER, header) => {
                let seq = Header::decode(header).map_err(|_| malformed)?.seq;
                Piece::Event {
                    event: StoredEvent::new(seq, header, self.take(BODY)?.as_deref()),
                    chosen: tag == CHOSEN,
                }
            }
            _ => return Err(malformed),
        }))
    }

    /// The payload of the next record, if it has this tag.
    pub fn take(&mut self, tag: u8) -> Result<Option<Vec<u8>>, Flaw> {
        self.start = self.offset;
        if self.next_tag()? != Some(tag) {
            return Ok(None);
        }
        let [_, length @ ..] = <[u8; 5]>::try_from(self.bytes(5)?).map_err(|_| self.malformed())?;
        let length = u32::from_be_bytes(length);
        if length > LONGEST_PAYLOAD {
            return Err(self.malformed());
        }
        Some(self.bytes(length)?).filter(|payload| payload.len() == length as usize).map(Some).ok_or(self.malformed())
    }

    fn next_tag(&mut self) -> Result<Option<u8>, Flaw> {
        Ok(self.input.fill_buf()?.first().copied())
    }

    /// Fewer at the end of the file. Memory follows what is there, not what a length claims.
    fn bytes(&mut self, count: u32) -> Result<Vec<u8>, Flaw> {
        let mut bytes = Vec::with_capacity(count.min(1 << 19) as usize);
        self.offset += self.input.by_ref().take(count.into()).read_to_end(&mut bytes)? as u64;
        Ok(bytes)
    }

    fn malformed(&self) -> Flaw {
        Flaw::Malformed(self.start)
    }
}
