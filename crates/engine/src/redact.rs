//! Keeping known secrets out of what is recorded, also where one straddles two packets.

use std::{ops::Range, sync::Arc};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use secrecy::{ExposeSecret, SecretString};
use sshledger_events::AgentId;
use sshledger_ledger::{
    Env, Ledger, Secret,
    hosts::{LoginSecret, Target},
};
use sshledger_policy as policy;

use crate::{CallError, stored_passwords::StoredPasswords};

const MARK: &[u8] = b"[REDACTED]";
/// A shorter `env` value would match by chance.
const SHORTEST_ENV_SECRET: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Redactor {
    secrets: Option<Arc<Secrets>>,
    /// The end of the stream so far, while it may be the start of a secret.
    held: Vec<u8>,
    /// How much of `held` an earlier mark already stands for.
    covered: usize,
}

struct Secrets {
    values: Vec<SecretString>,
    finder: AhoCorasick,
}

/// For an agent's prose, and for a command that will not run.
pub(crate) fn mask_text(text: &mut String, env: &Env) {
    if let Some(masked) = policy::mask_credentials(text) {
        *text = masked;
    }
    for secret in env_secrets(env) {
        *text = text.replace(secret.expose_secret(), "[REDACTED]");
    }
}

pub(crate) fn marks_in(content: &[u8]) -> usize {
    memchr::memmem::find_iter(content, MARK).count()
}

fn env_secrets(env: &Env) -> impl Iterator<Item = &SecretString> {
    env.iter().filter(is_secret).map(|(_, value)| &value.0)
}

/// All of `env` that a [`Redactor`] needs.
pub(crate) fn secret_part(env: &Env) -> Env {
    env.iter().filter(is_secret).map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn is_secret((name, value): &(&String, &Secret)) -> bool {
    value.expose().len() >= SHORTEST_ENV_SECRET && policy::looks_secret(name)
}

impl Redactor {
    /// For the passwords of the host and of those on the way to it, the agent's other long ones, and the secret
    /// values in `env`.
    pub fn for_agent(ledger: &Ledger, agent: AgentId, target: &Target, env: &Env) -> Result<Self, CallError> {
        let others =
            StoredPasswords::of_agent(ledger, &ledger.configuration(), agent).long_ones().map(|password| password.0);
        let stored = std::iter::successors(Some(target), |hop| hop.jump.as_deref()).flat_map(|hop| {
            let login = match &hop.credentials {
                LoginSecret::Password(password) => Some(password),
                LoginSecret::Key { passphrase, .. } => passphrase.as_ref(),
                LoginSecret::Unset | LoginSecret::Agent => None,
            };
            login.into_iter().chain(&hop.sudo_password)
        });
        Self::new(stored.chain(env_secrets(env)).cloned().chain(others).collect())
    }

    fn new(mut values: Vec<SecretString>) -> Result<Self, CallError> {
        values.retain(|value| !value.expose_secret().is_empty());
        if values.is_empty() {
            return Ok(Self::default());
        }
        // Left to choose, the library builds a table that is hundreds of times the size of the secrets.
        let finder = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(values.iter().map(ExposeSecret::expose_secret));
        let finder = finder
            .map_err(|_| CallError::OverLimit("The secret values in env are too large to redact. Send less.".into()))?;
        Ok(Self { secrets: Some(Arc::new(Secrets { values, finder })), ..Self::default() })
    }

    /// Adds to `out` all that is known by now to be safe.
    pub fn feed(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        let Some(secrets) = self.secrets.clone() else {
            let left_out = self.covered.min(bytes.len());
            self.covered -= left_out;
            return out.extend_from_slice(&bytes[left_out..]);
        };
        self.held.extend_from_slice(bytes);
        let undecided = secrets
            .values
            .iter()
            .filter_map(|secret| unfinished_at(&self.held, secret.expose_secret().as_bytes()))
            .min();
        self.release(&secrets, undecided.unwrap_or(self.held.len()), out);
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) {
        if let Some(secrets) = self.secrets.clone() {
            self.release(&secrets, self.held.len(), out);
        }
    }

    pub fn longest_secret(&self) -> usize {
        self.secrets.as_ref().map_or(0, |secrets| secrets.finder.max_pattern_len())
    }

    /// The `wanted` part of `bytes`, with a mark also for a secret that only reaches into it.
    pub fn part(&self, bytes: &[u8], wanted: Range<usize>) -> Vec<u8> {
        let mut out = Vec::with_capacity(wanted.len());
        let Some(secrets) = self.secrets.as_ref().filter(|_| !wanted.is_empty()) else {
            return bytes.get(wanted).unwrap_or_default().to_vec();
        };
        let found = secrets
            .finder
            .find_overlapping_iter(bytes)
            .take_while(|found| found.end() < wanted.start + self.longest_secret());
        let straddled = found.filter(|found| found.start() < wanted.start && found.end() > wanted.start).last();
        if straddled.is_some() {
            out.extend_from_slice(MARK);
        }
        let covered = straddled.map_or(wanted.start, |found| found.end());
        Self { secrets: None, held: bytes.to_vec(), covered }.release(secrets, wanted.end.min(bytes.len()), &mut out);
        out
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.part(text.as_bytes(), 0..text.len())).into_owned()
    }

    /// What another redactor needs in order to go on: how many of the last bytes it must be fed again, and what to
    /// `resume` it with. Neither holds any of the stream.
    pub fn pending(&self) -> (u64, u64) {
        (self.held.len() as u64, self.covered as u64)
    }

    /// The next `covered` bytes are left out, with any secret that starts among them.
    pub fn resume(&mut self, covered: u64) {
        self.covered = covered.try_into().unwrap_or(usize::MAX);
    }

    /// Writes out `held` up to `end`, with one mark for each run of secrets that overlap.
    fn release(&mut self, secrets: &Secrets, end: usize, out: &mut Vec<u8>) {
        let found = secrets.finder.find_overlapping_iter(&self.held).map(|found| (found.start(), found.end()));
        let mut found: Vec<_> = found.filter(|(start, _)| *start < end).collect();
        found.sort_unstable();
        let mut written = self.covered;
        for (start, stop) in found {
            if start >= written {
                out.extend_from_slice(&self.held[written..start]);
                out.extend_from_slice(MARK);
            }
            written = written.max(stop);
        }
        out.extend_from_slice(&self.held[written.min(end)..end]);
        self.covered = written.saturating_sub(end);
        self.held.drain(..end);
    }
}

/// Where the longest end of `text` that is a proper start of `secret` begins.
fn unfinished_at(text: &[u8], secret: &[u8]) -> Option<usize> {
    let from = (text.len() + 1).saturating_sub(secret.len());
    memchr::memchr_iter(*secret.first()?, text.get(from..)?)
        .map(|at| from + at)
        .find(|at| secret.starts_with(&text[*at..]))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn redacted<'a>(secrets: &[String], packets: impl IntoIterator<Item = &'a [u8]>) -> String {
        let mut redactor = Redactor::new(secrets.iter().map(|secret| secret.as_str().into()).collect()).unwrap();
        let mut out = Vec::new();
        packets.into_iter().for_each(|packet| redactor.feed(packet, &mut out));
        redactor.finish(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn only_what_may_become_a_secret_is_held_back() {
        let (mut redactor, mut out) = (Redactor::new(vec!["hunter22".into()]).unwrap(), Vec::new());
        redactor.feed(b"hunt on, hun", &mut out);
        assert_eq!(out, b"hunt on, ");
        redactor.feed(b"ter22!", &mut out);
        assert_eq!(out, b"hunt on, [REDACTED]!");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn exactly_the_bytes_of_secrets_go_however_the_stream_is_cut(
            secrets in vec("[ab]{2,5}", 1..4), text in "[abc]{0,40}", packet in 1..9usize,
        ) {
            let is_secret = |at: usize| (0..=at).any(|start| secrets.iter().any(|secret| text[start..].starts_with(secret) && at < start + secret.len()));
            let expected: String = text.char_indices().filter(|(at, _)| !is_secret(*at)).map(|(_, letter)| letter).collect();
            let result = redacted(&secrets, text.as_bytes().chunks(packet));
            prop_assert_eq!(&result.replace("[REDACTED]", ""), &expected);
            prop_assert_eq!(result, redacted(&secrets, [text.as_bytes()]));

            let redactor = Redactor::new(secrets.iter().map(|secret| secret.as_str().into()).collect()).unwrap();
            let page = |at: usize| redactor.part(text.as_bytes(), at..text.len().min(at + packet));
            let paged = String::from_utf8((0..text.len()).step_by(packet).flat_map(page).collect()).unwrap();
            prop_assert_eq!(paged.replace("[REDACTED]", ""), expected);
        }

        #[test]
        fn a_new_redactor_goes_on_exactly_where_another_stopped(
            secrets in vec("[ab]{2,5}", 1..4), text in "[abc]{0,40}", cut in 0..40usize,
        ) {
            let new = || Redactor::new(secrets.iter().map(|secret| secret.as_str().into()).collect()).unwrap();
            let (mut first, mut second, mut out, cut) = (new(), new(), Vec::new(), cut.min(text.len()));
            first.feed(&text.as_bytes()[..cut], &mut out);
            let (held, covered) = first.pending();
            second.resume(covered);
            second.feed(&text.as_bytes()[cut - held as usize..], &mut out);
            second.finish(&mut out);
            prop_assert_eq!(String::from_utf8(out).unwrap(), redacted(&secrets, [text.as_bytes()]));
        }
    }
}
