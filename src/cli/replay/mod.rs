//! `replay`.

mod screen;

use std::{
    io,
    io::IsTerminal,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use serde_json::json;
use sshledger_admin::{human, requests::inquiries};
use sshledger_events::{Stream, TerminalSize, Time};
use sshledger_replay::{HistoryRow, query::playback::Frame, terminal};

use self::screen::Screen;
use super::{
    Context,
    destination::Destination,
    history, output,
    output::{or_blank, visible},
};

const CLEAR: &str = "\x1b[H\x1b[2J";
const PLAIN: &str = "\x1b[0m";

#[derive(clap::Args)]
pub struct Replay {
    /// The id of a call or of an agent's session, or the start of it
    #[arg(value_name = "CALL|SESSION")]
    id: String,
    /// How many times as fast
    #[arg(long, default_value = "1", value_parser = speed)]
    speed: f64,
    /// Shorten each longer pause to this, such as 2s
    #[arg(long, value_name = "SPAN", value_parser = human::duration)]
    max_pause: Option<Duration>,
    /// Write asciicast v2 to standard output, and do not play
    #[arg(long)]
    asciicast: bool,
    /// Write asciicast v2 to this file, and do not play
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn speed(text: &str) -> Result<f64, &'static str> {
    let speed = text.trim().trim_end_matches(['x', 'X']).parse().ok();
    speed.filter(|speed| (0.01..=1e6).contains(speed)).ok_or("expected a number from 0.01 to 1000000, such as 2 or 0.5")
}

impl Replay {
    pub(super) fn run(self, Context { door, out }: &Context) -> anyhow::Result<()> {
        let cast = (self.asciicast || self.output.is_some()).then(|| Destination::open(self.output.as_deref(), door));
        let inquiry = inquiries::Replay { id: self.id.clone() };
        if out.json && cast.is_none() {
            return Ok(door.stream(inquiry, |frame: Frame| output::json(&frame))?);
        }
        let mut player = Player::new(&self, cast.transpose()?);
        let played = door.stream(inquiry, |frame| player.take(frame));
        if played.is_err() && player.call.is_some() && player.cast.is_none() {
            player.write(PLAIN)?;
        }
        played?;
        player.end_call()?;
        player.cast.map_or(Ok(()), Destination::finish)
    }
}

struct Player<'a> {
    options: &'a Replay,
    cast: Option<Destination>,
    /// When playing began.
    started: Option<Instant>,
    /// The recorded time that has been reached, and how long it takes to play up to there.
    recorded: Time,
    played: Duration,
    call: Option<Box<HistoryRow>>,
    stdout: Screen,
    stderr: Screen,
    mid_line: bool,
    /// Of a call on a terminal, where it is played on one.
    drawn: Option<terminal::Screen>,
}

impl<'a> Player<'a> {
    fn new(options: &'a Replay, cast: Option<Destination>) -> Self {
        let (stdout, stderr) = Default::default();
        let (recorded, played) = Default::default();
        Self {
            options,
            cast,
            started: None,
            recorded,
            played,
            call: None,
            stdout,
            stderr,
            mid_line: false,
            drawn: None,
        }
    }

    fn take(&mut self, frame: Frame) -> io::Result<()> {
        match frame {
            Frame::Call(call) => self.begin_call(call),
            Frame::Output { time, stream, base64 } => {
                let screen = if stream == Stream::Stdout { &mut self.stdout } else { &mut self.stderr };
                let bytes = BASE64.decode(base64).map_err(io::Error::other)?;
                let text = self.drawn.as_mut().map_or_else(|| screen.feed(&bytes), |drawn| drawn.redraw(&bytes));
                self.advance(time);
                self.write_output(&text)
            }
        }
    }

    fn begin_call(&mut self, call: Box<HistoryRow>) -> io::Result<()> {
        self.end_call()?;
        // The wait for a person is no part of the output's timing.
        let start = call.started_at.unwrap_or(call.requested_at);
        if self.started.is_none() {
            (self.started, self.recorded) = (Some(Instant::now()), start);
            let title = visible(&format!("sshledger replay {}", self.options.id));
            let timestamp = start.timestamp().as_second();
            let TerminalSize { columns, rows } = call.terminal_size.unwrap_or(TerminalSize::USUAL);
            let head = json!({"version": 2, "width": columns, "height": rows, "timestamp": timestamp, "title": title});
            self.cast.as_mut().map_or(Ok(()), |cast| cast.write(format!("{head}\n").as_bytes()))?;
        }
        self.advance(start);
        // A call that ran beside the one before it still gets its own timing.
        self.recorded = start;
        let place = or_blank(call.connection.as_ref().map(|name| format!("@{name}")));
        let about = format!(
            "# {}{} {}  {}",
            output::lead(&call.gateway),
            call.call_id,
            output::time(start),
            or_blank(call.reason.as_ref())
        );
        let prompt = format!("{}{place}$ {}", call.agent, history::command(&call));
        self.write(&format!("{}\r\n{}\r\n", self.styled(2, about.trim_end()), self.styled(1, &prompt)))?;
        self.drawn =
            call.terminal_size.filter(|_| self.cast.is_some() || io::stdout().is_terminal()).map(terminal::Screen::new);
        self.write_output(if self.drawn.is_some() { CLEAR } else { "" })?;
        self.call = Some(call);
        Ok(())
    }

    fn end_call(&mut self) -> io::Result<()> {
        let Some(call) = self.call.take() else { return Ok(()) };
        let rest = self.stdout.finish() + &self.stderr.finish();
        self.write_output(&rest)?;
        if self.drawn.take().is_some() {
            // Below the screen, and with the cursor shown.
            self.write_output("\x1b[?25h\x1b[999;1H")?;
        }
        self.advance(call.finished_at.unwrap_or(self.recorded));
        let error = or_blank(call.error.as_ref().map(|error| format!(": {error}")));
        let erased = call.erased.as_ref().filter(|erased| erased.output_only).map(|erased| format!(" ({erased})"));
        let error = error + &or_blank(erased);
        let line_end = if std::mem::take(&mut self.mid_line) { "\r\n" } else { "" };
        self.write(&format!("{line_end}{}\r\n", self.styled(2, &format!("# {}{error}", call.outcome))))
    }

    /// Also ends whatever colour the host left on.
    fn styled(&self, code: u8, text: &str) -> String {
        if self.cast.is_some() || io::stdout().is_terminal() {
            format!("\x1b[0;{code}m{}{PLAIN}", visible(text))
        } else {
            visible(text)
        }
    }

    fn advance(&mut self, time: Time) {
        let pause = time.since(self.recorded).min(self.options.max_pause.unwrap_or(Duration::MAX));
        self.played = self.played.saturating_add(pause.div_f64(self.options.speed));
        self.recorded = self.recorded.max(time);
        if let Some(started) = self.started.filter(|_| self.cast.is_none()) {
            thread::sleep(self.played.saturating_sub(started.elapsed()));
        }
    }

    fn write_output(&mut self, text: &str) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        self.mid_line = !text.ends_with('\n');
        self.write(text)
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        let seconds = self.played.as_micros() as f64 / 1e6;
        match &mut self.cast {
            Some(cast) => cast.write(format!("{}\n", json!([seconds, "o", text])).as_bytes()),
            None if self.drawn.is_some() => output::bytes(text.as_bytes()),
            None => output::bytes(text.replace("\r\n", "\n").as_bytes()),
        }
    }
}
