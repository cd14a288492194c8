//! `upload` and `download`, by running the `curl` line that they return.

use std::{
    fs,
    io::{Read, Write},
    os::unix::fs::{MetadataExt, chown, symlink},
    process::{Child, Command, Output, Stdio},
};

use sha2::{Digest, Sha256};
use sshledger_test_hosts::Relay;

use crate::{
    files::{OTHER, noise, set_mode},
    support::*,
};

const MIB: usize = 1 << 20;
/// More than all the buffers between the host and a `curl` whose output is not read.
const LARGE: u64 = 256 << 20;

fn scene() -> Option<Scene> {
    require_program("curl")?;
    Scene::new("auto")
}

impl Scene {
    fn upload(&self, path: &str) -> Value {
        self.agent.on_host("upload", json!({"remotePath": path}))
    }

    fn download(&self, path: &str) -> Value {
        self.agent.on_host("download", json!({"remotePath": path}))
    }

    fn send(&self, offer: &Value, content: impl AsRef<[u8]>) -> Output {
        curl(offer, &self.gateway.write("local", content))
    }

    /// An upload that has reached the host, and that goes on until its input is closed.
    fn begin_upload(&self, offer: &Value) -> Child {
        let mut curl = start_curl(offer, "-");
        curl.stdin.as_mut().unwrap().write_all(&noise(MIB)).unwrap();
        wait_until("content arrives", || self.litter().iter().any(|file| fs::metadata(file).unwrap().len() > 0));
        curl
    }

    fn sparse(&self, name: &str, length: u64) {
        fs::File::options().write(true).open(self.put(name, "")).unwrap().set_len(length).unwrap();
    }

    #[track_caller]
    fn assert_untouched(&self) {
        assert_eq!((self.file("target"), self.litter()), ("old".into(), vec![]));
    }

    /// Leads `web` through a link that can be cut.
    fn relay(&self) -> Relay {
        let relay = Relay::to(self.host.port());
        self.gateway.cli(&["connection", "remove", "web"]);
        let (address, key) = (format!("{}@127.0.0.1:{}", self.host.user(), relay.port()), &self.host.key().file);
        self.gateway.cli(&["connection", "add", "web", &address, "--key", key.to_str().unwrap(), "--mode", "auto"]);
        self.gateway.cli(&["connection", "trust", "web", "--fingerprint", &self.host.host_key().fingerprint()]);
        relay
    }
}

fn start_curl(offer: &Value, local: &str) -> Child {
    let line = offer["curl"].as_str().unwrap_or_else(|| panic!("{offer}")).replace("<LOCAL_FILE>", local);
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec {line} --no-progress-meter --noproxy '*'")]);
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn curl(offer: &Value, local: &str) -> Output {
    start_curl(offer, local).wait_with_output().unwrap()
}

/// A download that is under way, and stands still until its output is read.
fn begin_download(offer: &Value) -> Child {
    let mut curl = start_curl(offer, "-");
    curl.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    curl
}

#[track_caller]
fn answer(curl: &Output) -> Value {
    assert!(curl.status.success(), "{curl:?}");
    serde_json::from_slice(&curl.stdout).unwrap()
}

#[track_caller]
fn assert_http_error(curl: &Output, status: u16) {
    let said = String::from_utf8_lossy(&curl.stderr);
    assert!(!curl.status.success() && said.contains(&format!("error: {status}")), "{said}");
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn secret(offer: &Value) -> &str {
    offer["headers"]["Authorization"].as_str().unwrap().strip_prefix("Bearer ").unwrap()
}

#[test]
fn a_file_goes_up_and_comes_down_with_one_row_each_and_no_secret_recorded() {
    let Some(scene) = scene() else { return };
    let bytes = noise(9 * MIB + 1);
    set_mode(&scene.put("target", "old"), 0o751);
    symlink("target", scene.at("link")).unwrap();
    let sum = json!({"status": "done", "bytes": bytes.len(), "sha256": sha256(&bytes)});

    let up = scene.agent.on_host("upload", json!({"remotePath": "link", "sha256": sha256(&bytes).to_uppercase()}));
    let url = format!("{}/transfer/{}", scene.gateway.url(), id(&up));
    let line = format!("curl --fail -T <LOCAL_FILE> -H 'Authorization: Bearer {}' '{url}'", secret(&up));
    assert_fields(&up, json!({"isError": false, "url": url, "method": "PUT", "curl": line, "maxBytes": 1 << 30}));
    assert_fields(&scene.gateway.row(&["history"]), json!({"command": "upload -> link", "status": "running"}));
    scene.assert_untouched();
    assert_fields(&answer(&scene.send(&up, &bytes)), sum.clone());
    assert!(fs::read(scene.at("target")).unwrap() == bytes && scene.at("link").is_symlink());
    assert_eq!((fs::metadata(scene.at("target")).unwrap().mode() & 0o777, scene.litter()), (0o751, vec![]));

    let down = scene.download("~/target");
    assert_fields(&down, json!({"method": "GET", "bytes": bytes.len(), "remotePath": "~/target"}));
    let fetched = curl(&down, "-");
    assert!(fetched.status.success() && fetched.stdout == bytes);
    let history = scene.gateway.rows(&["history"]);
    assert_eq!(history.iter().map(|row| &row["command"]).collect::<Vec<_>>(), ["download ~/target", "upload -> link"]);
    history.iter().for_each(|row| assert_fields(row, sum.clone()));

    assert!(scene.gateway.events("stdout").is_empty());
    for offer in [up, down] {
        assert_http_error(&scene.send(&offer, "again"), 403);
        assert_fields(&scene.agent.outcome(&offer), sum.clone());
        assert_eq!(scene.gateway.places_holding(secret(&offer)), [""; 0]);
    }
}

#[test]
fn empty_files_and_files_without_a_size_are_transferred() {
    let Some(scene) = scene() else { return };
    assert_fields(&answer(&scene.send(&scene.upload("empty"), "")), json!({"bytes": 0, "sha256": sha256(b"")}));
    for path in [scene.at("empty")].into_iter().chain(fs::canonicalize("/proc/version")) {
        let fetched = curl(&scene.download(path.to_str().unwrap()), "-");
        assert_eq!((fetched.status.success(), fetched.stdout), (true, fs::read(path).unwrap()));
    }
}

#[test]
fn the_remote_side_is_checked_before_a_url_is_given() {
    let Some(scene) = scene() else { return };
    scene.gateway.cli(&["settings", "set", "transferMaxBytes", "1MiB"]);
    set_mode(&scene.put("closed", "old"), 0o000);
    set_mode(&scene.make_directory("read-only"), 0o555);
    scene.sparse("large", MIB as u64 + 1);
    for (result, code, start) in [
        (scene.upload("missing/new"), "no_such_file", "No such file or directory"),
        (scene.upload("closed/new"), "not_a_directory", "Not a directory"),
        (scene.upload("read-only"), "is_a_directory", "Is a directory"),
        (scene.upload("closed"), "permission_denied", "Permission denied"),
        (scene.upload("read-only/new"), "permission_denied", "Permission denied"),
        (scene.download("missing"), "no_such_file", "No such file or directory"),
        (scene.download("read-only"), "not_a_regular_file", "Not a regular file"),
        (scene.download("closed"), "permission_denied", "Permission denied"),
        (scene.download("large"), "file_too_large", "FILE_TOO_LARGE: 1048577 bytes, and the limit is 1048576 bytes"),
        (scene.agent.on_host("upload", json!({"remotePath": "a", "sha256": "abc"})), "invalid_parameters", "`sha256`"),
    ] {
        assert_fields(&result, json!({"isError": true, "code": code, "url": null}));
        assert!(result["error"].as_str().unwrap().starts_with(start), "{result}");
    }
    for (name, outside) in [("transferMaxBytes", ["1048575", "65GiB"]), ("transferUrlLifetimeSec", ["29", "86401"])] {
        for value in outside {
            assert!(!scene.gateway.run(&["settings", "set", name, value], "").status.success());
        }
    }
}

#[test]
fn a_bad_upload_leaves_the_old_file_and_no_litter() {
    let Some(scene) = scene() else { return };
    scene.put("target", "old");
    let cut_off = scene.upload("target");
    let mut client = scene.begin_upload(&cut_off);
    client.kill().unwrap();
    client.wait().unwrap();
    assert_refused(&scene.agent.outcome(&cut_off), "transfer_broken", "went away");
    scene.assert_untouched();

    let checked = scene.agent.on_host("upload", json!({"remotePath": "target", "sha256": sha256(b"meant")}));
    assert_http_error(&scene.send(&checked, "sent"), 422);
    assert_refused(&scene.agent.outcome(&checked), "checksum_mismatch", &sha256(b"sent"));
    scene.assert_untouched();

    let earlier = scene.upload("earlier");
    scene.gateway.cli(&["settings", "set", "transferMaxBytes", "1MiB"]);
    let (announced, streamed) = (scene.upload("target"), scene.upload("target"));
    assert_http_error(&scene.send(&announced, noise(MIB + 1)), 413);
    assert!(!curl(&streamed, &format!("- <{}", scene.gateway.path("local").display())).status.success());
    for offer in [announced, streamed] {
        assert_refused(&scene.agent.outcome(&offer), "file_too_large", "1048577 bytes");
    }
    scene.assert_untouched();
    answer(&scene.send(&earlier, noise(MIB + 1)));
    answer(&scene.send(&scene.upload("target"), noise(MIB)));
}

#[test]
fn an_upload_whose_link_dies_is_cleared_away() {
    let Some(scene) = scene() else { return };
    let relay = scene.relay();
    scene.put("target", "old");
    let offer = scene.upload("target");
    let client = scene.begin_upload(&offer);
    relay.cut();
    assert_http_error(&client.wait_with_output().unwrap(), 502);
    assert_refused(&scene.agent.outcome(&offer), "connection_dropped", "Connection dropped");
    scene.assert_untouched();
}

#[test]
fn where_a_rename_cannot_work_the_file_is_overwritten_and_that_is_said() {
    let Some(scene) = require_program("curl").and_then(|_| Scene::isolated()) else { return };
    scene.make_directory("fixed");
    scene.put("fixed/file", "old");
    set_mode(&scene.at("fixed"), 0o555);
    set_mode(&scene.put("foreign", "old"), 0o666);
    chown(scene.at("foreign"), Some(OTHER), Some(OTHER)).unwrap();
    scene.put("source", "old");
    scene.put("volume", "old");
    scene.as_root("touch mounted && mount --bind source mounted");
    scene.as_root("mkdir image && mount -t tmpfs tmpfs image && touch image/file && mount -o remount,ro image");
    scene.as_root("mount --bind volume image/file");

    let bytes = noise(MIB + 1);
    let cases = [
        ("fixed/file", "fixed/file", "directory"),
        ("foreign", "foreign", "owner"),
        ("mounted", "source", "mount"),
        ("image/file", "volume", "directory"),
    ];
    for (path, seen_at, why) in cases {
        let identity = || fs::metadata(scene.at(seen_at)).map(|file| (file.ino(), file.uid(), file.mode())).unwrap();
        let before = identity();
        let checked = scene.agent.on_host("upload", json!({"remotePath": path, "sha256": sha256(b"other")}));
        assert_http_error(&scene.send(&checked, &bytes), 422);
        assert_eq!(scene.file(seen_at), "old");

        let uploaded = answer(&scene.send(&scene.upload(path), &bytes));
        assert!(fs::read(scene.at(seen_at)).unwrap() == bytes);
        let written = scene.agent.on_host("write_file", json!({"path": path, "content": "short"}));
        for result in [uploaded, written] {
            assert!(result["inPlace"] == true && result["hint"].as_str().unwrap().contains(why), "{result}");
        }
        assert_eq!((scene.file(seen_at), identity(), scene.litter()), ("short".into(), before, vec![]));
    }
}

#[test]
fn a_full_disk_leaves_the_old_file() {
    let Some(scene) = require_program("curl").and_then(|_| Scene::isolated()) else { return };
    scene.as_root("mkdir small && mount -t tmpfs -o size=256k,mode=777 tmpfs small");
    scene.agent.on_host("write_file", json!({"path": "small/file", "content": "old"}));
    let offer = scene.upload("small/file");
    assert!(!scene.send(&offer, noise(MIB)).status.success());
    let written = scene.agent.on_host("write_file", json!({"path": "small/file", "content": "x".repeat(MIB)}));
    for result in [scene.agent.outcome(&offer), written] {
        assert_refused(&result, "sftp_refused", "full");
    }
    assert_fields(&scene.agent.exec("cd ~/small && ls -A && cat file"), json!({"stdout": "file\nold"}));
}

#[test]
fn a_download_that_breaks_makes_curl_fail() {
    let Some(scene) = scene() else { return };
    let relay = scene.relay();
    type Break<'a> = &'a dyn Fn(&Value);
    let breaks: [(&str, Break); 4] = [
        ("connection_dropped", &|_| relay.cut()),
        ("file_changed", &|_| drop(scene.put("large", ""))),
        ("cancelled", &|offer| drop(scene.agent.call("cancel_call", json!({"callId": id(offer)})))),
        ("halted", &|_| drop(scene.gateway.cli(&["halt"]))),
    ];
    for (code, break_it) in breaks {
        scene.sparse("large", LARGE);
        let offer = scene.download("large");
        let client = begin_download(&offer);
        break_it(&offer);
        assert_eq!(client.wait_with_output().unwrap().status.code(), Some(18), "{code}");
        assert_fields(&scene.agent.outcome(&offer), json!({"code": code}));
    }
    scene.gateway.cli(&["resume"]);
    let offer = scene.download("large");
    let mut client = begin_download(&offer);
    client.kill().unwrap();
    client.wait().unwrap();
    assert_fields(&scene.agent.outcome(&offer), json!({"status": "failed", "code": "transfer_broken"}));
}

#[test]
fn only_the_right_secret_spends_the_one_attempt() {
    let Some(scene) = scene() else { return };
    scene.put("target", "old");
    let (offer, other) = (scene.upload("target"), scene.download("target"));
    let put = || scene.agent.http.put(offer["url"].as_str().unwrap()).body("new");
    for refused in [
        put(),
        put().bearer_auth(secret(&other)),
        put().bearer_auth(&scene.agent.token),
        put().bearer_auth(secret(&offer)).header("Origin", "https://other.example"),
        put().bearer_auth(secret(&offer)).header("Host", "other.example"),
    ] {
        assert_eq!(refused.send().unwrap().status(), 403);
    }
    let resumed = scene.upload("target");
    let request = |method: &str, offer: &Value| {
        scene.agent.http.request(method.parse().unwrap(), offer["url"].as_str().unwrap()).bearer_auth(secret(offer))
    };
    for (wrong, offer) in [
        (request("GET", &offer), &offer),
        (request("HEAD", &other), &other),
        (request("PUT", &resumed).header("Content-Range", "bytes 3-5/6").body("new"), &resumed),
    ] {
        assert_eq!(wrong.send().unwrap().status(), 405);
        assert_http_error(&scene.send(offer, "new"), 403);
        assert_refused(&scene.agent.outcome(offer), "wrong_method", "spent");
    }
    scene.assert_untouched();
}

#[test]
fn the_secret_is_minted_at_collection_and_for_its_own_agent() {
    let Some(scene) = require_program("curl").and_then(|_| Scene::asking()) else { return };
    let waiting = scene.upload("new");
    assert_fields(&waiting, json!({"status": "awaiting_approval", "url": null}));
    scene.gateway.cli(&["approve", id(&waiting)]);
    let collect = |agent: &Agent| agent.call("await_call", json!({"callId": id(&waiting)}));
    assert_fields(&collect(&scene.gateway.add_agent("colleague")), json!({"status": "running", "curl": null}));
    assert!(scene.gateway.events("transfer_offered").is_empty());

    let offer = collect(&scene.agent);
    assert_fields(&collect(&scene.agent), json!({"curl": offer["curl"], "expiresAt": offer["expiresAt"]}));
    assert_eq!(scene.gateway.events("transfer_offered").len(), 1);
    answer(&scene.send(&offer, "content"));
    assert_eq!(scene.file("new"), "content");

    scene.gateway.cli(&["settings", "set", "publicUrl", "https://gate.example/ssh"]);
    scene.gateway.cli(&["rule", "add", "allow", "download ~/new"]);
    assert!(scene.download("new")["url"].as_str().unwrap().starts_with("https://gate.example/ssh/transfer/"));
}

#[test]
fn a_url_that_is_not_used_times_out() {
    let Some(scene) = scene() else { return };
    let earlier = scene.upload("earlier");
    scene.gateway.cli(&["settings", "set", "transferUrlLifetimeSec", "30"]);
    let offer = scene.upload("new");
    let expiry: jiff::Timestamp = offer["expiresAt"].as_str().unwrap().parse().unwrap();
    std::thread::sleep(expiry.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default());
    assert_http_error(&scene.send(&offer, "late"), 403);
    assert_fields(&scene.agent.outcome(&offer), json!({"status": "timed_out", "code": "url_unused"}));
    answer(&scene.send(&earlier, "in time"));
}

#[test]
fn access_is_checked_again_when_the_url_is_used() {
    let Some(scene) = scene() else { return };
    scene.put("target", "old");
    scene.put("decoy", "old");
    symlink("decoy", scene.at("link")).unwrap();
    let key = scene.host.key().file.display().to_string();
    let relink = || fs::remove_file(scene.at("link")).and_then(|()| symlink("target", scene.at("link"))).unwrap();
    let cli = |arguments: &[&str]| drop(scene.gateway.cli(arguments));
    let changes: [(&str, &str, u16, &dyn Fn()); 4] = [
        ("link", "somewhere else", 409, &relink),
        ("target", "credentials have changed", 409, &|| cli(&["connection", "edit", "web", "--key", &key])),
        ("decoy", "upload ~/decoy", 403, &|| cli(&["rule", "add", "deny", "upload ~/decoy"])),
        ("target", "revoked", 403, &|| cli(&["agent", "revoke", "coder"])),
    ];
    for (path, cause, status, change) in changes {
        let offer = scene.upload(path);
        change();
        assert_http_error(&scene.send(&offer, "new"), status);
        let row = scene.gateway.row(&["show", id(&offer)]);
        assert!(row["error"].as_str().unwrap().contains(cause), "{row}");
    }
    scene.assert_untouched();
    assert_eq!(scene.file("decoy"), "old");
}

#[test]
fn a_halt_ends_transfers_that_run_and_those_that_wait() {
    let Some(scene) = scene() else { return };
    scene.put("target", "old");
    let (unused, running) = (scene.upload("target"), scene.upload("target"));
    let client = scene.begin_upload(&running);
    scene.gateway.cli(&["halt"]);
    for offer in [&unused, &running] {
        assert_fields(&scene.agent.outcome(offer), json!({"status": "cancelled", "code": "halted"}));
    }
    scene.gateway.cli(&["resume"]);
    assert!(!client.wait_with_output().unwrap().status.success());
    assert_http_error(&scene.send(&unused, "new"), 403);
    scene.assert_untouched();
}

#[test]
fn open_transfers_fail_at_a_restart() {
    let Some(mut scene) = scene() else { return };
    scene.put("target", "old");
    for end in [Gateway::kill, Gateway::stop] {
        let (unused, running) = (scene.upload("target"), scene.upload("target"));
        let client = scene.begin_upload(&running);
        end(&mut scene.gateway);
        assert!(!client.wait_with_output().unwrap().status.success());
        scene.gateway.serve();
        assert_http_error(&scene.send(&unused, "new"), 403);
        for offer in [unused, running] {
            assert_fields(&scene.agent.outcome(&offer), json!({"status": "failed", "code": "transfer_interrupted"}));
        }
        wait_until("the temporary file is removed", || scene.litter().is_empty());
        scene.assert_untouched();
    }
}

#[test]
fn a_gibibyte_each_way_takes_little_memory() {
    let has_proc = || require(fs::exists("/proc/self/status").unwrap(), "/proc");
    let Some(scene) = scene().filter(|_| has_proc()) else { return };
    scene.sparse("large", 1 << 30);
    let whole = json!({"bytes": 1 << 30, "sha256": "49bc20df15e412a64472421e13fe86ff1c5165e18b2afccf160d4dc19fe68a14"});
    let down = scene.download("large");
    assert!(curl(&down, "/dev/null").status.success());
    assert_fields(&scene.agent.outcome(&down), whole.clone());
    assert_fields(&answer(&curl(&scene.upload("copy"), scene.at("large").to_str().unwrap())), whole);

    let status = fs::read_to_string(format!("/proc/{}/status", scene.gateway.pid())).unwrap();
    let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    println!("peak memory: {peak} KiB");
    assert!(peak.parse::<u64>().unwrap() < 100 * 1024, "{peak} KiB");
}

#[test]
fn an_upload_is_refused_if_what_allowed_its_url_has_ended() {
    let Some(scene) = require_program("curl").and_then(|_| Scene::asking()) else { return };
    let gateway = &scene.gateway;
    scene.put("target", "old");
    let allow = |options: &[&str]| gateway.row(&[&["rule", "add", "allow", "upload ~/target"], options].concat());
    let assert_refused = |offer: &Value| {
        assert_http_error(&scene.send(offer, "new"), 403);
        assert_fields(&scene.agent.outcome(offer), json!({"status": "denied"}));
        scene.assert_untouched();
    };

    let (grant, offer) = (allow(&[]), scene.upload("~/target"));
    gateway.cli(&["rule", "remove", grant["id"].as_str().unwrap()]);
    assert_refused(&offer);

    allow(&["--expires", "5s"]);
    let offer = scene.upload("~/target");
    wait_until("the grant has ended", || gateway.rows(&["rule", "list"]).is_empty());
    assert_refused(&offer);

    allow(&[]);
    let offer = scene.upload("~/target");
    gateway.cli(&["rule", "add", "ask", "upload ~/target"]);
    assert_refused(&offer);
}

#[test]
fn an_upload_keeps_all_that_the_file_had_beside_its_content() {
    let Some(scene) = scene() else { return };
    crate::files::assert_only_content_changes(&scene, |name| drop(answer(&scene.send(&scene.upload(name), "new"))));
}

#[test]
fn an_upload_keeps_to_its_size_and_makes_its_directories() {
    let Some(scene) = scene() else { return };
    scene.put("target", "old");
    let upload = |path| scene.agent.on_host("upload", json!({"remotePath": path, "bytes": 3, "createDirs": true}));
    // From a file the size is announced, and from a pipe it is not.
    for (content, is_piped) in [("four", false), ("four", true), ("tw", true)] {
        let offer = upload("target");
        let mut curl = start_curl(&offer, &if is_piped { "-".into() } else { scene.gateway.write("local", content) });
        let _ = curl.stdin.take().unwrap().write_all(content.as_bytes());
        assert!(!curl.wait().unwrap().success());
        assert_refused(&scene.agent.outcome(&offer), "size_mismatch", "3 bytes");
        scene.assert_untouched();
    }
    let offer = upload("a/b/new");
    assert!(!scene.at("a").exists());
    assert!(scene.send(&offer, "new").status.success());
    assert_eq!(scene.file("a/b/new"), "new");
}
