//! rsync, git, and scp's old protocol.

use std::fs;

use super::{history, last, scene, with_client};
use crate::{files::noise, support::*};

const FIFTY_FILES: &str =
    "mkdir site && for n in $(seq 50); do echo DB_PASSWORD=hunter2hunter$n > \"site/file $n\"; done";
const GIT: &str = "git -c user.name=Tester -c user.email=tester@example.com";

#[test]
fn rsync_copies_fifty_files_with_one_approval_and_leaves_no_content_in_the_log() {
    let (Some(_), Some((Scene { gateway, host, .. }, client))) = (require_program("rsync"), &scene("ask")) else {
        return;
    };
    gateway.cli(&["rule", "preset", "read-only"]);
    client.succeeds(FIFTY_FILES);
    fs::write(client.path("site/noise"), noise(16 << 20)).unwrap();
    let [card] =
        client.approving(gateway, &[], "rsync -a --delete site/ 'web:my site/'").expect(0).cards.try_into().unwrap();
    let words = "rsync: may write any files at or below my site/, and DELETES those that the sender lacks";
    assert_eq!((card["meaning"].as_str(), host.home().join("my site").read_dir().unwrap().count()), (Some(words), 51));
    let call = last(gateway, "exec");
    assert_fields(&call, json!({"meaning": words, "outcome": "done", "isTransfer": true}));
    assert!(call["bytes"].as_u64() > Some(16 << 20) && call["sha256"].is_string());
    assert_says(gateway.cli(&["history"]), "[rsync: may write");

    let [card] = client
        .approving(gateway, &[], "rsync -a 'web:~/my site/' back/ && diff -r site back")
        .expect(0)
        .cards
        .try_into()
        .unwrap();
    assert_says(card["meaning"].as_str().unwrap(), "may read any files");
    assert_eq!(gateway.places_holding("hunter2hunter"), [""; 0]);
    assert_eq!(
        client
            .approving(gateway, &[], "scp -O -r site web:old && scp -O 'web:old/noise' . && cmp noise site/noise")
            .expect(0)
            .cards
            .len(),
        2
    );
}

#[test]
fn rules_and_guards_hold_for_rsync() {
    let (Some(_), Some((Scene { gateway, host, .. }, client))) = (require_program("rsync"), &scene("auto")) else {
        return;
    };
    client.succeeds(&format!("{FIFTY_FILES} && rsync -a site/ web:app/"));
    gateway.cli(&["rule", "add", "deny", "upload ~/app/private/**"]);
    gateway.cli(&["rule", "add", "deny", "download ~/app/*50"]);
    for line in [
        "site/ web:app/",
        "site/ web:app/private/x",
        "--backup-dir=../app/private -b site/ web:other/",
        "--backup-dir=../app/private -b config web:other/file",
        "web:app back",
        "'web:app/file*' back",
    ] {
        client.run(&format!("rsync -a {line}")).expect_refusal("deny rule");
    }
    client.succeeds("rsync 'web:app/file 1' .");
    let options =
        "-zHAXSP --bwlimit=99m --block-size=2k --timeout=60 --max-delete=9 --numeric-ids --inplace --stats --mkpath";
    client.succeeds(&format!("rsync -a site/ web:r1/ && rsync -a {options} --link-dest=../r1 site/ web:r2/"));
    client.run("rsync -a site/ web:.ssh/").expect_refusal("ssh-config guard");
    client.run("rsync -as site/ web:other/").expect_refusal("no rule can read them");
    client.run("rsync -a --rsync-path='cd app; rsync' site/ web:private/").expect_refusal("must be the whole command");
    assert!(!host.home().join("app/private").exists());

    gateway.cli(&["rule", "remove", gateway.rows(&["rule", "list"])[0]["id"].as_str().unwrap()]);
    let [card] = client.approving(gateway, &[], "rsync -a site/ web:").expect(0).cards.try_into().unwrap();
    assert_says(card["why"].as_str().unwrap(), "what may lie below");

    gateway.cli(&["settings", "set", "transferMaxBytes", "1MiB"]);
    fs::write(client.path("noise"), noise(8 << 20)).unwrap();
    client.run("rsync noise web:app/").expect_refusal("FILE_TOO_LARGE");
}

#[test]
fn rsync_runs_through_sudo_with_the_stored_password() {
    let (Some(_), Some((Scene { gateway, .. }, client))) =
        (require_program("rsync"), &Scene::with_sudo("auto").and_then(with_client))
    else {
        return;
    };
    client.succeeds("ssh web 'sudo install -d -m 700 locked' && rsync --rsync-path='sudo rsync' config web:locked/");
    assert_eq!(last(gateway, "exec")["sudo"], true);
    assert_eq!(client.succeeds("ssh web sudo stat -c %U locked/config"), "root\n");
    gateway.cli_with_input(&["connection", "sudo-password", "web"], "not the password");
    client.run("rsync --rsync-path='sudo rsync' config web:locked/").expect_refusal("password");
}

#[test]
fn git_pushes_and_clones_with_one_approval_each_and_under_the_rules() {
    let (Some(_), Some((Scene { gateway, .. }, client))) = (require_program("git"), &scene("ask")) else { return };
    client.approving(gateway, &[], "ssh web git init -q --bare -b main app.git").expect(0);
    client.succeeds(&format!("{FIFTY_FILES} && cd site && git init -q -b main && git add . && {GIT} commit -qm first"));
    let [card] =
        client.approving(gateway, &[], "git -C site push -q web:app.git main").expect(0).cards.try_into().unwrap();
    assert_says(card["meaning"].as_str().unwrap(), "git push: may add, move and delete any branch or tag of app.git");
    assert_eq!(
        client
            .approving(gateway, &["--rule"], "git clone -q web:app.git clone && diff -r -x .git site clone")
            .expect(0)
            .cards
            .len(),
        1
    );
    client.succeeds("git -C clone pull -q");

    gateway.cli(&["rule", "add", "deny", "upload ~/app.git/**"]);
    for place in ["app.git", "app", "~/app.git/"] {
        client.run(&format!("git -C site push 'web:{place}' main:other")).expect_refusal("deny rule");
    }
    client.run("git -C site push web:.ssh main").expect_refusal("ssh-config guard");
    assert_eq!(history(gateway, "exec").iter().filter(|call| call["status"] == "denied").count(), 4);
}

#[test]
fn a_crash_in_mid_rsync_loses_no_record_and_nothing_goes_on() {
    let (Some(_), Some((mut scene, client))) = (require_program("rsync"), scene("auto")) else { return };
    fs::write(client.path("noise"), noise(64 << 20)).unwrap();
    let copy = client.start("exec rsync --bwlimit=2m noise web:app/");
    wait_until("it is under way", || {
        scene.host.home().join("app").read_dir().is_ok_and(|mut files| files.next().is_some())
    });
    scene.gateway.kill_and_restart();
    assert_ne!(copy.end().status, 0);
    assert_fields(&last(&scene.gateway, "exec"), json!({"status": "interrupted", "isTransfer": true}));
    wait_until("rsync has ended", || scene.host.processes().iter().all(|(_, line)| !line.contains("rsync")));
    assert_eq!(
        (scene.gateway.rows(&["job", "list"]).len(), scene.gateway.row(&["verify"])["ok"].as_bool()),
        (0, Some(true))
    );
}
