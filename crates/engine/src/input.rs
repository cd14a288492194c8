//! Taking secrets out of a request before it is judged, so that the judge, the approver and the log see the same text.

use sshledger_events::AgentId;
use sshledger_masking::{REDACTED, Reading, first_credential, masks_in};

use crate::{CallError, Engine, Submission, stored_passwords::take_out_stored_passwords};

impl Engine {
    pub(crate) fn take_out_secrets(&self, agent: AgentId, submission: &mut Submission) -> Result<(), CallError> {
        take_out_stored_passwords(&self.ledger, agent, submission);
        if holds_a_mask(submission) {
            submission.error.get_or_insert(CallError::MaskInRequest);
        }
        let Submission { action, context, payload, error, .. } = submission;
        let configuration = self.ledger.configuration();
        // What names no secret may be the value of one.
        for name in action.command_mut().into_iter().flat_map(|command| command.secrets.values_mut()) {
            if configuration.named_secrets.iter().all(|secret| secret.name != *name) {
                *name = REDACTED.into();
            }
        }

        let is_script = action.script().is_some();
        let Some(input) = action.input_or_script_mut() else { return Ok(()) };
        let connection = context.connection.as_ref().and_then(|name| configuration.usable_named(agent, name));
        let connection = connection.map(|known| &known.connection);
        let allows_inline = connection.is_some_and(|connection| connection.allow_inline_credentials);
        // The judge refuses such a script, which is then masked with the rest of its request.
        if is_script && !allows_inline && first_credential(input, Reading::Command).is_some() {
            return Ok(());
        }
        // No value of `env` is masked here, since an agent could hide any text from the approver that way.
        let masker = self.masking.with_known(connection, Vec::new())?;
        let masked = String::from_utf8_lossy(&masker.input(input.as_bytes())).into_owned();
        if !allows_inline && masker.text(&masked) != masked {
            error.get_or_insert(CallError::SecretInInput);
        }
        if masked != *input {
            payload.input = Some(std::mem::replace(input, masked).into());
        }
        Ok(())
    }

    /// For a request that will not run, so that no approver needs to see it.
    pub(crate) fn mask_whole_input(&self, input: &mut String) {
        *input = self.masking.with_known(None, Vec::new()).map(|masker| masker.text(input)).unwrap_or_default();
    }
}

/// The host would get the mask, and not the secret that the agent means by it.
fn holds_a_mask(Submission { action, payload, .. }: &Submission) -> bool {
    let command = action.command().filter(|_| action.job().is_none()).map(|command| command.text.as_str());
    let script = action.script().map(|script| script.content.as_str());
    let values = payload.env.values().map(|value| value.expose());
    [command, action.input(), script]
        .into_iter()
        .flatten()
        .chain(values)
        .any(|text| masks_in(text.as_bytes()).next().is_some())
}
