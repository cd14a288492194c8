//! A job's log: pages, tails, limits and secrets.

use super::*;

const SECRET: &str = "q7Zk-x91Lw-Vb3t-0Rr8";

#[test]
fn logs_come_by_offset_or_by_tail_within_the_agents_limit() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let token = scene.gateway.row(&["agent", "add", "small", "--output-limit", "2KiB"])["token"].take();
    scene.agent = Agent::new(&scene.gateway.url(), token.as_str().unwrap());
    let job = Job::start(
        &scene,
        "seq 1 3 >/dev/stdout; seq 4 6 >/dev/stderr; for n in $(seq 2000); do printf €; done; printf '\\nx\\nend'",
    );
    job.ended();
    let whole = format!("{}{}\nx\nend", numbers(1..=6), "€".repeat(2000));
    assert_eq!(job.log(), whole);
    let (total, logs) = (whole.len(), |arguments| job.call("job_logs", arguments));
    let first = logs(json!({}));
    let shown = first["content"].as_str().unwrap().len();
    assert_fields(&first, json!({"offset": 0, "nextOffset": shown, "totalBytes": total, "state": "exited"}));
    assert!((1500..2048).contains(&shown), "{shown}");
    assert_fields(&logs(json!({"tail": "2"})), json!({"content": "x\nend", "offset": total - 5, "nextOffset": total}));
    assert_fields(&logs(json!({"tail": 0})), json!({"content": "", "nextOffset": total}));
    let last = logs(json!({"tail": 99}));
    let offset = last["offset"].as_u64().unwrap() as usize;
    assert_fields(&last, json!({"content": whole[offset..], "nextOffset": total}));
    assert!((1024..2048).contains(&(total - offset)), "{offset}");
    assert_fields(&logs(json!({"offset": total + 9})), json!({"content": "", "totalBytes": total}));
    assert_refused(&logs(json!({"offset": 0, "tail": 1})), "invalid_parameters", "not both");

    let binary = Job::start(&scene, r"printf '\377\376'");
    binary.ended();
    assert_fields(&binary.call("job_logs", json!({})), json!({"content": "//4=", "encoding": "base64"}));
}

fn bytes_on_host(job: &Job) -> u64 {
    let files = fs::read_dir(job.directory()).unwrap().flatten();
    let logs = files.filter(|file| file.file_name().to_string_lossy().starts_with("log"));
    logs.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

#[test]
fn the_hosts_copy_of_a_log_is_bounded_and_keeps_its_start_and_end() {
    let Some(mut scene) = Scene::new("auto") else { return };
    scene.gateway.cli(&["settings", "set", "jobStoredOutputLimitBytes", "1MiB"]);
    let job = Job::start(&scene, &format!("{}; echo first; yes | head -c 200000000; echo last", gate("go")));
    scene.gateway.kill();
    job.open("go");
    wait_until("it has ended", || job.directory().join("exit").exists());
    assert!(bytes_on_host(&job) <= 37 << 20);
    scene.gateway.serve();
    let ended = job.ended();
    assert_eq!(ended["outputBytes"].as_u64().unwrap() + ended["skippedBytes"].as_u64().unwrap(), 200_000_011);
    let log = job.log();
    assert!(log.starts_with("first\ny\n") && log.ends_with("y\nlast\n"));
}

#[test]
fn past_the_kept_limit_a_gap_is_recorded_and_the_last_mebibyte_followed() {
    const MIB: usize = 1 << 20;
    let Some(scene) = Scene::new("auto") else { return };
    assert_fields(&scene.gateway.row(&["settings", "get", "jobStoredOutputLimitBytes"]), json!({"value": 1 << 30}));
    scene.gateway.cli(&["settings", "set", "jobStoredOutputLimitBytes", "1MiB"]);
    let job = Job::start(&scene, &format!("seq 1 900000; {}; echo later", gate("go")));
    let printed = numbers(1..=900_000);
    wait_until("the host has it all", || bytes_on_host(&job) == printed.len() as u64);
    // A fetch reads on past the limit, by as much as a secret may take.
    let status = job.status();
    let kept = status["outputBytes"].as_u64().unwrap() as usize - MIB;
    assert!((MIB..MIB + 64 * 1024).contains(&kept), "{status}");
    let skipped = printed.len() - kept - MIB;
    assert_fields(&status, json!({"state": "running", "skippedBytes": skipped}));

    job.open("go");
    job.ended();
    assert!(job.log() == format!("{}{}later\n", &printed[..kept], &printed[kept + skipped..]));
    assert_fields(&job.call("job_logs", json!({})), json!({"gaps": [{"offset": kept, "bytes": skipped}]}));
    assert_fields(&job.call("job_logs", json!({"tail": 2})), json!({"content": "900000\nlater\n", "gaps": null}));
}

#[test]
fn a_gap_that_ends_inside_a_secret_shows_none_of_it() {
    let Some(scene) = Scene::new("auto") else { return };
    scene.gateway.cli(&["settings", "set", "jobStoredOutputLimitBytes", "1MiB"]);
    let command = "yes . | head -c 3000000; printf %s \"$API_TOKEN\"; yes . | head -c 1048561";
    let job = Job::start_with(&scene, json!({"command": command, "env": {"API_TOKEN": SECRET}}));
    wait_until("the job has printed it all", || job.directory().join("exit").exists() || !job.directory().exists());
    assert!(job.ended()["skippedBytes"].is_u64());
    assert_eq!(job.log().replace(['.', '\n'], ""), "[REDACTED]");
}

#[test]
fn a_log_that_is_emptied_on_the_host_is_followed_from_its_new_start() {
    let Some(scene) = Scene::new("auto") else { return };
    let job = Job::start(&scene, &format!("echo a long first line; {}; echo next", gate("go")));
    job.wait_for_log("line\n");
    fs::write(job.directory().join("log"), "").unwrap();
    job.open("go");
    job.ended();
    assert_fields(
        &job.call("job_logs", json!({})),
        json!({"content": "a long first line\nnext\n", "gaps": [{"offset": 18, "bytes": null}]}),
    );
}

#[test]
fn a_secret_is_redacted_across_fetches_and_restarts_and_kept_no_longer_than_the_job() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let stored = |gateway: &Gateway| fs::read_dir(gateway.home().join("secrets")).unwrap().count();
    let before = stored(&scene.gateway);
    let command = format!(
        "echo ready; {}; printf 'a %s b %s' \"$API_TOKEN\" \"${{API_TOKEN%-*}}\"; {}; printf -- '-%s c q7' \"${{API_TOKEN##*-}}\"",
        gate("print"),
        gate("go")
    );
    let job = Job::start_with(&scene, json!({"command": command, "env": {"API_TOKEN": SECRET}}));
    job.wait_for_log("ready");
    for file in fs::read_dir(job.directory()).unwrap() {
        assert!(!fs::read_to_string(file.unwrap().path()).unwrap().contains(SECRET));
    }
    assert!(!scene.host.processes().iter().any(|(_, arguments)| arguments.contains(SECRET)));

    job.open("print");
    job.wait_for_log(" b ");
    scene.gateway.kill_and_restart();
    assert_eq!(job.log(), "ready\na [REDACTED] b ");
    assert_eq!(stored(&scene.gateway), before + 1);
    job.open("go");
    job.ended();
    assert_eq!(job.log(), "ready\na [REDACTED] b [REDACTED] c q7");
    assert_eq!(stored(&scene.gateway), before);
    assert_eq!(scene.gateway.places_holding(&SECRET[..10]), [""; 0]);
}

#[test]
fn no_process_has_a_value_in_its_arguments_while_jobs_start() {
    let Some(scene) = Scene::new("auto") else { return };
    std::thread::scope(|scope| {
        let starts = scope.spawn(|| {
            for _ in 0..10 {
                scene.agent.on_host("start_job", json!({"command": "exec sleep 507", "env": {"API_TOKEN": SECRET}}));
            }
        });
        while !starts.is_finished() {
            assert!(!scene.host.processes().iter().any(|(_, arguments)| arguments.contains(SECRET)));
        }
    });
    assert_eq!(scene.gateway.rows(&["job", "list", "--running"]).len(), 10);
}
