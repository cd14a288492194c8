//! Where a path really leads.

use futures::future::join_all;
use sshledger_ledger::hosts::FileError;

use super::session::Session;

const OWN_PROCESS: &str = "/proc/self";

pub(super) struct Resolved {
    /// Followed as far as the host can, with the rest as it was written.
    pub path: String,
    /// Why it is not fit to act on: a directory on the way was not followed, and could be a symbolic link.
    pub flaw: Option<FileError>,
}

impl Resolved {
    /// Directories that are still to be made are no flaw, unless the path goes on through `.` or `..`.
    pub fn check(&self, create_dirs: bool) -> Result<(), FileError> {
        let is_direct = || self.path.split('/').skip(1).all(|name| !matches!(name, "" | "." | ".."));
        match &self.flaw {
            Some(FileError::NoSuchFile) if create_dirs && is_direct() => Ok(()),
            flaw => flaw.clone().map_or(Ok(()), Err),
        }
    }
}

impl Session {
    /// Without `follow`, its last name stays as it is.
    pub async fn resolve(&self, requested: &str, follow: bool) -> Result<Resolved, FileError> {
        let absolute = absolute(requested, &self.home);
        match absolute
            .trim_end_matches('/')
            .rsplit_once('/')
            .filter(|(_, name)| !follow && !matches!(*name, "." | ".."))
        {
            Some((directory, name)) => {
                let Resolved { path, flaw } = self.follow(&format!("{directory}/")).await?;
                Ok(Resolved { path: format!("{}/{name}", path.trim_end_matches('/')), flaw })
            }
            None => self.follow(requested).await,
        }
    }

    async fn follow(&self, requested: &str) -> Result<Resolved, FileError> {
        let absolute = absolute(requested, &self.home);
        let mut resolved = match self.real_path(&absolute).await {
            Ok(path) => Resolved { path, flaw: None },
            Err(error) if error.is_answer() => self.resolve_start(&absolute, error).await?,
            Err(error) => return Err(error),
        };
        // The library has replaced such bytes, so the name is now that of another file.
        if resolved.path.contains(char::REPLACEMENT_CHARACTER) && !requested.contains(char::REPLACEMENT_CHARACTER) {
            resolved.flaw = Some(FileError::NotUnicode);
        }
        // `/proc/mounts` leads into the server's own process, whose number differs from one channel to the next.
        if resolved.path.starts_with("/proc/")
            && let Ok(own) = self.real_path(OWN_PROCESS).await
            && let Some(rest) = resolved.path.strip_prefix(&own).filter(|rest| rest.is_empty() || rest.starts_with('/'))
        {
            resolved.path = format!("{OWN_PROCESS}{rest}");
        }
        Ok(resolved)
    }

    /// Resolves the longest start of the path that the host can.
    async fn resolve_start(&self, absolute: &str, cause: FileError) -> Result<Resolved, FileError> {
        let absolute = absolute.trim_end_matches('/');
        let cuts = absolute.rmatch_indices('/').filter_map(|(at, _)| absolute.split_at_checked(at));
        let tried = cuts.map(|(start, rest)| async move { (self.real_path(&format!("{start}/")).await, rest) });
        for (start, rest) in join_all(tried).await {
            match start {
                Ok(start) => {
                    let flaw = (rest.matches('/').count() > 1 || matches!(rest, "/." | "/..")).then_some(cause);
                    return Ok(Resolved { path: format!("{}{rest}", start.trim_end_matches('/')), flaw });
                }
                Err(error) if error.is_answer() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Resolved { path: absolute.into(), flaw: Some(cause) })
    }
}

fn absolute(requested: &str, home: &str) -> String {
    match requested.strip_prefix("~/") {
        _ if requested == "~" => home.into(),
        _ if requested.starts_with('/') => requested.into(),
        below_home => format!("{}/{}", home.trim_end_matches('/'), below_home.unwrap_or(requested)),
    }
}

/// With its final slash.
pub(super) fn directory_of(resolved: &str) -> &str {
    resolved.trim_end_matches(|letter| letter != '/')
}
