//! `work-session`.

use clap::Subcommand;
use sshledger_admin::{
    operator::{WorkSessionChange, WorkSessionView},
    requests,
};
use sshledger_events::{Time, WorkScope};

use super::{
    Context, output,
    output::{note, visible},
    when,
};

#[derive(Subcommand)]
pub enum Command {
    /// Open a work session, and print its id
    #[command(visible_alias = "add", mut_arg("connection", |connection| connection.required(true)))]
    Create {
        /// What the work is, or its ticket
        description: String,
        /// Only for this agent [default: any that is given the id]
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        #[command(flatten)]
        reach: Reach,
    },
    /// List the open work sessions
    List {
        /// Also those that have ended
        #[arg(long)]
        all: bool,
    },
    /// Add sudo patterns, connections or scopes to an open work session, or move its expiry
    Update {
        /// Its id, or the start of it
        id: String,
        #[command(flatten)]
        reach: Reach,
        /// Take a sudo pattern away; may be repeated
        #[arg(long, value_name = "PATTERN")]
        remove_sudo: Vec<String>,
    },
    /// End a work session; its waiting calls will not run
    #[command(visible_alias = "revoke")]
    Close {
        /// The work session's id, or the start of it
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Reach {
    /// A connection that it covers; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    connection: Vec<String>,
    /// command, files or sudo; may be repeated [default for a new one: command,files]
    #[arg(long, value_delimiter = ',')]
    scope: Vec<WorkScope>,
    /// A command that runs through sudo without approval, such as 'systemctl restart *'; may be repeated
    #[arg(long, value_name = "PATTERN")]
    sudo: Vec<String>,
    /// A time, or a span from now such as 4h [default for a new one: 1h]
    #[arg(long, value_name = "WHEN", value_parser = when::future)]
    expires: Option<Time>,
}

impl Reach {
    fn into_change(self, remove_sudo: Vec<String>) -> WorkSessionChange {
        let Self { connection: connections, scope: scopes, sudo, expires: expires_at } = self;
        WorkSessionChange { connections, scopes, sudo, remove_sudo, expires_at }
    }
}

impl Command {
    pub(super) fn run(self, Context { door, out, .. }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Create { description, agent, reach } => {
                let change = reach.into_change(Vec::new());
                let opened: WorkSessionView = door.ask(requests::AddWorkSession { description, agent, change })?;
                out.show(&opened, |opened| opened.id.to_string())?;
                let until = output::time(opened.expires_at);
                note(&format!(
                    "Open until {until}. The agent gives this id as workSessionId, or has it in SSHLEDGER_WORK_SESSION."
                ));
                warn(&opened);
            }
            Self::List { all } => {
                let if_empty =
                    "No work sessions. Open one with: sshledger work-session create TICKET --connection NAME";
                let titles = ["ID", "STATE", "AGENT", "CONNECTIONS", "SCOPES", "SUDO", "EXPIRES", "DESCRIPTION"];
                out.table(
                    &door.list::<WorkSessionView>(requests::ListWorkSessions { all })?,
                    if_empty,
                    titles,
                    |view| {
                        [
                            view.id.to_string(),
                            view.state.clone(),
                            view.agent.clone().unwrap_or_else(|| "(any)".into()),
                            view.connections.join(","),
                            view.scopes.iter().map(|scope| scope.name()).collect::<Vec<_>>().join(","),
                            view.sudo_patterns.join("; "),
                            output::time(view.expires_at),
                            view.description.clone(),
                        ]
                    },
                )?;
            }
            Self::Update { id, reach, remove_sudo } => {
                let changed: WorkSessionView =
                    door.ask(requests::UpdateWorkSession(id, reach.into_change(remove_sudo)))?;
                out.done(&changed, &format!("Changed {}.", changed.id))?;
                warn(&changed);
            }
            Self::Close { id } => {
                let ended: WorkSessionView = door.ask(requests::CloseWorkSession(id))?;
                out.done(&ended, &format!("{} is {}.", ended.id, ended.state))?;
            }
        }
        Ok(())
    }
}

fn warn(view: &WorkSessionView) {
    view.warnings.iter().for_each(|warning| note(&format!("Warning: {}", visible(warning))));
}
