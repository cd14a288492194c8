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

pub struct Config {
    /// With the byte order mark gone, which ssh refuses. An `Include` does not depend on where its file is.
    copy: NamedTempFile,
    name: String,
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
    pub fn new(file: &Path, text: &str) -> anyhow::Result<Self> {
        let mut copy = NamedTempFile::new()?;
        copy.write_all(text.as_bytes())?;
        Ok(Self { copy, name: file.display().to_string() })
    }

    /// The `Host` lines of the file and of all that it includes.
    pub fn entries(&self) -> anyhow::Result<Vec<Entry>> {
        // The options keep this name from being looked up, and from being its own jump host.
        let probe = self.resolve(&["-oCanonicalizeHostname=no", "-oProxyCommand=none"], "import.invalid")?;
        let (mut files, mut entries) = (Vec::new(), Vec::new());
        for file in probe.debug.lines().filter_map(|line| line.strip_prefix("debug1: Reading configuration data ")) {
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
            let complaints = complaints.take(3).collect::<Vec<_>>().join("; ");
            bail!("ssh says: {}", complaints.replace(&*self.copy.path().to_string_lossy(), &self.name));
        }
        Ok(Resolved { options: String::from_utf8_lossy(&output.stdout).into_owned(), debug })
    }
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
    fn tokens_in_the_name_of_a_key_are_expanded_once() {
        let resolved = Resolved { options: "user me\nhostname h.test\nport 2\n".into(), debug: String::new() };
        assert_eq!(resolved.expand("/é/%r@%h:%p-%n-%%h-%Z%", "web"), "/é/me@h.test:2-web-%h-%Z%");
    }
}
