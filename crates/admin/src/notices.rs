//! Announcing waiting calls, waiting changes, break-glass and forks to a webhook. It only watches, so no call ever waits for it.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use crate::{Gateway, operator::Delivery};
use serde_json::{Value, json};
use sshledger_events::Time;
use sshledger_events::{CallId, NoticeFormat};
use sshledger_http::outbound;
use sshledger_ledger::Secret;
use sshledger_replay::visible::visible;

use crate::operator::{Operator, OperatorError, PendingCall, PendingStep};

/// Also the time between two notices: Slack takes one a second.
const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// With more new calls than this, one notice stands for them all.
const SINGLE_NOTICES: usize = 5;
/// Escaped, a text still fits the 3,000 characters of a Slack block.
const TEXT_CHARACTERS: usize = 500;

#[derive(Debug, thiserror::Error)]
enum NoticeError {
    #[error(transparent)]
    Gateway(#[from] OperatorError),
    // The library's own words can hold the URL.
    #[error("it did not answer")]
    Unreachable,
    #[error("it answered {0}")]
    Refused(reqwest::StatusCode),
}

/// A call is tried again for as long as it waits, and announced again after a restart.
pub async fn announce(operator: Operator) {
    let (mut announced, mut alerted, mut pause) = (HashSet::new(), HashSet::new(), INTERVAL);
    loop {
        tokio::time::sleep(pause).await;
        pause = match announce_next(&operator, &mut announced, &mut alerted).await {
            Ok(()) => INTERVAL,
            Err(error) => {
                tracing::warn!("a notice could not be sent to the webhook: {error}");
                LONGEST_PAUSE.min(2 * pause)
            }
        };
    }
}

async fn announce_next(
    operator: &Operator,
    announced: &mut HashSet<CallId>,
    alerted: &mut HashSet<Time>,
) -> Result<(), NoticeError> {
    let Some((url, format)) = operator.gateway().webhook()? else { return Ok(()) };
    let alerts = alerts(operator, format);
    alerted.retain(|end| alerts.contains_key(end));
    if let Some((end, alert)) = alerts.into_iter().find(|(end, _)| !alerted.contains(end)) {
        send(operator.gateway(), &url, &alert).await?;
        alerted.insert(end);
        return Ok(());
    }
    let waiting: HashSet<_> = operator.gateway().pending_ids().into_iter().collect();
    announced.retain(|id| waiting.contains(id));
    if announced.len() == waiting.len() {
        return Ok(());
    }
    let mut cards = operator.pending().await?;
    cards.retain(|card| calls_of(card).iter().any(|id| !announced.contains(id)));
    if cards.len() <= SINGLE_NOTICES {
        cards.truncate(1);
    }
    let Some((card, others)) = cards.split_first() else { return Ok(()) };
    let link = format!("{}/#call-{}", operator.gateway().engine.endpoint.console_url(), card.call_id);
    let notice = match format {
        NoticeFormat::Slack => for_slack(card, &link, others.len()),
        NoticeFormat::Json => plain(card, &link, others.len()),
    };
    send(operator.gateway(), &url, &notice).await?;
    announced.extend(cards.iter().flat_map(calls_of));
    Ok(())
}

/// A notice for each recent break-glass, each change that waits for a second admin, and each fork. The microsecond at
/// which one expires or was reported tells it from the others.
fn alerts(operator: &Operator, format: NoticeFormat) -> BTreeMap<Time, Value> {
    let link = format!("{}/", operator.gateway().engine.endpoint.console_url());
    let alert = |event: &str, headline: &str, by: &str, what: &str, expires_at: Time| match format {
        NoticeFormat::Json => {
            json!({"event": event, "url": link, "by": by, "text": excerpt(what), "expiresAt": expires_at})
        }
        NoticeFormat::Slack => {
            let text = format!("{by} {headline} until {:.0}: <{}|look at it>", expires_at.timestamp(), escape(&link));
            json!({"text": text, "blocks": [markup_block(&text), block(&excerpt(what))], "unfurl_links": false})
        }
    };
    let configuration = operator.gateway().ledger.configuration();
    let glass = configuration.oversight.recent_break_glass(Time::now());
    let glass = glass
        .map(|it| (it.expires_at, alert("break_glass", "opened break-glass", &it.by.name, &it.reason, it.expires_at)));
    let changes = configuration.oversight.proposals(Time::now()).map(|it| {
        (
            it.expires_at,
            alert("change_proposed", "waits for a second admin", &it.by.name, &it.changes.join("; "), it.expires_at),
        )
    });
    let forks = configuration.forks.iter().map(|(at, fork)| {
        let text = format!("{fork}. {}", crate::operator::FORK_ADVICE);
        let notice = match format {
            NoticeFormat::Json => json!({"event": "fork", "url": link, "witness": fork.name, "text": text}),
            NoticeFormat::Slack => json!({"text": format!("ALARM: {}", escape(&text)), "unfurl_links": false}),
        };
        (*at, notice)
    });
    glass.chain(changes).chain(forks).collect()
}

pub(crate) async fn send_test(gateway: &Gateway) -> Result<(), OperatorError> {
    let (url, format) = gateway.webhook()?.ok_or(OperatorError::NoWebhook)?;
    let notice = match format {
        NoticeFormat::Slack => json!({"text": "This is a test from sshledger. Waiting calls are announced here."}),
        NoticeFormat::Json => json!({"event": "test"}),
    };
    send(gateway, &url, &notice).await.map_err(|error| OperatorError::WebhookFailed(error.to_string()))
}

/// Keeps how it went.
async fn send(gateway: &Gateway, url: &Secret, notice: &Value) -> Result<(), NoticeError> {
    let webhook = gateway.ledger.configuration().webhook;
    let sent = post(url, notice).await;
    let delivery = Delivery { at: Time::now(), error: sent.as_ref().err().map(ToString::to_string) };
    gateway.last_notice.send_replace(webhook.map(|webhook| (webhook, delivery)));
    sent
}

async fn post(url: &Secret, notice: &Value) -> Result<(), NoticeError> {
    let url = outbound::private_url(url.expose()).ok_or(NoticeError::Unreachable)?;
    let client = outbound::client(&url).timeout(TIMEOUT).build().map_err(|_| NoticeError::Unreachable)?;
    let status = client.post(url).json(notice).send().await.map_err(|_| NoticeError::Unreachable)?.status();
    if status.is_success() { Ok(()) } else { Err(NoticeError::Refused(status)) }
}

fn calls_of(card: &PendingCall) -> Vec<CallId> {
    if let Some(plan) = &card.plan {
        return plan.waiting().map(|step| step.call_id).collect();
    }
    card.group.as_ref().map_or(vec![card.call_id], |group| group.hosts.iter().map(|host| host.call_id).collect())
}

fn plain(card: &PendingCall, link: &str, others: usize) -> Value {
    let mut notice = json!({
        "event": "awaiting_approval",
        "callId": card.call_id,
        "url": link,
        "tool": card.tool,
        "agent": card.agent,
        "connection": card.connection,
        "hosts": card.plan.as_ref().map_or(calls_of(card).len(), |plan| plan.hosts()),
        "command": excerpt(&card.command),
        "sudo": card.sudo,
        "reason": card.reason.as_deref().map(excerpt),
        "expiresAt": card.expires_at,
        "otherCalls": others,
    });
    if let Some(plan) = &card.plan {
        notice["steps"] = plan.steps.iter().filter_map(plain_step).collect();
    }
    notice
}

fn plain_step(PendingStep { place, state, call }: &PendingStep) -> Option<Value> {
    let call = call.as_ref()?;
    Some(json!({
        "step": place.number,
        "rollback": place.rollback,
        "state": state,
        "connection": call.connection,
        "command": excerpt(&call.command),
        "sudo": call.sudo,
        "diff": call.diff.as_deref().map(lines_excerpt),
    }))
}

/// The command and the change share the room of one text.
fn step_text(PendingStep { place, state, call }: &PendingStep) -> Option<String> {
    let call = call.as_ref()?;
    let (sudo, state) = (if call.sudo { ", with sudo" } else { "" }, state.words());
    let what = [excerpt(&call.command)].into_iter().chain(call.diff.clone()).collect::<Vec<_>>().join("\n");
    Some(format!("{place} on {}{sudo} ({state}): {}", call.connection, lines_excerpt(&what)))
}

/// The agent's words go only where no markup is read. Services that imitate Slack show `text` alone.
fn for_slack(card: &PendingCall, link: &str, others: usize) -> Value {
    let waits = if others == 0 { "A call waits".into() } else { format!("{} calls wait", others + 1) };
    let text = format!("{waits} for approval: <{}|review it>", escape(link));
    let place = card.group.as_ref().map_or(card.connection.clone(), |group| format!("{} hosts", group.hosts.len()));
    let place = card
        .plan
        .as_ref()
        .map(|plan| plan.hosts())
        .filter(|hosts| *hosts > 1)
        .map_or(place, |hosts| format!("{hosts} hosts"));
    let mut blocks = vec![
        markup_block(&text),
        block(&format!(
            "{} on {place}{}: {}",
            card.agent,
            if card.sudo { ", with sudo" } else { "" },
            excerpt(&card.command)
        )),
        block(&format!("Reason: {}", card.reason.as_deref().map_or("none was given".into(), excerpt))),
    ];
    blocks.extend(card.plan.iter().flat_map(|plan| &plan.steps).filter_map(step_text).map(|text| block(&text)));
    json!({"text": text, "blocks": blocks, "unfurl_links": false})
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn block(text: &str) -> Value {
    json!({"type": "section", "text": {"type": "plain_text", "text": escape(text), "emoji": false}})
}

fn markup_block(text: &str) -> Value {
    json!({"type": "section", "text": {"type": "mrkdwn", "text": text}})
}

fn excerpt(text: &str) -> String {
    sshledger_replay::visible::shortened(&visible(text), TEXT_CHARACTERS)
}

fn lines_excerpt(text: &str) -> String {
    let lines: Vec<_> = text.split('\n').take(TEXT_CHARACTERS).map(visible).collect();
    sshledger_replay::visible::shortened(&lines.join("\n"), TEXT_CHARACTERS)
}
