//! What each kind of receiver wants around a record.

use std::io::Write;

use sshledger_events::{ExportFormat, Sink, SinkKind};
use sshledger_replay::{Record, Severity};

/// With its count. rsyslog splits a longer one.
const FRAME_BYTES: usize = 8000;
/// Escaped once more, such a record still fits one request.
const HTTP_RECORD_BYTES: usize = 400_000;
const LOG_AUDIT_FACILITY: u8 = 13;

pub(super) struct Envelope {
    kind: SinkKind,
    format: ExportFormat,
    index: Option<String>,
    line: Vec<u8>,
    host: String,
}

impl Envelope {
    pub fn new(sink: &Sink) -> Self {
        Self { kind: sink.kind, format: sink.format, index: sink.index.clone(), line: Vec::new(), host: host_name() }
    }

    pub fn wrap(&mut self, record: &Record, out: &mut Vec<u8>) {
        self.line.clear();
        // Writing to a vector cannot fail.
        let _ = match self.kind {
            SinkKind::Syslog => self.syslog(record, out),
            SinkKind::Hec => self.hec(record, out),
            SinkKind::Otlp => self.otlp(record, out),
            SinkKind::File => {
                record.write(self.format, usize::MAX, out);
                out.write_all(b"\n")
            }
        };
    }

    /// RFC 5424, counted as in RFC 5425. The message has no byte order mark, which parsers of JSON and CEF refuse.
    fn syslog(&mut self, record: &Record, out: &mut Vec<u8>) -> std::io::Result<()> {
        let severity = match record.severity() {
            Severity::Informational => 6,
            Severity::Low => 5,
            Severity::Medium => 4,
            Severity::High => 3,
        };
        let priority = LOG_AUDIT_FACILITY * 8 + severity;
        write!(self.line, "<{priority}>1 {} {} sshledger - {} - ", record.time, self.host, record.kind)?;
        record.write(self.format, FRAME_BYTES - "8000 ".len() - self.line.len(), &mut self.line);
        write!(out, "{} ", self.line.len())?;
        out.write_all(&self.line)
    }

    fn hec(&mut self, record: &Record, out: &mut Vec<u8>) -> std::io::Result<()> {
        let (seconds, micros) = (record.time.0 / 1_000_000, record.time.0 % 1_000_000);
        write!(out, r#"{{"time":{seconds}.{micros:06},"host":"{}","source":"sshledger","#, self.host)?;
        if let Some(index) = &self.index {
            write!(out, r#""index":{},"#, serde_json::to_string(index)?)?;
        }
        write!(out, r#""sourcetype":"sshledger:{}","event":"#, self.format)?;
        if self.format == ExportFormat::Cef {
            self.as_string(record, out)?;
        } else {
            record.write(self.format, HTTP_RECORD_BYTES, out);
        }
        out.write_all(b"}\n")
    }

    /// One `LogRecord`, and a comma.
    fn otlp(&mut self, record: &Record, out: &mut Vec<u8>) -> std::io::Result<()> {
        let severity = match record.severity() {
            Severity::Informational => 9,
            Severity::Low => 10,
            Severity::Medium => 13,
            Severity::High => 17,
        };
        let (micros, kind, id) = (record.time.0, record.kind, serde_json::to_string(&record.id)?);
        write!(out, r#"{{"timeUnixNano":"{micros}000","severityNumber":{severity},"eventName":"sshledger.{kind}","#)?;
        write!(out, r#""attributes":[{{"key":"log.record.uid","value":{{"stringValue":{id}}}}}],"#)?;
        out.write_all(br#""body":{"stringValue":"#)?;
        self.as_string(record, out)?;
        out.write_all(b"}},")
    }

    fn as_string(&mut self, record: &Record, out: &mut Vec<u8>) -> std::io::Result<()> {
        record.write(self.format, HTTP_RECORD_BYTES, &mut self.line);
        Ok(serde_json::to_writer(out, &String::from_utf8_lossy(&self.line))?)
    }
}

/// An `ExportLogsServiceRequest` of wrapped records.
pub(super) fn otlp_request(records: &[u8]) -> Vec<u8> {
    let attribute = |key, value: &str| serde_json::json!({"key": key, "value": {"stringValue": value}});
    let attributes = [attribute("service.name", "sshledger"), attribute("host.name", &host_name())];
    let resource = serde_json::json!({"attributes": attributes});
    let start = format!(
        r#"{{"resourceLogs":[{{"resource":{resource},"scopeLogs":[{{"scope":{{"name":"sshledger"}},"logRecords":["#
    );
    [start.as_bytes(), records.strip_suffix(b",").unwrap_or(records), b"]}]}]}"].concat()
}

/// Syslog's word for an unknown one is a dash.
fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let name: String =
        name.chars().filter(|letter| letter.is_ascii_alphanumeric() || "._-".contains(*letter)).collect();
    if name.is_empty() { "-".into() } else { name }
}
