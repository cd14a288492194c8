//! Witnesses' signatures on checkpoints, by C2SP `tlog-cosignature`.

use std::{fmt, str::FromStr, time::Duration};

use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};
use ml_dsa::MlDsa44;

use crate::{
    Checkpoint, NoteError, Time,
    note::{NoteKey, signature_lines, signer_of, text_of},
};

const ED25519: u8 = 4;
const ML_DSA_44: u8 = 6;
/// The oldest is dropped for a further one.
pub const MOST_COSIGNATURES: usize = 32;

/// A witness's public key, under its name.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct WitnessKey(NoteKey);

impl WitnessKey {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whatever their names.
    pub fn same_key_as(&self, other: &Self) -> bool {
        self.0.public == other.0.public
    }

    /// When this witness cosigned the note, if it did.
    pub fn cosigned_at(&self, note: &str) -> Option<Time> {
        self.cosignature(note).map(|(_, at)| at)
    }

    /// The note's line with a valid cosignature by this witness, and its time.
    pub fn cosignature<'a>(&self, note: &'a str) -> Option<(&'a str, Time)> {
        signature_lines(note).find_map(|line| {
            let signed = self.0.signature(line)?;
            let (seconds, signature) = signed.split_first_chunk()?;
            let seconds = u64::from_be_bytes(*seconds);
            self.check(text_of(note)?, seconds, signature)?;
            (seconds > 0).then(|| (line, Time::default().plus(Duration::from_secs(seconds))))
        })
    }

    fn check(&self, text: &str, seconds: u64, signature: &[u8]) -> Option<()> {
        let public = &self.0.public[..];
        if self.0.algorithm == ED25519 {
            let (key, signature) = (VerifyingKey::try_from(public).ok()?, Signature::from_slice(signature).ok()?);
            return key.verify_strict(ed25519_message(text, seconds).as_bytes(), &signature).ok();
        }
        let key = ml_dsa::VerifyingKey::<MlDsa44>::decode(public.try_into().ok()?);
        let message = ml_dsa_message(self.name(), &text.parse().ok()?, seconds)?;
        key.verify_with_context(&message, &[], &signature.try_into().ok()?).then_some(())
    }
}

fn ed25519_message(text: &str, seconds: u64) -> String {
    format!("cosignature/v1\ntime {seconds}\n{text}")
}

fn ml_dsa_message(name: &str, Checkpoint { origin, tree }: &Checkpoint, seconds: u64) -> Option<Vec<u8>> {
    let with_length = |text: &str| Some([&[u8::try_from(text.len()).ok()?], text.as_bytes()].concat());
    let [seconds, start, end] = [seconds, 0, tree.size].map(u64::to_be_bytes);
    Some(
        [&b"subtree/v1\n\0"[..], &with_length(name)?, &seconds, &with_length(origin)?, &start, &end, &tree.root]
            .concat(),
    )
}

impl fmt::Display for WitnessKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for WitnessKey {
    type Err = NoteError;

    fn from_str(text: &str) -> Result<Self, NoteError> {
        let key = NoteKey::parse(text).ok_or(NoteError::MalformedWitnessKey)?;
        match (key.algorithm, key.public.len()) {
            (ED25519, 32) | (ML_DSA_44, 1312) => Ok(Self(key)),
            _ => Err(NoteError::NoWitnessKey),
        }
    }
}

impl TryFrom<String> for WitnessKey {
    type Error = NoteError;

    fn try_from(text: String) -> Result<Self, NoteError> {
        text.parse()
    }
}

impl From<WitnessKey> for String {
    fn from(key: WitnessKey) -> Self {
        key.to_string()
    }
}

/// A witness's private key.
pub struct Cosigner {
    pub public: WitnessKey,
    key: SigningKey,
}

impl Cosigner {
    /// `name` must hold no space and no `+`.
    pub fn new(name: &str, seed: &[u8; 32]) -> Self {
        let key = SigningKey::from_bytes(seed);
        let public = NoteKey { name: name.into(), algorithm: ED25519, public: key.verifying_key().as_bytes().into() };
        Self { public: WitnessKey(public), key }
    }

    /// Gives a signature line.
    pub fn cosign(&self, checkpoint: &Checkpoint, now: Time) -> String {
        let seconds = now.since(Time::default()).as_secs();
        let signature = self.key.sign(ed25519_message(&checkpoint.to_string(), seconds).as_bytes());
        self.public.0.line(&[&seconds.to_be_bytes()[..], &signature.to_bytes()].concat())
    }
}

/// The latest checkpoint that each witness has cosigned, oldest first. Each is a note with the log's signature and then
/// that one witness's. Nothing here checks them.
#[derive(Clone, Debug, Default)]
pub struct Cosigned(Vec<String>);

impl Cosigned {
    pub fn notes(&self) -> &[String] {
        &self.0
    }

    /// Takes each signature after the first.
    pub fn keep(&mut self, note: &str) {
        let plain = without_cosignatures(note);
        for line in signature_lines(note).skip(1) {
            self.0.retain(|kept| signature_lines(kept).last().and_then(signer_of) != signer_of(line));
            self.0.push(format!("{plain}{line}"));
            self.0.drain(..self.0.len().saturating_sub(MOST_COSIGNATURES));
        }
    }

    /// The note with the cosignatures that there are for it.
    pub fn added_to(&self, note: &str) -> String {
        let same = self.0.iter().filter(|kept| text_of(kept) == text_of(note));
        [note].into_iter().chain(same.filter_map(|kept| signature_lines(kept).last())).collect()
    }
}

impl<'a> FromIterator<&'a str> for Cosigned {
    fn from_iter<Notes: IntoIterator<Item = &'a str>>(notes: Notes) -> Self {
        let mut cosigned = Self::default();
        notes.into_iter().for_each(|note| cosigned.keep(note));
        cosigned
    }
}

/// The text and the first signature, which is the log's.
pub fn without_cosignatures(note: &str) -> String {
    match text_of(note).zip(signature_lines(note).next()) {
        Some((text, line)) => format!("{text}\n{line}"),
        None => note.into(),
    }
}

#[cfg(test)]
mod tests {
    use ml_dsa::ExpandedSigningKey;

    use super::*;
    use crate::{Receipt, Signer};

    const AT: Time = Time(1_700_000_000_000_000);

    fn signed(size: u64) -> (Checkpoint, String) {
        let checkpoint = Checkpoint { origin: "log".into(), tree: Receipt { size, root: [7; 32] } };
        let note = Signer::new("log", &[1; 32]).sign(&checkpoint.to_string());
        (checkpoint, note)
    }

    #[test]
    fn a_cosignature_fits_one_checkpoint_and_one_key() {
        let ((checkpoint, note), witness) = (signed(3), Cosigner::new("w", &[2; 32]));
        let line = witness.cosign(&checkpoint, AT);
        assert_eq!(
            witness.public.to_string().parse::<WitnessKey>().unwrap().cosigned_at(&(note.clone() + &line)),
            Some(AT)
        );
        assert_eq!(witness.public.cosigned_at(&(signed(4).1 + &line)), None);
        assert_eq!(Cosigner::new("w", &[3; 32]).public.cosigned_at(&(note + &line)), None);
    }

    #[test]
    fn so_does_one_by_ml_dsa() {
        let ((checkpoint, note), private) = (signed(3), ExpandedSigningKey::<MlDsa44>::from_seed(&[2; 32].into()));
        let key = NoteKey { name: "w".into(), algorithm: ML_DSA_44, public: private.verifying_key().encode().to_vec() };
        let signature = private.sign_deterministic(&ml_dsa_message("w", &checkpoint, 1_700_000_000).unwrap(), &[]);
        let line = key.line(&[&1_700_000_000u64.to_be_bytes()[..], &signature.unwrap().encode()].concat());
        let key: WitnessKey = key.to_string().parse().unwrap();
        assert_eq!((key.cosigned_at(&(note + &line)), key.cosigned_at(&(signed(4).1 + &line))), (Some(AT), None));
    }

    #[test]
    fn the_latest_of_each_witness_is_kept() {
        let [one, two] = [2, 3].map(|seed| Cosigner::new("w", &[seed; 32]));
        let by = |witness: &Cosigner, size| witness.cosign(&signed(size).0, AT);
        let notes = [signed(3).1 + &by(&one, 3) + &by(&two, 3), signed(4).1 + &by(&one, 4)];
        let kept: Cosigned = notes.iter().map(String::as_str).collect();
        assert_eq!(kept.added_to(&signed(3).1), signed(3).1 + &by(&two, 3));
        assert_eq!(kept.added_to(&signed(4).1), notes[1]);
    }
}
