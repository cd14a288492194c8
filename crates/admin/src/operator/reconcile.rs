//! Fetching a host's sshd log, and recording what a check of it found.

use std::collections::HashMap;

use sshledger_events::{Action, Body, Exec, HostLogin, Kind, Reconciled, ShellCommand, Status, SudoAccess, Time};
use sshledger_identity::Permission;
use sshledger_policy::quote;
use sshledger_replay::{
    query::reconcile::{Reconciliation, WITH_PORT},
    visible::shortened,
};
use tokio::runtime::Handle;

use super::{Operator, OperatorError, OwnCall, find_connection};

const ONLY_LOGINS: &str = "grep -aF 'Accepted '";
const USUAL_FILES: &str = "/var/log/auth.log* /var/log/secure* /var/log/messages*";
const JOURNAL: &str = "journalctl -q --no-pager -o short-iso -t sshd -t sshd-session";
const LOGINS_PER_EVENT: usize = 200;
const LONGEST_FIELD: usize = 128;

/// The logins on record, without their times, each with the times that it was found with.
type Known = HashMap<HostLogin, Vec<Option<Time>>>;

impl Operator {
    /// Its output has the logins. `files` are on the host, and each comes with its rotated copies. Sudo is used only
    /// where the account alone finds none.
    pub async fn fetch_host_log(&self, name: &str, files: &[String]) -> Result<OwnCall, OperatorError> {
        let configuration = self.configuration();
        let connection = &find_connection(&configuration, name)?.connection;

        let named: Vec<_> = files.iter().map(|file| format!("{}*", quote(file))).collect();
        let text = if named.is_empty() {
            format!("gzip -cdf {USUAL_FILES} 2>/dev/null | {ONLY_LOGINS} || {JOURNAL} | {ONLY_LOGINS}")
        } else {
            format!("gzip -cdf -- {} | {ONLY_LOGINS}", named.join(" "))
        };
        let fetch = async |sudo| {
            let command = ShellCommand { text: text.clone(), sudo, ..ShellCommand::default() };
            let action = Action::Exec(Exec { command, ..Exec::default() });
            self.call("reconcile", connection.id, action.into(), "Fetch the logins from the sshd log")
                .await
                .map(|(call, _)| call)
        };
        let plain = fetch(false).await?;
        let has_sudo = configuration.as_used_by(&self.name(), connection).sudo != SudoAccess::None;
        if plain.status == Status::Done && plain.exit_code != Some(0) && has_sudo {
            fetch(true).await
        } else {
            Ok(plain)
        }
    }

    /// A login is put on record once, however often its log is checked, and for whichever connection. It blocks.
    pub(crate) fn record_reconciliation(&self, runtime: &Handle, found: &Reconciliation) -> Result<(), OperatorError> {
        let (ledger, mut known) = (&self.gateway.ledger, Known::new());
        let changes: Vec<_> = ledger.state().changes(|kind| kind == Kind::Reconciled).collect();
        for seq in changes {
            if let (_, Body::Reconciled(earlier)) = ledger.reader().event(seq)? {
                earlier
                    .logins
                    .into_iter()
                    .for_each(|login| known.entry(HostLogin { at: None, ..login.clone() }).or_default().push(login.at));
            }
        }
        let mut new = found.unmatched.iter().map(bounded).filter(|login| !is_among(login, &known));
        let logins = new.by_ref().take(LOGINS_PER_EVENT).collect();
        let (matched, unmatched) = (found.matched, found.unmatched.len() as u64);
        let body =
            Body::Reconciled(Reconciled { by: self.by(), matched, unmatched, logins, unlisted: new.count() as u64 });
        runtime.block_on(async {
            self.change_as(Permission::Audit).await.commit(Some(found.connection), None, body).await
        })
    }
}

/// Another form of the same log may give it in another zone, or with no time.
fn is_among(login: &HostLogin, known: &Known) -> bool {
    let is_same = |at: &Option<Time>| {
        at.zip(login.at).is_none_or(|(one, other)| one.since(other).max(other.since(one)) <= WITH_PORT)
    };
    known.get(&HostLogin { at: None, ..login.clone() }).is_some_and(|times| times.iter().any(is_same))
}

fn bounded(login: &HostLogin) -> HostLogin {
    let cut = |text: &String| shortened(text, LONGEST_FIELD);
    HostLogin {
        user: cut(&login.user),
        source_address: cut(&login.source_address),
        method: cut(&login.method),
        key: login.key.as_ref().map(cut),
        ..*login
    }
}
