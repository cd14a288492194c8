//! What an answer says about its masks, and the secrets of the calls that a person let an agent see.
//!
//! Those secrets are in memory alone. The answer is read from the log, and they are then put back.

use std::{collections::VecDeque, sync::Arc};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use sshledger_events::{AgentId, CallId};
use sshledger_masking::{Originals, masks_in};

use crate::{Answer, answer::Detail, excerpt::Encoding, masking::redactions_in};

const CALLS_KEPT: usize = 16;
/// How much longer a text may get.
const MOST_GROWTH: usize = 64 * 1024;
const MASKS: &str = "[MASKED:kind:fingerprint] stands for a secret; the same secret has the same fingerprint. \
    edit_file and write_file keep the secret behind a mask that stays in its file. To use a secret, name it in `secrets`. To see \
    one, repeat exec or read_file with unmasked: true, which a person must approve.";
const REDACTIONS: &str = "[REDACTED] stands for a stored password or a secret in env, also where that is an ordinary \
    word. It cannot be written back so: to change such a file, use edit_file.";

pub(crate) type Seen = Arc<Mutex<Originals>>;

/// Oldest first.
#[derive(Default)]
pub(crate) struct Unmasking(Mutex<VecDeque<(CallId, AgentId, Seen)>>);

/// A field of an answer that holds recorded output.
pub(crate) type OutputText<'a> = (&'a mut String, Encoding);

impl Unmasking {
    pub fn begin(&self, call: CallId, agent: AgentId) -> Seen {
        let (seen, mut calls) = (Seen::default(), self.0.lock());
        if calls.len() == CALLS_KEPT {
            calls.pop_front();
        }
        calls.push_back((call, agent, Arc::clone(&seen)));
        seen
    }

    pub fn of(&self, call: CallId, agent: AgentId) -> Option<Seen> {
        self.0.lock().iter().find(|(id, asker, _)| (*id, *asker) == (call, agent)).map(|(.., seen)| Arc::clone(seen))
    }
}

impl Answer {
    /// Puts back what the agent may see, and tells it of the rest.
    pub(crate) fn settle_masks(&mut self, seen: Option<&Seen>) {
        let (mut masks, mut redactions) = (0, 0);
        for (text, encoding) in self.detail.iter_mut().flat_map(Detail::output_texts) {
            let mut bytes = match encoding {
                Encoding::Utf8 => text.clone().into_bytes(),
                Encoding::Base64 => BASE64_STANDARD.decode(&*text).unwrap_or_default(),
            };
            if let Some(seen) = seen {
                bytes = seen.lock().put_back(&bytes, MOST_GROWTH);
                *text = match encoding {
                    Encoding::Utf8 => String::from_utf8_lossy(&bytes).into_owned(),
                    Encoding::Base64 => BASE64_STANDARD.encode(&bytes),
                };
            }
            masks += masks_in(&bytes).count();
            redactions += redactions_in(&bytes);
        }
        self.masked = Some(masks + redactions).filter(|count| *count > 0);
        let about_masks = if seen.is_some() { "Named secrets stay masked in every call." } else { MASKS };
        let hints = [self.hint.as_deref(), (masks > 0).then_some(about_masks), (redactions > 0).then_some(REDACTIONS)];
        let hints: Vec<_> = hints.into_iter().flatten().collect();
        self.hint = (!hints.is_empty()).then(|| hints.join(" "));
    }
}
