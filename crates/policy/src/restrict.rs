//! Whether a deny or ask rule matches. In doubt it does.

use sshledger_events::{RuleScope, Tool};

use super::{
    FileAccess, path,
    pattern::{CommandPattern, Pattern},
    shell::word::{OPEN, STAR, base_name, short_options},
    survey::{Run, Survey},
    transfer::Place,
};

pub fn matches_command(pattern: &Pattern, scope: &RuleScope, survey: &Survey) -> bool {
    let Pattern::Command(pattern) = pattern else { return false };
    if pattern.words.is_empty() && scope.cwd.is_none() {
        return true;
    }
    let dir = scope.cwd.as_deref().map(|dir| path::resolve(&path::from_request(dir), &survey.home, &survey.home));
    let in_scope = |run: &Run| {
        let may_be_inside = |dir: &str| run.dirs.iter().any(|at| path::is_within(at, dir) || !is_known(at));
        dir.as_deref().is_none_or(may_be_inside)
    };
    survey.runs.iter().any(|run| matches_run(pattern, run, &survey.home) && in_scope(run))
}

/// `paths` are the requested and the resolved one, and either is enough.
pub fn matches_file(pattern: &Pattern, scope: &RuleScope, access: &FileAccess, paths: &[String]) -> bool {
    // An edit tells whether the file has a text, so it also counts as reading.
    let also: &[Tool] = match access.tool {
        Tool::EditFile => &[Tool::ReadFile, Tool::WriteFile],
        Tool::RevertFile => &[Tool::WriteFile],
        Tool::Stat => &[Tool::ListDir],
        _ => &[],
    };
    let mut accesses = also.iter().map(|&tool| FileAccess { tool, ..*access }).chain([*access]);
    accesses.any(|access| paths.iter().any(|path| super::allow::file_fits(pattern, scope, &access, path)))
}

/// For a transfer, whose files are not known. `place` is resolved.
pub fn matches_transfer(pattern: &Pattern, scope: &RuleScope, place: &Place, sudo: bool, home: &str) -> bool {
    let Pattern::File { tool, sudo: only_with_sudo, path } = pattern else { return false };
    let reaches = |wanted: &str| path::may_reach(&path::resolve(wanted, home, home), &place.path, place.descends);
    *tool == if place.writes { Tool::Upload } else { Tool::Download }
        && (sudo || !only_with_sudo)
        && reaches(path)
        && scope.cwd.as_deref().is_none_or(|dir| reaches(&format!("{}/{STAR}{STAR}", path::from_request(dir))))
}

/// Whether a rename would take something below a directory out of the rule, or bring it in.
pub fn is_escaped_by_a_move(pattern: &Pattern, from: &str, to: &str, home: &str) -> bool {
    let Pattern::File { path, .. } = pattern else { return false };
    let path = path::resolve(path, home, home);
    path::left_below(&path, from) != path::left_below(&path, to)
}

fn is_known(dir: &str) -> bool {
    super::shell::word::is_literal(dir)
}

fn matches_run(pattern: &CommandPattern, run: &Run, home: &str) -> bool {
    match pattern.words.split_first() {
        Some((first, rest)) if first == "sudo" && run.elevated && matches_words(rest, run, home) => true,
        _ => matches_words(&pattern.words, run, home),
    }
}

/// The pattern's options may stand anywhere, and its operands must come in order. Further arguments change nothing.
fn matches_words(pattern: &[String], run: &Run, home: &str) -> bool {
    let Some((program, wanted)) = pattern.split_first() else { return true };
    if !path::overlap(base_name(program), run.name()) {
        return false;
    }
    let args = run.args();
    let mut rest = args.iter().enumerate().filter(|(_, arg)| !arg.starts_with('-'));
    // The first operand is usually a subcommand, so `docker rm` must not match `docker exec web rm`.
    let mut anchored = true;
    for word in wanted {
        if word.starts_with('-') {
            anchored = false;
            if !has_option(args, word) {
                return false;
            }
        } else if path::is_rooted(word) {
            let wanted = path::resolve(word, home, home);
            let named = |path: &String| path::overlap(&wanted, path);
            if !run.paths.iter().any(named) && !args.iter().any(|arg| path::overlap(word, arg)) {
                return false;
            }
        } else {
            let may_be_value = |at: usize| {
                args.get(at.wrapping_sub(1)).is_some_and(|option| option.starts_with('-') && !option.contains('='))
            };
            let fits = |arg: &str| path::overlap(word, arg.strip_prefix("./").unwrap_or(arg)) || word == arg;
            // A variable may be empty, or hold options.
            let found = rest.find(|(at, arg)| fits(arg) || (anchored && !may_be_value(*at) && !arg.starts_with(OPEN)));
            // `--namespace prod` is also written `--namespace=prod`.
            let attached =
                || args.iter().filter_map(|arg| arg.strip_prefix('-')?.split_once('=')).any(|(_, v)| fits(v));
            if !found.is_some_and(|(_, arg)| fits(arg)) && (anchored || !attached()) {
                return false;
            }
            anchored = false;
        }
    }
    true
}

/// `-rf` is also `-fr` and `-r -f`; `--force` is also `--force=true`; `--to=x` is also `--to x`.
fn has_option(args: &[String], option: &str) -> bool {
    let letters = short_options(option);
    let has_letter = |letter: char| args.iter().any(|arg| short_options(arg).contains(letter));
    let in_two_words = |(name, value): (&str, &str)| {
        args.iter().zip(args.iter().skip(1)).any(|(first, second)| first == name && path::overlap(value, second))
    };
    args.iter().any(|arg| path::overlap(option, arg) || arg.split_once('=').is_some_and(|(name, _)| name == option))
        || (!letters.is_empty() && letters.chars().all(has_letter))
        || option.split_once('=').is_some_and(in_two_words)
}
