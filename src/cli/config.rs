//! `config`.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use clap::Subcommand;
use sshledger_admin::{operator::ConfigFile, requests, text_file};
use sshledger_replay::Difference;

use super::{
    Context, input, output,
    output::{note, visible},
};

/// The parser takes up to a kilobyte for each key and value. This is enough for ten thousand connections.
const MOST_MARKS: usize = 200_000;

#[derive(Subcommand)]
pub enum Command {
    /// Print settings, connections and rules as TOML, without secrets
    Export,
    /// Make settings, connections and rules what a file says
    Apply {
        /// A TOML file, as `config export` writes it
        file: PathBuf,
        /// List the differences, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Remove the connections that the file lacks, and their stored credentials
        #[arg(long)]
        prune: bool,
        #[command(flatten)]
        yes: input::Yes,
    },
}

impl Command {
    pub(super) fn run(self, Context { door, out, .. }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Export => {
                let file: ConfigFile = door.ask(requests::ExportConfig)?;
                if out.json { output::json(&file)? } else { output::bytes(toml::to_string(&file)?.as_bytes())? }
            }
            Self::Apply { file, dry_run, prune, yes } => {
                let file = read(&file)?;
                let apply =
                    |consent| Ok(door.list(requests::ApplyConfig { file: file.clone(), prune, dry_run, consent })?);
                let differences: Vec<Difference> = yes.ask(apply)?;
                for difference in &differences {
                    out.show(difference, describe)?;
                }
                let changes = differences.iter().filter(|difference| difference.change != "keep").count();
                note(&match changes {
                    0 => "Nothing to change.".into(),
                    _ if dry_run => format!("Would change: {changes}. Nothing was changed."),
                    _ => format!("Changed: {changes}."),
                });
                if changes < differences.len() {
                    note("To remove the connections that the file lacks, give --prune.");
                }
            }
        }
        Ok(())
    }
}

/// The parser's own report quotes the line, which may hold a password that was put there by mistake.
pub(super) fn read(path: &Path) -> anyhow::Result<ConfigFile> {
    let text = text_file(path)?;
    ensure!(
        text.matches(['=', ',', '.', '[']).nth(MOST_MARKS).is_none(),
        "{} is over the limit of 200,000 keys and values, counted by its `=`, `,`, `.` and `[`. Nothing was changed",
        path.display()
    );
    toml::from_str(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        anyhow!("{}, line {line}: {}. Nothing was changed", path.display(), error.message().trim())
    })
}

fn describe(Difference { change, kind, name, id, details, weakens }: &Difference) -> String {
    let details: String = details.iter().map(|detail| format!("\n{:8}{}", "", visible(detail))).collect();
    let id = id.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
    format!("{change:<8}{kind} {}{id}{}{details}", visible(name), if *weakens { "  [weakens]" } else { "" })
}
