//! Explaining a program that is missing only because no login profile was read.

use sshledger_ledger::hosts::{Hosts, Target};

/// `last_words` is the end of what the command printed.
pub(super) async fn hint(hosts: &dyn Hosts, target: &Target, last_words: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(last_words);
    let program = text.lines().rev().find_map(missing_program)?;
    let path = hosts.find_by_profile(target, program).await?;
    Some(format!(
        "{program} is at {path}, which is not on PATH here: as with `ssh HOST COMMAND`, no login profile is read. Use \
         the full path."
    ))
}

/// As bash, dash and BusyBox put it.
fn missing_program(line: &str) -> Option<&str> {
    let before = line.strip_suffix(": command not found").or_else(|| line.strip_suffix(": not found"))?;
    let (shell, program) = (before.split(": ").next()?, before.rsplit_once(": ")?.1);
    let is_name = program.chars().all(|letter| letter.is_ascii_alphanumeric() || "._+-".contains(letter));
    (shell.ends_with("sh") && is_name && program.starts_with(|first: char| first != '-')).then_some(program)
}
