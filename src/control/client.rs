//! The command line's end.

use std::{
    io,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use sshledger_admin::{
    inquiry::{Examination, InquiryError},
    operator::OperatorError,
    requests::{Answers, Operation, Request},
};
use sshledger_events::Log;
use sshledger_identity::IdentityError;
use sshledger_ledger::{Access, Home, HomeError, OpenError, Secret, StoreKey};
use sshledger_replay::{
    StoppedHome,
    query::{NOTE, PROGRESS, QueryError, ROW, Rows},
};

use super::{
    CODE, CONSENT, END, FAILURE, HomeSignIn, PASSWORD, Prompts, Remote, SOCKET_BUFFER_BYTES, UNPROVEN, channel,
    channel::{Challenge, Frames, Hello},
    progress::Progress,
    server, stops,
};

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
        "this gateway asks for a person's password before a change, and to open its home. Type it at the prompt, or pipe it to standard input"
    )]
    PasswordRequired,
    #[error("{0}")]
    WrongPassword(String),
    #[error("no password was read, because another process is tracing this one and would see it")]
    Traced,
    #[error("the gateway is running. Stop it first")]
    Running,
    #[error(
        "a new home needs a way to protect its secrets. Run this at a terminal, where it asks for a password; or, for a service with an OS user of its own, give --secret-key-file FILE"
    )]
    Unprotected,
    #[error(
        "The gateway is stopped and its home is locked. This is carried out when the home is next opened, before anything runs. Jobs on hosts go on until then; to reach them now, repeat this with --as and an admin's name."
    )]
    Queued,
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

impl From<OperatorError> for DoorError {
    fn from(error: OperatorError) -> Self {
        InquiryError::from(error).into()
    }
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
    pub prompts: Prompts,
    /// Asked for once, however many requests a command makes.
    pub identity: Arc<Mutex<Option<HomeSignIn>>>,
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
        if let Some(remote) = Remote::of(&self.home)? {
            return remote.relay(&request, &mut rows);
        }
        // What needs the password may hold a secret, and is not sent in clear first.
        let signs_in = self.person.is_some() || (StoreKey::is_locked(&self.home) && request.needs_password());
        let outcome = match self.send(&request, signs_in, &mut rows) {
            Err(DoorError::PasswordRequired) if !signs_in && !StoreKey::is_locked(&self.home) => {
                self.send(&request, true, &mut rows)
            }
            outcome => outcome,
        };
        if let Err(DoorError::WrongPassword(_)) = outcome {
            self.identity.lock().take();
        }
        outcome
    }

    /// Whether a change is sure to ask for a password.
    pub fn asks_password(&self) -> bool {
        !self.is_remote() && (self.person.is_some() || StoreKey::is_locked(&self.home))
    }

    pub fn take_password(&self, password: Secret) -> HomeSignIn {
        self.identity.lock().insert(HomeSignIn { name: self.person.clone(), password }).clone()
    }

    pub(super) fn identity(&self) -> Result<HomeSignIn, DoorError> {
        if let Some(identity) = self.identity.lock().clone() {
            return Ok(identity);
        }
        let whose = self.person.as_deref().unwrap_or("the first admin (name another person with --as)");
        Ok(self.take_password((self.prompts.password)(&format!("Password of {whose}"))?))
    }

    fn send(&self, request: &Request, signs_in: bool, rows: &mut Rows) -> Result<(), DoorError> {
        let (founds, access) = match request {
            Request::Operate(operation) => (operation.founds_a_home(), Access::Write),
            Request::Inquire(_) => (false, Access::Read),
        };
        let home = if founds { Home::existing_or_new(&self.home) } else { Home::existing(&self.home) }?;
        let line = serde_json::to_vec(request).map_err(io::Error::from)?;
        // Before the home is locked or the socket waits, since a person takes their time.
        let identity = signs_in.then(|| self.identity()).transpose()?;
        match (reach(&home, access)?, identity) {
            (Some(socket), None) => relay(&socket, &line, rows),
            (Some(socket), Some(identity)) => relay_as(identity, &socket, &line, rows),
            (None, identity) => {
                self.answer_here(home, serde_json::from_slice(&line).map_err(io::Error::from)?, identity, rows)
            }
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

    fn answer_here(
        &self,
        home: Home,
        request: Request,
        identity: Option<HomeSignIn>,
        rows: &mut Rows,
    ) -> Result<(), DoorError> {
        if let Request::Inquire(inquiry) = request {
            return Ok(inquiry.answer(&StoppedHome::open(home.path()).map_err(InquiryError::from)?, rows)?);
        }
        if request.only_stops() && self.needs_unlocking() && self.identity.lock().is_none() {
            return stops::keep(&home, &request).and(Err(DoorError::Queued));
        }
        let runtime = super::opening::runtime()?;
        let is_new = !Log::exists(home.path());
        let (operator, opened_by) = runtime.block_on(self.open(home))?;
        let gateway = Arc::clone(operator.gateway());
        gateway.ledger.check_skipped_events_now()?;
        let answer = || {
            if is_new {
                rows.note(&format!("There was no gateway in {}, so this is a new one.", self.home.display()))?;
            }
            let recovers =
                matches!(&request, Request::Operate(operation) if matches!(**operation, Operation::ResetPerson(_)));
            let operator = match opened_by.or(identity) {
                Some(HomeSignIn { name, password }) => runtime.block_on(operator.identify(name, password))?,
                // Without this, `requireSignIn` and a lost password would lock the home for good.
                None if recovers => operator.in_an_emergency(),
                None => operator,
            };
            Ok(server::answer_request(operator, runtime.handle(), request, rows)?)
        };
        let answered = answer();
        gateway.ledger.close().map_err(OpenError::from)?;
        answered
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

fn relay(mut socket: &UnixStream, request: &[u8], rows: &mut Rows) -> Result<(), DoorError> {
    socket.write_all(&[request, b"\n"].concat()).map_err(|_| DoorError::CutOff)?;
    read_answer(BufReader::with_capacity(SOCKET_BUFFER_BYTES, socket), rows)
}

fn relay_as(person: HomeSignIn, socket: &UnixStream, request: &[u8], rows: &mut Rows) -> Result<(), DoorError> {
    let (hello, mut reader) = (Hello { name: person.name, nonce: rand::random() }, BufReader::new(socket));
    let mut greet = || {
        channel::send(socket, &hello)?;
        let challenge: Challenge = channel::receive(&mut reader)?;
        let hash = challenge.parameters.hash(&person.password).ok_or(io::ErrorKind::InvalidData)?;
        let ([request_key, answer_key], mut verdict) = (channel::keys(&hash, &hello, &challenge), Vec::new());
        Frames::new(socket, request_key).write_frame(request)?;
        reader.read_until(b'\n', &mut verdict)?;
        io::Result::Ok((verdict, answer_key))
    };
    let (verdict, key) = greet().map_err(|_| DoorError::CutOff)?;
    match &verdict[..] {
        [END, b'\n'] => read_answer(BufReader::new(Frames::new(reader, key)), rows),
        [UNPROVEN, why @ .., b'\n'] => {
            Err(serde_json::from_slice(why).map_or(DoorError::CutOff, DoorError::WrongPassword))
        }
        _ => Err(DoorError::CutOff),
    }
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
