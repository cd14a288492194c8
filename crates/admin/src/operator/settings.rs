//! Reading and setting the named limits.

use bytesize::ByteSize;
use reqwest::Url;
use serde::{Deserialize, Serialize};
use sshledger_events::{Actor, Body, Header, Labels, Setting, SettingChanged, SettingValue};
use sshledger_identity::Permission;
use sshledger_projections::{Configuration, Limit, Settings, Unit};

use super::{Operator, OperatorError};
use crate::expiry::Expiry;

const DAY_SECONDS: u64 = 24 * 60 * 60;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SettingView {
    pub name: Setting,
    pub value: SettingValue,
    pub range: String,
    /// What a change to it will erase.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// To a change that will erase something.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Consent {
    Given,
    CanBeAsked,
    /// No one is there to ask, so it is made only if nothing is old enough to go.
    Unattended,
}

impl Operator {
    /// The one of this name, or all.
    pub fn settings(&self, name: Option<Setting>) -> Vec<SettingView> {
        Setting::ALL
            .iter()
            .filter(|each| name.is_none_or(|name| name == **each))
            .map(|each| self.setting(*each))
            .collect()
    }

    fn setting(&self, name: Setting) -> SettingView {
        SettingView { name, value: self.configuration().settings.value(name), range: range(name), warning: None }
    }

    /// `text` is as a person types it: `8MiB`, `90`, `2h`.
    pub async fn set_setting(&self, name: Setting, text: &str, consent: Consent) -> Result<SettingView, OperatorError> {
        self.require(Permission::Administer)?;
        let (value, mut change) = (checked(name, text)?, self.change().await);
        let events = events(&change.configuration.settings, &self.by(), name, value);
        let mut next = Configuration::clone(&change.configuration);
        events.iter().for_each(|body| next.apply(&Header::draft(Labels::default(), body), body));
        let warning = self.check_shortening(&next.settings, consent).await?;
        change.commit_all(events.into_iter().map(|body| (Labels::default(), body)).collect()).await?;
        Ok(SettingView { warning, ..self.setting(name) })
    }

    /// If `next` keeps calls or their output for less time, says how much will go. That is an error until the person
    /// has agreed to it.
    pub(super) async fn check_shortening(
        &self,
        next: &Settings,
        consent: Consent,
    ) -> Result<Option<String>, OperatorError> {
        let (before, days) = (self.configuration().settings.retention_days(), next.retention_days());
        if days.0 >= before.0 && days.1 >= before.1 {
            return Ok(None);
        }
        let due =
            self.gateway.retention.expire(Expiry { dry_run: true, days: Some(days), ..Expiry::default() }).await?;
        let loss = format!(
            "With calls kept for {} days and their output for {}, the next expiry erases {} of the calls, and the output of {} more, for good{}.",
            days.0,
            days.1,
            due.calls,
            due.outputs,
            if due.waiting > 0 { format!("; {} follow once they are delivered", due.waiting) } else { String::new() },
        );
        match consent {
            Consent::Given => Ok(Some(loss)),
            Consent::Unattended if due.calls + due.outputs + due.waiting == 0 => Ok(Some(loss)),
            Consent::Unattended | Consent::CanBeAsked => Err(OperatorError::NeedsConsent(loss)),
        }
    }
}

/// What gives a setting this value, and leaves every other as it is.
pub(super) fn events(settings: &Settings, by: &Actor, name: Setting, value: SettingValue) -> Vec<Body> {
    let output = Setting::OutputRetentionDays;
    let would_follow = name == Setting::RetentionDays && !settings.is_set(output);
    let changes = would_follow.then(|| (output, settings.value(output))).into_iter().chain([(name, value)]);
    changes.map(|(name, value)| Body::SettingChanged(SettingChanged { by: by.clone(), name, value })).collect()
}

pub(super) fn checked(name: Setting, text: &str) -> Result<SettingValue, OperatorError> {
    parse(name, text.trim()).ok_or_else(|| OperatorError::OutOfRange { setting: name, range: range(name) })
}

fn parse(name: Setting, text: &str) -> Option<SettingValue> {
    let Some(limit) = Limit::of(name) else {
        return match (name, text.to_ascii_lowercase().as_str()) {
            (Setting::PublicUrl, _) => public_url(text).map(SettingValue::Text),
            (_, "true" | "on" | "yes" | "1") => Some(SettingValue::Switch(true)),
            (_, "false" | "off" | "no" | "0") => Some(SettingValue::Switch(false)),
            _ => None,
        };
    };
    let number = text.parse().ok().or_else(|| match limit.unit {
        Unit::Bytes => text.parse::<ByteSize>().ok().map(|size| size.as_u64()),
        Unit::Count => None,
        Unit::Days => {
            let seconds = crate::human::duration(text).ok()?.as_secs();
            seconds.is_multiple_of(DAY_SECONDS).then_some(seconds / DAY_SECONDS)
        }
        Unit::Seconds => crate::human::duration(text).ok().map(|duration| duration.as_secs()),
    });
    number.filter(|number| limit.range.contains(number)).map(SettingValue::Number)
}

fn public_url(text: &str) -> Option<String> {
    if text.is_empty() {
        return Some(String::new());
    }
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let bare =
        url.query().is_none() && url.fragment().is_none() && url.username().is_empty() && url.password().is_none();
    bare.then(|| url.as_str().trim_end_matches('/').to_owned())
}

fn range(name: Setting) -> String {
    match Limit::of(name) {
        Some(Limit { unit: Unit::Seconds, range, .. }) => format!("from {} to {} seconds", range.start(), range.end()),
        Some(Limit { unit: Unit::Days, range, .. }) => format!("from {} to {} whole days", range.start(), range.end()),
        Some(Limit { unit: Unit::Count, range, .. }) => format!("from {} to {}", range.start(), range.end()),
        Some(Limit { unit: Unit::Bytes, range, .. }) => {
            let size = |bytes: &u64| format!("{:.0}", ByteSize(*bytes));
            format!("from {} to {}", size(range.start()), size(range.end()))
        }
        None if name == Setting::PublicUrl => "an http or https URL, or empty".into(),
        None => "true or false".into(),
    }
}
