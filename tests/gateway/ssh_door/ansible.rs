//! Playbooks, with Ansible's default settings and with pipelining.

use std::fs;

use super::{history, with_client};
use crate::support::*;

const PLAYBOOK: &str = "
- hosts: all
  become: true
  tasks:
    - file: {path: '{{ base }}/app', state: directory}
    - copy: {content: 'on {{ inventory_hostname }}', dest: '{{ base }}/app/settings'}
    - command: id -u
      register: who
      failed_when: who.stdout != '0'
";

/// The line that plays the file `play.yml`, and leaves no master behind.
fn play(client: &SshClient, variables: &str, hosts: &[(&str, &Host)]) -> Option<String> {
    let line = |(name, host): &(&str, &Host)| {
        format!("{name} base={} ansible_python_interpreter=/usr/bin/python3\n", host.home().display())
    };
    fs::write(client.path("hosts"), hosts.iter().map(line).collect::<String>()).unwrap();
    let program = tool("venv/bin/ansible-playbook")?;
    let close = "for master in .ansible/cp/*; do ssh -O exit -S $master any 2>/dev/null; done";
    Some(format!("{variables} {} -i hosts play.yml; status=$?; {close}; exit $status", program.display()))
}

#[test]
fn a_playbook_with_become_takes_one_approval_for_each_of_three_hosts() {
    let Some(scene) = Scene::with_sudo("ask") else { return };
    let (gateway, others) = (&scene.gateway, [(); 2].map(|()| Host::builder().sudo().start().unwrap()));
    let hosts = [("web", &scene.host), ("db", &others[0]), ("cache", &others[1])];
    for (name, host) in &hosts[1..] {
        gateway.connect(name, host, "ask");
        gateway.cli_with_input(&["connection", "sudo-password", name], PASSWORD);
    }
    let Some(client) = SshClient::of(&scene.agent) else { return };
    let Some(line) = play(&client, "SSHLEDGER_REASON=deploy", &hosts) else { return };
    fs::write(client.path("play.yml"), PLAYBOOK).unwrap();
    let ran = client.approving(gateway, &["--run", "--grant-sudo"], &line).expect(0);
    assert_eq!(ran.cards.len(), 3, "{:#?}", ran.cards);

    let calls = history(gateway, "exec");
    for (name, host) in hosts {
        let base = host.home().display().to_string();
        assert_eq!(fs::read_to_string(format!("{base}/app/settings")).unwrap(), format!("on {name}"));
        let tasks = calls
            .iter()
            .filter(|call| call["connection"] == name && call["sudo"] == true && call["reason"] == "deploy");
        let tasks: Vec<_> = tasks.map(|call| call["meaning"].as_str().unwrap().replace(&base, "")).collect();
        let expected =
            ["setup", "file: mkdir -p /app", "stat: stat /app/settings", "copy: tee /app/settings", "command: id -u"];
        assert_eq!(tasks, expected.map(|task| format!("Ansible {task}")));
    }
}

#[test]
fn rules_and_guards_read_each_task() {
    let Some((scene @ Scene { gateway, host, .. }, client)) = &Scene::with_sudo("auto").and_then(with_client) else {
        return;
    };
    gateway.cli(&["rule", "add", "deny", "sudo touch *"]);
    gateway.cli(&["rule", "add", "deny", "rm -rf *"]);
    let tasks = [
        "shell: true && touch {{ base }}/denied",
        "file: {path: '{{ base }}/kept', state: absent}",
        "lineinfile: {path: /etc/ssh/sshd_config, line: '# x'}",
    ];
    let tasks: String = tasks.map(|task| format!("    - {task}\n      ignore_errors: true\n")).concat();
    let playbook = format!(
        "- hosts: all\n  become: true\n  gather_facts: false\n  tasks:\n{tasks}    - shell: echo \"it's\" >> {{{{ base }}}}/ran\n"
    );
    fs::write(client.path("play.yml"), playbook).unwrap();
    fs::write(host.home().join("kept"), "kept").unwrap();
    for variables in ["", "ANSIBLE_PIPELINING=1"] {
        let Some(line) = play(client, variables, &[("web", host)]) else { return };
        let ran = client.approving(gateway, &[], &line).expect(0);
        ["`sudo touch *`", "`rm -rf *`", "ssh-config guard", "ignored=3"]
            .iter()
            .for_each(|text| assert_says(&ran.stdout, text));
        assert_eq!(ran.cards, [""; 0]);
    }
    assert_eq!(
        (scene.file("kept"), scene.file("ran"), host.home().join("denied").exists()),
        ("kept".into(), "it's\nit's\n".into(), false)
    );
    assert_eq!(host.home().join(".ansible/tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn file_rules_and_masking_hold_for_tasks_that_move_files() {
    let Some((scene @ Scene { gateway, host, .. }, client)) = &super::scene("auto") else { return };
    for pattern in ["upload ~/private/**", "download ~/private/**", "touch *"] {
        gateway.cli(&["rule", "add", "deny", pattern]);
    }
    client.succeeds("ssh web 'mkdir private; echo k > private/k; echo plain > plain'; echo 'touch by-script' > run.sh");
    fs::write(host.home().join("conf"), "DB_PASSWORD=hunter2hunter2\n").unwrap();
    let tasks = [
        "copy: {content: x, dest: '{{ base }}/private/copied'}",
        "fetch: {src: '{{ base }}/private/k', dest: fetched, flat: true}",
        "script: run.sh",
        "slurp: {src: '{{ base }}/conf'}",
        "command: cat conf\n      register: read",
        "copy: {content: '{{ read.stdout }}', dest: '{{ base }}/damaged'}",
        "slurp: {src: '{{ base }}/plain'}\n      register: plain",
        "copy: {content: '{{ plain.content | b64decode }}', dest: '{{ base }}/whole'}",
    ];
    let tasks: String = tasks.map(|task| format!("    - {task}\n")).concat();
    let settings = "  gather_facts: false\n  ignore_errors: true\n  ignore_unreachable: true\n";
    fs::write(client.path("play.yml"), format!("- hosts: all\n{settings}  tasks:\n{tasks}")).unwrap();
    let Some(line) = play(client, "", &[("web", host)]) else { return };
    let ran = client.approving(gateway, &[], &line);
    ["`upload ~/private/**`", "`download ~/private/**`", "`touch *`", "was withheld", "would get that text"]
        .iter()
        .for_each(|text| assert_says(&ran.stdout, text));
    assert!(["private/copied", "by-script", "damaged"].iter().all(|name| !host.home().join(name).exists()));
    assert_eq!((&*scene.file("whole"), fs::read(client.path("fetched")).unwrap_or_default()), ("plain\n", Vec::new()));
    assert_eq!(gateway.places_holding("REJfUEFTU1dPUkQ9aHVudGVy"), [""; 0]);
}
