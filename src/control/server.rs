//! The gateway's end of the control socket. Whoever can open the home is an administrator, unless it asks for passwords.

use std::{
    fs,
    fs::Permissions,
    io,
    io::{BufRead, BufReader, BufWriter, Read, Write},
    os::unix::{fs::PermissionsExt, net::UnixStream},
    sync::Arc,
    time::Duration,
};

use sshledger_admin::{
    Gateway,
    inquiry::InquiryError,
    operator::{Operator, OperatorError},
    requests::{Request, answer},
};
use sshledger_identity::IdentityError;
use sshledger_replay::query::{ROW, Rows};
use tokio::{net::UnixListener, runtime::Handle, sync::Semaphore};

use super::{
    CODE, CONSENT, END, FAILURE, PASSWORD, UNPROVEN, actor, channel,
    channel::{Challenge, Frames, Hello},
};

pub(super) const REQUEST_BYTES: usize = 16 << 20;
const NOT_UNDERSTOOD: &str = "the running gateway does not understand this command. Restart it from this release";
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Each has a thread, since it reads the disk and may feed a slow pipe. Further ones wait to be accepted.
const REQUESTS_AT_ONCE: usize = 128;

/// Binds the socket, and gives the future that answers on it. The caller holds the home's lock.
pub fn serve(gateway: Arc<Gateway>) -> io::Result<impl Future<Output = ()>> {
    let path = gateway.ledger.home.socket();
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
    stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    let (operator, mut reader) = (Operator::new(Arc::clone(gateway), actor(uid)), BufReader::new(stream));
    if reader.fill_buf()?.first() == Some(&PASSWORD) {
        return converse_with_a_person(operator, runtime, reader, stream);
    }
    let mut line = Vec::new();
    reader.take(REQUEST_BYTES as u64).read_until(b'\n', &mut line)?;
    respond(operator, runtime, &line, stream)
}

fn converse_with_a_person(
    operator: Operator,
    runtime: &Handle,
    mut reader: impl BufRead,
    mut stream: &UnixStream,
) -> io::Result<()> {
    let hello: Hello = channel::receive(&mut reader)?;
    let parameters = operator.hash_parameters(hello.name.as_deref()).map_err(io::Error::other)?;
    let challenge = Challenge { parameters, nonce: rand::random() };
    channel::send(stream, &challenge)?;
    let (frame, mut opened) = (channel::read_frame(&mut reader)?, None);
    let identified = runtime.block_on(operator.identify_by(hello.name.clone(), |hash| {
        let [request_key, answer_key] = channel::keys(hash, &hello, &challenge);
        opened = channel::open_request(&request_key, &frame).map(|request| (request, answer_key));
        opened.is_some()
    }));
    match (identified, opened) {
        (Ok(operator), Some((request, key))) => {
            stream.write_all(&[END, b'\n'])?;
            respond(operator, runtime, &request, Frames::new(stream, key))
        }
        (identified, _) => {
            let why = serde_json::to_vec(&identified.err().map(|error| error.to_string()).unwrap_or_default())?;
            stream.write_all(&[&[UNPROVEN][..], &why, b"\n"].concat())
        }
    }
}

pub(super) fn respond(operator: Operator, runtime: &Handle, request: &[u8], out: impl Write) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(super::SOCKET_BUFFER_BYTES, out);
    let mut write_line = |mark: u8, json: &[u8]| {
        [&[mark], json, b"\n"].iter().try_for_each(|part| out.write_all(part))?;
        if mark == ROW { Ok(()) } else { out.flush() }
    };
    let outcome = serde_json::from_slice(request)
        .map(|request| answer_request(operator, runtime, request, &mut Rows::new(&mut write_line)));
    match outcome {
        Ok(Ok(())) => write_line(END, b""),
        Ok(Err(InquiryError::Operator(OperatorError::Identity(IdentityError::PasswordRequired)))) => {
            write_line(PASSWORD, b"")
        }
        Ok(Err(InquiryError::Operator(OperatorError::Identity(IdentityError::CodeRequired)))) => write_line(CODE, b""),
        Ok(Err(InquiryError::Operator(OperatorError::NeedsConsent(what)))) => {
            write_line(CONSENT, &serde_json::to_vec(&what)?)
        }
        Ok(Err(error)) => write_line(FAILURE, &serde_json::to_vec(&error.to_string())?),
        // The parser's own message could quote a secret.
        Err(_) => write_line(FAILURE, &serde_json::to_vec(NOT_UNDERSTOOD)?),
    }
}

pub(super) fn answer_request(
    operator: Operator,
    runtime: &Handle,
    request: Request,
    rows: &mut Rows,
) -> Result<(), InquiryError> {
    let operator = if request.only_stops() { operator.in_an_emergency() } else { operator };
    answer(&operator, runtime, request, rows)
}
