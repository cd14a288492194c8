//! The value of a name that says it is secret: in the environment, YAML, JSON, INI, XML, code, logs and the
//! configuration of daemons.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::Regex;

use super::{
    Found, Reading, Sort,
    forms::compile,
    names::{self, Secrecy},
    shell, values,
};

const LONGEST_NAME: usize = 128;
/// What is read after a name, and so the longest value.
const LONGEST_VALUE: usize = 8192;
const LONGEST_LEAD: usize = 512;

/// From the end of a name to the start of its value. The group that matches tells the syntax.
static SEPARATOR: LazyLock<Option<Regex>> = LazyLock::new(|| {
    compile(concat!(
        r#"^(?:(?P<pair>(?i)\\?["']?(?:</\w+>)?,?\s[\s\d+-]{0,80}(?:\\?"?value\\?"?[ \t]*[:=][ \t]*|<value>)|\\?","[Vv]alue\\?":)"#,
        r#"|(?P<below>:[ \t]*[|>][+-]?\r?\n[ \t]+|["']?\r?\n[ \t]*-[ \t]+)"#,
        r"|(?P<tight>=)(?:[^=>~ \t]|$)",
        r#"|(?P<spaced>(?:\\?["'])?\]?(?:\x1b\[[0-9;]*[mK])*[ \t]*(?:(?:: ?&?\w+ )?=>?|:=|\?=|:)[ \t]*)"#,
        r#"|(?P<argument>["'],\s*)["']"#,
        r#"|(?P<element>"?>(?:<!\[CDATA\[)?)"#,
        r"|(?P<blank>[ \t]+))",
    ))
});

/// What can stand before a name that starts its line: the file and line that `grep` names, a comment sign, a dash.
static LEAD: LazyLock<Option<Regex>> = LazyLock::new(|| {
    compile(
        r#"^(?:[^\s:]*[./][^\s:]*[:-])?(?:[ \t]*\d+[:\t-])?[ \t]*(?:[#;<>+-]+[ \t]*)?(?:(?:export|ENV|SetEnv|set|env|fastcgi_param|proxy_set_header)[ \t]+)?["'$]?$"#,
    )
});

#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    /// `name: X` and then `value: …`.
    Pair,
    /// In YAML, `X: |` or `- --x`, and then the next line.
    Below,
    /// `X=…`
    Tight,
    /// `X = …`, `X: …` and `X => …`.
    Spaced,
    /// `define('X', '…')` and `"--x", "…"`.
    Argument,
    /// `<X>…</X>`
    Element,
    /// `X …`
    Blank,
}

struct Assignment<'a> {
    text: &'a [u8],
    name: Range<usize>,
    secrecy: Secrecy,
    syntax: Syntax,
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.-".contains(byte)
}

/// Looks at the name around `hint`, and gives the end of what it has dealt with.
pub(super) fn find(text: &[u8], hint: Range<usize>, reading: Reading, found: &mut Found) -> usize {
    let start = hint.start - text[..hint.start].iter().rev().take(LONGEST_NAME).take_while(|b| is_in_name(b)).count();
    let end = hint.end + text[hint.end..].iter().take(LONGEST_NAME).take_while(|byte| is_in_name(byte)).count();
    let secret = secret_after(text, start..end, reading);
    found.extend(secret.clone());
    secret.map_or(end, |(value, _)| value.end)
}

/// A test's result, a line of `/etc/services`, the id of Git's signing key, or HTML's keyboard shortcut.
fn is_something_else(text: &[u8], name: Range<usize>) -> bool {
    let (before, after) = (&text[..name.start], &text[name.end..]);
    match &text[name] {
        b"PASS" => after.starts_with(b": ") && !before.ends_with(b"  "),
        b"kpasswd" => true,
        b"signingkey" | b"user.signingkey" => {
            let line = after[..after.len().min(LONGEST_NAME)].split(|byte| *byte == b'\n').next().unwrap_or_default();
            let id = values::trim(line, b"= \t\r");
            matches!(id.len(), 8 | 16 | 40) && id.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F'))
        }
        name => name.eq_ignore_ascii_case(b"accesskey") && matches!(after, [b'=', b'"', _, b'"', ..]),
    }
}

fn secret_after(text: &[u8], name: Range<usize>, reading: Reading) -> Option<(Range<usize>, Sort)> {
    if is_something_else(text, name.clone()) {
        return None;
    }
    use Syntax::{Argument, Below, Blank, Element, Pair, Spaced, Tight};

    let rest = &text[name.end..text.len().min(name.end + 256)];
    rest.first().filter(|byte| b"=:>\"'\\]<? \t\r\n\x1b".contains(byte))?;
    let (secrecy, kind) = names::judge(str::from_utf8(&text[name.clone()]).ok()?)?;
    let groups = SEPARATOR.as_ref()?.captures(rest)?;
    let mut syntaxes = [Pair, Below, Tight, Spaced, Argument, Element, Blank].into_iter().zip(groups.iter().skip(1));
    let (syntax, separator) = syntaxes.find_map(|(syntax, group)| Some((syntax, group?)))?;
    let syntax = if separator.as_bytes().ends_with(b"<value>") { Element } else { syntax };
    let (start, assignment) = (name.end + separator.end(), Assignment { text, name, secrecy, syntax });
    if !assignment.can_have(separator.as_bytes()) {
        return None;
    }
    let value = match reading {
        Reading::Command if syntax == Tight => assignment.shell_word(start),
        Reading::Command => assignment.value(start).filter(|value| {
            let value_text = &text[value.clone()];
            secrecy > Secrecy::Possible
                && syntax != Blank
                && shell::is_literal(value_text)
                && !shell::is_search_pattern(text, value)
        }),
        Reading::Output => assignment.value(start),
    };
    Some((value?, Sort { kind, words: "a secret assigned to a name" }))
}

impl Assignment<'_> {
    fn before_name(&self) -> Option<u8> {
        self.text[..self.name.start].last().copied()
    }

    fn is_an_option(&self) -> bool {
        self.text[self.name.clone()].starts_with(b"--")
    }

    /// The next item of a list belongs only to an option, and an element's text only to a property's name.
    fn can_have(&self, separator: &[u8]) -> bool {
        let before = &self.text[..self.name.start];
        match (self.syntax, separator) {
            (Syntax::Below, _) => separator.starts_with(b":") || self.is_an_option(),
            (Syntax::Element, [b'"', b'>', ..]) => {
                before.ends_with(b"property name=\"") || before.ends_with(b" key=\"")
            }
            _ => true,
        }
    }

    fn shell_word(&self, start: usize) -> Option<Range<usize>> {
        let is_a_name =
            self.before_name().is_none_or(|byte| byte.is_ascii_whitespace() || b";&|(\"'`?,{=/".contains(&byte));
        let word = shell::word_after(self.text, self.name.start.saturating_sub(1)..start)?;
        let value = &self.text[values::unquoted(self.text, word.clone())];
        let is_secret = shell::is_literal(&self.text[word.clone()]) && !values::is_location(value);
        (is_a_name && is_secret && self.secrecy > Secrecy::Possible && !shell::is_search_pattern(self.text, &word))
            .then_some(word)
    }

    fn starts_its_line(&self) -> bool {
        let before = &self.text[self.name.start.saturating_sub(LONGEST_LEAD)..self.name.start];
        let lead = before.rsplit(|byte| b"\n\0".contains(byte)).next().unwrap_or_default();
        LEAD.as_ref().is_none_or(|pattern| pattern.is_match(lead))
    }

    /// As in `.netrc`.
    fn follows_login(&self) -> bool {
        let before = &self.text[self.name.start.saturating_sub(LONGEST_LEAD)..self.name.start];
        let line = before.rsplit(|byte| *byte == b'\n').nth(1).unwrap_or_default();
        line.trim_ascii().rsplit(u8::is_ascii_whitespace).nth(1).is_some_and(|word| word == b"login")
    }

    /// As the environment has its names.
    fn is_in_capitals(&self) -> bool {
        !self.text[self.name.clone()].iter().any(u8::is_ascii_lowercase)
    }

    fn value(&self, start: usize) -> Option<Range<usize>> {
        let rest = &self.text[start..self.text.len().min(start + LONGEST_VALUE)];
        let line = &rest[..memchr::memchr3(b'\n', b'\r', 0, rest).unwrap_or(rest.len())];
        // `/etc/passwd: …` names a file, and `Token::new` a type.
        let is_no_name = self.before_name() == Some(b'/') && self.syntax != Syntax::Tight;
        let is_next_item = self.is_an_option() && matches!(self.syntax, Syntax::Below | Syntax::Argument);
        let is_cut_off = start + line.len() == self.text.len() && !line.contains(&b' ');
        let value = match line {
            _ if is_no_name || (self.syntax == Syntax::Spaced && line.starts_with(b":")) => return None,
            [b'-', ..] | [b'"' | b'\'', b'-', ..] if is_next_item => return None,
            _ if self.syntax == Syntax::Element => self.in_element(line, is_cut_off)?,
            [b'"' | b'\'', ..] | [b'\\', b'"', ..] => self.in_quotes(line, is_cut_off)?,
            _ => self.bare(line)?,
        };
        let secret = &line[value.clone()];
        let is_secret = !values::stands_in(secret)
            && !values::is_location(secret)
            && !secret.eq_ignore_ascii_case(&self.text[self.name.clone()])
            && (self.secrecy > Secrecy::Possible || values::looks_random(secret));
        is_secret.then_some(start + value.start..start + value.end)
    }

    fn in_element(&self, line: &[u8], is_cut_off: bool) -> Option<Range<usize>> {
        let end = [&b"]]>"[..], b"</"].into_iter().find_map(|end| memchr::memmem::find(line, end));
        let end = end.or(is_cut_off.then_some(line.len()))?;
        let is_opening = matches!(self.before_name(), Some(b'<' | b':' | b'"' | b'>'));
        (is_opening && !line[..end].contains(&b'<') && !line[..end].contains(&b' ')).then_some(0..end)
    }

    fn in_quotes(&self, line: &[u8], is_cut_off: bool) -> Option<Range<usize>> {
        let quote = &line[..if line.starts_with(b"\\") { 2 } else { 1 }];
        let mut end = quote.len();
        while end < line.len() && !line[end..].starts_with(quote) {
            end = line.len().min(end + if line[end] == b'\\' { 2 } else { 1 });
        }
        let (value, after) = (&line[quote.len()..end], line.get(end + quote.len()..).or(is_cut_off.then_some(&[]))?);
        // In `"Password: " + name + "…"`, the quote closes a string.
        let is_between_strings = value.first().is_some_and(|byte| b" ,);".contains(byte))
            || after.first().is_some_and(u8::is_ascii_alphanumeric);
        let names_itself = ["pass", "token", "secret", "key"]
            .iter()
            .any(|word| memchr::memmem::find(&value.to_ascii_lowercase(), word.as_bytes()).is_some());
        let (is_wordlike, has_spaces) = (values::is_wordlike(value), value.contains(&b' '));
        // A label, a message, or the name of another setting.
        let is_about_one = names_itself && (has_spaces || (is_wordlike && !value.iter().all(u8::is_ascii_lowercase)));
        let is_secret = match self.syntax {
            Syntax::Argument if self.is_an_option() => true,
            Syntax::Argument => {
                self.is_in_capitals()
                    && matches!(self.text[..self.name.start].trim_ascii_end(), [.., b'(', _] | [.., b'(', b' ', _])
            }
            Syntax::Blank => self.starts_its_line() && ends_line(after),
            _ => true,
        };
        let is_enough = self.secrecy == Secrecy::Certain
            || self.is_in_capitals()
            || (!is_wordlike && !has_spaces && value.len() >= 6);
        let is_a_label =
            is_about_one && (has_spaces || !self.is_in_capitals() || !value.iter().any(u8::is_ascii_lowercase));
        (is_secret && is_enough && !is_between_strings && !is_a_label).then_some(quote.len()..end)
    }

    fn bare(&self, line: &[u8]) -> Option<Range<usize>> {
        let (starts_line, before) = (self.starts_its_line(), self.before_name());
        let is_tight = self.syntax == Syntax::Tight;
        let ends: &[u8] = match before {
            Some(b'"') if is_tight => b"\"",
            Some(b'\'') if is_tight => b"'",
            Some(b'?' | b'&') => b"& \t\"'<>",
            Some(b';') if !starts_line => b"; \t\"'<",
            _ if starts_line => b" \t",
            _ => b" \t\"'`\x1b",
        };
        let mut end = line.iter().position(|byte| ends.contains(byte)).unwrap_or(line.len());
        let is_whole_line = starts_line && ends_line(&line[end..]);
        let has_own_line = is_whole_line
            && (is_tight || self.is_in_capitals() || matches!(self.syntax, Syntax::Spaced | Syntax::Below));
        // The punctuation of the code or the sentence around it.
        let closers: &[u8] = if has_own_line { b",;" } else { b",;)]}.\\" };
        let punctuation = line[..end].iter().rev().take_while(|byte| closers.contains(byte)).count();
        let is_code = values::is_code(&line[..end]) || values::is_code(&line[..end - punctuation]);
        end -= punctuation;
        let value = &line[..end];
        let is_wordlike = values::is_wordlike(value);
        let is_number = value.iter().all(|byte| byte.is_ascii_digit() || b".-".contains(byte));
        // `password = user_password` is code, and `password = correcthorse` is a setting.
        let is_a_variable = punctuation > 0
            || names::judge(str::from_utf8(value).unwrap_or_default()).is_some_and(|_| value.contains(&b'_'));
        let is_env = is_tight && self.is_in_capitals();
        let name = &self.text[self.name.clone()];
        let is_secret = match self.syntax {
            _ if is_env => !is_number || self.secrecy == Secrecy::Certain || value.len() >= 6,
            _ if is_code || (is_wordlike && is_a_variable) => false,
            Syntax::Blank => {
                let is_setting =
                    self.secrecy == Secrecy::Certain && (names::is_only_a_setting(name) || self.follows_login());
                is_whole_line
                    && !values::is_prose(value)
                    && (is_setting || (!is_wordlike && !is_number && value.len() >= 6))
            }
            _ if self.secrecy == Secrecy::Certain && (is_whole_line || is_tight) => {
                !values::is_prose(value) || self.is_in_capitals()
            }
            _ if is_whole_line && self.is_in_capitals() => value.len() >= 6,
            _ => {
                !is_wordlike
                    && !is_number
                    && value.len() >= 6
                    && (is_tight || is_whole_line || value.iter().any(u8::is_ascii_digit))
            }
        };
        // In `/proc`, an environment has no quotes around a value with spaces.
        is_secret.then_some(0..if is_env && before == Some(0) { line.len() } else { end })
    }
}

fn ends_line(rest: &[u8]) -> bool {
    matches!(rest.trim_ascii_start(), [] | [b'#' | b';', ..] | [b'\\'] | [b'/', b'/', ..])
}

/// Whether the line before `line_start` gives a secret's name, whose value the next line may give.
pub(super) fn awaits_value(text: &[u8], line_start: usize) -> bool {
    let before = values::trim(&text[line_start.saturating_sub(LONGEST_NAME)..line_start], b"\r\n\"',");
    let endings = ["</name>", ": |", ": |-", ": |+", ": >", ": >-", ": >+"];
    let before = endings.iter().find_map(|ending| before.strip_suffix(ending.as_bytes())).unwrap_or(before);
    let name = before.rsplit(|byte| !is_in_name(byte)).next().unwrap_or_default();
    str::from_utf8(name).ok().and_then(names::judge).is_some()
}
