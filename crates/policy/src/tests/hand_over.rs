//! What the gateway asks before it hands a command to sudo or shows it to an approver.

use crate::{env_changes_what_runs, looks_secret, plain_words, strip_sudo};

#[test]
fn sudo_is_stripped_only_where_the_meaning_stays() {
    let stripped = strip_sudo("sudo  nginx -t 2>&1 && sudo\tsystemctl reload 'sudo x' # sudo\n");
    assert_eq!(stripped.as_deref(), Some("nginx -t 2>&1 && systemctl reload 'sudo x' # sudo\n"));
    #[rustfmt::skip]
    let kept = [
        "", "ls", "sudo", "sudo ls | wc", "sudo -u app ls", "sudo ls ~", "sudo ls \"$HOME\"", "sudo ls > x", "sudo ls *",
        "sudo A=b make", "sudo cd /x; sudo ls", "sudo sudo ls", "sudo time ls", "/tmp/sudo ls", "sudoedit x",
    ];
    assert_eq!(kept.iter().find(|text| strip_sudo(text).is_some()), None);
}

#[test]
fn only_a_single_literal_command_has_plain_words() {
    assert_eq!(plain_words("ls 'a b' \\* \"\"\n").unwrap(), ["ls", "a b", "*", ""]);
    for text in ["", "ls; ls", "ls 2>&1", "ls ~", "echo $?", "ls *", "A=b ls"] {
        assert_eq!(plain_words(text), None, "{text}");
    }
}

#[test]
fn a_value_that_is_run_is_told_from_one_that_is_passed() {
    for name in ["PATH", "LD_PRELOAD", "BASH_ENV", "GIT_PAGER"] {
        assert!(env_changes_what_runs("ls", name));
    }
    #[rustfmt::skip]
    let runs_it = [
        "$X", "ls; \"${X}\" a", "sudo env $X", "eval \"$X\"", "sh -c \"$X\"", "sh -c '$X'", "bash $X", "$X/bin/tool",
        "echo \"$X\" | sh", "python3 -c \"$X\"", "Y=$X; $Y", "$(echo $X)", ". $X", "sh <<E\n$X\nE",
    ];
    assert_eq!(runs_it.iter().find(|text| !env_changes_what_runs(text, "X")), None);
    let passes_it = ["ls", "echo $X", "mysql -p\"$X\"", "sh -c 'echo $X'", "$XY $X", "cat <<E\n$X $(date)\nE"];
    assert_eq!(passes_it.iter().find(|text| env_changes_what_runs(text, "X")), None);
}

#[test]
fn secret_names() {
    let secret = ["PGPASSWORD", "db_pass", "API_KEY", "GITHUB_TOKEN", "MYSQL_PWD", "DATABASE_URL", "SECRET", "PW"];
    assert_eq!(secret.iter().find(|name| !looks_secret(name)), None);
    let open = ["PATH", "PWD", "LANG", "KEYBOARD", "AUTHOR", "PASSWORD_FILE", "SSH_AUTH_SOCK", "BASE_URL"];
    assert_eq!(open.iter().find(|name| looks_secret(name)), None);
}
