//! The named limits: their defaults, their ranges, and what they were set to.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use serde::{Deserialize, Serialize};
use sshledger_events::{Setting, SettingValue};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Seconds,
    Days,
    Bytes,
    Count,
}

#[derive(Clone, Debug)]
pub struct Limit {
    pub unit: Unit,
    pub default: u64,
    pub range: RangeInclusive<u64>,
}

impl Limit {
    /// None for a setting that is no number.
    pub fn of(setting: Setting) -> Option<Self> {
        let (unit, default, range) = match setting {
            Setting::ApprovalWaitSec => (Unit::Seconds, 45, 0..=3600),
            Setting::ApprovalExpirySec => (Unit::Seconds, 3600, 1..=7 * 24 * 3600),
            Setting::ExecOutputLimitBytes => (Unit::Bytes, 8 * MIB, 64 * KIB..=12 * MIB),
            Setting::ExecStoredOutputLimitBytes => (Unit::Bytes, 64 * MIB, 16 * MIB..=256 * MIB),
            Setting::JobStoredOutputLimitBytes => (Unit::Bytes, GIB, MIB..=64 * GIB),
            Setting::FreeSpaceReserveBytes => (Unit::Bytes, 256 * MIB, 16 * MIB..=1024 * 1024 * GIB),
            // A year of audit log, and a month to review it in.
            Setting::RetentionDays => (Unit::Days, 400, 1..=36_500),
            Setting::OutputRetentionDays => (Unit::Days, 90, 1..=36_500),
            Setting::ArchiveIntervalSec => (Unit::Seconds, 10, 0..=24 * 3600),
            Setting::TerminalIdleSec => (Unit::Seconds, 900, 1..=24 * 3600),
            Setting::TransferUrlLifetimeSec => (Unit::Seconds, 600, 30..=24 * 3600),
            Setting::TransferMaxBytes => (Unit::Bytes, GIB, MIB..=64 * GIB),
            Setting::AgentCallsPerMinute => (Unit::Count, 12_000, 100..=100_000_000),
            Setting::AgentBytesPerMinute => (Unit::Bytes, 256 * MIB, 16 * MIB..=1024 * GIB),
            Setting::PurposeWaitSec => (Unit::Seconds, 60, 1..=3600),
            Setting::ScheduleGraceSec => (Unit::Seconds, 600, 1..=7 * 24 * 3600),
            Setting::SignInIdleSec => (Unit::Seconds, 12 * 3600, 1..=90 * 24 * 3600),
            Setting::SsoRecheckSec => (Unit::Seconds, 300, 1..=3600),
            Setting::SsoGraceSec => (Unit::Seconds, 8 * 3600, 1..=7 * 24 * 3600),
            Setting::AccessTokenSec => (Unit::Seconds, 900, 1..=3600),
            Setting::SinkHeartbeatSec => (Unit::Seconds, 60, 1..=3600),
            Setting::PublicUrl
            | Setting::RequireSignIn
            | Setting::RequireTotp
            | Setting::RequireSecondAdmin
            | Setting::RequireSso => {
                return None;
            }
        };
        Some(Self { unit, default, range })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings(BTreeMap<Setting, SettingValue>);

impl Settings {
    pub fn value(&self, setting: Setting) -> SettingValue {
        let default = || match Limit::of(setting) {
            // Only a log of format 1 has the one without the other, and there it stood for both.
            _ if setting == Setting::OutputRetentionDays && self.is_set(Setting::RetentionDays) => {
                self.value(Setting::RetentionDays)
            }
            Some(limit) => SettingValue::Number(limit.default),
            None if setting == Setting::PublicUrl => SettingValue::Text(String::new()),
            None => SettingValue::Switch(false),
        };
        self.0.get(&setting).cloned().unwrap_or_else(default)
    }

    pub fn number(&self, setting: Setting) -> u64 {
        match self.value(setting) {
            SettingValue::Number(number) => number,
            SettingValue::Text(_) | SettingValue::Switch(_) => 0,
        }
    }

    pub fn is_set(&self, setting: Setting) -> bool {
        self.0.contains_key(&setting)
    }

    /// For how many days calls are kept, and for how many their output.
    pub fn retention_days(&self) -> (u64, u64) {
        let calls = self.number(Setting::RetentionDays);
        (calls, calls.min(self.number(Setting::OutputRetentionDays)))
    }

    pub fn is_on(&self, setting: Setting) -> bool {
        self.0.get(&setting) == Some(&SettingValue::Switch(true))
    }

    pub fn duration(&self, setting: Setting) -> Duration {
        Duration::from_secs(self.number(setting))
    }

    /// None while it is unset or empty.
    pub fn text(&self, setting: Setting) -> Option<&str> {
        match self.0.get(&setting) {
            Some(SettingValue::Text(text)) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    pub(crate) fn set(&mut self, setting: Setting, value: SettingValue) {
        self.0.insert(setting, value);
    }
}
