//! Where waiting calls are announced. The URL is a secret, so it is taken and never shown.

use serde::{Deserialize, Serialize};
use sshledger_events::Time;
use sshledger_events::{Body, CallId, NoticeFormat, Webhook, WebhookSet};
use sshledger_http::outbound;
use sshledger_ledger::Secret;
use sshledger_projections::Call;

use super::{Operator, OperatorError};
use crate::Gateway;

#[derive(Debug, Serialize, Deserialize)]
pub struct WebhookView {
    /// None while there is no webhook.
    pub format: Option<NoticeFormat>,
    /// The latest attempt since it was set and the gateway started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<Delivery>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub at: Time,
    pub error: Option<String>,
}

impl Operator {
    pub fn webhook(&self) -> WebhookView {
        let (webhook, last) = (self.configuration().webhook, self.gateway.last_notice.borrow().clone());
        let last = last.filter(|(to, _)| Some(*to) == webhook).map(|(_, delivery)| delivery);
        WebhookView { format: webhook.map(|webhook| webhook.format), last }
    }

    pub async fn test_webhook(&self) -> Result<WebhookView, OperatorError> {
        self.require(super::Permission::Administer)?;
        crate::notices::send_test(&self.gateway).await.map(|()| self.webhook())
    }

    /// Without one, removes it.
    pub async fn set_webhook(&self, given: Option<(Secret, NoticeFormat)>) -> Result<WebhookView, OperatorError> {
        let mut change = self.change().await;
        let store = |(url, format): (Secret, NoticeFormat)| {
            let url = outbound::private_url(url.expose()).ok_or(OperatorError::WebhookUrl)?;
            Ok::<_, OperatorError>(Webhook { url: self.gateway.ledger.secrets.put(&url.as_str())?, format })
        };
        let webhook = given.map(store).transpose()?;
        change.commit(None, None, Body::WebhookSet(WebhookSet { by: self.by(), webhook })).await?;
        Ok(self.webhook())
    }
}

impl Gateway {
    pub fn webhook(&self) -> Result<Option<(Secret, NoticeFormat)>, OperatorError> {
        let Some(Webhook { url, format }) = self.ledger.configuration().webhook else { return Ok(None) };
        Ok(Some((self.ledger.secrets.get(url)?, format)))
    }

    /// Reads nothing from the disk.
    pub fn pending_ids(&self) -> Vec<CallId> {
        let guard = self.ledger.lock();
        let open = guard.state().open_calls();
        open.filter(Call::is_pending).map(|call| call.id).collect()
    }
}
