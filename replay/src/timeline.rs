//! One call's events other than its output, read from the log.

use sshledger_events::{
    Actor, Approved, Body, Decided, EventError, FileFacts, Finished, Header, Kind, LogError, Queued, Reader, Request,
    Seq, StopRequested, Time,
};
use sshledger_projections::Call;

#[derive(Clone, Debug)]
pub struct Timeline {
    pub request: Request,
    /// What followed the request, oldest first.
    pub events: Vec<(Header, Body)>,
}

impl Timeline {
    /// None for a call that was erased.
    pub fn of(reader: &Reader, call: &Call, steps: &[Seq]) -> Result<Option<Self>, LogError> {
        (!call.erased).then(|| Self::read(reader, steps)).transpose()
    }

    /// For a call that is known not to be erased, as an open one is.
    pub fn read(reader: &Reader, steps: &[Seq]) -> Result<Self, LogError> {
        let mut events = steps.iter().map(|seq| reader.event(*seq));
        match events.next().transpose()? {
            Some((_, Body::Requested(request))) => Ok(Self { request, events: events.collect::<Result<_, _>>()? }),
            other => {
                Err(LogError::Event { seq: other.map_or(0, |(header, _)| header.seq), cause: EventError::Missing })
            }
        }
    }

    /// The latest decision by the rules.
    pub fn decided(&self) -> Option<&Decided> {
        self.latest(|_, body| if let Body::Decided(decided) = body { Some(decided) } else { None })
    }

    pub fn file_facts(&self) -> Option<&FileFacts> {
        self.decided()?.file.as_ref()
    }

    /// How it waits, if its latest decision made it.
    pub fn queued(&self) -> Option<&Queued> {
        self.decided()?.queued.as_ref()
    }

    /// The reason or purpose, whether it came with the request or later.
    pub fn reason(&self) -> Option<&String> {
        let stated = self.latest(|_, body| if let Body::PurposeStated(stated) = body { Some(stated) } else { None });
        stated.map(|stated| &stated.purpose).or(self.request.context.reason.as_ref())
    }

    /// None also once it has lapsed.
    pub fn approval(&self) -> Option<&Approved> {
        self.latest(|_, body| match body {
            Body::Approved(approved) => Some(Some(approved)),
            Body::ApprovalLapsed(_) => Some(None),
            _ => None,
        })?
    }

    /// The person who approved or denied it.
    pub fn reviewer(&self) -> Option<&Actor> {
        let denier = self.latest(|_, body| if let Body::Denied(denied) = body { Some(&denied.by) } else { None });
        denier.or(self.approval().map(|approved| &approved.by))
    }

    /// Its denial, or else its approval unless that has lapsed.
    pub fn review(&self) -> Option<&(Header, Body)> {
        let last = |kind| self.events.iter().rfind(|(header, _)| header.kind == kind);
        last(Kind::Denied).or(self.approval().and(last(Kind::Approved)))
    }

    /// The first of two approvers. An approval that lapsed is replaced by the next.
    pub fn first_approver(&self) -> Option<&String> {
        self.latest(|_, body| match body {
            Body::Endorsed(first) => Some(Some(&first.person)),
            Body::ApprovalLapsed(lapsed) => Some(lapsed.first_approver.as_ref()),
            _ => None,
        })?
    }

    pub fn stop_requested(&self) -> Option<&StopRequested> {
        self.latest(|_, body| if let Body::StopRequested(cause) = body { Some(cause) } else { None })
    }

    pub fn dispatched_at(&self) -> Option<Time> {
        self.latest(|header, body| matches!(body, Body::Dispatched(_)).then_some(header.time))
    }

    /// Where the SSH login that carried it is recorded.
    pub fn login(&self) -> Option<Seq> {
        self.latest(|_, body| if let Body::Started(started) = body { Some(started.login) } else { None })
    }

    pub fn finished(&self) -> Option<&Finished> {
        self.latest(|_, body| match body {
            Body::Finished(finished) | Body::Interrupted(finished) => Some(finished),
            _ => None,
        })
    }

    fn latest<'a, T>(&'a self, pick: impl Fn(&'a Header, &'a Body) -> Option<T>) -> Option<T> {
        self.events.iter().rev().find_map(|(header, body)| pick(header, body))
    }
}
