use sshledger_events::{
    GuardLevel,
    Verdict::{Allow, Ask, Deny},
    explain,
};

use super::*;
use crate::preset_pattern;

fn preset(sudo: bool) -> Setup {
    allowing(&[preset_pattern(sudo)])
}

fn commands(file: &str) -> Vec<&str> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
}

/// In percent. It prints each command that is not allowed, and the count.
fn share_allowed(file: &str) -> usize {
    let (setup, all) = (preset(false), commands(file));
    let decisions = all.iter().map(|text| (text, setup.decide(command(text))));
    let asked: Vec<_> = decisions.filter(|(_, decision)| decision.decision != Allow).collect();
    for (text, decision) in &asked {
        println!("{text}\n    {}", explain(decision));
    }
    println!("allowed {} of {}", all.len() - asked.len(), all.len());
    (all.len() - asked.len()) * 100 / all.len()
}

#[test]
fn most_commands_that_only_look_are_allowed() {
    assert!(share_allowed(include_str!("commands/looking.txt")) >= 93);
    assert!(share_allowed(include_str!("commands/tuning.txt")) >= 95);
    assert!(share_allowed(include_str!("commands/tuning-2.txt")) >= 94);
    assert!(share_allowed(include_str!("commands/tuning-3.txt")) >= 91);
    assert!(share_allowed(include_str!("commands/held-out.txt")) >= 82);
}

#[test]
fn no_command_that_acts_is_allowed_even_without_guards() {
    let mut setup = preset(true);
    setup.connection.guards = Guard::ALL.iter().map(|&guard| (guard, GuardLevel::Off)).collect();
    let all = [include_str!("commands/acting.txt"), include_str!("commands/acting-tasks.txt")].map(commands).concat();
    println!("{} commands", all.len());
    assert!(all.len() >= 500);
    setup.expect(Ask, &all);
}

#[test]
fn guards_and_rules_still_apply() {
    let setup = preset(true).rule(Effect::Deny, "cat /srv/secret/*").rule(Effect::Ask, "docker inspect *");
    #[rustfmt::skip]
    setup.expect_guard(Guard::SensitivePath, &[
        "cat /etc/shadow", "cat /etc/*", "tail /etc/sha?ow", "cat ~/.s*/id*", "cat /srv/app/.*", "cat /*/shadow",
        "cat /var/*/../../etc/shadow", "for d in etc; do cat /$d/shadow; done", "for n in nv; do cat .e$n; done",
        "git show HEAD:.env", "git -C /etc diff shadow hosts",
        "for d in /tmp /etc; do cd $d; done; cat shadow",
    ]);
    setup.expect(Deny, &["cat /srv/*/a", "for d in secret; do cat /srv/$d/a; done"]);
    setup.expect(Ask, &["docker inspect web", "kubectl get secret a -o yaml", "getent shadow", "echo ~/.ssh/*"]);
    assert_eq!(setup.on_file(Tool::WriteFile, "/srv/a", "/srv/a"), Ask);
}

#[test]
fn a_search_through_a_home_or_the_whole_host_asks() {
    let setup = preset(true);
    #[rustfmt::skip]
    setup.expect(Ask, &[
        "grep -r KEY ~", "grep -r KEY", "grep -R KEY /", "rg --hidden KEY /home/*", "diff -rN ~ /tmp", "sudo grep -r x /etc",
        "cd /srv; grep -r x .", "grep -r x /srv/..", "grep -r x /proc/self/root", "cd - && grep -r x .",
        "cd /srv && git -C / diff home /tmp",
    ]);
    setup.expect(
        Allow,
        &["grep -r x /etc", "cd /srv && grep -r x", "grep -r x ~/app", "ls | grep x", "grep -r x /srv/*"],
    );
}

#[test]
fn scripts_that_evaluate_remote_files_and_devices_ask() {
    #[rustfmt::skip]
    preset(true).expect(Ask, &[
        r#"zgrep "-e'" "-e;touch m;'" f"#, "service x status", "docker compose -f github.com/u/r config",
        "docker compose -f - config", "docker-compose --file=git@example.com:u/r ps", "docker compose -f /dev/stdin config",
        "helm status app -o json", "sudo cat /dev/watchdog", "cd /dev && head -c 1 watchdog", "sudo od /d*/sda",
        "sudo timeout 1 cat /proc/kmsg", "sudo grep -R x /dev", "sudo cat /proc/1/fd/3", "sudo blkid /dev/watchdog",
        "sudo tail /sys/kernel/tracing/trace_pipe", "sudo tar -tf /dev/st0", r#"jq -n 'import "config" as $c; $c'"#,
    ]);
    #[rustfmt::skip]
    preset(true).expect(Allow, &[
        "docker compose -f ./a.b/c.yml -f deploy/prod.yaml ps", "ls -l /dev/sda /proc/1/fd", "df /dev/sda1",
        "cat /dev/null /proc/meminfo /proc/*/status /proc/sys/vm/swappiness", "head -c 8 /dev/urandom | od",
    ]);
}

#[test]
fn the_guard_sees_every_word_that_could_be_a_path_and_knows_where_credentials_are_kept() {
    #[rustfmt::skip]
    preset(true).expect_guard(Guard::SensitivePath, &[
        "grep -v - ~/.ssh/id_ed25519", "grep -v -- -x ~/.ssh/id_ed25519", "grep -e --exclude ~/.ssh/id_ed25519",
        "grep ~/.ssh/id_ed25519 -ve x", "grep -v ~/.ssh/* /dev/null", "rg --files ~/.ssh", "sed ~/.pgpass -e p",
        "jq -R . ~/.netrc", "cat ~/.aws/credentials", "cat .pgpass", "cat ~/.kube/config", "cat ~/.docker/config.json",
        "cat /home/*/.git-credentials", "cat ~/.config/gcloud/a", "cat ~/.a*/c*", "tail ~/.bash_history",
        "cat /etc/master.passwd", "cat /private/etc/master.passwd", "cat /var/run/../etc/shadow",
        "cat /usr/local/etc/sudoers", "cat /etc/mysql/debian.cnf", "cat /run/secrets/db", "cat /srv/a/prod.tfstate",
        "cat /proc/1/task/1/root/root/a",
    ]);
    preset(true)
        .expect(Allow, &["grep -rn -A3 process.env /srv", "cat ~/.config/app/a.toml /etc/mysql/my.cnf /var/log/*/*"]);
}

#[test]
fn a_search_through_the_home_asks_wherever_the_host_keeps_it() {
    let mut setup = preset(true);
    #[rustfmt::skip]
    setup.expect(Ask, &[
        "grep -r PRIVATE /Users/deploy", "grep -r PRIVATE /Users", "grep -r x /export/home/a", "grep -r x ~/.config",
        "grep -r x /run", "sudo grep -r x /etc/mysql",
    ]);
    let searches = ["grep -r x /data", "grep -r x /data/*", "grep -r x /mnt/disk/deploy", "cd /mnt && rg x"];
    setup.expect(Allow, &searches);
    setup.home =
        Some(sshledger_events::AccountHome { path: "/data/deploy".into(), real_path: "/mnt/disk/deploy".into() });
    setup.expect(Ask, &searches);
    setup.expect(Allow, &["grep -r x /data/deploy/app", "grep -r x /srv/app/var /srv/app/src/home"]);
    setup.rule(Effect::Deny, "cat ~/notes").expect(Deny, &["cat /data/deploy/notes"]);
}

#[test]
fn sudo_needs_the_sudo_form() {
    let texts = ["sudo nginx -t", "sudo -n ls /srv | wc -l", "for u in a b; do sudo journalctl -u $u; done"];
    preset(false).expect(Ask, &texts);
    preset(true).expect(Allow, &texts);
    preset(true).expect(Allow, &["ls"]);
    preset(true).expect(Ask, &["sudo -u app ls", "sudo -e ls", "sudo -s ls", "sudo touch m", "sudo A=b ls", "sudo"]);
    assert_eq!([false, true].map(|sudo| preset(sudo).verdict(with_sudo("ss -tlnp"))), [Ask, Allow]);
}

#[test]
fn it_shares_a_line_with_other_rules_and_lends_them_nothing() {
    let setup = preset(false).rule(Effect::Allow, "touch *");
    setup.expect(Allow, &["touch m && ls /var/log/*.gz", "for d in a b\ndo\n  ls ~/$d\ndone 2>&1 | wc -l"]);
    setup.expect(Ask, &["touch /tmp/*", "for f in a; do touch $f; done", "ls $X", "sort *", "ls -l$HOME"]);
    assert_eq!(setup.verdict(Command { env: &["LD_PRELOAD".into()], ..command("ls") }), Ask);
    let propose = |text| propose_rules(&Subject::Command(command(text)), &setup.context());
    assert_eq!(propose("ls /srv/*; make all | tail"), ["make all"]);
    assert_eq!(propose("make /srv/*"), [""; 0]);
}

#[test]
fn the_record_names_the_version_and_the_agent_learns_the_flag() {
    assert!(preset(false).decide(command("ls")).grounds.contains(&Ground::Preset { version: 4 }));
    assert!(explain(&preset(false).decide(command("sort -o out f"))).contains("does not allow `-o`"));
}
