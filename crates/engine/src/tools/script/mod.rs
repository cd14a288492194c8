//! `execute_file`.
//!
//! The reviewed bytes are sent to the host, compared there with the file, and run. The file itself never is.

mod look_up;

use std::sync::Arc;

use async_trait::async_trait;
use sshledger_events::{CallId, Finished, LogError, ReviewedScript, ShellCommand, Stream, Verdict};
use sshledger_ledger::{Authorization, Ledger};
use sshledger_policy::quote;
use sshledger_replay::read_output;

use super::{
    CallContext, Found, HostTool, LookUp, RunningCall,
    command::{
        add_command_result,
        run::{Invocation, run_command},
        until_due::state_purpose_and_wait,
    },
};
use crate::{Answer, CallError, Engine, admission::Assessment, answer::RecordedCall, pipeline::Admitted, tools::Tool};

pub const LONGEST_STANDING_DAYS: u64 = 90;
/// How `verify.sh` ends when it refuses. A script may end so too, but it does not know the check's random name.
const REFUSED: i32 = 125;
/// A refusal is the last thing that is printed.
const REFUSAL_BYTES: u64 = 256;
const MISSING: CallError = CallError::FileMismatch("is missing, unreadable or no regular file");
const DIFFERENT: CallError = CallError::FileMismatch("does not have exactly the bytes of `content`");
const POSIX_SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"];

pub(crate) struct ExecuteFile<'a>(pub &'a ReviewedScript);

#[async_trait]
impl Tool for ExecuteFile<'_> {
    async fn wait(&self, engine: &Arc<Engine>, admitted: Admitted, asked: &CallContext) -> Result<CallId, CallError> {
        state_purpose_and_wait(engine, admitted.call(), asked).await
    }

    fn names_a_command_id(&self) -> bool {
        true
    }

    fn add_result(&self, record: &RecordedCall, answer: &mut Answer) -> Result<(), LogError> {
        add_command_result(record, None, answer)
    }
}

#[async_trait]
impl HostTool for ExecuteFile<'_> {
    /// No one should review a script that the host does not have.
    fn needs_look_up(&self, assessment: &Assessment) -> bool {
        assessment.decided.as_ref().is_some_and(|decided| decided.decision.decision == Verdict::Ask)
    }

    async fn look_up(&self, asking: LookUp<'_>) -> Result<Found, CallError> {
        look_up::look_up(&asking, self.0).await
    }

    async fn run(&self, call: &RunningCall, authorization: Authorization) -> Result<Finished, CallError> {
        let (mut script, check) = (self.0.clone(), format!("sshledger-check-{:016x}", rand::random::<u64>()));
        script.content = call.exact_input(script.content);
        let command = ShellCommand { text: launcher(&script, &check), ..script.command };
        let invocation = Invocation { command, input: Some(script.content), timeout_sec: None };
        let finished = run_command(call, authorization, invocation).await?;
        if finished.command_end().is_none_or(|end| end.exit_code != Some(REFUSED)) {
            return Ok(finished);
        }
        let last_words = last_words(&call.engine.ledger, call.id).await?;
        match last_words.split_once(&check).and_then(|(_, rest)| rest.split_whitespace().next()) {
            None => Ok(finished),
            Some("unstaged") => Err(CallError::ScriptNotStaged),
            Some("unreadable") => Err(MISSING),
            Some(_) => Err(DIFFERENT),
        }
    }
}

async fn last_words(ledger: &Ledger, id: CallId) -> Result<String, CallError> {
    let outline = ledger.state().outline(id).ok_or(CallError::UnknownCall)?;
    let words = ledger.read(outline, |reader, outline, _, _| {
        let mut words = Vec::new();
        for &stream in Stream::ALL {
            let end = outline.output_bytes(stream);
            words.extend(read_output(reader, outline.chunks(stream), end.saturating_sub(REFUSAL_BYTES)..end)?);
        }
        Ok(words)
    });
    Ok(String::from_utf8_lossy(&words.await?).into_owned())
}

/// Shell text that takes the reviewed bytes on its input.
fn launcher(script: &ReviewedScript, check: &str) -> String {
    let ReviewedScript { interpreter, path, args, content, .. } = script;
    let name = interpreter.rsplit('/').next().unwrap_or_default();
    let source = format!("BASH_SOURCE={path}");
    let (lead, run) = match name {
        // Scripts find their directory by BASH_SOURCE, and compare it with $0. Bash takes it from the environment alone.
        "bash" if !interpreter.contains('=') => {
            let text = r#"export -n BASH_SOURCE; BASH_SOURCE=("$0"); eval "$(cat)""#;
            (vec!["env", &source, interpreter, "-c", text, path], include_str!("shell.sh"))
        }
        _ if POSIX_SHELLS.contains(&name) => {
            (vec![interpreter, "-c", r#"eval "$(cat)""#, path], include_str!("shell.sh"))
        }
        _ => (Vec::new(), include_str!("copy.sh")),
    };
    let words: Vec<String> = lead.into_iter().chain(args.iter().map(String::as_str)).map(quote).collect();
    format!(
        "_sr_check={check} _sr_path={} _sr_interpreter={} _sr_length={}\nset -- {}\n{}{run}",
        quote(path),
        quote(interpreter),
        content.len(),
        words.join(" "),
        include_str!("verify.sh"),
    )
}
