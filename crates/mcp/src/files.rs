//! The rows of the file tools in the catalog.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use sshledger_engine::{CallError, Payload};
use sshledger_events::{Action, Digest, FileOperation, FileRequest, Tool};

use super::{
    arguments::Arguments,
    catalog::{
        BYTES, Effect, ID, Kind, OFFSET, ON_A_CONNECTION, PATH_BYTES, Parameter, ToolSpec, UNMASKED, optional, required,
    },
};

const PATH: Parameter = required("path", Kind::ForHost(PATH_BYTES), "Absolute, or from home");
const REMOTE_PATH: Parameter = required("remotePath", Kind::ForHost(PATH_BYTES), "");
const SUDO: Parameter = optional("sudo", Kind::Flag, "");
const IN_PLACE: Parameter = optional("inPlace", Kind::Flag, "Keep the inode, for a bind mount");
const CREATE_DIRS: Parameter = optional("createDirs", Kind::Flag, "");

pub(super) const READ_FILE: ToolSpec = ToolSpec {
    tool: Tool::ReadFile,
    description: "Reads a file. Binary comes as base64.",
    effect: Effect::ReadsHost,
    parameters: &[
        ON_A_CONNECTION,
        &[PATH, optional("offset", OFFSET, "Bytes"), optional("limit", BYTES, "Bytes"), SUDO, UNMASKED],
    ],
    action: |given| {
        on(given, PATH, FileOperation::Read { offset: given.integer("offset"), limit: given.integer("limit") })
    },
};

pub(super) const WRITE_FILE: ToolSpec = ToolSpec {
    tool: Tool::WriteFile,
    description: "Creates or atomically replaces a file.",
    effect: Effect::Destructive,
    parameters: &[
        ON_A_CONNECTION,
        &[
            PATH,
            required("content", Kind::Verbatim, ""),
            optional("encoding", Kind::Choice(&["utf8", "base64"]), ""),
            IN_PLACE,
            CREATE_DIRS,
            SUDO,
        ],
    ],
    action: |given| {
        let bytes = content(given)?.len() as u64;
        on(
            given,
            PATH,
            FileOperation::Write { bytes, in_place: given.flag("inPlace"), create_dirs: given.flag("createDirs") },
        )
    },
};

pub(super) const EDIT_FILE: ToolSpec = ToolSpec {
    tool: Tool::EditFile,
    description: "Replaces text in a file, and keeps its masked secrets.",
    effect: Effect::Destructive,
    parameters: &[
        ON_A_CONNECTION,
        &[
            PATH,
            required("oldText", Kind::Verbatim, "Must occur once"),
            required("newText", Kind::Verbatim, ""),
            optional("replaceAll", Kind::Flag, ""),
            IN_PLACE,
            SUDO,
        ],
    ],
    action: |given| {
        let [old, new] = ["oldText", "newText"].map(|name| given.text(name).unwrap_or_default());
        if old.is_empty() || old == new {
            let message = "`oldText` may be neither empty nor the same as `newText`. For a new file, use write_file.";
            return Err(CallError::InvalidParameters(message.into()));
        }
        let (old_bytes, new_bytes) = (old.len() as u64, new.len() as u64);
        let (replace_all, in_place) = (given.flag("replaceAll"), given.flag("inPlace"));
        on(given, PATH, FileOperation::Edit { old_bytes, new_bytes, replace_all, in_place })
    },
};

pub(super) const REVERT_FILE: ToolSpec = ToolSpec {
    tool: Tool::RevertFile,
    description: "Undoes a write_file or edit_file, unless the file has changed since.",
    effect: Effect::Destructive,
    parameters: &[ON_A_CONNECTION, &[required("callId", ID, ""), SUDO]],
    action: |given| {
        let operation = FileOperation::Revert { call_id: given.call_id("callId")?, in_place: false, by: None };
        Ok(Action::File(FileRequest { path: String::new(), sudo: given.flag("sudo"), operation }))
    },
};

pub(super) const LIST_DIR: ToolSpec = ToolSpec {
    tool: Tool::ListDir,
    description: "Lists a directory.",
    effect: Effect::ReadsHost,
    parameters: &[ON_A_CONNECTION, &[PATH, SUDO]],
    action: |given| on(given, PATH, FileOperation::List),
};

pub(super) const UPLOAD: ToolSpec = ToolSpec {
    tool: Tool::Upload,
    description: "Returns a one-time curl line that sends a local file to the host. Run it, check its exit status, \
        and keep its header secret.",
    effect: Effect::Destructive,
    parameters: &[
        ON_A_CONNECTION,
        &[
            REMOTE_PATH,
            optional("bytes", OFFSET, "Size, to verify"),
            optional("sha256", Kind::Prose(200), "Hex, to verify"),
            CREATE_DIRS,
            SUDO,
        ],
    ],
    action: |given| {
        let (sha256, bytes) = (given.text("sha256").map(sha256).transpose()?, given.integer("bytes"));
        on(
            given,
            REMOTE_PATH,
            FileOperation::Upload { mode: None, sha256, bytes, create_dirs: given.flag("createDirs") },
        )
    },
};

pub(super) const DOWNLOAD: ToolSpec = ToolSpec {
    tool: Tool::Download,
    description: "Returns a one-time curl line that saves a host's file locally. Run it, check its exit status, and \
        keep its header secret.",
    effect: Effect::ReadsHost,
    parameters: &[ON_A_CONNECTION, &[REMOTE_PATH, SUDO]],
    action: |given| on(given, REMOTE_PATH, FileOperation::Download),
};

fn on(given: &Arguments, path: Parameter, operation: FileOperation) -> Result<Action, CallError> {
    Ok(Action::File(FileRequest {
        path: given.text(path.name).unwrap_or_default(),
        sudo: given.flag("sudo"),
        operation,
    }))
}

/// What a file tool is to write, which stays out of its request.
pub(super) fn payload(tool: Tool, given: &Arguments) -> Result<Payload, CallError> {
    let content = (tool == Tool::WriteFile).then(|| content(given)).transpose()?.map(Into::into);
    let [old_text, new_text] = ["oldText", "newText"].map(|name| given.text(name).map(Into::into));
    Ok(Payload { content, old_text, new_text, ..Payload::default() })
}

/// The bytes that a `write_file` is to write.
fn content(given: &Arguments) -> Result<Vec<u8>, CallError> {
    let mut content = given.text("content").unwrap_or_default();
    if given.text("encoding").as_deref() != Some("base64") {
        return Ok(content.into());
    }
    // The `base64` program breaks its lines.
    content.retain(|letter| !letter.is_ascii_whitespace());
    let decoded = BASE64_STANDARD_NO_PAD.decode(content.trim_end_matches('='));
    decoded.map_err(|_| {
        CallError::InvalidParameters("`content` is not base64. Correct it, or leave `encoding` out.".into())
    })
}

fn sha256(text: String) -> Result<Digest, CallError> {
    let digest = hex::FromHex::from_hex(text.trim()).map(Digest);
    digest.map_err(|_| CallError::InvalidParameters("`sha256` must be 64 hex digits.".into()))
}
