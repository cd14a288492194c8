//! A waiting request: who asks, where, what, and all else that affects the run.

use maud::{Markup, html};
use sshledger_admin::{
    address::address,
    operator::{Operator, PendingCall, PendingGroup, PendingScript, PendingStep, StepState},
};
use sshledger_events::{Ground, Guard, Time, Tool};
use sshledger_identity::Permission;

use super::choices::choices;
use crate::pages::{
    call::command,
    parts,
    parts::{code, fact, tag},
    text,
};

pub fn card(call: &PendingCall, viewer: &Operator) -> Markup {
    let (id, risks) = (call.call_id, risks(call));
    let worst = ["danger", "warn"].into_iter().find(|tone| risks.iter().any(|(each, _)| each == tone));
    html! {
        article.card id={ "call-" (id) } tabindex="-1" data-risk=[worst] aria-labelledby={ "title-" (id) } {
            div.heading {
                h3 id={ "title-" (id) } {
                    b { (call.agent) }
                    @if let Some(group) = &call.group {
                        " on " b { (parts::counted(group.hosts.len(), "host")) }
                    } @else if let Some(hosts) = call.plan.as_ref().map(|plan| plan.hosts()).filter(|hosts| *hosts > 1) {
                        " on " b { (parts::counted(hosts, "host")) } @if !viewer.sees(id) { " of yours" }
                    } @else if call.tool != Tool::WorkSessionCreate {
                        " on " b { (call.connection) } " " span.muted.mono { (text::line(&address(&call.user, &call.host, call.port))) }
                    }
                }
                small { @if viewer.sees(id) { (parts::call_link(id, parts::ago(call.requested_at))) } @else { (parts::ago(call.requested_at)) } }
            }
            @if !risks.is_empty() { p.row { @for (tone, risk) in &risks { (tag(tone, risk)) } } }
            @if let Some(meaning) = &call.meaning { p { b { (text::lines(meaning)) } } }
            (command(&call.command))
            @match &call.reason {
                Some(reason) => p.reason { span.muted { "Its reason: " } (text::line(reason)) },
                None => p.muted { "It gave no reason." },
            }
            @if let Some(why) = &call.obstacle { p.notice.danger { (text::prose(why)) } }
            @if let Some(why) = &call.will_fail { p.notice.warn { b { "This will fail. " } (text::line(why)) } }
            @if let Some(group) = &call.group { (hosts(group, hosts_differ(call), call.obstacle.is_none())) }
            (changes(call))
            @if let Some(script) = &call.script { (script_review(script)) }
            @if let Some(data) = call.data.as_ref().filter(|_| call.script.is_none()) { (text::listing("Standard input", data, false)) }
            @if let Some(plan) = &call.plan { ol.plan { @for each in &plan.steps { (step(each, call)) } } }
            (facts(call))
            @if viewer.may(Permission::Decide) { (choices(call, viewer)) }
        }
    }
}

fn step(PendingStep { place, state, call }: &PendingStep, plan: &PendingCall) -> Markup {
    let name = text::capitalised(&place.to_string());
    let Some(call) = call else {
        return html! { li { p { b { (name) } " is on a connection that you do not have, and " (state.words()) "." } } };
    };
    let waits = *state == StepState::Waits;
    html! {
        li id={ "call-" (call.call_id) } {
            p.row {
                span {
                    (parts::call_link(call.call_id, html! { b { (name) } })) " on " b { (call.connection) } " "
                    span.muted.mono { (text::line(&address(&call.user, &call.host, call.port))) }
                }
                @if place.rollback { (tag("plain", "only after a failure")) }
                (tag(if waits { "busy" } else { "plain" }, state.words()))
                @for (tone, risk) in &risks(call) { (tag(tone, risk)) }
                @if let Some(owner) = call.demands.barred.as_ref().filter(|_| waits) { (tag("busy", format!("not by {owner}"))) }
            }
            (command(&call.command))
            (changes(call))
            @if let Some(data) = &call.data { (text::listing("Standard input", data, false)) }
            dl.facts {
                (action_facts(call))
                (fact("Reason", call.reason.as_deref().filter(|_| call.reason != plan.reason).map(text::line)))
                (fact("Held", waits.then(|| held(call))))
            }
        }
    }
}

fn changes(call: &PendingCall) -> Markup {
    html! {
        @if call.diff_is_cut {
            p.notice.danger { b { "Only a part of this change is shown. " } "An approval covers all of it." }
        }
        @if let Some(diff) = &call.diff {
            (text::listing(if call.diff_is_cut { "In the part that is shown" } else { "Lines of the file" }, diff, true))
        }
    }
}

fn risks_of_grounds(grounds: &[Ground]) -> Vec<(&'static str, String)> {
    let mut risks = Vec::new();
    for ground in grounds {
        let risk = match ground {
            Ground::Guard { guard: guard @ Guard::Destructive, .. } => ("danger", guard.to_string()),
            Ground::Guard { guard, .. } => ("warn", guard.to_string()),
            Ground::Unparsable => ("warn", "could not be parsed".into()),
            Ground::WorkSessionRequested { warnings } if !warnings.is_empty() => {
                ("danger", "allows more than it seems".into())
            }
            _ => continue,
        };
        risks.extend(Some(risk).filter(|risk| !risks.contains(risk)));
    }
    risks
}

/// Each with its tone.
fn risks(call: &PendingCall) -> Vec<(&'static str, String)> {
    let mut risks = Vec::new();
    if let Some(plan) = &call.plan {
        for risk in plan.calls().flat_map(self::risks) {
            risks.extend(Some(risk).filter(|risk| !risks.contains(risk)));
        }
        return risks;
    }
    if let Some(account) = call.sudo_account() {
        risks.push(("danger", format!("sudo as {}", sshledger_replay::visible::visible(&account))));
    } else if call.user == "root" || call.group.iter().flat_map(|group| &group.hosts).any(|host| host.user == "root") {
        risks.push(("warn", "logs in as root".into()));
    }
    risks.extend(risks_of_grounds(&call.grounds));
    let hides =
        call.command.contains(|letter| sshledger_replay::visible::is_hidden(letter) && !matches!(letter, '\n' | '\t'));
    let others = [
        (hides, "danger", "hidden characters"),
        (call.grants_sudo, "danger", "sudo without approval"),
        (call.diff_is_cut, "danger", "shown in part"),
        (call.unmasked, "danger", "shows secrets to the agent"),
        (!call.secrets.is_empty(), "warn", "uses a secret"),
        (call.allow_destructive, "warn", "declared destructive"),
        (call.env.iter().any(|variable| variable.value.is_some()), "warn", "variables change what runs"),
        (call.tool.changes_a_file(), "warn", "writes a file"),
        (call.tool == Tool::Upload && call.sha256.is_none(), "warn", "any content"),
        (call.will_fail.is_some(), "warn", "will fail"),
        (call.demands.needs_code, "busy", "takes a TOTP code or a passkey"),
        (call.demands.needs_signature, "busy", "takes a signature"),
        (call.demands.two_approvers && call.demands.approved_by.is_none(), "busy", "takes two approvers"),
        (call.demands.approved_by.is_some(), "ok", "1 of 2 approvals"),
        (call.tool == Tool::TerminalOpen, "warn", "opens a terminal"),
        (call.tool == Tool::StartJob, "busy", "background job"),
        (call.tool == Tool::CancelJob, "busy", "cancels this job"),
    ];
    risks.extend(others.into_iter().filter(|(holds, ..)| *holds).map(|(_, tone, risk)| (tone, risk.into())));
    risks
}

fn action_facts(call: &PendingCall) -> Markup {
    let env = html! {
        @for variable in &call.env {
            div {
                @match &variable.value {
                    Some(value) => (code(&format!("{}={value}", variable.name))),
                    None => { (code(&variable.name)) span.muted { " (value hidden)" } },
                }
            }
        }
    };
    let leads_to = call.resolved_path.as_deref().filter(|path| !call.command.ends_with(&format!(" {path}")));
    let run_after = &call.schedule.run_after;
    html! {
        (fact("Terminal", call.terminal.filter(|id| *id != call.call_id).map(|id| parts::call_link(id, html! { "Watch " (id) }))))
        (fact("At the prompt", call.prompt.as_deref().map(code)))
        (fact("Input", call.input_is_streamed.then(|| html! { "Still open: anything that the client sends is approved" })))
        (fact("Directory", call.cwd.as_deref().map(code)))
        (fact("Variables", (!call.env.is_empty()).then_some(env)))
        (fact("Secrets", (!call.secrets.is_empty()).then(|| code(&call.secrets.join(" ")))))
        (fact("Leads to", leads_to.map(code)))
        (fact("Written", call.in_place.then(|| html! { "In place, so not atomically" })))
        (fact("Creates", call.create_dirs.then(|| html! { "The directories that are missing" })))
        (fact("Reverts", call.reverts.map(|id| parts::call_link(id, html! { (id) }))))
        (fact("Content", call.upload_content().map(|content| html! { (text::capitalised(&content)) })))
        (fact("SHA-256", call.sha256.map(|digest| code(&digest.to_string()))))
        (fact("Timeout", call.timeout_sec.map(|seconds| html! { (seconds) " s" })))
        (fact("Runs at", call.schedule.scheduled_at.map(parts::time)))
        (fact("Runs after", (!run_after.is_empty()).then(|| html! { @for id in run_after { (parts::call_link(*id, html! { (id) })) " " } })))
    }
}

fn held(call: &PendingCall) -> Markup {
    // That the mode asks goes without saying on a card.
    let only_mode = matches!(call.grounds.first(), Some(Ground::Mode { .. } | Ground::NotCovered { .. }));
    let gaps = call.why.find("Not covered: ").filter(|_| only_mode).and_then(|start| call.why.get(start..));
    let held = gaps.or(call.why.strip_prefix("Needs a person's approval: ")).unwrap_or(&call.why);
    text::prose(&text::capitalised(held))
}

fn facts(call: &PendingCall) -> Markup {
    html! {
        dl.facts {
            (action_facts(call))
            (fact("Task", call.session_label.as_deref().map(text::line)))
            (fact("Held", (!hosts_differ(call)).then(|| held(call))))
            (fact("Approved", call.demands.approved_by.as_ref().map(|first| html! { "By " b { (first) } ". It runs once a second person approves." })))
            dt { "Agent" }
            dd {
                @if call.agent_waiting { "Is waiting." } @else if call.obstacle.is_some() { "Not waiting." } @else { "Not waiting; it would still run." }
                " Expires in " (parts::span(call.expires_at.since(Time::now()))) "."
            }
        }
    }
}

fn hosts_differ(call: &PendingCall) -> bool {
    call.group.iter().flat_map(|group| &group.hosts).any(|host| host.why != call.why)
}

/// `whys` and `obstacles` say that the card does not give one for all hosts.
fn hosts(group: &PendingGroup, whys: bool, obstacles: bool) -> Markup {
    html! {
        figure {
            figcaption {
                (group.hosts.len()) " of the group’s " (parts::counted(group.hosts_in_all, "host")) " wait"
                @match group.batch_size { Some(size) => { ", and run " (size) " at a time" }, None => ", and run at once" }
                @if let Some(most) = group.max_failures { ", with at most " (parts::counted(most, "failure")) }
                ". Open one to decide it alone."
            }
            ul.hosts.detailed[whys || group.hosts.iter().any(|host| host.obstacle.is_some())] {
                @for host in &group.hosts {
                    li id={ "call-" (host.call_id) } {
                        (parts::call_link(host.call_id, html! { (host.connection) })) " "
                        small.mono { (text::line(&address(&host.user, &host.host, host.port))) }
                        @if whys { @for (tone, risk) in risks_of_grounds(&host.grounds) { " " (tag(tone, risk)) } }
                        @if let Some(first) = &host.demands.approved_by {
                            " " (tag("ok", format!("approved by {first}, and takes a second")))
                        } @else if host.demands.two_approvers {
                            " " (tag("busy", "takes two approvers"))
                        }
                        @if let Some(owner) = &host.demands.barred { " " (tag("busy", format!("not by {owner}"))) }
                        @if whys { br; small { (text::prose(&host.why)) } }
                        @if let Some(why) = host.obstacle.as_ref().filter(|_| obstacles) { p.notice.danger { (text::prose(why)) } }
                    }
                }
            }
        }
    }
}

fn script_review(script: &PendingScript) -> Markup {
    let whole = text::listing("The script", &script.content, false);
    html! {
        @match script.diff.as_deref() {
            None => (whole),
            Some("") => { p.notice.ok { "The same script as was last approved here." } (whole) },
            Some(diff) => {
                (text::listing("Lines changed since it was last approved", diff, true))
                details { summary { "The whole script" } (whole) }
            },
        }
    }
}
