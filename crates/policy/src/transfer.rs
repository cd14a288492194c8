//! The commands with which rsync, git and scp start their other end. Their streams cannot be masked or read, so all that
//! is known of them is here.

use crate::{
    path,
    shell::{
        line,
        word::{self, HOME, STAR},
    },
    survey::{Run, Survey, is_readable},
};

const PROGRAM_DIRECTORIES: [&str; 5] = ["", "/bin/", "/usr/bin/", "/usr/local/bin/", "/opt/homebrew/bin/"];
/// Options of rsync whose value is a further place, and whether it writes there.
const PLACES: [(&str, bool); 8] = [
    ("backup-dir", true),
    ("log-file", true),
    ("partial-dir", true),
    ("temp-dir", true),
    ("compare-dest", false),
    ("copy-dest", false),
    ("files-from", false),
    ("link-dest", true),
];
/// The others that a client sends with their value as a word of its own.
const WITH_A_VALUE: [&str; 1] = ["suffix"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TransferError {
    #[error(
        "An rsync, git or scp server must be the whole command, with at most sudo before it, and with `*` as its only wildcard. Run anything else as a command of its own."
    )]
    NotPlain,
    #[error(
        "With -s, --secluded-args or --daemon, rsync names its paths where no rule can read them. Leave that option out."
    )]
    HiddenPaths,
}

#[derive(Debug, PartialEq)]
pub struct Transfer {
    pub writes: bool,
    /// What it may do, for a person.
    pub words: String,
    pub sudo: bool,
    /// The same command, written so that every login shell reads it alike.
    pub line: String,
    pub(crate) places: Vec<Place>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Place {
    /// As a word.
    pub path: String,
    pub writes: bool,
    /// It may come to any file below that path.
    pub descends: bool,
}

/// None for any other command.
pub fn transfer(text: &str) -> Result<Option<Transfer>, TransferError> {
    if !["rsync", "git", "scp"].iter().any(|name| text.contains(name)) {
        return Ok(None);
    }
    let steps = line::read(text).ok().filter(|_| is_readable(text)).unwrap_or_default();
    let (all, own) = match &steps[..] {
        [step] if !step.redirected => (&step.words[..], without_sudo(&step.words)),
        _ => (&[][..], &[][..]),
    };
    let is_known = |program: &String| PROGRAM_DIRECTORIES.contains(&program.trim_end_matches(word::base_name(program)));
    let Some((program, args)) = own.split_first().filter(|(program, _)| is_known(program) && is_a_server(own)) else {
        let serves = |run: &Run| is_a_server(&run.words);
        let is_hidden = Survey::of(&crate::Command::plain(text), "/").runs.iter().any(serves);
        return if is_hidden { Err(TransferError::NotPlain) } else { Ok(None) };
    };
    let (places, words) = match (word::base_name(program), args) {
        ("rsync", [_, args @ ..]) => rsync(args)?,
        ("scp", _) => scp(args),
        ("git", [service, repository]) => git(service, repository),
        (service, [repository]) => git(service, repository),
        _ => return Err(TransferError::NotPlain),
    };
    let line =
        all.iter().map(|word| portable(word)).collect::<Option<Vec<_>>>().ok_or(TransferError::NotPlain)?.join(" ");
    let writes = places.first().ok_or(TransferError::NotPlain)?.writes;
    Ok(Some(Transfer { writes, words, sudo: own.len() < all.len(), line, places }))
}

fn without_sudo(words: &[String]) -> &[String] {
    match words {
        [sudo, option, _, rest @ ..] if sudo == "sudo" && option == "-u" => rest,
        [sudo, rest @ ..] if sudo == "sudo" => rest,
        _ => words,
    }
}

fn is_a_server(words: &[String]) -> bool {
    let Some((program, args)) = words.split_first() else { return false };
    let is_a_service = |name: &str| matches!(name, "upload-pack" | "receive-pack" | "upload-archive");
    match word::base_name(program) {
        "rsync" => args.first().is_some_and(|first| first == "--server"),
        "scp" => args.iter().any(|arg| arg == "-t" || arg == "-f"),
        "git" => args.first().is_some_and(|first| is_a_service(first)),
        name => name.strip_prefix("git-").is_some_and(is_a_service),
    }
}

fn git(service: &str, repository: &str) -> (Vec<Place>, String) {
    let (writes, shown) = (service.ends_with("receive-pack"), word::show(repository));
    let words = if writes {
        format!("git push: may add, move and delete any branch or tag of {shown}, and runs its hooks")
    } else {
        format!("git fetch: may read all of the repository {shown}")
    };
    // git adds `.git` by itself, and reads `~` also in quotes.
    let names = [repository.to_owned(), format!("{}.git", repository.trim_end_matches('/'))];
    (names.map(|name| Place { path: path::from_request(&name), writes, descends: false }).into(), words)
}

fn scp(args: &[String]) -> (Vec<Place>, String) {
    let end = args.iter().position(|arg| arg == "--" || !arg.starts_with('-')).unwrap_or(args.len());
    let (options, paths) = args.split_at(end);
    let has = |letter| options.iter().any(|option| option.contains(letter));
    let paths: Vec<_> = paths.iter().filter(|path| *path != "--").collect();
    let (writes, descends) = (!has('f'), has('r') || !has('f'));
    let words = format!("scp: {}", reach(&paths, writes, descends));
    (paths.into_iter().map(|path| Place { path: path.clone(), writes, descends }).collect(), words)
}

fn rsync(args: &[String]) -> Result<(Vec<Place>, String), TransferError> {
    let (mut letters, mut long, mut further, mut operands) = (String::new(), Vec::new(), Vec::new(), Vec::new());
    let mut rest = args.iter();
    while let Some(arg) = rest.next() {
        if let Some(option) = arg.strip_prefix("--") {
            let (name, attached) = option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
            let place = PLACES.iter().find(|(known, _)| *known == name);
            let takes_a_value = place.is_some() || WITH_A_VALUE.contains(&name);
            let value = attached.or_else(|| takes_a_value.then(|| rest.next().map(String::as_str)).flatten());
            further.extend(place.zip(value.filter(|value| *value != "-")).map(|((_, writes), value)| (value, *writes)));
            long.push(name);
        } else if let Some(short) = arg.strip_prefix('-') {
            // What follows `e` is what the client can do, and no options.
            letters.extend(short.chars().take_while(|letter| *letter != 'e'));
        } else {
            operands.push(arg);
        }
    }
    if letters.contains('s') || ["daemon", "secluded-args", "protect-args"].iter().any(|name| long.contains(name)) {
        return Err(TransferError::HiddenPaths);
    }
    // It enters its first operand, and a client always gives `.` there.
    let (Some((first, paths)), false) = (operands.split_first(), letters.contains(['T', 'M'])) else {
        return Err(TransferError::NotPlain);
    };
    if *first != "." {
        return Err(TransferError::NotPlain);
    }
    let paths = if paths.is_empty() { std::slice::from_ref(first) } else { paths };
    let writes = !long.contains(&"sender");
    // A receiver writes whichever names it is sent.
    let descends = writes
        || letters.contains(['r', 'd', 'a'])
        || ["files-from", "recursive", "dirs", "archive"].iter().any(|name| long.contains(name));
    let mut places: Vec<_> =
        paths.iter().map(|path| Place { path: path::from_request(path), writes, descends }).collect();
    let mut words = format!("rsync: {}", reach(paths, writes, descends));
    if long.iter().any(|name| name.starts_with("del")) && writes {
        words += ", and DELETES those that the sender lacks";
    }
    if long.iter().any(|name| name.starts_with("remove-s")) && !writes {
        words += ", and DELETES those that it has sent";
        places.extend(paths.iter().map(|path| Place { path: path::from_request(path), writes: true, descends }));
    }
    if letters.contains(['L', 'k', 'K']) {
        words += "; it follows symbolic links, wherever they lead";
    }
    for (value, writes) in further {
        words += &format!("; it also {} {}", if writes { "writes to" } else { "reads" }, word::show(value));
        let beside =
            paths.first().filter(|_| !path::is_rooted(value)).map(|dir| format!("{}/{value}", path::from_request(dir)));
        places.extend(beside.into_iter().chain([value.to_owned()]).map(|path| Place { path, writes, descends: true }));
    }
    Ok((places, words))
}

fn reach(paths: &[&String], writes: bool, descends: bool) -> String {
    let shown = |path: &&String| if path.trim_end_matches('/') == "." { "~".into() } else { word::show(path) };
    let paths = paths.iter().map(shown).collect::<Vec<_>>().join(", ");
    match (writes, descends) {
        (true, _) => format!("may write any files at or below {paths}"),
        (false, true) => format!("may read any files at or below {paths}"),
        (false, false) => format!("may read {paths}"),
    }
}

/// A backslash quotes the next character in sh, csh and fish alike. Their quotation marks differ.
fn portable(word: &str) -> Option<String> {
    let letter = |(at, letter): (usize, char)| match letter {
        HOME if at == 0 => Some("~".into()),
        STAR => Some("*".into()),
        _ if word::is_mark(letter) || letter.is_control() => None,
        // zsh expands a word that starts with `=`.
        _ if (word::is_inert(letter) && (at, letter) != (0, '=')) || !letter.is_ascii() => Some(letter.into()),
        _ => Some(format!("\\{letter}")),
    };
    if word.is_empty() { Some("''".into()) } else { word.char_indices().map(letter).collect() }
}
