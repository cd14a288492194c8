//! An event that belongs to no call, in words. A kind without words of its own is told by its name and its fields.

use serde_json::Value;
use sshledger_events::Kind;

use super::counted;
use crate::forensics::audit::Happening;

const LONGEST_DETAILS: usize = 600;

/// What happened, and the details.
pub fn describe(Happening { event, about, after_crash }: &Happening) -> (String, String) {
    let (body, about) = (&event.body, about.join(", "));
    let scope = if about.is_empty() { "all agents on all hosts" } else { &about };
    let (what, details) = match event.kind {
        Kind::EpochStarted if body["previous"].is_null() => ("Began the log".into(), fields(body, &["origin"])),
        Kind::EpochStarted => ("Began a new epoch".into(), fields(&body["previous"], &["cause", "lost"])),
        Kind::GatewayStarted if *after_crash => {
            ("Started, after a run that ended without a recorded stop".into(), String::new())
        }
        Kind::GatewayStarted => (format!("Started version {}", text(&body["version"])), String::new()),
        Kind::GatewayStopped => (format!("Stopped on {}", text(&body["signal"])), String::new()),
        Kind::HostKeyRefused => (format!("Refused an untrusted host key of {about}"), fields(body, &["fingerprint"])),
        Kind::StrangersRefused => {
            ("Refused requests without a valid token".into(), fields(body, &["count", "addresses"]))
        }
        Kind::OutputRead => {
            let whose = event.parent_id.map_or("several calls".into(), |call| format!("call {call}"));
            (format!("Ran {} on the output of {whose}", text(&body["command"])), String::new())
        }
        Kind::Erased => {
            let calls = counted(body["calls"].as_array().map_or(0, Vec::len) as u64, "call", "calls");
            let part = if body["outputOnly"] == true { "output" } else { "content" };
            (format!("Erased the {part} of {calls}"), fields(body, &["reason", "calls"]))
        }
        Kind::ConnectionSet => {
            let set = &body["connection"];
            let [name, user, host, port, mode] =
                ["name", "user", "host", "port", "mode"].map(|field| text(&set[field]));
            let sudo = text(&set["sudo"]["type"]);
            (
                format!("Set the connection {name} to {user}@{host}:{port}, in mode {mode}"),
                format!(
                    "sudo: {sudo}; {}",
                    fields(
                        set,
                        &[
                            "tags",
                            "guards",
                            "jump",
                            "oldAlgorithms",
                            "allowInlineCredentials",
                            "personal",
                            "safeguards"
                        ]
                    )
                ),
            )
        }
        Kind::HostKeysTrusted => {
            let keys = body["keys"].as_array().into_iter().flatten().map(|key| text(&key["fingerprint"]));
            (format!("Trusted the host key of {about}"), keys.collect::<Vec<_>>().join(", "))
        }
        Kind::RuleAdded => {
            let [id, effect, pattern] = ["id", "effect", "pattern"].map(|field| text(&body["rule"][field]));
            let limits = ["connections", "tags", "agents", "cwd", "expiresAt", "env", "input"];
            (format!("Added the rule {id}: {effect} “{pattern}”"), fields(&body["rule"], &limits))
        }
        Kind::RuleRemoved => (format!("Removed the rule {}", text(&body["rule"])), String::new()),
        Kind::ConnectionRemoved => (format!("Removed the connection {about}"), String::new()),
        Kind::AgentSet => {
            (format!("Added or changed the agent {about}"), fields(&body["agent"], &["owner", "expiresAt"]))
        }
        Kind::PersonSet => {
            let [name, role] = ["name", "role"].map(|field| text(&body["person"][field]));
            (format!("Added or changed the {role} {name}"), fields(&body["person"], &["given", "disabled"]))
        }
        Kind::LinkIssued => (
            format!("Issued a sign-in link for {}", body["person"].as_str().unwrap_or("the first person")),
            String::new(),
        ),
        Kind::SignedIn => {
            let way = if body["byLink"] == true { "link" } else { "password" };
            (format!("Signed in by {way} from {}", text(&body["address"])), String::new())
        }
        Kind::SignInFailed => {
            let [cause, address] = ["cause", "address"].map(|field| text(&body[field]));
            (format!("Refused a sign-in from {address}: wrong {cause}"), fields(body, &["person"]))
        }
        Kind::CredentialsSet if body["account"].is_null() => {
            (format!("Removed their credentials for {about}"), String::new())
        }
        Kind::CredentialsSet => (format!("Stored their credentials for {about}"), fields(&body["account"], &["user"])),
        Kind::WebhookSet if body["webhook"].is_null() => ("Removed the webhook".into(), String::new()),
        Kind::WebhookSet => ("Set the webhook".into(), fields(&body["webhook"], &["format"])),
        Kind::KeysRehashed => ("Carried idempotency keys over to a new secret store".into(), String::new()),
        Kind::HomeLearned => {
            (format!("Learned the home of {} on {about}", text(&body["user"])), fields(body, &["path"]))
        }
        Kind::SignedOut => ("Signed out".into(), String::new()),
        Kind::AgentRevoked => (format!("Revoked the agent {about}"), String::new()),
        Kind::SettingChanged if body["value"] == false => {
            (format!("Set {} to false", text(&body["name"])), String::new())
        }
        Kind::SettingChanged => (format!("Set {} to {}", text(&body["name"]), text(&body["value"])), String::new()),
        Kind::SinkSet => (
            format!("Added or resumed the sink {}", text(&body["sink"]["name"])),
            fields(&body["sink"], &["address", "output"]),
        ),
        Kind::Halted => (format!("Halted {scope}"), String::new()),
        Kind::Resumed => (format!("Resumed {scope}"), String::new()),
        kind => {
            let names = body.as_object().into_iter().flat_map(|body| body.keys()).filter(|name| *name != "by");
            let mut what = format!("{} {about}", kind.name().replace('_', " "));
            what[..1].make_ascii_uppercase();
            (what, fields(body, &names.map(String::as_str).collect::<Vec<_>>()))
        }
    };
    (what, crate::visible::shortened(details.trim_end_matches("; "), LONGEST_DETAILS))
}

/// Those of the named fields that are set.
fn fields(object: &Value, names: &[&str]) -> String {
    let set = names.iter().map(|name| (name, text(&object[name]))).filter(|(_, value)| !value.is_empty());
    set.map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>().join("; ")
}

fn text(value: &Value) -> String {
    match value {
        Value::Null | Value::Bool(false) => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        Value::Object(object) => fields(value, &object.keys().map(String::as_str).collect::<Vec<_>>()),
        other => other.to_string(),
    }
}
