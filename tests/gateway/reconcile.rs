//! Checking a real sshd's log against the gateway's logins.

use std::{fs, process::Command};

use crate::support::*;

/// A login with the gateway's own key that the gateway did not make.
pub fn go_round(host: &Host) {
    let options = [
        "-F",
        "/dev/null",
        "-oBatchMode=yes",
        "-oStrictHostKeyChecking=no",
        "-oUserKnownHostsFile=/dev/null",
        "-oIdentitiesOnly=yes",
    ];
    let mut ssh = Command::new("ssh");
    ssh.args(options).arg("-i").arg(&host.key().file).args(["-p", &host.port().to_string(), "-l", host.user()]);
    succeeds(ssh.args(["127.0.0.1", "true"]));
}

fn log_in_again(Scene { gateway, agent, .. }: &Scene) {
    gateway.cli(&["connection", "reconnect", "web"]);
    agent.exec("true");
}

#[test]
fn a_login_that_went_round_the_gateway_is_found_in_every_form_of_the_log() {
    let Some(scene) = Scene::new("auto") else { return };
    let Scene { gateway, host, agent } = &scene;
    agent.exec("true");
    // Another connection to the same account is the gateway too.
    gateway.connect("twin", host, "auto");
    gateway.cli(&["connection", "test", "twin"]);
    assert_eq!(gateway.rows(&["reconcile", "web", &gateway.write("clean", host.log())]).len(), 0);

    go_round(host);
    let stranger = host.log().lines().rfind(|line| line.starts_with("Accepted publickey")).unwrap().to_owned();
    let port: u16 = stranger.split(" port ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    log_in_again(&scene);
    let (log, now) = (host.log(), jiff::Timestamp::now());
    let stamped = |form: &str, hours: i8| -> Vec<String> {
        let time = now.to_zoned_datetime(jiff::tz::TimeZone::fixed(jiff::tz::offset(hours))).strftime(form).to_string();
        log.lines().map(|line| format!("{time} web-1 sshd[7]: {line}\r\n")).collect()
    };
    // In another zone than the reader's, and rotated with an overlap.
    let syslog = stamped("%b %e %T", -8);
    let (older, newer) = (
        gateway.write("auth.log.1", syslog[..syslog.len() * 2 / 3].concat()),
        gateway.write("auth.log", syslog[syslog.len() / 3..].concat()),
    );
    succeeds(Command::new("gzip").arg(&older));
    let journal = gateway.write("journal", stamped("%FT%T%z", 2).concat());
    for files in
        [vec![gateway.write("plain", &log)], vec![journal.clone()], vec![journal], vec![newer, format!("{older}.gz")]]
    {
        let output = gateway.command(&["reconcile", "web", "--json"]).args(&files).output().unwrap();
        let found: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{files:?}: {output:?}"));
        assert_eq!((output.status.code(), &found["sourcePort"]), (Some(1), &port.into()), "{files:?}");
    }
    // The same line is on record once.
    assert_eq!(gateway.rows(&["review", "--kind", "unmatched-login"]).len(), 1);

    let bundle = gateway.path("bundle").display().to_string();
    gateway.cli(&["bundle", "--connection", "web", "--connection", "twin", "--output", &bundle]);
    assert_says(gateway.cli_fails_with_input(1, &["reconcile", "web", "-", "--from", &bundle], &log), "1 not");
}

#[test]
fn a_log_that_shows_nothing_is_no_all_clear() {
    let Some(Scene { gateway, host, agent }) = Scene::new("auto") else { return };
    agent.exec("true");
    let of = |name: &str| {
        host.log()
            .lines()
            .map(|line| format!("{} {name} sshd[7]: {line}\n", jiff::Timestamp::now()))
            .collect::<String>()
    };
    let central = of("web-1") + &of("db-1").replace("127.0.0.1", "192.0.2.1");
    for (log, why) in [
        (String::new(), "no login was found"),
        (host.log().replace(host.user(), "other"), "right log"),
        (central.clone(), "--host"),
    ] {
        assert_says(gateway.cli_fails_with_input(1, &["reconcile", "web", "-"], &log), why);
    }
    gateway.cli_with_input(&["reconcile", "web", "-", "--host", "web-1"], &central);
    // With no login of the gateway to show the zone, an early time does not excuse a line.
    let stranger = |time: jiff::Timestamp| {
        format!(
            "{} web-1 sshd[7]: Accepted password for {} from 192.0.2.1 port 9 ssh2",
            time.strftime("%b %e %T"),
            host.user()
        )
    };
    let hours_ago = |hours: u64| stranger(jiff::Timestamp::now() - std::time::Duration::from_secs(hours * 3600));
    assert_says(gateway.cli_fails_with_input(1, &["reconcile", "web", "-"], &hours_ago(8)), "1 not");
    assert_says(gateway.cli_fails_with_input(1, &["reconcile", "web", "-"], &hours_ago(80)), "nothing was checked");
}

#[test]
fn fetching_is_a_recorded_call_that_takes_sudo_only_where_it_must() {
    let Some(Scene { gateway, host, agent }) = Scene::with_sudo("ask") else { return };
    let call = agent.exec("true");
    gateway.cli(&["approve", id(&call)]);
    agent.outcome(&call);
    go_round(&host);
    let path = host.path("auth log");
    fs::write(path.with_extension("1"), host.log()).unwrap();
    succeeds(Command::new("gzip").arg(path.with_extension("1")));
    succeeds(Command::new("chmod").arg("600").arg(path.with_extension("1.gz")));

    assert_says(gateway.cli_fails(1, &["reconcile", "web", "--fetch", path.to_str().unwrap()]), "1 not");
    let fetches = gateway.rows(&["history", "--reason", "sshd log"]);
    assert_eq!(
        Value::from_iter(fetches.iter().map(|row| json!([row["sudo"], row["succeeded"]]))),
        json!([[true, true], [false, false]])
    );
    let about_calls = gateway.rows(&["review"]).into_iter().filter(|found| found["callId"].is_string());
    assert!(about_calls.into_iter().all(|found| found["callId"] == id(&call)));
    assert_says(gateway.cli_fails(1, &["reconcile", "web", "--fetch", "/nowhere"]), "No such file");
}
