//! Programs that run other commands, and where those stand among their arguments.

use super::shell::word::{self, base_name, short_options};

/// What a command runs in turn.
#[derive(Debug, Default)]
pub struct Inner<'a> {
    pub commands: Vec<&'a [String]>,
    /// Shell text among its arguments.
    pub script: Option<String>,
    /// It reads shell text from standard input.
    pub runs_input: bool,
    /// It changes to this directory first.
    pub directory: Option<&'a str>,
    /// How many of the last words belong to what it runs.
    pub handed_on: usize,
}

struct Wrapper {
    names: &'static [&'static str],
    /// The short and the long options that take a value.
    short: &'static str,
    long: &'static [&'static str],
    /// The operands that come before the command.
    operands: usize,
}

const fn wrapper(
    names: &'static [&'static str],
    short: &'static str,
    long: &'static [&'static str],
    operands: usize,
) -> Wrapper {
    Wrapper { names, short, long, operands }
}

#[rustfmt::skip]
const WRAPPERS: &[Wrapper] = &[
    wrapper(&["sudo", "sudo-rs"], "ugCDhpRrtTU", &[
        "user", "group", "close-from", "chdir", "host", "prompt", "chroot", "role", "type", "command-timeout",
        "other-user",
    ], 0),
    wrapper(&["doas"], "uCa", &[], 0),
    wrapper(&["pkexec", "run0"], "ugD", &["user", "group", "chdir", "setenv", "unit", "property"], 0),
    wrapper(&["runuser", "su"], "ugGsw", &["user", "group", "supp-group", "shell"], 0),
    wrapper(&["gosu", "su-exec", "chroot", "setarch", "taskset", "chrt", "faketime", "sg"], "", &["userspec"], 1),
    wrapper(&["env"], "uCa", &["unset", "chdir", "argv0"], 0),
    wrapper(&["timeout"], "sk", &["signal", "kill-after"], 1),
    wrapper(&["nice"], "n", &["adjustment"], 0),
    wrapper(&["ionice"], "cn", &["class", "classdata"], 0),
    wrapper(&["stdbuf"], "ioe", &["input", "output", "error"], 0),
    wrapper(&["time"], "fo", &["format", "output"], 0),
    wrapper(&["exec"], "a", &[], 0),
    wrapper(&["xargs"], "adEILnPs", &[
        "arg-file", "delimiter", "max-args", "max-procs", "max-chars", "process-slot-var",
    ], 0),
    wrapper(&["parallel"], "jnNSIa", &["jobs", "max-args", "sshlogin"], 0),
    wrapper(&["watch"], "nq", &["interval", "equexit"], 0),
    wrapper(&["flock"], "wE", &["timeout", "wait", "conflict-exit-code"], 1),
    wrapper(&["nsenter"], "tSG", &["target", "setuid", "setgid"], 0),
    wrapper(&["unshare"], "RwSG", &["root", "wd", "setuid", "setgid", "map-user", "map-group", "propagation"], 0),
    wrapper(&["setpriv"], "", &["reuid", "regid", "groups", "inh-caps", "bounding-set"], 0),
    wrapper(&["strace", "ltrace"], "abeEIoOpPsSuX", &["output", "trace", "user"], 0),
    wrapper(&["systemd-run"], "puEHM", &["property", "unit", "setenv", "uid", "gid", "description", "slice"], 0),
    wrapper(&["sshpass"], "pfdP", &[], 0),
    wrapper(&["ssh"], SSH_VALUE_OPTIONS, &[], 1),
    wrapper(&["script"], "BEIOTmo", &[], 1),
    wrapper(&[
        "nohup", "setsid", "command", "builtin", "busybox", "toybox", "coproc", "chronic", "unbuffer", "fakeroot",
        "eatmydata", "prlimit", "numactl", "valgrind", "proxychains", "torsocks", "autossh",
        // The grammar leaves these as words after `time` or `coproc`.
        "!", "{", "if", "then", "else", "do", "while", "until",
    ], "", &[], 0),
];

const CONTAINER_EXEC: Wrapper = wrapper(&[], "euw", &["env", "env-file", "user", "workdir", "index"], 1);

pub const SSH_VALUE_OPTIONS: &str = "BbcDEeFIiJLlmOoPpQRSWw";

pub fn is_shell(name: &str) -> bool {
    matches!(name, "sh" | "bash" | "dash" | "ash" | "zsh" | "ksh" | "mksh" | "rbash" | "fish" | "csh" | "tcsh")
}

pub fn is_interpreter(name: &str) -> bool {
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    matches!(
        name,
        "python"
            | "platform-python"
            | "pypy"
            | "perl"
            | "ruby"
            | "node"
            | "nodejs"
            | "php"
            | "lua"
            | "deno"
            | "bun"
            | "tclsh"
    )
}

pub fn is_wrapper(name: &str) -> bool {
    WRAPPERS.iter().any(|wrapper| wrapper.names.contains(&name))
}

/// Whether the program runs things as another account.
pub fn elevates(name: &str) -> bool {
    matches!(name, "sudo" | "sudo-rs" | "sudoedit" | "su" | "doas" | "pkexec" | "run0" | "runuser")
}

pub fn unwrap(words: &[String]) -> Inner<'_> {
    let Some((program, args)) = words.split_first() else { return Inner::default() };
    let name = base_name(program);
    let after = |word: &str| args.iter().position(|arg| arg == word).and_then(|at| args.get(at + 1..));
    match name {
        _ if is_shell(name) => shell(args),
        "eval" => script(args.join(" "), args.len()),
        "trap" => script(args.iter().find(|arg| *arg != "--").cloned().unwrap_or_default(), args.len()),
        "at" | "batch" => Inner { runs_input: true, ..Inner::default() },
        "." | "source" => Inner { runs_input: args.iter().any(|arg| arg == "/dev/stdin"), ..Inner::default() },
        "find" => Inner { commands: find_actions(args), ..Inner::default() },
        "command" if args.first().is_some_and(|arg| short_options(arg).contains(['v', 'V'])) => Inner::default(),
        "kubectl" | "oc" => after("--").map(command).unwrap_or_default(),
        "ip" => after("exec").and_then(|rest| rest.get(1..)).map(command).unwrap_or_default(),
        "docker" | "podman" | "docker-compose" => {
            after("exec").map(|args| CONTAINER_EXEC.inner(name, args)).unwrap_or_default()
        }
        _ => {
            let wrapper = WRAPPERS.iter().find(|wrapper| wrapper.names.contains(&name));
            wrapper.map(|wrapper| wrapper.inner(name, args)).unwrap_or_default()
        }
    }
}

impl Wrapper {
    fn inner<'a>(&self, name: &str, args: &'a [String]) -> Inner<'a> {
        let script_option = match name {
            "su" | "runuser" | "flock" | "script" | "sg" => Some(('c', "command")),
            "env" => Some(('S', "split-string")),
            _ => None,
        };
        // Without `-u`, their first operand is the account.
        let names_account = name == "su" || (name == "runuser" && !args.iter().any(|arg| arg.starts_with("-u")));
        let mut operands = self.operands + usize::from(names_account);
        let mut directory = None;
        let mut rest = args;
        while let Some((arg, mut tail)) = rest.split_first() {
            if arg.starts_with('-') {
                let (letter, long, attached) = self.option(arg, script_option);
                let mut value = attached;
                if attached == Some("") {
                    value = tail.first().map(String::as_str);
                    tail = tail.get(1..).unwrap_or_default();
                }
                if script_option.is_some_and(|(short, name)| letter == Some(short) || long == name) {
                    let words = value.into_iter().chain(tail.iter().filter(|_| name == "env").map(String::as_str));
                    return script(words.collect::<Vec<_>>().join(" "), rest.len());
                }
                if long == "chdir" || matches!((name, letter), ("env", Some('C')) | ("sudo", Some('D'))) {
                    directory = value;
                }
            } else if operands > 0 {
                operands -= 1;
            } else if !word::is_assignment(arg) {
                break;
            }
            rest = tail;
        }
        match name {
            _ if rest.is_empty() => Inner { runs_input: starts_shell(name, args), ..Inner::default() },
            "ssh" | "watch" | "parallel" => script(rest.join(" "), rest.len()),
            _ => Inner { directory, ..command(rest) },
        }
    }

    /// The letter or long name of an option that takes a value, and the value: empty if it is the next word.
    fn option<'a>(&self, arg: &'a str, script: Option<(char, &str)>) -> (Option<char>, &'a str, Option<&'a str>) {
        if let Some(long) = arg.strip_prefix("--") {
            let takes_value = self.long.contains(&long) || script.is_some_and(|(_, name)| name == long);
            return match long.split_once('=') {
                Some((long, value)) => (None, long, Some(value).filter(|value| !value.is_empty())),
                None => (None, long, takes_value.then_some("")),
            };
        }
        let found = arg.char_indices().find(|&(_, c)| self.short.contains(c) || script.is_some_and(|(s, _)| s == c));
        (found.map(|(_, letter)| letter), "", found.and_then(|(at, _)| arg.get(at + 1..)))
    }
}

/// Whether a wrapper that was given no command starts a shell.
fn starts_shell(name: &str, args: &[String]) -> bool {
    matches!(name, "su" | "runuser" | "ssh" | "chroot" | "nsenter" | "unshare")
        || (elevates(name) && args.iter().any(|arg| matches!(arg.as_str(), "-s" | "-i" | "--shell" | "--login")))
}

fn shell(args: &[String]) -> Inner<'_> {
    let (mut has_text, mut reads_input) = (false, false);
    let mut rest = args.iter();
    while let Some(arg) = rest.next() {
        if !arg.starts_with(['-', '+']) {
            if has_text {
                return Inner { handed_on: usize::from(rest.len() == 0), ..script(arg.clone(), 0) };
            }
            return Inner { runs_input: reads_input || arg == "/dev/stdin", ..Inner::default() };
        }
        has_text |= short_options(arg).contains('c');
        reads_input |= short_options(arg).contains('s');
        if (!arg.starts_with("--") && arg.ends_with(['o', 'O'])) || arg == "--rcfile" || arg == "--init-file" {
            rest.next();
        }
    }
    Inner { runs_input: !has_text, ..Inner::default() }
}

fn find_actions(args: &[String]) -> Vec<&[String]> {
    let is_action = |arg: &String| matches!(arg.as_str(), "-exec" | "-execdir" | "-ok" | "-okdir");
    let pieces = args.split(|arg| arg == ";" || arg == "+");
    pieces.filter_map(|piece| piece.get(piece.iter().position(is_action)? + 1..)).collect()
}

fn command(words: &[String]) -> Inner<'_> {
    Inner { commands: vec![words], handed_on: words.len(), ..Inner::default() }
}

fn script<'a>(text: String, handed_on: usize) -> Inner<'a> {
    Inner { script: Some(text), handed_on, ..Inner::default() }
}
