//! The bytes of a segment's objects. They are made of a bundle's records.

use std::{io, ops::Range};

use serde::{Deserialize, Serialize};
use sshledger_events::{Cosigned, Digest, EventError, Header, LogError, Ranges, Reader, Seq, StoredEvent, Time};

use super::{
    Fault,
    layout::{Part, content_name, object_name},
};
use crate::bundle::record::{self, Piece, Records};

const SEGMENT_LINE: &[u8] = b"sshledger segment 1\n";
const CONTENT_LINE: &[u8] = b"sshledger content 1\n";
const LINE_OF_ANY_VERSION: &[u8] = b"sshledger segment ";
const OPENING: u8 = b'O';

/// A segment ends with the event that takes its objects past this, together.
const SEGMENT_BYTES: usize = 8 << 20;
pub const MOST_EVENTS: u64 = 1 << 16;
/// A full segment, and the largest event that a record can hold.
pub const LONGEST_OBJECT: u64 = 80 << 20;

/// Who wrote a segment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Writer {
    /// The directory that it is meant for.
    pub log: String,
    /// That of the log's first epoch.
    pub origin: String,
    /// When the home was last recovered or restored.
    pub recovered_at: Option<Time>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Opening {
    #[serde(flatten)]
    writer: Writer,
    checkpoint: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    cosigned: Vec<String>,
    calls: Option<Content>,
    output: Option<Content>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Content {
    pub hash: Digest,
    pub bytes: u64,
}

/// A run of events, read from a log and not yet sealed.
pub struct Cut {
    pub events: Range<Seq>,
    log: Vec<u8>,
    calls: Vec<u8>,
    output: Vec<u8>,
}

impl Cut {
    /// As much of the start of `wanted` as one segment holds. `erased` bodies may still be on disk, and are left out.
    pub fn read(reader: &Reader, wanted: Range<Seq>, erased: &Ranges) -> Result<Self, LogError> {
        let Range { start, end } = wanted;
        let end = end.min(start.saturating_add(MOST_EVENTS));
        let mut cut = Self { events: start..start, log: Vec::new(), calls: Vec::new(), output: Vec::new() };
        let scanned = reader.scan(start..end, |event| {
            let seq = cut.events.end;
            cut.add(event, erased).map_err(LogError::event(seq))?;
            if cut.log.len() + cut.calls.len() + cut.output.len() < SEGMENT_BYTES { Ok(()) } else { Err(None) }
        });
        match scanned {
            Err(Some(error)) => Err(error),
            Ok(()) if cut.events.end < end => Err(LogError::Event { seq: cut.events.end, cause: EventError::Missing }),
            _ => Ok(cut),
        }
    }

    /// What is damaged is refused, since it could never be mended in the archive.
    fn add(&mut self, event: StoredEvent, erased: &Ranges) -> Result<(), EventError> {
        let header = if event.seq == self.events.end { event.header() } else { Err(EventError::Missing) }?;
        let part = Part::of(&header);
        let has_body = part == Part::Log || (event.salt_and_body().is_some() && !erased.contains(event.seq));
        let write = |out: &mut Vec<u8>, event| {
            let written = record::write_piece(out, &Piece::Event { event, chosen: true });
            written.map_err(|_| EventError::MalformedBody(header.kind))
        };
        if has_body {
            event.checked_body(&header)?;
        }
        match part {
            Part::Log => write(&mut self.log, event)?,
            Part::Calls | Part::Output => {
                write(&mut self.log, event.clone().without_body())?;
                if has_body {
                    write(if part == Part::Calls { &mut self.calls } else { &mut self.output }, event)?;
                }
            }
        }
        self.events.end += 1;
        Ok(())
    }

    /// The names and bytes of the content, and those of the segment itself, which must be stored last.
    /// A `checkpoint` covers exactly the events up to this segment's last.
    pub fn seal(
        self,
        writer: &Writer,
        checkpoint: Option<&str>,
        cosigned: &Cosigned,
    ) -> io::Result<(Vec<Object>, Object)> {
        let (first, mut content) = (self.events.start, Vec::new());
        let [calls, output] = [(Part::Calls, self.calls), (Part::Output, self.output)].map(|(part, records)| {
            let bytes = [CONTENT_LINE, Some(&records).filter(|records| !records.is_empty())?].concat();
            let told = Content { hash: blake3::hash(&bytes).into(), bytes: bytes.len() as u64 };
            content.push((content_name(part, first, told.hash), bytes));
            Some(told)
        });
        let cosigned = checkpoint.map(|_| cosigned.notes().to_vec()).unwrap_or_default();
        let opening =
            Opening { writer: writer.clone(), checkpoint: checkpoint.map(Into::into), cosigned, calls, output };
        let mut bytes = SEGMENT_LINE.to_vec();
        record::write(&mut bytes, OPENING, &[&serde_json::to_vec(&opening)?])?;
        bytes.extend(self.log);
        bytes.extend(*blake3::hash(&bytes).as_bytes());
        Ok((content, (object_name(first), bytes)))
    }
}

type Object = (String, Vec<u8>);

/// An object under `log/` that is as it was written. Whether that is true is for its checkpoint, or a later one, to show.
pub struct Segment {
    pub writer: Writer,
    pub(super) checkpoint: Option<String>,
    pub(super) cosigned: Cosigned,
    /// As in `Part::CONTENT`.
    pub(super) content: [Option<Content>; 2],
    /// At least one, without gaps.
    pub(super) events: Vec<StoredEvent>,
    pub(super) first: Seq,
}

impl Segment {
    pub fn parse(bytes: &[u8], first: Seq, name: &str) -> Result<Self, Fault> {
        let altered = || Fault::Altered { name: name.into(), first };
        if !bytes.starts_with(SEGMENT_LINE) && bytes.starts_with(LINE_OF_ANY_VERSION) {
            return Err(Fault::UnknownVersion { name: name.into(), first });
        }
        let whole = bytes.split_last_chunk().filter(|(bytes, hash)| blake3::hash(bytes) == **hash);
        let mut records =
            Records::new(whole.and_then(|(bytes, _)| bytes.strip_prefix(SEGMENT_LINE)).ok_or_else(altered)?);
        let opening = records.take(OPENING).ok().flatten().and_then(|json| serde_json::from_slice(&json).ok());
        let Opening { writer, checkpoint, cosigned, calls, output } = opening.ok_or_else(altered)?;
        let cosigned = cosigned.iter().map(String::as_str).collect();
        // The hash holds, so a header that cannot be read may have a kind that this release does not know.
        let events = events_in(records).ok_or_else(|| Fault::UnknownVersion { name: name.into(), first })?;
        if events.is_empty() || events.iter().zip(first..Seq::MAX).any(|(event, seq)| event.seq != seq) {
            return Err(Fault::Misplaced { name: name.into(), first });
        }
        Ok(Self { writer, checkpoint, cosigned, content: [calls, output], events, first })
    }

    pub fn end(&self) -> Seq {
        self.first.saturating_add(self.events.len() as u64)
    }

    /// A header holds the digest of a salted body, so two logs that agree in one have not parted before it.
    pub fn is_part_of(&self, log: &Reader) -> Result<bool, LogError> {
        let Some(last) = self.events.last() else { return Ok(false) };
        Ok(last.seq < log.end()? && Header::decode(last.header_bytes()) == Ok(log.header(last.seq)?))
    }
}

/// The events in an object under `calls/` or `output/`. None unless it is the one that its segment names.
pub(super) fn parse_content(bytes: &[u8], told: Content) -> Option<Vec<StoredEvent>> {
    events_in(Records::new(bytes.strip_prefix(CONTENT_LINE).filter(|_| blake3::hash(bytes) == told.hash.0)?))
}

fn events_in(mut records: Records<&[u8]>) -> Option<Vec<StoredEvent>> {
    let mut events = Vec::new();
    while let Some(piece) = records.next_piece().ok()? {
        let Piece::Event { event, chosen: true } = piece else { return None };
        events.push(event);
    }
    Some(events)
}
