//! `rule`.

use clap::Subcommand;
use sshledger_admin::{
    operator::{RuleSpec, RuleTrial, RuleView, TrialResult, rule_limits},
    requests,
};
use sshledger_events::{Effect, ShellCommand, Time};
use sshledger_policy as policy;

use super::{
    Context,
    output::{note, visible},
    when,
};

#[derive(Subcommand)]
pub enum Command {
    /// Add a rule, such as: rule add allow 'systemctl status *'
    Add {
        /// allow, ask or deny
        effect: Effect,
        /// A command, or a file tool and a path, with * as a wildcard; quote it
        pattern: String,
        #[command(flatten)]
        scope: Scope,
        /// A variable that an allowed request may set; may be repeated
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        env: Vec<String>,
        /// A named secret that an allowed request may use, as NAME or VARIABLE=NAME; may be repeated
        #[arg(long = "secret", value_name = "NAME", value_delimiter = ',')]
        secrets: Vec<String>,
        /// An allowed request may have standard input
        #[arg(long)]
        input: bool,
        /// An allowed request must say what it is for, or it waits for a person
        #[arg(long)]
        needs_purpose: bool,
    },
    /// Allow a ready-made set of commands
    Preset {
        /// read-only: the everyday commands that only look
        #[arg(value_parser = ["read-only"])]
        name: String,
        #[command(flatten)]
        scope: Scope,
        /// Also through sudo
        #[arg(long)]
        sudo: bool,
    },
    /// List the rules in force
    List,
    /// Remove a rule by its id, or the start of it
    Remove {
        /// The rule's id, from `rule list`
        id: String,
    },
    /// List the past calls that another rule, or another configuration, would have decided differently
    Simulate(super::Examining<super::simulate::Simulate>),
    /// Say what would become of a command, and why, without running it
    Test {
        /// The connection on which the command would run
        connection: String,
        /// The command line, quoted as one argument
        command: String,
        /// The request asks for sudo
        #[arg(long)]
        sudo: bool,
        /// The directory in which it would run
        #[arg(long, value_name = "DIR")]
        cwd: Option<String>,
        /// A variable that the request sets; may be repeated
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        env: Vec<String>,
        /// A named secret that the request uses; may be repeated
        #[arg(long = "secret", value_name = "VARIABLE=NAME", value_parser = secret_use)]
        secrets: Vec<(String, String)>,
        /// Also apply the rules that are limited to this agent
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
    },
}

#[derive(Default, PartialEq, clap::Args)]
pub struct Scope {
    /// Only on this connection; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    connection: Vec<String>,
    /// Only on connections with this tag; may be repeated
    #[arg(long, value_delimiter = ',')]
    tag: Vec<String>,
    /// Only for this agent; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    agent: Vec<String>,
    /// Only in this working directory, or below it
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// A time, or a span from now such as 8h
    #[arg(long, value_name = "WHEN", value_parser = when::future)]
    expires: Option<Time>,
}

impl Scope {
    pub(super) fn rule(self, effect: Effect, pattern: String) -> RuleSpec {
        let Self { connection: connections, tag: tags, agent: agents, cwd, expires: expires_at } = self;
        RuleSpec {
            effect,
            pattern,
            connections,
            tags,
            agents,
            cwd,
            expires_at,
            env: Vec::new(),
            secrets: Vec::new(),
            input: false,
            needs_purpose: false,
        }
    }
}

impl Command {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<()> {
        let Context { door, out } = context;
        match self {
            Self::Add { effect, pattern, scope, env, secrets, input, needs_purpose } => {
                add(context, RuleSpec { env, secrets, input, needs_purpose, ..scope.rule(effect, pattern) })?
            }
            Self::Preset { scope, sudo, .. } => {
                add(context, scope.rule(Effect::Allow, policy::preset_pattern(sudo).into()))?
            }
            Self::Simulate(simulate) => simulate.examine(context, super::simulate::Simulate::run)?,
            Self::List => {
                let if_empty = "No rules. Add one with: sshledger rule add allow 'systemctl status *'";
                out.table(
                    &door.list::<RuleView>(requests::ListRules)?,
                    if_empty,
                    ["ID", "EFFECT", "PATTERN", "LIMITED TO"],
                    |rule| {
                        [
                            rule.id.to_string(),
                            rule.spec.effect.to_string(),
                            rule.spec.pattern.clone(),
                            rule_limits(rule, &jiff::tz::TimeZone::system()),
                        ]
                    },
                )?;
            }
            Self::Remove { id } => {
                let rule: RuleView = door.ask(requests::RemoveRule(id))?;
                out.done(&rule, &format!("Removed {}", describe(&rule)))?;
            }
            Self::Test { connection, command, sudo, cwd, env, secrets, agent } => {
                let secrets = secrets.into_iter().collect();
                let trial =
                    RuleTrial { connection, agent, command: ShellCommand { text: command, cwd, env, secrets, sudo } };
                let result: TrialResult = door.ask(requests::TryRules(trial))?;
                out.show(&result, |result| format!("{}\n{}", result.decision.decision, visible(&result.why)))?;
            }
        }
        Ok(())
    }
}

fn add(context: &Context, spec: RuleSpec) -> anyhow::Result<()> {
    let rule: RuleView = context.door.ask(requests::AddRule(spec))?;
    context.out.done(&rule, &format!("Added {}", describe(&rule)))?;
    warn(&rule);
    Ok(())
}

pub fn warn(rule: &RuleView) {
    if let Some(warning) = &rule.warning {
        note(&format!("Warning: {}", visible(warning)));
    }
}

pub fn describe(rule: &RuleView) -> String {
    let limits = Some(rule_limits(rule, &jiff::tz::TimeZone::system())).filter(|limits| !limits.is_empty());
    format!(
        "rule {}: {} `{}` ({})",
        rule.id,
        rule.spec.effect,
        rule.spec.pattern,
        limits.as_deref().unwrap_or("everywhere")
    )
}

fn secret_use(text: &str) -> Result<(String, String), &'static str> {
    let (variable, name) = text.split_once('=').ok_or("write it as VARIABLE=NAME, such as PGPASSWORD=db")?;
    Ok((variable.into(), name.to_ascii_lowercase()))
}
