//! `scp` and `sftp`.

use std::{fs, os::unix::fs::MetadataExt};

use super::{history, last, scene};
use crate::{files::noise, support::*};

const TREE: &str = "mkdir -p site/a/b && for n in $(seq 20); do echo $n > site/a/$n; done && echo deep > 'site/a/b/é ü' && : > site/empty";

#[test]
fn a_directory_is_copied_each_way_with_one_approval() {
    let Some((Scene { gateway, host, .. }, client)) = &scene("ask") else { return };
    client.succeeds(&format!("{TREE} && chmod 751 site/a/1 && touch -d 2020-01-01 site/a/1"));
    fs::write(client.path("site/large"), noise(9 << 20)).unwrap();
    let [card] = client.approving(gateway, &["--run"], "scp -rp site web:").expect(0).cards.try_into().unwrap();
    assert_says(card["run"].as_str().unwrap(), &format!("in {}/site and below", host.home().display()));
    assert_eq!(
        client.approving(gateway, &["--run"], "scp -rp web:site back && diff -r site back").expect(0).cards.len(),
        1
    );
    for copy in [host.home().join("site/a/1"), client.path("back/a/1")] {
        let (copy, original) = (copy.metadata().unwrap(), client.path("site/a/1").metadata().unwrap());
        assert_eq!((copy.mode(), copy.mtime()), (original.mode(), original.mtime()));
    }
    let sha256 = hex::encode(sshledger_events::Sha256::of(&[&noise(9 << 20)]));
    for calls in ["upload", "download"].map(|tool| history(gateway, tool)) {
        let large = calls.iter().find(|call| call["path"].as_str().unwrap().ends_with("large")).unwrap();
        assert_fields(large, json!({"bytes": 9 << 20, "sha256": sha256, "status": "done"}));
        assert_eq!(calls.len(), 23);
    }
}

#[test]
fn one_file_takes_one_approval_that_shows_its_checksum_and_replaces_a_longer_one() {
    let Some((scene @ Scene { gateway, .. }, client)) = &scene("ask") else { return };
    client.approving(gateway, &[], "ssh web 'echo a much longer text > note'").expect(0);
    let [card] =
        client.approving(gateway, &[], "echo short > note && scp note web:").expect(0).cards.try_into().unwrap();
    assert_fields(&card, json!({"bytes": 6, "sha256": hex::encode(sshledger_events::Sha256::of(&[b"short\n"]))}));
    assert_eq!(scene.file("note"), "short\n");
}

#[test]
fn a_run_keeps_to_its_directory_and_its_direction() {
    let Some((Scene { gateway, .. }, client)) = &scene("ask") else { return };
    let batch = "printf '%s\\n' 'mkdir d' 'put config d/one' 'put config two' 'get d/one' | sftp -b - web";
    let cards = client.approving(gateway, &["--run"], batch).expect(0).cards;
    assert_eq!(Vec::from_iter(cards.iter().map(|card| card["tool"].clone())), ["change_file", "upload", "download"]);
}

#[test]
fn each_operation_is_a_call_under_the_file_rules_and_guards() {
    let Some((scene @ Scene { gateway, host, .. }, client)) = &scene("auto") else { return };
    let sftp = |lines: &str| client.run(&format!("echo x > x; echo '{lines}' | sftp -b - web"));
    let listed = sftp(
        "mkdir d\nput x d/a\nrename d/a d/b\nchmod 640 d/b\nsymlink b d/link\nls -l d\nrm d/link\nmkdir e\nrmdir e",
    )
    .expect(0)
    .stdout;
    assert!(listed.contains("-rw-r-----") && listed.contains("lrwxrwxrwx"), "{listed}");
    assert_eq!((scene.file("d/b"), host.home().join("d").read_dir().unwrap().count()), ("x\n".into(), 1));
    assert_eq!(history(gateway, "change_file").len(), 7);

    client.succeeds("ssh web 'mkdir -p app/private && echo s > app/private/key && ln -s app/private short'");
    for pattern in ["download ~/app/private/**", "upload ~/app/private/**"] {
        gateway.cli(&["rule", "add", "deny", pattern]);
    }
    for lines in [
        "get app/private/key",
        "get short/key",
        "put x short/key",
        "rm app/private/key",
        "rename app/private/key k",
        "rename app moved",
        "symlink app/private/key k",
        "rename d/b short/b",
    ] {
        sftp(lines).expect_refusal("deny rule");
    }
    let moved =
        client.approving(gateway, &[], "ssh web mkdir .config && echo 'rename .config c' | sftp -b - web").expect(0);
    assert_says(moved.cards[0]["why"].as_str().unwrap(), "what may lie below");
    sftp("put x .ssh/authorized_keys").expect_refusal("ssh-config guard");
    sftp("rename d/b authorized_keys").expect_refusal("ssh-config guard");
    client.run("echo longer > x; echo 'reput x d/b' | sftp -b - web").expect_refusal("written whole");
    assert_eq!((scene.file("app/private/key"), scene.file("d/b")), ("s\n".into(), "x\n".into()));
    client.run("scp web:missing .").expect_refusal("No such file");
}

#[test]
fn a_crash_in_mid_copy_loses_no_record_and_leaves_the_old_file() {
    let Some((mut scene, client)) = scene("auto") else { return };
    let home = scene.host.home();
    client.succeeds("ssh web 'printf old > large'");
    fs::write(client.path("large"), noise(64 << 20)).unwrap();
    let copy = client.start("echo 1 > first && exec scp -l 40000 first large web:");
    let is_staged = || {
        home.read_dir()
            .unwrap()
            .flatten()
            .any(|it| it.path().extension() == Some("tmp".as_ref()) && it.metadata().is_ok_and(|it| it.len() > 1 << 20))
    };
    wait_until("it is under way", is_staged);
    scene.gateway.kill_and_restart();
    assert_ne!(copy.end().status, 0);
    assert_fields(&history(&scene.gateway, "upload")[0], json!({"status": "done", "bytes": 2}));
    assert_says(last(&scene.gateway, "upload")["error"].as_str().unwrap(), "stopped before the transfer had ended");
    wait_until("the temporary file is gone", || !is_staged());
    assert_eq!((scene.file("large"), scene.gateway.row(&["verify"])["ok"].as_bool()), ("old".into(), Some(true)));
}
