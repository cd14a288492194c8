//! `connection`.

mod credentials;
mod options;
mod trust;

use std::path::PathBuf;

use anyhow::bail;
use clap::Subcommand;
use sshledger_admin::{
    address::Address,
    operator::{ConnectionChange, ConnectionView, TestResult},
    requests,
};

use self::options::Options;
use super::{
    Context, Reported, input,
    output::{fields, note, or_blank, visible},
};

#[derive(Subcommand)]
pub enum Command {
    /// Add a host
    #[command(group = clap::ArgGroup::new("way_in").required(true).multiple(true).args(["key", "ca", "agent_key", "agent_auth", "password_stdin", "personal"]))]
    Add {
        /// The connection's name
        name: String,
        /// The account and the host, such as deploy@web-1.example.com
        #[arg(value_name = "USER@HOST[:PORT]")]
        address: Address,
        /// A label for choosing many connections at once; may be repeated
        #[arg(long, value_delimiter = ',')]
        tag: Vec<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Add the hosts of an OpenSSH client config or an .axle file
    ///
    /// Keys in known_hosts are trusted. Connections that exist are given only what they lack.
    Import(super::import::Import),
    /// Show the host's key and ask whether to trust it
    Trust {
        /// The connection's name
        name: String,
        /// Trust the key without asking, if this is its fingerprint
        #[arg(long, value_name = "SHA256:…")]
        fingerprint: Option<String>,
        /// Trust the host certificates that this authority signs
        #[arg(long, value_name = "PUBLIC_KEY_FILE", conflicts_with = "fingerprint")]
        authority: Option<PathBuf>,
    },
    /// Store the password that sudo asks for, from a prompt or standard input
    SudoPassword {
        #[command(flatten)]
        chosen: Chosen,
        /// Forget it instead
        #[arg(long)]
        remove: bool,
    },
    /// Store your own credentials for a personal connection
    Credentials(credentials::PersonalLoginOptions),
    /// List connections
    List {
        /// Only those with this tag
        #[arg(long)]
        tag: Option<String>,
    },
    /// Show all settings of a connection
    Show {
        /// The connection's name
        name: String,
    },
    /// Change a connection, or all with a tag
    Edit {
        /// The connection's name
        #[arg(required_unless_present = "tag")]
        name: Option<String>,
        /// Without a name, change all connections with this tag; with one, add the tag
        #[arg(long)]
        tag: Option<String>,
        /// A new address; a new host or port must be trusted again
        #[arg(long, value_name = "USER@HOST[:PORT]", requires = "name")]
        address: Option<Address>,
        /// Give it this name
        #[arg(long, value_name = "NAME", requires = "name")]
        rename: Option<String>,
        /// Give it this tag; may be repeated
        #[arg(long, value_name = "TAG", value_delimiter = ',')]
        add_tag: Vec<String>,
        /// Take this tag from it; may be repeated
        #[arg(long, value_name = "TAG", value_delimiter = ',')]
        remove_tag: Vec<String>,
        /// Keep the logins that it has, and add those given
        #[arg(long, requires = "login")]
        add_login: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Try each step of reaching a host, and say which one fails
    Test(Chosen),
    /// Log in afresh for the next call, to pick up a new group or shell
    Reconnect(Chosen),
    /// Remove a connection; its history stays
    Remove(Chosen),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Chosen {
    /// The connection's name
    name: Option<String>,
    /// All connections with this tag
    #[arg(long)]
    tag: Option<String>,
}

impl Chosen {
    fn names(self, context: &Context) -> anyhow::Result<Vec<String>> {
        if let Some(name) = self.name {
            return Ok(vec![name]);
        }
        let names: Vec<_> = list(context, self.tag.as_deref())?.into_iter().map(|view| view.name).collect();
        if names.is_empty() {
            bail!("no connection has the tag `{}`", self.tag.unwrap_or_default());
        }
        Ok(names)
    }

    fn change<R: requests::Answers<ConnectionView>>(
        self,
        context: &Context,
        verb: &str,
        operation: impl Fn(String) -> R,
    ) -> anyhow::Result<()> {
        for name in self.names(context)? {
            let view: ConnectionView = context.door.ask(operation(name))?;
            context.out.done(&view, &format!("{verb} {}.", view.name))?;
            super::output::warn(&view.warnings);
        }
        Ok(())
    }
}

impl Command {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Add { name, address, tag, options } => {
                let change =
                    address.set_in(ConnectionChange { name: Some(name), add_tags: tag, ..options.into_change()? });
                let added: ConnectionView = context.door.ask(requests::AddConnection(change))?;
                context.out.done(&added, &format!("Added {}.", added.name))?;
                super::output::warn(&added.warnings);
                note(&format!("Next, check its host key:          sshledger connection trust {}", added.name));
                if added.login == "ca" {
                    let line = context.door.ask(requests::ShowAuthority)?.authorized_keys;
                    note(&format!(
                        "Unless the host trusts the authority already, add this to ~{}/.ssh/authorized_keys there:\n  {line}",
                        added.user
                    ));
                }
                if added.personal {
                    note(&format!(
                        "Each person then stores their key: sshledger connection credentials {} --key FILE",
                        added.name
                    ));
                }
                note(&format!(
                    "To let agents run read-only commands without approval: sshledger rule preset read-only --connection {}",
                    added.name
                ));
                Ok(())
            }
            Self::Credentials(credentials) => credentials.run(context),
            Self::Import(import) => import.run(context),
            Self::Trust { name, fingerprint, authority } => trust::run(context, name, fingerprint, authority),
            Self::SudoPassword { chosen, remove } => {
                let sudo_password = (!remove).then(|| input::secret("sudo password")).transpose()?;
                let change = ConnectionChange { sudo_password, forget_sudo: remove, ..ConnectionChange::default() };
                let verb = if remove { "Forgot the sudo password of" } else { "Stored the sudo password of" };
                chosen.change(context, verb, |name| requests::EditConnection(name, change.clone()))
            }
            Self::List { tag } => {
                let if_empty = "No connections. Add one with: sshledger connection add NAME USER@HOST --key FILE";
                let titles = ["NAME", "ADDRESS", "MODE", "HOST KEY", "SUDO", "TAGS", "DESCRIPTION"];
                Ok(context.out.table(&list(context, tag.as_deref())?, if_empty, titles, |view| {
                    let trust = if view.host_key_trusted { "trusted" } else { "not trusted" };
                    [
                        view.name.clone(),
                        address(view),
                        view.mode.to_string(),
                        trust.into(),
                        view.sudo.clone(),
                        view.tags.join(","),
                        view.description.clone(),
                    ]
                })?)
            }
            Self::Show { name } => {
                Ok(context.out.show(&context.door.ask(requests::ShowConnection(name))?, describe)?)
            }
            Self::Edit { name, tag, address, rename, mut add_tag, remove_tag, add_login, options } => {
                add_tag.extend(tag.clone().filter(|_| name.is_some()));
                let change = ConnectionChange {
                    name: rename,
                    add_tags: add_tag,
                    remove_tags: remove_tag,
                    add_login,
                    ..options.into_change()?
                };
                let change = address.into_iter().fold(change, |change, address| address.set_in(change));
                Chosen { name, tag }.change(context, "Changed", |name| requests::EditConnection(name, change.clone()))
            }
            Self::Test(chosen) => test(context, chosen),
            Self::Reconnect(chosen) => chosen.change(context, "The next call logs in afresh on", requests::Reconnect),
            Self::Remove(chosen) => chosen.change(context, "Removed", requests::RemoveConnection),
        }
    }
}

fn list(context: &Context, tag: Option<&str>) -> anyhow::Result<Vec<ConnectionView>> {
    let mut views: Vec<ConnectionView> = context.door.list(requests::ListConnections)?;
    views.retain(|view| tag.is_none_or(|tag| view.tags.iter().any(|own| own.eq_ignore_ascii_case(tag))));
    Ok(views)
}

fn address(view: &ConnectionView) -> String {
    sshledger_admin::address::address(&view.user, &view.host, view.port)
}

fn describe(view: &ConnectionView) -> String {
    let keys = view
        .host_keys
        .iter()
        .map(|key| format!("{}{}", key.fingerprint, if key.authority { " (authority)" } else { "" }));
    let keys = if view.host_key_trusted { keys.collect::<Vec<_>>().join(", ") } else { "not trusted".into() };
    let options = [
        (view.plain_exec, "plain exec"),
        (view.old_algorithms, "old algorithms"),
        (view.allow_inline_credentials, "inline credentials"),
    ];
    fields([
        ("name", view.name.clone()),
        ("id", view.id.to_string()),
        ("address", address(view)),
        ("jump host", or_blank(view.jump.as_ref())),
        ("proxy command", or_blank(view.proxy_command.as_ref())),
        ("login", view.logins_in_words()),
        ("SSH agent", or_blank(view.agent_socket.as_ref())),
        ("host key alias", or_blank(view.host_key_alias.as_ref())),
        ("host key", keys),
        ("sudo", view.sudo.clone()),
        ("shell", view.shell.clone()),
        ("mode", view.mode.to_string()),
        ("guards", view.guards.iter().map(|(guard, level)| format!("{guard}={level}")).collect::<Vec<_>>().join(", ")),
        ("masking", if view.masking { "on" } else { "OFF" }.into()),
        ("also masks", view.mask_patterns.join("\n")),
        ("approvals", view.safeguards.names().join(", ")),
        ("witnessed", or_blank(view.witnessed.then_some("yes, each call before it runs"))),
        ("allows", options.iter().filter(|(on, _)| *on).map(|(_, name)| *name).collect::<Vec<_>>().join(", ")),
        ("tags", view.tags.join(", ")),
        ("description", view.description.clone()),
    ])
}

fn test(context: &Context, chosen: Chosen) -> anyhow::Result<()> {
    let mut all_ok = true;
    for name in chosen.names(context)? {
        let result: TestResult = context.door.ask(requests::TestConnection(name))?;
        all_ok &= result.ok;
        context.out.show(&result, |result| {
            let steps = result
                .steps
                .iter()
                .map(|step| format!("\n  {:<6}{:<8}{}", step.step, step.verdict(), visible(&step.detail)));
            result.connection.clone() + &steps.collect::<String>()
        })?;
        if result.steps.iter().any(|step| step.step == "key" && !step.ok) {
            note(&format!("To see its key: sshledger connection trust {}", result.connection));
        }
    }
    if all_ok { Ok(()) } else { bail!(Reported) }
}
