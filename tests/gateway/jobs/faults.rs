//! Crashes, broken links and hosts that lose their jobs.

use std::{thread, time::Duration};

use sshledger_test_hosts::Relay;

use super::*;

pub(crate) fn behind_a_relay() -> Option<(Scene, Relay)> {
    let (host, gateway) = (Host::builder().start()?, Gateway::start());
    let relay = Relay::to(host.port());
    let (address, key) = (format!("{}@127.0.0.1:{}", host.user(), relay.port()), host.key().file.display().to_string());
    gateway.cli(&["connection", "add", "web", &address, "--key", &key, "--mode", "auto"]);
    gateway.cli(&["connection", "trust", "web", "--fingerprint", &host.host_key().fingerprint()]);
    let agent = gateway.add_agent("coder");
    assert_fields(&agent.exec("true"), json!({"exitCode": 0}));
    Some((Scene { gateway, host, agent }, relay))
}

#[test]
fn the_log_is_whole_with_no_byte_twice_after_kills_and_cuts_in_mid_fetch() {
    let Some((mut scene, relay)) = behind_a_relay() else { return };
    let steps = (0..6)
        .map(|step| format!("seq {} {}; {}", step * 200_000 + 1, (step + 1) * 200_000, gate(&format!("step{step}"))));
    let job = Job::start(&scene, &steps.collect::<Vec<_>>().join("\n"));
    relay.set_speed(8_000_000);
    for step in 0..6u64 {
        let askers = [(); 2].map(|()| {
            let (agent, arguments) = (scene.agent.clone(), Agent::on_web(json!({"job": job.id})));
            thread::spawn(move || agent.try_call("job_status", arguments))
        });
        // Not a wait for anything: it spreads the faults over the stages of a fetch.
        thread::sleep(Duration::from_millis(70 * step));
        if step % 2 == 0 {
            scene.gateway.kill_and_restart()
        } else {
            relay.cut()
        }
        askers.into_iter().for_each(|asker| drop(asker.join().unwrap()));
        job.open(&format!("step{step}"));
    }
    assert_fields(&job.ended(), json!({"state": "exited", "exitCode": 0}));
    assert!(job.log() == numbers(1..=1_200_000));
    scene.gateway.cli(&["verify"]);
}

#[test]
fn a_job_that_ends_while_the_gateway_is_down_is_fetched_at_the_next_start() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let job = Job::start(&scene, &format!("echo one; {}; echo two", gate("go")));
    job.wait_for_log("one");
    scene.gateway.stop();
    job.open("go");
    wait_until("the job ends on the host", || job.directory().join("exit").exists());
    scene.gateway.serve();
    wait_until("the gateway has cleared the job away", || !job.directory().exists());
    assert_fields(&scene.gateway.row(&["job", "list"]), json!({"state": "exited", "exitCode": 0}));
    assert_eq!(scene.gateway.cli(&["show", &job.id, "--stdout"]), "one\ntwo\n");
}

#[test]
fn with_the_host_away_the_record_is_given_and_after_its_restart_the_job_is_lost() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let job = Job::start(&scene, &format!("echo seen; {}; echo unseen; exec sleep 300", gate("go")));
    job.wait_for_log("seen");
    scene.gateway.kill();
    job.open("go");
    wait_until("the host has the line", || fs::read(job.directory().join("log")).unwrap() == b"seen\nunseen\n");
    scene.host.stop();
    scene.gateway.serve();
    for result in [job.status(), job.call("job_logs", json!({}))] {
        assert_fields(&result, json!({"isError": false, "state": "running"}));
        assert!(result["syncError"].as_str().unwrap().contains("Could not connect"), "{result}");
    }
    assert_eq!(job.log(), "seen\n");
    let cancelled = job.cancel();
    assert_refused(&cancelled, "host_unreachable", "Could not connect");
    assert_fields(&cancelled, json!({"state": "running"}));
    assert!(scene.gateway.cli_fails(1, &["job", "cancel", &job.id]).contains("may still run"));

    scene.host.restart();
    assert_fields(&job.ended(), json!({"state": "lost", "exitCode": null, "syncError": null}));
    assert_eq!(job.log(), "seen\nunseen\n");
    assert!(!job.directory().exists());
}

#[test]
fn a_process_that_has_the_jobs_old_id_is_neither_taken_for_it_nor_killed() {
    for builder in [Host::builder(), Host::builder().without_proc()] {
        let Some(host) = builder.start() else { return };
        let mut scene = Scene::on(host, "auto");
        let job = Job::start(&scene, "exec sleep 300");
        scene.gateway.kill();
        scene.host.restart();
        // Ids cannot be chosen, so the job's files are given that of a process which another gateway starts.
        let stranger = Gateway::start();
        stranger.connect("web", &scene.host, "auto");
        let pid = stranger.add_agent("other").exec("sleep 505 >/dev/null 2>&1 & echo $!")["stdout"].take();
        for file in ["pid", "supervisor", "writer"] {
            fs::write(job.directory().join(file), pid.as_str().unwrap()).unwrap();
        }
        assert_fields(&scene.gateway.row(&["job", "cancel", &job.id]), json!({"state": "lost", "error": null}));
        assert!(scene.host.is_running("sleep 505"));
    }
}

#[test]
fn a_start_whose_answer_is_lost_is_an_error_with_the_jobs_id_and_is_then_found_running() {
    let Some((scene, relay)) = behind_a_relay() else { return };
    relay.set_round_trip(Duration::from_secs(8));
    let agent = scene.agent.clone();
    let start =
        thread::spawn(move || agent.on_host("start_job", json!({"command": "echo ran >> ~/count; exec sleep 506"})));
    wait_until("the job runs", || scene.file("count") == "ran\n");
    relay.cut();
    relay.set_round_trip(Duration::ZERO);
    let job = Job::of(&scene, start.join().unwrap());
    assert_refused(&job.started, "job_start_unconfirmed", "Do not start it again");

    let status = job.status();
    assert_fields(&status, json!({"state": "running"}));
    let pid = status["pid"].as_u64().unwrap() as u32;
    wait_until("the pid is the job's", || scene.host.processes().contains(&(pid, "sleep 506".into())));
    assert_eq!(scene.file("count"), "ran\n");
}

#[test]
fn a_start_that_is_cut_off_runs_no_part_and_stays_starting() {
    let Some((mut scene, relay)) = behind_a_relay() else { return };
    // What starts a job's shell takes about 8 KB, and the command's escaped line 35 KB.
    relay.cut_after(20_000);
    let command = format!("touch ~/ran\n# {}", "é".repeat(3500));
    let job = Job::of(&scene, scene.agent.on_host("start_job", json!({"command": command})));
    assert_refused(&job.started, "job_start_unconfirmed", "job_status");
    assert_fields(&job.started, json!({"state": "starting", "pid": null}));
    scene.gateway.kill_and_restart();
    assert_fields(&job.status(), json!({"state": "starting", "syncError": null}));
    assert_refused(&job.cancel(), "job_may_still_run", "did not confirm");
    assert!(!scene.host.home().join("ran").exists() && !job.directory().exists());
}

#[test]
fn a_job_outlives_its_supervisor_and_can_still_be_cancelled() {
    let Some(scene) = Scene::new("auto") else { return };
    let job = Job::start(&scene, &format!("{}; exit 5", gate("go")));
    let helpers = || {
        scene
            .host
            .processes()
            .into_iter()
            .filter(|(_, line)| line.contains("sshledger-job-") && line.contains(&job.id) && line.len() < 80)
    };
    wait_until("both helpers are there", || helpers().count() >= 2);
    assert!(helpers().map(|(_, line)| scene.host.kill(&line)).sum::<usize>() >= 2);
    assert_fields(&job.status(), json!({"state": "running"}));
    assert_fields(&job.cancel(), json!({"state": "cancelled"}));
}

#[test]
fn a_job_whose_directory_is_removed_still_ends_with_its_exit_code() {
    let Some(scene) = Scene::new("auto") else { return };
    let job = Job::start(&scene, &format!("echo first; {}; echo lost; exit 5", gate("go")));
    job.wait_for_log("first");
    fs::remove_dir_all(scene.host.home().join(".ssh-gateway")).unwrap();
    assert_fields(&job.status(), json!({"state": "running"}));
    job.open("go");
    assert_fields(&job.ended(), json!({"state": "exited", "exitCode": 5, "skippedBytes": 5}));
}

#[test]
fn a_job_on_a_full_disk_ends_with_its_exit_code() {
    let Some(scene) = Scene::with_sudo("auto") else { return };
    let small = "mkdir .ssh-gateway && sudo mount -t tmpfs -o size=64k,mode=777 tmpfs .ssh-gateway";
    assert_fields(&scene.agent.exec(small), json!({"exitCode": 0}));
    let job = Job::start(&scene, "seq 200000; exit 6");
    let ended = job.ended();
    assert_fields(&ended, json!({"state": "exited", "exitCode": 6}));
    let accounted = ended["outputBytes"].as_u64().unwrap() + ended["skippedBytes"].as_u64().unwrap_or(0);
    assert!(accounted == numbers(1..=200_000).len() as u64 && ended["outputBytes"] != accounted, "{ended}");
    wait_until("nothing is left of it", || !scene.host.processes().iter().any(|(_, line)| line.contains(&job.id)));
}
