//! `setup`: the first steps in their order, each by the command that a person would otherwise type.

use std::{io, net::SocketAddr, path::PathBuf};

use anyhow::{bail, ensure};
use clap::Parser;
use sshledger_admin::{
    address::Address,
    clients::{CLIENTS, output_limit_of},
    operator::{AgentChange, AgentSpec, AgentView, ConnectionChange, ConnectionView, RuleView, TestResult},
    requests,
};
use sshledger_engine::DEFAULT_ADDRESS;

use super::{
    Cli, Command, Context, Reported, agent, connection, input,
    output::{note, visible},
    password, serve,
};

const USUAL_KEYS: [&str; 3] = ["id_ed25519", "id_ecdsa", "id_rsa"];

#[derive(clap::Args)]
pub struct Setup {
    /// The address at which the gateway is to listen
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_parser = serve::address)]
    listen: SocketAddr,
}

impl Setup {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<()> {
        ensure!(
            password::is_at_a_terminal(),
            "setup asks questions, so it needs a terminal. A script uses `connection add`, `rule preset` and `agent add`"
        );
        let door = &context.door;
        if !door.is_remote() {
            door.prepare()?;
        }
        let starts = door.gateway_is_down();

        note("\n1. Hosts");
        add_hosts(context)?;
        note("\n2. Host keys and sudo");
        for view in connections(context)? {
            carry_on(check_host(context, view))?;
        }
        note("\n3. What runs without approval");
        offer_preset(context)?;
        note("\n4. The agent");
        add_agent(context, starts.then_some(self.listen))?;

        note("\nApprove the agent's calls in the console, or with: sshledger pending --watch");
        if starts && input::yes_or_no("Start the gateway now? It runs until you press Ctrl-C.", true)? {
            return run(context, &["serve", "--listen", &self.listen.to_string()]);
        } else if starts {
            note("Start it with: sshledger serve");
        }
        Ok(())
    }
}

fn add_hosts(context: &Context) -> anyhow::Result<()> {
    let config = ssh_file("config").filter(|file| file.is_file());
    if let Some(config) = config.map(|file| file.display().to_string())
        && connections(context)?.is_empty()
        && input::yes_or_no(&format!("Import the hosts of {config}?"), true)?
    {
        carry_on(run(context, &["connection", "import", &config]))?;
    }
    loop {
        let which = if connections(context)?.is_empty() { "A host" } else { "Another host" };
        let address = input::answer(&format!("{which}, as USER@HOST[:PORT] (Enter to go on):"))?;
        if address.is_empty() {
            return Ok(());
        }
        carry_on(add_host(context, &address))?;
    }
}

fn add_host(context: &Context, address: &str) -> anyhow::Result<()> {
    // So that a slip in the address shows before any other question.
    address.parse::<Address>().map_err(anyhow::Error::msg)?;
    let host = address.rsplit('@').next().and_then(|host| host.split(':').next()).unwrap_or_default();
    let label = host.split('.').next().filter(|label| label.starts_with(char::is_alphabetic)).unwrap_or("host-1");
    let name = answer_or("Its name", label)?;
    let usual = USUAL_KEYS.iter().filter_map(|name| ssh_file(name)).find(|file| file.is_file());
    let usual = usual.map_or("password".into(), |file| file.display().to_string());
    let login = match answer_or("The private key's file, or `password`, or `agent`", &usual)?.as_str() {
        "password" => "--password-stdin".into(),
        "agent" => "--agent-auth".into(),
        file => match file.strip_prefix("~/").zip(dirs::home_dir()) {
            Some((within, home)) => format!("--key={}", home.join(within).display()),
            None => format!("--key={file}"),
        },
    };
    let Command::Connection(connection::Command::Add { name, address, options, .. }) =
        parse(&["connection", "add", &login, "--", &name, address])?
    else {
        bail!(Reported)
    };
    let change = address.set_in(ConnectionChange { name: Some(name), ..options.into_change()? });
    let added: ConnectionView = context.door.ask(requests::AddConnection(change))?;
    note(&format!("Added {}.", added.name));
    super::output::warn(&added.warnings);
    Ok(())
}

fn check_host(context: &Context, ConnectionView { name, host_key_trusted, .. }: ConnectionView) -> anyhow::Result<()> {
    if !host_key_trusted {
        run(context, &["connection", "trust", &name])?;
    }
    let test = || anyhow::Ok(context.door.ask::<TestResult>(requests::TestConnection(name.clone()))?);
    let mut result = test()?;
    let wants_password = result.steps.iter().any(|step| step.wants_sudo_password());
    if wants_password && input::confirm(&format!("Store the sudo password of {name}, for commands that you approve?"))?
    {
        run(context, &["connection", "sudo-password", &name])?;
        result = test()?;
    }
    note(&match result.steps.iter().find(|step| !step.ok).or(result.steps.last()) {
        Some(step) if !step.ok => format!(
            "{name}: the step `{}` failed: {}\nMend it with `sshledger connection edit {name}`, and run setup again.",
            step.step,
            visible(&step.detail)
        ),
        Some(step) if step.step == "sudo" => format!("{name} works. Sudo: {}.", visible(&step.detail)),
        _ => format!("{name} works."),
    });
    Ok(())
}

fn offer_preset(context: &Context) -> anyhow::Result<()> {
    let rules: Vec<RuleView> = context.door.list(requests::ListRules)?;
    if rules.iter().any(|rule| rule.spec.pattern == sshledger_policy::preset_pattern(false)) {
        note("The read-only preset is in use.");
    } else if input::yes_or_no(
        "Let agents run read-only commands, such as ls, ps and journalctl, without asking you?",
        true,
    )? {
        run(context, &["rule", "preset", "read-only"])?;
    }
    Ok(())
}

/// A gateway that has yet to start will listen on `address`.
fn add_agent(context: &Context, address: Option<SocketAddr>) -> anyhow::Result<()> {
    let agents: Vec<AgentView> = context.door.list(requests::ListAgents)?;
    if !agents.is_empty() && !input::confirm("Add another agent?")? {
        return Ok(());
    }
    let mut added = loop {
        let client = answer_or(&format!("Its client: {}, or other", CLIENTS.join(", ")), CLIENTS[0])?.to_lowercase();
        if client != "other" && !CLIENTS.contains(&client.as_str()) {
            continue;
        }
        let client = Some(client).filter(|client| client != "other");
        let spec = AgentSpec {
            name: answer_or("Its name", "coder")?,
            output_limit: client.as_deref().map(output_limit_of),
            client,
            expires_at: None,
            owner: None,
            access: AgentChange::default(),
        };
        match context.door.ask::<AgentView>(requests::AddAgent(spec)) {
            Ok(added) => break added,
            Err(error) => carry_on(Err(error.into()))?,
        }
        ensure!(input::confirm("Try again?")?, "no agent was added. `sshledger setup` goes on from here");
    };
    address.into_iter().for_each(|address| added.url = format!("http://{address}/mcp"));
    Ok(context.out.show(&added, agent::instructions)?)
}

fn connections(context: &Context) -> anyhow::Result<Vec<ConnectionView>> {
    Ok(context.door.list(requests::ListConnections)?)
}

fn parse(words: &[&str]) -> anyhow::Result<Command> {
    let parsed = Cli::try_parse_from(["sshledger"].iter().chain(words));
    parsed.map(|cli| cli.command).map_err(|error| {
        anyhow::anyhow!("{}", error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
    })
}

fn run(context: &Context, words: &[&str]) -> anyhow::Result<()> {
    match parse(words)? {
        Command::Connection(command) => command.run(context),
        Command::Serve(serve) => serve.run(context),
        Command::Rule(command) => command.run(context),
        _ => bail!(Reported),
    }
}

/// A step that fails is reported, and the next one is taken. Without the password, none would work.
fn carry_on(step: anyhow::Result<()>) -> anyhow::Result<()> {
    use crate::control::DoorError::{PasswordRequired, WrongPassword};

    match step {
        Err(error) if !matches!(error.downcast_ref(), Some(PasswordRequired | WrongPassword(_))) => {
            note(&format!("Not done: {}.", visible(&format!("{error:#}"))));
            Ok(())
        }
        step => step,
    }
}

fn ssh_file(name: &str) -> Option<PathBuf> {
    Some(dirs::home_dir()?.join(".ssh").join(name))
}

fn answer_or(question: &str, usual: &str) -> io::Result<String> {
    let answer = input::answer(&format!("{question} [{}]:", visible(usual)))?;
    Ok(if answer.is_empty() { usual.into() } else { answer })
}
