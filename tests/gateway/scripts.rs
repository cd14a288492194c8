//! `execute_file`, and standing approvals.

use std::fs;

use crate::{
    fleet::{gate, on_web, open_gate},
    support::*,
};

/// Puts a script on the host, and gives the request that runs it.
fn place(scene: &Scene, name: &str, content: &str) -> Value {
    let path = scene.host.home().join(name);
    fs::write(&path, content).unwrap();
    on_web(json!({"path": path, "content": content}))
}

fn with(request: &Value, changes: Value) -> Value {
    let mut request = request.clone();
    request.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    request
}

#[track_caller]
fn run(scene: &Scene, request: &Value) -> Value {
    scene.agent.call("execute_file", request.clone())
}

#[test]
fn an_approved_script_runs_again_unasked_and_any_difference_asks() {
    let Some(host) = Host::builder().sudo().start() else { return };
    let mut scene = Scene::on(host, "ask");
    scene.gateway.cli(&["settings", "set", "approvalWaitSec", "0"]);
    scene.gateway.cli_with_input(&["connection", "sudo-password", "web"], PASSWORD);
    scene.gateway.connect("twin", &scene.host, "ask");
    let content = "rm -rf build\necho \"version 1: $1\"\n";
    let request = with(&place(&scene, "deploy.sh", content), json!({"args": ["a b"], "reuse_days": 7}));

    let waiting = run(&scene, &request);
    let card = scene.gateway.row(&["pending"]);
    assert_fields(&card["script"], json!({"content": content, "diff": null, "standingDays": 7}));
    assert_eq!(card["grounds"][0]["guard"], "destructive");
    assert!(scene.gateway.cli_fails(1, &["approve", id(&waiting), "--standing", "91"]).contains("1 to 90"));
    scene.gateway.cli(&["approve", id(&waiting), "--standing"]);
    assert_fields(&scene.agent.outcome(&waiting), json!({"stdout": "version 1: a b\n"}));
    scene.gateway.kill_and_restart();
    let again = run(&scene, &request);
    assert_fields(&again, json!({"status": "done", "stdout": "version 1: a b\n"}));
    let standing = scene.gateway.row(&["script", "list"]);
    let decided_by = format!("standing approval {}", standing["id"].as_str().unwrap());
    assert_eq!(scene.gateway.row(&["show", id(&again)])["decidedBy"], decided_by);
    let left = standing["expiresAt"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap()
        .duration_since(jiff::Timestamp::now());
    assert_eq!(left.as_hours(), 7 * 24 - 1);

    let differences = [
        json!({"content": content.replace("n 1", "n 2")}),
        json!({"args": ["a", "b"]}),
        json!({"server_id": "twin"}),
        json!({"username": "other"}),
        json!({"interpreter": "/bin/sh"}),
        json!({"path": "/srv/deploy.sh"}),
    ];
    for difference in differences {
        assert_eq!(run(&scene, &with(&request, difference.clone()))["status"], "awaiting_approval", "{difference}");
    }
    let shown = scene.gateway.cli(&["pending"]);
    assert!(shown.contains("-echo \"version 1: $1\"") && shown.contains("+echo \"version 2: $1\""), "{shown}");

    scene.gateway.cli(&["connection", "edit", "web", "--shell", "bash"]);
    assert_eq!(scene.gateway.row(&["script", "list"])["applies"], false);
    assert_eq!(run(&scene, &request)["status"], "awaiting_approval");
}

#[test]
fn rules_outrank_a_standing_approval_and_revoking_ends_it() {
    let Some(scene) = Scene::asking() else { return };
    let request = place(&scene, "job.sh", "for n in 1; do\n  nohup \"$1\" made\ndone\n");
    let request = with(&request, json!({"args": ["touch"]}));
    let waiting = run(&scene, &request);
    scene.gateway.cli(&["approve", id(&waiting), "--standing", "2"]);
    scene.agent.outcome(&waiting);

    for (effect, status) in [("deny", "denied"), ("ask", "awaiting_approval")] {
        let rule = scene.gateway.row(&["rule", "add", effect, "touch *"]);
        assert_eq!(run(&scene, &request)["status"], status);
        scene.gateway.cli(&["rule", "remove", rule["id"].as_str().unwrap()]);
    }
    let asked_again = scene.gateway.row(&["pending"]);
    assert_fields(&asked_again["script"], json!({"diff": "", "lastApproved": id(&waiting)}));
    scene.gateway.cli(&["approve", id(&asked_again), "--standing"]);
    scene.agent.outcome(&asked_again);
    assert_eq!(run(&scene, &request)["status"], "done");

    let standing = scene.gateway.row(&["script", "list"]);
    scene.gateway.cli(&["script", "revoke", &standing["id"].as_str().unwrap()[..4]]);
    assert_eq!(run(&scene, &request)["status"], "awaiting_approval");
    assert!(scene.gateway.rows(&["script", "list"]).is_empty());
    let command = scene.agent.exec("true");
    assert!(scene.gateway.cli_fails(1, &["approve", id(&command), "--standing"]).contains("execute_file"));
}

#[test]
fn an_allow_rule_for_the_file_does_not_speak_for_what_is_in_it() {
    let Some(scene) = Scene::asking() else { return };
    let status = |content: &str| run(&scene, &place(&scene, "x.sh", content))["status"].clone();
    scene.gateway.cli(&["rule", "add", "allow", &format!("/bin/bash {}/x.sh", scene.host.home().display())]);
    scene.gateway.cli(&["rule", "add", "deny", "passwd *"]);
    assert_eq!(status("echo fine\n"), "done");
    assert_eq!(status("rm -r cache\n"), "awaiting_approval");
    assert_eq!(status("doas true\n"), "awaiting_approval");
    assert_eq!(status("echo key >> ~/.ssh/authorized_keys\n"), "denied");
    assert_eq!(status(&format!("{}passwd x\n", "cp -a \"$from/a\" /srv/app/b/\n".repeat(2200))), "denied");

    let leaky = run(&scene, &place(&scene, "y.sh", "export DB_PASSWORD=hunter2-hunter2\n"));
    assert_refused(&leaky, "command_inline_credential", "inline credential");
    let leaky = run(&scene, &with(&place(&scene, "y.sh", "true"), json!({"args": ["--password", "hunter2-hunter2"]})));
    assert_refused(&leaky, "command_inline_credential", "inline credential");
    assert_eq!(scene.gateway.places_holding("hunter2-hunter2"), [""; 0]);
}

fn only_the_reviewed_bytes_run(host: Host, interpreter: &str) {
    let scene = Scene::on(host, "auto");
    let head = format!("echo \"$0|$#|$1\"; echo up > started; {}\n", gate("go"));
    // A shell reads a file as it goes, so a swap would reach what lies past its buffer.
    let content = format!("{head}{}echo reviewed\n\n", format!("#{}\n", "-".repeat(99)).repeat(400));
    let request =
        with(&place(&scene, "it's.sh", &content), json!({"interpreter": interpreter, "args": ["$x 'y'", ""]}));
    let path = request["path"].as_str().unwrap();

    let one_byte_off = content.replace("reviewed", "reviewer");
    for on_host in [
        one_byte_off.clone(),
        content.trim_end().into(),
        content.replace("reviewed", "rev\0iewed"),
        content.replace("\n\n", "\n\0"),
    ] {
        fs::write(path, on_host).unwrap();
        assert_refused(&run(&scene, &request), "file_hash_mismatch", "exactly the bytes");
    }
    assert_refused(&run(&scene, &with(&request, json!({"path": "/nowhere.sh"}))), "file_hash_mismatch", "missing");
    assert_eq!(scene.file("started"), "");

    fs::write(path, &content).unwrap();
    let running = run(&scene, &with(&request, json!({"timeout": 1})));
    wait_until("the script runs", || scene.file("started") == "up\n");
    fs::write(path, one_byte_off).unwrap();
    open_gate(&scene, "go");
    let expected = format!("{path}|2|$x 'y'\nreviewed\n");
    assert_fields(&scene.agent.outcome(&running), json!({"exitCode": 0, "stdout": expected, "stderr": ""}));
}

#[test]
fn swapping_the_file_after_the_check_changes_nothing() {
    let Some(host) = Host::builder().start() else { return };
    only_the_reviewed_bytes_run(host, "/bin/bash");
}

#[test]
fn swapping_changes_nothing_on_busybox_without_sha256sum() {
    let Some(host) = Host::builder().dropbear().busybox().start() else { return };
    only_the_reviewed_bytes_run(host, "/bin/sh");
}

#[test]
fn scripts_run_as_they_would_from_their_file() {
    let Some(scene) = Scene::new("auto") else { return };
    let main =
        "set -eu\nmain() { dirname \"${BASH_SOURCE[0]}\"; cat; exit 125; }\n[[ ${BASH_SOURCE[0]} != \"$0\" ]] || main";
    let stdout = format!("{}\n", scene.host.home().display());
    assert_fields(
        &run(&scene, &place(&scene, "main.sh", main)),
        json!({"status": "done", "exitCode": 125, "stdout": stdout}),
    );
    let largest = format!("#{}\necho ok", "'".repeat(65_536 - 9));
    assert_fields(&run(&scene, &place(&scene, "large.sh", &largest)), json!({"stdout": "ok\n"}));
    assert_refused(&run(&scene, &place(&scene, "larger.sh", &(largest + " "))), "limit_exceeded", "64 KiB");
    for relative in [json!({"path": "main.sh"}), json!({"interpreter": "bash"})] {
        assert_refused(
            &run(&scene, &with(&place(&scene, "main.sh", main), relative)),
            "invalid_parameters",
            "absolute",
        );
    }

    let Some(perl) = require_program("perl") else { return };
    let request = place(&scene, "tool.pl", "print \"$0\\n\"; print STDERR \"@ARGV\"; exit 7;");
    let result = run(&scene, &with(&request, json!({"interpreter": perl, "args": "[\"-x\", 2]"})));
    assert_fields(&result, json!({"exitCode": 7, "stderr": "-x 2"}));
    let copy = std::path::Path::new(result["stdout"].as_str().unwrap().trim());
    assert!(copy.ends_with("tool.pl") && !copy.parent().unwrap().exists(), "{result}");
}

#[test]
fn a_script_runs_as_another_user() {
    let Some(host) = Host::builder().sudo().start() else { return };
    let scene = Scene::on(host, "auto");
    scene.gateway.cli_with_input(&["connection", "sudo-password", "web"], PASSWORD);
    let request = with(&place(&scene, "who.sh", "id -un\n"), json!({"username": "root"}));
    assert!(run(&scene, &request)["stdout"].as_str().unwrap().ends_with("root\n"));
    assert_refused(&run(&scene, &with(&request, json!({"content": "id -gn\n"}))), "file_hash_mismatch", "exactly");
}
