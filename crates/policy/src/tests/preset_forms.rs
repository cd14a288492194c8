//! Globs, substitutions, variables, `xargs`, `find -exec` and file tools under the preset.

use sshledger_events::{
    GuardLevel,
    Verdict::{Allow, Ask, Deny},
};

use super::*;
use crate::{preset_pattern, searches_directories};

fn preset() -> Setup {
    allowing(&[preset_pattern(true)])
}

#[test]
fn everyday_forms_are_allowed() {
    #[rustfmt::skip]
    preset().expect(Allow, &[
        "du -sh * | sort -h", "grep -c a *.log", "sort -- *", "sort app*.log", "wc -l < f", "sort <f | uniq",
        "cat /proc/$(pgrep -o a)/limits", "p=$(pidof a); ls -l /proc/$p/fd", "cd /srv && PID=$(pgrep a) && lsof -p $PID",
        "ps -p $(cat /run/a.pid) -o cmd", "top -bn1 -p $(pgrep -d, a)", "ls -l $(which a)", "cat /boot/config-$(uname -r)",
        "tail /var/log/a-$(date +%F).log", "journalctl --since \"$(date -d yesterday)\"", "docker inspect $(docker ps -q)",
        "echo \"up: $(uptime) $PATH\"", "printf '%s\\n' \"$(id)\"", "[ \"$(id -u)\" -eq 0 ]", "[ -z \"$(ls /srv)\" ]",
        "find / -size +1G -exec ls -lh {} \\;", "find /etc -name '*.conf' -exec grep -l a {} +", "find /srv | xargs wc -l",
        "find /srv -name '*.crt' -exec openssl x509 -noout -in {} \\;", "find /srv -print0 | xargs -0 file",
        "grep -rl a /srv | xargs ls -l", "ls /srv | xargs -I{} du -sh /srv/{}", "docker ps -q | xargs -n1 docker top",
        "for f in /srv/*.log; do echo \"== $f\"; tail -3 $f; done", "for f in /srv/*.tgz; do tar tzf \"$f\"; done",
        "for d in /srv/*; do [ -d \"$d\" ] && git -C \"$d\" status; done", "pgrep a | while read p; do cat /proc/$p/stat; done",
        "find /srv | while IFS= read -r f; do stat \"$f\"; done", "if ! test -f a; then echo no >&2; exit 1; else cat a; fi",
        "(cd /srv && grep -r a .) | head", "{ date; uptime; } 2>&1", "set -euo pipefail; LC_ALL=C sort f", "nc -z ::1 80",
        "/usr/local/bin/node --version", "command -v a && cat $(ls /srv/*.log)", "LOG=/var/log/a; tail $LOG",
        r#"awk '{print $1 " -> " $2} $3 > 5 {n++}' f"#,
    ]);
}

#[test]
fn no_name_and_no_output_becomes_a_flag_that_acts() {
    let mut setup = preset();
    setup.connection.guards = Guard::ALL.iter().map(|&guard| (guard, GuardLevel::Off)).collect();
    #[rustfmt::skip]
    setup.expect(Ask, &[
        "sed -n 1p *.conf", "file *", "rg a *.log", "tar tf *.tar", "git log *", "kubectl get s*", "[ * ]", "sleep *",
        "sort $(echo -om)", "sort \"$(cat f)\"", "sort $(ls)", "sort $(find /srv)", "sort $(pgrep a)-om", "sort -$(whoami)",
        "uniq $(pgrep a)", "uniq $(systemctl show -p MainPID --value 'a*')", "journalctl -n \"$(cat f)\"", "$(echo ls)",
        "journalctl --since $(cat f)", "sed \"$(ls /srv)\" f", "awk 1 /$(ls /srv)/tcp/0/a/1", "sort $(date -d @0 +-o%s)",
        "find /srv | xargs sort", "find /srv | xargs -I{} sort {}", "echo -om | xargs sort", "xargs sort < f", "xargs -a f ls",
        "find /srv -print0 | xargs -0 uniq", "ls | xargs -I% % a", "ls | xargs sh -c ls", "ls | xargs sudo ls",
        "find /srv -exec uniq {} +", "find /srv -exec {} \\;", "find /srv -exec ls {} \\; -fprint m", "find /srv -exec ls",
        "find /srv -exec ls * -fprint m \\;", "find /srv -exec ls + -fprint m \\;", "find /srv -execdir ls {} \\;",
        "for f in /srv/*; do sort $f; done", "for f in *; do sort \"$f\"; done", "for f in /srv/*; do [ -f $f ]; done",
        "x='a -om'; sort $x", "x=a; true && x=-om; sort $x", "false && x=a; sort $x", "true || x=a && sort $x", "x=a | sort $x",
        "(x=a); sort $x", "x=a; for i in 1 2; do sort $x; x=-om; done", "IFS=a; ls", "LD_PRELOAD=./x ls", "PAGER=./x git log",
        "LANG=C\t'TZ=a/b' TZ=a/b", "echo $(touch m)", "echo \"$(ls $(touch m))\"", "x=$(touch m)", "ls < $(touch m)",
        "for f in $(pidof a); do touch m; done", "if false; then touch m; fi", "while true; do ls; done", "cat <> m",
        "cat < /dev/tcp/a/1", "cat < /dev/tcp/a/../../null", "(ls) > m", "set -f", "set -a", "set -- a", "set -o allexport",
        "tar xf a", "tar tIf ./x a", "tar tf a:b", "tar tf a --to-command=./x", "nc localhost 1", "nc localhost 1 -z",
        "nc -z a 1", "nc -zu localhost 1", "nc -z -e ./x localhost 1", "a --version", "/tmp/bin/ls", "~/bin/ls", "/usr/*/ls",
        "/usr/bin/a/ls", "bash -n +n x", "bash x -n", "gzip -d f.gz", "git branch m --list", "openssl verify http://a/",
        "echo flushall | openssl s_client -connect localhost:1", "cat f | openssl s_client -connect localhost:1 </dev/null",
        "psql -c 'select a into b from pg_locks'", "psql -c 'select pg_reload_conf() from pg_locks'", "psql -c 'show a; drop b'",
        "psql -d 'host=a' -l", "psql -c '\\! id'", "mysql -e 'show status; drop a'", "sed 's|a|b|w m' f", "sed '1{w m}' f",
        r#"awk '{print "}" > "m"}'"#, r#"awk '{print "\";" > "m"}'"#, r#"awk '{print /"}/ > "m"}'"#, "awk '{print 1, #}\n2 > $1}'",
        "mysqladmin status shutdown",
    ]);
}

#[test]
fn brace_lists_arithmetic_and_compared_outputs_hide_nothing() {
    #[rustfmt::skip]
    preset().expect(Allow, &[
        "ls /srv/{a,b}/*.log ~/{a,b}", "grep -r --include=*.{js,py} a /srv", "for d in /srv/{a,b}; do ls \"$d\"; done",
        "echo $(( ($(date +%s) - $(stat -c %Y f)) / 60 ))", "n=$(nproc); echo \"$((n * 2)) $(($n-1))\"", "tail -n $((2*3)) f",
        "diff <(sort a) <(ls /srv | sort) | head", r"sort -t$'\t' -k2 f", r"grep -c $'\r' f",
        "for i in {1..3}; do time ls; done", "[[ -f /srv/a ]] && ls", "grep \"$(date '+%b %e')\" f", "grep \"$(date +%d/%b/%Y)\" f",
        "cd /srv && git ls-files | xargs wc -l",
    ]);
    let setup = preset().rule(Effect::Allow, "touch *").rule(Effect::Deny, "cat /srv/secret/*");
    #[rustfmt::skip]
    setup.expect_that(&[
        "sort {f,-om}", "uniq {a,b}", "cat /etc/{hosts,shadow}", "cat /etc/sha{d,x}ow", "cat /srv/{a,secret}/b", "{ls,a}",
        "touch {a,b}", "ls {a,b}{c,d}", "ls {a,{b,c}}", "ls {,a}", "ls {~,a}", "ls {=ls,a}", "cat < {a,b}", "x={a,b}",
        "cat /{dev,srv}/sda", "grep -r a /{srv,home}", "for f in /etc/{a,shadow}; do cat $f; done", "git {log,x}",
        "echo $((x))", "echo $(($(cat f)))", "x='a[$(touch m)]'; echo $((x))", "x=PATH; echo $(($x))", "echo $((PATH=1))",
        "x=1; echo $((x++))", "x=1; echo $((x-$(pidof a)-1))", "echo $((a[1]))", "echo $((touch m) )", "echo $((1)", "echo $(())",
        "echo $(($(touch m)))", "echo $(($(wc -l 2>&1)))", "touch $((1))", "sort $((0-1))", "cat /etc/shadow$((1))/../shadow",
        "diff <(touch m) f", "diff <(cat /etc/shadow) f", "cat <(cat /srv/secret/a)", "cat >(ls)", "touch <(ls)", "sh -n <(ls)",
        "time touch m", "time cd /etc && cat shadow", "time -o m ls", "time sudo -s", "[[ -v a ]]", "[[ a -eq 1 ]]", "ls {1..99}",
        "[[ -f $(touch m) ]]", "[[ -f /etc/shadow ]]", "uniq $(date +%e)", "sort \"$(date +%s%b)\"", "git ls-files | xargs cat",
        "cd /srv && git ls-files | xargs sort", "echo $(($(cat /sys/block/../../tmp/size)))",
        "sort $(seq -s ' -om ' 2)",
        "cat <(ls)a", "cat a<(ls)", "cat $(cat <(echo a))", r"touch $'\t'", r"cat $'\x2f'etc", r"ls $'\t\''", r"sed p$'\n'wm f",
    ], |decision| decision.decision != Allow);
}

#[test]
fn a_program_with_a_mode_that_acts_keeps_to_the_one_that_looks() {
    let mut setup = preset();
    setup.connection.guards = Guard::ALL.iter().map(|&guard| (guard, GuardLevel::Off)).collect();
    #[rustfmt::skip]
    setup.expect(Ask, &[
        "xz -l -d f", "xz f -l", "zstd f", "bzip2 f", "gzip f -l", "unzip -p a -d b", "jar xf a", "jar tf @a", "nm @a", "strings @a",
        "taskset -p 1 2", "chrt -p 1 2", "prlimit -p 1 --nofile=1", "prlimit ./x", "ionice -c3 -p 1", "numactl -s ./x", "passwd a",
        "passwd -a -S a", "postconf a=b", "postqueue -f", "chronyc makestep", "ethtool -K a tso off", "ethtool -s a", "nmcli c up a",
        "nmcli -s c show a", "ip l s a down", "tc qdisc del dev a root", "conntrack -L -z", "conntrack -F",
        "resolvectl dns a 192.0.2.1", "mdadm -s", "mdadm /dev/md0 --fail /dev/sda", "smartctl -t long /dev/sda", "auditctl -D",
        "smartctl -a /dev/watchdog", "tune2fs -l -c 1 /dev/sda", "btrfs device stats -z /", "losetup -l f", "tmux ls ';' new",
        "git clean -d", "git clean a -n", "git symbolic-ref HEAD a", "git fsck --lost-found", "apt-get upgrade", "snap refresh",
        "apt-get -s no upgrade", "dnf list", "dnf history undo 1", "mysqldumpslow 'touch m|'", "pg_restore f", "cloud-init clean",
        "redis-cli --scan flushall", "redis-cli -h a exists b", "redis-cli config get '*'", "redis-cli client kill a",
        "mysql -e 'desc a; drop table a'", "mysql -e 'select @@a into outfile b'", "psql -c 'select count(pg_reload_conf())'",
        "psql -c '\\d a \\! id'", "curl -X POST localhost/status", "curl 'localhost/status?reset=1'", "curl localhost/_cat/../_flush",
        "sed '1{n;w m}' f", "sed '1{s/a/b/e}' f", "fail2ban-client stop", "sha256sum -c f",
        "pip show --local m a", "php -v f", "php f -l", "gofmt -l -w f", "yq 'load(\"f\")' f", "logrotate /etc/logrotate.conf", "jstat -gc 1@a",
    ]);
}

#[test]
fn nothing_computed_gets_round_a_guard() {
    #[rustfmt::skip]
    preset().expect(Ask, &[
        "cat < /etc/shadow", "cat $(echo /etc/shadow)", "ls $(echo .ssh)", "echo /etc/shadow | rev | rev | xargs cat",
        "cat /etc/$(ls /etc | grep sha)", "cd /etc && ls | xargs cat", "cat /etc/shadow$(pidof a)", "cat /$(whoami)/a",
        "cat .bash_$(command -v history)", "cat id_ed$(seq 25519 25519)", "cat $(ls -a)", "cd / && cat $(pwd)etc/shadow",
        "find ~ -exec cat {} +", "find / -name a | xargs cat", "find /etc -type f -exec cat {} +", "find . | xargs grep a",
        "find /etc -exec cat {} \\; -name a", "find /etc -name a -o -exec cat {} +", "find /etc ! -name a -exec cat {} +",
        "find /srv -name '.en?' -exec cat {} +", "find /srv -iname '*ENV' | xargs cat", "find /srv -regex a | xargs cat",
        "find /srv -printf '/etc/%f\\n' | xargs cat", "find '/a /root/b' 2>&1 | xargs cat", "cat $(find /srv -print0)",
        "find /srv -exec cat {}/../../root/a \\;", "find /srv | cut -c5- | xargs cat", "find /srv | xargs cat $(head -c 4)",
        "find /srv | while read f; do head -n 1; cat \"$f\"; done", "grep -rl a ~/app | sed s/a/b/ | xargs cat",
        "for f in /etc/*; do cat \"$f\"; done", "for d in /e*; do cat $d/shadow; done", "x=wz; cat /etc/shado[$x]",
        "for d in /tmp/../etc; do cd $d; cat shadow $(true); done", "for d in /e*; do cd \"$d\"; cat shadow; done",
        "cd /etc; (cd /tmp); cd ssl; cat private/a", "(cd /srv) && grep -r a .", "! cd /srv && grep -r a .",
        "grep a *", "grep /etc/shadow *.log", "cat /dev/$(ls /dev)", "find /dev | xargs wc", "x=/etc/sh; cat ${x}adow",
        "sudo find /etc -name a -exec cat {} +", "find /srv | sudo xargs cat", "echo $DB_PASSWORD", "echo $_sl_nonce", "set",
        "cd /etc && grep -fshadow hosts",
    ]);
}

#[test]
fn nothing_computed_gets_round_a_rule() {
    #[rustfmt::skip]
    let texts = [
        "cat < /srv/secret/a", "(cat) < /srv/secret/a", "find /srv -name a | xargs cat", "find /srv -exec cat {} +",
        "for d in /srv/s*; do cat $d/a; done", "tail *.log", "docker logs $(docker ps -q)",
    ];
    preset().expect(Allow, &texts);
    for effect in [Effect::Deny, Effect::Ask] {
        let rules = ["cat /srv/secret/*", "tail -f *", "docker logs vault", "docker rm *"];
        let setup = rules.iter().fold(preset(), |setup, pattern| setup.rule(effect, pattern));
        setup.expect_that(&texts, |decision| decision.decision != Allow);
        setup.expect(Allow, &["docker top $(docker ps -q)", "find /srv | xargs wc", "cat /srv/a"]);
    }
}

#[test]
fn other_rules_cover_nothing_inside_these_forms() {
    let setup = allowing(&[preset_pattern(false), "touch *", "read *", "sh *"]);
    setup.expect(Allow, &["ls $(pgrep a); touch m"]);
    #[rustfmt::skip]
    setup.expect(Ask, &[
        "(touch m)", "echo $(touch m)", "touch $(pgrep a)", "touch m < f", "! touch m", "x=a; read x; sort $x",
        "ls $(true); echo 'sudo ls' | sh", "echo $(sudo ls)", "sudo find /srv -exec ls {} +",
    ]);
}

#[test]
fn a_search_behind_another_command_needs_the_home_too() {
    assert!(["find /data | xargs cat", "echo $(grep -r a /data)"].into_iter().all(searches_directories));
    assert!(!searches_directories("find /data | xargs ls"));
}

#[test]
fn a_line_that_grows_without_bound_asks() {
    let loops = ('a'..='g').map(|name| format!("for {name} in 1 2 3 4 5 6 7 8 9; do ")).collect::<String>();
    let texts = [
        format!("{loops}ls{}", "; done".repeat(7)),
        format!("ls {}", "$(pgrep a) ".repeat(5_000)),
        format!("x=$(pgrep a); ls {}", "$x".repeat(50_000)),
        format!("{}ls{}", "echo $(".repeat(10_000), ")".repeat(10_000)),
        format!("{}ls", "! ".repeat(50_000)),
        format!("ls | {}ls", "xargs ".repeat(10_000)),
    ];
    let decide = move || texts.iter().for_each(|text| assert_eq!(preset().verdict(command(text)), Ask));
    std::thread::Builder::new().stack_size(256 << 10).spawn(decide).unwrap().join().unwrap();
}

#[test]
fn read_file_and_list_dir_pass_where_cat_and_ls_do() {
    let setup = preset().rule(Effect::Deny, "cat /srv/secret/*").rule(Effect::Deny, "list_dir /srv/a");
    for (tool, requested, resolved, verdict) in [
        (Tool::ReadFile, "it's *", "/home/deploy/it's *", Allow),
        (Tool::ReadFile, "/srv/a", "/data/a", Allow),
        (Tool::ListDir, "/dev", "/dev", Allow),
        (Tool::ListDir, "/srv/a", "/srv/a", Deny),
        (Tool::ListDir, "~/.ssh", "/home/deploy/.ssh", Ask),
        (Tool::ReadFile, "/srv/a", "/etc/shadow", Ask),
        (Tool::ReadFile, "/srv/a", "/dev/watchdog", Ask),
        (Tool::ReadFile, "/proc/1/fd/3", "/srv/a", Ask),
        (Tool::ReadFile, "/srv/a", "/srv/secret/a", Ask),
        (Tool::Download, "/srv/a", "/srv/a", Ask),
        (Tool::Upload, "/srv/a", "/srv/a", Ask),
    ] {
        assert_eq!(setup.on_file(tool, requested, resolved), verdict, "{tool} {requested} {resolved}");
    }
    let scope = RuleScope { cwd: Some("/srv".into()), ..RuleScope::default() };
    let setup = mode(Mode::Ask).scoped(Effect::Allow, preset_pattern(false), scope);
    assert_eq!(["/srv/a", "/data/a"].map(|resolved| setup.on_file(Tool::ReadFile, "/srv/a", resolved)), [Allow, Ask]);
}
