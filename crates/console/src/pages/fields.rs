//! The fields of a form or a query, read as people fill them in.

use std::{fmt::Display, str::FromStr};

use axum::{
    Form,
    extract::{FromRequest, Request},
};
use sshledger_admin::human;
use sshledger_events::Time;
use sshledger_ledger::Secret;

use super::{
    Problem,
    reply::{Refused, invalid},
};
use crate::zone;

pub struct Fields(Vec<(String, String)>);

impl<S: Send + Sync> FromRequest<S> for Fields {
    type Rejection = Refused;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refused> {
        let form = Form::from_request(request, state).await;
        let Form(pairs) = form.map_err(|refusal| Problem { status: refusal.status(), message: refusal.body_text() })?;
        Ok(Self(pairs))
    }
}

impl Fields {
    /// Exactly as typed.
    pub fn raw(&self, name: &str) -> &str {
        self.0.iter().find(|(each, _)| each == name).map_or("", |(_, value)| value)
    }

    pub fn text(&self, name: &str) -> String {
        self.raw(name).trim().to_owned()
    }

    pub fn filled(&self, name: &str) -> Option<String> {
        Some(self.text(name)).filter(|text| !text.is_empty())
    }

    pub fn has(&self, name: &str) -> bool {
        self.filled(name).is_some()
    }

    pub fn secret(&self, name: &str) -> Option<Secret> {
        Some(self.raw(name)).filter(|text| !text.is_empty()).map(|text| text.to_owned().into())
    }

    /// From every field of that name, parted by commas or spaces.
    pub fn words(&self, name: &str) -> Vec<String> {
        let values = self.0.iter().filter(|(each, _)| each == name).map(|(_, value)| value);
        values.flat_map(|value| words(value)).collect()
    }

    /// The values of every field of that name.
    pub fn all(&self, name: &str) -> Vec<String> {
        let values = self.0.iter().filter(|(each, _)| each == name).map(|(_, value)| value.trim());
        values.filter(|value| !value.is_empty()).map(Into::into).collect()
    }

    /// As `all`, with commas between several.
    pub fn list<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Vec<T>, Problem> {
        let parse = |text: &str| text.trim().parse().map_err(|error| invalid(format!("{name}: {error}")));
        self.all(name)
            .iter()
            .flat_map(|value| value.split(','))
            .filter(|text| !text.trim().is_empty())
            .map(parse)
            .collect()
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Problem> {
        self.read(name, str::parse)
    }

    pub fn needed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Problem> {
        self.parsed(name)?.ok_or_else(|| invalid(format!("{name} is missing")))
    }

    pub fn past(&self, name: &str) -> Result<Option<Time>, Problem> {
        self.read(name, |text| human::past(text, &zone::current()))
    }

    pub fn future(&self, name: &str) -> Result<Option<Time>, Problem> {
        self.read(name, |text| human::future(text, &zone::current()))
    }

    /// A link to `path` with these fields, some of them changed. Empty ones are left out.
    pub fn link(&self, path: &str, changed: &[(&str, String)]) -> String {
        let kept = self.0.iter().map(|(name, value)| (name.as_str(), value));
        let kept = kept.filter(|(name, _)| changed.iter().all(|(other, _)| other != name));
        let pairs = kept.chain(changed.iter().map(|(name, value)| (*name, value)));
        let pairs: Vec<_> = pairs.filter(|(_, value)| !value.is_empty()).collect();
        format!("{path}?{}", serde_urlencoded::to_string(pairs).unwrap_or_default())
    }

    fn read<T, E: Display>(&self, name: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>, Problem> {
        self.filled(name).map(|text| parse(&text).map_err(|error| invalid(format!("{name}: {error}")))).transpose()
    }
}

pub fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|letter: char| letter == ',' || letter.is_whitespace())
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
}
