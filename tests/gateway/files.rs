//! `read_file`, `write_file` and `list_dir`.

mod edits;
mod foreseen;
mod reverts;
mod sudo;

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};

use crate::support::*;

/// The user and the group `other` of an isolated host.
pub const OTHER: u32 = 61001;

impl Scene {
    /// In mode `auto`, on a host with private accounts and mounts, where `as_root` works.
    pub fn isolated() -> Option<Self> {
        Some(Self::on(Host::builder().sudoers("tester ALL=(ALL) NOPASSWD: ALL").start()?, "auto"))
    }

    #[track_caller]
    pub fn as_root(&self, command: &str) {
        let command = format!("cd {} && sudo -n sh -c '{command}'", self.host.home().display());
        assert_fields(&self.agent.exec(&command), json!({"exitCode": 0, "stderr": ""}));
    }

    pub fn at(&self, name: &str) -> PathBuf {
        self.host.home().join(name)
    }

    /// Makes a file of the account's in its home.
    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.at(name), content).unwrap();
        self.own(name)
    }

    pub fn make_directory(&self, name: &str) -> PathBuf {
        fs::create_dir(self.at(name)).unwrap();
        self.own(name)
    }

    fn own(&self, name: &str) -> PathBuf {
        let home = fs::metadata(self.host.home()).unwrap();
        chown(self.at(name), Some(home.uid()), Some(home.gid())).unwrap();
        self.at(name)
    }

    /// The temporary files in the home and in the directories in it.
    pub fn litter(&self) -> Vec<PathBuf> {
        let inside = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        let paths = inside(&self.host.home()).flat_map(|path| inside(&path).chain([path.clone()]).collect::<Vec<_>>());
        paths.filter(|path| path.file_name().unwrap().to_string_lossy().starts_with(".sshledger")).collect()
    }

    fn read(&self, path: &str) -> Value {
        self.agent.on_host("read_file", json!({"path": path}))
    }

    fn write(&self, path: &str, content: &str) -> Value {
        self.agent.on_host("write_file", json!({"path": path, "content": content}))
    }

    fn edit(&self, path: &str, old: &str, new: &str) -> Value {
        self.agent.on_host("edit_file", json!({"path": path, "oldText": old, "newText": new}))
    }

    fn revert(&self, earlier: &Value) -> Value {
        self.agent.on_host("revert_file", json!({"callId": id(earlier)}))
    }

    fn card(&self, waiting: &Value) -> Value {
        assert_fields(waiting, json!({"status": "awaiting_approval"}));
        self.gateway.rows(&["pending"]).into_iter().find(|card| id(card) == id(waiting)).unwrap()
    }

    fn list(&self, path: &str) -> Value {
        self.agent.on_host("list_dir", json!({"path": path}))
    }

    fn approved(&self, waiting: &Value) -> Value {
        assert_fields(waiting, json!({"status": "awaiting_approval"}));
        self.gateway.cli(&["approve", id(waiting)]);
        self.agent.outcome(waiting)
    }

    fn recorded(&self, result: &Value) -> String {
        self.gateway.cli(&["show", id(result), "--stdout"])
    }
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// The same bytes for the same length, with no block like another.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    bytes
}

fn content(result: &Value) -> Vec<u8> {
    let content = result["content"].as_str().unwrap_or_else(|| panic!("{result}"));
    if result["encoding"] == "base64" { BASE64.decode(content).unwrap() } else { content.into() }
}

#[test]
fn a_file_is_read_as_text_or_base64_and_recorded() {
    let Some(scene) = Scene::new("auto") else { return };
    let path = scene.put("a b.txt", "\u{feff}héllo\r\n");
    for spelling in [path.to_str().unwrap(), "~/a b.txt", "a b.txt", "./.ssh/../a b.txt"] {
        let result = scene.read(spelling);
        let expected = json!({"path": spelling, "content": "\u{feff}héllo\r\n", "encoding": "utf8", "size": 11});
        assert_fields(&result, expected);
        assert_eq!(scene.recorded(&result), "\u{feff}héllo\r\n");
    }
    let decided = scene.gateway.events("decided").pop().unwrap();
    assert_fields(&decided["body"]["file"], json!({"resolved": path, "home": scene.host.home()}));

    let late_zero = [&[b'a'; 8192][..], b"\0"].concat();
    let cases = [(b"a\0b".to_vec(), "base64"), (b"\xff".to_vec(), "base64"), (late_zero, "utf8"), (vec![], "utf8")];
    for (bytes, encoding) in cases.into_iter().chain([(noise(700_001), "base64")]) {
        scene.put("bytes", &bytes);
        let result = scene.read("bytes");
        assert_fields(&result, json!({"status": "done", "encoding": encoding, "size": bytes.len()}));
        assert!(content(&result) == bytes);
    }
}

#[test]
fn a_file_over_the_limit_is_an_error_and_its_pages_join() {
    let Some(scene) = Scene::new("auto") else { return };
    scene.gateway.cli(&["settings", "set", "execOutputLimitBytes", "64KiB"]);
    scene.put("full", "x".repeat(65_536));
    assert_fields(&scene.read("full"), json!({"status": "done", "size": 65_536}));
    let text = "€".repeat(50_000);
    scene.put("long", &text);
    assert_refused(&scene.read("long"), "limit_exceeded", "with offset and limit, or use download");

    let (mut joined, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let mut page = scene.agent.on_host("read_file", json!({"path": "long", "offset": offset, "limit": 99_999}));
        assert_fields(&page, json!({"encoding": "utf8", "size": 150_000, "offset": offset}));
        assert!(content(&page).len() <= 65_536);
        joined += page["content"].as_str().unwrap();
        offset = page["nextOffset"].take();
    }
    assert!(joined == text);
    for offset in [150_000, 1 << 30] {
        let beyond = scene.agent.on_host("read_file", json!({"path": "long", "offset": offset}));
        assert_fields(&beyond, json!({"status": "done", "content": "", "size": 150_000, "nextOffset": null}));
    }
}

#[test]
fn what_a_transport_cannot_carry_is_marked_and_can_be_paged() {
    let Some(scene) = Scene::new("auto") else { return };
    let bytes = noise(8 << 20);
    scene.put("large", &bytes);
    let arguments = Agent::on_web(json!({"path": "large"}));
    let request = Agent::request("tools/call", json!({"name": "read_file", "arguments": arguments}));
    let answer: Value = scene.agent.post(&request).header("sshledger-stdio", "1").send().unwrap().json().unwrap();
    let start = &answer["result"]["structuredContent"];
    assert_fields(start, json!({"truncated": true, "size": 8 << 20}));
    let rest = json!({"outputId": start["outputId"], "offset": start["stdoutNextOffset"]});
    assert!([content(start), content(&scene.agent.on_host("exec_output", rest))].concat() == bytes);
}

#[test]
fn results_keep_to_the_agents_limit_and_their_offsets_are_true() {
    let Some(scene) = Scene::new("auto") else { return };
    let token = scene.gateway.row(&["agent", "add", "small", "--output-limit", "2KiB"])["token"].take();
    let agent = Agent::new(&scene.gateway.url(), token.as_str().unwrap());
    let with_the_rest = |start: &Value, mut joined: Vec<u8>| {
        assert!(start["truncated"] == true && (1..=2048).contains(&joined.len()), "{start}");
        let mut offset = start["stdoutNextOffset"].clone();
        while !offset.is_null() {
            let mut page = agent.on_host("exec_output", json!({"outputId": start["outputId"], "offset": offset}));
            joined.extend(content(&page));
            offset = page["nextOffset"].take();
        }
        joined
    };
    for bytes in ["€".repeat(2000).into_bytes(), noise(5000)] {
        scene.put("long", &bytes);
        let start = agent.on_host("read_file", json!({"path": "long"}));
        assert!(with_the_rest(&start, content(&start)) == bytes);
    }

    // Each mask is longer than its secret.
    scene.put("masked", (0..200).map(|line| format!("DB_PASSWORD=hunter2\nline={line}\n")).collect::<String>());
    let (mut joined, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let mut page = agent.on_host("read_file", json!({"path": "masked", "offset": offset, "limit": 99_999}));
        assert!(content(&page).len() <= 2048 && page["truncated"].is_null(), "{page}");
        joined += page["content"].as_str().unwrap();
        offset = page["nextOffset"].take();
    }
    assert!(joined.lines().filter_map(|line| line.strip_prefix("line=")?.parse::<u32>().ok()).eq(0..200));

    scene.make_directory("d");
    (0..100).for_each(|number| drop(scene.put(&format!("d/{number}"), "")));
    let start = agent.on_host("list_dir", json!({"path": "d"}));
    let lines: String = start["entries"].as_array().unwrap().iter().map(|entry| format!("{entry}\n")).collect();
    assert!(with_the_rest(&start, lines.into()) == scene.recorded(&scene.list("d")).as_bytes());
}

#[test]
fn names_that_are_not_utf8_stay_distinct() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    let Some(scene) = Scene::new("auto") else { return };
    let directory = scene.make_directory("d");
    // More than the server sends in one answer.
    (0..250).for_each(|number| drop(scene.put(&format!("d/z{number}"), "")));
    for name in [&b"caf\xe8"[..], b"caf\xe9", "caf\u{fffd}".as_bytes(), b"a\\\xff"] {
        fs::write(directory.join(OsStr::from_bytes(name)), "").unwrap();
    }
    let listing = scene.list("d");
    let names = listing["entries"].as_array().unwrap().iter().take(4);
    let names: Vec<_> = names.map(|entry| (entry["name"].as_str().unwrap(), entry["nameEscaped"] == true)).collect();
    assert_eq!(names, [(r"a\\\xff", true), (r"caf\xe8", true), (r"caf\xe9", true), ("caf\u{fffd}", false)]);
}

#[test]
fn a_write_makes_its_directories_on_request() {
    let Some(scene) = Scene::new("auto") else { return };
    let write = |path| scene.agent.on_host("write_file", json!({"path": path, "content": "x", "createDirs": true}));
    assert_refused(&scene.write("a/b/c", "x"), "no_such_file", "createDirs: true");
    assert_fields(&write("a/b/c"), json!({"status": "done"}));
    assert_eq!(scene.file("a/b/c"), "x");
    symlink("nowhere/deeper", scene.at("dangling")).unwrap();
    assert_refused(&write("a/b/c/d/e"), "not_a_directory", "Not a directory");
    for path in ["new/../other/file", "dangling/d/file"] {
        assert_refused(&write(path), "no_such_file", "list_dir");
    }
    assert!(["new", "other", "nowhere"].iter().all(|name| !scene.at(name).exists()));
}

#[test]
fn files_without_a_size_are_read_to_their_end() {
    let Some(scene) = Scene::new("auto").filter(|_| require(Path::new("/proc/self").exists(), "/proc")) else { return };
    let version = fs::read_to_string("/proc/version").unwrap();
    assert_fields(&scene.read("/proc/version"), json!({"content": version, "size": version.len()}));
    assert_fields(&scene.read("/proc/mounts"), json!({"status": "done", "resolvedPath": "/proc/self/mounts"}));
    let part = scene.agent.on_host("read_file", json!({"path": "/proc/version", "offset": 2, "limit": 3}));
    assert_fields(&part, json!({"content": version[2..5], "nextOffset": 5}));
}

#[test]
fn each_kind_of_wrong_path_is_named() {
    let Some(scene) = Scene::new("auto") else { return };
    set_mode(&scene.put("closed", "old"), 0o000);
    set_mode(&scene.put("read-only", "old"), 0o444);
    set_mode(&scene.make_directory("locked"), 0o000);
    symlink("loop", scene.at("loop")).unwrap();
    assert_fields(&scene.agent.exec("mkfifo ~/pipe"), json!({"exitCode": 0}));
    let missing = ("no_such_file", "No such file or directory");
    let irregular = ("not_a_regular_file", "Not a regular file");
    let denied = ("permission_denied", "Permission denied");
    let (directory, no_directory) = (("is_a_directory", "Is a directory"), ("not_a_directory", "Not a directory"));
    for (result, (code, text)) in [
        (scene.read("missing"), missing),
        (scene.read("missing/../read-only"), missing),
        (scene.read("loop"), missing),
        (scene.read("~"), irregular),
        (scene.read("pipe"), irregular),
        (scene.read("/dev/null"), irregular),
        (scene.read("closed"), denied),
        (scene.read("locked/a/b"), denied),
        (scene.list("missing"), missing),
        (scene.list("read-only"), no_directory),
        (scene.list("locked"), denied),
        (scene.write("missing/new", "x"), missing),
        (scene.write("missing/deeper/new", "x"), missing),
        (scene.write("read-only/new", "x"), no_directory),
        (scene.write("~", "x"), directory),
        (scene.write("new/", "x"), directory),
        (scene.write("pipe", "x"), irregular),
        (scene.write("read-only", "x"), denied),
        (scene.write("locked/new", "x"), denied),
    ] {
        assert_refused(&result, code, text);
    }
    set_mode(&scene.at("locked"), 0o700);
    assert_eq!((scene.file("read-only"), scene.litter()), ("old".into(), vec![]));
    assert_refused(&scene.read("a\0b"), "invalid_parameters", "NUL");
}

#[test]
fn a_missing_sftp_subsystem_is_named() {
    let Some(host) = Host::builder().without_sftp().start() else { return };
    assert_refused(&Scene::on(host, "auto").read("a"), "no_sftp", "SFTP subsystem");
}

#[test]
fn a_listing_is_sorted_typed_and_recorded() {
    let Some(scene) = Scene::new("auto") else { return };
    scene.make_directory("d");
    let file = scene.put("d/b \"\n", "abc");
    set_mode(&file, 0o640);
    let modified = std::time::UNIX_EPOCH + std::time::Duration::from_secs(86_400);
    fs::File::open(&file).unwrap().set_modified(modified).unwrap();
    scene.make_directory("d/.a");
    symlink("nowhere", scene.at("d/c")).unwrap();
    scene.agent.exec("cd ~/d && mkfifo d && for n in $(seq 300); do : >e$n; done");

    let result = scene.list("d");
    let entries = result["entries"].as_array().unwrap();
    let expected =
        json!({"name": "b \"\n", "type": "file", "size": 3, "mode": "0640", "mtime": "1970-01-02T00:00:00Z"});
    assert_eq!((entries.len(), &entries[1]), (304, &expected));
    assert_eq!([0, 2, 3].map(|at| entries[at]["type"].as_str().unwrap()), ["directory", "symlink", "other"]);
    assert!(entries.is_sorted_by_key(|entry| entry["name"].as_str()));
    assert_eq!(scene.recorded(&result).lines().nth(1).unwrap(), expected.to_string());

    scene.gateway.cli(&["settings", "set", "execOutputLimitBytes", "64KiB"]);
    (0..600).for_each(|number| drop(scene.put(&format!("d/f{number}"), "")));
    assert_refused(&scene.list("d"), "limit_exceeded", "65536 bytes");
}

#[test]
fn a_write_has_the_exact_bytes() {
    let Some(scene) = Scene::new("auto") else { return };
    for text in ["héllo\r\n\0", " \n", ""] {
        let result = scene.write("~/new", text);
        assert_fields(&result, json!({"status": "done", "path": "~/new", "bytesWritten": text.len(), "inPlace": null}));
        assert_eq!([scene.file("new"), scene.recorded(&result)], [text, text]);
    }
    let write_base64 =
        |text: &str| scene.agent.on_host("write_file", json!({"path": "new", "content": text, "encoding": "base64"}));
    let bytes = noise(1_000_000);
    let in_lines: Vec<_> = bytes.chunks(57).map(|line| BASE64.encode(line) + "\r\n").collect();
    assert_fields(&write_base64(&in_lines.concat()), json!({"bytesWritten": 1_000_000}));
    assert_refused(&write_base64("no base64!"), "invalid_parameters", "not base64");
    assert_refused(&scene.agent.on_host("write_file", json!({"path": "new"})), "invalid_parameters", "`content`");
    assert!(fs::read(scene.at("new")).unwrap() == bytes);
}

#[test]
fn a_write_on_a_host_with_no_shell_keeps_the_inode_and_a_new_file_gets_the_umask() {
    let Some(host) = Host::builder().config("ForceCommand internal-sftp -u 027").start() else { return };
    let scene = Scene::on(host, "auto");
    let (file, path) = (scene.put("file", "a longer old content"), |name| scene.at(name).display().to_string());
    set_mode(&file, 0o4751);
    symlink("file", scene.at("link")).unwrap();
    symlink("target", scene.at("dangling")).unwrap();
    let old = fs::metadata(&file).unwrap();

    assert_fields(&scene.write(&path("link"), "replaced"), json!({"status": "done", "resolvedPath": file}));
    let replaced = fs::metadata(&file).unwrap();
    assert!(replaced.ino() == old.ino() && scene.at("link").is_symlink());
    assert_eq!((replaced.mode(), scene.file("file")), (old.mode(), "replaced".into()));

    scene.write(&path("dangling"), "created");
    assert_eq!((fs::metadata(scene.at("target")).unwrap().mode() & 0o777, scene.litter()), (0o640, vec![]));
}

#[test]
fn a_write_is_a_rename_that_keeps_the_mode_and_on_request_in_place() {
    let Some(scene) = Scene::new("auto") else { return };
    let file = scene.put("file", "a longer old content");
    set_mode(&file, 0o4751);
    let old = fs::metadata(&file).unwrap();
    assert_fields(&scene.write("file", "replaced"), json!({"status": "done", "hint": null}));
    let replaced = fs::metadata(&file).unwrap();
    assert!(replaced.ino() != old.ino() && replaced.mode() == old.mode());

    let in_place = scene.agent.on_host("write_file", json!({"path": file, "content": "kept", "inPlace": true}));
    assert_fields(&in_place, json!({"inPlace": true, "hint": null}));
    assert_eq!((fs::metadata(&file).unwrap().ino(), scene.file("file")), (replaced.ino(), "kept".into()));
}

#[test]
fn root_keeps_the_owner_and_group_of_what_it_replaces() {
    let Some(host) = Host::builder().root_account().start() else { return };
    let scene = Scene::on(host, "auto");
    let file = scene.put("file", "old");
    chown(&file, Some(OTHER), Some(OTHER)).unwrap();
    assert_fields(&scene.write("file", "new"), json!({"status": "done", "inPlace": null}));
    let now = fs::metadata(&file).unwrap();
    assert_eq!((now.uid(), now.gid(), scene.file("file")), (OTHER, OTHER, "new".into()));
}

#[test]
fn the_tools_work_on_dropbear_and_on_a_server_without_extensions() {
    let Some(dropbear) = Host::builder().dropbear().start() else { return };
    let bare = Host::builder().config("ForceCommand internal-sftp -P posix-rename,fsync,limits").start().unwrap();
    for (host, in_place) in [(dropbear, Value::Null), (bare, true.into())] {
        let scene = Scene::on(host, "auto");
        let (path, text) = (scene.at("file").display().to_string(), BASE64.encode(noise(300_000)));
        assert_fields(&scene.write(&path, "new"), json!({"status": "done", "inPlace": null}));
        assert_fields(&scene.write(&path, &text), json!({"status": "done", "inPlace": in_place}));
        assert!(scene.read(&path)["content"] == text && scene.litter().is_empty());
    }
}

#[test]
fn rules_and_guards_see_the_requested_and_the_resolved_path() {
    let Some(scene) = Scene::asking() else { return };
    for directory in ["open", "secret", "elsewhere"] {
        scene.make_directory(directory);
        scene.put(&format!("{directory}/file"), directory);
    }
    symlink("../secret/file", scene.at("open/to-secret")).unwrap();
    symlink("../elsewhere/file", scene.at("open/to-elsewhere")).unwrap();
    symlink("../open/file", scene.at("secret/to-open")).unwrap();
    symlink(".ssh/authorized_keys", scene.at("notes")).unwrap();
    scene.gateway.cli(&["rule", "add", "allow", "read_file ~/open/*"]);
    scene.gateway.cli(&["rule", "add", "deny", "read_file ~/secret/**"]);

    assert_fields(&scene.read("open/file"), json!({"content": "open"}));
    for path in ["open/to-secret", "secret/to-open", "secret/missing/file"] {
        assert_refused(&scene.read(path), "denied_by_policy", "secret");
    }
    assert_refused(&scene.write("notes", "x"), "denied_by_policy", "ssh-config");
    // Whether a file exists is not told before the decision.
    for waiting in [scene.read("open/to-elsewhere"), scene.read("missing/a/b"), scene.list("open")] {
        assert_fields(&waiting, json!({"status": "awaiting_approval"}));
    }
    let expected = json!({"command": "read_file open/to-elsewhere", "resolvedPath": scene.at("elsewhere/file")});
    assert_fields(&scene.gateway.wait_for_pending(), expected);

    scene.gateway.cli(&["approve", id(&scene.read("elsewhere/file")), "--rule"]);
    assert_fields(&scene.read("elsewhere/file"), json!({"content": "elsewhere"}));
}

#[test]
fn an_approval_binds_where_the_path_led() {
    let Some(scene) = Scene::asking() else { return };
    scene.put("first", "1");
    scene.put("second", "2");
    symlink("first", scene.at("link")).unwrap();
    let waiting = [scene.read("link"), scene.write("link", "new")];
    fs::remove_file(scene.at("link")).unwrap();
    symlink("second", scene.at("link")).unwrap();
    for waiting in waiting {
        assert_refused(&scene.approved(&waiting), "path_changed", "nothing was done");
    }
    assert_eq!([scene.file("first"), scene.file("second")], ["1", "2"]);
}

#[test]
fn nothing_is_looked_up_on_a_host_that_is_untrusted_or_halted() {
    let Some(scene) = Scene::new("auto") else { return };
    let key = scene.host.key().file.display().to_string();
    scene.gateway.cli(&["connection", "add", "new", &scene.host.address(), "--key", &key, "--mode", "auto"]);
    let read_on = |connection| scene.agent.on_host("read_file", json!({"connection": connection, "path": "a"}));
    assert_refused(&read_on("new"), "unknown_host_key", "Unknown host key, confirm it in the UI");
    assert_refused(&read_on("none"), "unknown_connection", "Unknown connection");
    scene.gateway.cli(&["halt"]);
    assert_refused(&read_on("web"), "halted", "halted");
    assert!(scene.gateway.events("ssh_login").is_empty() && scene.gateway.events("host_key_refused").is_empty());
    assert_eq!(scene.gateway.rows(&["history"]).len(), 3);
}

#[test]
fn a_repeated_key_writes_nothing_and_needs_no_host() {
    let Some(mut scene) = Scene::new("auto") else { return };
    let agent = scene.agent.clone();
    let write = |content| agent.on_host("write_file", json!({"path": "a", "content": content, "idempotencyKey": "k"}));
    let first = write("1");
    scene.host.stop();
    assert_fields(&write("1"), json!({"callId": id(&first), "bytesWritten": 1}));
    assert_refused(&write("2"), "idempotency_conflict", "other arguments");
}

#[test]
fn the_approver_sees_a_diff_and_a_changed_file_is_not_written() {
    let Some(scene) = Scene::asking() else { return };
    scene.put("site.conf", "unapproved-reading\nport 80\n");
    let waiting = scene.write("site.conf", "port 443\u{1b}[2J\n");
    let diff = "@@ -1,2 +1 @@\n-unapproved-reading\n-port 80\n+port 443\u{1b}[2J";
    assert_fields(&scene.gateway.wait_for_pending(), json!({"diff": diff}));
    assert!(scene.gateway.cli(&["pending"]).contains("│ +port 443<U+001B>[2J"));
    assert_eq!(scene.gateway.places_holding("unapproved-reading"), [""; 0]);
    assert_eq!(id(&scene.write("site.conf", "port 443\u{1b}[2J\n")), id(&waiting));
    assert_ne!(id(&scene.write("site.conf", "port 444\u{1b}[2J\n")), id(&waiting));

    scene.put("site.conf", "unapproved-reading\nport 81\n");
    assert_refused(&scene.approved(&waiting), "file_changed", "nothing was written");
    let creating = scene.write("new", "mine");
    scene.put("new", "theirs");
    assert_refused(&scene.approved(&creating), "file_changed", "nothing was written");
    assert_eq!([scene.file("site.conf"), scene.file("new")], ["unapproved-reading\nport 81\n", "theirs"]);
}

#[test]
fn a_waiting_write_outlives_a_restart_and_no_password_is_recorded() {
    let Some(host) = Host::builder().password().start() else { return };
    let gateway = Gateway::start();
    gateway.cli_with_input(&["connection", "add", "web", &host.address(), "--password-stdin"], PASSWORD);
    gateway.cli(&["connection", "trust", "web", "--fingerprint", &host.host_key().fingerprint()]);
    gateway.cli(&["settings", "set", "approvalWaitSec", "0"]);
    let mut scene = Scene { agent: gateway.add_agent("coder"), gateway, host };
    let (text, secrets) = (format!("a={PASSWORD};\n"), |scene: &Scene| {
        fs::read_dir(scene.gateway.home().join("secrets")).unwrap().count()
    });
    let secrets_before = secrets(&scene);

    let waiting = scene.write("file", &text);
    scene.gateway.kill_and_restart();
    assert!(scene.gateway.wait_for_pending()["diff"].as_str().unwrap().ends_with("+a=[REDACTED];"));
    assert_fields(&scene.approved(&waiting), json!({"bytesWritten": text.len()}));
    assert_eq!([scene.file("file"), scene.recorded(&waiting)], [&text, "a=[REDACTED];\n"]);
    wait_until("the content leaves the secret store", || secrets(&scene) == secrets_before);

    scene.gateway.cli(&["connection", "edit", "web", "--mode", "auto"]);
    let page =
        |offset, limit| scene.agent.on_host("read_file", json!({"path": "file", "offset": offset, "limit": limit}));
    assert_fields(&scene.read("file"), json!({"content": "a=[REDACTED];\n", "size": text.len()}));
    assert_eq!(
        [page(0, 5), page(5, 1), page(5, 99)].map(|page| content(&page)),
        [&b"a=[REDACTED]"[..], b"[REDACTED]", b"[REDACTED];\n"]
    );
    assert!(page(5, 1)["hint"].as_str().unwrap().contains("cannot be written back") && page(0, 2)["hint"].is_null());
    scene.put(&format!("z{PASSWORD}"), "");
    assert!(scene.list("~")["entries"].to_string().contains("\"z[REDACTED]\""));
    assert_eq!(scene.gateway.places_holding(PASSWORD), [""; 0]);
}

/// `replace` gives the named file the content `new`.
pub fn assert_only_content_changes(scene: &Scene, replace: impl Fn(&str)) {
    let Some(_) = require_program("setfacl").and_then(|_| require_program("setfattr")) else { return };
    let shell =
        |script: &str| succeeds(std::process::Command::new("sh").args(["-ec", script]).current_dir(scene.at("")));
    scene.make_directory("inherits");
    let files = [
        ("acl", "chmod 600 acl; setfacl -m u:61001:rw acl"),
        ("attribute", "setfattr -n user.origin -v kept attribute"),
        ("linked", "ln linked other-name"),
        ("flagged", "chattr +d flagged || true"),
        ("setgid", "chmod 2755 setgid"),
        ("inherits/plain", "setfacl -d -m u:61001:rw inherits"),
    ];
    for (name, prepare) in files {
        scene.put(name, "old and longer");
        shell(prepare);
        let describe =
            format!("stat -c '%a %u %g %h' {name}; getfacl -n {name}; getfattr -dm- {name}; lsattr {name} || true");
        let before = shell(&describe);
        replace(name);
        assert_eq!((scene.file(name), shell(&describe)), ("new".into(), before), "{name}");
    }
    assert_eq!((scene.file("other-name"), scene.litter()), ("new".into(), vec![]));
}

#[test]
fn a_write_keeps_all_that_the_file_had_beside_its_content() {
    for host in [Host::builder(), Host::builder().busybox(), Host::builder().config("ForceCommand internal-sftp")] {
        let Some(scene) = host.start().map(|host| Scene::on(host, "auto")) else { return };
        assert_only_content_changes(&scene, |name| assert_fields(&scene.write(name, "new"), json!({"status": "done"})));
    }
}

#[test]
fn a_file_that_was_read_with_a_password_masked_is_not_written_back_so() {
    let Some(scene) = Scene::with_sudo("auto") else { return };
    let original = format!("password={PASSWORD}\nport=80\n");
    scene.put("app.conf", &original);
    let edited = scene.read("app.conf")["content"].as_str().unwrap().replace("80", "8080");
    assert_eq!(edited, "password=[REDACTED]\nport=8080\n");
    for name in ["app.conf", "app.conf.new"] {
        assert_refused(&scene.write(name, &edited), "redacted_content", "edit_file");
    }
    assert_eq!((scene.file("app.conf"), scene.at("app.conf.new").exists()), (original, false));

    scene.put("manual", "Logs show [REDACTED].\n");
    assert_fields(&scene.write("manual", "All logs show [REDACTED].\n"), json!({"status": "done"}));
}
