//! The local side of an upload or download. The gateway never sees a local path.

use std::{
    fs,
    fs::{File, Permissions},
    io,
    io::{BufRead, BufReader, IsTerminal, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::{Body, Method, RequestBuilder, Url, header};
use serde_json::{Value, json};
use sshledger_events::Sha256;
use sshledger_mcp::client::http_client;
use tempfile::NamedTempFile;
use tokio_util::io::ReaderStream;

use super::{
    Failure,
    calls::{Calls, is_open},
};
use crate::cli::output::visible;

const BLOCK_BYTES: usize = 256 << 10;
/// For the gateway to record how a transfer ended.
const OUTCOME_TIMEOUT_SEC: u64 = 10;

pub struct Source {
    path: PathBuf,
    file: File,
    bytes: u64,
    sha256: String,
}

impl Source {
    /// The checksum is part of what is approved, so a file that changes meanwhile does not arrive.
    pub fn open(path: PathBuf) -> Result<Self, Failure> {
        let open = || {
            regular(&fs::metadata(&path)?)?;
            let (mut reader, mut hasher) =
                (BufReader::with_capacity(BLOCK_BYTES, File::open(&path)?), Sha256::default());
            while let block @ [_, ..] = reader.fill_buf()? {
                hasher.update(block);
                let length = block.len();
                reader.consume(length);
            }
            let mut file = reader.into_inner();
            let bytes = file.stream_position()?;
            file.rewind()?;
            Ok(Self { path: path.clone(), file, bytes, sha256: hex::encode(hasher.finish()) })
        };
        open().map_err(local(&path, "read"))
    }

    pub async fn upload(self, calls: &Calls, remote: String, timeout_sec: u64) -> Result<Value, Failure> {
        let offer = calls.start("upload", json!({"remotePath": remote, "sha256": self.sha256})).await?;
        if !is_open(&offer) {
            return Ok(offer);
        }
        let content = Body::wrap_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(self.file), BLOCK_BYTES));
        let request = request(Method::PUT, &offer)?.header(header::CONTENT_LENGTH, self.bytes).body(content);
        let sent =
            async { request.send().await.and_then(|response| response.error_for_status()).map(drop).map_err(broken) };
        let sent = within(timeout_sec, sent).await?;
        let result = calls.await_call(OUTCOME_TIMEOUT_SEC).await?;
        if is_open(&result) { Err(unfinished(sent)) } else { Ok(with_local_path(result, &self.path)) }
    }
}

/// The content goes to a file beside the target, which takes its place once it is whole.
pub struct Destination {
    path: PathBuf,
    staged: NamedTempFile,
    overwrite: bool,
}

impl Destination {
    pub fn prepare(path: PathBuf, overwrite: bool) -> Result<Self, Failure> {
        let path = fs::canonicalize(&path).unwrap_or(path);
        let present = fs::symlink_metadata(&path).ok();
        present.iter().try_for_each(regular).map_err(local(&path, "written"))?;
        let overwrite = overwrite || (present.is_some() && agrees_to_overwrite(&path).unwrap_or(false));
        if present.is_some() && !overwrite {
            return Err(Failure::WouldOverwrite(path));
        }
        let stage = || {
            if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            let directory = std::path::absolute(&path)?.with_file_name("");
            let mut builder = tempfile::Builder::new();
            let staged =
                builder.prefix(".sshledger-").permissions(Permissions::from_mode(0o666)).tempfile_in(directory)?;
            if let Some(present) = present {
                File::options().write(true).open(&path)?;
                staged.as_file().set_permissions(present.permissions())?;
            }
            Ok(staged)
        };
        Ok(Self { staged: stage().map_err(local(&path, "written"))?, path, overwrite })
    }

    pub async fn download(mut self, calls: &Calls, remote: String, timeout_sec: u64) -> Result<Value, Failure> {
        let offer = calls.start("download", json!({"remotePath": remote})).await?;
        if !is_open(&offer) {
            return Ok(offer);
        }
        let received = match within(timeout_sec, self.receive(request(Method::GET, &offer)?)).await? {
            Err(failure @ Failure::Local { .. }) => return Err(failure),
            received => received,
        };
        let result = calls.await_call(OUTCOME_TIMEOUT_SEC).await?;
        if is_open(&result) {
            return Err(unfinished(received));
        } else if result["status"] != "done" {
            return Ok(result);
        } else if result["sha256"] != received? {
            return Err(Failure::Transfer("what arrived does not have the recorded checksum".into()));
        }
        let Self { path, staged, overwrite } = self;
        staged.as_file().sync_all().map_err(local(&path, "written"))?;
        let placed = if overwrite { staged.persist(&path) } else { staged.persist_noclobber(&path) };
        placed.map_err(|failed| local(&path, "written")(failed.error))?;
        Ok(with_local_path(result, &path))
    }

    /// Gives the checksum of what arrived.
    async fn receive(&mut self, request: RequestBuilder) -> Result<String, Failure> {
        let mut response = request.send().await.and_then(|response| response.error_for_status()).map_err(broken)?;
        let mut hasher = Sha256::default();
        while let Some(block) = response.chunk().await.map_err(broken)? {
            hasher.update(&block);
            self.staged.write_all(&block).map_err(local(&self.path, "written"))?;
        }
        Ok(hex::encode(hasher.finish()))
    }
}

/// Standard input held the action, so the answer comes from the terminal itself.
fn agrees_to_overwrite(path: &Path) -> io::Result<bool> {
    if !io::stderr().is_terminal() {
        return Ok(false);
    }
    let mut terminal = File::options().read(true).write(true).open("/dev/tty")?;
    write!(terminal, "Overwrite {}? [y/N] ", visible(&path.display().to_string()))?;
    let mut answer = String::new();
    BufReader::new(terminal).read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"))
}

fn request(method: Method, offer: &Value) -> Result<RequestBuilder, Failure> {
    let url = offer["url"].as_str().and_then(|url| Url::parse(url).ok());
    let url = url.ok_or_else(|| Failure::Transfer("the gateway gave no URL".into()))?;
    let request = http_client(&url).map_err(broken)?.request(method, url);
    let headers = offer["headers"].as_object().into_iter().flatten();
    Ok(headers.fold(request, |request, (name, value)| request.header(name, value.as_str().unwrap_or_default())))
}

async fn within<T>(seconds: u64, work: impl Future<Output = T>) -> Result<T, Failure> {
    tokio::time::timeout(Duration::from_secs(seconds), work).await.map_err(|_| Failure::TimedOut(seconds))
}

fn with_local_path(mut result: Value, path: &Path) -> Value {
    result["localPath"] = path.display().to_string().into();
    result
}

fn regular(metadata: &fs::Metadata) -> io::Result<()> {
    if metadata.is_file() { Ok(()) } else { Err(io::Error::other("it is not a regular file")) }
}

fn local<'a>(path: &'a Path, verb: &'static str) -> impl FnOnce(io::Error) -> Failure + 'a {
    move |cause| Failure::Local { path: path.into(), verb, cause }
}

fn broken(error: reqwest::Error) -> Failure {
    Failure::Transfer(error.to_string())
}

/// The gateway knows of no end, so this side's error is the only account of it.
fn unfinished<T>(seen: Result<T, Failure>) -> Failure {
    seen.err().unwrap_or_else(|| Failure::Transfer("the gateway has not confirmed it".into()))
}
