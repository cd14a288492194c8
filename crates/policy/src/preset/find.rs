//! The commands that `find` runs, and the files that it finds.

use super::{
    Miss,
    arguments::Shown,
    outputs::found,
    words::{Kind, Layout, Output, Word},
};
use crate::{
    path,
    shell::word::{self, GLOB, STAR},
};

const MAX_STARTS_OR_NAMES: usize = 16;
/// It stands where an action stood. Like one, it prints something of its own.
const STAND_IN: &str = "-ls";

pub struct Action<'a> {
    pub command: &'a [Word],
    pub takes_many: bool,
}

/// The words of `find` itself, and each `-exec`.
pub fn split(mut words: &[Word]) -> Result<(Vec<Word>, Vec<Action<'_>>), Miss> {
    let (mut own, mut actions) = (Vec::new(), Vec::new());
    while let Some((word, rest)) = words.split_first() {
        words = rest;
        if word.text != "-exec" {
            own.push(word.clone());
            continue;
        }
        let end = rest.iter().position(|word| word.text == ";" || word.text == "+").ok_or_else(|| word.refuse())?;
        let (command, rest) = rest.split_at(end);
        let takes_many = rest.first().is_some_and(|end| end.text == "+");
        // Anywhere else, `+` ends the command in BusyBox and not in GNU.
        if takes_many && command.last().is_none_or(|last| last.text != "{}") {
            return Err(word.refuse());
        }
        own.push(Word::written(STAND_IN));
        actions.push(Action { command, takes_many });
        words = rest.get(1..).unwrap_or_default();
    }
    Ok((own, actions))
}

/// Each found file is one of these.
pub fn files(words: &[Word], shown: &Shown) -> Vec<Word> {
    let args = words.iter().skip(1).skip_while(|word| matches!(word.text.as_str(), "-H" | "-L" | "-P"));
    let is_start = |word: &&Word| !word.text.starts_with('-') && !matches!(word.text.as_str(), "(" | "!");
    let mut starts: Vec<Word> = args.take_while(is_start).cloned().collect();
    // BusyBox and BSD take a start from elsewhere too.
    let are_all = starts.len() == shown.operands.iter().filter(is_start).filter(|word| word.text != ")").count();
    let is_plain = |start: &Word| start.text.chars().all(|c| word::is_inert(c) || word::is_mark(c));
    let Some(names) = names(shown)
        .filter(|names| are_all && names.len().max(starts.len()) <= MAX_STARTS_OR_NAMES && starts.iter().all(is_plain))
    else {
        return Output::anything().items;
    };
    if starts.is_empty() {
        starts.push(Word::written("."));
    }
    let mut files = Vec::new();
    for start in starts.iter().filter(|start| !start.is_empty()) {
        files.push(Word { kind: start.kind.clone().max(Kind::File), ..start.one() });
        files.extend(names.iter().map(|name| found(start, name)));
    }
    files
}

pub fn output(shown: &Shown, files: Vec<Word>) -> Output {
    match (shown.has("-ls -printf"), shown.has("-print0"), shown.has("-print")) {
        (false, false, _) => Output::of(files, Layout::Lines),
        (false, true, false) => Output::of(files, Layout::Nuls),
        _ => Output::anything(),
    }
}

/// As globs, the names that it asks for, and `*` unless it finds no others. None if it picks names in a way that the
/// guards cannot follow.
fn names(shown: &Shown) -> Option<Vec<String>> {
    let (mut names, mut is_narrowed, mut has_acted, mut is_negated) = (Vec::new(), false, false, false);
    let has_negation = shown.operands.iter().any(|operand| operand.text == "!");
    for (flag, value) in &shown.flags {
        let value = value.as_deref().unwrap_or_default();
        match flag.as_str() {
            "-regex" | "-iregex" | "-lname" => return None,
            "-name" | "-iname" | "-path" | "-ipath" | "-wholename" => {
                let glob = glob(&if flag.starts_with("-i") { value.to_ascii_lowercase() } else { value.into() })?;
                is_narrowed |= flag.ends_with("name") && flag != "-wholename" && !has_acted && !is_negated;
                names.push(glob);
            }
            _ => has_acted |= matches!(flag.as_str(), "-print" | "-print0" | "-printf" | STAND_IN),
        }
        is_negated = flag == "-not";
    }
    if !is_narrowed || has_negation || shown.has("-o -or -not") {
        names.push(STAR.into());
    }
    Some(names)
}

fn glob(pattern: &str) -> Option<String> {
    let mut glob = String::new();
    pattern.chars().for_each(|c| word::push_unquoted(&mut glob, c));
    let glob = word::finish(glob);
    // Unlike a shell's, its wildcards match a leading dot.
    let name = word::base_name(&glob);
    let means_env = !name.trim_matches(GLOB).is_empty() && path::fits(name, ".env");
    (!means_env && !pattern.contains('\\') && !path::climbs(pattern)).then_some(glob)
}
