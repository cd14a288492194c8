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
    /// Say whether there is one
    Show,
    /// Stop announcing
    Remove,
}

impl Command {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let webhook = match self {
            Self::Set { format } => door.ask(requests::SetWebhook(Some((input::secret("Webhook URL")?, format))))?,
            Self::Show => door.ask(requests::ShowWebhook)?,
            Self::Remove => door.ask(requests::SetWebhook(None))?,
        };
        Ok(out.show(&webhook, |webhook: &WebhookView| match webhook.format {
            Some(format) => format!("Waiting calls are announced to a webhook, in the format {format}."),
            None => "There is no webhook.".into(),
        })?)
    }
}
