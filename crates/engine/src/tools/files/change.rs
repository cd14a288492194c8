//! What a write, an edit or a revert makes of a file. It is worked out for the approver, and again when the call runs.

use bytes::Bytes;
use sshledger_events::{Digest, FileFacts, FileOperation, FileRequest};
use sshledger_ledger::{
    LARGEST_KEPT, Ledger, Replacement, Secret,
    hosts::{FileError, LARGEST_COMPARED, Present},
};
use sshledger_masking::{Edit, EditError, Edited, Masker, damaged_masks_in, masks_in};

use super::diff;
use crate::{CallError, Payload, masking::redactions_in};

/// How much longer a file may be with its secrets than with their masks.
const MOST_GROWTH: usize = 1 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ChangeError {
    #[error("Nothing was written: {0}")]
    Edit(#[from] EditError),
    #[error("Nothing was changed: {0}.")]
    NotRevertible(&'static str),
    #[error(
        "Nothing was changed: the file is no longer as that call left it, or cannot be read. Revert the later changes \
         first, or edit the file."
    )]
    ChangedSince,
}

pub(super) const NOT_KEPT: ChangeError = ChangeError::NotRevertible(
    "the file's earlier content is not kept. That takes a write, an edit or a revert that has ended, of a readable file \
     of up to 1 MiB, and it is erased with the call's output. Write the content that you want",
);

impl ChangeError {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Edit(EditError::NotFound(_)) => "old_text_not_found",
            Self::Edit(EditError::NotUnique(_)) => "old_text_not_unique",
            Self::Edit(EditError::MixedEncodings) => "invalid_parameters",
            Self::Edit(EditError::UnknownMask | EditError::Uncovers) => "redacted_content",
            Self::Edit(EditError::TooLarge(_)) => "limit_exceeded",
            Self::NotRevertible(_) => "not_revertible",
            Self::ChangedSince => "file_changed",
        }
    }
}

pub(super) enum Change {
    Write(Bytes),
    Edit { old: Secret, new: Secret, replace_all: bool },
    Revert(Replacement),
}

pub(super) struct Changed {
    /// None if the file is to go.
    pub content: Option<Bytes>,
    /// The call's output. Its agent can read that, so it has only what the agent sent, masked.
    pub recorded: Vec<u8>,
    pub replacements: Option<u64>,
    /// Of an edit: `content` with the masks that the file had.
    masked: Vec<u8>,
}

/// Keyed, or it would allow guesses at the file's content.
pub(super) fn fingerprint(ledger: &Ledger, present: &Present) -> Digest {
    ledger.secrets.keyed_hash(&("file", present))
}

/// A revert whose path has become a link would put the kept content into another file, which an agent may be able to read.
pub(super) fn check_place(request: &FileRequest, facts: &FileFacts) -> Result<(), CallError> {
    let has_moved = request.reverted().is_some() && facts.resolved != request.path;
    if has_moved { Err(ChangeError::ChangedSince.into()) } else { Ok(()) }
}

impl Change {
    pub async fn of(ledger: &Ledger, request: &FileRequest, payload: &Payload) -> Result<Self, CallError> {
        let texts = payload.old_text.clone().zip(payload.new_text.clone());
        match request.operation {
            FileOperation::Revert { call_id, .. } => {
                Ok(Self::Revert(ledger.replacement(call_id).await?.ok_or(NOT_KEPT)?))
            }
            FileOperation::Edit { replace_all, .. } => {
                texts.map(|(old, new)| Self::Edit { old, new, replace_all }).ok_or(CallError::Secret)
            }
            _ => payload.content.clone().map(Self::Write).ok_or(CallError::Secret),
        }
    }

    /// Whether the outcome depends on what the file has now.
    pub fn needs_the_file(&self) -> bool {
        !matches!(self, Self::Write(content) if !has_masks(content) && redactions_in(content) == 0)
    }

    pub fn removes_the_file(&self) -> bool {
        matches!(self, Self::Revert(Replacement { before: None, .. }))
    }

    /// It blocks.
    pub fn apply(&self, ledger: &Ledger, present: &Present, masker: &Masker) -> Result<Changed, CallError> {
        let whole = |content, recorded| Changed { content, recorded, replacements: None, masked: Vec::new() };
        match self {
            Self::Write(content) => Ok(whole(Some(with_secrets(content, present, masker)?), masker.whole(content))),
            Self::Revert(kept) if kept.after == fingerprint(ledger, present) => {
                Ok(whole(kept.before.clone(), Vec::new()))
            }
            Self::Revert(_) => Err(ChangeError::ChangedSince.into()),
            Self::Edit { old, new, replace_all } => {
                let edit = Edit { old: old.expose(), new: new.expose(), replace_all: *replace_all };
                let edited = masker.edit(editable(present)?, edit, LARGEST_COMPARED as usize);
                let Edited { content, masked, replacements, first } = edited.map_err(ChangeError::from)?;
                // By itself, the new text may lack the name that shows it to be a secret.
                let recorded = diff::of_texts(&masker.whole(edit.old.as_bytes()), &masker.part(&content, first, None));
                Ok(Changed { content: Some(content.into()), recorded, replacements: Some(replacements as u64), masked })
            }
        }
    }

    /// For the approver of an edit whose file is not known yet. It blocks.
    pub fn describe_texts(&self, masker: &Masker) -> Option<String> {
        let Self::Edit { old, new, replace_all } = self else { return None };
        let [old, new] = [old, new].map(|text| masker.input(text.expose().as_bytes()));
        Some(diff::of_unseen_edit(&old, &new, *replace_all))
    }

    /// For the approver. `changed` is None if the call will fail. It blocks.
    pub fn describe(&self, present: &Present, changed: Option<&Changed>, masker: &Masker) -> Option<String> {
        let now = || if let Present::Content(now) = present { masker.whole(now) } else { Vec::new() };
        Some(match (self, changed) {
            (Self::Write(content), _) => diff::describe(present, content, masker),
            (_, None) => return None,
            (Self::Revert(kept), _) => match kept.masked_before() {
                Some(before) => diff::between(&now(), before),
                None => format!("This removes the file.\n{}", diff::between(&now(), &[])),
            },
            (Self::Edit { old, new, .. }, Some(Changed { masked, replacements, .. })) => {
                let [old, new] = [old, new].map(|text| masker.input(text.expose().as_bytes()));
                diff::of_edit(&now(), &masker.input(masked), (&old, &new), replacements.unwrap_or(1))
            }
        })
    }
}

impl Changed {
    /// What it takes to show and revert this. None if the file is too large, or cannot be read. It blocks.
    pub fn replacement(&self, ledger: &Ledger, present: &Present, masker: &Masker) -> Option<Replacement> {
        let before = match present {
            Present::Nothing => None,
            Present::Content(before) if before.len() as u64 <= LARGEST_KEPT => Some(before.clone()),
            _ => return None,
        };
        let [old, new] = [&before, &self.content].map(|side| masker.whole(side.as_deref().unwrap_or_default()));
        Some(Replacement {
            diff: diff::between(&old, &new),
            masked: before.as_ref().is_some_and(|before| *before != old).then(|| old.into()),
            before,
            after: fingerprint(ledger, &self.content.clone().map_or(Present::Nothing, Present::Content)),
        })
    }
}

fn editable(present: &Present) -> Result<&[u8], CallError> {
    match present {
        Present::Content(content) => Ok(content),
        Present::Nothing => Err(FileError::NoSuchFile.into()),
        Present::Opaque { size: Some(size), .. } if *size > LARGEST_COMPARED => Err(CallError::OverLimit(format!(
            "edit_file takes files of up to {LARGEST_COMPARED} bytes. Use exec, or download and upload."
        ))),
        Present::Opaque { .. } => Err(FileError::PermissionDenied.into()),
    }
}

fn has_masks(content: &[u8]) -> bool {
    masks_in(content).next().is_some() || damaged_masks_in(content) > 0
}

/// `content` with the file's secrets in the place of their masks.
fn with_secrets(content: &Bytes, present: &Present, masker: &Masker) -> Result<Bytes, CallError> {
    if masker.redacts() && redactions_in(content) > 0 && !keeps_redactions_only(present, content, masker) {
        return Err(CallError::RedactedContent);
    }
    match present {
        _ if !has_masks(content) => Ok(content.clone()),
        Present::Content(old) => {
            masker.restore(content, old, MOST_GROWTH).map(Bytes::from).ok_or(CallError::UnknownMask)
        }
        _ if masks_in(content).next().is_none() => Ok(content.clone()),
        _ => Err(CallError::UnknownMask),
    }
}

/// Whether each `[REDACTED]` in `content` is text that the file has already, and can stand for no password.
fn keeps_redactions_only(present: &Present, content: &[u8], masker: &Masker) -> bool {
    let Present::Content(old) = present else { return false };
    redactions_in(content) <= redactions_in(old) && redactions_in(&masker.whole(old)) == redactions_in(old)
}
