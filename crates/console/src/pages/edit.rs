//! A form that changes only what the person edited.
//!
//! The form carries the values that it was loaded with. A field that still has that value is left out of the change, so
//! what others have set since stays. One that both have changed is a conflict.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use axum::http::StatusCode;
use maud::Markup;

use super::{Problem, fields::Fields, parts, reply::invalid};

const FIELD: &str = "loaded";

/// By the name of the field, as a browser would send them.
#[derive(Default)]
pub struct Values(BTreeMap<String, String>);

impl Values {
    pub fn text(mut self, name: &str, value: impl Display) -> Self {
        self.0.insert(name.into(), normal(&value.to_string()));
        self
    }

    pub fn tick(self, name: &str, checked: bool) -> Self {
        self.text(name, if checked { "on" } else { "" })
    }

    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn is_ticked(&self, name: &str) -> bool {
        !self.get(name).is_empty()
    }

    /// The hidden field that [`Edit::of`] reads.
    pub fn carried(&self) -> Markup {
        parts::hidden(FIELD, serde_json::to_string(&self.0).unwrap_or_default())
    }
}

pub struct Edit<'a> {
    fields: &'a Fields,
    /// None for a form that adds something, where every field counts.
    before: Option<(Values, Values)>,
}

impl<'a> Edit<'a> {
    pub fn of_new(fields: &'a Fields) -> Self {
        Self { fields, before: None }
    }

    pub fn of(fields: &'a Fields, present: Values) -> Result<Self, Problem> {
        let loaded = serde_json::from_str(fields.raw(FIELD));
        let loaded = loaded.map_err(|_| invalid("this page is out of date, so nothing was saved. Reload it"))?;
        Ok(Self { fields, before: Some((Values(loaded), present)) })
    }

    /// What the form was loaded with.
    pub fn was(&self, name: &str) -> &str {
        self.before.as_ref().map_or("", |(loaded, _)| loaded.get(name))
    }

    /// None if it was not edited.
    pub fn text(&self, name: &str) -> Result<Option<String>, Problem> {
        let typed = normal(self.fields.raw(name));
        match self.before.as_ref().map(|(loaded, present)| (loaded.get(name), present.get(name))) {
            Some((loaded, _)) if loaded == typed => Ok(None),
            Some((loaded, present)) if present != loaded && present != typed => Err(Problem {
                status: StatusCode::CONFLICT,
                message: format!(
                    "nothing was saved: since this page was loaded, someone has changed the {} to “{present}”. Reload the page to change it again",
                    name.replace('-', " ")
                ),
            }),
            _ => Ok(Some(typed)),
        }
    }

    pub fn tick(&self, name: &str) -> Result<Option<bool>, Problem> {
        Ok(self.text(name)?.map(|text| !text.is_empty()))
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Problem> {
        self.text(name)?.map(|_| self.fields.needed(name)).transpose()
    }

    /// The words that were added to a list, and those that were taken from it. They conflict with nothing.
    pub fn words(&self, name: &str) -> (Vec<String>, Vec<String>) {
        let (loaded, typed): (Vec<_>, _) = (super::fields::words(self.was(name)).collect(), self.fields.words(name));
        let only = |these: &[String], others: &[String]| {
            these.iter().filter(|word| !others.iter().any(|other| other.eq_ignore_ascii_case(word))).cloned().collect()
        };
        (only(&typed, &loaded), only(&loaded, &typed))
    }
}

fn normal(text: &str) -> String {
    text.replace("\r\n", "\n").trim().to_owned()
}
