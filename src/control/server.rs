//! The gateway's end of the control socket. Whoever can open the home is an administrator.

use std::{
    fs::{self, Permissions},
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    os::unix::{fs::PermissionsExt, net::UnixStream},
    sync::Arc,
    time::Duration,
};

use serde::de::DeserializeOwned;
use tokio::{net::UnixListener, runtime::Handle, sync::Semaphore};

use super::{CODE, CONSENT, END, FAILURE, Identity, Message, PASSWORD, ROW, Request, Rows, actor};
use crate::{
    forensics::{Inquiry, InquiryError},
    gateway::{
        Gateway, blocking,
        operator::{Operator, OperatorError},
    },
};

pub(super) const REQUEST_BYTES: usize = 16 << 20;
const NOT_UNDERSTOOD: &str = "the running gateway does not understand this command. Restart it from this release";
pub(super) const REQUEST_PATIENCE: Duration = Duration::from_secs(30);
/// Each has a thread, since it reads the disk and may feed a slow pipe. Further ones wait to be accepted.
const REQUESTS_AT_ONCE: usize = 128;
/// Each holds one of the threads that calls need for reading the log.
static INQUIRIES: Semaphore = Semaphore::const_new(8);

/// Binds the socket, and gives the future that answers on it. The caller holds the home's lock.
pub fn serve(gateway: Arc<Gateway>) -> io::Result<impl Future<Output = ()>> {
    let path = gateway.home().socket();
    // One that is there was left by a gateway that was killed.
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    let slots = Arc::new(Semaphore::new(REQUESTS_AT_ONCE));
    Ok(async move {
        while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
            let accepted = listener.accept().await.and_then(|(stream, _)| {
                let (uid, stream) = (stream.peer_cred()?.uid(), stream.into_std()?);
                let (gateway, runtime) = (Arc::clone(&gateway), Handle::current());
                std::thread::Builder::new().name("control".into()).spawn(move || {
                    // A command that went away needs no answer.
                    let _ = converse(&gateway, &runtime, uid, &stream);
                    drop(slot);
                })
            });
            if let Err(error) = accepted {
                tracing::warn!("cannot take a command on the control socket: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    })
}

fn converse(gateway: &Arc<Gateway>, runtime: &Handle, uid: u32, stream: &UnixStream) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(REQUEST_PATIENCE))?;
    let mut line = Vec::new();
    BufReader::new(stream.take(REQUEST_BYTES as u64)).read_until(b'\n', &mut line)?;
    respond(Operator::new(Arc::clone(gateway), actor(uid)), runtime, &line, stream)
}

pub(super) fn respond(operator: Operator, runtime: &Handle, message: &[u8], out: impl Write) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(super::SOCKET_BUFFER_BYTES, out);
    let mut write_line = |mark: u8, json: &[u8]| {
        [&[mark], json, b"\n"].iter().try_for_each(|part| out.write_all(part))?;
        if mark == ROW { Ok(()) } else { out.flush() }
    };
    let outcome = serde_json::from_slice(message)
        .map(|message| answer_message(operator, runtime, message, &mut Rows::new(&mut write_line)));
    match outcome {
        Ok(Ok(())) => write_line(END, b""),
        Ok(Err(InquiryError::Operator(OperatorError::PasswordRequired))) => write_line(PASSWORD, b""),
        Ok(Err(InquiryError::Operator(OperatorError::CodeRequired))) => write_line(CODE, b""),
        Ok(Err(InquiryError::Operator(OperatorError::NeedsConsent(what)))) => {
            write_line(CONSENT, &serde_json::to_vec(&what)?)
        }
        Ok(Err(error)) => write_line(FAILURE, &serde_json::to_vec(&error.to_string())?),
        // The parser's own message could quote a secret.
        Err(_) => write_line(FAILURE, &serde_json::to_vec(NOT_UNDERSTOOD)?),
    }
}

pub(super) fn answer_message(
    operator: Operator,
    runtime: &Handle,
    Message { request, identity }: Message,
    rows: &mut Rows,
) -> Result<(), InquiryError> {
    let operator = match identity {
        Some(Identity { name, password }) => runtime.block_on(operator.identify(name, password))?,
        None if request.only_stops() => operator.in_an_emergency(),
        None => operator,
    };
    answer(&operator, runtime, request, rows)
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
pub(super) fn answer_with<T: DeserializeOwned>(
    operator: &Operator,
    request: Request,
    take: impl FnMut(T) -> io::Result<()>,
) -> Result<(), InquiryError> {
    Rows::into_each(take, |rows| answer(operator, &Handle::current(), request, rows))
}

/// Nothing gets past without its permission.
fn answer(operator: &Operator, runtime: &Handle, request: Request, rows: &mut Rows) -> Result<(), InquiryError> {
    operator.require(request.permission())?;
    let gateway = operator.gateway();
    match request {
        Request::Operate(operation) => {
            Ok(runtime.block_on(operation.carry_out(operator))?.iter().try_for_each(|row| rows.send(row))?)
        }
        Request::Inquire(mut inquiry) => {
            inquiry.confine(operator, gateway.ledger())?;
            match inquiry.output_read(gateway.ledger())? {
                Some((command, Some(call))) if matches!(*inquiry, Inquiry::Stretch { .. }) => {
                    runtime.block_on(operator.note_output_watched(command, call))?;
                }
                Some((command, call)) => runtime.block_on(operator.note_output_read(command, call))?,
                None => {}
            }
            inquiry.answer(gateway.ledger(), rows)
        }
    }
}
