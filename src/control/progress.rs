//! The progress bar of one request. It is drawn only if standard error is a terminal, and leaves nothing behind.

use std::{io, io::IsTerminal};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

#[derive(Default)]
pub struct Progress {
    bar: Option<ProgressBar>,
    shares_the_screen: bool,
}

impl Progress {
    pub fn show(&mut self, done: u64, all: u64) {
        let bar = self.bar.get_or_insert_with(|| {
            self.shares_the_screen = io::stdout().is_terminal();
            let style = ProgressStyle::with_template("{bar:40} {percent:>3}%");
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::new(all).with_style(style).with_finish(ProgressFinish::AndClear)
        });
        bar.update(|state| {
            state.set_len(all);
            state.set_pos(done.min(all));
        });
    }

    /// Takes the bar off the screen for whatever `print` writes there. The next progress brings it back.
    pub fn aside<T>(&mut self, print: impl FnOnce() -> T) -> T {
        drop(self.bar.take_if(|_| self.shares_the_screen));
        print()
    }
}
