//! The rules that a person can add with an approval, so that the same request runs without approval.

use std::collections::HashSet;

use super::{
    Context, FileAccess, Subject,
    allow::Part,
    decision::file_paths,
    directory,
    findings::Findings,
    path,
    pattern::{self, Pattern},
    preset,
    shell::{line, word},
};

/// An allow rule without wildcards. It must also permit the request's `env` names and its input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Proposal {
    pub pattern: String,
    pub cwd: Option<String>,
}

/// None if no rule can let this request run, or if one would also let through what the person has not seen.
pub fn proposals(subject: &Subject, context: &Context) -> Vec<Proposal> {
    let findings = Findings::of(subject, context);
    if !findings.denials.is_empty() || !findings.ask_rules.is_empty() || findings.needs_presence {
        return Vec::new();
    }
    // Only a request that is exact throughout gets past a guard.
    let is_guarded = !findings.cautions.is_empty();
    let lacks_rule = |(_, part): &(usize, &Part)| !part.cover.as_ref().is_ok_and(|cover| cover.exact || !is_guarded);
    let places: Vec<_> = match subject {
        Subject::Command(command) => match line::plain(command.text) {
            Ok(steps) => directory::follow(command, &steps).collect(),
            Err(_) => preset::visits(command).into_iter().flatten().map(|visit| visit.place).collect(),
        },
        Subject::File(_) => Vec::new(),
    };
    let propose = |(step, part): (usize, &Part)| match subject {
        Subject::Command(command) if part.words.is_empty() || command.script.is_some() => None,
        Subject::Command(_) if part.has_input && pattern::runs_its_input(&part.words) => None,
        Subject::Command(_) => Some(Proposal {
            pattern: pattern::exact(&part.words.iter().map(String::as_str).collect::<Vec<_>>())?,
            // `cd /tmp/x && rm data` must not allow that for every `data`.
            cwd: Some(places.get(step)?.only()?),
        }),
        Subject::File(FileAccess { second: Some(_), .. }) => None,
        Subject::File(access) => Some(Proposal { pattern: exact_file_pattern(access)?, cwd: None }),
    };
    let proposed = findings.parts.iter().enumerate().filter(lacks_rule).map(propose).collect::<Option<Vec<_>>>();
    let mut seen = HashSet::new();
    proposed.into_iter().flatten().filter(|proposal| seen.insert(proposal.clone())).collect()
}

fn exact_file_pattern(access: &FileAccess) -> Option<String> {
    let [requested, resolved] = file_paths(access);
    let pattern = format!("{}{} {}", if access.sudo { "sudo " } else { "" }, access.tool, word::quote(&resolved));
    let is_coverable = requested == resolved && !path::climbs(access.requested) && word::is_literal(&resolved);
    (is_coverable && Pattern::parse(&pattern).is_ok()).then_some(pattern)
}
