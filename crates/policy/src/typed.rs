//! What keys on a terminal may make a shell run. No one reading is sure, so rules and guards get several.

use sshledger_events::TerminalSend;

const PROMPT_ENDS: [&str; 4] = ["$ ", "# ", "> ", "% "];

/// Empty unless the keys enter a line.
pub fn readings(TerminalSend { keys, command, prompt, .. }: &TerminalSend) -> Vec<String> {
    let (Some((entered, _)), Some((first, _))) = (command.text.rsplit_once('\n'), keys.split_once('\n')) else {
        return Vec::new();
    };
    // Earlier keys may have gone to another program, or have been completed or recalled by the shell.
    let ends = PROMPT_ENDS.iter().flat_map(|end| prompt.match_indices(end)).map(|(at, end)| at + end.len());
    let on_screen = ends.filter_map(|at| prompt.get(at..)).map(|shown| format!("{shown}{first}"));
    let lines = entered.lines().chain([first]).map(str::to_owned);
    let mut readings: Vec<String> = [entered.to_owned()].into_iter().chain(lines).chain(on_screen).collect();
    readings.sort_unstable();
    readings.dedup();
    readings
}
