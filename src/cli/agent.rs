//! `agent`.

use clap::Subcommand;
use sshledger_admin::{
    clients::{CLIENTS, output_limit_of, registration_of},
    human,
    operator::{AgentChange, AgentSpec, AgentView},
    requests,
};
use sshledger_events::{Time, ToolGroup};

use super::{Context, output, output::or_blank, when};

#[derive(Subcommand)]
pub enum Command {
    /// Add an agent, and show its token once
    Add {
        /// The agent's name
        name: String,
        /// Show how to register it in this client, and keep results to what it passes on whole
        #[arg(long, ignore_case = true, value_parser = CLIENTS)]
        client: Option<String>,
        /// A time, or a span from now such as 90d
        #[arg(long, value_name = "WHEN", value_parser = when::future)]
        expires: Option<Time>,
        /// The most output in one result
        #[arg(long, value_name = "SIZE", value_parser = human::size)]
        output_limit: Option<u64>,
        /// The person it works for, whose connections it may use [default: you]
        #[arg(long, value_name = "NAME")]
        owner: Option<String>,
        #[command(flatten)]
        access: Access,
    },
    /// Change an agent's tools or connections, or whether it needs a work session
    #[command(alias = "update", group = clap::ArgGroup::new("change").required(true).multiple(true).args(["tools", "connections", "require_work_session"]))]
    Edit {
        /// The agent's name
        name: String,
        #[command(flatten)]
        access: Access,
    },
    /// List agents
    List,
    /// Replace an agent's token
    Rotate {
        /// The agent's name
        name: String,
        /// A new expiry
        #[arg(long, value_name = "WHEN", value_parser = when::future)]
        expires: Option<Time>,
    },
    /// End an agent's access; its waiting calls will not run
    Revoke {
        /// The agent's name
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Access {
    /// Only these tool groups, of exec, files, jobs and fleet [default: all]
    #[arg(long, value_name = "GROUPS", value_delimiter = ',')]
    tools: Option<Vec<ToolGroup>>,
    /// Only these of its owner's connections ('' for all) [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    connections: Option<Vec<String>>,
    /// Deny its commands and file access outside a work session
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    require_work_session: Option<bool>,
}

impl From<Access> for AgentChange {
    fn from(access: Access) -> Self {
        Self {
            tools: access.tools,
            requires_work_session: access.require_work_session,
            connections: access.connections,
        }
    }
}

impl Command {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Add { name, client, expires, output_limit, owner, access } => {
                let client = client.map(|client| client.to_ascii_lowercase());
                let output_limit = output_limit.or(client.as_deref().map(output_limit_of));
                let spec = AgentSpec { name, client, expires_at: expires, output_limit, owner, access: access.into() };
                let agent: AgentView = door.ask(requests::AddAgent(spec))?;
                out.show(&agent, instructions)?;
                output::warn(&agent.warnings);
            }
            Self::Edit { name, access } => {
                let agent: AgentView = door.ask(requests::EditAgent(name, access.into()))?;
                out.done(&agent, &format!("{} now has: {}.", agent.name, tools(&agent)))?;
                output::warn(&agent.warnings);
            }
            Self::List => {
                let if_empty = "No agents. Add one with: sshledger agent add NAME --client claude-code";
                let titles = ["NAME", "STATE", "OWNER", "CLIENT", "TOOLS", "ADDED", "EXPIRES"];
                out.table(&door.list::<AgentView>(requests::ListAgents)?, if_empty, titles, |agent| {
                    let expires = or_blank(agent.expires_at.map(output::time));
                    [
                        agent.name.clone(),
                        agent.state.clone(),
                        agent.owner.clone(),
                        or_blank(agent.client.as_ref()) + if agent.oauth.is_some() { " (OAuth)" } else { "" },
                        tools(agent),
                        output::time(agent.added_at),
                        expires,
                    ]
                })?;
            }
            Self::Rotate { name, expires } => {
                out.show(&door.ask(requests::RotateAgent { name, expires_at: expires })?, instructions)?
            }
            Self::Revoke { name } => {
                let agent: AgentView = door.ask(requests::RevokeAgent(name))?;
                out.done(&agent, &format!("Revoked {}, and ended its calls and jobs.", agent.name))?;
                output::warn(&agent.warnings);
            }
        }
        Ok(())
    }
}

fn tools(agent: &AgentView) -> String {
    let groups = agent.tools.iter().map(|group| group.name()).collect::<Vec<_>>().join(",");
    let groups = agent.connections.iter().fold(groups, |groups, names| format!("{groups} on {}", names.join(",")));
    if agent.requires_work_session { format!("{groups}, in work sessions only") } else { groups }
}

pub(super) fn instructions(agent: &AgentView) -> String {
    format!("The token of {}, shown only now:\n\n  {}\n\n{}", agent.name, token_of(agent), registration_of(agent))
}

fn token_of(agent: &AgentView) -> &str {
    agent.token.as_ref().map_or("", |token| token.expose())
}
