//! Giving the events of a surveyed log their bodies back.

use std::collections::VecDeque;

use sshledger_events::{EventError, Header, LogError, StoredEvent};

use super::{
    Fault, Holdings, Objects, Part, ReadError, Segment, Survey,
    layout::{content_name, object_name},
    segment::parse_content,
    survey::{Place, batch_size},
};
use crate::{Damage, Progress};

/// Says whose bodies are needed. An object that has none of them is not fetched.
pub(super) type Wanted<'a> = &'a dyn Fn(&Header) -> bool;

/// The signed events, in order. Each body that comes with one matches its header.
pub struct Events<'a> {
    survey: &'a Survey,
    objects: &'a dyn Objects,
    wanted: Wanted<'a>,
    progress: &'a mut dyn FnMut(u64, u64),
    checks_erased: bool,
    left: &'a [Place],
    ready: VecDeque<StoredEvent>,
    pub(super) found: Findings,
}

#[derive(Default)]
pub(super) struct Findings {
    /// The first thing that is wrong with the content.
    pub fault: Option<Fault>,
    /// Events whose body is wanted, and cannot be had.
    pub absent: Vec<Header>,
    pub erased_bodies: u64,
    pub holdings: Holdings,
}

/// What became of one object of content.
enum Held {
    NotFetched,
    /// Its segment names none, since all that it would hold had been erased.
    Nothing,
    Missing(String),
    Altered,
    Bodies(String, VecDeque<StoredEvent>),
}

impl Survey {
    pub fn events<'a>(&'a self, objects: &'a dyn Objects, wanted: Wanted<'a>, progress: Progress<'a>) -> Events<'a> {
        let (left, ready, found) = (&self.spool.places[..], VecDeque::new(), Findings::default());
        Events { survey: self, objects, wanted, progress, checks_erased: false, left, ready, found }
    }
}

impl Iterator for Events<'_> {
    type Item = Result<StoredEvent, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ready.is_empty()
            && let Err(error) = self.fetch_batch()
        {
            return Some(Err(error));
        }
        self.ready.pop_front().map(Ok)
    }
}

impl Events<'_> {
    /// Also fetches the objects that have only erased bodies, to see that they are as they were.
    pub(super) fn checking_erased(self) -> Self {
        Self { checks_erased: true, ..self }
    }

    /// The first thing that was wrong with the content so far, and every event that lacks its body for that.
    pub fn into_losses(self) -> (Option<Fault>, Vec<Header>) {
        (self.found.fault, self.found.absent)
    }

    fn is_hidden(&self, header: &Header) -> bool {
        !self.survey.ignore_erasures && self.survey.erased.contains(header.seq)
    }

    fn fetch_batch(&mut self) -> Result<(), ReadError> {
        let batch;
        (batch, self.left) = self.left.split_at(batch_size(self.left.iter().map(Place::bytes_with_content)));
        let (mut segments, mut names) = (Vec::new(), Vec::new());
        for place in batch {
            let segment = self.survey.spool.read(place)?;
            let headers = segment.events.iter().map(|event| event.header().map_err(LogError::event(event.seq)));
            let headers: Vec<Header> = headers.collect::<Result<_, _>>()?;
            let is_needed = |header: &&Header| (self.wanted)(header) && (self.checks_erased || !self.is_hidden(header));
            let asked = Part::CONTENT.map(|part| headers.iter().filter(is_needed).any(|each| Part::of(each) == part));
            for ((part, told), asked) in Part::CONTENT.into_iter().zip(segment.content).zip(asked) {
                names.extend(told.filter(|_| asked).map(|told| content_name(part, segment.first, told.hash)));
            }
            segments.push((segment, headers, asked));
        }
        let fetched = self.objects.fetch(&names).map_err(ReadError::store)?;
        let mut fetched = names.iter().map(|name| self.objects.full_name(name)).zip(fetched);
        for (segment, headers, asked) in segments {
            let held = [0, 1].map(|part| {
                let Some(told) = segment.content[part].filter(|_| asked[part]) else {
                    return if asked[part] { Held::Nothing } else { Held::NotFetched };
                };
                match fetched.next().unwrap_or_default() {
                    (name, None) => Held::Missing(name),
                    (name, Some(bytes)) => match parse_content(&bytes, told) {
                        Some(bodies) => Held::Bodies(name, bodies.into()),
                        None => {
                            self.found.fault.get_or_insert(Fault::Altered { name, first: segment.first });
                            Held::Altered
                        }
                    },
                }
            });
            let end = self.survey.tail().next;
            (self.progress)(end + segment.first, 2 * end);
            self.found.holdings.expired_objects +=
                held.iter().filter(|held| matches!(held, Held::Missing(_))).count() as u64;
            let joined = self.found.join(self.survey, self.wanted, self.objects, segment, &headers, held);
            self.ready.extend(joined);
        }
        Ok(())
    }
}

impl Findings {
    fn join(
        &mut self,
        survey: &Survey,
        wanted: Wanted<'_>,
        objects: &dyn Objects,
        Segment { events, first, .. }: Segment,
        headers: &[Header],
        [mut calls, mut output]: [Held; 2],
    ) -> Vec<StoredEvent> {
        let join = |(bare, header): (StoredEvent, &Header)| {
            let (seq, held) = match Part::of(header) {
                Part::Log => return bare,
                Part::Calls => (header.seq, &mut calls),
                Part::Output => (header.seq, &mut output),
            };
            let (bare, is_erased) = (bare.without_body(), survey.erased.contains(seq));
            let damaged = |name: &str, cause| Fault::Damaged {
                name: name.into(),
                cause: Box::new(Damage::Log(LogError::Event { seq, cause })),
            };
            let (whole, fault) = match held {
                Held::NotFetched | Held::Altered => (None, None),
                Held::Nothing if is_erased => (None, None),
                Held::Nothing => {
                    (None, Some(damaged(&objects.full_name(&object_name(first)), EventError::BodyMissing)))
                }
                Held::Missing(name) => (None, (!is_erased).then(|| Fault::ContentMissing { name: name.clone(), seq })),
                Held::Bodies(name, bodies) => match bodies.pop_front_if(|whole| whole.seq == seq) {
                    None => (None, (!is_erased).then(|| damaged(name, EventError::BodyMissing))),
                    Some(whole)
                        if whole.header_bytes() == bare.header_bytes() && whole.checked_body(header).is_ok() =>
                    {
                        (Some(whole), None)
                    }
                    Some(_) => (None, Some(damaged(name, EventError::BodyChanged))),
                },
            };
            self.fault = self.fault.take().or(fault);
            self.erased_bodies += u64::from(is_erased);
            self.holdings.erased_but_held += u64::from(is_erased && whole.is_some());
            if (is_erased && !survey.ignore_erasures) || !wanted(header) {
                return bare;
            }
            whole.unwrap_or_else(|| {
                self.absent.push(*header);
                bare
            })
        };
        events.into_iter().zip(headers).map(join).collect()
    }
}
