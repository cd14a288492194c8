//! The strict reading of what only the preset covers: substitutions, `< file`, assignments, groups, `if` and loops.
//!
//! Words are read by [`line`](super::line). An expansion stays in a word as the name of its variable or the number of its
//! substitution, after a `"` if it stood in quotes.

use std::mem;

use super::{
    line::{Join, Obstacle, Reader, Step},
    word::{self, CLOSE, OPEN},
};

const MAX_DEPTH: usize = 8;
/// They may be given `<(…)`. yash makes no word of it, which changes only what these read.
const COMPARING: &[&str] = &["cat", "cmp", "comm", "diff", "join", "paste"];
/// What follows the `$`, and the word that bash and dash make of it.
const CONTROL_CHARACTERS: &[(&str, &[&str])] =
    &[(r"'\t'", &["\t", r"$\t"]), (r"'\r'", &["\r", r"$\r"]), (r"'\n'", &["\n", r"$\n"])];

/// Never empty, except as a whole line.
pub type List<'a> = Vec<Statement<'a>>;

pub struct Statement<'a> {
    pub join: Join,
    pub form: Form<'a>,
    /// As written.
    pub source: &'a str,
    /// Those in its own words, by number.
    pub substitutions: Vec<List<'a>>,
    /// The word after `<`.
    pub input: Option<String>,
    /// It has `2>&1`.
    pub prints_errors: bool,
    /// It has `>&2`.
    pub prints_to_errors: bool,
}

pub enum Form<'a> {
    Simple(Step<'a>),
    /// The lists of `{ … }`, `! …` or `if`, each of which may be skipped.
    Group(Vec<List<'a>>),
    Subshell(List<'a>),
    For {
        name: String,
        values: Vec<String>,
        body: List<'a>,
    },
    WhileRead {
        names: Vec<String>,
        body: List<'a>,
    },
    /// Only as a substitution: `$((…))`, with the expansions in it.
    Arithmetic(Vec<String>),
    /// Only as a substitution: it runs the list, and becomes one of these words whatever that prints.
    OneOf(&'static [&'static str], List<'a>),
}

impl<'a> Statement<'a> {
    fn of(form: Form<'a>) -> Self {
        let (join, substitutions) = (Join::Then, Vec::new());
        Self { join, form, source: "", substitutions, input: None, prints_errors: false, prints_to_errors: false }
    }
}

#[derive(Default)]
pub(super) struct Nesting<'a> {
    depth: usize,
    pub in_substitution: bool,
    substitutions: Vec<List<'a>>,
}

pub fn read(text: &str) -> Result<List<'_>, Obstacle> {
    Reader { text, rest: text, nesting: Some(Nesting::default()) }.list(&[]).map(|(list, _)| list)
}

pub(super) fn expansion(name: &str, is_quoted: bool) -> String {
    format!("{OPEN}{}{name}{CLOSE}", if is_quoted { "\"" } else { "" })
}

impl<'a> Reader<'a> {
    /// After `$(`. Returns its number.
    pub(super) fn substitution(&mut self) -> Result<usize, Obstacle> {
        if self.eat("(") {
            let outer = self.descend()?;
            let form = Form::Arithmetic(self.arithmetic()?);
            let substitutions = self.ascend(outer)?;
            return self.number(vec![Statement { substitutions, ..Statement::of(form) }]);
        }
        let list = self.enclosed()?;
        self.number(list)
    }

    /// After `$`: `$'\t'` and its like, as the number of a substitution.
    pub(super) fn control_character(&mut self) -> Option<usize> {
        self.nesting.as_ref()?;
        let (_, readings) = CONTROL_CHARACTERS.iter().find(|(written, _)| self.eat(written))?;
        self.number(vec![Statement::of(Form::OneOf(readings, Vec::new()))]).ok()
    }

    /// After `<(`. It names a pipe, so it is checked as `-` is.
    fn process_substitution(&mut self) -> Result<String, Obstacle> {
        let list = if self.rest.starts_with('(') { Err(Obstacle::Compound) } else { self.enclosed() }?;
        let number = self.number(vec![Statement::of(Form::OneOf(&["-"], list))])?;
        self.ends_word(self.rest).then(|| expansion(&number.to_string(), true)).ok_or(Obstacle::Redirection)
    }

    /// Up to the `)` of a substitution.
    fn enclosed(&mut self) -> Result<List<'a>, Obstacle> {
        let outer = mem::replace(&mut self.nesting()?.in_substitution, true);
        let (list, _) = self.list(&[")"])?;
        self.nesting()?.in_substitution = outer;
        Ok(list)
    }

    fn number(&mut self, substitution: List<'a>) -> Result<usize, Obstacle> {
        let substitutions = &mut self.nesting()?.substitutions;
        substitutions.push(substitution);
        Ok(substitutions.len() - 1)
    }

    /// Begins a statement. Returns the substitutions of the one around it.
    fn descend(&mut self) -> Result<Vec<List<'a>>, Obstacle> {
        let nesting = self.nesting()?;
        nesting.depth += 1;
        if nesting.depth > MAX_DEPTH { Err(Obstacle::Compound) } else { Ok(mem::take(&mut nesting.substitutions)) }
    }

    /// Ends a statement. Returns its substitutions.
    fn ascend(&mut self, outer: Vec<List<'a>>) -> Result<Vec<List<'a>>, Obstacle> {
        let nesting = self.nesting()?;
        nesting.depth -= 1;
        Ok(mem::replace(&mut nesting.substitutions, outer))
    }

    fn nesting(&mut self) -> Result<&mut Nesting<'a>, Obstacle> {
        self.nesting.as_mut().ok_or(Obstacle::Substitution)
    }

    /// Up to one of `ends`, which it returns. With none, up to the end of the text.
    fn list(&mut self, ends: &[&'static str]) -> Result<(List<'a>, &'static str), Obstacle> {
        let (mut list, mut join) = (Vec::new(), Join::Then);
        loop {
            self.skip_blank_lines();
            let end = ends.iter().copied().find(|end| if *end == ")" { self.eat(end) } else { self.keyword(end) });
            if end.is_some() || self.rest.is_empty() {
                let is_whole = join == Join::Then && (ends.is_empty() || (end.is_some() && !list.is_empty()));
                return if is_whole { Ok((list, end.unwrap_or_default())) } else { Err(Obstacle::Syntax) };
            }
            list.push(self.statement(join)?);
            join = if self.rest.starts_with(')') { Join::Then } else { self.join()? };
        }
    }

    fn statement(&mut self, join: Join) -> Result<Statement<'a>, Obstacle> {
        let (start, outer) = (self.offset(), self.descend()?);
        let compound = self.compound(join)?;
        let (mut words, mut input, mut end) = (Vec::new(), None, self.offset());
        let (mut redirected, mut prints_errors, mut prints_to_errors) = (false, false, false);
        self.skip_blanks();
        while !self.ends_word(self.rest) {
            let (has_begun, is_merging) = (compound.is_some() || !words.is_empty(), self.rest.starts_with("2>&1"));
            if has_begun && self.harmless_redirection() {
                (redirected, prints_errors) = (true, prints_errors || is_merging);
            } else if has_begun && (self.keyword(">&2") || self.keyword("1>&2")) {
                prints_to_errors = true;
            } else if words.first().is_some_and(|name: &String| COMPARING.contains(&name.as_str())) && self.eat("<(") {
                words.push(self.process_substitution()?);
            } else if has_begun && input.is_none() && self.eat("<") {
                self.rest = self.rest.trim_start_matches([' ', '\t']);
                let names_a_file = !self.ends_word(self.rest) && !self.rest.starts_with(['>', '(']);
                input = Some(names_a_file.then(|| self.word()).ok_or(Obstacle::Redirection)??);
            } else if compound.is_none() {
                words.push(if has_begun { self.word_or_list() } else { self.word() }?);
            } else {
                return Err(Obstacle::Compound);
            }
            end = self.offset();
            self.skip_blanks();
        }
        let source = self.text.get(start..end).unwrap_or_default();
        let form = match compound {
            Some(form) => form,
            None if words.is_empty() => return Err(Obstacle::Syntax),
            None => Form::Simple(Step { join, words, source, offset: start, redirected }),
        };
        let substitutions = self.ascend(outer)?;
        Ok(Statement { join, form, source, substitutions, input, prints_errors, prints_to_errors })
    }

    fn compound(&mut self, join: Join) -> Result<Option<Form<'a>>, Obstacle> {
        Ok(Some(if self.rest.starts_with("((") {
            return Err(Obstacle::Compound);
        } else if self.eat("(") {
            Form::Subshell(self.list(&[")"])?.0)
        } else if self.keyword("{") {
            Form::Group(vec![self.list(&["}"])?.0])
        } else if join != Join::Pipe && self.keyword("!") {
            self.skip_blanks();
            Form::Group(vec![vec![self.statement(Join::Then)?]])
        } else if self.keyword("if") {
            self.branches()?
        } else if self.keyword("for") {
            let name = self.name().filter(|_| self.keyword("in")).ok_or(Obstacle::Compound)?;
            let mut values = Vec::new();
            self.skip_blanks();
            while !self.ends_word(self.rest) {
                values.push(self.word_or_list()?);
                self.skip_blanks();
            }
            Form::For { name, values, body: self.body()? }
        } else if self.keyword("while") {
            let [_, reads, _] = ["IFS=", "read", "-r"].map(|word| {
                self.skip_blanks();
                self.keyword(word)
            });
            let names: Vec<String> = std::iter::from_fn(|| self.name()).collect();
            if !reads || names.is_empty() {
                return Err(Obstacle::Compound);
            }
            Form::WhileRead { names, body: self.body()? }
        } else {
            return Ok(None);
        }))
    }

    fn branches(&mut self) -> Result<Form<'a>, Obstacle> {
        let (mut lists, mut keyword) = (Vec::new(), "elif");
        while keyword != "fi" {
            let ends: &[&str] = match keyword {
                "elif" => &["then"],
                "then" => &["elif", "else", "fi"],
                _ => &["fi"],
            };
            let (list, end) = self.list(ends)?;
            lists.push(list);
            keyword = end;
        }
        Ok(Form::Group(lists))
    }

    /// From the end of a loop's head to its `done`.
    fn body(&mut self) -> Result<List<'a>, Obstacle> {
        let head_ends = self.eat(";") || self.eat("\n");
        self.skip_blank_lines();
        if head_ends && self.keyword("do") { Ok(self.list(&["done"])?.0) } else { Err(Obstacle::Compound) }
    }

    /// A variable's name without quotes, and the blanks around it.
    fn name(&mut self) -> Option<String> {
        self.skip_blanks();
        let name = self.rest.split(|c| !word::is_name_char(c)).next().filter(|name| word::is_name(name))?;
        self.keyword(name).then_some(())?;
        self.skip_blanks();
        Some(name.to_owned())
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.rest.strip_prefix(keyword).is_some_and(|rest| self.ends_word(rest)) && self.eat(keyword)
    }

    fn skip_blank_lines(&mut self) {
        self.skip_blanks();
        while self.eat("\n") {
            self.skip_blanks();
        }
    }
}
