//! Requests for files, what the host said of them, and how they ended.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Actor, CallId, Digest, Time, Tool};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileRequest {
    /// As the agent wrote it.
    pub path: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sudo: bool,
    #[serde(flatten)]
    pub operation: FileOperation,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "operation", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum FileOperation {
    Read {
        offset: Option<u64>,
        limit: Option<u64>,
    },
    /// The content is recorded as output once the call runs, because it has to be redacted.
    Write {
        bytes: u64,
        in_place: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        create_dirs: bool,
    },
    /// The same holds for its two texts, of which these are the sizes.
    Edit {
        old_bytes: u64,
        new_bytes: u64,
        replace_all: bool,
        in_place: bool,
    },
    /// Puts back what that call replaced. The gateway fills in the path, and `in_place` as that call had it.
    Revert {
        call_id: CallId,
        in_place: bool,
        /// Set where a person asked for it, and no agent.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<Actor>,
    },
    List,
    Upload {
        sha256: Option<Digest>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        bytes: Option<u64>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        create_dirs: bool,
        /// Of a new file, before the host's umask.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mode: Option<u32>,
    },
    Download,
    /// The rest are SFTP's. Without `follow`, a symbolic link is itself what is meant.
    Stat {
        follow: bool,
    },
    MakeDirectory {
        mode: Option<u32>,
    },
    RemoveDirectory,
    Remove,
    /// Without `replace` it fails if there is a file at `to`.
    Rename {
        to: String,
        replace: bool,
    },
    Symlink {
        target: String,
    },
    SetAttributes(Attributes),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: Option<u32>,
    /// The ids of a user and a group.
    pub owner: Option<(u32, u32)>,
    /// Of access and of change, in seconds since 1970.
    pub times: Option<(u32, u32)>,
    pub size: Option<u64>,
}

impl FileOperation {
    /// Whether a symbolic link at the end of its path stands for where it leads.
    pub fn follows_links(&self) -> bool {
        use FileOperation::{MakeDirectory, Remove, RemoveDirectory, Rename, Stat, Symlink};
        !matches!(
            self,
            Stat { follow: false } | MakeDirectory { .. } | RemoveDirectory | Remove | Rename { .. } | Symlink { .. }
        )
    }

    pub fn second_path_mut(&mut self) -> Option<&mut String> {
        if let Self::Rename { to: path, .. } | Self::Symlink { target: path } = self { Some(path) } else { None }
    }
}

impl std::fmt::Display for Attributes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [
            self.mode.map(|mode| format!("mode {mode:04o}")),
            self.owner.map(|(user, group)| format!("owner {user}:{group}")),
            self.times.map(|_| "times".into()),
            self.size.map(|size| format!("size {size}")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

impl FileRequest {
    pub fn tool(&self) -> Tool {
        match self.operation {
            FileOperation::Read { .. } => Tool::ReadFile,
            FileOperation::Write { .. } => Tool::WriteFile,
            FileOperation::Edit { .. } => Tool::EditFile,
            FileOperation::Revert { .. } => Tool::RevertFile,
            FileOperation::List => Tool::ListDir,
            FileOperation::Upload { .. } => Tool::Upload,
            FileOperation::Download => Tool::Download,
            FileOperation::Stat { .. } => Tool::Stat,
            FileOperation::MakeDirectory { .. }
            | FileOperation::RemoveDirectory
            | FileOperation::Remove
            | FileOperation::Rename { .. }
            | FileOperation::Symlink { .. }
            | FileOperation::SetAttributes(_) => Tool::ChangeFile,
        }
    }

    pub fn creates_directories(&self) -> bool {
        use FileOperation::{Upload, Write};

        matches!(self.operation, Write { create_dirs: true, .. } | Upload { create_dirs: true, .. })
    }

    pub fn is_in_place(&self) -> bool {
        use FileOperation::{Edit, Revert, Write};

        matches!(
            self.operation,
            Write { in_place: true, .. } | Edit { in_place: true, .. } | Revert { in_place: true, .. }
        )
    }

    /// The call that it reverts.
    pub fn reverted(&self) -> Option<CallId> {
        if let FileOperation::Revert { call_id, .. } = self.operation { Some(call_id) } else { None }
    }

    /// The person who asked for it, where no agent did.
    pub fn requested_by(&self) -> Option<&Actor> {
        if let FileOperation::Revert { by, .. } = &self.operation { by.as_ref() } else { None }
    }

    pub fn summary(&self) -> String {
        let path = &self.path;
        match &self.operation {
            FileOperation::Upload { mode: Some(mode @ 0o1000..), .. } => format!("upload -> {path} (mode {mode:04o})"),
            FileOperation::Upload { .. } => format!("upload -> {path}"),
            FileOperation::MakeDirectory { .. } => format!("make the directory {path}"),
            FileOperation::RemoveDirectory => format!("remove the empty directory {path}"),
            FileOperation::Remove => format!("remove {path}"),
            FileOperation::Rename { to, .. } => format!("rename {path} -> {to}"),
            FileOperation::Symlink { target } => format!("make the link {path} -> {target}"),
            FileOperation::SetAttributes(attributes) => format!("set {attributes} of {path}"),
            _ => format!("{} {path}", self.tool()),
        }
    }
}

/// What the gateway looked up on the host in order to decide. The action runs only while it still holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileFacts {
    /// Absolute, with symbolic links followed.
    pub resolved: String,
    pub home: String,
    /// A keyed hash of the file against which an approver is shown a diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<Digest>,
    /// Where a rename or a new link would lead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second: Option<String>,
}

/// What the call is about to replace, encrypted. It is erased as output is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replaced {
    pub encrypted: Bytes,
}

/// The agent was given the transfer's URL and secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TransferOffered {
    pub expires_at: Time,
    pub max_bytes: u64,
    /// The size of the file to download, at the time of the call.
    pub bytes: Option<u64>,
}

/// Someone showed the transfer's secret, which is thereby spent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TransferClaimed {
    pub address: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FileEnd {
    /// How many were read, written or transferred.
    pub bytes: u64,
    /// Of the whole file that was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// Where a read stopped short of the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
    /// The file was overwritten, and not replaced atomically.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_place: bool,
    /// In how many places an edit changed the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replacements: Option<u64>,
    /// A revert removed the file.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
}
