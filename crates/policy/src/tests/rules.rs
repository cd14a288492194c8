use sshledger_events::Verdict::{Allow, Ask, Deny};

use super::*;
use crate::PatternError;

fn in_dir(dir: &str) -> RuleScope {
    RuleScope { cwd: Some(dir.into()), ..RuleScope::default() }
}

#[test]
fn patterns_match_word_by_word() {
    let setup = allowing(&["ls *", "df -h", "grep *", "echo *"]);
    #[rustfmt::skip]
    setup.expect(Allow, &[
        "ls -la /srv", "ls", "df   -h", "ls /srv && df -h | grep sda", "echo '$(touch m); x'", "ls /nope 2>&1",
        "ls ~/app; echo \"exit=$?\"", "\"ls\" $HOME/a \"${HOME}\"", "ls >/dev/null 2>&1", "ls 2> /dev/null;",
        "ls \\\n  -l", "ls &&\n df -h\n", "# look\nls # here; touch m", "echo a#b", "grep 'a$' \"b$\" {} HEAD~1",
        "echo {{.Names}} é \\; \\*", "ls>/dev/null",
    ]);
    setup.expect(Ask, &["lsblk", "df -h /", "df", "ls /srv; touch m", "ls /srv\ntouch m", "/tmp/ls", "echo a#b; id"]);
}

#[test]
fn only_plain_commands_are_covered() {
    #[rustfmt::skip]
    allowing(&["*"]).expect(Ask, &[
        "ls $(touch m)", "ls \"`touch m`\"", "ls $DIR", "ls > /srv/index.html", "ls &>/dev/null touch m",
        "PATH=/tmp ls", "ls 'unclosed", "ls *", "ls a?", "ls [ab]", "ls {a,b}", "ls {1..3}", "ls &", "(ls)", "{ ls; }",
        "! ls", "time ls", "ls |& wc", "ls <a", "cat <<E\nE", "ls 3>/dev/null", "ls 12>&1", "ls 2>&10", "ls >&2",
        "ls {fd}>/dev/null", "ls >/dev/nullx", "ls >>/dev/null", "ls ~root", "ls a=~", "ls a=b:~/c", "ls $'a'",
        "ls $\"a\"", "ls $HOMER", "ls ${HOME:-x}", "ls $((1))", "ls $[1]", "ls $1", "l\\\ns", "ls \"$HOME\\\nR\"",
        "ls a\rb", "ls\u{a0}a", "ls \\", "; ls", "ls ;; ls", "ls &&", "ls | | wc", "export PATH=/tmp", "alias ls=id",
        "printf -v PATH /tmp", "[ -v 'a[$(id)]' ]", "if true; then ls; fi", "f() { ls; }", ">/dev/null", "a+=b",
    ]);
}

#[test]
fn a_wildcard_in_a_word_stays_in_its_directory() {
    let setup = allowing(&["cat /var/log/*", "cat /srv/*/log", "cat /opt/.*", "wc ~/*", "echo '*'"]);
    setup.expect(Allow, &["cat /var/log/syslog", "cat /srv/a/log", "wc $HOME/a", "echo \\*"]);
    #[rustfmt::skip]
    setup.expect(Ask, &[
        "cat /var/log/../../srv/app/config", "cat /var/log/syslog /srv/app/config", "cat /var/log/a/b", "cat /var/log/..",
        "cat /srv/../log", "cat /opt/..", "cat /var/log/$HOME", "wc '~/a'", "echo a",
    ]);
}

#[test]
fn sudo_needs_a_rule_that_names_it() {
    let setup = allowing(&["*", "s* *", "env *", "sudo systemctl restart nginx", "/usr/bin/sudo lsof *"]);
    assert_eq!(setup.verdict(with_sudo("systemctl restart nginx")), Allow);
    assert_eq!(setup.verdict(with_sudo("ls /srv")), Ask);
    assert_eq!(setup.verdict(with_sudo("systemctl restart nginx; ls")), Ask);
    assert_eq!(allowing(&["ls *"]).verdict(with_sudo("ls /srv")), Ask);
    setup.expect(Allow, &["sudo systemctl restart nginx && ls", "/usr/bin/sudo lsof -i", "echo sudo", "which sudo"]);
    #[rustfmt::skip]
    setup.expect(Ask, &[
        "sudo ls", "/usr/bin/sudo ls", "env sudo ls", "timeout 5 sudo ls", "sh -c 'ls; sudo ls'", "echo sudo ls | sh",
        "find . -exec sudo ls ';'", "doas ls", "su -c ls", "eval sudo ls", "sudo -u app systemctl restart nginx",
    ]);
    allowing(&["sudo ls *"]).expect(Ask, &["ls"]);
}

#[test]
fn env_and_input_need_a_rule_that_permits_them() {
    let scope = RuleScope { env: vec!["TZ".into()], input: true, ..RuleScope::default() };
    let setup = allowing(&["ls *"]).scoped(Effect::Allow, "date", scope);
    let with_env = |text, name: &str| setup.verdict(Command { env: &[name.into()], ..command(text) });
    assert_eq!([with_env("date", "TZ"), with_env("date; ls", "TZ")], [Allow, Ask]);
    assert_eq!([with_env("date", "LD_PRELOAD"), with_env("ls", "LD_PRELOAD")], [Ask, Ask]);
    assert_eq!(["date", "ls"].map(|text| setup.verdict(Command { input: Some("x"), ..command(text) })), [Allow, Ask]);
}

#[test]
fn a_rule_holds_only_in_its_scope() {
    let any = RuleScope::default;
    for (scope, verdict) in [
        (RuleScope { connections: vec![ConnectionId(1)], ..any() }, Allow),
        (RuleScope { connections: vec![ConnectionId(2)], ..any() }, Ask),
        (RuleScope { connections: vec![ConnectionId(2)], tags: vec!["prod".into()], ..any() }, Allow),
        (RuleScope { tags: vec!["test".into()], ..any() }, Ask),
        (RuleScope { agents: vec![AGENT], ..any() }, Allow),
        (RuleScope { agents: vec![AgentId(8)], ..any() }, Ask),
        (RuleScope { expires_at: Some(Time(NOW.0 + 1)), ..any() }, Allow),
        (RuleScope { expires_at: Some(NOW), ..any() }, Ask),
    ] {
        let mut setup = mode(Mode::Ask).scoped(Effect::Allow, "ls", scope);
        setup.connection.tags.push("prod".into());
        setup.expect(verdict, &["ls"]);
    }
}

#[test]
fn an_allow_rule_for_a_directory_follows_cd() {
    let setup = allowing(&["cd *", "true", "eval *"]).scoped(Effect::Allow, "git pull", in_dir("/srv/app/"));
    setup.expect(Allow, &["cd /srv/app && git pull", "cd /srv && cd app/web && true && git pull | true"]);
    #[rustfmt::skip]
    setup.expect(Ask, &[
        "git pull", "cd /srv/app; git pull", "true || cd /srv/app && git pull", "true | cd /srv/app && git pull",
        "cd /srv/app || git pull", "cd /srv/app2 && git pull", "cd /srv/app/.. && git pull", "cd /srv/app && true; git pull",
    ]);
    for (cwd, text, verdict) in [
        ("/srv/app", "git pull", Allow),
        ("/srv/app", "cd web; git pull", Allow),
        ("/srv/app", "git pull; cd /tmp", Allow),
        ("/srv/app/../other", "git pull", Ask),
        ("/srv/app", "cd /tmp; git pull", Ask),
        ("/srv/app", "cd && git pull", Ask),
        ("/srv/app", "cd - && git pull", Ask),
        ("/srv/app", "eval cd /tmp && git pull", Ask),
    ] {
        assert_eq!(setup.verdict(within(cwd, text)), verdict, "{cwd}: {text}");
    }
    let setup = allowing(&["cd *"]).scoped(Effect::Allow, "make", in_dir("~/app"));
    setup.expect(Allow, &["cd app && make", "cd ~/app && make"]);
    setup.expect(Ask, &["make", "cd /app && make"]);
}

#[test]
fn a_deny_rule_for_a_directory_holds_wherever_the_command_may_be() {
    let setup = mode(Mode::Auto).scoped(Effect::Deny, "git push *", in_dir("/srv/app"));
    assert_eq!(setup.verdict(within("/srv/app/web", "git push")), Deny);
    assert_eq!(setup.verdict(within("/srv/app", "cd /nope; git push")), Deny);
    setup.expect(Deny, &["cd /srv; cd app; git push", "(cd /tmp/../srv/app && git push)", "cd $D && git push"]);
    setup.expect(Allow, &["git push", "cd /srv/other && git push"]);
}

#[test]
fn a_deny_rule_finds_its_command_anywhere() {
    let setup = mode(Mode::Auto).rule(Effect::Deny, "docker rm *");
    #[rustfmt::skip]
    setup.expect(Deny, &[
        "true && env docker rm web", "/usr/bin/docker rm web", "sudo -u app -E docker rm web", "d\\ocker 'rm' web",
        "env -u A B=c nice -n5 timeout -s KILL 5 docker rm web", "docker ps -q | xargs -n 1 -I {} docker rm {}",
        "find . -name x -exec true \\; -exec docker rm {} +", "bash -o pipefail -ec \"sh -c 'docker rm web'\"",
        "eval docker rm web", "echo $(docker rm web)", "echo \"`docker rm web`\"", "cat <(docker rm web)",
        "x=$(docker rm web)", "echo ${x:-$(docker rm web)}", "sh <<E\ndocker rm web\nE", "sh <<< 'docker rm web'",
        "cat <<'E' | sudo bash\ndocker rm web\nE", "echo 'docker rm web' | sh", "printf 'ls\\ndocker rm web' | sh",
        "cat <<E\n  a `docker rm web`\nE", "cat <<E\n  $(docker rm web)\nE", "if true; then docker rm web; fi",
        "f() { docker rm web; }", "docker --context prod rm web", "docker >/dev/null rm web", "A=b docker rm web &",
        "su - app -c 'docker rm web'", "flock /tmp/l -c 'docker rm web'", "env -S 'docker rm' web", "doc\\\nker rm web",
        "ssh -p 22 other docker rm web", "watch -n 1 'docker rm web'", "trap 'docker rm web' EXIT", "docker rm web '",
        "c='docker rm'; $c web", "$'\\x64ocker' rm web", "{ docker rm web; } 2>log", "ls $X\n\\docker rm web",
        "ls &>/dev/null docker rm web", "echo \\ #$X; docker rm web", "time docker rm web", "! docker rm web",
        "cd /x && docker 2>log rm web", "case $x in a) docker rm web;; esac", "docker $OPTS rm web",
    ]);
    assert_eq!(setup.verdict(with_sudo("docker rm web")), Deny);
    #[rustfmt::skip]
    setup.expect(Allow, &[
        "docker rmi web", "echo docker rm web", "docker exec web rm x", "docker run --name rm x", "command -v docker rm",
        "cat <<'E' >notes\n`docker rm web`\nE", "cat <<E\ndocker rm web\nE", "ls # docker rm web", "docker logs $ID",
    ]);
}

#[test]
fn a_deny_rule_ignores_how_arguments_are_spelt() {
    let patterns = ["git push --force *", "cat /srv/secret/*", "chmod -Rf *", "systemctl stop nginx", "sudo kill *"];
    let setup = patterns.iter().fold(mode(Mode::Auto), |setup, pattern| setup.rule(Effect::Deny, pattern));
    #[rustfmt::skip]
    setup.expect(Deny, &[
        "git -C app push origin main --force", "cd /srv && cat a ./secret/b/c", "cat /srv/x/../secret/a", "cat /srv/sec*/a",
        "chmod -f -R 7 x", "systemctl stop --now redis nginx", "sudo -n /bin/kill 1", "sudo sh -c 'kill 1'",
    ]);
    assert_eq!(setup.verdict(with_sudo("kill 1")), Deny);
    setup.expect(Allow, &["git push", "cat /srv/public/a", "chmod -R 7 x", "systemctl stop redis", "kill 1"]);
    mode(Mode::Auto).rule(Effect::Deny, "*").expect(Deny, &["ls", "[ -f x ] >y", "'"]);
}

#[test]
fn a_file_rule_allows_both_paths_or_denies_either() {
    let setup = allowing(&["read_file /var/log/*", "list_dir /srv/**", "download ~/out/**/*.gz", "*"])
        .rule(Effect::Allow, "read_file /srv/.env")
        .rule(Effect::Deny, "list_dir /srv/secret/**");
    for (tool, requested, resolved, verdict) in [
        (Tool::ReadFile, "/var/log/syslog", "/var/log/syslog", Allow),
        (Tool::ReadFile, "/var/log/nginx/a", "/var/log/nginx/a", Ask),
        (Tool::ReadFile, "/var/log/link", "/srv/config", Ask),
        (Tool::ReadFile, "/tmp/link", "/var/log/syslog", Ask),
        (Tool::ReadFile, "/var/log/..", "/var", Ask),
        (Tool::WriteFile, "/var/log/syslog", "/var/log/syslog", Ask),
        (Tool::ReadFile, "/srv/.env", "/srv/.env", Allow),
        (Tool::ListDir, "/srv/", "/srv", Allow),
        (Tool::ListDir, "/srv/a/b", "/srv/a/b", Allow),
        (Tool::ListDir, "/srv/a/.ssh", "/srv/a/.ssh", Ask),
        (Tool::ListDir, "/srv/link", "/srv/secret", Deny),
        (Tool::ListDir, "/srv/a/../secret/link", "/srv/a", Deny),
        (Tool::Download, "out/a.gz", "/home/deploy/out/a.gz", Allow),
        (Tool::Download, "~/out/x/y/a.gz", "/home/deploy/out/x/y/a.gz", Allow),
        (Tool::Download, "~/out/a.txt", "/home/deploy/out/a.txt", Ask),
    ] {
        assert_eq!(setup.on_file(tool, requested, resolved), verdict, "{tool} {requested}");
    }
    allowing(&["read_file *"]).expect(Ask, &["read_file x"]);
}

#[test]
fn a_bad_pattern_is_explained() {
    for (pattern, error) in [
        (" ", PatternError::Empty),
        ("ls; df", PatternError::SeveralCommands),
        ("ls a?", PatternError::OtherWildcard),
        ("read_file logs/*", PatternError::FilePath(Tool::ReadFile)),
        ("upload /a b", PatternError::FilePath(Tool::Upload)),
        ("read_file /var/**.log", PatternError::PartialDescent),
        ("grant any", PatternError::OnlyAllows),
    ] {
        assert_eq!(check_pattern(Effect::Deny, pattern), Err(error));
    }
    for pattern in ["ls $X", "ls > x", "ls 'a", "A=b ls"] {
        assert!(matches!(check_pattern(Effect::Allow, pattern), Err(PatternError::NotPlain(_))), "{pattern}");
    }
    allowing(&["\u{FEFF} df -h\r\n"]).expect(Allow, &["df -h"]);
}

#[test]
fn a_pattern_that_hands_over_a_shell_gets_a_warning() {
    let warns = |pattern| check_pattern(Effect::Allow, pattern).unwrap().is_some();
    #[rustfmt::skip]
    let open = [
        "*", "sh *", "find *", "find /var *", "awk *", "xargs *", "python3 *", "sudo *", "sudo /bin/bash -c *", "env *",
        "timeout 5 *", "timeout *", "docker exec web *", "git *", "ssh other *",
    ];
    assert_eq!(open.iter().find(|pattern| !warns(**pattern)), None);
    let closed =
        ["ls *", "sh deploy.sh", "python3 manage.py *", "git log *", "sudo systemctl status *", "read_file /**"];
    assert_eq!(closed.iter().find(|pattern| warns(**pattern)), None);
    assert_eq!(check_pattern(Effect::Deny, "sh *"), Ok(None));
}
