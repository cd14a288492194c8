//! Who may start and cancel a job.

use super::*;

#[test]
fn starting_and_cancelling_wait_for_a_person_and_reading_does_not() {
    let Some(mut scene) = Scene::asking() else { return };
    let waiting = scene.agent.on_host("start_job", json!({"command": "exec sleep 508", "cwd": "/tmp"}));
    assert_fields(&waiting, json!({"status": "awaiting_approval", "jobId": null}));
    assert!(!scene.host.home().join(".ssh-gateway").exists());
    scene.gateway.cli(&["approve", id(&waiting)]);
    let job = Job::of(&scene, scene.agent.outcome(&waiting));
    assert_fields(&job.call("job_logs", json!({})), json!({"status": "done", "state": "running"}));

    let cancel = job.cancel();
    assert_fields(&cancel, json!({"status": "awaiting_approval"}));
    scene.gateway.kill_and_restart();
    let card = json!({"command": format!("cancel_job {}: exec sleep 508", job.id), "cwd": "/tmp"});
    assert_fields(&scene.gateway.row(&["pending"]), card);
    assert_fields(&job.status(), json!({"state": "running"}));
    scene.gateway.cli(&["approve", id(&cancel)]);
    assert_fields(&scene.agent.outcome(&cancel), json!({"jobId": job.id, "state": "cancelled", "exitCode": 143}));
    assert_eq!(scene.gateway.events("job_cancel_requested")[0]["body"]["call"], id(&cancel));
    // The command is the starting call's content, and must go when that call is erased.
    assert!(!scene.gateway.cli(&["show", id(&cancel), "--json"]).contains("sleep 508"));

    assert_fields(&job.cancel(), json!({"status": "done", "state": "cancelled"}));
    assert_eq!(scene.gateway.events("job_cancel_requested").len(), 1);
}

#[test]
fn rules_judge_a_cancel_on_the_jobs_command() {
    let Some(scene) = Scene::asking() else { return };
    scene.gateway.cli(&["rule", "add", "allow", "sleep *"]);
    let [allowed, denied] = ["sleep 509", "sleep 510"].map(|command| Job::start(&scene, command));
    scene.gateway.cli(&["rule", "add", "deny", "sleep 510"]);
    assert_fields(&allowed.cancel(), json!({"state": "cancelled"}));
    assert_refused(&denied.cancel(), "denied_by_policy", "deny rule");
    assert_refused(&scene.agent.on_host("start_job", json!({"command": "sleep 510"})), "denied_by_policy", "deny rule");
    assert_fields(&denied.status(), json!({"state": "running"}));
}

#[test]
fn a_job_that_ignores_term_is_killed_with_the_orphans_it_left() {
    let Some(scene) = Scene::new("auto") else { return };
    let job = Job::start(
        &scene,
        "trap '' TERM; (setsid sleep 511 >/dev/null 2>&1 &); (env -i sleep 512 &); sleep 513; touch ~/went-on",
    );
    let sleepers = ["sleep 511", "sleep 512", "sleep 513"];
    wait_until("the children run", || sleepers.iter().all(|sleeper| scene.host.is_running(sleeper)));
    let asked = std::time::Instant::now();
    assert_fields(&job.cancel(), json!({"isError": false, "state": "cancelled", "exitCode": 137}));
    assert!(asked.elapsed().as_secs() >= 5);
    assert!(
        !sleepers.iter().any(|sleeper| scene.host.is_running(sleeper)) && !scene.host.home().join("went-on").exists()
    );
}

#[test]
fn a_person_cancels_one_job_or_with_a_halt_all_in_its_scope() {
    let Some(scene) = Scene::new("auto") else { return };
    scene.gateway.connect("other", &scene.host, "auto");
    let [first, ..] = ["exec sleep 514", "exec sleep 515", "exec sleep 516"].map(|command| Job::start(&scene, command));
    let spared = Job::start_with(&scene, json!({"command": "exec sleep 517", "connection": "other"}));
    assert_fields(&scene.gateway.row(&["job", "cancel", &first.id[..8]]), json!({"state": "cancelled", "error": null}));
    assert_eq!(
        scene.gateway.events("job_cancel_requested")[0]["body"]["by"]["uid"],
        rustix::process::getuid().as_raw()
    );
    assert!(scene.gateway.cli_fails(1, &["job", "cancel", "nonsense"]).contains("sshledger job list"));

    scene.gateway.cli(&["halt", "--jobs=false"]);
    assert_refused(&scene.agent.on_host("start_job", json!({"command": "true"})), "halted", "halted");
    assert_eq!(scene.gateway.rows(&["job", "list", "--running"]).len(), 3);
    assert!(scene.host.is_running("sleep 515"));
    scene.gateway.cli(&["halt", "--jobs", "--connection", "web"]);
    assert_fields(&scene.gateway.row(&["job", "list", "--running"]), json!({"jobId": spared.id}));
    assert!(!["sleep 514", "sleep 515", "sleep 516"].iter().any(|sleeper| scene.host.is_running(sleeper)));
    assert!(scene.host.is_running("sleep 517"));
    assert_eq!(scene.gateway.row(&["job", "list", "--limit", "1"])["jobId"], spared.id);
}

/// Starts that many jobs on `web`, and halts them.
fn halt_many(scene: &Scene, count: usize) {
    scene.gateway.connect("other", &scene.host, "auto");
    let spared = Job::start_with(scene, json!({"command": "sleep 520", "connection": "other"}));
    let over = Job::start(scene, "exit 3");
    let odd =
        ["(unset SSHLEDGER_TAG; $(command -v setsid) sleep 521 &); sleep 522", "trap '' TERM; sleep 523", "sleep 524"];
    let [.., damaged] = odd.map(|command| Job::start(scene, command));
    fs::write(damaged.home.join(".ssh-gateway/jobs").join(&damaged.id).join("pid"), "not a number\n").unwrap();
    (0..count).for_each(|_| drop(Job::start(scene, "echo begun; sleep 525")));
    let sleepers = || scene.host.processes().into_iter().filter(|(_, line)| line.starts_with("sleep 52")).count();
    wait_until("all of them sleep", || sleepers() == count + 5);
    over.ended();

    let begun = std::time::Instant::now();
    scene.gateway.cli(&["halt", "--connection", "web"]);
    report(&format!("halting {count} jobs, and one that needs KILL: {:.1?}", begun.elapsed()));
    assert!(sleepers() == 1 && scene.host.is_running("sleep 520"), "{:?}", scene.host.processes());
    assert_fields(&scene.gateway.row(&["job", "list", "--running"]), json!({"jobId": spared.id}));
    let jobs = scene.gateway.rows(&["job", "list", "--limit", "200"]);
    assert_eq!(jobs.iter().filter(|job| job["state"] == "cancelled").count(), count + 3, "{jobs:?}");
}

#[test]
fn a_halt_ends_a_hundred_jobs_and_no_other() {
    let Some(scene) = Scene::new("auto") else { return };
    halt_many(&scene, 100);
}

#[test]
fn a_halt_ends_several_jobs_with_busybox_too() {
    let Some(host) = sshledger_test_hosts::Host::builder().dropbear().busybox().start() else { return };
    halt_many(&Scene::on(host, "auto"), 5);
}

#[test]
fn a_halt_names_only_the_job_whose_process_it_could_not_end() {
    let builder = sshledger_test_hosts::Host::builder().sudoers("tester ALL=(ALL) NOPASSWD: ALL");
    let Some(host) = builder.start() else { return };
    let scene = Scene::on(host, "auto");
    // The gateway does not see this sudo, so it stops the job with the login account's rights.
    fs::write(
        scene.host.home().join("as-root"),
        "sudo sh -c '(trap \"\" HUP TERM; sleep 526 & while kill -0 $!; do sleep 0.1; done) &'\n",
    )
    .unwrap();
    let [stubborn, plain] = ["sh ~/as-root; sleep 527", "sleep 528"].map(|command| Job::start(&scene, command));
    wait_until("they sleep", || ["sleep 526", "sleep 527", "sleep 528"].iter().all(|it| scene.host.is_running(it)));
    let said = scene.gateway.cli_fails(1, &["halt"]);
    assert_says(&said, &format!("{} on web may still run", stubborn.id));
    assert_says(&said, &format!("{} on web is cancelled", plain.id));
    assert!(!said.contains("goes on trying"), "its shell has ended, so nothing leads to the rest: {said}");
    assert!(!scene.host.is_running("sleep 527") && !scene.host.is_running("sleep 528"));
    assert_eq!(scene.host.kill("sleep 526"), 1);
}
