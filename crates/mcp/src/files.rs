//! The rows of the file tools in the catalog.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use sshledger_engine::CallError;
use sshledger_events::{Action, Digest, FileOperation, FileRequest, Tool};

use super::{
    arguments::Arguments,
    catalog::{
        BYTES, Effect, Kind, OFFSET, ON_A_CONNECTION, PATH_BYTES, Parameter, ToolSpec, UNMASKED, optional, required,
    },
};

const PATH: Parameter = required("path", Kind::ForHost(PATH_BYTES), "Absolute, or from home");
const REMOTE_PATH: Parameter = required("remotePath", Kind::ForHost(PATH_BYTES), "");

pub(super) const READ_FILE: ToolSpec = ToolSpec {
    tool: Tool::ReadFile,
    description: "Reads a file, without sudo. Binary comes as base64.",
    effect: Effect::ReadsHost,
    parameters: &[
        ON_A_CONNECTION,
        &[PATH, optional("offset", OFFSET, "Bytes"), optional("limit", BYTES, "Bytes"), UNMASKED],
    ],
    action: |given| {
        on(given, PATH, FileOperation::Read { offset: given.integer("offset"), limit: given.integer("limit") })
    },
};

pub(super) const WRITE_FILE: ToolSpec = ToolSpec {
    tool: Tool::WriteFile,
    description: "Creates or atomically replaces a file, without sudo. Its directory must exist.",
    effect: Effect::Destructive,
    parameters: &[
        ON_A_CONNECTION,
        &[
            PATH,
            required("content", Kind::Verbatim, ""),
            optional("encoding", Kind::Choice(&["utf8", "base64"]), ""),
            optional("inPlace", Kind::Flag, "Keep the inode, for a bind mount"),
        ],
    ],
    action: |given| {
        let bytes = content(given)?.len() as u64;
        on(given, PATH, FileOperation::Write { bytes, in_place: given.flag("inPlace") })
    },
};

pub(super) const LIST_DIR: ToolSpec = ToolSpec {
    tool: Tool::ListDir,
    description: "Lists a directory.",
    effect: Effect::ReadsHost,
    parameters: &[ON_A_CONNECTION, &[PATH]],
    action: |given| on(given, PATH, FileOperation::List),
};

pub(super) const UPLOAD: ToolSpec = ToolSpec {
    tool: Tool::Upload,
    description: "Returns a one-time curl line that sends a local file to the host. Run it, check its exit status, \
        and keep its header secret.",
    effect: Effect::Destructive,
    parameters: &[ON_A_CONNECTION, &[REMOTE_PATH, optional("sha256", Kind::Prose(200), "Hex, to verify")]],
    action: |given| {
        on(given, REMOTE_PATH, FileOperation::Upload { sha256: given.text("sha256").map(sha256).transpose()? })
    },
};

pub(super) const DOWNLOAD: ToolSpec = ToolSpec {
    tool: Tool::Download,
    description: "Returns a one-time curl line that saves a host's file locally. Run it, check its exit status, and \
        keep its header secret.",
    effect: Effect::ReadsHost,
    parameters: &[ON_A_CONNECTION, &[REMOTE_PATH]],
    action: |given| on(given, REMOTE_PATH, FileOperation::Download),
};

fn on(given: &Arguments, path: Parameter, operation: FileOperation) -> Result<Action, CallError> {
    Ok(Action::File(FileRequest { path: given.text(path.name).unwrap_or_default(), operation }))
}

/// The bytes that a `write_file` is to write.
pub(super) fn content(given: &Arguments) -> Result<Vec<u8>, CallError> {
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
