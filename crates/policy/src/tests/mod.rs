mod bounds;
mod credentials;
mod files;
mod guards;
mod hand_over;
mod order;
mod preset;
mod preset_forms;
mod purposes;
mod real_expansions;
mod real_shells;
mod rules;
mod ssh_clients;

use sshledger_events::{
    AgentId, Connection, ConnectionId, Decision, Effect, Ground, Guard, Login, Mode, Rule, RuleId, RuleScope, Time,
    Tool, Verdict,
};

use super::{Command, Context, FileAccess, Subject, check_pattern};
use crate::terms::decide;

const AGENT: AgentId = AgentId(7);
const NOW: Time = Time(1_000);

/// A connection for the login `deploy`, and its rules.
pub(super) struct Setup {
    connection: Connection,
    home: Option<sshledger_events::AccountHome>,
    rules: Vec<Rule>,
}

fn mode(mode: Mode) -> Setup {
    let mut connection =
        Connection::new(ConnectionId(1), "web".into(), "deploy".into(), "web".into(), 22, Login::Agent);
    connection.mode = mode;
    Setup { connection, home: None, rules: Vec::new() }
}

pub(super) fn allowing(patterns: &[&str]) -> Setup {
    patterns.iter().fold(mode(Mode::Ask), |setup, pattern| setup.rule(Effect::Allow, pattern))
}

pub(super) fn command(text: &str) -> Command<'_> {
    Command::plain(text)
}

fn within<'a>(cwd: &'a str, text: &'a str) -> Command<'a> {
    Command { cwd: Some(cwd), ..command(text) }
}

fn with_sudo(text: &str) -> Command<'_> {
    Command { sudo: true, ..command(text) }
}

fn file<'a>(tool: Tool, requested: &'a str, resolved: &'a str) -> Subject<'a> {
    Subject::File(FileAccess { tool, sudo: false, requested, resolved, home: "/home/deploy", second: None })
}

impl Setup {
    fn rule(self, effect: Effect, pattern: &str) -> Self {
        self.scoped(effect, pattern, RuleScope::default())
    }

    fn scoped(mut self, effect: Effect, pattern: &str, scope: RuleScope) -> Self {
        check_pattern(effect, pattern).unwrap_or_else(|error| panic!("{pattern}: {error}"));
        self.rules.push(Rule { id: RuleId(self.rules.len() as u32), effect, pattern: pattern.into(), scope });
        self
    }

    fn context(&self) -> Context<'_> {
        Context {
            connection: &self.connection,
            home: self.home.as_ref(),
            agent: Some(AGENT),
            rules: &self.rules,
            terms: super::Terms::default(),
            now: NOW,
        }
    }

    fn decide(&self, command: Command) -> Decision {
        decide(&Subject::Command(command), &self.context())
    }

    pub(super) fn verdict(&self, command: Command) -> Verdict {
        self.decide(command).decision
    }

    fn on_file(&self, tool: Tool, requested: &str, resolved: &str) -> Verdict {
        decide(&file(tool, requested, resolved), &self.context()).decision
    }

    #[track_caller]
    fn expect(&self, verdict: Verdict, texts: &[&str]) {
        self.expect_that(texts, |decision| decision.decision == verdict);
    }

    #[track_caller]
    fn expect_guard(&self, wanted: Guard, texts: &[&str]) {
        let is_wanted = |ground: &Ground| matches!(ground, Ground::Guard { guard, .. } if *guard == wanted);
        self.expect_that(texts, |decision| {
            decision.decision != Verdict::Allow && decision.grounds.iter().any(is_wanted)
        });
    }

    #[track_caller]
    fn expect_that(&self, texts: &[&str], holds: impl Fn(&Decision) -> bool) {
        let decisions = texts.iter().map(|text| (text, self.decide(command(text))));
        let wrong = decisions.filter(|(_, decision)| !holds(decision));
        let wrong: Vec<String> = wrong.map(|(text, decision)| format!("{text:?}: {decision:?}")).collect();
        assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
    }
}

fn propose_rules(subject: &Subject, context: &Context) -> Vec<String> {
    super::proposals(subject, context).into_iter().map(|proposal| proposal.pattern).collect()
}
