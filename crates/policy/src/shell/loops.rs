//! `for` over literal words, written out as the commands that it runs, so that guards and deny rules see each value.

use super::{
    line::{self, Join, Obstacle, Step},
    variables::is_free,
    word::{self, HOME},
};

/// What the loops of one line may grow to, counted in bytes of their commands.
const MAX_UNROLLED: usize = 64 << 10;

/// A line of simple commands and such loops. Globs and other variables stay in it as marks.
pub fn unrolled(text: &str) -> Result<Vec<Step<'_>>, Obstacle> {
    let mut written = line::read(text)?.into_iter().peekable();
    let mut steps = Vec::new();
    let mut room = MAX_UNROLLED;
    while let Some(step) = written.next() {
        if !starts_with_keyword(&step, "for") {
            steps.push(step);
            continue;
        }
        let (variable, values) = head(&step).ok_or(Obstacle::Compound)?;
        let body = body(&mut written).ok_or(Obstacle::Compound)?;
        for value in values {
            for step in &body {
                let uses: usize = step.words.iter().map(|word| word.matches(&variable).count()).sum();
                room = room.checked_sub(step.source.len() + uses * value.len()).ok_or(Obstacle::Compound)?;
                let words = step.words.iter().map(|word| word.replace(&variable, value)).collect();
                steps.push(Step { words, ..*step });
            }
        }
        // What follows depends on the loop as a whole, not on its last command.
        if let Some(next) = written.peek_mut() {
            next.join = Join::Then;
        }
    }
    steps.iter().try_for_each(|step| line::check_simple(&step.words))?;
    Ok(steps)
}

/// The variable as a mark, and its values: words that mean the same inside and outside quotes.
fn head<'s>(step: &'s Step) -> Option<(String, &'s [String])> {
    let [_, name, _, values @ ..] = step.words.as_slice() else { return None };
    let is_unquoted = step.source.split_ascii_whitespace().take(3).eq(["for", name, "in"]);
    let is_inert =
        |value: &String| !value.is_empty() && value.strip_prefix(HOME).unwrap_or(value).chars().all(word::is_inert);
    let is_simple =
        is_unquoted && is_free(name) && !step.redirected && !values.is_empty() && values.iter().all(is_inert);
    is_simple.then(|| (word::variable(name), values))
}

fn body<'a>(written: &mut impl Iterator<Item = Step<'a>>) -> Option<Vec<Step<'a>>> {
    let mut first = written.next().filter(|step| step.join == Join::Then && starts_with_keyword(step, "do"))?;
    first.words.remove(0);
    first.source = first.source.get("do".len()..)?.trim_start();
    let mut body = Vec::from_iter(Some(first).filter(|step| !step.source.is_empty()));
    loop {
        let step = written.next()?;
        if starts_with_keyword(&step, "done") {
            let starts_cleanly = body.first().is_some_and(|first| first.join == Join::Then);
            return (step.join == Join::Then && step.words.len() == 1 && starts_cleanly).then_some(body);
        }
        body.push(step);
    }
}

/// In quotes it would be the name of a program.
fn starts_with_keyword(step: &Step, keyword: &str) -> bool {
    step.words.first().is_some_and(|word| word == keyword)
        && step.source.split_ascii_whitespace().next() == Some(keyword)
}
