//! The options that every forensic command has, for what `--from` names.

use std::path::Path;

use anyhow::bail;
use sshledger_admin::{inquiry::Examination, text_file};

use super::{Context, Usage, bucket::Bucket, output::Output};
use crate::control::Door;

#[derive(clap::Args)]
pub struct Examining<T: clap::Args> {
    #[command(flatten)]
    command: T,
    #[command(flatten)]
    options: Options,
}

/// For a command that has no options of its own.
#[derive(clap::Args)]
pub struct Nothing {}

#[derive(clap::Args)]
#[command(next_help_heading = "Trust, and reading an archive")]
struct Options {
    #[command(flatten)]
    keys: Keys,
    /// Only this gateway of the archive
    #[arg(long, value_name = "NAME")]
    gateway: Option<String>,
    /// Also show what was erased after it had been archived
    #[arg(long)]
    ignore_erasures: bool,
    #[command(flatten)]
    bucket: Bucket,
}

#[derive(clap::Args)]
pub struct Keys {
    /// A verifier key to trust, or a file of them; may be repeated [default: the one that the log names]
    #[arg(long)]
    key: Vec<String>,
}

impl Keys {
    pub(super) fn read(self) -> anyhow::Result<Option<String>> {
        (!self.key.is_empty()).then(|| keys_in(&self.key)).transpose()
    }
}

/// Each is a key, or a file of them. Gives them on lines.
pub(super) fn keys_in(given: &[String]) -> anyhow::Result<String> {
    // Every key has a `+`, so anything else was meant as a file.
    let is_file = |key: &str| Path::new(key).is_file() || !(key.contains('+') || key.trim().is_empty());
    let read = |key: &String| if is_file(key) { text_file(Path::new(key)) } else { Ok(key.clone()) };
    Ok(given.iter().map(read).collect::<Result<Vec<_>, _>>()?.join("\n"))
}

type Run<T> = fn(T, &Context) -> anyhow::Result<()>;

impl<T: clap::Args> Examining<T> {
    /// For a command that takes a home as it finds it.
    pub(super) fn examine(self, context: &Context, run: Run<T>) -> anyhow::Result<()> {
        if !self.options.keys.key.is_empty() && context.door.bundle.is_none() {
            bail!(Usage("here --key goes with --from. To check a home, run `sshledger verify --key`".into()));
        }
        self.verify(context, run)
    }

    /// For one that checks a home too.
    pub(super) fn verify(self, Context { door, out }: &Context, run: Run<T>) -> anyhow::Result<()> {
        let Options { keys, gateway, ignore_erasures, bucket } = self.options;
        let from = door.bundle.as_deref().filter(|from| from.is_dir() || from.to_string_lossy().contains("://"));
        if from.is_none() && (gateway.is_some() || ignore_erasures || bucket.is_given()) {
            bail!(Usage(
                "these options are for an archive. Name one with --from s3://BUCKET/PREFIX or a directory".into()
            ));
        }
        let (key, archive) = (keys.read()?, from.map(|from| bucket.open(from)).transpose()?);
        let examination = Examination { key, archive, gateway, ignore_erasures };
        run(self.command, &Context { door: Door { examination, ..door.clone() }, out: Output { json: out.json } })
    }
}
