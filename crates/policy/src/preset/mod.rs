//! The read-only preset: one allow rule that covers the commands listed in `read-only.toml`.

mod arguments;
mod catalogue;

pub use arguments::Miss;
use catalogue::CATALOGUE;

use super::{
    Context,
    directory::Whereabouts,
    guards,
    path::{self, can_name, is_within},
    shell::loops,
    survey::Run,
};

/// Below `/dev`: what can be opened to no effect.
const PLAIN_DEVICES: &[&str] = &["null", "zero", "random", "urandom", "stdin", "stdout", "stderr", "shm"];
/// Below `/proc` and `/sys`: files whose reading takes from another reader, shows memory, or leads to any open file.
const KERNEL_FILES: &[&str] = &["kmsg", "kcore", "mem", "fd", "map_files", "debug", "tracing"];
/// The directories in which systems keep home directories.
const HOMES: &[&str] = &["home", "Users", "homes"];

/// The version of the list that this binary holds.
pub fn version() -> u32 {
    CATALOGUE.as_ref().map_or(0, |catalogue| catalogue.version)
}

/// Whether a command only looks. `runs` are what the survey made of it.
pub fn check(
    words: &[String],
    runs: &[&Run],
    place: &Whereabouts,
    context: &Context,
    as_root: bool,
) -> Result<(), Miss> {
    let catalogue = CATALOGUE.as_ref().ok_or(Miss::Program)?;
    let shown = arguments::check(&catalogue.programs, words)?;
    if shown.opens && runs.iter().flat_map(|run| &run.paths).any(|path| is_device(path)) {
        return Err(Miss::Device);
    }
    let home = &context.home_path();
    let from = shown.entered.iter().fold(place.clone(), |place, dir| place.enter(dir)).candidates(home);
    let is_safe = |directory: &&str| {
        let is_safe_from = |dir: &str| !encloses_secrets(&path::resolve(directory, dir, home), context, as_root);
        if path::is_rooted(directory) {
            is_safe_from("/")
        } else {
            from.as_ref().is_some_and(|dirs| dirs.iter().all(|dir| is_safe_from(dir)))
        }
    };
    if shown.directories.iter().all(is_safe) { Ok(()) } else { Err(Miss::Descent) }
}

/// Whether the preset's answer to this line depends on where the account's home is.
pub fn searches_directories(text: &str) -> bool {
    let searches = |words: &[String]| {
        let words = words.get(words.iter().take_while(|word| *word == "sudo" || *word == "-n").count()..)?;
        Some(!arguments::check(&CATALOGUE.as_ref()?.programs, words).ok()?.directories.is_empty())
    };
    loops::unrolled(text).is_ok_and(|steps| steps.iter().any(|step| searches(&step.words) == Some(true)))
}

/// Opening a device can set it off: `/dev/watchdog` restarts the host.
fn is_device(path: &str) -> bool {
    let is_kernel_file = |name: &&str| KERNEL_FILES.iter().any(|file| can_name(name, file));
    match guards::components(path).as_slice() {
        [top, rest @ ..] if can_name(top, "dev") => !rest.first().is_some_and(|name| PLAIN_DEVICES.contains(name)),
        // The first component below `/proc` may stand for a process.
        [top, only] if can_name(top, "proc") => is_kernel_file(only),
        [top, _, name, ..] if can_name(top, "proc") && can_name(name, "task") => true,
        [top, first, name, ..] if can_name(top, "proc") => *first != "sys" && *first != "net" && is_kernel_file(name),
        [top, kernel, name, ..] if can_name(top, "sys") => can_name(kernel, "kernel") && is_kernel_file(name),
        _ => false,
    }
}

/// `grep -r x ~` names no guarded path, and prints what is in `~/.ssh`.
fn encloses_secrets(dir: &str, context: &Context, as_root: bool) -> bool {
    let components = guards::components(dir);
    let encloses = |home: &str| {
        let home: Vec<&str> = home.split('/').filter(|name| !name.is_empty()).collect();
        components.len() <= home.len() && components.iter().zip(home).all(|(component, name)| can_name(component, name))
    };
    let encloses_own_home = match context.home {
        Some(home) => encloses(&home.path) || encloses(&home.real_path),
        // Any other connection is asked for its home before a search is allowed.
        None => {
            let is_known = ["/etc", "/var/log", &context.home_path()].iter().any(|known| is_within(dir, known));
            context.connection.plain_exec && !is_known
        }
    };
    let is_a_home = components.iter().enumerate().rev().take(2).any(|(at, name)| {
        HOMES.iter().any(|homes| if at == 0 { can_name(name, homes) } else { at == 1 && name == homes })
    });
    let is_special = components.first().is_some_and(|top| ["proc", "sys", "dev"].iter().any(|it| can_name(top, it)));
    encloses_own_home
        || is_a_home
        || encloses("/root")
        || guards::leads_to_secrets(dir, as_root)
        || (is_special && !is_within(dir, "/proc/sys"))
}

#[cfg(test)]
mod real_programs;

#[cfg(test)]
mod tests {
    use super::catalogue::{Catalogue, Programs};

    fn assert_compiles(programs: &Programs) {
        for program in &programs.all {
            let expressions = [&program.first, &program.operands, &program.never].into_iter().flatten();
            for expression in expressions.chain(program.values.values()) {
                assert!(expression.regex(true).is_some_and(|regex| !regex.as_str().contains("<<")), "{expression:?}");
            }
            assert!(!format!("{:?}{:?}", program.flags, program.shared).contains("<<"), "{program:?}");
            assert_compiles(&program.sub);
        }
    }

    #[test]
    fn the_data_file_is_well_formed() {
        assert_compiles(&Catalogue::load().unwrap().programs);
    }
}
