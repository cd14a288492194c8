//! The input is what a model writes to `sshledger action`.

#![no_main]

use serde_json::{Value, json};
use sshledger_fuzz::cli::payload::{self, Operation, Payload};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(object) = payload::object(text) else { return };
    let shown = payload::masked(&object).to_string();
    payload::prompt(&object);
    let action = match Payload::read(&object) {
        Ok(action) => action,
        Err(error) => return assert!(error.to_string().len() < 400, "{error}"),
    };
    assert!((1..=120).contains(&action.timeout_sec) && !action.host.is_empty() && !action.reason.trim().is_empty());
    if let Operation::Exec { command, allow_destructive, .. } = &action.operation {
        assert!(!allow_destructive || object.to_string().to_lowercase().contains("true"));
        let masked = sshledger_masking::redact_credentials(command).filter(|masked| masked != command);
        assert!(masked.is_none() || !shown.contains(&format!(":{}", json!(command))), "{shown}");
    }
    for dressed in [format!("\u{feff}```json\n{text}\n```\n"), text.to_owned() + "\r\n"] {
        assert!(payload::object(&dressed).ok().is_none_or(|read| read == object));
    }
    let fenced = format!("```json\n{:#}\n```", written(&action)).replace('\n', "\r\n");
    assert_eq!(Payload::read(&payload::object(&fenced).unwrap()).unwrap(), action);
});

fn written(Payload { host, reason, timeout_sec, operation }: &Payload) -> Value {
    let mut values = match operation {
        Operation::Exec { command, max_output, allow_destructive } => {
            json!({"command": command, "maxOutput": max_output, "allowDestructive": allow_destructive})
        }
        Operation::Upload { local, remote } => json!({"operation": "upload", "localPath": local, "remotePath": remote}),
        Operation::Download { local, remote } => {
            json!({"operation": "download", "localPath": local, "remotePath": remote})
        }
    };
    (values["host"], values["description"], values["timeout"]) = (json!(host), json!(reason), json!(timeout_sec));
    let properties = values.as_object().unwrap().iter().map(|(name, value)| json!({"name": name, "value": value}));
    json!({"action": "ssh", "properties": properties.collect::<Value>()})
}
