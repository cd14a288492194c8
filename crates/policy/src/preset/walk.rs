//! Goes through a line in the order that it runs, and notes for each simple command where it runs and what it looks at.

use std::collections::HashMap;

use super::{
    Miss,
    catalogue::CATALOGUE,
    commands::{Behind, Commands, Look},
    words::{self, Kind, Layout, Output, Word},
};
use crate::{
    Command,
    directory::{Follower, Whereabouts},
    shell::{
        braces,
        compound::{self, Form, Statement},
        line::{self, Join, Obstacle, Step},
        variables,
        word::{self, OPEN},
    },
};

/// What a line may grow to when its loops and expansions are written out, in about bytes.
const ROOM: usize = 4 << 20;
const ROOM_PER_STATEMENT: usize = 1 << 10;

/// A simple command, once for each round of the loops around it.
pub struct Visit<'a> {
    pub step: Step<'a>,
    /// Why only the preset can cover it.
    pub obstacle: Option<Obstacle>,
    pub place: Whereabouts,
    /// Its standard input may be a file.
    pub reads_file: bool,
    pub looks: Result<Vec<Look>, Miss>,
}

pub fn visits<'a>(command: &Command<'a>) -> Result<Vec<Visit<'a>>, Obstacle> {
    let mut walk = Walk { visits: Vec::new(), variables: HashMap::new(), room: ROOM };
    walk.list(&compound::read(command.text)?, &mut Follower::new(command), Within::default())?;
    Ok(walk.visits)
}

struct Walk<'a> {
    visits: Vec<Visit<'a>>,
    /// Those that are sure to be set. None is set again while it is here, so a loop's later rounds find the same.
    variables: HashMap<String, Output>,
    room: usize,
}

#[derive(Clone, Copy, Default)]
struct Within {
    obstacle: Option<Obstacle>,
    reads_file: bool,
}

/// A statement's own words are expanded in this.
struct Scene {
    within: Within,
    place: Whereabouts,
    substitutions: Vec<Output>,
}

impl<'a> Walk<'a> {
    /// Returns what it prints. The variables that it sets are not known after it.
    fn list(&mut self, list: &[Statement<'a>], follower: &mut Follower, within: Within) -> Result<Output, Obstacle> {
        let (mut output, mut set, mut set_on_success) = (Output::anything(), Vec::new(), Vec::new());
        for (index, statement) in list.iter().enumerate() {
            let join = statement.join;
            if matches!(join, Join::Then | Join::Or) {
                self.forget(set_on_success.drain(..));
            }
            let in_pipeline = join == Join::Pipe || list.get(index + 1).is_some_and(|next| next.join == Join::Pipe);
            // A substitution could read a part of the input first.
            let input =
                if join == Join::Pipe && statement.substitutions.is_empty() { output } else { Output::anything() };
            follower.begin(join);
            let assigned;
            (output, assigned) = self.statement(statement, follower, within, input, in_pipeline)?;
            match join {
                _ if in_pipeline => self.forget(assigned),
                Join::Then => set.extend(assigned),
                Join::And => set_on_success.extend(assigned),
                Join::Or | Join::Pipe => self.forget(assigned),
            }
        }
        self.forget(set.into_iter().chain(set_on_success));
        let is_one_pipeline = list.iter().skip(1).all(|statement| statement.join == Join::Pipe);
        Ok(if is_one_pipeline { output } else { Output::anything() })
    }

    /// Returns what it prints, and the variable that it has set.
    fn statement(
        &mut self,
        statement: &Statement<'a>,
        follower: &mut Follower,
        within: Within,
        mut input: Output,
        in_pipeline: bool,
    ) -> Result<(Output, Option<String>), Obstacle> {
        self.room = self.room.checked_sub(ROOM_PER_STATEMENT + statement.source.len()).ok_or(Obstacle::Compound)?;
        let within = Within { reads_file: within.reads_file || statement.input.is_some(), ..within };
        let mut scene = Scene { within, place: follower.here.clone(), substitutions: Vec::new() };
        for list in &statement.substitutions {
            let within = Within { obstacle: Some(Obstacle::Substitution), ..within };
            scene.substitutions.push(self.list(list, &mut follower.inner(), within)?);
        }
        if statement.input.is_some() || statement.prints_to_errors {
            scene.within.obstacle = Some(Obstacle::Redirection);
        }
        if let Some(file) = &statement.input {
            // zsh reads both the pipe and the file.
            let is_empty = file == "/dev/null" && statement.join != Join::Pipe;
            input = if is_empty { Output::of([], Layout::One) } else { Output::anything() };
            // bash opens a socket for any path that starts with `/dev/tcp/`, wherever `..` would lead.
            let climbs = |form: &Vec<Word>| form.iter().any(|word| crate::path::climbs(&word.text));
            let forms = self.expand(&["cat".into(), file.clone()], &scene);
            let forms = forms.and_then(|forms| if forms.iter().any(climbs) { Err(Miss::Device) } else { Ok(forms) });
            self.visit_part(statement, forms, &scene);
        }
        let (mut inner, nested) = (follower.inner(), Within { obstacle: Some(Obstacle::Compound), ..within });
        let (mut output, mut assigned) = (Output::anything(), None);
        match &statement.form {
            Form::Simple(step) if word::is_assignment(step.source) && step.words.len() == 1 => {
                assigned = Some(self.assignment(statement, step, &scene)?);
            }
            Form::Simple(step) => (output, inner.anywhere) = self.simple(step, &scene, &input, follower, in_pipeline),
            Form::Arithmetic(operands) => output = self.arithmetic(operands, &scene)?,
            Form::OneOf(texts, list) => {
                self.list(list, &mut follower.inner(), within)?;
                output = Output::one_of(texts.iter().map(|text| Word::written(text)).collect());
            }
            Form::Subshell(list) => drop(self.list(list, &mut follower.inner(), nested)?),
            Form::Group(lists) => lists.iter().try_for_each(|list| self.list(list, &mut inner, nested).map(drop))?,
            Form::For { name, values, body } => {
                let forms = self.expand(&[&["echo".into()], values.as_slice()].concat(), &scene);
                let mut values: Vec<Word> =
                    forms.iter().flatten().flat_map(|form| form.iter().skip(1)).cloned().collect();
                let is_counted =
                    forms.as_ref().is_ok_and(|forms| forms.len() == 1) && values.iter().all(Word::is_known);
                self.visit_part(statement, forms, &scene);
                if !is_counted {
                    values.sort();
                    values.dedup();
                }
                // The body is judged even if it never runs.
                if values.is_empty() {
                    values.push(Word::unknown(Kind::Anything));
                }
                for value in values {
                    self.round(body, vec![(name, Output::one_of(vec![value.one()]))], &mut inner, nested, is_counted)?;
                }
            }
            Form::WhileRead { names, body } => {
                let is_whole = names.len() == 1 && matches!(input.layout, Layout::One | Layout::Lines);
                let are_numbers = input.items.iter().all(|item| item.text.chars().all(|c| c == word::STATUS));
                let line = if is_whole { Output::one_of(input.items) } else { Output::anything() };
                let start = self.visits.len();
                self.round(body, names.iter().map(|name| (name, line.clone())).collect(), &mut inner, nested, false)?;
                // Another reader of the same input could leave the rest of a line for the next round.
                let visits = self.visits.get(start..).unwrap_or_default();
                if is_whole && !are_numbers && visits.iter().any(Visit::may_read_outer_input) {
                    self.visits.truncate(start);
                    self.round(
                        body,
                        names.iter().map(|name| (name, Output::anything())).collect(),
                        &mut inner,
                        nested,
                        false,
                    )?;
                }
            }
        }
        let is_simple = matches!(statement.form, Form::Simple(_));
        follower.end(if is_simple { inner.anywhere } else { inner.anywhere.or(&follower.here) });
        // An error message repeats what the agent wrote.
        Ok((if statement.prints_errors { Output::anything() } else { output }, assigned))
    }

    /// Returns what it prints, and where it leads if it succeeds.
    fn simple(
        &mut self,
        step: &Step<'a>,
        scene: &Scene,
        input: &Output,
        follower: &Follower,
        in_pipeline: bool,
    ) -> (Output, Whereabouts) {
        let is_setting = |(word, written): &(&String, &str)| word == written && variables::only_formats(word);
        let settings = step.words.iter().zip(step.source.split(' ')).take_while(is_setting).count();
        let words = &without_keywords(step.words.get(settings..).unwrap_or_default());
        let forms = match words.first() {
            Some(program) if !program.contains(OPEN) => self.expand(words, scene),
            _ => Err(Miss::Program),
        };
        let after = match forms.as_deref() {
            Ok([form]) => follower.after(&form.iter().map(|word| word.text.clone()).collect::<Vec<_>>(), in_pipeline),
            _ => follower.after(words, in_pipeline),
        };
        let listed = braces::readings(&step.words).map(|[listed, _]| listed);
        let obstacle = scene.within.obstacle.or(listed.as_ref().map(|_| Obstacle::Expansion));
        let obstacle = obstacle.or(line::check_plain(&step.words).err());
        let step = Step { words: listed.unwrap_or_else(|| step.words.clone()), ..*step };
        (self.visit(step, obstacle, forms, input, scene), after)
    }

    fn arithmetic(&self, operands: &[String], scene: &Scene) -> Result<Output, Obstacle> {
        let is_number = |operand: &String| {
            let name = operand.strip_prefix(OPEN).and_then(|rest| rest.strip_suffix(word::CLOSE));
            let value = name.and_then(|name| self.value(name.trim_start_matches('"'), scene).ok());
            value.is_some_and(|value| value.items.iter().all(Word::is_number))
        };
        let results = ["", "-"].map(|sign| Word::printed(format!("{sign}{}", word::STATUS)));
        operands.iter().all(is_number).then(|| Output::one_of(results.into())).ok_or(Obstacle::Evaluated)
    }

    fn assignment(&mut self, statement: &Statement<'a>, step: &Step, scene: &Scene) -> Result<String, Obstacle> {
        let (name, written) = step.words.first().and_then(|word| word.split_once('=')).ok_or(Obstacle::Assignment)?;
        let forms = self.expand(&["echo".into(), written.into()], scene);
        let whole = written.strip_prefix(OPEN).and_then(|rest| rest.strip_suffix(word::CLOSE));
        let value = match (whole.filter(|name| !name.contains(OPEN)), forms.as_deref()) {
            (Some(name), _) => self.value(name.trim_start_matches('"'), scene).unwrap_or_else(|_| Output::anything()),
            (None, Ok([form])) if form.len() == 2 => Output::one_of(form.iter().skip(1).map(Word::one).collect()),
            _ => Output::anything(),
        };
        // Its wildcards are not expanded until it is used, so brackets may hold a blank.
        let value = if written.contains(word::WILD) { Output::anything() } else { value };
        self.visit_part(statement, forms, scene);
        self.set(name, value)?;
        Ok(name.into())
    }

    /// One round of a loop. Unless the rounds are counted, it may not change the directory.
    fn round(
        &mut self,
        body: &[Statement<'a>],
        values: Vec<(&String, Output)>,
        follower: &mut Follower,
        within: Within,
        is_counted: bool,
    ) -> Result<(), Obstacle> {
        let (before, names) =
            (follower.anywhere.clone(), Vec::from_iter(values.iter().map(|(name, _)| (*name).clone())));
        values.into_iter().try_for_each(|(name, value)| self.set(name, value))?;
        self.list(body, follower, within)?;
        self.forget(names);
        if is_counted || follower.anywhere == before { Ok(()) } else { Err(Obstacle::Compound) }
    }

    /// Judges a loop's values, an assignment or a redirection as the command in `forms`, which names the same files.
    fn visit_part(&mut self, statement: &Statement<'a>, forms: Result<Vec<Vec<Word>>, Miss>, scene: &Scene) {
        let step =
            Step { join: Join::Then, words: vec![":".into()], source: statement.source, offset: 0, redirected: false };
        let scene = Scene { within: Within::default(), place: scene.place.clone(), substitutions: Vec::new() };
        self.visit(step, Some(Obstacle::Compound), forms, &Output::anything(), &scene);
    }

    fn visit(
        &mut self,
        step: Step<'a>,
        obstacle: Option<Obstacle>,
        forms: Result<Vec<Vec<Word>>, Miss>,
        input: &Output,
        scene: &Scene,
    ) -> Output {
        let read = || {
            let catalogue = CATALOGUE.as_ref().ok_or(Miss::Program)?;
            let mut commands = Commands { catalogue, looks: Vec::new(), room: &mut self.room };
            let outputs: Result<Vec<Output>, Miss> =
                forms?.iter().map(|form| commands.read(form, input, Behind::default())).collect();
            Ok((Output::any_of(outputs?), commands.looks))
        };
        let (output, looks) = match read() {
            Ok((output, looks)) => (output, Ok(looks)),
            Err(miss) => (Output::anything(), Err(miss)),
        };
        // A rule may cover it, and it may be `read` or `unset`.
        if looks.is_err() && obstacle.is_none() {
            self.variables.clear();
        }
        self.visits.push(Visit {
            step,
            obstacle,
            place: scene.place.clone(),
            reads_file: scene.within.reads_file,
            looks,
        });
        output
    }

    fn expand(&mut self, words: &[String], scene: &Scene) -> Result<Vec<Vec<Word>>, Miss> {
        let mut room = self.room;
        let mut expand = |words: &[String]| words::expand(words, &mut room, |name| self.value(name, scene));
        let forms = match braces::readings(words) {
            Some([listed, unchanged]) => expand(&listed).and_then(|forms| Ok([forms, expand(&unchanged)?].concat())),
            None => expand(words),
        };
        self.room = room;
        forms
    }

    fn value(&self, name: &str, scene: &Scene) -> Result<Output, Miss> {
        let known = name.parse().map_or_else(|_| self.variables.get(name), |at: usize| scene.substitutions.get(at));
        let unknown = || match name {
            "USER" | "LOGNAME" => Some(Output::of([Word::printed(word::STAR)], Layout::One)),
            _ => variables::is_readable(name).then(Output::anything),
        };
        known.cloned().or_else(unknown).ok_or_else(|| Miss::Argument(format!("${name}")))
    }

    fn set(&mut self, name: &str, value: Output) -> Result<(), Obstacle> {
        let is_new = variables::is_free(name) && self.variables.insert(name.into(), value).is_none();
        if is_new { Ok(()) } else { Err(Obstacle::Assignment) }
    }

    fn forget(&mut self, names: impl IntoIterator<Item = String>) {
        for name in names {
            self.variables.remove(&name);
        }
    }
}

/// bash has keywords for these two, and dash looks for programs. Either way they do no more than what is returned.
fn without_keywords(words: &[String]) -> Vec<String> {
    match words {
        [time, program, ..] if time == "time" && program != "cd" => words.iter().skip(1).cloned().collect(),
        [open, operator, operand, close]
            if open == "[["
                && close == "]]"
                && matches!(operator.as_str(), "-e" | "-f" | "-d" | "-r" | "-w" | "-x" | "-s" | "-L" | "-n" | "-z") =>
        {
            vec!["test".into(), operator.clone(), operand.clone()]
        }
        _ => words.to_vec(),
    }
}

impl Visit<'_> {
    fn may_read_outer_input(&self) -> bool {
        self.step.join != Join::Pipe && self.looks.iter().flatten().any(|look| look.shown.opens)
    }
}
