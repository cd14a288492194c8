//! The rules, grants and guards that bear on one request.

use sshledger_events::{Effect, GrantLimit, Ground, Guard, GuardLevel, Rule, Tool};

use super::{
    Command, Context, FileAccess, SecondPath, Subject, Usage,
    allow::{self, Allow, Gap, Part},
    ansible,
    decision::{excerpt, file_paths, ground, rules_in_force},
    guards, path,
    pattern::{self, Pattern},
    preset, restrict,
    shell::word,
    survey::Survey,
    transfer::{Place, transfer},
    typed,
};

/// Grounds are stored with every call, so they stay small however long the command is.
const MAX_GROUNDS_OF_A_KIND: usize = 16;

/// Everything that has a say on a request.
#[derive(Default)]
pub(super) struct Findings<'a> {
    /// Deny rules, and guards set to deny.
    pub denials: Vec<Ground>,
    pub ask_rules: Vec<Ground>,
    /// Guards set to ask, and a failure to parse.
    pub cautions: Vec<Ground>,
    pub parts: Vec<Part<'a>>,
    pub grant: Option<&'a Rule>,
    /// No rule, grant or standing approval stands in for a person who is there.
    pub needs_presence: bool,
}

impl<'a> Findings<'a> {
    pub fn of(subject: &Subject, context: &Context<'a>) -> Self {
        match subject {
            Subject::Command(command) => Self::of_command(command, context),
            Subject::File(access) => Self::of_file(access, context),
        }
    }

    fn of_command(command: &Command, context: &Context<'a>) -> Self {
        let (home, mut findings) = (context.home_path(), Self::default());
        let (survey, places) = (all_that_may_run(command, context), places_of_transfer(command, &home));
        let is_elevated = command.sudo || survey.runs.iter().any(|run| run.elevated);
        let files = files_of_ansible(command, context);
        let mut allows = findings.apply_rules(context, |pattern, rule| {
            restrict::matches_command(pattern, &rule.scope, &survey)
                || places
                    .iter()
                    .chain(&files)
                    .any(|place| restrict::matches_transfer(pattern, &rule.scope, place, is_elevated, &home))
        });
        findings.apply_guards(context, |guard| {
            guards::command(guard, &survey)
                .next()
                .or_else(|| places.iter().find_map(|place| guards::transfer(guard, place, &home)))
        });
        findings.note_guarded_places_below(&places, context);
        allows.retain(|Allow { rule, pattern }| match (command.usage, pattern, rule.scope.only) {
            (Usage::Typed(_), _, only) => matches!(only, Some(GrantLimit::Terminal(_))),
            (Usage::Terminal, pattern, _) => matches!(pattern, Pattern::Command(pattern) if pattern.is_exact()),
            (Usage::Transfer, Pattern::Preset { .. }, _) => false,
            (_, _, only) => matches!(only, None | Some(GrantLimit::Run(_))),
        });
        let is_guarded = !findings.cautions.is_empty();
        let text =
            if command.text.is_empty() && command.usage == Usage::Terminal { "the login shell" } else { command.text };
        let whole = |gap| vec![Part { text: text.into(), cover: Err(gap), words: Vec::new(), has_input: false }];
        findings.parts = match command.usage {
            Usage::Typed(_) => whole(Gap::Typed),
            Usage::Terminal if command.text.is_empty() => whole(Gap::Terminal),
            Usage::Task(_) => allow::command_parts(command, &Survey::of(command, &home), &allows, context, is_guarded),
            _ => allow::command_parts(command, &survey, &allows, context, is_guarded),
        };
        if command.usage == Usage::Terminal {
            findings
                .parts
                .iter_mut()
                .filter(|part| matches!(part.cover, Err(Gap::NoRule)))
                .for_each(|part| part.cover = Err(Gap::Terminal));
        }
        findings.grant = allows.iter().find(|allow| allow::is_granted(command, &survey, allow)).map(|allow| allow.rule);
        findings.needs_presence = context.connection.safeguards.sudo_totp && is_elevated;
        if survey.incomplete {
            findings.cautions.push(Ground::Unparsable);
        }
        findings
    }

    /// A transfer need not touch them, so the most that they lead to is a question.
    fn note_guarded_places_below(&mut self, places: &[Place], context: &Context) {
        let home = context.home_path();
        for Place { path, writes, .. } in places.iter().filter(|place| place.descends) {
            let guard = if *writes { Guard::SshConfig } else { Guard::SensitivePath };
            let homes = [home.clone(), format!("/home/{}", word::STAR), "/root".into()];
            let reaches_a_home = homes.iter().any(|home| path::may_reach(home, path, true));
            let is_guarded = reaches_a_home || guards::leads_to_secrets(path, true);
            if is_guarded
                && context.connection.guard_level(guard) != GuardLevel::Off
                && self.cautions.len() < MAX_GROUNDS_OF_A_KIND
            {
                let matched = excerpt(&format!("what may lie below {}", word::show(path)));
                self.cautions.push(Ground::Guard { guard, level: GuardLevel::Ask, matched });
            }
        }
    }

    /// What moves a file, or makes a link to it, can make it readable elsewhere.
    fn of_file(access: &FileAccess, context: &Context<'a>) -> Self {
        let at = |tool, path| Self::of_path(&FileAccess { tool, requested: path, resolved: path, ..*access }, context);
        let mut findings = Self::of_path(access, context);
        match access.second {
            None => {}
            Some(SecondPath::LinksTo(target)) => findings.add(at(Tool::Download, target)),
            Some(SecondPath::MovedTo(to)) => {
                findings.add(at(Tool::Upload, to));
                let mut read = at(Tool::Download, access.resolved);
                let is_beside =
                    to.rsplit_once('/').map(|(dir, _)| dir) == access.resolved.rsplit_once('/').map(|(dir, _)| dir);
                let afterwards = at(Tool::Download, to);
                if is_beside && afterwards.grant.is_none() && afterwards.parts.iter().any(|part| part.cover.is_err()) {
                    (read.parts, read.grant) = (Vec::new(), findings.grant);
                }
                findings.add(read);
                findings.apply_rules(context, |pattern, _| {
                    restrict::is_escaped_by_a_move(pattern, access.resolved, to, access.home)
                });
                let place = |path: &str, writes| Place { path: path.into(), writes, descends: true };
                findings.note_guarded_places_below(&[place(access.resolved, false), place(to, true)], context);
            }
        }
        findings
    }

    fn add(&mut self, other: Self) {
        for (own, more) in [
            (&mut self.denials, other.denials),
            (&mut self.ask_rules, other.ask_rules),
            (&mut self.cautions, other.cautions),
        ] {
            own.extend(more.into_iter().filter(|ground| !own.contains(ground)).collect::<Vec<_>>());
        }
        self.parts.extend(other.parts);
        self.grant = other.grant.and(self.grant);
    }

    fn of_path(access: &FileAccess, context: &Context<'a>) -> Self {
        let paths = file_paths(access);
        let mut findings = Self::default();
        let allows =
            findings.apply_rules(context, |pattern, rule| restrict::matches_file(pattern, &rule.scope, access, &paths));
        findings.apply_guards(context, |guard| guards::file(guard, access, &paths));
        let is_guarded = !findings.cautions.is_empty();
        let part = |tool| allow::file_part(&FileAccess { tool, ..*access }, &paths, &allows, context, is_guarded);
        let own = part(access.tool);
        // Whoever may both read and write a file may edit it.
        let both =
            (access.tool == Tool::EditFile && own.cover.is_err()).then(|| [Tool::ReadFile, Tool::WriteFile].map(part));
        findings.parts = both.filter(|both| both.iter().all(|part| part.cover.is_ok())).map_or(vec![own], Vec::from);
        findings.needs_presence = context.connection.safeguards.sudo_totp && access.sudo;
        let grants =
            allows.iter().filter(|allow| matches!(allow.pattern, Pattern::Grant { sudo } if sudo || !access.sudo));
        let is_inside = |rule: &Rule, path: &String| allow::file_in_scope(&rule.scope, access, path);
        let in_scope = |rule: &&Rule| match rule.scope.only {
            None => paths.iter().all(|path| is_inside(rule, path)),
            Some(GrantLimit::Run(_)) => true,
            // Its directory is a resolved one, and the client may reach that by a link.
            Some(GrantLimit::Uploads(_)) => access.tool.changes_a_file() && is_inside(rule, &paths[1]),
            Some(GrantLimit::Downloads(_)) => !access.tool.changes_a_file() && is_inside(rule, &paths[1]),
            Some(GrantLimit::Terminal(_)) => false,
        };
        findings.grant = grants.map(|allow| allow.rule).find(in_scope);
        if !paths.iter().all(|path| word::is_literal(path)) {
            findings.cautions.push(Ground::Unparsable);
        }
        findings
    }

    /// Notes the deny and ask rules that match, and returns the allow rules in force.
    fn apply_rules(&mut self, context: &Context<'a>, matches: impl Fn(&Pattern, &Rule) -> bool) -> Vec<Allow<'a>> {
        let mut allows = Vec::new();
        for rule in rules_in_force(context) {
            let pattern = Pattern::parse(&rule.pattern);
            let grounds = match rule.effect {
                Effect::Allow => {
                    allows.extend(pattern.map(|pattern| Allow { rule, pattern }));
                    continue;
                }
                Effect::Ask => &mut self.ask_rules,
                Effect::Deny => &mut self.denials,
            };
            // A restriction that cannot be read restricts everything.
            if grounds.len() < MAX_GROUNDS_OF_A_KIND
                && !grounds.contains(&ground(rule))
                && pattern.ok().is_none_or(|pattern| matches(&pattern, rule))
            {
                grounds.push(ground(rule));
            }
        }
        allows
    }

    fn apply_guards(&mut self, context: &Context, find: impl Fn(Guard) -> Option<String>) {
        for &guard in Guard::ALL {
            let level = context.connection.guard_level(guard);
            let grounds = match level {
                GuardLevel::Off => continue,
                GuardLevel::Ask => &mut self.cautions,
                GuardLevel::Deny => &mut self.denials,
            };
            grounds.extend(find(guard).map(|matched| Ground::Guard { guard, level, matched: excerpt(&matched) }));
        }
    }

    pub fn covering_rules(&self) -> Vec<Ground> {
        let mut rules: Vec<&Rule> = Vec::new();
        for cover in self.parts.iter().filter_map(|part| part.cover.as_ref().ok()) {
            if !rules.iter().any(|rule| std::ptr::eq(*rule, cover.rule)) {
                rules.push(cover.rule);
            }
        }
        // The preset's list changes between releases, so the record says which one decided.
        let is_preset = |rule: &&Rule| [false, true].map(pattern::preset_pattern).contains(&rule.pattern.trim());
        let version = rules.iter().any(is_preset).then(|| Ground::Preset { version: preset::version() });
        rules.into_iter().map(ground).chain(version).collect()
    }

    pub fn gaps(&self) -> Vec<Ground> {
        let gaps = self.parts.iter().filter_map(|part| Some((&part.text, part.cover.as_ref().err()?)));
        let not_covered =
            |(text, gap): (&String, &Gap)| Ground::NotCovered { part: excerpt(text), why: excerpt(&gap.to_string()) };
        gaps.take(MAX_GROUNDS_OF_A_KIND).map(not_covered).collect()
    }
}

fn all_that_may_run(command: &Command, context: &Context) -> Survey {
    let home = context.home_path();
    let of = |text: &str, sudo| Survey::of(&Command { text, sudo, input: None, ..*command }, &home);
    if let Usage::Typed(send) = command.usage {
        let mut survey = of("", false);
        typed::readings(send).iter().for_each(|reading| survey.add(of(reading, false)));
        // It may be SQL or Python, so it need not parse.
        survey.incomplete = send.unclear || survey.cut_short;
        return survey;
    }
    let mut survey = Survey::of(command, &home);
    if let Usage::Task(task) = command.usage {
        let is_elevated = survey.runs.iter().any(|run| run.elevated);
        survey.add(of(&task.equivalent, is_elevated));
    }
    if context.terms.ssh_connection.is_some() && ansible::is_clean_up(command.text) {
        survey.runs.iter_mut().filter(|run| run.name() == "rm").for_each(|run| run.words.clear());
    }
    survey
}

/// File rules hold for these as for SFTP.
fn files_of_ansible(command: &Command, context: &Context) -> Vec<Place> {
    let home = context.home_path();
    match command.usage {
        Usage::Task(task) => ansible::places(task, &Survey::of(&Command::plain(&task.equivalent), &home)),
        _ if context.terms.ssh_connection.is_some() => ansible::piped_file(command.text, &home).into_iter().collect(),
        _ => Vec::new(),
    }
}

/// Resolved.
fn places_of_transfer(command: &Command, home: &str) -> Vec<Place> {
    let found = if command.usage == Usage::Transfer { transfer(command.text).ok().flatten() } else { None };
    let places = found.into_iter().flat_map(|transfer| transfer.places);
    places.map(|place| Place { path: path::resolve(&place.path, home, home), ..place }).collect()
}
