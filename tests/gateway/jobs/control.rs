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
