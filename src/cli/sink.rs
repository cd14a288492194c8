//! `sink`.

use std::path::PathBuf;

use sshledger_admin::{
    operator::{SinkCredentials, SinkSpec, SinkView},
    requests, text_file,
};
use sshledger_events::{ExportFormat, SinkKind, Time};
use sshledger_outlets::sinks::Sent;

use super::{
    Context, input, output,
    output::{note, or_blank, visible},
    when,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Deliver the log to a receiver, and go on delivering new events
    Add(Box<Add>),
    /// List the sinks, how far each is behind, and why
    List,
    /// Send the latest checkpoint to a sink, and say what came of it
    Test {
        /// The sink's name
        name: String,
    },
    /// Have a sink try again now, perhaps with a new token or certificate
    Resume {
        /// The sink's name
        name: String,
        #[command(flatten)]
        credentials: SinkCredentialOptions,
    },
    /// Stop delivering to a sink; what it has stays there
    Remove {
        /// The sink's name
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Add {
    /// The sink's name
    name: String,
    /// syslog, hec (Splunk), otlp or file
    kind: SinkKind,
    /// tls://HOST[:PORT] or tcp://HOST[:PORT] for syslog, a URL for hec and otlp, a path for file
    address: String,
    /// ocsf, cef or jsonl
    #[arg(long, default_value = "ocsf")]
    format: ExportFormat,
    /// Leave out earlier events: a time, a date, or an age such as 2h or 0s [default: the whole log]
    #[arg(long, value_name = "WHEN", value_parser = when::past)]
    since: Option<Time>,
    /// Include the chunks of recorded output
    #[arg(long)]
    with_output: bool,
    /// Splunk's index [default: the token's]
    #[arg(long, value_name = "NAME")]
    index: Option<String>,
    /// Send the token as it is in this header [default: Authorization, after Splunk or Bearer]
    #[arg(long, value_name = "NAME")]
    token_header: Option<String>,
    #[command(flatten)]
    credentials: SinkCredentialOptions,
}

#[derive(clap::Args)]
pub struct SinkCredentialOptions {
    /// Read a token from a prompt or standard input; a new hec sink always does
    #[arg(long)]
    token_stdin: bool,
    /// Trust these certificate authorities, in PEM, in place of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The gateway's certificate in PEM, for a receiver that asks for one
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

impl Command {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Add(add) => {
                let sink: SinkView = door.ask(requests::AddSink(add.spec()?))?;
                let (name, address) = (&sink.status.name, &sink.status.address);
                let next = format!("`sshledger sink test {name}` tries it, and `sshledger sink list` shows its lag.");
                out.done(&sink, &format!("A running gateway delivers to {address}. {next}"))?;
            }
            Self::List => {
                let sinks: Vec<SinkView> = door.list(requests::ListSinks)?;
                let titles = ["NAME", "KIND", "FORMAT", "ADDRESS", "STATE", "BEHIND", "LAST CHECKPOINT"];
                out.table(&sinks, "There are no sinks. `sshledger sink add` adds one.", titles, cells)?;
                sinks.iter().filter(|_| !out.json).for_each(explain);
            }
            Self::Test { name } => {
                let sent: Sent = door.ask(requests::TestSink(name))?;
                out.done(&sent, &format!("Sent the record {}.", sent.id))?;
            }
            Self::Resume { name, credentials } => {
                let sink: SinkView = door.ask(requests::ResumeSink(name, credentials.read(false)?))?;
                out.done(&sink, &format!("The sink {} tries again.", sink.status.name))?;
            }
            Self::Remove { name } => {
                let sink: SinkView = door.ask(requests::RemoveSink(name))?;
                let unsent =
                    sink.status.trouble.as_ref().map(|_| format!(" It lacks {} events.", sink.status.lag_events));
                out.done(&sink, &format!("Removed the sink {}.{}", sink.status.name, or_blank(unsent)))?;
            }
        }
        Ok(())
    }
}

impl Add {
    fn spec(self) -> anyhow::Result<SinkSpec> {
        let Self { name, kind, mut address, format, since, with_output, index, token_header, credentials } = self;
        if kind == SinkKind::File {
            address = std::path::absolute(address)?.display().to_string();
        }
        let credentials = credentials.read(kind == SinkKind::Hec || token_header.is_some())?;
        Ok(SinkSpec { name, kind, address, format, output: with_output, since, index, token_header, credentials })
    }
}

impl SinkCredentialOptions {
    fn read(self, needs_token: bool) -> anyhow::Result<SinkCredentials> {
        let read = |path: Option<PathBuf>| path.as_deref().map(text_file).transpose();
        Ok(SinkCredentials {
            authorities: read(self.ca)?,
            identity: read(self.cert)?.zip(read(self.key)?.map(Into::into)),
            token: (needs_token || self.token_stdin).then(|| input::secret("The receiver's token")).transpose()?,
        })
    }
}

fn cells(SinkView { status, receiver, format }: &SinkView) -> [String; 7] {
    let behind = (status.lag_events > 0).then(|| format!("{} events, {} s", status.lag_events, status.lag_seconds));
    [
        status.name.clone(),
        receiver.to_string(),
        format.to_string(),
        status.address.clone(),
        status.state().into(),
        or_blank(behind),
        or_blank(status.anchor.as_ref().map(|anchor| output::time(anchor.at))),
    ]
}

fn explain(SinkView { status, .. }: &SinkView) {
    if let Some(trouble) = &status.trouble {
        note(&visible(&format!("{}, since {}: {}", status.name, output::time(trouble.since), trouble.error)));
    }
    if let Some(rejected) = &status.rejected {
        let last = format!("the last {}: {}", rejected.last_id, rejected.last_error);
        note(&visible(&format!(
            "{}: {} records were rejected and passed over, {last}. --json has their ids",
            status.name, rejected.count
        )));
    }
}
