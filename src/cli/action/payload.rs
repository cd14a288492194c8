//! The action's object, as a model writes it. No message here repeats a value, which could be a secret.

use std::{collections::HashMap, ops::RangeInclusive, path::PathBuf};

use serde_json::Value;
use sshledger_policy as policy;

use super::lenient::{field, from_home, same_name, text_field};

const FIELDS: [&str; 4] = ["action", "thinking", "sequential", "properties"];
const PROPERTIES: [&str; 9] = [
    "host",
    "operation",
    "command",
    "localPath",
    "remotePath",
    "timeout",
    "maxOutput",
    "allowDestructive",
    "description",
];
const MASK: &str = "[REDACTED]";

#[derive(Debug, thiserror::Error)]
pub enum PayloadError {
    #[error(
        "Standard input is not one JSON object: {0}. Send the object alone, with quotes and newlines in its strings escaped."
    )]
    NotJson(serde_json::Error),
    #[error("Standard input must hold exactly one JSON object. Send one action at a time.")]
    NotOne,
    #[error("`action` must be \"ssh\".")]
    OtherAction,
    #[error("`{0}` is no field of the action. It has: {all}.", all = FIELDS.join(", "))]
    UnknownField(String),
    #[error("`properties` must be a list of objects, each with a `name` and a string as its `value`.")]
    Properties,
    #[error("Unknown property `{0}`. The properties are: {all}.", all = PROPERTIES.join(", "))]
    UnknownProperty(String),
    #[error("The property `{0}` is given twice. Give it once.")]
    Twice(&'static str),
    #[error("The property `{0}` is required, and may not be blank.")]
    Missing(&'static str),
    #[error("The property `{0}` does not go with the operation {1}. Set `operation`, or leave it out.")]
    Misplaced(&'static str, String),
    #[error("The property `{0}` must be {1}.")]
    Invalid(&'static str, &'static str),
    #[error("Say why in the property `description`, or in `thinking`. A person reads it.")]
    NoReason,
}

#[derive(Debug, PartialEq)]
pub struct Payload {
    pub host: String,
    pub reason: String,
    pub timeout_sec: u64,
    pub operation: Operation,
}

#[derive(Debug, PartialEq)]
pub enum Operation {
    Exec { command: String, max_output: u64, allow_destructive: bool },
    Upload { local: PathBuf, remote: String },
    Download { local: PathBuf, remote: String },
}

/// The one object in `text`, with or without a Markdown fence round it.
pub fn object(text: &str) -> Result<Value, PayloadError> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let is_fence = |letter| matches!(letter, '`' | '~');
    let text = match text.strip_prefix(is_fence) {
        Some(fenced) => fenced.trim_matches(is_fence).trim_start().trim_start_matches(char::is_alphanumeric),
        None => text,
    };
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let first = values.next().transpose().map_err(PayloadError::NotJson)?;
    first.filter(|first| first.is_object() && values.next().is_none()).ok_or(PayloadError::NotOne)
}

/// A copy that can be shown: without inline credentials, and without the values of what has a secret's name.
pub fn masked(value: &Value) -> Value {
    match value {
        Value::String(text) => sshledger_masking::redact_credentials(text).unwrap_or_else(|| text.clone()).into(),
        Value::Array(items) => items.iter().map(masked).collect(),
        Value::Object(fields) => {
            let is_stray = text_field(value, "name").is_some_and(|name| known(&PROPERTIES, &name).is_none());
            let hides = |key: &str| policy::looks_secret(key) || (is_stray && same_name(key, "value"));
            Value::Object(
                fields
                    .iter()
                    .map(|(key, value)| (key.clone(), if hides(key) { MASK.into() } else { masked(value) }))
                    .collect(),
            )
        }
        other => other.clone(),
    }
}

pub fn prompt(object: &Value) -> Option<String> {
    text_field(field(object, "sequential")?, "prompt")
}

impl Payload {
    pub fn read(object: &Value) -> Result<Self, PayloadError> {
        if !text_field(object, "action").is_some_and(|action| same_name(&action, "ssh")) {
            return Err(PayloadError::OtherAction);
        }
        // A property that slipped out of the list must not be passed over in silence.
        let mut names = object.as_object().into_iter().flat_map(|fields| fields.keys());
        if let Some(stray) = names.find(|name| known(&PROPERTIES, name).is_some()) {
            return Err(PayloadError::UnknownField(shown(stray)));
        }
        let mut given = Properties::read(object)?;
        let host = given.required("host")?.trim().to_owned();
        let thinking = || text_field(object, "thinking").map(|thinking| thinking.chars().take(2000).collect());
        let reason = given.0.remove("description").or_else(thinking);
        let timeout_sec = given.number("timeout", 30, 1..=120, "a whole number of seconds, from 1 to 120")?;
        let max_output = given.number("maxOutput", 1 << 20, 1..=u64::MAX, "a whole number of bytes, 1 or more")?;
        let allow_destructive = given.word("allowDestructive").map_or(Ok(false), |flag| flag.parse());
        let allow_destructive =
            allow_destructive.map_err(|_| PayloadError::Invalid("allowDestructive", "true or false"))?;

        let name = given.word("operation").unwrap_or_else(|| "exec".into());
        let operation = match name.as_str() {
            "exec" => Operation::Exec { command: given.required("command")?, max_output, allow_destructive },
            "upload" => Operation::Upload { local: given.local_path()?, remote: given.required("remotePath")? },
            "download" => Operation::Download { local: given.local_path()?, remote: given.required("remotePath")? },
            _ => return Err(PayloadError::Invalid("operation", "exec, upload or download")),
        };
        match given.0.into_keys().min() {
            Some(unused) => Err(PayloadError::Misplaced(unused, name)),
            None => Ok(Self { host, reason: reason.ok_or(PayloadError::NoReason)?, timeout_sec, operation }),
        }
    }
}

/// Those that are not blank, and have not been taken yet.
struct Properties(HashMap<&'static str, String>);

impl Properties {
    fn read(object: &Value) -> Result<Self, PayloadError> {
        let mut given = HashMap::new();
        for property in field(object, "properties").and_then(Value::as_array).ok_or(PayloadError::Properties)? {
            let is_plain = field(property, "value").is_some_and(|value| !value.is_array() && !value.is_object());
            let name = text_field(property, "name").filter(|_| is_plain).ok_or(PayloadError::Properties)?;
            let name = known(&PROPERTIES, &name).ok_or_else(|| PayloadError::UnknownProperty(shown(&name)))?;
            if text_field(property, "value").is_some_and(|value| given.insert(name, value).is_some()) {
                return Err(PayloadError::Twice(name));
            }
        }
        Ok(Self(given))
    }

    fn required(&mut self, name: &'static str) -> Result<String, PayloadError> {
        self.0.remove(name).ok_or(PayloadError::Missing(name))
    }

    fn word(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).map(|word| word.trim().to_ascii_lowercase())
    }

    fn number(
        &mut self,
        name: &'static str,
        default: u64,
        range: RangeInclusive<u64>,
        must_be: &'static str,
    ) -> Result<u64, PayloadError> {
        let number = self.word(name).map_or(Some(default), |word| word.trim_end_matches(".0").parse().ok());
        number.filter(|number| range.contains(number)).ok_or(PayloadError::Invalid(name, must_be))
    }

    fn local_path(&mut self) -> Result<PathBuf, PayloadError> {
        self.required("localPath").map(|path| from_home(&path))
    }
}

fn known(names: &[&'static str], given: &str) -> Option<&'static str> {
    names.iter().copied().find(|name| same_name(name, given))
}

fn shown(name: &str) -> String {
    let start: String =
        name.chars().take_while(|letter| letter.is_alphanumeric() || "_-".contains(*letter)).take(40).collect();
    if start == name { start } else { start + "…" }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = r#"{"action": "ssh", "thinking": "why", "properties": [{"name": "host", "value": "web"},
        {"name": "command", "value": "echo `date`"}, {"name": "timeout", "value": "5"}]}"#;

    fn read(text: &str) -> Result<Payload, PayloadError> {
        Payload::read(&object(text)?)
    }

    #[test]
    fn the_ways_in_which_models_write_one_action_agree() {
        let operation =
            Operation::Exec { command: "echo `date`".into(), max_output: 1_048_576, allow_destructive: false };
        let expected = Payload { host: "web".into(), reason: "why".into(), timeout_sec: 5, operation };
        for text in [
            PLAIN.into(),
            format!("\u{feff}\n```json\n{PLAIN}\n```\n").replace('\n', "\r\n"),
            format!("~~~\n{PLAIN}~~~"),
            format!("```{PLAIN}```"),
            PLAIN.replace(r#""5""#, "5.0").replace("timeout", "Timeout").replace("\"ssh", "\"SSH "),
            PLAIN.replace(
                "]",
                r#", {"name": "allow_destructive", "value": false}, {"name": "localPath", "value": ""}]"#,
            ),
        ] {
            assert_eq!(read(&text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn what_is_not_clearly_one_action_is_refused_with_its_cause() {
        let with = |property: &str| PLAIN.replace("]", &format!(r#", {{"name": {property}}}]"#));
        for (text, said) in [
            (String::new(), "exactly one"),
            (PLAIN.repeat(2), "exactly one"),
            (format!("```json\n{PLAIN}\n```\n").repeat(2), "exactly one"),
            (format!("[{PLAIN}]"), "exactly one"),
            (format!("Here it is: {PLAIN}"), "line 1"),
            (PLAIN.replace("\"ssh", "\"shell"), "must be \"ssh\""),
            (PLAIN.replace("\"5", "\"121"), "from 1 to 120"),
            (PLAIN.replace("why", " "), "Say why"),
            (PLAIN.replace("thinking", "operation"), "no field"),
            (with(r#""cwd", "value": "/""#), "Unknown property `cwd`"),
            (with(r#""host", "value": "db""#), "twice"),
            (with(r#""allowDestructive", "value": "yes""#), "true or false"),
            (with(r#""operation", "value": "upload""#), "`localPath` is required"),
            (with(r#""remotePath", "value": "/a""#), "does not go with"),
        ] {
            let error = read(&text).unwrap_err().to_string();
            assert!(error.contains(said), "{text}: {error}");
        }
    }
}
