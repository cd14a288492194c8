//! From a tool's JSON arguments to a typed request. No message here repeats a value, which could be a secret.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use serde_json::{Map, Value};
use sshledger_engine::{CallError, Payload, Submission, Wait};
use sshledger_events::{Action, CallId, ParameterShape, RequestContext, ShellCommand, Tool};
use sshledger_ledger::Env;

use super::{
    catalog::{Kind, Parameter, TOOLS, ToolSpec},
    files,
    names::{drop_what_clients_add, is_blank, use_schema_names},
    plans, values,
};

const ENV_ENTRIES: usize = 256;
const SECRET_ENTRIES: usize = 32;
const ENV_NAME_BYTES: usize = 256;
/// What is recorded of a malformed call's names.
const SHAPES_KEPT: usize = 32;
const NAME_CHARACTERS_KEPT: usize = 40;

#[derive(Default)]
pub(super) struct Arguments {
    values: HashMap<&'static str, Checked>,
    env: Env,
    secrets: BTreeMap<String, String>,
}

enum Checked {
    Text(String),
    Integer(u64),
    Flag(bool),
    List(Vec<String>),
    Steps(Vec<Map<String, Value>>),
    Env(Env),
    Secrets(BTreeMap<String, String>),
}

/// `work_session` stands in where the tool takes one and none is given. Also gives where the answer's list begins.
pub(super) fn submission(tool: &str, mut given: Map<String, Value>, work_session: Option<&str>) -> (Submission, usize) {
    drop_what_clients_add(&mut given);
    let spec = TOOLS.iter().find(|spec| spec.tool.name() == tool);
    let unknown = || CallError::UnknownTool(names(TOOLS.iter().map(|spec| spec.tool.name())));
    let read = |spec: &ToolSpec| {
        use_schema_names(spec, &mut given)?;
        let parameter = ["workSessionId", "work_session_id"].into_iter().find(|name| spec.takes(name));
        if let Some((parameter, id)) =
            parameter.zip(work_session).filter(|(name, _)| given.get(*name).is_none_or(is_blank))
        {
            given.insert(parameter.into(), id.into());
        }
        let arguments = checked(spec, &given)?;
        let lists = matches!(spec.tool, Tool::ListConnections | Tool::ListCommands | Tool::AwaitCall);
        let first_entry = arguments.integer("offset").filter(|_| lists).unwrap_or(0);
        Ok((typed(spec, arguments)?, usize::try_from(first_entry).unwrap_or(usize::MAX)))
    };
    spec.ok_or_else(unknown).and_then(read).unwrap_or_else(|refusal| {
        let shape = |(name, value): (&String, &Value)| {
            let bytes = value.as_str().map_or_else(|| value.to_string().len(), str::len);
            ParameterShape { name: shown(name), bytes: bytes as u64 }
        };
        let parameters = given.iter().take(SHAPES_KEPT).map(shape).collect();
        let action = Action::Malformed { tool: spec.map_or(Tool::Unknown, |spec| spec.tool), parameters };
        (Submission { error: Some(refusal), ..action.into() }, 0)
    })
}

pub(super) fn checked(spec: &ToolSpec, given: &Map<String, Value>) -> Result<Arguments, CallError> {
    if let Some(unknown) = given.keys().find(|name| !spec.takes(name)) {
        let known = Some(names(spec.listed().map(|known| known.name))).filter(|known| !known.is_empty());
        let known = known.unwrap_or_else(|| "no parameters".into());
        return Err(invalid(format!("Unknown parameter `{}`. {} takes: {known}.", shown(unknown), spec.tool)));
    }
    let mut arguments = Arguments::default();
    for parameter in spec.parameters() {
        // Models fill in an optional parameter with null or "" to leave it out.
        let blank = |text: &str| text.trim().is_empty() && !matches!(parameter.kind, Kind::Verbatim);
        let left_out = |value: &&Value| value.is_null() || value.as_str().is_some_and(blank);
        match given
            .get(parameter.name)
            .filter(|value| !left_out(value))
            .map(|value| check(parameter, value))
            .transpose()?
        {
            Some(Checked::Env(env)) => arguments.env = env,
            Some(Checked::Secrets(secrets)) => arguments.secrets = secrets,
            Some(checked) => drop(arguments.values.insert(parameter.name, checked)),
            None if parameter.required => {
                return Err(invalid(format!("`{}` is required, and may not be blank.", parameter.name)));
            }
            None => {}
        }
    }
    Ok(arguments)
}

pub(super) fn typed(spec: &ToolSpec, arguments: Arguments) -> Result<Submission, CallError> {
    let texts = files::payload(spec.tool, &arguments)?;
    let filed_under = arguments.list("server_ids").into_iter().next().filter(|_| spec.tool == Tool::WorkSessionCreate);
    let context = RequestContext {
        connection: arguments.text("connection").filter(|_| spec.tool != Tool::RunPlan).or(filed_under),
        reason: arguments.text("reason").or(arguments.text("purpose")).or(arguments.text("description")),
        session_label: arguments.text("sessionLabel"),
        idempotency_key: arguments.text("idempotencyKey"),
        work_session_id: arguments.text("workSessionId").or(arguments.text("work_session_id")),
        allow_destructive: arguments.flag("allowDestructive"),
        unmasked: arguments.flag("unmasked"),
        ..RequestContext::default()
    };
    let seconds = |name| arguments.integer(name).map(Duration::from_secs);
    let wait = seconds("waitSec").map(Wait::AtMost).or(seconds("timeout").map(Wait::Timeout)).unwrap_or_default();
    Ok(Submission {
        action: (spec.action)(&arguments)?,
        steps: plans::steps(&arguments)?,
        context,
        payload: Payload { env: arguments.env, ..texts },
        error: None,
        wait,
    })
}

fn check(&Parameter { name, kind, .. }: &Parameter, value: &Value) -> Result<Checked, CallError> {
    let must_be = |what: &str| invalid(format!("`{name}` must be {what}."));
    let text = || scalar(value).ok_or_else(|| must_be("a string"));
    match kind {
        Kind::Prose(most) => match text()? {
            text if text.chars().nth(most).is_some() => {
                Err(over_limit(&format!("`{name}`"), &format!("{most} characters")))
            }
            text => Ok(Checked::Text(text)),
        },
        Kind::ForHost(most) => for_host(&format!("`{name}`"), text()?, most).map(Checked::Text),
        Kind::Verbatim => text().map(Checked::Text),
        Kind::Names { most } | Kind::Words { most } => {
            let are_names = matches!(kind, Kind::Names { .. });
            let items = list(value, are_names).ok_or_else(|| must_be("an array of strings"))?;
            if items.len() > most {
                return Err(over_limit(&format!("`{name}`"), &format!("{most} entries")));
            }
            let item =
                |item| for_host(&format!("An entry of `{name}`"), item, if are_names { 1024 } else { 64 * 1024 });
            items.into_iter().map(item).collect::<Result<_, _>>().map(Checked::List)
        }
        Kind::Integer { least, most } => {
            let number = scalar(value).and_then(|text| text.trim().trim_end_matches(".0").parse().ok());
            let range = if most == u64::MAX { format!("{least} or more") } else { format!("from {least} to {most}") };
            let number = number.filter(|number| (least..=most).contains(number));
            number.map(Checked::Integer).ok_or_else(|| must_be(&format!("a whole number, {range}")))
        }
        Kind::Flag => {
            let flag = scalar(value).and_then(|text| text.trim().to_ascii_lowercase().parse().ok());
            flag.map(Checked::Flag).ok_or_else(|| must_be("true or false"))
        }
        Kind::Choice(choices) => {
            let text = text()?;
            let chosen = choices.iter().find(|choice| choice.eq_ignore_ascii_case(text.trim()));
            chosen
                .map(|choice| Checked::Text((*choice).into()))
                .ok_or_else(|| must_be(&format!("one of: {}", choices.join(", "))))
        }
        Kind::Steps => objects(value).map(Checked::Steps).ok_or_else(|| must_be("an array of objects")),
        Kind::Env { value_bytes } => variables(name, value, ENV_ENTRIES, value_bytes).map(Checked::Env),
        Kind::Secrets => {
            let given = variables(name, value, SECRET_ENTRIES, 1024)?.into_iter();
            Ok(Checked::Secrets(
                given.map(|(variable, name)| (variable, name.expose().trim().to_lowercase())).collect(),
            ))
        }
    }
}

/// Some clients send an array as JSON text.
fn list(value: &Value, are_names: bool) -> Option<Vec<String>> {
    let decoded = value.as_str().and_then(|text| serde_json::from_str::<Vec<Value>>(text).ok());
    let items = match decoded.as_ref().or(value.as_array()) {
        Some(items) => items.iter().map(scalar).collect::<Option<_>>()?,
        None => scalar(value).filter(|_| are_names)?.split(',').map(str::to_owned).collect::<Vec<_>>(),
    };
    let trimmed = || items.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect();
    Some(if are_names { trimmed() } else { items })
}

fn objects(value: &Value) -> Option<Vec<Map<String, Value>>> {
    match value {
        Value::String(text) if !values::are_too_many(text.as_bytes()) => serde_json::from_str(text).ok(),
        _ => value.as_array()?.iter().map(|item| item.as_object().cloned()).collect(),
    }
}

fn variables(parameter: &str, value: &Value, most: usize, value_bytes: usize) -> Result<Env, CallError> {
    // Some clients send an object as JSON text.
    let decoded = value.as_str().and_then(|text| serde_json::from_str(text).ok());
    let entries = decoded.as_ref().unwrap_or(value).as_object();
    let entries = entries.ok_or_else(|| invalid(format!("`{parameter}` must be an object of strings.")))?;
    if entries.len() > most {
        return Err(over_limit(&format!("`{parameter}`"), &format!("{most} entries")));
    }
    let entry = |(name, value): (&String, &Value)| {
        if !ShellCommand::is_valid_env_name(name) || name.len() > ENV_NAME_BYTES {
            return Err(invalid(format!(
                "Each name in `{parameter}` must match ^[A-Za-z_][A-Za-z0-9_]*$, in up to {ENV_NAME_BYTES} characters."
            )));
        }
        let value = scalar(value).ok_or_else(|| invalid(format!("Each value in `{parameter}` must be a string.")))?;
        Ok((name.clone(), for_host(&format!("A value in `{parameter}`"), value, value_bytes)?.into()))
    };
    entries.iter().filter(|(_, value)| !value.is_null()).map(entry).collect()
}

fn for_host(what: &str, text: String, most: usize) -> Result<String, CallError> {
    if text.len() > most {
        Err(over_limit(what, &format!("{} KiB", most / 1024)))
    } else if text.contains('\0') {
        Err(invalid(format!("{what} holds a NUL character, which cannot reach a host. Leave it out.")))
    } else {
        Ok(text)
    }
}

/// Clients send numbers and flags as strings, and the other way round.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

fn invalid(message: String) -> CallError {
    CallError::InvalidParameters(message)
}

fn over_limit(what: &str, limit: &str) -> CallError {
    CallError::OverLimit(format!("{what} is over the limit of {limit}. Send less."))
}

fn names<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.collect::<Vec<_>>().join(", ")
}

/// The part of a name that looks like one. `TOKEN=…` given as a name stays out of the log.
fn shown(name: &str) -> String {
    name.chars()
        .take_while(|letter| letter.is_alphanumeric() || "_-".contains(*letter))
        .take(NAME_CHARACTERS_KEPT)
        .collect()
}

impl Arguments {
    pub fn text(&self, name: &str) -> Option<String> {
        if let Some(Checked::Text(text)) = self.values.get(name) { Some(text.clone()) } else { None }
    }

    pub fn integer(&self, name: &str) -> Option<u64> {
        if let Some(Checked::Integer(number)) = self.values.get(name) { Some(*number) } else { None }
    }

    pub fn flag(&self, name: &str) -> bool {
        matches!(self.values.get(name), Some(Checked::Flag(true)))
    }

    pub fn flag_if_given(&self, name: &str) -> Option<bool> {
        self.values.contains_key(name).then(|| self.flag(name))
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        if let Some(Checked::List(items)) = self.values.get(name) { items.clone() } else { Vec::new() }
    }

    pub fn steps(&self, name: &str) -> &[Map<String, Value>] {
        if let Some(Checked::Steps(steps)) = self.values.get(name) { steps } else { &[] }
    }

    pub fn call_id(&self, name: &str) -> Result<CallId, CallError> {
        self.text(name).and_then(|id| id.trim().parse().ok()).ok_or(CallError::UnknownCall)
    }

    pub fn job_id(&self) -> Result<CallId, CallError> {
        self.call_id("job").map_err(|_| CallError::UnknownJob)
    }

    pub fn command(&self) -> Result<ShellCommand, CallError> {
        let cwd = self.text("cwd");
        if cwd.as_deref().is_some_and(|cwd| !ShellCommand::is_valid_cwd(cwd)) {
            return Err(invalid("`cwd` must be an absolute path, or start with ~/.".into()));
        }
        let (text, env) = (self.text("command").unwrap_or_default(), self.env.keys().cloned().collect());
        if let Some(twice) = self.secrets.keys().find(|variable| self.env.contains_key(*variable)) {
            return Err(invalid(format!("{twice} is in both `env` and `secrets`. Give it once.")));
        }
        Ok(ShellCommand { text, cwd, env, secrets: self.secrets.clone(), sudo: self.flag("sudo") })
    }
}
