//! The parts of a request that stay out of the log. While the call waits, they are in the secret store.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sshledger_events::SecretId;
use sshledger_ledger::{Env, Secret, SecretError, SecretStore};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "Env", try_from = "Env")]
pub struct Payload {
    /// The values of the names that the command lists.
    pub env: Env,
    /// What `write_file` is to write.
    pub content: Option<Bytes>,
    /// Standard input or a script's body, exactly, where the request has it with masks.
    pub input: Option<Secret>,
    /// What the write would change. It shows a file that the agent may have no permission to read.
    pub diff: Option<Secret>,
}

/// In the store and in a request's digest, all is one map. No variable can have these names.
const CONTENT: &str = "<content>";
const INPUT: &str = "<input>";
const DIFF: &str = "<diff>";

impl Payload {
    /// They can be large, so they are not cached.
    pub fn load(secrets: &SecretStore, id: Option<SecretId>) -> Result<Self, SecretError> {
        id.map_or_else(|| Ok(Self::default()), |id| secrets.read(id))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.env.is_empty() && self.content.is_none() && self.input.is_none()
    }
}

impl From<Payload> for Env {
    fn from(Payload { mut env, content, input, diff }: Payload) -> Self {
        env.extend(content.map(|content| (CONTENT.into(), BASE64_STANDARD.encode(content).into())));
        env.extend(input.map(|input| (INPUT.into(), input)));
        env.extend(diff.map(|diff| (DIFF.into(), diff)));
        env
    }
}

impl TryFrom<Env> for Payload {
    type Error = base64::DecodeError;

    fn try_from(mut env: Env) -> Result<Self, Self::Error> {
        let content = env.remove(CONTENT).map(|content| BASE64_STANDARD.decode(content.expose())).transpose()?;
        Ok(Self { content: content.map(Bytes::from), input: env.remove(INPUT), diff: env.remove(DIFF), env })
    }
}
