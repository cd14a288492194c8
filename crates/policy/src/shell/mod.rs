//! Reading shell text.

mod arithmetic;
pub mod braces;
mod builtins;
pub mod compound;
pub mod line;
pub mod loops;
mod tree;
mod unquote;
pub mod variables;
pub mod word;

pub use unquote::unescape;

/// A simple command, or the part of one that stands alone: a redirection or an assignment.
#[derive(Debug, Default)]
pub struct Simple {
    pub words: Vec<String>,
    pub assignment: Option<(String, String)>,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    /// A here-document or here-string.
    pub input: Option<String>,
    /// The index of the command whose output it reads.
    pub piped_from: Option<usize>,
}

/// The commands of a text in the order they are written, whatever their nesting.
#[derive(Debug, Default)]
pub struct Script {
    pub commands: Vec<Simple>,
    /// Further shell text that is evaluated on the way: here-documents with substitutions.
    pub embedded: Vec<String>,
    pub fork_bomb: bool,
    /// Some of the text was not understood, so `commands` may lack some.
    pub incomplete: bool,
}

/// Bounds the work of one decision. A unit is about a byte read or copied.
#[derive(Debug)]
pub struct Fuel(usize);

impl Fuel {
    pub fn full() -> Self {
        Self(8 << 20)
    }

    /// Enough to read the largest reviewed script to its end.
    pub fn for_a_script() -> Self {
        Self(128 << 20)
    }

    /// False once it has run out, and from then on.
    pub fn burn(&mut self, units: usize) -> bool {
        self.0 = self.0.saturating_sub(units);
        self.0 > 0
    }
}

pub fn parse(text: &str, fuel: &mut Fuel) -> Script {
    if !fuel.burn(text.len()) {
        return Script { incomplete: true, ..Script::default() };
    }
    match loops::unrolled(text) {
        Ok(steps) => steps.as_slice().into(),
        Err(_) => tree::parse(text, fuel),
    }
}

impl From<&[line::Step<'_>]> for Script {
    fn from(steps: &[line::Step]) -> Self {
        let commands = steps.iter().enumerate().map(|(index, step)| Simple {
            words: step.words.clone(),
            piped_from: index.checked_sub(1).filter(|_| step.join == line::Join::Pipe),
            ..Simple::default()
        });
        Self { commands: commands.collect(), ..Self::default() }
    }
}
