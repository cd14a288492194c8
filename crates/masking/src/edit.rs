//! Replacing text in a file that has secrets. The old text is looked for in the file as an agent reads it, with masks,
//! so whether it is found tells nothing about a secret.

use std::{borrow::Cow, collections::HashSet, ops::Range};

use memchr::memmem;

use crate::{Masker, Originals, REDACTED, damaged_masks_in, masks_in};

#[derive(Clone, Copy)]
pub struct Edit<'a> {
    pub old: &'a str,
    pub new: &'a str,
    pub replace_all: bool,
}

pub struct Edited {
    pub content: Vec<u8>,
    /// The same, with the masks that the file had.
    pub masked: Vec<u8>,
    pub replacements: usize,
    /// Where `content` has the new text first.
    pub first: Range<usize>,
}

/// Each message is read by an agent.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EditError {
    #[error("oldText is not in the file{0}")]
    NotFound(&'static str),
    #[error("oldText occurs {0} times. Add the lines around it until it occurs once, or set replaceAll: true.")]
    NotUnique(usize),
    #[error("the file is not UTF-8, so newText must be ASCII. Use write_file with base64, or download and upload.")]
    MixedEncodings,
    #[error(
        "newText has a mask that stands for no one secret here. Copy each [MASKED:…] whole from this file, and have \
         [REDACTED] as often as oldText has it."
    )]
    UnknownMask,
    #[error("a secret in the file would no longer be masked. Leave each mask with its name.")]
    Uncovers,
    #[error("the file would be over {0} bytes. Use download and upload.")]
    TooLarge(usize),
}

/// A file with its masks.
struct View<'a> {
    file: &'a [u8],
    text: Vec<u8>,
    /// In order.
    masks: Vec<Mask>,
    originals: Originals,
}

struct Mask {
    in_view: Range<usize>,
    in_file: Range<usize>,
}

/// The new file so far, and where it has secrets of the old one.
#[derive(Default)]
struct Draft {
    content: Vec<u8>,
    secrets: Vec<Range<usize>>,
}

impl Masker {
    /// The new file has at most `most_bytes`.
    pub fn edit(&self, file: &[u8], edit: Edit, most_bytes: usize) -> Result<Edited, EditError> {
        let view = View::of(self, file);
        let (old, new) = view.with_its_line_ends(edit);
        let places = view.places_to_replace(&old, edit.replace_all)?;
        if !new.is_ascii() && str::from_utf8(&view.text).is_err() {
            return Err(EditError::MixedEncodings);
        }
        if places.len().saturating_mul(new.len()) > most_bytes {
            return Err(EditError::TooLarge(most_bytes));
        }
        let marks = view.marks_in(new.as_bytes())?;
        let (mut draft, mut masked, mut from, mut first) = (Draft::default(), Vec::new(), 0, None);
        for place in &places {
            view.copy(from..place.start, &mut draft);
            let (start, mut written) = (draft.content.len(), 0);
            let mut redacted = view.redacted_for(place, &old, &new, self.redacts())?.into_iter();
            for (mark, secret) in &marks {
                draft.content.extend_from_slice(&new.as_bytes()[written..mark.start]);
                match secret {
                    Some(secret) => draft.add_secret(secret),
                    None => match redacted.next() {
                        Some(original) => view.copy(original, &mut draft),
                        None => draft.content.extend_from_slice(REDACTED.as_bytes()),
                    },
                }
                written = mark.end;
                if draft.content.len() > most_bytes {
                    return Err(EditError::TooLarge(most_bytes));
                }
            }
            draft.content.extend_from_slice(&new.as_bytes()[written..]);
            first.get_or_insert(start..draft.content.len());
            masked.extend_from_slice(&view.text[from..place.start]);
            masked.extend_from_slice(new.as_bytes());
            from = place.end;
        }
        view.copy(from..view.text.len(), &mut draft);
        masked.extend_from_slice(&view.text[from..]);
        if draft.content.len() > most_bytes {
            return Err(EditError::TooLarge(most_bytes));
        } else if !self.masks_all(&draft.content, &draft.secrets) {
            return Err(EditError::Uncovers);
        }
        Ok(Edited { content: draft.content, masked, replacements: places.len(), first: first.unwrap_or_default() })
    }
}

impl Draft {
    fn add_secret(&mut self, secret: &[u8]) {
        self.secrets.push(self.content.len()..self.content.len() + secret.len());
        self.content.extend_from_slice(secret);
    }
}

/// A mask in the new text, with its secret. `[REDACTED]` has none, since that depends on the place.
type Mark<'a> = (Range<usize>, Option<&'a [u8]>);

impl<'a> View<'a> {
    fn of(masker: &Masker, file: &'a [u8]) -> Self {
        let (mut text, mut masks, mut originals, mut from) = (Vec::new(), Vec::new(), Originals::default(), 0);
        for finding in masker.find(file) {
            let mask = masker.mask_of(file, &finding);
            text.extend_from_slice(&file[from..finding.range.start]);
            from = finding.range.end;
            originals.keep(&mask, &file[finding.range.clone()]);
            masks.push(Mask { in_view: text.len()..text.len() + mask.len(), in_file: finding.range });
            text.extend_from_slice(mask.as_bytes());
        }
        text.extend_from_slice(&file[from..]);
        Self { file, text, masks, originals }
    }

    /// Texts that have no CR get the CRLF of the file, or of the lines that they are about.
    fn with_its_line_ends<'b>(&self, Edit { old, new, .. }: Edit<'b>) -> (Cow<'b, str>, Cow<'b, str>) {
        let count = |text: &str| memmem::find_iter(&self.text, text).count();
        let crlf = count("\r\n");
        if crlf > 0 && !old.contains('\r') && !new.contains('\r') && (crlf == count("\n") || count(old) == 0) {
            return (old.replace('\n', "\r\n").into(), new.replace('\n', "\r\n").into());
        }
        (old.into(), new.into())
    }

    fn places_to_replace(&self, old: &str, replace_all: bool) -> Result<Vec<Range<usize>>, EditError> {
        let places = |from: usize| {
            let starts = memmem::find_iter(self.text.get(from..).unwrap_or_default(), old);
            let places = starts.map(move |start| from + start..from + start + old.len());
            places.filter(|place| !place.is_empty() && !self.is_in_a_mask(place.start) && !self.is_in_a_mask(place.end))
        };
        let Some(first) = places(0).next() else { return Err(EditError::NotFound(self.why_not_found(old))) };
        // The second may overlap the first.
        if !replace_all && places(first.start + 1).next().is_some() {
            return Err(EditError::NotUnique(places(0).count().max(2)));
        }
        Ok(places(0).collect())
    }

    fn why_not_found(&self, old: &str) -> &'static str {
        let squeezed = |text: &[u8]| Vec::from_iter(text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()));
        let words = squeezed(old.as_bytes());
        if memmem::find(&self.text, old.as_bytes()).is_some() {
            ", except as part of a mask. Take in the whole mask, or none of it."
        } else if self.text.contains(&0) {
            ", which is UTF-16 or binary. Use download and upload."
        } else if !old.is_ascii() && str::from_utf8(&self.text).is_err() {
            ", which is not UTF-8. Choose an oldText that is ASCII."
        } else if !words.is_empty() && memmem::find(&squeezed(&self.text), &words).is_some() {
            " with these spaces, tabs and line ends (LF or CRLF), but it is with others. Copy it exactly from read_file."
        } else {
            ". Read the file again, and copy the text exactly, with its masks in the place of secrets."
        }
    }

    fn is_in_a_mask(&self, at: usize) -> bool {
        self.masks.get(self.masks_before(at)).is_some_and(|mask| mask.in_view.start < at)
    }

    fn masks_before(&self, at: usize) -> usize {
        self.masks.partition_point(|mask| mask.in_view.end <= at)
    }

    /// For a place that is in no mask.
    fn in_file(&self, at: usize) -> usize {
        self.masks[..self.masks_before(at)].last().map_or(at, |mask| mask.in_file.end + (at - mask.in_view.end))
    }

    /// Adds what the file has behind this part of the view.
    fn copy(&self, part: Range<usize>, draft: &mut Draft) {
        let mut from = self.in_file(part.start);
        for mask in &self.masks[self.masks_before(part.start)..self.masks_before(part.end)] {
            draft.content.extend_from_slice(&self.file[from..mask.in_file.start]);
            draft.add_secret(&self.file[mask.in_file.clone()]);
            from = mask.in_file.end;
        }
        draft.content.extend_from_slice(&self.file[from..self.in_file(part.end)]);
    }

    /// In order. A mask that the file has written out is ordinary text.
    fn marks_in(&self, new: &[u8]) -> Result<Vec<Mark<'_>>, EditError> {
        if !self.masks.is_empty() && damaged_masks_in(new) > damaged_masks_in(&self.text) {
            return Err(EditError::UnknownMask);
        }
        let written_out: HashSet<_> = masks_in(self.file).map(|place| &self.file[place]).collect();
        let mut marks: Vec<Mark> = redactions(new).map(|place| (place, None)).collect();
        for place in masks_in(new) {
            match self.originals.of(&new[place.clone()]) {
                Some(secret) => marks.push((place, Some(secret))),
                None if written_out.contains(&new[place]) => {}
                None => return Err(EditError::UnknownMask),
            }
        }
        marks.sort_by_key(|(place, _)| place.start);
        Ok(marks)
    }

    /// For each `[REDACTED]` of the new text, the one in the old text that it stands for. They all look the same, so
    /// only their order tells them apart. Empty where they are ordinary text.
    fn redacted_for(
        &self,
        place: &Range<usize>,
        old: &str,
        new: &str,
        has_passwords: bool,
    ) -> Result<Vec<Range<usize>>, EditError> {
        let wanted = redactions(new.as_bytes()).count();
        let had = redactions(old.as_bytes()).map(|at| place.start + at.start..place.start + at.end);
        match had.collect::<Vec<_>>() {
            _ if wanted == 0 || !has_passwords => Ok(Vec::new()),
            had if had.len() == wanted => Ok(had),
            _ => Err(EditError::UnknownMask),
        }
    }
}

fn redactions(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    memmem::find_iter(text, REDACTED).map(|start| start..start + REDACTED.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Known, Rules};

    fn masker() -> Masker {
        let known = ["first-password", "second-password"].map(|value| Known {
            value: value.into(),
            name: None,
            is_given: false,
        });
        Masker::new(Rules { by_form: true, known: known.into(), ..Rules::default() }).unwrap()
    }

    fn edit(file: impl AsRef<[u8]>, old: &str, new: &str, replace_all: bool) -> Result<Vec<u8>, EditError> {
        masker().edit(file.as_ref(), Edit { old, new, replace_all }, 1000).map(|edited| edited.content)
    }

    #[test]
    fn the_old_text_occurs_once_or_all_are_replaced() {
        assert_eq!(edit("a b a", "b", "", false).unwrap(), b"a  a");
        assert_eq!(edit("a b a", "a", "c", false), Err(EditError::NotUnique(2)));
        assert_eq!(edit("aaa", "aa", "c", false), Err(EditError::NotUnique(2)));
        assert_eq!(edit("a b a", "a", "aa", true).unwrap(), b"aa b aa");
        assert_eq!(edit("a".repeat(600), "a", "aa", true), Err(EditError::TooLarge(1000)));
    }

    #[test]
    fn line_ends_follow_the_file() {
        assert_eq!(edit("a\r\nb\r\n", "a\nb", "c\nd", false).unwrap(), b"c\r\nd\r\n");
        assert_eq!(edit("a\r\nb\r\n", "a", "a\nc", false).unwrap(), b"a\r\nc\r\nb\r\n");
        assert_eq!(edit("a\nb\r\nc\r\n", "b\nc", "d\ne", false).unwrap(), b"a\nd\r\ne\r\n");
        assert_eq!(edit("a\nb\r\n", "a\n", "c\n", false).unwrap(), b"c\nb\r\n");
        assert_eq!(edit("a\r\nb\r\n", "\r\n", "\n", true).unwrap(), b"a\nb\n");
    }

    #[test]
    fn a_miss_names_its_cause() {
        for (file, old, cause) in [
            (&b"\tport 80\n"[..], "    port 80", "spaces, tabs"),
            (b"a\nb", "a\r\nb", "CRLF"),
            (b"\xff\xfea\0b\0", "ab", "UTF-16"),
            (b"caf\xe9", "café", "not UTF-8"),
            (b"DB_PASSWORD=hunter2", "MASKED", "part of a mask"),
        ] {
            assert!(edit(file, old, "x", false).unwrap_err().to_string().contains(cause), "{cause}");
        }
        assert_eq!(edit(b"caf\xe9 1", "1", "2", false).unwrap(), b"caf\xe9 2");
        assert_eq!(edit(b"caf\xe9 1", "1", "é", false), Err(EditError::MixedEncodings));
    }

    #[test]
    fn secrets_stay_and_cannot_be_guessed_or_uncovered() {
        let file = "a=1\nDB_PASSWORD=hunter2\nb=2\n";
        let mask = masker().text(file).lines().nth(1).unwrap().replace("DB_PASSWORD=", "");
        let moved = edit(file, &format!("DB_PASSWORD={mask}\nb=2"), &format!("b=3\nAPP_PASSWORD={mask}"), false);
        assert_eq!(moved.unwrap(), b"a=1\nb=3\nAPP_PASSWORD=hunter2\n");
        assert_eq!(edit(file, &mask, "another", false).unwrap(), b"a=1\nDB_PASSWORD=another\nb=2\n");
        assert_eq!(edit(file, "=hun", "=x", false).unwrap_err(), edit(file, "=xyz", "=x", false).unwrap_err());
        assert_eq!(edit(file, "DB_PASSWORD", "colour", false), Err(EditError::Uncovers));
        assert_eq!(edit(file, "a=1", &format!("a={mask}"), false), Err(EditError::Uncovers));
        for wrong in ["[MASKED:password:00000000]", &mask[..12]] {
            assert_eq!(edit(file, &mask, wrong, false), Err(EditError::UnknownMask));
        }
    }

    #[test]
    fn stored_passwords_are_told_apart_by_their_order() {
        let (file, old) = ("x first-password [REDACTED] second-password", "x [REDACTED] [REDACTED] [REDACTED]");
        let edited = edit(file, old, "y [REDACTED], [REDACTED], [REDACTED]", false);
        assert_eq!(edited.unwrap(), b"y first-password, [REDACTED], second-password");
        assert_eq!(edit(file, old, "[REDACTED]", false), Err(EditError::UnknownMask));
    }
}
