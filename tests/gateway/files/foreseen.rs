//! Calls that are sure to fail, and would wait for a person.

use super::*;
use crate::fleet::on_web;

#[test]
fn the_agent_is_told_if_it_may_read_the_file_and_otherwise_the_approver() {
    let Some(scene) = Scene::asking() else { return };
    scene.put("file", "a a\n");
    set_mode(&scene.put("read-only", "old"), 0o444);
    set_mode(&scene.make_directory("locked"), 0o555);
    let times = || {
        ["", "file", "locked"].map(|name| fs::metadata(scene.at(name)).map(|it| (it.ctime(), it.ctime_nsec())).unwrap())
    };
    let before = times();
    let upload = |path| scene.agent.on_host("upload", json!({"remotePath": path}));
    let script = |name| {
        scene.agent.call("execute_file", on_web(json!({"path": scene.at(name), "content": "id\n", "timeout": 1})))
    };
    let calls = || {
        let deep = json!({"path": "locked/a/b", "content": "x", "createDirs": true});
        [
            (scene.write("read-only", "x"), "permission_denied", "sudo: true"),
            (scene.write("locked/new", "x"), "permission_denied", "sudo: true"),
            (scene.agent.on_host("write_file", deep), "permission_denied", "sudo: true"),
            (scene.write("missing/new", "x"), "no_such_file", "createDirs"),
            (scene.write("locked", "x"), "is_a_directory", "Is a directory"),
            (upload("read-only"), "permission_denied", "sudo: true"),
            (upload("missing/deeper/new"), "no_such_file", "createDirs"),
            (scene.edit("read-only", "old", "new"), "permission_denied", "sudo: true"),
            (scene.edit("file", "a", "b"), "old_text_not_unique", "2 times"),
            (scene.edit("file", "c", "b"), "old_text_not_found", "not in the file"),
            (script("missing.sh"), "file_hash_mismatch", "is missing"),
            (script("file"), "file_hash_mismatch", "exactly the bytes"),
        ]
    };
    for (waiting, _, text) in calls() {
        assert_says(scene.card(&waiting)["willFail"].as_str().unwrap_or_default(), text);
        assert!(
            !waiting.to_string().contains(text) && !scene.gateway.cli(&["show", id(&waiting), "--json"]).contains(text)
        );
        assert_says(scene.gateway.cli(&["pending"]), "WILL FAIL");
        scene.gateway.cli(&["deny", id(&waiting)]);
    }

    scene.gateway.cli(&["rule", "add", "allow", "read_file ~/**"]);
    for (refused, code, text) in calls() {
        assert_refused(&refused, code, text);
    }
    let deep = scene.agent.on_host("write_file", json!({"path": "a/b/c", "content": "x", "createDirs": true}));
    assert_fields(&scene.card(&deep), json!({"willFail": null, "createDirs": true}));
    for waiting in [scene.write("file", "x"), upload("new")] {
        assert_fields(&scene.card(&waiting), json!({"willFail": null}));
    }
    assert!(times() == before && scene.gateway.events("dispatched").is_empty());

    // That a script with a secret differs is for the approver alone, or the secret could be guessed.
    scene.put("secret.sh", "DB_PASSWORD=hunter2\n");
    assert!(scene.card(&script("secret.sh"))["willFail"].is_string());
    scene.put("right.sh", "id\n");
    assert_fields(&scene.card(&script("right.sh")), json!({"willFail": null}));
}

#[test]
fn an_uploads_card_says_what_content_is_approved() {
    let Some(scene) = Scene::asking() else { return };
    let open = scene.agent.on_host("upload", json!({"remotePath": "a"}));
    assert_says(scene.gateway.cli(&["pending"]), "ANY content is approved");
    scene.gateway.cli(&["deny", id(&open)]);
    let sha256 = "ab".repeat(32);
    let pinned = scene.agent.on_host("upload", json!({"remotePath": "a", "bytes": 12, "sha256": sha256}));
    assert_fields(&scene.card(&pinned), json!({"bytes": 12, "sha256": sha256}));
    assert_says(scene.gateway.cli(&["pending"]), "12 bytes, with the SHA-256 below");
    let huge = scene.agent.on_host("upload", json!({"remotePath": "a", "bytes": 1u64 << 60}));
    assert_refused(&huge, "file_too_large", "transferMaxBytes");
}
