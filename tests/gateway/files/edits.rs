//! `edit_file`.

use super::*;

#[test]
fn the_old_text_occurs_once_and_a_miss_is_named() {
    let Some(scene) = Scene::new("auto") else { return };
    set_mode(&scene.put("site.conf", "a 80\r\nb 80\r\n"), 0o640);
    assert_refused(&scene.edit("site.conf", "80", "81"), "old_text_not_unique", "2 times");
    assert_refused(&scene.edit("site.conf", "c", "d"), "old_text_not_found", "Read the file again");
    assert_refused(&scene.edit("site.conf", "", "d"), "invalid_parameters", "empty");
    assert_refused(&scene.edit("missing", "a", "b"), "no_such_file", "list_dir");
    assert_refused(&scene.edit("~", "a", "b"), "not_a_regular_file", "regular");
    assert_fields(&scene.edit("site.conf", "80\nb", "80\nc"), json!({"replacements": 1, "bytesWritten": 12}));
    let all = json!({"path": "site.conf", "oldText": " 80", "newText": "", "replaceAll": true});
    assert_fields(&scene.agent.on_host("edit_file", all), json!({"replacements": 2}));
    assert_eq!(
        (scene.file("site.conf"), fs::metadata(scene.at("site.conf")).unwrap().mode() & 0o777),
        ("a\r\nc\r\n".into(), 0o640)
    );
}

#[test]
fn edits_at_the_same_time_are_all_kept() {
    let Some(scene) = Scene::new("auto") else { return };
    scene.put("file", "0-1-2-3-4-5-");
    std::thread::scope(|threads| {
        for (number, agent) in (0..6).map(|number| (number, &scene.agent)) {
            let edit = json!({"path": "file", "oldText": format!("{number}-"), "newText": format!("{number}+")});
            threads.spawn(move || assert_fields(&agent.on_host("edit_file", edit), json!({"status": "done"})));
        }
    });
    assert_eq!(scene.file("file"), "0+1+2+3+4+5+");
}

#[test]
fn a_file_with_secrets_is_edited_and_none_is_recorded_or_guessed() {
    let Some(scene) = Scene::with_sudo("auto") else { return };
    scene.put("app.conf", format!("login={PASSWORD}\nDB_PASSWORD=old-Secret-77\nport=80\n"));
    let read = scene.read("app.conf");
    let mask = read["content"].as_str().unwrap().lines().nth(1).unwrap().replace("DB_PASSWORD=", "");
    let [right, wrong] = ["=old-S", "=old-X"].map(|guess| scene.edit("app.conf", guess, "=x"));
    assert_refused(&right, "old_text_not_found", "masks");
    assert_eq!(right["error"], wrong["error"]);
    assert_refused(&scene.edit("app.conf", "DB_PASSWORD", "colour"), "redacted_content", "no longer be masked");

    assert_fields(&scene.edit("app.conf", "login=[REDACTED]", "user=a\nlogin=[REDACTED]"), json!({"status": "done"}));
    let changed = scene.edit("app.conf", &mask, "new-Secret-88");
    assert_eq!(scene.file("app.conf"), format!("user=a\nlogin={PASSWORD}\nDB_PASSWORD=new-Secret-88\nport=80\n"));
    assert!(scene.recorded(&changed).starts_with(&format!("-{mask}\n+[MASKED:")));
    for secret in [PASSWORD, "old-Secret-77", "new-Secret-88"] {
        assert_eq!(scene.gateway.places_holding(secret), [""; 0]);
    }
}

#[test]
fn the_approver_sees_the_diff_and_it_binds_the_file() {
    let Some(mut scene) = Scene::asking() else { return };
    scene.put("site.conf", b"# caf\xe9\nport 80\n");
    let [first, second] = ["443", "444"].map(|port| scene.edit("site.conf", "80", port));
    scene.gateway.kill_and_restart();
    let diff = "@@ -1,2 +1,2 @@\n # caf\u{fffd}\n-port 80\n+port 443";
    assert_fields(&scene.card(&first), json!({"command": "edit_file site.conf", "diff": diff, "willFail": null}));
    assert_fields(&scene.approved(&first), json!({"status": "done"}));
    assert_refused(&scene.approved(&second), "file_changed", "nothing was written");
    assert_eq!(fs::read(scene.at("site.conf")).unwrap(), b"# caf\xe9\nport 443\n");

    scene.put("long", "\n".repeat(200_001) + "old");
    assert_says(scene.card(&scene.edit("long", "old", "new"))["diff"].as_str().unwrap(), "-old\n+new");
}
