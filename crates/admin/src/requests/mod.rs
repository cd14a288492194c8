//! The requests that every door sends, and the one place where they are let in.

macro_rules! request_type {
    ($name:ident) => { pub struct $name; };
    ($name:ident($($type:ty),*)) => { pub struct $name($(pub $type),*); };
    ($name:ident { $($field:ident: $type:ty),* }) => { pub struct $name { $(pub $field: $type),* } };
}

mod access;
pub mod inquiries;
mod operation;
mod streaming;

use std::io;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sshledger_ledger::blocking;
use sshledger_replay::query::Rows;
use tokio::{runtime::Handle, sync::Semaphore};

pub use self::{operation::*, streaming::stream};
use crate::{
    inquiry::{Inquiry, InquiryError},
    operator::Operator,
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
    if let Request::Operate(operation) = request {
        // Not on a blocking thread: it may need one itself, and enough such requests would wait for each other.
        operator.require(operation.permission())?;
        let rows = operation.carry_out(&operator).await?.into_iter().map(serde_json::from_value);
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

/// Nothing gets past without its permission.
pub fn answer(operator: &Operator, runtime: &Handle, request: Request, rows: &mut Rows) -> Result<(), InquiryError> {
    operator.require(request.permission())?;
    let gateway = operator.gateway();
    match request {
        Request::Operate(operation) => {
            Ok(runtime.block_on(operation.carry_out(operator))?.iter().try_for_each(|row| rows.send(row))?)
        }
        Request::Inquire(mut inquiry) => {
            inquiry.confine(operator, &*gateway.ledger)?;
            match inquiry.output_read(&*gateway.ledger)? {
                Some((command, Some(call))) if matches!(*inquiry, Inquiry::Stretch { .. }) => {
                    runtime.block_on(operator.note_output_watched(command, call))?;
                }
                Some((command, call)) => runtime.block_on(operator.note_output_read(command, call))?,
                None => {}
            }
            inquiry.answer(&*gateway.ledger, rows)
        }
    }
}
