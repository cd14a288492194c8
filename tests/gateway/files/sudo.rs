//! The file tools with `sudo: true`.

use super::*;

/// With `app/app.conf`, which only root can reach.
fn scene(mode: &str) -> Option<(Scene, PathBuf)> {
    let scene = Scene::with_sudo(mode)?;
    fs::create_dir(scene.at("app")).unwrap();
    let file = scene.at("app/app.conf");
    fs::write(&file, "port=80\n").unwrap();
    set_mode(&file, 0o640);
    set_mode(&scene.at("app"), 0o700);
    Some((scene, file))
}

fn as_root(scene: &Scene, tool: &str, mut arguments: Value) -> Value {
    arguments["sudo"] = true.into();
    scene.agent.on_host(tool, arguments)
}

#[test]
fn what_forbids_sudo_forbids_it_for_a_file() {
    let Some((scene, file)) = scene("auto") else { return };
    let read = |more: Value| {
        let mut arguments = more;
        arguments["path"] = json!(file);
        as_root(&scene, "read_file", arguments)
    };
    let session = scene.gateway.cli(&["work-session", "create", "OPS-1", "--connection", "web"]);
    let outside = read(json!({"workSessionId": session.trim()}));
    assert_eq!(outside["pendingApproval"]["category"], "SUDO_NO_WORKSESSION_POLICY", "{outside}");
    scene.gateway.connect("plain", &scene.host, "auto");
    assert_refused(&read(json!({"connection": "plain"})), "no_sudo_password", "sudo password");

    scene.gateway.cli(&["connection", "edit", "web", "--mode", "locked"]);
    scene.gateway.cli(&["rule", "add", "allow", "read_file ~/**"]);
    let denied = read(json!({}));
    assert_refused(&denied, "denied_by_policy", "does not allow sudo");
    assert_fields(&scene.gateway.row(&["show", id(&denied)]), json!({"sudo": true}));
    assert_refused(&scene.read("app/app.conf"), "permission_denied", "sudo: true");
}

#[test]
fn roots_file_is_read_edited_and_reverted() {
    let Some((scene, file)) = scene("auto") else { return };
    assert_fields(&as_root(&scene, "read_file", json!({"path": "app/app.conf"})), json!({"content": "port=80\n"}));
    assert_eq!(as_root(&scene, "list_dir", json!({"path": "~/app"}))["entries"][0]["name"], "app.conf");
    let edited = as_root(&scene, "edit_file", json!({"path": file, "oldText": "80", "newText": "81"}));
    assert_fields(&edited, json!({"status": "done", "inPlace": null}));
    let now = fs::metadata(&file).unwrap();
    assert_eq!((now.uid(), now.mode() & 0o777, scene.file("app/app.conf")), (0, 0o640, "port=81\n".into()));

    let reverted = scene.revert(&edited);
    assert_fields(&scene.gateway.row(&["show", id(&reverted)]), json!({"sudo": true, "status": "done"}));
    as_root(&scene, "write_file", json!({"path": "app/a/b", "content": "x", "createDirs": true}));
    assert_eq!([scene.file("app/app.conf"), scene.file("app/a/b")], ["port=80\n", "x"]);
    assert!(scene.litter().is_empty() && scene.gateway.places_holding(PASSWORD).is_empty());
}

#[test]
fn roots_file_is_transferred() {
    let Some((scene, file)) = scene("auto") else { return };
    let request = |tool, method| {
        let offer = as_root(&scene, tool, json!({"remotePath": file}));
        let request = scene.agent.http.request(method, offer["url"].as_str().unwrap_or_else(|| panic!("{offer}")));
        request.header("Authorization", offer["headers"]["Authorization"].as_str().unwrap())
    };
    assert!(request("upload", reqwest::Method::PUT).body("new").send().unwrap().status().is_success());
    assert_eq!(request("download", reqwest::Method::GET).send().unwrap().text().unwrap(), "new");
}

#[test]
fn the_card_and_its_rule_name_sudo_and_the_code_is_asked_for() {
    let Some((scene, file)) = scene("ask") else { return };
    let edit =
        |old: &str| as_root(&scene, "edit_file", json!({"path": file, "oldText": old, "newText": format!("{old}0")}));
    scene.gateway.cli(&["rule", "add", "allow", "edit_file ~/**"]);
    let waiting = edit("80");
    let expected = json!({
        "sudo": true, "sudoAsWritten": false, "willFail": null, "diff": "@@ -1 +1 @@\n-port=80\n+port=800",
        "proposedRules": [{
            "pattern": format!("sudo edit_file {}", file.display()), "connections": ["web"],
            "width": "with ANY content, not just this",
        }],
    });
    assert_fields(&scene.card(&waiting), expected);
    scene.gateway.cli(&["approve", id(&waiting), "--rule"]);
    scene.agent.outcome(&waiting);
    assert_fields(&edit("800"), json!({"status": "done"}));
    scene.gateway.cli(&["connection", "edit", "web", "--sudo-totp"]);
    assert_eq!(edit("8000")["pendingApproval"]["category"], "SUDO_PRESENCE_REQUIRED");
}
