//! What keys on a terminal may make a shell run. No one reading is sure, so rules and guards get several.

use sshledger_events::TerminalSend;

const PROMPT_ENDS: [&str; 4] = ["$ ", "# ", "> ", "% "];

/// What may be the typed part of a line of the screen.
fn shown_lines(prompt: &str) -> impl Iterator<Item = &str> {
    let ends = PROMPT_ENDS.iter().flat_map(|end| prompt.match_indices(end)).map(|(at, end)| at + end.len());
    ends.filter_map(|at| prompt.get(at..))
}

/// Whether the screen tells what Enter would run.
pub fn shows_a_line(prompt: &str) -> bool {
    shown_lines(prompt).any(|shown| !shown.trim().is_empty())
}

/// Empty unless the keys enter a line.
pub fn readings(TerminalSend { keys, command, prompt, .. }: &TerminalSend) -> Vec<String> {
    let Some((entered, _)) = command.text.rsplit_once('\n') else { return Vec::new() };
    let first = keys.split('\n').next().unwrap_or_default().trim_end_matches(char::is_control);
    // Earlier keys may have gone to another program, or have been completed or recalled by the shell.
    let on_screen = shown_lines(prompt).map(|shown| format!("{shown}{first}"));
    let lines = entered.lines().chain([first]).map(str::to_owned);
    let mut readings: Vec<String> = [entered.to_owned()].into_iter().chain(lines).chain(on_screen).collect();
    readings.sort_unstable();
    readings.dedup();
    readings
}
