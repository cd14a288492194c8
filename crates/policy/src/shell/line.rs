//! The strict reading: simple commands joined by `&&`, `||`, `;`, `|` or newlines.
//!
//! Whatever is allowed has been read here. Each character is either understood in the way that all POSIX shells and zsh
//! understand it, or ends the reading with an [`Obstacle`]; none is skipped or guessed at.

use super::{
    builtins,
    compound::{self, Nesting},
    word::{self, BRACE, GLOB, HOME, OPEN, STATUS},
};

/// Why a text is not plain.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("a command substitution")]
    Substitution,
    #[error("an expansion")]
    Expansion,
    #[error("an unquoted glob")]
    Glob,
    #[error("an assignment")]
    Assignment,
    #[error("a redirection or here-document")]
    Redirection,
    #[error("a background command")]
    Background,
    #[error("a subshell, loop or other compound command")]
    Compound,
    #[error("an unquoted control or space character, or a backslash that shells read differently")]
    Character,
    #[error("an argument that some shells evaluate, where a plain number or name belongs")]
    Evaluated,
    #[error("{0:?}, which the login shell of a plain-exec connection may read differently")]
    LoginShell(char),
    #[error("an unclosed quote or a misplaced operator")]
    Syntax,
}

/// What stands before a command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Join {
    /// The start, `;` or a newline.
    Then,
    And,
    Or,
    Pipe,
}

#[derive(Clone, Debug)]
pub struct Step<'a> {
    pub join: Join,
    /// Never empty.
    pub words: Vec<String>,
    /// The command as written, and where that starts in the line.
    pub source: &'a str,
    pub offset: usize,
    /// It has one of the harmless redirections.
    pub redirected: bool,
}

const RESERVED: &[&str] = &[
    "!", "[[", "]]", "{", "}", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if",
    "in", "select", "then", "time", "until", "while",
];

/// A line that allow rules can cover.
pub fn plain(text: &str) -> Result<Vec<Step<'_>>, Obstacle> {
    let steps = read(text)?;
    steps.iter().try_for_each(|step| check_plain(&step.words))?;
    Ok(steps)
}

pub fn check_plain(words: &[String]) -> Result<(), Obstacle> {
    check_simple(words)?;
    match words.iter().filter(|word| !word.is_ascii()).find(|word| word.contains(GLOB) || word.contains(OPEN)) {
        Some(word) if word.contains(OPEN) => Err(Obstacle::Expansion),
        Some(_) => Err(Obstacle::Glob),
        None => Ok(()),
    }
}

/// Refuses what looks like a program with arguments, and is shell syntax or sets a variable.
pub fn check_simple(words: &[String]) -> Result<(), Obstacle> {
    match words.first().ok_or(Obstacle::Syntax)?.as_str() {
        name if RESERVED.contains(&name) => Err(Obstacle::Compound),
        name if word::is_assignment(name) => Err(Obstacle::Assignment),
        _ => builtins::check(words),
    }
}

/// For a line that goes to the account's login shell, which may be csh or fish. They quote, redirect and expand in
/// other ways.
pub fn check_portable(text: &str) -> Result<(), Obstacle> {
    let mut quote = None;
    for letter in text.trim_end().chars() {
        match (letter, quote) {
            ('\\' | '!' | '\n', _) | ('{' | '#' | '>', None) => return Err(Obstacle::LoginShell(letter)),
            ('\'' | '"', None) => quote = Some(letter),
            _ if quote == Some(letter) => quote = None,
            _ => {}
        }
    }
    Ok(())
}

/// Splits a line into commands and words. Globs and variables become marks, and reserved words are ordinary ones.
pub fn read(text: &str) -> Result<Vec<Step<'_>>, Obstacle> {
    let mut reader = Reader { text, rest: text, nesting: None };
    let mut steps = Vec::new();
    let mut join = Join::Then;
    loop {
        reader.skip_blanks();
        if reader.eat("\n") {
            continue;
        }
        if reader.rest.is_empty() {
            return if join == Join::Then { Ok(steps) } else { Err(Obstacle::Syntax) };
        }
        steps.push(reader.step(join)?);
        join = reader.join()?;
    }
}

pub(super) struct Reader<'a> {
    pub text: &'a str,
    pub rest: &'a str,
    /// Only [`compound`] sets it. Then `)` ends a word, and substitutions are read.
    pub nesting: Option<Nesting<'a>>,
}

impl<'a> Reader<'a> {
    fn step(&mut self, join: Join) -> Result<Step<'a>, Obstacle> {
        let mut step = Step { join, words: Vec::new(), source: "", offset: self.offset(), redirected: false };
        while !self.rest.is_empty() && !self.rest.starts_with(['\n', ';', '&', '|']) {
            if !step.words.is_empty() && self.harmless_redirection() {
                step.redirected = true;
            } else {
                step.words.push(self.word()?);
            }
            step.source = self.text.get(step.offset..self.offset()).unwrap_or_default();
            self.skip_blanks();
        }
        if step.words.is_empty() { Err(Obstacle::Syntax) } else { Ok(step) }
    }

    pub fn join(&mut self) -> Result<Join, Obstacle> {
        if self.eat("&&") {
            Ok(Join::And)
        } else if self.eat("||") {
            Ok(Join::Or)
        } else if self.rest.starts_with("&>") || self.rest.starts_with("|&") {
            Err(Obstacle::Redirection)
        } else if self.eat("|") {
            Ok(Join::Pipe)
        } else if self.rest.is_empty() || self.eat(";") || self.eat("\n") {
            Ok(Join::Then)
        } else {
            Err(Obstacle::Background)
        }
    }

    /// Also skips a comment, so call it only where a word could start.
    pub fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        // Shells disagree on where a substitution with a comment ends, so there it is left to be refused.
        if self.rest.starts_with('#') && self.nesting.as_ref().is_none_or(|nesting| !nesting.in_substitution) {
            self.rest = self.rest.trim_start_matches(|c| c != '\n');
        }
    }

    pub fn harmless_redirection(&mut self) -> bool {
        let to_null = || {
            let target = self.rest.strip_prefix(['1', '2']).unwrap_or(self.rest).strip_prefix('>')?;
            target.trim_start_matches([' ', '\t']).strip_prefix("/dev/null")
        };
        let after = self.rest.strip_prefix("2>&1").or_else(to_null).filter(|after| self.ends_word(after));
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    pub fn word(&mut self) -> Result<String, Obstacle> {
        let mut word = String::new();
        if self.rest.starts_with('#') {
            return Err(Obstacle::Syntax);
        }
        if self.eat("~") {
            if !self.ends_word(self.rest) && !self.rest.starts_with('/') {
                return Err(Obstacle::Expansion);
            }
            word.push(HOME);
        }
        while !self.ends_word(self.rest) {
            // zsh expands `=ls` to the program's path, also after empty quotes.
            if word.is_empty()
                && self.rest.strip_prefix('=').is_some_and(|rest| !self.ends_word(rest.trim_start_matches('=')))
            {
                return Err(Obstacle::Expansion);
            }
            // `ls>/dev/null` is a word and a redirection, but in `3>` and `{fd}>` the word is a descriptor.
            if self.rest.starts_with('>') && !word.ends_with('}') && !word.chars().all(|c| c.is_ascii_digit()) {
                break;
            }
            match self.next()? {
                '\'' => {
                    let (quoted, rest) = self.rest.split_once('\'').ok_or(Obstacle::Syntax)?;
                    word.push_str(quoted);
                    self.rest = rest;
                }
                '"' => self.double_quoted(&mut word)?,
                '\\' => word.push(self.escaped()?),
                '$' if self.ends_word(self.rest) => word.push('$'),
                '$' => self.dollar(&mut word, false)?,
                '`' => return Err(Obstacle::Substitution),
                '<' | '>' => return Err(Obstacle::Redirection),
                '(' | ')' => return Err(Obstacle::Compound),
                // bash expands it in an argument that looks like an assignment, and dash does not.
                '~' if word.ends_with(['=', ':']) => return Err(Obstacle::Expansion),
                c if c.is_control() || c.is_whitespace() => return Err(Obstacle::Character),
                c => word::push_unquoted(&mut word, c),
            }
        }
        let in_braces = word.split_once(BRACE).and_then(|(_, rest)| rest.rsplit_once('}'));
        if in_braces.is_some_and(|(inside, _)| inside.contains(',') || inside.contains("..")) {
            return Err(Obstacle::Expansion);
        }
        Ok(word::finish(word))
    }

    fn double_quoted(&mut self, word: &mut String) -> Result<(), Obstacle> {
        loop {
            match self.next()? {
                '"' => return Ok(()),
                '`' => return Err(Obstacle::Substitution),
                '\\' => match self.escaped()? {
                    c @ ('$' | '`' | '"' | '\\') => word.push(c),
                    c => word.extend(['\\', c]),
                },
                '$' if self.rest.starts_with(['"', ' ', '|', ')', '/']) => word.push('$'),
                '$' if self.rest.starts_with("\\|") => word.push('$'),
                '$' => self.dollar(word, true)?,
                c => word.push(c),
            }
        }
    }

    fn escaped(&mut self) -> Result<char, Obstacle> {
        // A continuation inside a word can splice a name or an operator. In locales such as GBK, a backslash after
        // a byte outside ASCII can be the second half of a character.
        let follows_ascii = self.text.as_bytes().get(self.offset().wrapping_sub(2)).is_none_or(u8::is_ascii);
        self.next().ok().filter(|&c| c != '\n' && follows_ascii).ok_or(Obstacle::Character)
    }

    pub fn dollar(&mut self, word: &mut String, is_quoted: bool) -> Result<(), Obstacle> {
        if self.eat("?") {
            word.push(STATUS);
            return self.check_no_modifier();
        }
        if self.eat("(") {
            let number = self.substitution()?;
            word.push_str(&compound::expansion(&number.to_string(), is_quoted));
            return self.check_no_modifier();
        }
        if let Some(number) = if is_quoted { None } else { self.control_character() } {
            word.push_str(&compound::expansion(&number.to_string(), true));
            return Ok(());
        }
        let braced = self.eat("{");
        let (name, rest) = self.rest.split_at(self.rest.find(|c| !word::is_name_char(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        // Whether a letter outside ASCII goes on with the name depends on the locale.
        let ended = if braced { self.eat("}") } else { !rest.starts_with(|c: char| !c.is_ascii()) };
        if !ended || !word::is_name(name) {
            return Err(Obstacle::Expansion);
        }
        let keeps_quotes = self.nesting.is_some() && name != "HOME";
        word.push_str(&if keeps_quotes { compound::expansion(name, is_quoted) } else { word::variable(name) });
        if braced { Ok(()) } else { self.check_no_modifier() }
    }

    /// After a variable without braces, zsh reads `[` as a subscript and `:h` as a modifier.
    fn check_no_modifier(&self) -> Result<(), Obstacle> {
        let is_modifier = |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '&');
        if self.rest.starts_with('[') || self.rest.strip_prefix(':').is_some_and(is_modifier) {
            return Err(Obstacle::Expansion);
        }
        Ok(())
    }

    fn next(&mut self) -> Result<char, Obstacle> {
        let mut chars = self.rest.chars();
        let next = chars.next().ok_or(Obstacle::Syntax)?;
        self.rest = chars.as_str();
        Ok(next)
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        let rest = self.rest.strip_prefix(prefix);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    pub fn offset(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    pub fn ends_word(&self, rest: &str) -> bool {
        let rest = rest.strip_prefix("\\\n").filter(|rest| rest.starts_with([' ', '\t'])).unwrap_or(rest);
        rest.is_empty()
            || rest.starts_with([' ', '\t', '\n', ';', '&', '|'])
            || (self.nesting.is_some() && rest.starts_with(')'))
    }
}
