//! One answer from several logs: by time where its rows have one, and else log after log.

use std::{
    collections::{HashMap, hash_map::Entry},
    io,
    sync::{mpsc, mpsc::Receiver},
    thread,
};

use serde_json::Value;
use sshledger_replay::{archive::ArchivedLog, query::Rows};

use crate::inquiry::{Inquiry, InquiryError};

/// How far a log may be ahead of the one that is printed.
const ROWS_AHEAD: usize = 64;

struct Order {
    /// Where in a row the object is that has its time and its gateway.
    place: &'static str,
    time: &'static str,
    newest_first: bool,
    limit: Option<usize>,
}

struct Source<'a> {
    log: &'a ArchivedLog,
    rows: Receiver<Result<Value, InquiryError>>,
    next: Option<Value>,
}

pub(super) fn answer(inquiry: &Inquiry, logs: &[ArchivedLog], rows: &mut Rows) -> Result<(), InquiryError> {
    // An inquiry is a message, and each log is sent its own.
    let message = serde_json::to_value(inquiry).map_err(io::Error::from)?;
    let again = || serde_json::from_value::<Inquiry>(message.clone()).map_err(io::Error::from);
    let (place, time, newest_first, limit) = match inquiry {
        Inquiry::History(filter) => ("", "requestedAt", true, filter.limit),
        Inquiry::Jobs { limit, .. } => ("", "startedAt", true, *limit),
        Inquiry::Simulate { .. } => ("/Changed", "requestedAt", true, None),
        Inquiry::Changes { .. } => ("/Call", "requestedAt", false, None),
        Inquiry::Grep(_) => ("/Match", "requestedAt", false, None),
        Inquiry::Events => ("", "time", false, None),
        _ => return logs.iter().try_for_each(|log| again()?.answer(log, rows)),
    };
    thread::scope(|scope| {
        let mut sources = Vec::new();
        for log in logs {
            let (inquiry, (sender, received)) = (again()?, mpsc::sync_channel(ROWS_AHEAD));
            thread::Builder::new().spawn_scoped(scope, move || {
                let send = |row| sender.send(Ok(row)).map_err(|_| io::ErrorKind::BrokenPipe.into());
                // If no one takes the error, the merge has ended first.
                let _ = Rows::into_each(send, |rows| inquiry.answer(log, rows))
                    .map_err(|error| sender.send(Err(error)).is_ok());
            })?;
            sources.push(Source { log, rows: received, next: None });
        }
        Order { place, time, newest_first, limit }.merge(sources, rows)
    })
}

impl Order {
    fn merge(&self, mut sources: Vec<Source>, rows: &Rows) -> Result<(), InquiryError> {
        let has_generations =
            sources.iter().any(|source| source.log.name.as_ref().is_some_and(|name| name.generation > 1));
        let (mut wanted, mut moment, mut told) = (self.limit.unwrap_or(usize::MAX), String::new(), HashMap::new());
        while wanted > 0 {
            for source in &mut sources {
                while source.next.is_none()
                    && let Ok(row) = source.rows.recv()
                {
                    match row? {
                        row if self.time_of(&row).is_some() => source.next = Some(row),
                        summary => rows.send(&summary)?,
                    }
                }
            }
            // Of equals this is the first, which is the newest generation.
            let ready = sources
                .iter()
                .enumerate()
                .filter_map(|(index, each)| Some((index, self.time_of(each.next.as_ref()?)?)));
            let first =
                ready.min_by(|(_, one), (_, other)| if self.newest_first { other.cmp(one) } else { one.cmp(other) });
            let Some((index, time)) = first else { break };
            if time != moment {
                (moment, told) = (time.to_owned(), HashMap::new());
            }
            let Some(row) = sources[index].next.take() else { break };
            // What two generations of a gateway have alike is told once.
            if has_generations {
                match told.entry(self.fingerprint(&row)) {
                    Entry::Occupied(teller) if *teller.get() != index => continue,
                    entry => entry.or_insert(index),
                };
            }
            rows.send(&row)?;
            wanted -= 1;
        }
        Ok(())
    }

    /// Times are written with all their digits, so they sort as text.
    fn time_of<'a>(&self, row: &'a Value) -> Option<&'a str> {
        row.pointer(self.place)?.get(self.time)?.as_str()
    }

    fn fingerprint(&self, row: &Value) -> blake3::Hash {
        let fields = row.pointer(self.place).and_then(Value::as_object).into_iter().flatten();
        let fields: Vec<_> = fields.filter(|(name, _)| *name != "gateway").collect();
        blake3::hash(&serde_json::to_vec(&fields).unwrap_or_default())
    }
}
