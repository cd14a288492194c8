//! All that is masked in one call.

use std::{ops::Range, sync::Arc};

use regex::bytes::{Regex, RegexBuilder};

use crate::{
    Known, LOOK_AROUND, MaskedStream, Originals, REDACTED, Reading, catalogue, damaged_masks_in, known::KnownValues,
    mask::mask, masks_in,
};

const PATTERN_PROGRAM_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Rules {
    /// Keys the fingerprints.
    pub key: [u8; 32],
    pub known: Vec<Known>,
    /// Whether the catalogue is used.
    pub by_form: bool,
    /// An admin's own regular expressions.
    pub patterns: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum MaskerError {
    #[error("the secret values are too large to mask")]
    TooLarge,
    #[error("it is no regular expression: {0}")]
    Pattern(#[from] regex::Error),
    #[error("it matches the empty text")]
    MatchesNothing,
}

#[derive(Clone)]
pub struct Masker(Arc<Compiled>);

struct Compiled {
    key: [u8; 32],
    known: KnownValues,
    by_form: bool,
    patterns: Vec<Regex>,
}

/// One secret, or a run of secrets that overlap.
pub(crate) struct Finding {
    pub range: Range<usize>,
    label: Label,
    /// Some of it is a value that the gateway knows.
    holds_known: bool,
}

#[derive(Clone, Copy)]
enum Label {
    Known(usize),
    Form(&'static str),
    Pattern,
}

/// It is matched against one line at a time. If it has a group, only the first is masked.
pub fn compile_pattern(pattern: &str) -> Result<Regex, MaskerError> {
    let regex = RegexBuilder::new(pattern).multi_line(true).crlf(true).size_limit(PATTERN_PROGRAM_BYTES).build()?;
    if regex.is_match(b"") { Err(MaskerError::MatchesNothing) } else { Ok(regex) }
}

impl Masker {
    pub fn new(Rules { key, known, by_form, patterns }: Rules) -> Result<Self, MaskerError> {
        let known = KnownValues::new(known).map_err(|_| MaskerError::TooLarge)?;
        let patterns = patterns.iter().map(|pattern| compile_pattern(pattern)).collect::<Result<_, _>>()?;
        Ok(Self(Arc::new(Compiled { key, known, by_form, patterns })))
    }

    pub fn stream(&self) -> MaskedStream {
        MaskedStream::new(self.clone())
    }

    /// How much of the text on each side of a part bears on what is masked in it.
    pub fn margin(&self) -> usize {
        self.0.known.longest() + if self.0.by_form || !self.0.patterns.is_empty() { LOOK_AROUND } else { 0 }
    }

    /// Whether any value is masked as `[REDACTED]`.
    pub fn redacts(&self) -> bool {
        self.0.known.values.iter().any(|known| known.name.is_none())
    }

    pub fn whole(&self, bytes: &[u8]) -> Vec<u8> {
        self.part(bytes, 0..bytes.len(), None)
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.whole(text.as_bytes())).into_owned()
    }

    /// For text that a person approves and a host may run. A finding that could hold a command stays as it is, since a
    /// mask would hide that command from the approver.
    pub fn input(&self, bytes: &[u8]) -> Vec<u8> {
        let mut findings = self.find(bytes);
        findings.retain(|finding| {
            let secret = &bytes[finding.range.clone()];
            let is_a_word = !secret.iter().any(|byte| byte.is_ascii_whitespace() || b"\"'`\\;|&<>()".contains(byte));
            match finding.label {
                Label::Known(index) => is_a_word || self.0.known.values[index].bytes() == secret,
                Label::Form(kind) => is_a_word || (kind == "private-key" && catalogue::is_only_a_key(secret)),
                Label::Pattern => is_a_word,
            }
        });
        let mut out = Vec::with_capacity(bytes.len());
        self.write(bytes, &findings, 0..bytes.len(), None, &mut out);
        out
    }

    /// The `wanted` part of `bytes`, with a mask also for a secret that only reaches into it.
    pub fn part(&self, bytes: &[u8], wanted: Range<usize>, originals: Option<&mut Originals>) -> Vec<u8> {
        let mut out = Vec::with_capacity(wanted.len());
        self.write(bytes, &self.find(bytes), wanted, originals, &mut out);
        out
    }

    /// `content` with the secrets of `file` in the place of their masks. None if a mask stands for nothing in `file`,
    /// is damaged, or is now where its secret would no longer be recognised.
    pub fn restore(&self, content: &[u8], file: &[u8], most_growth: usize) -> Option<Vec<u8>> {
        let (mut originals, secrets) = (Originals::default(), self.find(file));
        if !secrets.is_empty() && damaged_masks_in(content) > damaged_masks_in(file) {
            return None;
        }
        for finding in secrets {
            originals.keep(&self.mask_of(file, &finding), &file[finding.range]);
        }
        let (mut restored, mut from, mut places) = (Vec::with_capacity(content.len()), 0, Vec::new());
        let written_out: std::collections::HashSet<_> = masks_in(file).map(|place| &file[place]).collect();
        for place in masks_in(content).filter(|place| !written_out.contains(&content[place.clone()])) {
            let secret = originals.of(&content[place.clone()])?;
            restored.extend_from_slice(&content[from..place.start]);
            places.push(restored.len()..restored.len() + secret.len());
            restored.extend_from_slice(secret);
            from = place.end;
            if restored.len() > from + most_growth {
                return None;
            }
        }
        restored.extend_from_slice(&content[from..]);
        self.masks_all(&restored, &places).then_some(restored)
    }

    /// Whether each of these places is wholly behind a mask.
    pub(crate) fn masks_all(&self, text: &[u8], places: &[Range<usize>]) -> bool {
        let findings = self.find(text);
        let is_masked = |place: &Range<usize>| {
            let around = findings.get(findings.partition_point(|finding| finding.range.end < place.end));
            around.is_some_and(|finding| finding.range.start <= place.start)
        };
        places.iter().all(is_masked)
    }

    /// In order, and none overlaps another.
    pub(crate) fn find(&self, text: &[u8]) -> Vec<Finding> {
        let Compiled { known, by_form, patterns, .. } = &*self.0;
        let mut all: Vec<Finding> = Vec::new();
        known.find(text, |range, index| all.push(Finding { range, label: Label::Known(index), holds_known: true }));
        let mut add = |range, label| all.push(Finding { range, label, holds_known: false });
        if *by_form {
            catalogue::find(text, Reading::Output)
                .into_iter()
                .for_each(|(range, sort)| add(range, Label::Form(sort.kind)));
        }
        for pattern in patterns.iter().filter(|pattern| pattern.is_match(text)) {
            let mut start = 0;
            for line in text.split_inclusive(|byte| *byte == b'\n') {
                let found = pattern.captures_iter(line.strip_suffix(b"\n").unwrap_or(line));
                let found = found.map(|groups| groups.get(1).unwrap_or(groups.get_match())).filter(|at| !at.is_empty());
                found.for_each(|at| add(start + at.start()..start + at.end(), Label::Pattern));
                start += line.len();
            }
        }
        // The sort is stable, so the catalogue's own order decides between two forms.
        all.sort_by_key(|found| (found.range.start, usize::MAX - found.range.end, !found.holds_known));
        all.dedup_by(|next, run| {
            let overlaps = next.range.start < run.range.end;
            if overlaps {
                run.range.end = run.range.end.max(next.range.end);
                run.holds_known |= next.holds_known;
            }
            overlaps
        });
        all
    }

    /// Where the end of a stream begins that cannot be judged until more has come.
    pub(crate) fn undecided(&self, text: &[u8]) -> usize {
        let Compiled { known, by_form, patterns, .. } = &*self.0;
        let last_line = || memchr::memrchr(b'\n', text).map_or(0, |end| end + 1);
        let starts = [
            known.unfinished(text),
            by_form.then(|| catalogue::undecided(text)),
            (!patterns.is_empty()).then(last_line),
        ];
        starts.into_iter().flatten().min().unwrap_or(text.len())
    }

    pub(crate) fn write(
        &self,
        text: &[u8],
        findings: &[Finding],
        wanted: Range<usize>,
        mut originals: Option<&mut Originals>,
        out: &mut Vec<u8>,
    ) {
        let end = wanted.end.min(text.len());
        let mut from = wanted.start.min(end);
        for finding in findings {
            if from < end && finding.range.end > from && finding.range.start < end {
                let mask = self.mask_of(text, finding);
                out.extend_from_slice(&text[from..finding.range.start.max(from)]);
                out.extend_from_slice(mask.as_bytes());
                if let Some(originals) = originals.as_deref_mut().filter(|_| !finding.holds_known) {
                    originals.keep(&mask, &text[finding.range.clone()]);
                }
                from = finding.range.end.min(end);
            }
        }
        out.extend_from_slice(&text[from..end]);
    }

    pub(crate) fn mask_of(&self, text: &[u8], finding: &Finding) -> String {
        let (key, secret) = (&self.0.key, &text[finding.range.clone()]);
        match finding.label {
            Label::Known(index) => match &self.0.known.values[index].name {
                Some(name) => mask(key, &format!("secret.{name}"), secret),
                None => REDACTED.into(),
            },
            Label::Form(kind) => mask(key, kind, secret),
            Label::Pattern => mask(key, "pattern", secret),
        }
    }
}
