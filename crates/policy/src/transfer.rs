//! The commands with which rsync, git and scp start their other end. Their streams cannot be masked or read, so all that
//! is known of them is here.

use crate::{
    decision::excerpt,
    path,
    shell::{
        line,
        word::{self, HOME, STAR},
    },
    survey::{Run, Survey, is_readable},
};

const PROGRAM_DIRECTORIES: [&str; 5] = ["", "/bin/", "/usr/bin/", "/usr/local/bin/", "/opt/homebrew/bin/"];
/// What rsync does at a place that an option names.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Reads,
    Writes,
    /// A hard link lets it change the file too.
    Links,
}

/// Options of rsync whose value is a further place, and whether a relative one is seen from the destination.
const PLACES: [(&str, Use, bool); 8] = [
    ("backup-dir", Use::Writes, true),
    ("log-file", Use::Writes, false),
    ("partial-dir", Use::Writes, true),
    ("temp-dir", Use::Writes, true),
    ("compare-dest", Use::Reads, true),
    ("copy-dest", Use::Reads, true),
    ("files-from", Use::Reads, false),
    ("link-dest", Use::Links, true),
];
// The other options that a client sends. An unknown one could take the next word as its value, and so shift the rest.
const WITH_A_VALUE: &str = "block-size bwlimit checksum-choice checksum-seed chmod compress-choice compress-level \
    compress-threads debug groupmap iconv info log-file-format log-format max-alloc max-delete max-size min-size \
    modify-window only-write-batch out-format skip-compress stop-at suffix timeout usermap";
const FLAGS: &str = "append archive copy-devices copy-unsafe-links delay-updates delete delete-after delete-before \
    delete-delay delete-during delete-excluded delete-missing-args devices dirs existing fake-super force from0 fsync \
    ignore-errors ignore-existing ignore-missing-args ignore-non-existing inplace list-only mkpath munge-links \
    new-compress no-W no-i-r no-implied-dirs no-munge-links no-r no-relative no-specials numeric-ids old-compress \
    open-noatime partial preallocate recursive relative remove-sent-files remove-source-files safe-links size-only \
    specials stats super use-qsort write-devices";
const LETTERS: &str = "0ACDEHIJKLNORSUWXabcdgiklmnopqrtuvxyz";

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
    #[error("The gateway cannot tell where `{0}` would lead rsync, git or scp. Leave it out, or give a plain path.")]
    Unclear(String),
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
        ("scp", _) => scp(args)?,
        ("git", [service, repository]) => git(service, repository)?,
        (service, [repository]) => git(service, repository)?,
        _ => return Err(TransferError::NotPlain),
    };
    // A wildcard at the start of a word could expand to a name that reads as an option.
    let written =
        |word: &String| Some(format!("{}{}", if word.starts_with(STAR) { "./" } else { "" }, portable(word)?));
    let line = all.iter().map(written).collect::<Option<Vec<_>>>().ok_or(TransferError::NotPlain)?.join(" ");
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

fn unclear(word: &str) -> TransferError {
    TransferError::Unclear(excerpt(&word::show(word)))
}

fn git(service: &str, repository: &str) -> Result<(Vec<Place>, String), TransferError> {
    // git reads `~name` as the home of that account.
    if repository.starts_with('-') || path::from_request(repository).starts_with('~') {
        return Err(unclear(repository));
    }
    let (writes, shown) = (service.ends_with("receive-pack"), word::show(repository));
    let words = if writes {
        format!("git push: may add, move and delete any branch or tag of {shown}, and runs its hooks")
    } else {
        format!("git fetch: may read all of the repository {shown}")
    };
    // git adds `.git` by itself, and reads `~` also in quotes.
    let names = [repository.to_owned(), format!("{}.git", repository.trim_end_matches('/'))];
    Ok((names.map(|name| Place { path: path::from_request(&name), writes, descends: true }).into(), words))
}

fn scp(args: &[String]) -> Result<(Vec<Place>, String), TransferError> {
    let end = args.iter().position(|arg| arg == "--" || !arg.starts_with('-')).unwrap_or(args.len());
    let (options, paths) = args.split_at(end);
    let has = |letter| options.iter().any(|option| option.contains(letter));
    let is_plain =
        |option: &&String| option.len() > 1 && option.chars().skip(1).all(|letter| "dfpqrtv".contains(letter));
    let (paths, are_operands) =
        paths.split_first().filter(|(first, _)| *first == "--").map_or((paths, false), |(_, rest)| (rest, true));
    let late = paths.iter().find(|path| !are_operands && path.starts_with('-'));
    if let Some(option) = options.iter().find(|option| !is_plain(option)).or(late) {
        return Err(unclear(option));
    } else if has('t') == has('f') {
        return Err(TransferError::NotPlain);
    }
    let paths: Vec<_> = paths.iter().collect();
    let (writes, descends) = (!has('f'), has('r') || !has('f'));
    let words = format!("scp: {}", reach(&paths, writes, descends));
    Ok((paths.into_iter().map(|path| Place { path: path.clone(), writes, descends }).collect(), words))
}

fn rsync(args: &[String]) -> Result<(Vec<Place>, String), TransferError> {
    let (mut letters, mut long, mut further, mut operands) = (String::new(), Vec::new(), Vec::new(), Vec::new());
    let (writes, args) =
        args.split_first().filter(|(first, _)| *first == "--sender").map_or((true, args), |(_, rest)| (false, rest));
    let (mut rest, is_among) = (args.iter(), |names: &str, name: &str| names.split(' ').any(|known| known == name));
    while let Some(arg) = rest.next() {
        if let Some(option) = arg.strip_prefix("--") {
            let (name, attached) = option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
            let place = PLACES.iter().find(|(known, ..)| *known == name);
            if place.is_some() || is_among(WITH_A_VALUE, name) {
                let value = attached.or_else(|| rest.next().map(String::as_str)).ok_or_else(|| unclear(arg))?;
                // Each directory has a partial directory of its own.
                if !word::is_literal(value.trim_start_matches(HOME)) && attached.is_none()
                    || name == "partial-dir" && path::climbs(value)
                {
                    return Err(unclear(value));
                }
                further.extend(place.filter(|_| value != "-").map(|(_, used, is_beside)| (value, *used, *is_beside)));
            } else if is_among("daemon secluded-args protect-args", name) {
                return Err(TransferError::HiddenPaths);
            } else if !is_among(FLAGS, option) {
                return Err(unclear(arg));
            }
            long.push(name);
        } else if let Some(short) = arg.strip_prefix('-') {
            // The rest of the word is the value of one of these.
            let (own, value) = short.split_once(['e', 'B', '@']).unwrap_or((short, "none"));
            if own.contains('s') {
                return Err(TransferError::HiddenPaths);
            } else if value.is_empty() || !own.chars().all(|letter| LETTERS.contains(letter)) {
                return Err(unclear(arg));
            }
            letters += own;
        } else {
            operands.push(arg);
        }
    }
    // It enters its first operand, and a client always gives `.` there.
    let (first, paths) = operands.split_first().filter(|(first, _)| **first == ".").ok_or(TransferError::NotPlain)?;
    let paths = if paths.is_empty() { std::slice::from_ref(first) } else { paths };

    // A receiver writes whichever names it is sent.
    let descends = writes
        || letters.contains(['r', 'd', 'a'])
        || ["files-from", "recursive", "dirs", "archive"].iter().any(|name| long.contains(name));
    let mut places: Vec<_> =
        paths.iter().map(|path| Place { path: path::from_request(path), writes, descends }).collect();
    let manner = if letters.contains('n') { ", as a dry run" } else { "" };
    let mut words = format!("rsync{manner}: {}", reach(paths, writes, descends));
    if long.iter().any(|name| name.starts_with("del")) && writes {
        words += ", and DELETES those that the sender lacks";
    }
    if long.iter().any(|name| name.starts_with("remove-s")) && !writes {
        words += ", and DELETES those that it has sent";
        places.extend(paths.iter().map(|path| Place { path: path::from_request(path), writes: true, descends }));
    }
    if letters.contains(['L', 'k', 'K']) || long.contains(&"copy-unsafe-links") {
        words += "; it follows symbolic links, wherever they lead";
    }
    for (value, used, is_beside) in further {
        let verb = match used {
            Use::Reads => "reads",
            Use::Writes => "writes to",
            Use::Links => "makes hard links to files in",
        };
        words += &format!("; it also {verb} {}", word::show(value));
        let seen_from = match paths.first().filter(|_| is_beside && !path::is_rooted(value)) {
            Some(dir) if dir.ends_with('/') || *dir == "." => vec![path::from_request(dir) + "/"],
            // The destination may be a file.
            Some(file) => vec![path::from_request(file) + "/", path::from_request(file) + "/../"],
            None => vec![String::new()],
        };
        places.extend(seen_from.into_iter().map(|dir| Place {
            path: dir + value,
            writes: used != Use::Reads,
            descends: true,
        }));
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
