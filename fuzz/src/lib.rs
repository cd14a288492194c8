//! What the targets share. The parts of the command line are taken in by path, so that the rest is not built.

#[path = "../.."]
pub mod cli {
    #[path = "crates/admin/src/lenient.rs"]
    pub mod lenient;
    #[path = "src/cli/action/payload.rs"]
    pub mod payload;
}

pub mod fixture;
pub mod records;
