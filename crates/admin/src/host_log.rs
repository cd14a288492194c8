//! Reading the logins out of a host's sshd log: syslog's files, `journalctl`'s output, or sshd's own bare lines.

use std::{
    collections::{BTreeSet, HashSet},
    io::{self, BufRead, BufReader, Read},
    sync::LazyLock,
};

use flate2::bufread::MultiGzDecoder;
use jiff::{Timestamp, civil, fmt::strtime, tz::TimeZone};
use regex::Regex;
use serde_json::Value;
use sshledger_events::{HostLogin, Time};
use sshledger_replay::query::reconcile::WITH_PORT;

/// They go to the gateway in one request.
const MOST_LOGINS: usize = 70_000;
const LINE_BYTES: u64 = 64 << 10;
const MOST_HOSTS: usize = 100;
/// How a file that is no text begins, and what to do with it.
const OTHER_FORMATS: [(&[u8], &str); 6] = [
    (b"LPKSHHRH", "it is a binary journal. Pipe in `journalctl --file FILE -o short-iso`, and name `-` as the file"),
    (b"\x28\xb5\x2f\xfd", "it is compressed with zstd. Pipe in `zstd -dc FILE`, and name `-` as the file"),
    (b"\xfd7zXZ", "it is compressed with xz. Pipe in `xz -dc FILE`, and name `-` as the file"),
    (b"BZh", "it is compressed with bzip2. Pipe in `bzip2 -dc FILE`, and name `-` as the file"),
    (b"\xff\xfe", "it is in UTF-16. Save it as UTF-8"),
    (b"\xfe\xff", "it is in UTF-16. Save it as UTF-8"),
];

/// The message must begin where a line's own message does, since anyone can put these words into a user name or a command.
static LINE: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(
        r"(?x)^ (?: <\d+> (?: 1\ )? )?
        (?: (?: (?: [A-Z][a-z]{2}\ )? (?<iso> \d{4}-\d\d-\d\d [T\ ] \d\d:\d\d:\d\d (?: \.\d+ )? )
                (?: (?<offset> Z | \ ?[+-]\d\d(?: :?\d\d )? | \ UTC ) | \ [A-Z]{3,5} )?
              | (?<syslog> \p{L}{3,4}\.? \ + \d{1,2} \  \d\d:\d\d:\d\d ) (?: \.\d+ )?
              | (?<unix> \d{10} ) \.\d+
              | \[ \ * \d+\.\d+ \]
            ) \ + )?
        (?: (?: (?<host> [\w.:-]+ ) \  )? (?: auth(?:priv)?\.[a-z]+ \  )?
            (?: [\w./-]* sshd [\w.-]* (?: \[\d+\] )? :\ + | sshd \S* \  \S+ \  \S+ \  (?: - | \[.*?\] ) \  ) )?
        (?: message\ repeated\ \d+\ times:\ \[\  )?
        Accepted\ (?<method> \S+ )\ for\ (?<user> \S+ )\ from\ (?<address> \S+ )\ port\ (?<port> \d+ )
        (?: \ ssh2:\ \S+\ (?<key> [\w+/:=]+ ) (?: \ ID\ .*\ \(serial\ (?<serial> \d+ )\) )? )?",
    )
});

#[derive(Debug, thiserror::Error)]
pub enum HostLogError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("{0}")]
    OtherFormat(&'static str),
    #[error("it has more than {MOST_LOGINS} logins of this account. Check a part at a time, with --since and --until")]
    TooMany,
    #[error(transparent)]
    Pattern(#[from] regex::Error),
}

/// Gathers the logins of some accounts from any number of files. A line that two of them have counts once.
pub struct HostLog<'a> {
    /// For times that are logged without one.
    zone: TimeZone,
    is_wanted: &'a dyn Fn(Option<&str>, &HostLogin) -> bool,
    seen: HashSet<HostLogin>,
    pub logins: Vec<HostLogin>,
    /// The names that the wanted lines give for their machine.
    pub hosts: BTreeSet<String>,
    /// Also those that are not wanted.
    pub logins_read: u64,
    /// Lines that speak of a login, and are in no known form.
    pub doubtful: u64,
}

impl<'a> HostLog<'a> {
    /// `is_wanted` is also given the name of the line's machine, if it has one.
    pub fn new(zone: TimeZone, is_wanted: &'a dyn Fn(Option<&str>, &HostLogin) -> bool) -> Self {
        let (seen, logins, hosts, logins_read, doubtful) = Default::default();
        Self { zone, is_wanted, seen, logins, hosts, logins_read, doubtful }
    }

    /// Plain or gzipped. Syslog's times have no year, and are taken to be in the twelve months up to `written_at`.
    pub fn read(&mut self, input: impl Read, written_at: Time) -> Result<(), HostLogError> {
        let mut input = BufReader::new(input);
        if input.fill_buf()?.starts_with(b"\x1f\x8b") {
            return self.read_lines(BufReader::new(MultiGzDecoder::new(input)), written_at);
        }
        self.read_lines(input, written_at)
    }

    fn read_lines(&mut self, mut input: impl BufRead, written_at: Time) -> Result<(), HostLogError> {
        let start = input.fill_buf()?;
        if let Some((_, advice)) = OTHER_FORMATS.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(HostLogError::OtherFormat(advice));
        }
        let (pattern, mut bytes) = (LINE.as_ref().map_err(Clone::clone)?, Vec::new());
        while input.by_ref().take(LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
            if bytes.last() != Some(&b'\n') {
                input.skip_until(b'\n')?;
            }
            // A crash, or rotation by truncating, leaves zeros before the next line.
            let line = String::from_utf8_lossy(&bytes);
            let line = line.trim_start_matches(['\u{feff}', '\0']).trim();
            if line.split_once("Accepted ").is_some_and(|(_, rest)| rest.contains(" for ") && rest.contains(" port ")) {
                match self.parse(pattern, line, written_at) {
                    Some((host, login)) => self.add(host, login)?,
                    None => self.doubtful += 1,
                }
            }
            bytes.clear();
        }
        Ok(())
    }

    fn add(&mut self, host: Option<String>, login: HostLogin) -> Result<(), HostLogError> {
        self.logins_read += 1;
        // Two lines without a time are two logins, since ports come round again.
        if (self.is_wanted)(host.as_deref(), &login) && (login.at.is_none() || self.seen.insert(login.clone())) {
            self.hosts.extend(host.filter(|_| self.hosts.len() < MOST_HOSTS));
            self.logins.push(login);
        }
        if self.logins.len() > MOST_LOGINS { Err(HostLogError::TooMany) } else { Ok(()) }
    }

    fn parse(&self, pattern: &Regex, line: &str, written_at: Time) -> Option<(Option<String>, HostLogin)> {
        if let Ok(entry @ Value::Object(_)) = serde_json::from_str(line) {
            let (_, login) = self.parse(pattern, entry["MESSAGE"].as_str()?, written_at)?;
            let at = entry["__REALTIME_TIMESTAMP"].as_str().and_then(|micros| micros.parse().ok()).map(Time);
            return Some((
                entry["_HOSTNAME"].as_str().map(Into::into),
                HostLogin { at: at.map(to_the_second), ..login },
            ));
        }
        let found = pattern.captures(line)?;
        let part = |name| found.name(name).map(|part| part.as_str());
        let at = match (part("iso"), part("offset").map(str::trim), part("syslog"), part("unix")) {
            (Some(time), Some(offset), ..) => format!("{time}{}", offset.replace("UTC", "Z")).parse().ok(),
            (Some(time), None, ..) => time.parse().ok().and_then(|time| self.zone.to_timestamp(time).ok()),
            (_, _, Some(time), _) => self.in_its_year(time, written_at),
            (.., unix) => unix.and_then(|seconds| Timestamp::from_second(seconds.parse().ok()?).ok()),
        };
        let login = HostLogin {
            at: at.map(|at| to_the_second(at.into())),
            user: part("user")?.into(),
            source_address: part("address")?.trim_start_matches("::ffff:").into(),
            source_port: part("port")?.parse().ok()?,
            method: part("method")?.into(),
            key: part("key").map(Into::into),
            serial: part("serial").and_then(|serial| serial.parse().ok()),
        };
        Some((part("host").map(Into::into), login))
    }

    /// None for a month's name in another language.
    fn in_its_year(&self, text: &str, written_at: Time) -> Option<Timestamp> {
        let latest = written_at.plus(WITH_PORT).timestamp();
        let (year, text) =
            (self.zone.to_datetime(latest).year(), text.split_whitespace().collect::<Vec<_>>().join(" "));
        let in_year = |year| {
            let time: civil::DateTime =
                strtime::parse("%Y %b %d %H:%M:%S", format!("{year} {text}")).ok()?.to_datetime().ok()?;
            self.zone.to_timestamp(time).ok()
        };
        [year, year - 1].into_iter().filter_map(in_year).find(|time| *time <= latest)
    }
}

/// So that a login is the same one in a file and in the journal.
fn to_the_second(time: Time) -> Time {
    Time(time.0 - time.0 % 1_000_000)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MESSAGE: &str = "Accepted publickey for ops from 192.0.2.7 port 50122 ssh2: ED25519 SHA256:abc+/d";

    fn read(text: impl AsRef<[u8]>) -> Result<HostLog<'static>, HostLogError> {
        let mut log = HostLog::new(TimeZone::fixed(jiff::tz::offset(1)), &|_, _| true);
        log.read(text.as_ref(), "2027-01-02T00:00:00Z".parse::<Timestamp>().unwrap().into()).map(|()| log)
    }

    #[test]
    fn every_form_of_a_line_gives_the_same_login() {
        let at = Some("2026-12-03T09:05:07Z".parse::<Timestamp>().unwrap().into());
        let (user, source_address, method) = ("ops".into(), "192.0.2.7".into(), "publickey".into());
        let login = HostLogin {
            at,
            user,
            source_address,
            source_port: 50122,
            method,
            serial: None,
            key: Some("SHA256:abc+/d".into()),
        };
        for prefix in [
            "Dec  3 10:05:07 web sshd[812]: ",
            "Dec 03 10:05:07.123456 web sshd-session[812]: ",
            "Dec  3 10:05:07 web auth.info sshd[812]: ",
            "<38>Dec  3 10:05:07 web sshd[812]: ",
            "\u{feff}2026-12-03T04:05:07.250000-05:00 web sshd[812]: ",
            "\0\x002026-12-03T09:05:07+0000 web sshd[812]: ",
            "2026-12-03 10:05:07 web /usr/sbin/sshd[812]: ",
            "Thu 2026-12-03 09:05:07 UTC web sshd[812]: ",
            "Thu 2026-12-03 10:05:07 CET web sshd[812]: ",
            "1796288707.123456 web sshd[812]: ",
            "<38>1 2026-12-03T09:05:07.1Z web sshd 812 - - ",
            "Dec  3 10:05:07 web sshd[812]: message repeated 2 times: [ ",
        ] {
            let log = read(format!("{prefix}{MESSAGE}\r\n")).unwrap();
            assert_eq!((log.logins, Vec::from_iter(log.hosts)), (vec![login.clone()], vec!["web".into()]), "{prefix}");
        }
        let entry =
            serde_json::json!({"MESSAGE": MESSAGE, "__REALTIME_TIMESTAMP": "1796288707123456", "_HOSTNAME": "web"});
        for line in [entry.to_string(), format!("2026-12-03T09:05:07.5Z {MESSAGE}")] {
            assert_eq!(read(line).unwrap().logins, std::slice::from_ref(&login));
        }
        for prefix in ["", "[  812.123456] web sshd[812]: ", "Dez 03 10:05:07 web sshd[812]: "] {
            assert_eq!(read(format!("{prefix}{MESSAGE}")).unwrap().logins, [HostLogin { at: None, ..login.clone() }]);
        }
    }

    #[test]
    fn the_words_inside_another_message_are_no_login() {
        for prefix in [
            "Invalid user ",
            "Dec  3 10:05:07 web sshd[812]: Invalid user ",
            "Dec  3 10:05:07 web sudo: ops : COMMAND=echo sshd[1]: ",
        ] {
            let log = read(format!("{prefix}{MESSAGE}")).unwrap();
            assert_eq!((log.logins.len(), log.doubtful), (0, 1), "{prefix}");
        }
    }

    #[test]
    fn a_file_that_is_no_text_says_what_to_do() {
        assert!(read(b"LPKSHHRH\0\0").err().unwrap().to_string().contains("journalctl --file"));
        assert!(matches!(read(b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b"), Err(HostLogError::Unreadable(_))));
    }
}
