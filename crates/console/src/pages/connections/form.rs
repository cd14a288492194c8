//! Adding a connection, and changing one.

use axum::response::Response;
use maud::{Markup, html};
use sshledger_admin::{
    address::{Address, address},
    operator::{ConnectionChange, ConnectionView, LoginChange, RuleSpec, RuleView},
    requests,
};
use sshledger_events::{Guard, GuardLevel, Mode, Safeguards};
use sshledger_identity::Permission;

use super::page_of;
use crate::{
    Problem, SignedIn,
    layout::Section,
    pages::{
        fields::Fields,
        framed,
        parts::{hidden, input, select, tick},
        reply::{Outcome, Reply, invalid},
        rules,
    },
};

/// A way to log in: the value of its radio button, and its label.
type Way = (&'static str, &'static str);
pub const KEY: Way = ("key", "A private key");
pub const PASSWORD: Way = ("password", "A password");
pub const AGENT: Way = ("agent", "The gateway’s SSH agent");
const PERSONAL: Way = ("personal", "Each person’s own credentials");

pub async fn show(who: SignedIn) -> Response {
    let content = who
        .operator
        .require(Permission::Administer)
        .map(|()| html! { h1 { "Add a connection" } div.narrow { (form(&who, None)) } });
    framed(&who, Section::Connections, "Add a connection", content.map_err(Problem::from))
}

pub fn form(who: &SignedIn, old: Option<&ConnectionView>) -> Markup {
    let value = |of: fn(&ConnectionView) -> String| old.map(of).unwrap_or_default();
    let safeguards = old.map(|old| old.safeguards).unwrap_or_default();
    let others = who.operator.connections().into_iter().filter(|other| old.is_none_or(|old| old.id != other.id));
    html! {
        form.panel method="post" action=(if old.is_some() { "/connections/edit" } else { "/connections/add" }) data-send {
            @if let Some(old) = old { (hidden("id", old.id)) (hidden("old-tags", old.tags.join(","))) }
            div.fields {
                (input("Name", "name", "web-1").with(&value(|old| old.name.clone())).required())
                (input("Address", "address", "deploy@192.0.2.10:22").with(&value(|old| address(&old.user, &old.host, old.port))).required())
            }
            (login_fields(old.map(|_| "As before"), &[KEY, PASSWORD, AGENT, PERSONAL]))
            div.fields {
                (input("Description, shown to agents", "description", "").with(&value(|old| old.description.clone())))
                (input("Tags", "tags", "prod, web").with(&value(|old| old.tags.join(", "))))
            }
            fieldset.row {
                legend { "When no rule or guard speaks" }
                @for (mode, label) in [(Mode::Ask, "Ask a person"), (Mode::Auto, "Run it"), (Mode::Locked, "Deny it, and never ask")] {
                    label { input type="radio" name="mode" value=(mode) checked[old.map_or(Mode::Ask, |old| old.mode) == mode]; (label) }
                }
            }
            @if old.is_none() { (tick("Let everyday commands that only look run without approval (the read-only preset)", "preset", false)) }
            details open[safeguards != Safeguards::default()] {
                summary { "Stricter approvals" }
                div.stack {
                    (tick("Two different people must approve", "two-approvers", safeguards.two_approvers))
                    (tick("An agent’s owner cannot approve its calls", "no-self-approval", safeguards.no_self_approval))
                    (tick("Every sudo waits for an approver’s TOTP code", "sudo-totp", safeguards.sudo_totp))
                }
            }
            details {
                summary { "Jump host, shell and guards" }
                div.stack {
                    div.fields {
                        (select("Jump host", "jump", Some("None"), others.map(|other| other.name), &value(|old| old.jump.clone().unwrap_or_default())))
                        (input("Name in its host certificate, if not its address", "host-key-alias", "").with(&value(|old| old.host_key_alias.clone().unwrap_or_default())))
                        (input("Shell", "shell", "sh").with(&value(|old| old.shell.clone())))
                        @for guard in Guard::ALL {
                            @let level = old.and_then(|old| old.guards.get(guard).copied()).unwrap_or(guard.default_level());
                            (select(&format!("The {guard} guard"), guard.name(), None, GuardLevel::ALL, level.name()))
                        }
                    }
                    (tick("Send commands as they are, for a host with a forced command or no POSIX shell", "plain-exec", old.is_some_and(|old| old.plain_exec)))
                    (tick("Accept obsolete algorithms", "old-algorithms", old.is_some_and(|old| old.old_algorithms)))
                    (tick("Let commands hold literal secrets", "inline-credentials", old.is_some_and(|old| old.allow_inline_credentials)))
                    (tick("Do not mask secrets that are known only by their form", "masking-off", old.is_some_and(|old| !old.masking)))
                    label { "Further regular expressions to mask, one on each line" textarea name="mask-patterns" rows="2" spellcheck="false" { (value(|old| old.mask_patterns.join("\n"))) } }
                }
            }
            button.primary { @if old.is_some() { "Save" } @else { "Add, then check its key" } }
        }
    }
}

/// `none` names the choice of giving no login, which then is the default.
pub fn login_fields(none: Option<&str>, ways: &[Way]) -> Markup {
    html! {
        fieldset.row {
            legend { "Log in with" }
            @for (index, (way, label)) in none.map(|label| ("", label)).into_iter().chain(ways.iter().copied()).enumerate() {
                label { input type="radio" name="login" value=(way) checked[index == 0]; (label) }
            }
        }
        div.stack data-login="key" {
            label { "Private key" textarea name="key" rows="3" spellcheck="false" autocomplete="off" placeholder="Paste it, or choose its file below" {} }
            div.fields {
                label { "Key file" input type="file" data-into="key"; }
                (input("Passphrase, if it has one", "passphrase", "").secret())
                (input("Certificate, if it has one", "certificate", ""))
                (input("Account’s password, if the host wants both", "second-password", "").secret())
            }
        }
        div.fields data-login="password" { (input("Password", "password", "").secret()) }
    }
}

pub fn login(fields: &Fields) -> Result<Option<LoginChange>, Problem> {
    Ok(Some(match fields.raw("login") {
        "key" => {
            let key = fields.filled("key").ok_or_else(|| invalid("paste the private key, or choose its file"))?;
            let key = key.trim_start_matches('\u{feff}').replace("\r\n", "\n") + "\n";
            let key = LoginChange::Key { key: key.into(), passphrase: fields.secret("passphrase") };
            LoginChange::Several(
                [key].into_iter().chain(fields.secret("second-password").map(LoginChange::Password)).collect(),
            )
        }
        "password" => LoginChange::Password(fields.secret("password").ok_or_else(|| invalid("the password is empty"))?),
        "agent" => LoginChange::Agent,
        _ => return Ok(None),
    }))
}

pub fn certificate(fields: &Fields) -> Option<String> {
    fields.filled("certificate").filter(|_| fields.raw("login") == KEY.0)
}

fn change(fields: &Fields) -> Result<ConnectionChange, Problem> {
    let (mut guards, tags) = (Vec::new(), fields.words("tags"));
    for guard in Guard::ALL {
        guards.extend(fields.parsed(guard.name())?.map(|level| (*guard, level)));
    }
    let is_gone = |old: &String| !tags.iter().any(|tag| tag.eq_ignore_ascii_case(old));
    Ok(fields.needed::<Address>("address")?.set_in(ConnectionChange {
        name: Some(fields.text("name")),
        login: login(fields)?,
        certificate: certificate(fields),
        jump: Some(fields.text("jump")),
        host_key_alias: Some(fields.text("host-key-alias")),
        shell: Some(fields.text("shell")),
        plain_exec: Some(fields.has("plain-exec")),
        old_algorithms: Some(fields.has("old-algorithms")),
        description: Some(fields.text("description")),
        remove_tags: fields.words("old-tags").into_iter().filter(is_gone).collect(),
        add_tags: tags,
        mode: fields.parsed("mode")?,
        guards,
        allow_inline_credentials: Some(fields.has("inline-credentials")),
        masking: Some(!fields.has("masking-off")),
        mask_patterns: Some(fields.raw("mask-patterns").lines().map(str::to_owned).collect()),
        personal: fields.filled("login").map(|way| way == PERSONAL.0),
        two_approvers: Some(fields.has("two-approvers")),
        no_self_approval: Some(fields.has("no-self-approval")),
        sudo_totp: Some(fields.has("sudo-totp")),
        ..ConnectionChange::default()
    }))
}

pub async fn add(who: SignedIn, fields: Fields) -> Outcome {
    let added: ConnectionView = who.ask(requests::AddConnection(change(&fields)?)).await?;
    if fields.has("preset") {
        let rule = RuleSpec { connections: vec![added.name.clone()], tags: Vec::new(), ..rules::preset_rule(&fields)? };
        who.ask::<RuleView>(requests::AddRule(rule)).await?;
    }
    Ok(Reply::Go(page_of(&added)))
}

pub async fn edit(who: SignedIn, fields: Fields) -> Outcome {
    Ok(Reply::Go(page_of(&who.ask(requests::EditConnection(fields.text("id"), change(&fields)?)).await?)))
}
