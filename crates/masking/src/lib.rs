//! Finding secrets in text, and putting masks in their place. Everything here is a pure function of its input.
//!
//! [`catalogue`] finds secrets by their form, and [`known`] by their value. A [`Masker`] joins the two for one call.

mod catalogue;
mod edit;
mod known;
mod mask;
mod masker;
mod stream;
#[cfg(test)]
mod tests;

pub use self::{
    catalogue::{Reading, first_credential, redact_credentials},
    edit::{Edit, EditError, Edited},
    known::{Known, SHORTEST_WITHIN_A_WORD},
    mask::{Originals, REDACTED, damaged_masks_in, masks_in},
    masker::{Masker, MaskerError, Rules, compile_pattern},
    stream::MaskedStream,
};

/// A secret that is found by its form is at most this far from what shows it to be one.
const LOOK_AROUND: usize = 32 * 1024;
