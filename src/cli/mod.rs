//! The command line. It parses, asks the gateway, and prints; it decides nothing.

mod access;
mod action;
pub(crate) mod agent;
mod allocator;
mod approvals;
mod archive;
mod break_glass;
mod bucket;
mod bundle;
mod ca;
mod change;
mod config;
mod connection;
mod destination;
mod epoch;
mod erase;
mod evidence;
mod examining;
mod export;
mod filter;
mod grep;
mod halt;
mod help;
mod history;
mod import;
mod input;
mod job;
mod link;
mod listener;
mod login;
mod monitoring;
mod output;
mod password;
mod past;
mod peers;
mod reconcile;
mod replay;
mod report;
mod restore;
mod retention;
mod revert;
mod review;
mod rule;
mod script;
mod secret;
mod serve;
mod settings;
mod setup;
mod signing;
mod simulate;
mod sink;

mod ssh;
mod sso;
mod stop;
mod user;
mod user_key;
mod verdict;
mod webhook;
mod when;
mod witness;
mod witnessed;
mod work_session;

use std::{io, path::PathBuf, process::ExitCode};

use anyhow::Context as _;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::{
    examining::{Examining, Nothing},
    output::Output,
};
use crate::control::{Door, DoorError};

/// A gateway through which AI agents run approved, recorded commands on SSH hosts.
#[derive(Parser)]
#[command(name = "sshledger", version, max_term_width = 110)]
struct Cli {
    /// Where the log and secrets are kept [default: sshledger in your data directory]
    #[arg(long, global = true, env = "SSHLEDGER_HOME", value_name = "DIR", help_heading = "Common options")]
    home: Option<PathBuf>,
    /// The key of the secret store, in the place of a password; for a new home, it is made if it is missing
    #[arg(
        long,
        global = true,
        env = "SSHLEDGER_SECRET_KEY_FILE",
        value_name = "FILE",
        help_heading = "Common options"
    )]
    secret_key_file: Option<PathBuf>,
    /// Examine this in place of the home: a bundle, an archive's directory, or s3://BUCKET/PREFIX
    #[arg(long, global = true, value_name = "SOURCE", help_heading = "Common options")]
    from: Option<PathBuf>,
    /// Act as this person, whose password is asked for
    #[arg(long = "as", global = true, env = "SSHLEDGER_USER", value_name = "NAME", help_heading = "Common options")]
    acting_as: Option<String>,
    /// Print one JSON object per line
    #[arg(long, global = true, help_heading = "Common options")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Go from nothing to a running gateway with hosts and an agent, step by step
    Setup(setup::Setup),
    /// Run the gateway
    Serve(serve::Serve),
    /// Add, trust, test and change hosts
    #[command(subcommand)]
    Connection(connection::Command),
    /// Print the SSH authority that signs short-lived login certificates, or replace it
    Ca {
        #[command(subcommand)]
        command: Option<ca::Command>,
    },
    /// Let people sign in through an OpenID Connect provider
    #[command(subcommand)]
    Sso(sso::Command),
    /// Say what runs without approval, what needs it and what is denied
    #[command(subcommand)]
    Rule(rule::Command),
    /// Give agents access, and take it away
    #[command(subcommand)]
    Agent(agent::Command),
    /// Add people, give them roles and connections, and get sign-in links
    #[command(subcommand)]
    User(user::Command),
    /// Open, change and close time-boxed work sessions
    #[command(subcommand)]
    WorkSession(work_session::Command),
    /// Sign in to a gateway elsewhere, in the browser or with your name in --as; commands then go there
    Login(login::Login),
    /// End that sign-in
    Logout,
    /// Announce waiting calls in a chat
    #[command(subcommand)]
    Webhook(webhook::Command),
    /// Set, list and remove the secrets that agents use by name
    #[command(subcommand)]
    Secret(secret::Command),
    /// Show the calls that wait for a decision
    Pending(approvals::Pending),
    /// Let a waiting call run
    Approve(approvals::Approve),
    /// Refuse a waiting call
    Deny(approvals::Deny),
    /// List and revoke the standing approvals of scripts
    #[command(subcommand)]
    Script(script::Command),
    /// List and cancel background jobs
    #[command(subcommand)]
    Job(job::Command),
    /// End one running call, or withdraw one that has not started
    Stop(stop::Stop),
    /// Put back what a call replaced in a file, unless the file has changed since
    Revert(revert::Revert),
    /// End running commands and jobs, and refuse new calls, for all or for one agent or connection
    Halt(halt::Halt),
    /// Lift a halt
    Resume(halt::Scope),
    /// Read and change limits
    #[command(subcommand)]
    Settings(settings::Command),
    /// Keep settings, connections and rules in a file
    #[command(subcommand)]
    Config(config::Command),
    /// List, approve and deny the changes that wait for a second admin
    #[command(subcommand)]
    Change(change::Command),
    /// In an emergency, do without a second approver or admin for a short time
    BreakGlass(break_glass::BreakGlass),
    /// List calls, newest first
    History(Examining<history::History>),
    /// Show one call in full, or write its output
    Show(Examining<history::Show>),
    /// Search commands and recorded output
    Grep(Examining<grep::Grep>),
    /// Play a call or an agent's session with its real timing, or write it as asciicast
    Replay(Examining<replay::Replay>),
    /// Show connections, rules, agents and open calls as they were at an earlier point
    State(Examining<past::State>),
    /// List who could do what on which host in a period
    Access(Examining<access::ListAccess>),
    /// List the exceptions since the last review, and sign them off
    Review(Examining<review::Review>),
    /// Find the logins in a host's sshd log that did not come through the gateway
    Reconcile(Examining<reconcile::Reconcile>),
    /// Write one HTML page about a period, for an auditor
    Report(Examining<report::Report>),
    /// Write one file that proves a call, a period or a connection's calls to a third party
    Bundle(Examining<bundle::Bundle>),
    /// List the log itself, oldest first
    Events(Examining<evidence::Events>),
    /// Print the latest signed checkpoint
    Checkpoint(Examining<Nothing>),
    /// Print the key that verifies checkpoints, or replace it
    Key {
        #[command(subcommand)]
        command: Option<epoch::Key>,
        #[command(flatten)]
        print: Examining<Nothing>,
    },
    /// Check every event against the tree and its signature
    Verify(Examining<evidence::Verify>),
    /// Write the log as records for a SIEM: OCSF, CEF or JSON Lines
    Export(Examining<export::Export>),
    /// Deliver those records continuously: to syslog, Splunk, OTLP or a file
    #[command(subcommand)]
    Sink(sink::Command),
    /// Have other machines cosign the log, so that no one can rewrite it unnoticed
    #[command(subcommand)]
    Witness(witness::Command),
    /// Check permissions, disk, clock, the log's files, sinks, and whether a checkpoint is kept off this machine
    Doctor,
    /// Give a monitoring system access to /metrics
    #[command(subcommand)]
    Metrics(monitoring::Metrics),
    /// Keep calls from expiry and erasure
    #[command(subcommand)]
    Hold(retention::HoldCommand),
    /// Remove an ended call's content from the disk, for good
    Erase(erase::Erase),
    /// Erase now what is past its retention, as a running gateway does daily
    Expire(retention::Expire),
    /// Set a damaged log's files aside, and keep its undamaged events
    Recover(epoch::Recover),
    /// Copy the log to S3-compatible storage or a directory
    #[command(subcommand)]
    Archive(archive::Command),
    /// Make a new home from an archive
    Restore(restore::Restore),
    /// Bridge an MCP client on standard input and output to a running gateway
    ///
    /// The agent's token comes from SSHLEDGER_TOKEN.
    Mcp(link::AsAgent),
    /// Carry out one JSON action from standard input, for an agent without MCP
    ///
    /// The agent's token comes from SSHLEDGER_TOKEN.
    Action(action::Action),
    /// Print Host entries with which ssh, scp, rsync, git and Ansible go through the gateway
    ///
    /// The agent's token comes from SSHLEDGER_TOKEN, now and whenever they are used.
    SshConfig(ssh::Config),
    /// Carry an SSH session to the gateway, as the ProxyCommand of those entries
    SshProxy(ssh::Proxy),
    /// Print a shell's completion script
    Completions {
        /// The shell that the script is for
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Man {
        /// Such as ~/.local/share/man/man1
        directory: PathBuf,
    },
}

/// What every command is given.
struct Context {
    door: Door,
    out: Output,
}

/// The command has already said what failed.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
struct Reported;

/// Exit status 2, like a usage error that clap finds.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

pub fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&help::grouped(Cli::command()).get_matches()).unwrap_or_else(|error| error.exit());
    let Err(error) = run(cli) else { return ExitCode::SUCCESS };
    let io_error = match error.downcast_ref() {
        Some(DoorError::Io(error)) => Some(error),
        _ => error.downcast_ref::<io::Error>(),
    };
    if io_error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    if let Some(queued @ DoorError::Queued) = error.downcast_ref() {
        output::note(&queued.to_string());
        return ExitCode::SUCCESS;
    }
    if !error.is::<Reported>() {
        output::note(&format!("sshledger: {}", output::visible(&format!("{error:#}"))));
    }
    let is_usage = error.is::<Usage>() || matches!(error.downcast_ref(), Some(DoorError::NotForBundles));
    ExitCode::from(if is_usage { 2 } else { 1 })
}

fn run(cli: Cli) -> anyhow::Result<()> {
    let context = || {
        let default_home = || Some(dirs::data_dir()?.join("sshledger"));
        let home = cli.home.or_else(default_home).context("there is no data directory. Name a home with --home")?;
        let credential =
            std::env::var_os("CREDENTIALS_DIRECTORY").map(|directory| PathBuf::from(directory).join("secret-key"));
        let secret_key_file = cli.secret_key_file.or(credential.filter(|file| file.exists()));
        let door = Door {
            home,
            secret_key_file,
            bundle: cli.from,
            examination: Default::default(),
            person: cli.acting_as,
            prompts: password::PROMPTS,
            identity: Default::default(),
        };
        anyhow::Ok(Context { door, out: Output { json: cli.json } })
    };
    match cli.command {
        Command::Setup(setup) => setup.run(&context()?),
        Command::Serve(serve) => {
            allocator::restart_with_limits();
            serve.run(&context()?)
        }
        Command::Connection(command) => command.run(&context()?),
        Command::Rule(command) => command.run(&context()?),
        Command::Ca { command } => ca::run(command, &context()?),
        Command::Sso(command) => command.run(&context()?),
        Command::Agent(command) => command.run(&context()?),
        Command::User(command) => command.run(&context()?),
        Command::WorkSession(command) => command.run(&context()?),
        Command::Login(login) => login.run(&context()?),
        Command::Logout => login::logout(&context()?),
        Command::Secret(command) => command.run(&context()?),
        Command::Webhook(command) => command.run(&context()?),
        Command::Pending(pending) => pending.run(&context()?),
        Command::Approve(approve) => approve.run(&context()?),
        Command::Deny(deny) => deny.run(&context()?),
        Command::Script(command) => command.run(&context()?),
        Command::Job(command) => command.run(&context()?),
        Command::Halt(halt) => halt.run(&context()?),
        Command::Stop(stop) => stop.run(&context()?),
        Command::Revert(revert) => revert.run(&context()?),
        Command::Resume(scope) => scope.resume(&context()?),
        Command::Config(command) => command.run(&context()?),
        Command::Settings(command) => command.run(&context()?),
        Command::History(history) => history.examine(&context()?, history::History::run),
        Command::Show(show) => show.examine(&context()?, history::Show::run),
        Command::Grep(grep) => grep.examine(&context()?, grep::Grep::run),
        Command::Replay(replay) => replay.examine(&context()?, replay::Replay::run),
        Command::State(state) => state.examine(&context()?, past::State::run),
        Command::Change(command) => command.run(&context()?),
        Command::BreakGlass(glass) => glass.run(&context()?),
        Command::Access(access) => access.examine(&context()?, access::ListAccess::run),
        Command::Review(review) => review.examine(&context()?, review::Review::run),
        Command::Reconcile(reconcile) => reconcile.examine(&context()?, reconcile::Reconcile::run),
        Command::Report(report) => report.verify(&context()?, report::Report::run),
        Command::Bundle(bundle) => bundle.verify(&context()?, bundle::Bundle::run),
        Command::Events(events) => events.examine(&context()?, evidence::Events::run),
        Command::Checkpoint(print) => print.examine(&context()?, |_, context| evidence::checkpoint(context)),
        Command::Key { command: None, print } => print.examine(&context()?, |_, context| evidence::key(context)),
        Command::Key { command: Some(command), .. } => command.run(&context()?),
        Command::Verify(verify) => verify.verify(&context()?, evidence::Verify::run),
        Command::Export(export) => export.examine(&context()?, export::Export::run),
        Command::Sink(command) => command.run(&context()?),
        Command::Witness(command) => command.run(&context()?),
        Command::Doctor => monitoring::doctor(&context()?),
        Command::Metrics(command) => command.run(&context()?),
        Command::Hold(command) => command.run(&context()?),
        Command::Erase(erase) => erase.run(&context()?),
        Command::Expire(expire) => expire.run(&context()?),
        Command::Recover(recover) => recover.run(&context()?),
        Command::Archive(command) => command.run(&context()?),
        Command::Restore(restore) => restore.run(&context()?),
        Command::Mcp(agent) => agent.bridge(),
        Command::Action(action) => action.run(),
        Command::SshConfig(config) => config.run(),
        Command::SshProxy(proxy) => proxy.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sshledger", &mut script);
            Ok(output::bytes(&script)?)
        }
        Command::Man { directory } => std::fs::create_dir_all(&directory)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &directory))
            .with_context(|| format!("cannot write the man pages to {}", directory.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_do_not_contradict_each_other() {
        Cli::command().debug_assert();
    }
}
