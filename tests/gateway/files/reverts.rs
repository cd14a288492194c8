//! What a call replaced: `show --before` and `--diff`, `revert_file`, and `sshledger revert`.

use super::*;

const ORIGINAL: &str = "unread-line\nDB_PASSWORD=old-Secret-77\nport=80\n";

#[test]
fn what_was_replaced_is_shown_masked_to_people_alone_and_is_put_back() {
    let Some(mut scene) = Scene::new("auto") else { return };
    scene.put("app.conf", ORIGINAL);
    let edited = scene.edit("app.conf", "port=80", "port=81");
    let written = scene.write("app.conf", "other\n");
    assert_fields(&written, json!({"revertible": true}));
    scene.gateway.kill_and_restart();
    let [before, diff] = ["--before", "--diff"].map(|part| scene.gateway.cli(&["show", id(&edited), part]));
    assert!(before.starts_with("unread-line\nDB_PASSWORD=[MASKED:") && before.ends_with("]\nport=80\n"), "{before}");
    assert!(diff.ends_with("]\n-port=80\n+port=81\n"), "{diff}");
    assert_eq!(scene.gateway.events("output_read").len(), 2);

    assert_refused(&scene.revert(&edited), "file_changed", "later changes");
    let reverts = [scene.revert(&written), scene.revert(&edited)];
    assert_fields(&reverts[1], json!({"status": "done", "path": scene.at("app.conf")}));
    assert_eq!(scene.file("app.conf"), ORIGINAL);
    for (call, stream) in
        [&edited, &written, &reverts[1]].into_iter().flat_map(|call| [(call, "stdout"), (call, "stderr")])
    {
        let page = scene.agent.on_host("exec_output", json!({"outputId": id(call), "stream": stream}));
        assert!(page["totalBytes"].as_u64().unwrap() <= "-port=80\n+port=81\n".len() as u64, "{page}");
    }
    for text in ["unread-line", "old-Secret-77"] {
        assert_eq!(scene.gateway.places_holding(text), [""; 0]);
    }
    let exported = scene.gateway.cli(&["export", "--format", "jsonl", "--with-output"]);
    assert!(exported.contains("\"replaced\"") && !exported.contains("unread-line"));
    let bundle = scene.gateway.path("bundle").display().to_string();
    scene.gateway.cli(&["bundle", "--call", id(&edited), "--output", &bundle]);
    scene.gateway.cli(&["verify", "--from", &bundle]);
    scene.gateway.cli(&["verify"]);
}

#[test]
fn a_new_file_is_removed_and_a_revert_is_judged_and_can_be_reverted() {
    let Some(scene) = Scene::asking() else { return };
    let made = scene.approved(&scene.write("new", "mine\n"));
    assert_says(scene.gateway.cli_fails(1, &["show", id(&made), "--before"]), "no such file before");
    let waiting = scene.revert(&made);
    assert_fields(
        &scene.card(&waiting),
        json!({"reverts": id(&made), "diff": "This removes the file.\n@@ -1 +0,0 @@\n-mine"}),
    );
    let removed = scene.approved(&waiting);
    assert!(removed["removed"] == true && !scene.at("new").exists(), "{removed}");
    scene.approved(&scene.revert(&removed));
    assert_eq!(scene.file("new"), "mine\n");
    scene.gateway.cli(&["rule", "add", "deny", "write_file ~/new"]);
    assert_refused(&scene.revert(&made), "denied_by_policy", "write_file");
}

#[test]
fn nothing_is_put_back_that_is_not_kept_or_into_another_file() {
    let Some(scene) = Scene::new("auto") else { return };
    scene.put("large", noise((1 << 20) + 1));
    let large = scene.write("large", "x");
    assert_fields(&large, json!({"status": "done", "revertible": false}));
    scene.put("largest", noise(1 << 20));
    assert_fields(&scene.revert(&scene.write("largest", "x")), json!({"bytesWritten": 1 << 20}));

    scene.put("file", ORIGINAL);
    let written = scene.write("file", "x");
    scene.gateway.connect("other", &scene.host, "auto");
    let elsewhere = scene.agent.on_host("revert_file", json!({"connection": "other", "callId": id(&written)}));
    assert_refused(&elsewhere, "unknown_call", "Unknown call");
    fs::rename(scene.at("file"), scene.at("public")).unwrap();
    symlink("public", scene.at("file")).unwrap();
    assert_refused(&scene.revert(&written), "file_changed", "no longer");

    let matching = scene.gateway.run(&["erase", "--matching", "--reason", "a test", "--dry-run"], "old-Secret-77");
    assert_says(String::from_utf8_lossy(&matching.stdout), id(&written));
    scene.gateway.cli(&["erase", id(&written), "--output-only", "--reason", "a test"]);
    let seq = scene.gateway.events("replaced").pop().unwrap()["seq"].as_u64().unwrap();
    assert!(scene.gateway.rows(&["events", "--raw"])[seq as usize]["body"].is_null());
    for earlier in [&large, &written, &scene.read("large")] {
        assert_refused(&scene.revert(earlier), "not_revertible", "not kept");
        assert_says(scene.gateway.cli_fails(1, &["show", id(earlier), "--diff"]), "not kept");
    }
    scene.gateway.cli(&["verify"]);
}

#[test]
fn a_person_reverts_under_their_own_name_and_the_safeguards_hold() {
    let Some(scene) = Scene::asking() else { return };
    let gateway = &scene.gateway;
    scene.put("file", "0");
    let [first, second] = ["1", "2"].map(|content| scene.approved(&scene.write("file", content)));
    gateway.add_person("ops", &[]);
    gateway.add_person("on-call", &["--role", "approver", "--all-connections"]);
    gateway.add_person("dev", &["--role", "member", "--all-connections"]);
    let token = gateway.row(&["agent", "add", "devs", "--owner", "dev"])["token"].take();
    let foreign =
        Agent::new(&gateway.url(), token.as_str().unwrap()).on_host("revert_file", json!({"callId": id(&second)}));
    assert_refused(&foreign, "unknown_call", "Unknown call");
    gateway.cli(&["agent", "revoke", "coder"]);

    let approver = gateway.log_in("on-call");
    let reverted = approver.row(&["revert", id(&second), "--reason", "it broke the site"]);
    assert_eq!(scene.file("file"), "1");
    let expected = json!({
        "tool": "revert_file", "requestedBy": "on-call", "owner": "on-call", "agent": "on-call (revert)",
        "decidedBy": "on-call", "reverts": id(&second), "reason": "it broke the site", "status": "done",
    });
    assert_fields(&gateway.row(&["show", id(&reverted)]), expected);
    assert_says(gateway.cli_fails(1, &["agent", "rotate", "on-call (revert)"]), "gets no token");
    assert_says(approver.cli_fails(1, &["revert", id(&second)]), "no longer as that call left it");

    gateway.cli(&["connection", "edit", "web", "--no-self-approval"]);
    assert_says(approver.cli_fails(1, &["revert", id(&first)]), "owner cannot approve");
    assert_eq!(scene.file("file"), "1");
    gateway.cli(&["approve", id(&gateway.wait_for_pending())]);
    wait_until("the file is put back", || scene.file("file") == "0");
    assert_eq!(gateway.rows(&["agent", "list"]).len(), 3);
}
