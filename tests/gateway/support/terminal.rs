//! A command at a real terminal.

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use rustix::{
    fs::{Mode, OFlags},
    termios::{LocalModes, tcgetattr},
};
use tempfile::TempDir;

use super::{require_program, wait_until};

pub struct Terminal {
    script: Child,
    screen: PathBuf,
    /// How much of the screen has been read.
    read: usize,
    _directory: TempDir,
}

impl Terminal {
    /// Runs the program and arguments of `command`, with its variables.
    pub fn open(command: &Command) -> Option<Self> {
        let (directory, mut script) = (TempDir::new().unwrap(), Command::new(require_program("script")?));
        let screen = directory.path().join("screen");
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let line: Vec<_> = words.map(|word| format!("'{}'", word.to_str().unwrap().replace('\'', r"'\''"))).collect();
        script.args([
            "--quiet",
            "--flush",
            "--return",
            "--command",
            &format!("tty > \"$TTY_NAME\"; exec {}", line.join(" ")),
        ]);
        script.arg(&screen).env("TTY_NAME", screen.with_file_name("tty"));
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => script.env(name, value),
                None => script.env_remove(name),
            };
        }
        let script = script.env("SHELL", "/bin/sh").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        Some(Self { script, screen, read: 0, _directory: directory })
    }

    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.screen).unwrap_or_default()).into_owned()
    }

    /// Waits for it to appear after all that was waited for before.
    #[track_caller]
    pub fn see(&mut self, text: &str) {
        wait_until(text, || {
            let has_ended = self.script.try_wait().unwrap().is_some();
            let found = self.screen().get(self.read..).and_then(|rest| rest.find(text));
            assert!(found.is_some() || !has_ended, "it ended without `{text}`: {}", self.screen());
            found.inspect(|at| self.read += at + text.len()).is_some()
        });
    }

    pub fn press(&mut self, keys: &str) {
        self.script.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn answer(&mut self, question: &str, line: &str) {
        self.see(question);
        self.press(&format!("{line}\n"));
    }

    /// What is typed before the echo is off would be thrown away.
    #[track_caller]
    pub fn answer_hidden(&mut self, question: &str, line: &str) {
        self.see(question);
        let keyboard = fs::read_to_string(self.screen.with_file_name("tty")).unwrap();
        let keyboard = rustix::fs::open(keyboard.trim(), OFlags::RDONLY | OFlags::NOCTTY, Mode::empty()).unwrap();
        wait_until("the echo is off", || !tcgetattr(&keyboard).unwrap().local_modes.contains(LocalModes::ECHO));
        self.press(&format!("{line}\n"));
    }

    /// Whether it succeeded.
    pub fn end(mut self) -> bool {
        wait_until("it ends", || self.script.try_wait().unwrap().is_some());
        self.script.wait().unwrap().success()
    }
}

impl Drop for Terminal {
    /// The command gets SIGHUP as its terminal closes.
    fn drop(&mut self) {
        let _ = self.script.kill();
        let _ = self.script.wait();
    }
}
