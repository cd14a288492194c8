//! The directory that holds a gateway's data, and who may use it when.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use sshledger_events::Log;

const SOCKET: &str = "control.sock";
/// The smallest `sun_path` of the Unix systems, less its terminator.
const SOCKET_PATH_BYTES: usize = 103;

#[derive(Debug, thiserror::Error)]
pub enum HomeError {
    #[error("there is no gateway at {}. Start one with `sshledger serve`, or name another home with --home", .0.display())]
    Absent(PathBuf),
    #[error("cannot use the home {}: {cause}", path.display())]
    Unusable { path: PathBuf, cause: io::Error },
    #[error(
        "the log in {} belongs to the OS user {uid}, who could not open what you would write. Run this with: sudo -u '#{uid}'",
        path.display()
    )]
    Foreign { path: PathBuf, uid: u32 },
}

#[derive(Debug)]
pub struct Home {
    path: PathBuf,
    /// Holds the lock.
    directory: File,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

impl Home {
    pub fn existing(path: &Path) -> Result<Self, HomeError> {
        match Self::open(path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(HomeError::Unusable { path: path.into(), cause })
            }
            Ok(home) if Log::exists(path) => Ok(home),
            _ => Err(HomeError::Absent(path.into())),
        }
    }

    pub fn existing_or_new(path: &Path) -> Result<Self, HomeError> {
        let prepare = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
            Self::open(path)
        };
        prepare().map_err(|cause| HomeError::Unusable { path: path.into(), cause })
    }

    fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: std::path::absolute(path)?, directory: File::open(path)? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// False while another process has the home. The lock lasts as long as `self`.
    pub fn try_lock(&self, access: Access) -> Result<bool, HomeError> {
        match if access == Access::Write { self.directory.try_lock() } else { self.directory.try_lock_shared() } {
            Ok(()) if access == Access::Write => self.require_own_log().map(|()| true),
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(cause)) => Err(HomeError::Unusable { path: self.path.clone(), cause }),
        }
    }

    /// Root gets into a service's home, and the files that it left there would keep the service from starting.
    fn require_own_log(&self) -> Result<(), HomeError> {
        match fs::metadata(self.path.join("log")).map(|log| log.uid()) {
            Ok(uid) if uid != rustix::process::geteuid().as_raw() => {
                Err(HomeError::Foreign { path: self.path.clone(), uid })
            }
            _ => Ok(()),
        }
    }

    pub fn socket(&self) -> PathBuf {
        let path = self.path.join(SOCKET);
        if path.as_os_str().len() <= SOCKET_PATH_BYTES {
            return path;
        }
        PathBuf::from(format!("/proc/self/fd/{}/{SOCKET}", self.directory.as_raw_fd()))
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        let space = rustix::fs::fstatvfs(&self.directory)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }
}
