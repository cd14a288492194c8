//! Why an operator's action was not carried out.

use sshledger_engine::CallError;
use sshledger_events::{CallId, LogError, ProposalId, Setting};
use sshledger_identity::IdentityError;
use sshledger_ledger::{
    SecretError,
    hosts::{KeyError, TargetError},
};
use sshledger_outlets::ArchiveError;
use sshledger_policy as policy;
use sshledger_policy::PatternError;
use sshledger_replay::query::{LookupError, QueryError};

use super::SigningError;

#[derive(Debug, thiserror::Error)]
pub enum OperatorError {
    // The person must change what they gave.
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("a protected home always asks for the password. `sshledger key unlock FILE` ends its protection")]
    Protected,
    #[error("this home is not protected by a password, so its key is in a file already")]
    NotProtected,
    #[error("only the password of {0} opens this home. Give them a new password, or first give another admin one")]
    OnlyPassword(String),
    #[error(transparent)]
    Open(Box<sshledger_ledger::OpenError>),
    #[error("a pattern to mask cannot be used: {0}")]
    MaskPattern(#[from] sshledger_masking::MaskerError),
    #[error(transparent)]
    NamedSecret(#[from] super::named_secrets::NamedSecretError),
    #[error("the {kind} `{name}` exists already. Choose another name, or change that one")]
    Exists { kind: &'static str, name: String },
    #[error("`{given}` is no valid {what}: it needs {needs}")]
    Invalid { what: &'static str, given: String, needs: &'static str },
    #[error("{setting} must be {range}")]
    OutOfRange { setting: Setting, range: String },
    #[error("the pattern cannot be used: {0}")]
    Pattern(#[from] PatternError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("a certificate goes with a private key. Give the key as well")]
    CertificateWithoutKey,
    #[error("a connection can have {} logins. Give fewer keys", super::MOST_LOGINS)]
    TooManyLogins,
    #[error(transparent)]
    LocalAccess(#[from] super::local_access::LocalAccessError),
    #[error("that holds a stored password, and would stay in the log for good. Leave the password out")]
    StoredPassword,
    #[error(
        "what the call {0} replaced is not kept. That takes a write, an edit or a revert of a readable file of up to 1 MiB, and it is erased with the call's output"
    )]
    NothingKept(CallId),
    #[error("only a running gateway reaches a host for you. Start it with `sshledger serve`")]
    NeedsGateway,
    #[error("`{0}` stands for a person's own calls, and gets no token. Add another agent")]
    AgentWithoutToken(String),
    #[error("`{0}` gets its tokens by OAuth. Connect its client again under the same name, or revoke it")]
    AgentOfAClient(String),
    #[error(
        "your agents need a work session. An admin can let you waive that, with `user edit --may-waive-work-session`"
    )]
    NoWaiver,
    #[error("the password is empty")]
    EmptyPassword,
    #[error("that jump host leads back to this connection, or through more than seven others")]
    JumpLoop,
    #[error("`{jump}` is the jump host of `{user}`. Remove or edit that connection first")]
    JumpInUse { jump: String, user: String },
    #[error(
        "`{connection}` has jobs that may still run ({jobs}), and after this change nothing could end them. Cancel them first, starting with `sshledger job cancel {first}`"
    )]
    HasJobs { connection: String, jobs: usize, first: CallId },
    /// Nothing was changed. The request can be made again with the person's consent.
    #[error("{0}")]
    NeedsConsent(String),
    #[error(
        "the log is damaged, and the running gateway does not hold what is lost: {0}. It now takes no calls. Stop it, and run `sshledger recover` again"
    )]
    BeyondRepair(String),
    #[error(
        "no rule can cover this request, so nothing was approved. Rules cover plain commands that no ask rule holds, and no script, code on standard input, or command in an uncertain directory. Approve it without a rule"
    )]
    NoRuleCovers,
    #[error("only a call of an SSH client or on a terminal is part of a run. Approve it without --run")]
    NoRun,
    #[error("only a script that comes through execute_file can have a standing approval, so nothing was approved")]
    NoScript,
    #[error("the connection's address has changed since its key was fetched. Try again")]
    AddressChanged,
    #[error("{place}: {cause}. Nothing was changed")]
    InFile { place: String, cause: Box<Self> },
    #[error("the file has it twice")]
    Repeated,
    #[error("the sudo pattern cannot be used: {0}")]
    SudoPattern(#[from] policy::SudoPatternError),
    #[error("the work session {0} has ended, and cannot be changed. Open a new one")]
    WorkSessionEnded(sshledger_events::WorkSessionId),

    #[error(transparent)]
    Sink(#[from] super::SinkError),
    #[error(transparent)]
    Witness(#[from] super::witnesses::WitnessError),
    #[error(transparent)]
    Signing(#[from] SigningError),
    #[error(transparent)]
    Authority(#[from] super::authority::AuthorityError),
    #[error(transparent)]
    Sso(#[from] super::sso::SsoError),
    #[error(transparent)]
    Retention(#[from] super::retention::RetentionError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
    #[error(
        "there must be an admin who can sign in without a provider, and the first person is one. Add an admin, or give someone that role, first"
    )]
    LastAdmin,
    #[error("`{0}` is disabled. Enable them first")]
    Disabled(String),

    #[error("credentials belong to a person, and there is none yet. Become the first with `sshledger user link`")]
    NoPeople,
    #[error("`{0}` has one login for everyone, so it takes no personal credentials")]
    NotPersonal(String),
    #[error("`{0}` is personal, so it takes no shared login or sudo password. Use `sshledger connection credentials`")]
    Personal(String),
    #[error("the webhook's URL must start with https://, or with http:// for this machine")]
    WebhookUrl,
    #[error("on this connection, an agent's owner cannot approve its calls. Ask another approver")]
    OwnAgent,
    #[error("this work session also names a connection that is not given to you. Ask an admin to approve it")]
    BeyondReach,
    #[error("you have approved this already. It waits for a second person")]
    SamePerson,
    #[error(
        "this connection takes two approvers, so only an admin who is the second can allow more than this call. Nothing was approved"
    )]
    OnlyOnce,
    #[error(
        "an approval of a plan allows its steps and nothing more. Approve it plainly, and add a rule with `rule add`"
    )]
    PlanOnlyOnce,

    #[error(
        "{0} could have made this sign-in, by issuing its link or setting its password, so this is no second person. If you came by a link, sign out, and in again with your password. Otherwise ask someone else"
    )]
    SharedSignIn(String),
    #[error(
        "this connection has safeguards, so allowing more than this call takes a second admin. Approve it plainly, and propose a rule with `rule add`"
    )]
    WideningNeedsSecondAdmin,
    /// With what it would do, in words.
    #[error("this takes a second admin, so make it with a command of its own: {}", .0.join("; "))]
    NeedsSecondAdmin(Vec<String>),
    #[error(transparent)]
    Oversight(#[from] OversightError),

    // The person has not shown who they are, or may not do this.
    #[error(transparent)]
    Identity(#[from] IdentityError),

    #[error(
        "the call {0} waits for its agent to say what it is for. It can be decided once `sshledger pending` shows it"
    )]
    NotYetPending(CallId),
    #[error("{0} is a background job. Use `sshledger job cancel {0}`")]
    IsAJob(CallId),

    // Someone else came first.
    #[error("that request has changed since it was shown, so nothing was approved. Look at it again")]
    NotAsShown,
    #[error("that halt has been lifted already")]
    NotHalted,
    #[error("that rule has been changed or removed since, so nothing was saved. Look at the rules again")]
    RuleGone,
    #[error("there is no webhook. Set one first")]
    NoWebhook,
    #[error("the test did not arrive: {0}")]
    WebhookFailed(String),
    #[error("the call {call} no longer waits for a decision: {because}")]
    NotPending { call: CallId, because: String },
    #[error("the call {call} has ended already: its status is {status}")]
    Ended { call: CallId, status: sshledger_events::Status },

    // The gateway or the host is at fault.
    #[error(transparent)]
    Host(#[from] CallError),
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("the log failed, so this may or may not be recorded: {0}. Mend that, restart the gateway, and check")]
    Log(#[from] LogError),
}

impl OperatorError {
    /// Why the person was not allowed to, if that is what this says. It holds nothing that they typed.
    pub(crate) fn refusal(&self) -> Option<String> {
        let is_one = match self {
            Self::Identity(error) => error.is_a_refusal(),
            Self::Oversight(error) => matches!(error, OversightError::OwnProposal),
            Self::OwnAgent | Self::SamePerson | Self::SharedSignIn(_) | Self::BeyondReach => true,
            Self::NoWaiver | Self::OnlyOnce | Self::WideningNeedsSecondAdmin | Self::LastAdmin | Self::Protected => {
                true
            }
            Self::Signing(error) => !matches!(
                error,
                SigningError::Key(_) | SigningError::Taken(_) | SigningError::TooMany | SigningError::NoKeys(_)
            ),
            Self::LocalAccess(_) => return Some("only an admin at the gateway may do this".into()),
            Self::Retention(super::retention::RetentionError::Held { hold, .. }) => {
                return Some(format!("the call is under the hold {hold}"));
            }
            _ => false,
        };
        // Without the advice.
        is_one.then(|| self.to_string().split(". ").next().unwrap_or_default().into())
    }
}

impl From<TargetError> for OperatorError {
    fn from(error: TargetError) -> Self {
        Self::Host(error.into())
    }
}

/// Of second admins, break-glass and reviews.
#[derive(Debug, thiserror::Error)]
pub enum OversightError {
    #[error(
        "nothing has changed yet, since this takes a second admin. Ask another admin to run `sshledger change approve {0}` within a day, or to approve it in the console. If there is none, see `sshledger break-glass`"
    )]
    Proposed(ProposalId),
    #[error("you proposed this change, so another admin must approve it. Under break-glass, repeat your command")]
    OwnProposal,
    #[error("{0} changes wait for a second admin, which is the limit. Approve or deny some of them")]
    TooManyProposals(usize),
    #[error("whoever proposed this is no longer an admin. Deny it, and propose it again")]
    ProposerGone,
    #[error("the change would now do something else than was proposed, so it was not made. Propose it again")]
    NotAsProposed,
    #[error("requireSecondAdmin needs two admins. Add another with `sshledger user add NAME --role admin`")]
    OneAdmin,
    #[error("break-glass lasts from a second to an hour")]
    BreakGlassLength,
    #[error("{0} has no open break-glass")]
    NoBreakGlass(String),

    #[error(transparent)]
    Query(#[from] QueryError),
}
