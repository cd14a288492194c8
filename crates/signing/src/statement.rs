//! The text that a person signs. Stored approvals are checked against it, so its lines can change only with its first.

use std::{
    collections::{HashMap, HashSet},
    fmt::Write as _,
};

use sshledger_events::{CallId, Digest, Hash, Sha256, Sibling, Signed, Time, Tool, Tree};

use crate::{Namespace, SignatureError, Signer, verify};

const FIRST_LINE: &str = "sshledger approval 1";
/// A longer text is named by its digest.
const LONGEST_TEXT: usize = 1000;

/// What a statement says of a call that the log says too.
#[derive(Clone, Debug, PartialEq)]
pub struct CallFacts {
    pub call: CallId,
    pub tool: Tool,
    pub host: String,
    pub port: u16,
    pub account: String,
    pub sudo: bool,
    pub run_as: [Option<String>; 2],
    pub command: String,
    pub cwd: Option<String>,
    /// A file's, with links followed.
    pub path: Option<String>,
    /// The SHA-256 of standard input, of a script, or of an upload.
    pub content: Option<Digest>,
    pub env: Vec<String>,
    pub secrets: Vec<String>,
    pub unmasked: bool,
    /// Keyed, since it covers the values of `env` and what is written to a file.
    pub request: Digest,
}

/// What an approval allows beyond its call.
#[derive(Clone, Debug)]
pub enum Addition {
    Rule { pattern: String, width: String, until: Option<Time> },
    Grant { sudo: bool, until: Time, only: Option<String> },
    Standing { days: u64 },
}

/// All that a statement says of one call.
pub struct Part {
    pub facts: CallFacts,
    /// The SHA-256 of the diff that was shown.
    pub diff: Option<Digest>,
    pub adds: Vec<Addition>,
}

pub struct Statement {
    pub text: String,
    /// Empty for one call.
    parts: HashMap<CallId, (String, Vec<Sibling>)>,
}

pub fn digest(text: &str) -> Digest {
    Digest(Sha256::of(&[text.as_bytes()]))
}

/// As a JSON string in ASCII, so that no text can pass for a line of the statement, or hide in one.
fn quoted(text: &str) -> String {
    if text.len() > LONGEST_TEXT {
        return format!("sha256:{}", digest(text));
    }
    let mut ascii = String::new();
    for unit in serde_json::Value::from(text).to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => drop(write!(ascii, "\\u{unit:04x}")),
        }
    }
    ascii
}

fn seconds(time: Time) -> String {
    format!("{:.0}", time.timestamp())
}

impl CallFacts {
    fn lines(&self) -> Vec<String> {
        let Self {
            call,
            tool,
            host,
            port,
            account,
            sudo,
            run_as: [user, group],
            command,
            cwd,
            path,
            content,
            env,
            secrets,
            unmasked,
            request,
        } = self;
        let optional = |name: &str, text: &Option<String>| text.as_ref().map(|text| format!("{name} {}", quoted(text)));
        let mut lines = vec![
            format!("call {call}"),
            format!("tool {tool}"),
            format!("host {}", quoted(host)),
            format!("port {port}"),
            format!("account {}", quoted(account)),
            format!("sudo {}", if *sudo { "yes" } else { "no" }),
        ];
        lines.extend([optional("sudo-user", user), optional("sudo-group", group)].into_iter().flatten());
        lines.push(format!("command {}", quoted(command)));
        lines.extend([optional("cwd", cwd), optional("path", path)].into_iter().flatten());
        lines.extend(content.map(|content| format!("content sha256:{content}")));
        lines.extend(env.iter().map(|name| format!("env {}", quoted(name))));
        lines.extend(secrets.iter().map(|used| format!("secret {}", quoted(used))));
        lines.extend(unmasked.then(|| "unmasked yes".into()));
        lines.push(format!("request {request}"));
        lines
    }
}

impl Part {
    fn text(&self) -> String {
        let adds = self.adds.iter().map(|addition| match addition {
            Addition::Rule { pattern, width, until } => {
                let until = until.map_or("for good".into(), |until| format!("until {}", seconds(until)));
                format!("adds rule {} {} {until}", quoted(pattern), quoted(width))
            }
            Addition::Grant { sudo, until, only } => {
                let only = only.as_ref().map(|only| format!(" only for {}", quoted(only))).unwrap_or_default();
                format!("adds grant {} sudo until {}{only}", if *sudo { "with" } else { "without" }, seconds(*until))
            }
            Addition::Standing { days } => format!("adds standing approval for {days} days"),
        });
        let diff = self.diff.map(|diff| format!("diff sha256:{diff}"));
        self.facts.lines().into_iter().chain(diff).chain(adds).map(|line| line + "\n").collect()
    }
}

impl Statement {
    /// Of several calls it has the lines that they share, and the root of a tree over all their parts. So one call's record
    /// gives away nothing of another, which may be erased, or be on a host that the reader does not have.
    pub fn new(origin: &str, expires_at: Time, parts: &[Part]) -> Self {
        let mut text = format!("{FIRST_LINE}\norigin {origin}\ndecision approve\nexpires {}\n\n", seconds(expires_at));
        let mut parts: Vec<_> = parts.iter().map(|part| (part.facts.call, part.text())).collect();
        parts.sort();
        let sets: Vec<HashSet<&str>> = parts.iter().map(|(_, part)| part.split_inclusive('\n').collect()).collect();
        let first = parts.iter().take(1).flat_map(|(_, part)| part.split_inclusive('\n'));
        text.extend(first.filter(|line| sets.iter().all(|set| set.contains(line))));
        if parts.len() < 2 {
            return Self { text, parts: HashMap::new() };
        }
        let mut parts: Vec<_> = parts.into_iter().map(|(call, part)| (call, (part, Vec::new()))).collect();
        let _ = writeln!(text, "calls {}\n{}", parts.len(), parts_line(root(&mut parts)));
        Self { text, parts: parts.into_iter().collect() }
    }

    /// What is recorded with one of its calls.
    pub fn signed(&self, call: CallId, signature: &str, signer: &Signer) -> Signed {
        let (part, path) = self.parts.get(&call).cloned().unzip();
        Signed {
            statement: self.text.clone(),
            signature: signature.into(),
            key: signer.key.clone(),
            part,
            path: path.unwrap_or_default(),
        }
    }
}

/// Also gives each part its path.
fn root(parts: &mut [(CallId, (String, Vec<Sibling>))]) -> Hash {
    if let [(_, (only, _))] = parts {
        return Tree::leaf(only.as_bytes());
    }
    let (left, right) = parts.split_at_mut(Tree::split(&(0..parts.len() as u64)) as usize);
    let (left_root, right_root) = (root(left), root(right));
    left.iter_mut().for_each(|(_, (_, path))| path.push(Sibling::Right(Digest(right_root))));
    right.iter_mut().for_each(|(_, (_, path))| path.push(Sibling::Left(Digest(left_root))));
    Tree::node(&left_root, &right_root)
}

fn root_above(part: &str, path: &[Sibling]) -> Hash {
    path.iter().fold(Tree::leaf(part.as_bytes()), |own, sibling| match sibling {
        Sibling::Left(left) => Tree::node(&left.0, &own),
        Sibling::Right(right) => Tree::node(&own, &right.0),
    })
}

fn parts_line(root: Hash) -> String {
    format!("parts sha256:{}", Digest(root))
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Mismatch {
    #[error(transparent)]
    Signature(#[from] SignatureError),
    #[error("it names another key than the one that signed")]
    Key,
    #[error("what was signed is no approval of this call")]
    Statement,
    #[error("the log has `{0}`, which is not what was signed")]
    Fact(String),
    #[error("its signature had expired")]
    Expired,
}

/// Checks that `signed` approves a call with these facts at that time, and gives the origin that it names.
pub fn check<'a>(signed: &'a Signed, facts: &CallFacts, at: Time) -> Result<&'a str, Mismatch> {
    if verify(Namespace::Approval, &signed.statement, &signed.signature)?.key != signed.key {
        return Err(Mismatch::Key);
    }
    let (origin, expires_at, body) = parse(&signed.statement).ok_or(Mismatch::Statement)?;
    let part = match &signed.part {
        Some(part) if body.lines().next_back() == Some(&parts_line(root_above(part, &signed.path))) => part,
        Some(_) => return Err(Mismatch::Statement),
        None => body,
    };
    let said: Vec<_> = part.lines().filter(|line| !line.starts_with("diff ") && !line.starts_with("adds ")).collect();
    let logged = facts.lines();
    match logged.iter().find(|line| !said.contains(&line.as_str())) {
        Some(line) => Err(Mismatch::Fact(line.clone())),
        None if said != logged => Err(Mismatch::Statement),
        // The statement has whole seconds.
        None if at.since(expires_at).as_secs() > 0 => Err(Mismatch::Expired),
        None => Ok(origin),
    }
}

fn parse(statement: &str) -> Option<(&str, Time, &str)> {
    let (head, body) = statement.split_once("\n\n")?;
    let [FIRST_LINE, origin, "decision approve", expires] = head.lines().collect::<Vec<_>>()[..] else { return None };
    let expires: jiff::Timestamp = expires.strip_prefix("expires ")?.parse().ok()?;
    Some((origin.strip_prefix("origin ")?, Time(expires.as_microsecond().try_into().ok()?), body))
}

/// What a person signs to change their keys.
pub enum KeyChange<'a> {
    Add(&'a sshledger_events::PersonalKey),
    /// By fingerprint.
    Remove(&'a str),
}

impl KeyChange<'_> {
    /// `changes` counts those to the person's keys so far, so that a signature serves once.
    pub fn statement(&self, origin: &str, person: &str, changes: u64) -> String {
        let change = match self {
            Self::Add(key) => format!("add {}{}", if key.passkey.is_some() { "passkey " } else { "" }, key.key),
            Self::Remove(fingerprint) => format!("remove {fingerprint}"),
        };
        format!("sshledger key 1\norigin {origin}\nperson {person}\nchanges {changes}\n{change}\n")
    }
}

#[cfg(test)]
mod tests {
    use ssh_key::{HashAlg, LineEnding, PrivateKey, private::Ed25519Keypair};

    use super::*;

    const EXPIRY: Time = Time(1_800_000_000_000_000);

    fn facts(call: u64, host: &str, command: &str) -> CallFacts {
        let (run_as, cwd, path, content, env, secrets) = Default::default();
        let (call, host, account, command) = (CallId(call), host.into(), "deploy".into(), command.into());
        let request = Digest([call.0 as u8; 32]);
        CallFacts {
            call,
            tool: Tool::Exec,
            host,
            port: 22,
            account,
            sudo: false,
            run_as,
            command,
            cwd,
            path,
            content,
            env,
            secrets,
            unmasked: false,
            request,
        }
    }

    /// What would be recorded with the first.
    fn signed(calls: &[CallFacts]) -> Signed {
        let parts: Vec<_> =
            calls.iter().map(|facts| Part { facts: facts.clone(), diff: None, adds: Vec::new() }).collect();
        let statement = Statement::new("log", EXPIRY, &parts);
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32]));
        let signature = key.sign(Namespace::Approval.name(), HashAlg::Sha512, statement.text.as_bytes()).unwrap();
        let signature = signature.to_pem(LineEnding::LF).unwrap();
        statement.signed(calls[0].call, &signature, &verify(Namespace::Approval, &statement.text, &signature).unwrap())
    }

    #[test]
    fn it_fits_no_other_call() {
        let own = facts(1, "web-1", "uptime");
        for signed in [
            signed(std::slice::from_ref(&own)),
            signed(&[own.clone(), facts(2, "web-2", "uptime"), facts(0, "db", "id")]),
        ] {
            assert_eq!(check(&signed, &own, EXPIRY), Ok("log"));
            assert_eq!(check(&signed, &own, Time(EXPIRY.0 + 1_000_000)), Err(Mismatch::Expired));
            let changes: [fn(&mut CallFacts); 9] = [
                |it| it.call = CallId(2),
                |it| it.host = "web-2".into(),
                |it| it.account = "root".into(),
                |it| it.sudo = true,
                |it| it.command.push(' '),
                |it| it.cwd = Some("/".into()),
                |it| it.env.push("PATH".into()),
                |it| it.content = Some(digest("")),
                |it| it.request.0[0] ^= 1,
            ];
            for change in changes {
                let mut other = own.clone();
                change(&mut other);
                assert!(check(&signed, &other, EXPIRY).is_err(), "{other:?}");
            }
        }
    }

    #[test]
    fn of_several_calls_it_shows_what_they_share() {
        let Signed { statement, part, .. } = signed(&[facts(1, "web-1", "uptime"), facts(2, "web-2", "uptime")]);
        assert!(statement.contains("\ncommand \"uptime\"\n") && !statement.contains("web-"), "{statement}");
        assert!(part.unwrap().contains("\nhost \"web-1\"\n"));
        let fleet = signed(&Vec::from_iter((1..=1000).map(|call| facts(call, &format!("web-{call}"), "uptime"))));
        assert!(fleet.statement.len() < 300 && fleet.path.len() == 10);
    }

    #[test]
    fn text_stays_on_its_line() {
        assert_eq!(quoted("a\nsudo no\u{202e}\u{7f}😀\""), r#""a\nsudo no\u202e\u007f\ud83d\ude00\"""#);
        assert_eq!(quoted(&"x".repeat(1001)).len(), "sha256:".len() + 64);
    }
}
