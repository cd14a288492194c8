//! Adding a connection, and changing one.

use crate::pages::edit::{Edit, Values};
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
const AUTHORITY: Way = ("ca", "Short-lived certificates");
pub const AGENT: Way = ("agent", "The gateway’s SSH agent");
const PERSONAL: Way = ("personal", "Each person’s own credentials");

pub async fn show(who: SignedIn) -> Response {
    let content = who
        .operator
        .require(Permission::Administer)
        .map(|()| html! { h1 { "Add a connection" } div.narrow { (form(&who, None)) } });
    framed(&who, Section::Connections, "Add a connection", content.map_err(Problem::from))
}

fn guard_field(guard: Guard) -> String {
    format!("{guard}-guard")
}

fn defaults() -> Values {
    let with_guard = |values: Values, guard: &Guard| values.text(&guard_field(*guard), guard.default_level());
    Guard::ALL.iter().fold(Values::default().text("mode", Mode::Ask), with_guard)
}

fn values(view: &ConnectionView) -> Values {
    let values = defaults()
        .text("name", &view.name)
        .text("address", address(&view.user, &view.host, view.port))
        .text("description", &view.description)
        .text("tags", view.tags.join(", "))
        .text("mode", view.mode)
        .tick("two-approvers", view.safeguards.two_approvers)
        .tick("no-self-approval", view.safeguards.no_self_approval)
        .tick("sudo-totp", view.safeguards.sudo_totp)
        .tick("signed-approvals", view.safeguards.signed_approvals)
        .tick("witnessed", view.witnessed)
        .text("jump", view.jump.as_deref().unwrap_or_default())
        .text("host-key-alias", view.host_key_alias.as_deref().unwrap_or_default())
        .text("shell", &view.shell)
        .tick("plain-exec", view.plain_exec)
        .tick("old-algorithms", view.old_algorithms)
        .tick("inline-credentials", view.allow_inline_credentials)
        .tick("masking-off", !view.masking)
        .text("mask-patterns", view.mask_patterns.join("\n"));
    view.guards.iter().fold(values, |values, (guard, level)| values.text(&guard_field(*guard), level))
}

pub fn form(who: &SignedIn, old: Option<&ConnectionView>) -> Markup {
    let values = old.map_or_else(defaults, values);
    let field = |label, name, example| input(label, name, example).with(values.get(name));
    let tick = |label, name| tick(label, name, values.is_ticked(name));
    let is_strict = old.is_some_and(|old| old.witnessed || old.safeguards != Safeguards::default());
    let others = who.operator.connections().into_iter().filter(|other| old.is_none_or(|old| old.id != other.id));
    html! {
        form.panel method="post" action=(if old.is_some() { "/connection/edit" } else { "/connection/add" }) data-send {
            @if let Some(old) = old { (hidden("id", old.id)) (values.carried()) }
            div.fields {
                (field("Name", "name", "web-1").required())
                (field("Address", "address", "deploy@192.0.2.10:22").required())
            }
            (login_fields(old.map(|_| "As before"), &[KEY, PASSWORD, AUTHORITY, AGENT, PERSONAL]))
            div.fields {
                (field("Description, shown to agents", "description", ""))
                (field("Tags", "tags", "prod, web"))
            }
            fieldset.row {
                legend { "When no rule or guard speaks" }
                @for (mode, label) in [(Mode::Ask, "Ask a person"), (Mode::Auto, "Run it"), (Mode::Locked, "Deny it, and never ask")] {
                    label { input type="radio" name="mode" value=(mode) checked[values.get("mode") == mode.name()]; (label) }
                }
            }
            @if old.is_none() { (tick("Let everyday commands that only look run without approval (the read-only preset)", "preset")) }
            details open[is_strict] {
                summary { "Stricter approvals" }
                div.stack {
                    (tick("Two different people must approve", "two-approvers"))
                    (tick("An agent’s owner cannot approve its calls", "no-self-approval"))
                    (tick("Every sudo waits for an approver’s TOTP code or passkey", "sudo-totp"))
                    (tick("Every approval must be signed", "signed-approvals"))
                    (tick("A witness must cosign each call before it runs", "witnessed"))
                }
            }
            details {
                summary { "Jump host, shell and guards" }
                div.stack {
                    div.fields {
                        (select("Jump host", "jump", Some("None"), others.map(|other| other.name), values.get("jump")))
                        (field("Name in its host certificate, if not its address", "host-key-alias", ""))
                        (field("Shell", "shell", "sh"))
                        @for guard in Guard::ALL {
                            (select(&format!("The {guard} guard"), &guard_field(*guard), None, GuardLevel::ALL, values.get(&guard_field(*guard))))
                        }
                    }
                    (tick("Send commands as they are, for a host with a forced command or no POSIX shell", "plain-exec"))
                    (tick("Accept obsolete algorithms", "old-algorithms"))
                    (tick("Let commands hold literal secrets", "inline-credentials"))
                    (tick("Do not mask secrets that are known only by their form", "masking-off"))
                    label { "Further regular expressions to mask, one on each line" textarea name="mask-patterns" rows="2" spellcheck="false" { (values.get("mask-patterns")) } }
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
        "ca" => LoginChange::Authority,
        _ => return Ok(None),
    }))
}

pub fn certificate(fields: &Fields) -> Option<String> {
    fields.filled("certificate").filter(|_| fields.raw("login") == KEY.0)
}

fn change(fields: &Fields, edit: &Edit) -> Result<ConnectionChange, Problem> {
    let (mut guards, (add_tags, remove_tags)) = (Vec::new(), edit.words("tags"));
    for guard in Guard::ALL.iter().filter(|guard| fields.has(&guard_field(**guard))) {
        guards.extend(edit.parsed(&guard_field(*guard))?.map(|level| (*guard, level)));
    }
    let change = ConnectionChange {
        name: edit.text("name")?,
        login: login(fields)?,
        certificate: certificate(fields),
        jump: edit.text("jump")?,
        host_key_alias: edit.text("host-key-alias")?,
        shell: edit.text("shell")?,
        plain_exec: edit.tick("plain-exec")?,
        old_algorithms: edit.tick("old-algorithms")?,
        description: edit.text("description")?,
        remove_tags,
        add_tags,
        mode: if fields.has("mode") { edit.parsed("mode")? } else { None },
        guards,
        allow_inline_credentials: edit.tick("inline-credentials")?,
        masking: edit.tick("masking-off")?.map(|off| !off),
        mask_patterns: edit.text("mask-patterns")?.map(|text| text.lines().map(str::to_owned).collect()),
        personal: fields.filled("login").map(|way| way == PERSONAL.0),
        two_approvers: edit.tick("two-approvers")?,
        no_self_approval: edit.tick("no-self-approval")?,
        sudo_totp: edit.tick("sudo-totp")?,
        signed_approvals: edit.tick("signed-approvals")?,
        witnessed: edit.tick("witnessed")?,
        ..ConnectionChange::default()
    };
    Ok(match edit.parsed::<Address>("address")? {
        Some(address) => address.set_in(change),
        None => change,
    })
}

pub async fn add(who: SignedIn, fields: Fields) -> Outcome {
    let added: ConnectionView = who.ask(requests::AddConnection(change(&fields, &Edit::of_new(&fields))?)).await?;
    if fields.has("preset") {
        let rule = RuleSpec { connections: vec![added.name.clone()], tags: Vec::new(), ..rules::preset_rule(&fields)? };
        who.ask::<RuleView>(requests::AddRule(rule)).await?;
    }
    Ok(Reply::Go(page_of(&added)))
}

pub async fn edit(who: SignedIn, fields: Fields) -> Outcome {
    who.operator.require_to("edit connection", Permission::Administer)?;
    let present = who.ask(requests::ShowConnection(fields.text("id"))).await?;
    let change = change(&fields, &Edit::of(&fields, values(&present))?)?;
    Ok(Reply::Go(page_of(&who.ask(requests::EditConnection(fields.text("id"), change)).await?)))
}
