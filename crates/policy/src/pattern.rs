//! The pattern of a rule. It is written like a command, so quotes make `*` literal.

use sshledger_events::{Effect, Tool};

use super::{
    path,
    shell::{
        line::{self, Obstacle},
        word::{self, OPEN, STAR, WILD},
    },
    wrappers,
};

const MAX_PATTERN_BYTES: usize = 8 << 10;
const FILE_TOOLS: &[Tool] =
    &[Tool::ReadFile, Tool::WriteFile, Tool::EditFile, Tool::RevertFile, Tool::ListDir, Tool::Upload, Tool::Download];

/// Besides shells, interpreters and wrappers: programs with an argument that runs any command.
const RUN_ANYTHING: &[&str] = &[
    "at", "awk", "crontab", "ed", "emacs", "expect", "gawk", "gdb", "git", "less", "make", "man", "mawk", "more",
    "npm", "npx", "nvim", "rsync", "scp", "screen", "sed", "sqlite3", "tar", "tmux", "vi", "vim", "zip",
];

#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum PatternError {
    #[error("the pattern is empty; write a command, such as `systemctl status *`")]
    Empty,
    #[error("the pattern is longer than {MAX_PATTERN_BYTES} bytes; shorten it with a wildcard")]
    TooLong,
    #[error("the pattern holds several commands; add one rule for each")]
    SeveralCommands,
    #[error("the pattern holds {0}; write plain words and `*`, and quote whatever is meant as text")]
    NotPlain(Obstacle),
    #[error("`*` is the only wildcard; quote `?` and `[…]` if they are meant as text")]
    OtherWildcard,
    #[error("a file rule takes one path that starts with `/` or `~/`, such as `{0} /var/log/*`; quote any spaces")]
    FilePath(Tool),
    #[error("`**` stands for whole directories; write it between slashes, as in `/var/log/**/*.log`")]
    PartialDescent,
    #[error("a preset or a grant can only be an allow rule")]
    OnlyAllows,
}

#[derive(Debug)]
pub enum Pattern {
    Command(CommandPattern),
    File { tool: Tool, sudo: bool, path: String },
    Grant { sudo: bool },
    Preset { sudo: bool },
}

#[derive(Debug)]
pub struct CommandPattern {
    /// With the `sudo`, if it has one, and without a final lone `*`.
    pub words: Vec<String>,
    /// It ends in a lone `*`.
    pub open: bool,
}

impl CommandPattern {
    pub fn is_exact(&self) -> bool {
        !self.open && !self.words.iter().any(|word| word.contains(STAR))
    }
}

/// The pattern of an allow rule that covers any request that can be parsed.
pub fn grant_pattern(sudo: bool) -> &'static str {
    if sudo { "sudo grant any" } else { "grant any" }
}

/// The pattern of an allow rule that covers commands that only look; with `sudo`, also when they run as root.
pub fn preset_pattern(sudo: bool) -> &'static str {
    if sudo { "sudo preset read-only" } else { "preset read-only" }
}

/// Validates the pattern of a new rule, and warns if it allows more than it seems to.
pub fn check_pattern(effect: Effect, pattern: &str) -> Result<Option<String>, PatternError> {
    match (Pattern::parse(pattern)?, effect) {
        (Pattern::Command(command), Effect::Allow) => {
            // Shell syntax is never covered, so such a rule would do nothing.
            if !command.words.is_empty() {
                line::check_simple(&command.words).map_err(PatternError::NotPlain)?;
            }
            let warning = || format!("`{}` lets an agent run any command, as a shell would", pattern.trim());
            Ok(hands_over_shell(&command).then(warning))
        }
        (Pattern::Command(_) | Pattern::File { .. }, _) | (_, Effect::Allow) => Ok(None),
        _ => Err(PatternError::OnlyAllows),
    }
}

/// Whether an allow rule with this pattern lets any command run.
pub fn allows_anything(pattern: &str) -> bool {
    match Pattern::parse(pattern) {
        Ok(Pattern::Command(command)) => hands_over_shell(&command),
        parsed => matches!(parsed, Ok(Pattern::Grant { .. })),
    }
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        let text = text.trim_start_matches('\u{FEFF}').trim();
        if text.len() > MAX_PATTERN_BYTES {
            return Err(PatternError::TooLong);
        }
        if !word::is_literal(text) || text.contains('\0') {
            return Err(PatternError::NotPlain(Obstacle::Character));
        }
        for sudo in [false, true] {
            if text == grant_pattern(sudo) {
                return Ok(Self::Grant { sudo });
            }
            if text == preset_pattern(sudo) {
                return Ok(Self::Preset { sudo });
            }
        }
        let mut steps = line::read(text).map_err(PatternError::NotPlain)?;
        let mut words = steps.pop().ok_or(PatternError::Empty)?.words;
        if !steps.is_empty() {
            return Err(PatternError::SeveralCommands);
        }
        if words.iter().any(|word| word.contains(OPEN)) {
            return Err(PatternError::NotPlain(Obstacle::Expansion));
        }
        if words.iter().any(|word| word.contains(WILD)) {
            return Err(PatternError::OtherWildcard);
        }
        // A quoted name is a program that happens to be called like a file tool.
        if let Some((tool, sudo, _)) = file_tool(text) {
            return Self::file(tool, sudo, words.get(usize::from(sudo)..).unwrap_or_default());
        }
        let open = words.pop_if(|last| last.chars().eq([STAR])).is_some();
        Ok(Self::Command(CommandPattern { words, open }))
    }

    fn file(tool: Tool, sudo: bool, words: &[String]) -> Result<Self, PatternError> {
        let descent = String::from_iter([STAR, STAR]);
        let path = match words {
            [_, any] if any.chars().eq([STAR]) => format!("/{descent}"),
            [_, path] if path.starts_with(&descent) => format!("/{path}"),
            [_, path] if path::is_rooted(path) || path.starts_with("~/") => path::from_request(path),
            _ => return Err(PatternError::FilePath(tool)),
        };
        if path.split('/').any(|component| component.contains(&descent) && component != descent) {
            return Err(PatternError::PartialDescent);
        }
        Ok(Self::File { tool, sudo, path })
    }
}

/// The pattern that allows this command and nothing else.
pub fn exact(words: &[&str]) -> Option<String> {
    let text = words.iter().map(|word| word::quote(word)).collect::<Vec<_>>().join(" ");
    let is_command =
        |text: &String| matches!(Pattern::parse(text), Ok(Pattern::Command(found)) if found.words == words);
    // Empty quotes in front keep `grant any` and `upload x` ordinary commands.
    [text.clone(), format!("''{text}")].into_iter().find(is_command)
}

/// Of an allow rule that permits input, if that is what runs.
pub fn input_warning(pattern: &str) -> Option<String> {
    let is_open = matches!(Pattern::parse(pattern), Ok(Pattern::Command(command)) if runs_its_input(&command.words));
    is_open.then(|| format!("with input, `{}` may let an agent run any command", pattern.trim()))
}

/// Or may. Options cannot be told from their values, so only a script's name as first argument shows that it does not.
pub(super) fn runs_its_input(words: &[String]) -> bool {
    let Some((program, args)) = innermost(words).split_first() else { return false };
    let name = word::base_name(program);
    let wrapping = words.iter().take(words.len() - args.len());
    if wrapping.map(|word| word::base_name(word)).any(|name| name == "xargs" || name == "parallel") {
        return true;
    }
    let is_script = |arg: &String| {
        !arg.starts_with(['-', '+']) && !arg.split('/').any(|part| matches!(part, "dev" | "proc" | "stdin"))
    };
    let interprets = wrappers::is_shell(name) || wrappers::is_interpreter(name) || matches!(name, "." | "source");
    wrappers::unwrap(innermost(words)).runs_input || (interprets && !args.first().is_some_and(is_script))
}

fn innermost(mut words: &[String]) -> &[String] {
    while let Some(inner) = wrappers::unwrap(words).commands.first() {
        words = inner;
    }
    words
}

/// The tool, whether with sudo, and the path, of a text that is written like a file rule.
pub fn file_request(text: &str) -> Option<(Tool, bool, &str)> {
    let (tool, sudo, path) = file_tool(text).filter(|(.., path)| !path.is_empty())?;
    Some((tool, sudo, path.trim_matches(['\'', '"'])))
}

/// The file tool that a text starts with, whether `sudo` is in front of it, and the rest.
fn file_tool(text: &str) -> Option<(Tool, bool, &str)> {
    fn first_word(text: &str) -> (&str, &str) {
        text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""))
    }
    let (first, rest) = first_word(text);
    let sudo = first == "sudo";
    let (name, rest) = if sudo { first_word(rest) } else { (first, rest) };
    Some((*FILE_TOOLS.iter().find(|tool| tool.name() == name)?, sudo, rest.trim()))
}

fn hands_over_shell(pattern: &CommandPattern) -> bool {
    let Some((program, args)) = innermost(&pattern.words).split_first() else { return pattern.open };
    let name = word::base_name(program);
    let free = pattern.open || args.iter().any(|arg| arg.chars().eq([STAR]));
    // `sh deploy.sh *` and `git log *` have settled what runs; `sh -c *` and `docker exec web *` have not.
    let unsettled = args.iter().all(|arg| arg.starts_with('-') || arg.chars().eq([STAR]));
    let runs_arguments = wrappers::is_shell(name)
        || wrappers::is_interpreter(name)
        || RUN_ANYTHING.contains(&name)
        || matches!(name, "." | "source" | "eval" | "docker" | "podman" | "kubectl");
    let starts_container =
        matches!(name, "docker" | "podman" | "kubectl") && args.iter().any(|arg| arg == "exec" || arg == "run");
    name.contains(STAR)
        || (free && (name == "find" || starts_container || wrappers::is_wrapper(name) || (runs_arguments && unsettled)))
}
