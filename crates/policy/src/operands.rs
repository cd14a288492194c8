//! Which arguments of a program may be paths, and which of them it writes to.

use super::{
    path,
    shell::word::{HOME, STAR, WILD, base_name, is_literal, short_options},
};

/// Every argument that is not sure to be text, and the paths inside ones such as `if=/x`, `-f/x` or `/x:/y`.
pub fn possible_paths<'a>(program: &str, args: &'a [String]) -> impl Iterator<Item = &'a str> {
    let args = if matches!(program, "echo" | "printf" | ":") { &[] } else { args };
    let (expression, copies) = (expression_index(program, args), matches!(program, "rsync" | "tar"));
    let is_text = move |at: usize, arg: &str| {
        let is_excluded = arg.starts_with("--exclude=")
            || arg.starts_with("--exclude-dir=")
            || (copies && is_literal(arg) && args.get(at.wrapping_sub(1)).is_some_and(|option| option == "--exclude"));
        Some(at) == expression || (is_excluded && !path::climbs(arg))
    };
    args.iter().enumerate().filter(move |(at, arg)| !is_text(*at, arg)).flat_map(|(_, arg)| pieces(arg))
}

fn pieces(arg: &str) -> impl Iterator<Item = &str> {
    let is_url =
        arg.contains("://") && !arg.contains("file://") && !arg.starts_with(['/', '.', HOME]) && !path::climbs(arg);
    let attached = short_options(arg).trim_start_matches(|c: char| c.is_ascii_alphabetic());
    let whole = if attached.starts_with(['/', '.', HOME]) { attached } else { arg };
    let parts = arg.split(['=', ':', '@', ',']).filter(move |part| part.len() < arg.len());
    parts.chain([whole]).filter(move |piece| !is_url && !piece.is_empty())
}

/// The directories that a program changes to before it reads its other arguments.
pub fn entered<'a>(program: &str, args: &'a [String]) -> impl Iterator<Item = &'a String> {
    let args = if matches!(program, "git" | "make" | "tar") { args } else { &[] };
    args.iter().zip(args.iter().skip(1)).filter(|(option, _)| *option == "-C").map(|(_, directory)| directory)
}

/// The search pattern or program text of `grep` and its like, where the first operand is sure to be that. A glob is
/// not, since all but its first match become files.
fn expression_index(program: &str, args: &[String]) -> Option<usize> {
    // The options that take no value, and leave the first operand what it is.
    let letters = match program {
        "grep" | "egrep" | "fgrep" | "zgrep" => "EFGPivwxclLoqsbHhnaIrRzZ",
        "rg" => "iSsvwxFPUcloqnNHIau",
        "sed" => "nErisz",
        "jq" | "yq" => "rcesSnRjaCM",
        "pgrep" => "acfilnovx",
        "awk" | "gawk" | "mawk" => "",
        _ => return None,
    };
    let is_neutral = |arg: &String| {
        let is_short = !short_options(arg).is_empty() && short_options(arg).chars().all(|c| letters.contains(c));
        let has_count =
            short_options(arg).strip_prefix(['A', 'B', 'C', 'm']).is_some_and(|count| count.parse::<u32>().is_ok());
        is_short
            || has_count
            || matches!(arg.split_once('='), Some(("--include" | "--exclude" | "--exclude-dir" | "--color", _)))
    };
    let first = args.iter().position(|arg| !is_neutral(arg))?;
    // An option further on, or a file that a glob brings up, can give the expression, and make a file of the first operand.
    let is_settled = args.iter().skip(first).all(|arg| !arg.starts_with(['-', STAR, WILD]) || is_neutral(arg));
    args.get(first).filter(|operand| is_settled && is_literal(operand)).map(|_| first)
}

/// The arguments that a program changes, creates or removes.
pub fn written(program: &str, args: &[String]) -> Vec<String> {
    let operands = || args.iter().filter(|arg| !arg.starts_with('-')).cloned();
    let has = |letters: &str, long: &str| {
        args.iter().any(|arg| short_options(arg).contains(|c| letters.contains(c)) || arg.starts_with(long))
    };
    match program {
        "tee" | "sponge" | "rm" | "unlink" | "shred" | "truncate" | "touch" | "chmod" | "chown" | "chgrp"
        | "chattr" | "setfacl" | "patch" | "ed" | "ex" | "vi" | "vim" | "nvim" | "nano" | "emacs" | "sudoedit"
        | "dos2unix" | "gzip" => operands().collect(),
        "sed" | "perl" | "ruby" | "awk" | "gawk" | "yq" if has("i", "--in") => {
            possible_paths(program, args).map(str::to_owned).collect()
        }
        "cp" | "install" | "ln" | "rsync" | "scp" => destinations(program, args),
        "mv" => operands().chain(destinations(program, args)).collect(),
        "dd" => args.iter().filter_map(|arg| arg.strip_prefix("of=")).map(path::from_request).collect(),
        "curl" | "sort" | "gpg" => values(args, 'o', "--output"),
        "wget" => [values(args, 'O', "--output-document"), values(args, 'P', "--directory-prefix")].concat(),
        "tar" if has("x", "--extract") || args.first().is_some_and(|arg| arg.starts_with('x')) => {
            values(args, 'C', "--directory")
        }
        "unzip" => values(args, 'd', "--directory"),
        "ssh-keygen" if !has("lyeBFLQ", "--help") => values(args, 'f', "--file"),
        "find" if args.iter().any(|arg| arg == "-delete") => {
            args.iter().take_while(|arg| !arg.starts_with('-')).cloned().collect()
        }
        _ => Vec::new(),
    }
}

/// The destination of a copy, and each source's name inside it in case it is a directory.
fn destinations(program: &str, args: &[String]) -> Vec<String> {
    const MAX_DESTINATION: usize = 256;
    let mut sources: Vec<&String> = args.iter().filter(|arg| !arg.starts_with('-')).collect();
    let named = values(args, 't', "--target-directory").pop().filter(|_| !matches!(program, "rsync" | "scp"));
    let Some(target) = named.or_else(|| sources.pop().cloned()) else { return Vec::new() };
    let target = target.split_once(':').map_or(&*target, |(_, remote)| remote);
    let inside = sources.iter().filter(|_| target.len() <= MAX_DESTINATION);
    inside.map(|source| format!("{target}/{}", base_name(source))).chain([target.to_owned()]).collect()
}

/// The values of an option in its forms `-o x`, `-ox`, `--output x` and `--output=x`.
fn values(args: &[String], short: char, long: &str) -> Vec<String> {
    let value = |(at, arg): (usize, &String)| {
        let attached = match arg.strip_prefix(long) {
            Some(rest) => rest.strip_prefix('=').unwrap_or(rest),
            None => short_options(arg).split_once(short)?.1,
        };
        if attached.is_empty() { args.get(at + 1).cloned() } else { Some(attached.to_owned()) }
    };
    args.iter().enumerate().filter_map(value).collect()
}
