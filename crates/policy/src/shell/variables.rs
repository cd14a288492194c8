//! Which variables a line may set without changing what its commands do, and which it may read.

use super::word;

/// A name in capitals may mean something to a shell or a program, unless it is made of these.
#[rustfmt::skip]
const PLAIN_WORDS: &[&str] = &[
    "APP", "CID", "CONF", "CONTAINER", "COUNT", "D", "DIR", "F", "FILE", "FILES", "ID", "LATEST", "LOG", "LOGDIR",
    "LOGFILE", "LOGS", "N", "NS", "P", "PID", "PIDS", "POD", "PORT", "SERVICE", "SINCE", "SVC", "TODAY", "UNIT",
];
/// Those of zsh that have an effect, or hold a number, so that a value is evaluated.
#[rustfmt::skip]
const SPECIAL: &[&str] = &[
    "aliases", "argv", "builtins", "commands", "dirstack", "functions", "galiases", "histchars", "history", "keymaps",
    "modules", "nameddirs", "options", "parameters", "pipestatus", "prompt", "psvar", "saliases", "signals", "status",
    "userdirs", "watch", "widgets",
];

/// Assigning to `PATH`, zsh's `path` or `http_proxy` would change the commands that follow.
pub fn is_free(name: &str) -> bool {
    let is_lower_case = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.bytes().all(|byte| !byte.is_ascii_uppercase())
        && !["path", "proxy"].iter().any(|end| name.ends_with(end))
        && !["dis_", "npm_", "zsh_"].iter().any(|start| name.starts_with(start))
        && !SPECIAL.contains(&name);
    word::is_name(name) && (is_lower_case || name.split('_').all(|part| PLAIN_WORDS.contains(&part)))
}

/// Others may hold a secret, or belong to the script that the gateway runs a command in.
pub fn is_readable(name: &str) -> bool {
    #[rustfmt::skip]
    const USUAL: &[&str] = &[
        "BASH_VERSION", "EDITOR", "EUID", "HOSTNAME", "JAVA_HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "LOGNAME",
        "NODE_ENV", "PATH", "PWD", "PYTHONPATH", "SHELL", "TERM", "TMPDIR", "TZ", "UID", "USER", "VIRTUAL_ENV",
        "GOPATH", "GOROOT", "KUBECONFIG", "OSTYPE", "RAILS_ENV", "SSH_CLIENT", "SSH_CONNECTION", "XDG_RUNTIME_DIR",
    ];
    is_free(name) || USUAL.contains(&name)
}

/// Whether this assignment before a command changes only how it prints.
pub fn only_formats(assignment: &str) -> bool {
    let is_made_of = |value: &str, more: &str| value.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c));
    match assignment.split_once('=') {
        Some(("LANG" | "LC_ALL" | "LC_TIME" | "LC_COLLATE", value)) => {
            matches!(value, "C" | "POSIX" | "C.UTF-8" | "en_US.UTF-8")
        }
        Some(("TZ", zone)) => !zone.starts_with('/') && is_made_of(zone, "_/+-"),
        Some(("COLUMNS" | "NO_COLOR" | "SYSTEMD_COLORS", number)) => number.parse::<u16>().is_ok(),
        Some(("PAGER" | "GIT_PAGER" | "SYSTEMD_PAGER", pager)) => matches!(pager, "" | "cat"),
        _ => false,
    }
}
