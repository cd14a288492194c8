//! The command line's end.

use std::{
    io,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, Instant},
};

use serde::de::DeserializeOwned;
use sshledger_admin::{
    inquiry::{Examination, InquiryError},
    operator::{Operator, OperatorError},
    requests::{Answers, Operation, Request},
};
use sshledger_events::Log;
use sshledger_identity::IdentityError;
use sshledger_ledger::{Access, Home, HomeError, OpenError, Secret};
use sshledger_replay::{
    StoppedHome,
    query::{NOTE, PROGRESS, QueryError, ROW, Rows},
};

use super::{CODE, CONSENT, END, FAILURE, HomeSignIn, Message, PASSWORD, Remote, progress::Progress, server};

/// How long a gateway may take to start or stop, or another command to finish.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum DoorError {
    #[error(transparent)]
    Home(#[from] HomeError),
    #[error("another sshledger process has had the home {} for 30 s without answering. Wait for it, or end it", .0.display())]
    Busy(PathBuf),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Refused(InquiryError),
    #[error("{0}")]
    RefusedByGateway(String),
    #[error(
        "this gateway asks for a person's password before a change. Type it at the prompt, or pipe it to standard input"
    )]
    PasswordRequired,
    #[error("this needs the code from your authenticator app")]
    CodeRequired,
    #[error("{0} Nothing was changed. To go ahead, add --yes")]
    NeedsConsent(String),
    #[error("cannot reach {url}{}", advice(cause))]
    Unreachable {
        url: String,
        #[source]
        cause: reqwest::Error,
    },
    #[error("your sign-in has ended. Run `sshledger login {0}`, or `sshledger logout` to use this machine's gateway")]
    SignedOut(String),
    #[error("the saved sign-in cannot be read. Run `sshledger logout`, and log in again")]
    LoginUnreadable,
    #[error("the gateway stopped before it had answered. Check whether the command took effect")]
    CutOff,
    #[error("a bundle or an archive can only be examined. Leave out --from to run this command on the home")]
    NotForBundles,
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn advice(cause: &reqwest::Error) -> &'static str {
    let is_unknown = format!("{cause:?}").contains("UnknownIssuer");
    if is_unknown { " (name its certificate authority with `login --ca-cert`)" } else { "" }
}

impl From<InquiryError> for DoorError {
    fn from(error: InquiryError) -> Self {
        match error {
            InquiryError::Query(QueryError::Output(error)) => Self::Io(error),
            InquiryError::Operator(OperatorError::Identity(IdentityError::PasswordRequired)) => Self::PasswordRequired,
            InquiryError::Operator(OperatorError::Identity(IdentityError::CodeRequired)) => Self::CodeRequired,
            InquiryError::Operator(OperatorError::NeedsConsent(what)) => Self::NeedsConsent(what),
            error => Self::Refused(error),
        }
    }
}

#[derive(Clone)]
pub struct Door {
    pub home: PathBuf,
    pub secret_key_file: Option<PathBuf>,
    /// A bundle or an archive, which is examined in place of the home.
    pub bundle: Option<PathBuf>,
    /// Whom to act as, in place of the home's owner.
    pub person: Option<String>,
    pub ask_password: fn(&str) -> Option<Secret>,
    /// Asked for once, however many requests a command makes.
    pub identity: OnceLock<HomeSignIn>,
    pub examination: Examination,
}

impl Door {
    /// The one row of an answer.
    pub fn ask<T: DeserializeOwned>(&self, request: impl Answers<T>) -> Result<T, DoorError> {
        self.list(request)?.pop().ok_or(DoorError::CutOff)
    }

    pub fn list<T: DeserializeOwned>(&self, request: impl Answers<T>) -> Result<Vec<T>, DoorError> {
        let mut rows = Vec::new();
        self.stream(request, |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    pub fn stream<T: DeserializeOwned>(
        &self,
        request: impl Answers<T>,
        mut visit: impl FnMut(T) -> io::Result<()>,
    ) -> Result<(), DoorError> {
        self.lines(request, |json| visit(serde_json::from_slice(json)?))
    }

    /// The rows as they came.
    pub fn lines<T>(
        &self,
        request: impl Answers<T>,
        mut visit: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), DoorError> {
        let request = request.into_request();
        let mut progress = Progress::default();
        let mut take_line = |mark, json: &[u8]| match mark {
            PROGRESS => Ok(serde_json::from_slice(json).map(|(done, all)| progress.show(done, all))?),
            NOTE => progress.aside(|| writeln!(io::stderr(), "{}", serde_json::from_slice::<String>(json)?)),
            _ => progress.aside(|| visit(json)),
        };
        let mut rows = Rows::new(&mut take_line);
        if let Some(bundle) = &self.bundle {
            let Request::Inquire(inquiry) = request else { return Err(DoorError::NotForBundles) };
            return Ok(inquiry.answer_from_copy(bundle, &self.examination, &mut rows)?);
        }
        let mut message = Message { request, identity: None };
        if let Some(remote) = Remote::of(&self.home)? {
            return remote.relay(&message, &mut rows);
        }
        if self.person.is_none() {
            match self.send(&message, &mut rows) {
                Err(DoorError::PasswordRequired) => {}
                outcome => return outcome,
            }
        }
        message.identity = Some(self.identity()?);
        self.send(&message, &mut rows)
    }

    fn identity(&self) -> Result<HomeSignIn, DoorError> {
        if let Some(identity) = self.identity.get() {
            return Ok(identity.clone());
        }
        let whose = self.person.as_deref().unwrap_or("the first admin (name another person with --as)");
        let password = (self.ask_password)(&format!("Password of {whose}")).ok_or(DoorError::PasswordRequired)?;
        Ok(self.identity.get_or_init(|| HomeSignIn { name: self.person.clone(), password }).clone())
    }

    fn send(&self, message: &Message, rows: &mut Rows) -> Result<(), DoorError> {
        let (founds, access) = match &message.request {
            Request::Operate(operation) => (operation.founds_a_home(), Access::Write),
            Request::Inquire(_) => (false, Access::Read),
        };
        let home = if founds { Home::existing_or_new(&self.home) } else { Home::existing(&self.home) }?;
        let line = serde_json::to_vec(message).map_err(io::Error::from)?;
        match reach(&home, access)? {
            Some(socket) => relay(&socket, &line, rows),
            None => self.answer_here(home, serde_json::from_slice(&line).map_err(io::Error::from)?, rows),
        }
    }

    pub fn is_remote(&self) -> bool {
        Remote::of(&self.home).is_ok_and(|remote| remote.is_some())
    }

    /// The home answers for itself.
    pub fn gateway_is_down(&self) -> bool {
        let is_silent = |home: Home| UnixStream::connect(home.socket()).is_err();
        self.bundle.is_none() && !self.is_remote() && Home::existing(&self.home).is_ok_and(is_silent)
    }

    /// Takes the home for `serve`. None if a gateway has it.
    pub fn take_home(&self) -> Result<Option<Home>, DoorError> {
        if self.bundle.is_some() {
            return Err(DoorError::NotForBundles);
        }
        let home = Home::existing_or_new(&self.home)?;
        Ok(reach(&home, Access::Write)?.is_none().then_some(home))
    }

    fn answer_here(&self, home: Home, message: Message, rows: &mut Rows) -> Result<(), DoorError> {
        if let Request::Inquire(inquiry) = message.request {
            return Ok(inquiry.answer(&StoppedHome::open(home.path()).map_err(InquiryError::from)?, rows)?);
        }
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let is_new = !Log::exists(home.path());
        let gateway = runtime.block_on(async { crate::open_gateway(home, self.secret_key_file.as_deref()) })?;
        if is_new {
            rows.note(&format!("There was no gateway in {}, so this is a new one.", self.home.display()))?;
        }
        let operator = Operator::new(Arc::clone(&gateway), super::actor(rustix::process::getuid().as_raw()));
        let recovers =
            matches!(&message.request, Request::Operate(operation) if matches!(**operation, Operation::ResetPerson(_)));
        // Without this, `requireSignIn` and a lost password would lock the home for good.
        let operator = if recovers && message.identity.is_none() { operator.in_an_emergency() } else { operator };
        let answered = server::answer_message(operator, runtime.handle(), message, rows);
        gateway.ledger.close().map_err(OpenError::from)?;
        Ok(answered?)
    }
}

/// The socket of the running gateway. Or none, and then the home is locked.
fn reach(home: &Home, access: Access) -> Result<Option<UnixStream>, DoorError> {
    let started = Instant::now();
    while started.elapsed() < LOCK_TIMEOUT {
        if home.try_lock(access)? {
            return Ok(None);
        }
        if let Ok(socket) = UnixStream::connect(home.socket()) {
            return Ok(Some(socket));
        }
        thread::sleep(Duration::from_millis(20));
    }
    Err(DoorError::Busy(home.path().to_owned()))
}

fn relay(mut socket: &UnixStream, message: &[u8], rows: &mut Rows) -> Result<(), DoorError> {
    socket.write_all(&[message, b"\n"].concat()).map_err(|_| DoorError::CutOff)?;
    read_answer(BufReader::with_capacity(super::SOCKET_BUFFER_BYTES, socket), rows)
}

pub(super) fn read_answer(mut answer: impl BufRead, rows: &mut Rows) -> Result<(), DoorError> {
    let mut line = Vec::new();
    loop {
        line.clear();
        answer.read_until(b'\n', &mut line).map_err(|_| DoorError::CutOff)?;
        match &line[..] {
            [mark @ (ROW | PROGRESS | NOTE), json @ .., b'\n'] => rows.line(*mark, json)?,
            [END, b'\n'] => return Ok(()),
            [PASSWORD, b'\n'] => return Err(DoorError::PasswordRequired),
            [CODE, b'\n'] => return Err(DoorError::CodeRequired),
            [CONSENT, what @ .., b'\n'] => {
                return Err(serde_json::from_slice(what).map_or(DoorError::CutOff, DoorError::NeedsConsent));
            }
            [FAILURE, message @ .., b'\n'] => {
                return Err(serde_json::from_slice(message).map_or(DoorError::CutOff, DoorError::RefusedByGateway));
            }
            _ => return Err(DoorError::CutOff),
        }
    }
}
