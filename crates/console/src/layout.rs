//! The frame around every page.

use axum::response::Html;
use maud::{DOCTYPE, Markup, html};
use sshledger_admin::operator::Operator;
use sshledger_identity::Permission;

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Live,
    History,
    Sessions,
    Jobs,
    Connections,
    Rules,
    Review,
    Evidence,
    Settings,
    Account,
}

const MENU: [(Section, &str, &str); 9] = [
    (Section::Live, "/", "Live"),
    (Section::History, "/history", "History"),
    (Section::Sessions, "/sessions", "Sessions"),
    (Section::Jobs, "/jobs", "Jobs"),
    (Section::Connections, "/connections", "Connections"),
    (Section::Rules, "/rules", "Rules"),
    (Section::Review, "/review", "Review"),
    (Section::Evidence, "/evidence", "Evidence"),
    (Section::Settings, "/settings", "Settings"),
];

/// Who is signed in, and where they are.
pub struct Viewer {
    name: String,
    section: Section,
    audits: bool,
}

impl Viewer {
    pub fn of(operator: &Operator, section: Section) -> Self {
        Self { name: operator.name(), section, audits: operator.may(Permission::Audit) }
    }

    fn is_offered(&self, section: Section) -> bool {
        self.audits || !matches!(section, Section::Rules | Section::Review | Section::Evidence)
    }
}

/// Without a viewer it is one narrow panel with no menu, as for signing in. `content` has the `h1`.
pub fn page(title: &str, viewer: Option<Viewer>, content: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · sshledger" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/base.css";
                @if viewer.is_some() {
                    link rel="stylesheet" href="/assets/pages.css";
                    // A form that was sent before it has run would leave the page.
                    script type="module" blocking="render" src="/assets/main.js" {}
                } @else {
                    script src="/assets/once.js" {}
                    script type="module" src="/assets/passkey.js" {}
                }
            }
            body {
                @if let Some(viewer) = viewer {
                    a.skip href="#content" { "Skip to the content" }
                    (bar(&viewer))
                    main #content { (content) }
                    div #toasts role="status" {}
                } @else {
                    main.alone { p.brand { (brand()) } div.panel { (content) } }
                }
            }
        }
    };
    Html(page.into_string())
}

fn bar(viewer: &Viewer) -> Markup {
    let current = |section| (section == viewer.section).then_some("page");
    html! {
        header.bar {
            a.brand href="/" { (brand()) }
            nav aria-label="Pages" {
                @for (section, path, name) in MENU.into_iter().filter(|(section, ..)| viewer.is_offered(*section)) {
                    a href=(path) aria-current=[current(section)] {
                        (name)
                        @if section == Section::Live { span #waiting-count .count hidden {} }
                    }
                }
            }
            span #offline .tag.danger role="status" hidden { "Reconnecting…" }
            a.person href="/account" aria-current=[current(Section::Account)] { (viewer.name) }
        }
    }
}

fn brand() -> Markup {
    html! { img src="/assets/icon.svg" alt="" width="22" height="22"; "sshledger" }
}
