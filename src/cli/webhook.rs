//! `webhook`.

use clap::Subcommand;
use sshledger_admin::{operator::WebhookView, requests};
use sshledger_events::NoticeFormat;

use super::{Context, input};

#[derive(Subcommand)]
pub enum Command {
    /// Store the webhook's URL, from a prompt or standard input
    Set {
        /// slack or json
        #[arg(long, default_value = "slack")]
        format: NoticeFormat,
    },
    /// Say whether there is one, and how the latest message went
    Show,
    /// Send it a message, and say whether it was taken
    Test,
    /// Stop announcing
    Remove,
}

impl Command {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let webhook = match self {
            Self::Set { format } => door.ask(requests::SetWebhook(Some((input::secret("Webhook URL")?, format))))?,
            Self::Show => door.ask(requests::ShowWebhook)?,
            Self::Test => door.ask(requests::TestWebhook)?,
            Self::Remove => door.ask(requests::SetWebhook(None))?,
        };
        Ok(out.show(&webhook, |webhook: &WebhookView| match webhook.format {
            Some(format) => {
                let last = webhook.last.as_ref().map(|last| match &last.error {
                    Some(error) => format!(" It is failing: at {:.0}, {error}.", last.at.timestamp()),
                    None => format!(" It took the latest message, at {:.0}.", last.at.timestamp()),
                });
                format!("Waiting calls are announced to a webhook, in the format {format}.{}", last.unwrap_or_default())
            }
            None => "There is no webhook.".into(),
        })?)
    }
}
