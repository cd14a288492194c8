//! One description of a change of configuration, with names, old values and new.

use crate::support::*;

fn exported_changes(gateway: &Gateway) -> Vec<String> {
    let records = gateway.cli(&["export", "--format", "jsonl"]);
    let records = records.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    records.filter_map(|record| record["change"].as_str().map(str::to_owned)).collect()
}

#[test]
fn a_dry_run_the_report_the_console_and_exports_use_the_same_words() {
    let gateway = Gateway::start();
    gateway.add_person("ops", &[]);
    gateway.cli(&["connection", "add", "db-1", "me@db.test", "--agent-auth", "--two-approvers"]);
    let rule = gateway.row(&["rule", "add", "deny", "reboot", "--connection", "db-1"])["id"].take();
    let file = "rules = []\n[[connections]]\nname = 'db-1'\nuser = 'me'\nhost = 'db.test'\nagentAuth = true";
    let file = gateway.write("config.toml", file);
    let removed = format!("remove rule deny reboot ({})", rule.as_str().unwrap());
    let expected = [("change connection db-1", "twoApprovers true -> false"), (&removed, r#"connections ["db-1"]"#)];

    let dry_run = gateway.cli(&["config", "apply", &file, "--dry-run"]);
    let lines = expected.map(|(what, detail)| format!("{what} [weakens] {detail}"));
    assert_eq!(Vec::from_iter(dry_run.split_whitespace()).join(" "), lines.join(" "));
    gateway.cli(&["config", "apply", &file]);
    assert!(exported_changes(&gateway).ends_with(&expected.map(|(what, detail)| format!("{what}: {detail}"))));
    for page in [gateway.cli(&["report"]), gateway.browser_of("ops").page("/evidence")] {
        let page = page.replace("&gt;", ">").replace("&quot;", "\"");
        expected.iter().flat_map(|(what, detail)| [what, detail]).for_each(|words| assert_says(&page, words));
    }
}

#[test]
fn every_kind_of_change_has_its_old_value_and_no_secret() {
    let gateway = Gateway::stopped();
    gateway.add_person("ops", &[]);
    gateway.add_person("on-call", &["--role", "approver"]);
    gateway.cli_with_input(&["connection", "add", "db", "me@db.test", "--password-stdin"], "first password");
    gateway.add_agent("coder");
    let before = exported_changes(&gateway).len();

    gateway.cli_with_input(&["connection", "edit", "db", "--password-stdin"], "second password");
    gateway.cli(&["connection", "edit", "db", "--rename", "db-1", "--mode", "auto", "--guard", "destructive=off"]);
    gateway.cli(&["settings", "set", "approvalExpirySec", "60"]);
    gateway.cli(&["settings", "set", "approvalExpirySec", "90"]);
    gateway.cli(&["user", "edit", "on-call", "--role", "admin", "--connection", "db-1"]);
    gateway.cli(&["agent", "edit", "coder", "--tools", "files"]);
    gateway.cli(&["agent", "rotate", "coder"]);
    gateway.cli(&["agent", "revoke", "coder"]);
    let mut changes = exported_changes(&gateway).split_off(before);
    changes.remove(2);
    assert_eq!(
        changes,
        [
            "change connection db: password replaced",
            r#"change connection db-1: name "db" -> "db-1"; mode "ask" -> "auto"; guards.destructive "ask" -> "off""#,
            "change setting approvalExpirySec: 60 -> 90",
            r#"change user on-call: role "approver" -> "admin"; connections [] -> ["db-1"]"#,
            r#"change agent coder: tools "all" -> ["files"]"#,
            "change agent coder: token replaced",
            r#"remove agent coder: owner "ops"; token set; tools ["files"]"#,
        ]
    );
    // An export that starts later knows the old values too.
    let from = gateway.events("setting_changed").pop().unwrap()["time"].take();
    assert_says(gateway.cli(&["export", "--format", "cef", "--since", from.as_str().unwrap()]), "60 -> 90");
}
