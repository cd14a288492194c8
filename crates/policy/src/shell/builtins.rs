//! Builtins that evaluate an argument. Several shells read a number as an arithmetic expression, and a variable's name as
//! one with a subscript. Either can assign to a variable or run `$(…)`, whatever quotes it stood in.

use super::{
    line::Obstacle,
    word::{GLOB, STAR, STATUS},
};

/// Refuses a command in which some shell would take an argument for more than text.
pub fn check(words: &[String]) -> Result<(), Obstacle> {
    let is_prefix = |word: &&String| {
        matches!(word.as_str(), "command" | "builtin" | "noglob" | "nocorrect" | "sudo") || word.starts_with('-')
    };
    let prefixes = words.iter().take_while(is_prefix).count();
    let Some((program, args)) = words.get(prefixes..).and_then(<[String]>::split_first) else { return Ok(()) };
    let is_safe = match program.as_str() {
        "alias" | "declare" | "export" | "float" | "integer" | "let" | "local" | "nameref" | "readonly" | "typeset" => {
            let only_looks_up = words.iter().take(prefixes).any(|word| word == "-v" || word == "-V");
            return if args.is_empty() || only_looks_up { Ok(()) } else { Err(Obstacle::Assignment) };
        }
        "test" | "[" => compares_only_numbers(args),
        "printf" => formats_only_numbers(args),
        "break" | "bye" | "continue" | "exit" | "logout" | "return" | "shift" | "sleep" | "ulimit" => {
            args.iter().all(|arg| is_amount(arg))
        }
        "getopts" | "mapfile" | "print" | "read" | "readarray" | "set" | "unset" | "wait" => {
            !args.iter().any(|arg| arg.contains('['))
        }
        _ => true,
    };
    if is_safe { Ok(()) } else { Err(Obstacle::Evaluated) }
}

fn compares_only_numbers(args: &[String]) -> bool {
    let is_number_at = |at: Option<usize>| at.and_then(|at| args.get(at)).is_none_or(|arg| is_number(arg));
    args.iter().enumerate().all(|(at, arg)| match arg.as_str() {
        "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge" => is_number_at(at.checked_sub(1)) && is_number_at(Some(at + 1)),
        "-t" => is_number_at(Some(at + 1)),
        "-v" | "-R" => false,
        _ => true,
    })
}

fn formats_only_numbers(args: &[String]) -> bool {
    let (format, values) = match args {
        [dashes, format, values @ ..] if dashes == "--" => (format, values),
        [option, ..] if option.starts_with("-v") => return false,
        [format, values @ ..] => (format, values),
        [] => return true,
    };
    // An escape can spell a `%`.
    let has_coded_letter =
        format.split('\\').skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit() || "xuU".contains(c)));
    let Some(takes_text) = conversions(format) else { return false };
    let fits = |(value, takes_text): (&String, &bool)| *takes_text || is_number(value);
    // A glob moves the values after it to other conversions.
    let is_in_step = takes_text.iter().all(|takes_text| *takes_text)
        || values.iter().all(|value| !value.contains(GLOB) || is_number(value));
    is_in_step && (values.is_empty() || !has_coded_letter) && values.iter().zip(takes_text.iter().cycle()).all(fits)
}

/// For each conversion, whether it takes text. None if one is not plain, as with `%n`, `%*s` and `%1$d`.
fn conversions(format: &str) -> Option<Vec<bool>> {
    let (mut letters, mut found) = (format.chars(), Vec::new());
    while letters.any(|letter| letter == '%') {
        match letters.find(|letter| !letter.is_ascii_digit() && !"-+ #.".contains(*letter)) {
            Some('s' | 'b') => found.push(true),
            Some('d' | 'i' | 'u' | 'o' | 'x' | 'X' | 'e' | 'f' | 'g') => found.push(false),
            Some('%') | None => {}
            Some(_) => return None,
        }
    }
    Some(found)
}

/// A lone wildcard counts, for the sake of patterns. No rule covers a command that has one.
fn is_number(word: &str) -> bool {
    word.trim_start_matches(['-', '+']).chars().all(|c| c.is_ascii_digit() || c == '.' || c == STATUS)
        || word.chars().eq([STAR])
}

fn is_amount(word: &str) -> bool {
    let is_option =
        word.strip_prefix('-').is_some_and(|rest| rest.chars().all(|c| c.is_ascii_alphabetic() || c == '-'));
    let number = word.strip_suffix(['s', 'm', 'h', 'd']).filter(|number| !number.is_empty()).unwrap_or(word);
    is_option || is_number(number) || matches!(word, "unlimited" | "infinity")
}
