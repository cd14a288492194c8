//! Finding the passwords of hosts in what an agent sends, so that none is recorded.

use std::ops::Range;

use sshledger_events::{AgentId, Connection, SudoAccess};
use sshledger_ledger::{Ledger, Secret};
use sshledger_masking::{REDACTED, SHORTEST_WITHIN_A_WORD};
use sshledger_projections::Configuration;

use crate::{CallError, Submission};

const QUOTING: [char; 3] = ['\'', '"', '\\'];

pub(crate) struct StoredPasswords(Vec<Secret>);

/// Masks them throughout. If one stood in the action itself, that is no longer what was asked for, and is refused.
pub(crate) fn take_out_stored_passwords(ledger: &Ledger, agent: AgentId, submission: &mut Submission) {
    let configuration = ledger.configuration();
    let stored = StoredPasswords::of_agent(ledger, &configuration, agent);
    if stored.0.is_empty() {
        return;
    }
    let Submission { action, context, error, .. } = submission;
    let labels =
        [&mut context.reason, &mut context.session_label, &mut context.idempotency_key, &mut context.work_session_id];
    let unknown_connection =
        context.connection.as_mut().filter(|name| configuration.usable_named(agent, name).is_none());
    for text in labels.into_iter().flatten().chain(unknown_connection) {
        stored.mask(text);
    }
    let (mut masked, mut found) = (action.clone(), false);
    masked.mask(|text| found |= stored.mask(text));
    if found {
        *action = masked;
        error.get_or_insert(CallError::StoredPassword);
    }
}

/// Whether `text` holds the password of any connection, as `person` uses it.
pub fn holds_stored_password(ledger: &Ledger, configuration: &Configuration, person: &str, text: &str) -> bool {
    let all: Vec<_> = configuration.connections().map(|known| &known.connection).collect();
    StoredPasswords::of(ledger, configuration, &all, person).mask(&mut text.to_owned())
}

impl StoredPasswords {
    /// Those of the connections that the agent may use, and of their jump hosts. Others could be guessed at.
    pub fn of_agent(ledger: &Ledger, configuration: &Configuration, agent: AgentId) -> Self {
        let usable: Vec<_> = configuration.usable(agent).map(|known| &known.connection).collect();
        Self::of(ledger, configuration, &usable, configuration.owner(agent))
    }

    /// Those that are too long to stand in ordinary text by chance.
    pub fn long_ones(self) -> impl Iterator<Item = Secret> {
        self.0.into_iter().filter(|password| password.expose().len() >= SHORTEST_WITHIN_A_WORD)
    }

    fn of(ledger: &Ledger, configuration: &Configuration, connections: &[&Connection], owner: &str) -> Self {
        let usable = connections.iter().copied();
        let jumps = connections.iter().filter_map(|connection| configuration.route(connection.jump?));
        let ids = usable.chain(jumps.flatten().map(|hop| &hop.connection)).flat_map(|connection| {
            let connection = configuration.as_used_by(owner, connection);
            let sudo = if let SudoAccess::Password { password } = connection.sudo { Some(password) } else { None };
            connection.login.passwords().into_iter().chain(sudo)
        });
        // A call that needs one which cannot be read fails on that account.
        let mut passwords: Vec<Secret> = ids.filter_map(|id| ledger.secrets.get(id).ok()).collect();
        // As with `ubuntu` for the account `ubuntu`. Every record has it already, and so do many paths.
        let is_an_account = |text: &str| connections.iter().any(|connection| connection.user == text);
        passwords.retain(|password| !is_an_account(password.expose()));
        passwords.sort_unstable_by(|one, other| one.expose().cmp(other.expose()));
        passwords.dedup_by(|one, other| one.expose() == other.expose());
        Self(passwords)
    }

    /// Also finds one that is quoted or escaped for a shell. True if there was any.
    pub fn mask(&self, text: &mut String) -> bool {
        let bare = text.replace(QUOTING, "");
        let mut found: Vec<_> = self.0.iter().flat_map(|password| places(password.expose(), text, &bare)).collect();
        if found.is_empty() {
            return false;
        }
        found.sort_unstable_by_key(|place| place.start);
        let (mut masked, mut from) = (String::with_capacity(text.len()), 0);
        for place in found {
            masked.extend(text.get(from..place.start).map(|before| [before, REDACTED]).into_iter().flatten());
            from = from.max(place.end);
        }
        *text = masked + text.get(from..).unwrap_or_default();
        true
    }
}

/// Where `password` stands in `text`, of which `bare` is the copy without quoting.
fn places(password: &str, text: &str, bare: &str) -> Vec<Range<usize>> {
    let wanted = password.replace(QUOTING, "");
    if wanted.is_empty() {
        return text.match_indices(password).map(|(at, _)| at..at + password.len()).collect();
    }
    let is_apart = |place: &Range<usize>| {
        !bare.get(..place.start).is_some_and(|before| before.ends_with(char::is_alphanumeric))
            && !bare.get(place.end..).is_some_and(|after| after.starts_with(char::is_alphanumeric))
    };
    let in_bare = bare.match_indices(&wanted).map(|(at, _)| at..at + wanted.len());
    let in_bare = in_bare.filter(|place| password.len() >= SHORTEST_WITHIN_A_WORD || is_apart(place));
    // The nth byte of `bare` is the nth of `text` that is no quoting.
    let mut kept = text.bytes().enumerate().filter(|(_, byte)| !QUOTING.contains(&char::from(*byte))).enumerate();
    let mut in_text = |wanted: usize| kept.find(|(in_bare, _)| *in_bare == wanted).map(|(_, (at, _))| at);
    let place = |place: Range<usize>| {
        let start = in_text(place.start)?;
        Some(start..if place.len() == 1 { start } else { in_text(place.end - 1)? } + 1)
    };
    in_bare.filter_map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_found_however_it_is_quoted_and_a_short_one_only_as_a_word() {
        let stored = StoredPasswords(["it's-$ecret-é", "bar"].map(|password| password.to_owned().into()).into());
        for (text, wanted) in [
            (r"echo 'it'\''s-$ecret-é' | su", "echo '[REDACTED]' | su"),
            (r#"x -p"it's-\$ecret-é"y; echo bar>f"#, r#"x -p"[REDACTED]"y; echo [REDACTED]>f"#),
            ("ls toolbar bars", "ls toolbar bars"),
        ] {
            let mut masked = text.to_owned();
            assert_eq!(stored.mask(&mut masked), text != wanted);
            assert_eq!(masked, wanted);
        }
    }
}
