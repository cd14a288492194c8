//! Commands that destroy data or take the host down.

use crate::{
    operands,
    path::can_name,
    shell::word::{short_options, show},
    survey::{Run, Survey},
};

const POWER: &[&str] = &["shutdown", "reboot", "halt", "poweroff", "kexec", "soft-reboot"];
const DISK_TOOLS: &[&str] = &[
    "dd",
    "fdisk",
    "sfdisk",
    "cfdisk",
    "gdisk",
    "sgdisk",
    "parted",
    "wipefs",
    "shred",
    "blkdiscard",
    "mke2fs",
    "mkswap",
    "mkdosfs",
    "mkntfs",
];
const DEVICES: &[&str] = &[
    "sd", "hd", "vd", "xvd", "nvme", "mmcblk", "md", "dm-", "loop", "nbd", "rbd", "zd", "mapper", "disk", "block",
    "root", "mem",
];

pub fn find(survey: &Survey) -> impl Iterator<Item = String> {
    let runs = survey.runs.iter().filter(|run| is_destructive(run)).map(Run::show);
    let devices = survey.writes.iter().filter(|path| is_device(path)).map(|path| format!("> {}", show(path)));
    runs.chain(devices).chain(survey.fork_bomb.then(|| "a fork bomb".into()))
}

pub fn is_device(path: &str) -> bool {
    match super::components(path).as_slice() {
        ["dev", name, ..] => DEVICES.iter().any(|device| name.starts_with(device) || can_name(name, device)),
        ["proc", "sysrq-trigger"] => true,
        _ => false,
    }
}

fn is_destructive(run: &Run) -> bool {
    let args = run.args();
    match run.name() {
        // GNU takes any unambiguous start of a long option.
        "rm" => args.iter().take_while(|arg| *arg != "--").any(|arg| {
            short_options(arg).contains(['r', 'R']) || (arg.starts_with("--r") && "--recursive".starts_with(&**arg))
        }),
        "find" => args.iter().any(|arg| arg == "-delete"),
        "systemctl" | "loginctl" => powers_down(args),
        "init" | "telinit" => args.iter().any(|arg| arg == "0" || arg == "6"),
        name @ ("tee" | "cp") => {
            operands::written(name, args).iter().any(|target| run.resolve(target).any(|path| is_device(&path)))
        }
        name => POWER.contains(&name) || DISK_TOOLS.contains(&name) || name.starts_with("mkfs"),
    }
}

fn powers_down(args: &[String]) -> bool {
    let mut starts = false;
    for (at, arg) in args.iter().enumerate().filter(|(_, arg)| !arg.starts_with('-')) {
        if POWER.contains(&arg.strip_suffix(".target").filter(|_| starts).unwrap_or(arg)) {
            return true;
        }
        starts |= matches!(arg.as_str(), "start" | "restart" | "isolate");
        // Until the verb, a word may be the value of an option.
        let may_be_value = args.get(at.wrapping_sub(1)).is_some_and(|previous| previous.starts_with('-'));
        if !starts && !may_be_value {
            return false;
        }
    }
    false
}
