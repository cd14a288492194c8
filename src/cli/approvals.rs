//! `pending`, `approve` and `deny`.

use std::{collections::HashSet, io, io::IsTerminal, thread, time::Duration};

use console::{Key, Term};
use sshledger_admin::{
    address::address,
    human,
    operator::{
        Approval, PendingCall, PendingGroup, PendingScript, PendingStep, ProposedRule, Review, Standing, StepState,
    },
    requests,
};
use sshledger_events::Time;
use sshledger_signing::Namespace;

use super::{
    Context, input, output,
    output::{fields, note, or_blank, visible},
    rule, script,
    signing::SignWith,
    when,
};
use crate::control::DoorError;

const POLL_INTERVAL: Duration = Duration::from_millis(300);
const GRANT_BY_KEY: Duration = Duration::from_secs(30 * 60);

#[derive(clap::Args)]
pub struct Pending {
    /// Keep showing calls as they arrive; at a terminal, decide each with one key
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    signer: SignWith,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("granting").multiple(true)))]
pub struct Approve {
    /// The id of a call or a group, or the start of it
    id: String,
    /// Also allow the same commands on this connection from now on
    #[arg(long)]
    rule: bool,
    /// When those rules end: a time, or a span such as 8h
    #[arg(long, value_name = "WHEN", requires = "rule", value_parser = when::future)]
    expires: Option<Time>,
    /// Also let this agent work without approval on this connection for a span, such as 30m; guards still apply
    #[arg(long, group = "granting", value_name = "SPAN", value_parser = human::duration)]
    grant: Option<Duration>,
    /// Also allow the rest of this run: what follows on the same connection of an SSH client, or is typed in the same terminal [for 10m, or --grant]
    #[arg(long, group = "granting")]
    run: bool,
    /// Let the grant or the run cover sudo
    #[arg(long, requires = "granting")]
    grant_sudo: bool,
    /// Also let this exact script run again without approval, for up to 90 days [default: what the agent asked for, or 30]
    #[arg(long, value_name = "DAYS", value_parser = days)]
    standing: Option<Option<u64>>,
    #[command(flatten)]
    signer: SignWith,
}

fn days(text: &str) -> Result<u64, &'static str> {
    text.trim().parse().map_err(|_| "expected a number of days. If that is the call's id, put it before --standing")
}

#[derive(clap::Args)]
pub struct Deny {
    /// The id of a call or a group, or the start of it
    id: String,
    /// What the agent is told
    #[arg(long, value_name = "TEXT")]
    message: Option<String>,
}

impl Pending {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<()> {
        let by_key = self.watch && !context.out.json && io::stdin().is_terminal() && Term::stdout().is_term();
        for fork in context.door.list::<sshledger_events::Fork>(requests::ListForks)? {
            note(&visible(&format!("ALARM: {fork}.")));
        }
        let mut shown = HashSet::new();
        let (mut idle, mut was_down) = (false, false);
        loop {
            let waiting: Vec<PendingCall> = context.door.list(requests::ListPending)?;
            let is_down = self.watch && context.door.gateway_is_down();
            if is_down && !was_down {
                note("The gateway is not running, so no call can arrive or start. `sshledger serve` starts it.");
            }
            was_down = is_down;
            shown.retain(|id| waiting.iter().any(|call| call.call_id == *id));
            let unseen: Vec<_> = waiting.iter().filter(|call| !shown.contains(&call.call_id)).collect();
            if unseen.is_empty() && !idle && !context.out.json {
                note(if self.watch { "Waiting for calls. Ctrl-C ends." } else { "No call waits for a decision." });
            }
            idle = unseen.is_empty();
            // One at a time, since the queue may change while the person thinks.
            for call in unseen.into_iter().take(if by_key { 1 } else { usize::MAX }) {
                shown.insert(call.call_id);
                context.out.show(call, |call| card(call) + "\n")?;
                match by_key.then(|| decide_by_key(context, call, &self.signer)).transpose()? {
                    Some(Next::Leave) => return Ok(()),
                    Some(Next::SameCall) => drop(shown.remove(&call.call_id)),
                    Some(Next::OtherCall) | None => {}
                }
            }
            if !self.watch {
                return Ok(());
            } else if idle {
                thread::sleep(POLL_INTERVAL);
            }
        }
    }
}

fn card(call: &PendingCall) -> String {
    let request = request_fields(call).into_iter().chain(approver_fields(call));
    let Some(plan) = &call.plan else { return fields(request.chain(action_fields(call))) };
    let parts = [fields(request.chain([("plan", call.command.clone())]))];
    parts.into_iter().chain(plan.steps.iter().map(|step| step_card(step, call))).collect::<Vec<_>>().join("\n\n")
}

fn step_card(PendingStep { place, state, call }: &PendingStep, plan: &PendingCall) -> String {
    let when = if place.rollback { ", only after a failure" } else { "" };
    let heading = format!("{place}{when}: {}", state.words());
    let Some(call) = call else { return format!("{heading}\nIt is on a connection that you do not have.") };
    let own = [
        ("reason", or_blank(call.reason.as_ref().filter(|_| call.reason != plan.reason))),
        ("held", or_blank((*state == StepState::Waits).then_some(&call.why))),
    ];
    format!("{heading}\n{}", fields(action_fields(call).into_iter().chain(own)))
}

type Fields = Vec<(&'static str, String)>;

fn request_fields(call: &PendingCall) -> Fields {
    let waiting = match (call.agent_waiting, &call.obstacle) {
        (true, _) => "is waiting",
        (false, None) => "is not waiting; the call would still run",
        (false, Some(_)) => "is not waiting",
    };
    vec![
        ("call", format!("{} ({})", call.call_id, call.tool)),
        ("agent", format!("{}, which {waiting}", call.agent)),
        ("task", or_blank(call.session_label.as_ref())),
        ("reason", call.reason.clone().unwrap_or_else(|| "NONE was given".into())),
        ("held", if call.group.is_some() { String::new() } else { call.why.clone() }),
        ("IF APPROVED", or_blank(call.obstacle.as_ref())),
        ("with --run", or_blank(call.run.as_ref())),
        ("expires", output::time(call.expires_at)),
        ("runs at", or_blank(call.schedule.scheduled_at.map(output::time))),
        ("runs after", call.schedule.run_after.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
    ]
}

fn approver_fields(call: &PendingCall) -> Fields {
    vec![
        (
            "approvers",
            or_blank(
                call.demands
                    .two_approvers
                    .then(|| format!("two; so far {}", call.demands.approved_by.as_deref().unwrap_or("no one"))),
            ),
        ),
        ("signature", or_blank(call.demands.needs_signature.then_some("needed of every approver"))),
        ("not by", or_blank(call.demands.barred.as_ref().map(|owner| format!("{owner}, who owns the agent")))),
    ]
}

fn action_fields(call: &PendingCall) -> Fields {
    let env = call.env.iter().map(|variable| match &variable.value {
        Some(value) => format!("{}={}", variable.name, visible(value)),
        None => format!("{} (hidden)", variable.name),
    });
    vec![
        match &call.group {
            Some(group) => ("hosts", hosts(group)),
            None => ("connection", format!("{} ({})", call.connection, address(&call.user, &call.host, call.port))),
        },
        ("sudo", or_blank(call.sudo_account().map(|account| format!("YES, it runs as {account}")))),
        ("declared", or_blank(call.allow_destructive.then_some("destructive, by the agent"))),
        ("cwd", or_blank(call.cwd.as_ref())),
        ("env", env.collect::<Vec<_>>().join("\n")),
        ("secrets", call.secrets.join("\n")),
        ("unmasked", or_blank(call.unmasked.then_some("YES, the agent will see the secrets in the result"))),
        ("timeout", or_blank(call.timeout_sec.map(|seconds| format!("{seconds} s")))),
        ("does", or_blank(call.meaning.as_ref())),
        ("terminal", or_blank(call.terminal.filter(|id| *id != call.call_id))),
        ("prompt", or_blank(call.prompt.as_ref())),
        ("command", call.command.clone()),
        ("input", or_blank(call.input_is_streamed.then_some("still open: ANYTHING that the client sends is approved"))),
        ("input", or_blank(call.data.as_deref().map(listing))),
        ("script", or_blank(call.script.as_ref().map(|script| listing(&script.content)))),
        ("changes", or_blank(call.script.as_ref().map(changes))),
        ("leads to", or_blank(call.resolved_path.as_ref().filter(|path| !call.command.ends_with(&format!(" {path}"))))),
        ("in place", or_blank(call.in_place.then_some("yes, so not atomically"))),
        ("creates", or_blank(call.create_dirs.then_some("the directories that are missing"))),
        ("reverts", or_blank(call.reverts)),
        ("content", or_blank(call.upload_content())),
        ("sha256", or_blank(call.sha256)),
        ("WILL FAIL", or_blank(call.will_fail.as_ref())),
        ("diff", or_blank(call.diff.as_ref()).replace('\t', "⇥   ")),
    ]
}

/// Under each reason for asking, the hosts that it holds for.
fn hosts(group: &PendingGroup) -> String {
    let pace = group.batch_size.map_or("all at once".into(), |size| format!("{size} at a time"));
    let stop = or_blank(group.max_failures.map(|most| format!(", until more than {most} fail")));
    let mut lines =
        vec![format!("{} of {} wait for you; they run {pace}{stop}", group.hosts.len(), group.hosts_in_all)];
    let mut reasons = HashSet::new();
    for why in group.hosts.iter().map(|host| &host.why).filter(|why| reasons.insert(*why)) {
        lines.push(visible(why));
        lines.extend(group.hosts.iter().filter(|host| host.why == *why).map(|host| {
            let two = host.demands.two_approvers.then_some("; takes two approvers");
            let obstacle = host.obstacle.as_ref().map(|why| format!("; {}", visible(why)));
            let place = address(&host.user, &host.host, host.port);
            format!("  {}  {} ({place}){}{}", host.call_id, host.connection, or_blank(two), or_blank(obstacle))
        }));
    }
    lines.join("\n")
}

fn changes(script: &PendingScript) -> String {
    match script.last_approved.zip(script.diff.as_deref()) {
        None => "no approved version of this file is on record".into(),
        Some((call, "")) => format!("none since the approved call {call}"),
        Some((call, diff)) => format!("since the approved call {call}:\n{}", listing(diff)),
    }
}

fn listing(text: &str) -> String {
    text.strip_suffix('\n').filter(|text| !text.is_empty()).unwrap_or(text).replace('\t', "⇥   ")
}

enum Next {
    OtherCall,
    /// The decision was not taken, as after a wrong password.
    SameCall,
    Leave,
}

fn decide_by_key(context: &Context, call: &PendingCall, signer: &SignWith) -> anyhow::Result<Next> {
    // A key that was pressed before the card appeared was not meant for it.
    rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush)?;
    let widens = call.demands.offers_more(true) && call.plan.is_none();
    let (offer_rule, script) = (widens && !call.proposed_rules.is_empty(), call.script.as_ref().filter(|_| widens));
    let offer_run = widens && call.run.is_some();
    if offer_rule {
        for ProposedRule { pattern, connections, width } in &call.proposed_rules {
            note(&visible(&format!(
                "r would allow from now on: {pattern}  (for every agent on {}, {width})",
                connections.join(", ")
            )));
        }
    }
    note(&format!(
        "[a]pprove  {}{}{}{}[d]eny  [s]kip  [q]uit",
        if offer_rule { "approve and add the [r]ule  " } else { "" },
        or_blank(script.map(|script| format!("approve [t]his script for {} days  ", script.standing_days))),
        if offer_run { "approve the r[u]n  the r[U]n with sudo  " } else { "" },
        if widens { "[g]rant 30 minutes  " } else { "" },
    ));
    let (id, plain) = (call.call_id.to_string(), Approval::default());
    let approve = |approval| approve_as_shown(context, call, approval, signer);
    let reviewed = loop {
        break match Term::stdout().read_key()? {
            Key::Char('a') => approve(plain),
            Key::Char('r') if offer_rule => approve(Approval { add_rules: true, ..plain }),
            Key::Char('t') if script.is_some() => approve(Approval { standing: Some(Standing::default()), ..plain }),
            Key::Char('g') if widens => {
                approve(Approval { grant_until: Some(Time::now().plus(GRANT_BY_KEY)), ..plain })
            }
            Key::Char(key @ ('u' | 'U')) if offer_run => {
                let grant_until = Some(Time::now().plus(Approval::USUAL_RUN));
                approve(Approval { run: true, grant_until, grant_sudo: key == 'U', ..plain })
            }
            Key::Char('d') => {
                Deny { id, message: Some(input::answer("Message for the agent, or Enter:")?) }.run(context)
            }
            Key::Char('s') => return Ok(Next::OtherCall),
            Key::Char('q') | Key::CtrlC => return Ok(Next::Leave),
            _ => continue,
        };
    };
    if let Err(error) = &reviewed {
        note(&visible(&error.to_string()));
    }
    note("");
    Ok(if reviewed.is_ok() { Next::OtherCall } else { Next::SameCall })
}

impl Approve {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<()> {
        let grant_until = self.grant.or(self.run.then_some(Approval::USUAL_RUN)).map(|span| Time::now().plus(span));
        let approval = Approval {
            code: None,
            add_rules: self.rule,
            rules_expire_at: self.expires,
            grant_until,
            grant_sudo: self.grant_sudo,
            run: self.run,
            standing: self.standing.map(|days| Standing { days }),
            shown: None,
            signature: None,
        };
        if !self.signer.is_given() {
            return approve(context, self.id, approval);
        }
        sign_and_approve(context, self.id, approval, &self.signer)
    }
}

pub(super) fn sign_and_approve(
    context: &Context,
    id: String,
    approval: Approval,
    signer: &SignWith,
) -> anyhow::Result<()> {
    let call: PendingCall = context.door.ask(requests::FindPending(id))?;
    note(&format!("{}\n", card(&call)));
    anyhow::ensure!(!input::can_prompt() || input::confirm("Sign and approve this?")?, "nothing was approved");
    approve_as_shown(context, &call, approval, signer)
}

impl Deny {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<()> {
        report(context, &context.door.ask(requests::Deny { call: self.id, message: self.message })?)
    }
}

/// What is signed comes from the card, so a gateway that showed one thing has no signature for another.
fn approve_as_shown(
    context: &Context,
    call: &PendingCall,
    approval: Approval,
    signer: &SignWith,
) -> anyhow::Result<()> {
    let signature = signer.sign(Namespace::Approval, &call.statement(&approval).text)?;
    approve(context, call.call_id.to_string(), Approval { shown: Some(call.shown), signature, ..approval })
}

/// Asks for a TOTP code if the gateway wants one.
fn approve(context: &Context, id: String, approval: Approval) -> anyhow::Result<()> {
    let review = match context.door.ask(requests::Approve(id.clone(), approval.clone())) {
        Err(DoorError::CodeRequired) => {
            let code = Some(input::secret("TOTP code for sudo")?);
            context.door.ask(requests::Approve(id, Approval { code, ..approval }))?
        }
        outcome => outcome?,
    };
    report(context, &review)
}

fn report(context: &Context, review: &Review) -> anyhow::Result<()> {
    let id = if review.calls == 1 {
        review.call_id.to_string()
    } else {
        format!("{} calls of {}", review.calls, review.call_id)
    };
    let message = review.message(&format!(" {id}"));
    context.out.done(review, &message)?;
    if let Some(standing) = &review.standing_approval {
        note(&format!("Added {}", visible(&script::describe(standing))));
    }
    for added in &review.rules {
        note(&format!("Added {}", visible(&rule::describe(added))));
        rule::warn(added);
    }
    Ok(())
}
