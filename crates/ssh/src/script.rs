//! Putting together what a shell is sent.

use std::sync::LazyLock;

use secrecy::ExposeSecret;
use sshledger_ledger::hosts::{Command, SshError};

macro_rules! shell_files {
    ($($name:ident = $file:literal;)*) => {$(
        pub(super) static $name: LazyLock<String> = LazyLock::new(|| without_comments(include_str!($file)));
    )*};
}

shell_files! {
    LAUNCH = "sh/launch.sh";
    WATCH = "sh/watch.sh";
    SUPERVISE = "sh/supervise.sh";
    GREETING = "sh/greeting.sh";
    INPUT = "sh/input.sh";
    TERMINAL = "sh/terminal.sh";
    LEADER = "sh/leader.sh";
    SUDO = "sh/sudo.sh";
    SUDO_ASK = "sh/sudo-ask.sh";
    SUDO_TICKET = "sh/sudo-ticket.sh";
    PROCESSES = "sh/processes.sh";
    STOP = "sh/stop.sh";
    KEEP = "job/keep.sh";
    LOG = "job/log.sh";
    LIFE = "job/life.sh";
}

/// One brace group: a shell runs none of it until all of it has arrived.
#[derive(Default)]
pub(super) struct Script(Vec<String>);

impl Script {
    pub fn set(self, variable: &str, value: &str) -> Self {
        self.code(&format!("{variable}={}", quote(value)))
    }

    /// Sets `"$@"`.
    pub fn arguments(self, words: &[String]) -> Self {
        self.code(&words.iter().fold("set --".to_owned(), |line, word| line + " " + &quote(word)))
    }

    pub fn code(mut self, code: &str) -> Self {
        self.0.push(code.to_owned());
        self
    }

    /// Sets `_sl_cwd`. Under sudo too, `~` is the login account's home.
    pub fn cwd(self, cwd: Option<&str>) -> Self {
        match cwd {
            None => self.set("_sl_cwd", ""),
            Some(absolute) if absolute.starts_with('/') => self.set("_sl_cwd", absolute),
            Some("~") => self.code("_sl_cwd=$_sl_login_home/"),
            Some(path) => {
                self.code(&format!("_sl_cwd=$_sl_login_home/{}", quote(path.strip_prefix("~/").unwrap_or(path))))
            }
        }
    }

    /// Sets `_sl_env`. The command must have passed [`check`].
    pub fn env(self, command: &Command) -> Self {
        let exports = command.env.iter().map(|(name, value)| format!("export {name}={}", quote(value.expose_secret())));
        self.set("_sl_env", &exports.collect::<Vec<_>>().join(" && "))
    }

    pub fn finish(self) -> String {
        format!("{{\n{}\n}}\n", self.0.join("\n"))
    }
}

/// As one line for `printf %b`, of characters that every shell's `read` leaves as they are.
pub(super) fn escape(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'\\' => line.push_str(r"\\"),
            b'\n' => line.push_str(r"\n"),
            b' ' if index > 0 && index + 1 < text.len() => line.push(' '),
            b'!'..=b'~' => line.push(byte.into()),
            _ => line.push_str(&format!(r"\0{byte:03o}")),
        }
    }
    line
}

pub(super) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Refuses what a shell would not receive as it is.
pub(super) fn check(command: &Command) -> Result<(), SshError> {
    let is_name = |name: &str| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    };
    let sudo = command.sudo.iter().flat_map(|sudo| sudo.direct.iter().flatten().chain(&sudo.user).chain(&sudo.group));
    let texts = sudo.chain([&command.text]).chain(&command.cwd).map(String::as_str);
    let flaw =
        if texts.chain(command.env.iter().map(|(_, value)| value.expose_secret())).any(|text| text.contains('\0')) {
            "it holds a NUL character"
        } else if !command.env.iter().all(|(name, _)| is_name(name)) {
            "an `env` name is not made of letters, digits and `_`, or starts with a digit"
        } else if command.env.iter().any(|(name, _)| name.starts_with("_sl_") || name == "SSHLEDGER_TAG") {
            "the `env` names SSHLEDGER_TAG and `_sl_…` are the gateway's own"
        } else {
            return Ok(());
        };
    Err(SshError::Malformed { flaw })
}

/// bash reads a pipe one byte at a time.
pub(super) fn without_comments(file: &str) -> String {
    let lines = file.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.collect::<Vec<_>>().join("\n")
}
