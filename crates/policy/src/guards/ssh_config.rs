//! Changes to who may log in, and to where SSH connects.

use crate::{
    operands,
    path::can_name,
    shell::word::{GLOB, show},
    survey::{Run, Survey},
};

pub fn find(survey: &Survey) -> impl Iterator<Item = String> {
    let redirected = survey.writes.iter().filter(|path| is_protected(path)).map(|path| format!("> {}", show(path)));
    redirected.chain(survey.runs.iter().filter(|run| changes_config(run)).map(Run::show))
}

pub fn is_protected(path: &str) -> bool {
    let is_key_list = |name: &str| can_name(name, "authorized_keys") || can_name(name, "authorized_keys2");
    match super::components(path).as_slice() {
        [top, dir, ..] if can_name(top, "etc") && can_name(dir, "ssh") => true,
        [.., dir, name] if can_name(dir, ".ssh") => {
            is_key_list(name) || can_name(name, "config") || can_name(name, "rc")
        }
        [.., dir, "config.d", _] => can_name(dir, ".ssh"),
        [.., name] => name.starts_with("authorized_k") && (is_key_list(name) || name.ends_with(GLOB)),
        [] => false,
    }
}

fn changes_config(run: &Run) -> bool {
    let name = run.name();
    let removes = |path: &str| matches!(name, "rm" | "mv") && path.ends_with("/.ssh");
    matches!(name, "ssh-copy-id" | "ssh-import-id")
        || operands::written(name, run.args())
            .iter()
            .any(|target| run.resolve(target).any(|path| is_protected(&path) || removes(&path)))
}
