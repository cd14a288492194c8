//! A record in ArcSight's Common Event Format.

use std::{fmt::Display, io::Write, net::IpAddr};

use sshledger_events::{Status, Tool, Verdict};

use super::{
    mapping::Severity,
    record::{Record, Summary},
    render::{MARK, cut},
};
use crate::visible::is_hidden;

/// The longest name that the format allows.
const NAME_BYTES: usize = 512;
/// In characters, as the format's dictionary has them: of `cs1` to `cs6`, and of its other long strings.
const CUSTOM_STRING: usize = 4000;
const STRING: usize = 1023;

struct Line<'a> {
    out: &'a mut Vec<u8>,
    /// Of any one value.
    longest: usize,
    was_cut: bool,
}

/// No value gets more than `longest` bytes before it is escaped.
pub(super) fn write(record: &Record, longest: usize, out: &mut Vec<u8>) {
    let mapping = record.mapping;
    let mut line = Line { out, longest, was_cut: record.truncated };
    line.push(concat!("CEF:0|sshledger|sshledger|", env!("CARGO_PKG_VERSION"), "|"));
    line.push(record.kind);
    line.push("|");
    line.escaped(&cut(&Summary(record).to_string(), NAME_BYTES.min(longest)), b'|');
    line.push(match mapping.severity {
        Severity::Informational => "|1|",
        Severity::Low => "|3|",
        Severity::Medium => "|5|",
        Severity::High => "|8|",
    });
    line.push("externalId=");
    line.escaped(&record.id.to_string(), b'=');
    line.plain(" rt=", Some(record.time.0 / 1000));
    line.text(" cat=", Some(mapping.class.term().1));
    line.text(" act=", mapping.activity.map(|(_, name)| name));
    line.text(" outcome=", mapping.succeeded.map(|yes| if yes { "success" } else { "failure" }));
    // Whether anything was cut is known only at the end, and belongs with the short fields.
    let mark_at = line.out.len();
    line.plain(" sshledgerErased=", record.erased.then_some(true));
    line.text(" suser=", record.by.or(record.person).or(record.agent));
    match record.source_ip {
        Some(IpAddr::V6(ip)) => line.plain(" c6a2Label=Source IPv6 Address c6a2=", Some(ip)),
        ip => line.plain(" src=", ip),
    }
    line.plain(" spt=", record.source_port);
    line.text(" dhost=", record.host);
    line.plain(" dpt=", record.port);
    line.text(" duser=", record.user);
    line.plain(" dpid=", record.pid);
    line.plain(" fileHash=", record.sha256);
    line.plain(" cnt=", record.count);
    line.plain(" cs3Label=callId cs3=", record.call_id);
    line.text(" cs4Label=owner cs4=", record.owner);
    line.text(" cs5Label=approvedBy cs5=", record.approved_by);
    line.text(" cs6Label=decidedBy cs6=", record.decided_by);
    line.plain(" cn1Label=exitCode cn1=", record.exit_code);
    line.plain(" cn2Label=durationMs cn2=", record.duration_ms);
    line.plain(" cn3Label=bytes cn3=", record.bytes);
    line.text(" flexString2Label=agent flexString2=", record.agent);
    line.text(" sshledgerTool=", record.tool.map(Tool::name));
    line.text(" sshledgerStatus=", record.status.map(Status::name));
    line.text(" sshledgerDecision=", record.decision.map(Verdict::name));
    line.text(" sshledgerEndorsedBy=", record.endorsed_by);
    line.plain(" sshledgerWaitMs=", record.wait_ms);
    line.plain(" sshledgerBreakGlass=", record.break_glass.then_some(true));
    line.plain(" sshledgerWeakens=", record.weakens.then_some(true));
    line.plain(" sshledgerSignInId=", record.sign_in_id);
    line.plain(" sshledgerSignInMethod=", record.sign_in_method);
    line.plain(" sshledgerJobId=", record.job_id);
    line.plain(" sshledgerParentId=", record.parent_id);
    line.plain(" sshledgerSessionId=", record.session_id);
    line.plain(" sshledgerById=", record.by_id);
    line.plain(" sshledgerOwnerId=", record.owner_id);
    line.text(" sshledgerRunAs=", record.run_as);
    line.text(" sshledgerTags=", record.tags.map(|tags| tags.join(",")).as_deref());
    line.limited(" flexString1Label=connection flexString1=", record.connection, STRING);
    line.text(" sshledgerSignal=", record.signal);
    line.text(" sshledgerSubject=", record.subject.or(record.subject_id));
    line.limited(" filePath=", record.path, STRING);
    line.limited(" cs1Label=command cs1=", record.command, CUSTOM_STRING);
    line.text(" sshledgerCwd=", record.cwd);
    line.text(" sshledgerChange=", record.change);
    line.limited(" cs2Label=reason cs2=", record.reason, CUSTOM_STRING);
    line.limited(" reason=", record.error, STRING);
    line.text(" sshledgerCheckpoint=", record.checkpoint);
    line.text(" sshledgerOutput=", record.output.as_deref());
    line.text(" sshledgerBody=", record.body.and_then(|body| serde_json::to_string(body).ok()).as_deref());
    if line.was_cut {
        line.out.splice(mark_at..mark_at, *b" sshledgerTruncated=true");
    }
}

impl Line<'_> {
    fn push(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    /// For a value that needs no escaping.
    fn plain(&mut self, key: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.push(key);
            // Writing to a vector cannot fail.
            let _ = write!(self.out, "{value}");
        }
    }

    fn text(&mut self, key: &str, value: Option<&str>) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            self.push(key);
            self.was_cut |= value.len() > self.longest;
            self.escaped(&cut(value, self.longest), b'=');
        }
    }

    /// For a key whose value may have `most` characters. They are counted as written, so no receiver cuts off the mark.
    fn limited(&mut self, key: &str, value: Option<&str>, most: usize) {
        let width = |letter: char| match letter {
            '\n' | '\r' | '\\' | '=' => 2,
            _ if is_hidden(letter) => format!("<U+{:04X}>", u32::from(letter)).len(),
            _ => letter.len_utf16(),
        };
        let end_of = |text: &str, room: usize| {
            let mut used = 0;
            text.char_indices()
                .find(|(_, letter)| {
                    used += width(*letter);
                    used > room
                })
                .map(|(end, _)| end)
        };
        let Some(text) = value.filter(|text| end_of(text, most).is_some()) else { return self.text(key, value) };
        let kept = end_of(text, most - MARK.chars().count()).and_then(|end| text.get(..end)).unwrap_or_default();
        self.was_cut = true;
        self.text(key, Some(&[kept, MARK].concat()));
    }

    /// `separator` is `|` in the prefix, which has no escape for a line's end, and `=` in the extensions.
    fn escaped(&mut self, mut text: &str, separator: u8) {
        let is_plain = |byte: u8| matches!(byte, b' '..=b'~') && byte != b'\\' && byte != separator;
        loop {
            let (plain, rest) = text.split_at(text.bytes().position(|byte| !is_plain(byte)).unwrap_or(text.len()));
            self.push(plain);
            let mut letters = rest.chars();
            match letters.next() {
                None => return,
                Some('\n') if separator == b'=' => self.push("\\n"),
                Some('\r') if separator == b'=' => self.push("\\r"),
                Some(letter) if is_hidden(letter) => drop(write!(self.out, "<U+{:04X}>", u32::from(letter))),
                Some(letter) if letter.is_ascii() => self.plain("\\", Some(letter)),
                Some(letter) => self.plain("", Some(letter)),
            }
            text = letters.as_str();
        }
    }
}
