//! The parts of a request that stay out of the log. While the call waits, they are in the secret store.

use std::{fmt, sync::Arc};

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
    /// What `edit_file` is to replace, and with what.
    pub old_text: Option<Secret>,
    pub new_text: Option<Secret>,
    /// Standard input or a script's body, exactly, where the request has it with masks.
    pub input: Option<Secret>,
    /// What the write would change. It shows a file that the agent may have no permission to read.
    pub diff: Option<Secret>,
    /// Why the call is sure to fail, which tells of such a file too. Empty where it was checked and may succeed.
    pub warning: Option<Secret>,
    /// A door's count of the request's memory, which lasts until the call waits for a person or has ended.
    pub lease: Option<Arc<dyn fmt::Debug + Send + Sync>>,
}

/// In the store and in a request's digest, all is one map. No variable can have these names.
const CONTENT: &str = "<content>";
const INPUT: &str = "<input>";
const DIFF: &str = "<diff>";
const OLD_TEXT: &str = "<oldText>";
const NEW_TEXT: &str = "<newText>";
const BULK_IS_APART: &str = "<annex>";
const WARNING: &str = "<warning>";

impl Payload {
    /// They can be large, so they are not cached.
    pub fn load(secrets: &SecretStore, id: Option<SecretId>) -> Result<Self, SecretError> {
        let Some(id) = id else { return Ok(Self::default()) };
        let mut kept: Self = secrets.read(id)?;
        if kept.env.remove(BULK_IS_APART).is_some() {
            Self { content: kept.content, input: kept.input, .. } = secrets.read(SecretStore::annex(id))?;
        }
        Ok(kept)
    }

    /// Without a file's content and a command's input, which may be large.
    pub fn load_to_show(secrets: &SecretStore, id: Option<SecretId>) -> Result<Self, SecretError> {
        let mut shown: Self = id.map_or_else(|| Ok(Self::default()), |id| secrets.read(id))?;
        shown.env.remove(BULK_IS_APART);
        Ok(shown)
    }

    pub(crate) fn keep(mut self, secrets: &SecretStore) -> Result<SecretId, SecretError> {
        let bulk = Self { content: self.content.take(), input: self.input.take(), ..Self::default() };
        if bulk.is_empty() {
            return secrets.put(&self);
        }
        self.env.insert(BULK_IS_APART.into(), String::new().into());
        let id = secrets.put(&self)?;
        secrets.put_as(SecretStore::annex(id), &bulk).inspect_err(|_| secrets.remove(id)).map(|()| id)
    }

    pub(crate) fn size(&self) -> usize {
        let texts = [&self.old_text, &self.new_text, &self.input].into_iter().flatten().chain(self.env.values());
        texts.map(|text| text.expose().len()).sum::<usize>() + self.content.as_ref().map_or(0, Bytes::len)
    }

    pub(crate) fn is_empty(&self) -> bool {
        let texts = [&self.old_text, &self.new_text, &self.input, &self.diff, &self.warning];
        self.env.is_empty() && self.content.is_none() && texts.iter().all(|text| text.is_none())
    }
}

impl From<Payload> for Env {
    fn from(Payload { mut env, content, old_text, new_text, input, diff, warning, .. }: Payload) -> Self {
        env.extend(content.map(|content| (CONTENT.into(), BASE64_STANDARD.encode(content).into())));
        let texts = [(OLD_TEXT, old_text), (NEW_TEXT, new_text), (INPUT, input), (DIFF, diff), (WARNING, warning)];
        env.extend(texts.into_iter().filter_map(|(name, text)| Some((name.into(), text?))));
        env
    }
}

impl TryFrom<Env> for Payload {
    type Error = base64::DecodeError;

    fn try_from(mut env: Env) -> Result<Self, Self::Error> {
        let content = env.remove(CONTENT).map(|content| BASE64_STANDARD.decode(content.expose())).transpose()?;
        let [old_text, new_text, input, diff, warning] =
            [OLD_TEXT, NEW_TEXT, INPUT, DIFF, WARNING].map(|name| env.remove(name));
        Ok(Self { content: content.map(Bytes::from), old_text, new_text, input, diff, warning, env, lease: None })
    }
}
