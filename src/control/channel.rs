//! A request that is made with a password, which is never sent: another process could have taken the socket's place.
//!
//! The client names the person. The gateway answers with the parameters of that person's hash, and a nonce. From the
//! hash and a nonce of each side both have a key, which encrypts the request and the answer. So each side shows that it
//! knows the password, and nothing between them can read, change or repeat what they say.

use std::io::{self, BufRead, Read, Write};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sshledger_ledger::{HashParameters, PasswordHash, decrypt, encrypt};

use super::{PASSWORD, SOCKET_BUFFER_BYTES, server::REQUEST_BYTES};

const GREETING_BYTES: u64 = 4096;

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub name: Option<String>,
    pub nonce: [u8; 16],
}

#[derive(Serialize, Deserialize)]
pub(super) struct Challenge {
    pub parameters: HashParameters,
    pub nonce: [u8; 16],
}

/// One direction. Each frame is its length, and then text that is encrypted under the frame's number.
pub(super) struct Frames<S> {
    stream: S,
    key: [u8; 32],
    count: u64,
    /// What is left of the last frame that was read.
    unread: io::Cursor<Vec<u8>>,
}

pub(super) fn send(mut socket: impl Write, greeting: &impl Serialize) -> io::Result<()> {
    socket.write_all(&[&[PASSWORD][..], &serde_json::to_vec(greeting)?, b"\n"].concat())
}

pub(super) fn receive<T: DeserializeOwned>(socket: impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    socket.take(GREETING_BYTES).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(line.strip_prefix(&[PASSWORD]).ok_or(io::ErrorKind::InvalidData)?)?)
}

/// That of the request, and that of the answer.
pub(super) fn keys(hash: &PasswordHash, hello: &Hello, challenge: &Challenge) -> [[u8; 32]; 2] {
    let material = [&hash.argon2id[..], &hello.nonce, &challenge.nonce].concat();
    ["sshledger control request 1", "sshledger control answer 1"].map(|context| blake3::derive_key(context, &material))
}

/// Still encrypted.
pub(super) fn read_frame(mut stream: impl Read) -> io::Result<Vec<u8>> {
    let (mut length, mut frame) = ([0; 4], Vec::new());
    stream.read_exact(&mut length)?;
    stream.take(u64::from(u32::from_be_bytes(length)).min(REQUEST_BYTES as u64)).read_to_end(&mut frame)?;
    Ok(frame)
}

pub(super) fn open_request(key: &[u8; 32], frame: &[u8]) -> Option<Vec<u8>> {
    decrypt(key, "0", frame).map(|request| request.to_vec())
}

impl<S> Frames<S> {
    pub fn new(stream: S, key: [u8; 32]) -> Self {
        Self { stream, key, count: 0, unread: io::Cursor::default() }
    }

    fn next_name(&mut self) -> String {
        self.count += 1;
        (self.count - 1).to_string()
    }
}

impl<S: Write> Frames<S> {
    pub fn write_frame(&mut self, text: &[u8]) -> io::Result<()> {
        let name = self.next_name();
        let frame = encrypt(&self.key, &name, text)?;
        let length = u32::try_from(frame.len()).map_err(|_| io::ErrorKind::FileTooLarge)?;
        self.stream.write_all(&[&length.to_be_bytes()[..], &frame].concat())
    }
}

impl<S: Write> Write for Frames<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = bytes.get(..SOCKET_BUFFER_BYTES).unwrap_or(bytes);
        if !part.is_empty() {
            self.write_frame(part)?;
        }
        Ok(part.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

impl<S: Read> Read for Frames<S> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.unread.fill_buf()?.is_empty() {
            let (name, frame) = (self.next_name(), read_frame(&mut self.stream)?);
            self.unread =
                io::Cursor::new(decrypt(&self.key, &name, &frame).ok_or(io::ErrorKind::InvalidData)?.to_vec());
        }
        self.unread.read(into)
    }
}
