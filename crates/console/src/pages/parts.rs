//! The small things that pages are made of.

use std::{fmt::Display, time::Duration};

use maud::{Markup, html};
use sshledger_events::{CallId, Time, Tool};
use sshledger_replay::{
    Ending, HistoryRow,
    visible::{shortened, visible},
};

use super::{Problem, text};

/// `tone` is `ok`, `warn`, `danger`, `busy` or `plain`.
pub fn tag(tone: &str, label: impl Display) -> Markup {
    html! { span class={ "tag " (tone) } { (label.to_string()) } }
}

/// Each ending with its tone and its word.
pub const ENDINGS: [(Ending, &str, &str); 5] = [
    (Ending::Succeeded, "ok", "succeeded"),
    (Ending::Open, "busy", "open"),
    (Ending::Failed, "warn", "failed or stopped"),
    (Ending::Denied, "danger", "denied"),
    (Ending::Unknown, "plain", "unknown"),
];

pub fn tone(row: &HistoryRow) -> &'static str {
    let ending = Ending::of(row);
    ENDINGS.iter().find(|(each, ..)| *each == ending).map_or("plain", |(_, tone, _)| tone)
}

pub fn status(row: &HistoryRow) -> Markup {
    tag(tone(row), spaced(visible(&row.outcome)))
}

/// `timed_out` as `timed out`.
pub fn spaced(word: impl Display) -> String {
    word.to_string().replace('_', " ")
}

pub fn call_link(id: CallId, content: Markup) -> Markup {
    html! { a href={ "/calls/" (id) } { (content) } }
}

/// The start of the command, as a link to its call.
pub fn command_link(row: &HistoryRow) -> Markup {
    html! {
        (sudo(row))
        @if row.is_rollback { (tag("warn", "rollback")) " " }
        @match row.tool {
            Tool::StartJob => { (tag("plain", "start job")) " " },
            Tool::ExecuteCommandMultiServer => { (tag("plain", "group")) " " },
            Tool::RunPlan => { (tag("plain", "plan")) " " },
            _ => {},
        }
        @match row.erased.as_ref().filter(|_| row.is_erased()) {
            Some(erased) => (call_link(row.call_id, text::short(&erased.to_string()))),
            None => (call_link(row.call_id, html! { code { (text::short(&row.explained())) } })),
        }
    }
}

/// In the browser's zone, which it names.
pub fn time(time: Time) -> Markup {
    html! { time datetime=(time) title=(time) { (crate::zone::show(time, "%Y-%m-%d %H:%M:%S %Z")) } }
}

/// In its largest unit.
pub fn span(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{} ms", span.as_millis()),
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub fn ago(time: Time) -> Markup {
    let age = Time::now().since(time);
    html! { time datetime=(time) title=(time) { @if age.as_secs() < 10 { "just now" } @else { (span(age)) " ago" } } }
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

pub fn empty(title: &str, next_step: Markup) -> Markup {
    html! { div.empty { strong { (title) } p { (next_step) } } }
}

/// One entry of a `dl.facts`, if there is a value.
pub fn fact(name: &str, value: Option<Markup>) -> Markup {
    html! { @if let Some(value) = value { dt { (name) } dd { (value) } } }
}

pub fn code(text: &str) -> Markup {
    html! { code { (text::line(text)) } }
}

pub fn table(titles: &[&str], rows: Markup) -> Markup {
    html! {
        table {
            thead { tr { @for title in titles { th scope="col" { @if title.is_empty() { span.unseen { "Actions" } } (title) } } } }
            tbody { (rows) }
        }
    }
}

/// A form that is one button. It sends `id`.
pub struct Action<'a> {
    pub label: &'a str,
    pub path: &'a str,
    /// The question before something that cannot be undone.
    pub confirm: Option<&'a str>,
}

impl Action<'_> {
    /// `subject` is how the person knows the thing, and goes under the question. What the action has to show goes into
    /// the page's `#result`.
    pub fn on(&self, id: impl Display, subject: &str) -> Markup {
        let id = id.to_string();
        let question = self.confirm.map(|question| format!("{question}\n\n{}", visible(&shortened(subject, 400))));
        html! {
            form.row method="post" action=(self.path) data-send data-acts data-keep=(id) data-confirm=[question] data-result="result" {
                button.small.danger[self.confirm.is_some()] name="id" value=(id) { (self.label) }
            }
        }
    }
}

/// A labelled text field.
#[derive(Default)]
pub struct Input<'a> {
    pub label: &'a str,
    pub name: &'a str,
    pub value: &'a str,
    pub example: &'a str,
    pub required: bool,
    pub secret: bool,
}

pub fn input<'a>(label: &'a str, name: &'a str, example: &'a str) -> Input<'a> {
    Input { label, name, example, ..Input::default() }
}

impl<'a> Input<'a> {
    pub fn with(self, value: &'a str) -> Self {
        Self { value, ..self }
    }

    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub fn secret(self) -> Self {
        Self { secret: true, ..self }
    }
}

impl maud::Render for Input<'_> {
    fn render(&self) -> Markup {
        html! {
            label {
                (self.label)
                input type=(if self.secret { "password" } else { "text" }) name=(self.name) value=(self.value)
                    placeholder=(self.example) required[self.required] autocapitalize="none" spellcheck="false"
                    autocomplete=(if self.secret { "new-password" } else { "off" });
            }
        }
    }
}

/// `blank` names a first option with no value.
pub fn select(
    label: &str,
    name: &str,
    blank: Option<&str>,
    options: impl IntoIterator<Item: Display>,
    chosen: &str,
) -> Markup {
    html! {
        label {
            (label)
            select name=(name) {
                @if let Some(blank) = blank { option value="" { (blank) } }
                @for option in options.into_iter().map(|option| option.to_string()) {
                    option value=(option) selected[option.eq_ignore_ascii_case(chosen)] { (visible(&option)) }
                }
            }
        }
    }
}

pub fn tick(label: &str, name: &str, checked: bool) -> Markup {
    html! { label { input type="checkbox" name=(name) checked[checked]; (label) } }
}

pub fn hidden(name: &str, value: impl Display) -> Markup {
    html! { input type="hidden" name=(name) value=(value.to_string()); }
}

/// Names the account where it is not root.
pub fn sudo(row: &HistoryRow) -> Markup {
    let label = row.run_as.as_ref().map_or("sudo".into(), |user| format!("sudo as {}", visible(&shortened(user, 28))));
    html! { @if row.uses_sudo() { (tag("danger", label)) " " } }
}

/// A part of a page that fails says so in its place, and the rest stays.
pub fn or_problem(part: Result<Markup, Problem>) -> Markup {
    part.unwrap_or_else(|problem| html! { p.notice.danger role="alert" { (text::sentence(&problem.message)) } })
}
