//! `user`.

use clap::{Args, Subcommand};
use sshledger_admin::{
    operator::{LinkView, PersonChange, PersonView},
    requests,
};
use sshledger_events::Role;

use super::{
    Context, input, output,
    output::{note, or_blank},
};

#[derive(Subcommand)]
pub enum Command {
    /// Add a person, and print the link with which they first sign in
    ///
    /// The first person is an admin, and owns the agents added so far. Later ones are members unless --role says
    /// otherwise.
    Add {
        /// The person's name
        name: String,
        #[command(flatten)]
        options: Options,
    },
    /// List people
    List,
    /// Change a person's role, connections or password
    Edit {
        /// The person's name
        name: String,
        #[command(flatten)]
        options: Options,
        /// Take this connection away
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        remove_connection: Vec<String>,
        /// Take this tag's connections away
        #[arg(long, value_name = "TAG", value_delimiter = ',')]
        remove_tag: Vec<String>,
    },
    /// Shut a person out: this ends their sign-ins and revokes their agents
    #[command(alias = "revoke", alias = "remove")]
    Disable {
        /// The person's name
        name: String,
    },
    /// Let a disabled person in again; their agents stay revoked
    Enable {
        /// The person's name
        name: String,
    },
    /// Print a link that signs a person in once [default: you]
    Link {
        /// The person's name
        name: Option<String>,
    },
    /// Add, list and remove the keys with which people sign their approvals
    #[command(subcommand)]
    Key(super::user_key::Command),
    /// Forget a person's password, TOTP and keys, and print a link with which they choose new ones
    Reset {
        /// The person's name
        name: String,
    },
}

#[derive(Args)]
pub struct Options {
    /// admin, approver, auditor or member
    #[arg(long)]
    role: Option<Role>,
    /// Give an approver or member this connection
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    connection: Vec<String>,
    /// Give them every connection with this tag, also later ones
    #[arg(long, value_delimiter = ',')]
    tag: Vec<String>,
    /// Give them every connection, also later ones
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    all_connections: Option<bool>,
    /// Set their password, from a prompt or standard input
    #[arg(long)]
    password_stdin: bool,
    /// Make them the account with this subject at the single sign-on provider, in the place of their password
    #[arg(long, value_name = "SUBJECT", conflicts_with_all = ["password_stdin", "role", "tag", "all_connections"], value_parser = clap::builder::NonEmptyStringValueParser::new())]
    sso_subject: Option<String>,
    /// Let them connect OAuth agents that need no work session
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    may_waive_work_session: Option<bool>,
}

impl Options {
    fn change(self) -> anyhow::Result<PersonChange> {
        Ok(PersonChange {
            role: self.role,
            all_connections: self.all_connections,
            add_connections: self.connection,
            add_tags: self.tag,
            sso_subject: self.sso_subject,
            may_waive_work_session: self.may_waive_work_session,
            password: self.password_stdin.then(|| input::new_password("Their new password")).transpose()?,
            ..PersonChange::default()
        })
    }
}

impl Command {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<()> {
        let Context { door, out } = context;
        let disabled = |disabled| PersonChange { disabled: Some(disabled), ..PersonChange::default() };
        let (verb, person) = match self {
            Self::List => return list(context),
            Self::Key(command) => return command.run(context),
            Self::Link { name } => {
                let link: LinkView = door.ask(requests::IssueLink(name))?;
                note(&format!("This link signs in once, until {}:", output::time(link.expires_at)));
                return Ok(out.show(&link, |link| link.url.expose().into())?);
            }
            Self::Add { name, options } => ("Added", door.ask(requests::AddPerson(name, options.change()?))?),
            Self::Edit { name, options, remove_connection, remove_tag } => {
                let change = PersonChange {
                    remove_connections: remove_connection,
                    remove_tags: remove_tag,
                    ..options.change()?
                };
                ("Changed", door.ask(requests::EditPerson(name, change))?)
            }
            Self::Disable { name } => ("Disabled", door.ask(requests::EditPerson(name, disabled(true)))?),
            Self::Enable { name } => ("Enabled", door.ask(requests::EditPerson(name, disabled(false)))?),
            Self::Reset { name } => ("Reset", door.ask(requests::ResetPerson(name))?),
        };
        out.done(&person, &format!("{verb} {} ({}; connections: {}).", person.name, person.role, given(&person)))?;
        if person.disabled && person.suspended.is_none() {
            output::note("Their agents are revoked for good, and those agents' calls and jobs are ended.");
        }
        output::warn(&person.warnings);
        if let Some(url) = person.url.as_ref().filter(|_| !out.json) {
            note("Send them this link. It signs in once, within a day:");
            output::line(url.expose())?;
        }
        Ok(())
    }
}

fn list(Context { door, out }: &Context) -> anyhow::Result<()> {
    let if_empty = "No people yet. Become the first with: sshledger user link";
    let titles = ["NAME", "ROLE", "CONNECTIONS", "SIGNS IN BY", "LAST SIGN-IN"];
    Ok(out.table(&door.list::<PersonView>(requests::ListPeople)?, if_empty, titles, |person| {
        let means = match (person.disabled, person.has_password, person.has_totp) {
            _ if let Some(why) = &person.suspended => &format!("(suspended: {why})"),
            (true, ..) => "(disabled)",
            _ if person.account.is_some() => "single sign-on",
            (_, true, true) => "password and TOTP",
            (_, true, false) => "password",
            (_, false, true) => "link and TOTP",
            (_, false, false) => "link",
        };
        let has_passkey =
            !person.disabled && person.account.is_none() && person.keys.iter().any(|key| key.passkey.is_some());
        let signed_in = or_blank(person.signed_in_at.map(output::time));
        [
            person.name.clone(),
            person.role.to_string(),
            given(person),
            format!("{means}{}", or_blank(has_passkey.then_some(", or passkey"))),
            signed_in,
        ]
    })?)
}

fn given(person: &PersonView) -> String {
    let tags = person.tags.iter().map(|tag| format!("tag {tag}"));
    match person.connections.iter().cloned().chain(tags).collect::<Vec<_>>() {
        _ if person.all_connections => "all".into(),
        given if given.is_empty() => "none".into(),
        given => given.join(", "),
    }
}
