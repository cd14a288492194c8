//! The built-in guards. Each answers with what it matched.

mod destructive;
mod sensitive;
mod ssh_config;
mod tunnel;

use sshledger_events::{Guard, Tool};

pub use self::sensitive::leads_to_secrets;
use super::{FileAccess, shell::word::show, survey::Survey, transfer::Place};

pub fn command(guard: Guard, survey: &Survey) -> Box<dyn Iterator<Item = String> + '_> {
    match guard {
        Guard::Destructive => Box::new(destructive::find(survey)),
        Guard::SensitivePath => Box::new(sensitive::find(survey)),
        Guard::Tunnel => Box::new(tunnel::find(survey)),
        Guard::SshConfig => Box::new(ssh_config::find(survey)),
    }
}

/// `paths` are the requested and the resolved one.
pub fn file(guard: Guard, access: &FileAccess, paths: &[String]) -> Option<String> {
    let writes = access.tool.changes_a_file();
    let matches = |path: &&String| match guard {
        Guard::Destructive => writes && destructive::is_device(path),
        Guard::SensitivePath => sensitive::is_sensitive(path, access.home),
        Guard::Tunnel => false,
        Guard::SshConfig => writes && ssh_config::is_protected(path),
    };
    paths.iter().find(matches).cloned()
}

/// For a place that a transfer names, resolved.
pub fn transfer(guard: Guard, place: &Place, home: &str) -> Option<String> {
    let tool = if place.writes { Tool::Upload } else { Tool::Download };
    let access = FileAccess { tool, sudo: false, requested: &place.path, resolved: &place.path, home, second: None };
    // A directory is matched by the files in it.
    file(guard, &access, &[place.path.clone(), format!("{}/config", place.path)]).map(|_| show(&place.path))
}

/// The components of a resolved path, seen from the root that `/proc/<pid>/root` leads back to.
pub fn components(path: &str) -> Vec<&str> {
    let all: Vec<&str> = path.split('/').filter(|component| !component.is_empty()).collect();
    let mut rest = all.as_slice();
    while let ["proc", _, "root", tail @ ..] | ["proc", _, "task", _, "root", tail @ ..] = rest {
        rest = tail;
    }
    if rest.len() == all.len() { all } else { rest.to_vec() }
}
