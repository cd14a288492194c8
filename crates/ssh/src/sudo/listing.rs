//! What `sudo -l` says of an account. Where that is not understood, anything may be allowed, and sudo decides later.

use globset::Glob;
use sshledger_ledger::hosts::SudoUse;

#[derive(Debug, Default)]
pub(super) struct Listing {
    defaults: Vec<String>,
    /// None if the text was not understood.
    entries: Option<Vec<Entry>>,
}

#[derive(Debug)]
struct Entry {
    as_anyone: bool,
    needs_password: bool,
    /// `ALL`, or a path with its arguments. `!` in front forbids it.
    command: String,
}

impl Listing {
    pub fn parse(said: &str) -> Self {
        let (mut listing, mut in_defaults) = (Self::default(), false);
        for line in said.lines() {
            match (line.starts_with([' ', '\t']), &mut listing.entries) {
                (false, _) if line.contains("may run the following") || line.contains("is not allowed to run") => {
                    listing.entries = Some(Vec::new());
                }
                (false, _) => in_defaults = line.starts_with("Matching Defaults"),
                (true, Some(entries)) => {
                    let asks = !listing.defaults.iter().any(|setting| setting == "!authenticate");
                    entries.extend(entries_in(line.trim(), asks));
                }
                (true, None) if in_defaults => listing.defaults.extend(line.split(", ").map(|each| each.trim().into())),
                (true, None) => {}
            }
        }
        listing
    }

    pub fn is_empty(&self) -> bool {
        self.entries.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn requires_terminal(&self) -> bool {
        self.last_of(&["requiretty", "!requiretty"]) == Some("requiretty")
    }

    /// Whether a password is remembered for one terminal's session, and for nothing else.
    pub fn remembers_by_terminal(&self) -> bool {
        let scope = self.last_of(&["timestamp_type=", "tty_tickets", "!tty_tickets"]);
        let timeout = self.last_of(&["timestamp_timeout="]).and_then(|setting| setting.split_once('='));
        matches!(scope, None | Some("timestamp_type=tty" | "timestamp_type=kernel" | "tty_tickets"))
            && timeout.is_none_or(|(_, minutes)| minutes.parse() != Ok(0.0))
    }

    pub fn allows_everything(&self) -> bool {
        self.entries().any(|entry| entry.as_anyone && entry.command == "ALL")
            && self.entries().all(|entry| !entry.command.starts_with('!'))
    }

    pub fn may_allow(&self, wanted: &SudoUse) -> bool {
        self.entries.is_none() || self.entries().any(|entry| entry.may_match(wanted))
    }

    pub fn may_allow_without_password(&self, wanted: &SudoUse) -> bool {
        self.entries.is_none() || self.entries().any(|entry| !entry.needs_password && entry.may_match(wanted))
    }

    /// Whether none of `uses` needs a password. Of the entries that match, sudo goes by the last.
    pub fn spares_password(&self, uses: &[SudoUse]) -> bool {
        let last = |wanted| self.entries().filter(|entry| entry.may_match(wanted)).last();
        !uses.is_empty()
            && uses.iter().all(|wanted| {
                last(wanted).is_some_and(|entry| {
                    let is_for_them = entry.as_anyone || (wanted.user.is_none() && wanted.group.is_none());
                    !entry.needs_password && is_for_them && (wanted.is_exact || entry.command == "ALL")
                })
            })
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().flatten()
    }

    fn last_of(&self, names: &[&str]) -> Option<&str> {
        self.defaults.iter().map(String::as_str).rfind(|setting| names.iter().any(|name| setting.starts_with(name)))
    }
}

/// A line is `(ACCOUNTS) TAG: COMMAND, COMMAND…`, and a tag holds until the next.
fn entries_in(line: &str, mut needs_password: bool) -> Vec<Entry> {
    let (accounts, commands) = line.split_once(") ").unwrap_or(("", line));
    let as_anyone = accounts.starts_with("(ALL") && !accounts.contains('!');
    let commands = commands.replace("\\,", "\0");
    let entry = |mut command: &str| {
        while let Some((word, rest)) = command.split_once(' ')
            && word.starts_with(|first: char| first.is_ascii_uppercase())
            && (word.ends_with(':') || word.contains('='))
        {
            needs_password = word == "PASSWD:" || (needs_password && word != "NOPASSWD:");
            command = rest;
        }
        Entry { as_anyone, needs_password, command: command.replace('\0', ",") }
    };
    commands.split(", ").map(entry).collect()
}

impl Entry {
    fn may_match(&self, wanted: &SudoUse) -> bool {
        let (path, arguments) = self.command.split_once(' ').unwrap_or((&self.command, ""));
        let Some((program, given)) = wanted.words.split_first() else { return !path.starts_with('!') };
        let name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        match path.chars().next() {
            Some('!') => false,
            Some('/') if !path.ends_with('/') => {
                let given = given.join(" ");
                fits(&name(path), &name(program))
                    && (!wanted.is_exact
                        || arguments.is_empty()
                        || fits(if arguments == "\"\"" { "" } else { arguments }, &given))
            }
            _ => path != "sudoedit",
        }
    }
}

/// A pattern that begins with `^` is a regular expression.
fn fits(pattern: &str, text: &str) -> bool {
    pattern.starts_with('^')
        || pattern.contains(['{', '}'])
        || Glob::new(pattern).map_or(true, |glob| glob.compile_matcher().is_match(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exact(line: &str) -> SudoUse {
        SudoUse { words: line.split(' ').map(Into::into).collect(), is_exact: true, ..SudoUse::default() }
    }

    #[test]
    fn tags_hold_for_the_commands_after_them() {
        let listing = Listing::parse(
            "Matching Defaults entries for a on b:\n    env_reset, timestamp_timeout=0\n\n\
             User a may run the following commands on b:\n    (ALL : ALL) ALL\n    \
             (root) SETENV: NOPASSWD: /usr/bin/id, /bin/systemctl restart app-*, /bin/echo a\\, b, PASSWD: /bin/ls\n",
        );
        for (line, is_free) in [
            ("id -u", true),
            ("/usr/bin/systemctl restart app-1", true),
            ("echo a, b", true),
            ("systemctl stop app-1", false),
            ("ls", false),
        ] {
            assert_eq!(listing.may_allow_without_password(&exact(line)), is_free, "{line}");
            assert_eq!(listing.spares_password(&[exact(line)]), is_free, "{line}");
        }
        assert!(listing.allows_everything() && !listing.remembers_by_terminal());
    }

    #[test]
    fn a_text_that_is_not_understood_refuses_nothing_and_spares_nothing() {
        let listing = Listing::parse("Something else entirely\n  (x) y\n");
        assert!(listing.may_allow_without_password(&exact("id")) && !listing.spares_password(&[exact("id")]));
    }
}
