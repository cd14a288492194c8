//! Reading what a person or a model wrote: names in any letter case, numbers in place of strings, `~` in a path.

use std::path::PathBuf;

use serde_json::Value;

/// Whether two names differ only in letter case and separators, as `max_output` and `maxOutput` do.
pub fn same_name(one: &str, other: &str) -> bool {
    let letters = |name: &str| name.trim().replace(['_', '-', ' '], "").to_ascii_lowercase();
    letters(one) == letters(other)
}

pub fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    object.as_object()?.iter().find(|(key, _)| same_name(key, name)).map(|(_, value)| value)
}

/// None if it is missing, blank or no single value.
pub fn text_field(object: &Value, name: &str) -> Option<String> {
    match field(object, name)? {
        Value::String(text) => Some(text.clone()).filter(|text| !text.trim().is_empty()),
        value @ (Value::Number(_) | Value::Bool(_)) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// `~/…` as a shell would read it.
pub fn from_home(path: &str) -> PathBuf {
    path.strip_prefix("~/").zip(dirs::home_dir()).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}
