//! Reading what Ansible sends. Its commands only start a Python file, and the task is in that file.
//!
//! This is for rules to meet what a playbook says. A client that forges a module can hide as much as any script can.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use sshledger_events::Task;

use crate::{path, quote, shell::word::base_name, survey::Survey, transfer::Place, wrappers};

const ARGUMENTS: &str = "'{\"ANSIBLE_MODULE_ARGS\"";

fn compiled(pattern: &str) -> Option<Regex> {
    Regex::new(pattern).ok()
}

static BECOME: LazyLock<Option<Regex>> = LazyLock::new(|| compiled(r"echo (BECOME-SUCCESS-[a-z]{32}) ;"));
static MODULE: LazyLock<Option<Regex>> = LazyLock::new(|| compiled(r"(?:module_fqn|mod_name)='([\w.]{1,200})'"));
static CLEAN_UP: LazyLock<Option<Regex>> = LazyLock::new(|| {
    compiled(r"^/bin/sh -c 'rm -f -r (/\.?[\w@-][\w.@-]*)*/ansible-tmp-[0-9][0-9.-]*/ > /dev/null 2>&1 && sleep 0'$")
});

static PIPED: LazyLock<Option<Regex>> = LazyLock::new(|| compiled(r"^dd (if|of)=(.+) bs=65536( count=0)?$"));

/// Ansible asks for a terminal with these, and types nothing on it.
pub fn is_command(text: &str) -> bool {
    text.ends_with(" && sleep 0'") || become_marker(text).is_some()
}

/// The line that Ansible waits for, for a few seconds only, before it sends a module.
pub fn become_marker(text: &str) -> Option<&str> {
    Some(BECOME.as_ref()?.captures(text)?.get(1)?.as_str())
}

/// It removes the directory that Ansible made for one task.
pub(crate) fn is_clean_up(text: &str) -> bool {
    CLEAN_UP.as_ref().is_some_and(|form| form.is_match(text))
}

/// None if `file` is no module of Ansible's.
pub fn task(file: &str) -> Option<Task> {
    let json = python_string(file.get(file.rfind(ARGUMENTS)? + 1..)?);
    let arguments = serde_json::from_str::<Value>(&json).ok()?.get_mut("ANSIBLE_MODULE_ARGS")?.take();
    let module = MODULE.as_ref()?.captures_iter(file).last()?.get(1)?.as_str().rsplit('.').next()?;
    Some(Task { equivalent: equivalent(module, &arguments), module: module.into() })
}

/// A file that the `script` action may run. None unless it is for a shell.
pub fn script(file: &str) -> Option<Task> {
    let first_line = file.strip_prefix("#!").and_then(|rest| rest.lines().next());
    let is_for_a_shell =
        first_line.is_none_or(|line| line.split_whitespace().any(|word| wrappers::is_shell(base_name(word))));
    (is_for_a_shell && !file.contains('\0')).then(|| Task { module: "script".into(), equivalent: file.into() })
}

/// The files that a task other than a command reads or writes. `survey` is that of its equivalent.
pub(crate) fn places(task: &Task, survey: &Survey) -> Vec<Place> {
    let mut places = Vec::new();
    for run in survey.runs.iter().filter(|_| !matches!(&*task.module, "command" | "expect" | "script")) {
        if matches!(run.name(), "tee" | "touch" | "mkdir" | "rm" | "cat") {
            let descends = run.name() == "rm" || matches!(&*task.module, "unarchive" | "git");
            places.extend(run.paths.iter().map(|path| Place {
                path: path.clone(),
                writes: run.name() != "cat",
                descends,
            }));
        }
    }
    places
}

/// Where SFTP and scp were refused, Ansible tries `dd`.
pub(crate) fn piped_file(text: &str, home: &str) -> Option<Place> {
    let found = PIPED.as_ref()?.captures(text)?;
    let path = path::resolve(&path::from_request(found.get(2)?.as_str().trim_matches('\'')), home, home);
    Some(Place { path, writes: found.get(1)?.as_str() == "of", descends: false })
}

/// Up to its closing quote. It holds JSON in ASCII, so only quotes and backslashes are escaped.
fn python_string(text: &str) -> String {
    let (mut letters, mut plain) = (text.chars(), String::new());
    while let Some(letter) = letters.next().filter(|letter| *letter != '\'') {
        plain.extend(if letter == '\\' { letters.next() } else { Some(letter) });
    }
    plain
}

fn equivalent(module: &str, arguments: &Value) -> String {
    let text = |names: &[&str]| names.iter().find_map(|name| arguments[name].as_str().filter(|text| !text.is_empty()));
    let words = |names: &[&str]| {
        let value = names.iter().map(|name| &arguments[name]).find(|value| !value.is_null())?;
        let items =
            value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str);
        let word =
            |item: &str| item.strip_prefix("~/").map_or_else(|| quote(item), |rest| format!("~/{}", quote(rest)));
        Some(items.map(word).collect::<Vec<_>>().join(" "))
    };
    let with = |program: &str, names: &[&str]| words(names).map(|words| format!("{program} {words}"));
    let (state, path) = (text(&["state"]).unwrap_or_default(), &["dest", "path", "destfile", "name"]);
    let is_absent = matches!(state, "absent" | "removed");
    let line = match module {
        "command" | "expect" => {
            let command = text(&["_raw_params", "cmd", "command"]).map(str::to_owned).or(words(&["argv"]));
            let input = with("<<<", &["stdin"]).map(|input| format!(" {input}")).unwrap_or_default();
            let directory = with("cd", &["chdir"]).map(|cd| format!("{cd} && ")).unwrap_or_default();
            command.map(|command| format!("{directory}{}{input}", command.trim_end()))
        }
        "file" if is_absent => with("rm -rf", path),
        "file" if state == "touch" => with("touch", path),
        "file" if state == "directory" => with("mkdir -p", path),
        "file" | "copy" | "lineinfile" | "blockinfile" | "replace" | "ini_file" | "assemble" | "get_url"
        | "unarchive" | "git" => with("tee", path),
        "slurp" => with("cat", &["src", "path"]),
        "stat" | "find" => with(module, &["path", "paths"]),
        "service" | "systemd" | "systemd_service" | "sysvinit" => {
            let verbs = [("started", "start"), ("stopped", "stop"), ("restarted", "restart"), ("reloaded", "reload")];
            let switched = arguments["enabled"].as_bool().map(|enabled| if enabled { "enable" } else { "disable" });
            let verbs = verbs.into_iter().filter(|(done, _)| *done == state).map(|(_, verb)| verb).chain(switched);
            let lines = verbs.filter_map(|verb| with(&format!("systemctl {verb}"), &["name", "service", "unit"]));
            Some(lines.collect::<Vec<_>>().join("; "))
        }
        "apt" | "dnf" | "dnf5" | "yum" | "pip" => {
            let programs: &[&str] = if module == "apt" { &["apt-get", "apt"] } else { &[module.trim_end_matches('5')] };
            let verb = if !is_absent {
                "install"
            } else if module == "pip" {
                "uninstall"
            } else {
                "remove"
            };
            let lines =
                programs.iter().filter_map(|program| with(&format!("{program} {verb}"), &["name", "pkg", "package"]));
            Some(lines.collect::<Vec<_>>().join(" || "))
        }
        "user" | "group" => with(&format!("{module}{}", if is_absent { "del" } else { "add" }), &["name", "user"]),
        "authorized_key" => with("ssh-copy-id", &["user"]),
        "cron" => Some(if is_absent { "crontab -r" } else { "crontab -" }.into()),
        "filesystem" => with("mkfs", &["dev", "device"]),
        "parted" => with("parted", &["device"]),
        _ => with(&quote(module), path),
    };
    line.unwrap_or_default()
}
