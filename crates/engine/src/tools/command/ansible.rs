//! Which task a command of Ansible's runs. The module is its input, or a file that was uploaded just before.

use std::collections::VecDeque;

use parking_lot::Mutex;
use sshledger_events::{Exec, Task};
use sshledger_policy::ansible;

use crate::masking::mask_text;

/// A larger file is no module.
pub(crate) const MODULE_BYTES: usize = 4 << 20;
const REMEMBERED_BYTES: usize = 8 << 20;
/// They name a module's file, and do not run it.
const PREPARATIONS: [&str; 4] = ["chmod ", "chown ", "chgrp ", "setfacl "];

/// The latest first, each with its path. Ansible gives every one a random directory.
#[derive(Default)]
pub(crate) struct Modules(Mutex<VecDeque<(String, Task)>>);

impl Modules {
    pub fn may_be_one(path: &str) -> bool {
        path.contains("/AnsiballZ_") && path.ends_with(".py")
    }

    pub fn remember(&self, path: &str, content: &[u8]) {
        let task = ansible::task(&String::from_utf8_lossy(content)).filter(|task| task.module != "async_wrapper");
        let (mut modules, mut used) = (self.0.lock(), 0);
        task.into_iter().for_each(|task| modules.push_front((path.into(), task)));
        modules.retain(|(path, task)| {
            used += 1024 + path.len() + task.equivalent.len();
            used <= REMEMBERED_BYTES
        });
    }

    pub fn task_of(&self, Exec { command, data, .. }: &Exec) -> Option<Task> {
        let prepares = command
            .text
            .split_once(" -c '")
            .is_some_and(|(_, line)| PREPARATIONS.iter().any(|it| line.starts_with(it)));
        let uploaded = || {
            self.0
                .lock()
                .iter()
                .find(|(path, _)| !prepares && command.text.contains(path))
                .map(|(_, task)| task.clone())
        };
        let mut task = data.as_deref().and_then(ansible::task).or_else(uploaded)?;
        mask_text(&mut task.equivalent, &Default::default());
        Some(task)
    }
}
