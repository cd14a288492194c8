//! Whether a write is sure to fail, found out without changing anything.

use std::time::Duration;

use russh_sftp::protocol::FileAttributes;
use sshledger_ledger::hosts::{End, FileError};

use super::Lookup;
use crate::{
    collect::{collect, in_sh},
    script::Script,
};

const OWNER_WRITES: u32 = 0o200;
const TEST: &str = r#"[ -e "$_sl_path" ] && [ ! -w "$_sl_path" ] && exit 64"#;
const UNWRITABLE: i32 = 64;
const TEST_TIMEOUT: Duration = Duration::from_secs(10);

impl Lookup {
    pub(super) async fn check_writable(&self, create_dirs: bool) -> Result<(), FileError> {
        self.resolved.check(create_dirs)?;
        let path = self.resolved.path.as_str();
        let (written, attributes) = match self.session.attributes(path).await? {
            _ if self.requested.ends_with('/') => return Err(FileError::IsADirectory),
            Some(old) if old.file_type().is_dir() => return Err(FileError::IsADirectory),
            Some(old) if !old.file_type().is_file() => return Err(FileError::NotRegular),
            Some(old) => (path, old),
            None => match self.session.above(path).await? {
                above if above.missing.is_empty() || create_dirs => above.existing,
                _ => return Err(FileError::NoSuchFile),
            },
        };
        let is_denied = !self.sudo && !self.is_own(&attributes).await && self.shell_finds_unwritable(written).await;
        if is_denied { Err(FileError::PermissionDenied) } else { Ok(()) }
    }

    /// It has the owner of the home, who may write to it.
    async fn is_own(&self, attributes: &FileAttributes) -> bool {
        let home = self.session.attributes(&self.session.home).await.ok().flatten();
        home.is_some_and(|home| home.uid == attributes.uid)
            && attributes.permissions.is_some_and(|mode| mode & OWNER_WRITES != 0)
    }

    /// SFTP shows neither the account's groups nor ACLs, and to open a file for writing would set off whatever watches it.
    async fn shell_finds_unwritable(&self, path: &str) -> bool {
        let (pool, target) = &self.shells;
        let Ok(test) = in_sh(target, Script::default().set("_sl_path", path).code(TEST), TEST_TIMEOUT) else {
            return false;
        };
        let ran = Box::pin(collect(pool, target, &test, 4096)).await;
        matches!(ran.map(|ran| ran.end), Ok(End::Exited { code: Some(UNWRITABLE), .. }))
    }
}
