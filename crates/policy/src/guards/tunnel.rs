//! Commands that open a way into or out of the host.

use crate::{
    shell::word::{short_options, show},
    survey::{Run, Survey},
    wrappers::SSH_VALUE_OPTIONS,
};

const FORWARDING: &[&str] = &["localforward", "remoteforward", "dynamicforward", "tunnel"];

pub fn find(survey: &Survey) -> impl Iterator<Item = String> {
    let runs = survey.runs.iter().filter(|run| opens_tunnel(run)).map(Run::show);
    let paths = survey.reads.iter().chain(&survey.writes).chain(survey.runs.iter().flat_map(|run| &run.paths));
    runs.chain(
        paths.filter(|path| path.starts_with("/dev/tcp/") || path.starts_with("/dev/udp/")).map(|path| show(path)),
    )
}

fn opens_tunnel(run: &Run) -> bool {
    let mut args = run.args().iter();
    match run.name() {
        "ssh" | "autossh" | "dbclient" => forwards(run.args()),
        "socat" => args.any(|arg| {
            let kind = arg.split([':', ',']).next().unwrap_or_default().to_ascii_lowercase();
            ["-listen", "-l", "-recv", "-recvfrom"].iter().any(|end| kind.ends_with(end) && !kind.starts_with('-'))
        }),
        "nc" | "ncat" | "netcat" | "nc.openbsd" | "nc.traditional" => args.any(|arg| {
            short_options(arg).contains(['l', 'e']) || matches!(arg.as_str(), "--listen" | "--exec" | "--sh-exec")
        }),
        _ => false,
    }
}

/// Options count up to the second operand, where the remote command starts.
fn forwards(args: &[String]) -> bool {
    let mut args = args.iter();
    let mut operands = 0;
    while let Some(arg) = args.next().filter(|_| operands < 2) {
        operands += usize::from(!arg.starts_with('-'));
        let letters = short_options(arg).trim_start_matches(|c| !SSH_VALUE_OPTIONS.contains(c));
        let Some((letter, attached)) = letters.split_at_checked(1) else { continue };
        let value = if attached.is_empty() { args.next().map_or("", String::as_str) } else { attached };
        let setting = value.split(['=', ' ']).next().unwrap_or_default().to_ascii_lowercase();
        if "LRDwW".contains(letter) || (letter == "o" && FORWARDING.contains(&setting.as_str())) {
            return true;
        }
    }
    false
}
