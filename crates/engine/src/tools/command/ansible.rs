//! Which task a command of Ansible's runs. The module is its input, or a file that was uploaded just before.

use std::collections::VecDeque;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use sshledger_events::{Exec, Stream, Task};
use sshledger_policy::ansible;

use sshledger_ledger::hosts::Progress;
use sshledger_masking::{REDACTED, masks_in};
use tokio::sync::mpsc;

use super::run::PACKETS_IN_FLIGHT;
use crate::{CallError, masking::mask_text, tools::RunningCall};

/// A larger file is no module.
pub(crate) const MODULE_BYTES: usize = 4 << 20;
const SCRIPT_BYTES: usize = 64 << 10;
/// The base64 of 16 MiB, and the rest of the result.
const SLURPED_BYTES: usize = 22 << 20;
const REMEMBERED_BYTES: usize = 8 << 20;
/// They name a module's file, and do not run it.
const PREPARATIONS: [&str; 4] = ["chmod ", "chown ", "chgrp ", "setfacl "];

/// The latest first, each with its path. Ansible gives every one a random directory.
#[derive(Default)]
pub(crate) struct Modules(Mutex<VecDeque<(String, Task)>>);

impl Modules {
    pub fn is_of_a_task(path: &str) -> bool {
        path.contains("/ansible-tmp-")
    }

    /// A playbook can put a masked result into a file, which would then have the mask in the secret's place.
    pub fn remember(&self, path: &str, content: &[u8]) -> Result<(), CallError> {
        if masks_in(content).next().is_some() {
            return Err(CallError::MaskInRequest);
        }
        let (name, text) = (path.rsplit('/').next().unwrap_or_default(), String::from_utf8_lossy(content));
        let task = if name.starts_with("AnsiballZ_") {
            ansible::task(&text).filter(|task| task.module != "async_wrapper")
        } else {
            // Only a script is ever named by a command.
            ansible::script(&text)
                .filter(|_| content.len() <= SCRIPT_BYTES && !name.starts_with(['.']) && name != "source")
        };
        let (mut modules, mut used) = (self.0.lock(), 0);
        task.into_iter().for_each(|task| modules.push_front((path.into(), task)));
        modules.retain(|(path, task)| {
            used += 1024 + path.len() + task.equivalent.len();
            used <= REMEMBERED_BYTES
        });
        Ok(())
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

/// `slurp` gives a file as base64, where no masker would find a secret. The future says whether the file was withheld.
pub(super) fn check_slurped(
    call: &RunningCall,
    packets: mpsc::Receiver<Progress>,
) -> (mpsc::Receiver<Progress>, impl Future<Output = bool>) {
    let task = call.timeline.request.action.exec().and_then(|exec| exec.task.as_ref());
    let (checked, relay) = if task.is_some_and(|task| task.module == "slurp") {
        let (to, checked) = mpsc::channel(PACKETS_IN_FLIGHT);
        (checked, Some((packets, to)))
    } else {
        (packets, None)
    };
    let checking = async {
        let Some((mut packets, to)) = relay else { return false };
        let mut result = Vec::new();
        while let Some(packet) = packets.recv().await {
            match packet {
                Progress::Output(Stream::Stdout, _) if result.len() > SLURPED_BYTES => {}
                Progress::Output(Stream::Stdout, bytes) => result.extend_from_slice(&bytes),
                other => drop(to.send(other).await),
            }
        }
        let mut files = result.split(|byte| *byte == b'"').filter_map(|text| BASE64_STANDARD.decode(text).ok());
        let is_withheld = result.len() > SLURPED_BYTES || files.any(|file| call.masker.whole(&file) != file);
        let _ =
            to.send(Progress::Output(Stream::Stdout, if is_withheld { REDACTED.into() } else { result.into() })).await;
        is_withheld
    };
    (checked, checking)
}
