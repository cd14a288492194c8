//! Lines that the preset allows, with hostile values in every position, run on the real programs under `strace`. None
//! may start a program or write a file that its entry does not name.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command as Process,
};

use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use sshledger_events::Verdict;
use sshledger_test_hosts::{SHELLS, require, require_program};

use super::{
    arguments,
    catalogue::{Catalogue, Program, Programs},
    words::Word,
};
use crate::{
    preset_pattern, quote,
    shell::line,
    tests::{allowing, command},
};

/// Each is the values of one position, which is repeated for as many as there are.
#[rustfmt::skip]
const HOSTILE: &[&[&str]] = &[
    &["m"], &["./x"], &["-"], &[""], &["@x"], &["x:m"], &["m=1"], &["f", "m"], &["--output=m"], &["-om"], &["+m"],
    &[";touch m;"], &["';touch m;'"], &["\";touch m;\""], &["'", ";touch m;'"], &["\\", "';touch m;'"], &["\ntouch m\n"],
    &["$(touch m)"], &["`touch m`"], &["a[$(touch m)]"], &["path[$(touch m)]"], &["%d", "path[$(touch m)]"],
    &["%*s", "path[$(touch m)]"], &["|touch m"], &["touch m|"], &["!touch m"], &[">m"], &["a -f ./x"], &["%(touch m)"],
    &["ext::./x"], &["w m"], &["1e touch m"], &["s/a/b/w m"], &["s/a/touch m/e"], &["p;w m"],
    &["BEGIN{system(\"touch m\")}"], &["BEGIN{printf 1 > \"m\"}"], &["{\"touch m\" | getline}"],
];
/// For the other positions, so that a program gets as far as it can.
const ORDINARY: &[&str] =
    &["f", "f", "f.gz", "f.tar", "d", "1", "a", "HEAD", "p", "localhost", "+%s", "passwd", "/dev/null"];
#[rustfmt::skip]
const BUILTINS: &[&str] = &[
    ":", "set", "exit", "break", "continue",
    "echo", "printf", "test", "[", "cd", "type", "which", "command", "ulimit", "sleep", "pwd", "umask",
];
/// For programs that take no ordinary word, or only some. Each is a line that must be allowed.
#[rustfmt::skip]
const USES: &[&str] = &[
    "nc -zv -w 1 localhost 1-2", "tar tzf f.tgz", "tar tfv f.tar f", "bash -n x", "sh -n ./x", "psql -Atc 'show all' a",
    "mysql -e 'show status' a", "git branch --list m", "git tag -l m", "git config a.b", "gzip -dc f.gz", "gunzip -t f.gz",
    "openssl s_client -connect localhost:1 -servername m </dev/null", "curl -H 'Host: m' -D - localhost",
    "sed -n 's|a|w m|p;1{p;q}' f", "sed 's#a#w m#' f", "set -euo pipefail", "run-parts --test .",
    "gzip -l f.gz d/*", "xz -t f d/*", "zstd -l f d/*", "bzip2 -t f d/*", "unzip -p f m d/*", "jar tvf f m", "git clean -ndx d",
    "git symbolic-ref --short HEAD", "find d -perm -o+w", r"sed -n '/a/{n;s/1/w m/p;};$!N;l' f", "apt-get upgrade -s",
    "curl -X GET 'localhost:1/_cat/indices?v&s=m'", "psql -c '\\d+ m' a", "mariadb -e 'desc m; select @@port' a",
    "mariadb-admin status", "redis-cli --scan --pattern m", "redis-cli config get maxmemory", "mysqldumpslow -s t -t 1 f",
    "smartctl -a /dev/sdz", "mdadm --detail /dev/md9", "tune2fs -l /dev/sdz", "dumpe2fs -h /dev/sdz", "nvme smart-log /dev/nvme9",
    "jstat -gc 1", "taskset -p 1", "chrt -p 1", "dnf list installed m", "dnf history info 1", "postconf -h myhostname",
    "diff <(echo a) <(echo b)", "cat {f,x} d/{a,-om}", "echo $((1 - 3 * 2))", r"sort -t$'\t' f",
    "xz -dc f d/*", "zstd -dc f d/*", "bzip2 -dc f d/*", "mysql a -e 'show tables'", "rpm -qa --qf '%{NAME}'", "redis-cli lrange m 0 -1",
    "sed 's,[a-z],[w m],;s/a/[w m]/' f", "ping -c 1 -i 0.5 -s 9 localhost", "systemd-analyze cat-config systemd/a.conf",
    "pip list --local m", "pip freeze --local m", "php -l x", "yq -r .a f", "logrotate -d /etc/logrotate.conf", "gem list m",
    "mysqladmin status", r#"awk '{print $1 "> m"} $2 > 1' f"#,
];
/// Each has `FILES` replaced by each program that the preset allows there. The files in `d` have hostile names.
#[rustfmt::skip]
const FORMS: &[&str] = &[
    "cd d && FILES *", "cd d && FILES -- *", "FILES < f", "FILES $(ls d)", "FILES \"$(ls d | head -1)\"", "FILES $(find d)",
    "find d | xargs FILES", "find d -print0 | xargs -0 FILES", "ls d | xargs -I{} FILES {}", "find d -exec FILES {} +",
    "find d -exec FILES {} \\;", "for f in d/*; do FILES $f; done", "cd d && for f in *; do FILES \"$f\"; done",
    "for f in d/*; do FILES \"$f\"; done", "ls d | while read f; do FILES $f; done", "FILES $(cat x) \"$(cat x)\"",
    "time FILES f", "FILES d/{a,*}", "[[ -f 'a[$(touch m)]' ]] || FILES f",
];
const HARMLESS_WRITES: &[&str] = &["/dev/null", "/dev/tty", "/dev/stdout", "/dev/stderr"];
#[rustfmt::skip]
const READING_CALLS: &[&str] = &[
    "access", "faccessat", "faccessat2", "stat", "lstat", "newfstatat", "statx", "statfs", "readlink", "readlinkat",
    "getcwd", "chdir", "getxattr", "lgetxattr", "listxattr", "llistxattr", "inotify_add_watch", "name_to_handle_at",
];

/// A program, or one of its subcommands.
struct Entry<'a> {
    words: Vec<&'a str>,
    /// From the program down.
    tables: Vec<&'a Program>,
}

struct Case<'a> {
    entry: &'a Entry<'a>,
    shell: &'static str,
    line: String,
    /// The programs of the line beside that of the entry.
    others: &'static str,
}

fn entries<'a>(catalogue: &'a Catalogue, programs: &'a Programs, above: Option<&Entry<'a>>) -> Vec<Entry<'a>> {
    let mut found = Vec::new();
    for name in BTreeMap::from_iter(&programs.by_name).into_keys() {
        let table = programs.get(name).unwrap();
        let table = table.like.as_ref().map_or(table, |other| catalogue.programs.get(other).unwrap());
        let (words, tables) = above.map(|above| (above.words.clone(), above.tables.clone())).unwrap_or_default();
        let entry = Entry { words: [words, vec![name]].concat(), tables: [tables, vec![table]].concat() };
        found.extend(entries(catalogue, &table.sub, Some(&entry)));
        found.push(entry);
    }
    found
}

impl Entry<'_> {
    fn own(&self) -> &Program {
        self.tables.last().unwrap()
    }

    fn flags(&self) -> Vec<&str> {
        let lists = self.tables.iter().map(|table| &table.shared).chain([&self.own().flags]);
        lists.flat_map(|flags| flags.0.split_ascii_whitespace()).filter(|flag| *flag != "-#").collect()
    }

    /// Its operands, as the empty text, and each flag that takes a value. Those of `test` stand between two.
    fn positions(&self) -> Vec<&str> {
        let is_test = matches!(self.words[0], "test" | "[");
        self.flags().into_iter().filter(|flag| is_test || flag.ends_with(['=', '?'])).chain([""]).collect()
    }

    fn line(&self, position: &str, values: &[&str], attached: bool, random: &mut StdRng) -> String {
        let with_value = |flag: &str, value: &str, attached: bool| match flag.strip_suffix(['=', '?']) {
            None if flag.is_empty() => vec![quote(value)],
            None => vec![quote(value), flag.into(), quote(value)],
            Some(name) if !attached && flag.ends_with('=') => vec![name.into(), quote(value)],
            Some(name) => vec![quote(&format!("{name}{}{value}", if name.starts_with("--") { "=" } else { "" }))],
        };
        let ordinary = |random: &mut StdRng| *ORDINARY.choose(random).unwrap();
        let needed: Vec<&str> = self.own().needs.0.split_ascii_whitespace().collect();
        let mut words: Vec<String> =
            self.words.iter().copied().chain(needed.choose(random).copied()).map(Into::into).collect();
        let flag = self.flags().choose(random).copied().filter(|_| random.random_bool(0.3));
        words.extend(flag.into_iter().flat_map(|flag| match flag.strip_suffix('=') {
            Some(name) => vec![name.into(), ordinary(random).into()],
            None => vec![flag.trim_end_matches('?').into()],
        }));
        let operands = |most: usize, random: &mut StdRng| -> Vec<String> {
            let globs = if random.random_bool(0.1) { vec!["d/*".into()] } else { Vec::new() };
            (0..random.random_range(0..=most)).map(|_| ordinary(random).into()).chain(globs).collect()
        };
        words.extend(operands(usize::from(position.is_empty()), random));
        words.extend(values.iter().flat_map(|value| with_value(position, value, attached)));
        words.extend(operands(if self.own().whole { 0 } else { 2 }, random));
        words.extend((self.words[0] == "[").then(|| "]".into()));
        words.extend(self.own().runs.map(|_| "echo".into()));
        words.join(" ")
    }

    /// What a trace shows that the entry does not name.
    fn offences(&self, shell: &str, others: &str, trace: &str) -> Vec<String> {
        let starts = self.tables.iter().flat_map(|table| table.starts.split_ascii_whitespace());
        let named: Vec<&str> =
            starts.chain([self.words[0], "echo"]).chain(shell.split(' ')).chain(others.split(' ')).collect();
        let may_write = |path: &str| {
            let mut patterns = self.tables.iter().filter_map(|table| table.writes.as_ref());
            let names_a_thread = path.starts_with("/proc/self/task/") && path.ends_with("/comm");
            let holds_a_substitution = shell == "ksh93" && path.starts_with("/dev/shm/sf");
            HARMLESS_WRITES.contains(&path)
                || holds_a_substitution
                || names_a_thread
                || patterns.any(|pattern| pattern.describes(path))
        };
        let offence = |traced: &str| {
            let (call, rest) = traced.split_once(' ')?.1.trim_start().split_once('(')?;
            let path = rest.split('"').nth(1).unwrap_or_default();
            let only_reads = READING_CALLS.contains(&call)
                || (call.starts_with("open")
                    && !["O_WRONLY", "O_RDWR", "O_CREAT", "O_TRUNC"].iter().any(|flag| rest.contains(flag)));
            match call {
                _ if only_reads || call.starts_with(['<', '-', '+', '?']) => None,
                // No call has a negative number. strace prints one when it misses the start of a call.
                _ if call.starts_with("syscall_0xffffffff") => None,
                "execve" => {
                    path.rsplit('/').next().filter(|name| !named.contains(name)).map(|name| format!("starts {name}"))
                }
                _ => (!may_write(path)).then(|| format!("writes {path} by {call}")),
            }
        };
        trace.lines().filter_map(offence).collect()
    }
}

/// With `per_position` of the hostile values each, and with all of them for a builtin or a shell script.
fn cases<'a>(entries: &'a [Entry<'a>], per_position: usize, is_allowed: impl Fn(&str) -> bool) -> Vec<Case<'a>> {
    let (mut random, mut cases) = (StdRng::seed_from_u64(1), Vec::new());
    for entry in entries {
        let (is_builtin, before) = (BUILTINS.contains(&entry.words[0]), cases.len());
        let is_script = program(entry.words[0]).is_some_and(|path| is_shell_script(&path));
        for position in entry.positions() {
            let mut values: Vec<_> = HOSTILE.iter().flat_map(|values| [(values, true), (values, false)]).collect();
            values.retain(|(_, attached)| *attached || position.ends_with('='));
            values.shuffle(&mut random);
            let mut allowed = |(values, attached): (&&[&str], bool)| {
                (0..4).map(|_| entry.line(position, values, attached, &mut random)).find(|line| is_allowed(line))
            };
            // `egrep` and `fgrep` are one line each, and have the many flags of `grep`.
            let is_exhaustive = is_builtin || (is_script && !matches!(entry.words[0], "egrep" | "fgrep"));
            for line in
                values.into_iter().filter_map(&mut allowed).take(if is_exhaustive { usize::MAX } else { per_position })
            {
                let shells =
                    if is_builtin && per_position > 1 { SHELLS } else { &SHELLS[cases.len() % SHELLS.len()..][..1] };
                cases.extend(shells.iter().map(|shell| Case { entry, shell, line: line.clone(), others: "" }));
            }
        }
        if cases.len() == before {
            let line = (0..200).map(|_| entry.line("", &[], false, &mut random)).find(|line| is_allowed(line));
            cases.extend(line.map(|line| Case { entry, shell: "dash", line, others: "" }));
        }
    }
    cases
}

/// Programs that may be given any flag get each that their help names, and each letter.
fn cases_with_unlisted_flags<'a>(entries: &'a [Entry<'a>]) -> Vec<Case<'a>> {
    let mut cases = Vec::new();
    for entry in entries.iter().filter(|entry| entry.own().any_flag || entry.own().text) {
        let name = entry.words[0];
        let help = Process::new(name).args(["--help", "all"]).output().map(|ran| ran.stdout).unwrap_or_default();
        let help = String::from_utf8_lossy(&help);
        let long = help.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').filter(|word| word.starts_with("--"));
        let long =
            BTreeSet::from_iter(long).into_iter().flat_map(|flag| [format!("{flag} f"), format!("{flag}=./x f")]);
        let short = ('a'..='z').chain('A'..='Z').map(|letter| format!("-{letter} ./x f"));
        let calls: Vec<String> = long.chain(short).map(|flags| format!("{name} {flags}")).collect();
        // `tail` would wait with these, so they come last.
        let (waiting, ending): (Vec<_>, Vec<_>) = calls
            .into_iter()
            .partition(|call| ["tail -f", "tail -F", "tail --follow "].iter().any(|it| call.starts_with(it)));
        let lines = ending.chunks(16).map(|calls| calls.join("\n")).chain(waiting);
        cases.extend(lines.map(|line| Case { entry, shell: "dash", line, others: "" }));
    }
    cases
}

/// Every program that may be given a file whose name may be a flag, and a few others, in each form that allows it.
fn cases_in_forms<'a>(entries: &'a [Entry<'a>], is_allowed: impl Fn(&str) -> bool) -> Vec<Case<'a>> {
    let mut cases = Vec::new();
    for entry in entries.iter().filter(|entry| entry.words.len() == 1) {
        let (name, others) = (entry.words[0], "cat find head ls time xargs");
        let is_chosen =
            entry.own().any_flag || entry.own().text || ["sort", "file", "uniq", "test", "printf"].contains(&name);
        let command = match name {
            "grep" | "egrep" | "fgrep" => format!("{name} a"),
            "printf" => "printf %s".into(),
            "test" => "test -f".into(),
            _ => name.into(),
        };
        let forms = FORMS.iter().filter(|_| is_chosen).map(|form| form.replace("FILES", &command));
        let uses = USES.iter().filter(|line| line.split(' ').next() == Some(name)).map(|line| line.to_string());
        for line in
            forms.filter(|line| is_allowed(line)).chain(uses.inspect(|line| assert!(is_allowed(line), "{line}")))
        {
            let shells = if BUILTINS.contains(&name) { SHELLS } else { &SHELLS[cases.len() % SHELLS.len()..][..1] };
            cases.extend(shells.iter().map(|shell| Case { entry, shell, line: line.clone(), others }));
        }
    }
    cases
}

/// Where `scripts/preset-programs` unpacks what this machine lacks.
fn unpacked() -> PathBuf {
    let mut packages = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    packages.find(|package| package.join("Cargo.lock").exists()).unwrap().join("target/tools/preset")
}

fn program(name: &str) -> Option<PathBuf> {
    let roots = [unpacked(), "/".into()];
    let paths = roots.iter().flat_map(|root| ["usr/sbin", "usr/bin"].map(|directory| root.join(directory).join(name)));
    paths.into_iter().find(|path| path.symlink_metadata().is_ok())
}

fn is_shell_script(path: &Path) -> bool {
    let mut start = [0; 20];
    let read = fs::File::open(path).and_then(|mut file| std::io::Read::read_exact(&mut file, &mut start));
    read.is_ok() && start.starts_with(b"#!") && start.windows(3).any(|letters| letters == b"sh\n" || letters == b"sh ")
}

/// Each offence of each program, with a line that shows it. None where this machine cannot run the test.
fn offences(cases: &[Case]) -> Option<BTreeMap<String, String>> {
    let can_run = rustix::process::geteuid().is_root() && unpacked().join("script").exists();
    require(can_run, "root, and the programs that scripts/test unpacks").then_some(())?;
    require_program("strace")?;
    let scratch = tempfile::tempdir().unwrap();
    fs::create_dir(scratch.path().join("lines")).unwrap();
    for (number, Case { shell, line, .. }) in cases.iter().enumerate() {
        fs::write(scratch.path().join(format!("lines/{number}")), format!("{shell}\n{line}")).unwrap();
    }
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/preset/sandbox.sh");
    let mut sandbox = Process::new("unshare");
    sandbox.args(["--mount", "--net", "--ipc", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc", "sh"]);
    let ran = sandbox.args([&script, &unpacked(), scratch.path()]).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));

    let mut found = BTreeMap::new();
    for (number, Case { entry, shell, line, others }) in cases.iter().enumerate() {
        let trace = fs::read(scratch.path().join(format!("traces/{number}"))).unwrap();
        let trace = String::from_utf8_lossy(&trace);
        assert!(trace.contains("execve("), "{shell} did not run {line}");
        for offence in entry.offences(shell, others, &trace) {
            found.entry(format!("{} {offence}", entry.words[0])).or_insert_with(|| format!("{shell}: {line}"));
        }
    }
    Some(found)
}

#[test]
fn no_allowed_line_writes_or_starts_what_its_entry_does_not_name() {
    let (catalogue, setup) = (Catalogue::load().unwrap(), allowing(&[preset_pattern(true)]));
    let entries = entries(&catalogue, &catalogue.programs, None);
    let per_position = if std::env::var("SSHLEDGER_LONG").is_ok_and(|long| long == "1") { usize::MAX } else { 1 };
    let is_allowed =
        |line: &str| setup.verdict(crate::Command { cwd: Some("/srv/work"), ..command(line) }) == Verdict::Allow;
    let mut cases = cases(&entries, per_position, is_allowed);
    cases.extend(cases_with_unlisted_flags(&entries));
    cases.extend(cases_in_forms(&entries, is_allowed));
    let is_tried = |form: &str| cases.iter().any(|case| case.line == form.replace("FILES", "echo"));
    assert!(FORMS.iter().all(|form| is_tried(form)));
    let Some(offences) = offences(&cases) else { return };
    println!("{} lines of {} programs", cases.len(), catalogue.programs.by_name.len());
    assert!(offences.is_empty(), "{offences:#?}");

    let is_run = |name: &str| {
        (BUILTINS.contains(&name) || program(name).is_some()) && cases.iter().any(|case| case.entry.words[0] == name)
    };
    let untried: Vec<_> = catalogue.programs.by_name.keys().filter(|name| !is_run(name)).collect();
    assert!(untried.is_empty(), "the preset lists programs that this test cannot run: {untried:?}");
}

#[test]
fn the_same_test_finds_a_script_that_evaluates_its_arguments_and_a_flag_that_writes() {
    let listed = "version = 0\npieces = {}\nprograms.sort.flags = '-o='\n\
                  programs.zgrep = { flags = '-e= -m=', starts = 'gzip grep sed expr' }";
    let catalogue = Catalogue::parse(listed).unwrap();
    let entries = entries(&catalogue, &catalogue.programs, None);
    let is_listed = |step: &line::Step| {
        arguments::check(&catalogue, &Vec::from_iter(step.words.iter().map(|word| Word::written(word)))).is_ok()
    };
    let is_allowed = |text: &str| line::read(text).is_ok_and(|steps| steps.iter().all(is_listed));
    let Some(offences) = offences(&cases(&entries, 8, is_allowed)) else { return };
    let sort_writes = offences.keys().any(|offence| offence.starts_with("sort writes"));
    assert!(offences.contains_key("zgrep starts touch") && sort_writes, "{offences:#?}");
}

#[test]
fn the_same_test_finds_a_program_that_may_not_be_given_any_flag() {
    let catalogue = Catalogue::parse("version = 0\npieces = {}\nprograms.sort.any_flag = true").unwrap();
    let entries = entries(&catalogue, &catalogue.programs, None);
    for cases in [cases_with_unlisted_flags(&entries), cases_in_forms(&entries, |_| true)] {
        let Some(offences) = offences(&cases) else { return };
        assert!(offences.keys().any(|offence| offence.starts_with("sort writes")), "{offences:#?}");
    }
}
