//! `sso`.

use std::path::PathBuf;

use clap::Subcommand;
use sshledger_admin::{
    operator::{SsoChange, SsoView},
    requests, text_file,
};
use sshledger_events::GroupMapping;

use super::{Context, input, output};

#[derive(Subcommand)]
pub enum Command {
    /// Try a provider, and use it; for the same issuer, what is left out stays as it is
    Set {
        /// Such as https://id.example.com
        issuer: String,
        /// The id under which the provider knows the gateway
        #[arg(long, value_name = "ID")]
        client_id: Option<String>,
        /// Read the client's secret from a prompt or standard input
        #[arg(long)]
        client_secret_stdin: bool,
        /// Give a group a role, and the connections with these tags or * for all; may be repeated
        #[arg(long, value_name = "GROUP=ROLE[:TAGS]")]
        group: Vec<GroupMapping>,
        /// Take this group's access away; may be repeated
        #[arg(long, value_name = "GROUP")]
        remove_group: Vec<String>,
        /// The claim that has a person's groups, such as realm_access.roles [default: groups]
        #[arg(long, value_name = "NAME")]
        groups_claim: Option<String>,
        /// Ask for these beside openid ('' for the default) [default: those of profile, email, groups and offline_access that the provider lists]
        #[arg(long, value_delimiter = ',')]
        scopes: Option<Vec<String>>,
        /// Trust only this certificate authority for the provider, in PEM
        #[arg(long, value_name = "FILE")]
        ca_cert: Option<PathBuf>,
    },
    /// Show the provider, its groups, and the redirect URI to register there
    Show,
    /// Check that the provider answers, and takes the client's id and secret
    Test,
    /// Stop using the provider; its people are suspended
    Remove,
}

impl Command {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let view: SsoView = match self {
            Self::Set {
                issuer,
                client_id,
                client_secret_stdin,
                remove_group,
                group,
                groups_claim,
                scopes,
                ca_cert,
            } => {
                let authorities = ca_cert.as_deref().map(text_file).transpose()?;
                let client_secret = client_secret_stdin.then(|| input::secret("Client secret")).transpose()?;
                door.ask(requests::SetSso(SsoChange {
                    issuer,
                    client_id,
                    client_secret,
                    scopes,
                    groups_claim,
                    groups: group,
                    remove_groups: remove_group,
                    authorities,
                }))?
            }
            Self::Test => {
                door.ask(requests::TestSso).inspect(|_| output::note("The provider answers, and knows the gateway."))?
            }
            Self::Show => match door.list(requests::ShowSso)?.pop() {
                Some(view) => view,
                None => {
                    output::note("There is no single sign-on. Set it up with: sshledger sso set ISSUER --client-id ID");
                    return Ok(());
                }
            },
            Self::Remove => {
                return Ok(
                    out.done(&door.ask(requests::RemoveSso)?, "Single sign-on is off, and its people are suspended.")?
                );
            }
        };
        out.show(&view, |view| {
            output::fields([
                ("issuer", view.issuer.clone()),
                (
                    "client",
                    format!("{}, {} a secret", view.client_id, if view.has_client_secret { "with" } else { "without" }),
                ),
                ("redirect", view.redirect_uri.clone()),
                ("claim", view.groups_claim.clone()),
                ("groups", view.groups.join("\n")),
            ])
        })?;
        output::warn(&view.warnings);
        Ok(())
    }
}
