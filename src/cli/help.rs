//! The list of commands in `--help`, grouped by who needs them. clap has headings only for options.

use clap::Command;

const GROUPS: [(&str, &[&str]); 6] = [
    ("Getting started", &["setup", "serve", "connection", "agent"]),
    ("Giving agents access", &["rule", "secret", "work-session", "script", "mcp", "action", "ssh-config", "ssh-proxy"]),
    ("Approving", &["pending", "approve", "deny", "stop", "revert", "job", "halt", "resume", "break-glass", "webhook"]),
    (
        "Auditing",
        &[
            "history",
            "show",
            "grep",
            "replay",
            "state",
            "access",
            "review",
            "reconcile",
            "report",
            "bundle",
            "events",
            "checkpoint",
            "verify",
            "witness",
            "export",
            "sink",
        ],
    ),
    (
        "Operating",
        &[
            "user", "sso", "ca", "login", "logout", "settings", "config", "change", "doctor", "metrics", "hold",
            "erase", "expire", "archive", "restore", "recover", "key",
        ],
    ),
    ("Reference", &["completions", "man"]),
];

pub fn grouped(command: Command) -> Command {
    let styles = command.get_styles();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let mut list = String::new();
    for (title, names) in GROUPS {
        list += &format!("{header}{title}:{header:#}\n");
        for each in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let about = each.get_about().cloned().unwrap_or_default();
            list += &format!("  {literal}{:12}{literal:#}  {about}\n", each.get_name());
        }
        list.push('\n');
    }
    let template =
        format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{header}Common options:{header:#}\n{{options}}");
    command.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn every_command_is_in_one_group() {
        let cli = Cli::command();
        let mut all: Vec<_> = cli.get_subcommands().map(Command::get_name).collect();
        let mut grouped: Vec<_> = GROUPS.iter().flat_map(|(_, names)| *names).copied().collect();
        all.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, all);
    }

    #[test]
    fn every_argument_has_its_line() {
        fn without_help(command: &Command) -> Vec<String> {
            let own =
                command.get_arguments().filter(|argument| argument.get_help().is_none() && !argument.is_hide_set());
            let own = own.map(|argument| format!("{} {}", command.get_name(), argument.get_id()));
            own.chain(command.get_subcommands().flat_map(without_help)).collect()
        }
        assert_eq!(without_help(&Cli::command()), [""; 0]);
    }
}
