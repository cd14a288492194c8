//! Asking `ssh -G` what a client config means. It connects to nothing, but it does run `Match exec`.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, bail};
use regex::bytes::{Captures, Regex};
use tempfile::NamedTempFile;

use crate::lenient::from_home;

const SYSTEM_DIRECTORY: &str = "/etc/ssh/";
const SYSTEM_CONFIG: &str = "/etc/ssh/ssh_config";

pub struct Config {
    /// With the byte order mark gone, which ssh refuses. An `Include` does not depend on where its file is.
    copy: NamedTempFile,
    name: String,
    /// A copy of the system-wide config, which `copy` includes last.
    system: Option<NamedTempFile>,
}

/// One `Host` line.
pub struct Entry {
    pub patterns: Vec<String>,
    /// How ssh's debug output names the line.
    place: String,
}

/// What ssh would use for one destination.
#[derive(Clone)]
pub struct Resolved {
    options: String,
    debug: String,
}

impl Config {
    pub fn alone(file: &Path, text: &str) -> anyhow::Result<Self> {
        Ok(Self { copy: temporary(text)?, name: file.display().to_string(), system: None })
    }

    /// As ssh reads a user's own config. Given a file with `-F`, it would leave the system-wide one out.
    pub fn before_system_wide(file: &Path, text: &str) -> anyhow::Result<Self> {
        if file.canonicalize().is_ok_and(|file| file == Path::new(SYSTEM_CONFIG)) {
            return Self::alone(file, &with_absolute_includes(text)?);
        }
        // ssh, too, goes on without one that it cannot read.
        let Ok(system) = fs::read(SYSTEM_CONFIG) else { return Self::alone(file, text) };
        let system = temporary(&with_absolute_includes(&String::from_utf8_lossy(&system))?)?;
        let text = format!("{text}\nMatch all\nInclude \"{}\"\n", system.path().display());
        Ok(Self { system: Some(system), ..Self::alone(file, &text)? })
    }

    /// The `Host` lines of the file and of all that it includes, but not those of the system-wide config.
    pub fn entries(&self) -> anyhow::Result<Vec<Entry>> {
        // The options keep this name from being looked up, and from being its own jump host.
        let probe = self.resolve(&["-oCanonicalizeHostname=no", "-oProxyCommand=none"], "import.invalid")?;
        let (mut files, mut entries) = (Vec::new(), Vec::new());
        let read = probe.debug.lines().filter_map(|line| line.strip_prefix("debug1: Reading configuration data "));
        let system = self.system.as_ref().map(NamedTempFile::path);
        for file in read.take_while(|file| unescaped(file).ok().as_deref() != system) {
            if files.contains(&file) {
                continue;
            }
            files.push(file);
            let text = fs::read(unescaped(file)?).with_context(|| format!("cannot read {file}"))?;
            for (index, line) in String::from_utf8_lossy(&text).lines().enumerate() {
                if line.trim_end().contains('\r') {
                    bail!(
                        "its lines end in a bare carriage return, which ssh does not read. Save it with Unix line ends"
                    );
                }
                let place = format!("{file} line {}: Applying options", index + 1);
                entries.extend(host_patterns(line).map(|patterns| Entry { patterns, place }));
            }
        }
        Ok(entries)
    }

    pub fn resolve(&self, options: &[&str], destination: &str) -> anyhow::Result<Resolved> {
        let mut command = Command::new("ssh");
        command.args(["-G", "-T", "-v", "-F"]).arg(self.copy.path()).args(options).args(["--", destination]);
        let output = command.stdin(Stdio::null()).output().context("cannot run ssh; install the OpenSSH client")?;
        let debug = String::from_utf8_lossy(&output.stderr).into_owned();
        if !output.status.success() {
            let complaints = debug.lines().filter(|line| !line.starts_with("debug") && !line.starts_with("OpenSSH_"));
            let mut complaints = complaints.take(3).collect::<Vec<_>>().join("; ");
            if let Some(system) = &self.system {
                complaints = complaints.replace(&*system.path().to_string_lossy(), SYSTEM_CONFIG);
            }
            bail!("ssh says: {}", complaints.replace(&*self.copy.path().to_string_lossy(), &self.name));
        }
        Ok(Resolved { options: String::from_utf8_lossy(&output.stdout).into_owned(), debug })
    }
}

fn temporary(text: &str) -> anyhow::Result<NamedTempFile> {
    let mut copy = NamedTempFile::new()?;
    copy.write_all(text.as_bytes())?;
    Ok(copy)
}

/// ssh looks for what the system-wide config includes beside it, but for what a user's does in `~/.ssh`.
fn with_absolute_includes(system: &str) -> anyhow::Result<String> {
    let (include, word) = (Regex::new(r"(?im)^([ \t]*include[ \t=]+)([^#\n]*)")?, Regex::new(r#""[^"]*"|\S+"#)?);
    let absolute = |word: &Captures| match &word[0] {
        path @ ([b'/', ..] | [b'"', b'/', ..]) => path.to_vec(),
        path => [SYSTEM_DIRECTORY.as_bytes(), path].concat(),
    };
    let line = |line: &Captures| [&line[1], &word.replace_all(&line[2], absolute)].concat();
    Ok(String::from_utf8_lossy(&include.replace_all(system.as_bytes(), line)).into_owned())
}

/// ssh's log writes a byte outside ASCII in octal.
fn unescaped(path: &str) -> anyhow::Result<PathBuf> {
    let byte = |escape: &Captures| [escape[1].iter().fold(0, |byte: u8, digit| byte << 3 | (digit - b'0'))];
    let bytes = Regex::new(r"\\([0-3][0-7]{2})")?.replace_all(path.as_bytes(), byte);
    Ok(String::from_utf8_lossy(&bytes).into_owned().into())
}

fn host_patterns(line: &str) -> Option<Vec<String>> {
    let words = line.split(|letter: char| letter.is_whitespace() || "=\"'".contains(letter));
    let mut words = words.filter(|word| !word.is_empty()).take_while(|word| !word.starts_with('#'));
    words.next()?.eq_ignore_ascii_case("host").then(|| words.map(str::to_owned).collect())
}

impl Resolved {
    /// False for an entry in a file that is included under another `Host`.
    pub fn uses(&self, entry: &Entry) -> bool {
        self.debug.contains(&entry.place)
    }

    pub fn get(&self, option: &'static str) -> Option<&str> {
        self.all(option).next()
    }

    pub fn address(&self) -> Option<(&str, &str, u16)> {
        Some((self.get("user")?, self.get("hostname")?, self.get("port")?.parse().ok()?))
    }

    /// Of an option that names one file on each line.
    pub fn files(&self, option: &'static str, alias: &str) -> Vec<PathBuf> {
        self.all(option).map(|path| from_home(&self.expand(path, alias))).collect()
    }

    /// ssh prints these paths unquoted on one line, so any run of words may be one.
    pub fn known_hosts_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for line in self.all("userknownhostsfile").chain(self.all("globalknownhostsfile")) {
            let words: Vec<&str> = line.split(' ').collect();
            files.extend((1..=words.len()).flat_map(|run| words.windows(run)).map(|run| from_home(&run.join(" "))));
        }
        files
    }

    fn all(&self, option: &'static str) -> impl Iterator<Item = &str> {
        let values = self.options.lines().filter_map(move |line| line.strip_prefix(option)?.strip_prefix(' '));
        values.filter(move |value| *value != "none" || ["user", "hostname", "identityagent"].contains(&option))
    }

    /// `ssh -G` leaves the tokens and variables in the names of keys as they are.
    fn expand(&self, path: &str, alias: &str) -> String {
        let (mut expanded, mut rest) = (String::new(), path);
        while let Some(letter) = rest.chars().next() {
            let variable = rest.strip_prefix("${").and_then(|rest| rest.split_once('}'));
            let variable = variable.and_then(|(name, rest)| Some((std::env::var(name).ok()?, rest)));
            let token = rest.split_at_checked(2).and_then(|(token, rest)| Some((self.token(token, alias)?, rest)));
            let (text, after) = variable.or(token).unwrap_or_else(|| (letter.into(), &rest[letter.len_utf8()..]));
            expanded += &text;
            rest = after;
        }
        expanded
    }

    fn token(&self, token: &str, alias: &str) -> Option<String> {
        Some(match token {
            "%%" => "%".into(),
            "%d" => dirs::home_dir()?.to_str()?.into(),
            "%h" => self.get("hostname")?.into(),
            "%i" => uzers::get_current_uid().to_string(),
            "%k" => self.get("hostkeyalias").unwrap_or(alias).into(),
            "%n" => alias.into(),
            "%p" => self.get("port")?.into(),
            "%r" => self.get("user")?.into(),
            "%u" => uzers::get_current_username()?.into_string().ok()?,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_lines_are_read_as_people_write_them() {
        for line in ["Host a b", "\tHOST=a  \"b\" # c", "host = a b\r"] {
            assert_eq!(host_patterns(line).unwrap(), ["a", "b"], "{line}");
        }
        for line in ["HostName a", "# Host a", "Match host a", ""] {
            assert_eq!(host_patterns(line), None, "{line}");
        }
    }

    #[test]
    fn includes_of_the_system_wide_config_stay_beside_it() {
        let copy = with_absolute_includes("Host a\n include=d/*.conf /b \"c d\" \"/e f\" # g\n#Include h").unwrap();
        assert_eq!(copy, "Host a\n include=/etc/ssh/d/*.conf /b /etc/ssh/\"c d\" \"/e f\" # g\n#Include h");
    }

    #[test]
    fn tokens_in_the_name_of_a_key_are_expanded_once() {
        let resolved = Resolved { options: "user me\nhostname h.test\nport 2\n".into(), debug: String::new() };
        assert_eq!(resolved.expand("/é/%r@%h:%p-%n-%%h-%Z%", "web"), "/é/me@h.test:2-web-%h-%Z%");
    }
}
