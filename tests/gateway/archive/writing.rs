//! What a gateway does when its archive, its credentials or its own home are not as it left them.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    path::{Path, PathBuf},
};

use super::{Bucket, archiving_to_a_directory, column, wait_until_archived};
use crate::support::*;

fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { contents(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() })
        .collect()
}

#[test]
fn credentials_are_explicit_and_an_archive_that_does_not_work_is_not_added() {
    let Some(bucket) = Bucket::new(false) else { return };
    let (gateway, server) = (Gateway::start(), &bucket.server);
    let at_the_server = ["--endpoint", &server.endpoint];
    for command in [&["archive", "add"][..], &["history", "--from"], &["restore"]] {
        let said = gateway.cli_fails(1, &[command, &[&bucket.address], &at_the_server].concat());
        assert!(said.contains("needs credentials") && said.contains("AWS_ACCESS_KEY_ID"), "{said}");
    }
    let add = |address: &str, secret: &str| {
        let arguments = [&["archive", "add", address, "--credentials-stdin"][..], &at_the_server].concat();
        let output = gateway.run(&arguments, &format!("\u{feff}archivist\r\n{secret} \r\n"));
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    assert!(add(&bucket.address, "wrong-secret").1.contains("SignatureDoesNotMatch. Check the credentials"));
    assert!(add("s3://no-such-bucket", &server.secret).1.contains("Create the bucket first"));
    assert!(
        gateway.cli_fails(1, &["archive", "add", gateway.home().join("inner").to_str().unwrap()]).contains("outside")
    );
    assert!(gateway.cli_fails(2, &["archive", "add", "https://example.com/logs"]).contains("s3://BUCKET/PREFIX"));
    assert_eq!((gateway.events("archive_set").len(), bucket.objects().len()), (0, 0));

    assert!(add(&bucket.address, &server.secret).0);
    assert!(add(&bucket.address, &server.secret).1.contains("exists already"));
    let replace = |secret: &str| {
        gateway.run(&["archive", "credentials", "--credentials-stdin"], &format!("archivist\n{secret}\n"))
    };
    assert!(!replace("wrong-secret").status.success() && replace(&server.secret).status.success());
    wait_until_archived(&gateway);
    assert_eq!(gateway.places_holding(&server.secret), [""; 0]);

    let secrets = || fs::read_dir(gateway.home().join("secrets")).unwrap().count();
    let before = secrets();
    gateway.cli(&["archive", "remove", &bucket.address]);
    assert_eq!((secrets(), gateway.rows(&["archive", "list"]).len()), (before - 1, 0));
    assert_eq!(bucket.reader().rows(&["events", "--from", &bucket.address]).last().unwrap()["kind"], "archive_removed");
}

/// No real server at hand ignores the condition, so this one stands in: it is empty, and says yes to everything.
#[test]
fn a_server_that_would_overwrite_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let head: Vec<_> =
                stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            stream.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
            let answer =
                "HTTP/1.1 200 OK\r\nETag: \"1\"\r\nConnection: close\r\n\r\n<ListBucketResult></ListBucketResult>";
            stream.get_mut().write_all(answer.as_bytes()).unwrap();
        }
    });
    let arguments = ["archive", "add", "s3://logs", "--endpoint", &endpoint, "--credentials-stdin"];
    let said = String::from_utf8(Gateway::stopped().run(&arguments, "id\nsecret\n").stderr).unwrap();
    assert!(said.contains("honours If-None-Match"), "{said}");
}

#[test]
fn a_crash_between_the_objects_or_before_the_cursor_loses_nothing_and_changes_nothing() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let directory = scene.gateway.path("archive");
    let from = directory.to_str().unwrap();
    scene.gateway.cli(&["archive", "add", from, "--name", "one"]);
    wait_until_archived(&scene.gateway);
    scene.gateway.cli(&["settings", "set", "archiveIntervalSec", "3600"]);
    scene.gateway.cli(&["archive", "sync"]);
    let old_cursors = contents(&scene.gateway.home().join("cursors"));
    for (round, loses_the_segment) in [false, true].into_iter().enumerate() {
        scene.agent.exec("echo more");
        scene.gateway.kill();
        scene.gateway.cli(&["archive", "sync"]);
        old_cursors.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        if loses_the_segment {
            fs::remove_file(contents(&directory.join("one/log")).pop_last().unwrap().0).unwrap();
        }
        let before = contents(&directory);
        scene.gateway.serve();
        scene.gateway.cli(&["archive", "sync"]);
        let after = contents(&directory);
        assert!(before.iter().all(|(path, bytes)| after.get(path) == Some(bytes)));
        assert_eq!(scene.gateway.rows(&["history", "--from", from]).len(), round + 1);
        assert_eq!(scene.gateway.row(&["verify", "--from", from])["events"], scene.gateway.row(&["verify"])["events"]);
    }
}

#[test]
fn a_rolled_back_home_stops_at_its_own_objects_and_after_recovery_goes_on_beside_them() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let directory = scene.gateway.path("archive");
    let from = directory.to_str().unwrap();
    scene.gateway.cli(&["archive", "add", from, "--name", "one"]);
    let shared = scene.agent.exec("echo shared");
    scene.gateway.stop();
    let mut backup = scene.gateway.copy();
    scene.gateway.serve();
    let hidden = scene.agent.exec("echo hidden");
    scene.gateway.stop();
    let before = contents(&directory);

    backup.serve();
    wait_until("the archive is paused", || backup.row(&["archive", "list"])["trouble"]["paused"] == true);
    assert!(backup.cli_fails(1, &["archive", "sync"]).contains("recover --restored"));
    backup.stop();
    assert_eq!(contents(&directory), before);

    backup.cli(&["recover", "--restored"]);
    backup.cli(&["archive", "sync"]);
    assert_eq!(column(&backup.rows(&["verify", "--from", from]), "gateway"), ["one~2", "one"]);
    let history = backup.rows(&["history", "--from", from]);
    assert_eq!(
        (column(&history, "callId"), column(&history, "gateway")),
        (vec![id(&hidden), id(&shared)], vec!["one", "one~2"])
    );
    assert_eq!(backup.row(&["show", id(&shared), "--from", from, "--gateway", "one~1"])["gateway"], "one");
    assert!(scene.gateway.cli_fails(1, &["archive", "sync"]).contains("a copy of it is running"));
    assert_eq!(Gateway::stopped().row(&["restore", from])["gateway"], "one~2");

    let stranger = Gateway::stopped();
    assert!(stranger.cli_fails(1, &["archive", "add", from, "--name", "one"]).contains("another gateway"));
    assert!(stranger.cli_fails(1, &["archive", "add", from, "--name", "../one"]).contains("no name for a gateway"));
}

#[test]
fn of_two_running_copies_of_a_home_only_one_writes() {
    let (mut original, directory) = archiving_to_a_directory();
    let mut clone = original.copy();
    original.serve();
    wait_until_archived(&original);
    clone.serve();
    wait_until("the clone gives way", || clone.row(&["archive", "list"])["trouble"]["paused"] == true);
    original.cli(&["key", "rotate"]);
    original.stop();
    let checkpoint = original.write("checkpoint", original.cli(&["checkpoint"]));
    assert_eq!(original.row(&["verify", "--from", &directory, "--checkpoint", &checkpoint])["unsignedEvents"], 0);
}

#[test]
fn expiry_waits_for_an_archive_that_is_away_and_calls_do_not() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let (directory, away) = (scene.gateway.path("archive"), scene.gateway.path("away"));
    let from = directory.to_str().unwrap();
    let call = scene.agent.exec("echo old");
    scene.gateway.stop();
    scene.gateway.age(401);
    scene.gateway.cli(&["archive", "add", from]);
    fs::rename(&directory, &away).unwrap();

    scene.gateway.serve();
    assert_eq!(scene.agent.exec("echo new")["stdout"], "new\n");
    wait_until("the archive fails", || scene.gateway.row(&["archive", "list"])["trouble"].is_object());
    let waiting = scene.gateway.run(&["expire", "--trust-clock"], "");
    assert!(String::from_utf8_lossy(&waiting.stderr).contains("archive"), "{waiting:?}");
    assert!(scene.gateway.row(&["show", id(&call)])["erased"].is_null() && !directory.exists());

    fs::rename(&away, &directory).unwrap();
    wait_until_archived(&scene.gateway);
    assert_eq!(scene.gateway.row(&["expire"])["calls"], 1);
    scene.gateway.cli(&["archive", "sync"]);
    assert_eq!(scene.gateway.cli(&["show", id(&call), "--stdout", "--from", from, "--ignore-erasures"]), "old\n");
}
