//! The requests that every door sends, and the one place where they are let in.

macro_rules! request_type {
    ($name:ident) => { pub struct $name; };
    ($name:ident($($type:ty),*)) => { pub struct $name($(pub $type),*); };
    ($name:ident { $($field:ident: $type:ty),* }) => { pub struct $name { $(pub $field: $type),* } };
}

mod access;
pub mod inquiries;
mod operation;
mod refusal;
mod streaming;

use std::io;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use sshledger_ledger::blocking;
use sshledger_replay::query::{Rows, reconcile::reconcile};
use tokio::{runtime::Handle, sync::Semaphore};

use self::refusal::Attempt;
pub use self::{operation::*, streaming::stream};
use crate::{
    inquiry::{Inquiry, InquiryError},
    operator::{Operator, OperatorError, OversightError},
};

/// Each holds one of the threads that calls need for reading the log.
static INQUIRIES: Semaphore = Semaphore::const_new(8);

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Operate(Box<Operation>),
    Inquire(Box<Inquiry>),
}

/// A request whose answer is rows of this type.
pub trait Answers<Row> {
    fn into_request(self) -> Request;
}

/// For a door in this process.
pub async fn list<T: DeserializeOwned + Send + 'static>(
    operator: Operator,
    request: Request,
) -> Result<Vec<T>, InquiryError> {
    let attempt = Attempt::of(&request);
    if let Request::Operate(operation) = request {
        // Not on a blocking thread: it may need one itself, and enough such requests would wait for each other.
        let rows = operate(&operator, *operation).await.inspect_err(|error| attempt.failed(&operator, error))?;
        let rows = rows.into_iter().map(serde_json::from_value);
        return Ok(rows.collect::<Result<_, _>>().map_err(io::Error::from)?);
    }
    let turn = INQUIRIES.acquire().await.map_err(io::Error::other)?;
    blocking(move || {
        let _turn = turn;
        let mut rows = Vec::new();
        let keep = |row| {
            rows.push(row);
            Ok(())
        };
        answer_with(&operator, request, keep).map(|()| rows)
    })
    .await
}

/// Blocks.
fn answer_with<T: DeserializeOwned>(
    operator: &Operator,
    request: Request,
    take: impl FnMut(T) -> io::Result<()>,
) -> Result<(), InquiryError> {
    Rows::into_each(take, |rows| answer(operator, &Handle::current(), request, rows))
}

/// Nothing gets past without its permission, and a refusal is recorded.
pub fn answer(operator: &Operator, runtime: &Handle, request: Request, rows: &mut Rows) -> Result<(), InquiryError> {
    let attempt = Attempt::of(&request);
    let answered = match request {
        Request::Operate(operation) => runtime
            .block_on(operate(operator, *operation))
            .and_then(|answer| Ok(answer.iter().try_for_each(|row| rows.send(row))?)),
        Request::Inquire(inquiry) => inquire(operator, runtime, *inquiry, rows),
    };
    answered.inspect_err(|error| attempt.failed(operator, error))
}

/// One that turns out to take a second admin is kept as a proposal.
async fn operate(operator: &Operator, operation: Operation) -> Result<Vec<Value>, InquiryError> {
    operator.require(operation.permission())?;
    let kept =
        operator.needs_second_admin().then(|| serde_json::to_value(&operation)).transpose().map_err(io::Error::from)?;
    match (operation.carry_out(operator).await, kept) {
        (Err(OperatorError::NeedsSecondAdmin(changes)), Some(request)) => {
            Err(OperatorError::from(OversightError::Proposed(operator.propose(changes, &request).await?)).into())
        }
        (outcome, _) => Ok(outcome?),
    }
}

fn inquire(operator: &Operator, runtime: &Handle, mut inquiry: Inquiry, rows: &mut Rows) -> Result<(), InquiryError> {
    operator.require(inquiry.permission())?;
    let ledger = &*operator.gateway().ledger;
    inquiry.confine(operator, ledger)?;
    match inquiry.output_read(ledger)? {
        Some((command, Some(call))) if matches!(inquiry, Inquiry::Stretch { .. }) => {
            runtime.block_on(operator.note_output_watched(command, call))?;
        }
        Some((command, call)) => runtime.block_on(operator.note_output_read(command, call))?,
        None => {}
    }
    let Inquiry::Reconcile { connection, logins } = inquiry else { return inquiry.answer(ledger, rows) };
    let found = reconcile(ledger, &connection, logins, rows)?;
    operator.record_reconciliation(runtime, &found)?;
    Ok(rows.send(&found)?)
}
