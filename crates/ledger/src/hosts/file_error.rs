//! Why a file could not be read or written. Each message is read by an agent.

use super::SshError;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FileError {
    // The call has to change.
    #[error("No such file or directory. Check the path with list_dir.")]
    NoSuchFile,
    #[error("No such file or directory: the file's directory is missing. Check the path, or pass createDirs: true.")]
    NoDirectory,
    #[error("Not a directory. Check the path with list_dir.")]
    NotADirectory,
    #[error("Is a directory. Give the path of a file, or use list_dir.")]
    IsADirectory,
    #[error("Not a regular file. Directories, devices, pipes and sockets cannot be read or written this way.")]
    NotRegular,
    #[error("Permission denied. If it takes root's rights, send the call with sudo: true.")]
    PermissionDenied,
    #[error("The path leads to a name that is not valid UTF-8. Use exec for this file.")]
    NotUnicode,
    #[error("The path now leads somewhere else than when it was decided on, so nothing was done. Send the call again.")]
    PathChanged,
    #[error("The file has changed since its diff was made for the approver, so nothing was written. Read it again.")]
    FileChanged,
    #[error("The file became shorter while it was being read. Try again when nothing writes to it.")]
    Shrank,
    #[error("What allowed this call had ended before it could start, so nothing was done.")]
    NotPermitted,

    // Something is wrong on the host.
    #[error(
        "The host has no working SFTP subsystem, which the file tools need. Use exec, or ask an operator to set \
         `Subsystem sftp` in the host's sshd_config."
    )]
    NoSftp,
    #[error("The host's SFTP server refused ({said}). Its disk may be full or read-only: check with exec.")]
    Refused { said: String },
    #[error("Connection dropped, or the host's SFTP server stopped answering. Check the file before you try again.")]
    LinkLost,
    #[error("The file was being overwritten in place, and may be incomplete: write it again. Cause: {0}")]
    HalfWritten(Box<FileError>),
    #[error(transparent)]
    Ssh(#[from] SshError),
}

impl FileError {
    pub fn code(&self) -> &'static str {
        match self {
            Self::NoSuchFile | Self::NoDirectory => "no_such_file",
            Self::NotADirectory => "not_a_directory",
            Self::IsADirectory => "is_a_directory",
            Self::NotRegular => "not_a_regular_file",
            Self::PermissionDenied => "permission_denied",
            Self::NotUnicode => "path_not_utf8",
            Self::PathChanged => "path_changed",
            Self::NotPermitted => "approval_required",
            Self::FileChanged | Self::Shrank => "file_changed",
            Self::NoSftp => "no_sftp",
            Self::Refused { .. } => "sftp_refused",
            Self::LinkLost => "connection_dropped",
            Self::HalfWritten(_) => "partly_written",
            Self::Ssh(error) => error.code(),
        }
    }

    /// The host said no, as opposed to saying nothing.
    pub fn is_answer(&self) -> bool {
        matches!(self, Self::NoSuchFile | Self::PermissionDenied | Self::Refused { .. })
    }
}
