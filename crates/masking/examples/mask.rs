//! Masks standard input by the catalogue alone. `scripts/measure-masking.py` counts with it.

use std::io::{self, Read, Write};

use sshledger_masking::{Masker, Rules};

fn main() -> io::Result<()> {
    let masker = Masker::new(Rules { by_form: true, ..Rules::default() }).map_err(io::Error::other)?;
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    // A NUL parts one text from the next.
    let masked: Vec<_> = input.split(|byte| *byte == 0).map(|text| masker.whole(text)).collect();
    io::stdout().write_all(&masked.join(&0))
}
