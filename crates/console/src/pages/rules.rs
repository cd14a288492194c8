//! Rules: those in force, trying one on a command or on the past, and standing approvals.

use axum::{
    response::Response,
    routing::{get, post},
};
use maud::{Markup, html};
use sshledger_admin::{
    inquiry::{Proposal, SimulationRow},
    operator::{RuleSpec, RuleTrial, RuleView, ScriptView, TrialResult, rule_limits},
    requests,
    requests::inquiries,
};
use sshledger_events::{Effect, ShellCommand, Verdict};
use sshledger_identity::Permission;
use sshledger_policy as policy;
use sshledger_replay::Filter;

use super::{
    Problem, Routes, Section, SignedIn,
    fields::Fields,
    framed, parts,
    parts::{Action, code, input, select, tag, tick},
    reply::{Outcome, Reply},
    text,
};

const CALLS_SIMULATED: usize = 5000;
const CHANGES_SHOWN: usize = 50;
const REMOVE: Action = Action { label: "Remove", path: "/rules/remove", confirm: Some("Remove this rule?") };
const REVOKE: Action =
    Action { label: "Revoke", path: "/scripts/revoke", confirm: Some("Have this script ask again?") };

pub fn routes() -> Routes {
    Routes::new()
        .route("/rules", get(show))
        .route("/rules/add", post(add))
        .route("/rules/preset", post(preset))
        .route("/rules/simulate", post(simulate))
        .route("/rules/try", post(try_command))
        .route(REMOVE.path, post(remove))
        .route(REVOKE.path, post(revoke))
}

async fn show(who: SignedIn, query: Fields) -> Response {
    framed(&who, Section::Rules, "Rules", content(&who, &query).await)
}

async fn content(who: &SignedIn, query: &Fields) -> Result<Markup, Problem> {
    let rules: Vec<RuleView> = who.list(requests::ListRules).await?;
    let scripts: Vec<ScriptView> = who.list(requests::ListScripts).await?;
    let changes = who.operator.may(Permission::Administer);
    let edited = rules.iter().find(|rule| rule.id.to_string() == query.text("edit"));
    Ok(html! {
        h1 { "Rules" }
        div #rules .stack data-live="beat" {
            @if rules.is_empty() {
                (parts::empty("No rules yet", html! { "Each connection’s mode decides, and by default that asks about everything. Start with the read-only preset, or add rules as you approve." }))
            } @else {
                (rule_table(&rules, changes))
            }
            @if changes && !rules.iter().any(|rule| rule.spec.pattern == policy::preset_pattern(false) && rule_limits(rule, &crate::zone::current()).is_empty()) {
                form.row method="post" action="/rules/preset" data-send {
                    button { "Add the read-only preset" }
                    span.muted { "Everyday commands that only look then run without approval, on every connection." }
                }
            }
        }
        div.columns {
            section #editor { h2 { @if edited.is_some() { "Change the rule" } @else { "New rule" } } @if edited.is_none() && query.has("edit") { p.notice.warn { "The rule that you chose has been changed or removed since." } }
                (rule_form(edited, changes)) }
            section { h2 { "Try a command" } (trial_form(who)) }
        }
        div #simulation .stack.result aria-live="polite" {}
        section #scripts data-live { h2 { "Standing approvals" } (script_table(&scripts, changes)) }
    })
}

fn rule_table(rules: &[RuleView], changes: bool) -> Markup {
    let rows = html! {
        @for rule in rules {
            @let limits = rule_limits(rule, &crate::zone::current());
            tr {
                td { (tag(match rule.spec.effect { Effect::Allow => "ok", Effect::Ask => "warn", Effect::Deny => "danger" }, rule.spec.effect)) }
                td.wide {
                    (code(&rule.spec.pattern)) " " span.muted { @if limits.is_empty() { "everywhere" } @else { (text::line(&limits)) } }
                    @if let Some(warning) = &rule.warning { small { (tag("warn", "warning")) " " (text::prose(warning)) } }
                }
                td.muted.mono { (rule.id) }
                td { @if changes { div.row { @if rule.only.is_none() { a.button.small href={ "/rules?edit=" (rule.id) "#editor" } { "Edit" } } (REMOVE.on(rule.id, &format!("{} {}", rule.spec.effect, rule.spec.pattern))) } } }
            }
        }
    };
    parts::table(&["Effect", "Pattern", "Id", ""], rows)
}

fn rule_form(edited: Option<&RuleView>, changes: bool) -> Markup {
    let spec = edited.map(|rule| &rule.spec);
    let value = |of: fn(&RuleSpec) -> String| spec.map(of).unwrap_or_default();
    html! {
        form.panel method="post" action="/rules/add" data-send="reset" data-result="simulation" {
            @if let Some(rule) = edited { (parts::hidden("replaces", rule.id)) }
            (input("Pattern", "pattern", "systemctl status *").with(&value(|spec| spec.pattern.clone())).required())
            div.fields {
                (select("Effect", "effect", None, Effect::ALL, &value(|spec| spec.effect.to_string())))
                (input("Only on connections", "connections", "all").with(&value(|spec| spec.connections.join(", "))))
            }
            details open[spec.is_some()] {
                summary { "More limits" }
                div.stack {
                    div.fields {
                        (input("Or on those with tags", "tags", "").with(&value(|spec| spec.tags.join(", "))))
                        (input("Only for agents", "agents", "all").with(&value(|spec| spec.agents.join(", "))))
                        (input("Only in the directory", "cwd", "any").with(&value(|spec| spec.cwd.clone().unwrap_or_default())))
                        (input("Until", "until", "8h, 30d or a date").with(&value(|spec| spec.expires_at.map(|at| format!("{:.0}", at.timestamp())).unwrap_or_default())))
                        (input("Variables it may set", "env", "none").with(&value(|spec| spec.env.join(", "))))
                        (input("Secrets it may use, as name or VARIABLE=name", "secrets", "none").with(&value(|spec| spec.secrets.join(", "))))
                    }
                    (tick("It may have standard input", "input", spec.is_some_and(|spec| spec.input)))
                    (tick("It must state a purpose", "purpose", spec.is_some_and(|spec| spec.needs_purpose)))
                }
            }
            div.row {
                @if changes { button.primary { @if edited.is_some() { "Save the rule" } @else { "Add the rule" } } }
                button formaction="/rules/simulate" { "Try it on the past" }
                @if edited.is_some() { a.button href="/rules" { "Cancel" } }
            }
        }
    }
}

fn trial_form(who: &SignedIn) -> Markup {
    let connections: Vec<_> = who.operator.connections().into_iter().map(|connection| connection.name).collect();
    if connections.is_empty() {
        return parts::empty("Nothing to try it on", html! { a href="/connections" { "Add a connection" } " first." });
    }
    let agents = who.operator.agents().into_iter().filter(|agent| agent.state == "active").map(|agent| agent.name);
    html! {
        form.panel method="post" action="/rules/try" data-send data-result="trial" {
            (input("Command", "command", "Nothing is run").required())
            div #trial-scope .fields data-live {
                (select("Connection", "connection", None, connections, ""))
                (select("Agent", "agent", Some("Any"), agents, ""))
            }
            div.fields { (input("Directory", "cwd", "~")) }
            (tick("Through sudo", "sudo", false))
            button { "Try the command" }
            div #trial .result aria-live="polite" {}
        }
    }
}

fn script_table(scripts: &[ScriptView], changes: bool) -> Markup {
    if scripts.is_empty() {
        return parts::empty(
            "No standing approvals",
            html! { "When you approve a script, choose “Keep approved”. Those exact bytes then run again without asking." },
        );
    }
    let rows = html! {
        @for script in scripts {
            tr {
                td.wide {
                    (parts::call_link(script.from_call, html! { @for word in [&script.interpreter, &script.path].into_iter().chain(&script.args) { (code(&sshledger_policy::quote(word))) " " } }))
                    @if let Some(user) = &script.run_as.username { " as " (text::line(user)) }
                    @if !script.applies { " " (tag("warn", "its connection has changed")) }
                    small.mono { (script.sha256) }
                }
                td data-label="on" { (text::name(&script.connection)) }
                td data-label="by" { (script.approved_by) }
                td.muted data-label="until" { (parts::time(script.expires_at)) }
                td { @if changes { (REVOKE.on(script.id, &format!("{} on {}", script.path, script.connection))) } }
            }
        }
    };
    parts::table(&["Script", "Connection", "Approved by", "Until", ""], rows)
}

fn spec(fields: &Fields, effect: Effect, pattern: String) -> Result<RuleSpec, Problem> {
    Ok(RuleSpec {
        effect,
        pattern,
        connections: fields.words("connections"),
        tags: fields.words("tags"),
        agents: fields.words("agents"),
        cwd: fields.filled("cwd"),
        expires_at: fields.future("until")?,
        env: fields.words("env"),
        secrets: fields.words("secrets"),
        input: fields.has("input"),
        needs_purpose: fields.has("purpose"),
    })
}

/// The read-only preset, limited as the fields say.
pub fn preset_rule(fields: &Fields) -> Result<RuleSpec, Problem> {
    spec(fields, Effect::Allow, policy::preset_pattern(false).into())
}

async fn add(who: SignedIn, fields: Fields) -> Outcome {
    let spec = spec(&fields, fields.needed("effect")?, fields.text("pattern"))?;
    let Some(old) = fields.filled("replaces") else {
        let added: RuleView = who.ask(requests::AddRule(spec)).await?;
        return Ok(Reply::Done(format!("Added the rule {}.", added.id)));
    };
    who.ask::<RuleView>(requests::ReplaceRule(old, spec)).await?;
    Ok(Reply::Go("/rules".into()))
}

async fn preset(who: SignedIn, fields: Fields) -> Outcome {
    who.ask::<RuleView>(requests::AddRule(preset_rule(&fields)?)).await?;
    Ok(Reply::Done("Added the read-only preset.".into()))
}

async fn remove(who: SignedIn, fields: Fields) -> Outcome {
    let removed: RuleView = who.ask(requests::RemoveRule(fields.text("id"))).await?;
    Ok(Reply::Done(format!("Removed the rule {}.", removed.id)))
}

async fn revoke(who: SignedIn, fields: Fields) -> Outcome {
    who.ask::<ScriptView>(requests::RevokeScript(fields.text("id"))).await?;
    Ok(Reply::Done("That script asks again.".into()))
}

fn verdict(verdict: Verdict) -> Markup {
    tag(
        match verdict {
            Verdict::Allow => "ok",
            Verdict::Ask => "warn",
            Verdict::Deny | Verdict::Refuse => "danger",
        },
        verdict,
    )
}

async fn try_command(who: SignedIn, fields: Fields) -> Outcome {
    let command = ShellCommand {
        text: fields.text("command"),
        cwd: fields.filled("cwd"),
        sudo: fields.has("sudo"),
        ..ShellCommand::default()
    };
    let trial = RuleTrial { connection: fields.text("connection"), agent: fields.filled("agent"), command };
    let result: TrialResult = who.ask(requests::TryRules(trial)).await?;
    Ok(Reply::Show(html! { p { (verdict(result.decision.decision)) " " (text::prose(&result.why)) } }))
}

async fn simulate(who: SignedIn, fields: Fields) -> Outcome {
    let rule = spec(&fields, fields.needed("effect")?, fields.text("pattern"))?;
    let proposal = match fields.parsed("replaces")? {
        Some(old) => Proposal::Replacement(old, rule),
        None => Proposal::Rule(rule),
    };
    let filter = Filter { limit: Some(CALLS_SIMULATED), ..Filter::default() };
    let (mut changed, mut decided) = (Vec::new(), 0);
    for row in who.list(inquiries::Simulate { proposal, filter }).await? {
        match row {
            SimulationRow::Changed(call) => changed.push(call),
            SimulationRow::Decided { calls, .. } => decided = calls,
        }
    }
    let rows = html! {
        @for change in changed.iter().take(CHANGES_SHOWN) {
            tr {
                td.wide { (parts::command_link(&change.call)) }
                td data-label="was" { (verdict(change.was)) }
                td data-label="would be" { (verdict(change.would_be.decision)) }
                td data-label="on" { (text::name(change.call.connection.as_deref().unwrap_or_default())) }
                td.muted { (parts::time(change.call.requested_at)) }
            }
        }
    };
    Ok(Reply::Show(html! {
        p.notice.busy {
            "It would have changed " b { (changed.len()) } " of the latest " (parts::counted(decided, "decision")) ". Nothing was saved."
            @if changed.len() > CHANGES_SHOWN { " These are the newest " (CHANGES_SHOWN) "." }
        }
        @if !changed.is_empty() { (parts::table(&["Command", "Was", "Would be", "Connection", "Time"], rows)) }
    }))
}
