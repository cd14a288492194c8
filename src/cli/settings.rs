//! `settings`.

use clap::Subcommand;
use sshledger_admin::{operator::SettingView, requests};
use sshledger_events::{Setting, SettingValue};

use super::{Context, input::Yes, output::note};

#[derive(Subcommand)]
pub enum Command {
    /// Print one setting, or list them all with their ranges
    #[command(alias = "list")]
    Get {
        /// One setting [default: all]
        name: Option<Setting>,
    },
    /// Change a setting
    Set {
        /// The setting's name, from `settings get`
        name: Setting,
        /// Its new value
        value: String,
        #[command(flatten)]
        yes: Yes,
    },
}

impl Command {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Get { name: name @ Some(_) } => out.show(&door.ask(requests::GetSettings(name))?, value)?,
            Self::Get { name: None } => {
                let settings: Vec<SettingView> = door.list(requests::GetSettings(None))?;
                out.table(&settings, "", ["NAME", "VALUE", "RANGE"], |setting| {
                    [setting.name.to_string(), value(setting), setting.range.clone()]
                })?;
            }
            Self::Set { name, value: text, yes } => {
                let setting: SettingView =
                    yes.ask(|consent| Ok(door.ask(requests::SetSetting(name, text.clone(), consent))?))?;
                setting.warning.iter().for_each(|warning| note(warning));
                out.done(&setting, &format!("{name} is now {}", value(&setting)))?;
            }
        }
        Ok(())
    }
}

fn value(setting: &SettingView) -> String {
    match &setting.value {
        SettingValue::Number(number) => number.to_string(),
        SettingValue::Text(text) => text.clone(),
        SettingValue::Switch(on) => on.to_string(),
    }
}
