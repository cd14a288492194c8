//! `rule simulate`.

use std::{os::unix::fs::PermissionsExt, path::Path};

use anyhow::bail;
use sshledger_admin::inquiry::{Proposal, SimulationRow};
use sshledger_admin::requests::inquiries;
use sshledger_events::Effect;

use super::{
    Context, Usage, config,
    filter::Period,
    history, output,
    output::{note, or_blank},
    rule::Scope,
};

const TABLE_ROWS: usize = 1000;

#[derive(clap::Args)]
#[command(
    override_usage = "sshledger rule simulate [OPTIONS] [EFFECT] <PATTERN>\n       sshledger rule simulate [OPTIONS] <FILE>"
)]
pub struct Simulate {
    /// A rule as for `rule add`, where allow may be left out; or a TOML file as `config export` writes it
    #[arg(value_name = "PROPOSAL", required = true, num_args = 1..=2)]
    words: Vec<String>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    period: Period,
}

impl Simulate {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let filter = self.period.filter()?;
        let (mut listed, mut changed, mut all, mut all_erased) = (Vec::new(), 0, 0, 0);
        door.stream(inquiries::Simulate { proposal: self.proposal()?, filter }, |row| {
            match row {
                SimulationRow::Changed(call) => {
                    changed += 1;
                    if out.json {
                        output::json(&call)?;
                    } else if changed <= TABLE_ROWS {
                        listed.push(call);
                    }
                }
                SimulationRow::Decided { calls, erased } => (all, all_erased) = (all + calls, all_erased + erased),
            }
            Ok(())
        })?;
        let erased = (all_erased > 0).then(|| format!(" {all_erased} more are erased, and were not tried."));
        let mut summary = format!("{changed} of {all} past calls would be decided differently.{}", or_blank(erased));
        if !listed.is_empty() {
            out.table_by_gateway(
                &listed,
                "",
                ["CALL", "TIME", "AGENT", "CONNECTION", "WAS", "WOULD BE", "COMMAND"],
                |row| {
                    let cells = [
                        row.call.call_id.to_string(),
                        output::time(row.call.requested_at),
                        row.call.agent.clone(),
                        or_blank(row.call.connection.as_ref()),
                        row.was.to_string(),
                        row.would_be.decision.to_string(),
                        history::command(&row.call),
                    ];
                    (row.call.gateway.clone(), cells)
                },
            )?;
        }
        if !out.json && changed > TABLE_ROWS {
            summary += &format!(" These are the newest {TABLE_ROWS}; --json lists all.");
        }
        note(&summary);
        Ok(())
    }

    fn proposal(self) -> anyhow::Result<Proposal> {
        let (effect, pattern) = match &self.words[..] {
            [effect, pattern] => {
                let unknown = |_| Usage(format!("`{effect}` is not allow, ask or deny. Put a pattern in quotes"));
                (effect.parse().map_err(unknown)?, pattern.clone())
            }
            [effect] if effect.parse::<Effect>().is_ok() => {
                bail!(Usage(format!("a pattern must follow `{effect}`, as in: rule simulate {effect} 'rm *'")));
            }
            [file] if is_configuration(Path::new(file)) => {
                if self.scope != Scope::default() {
                    bail!(Usage(
                        "the limits of a file's rules stand in the file. Give only --since and --until with it".into()
                    ));
                }
                return Ok(Proposal::File(config::read(Path::new(file))?));
            }
            words => (Effect::Allow, words.concat()),
        };
        Ok(Proposal::Rule(self.scope.rule(effect, pattern)))
    }
}

/// A pattern such as `/usr/bin/uptime` may name a file too, but that one is a program.
fn is_configuration(path: &Path) -> bool {
    match path.metadata() {
        Ok(found) if !found.is_dir() && found.permissions().mode() & 0o111 == 0 => true,
        Ok(_) => is_toml(path),
        // A mistyped name must not be tried as a pattern, while `cat app.toml` is one.
        Err(_) => is_toml(path) && !path.to_string_lossy().contains(' '),
    }
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}
