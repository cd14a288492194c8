//! The host's files. Every path holds a text of its own, and a write is noted and not kept.

use std::ops::Range;

use async_trait::async_trait;
use sshledger_events::{CallId, FileFacts, Seq};
use sshledger_ledger::{
    Permit,
    hosts::{
        Command, Entry, FileAccess, FileError, FileReader, Obstacle, PathLookup, Present, RemoteFile, StagedFile,
        Target,
    },
};

use super::{note_run, reach};
use crate::{dice::chance, notes::notes};

fn content_of(path: &str) -> String {
    format!("the content of {path}\n")
}

pub async fn look_up(path: &str) -> Result<Box<dyn PathLookup>, FileError> {
    reach().await?;
    Ok(Box::new(LookedUp(path.into())))
}

pub async fn open(permit: Permit<FileAccess>) -> Result<Box<dyn RemoteFile>, FileError> {
    let (target, access, check) = permit.spend();
    reach().await?;
    if !check.passes(None) {
        return Err(FileError::NotPermitted);
    }
    Ok(Box::new(OpenFile { target, call: check.call(), path: access.resolved }))
}

struct LookedUp(String);

#[async_trait]
impl PathLookup for LookedUp {
    fn facts(&self) -> FileFacts {
        FileFacts { resolved: self.0.clone(), home: "/home/user".into(), before: None, second: None }
    }

    async fn present(&self) -> Result<Present, FileError> {
        reach().await?;
        Ok(Present::Content(content_of(&self.0).into()))
    }

    async fn foresee_write(&self, _: bool) -> Result<(), FileError> {
        Ok(())
    }
}

struct OpenFile {
    target: Target,
    call: CallId,
    path: String,
}

impl OpenFile {
    fn note(&self, tool: &str, content: String) {
        let command = Command { text: format!("{tool} {}", self.path), ..Command::default() };
        let place = note_run(&self.target, self.call, &command, None);
        notes(|notes| {
            notes.ran[place].stdout = content;
            notes.met(tool);
        });
    }
}

#[async_trait]
impl RemoteFile for OpenFile {
    fn login(&self) -> Seq {
        0
    }

    async fn read(&self) -> Result<Box<dyn FileReader>, FileError> {
        self.note("read_file", content_of(&self.path));
        Ok(Box::new(Reading(Some(content_of(&self.path)))))
    }

    /// Sometimes someone else has changed it since it was looked up.
    async fn present(&self, _: u64) -> Result<Present, FileError> {
        Ok(if chance(10) { Present::Nothing } else { Present::Content(content_of(&self.path).into()) })
    }

    async fn write(&self, content: &[u8], _: bool) -> Result<Option<Obstacle>, FileError> {
        self.note("write_file", String::from_utf8(content.to_vec()).unwrap());
        reach().await.map(|()| None).map_err(|_| FileError::LinkLost)
    }

    async fn list(&self, _: &mut (dyn FnMut(Entry) -> bool + Send)) -> Result<bool, FileError> {
        unreachable!("no simulated agent lists a directory")
    }

    async fn check_writable(&self) -> Result<(), FileError> {
        unreachable!("no simulated agent uploads")
    }

    async fn remove(&self) -> Result<(), FileError> {
        unreachable!("no simulated agent reverts")
    }

    async fn status(&self) -> Result<sshledger_ledger::hosts::FileStatus, FileError> {
        unreachable!("no simulated agent uses SFTP")
    }

    async fn change(&self, _: &sshledger_events::FileOperation, _: Option<&str>) -> Result<(), FileError> {
        unreachable!("no simulated agent uses SFTP")
    }

    async fn stage<'a>(&'a self) -> Result<Box<dyn StagedFile + 'a>, FileError> {
        unreachable!("no simulated agent uploads")
    }
}

/// Of a whole file, which is all that the agents ask for.
struct Reading(Option<String>);

#[async_trait]
impl FileReader for Reading {
    fn size(&self) -> u64 {
        self.0.as_ref().map_or(0, |text| text.len() as u64)
    }

    fn only(&mut self, wanted: Range<u64>) {
        assert!(wanted.start == 0 && wanted.end >= self.size());
    }

    async fn next(&mut self) -> Result<Option<Vec<u8>>, FileError> {
        reach().await.map_err(|_| FileError::LinkLost)?;
        Ok(self.0.take().map(String::into_bytes))
    }
}
