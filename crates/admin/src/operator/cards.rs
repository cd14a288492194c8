//! What a person is shown of each call that waits for them.

use serde::{Deserialize, Serialize};
use sshledger_engine::Payload;
use sshledger_events::{Action, CallId, Decided, Digest, FileOperation, Ground, RunAs, Schedule, Time, Tool, explain};
use sshledger_identity::Permission;
use sshledger_policy as policy;
use sshledger_projections::Call;
use sshledger_replay::Timeline;

use super::{
    Demands, Operator, OperatorError, PendingGroup, PendingPlan, PendingScript, ProposedRule,
    groups::unsettled_groups,
    outlook::{Outlook, run_of},
};

/// Everything that affects the run.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingCall {
    pub call_id: CallId,
    pub tool: Tool,
    pub agent: String,
    pub connection: String,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub command: String,
    /// What it does, where its command does not tell.
    #[serde(default)]
    pub meaning: Option<String>,
    /// Its input has not ended, and an approval covers whatever follows.
    #[serde(default)]
    pub input_is_streamed: bool,
    /// The one that it opens, or types in.
    #[serde(default)]
    pub terminal: Option<CallId>,
    /// What that shows at its cursor.
    #[serde(default)]
    pub prompt: Option<String>,
    /// What approving its run would also allow.
    #[serde(default)]
    pub run: Option<String>,
    pub sudo: bool,
    /// It is the command's own text that says as whom.
    #[serde(default)]
    pub sudo_as_written: bool,
    #[serde(flatten)]
    pub run_as: RunAs,
    /// It asks for a work session in which some commands run through sudo without approval.
    #[serde(default)]
    pub grants_sudo: bool,
    /// Standard input.
    pub data: Option<String>,
    pub script: Option<PendingScript>,
    #[serde(flatten)]
    pub schedule: Schedule,
    /// With one, the fields that speak of a host are those of its first.
    pub group: Option<PendingGroup>,
    /// With one, they are those of its first waiting step.
    pub plan: Option<PendingPlan>,
    pub cwd: Option<String>,
    pub env: Vec<Variable>,
    /// The named secrets that it would be given, each as `VARIABLE=name`.
    pub secrets: Vec<String>,
    /// The agent would see the secrets in the result.
    pub unmasked: bool,
    pub timeout_sec: Option<u64>,
    pub resolved_path: Option<String>,
    /// What a write, an edit or a revert would change.
    pub diff: Option<String>,
    /// The diff leaves out a part of the change.
    #[serde(default)]
    pub diff_is_cut: bool,
    /// Why it is sure to fail, as things were when it was asked for.
    pub will_fail: Option<String>,
    pub in_place: bool,
    #[serde(default)]
    pub create_dirs: bool,
    /// The call that it reverts.
    pub reverts: Option<CallId>,
    /// What an upload must have.
    pub bytes: Option<u64>,
    pub sha256: Option<Digest>,
    pub reason: Option<String>,
    pub session_label: Option<String>,
    pub allow_destructive: bool,
    pub why: String,
    pub grounds: Vec<Ground>,
    /// Why it would not start if it were approved now.
    pub obstacle: Option<String>,
    /// What approving with a rule would add.
    pub proposed_rules: Vec<ProposedRule>,
    /// Stands for all that an approval covers. An approval that gives it is refused once any of that has changed.
    pub shown: Digest,
    /// The log's first origin and the request's keyed digest, for a signature.
    pub origin: String,
    pub request: Digest,
    #[serde(flatten)]
    pub demands: Demands,
    pub agent_waiting: bool,
    pub requested_at: Time,
    pub expires_at: Time,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    /// Shown only where it changes what runs.
    pub value: Option<String>,
}

impl PendingCall {
    /// Whom it acts as, if it uses sudo.
    pub fn sudo_account(&self) -> Option<String> {
        self.sudo.then(|| if self.sudo_as_written { "its text says".into() } else { self.run_as.account() })
    }

    /// What an approval of an upload covers.
    pub fn upload_content(&self) -> Option<String> {
        (self.tool == Tool::Upload).then(|| match (self.bytes, self.sha256) {
            (Some(bytes), Some(_)) => format!("{bytes} bytes, with the SHA-256 below"),
            (None, Some(_)) => "of a size that is not given, with the SHA-256 below".into(),
            (Some(bytes), None) => format!("ANY content of {bytes} bytes is approved: no checksum was given"),
            (None, None) => "ANY content is approved: neither size nor checksum was given".into(),
        })
    }
}

impl Operator {
    /// Oldest first.
    pub async fn pending(&self) -> Result<Vec<PendingCall>, OperatorError> {
        self.cards(|_| true).await
    }

    async fn cards(&self, is_wanted: impl Fn(&Call) -> bool) -> Result<Vec<PendingCall>, OperatorError> {
        let visibility = self.visibility();
        let waiting: Vec<Call> = {
            let guard = self.gateway.ledger.lock();
            let open: Vec<Call> = guard.state().open_calls().collect();
            let unsettled = unsettled_groups(guard.state(), &open);
            open.into_iter()
                .filter(|call| call.is_pending() && call.parent.is_none_or(|id| !unsettled.contains(&id)))
                .collect()
        };
        let mut pending = Vec::new();
        for call in waiting.into_iter().filter(|call| visibility.sees(call) && is_wanted(call)) {
            pending.extend(self.card(&call).await?);
        }
        self.merge_groups(pending).await
    }

    /// By itself, even if it is a member of a group.
    pub async fn pending_call(&self, id: CallId) -> Result<Option<PendingCall>, OperatorError> {
        if self.gateway.ledger.lock().open_call(id).is_some_and(|call| call.tool.has_members()) {
            return Ok(self.cards(|call| call.parent == Some(id)).await?.pop());
        }
        let visibility = self.visibility();
        let call = self.gateway.ledger.lock().open_call(id).filter(|call| call.is_pending() && visibility.sees(call));
        let Some(call) = call else { return Ok(None) };
        Ok(self.card(&call).await?.map(|(_, card)| card))
    }

    /// With its group.
    async fn card(&self, call: &Call) -> Result<Option<(Option<CallId>, PendingCall)>, OperatorError> {
        let Some(timeline) = self.gateway.ledger.timeline(call.id).await? else { return Ok(None) };
        // It may have expired, or have just left the queue.
        let waits = super::approvals::is_in_time(&timeline) && self.gateway.ledger.lock().open_call(call.id).is_some();
        let Some(mut card) = self.describe(call, &timeline).filter(|_| waits) else { return Ok(None) };
        if let Some(script) = timeline.request.action.script() {
            card.script = Some(self.review_script(call, script).await?);
        }
        Ok(Some((timeline.request.group(), card)))
    }

    /// Also for a step of a plan that does not wait.
    pub(super) fn describe(&self, call: &Call, timeline: &Timeline) -> Option<PendingCall> {
        let (configuration, request) = (self.configuration(), &timeline.request);
        let Decided { decision, target, queued, file } = timeline.decided()?.clone();
        let live = self.gateway.ledger.lock().live(call.id);
        let command = request.action.command();
        // If the values are gone the call cannot run, and the person can still deny it.
        let Payload { env: values, diff, warning, .. } =
            Payload::load_to_show(&self.gateway.ledger.secrets, queued.as_ref().and_then(|queued| queued.env))
                .unwrap_or_default();
        let is_ansibles =
            request.context.ssh.is_some() && command.is_some_and(|it| policy::ansible::is_command(&it.text));
        let operation = request.action.file().map(|file| &file.operation);
        let variable = |name: &String| {
            let mut texts = command.map(|command| command.text.as_str()).into_iter().chain(request.action.input());
            let shown = texts.any(|text| policy::env_changes_what_runs(text, name));
            Variable {
                name: name.clone(),
                value: values.get(name).filter(|_| shown).map(|value| value.expose().to_owned()),
            }
        };
        let Outlook { decision: present, obstacle, rules, demands, digest } =
            Outlook::of(&configuration, call, timeline);
        let decision = present.unwrap_or(decision);
        // It shows the file as it is, which a member could otherwise read by asking to write it.
        let may_see_files = self.may(Permission::Decide) || self.may(Permission::Audit);
        let [diff, warning] =
            [diff, warning].map(|text| text.filter(|text| may_see_files && !text.expose().is_empty()));
        Some(PendingCall {
            call_id: call.id,
            tool: call.tool,
            agent: configuration.agent_name(call.agent),
            connection: configuration.connection_name(call.connection?),
            host: target.host,
            port: target.port,
            user: target.user,
            command: request.action.summary(),
            meaning: request.action.meaning().or_else(|| is_ansibles.then(|| "Ansible prepares or ends a task".into())),
            input_is_streamed: request.action.exec().is_some_and(|exec| exec.streamed_input.is_some()),
            terminal: request.action.is_on_a_terminal().then(|| request.action.parent().unwrap_or(call.id)),
            prompt: if let Action::TerminalSend(send) = &request.action { Some(send.prompt.clone()) } else { None },
            run: run_of(call, timeline)
                .map(|(only, directory)| directory.map_or(only.to_string(), |it| format!("{only}, in {it} and below"))),
            sudo: request.uses_sudo(),
            sudo_as_written: request.uses_sudo()
                && command.is_some_and(|command| !command.sudo && policy::strip_sudo(&command.text).is_none()),
            run_as: request.action.run_as().cloned().unwrap_or_default(),
            grants_sudo: matches!(&request.action, Action::WorkSessionCreate(wanted) if !wanted.sudo.is_empty()),
            data: request.action.input().map(str::to_owned),
            script: None,
            schedule: request.action.schedule().cloned().unwrap_or_default(),
            group: None,
            plan: None,
            cwd: command.and_then(|command| command.cwd.clone()),
            env: command.iter().flat_map(|command| &command.env).map(variable).collect(),
            secrets: command.map(|command| command.secret_uses()).unwrap_or_default(),
            unmasked: request.context.unmasked,
            timeout_sec: if let Action::Exec(exec) = &request.action { exec.timeout_sec } else { None },
            resolved_path: file.map(|facts| facts.resolved),
            diff_is_cut: diff.as_ref().is_some_and(|diff| sshledger_engine::is_cut(diff.expose())),
            diff: diff.map(|diff| diff.expose().to_owned()),
            will_fail: warning.map(|warning| warning.expose().to_owned()),
            in_place: request.action.file().is_some_and(|file| file.is_in_place()),
            create_dirs: request.action.file().is_some_and(|file| file.creates_directories()),
            reverts: request.action.file().and_then(|file| file.reverted()),
            bytes: if let Some(FileOperation::Upload { bytes, .. }) = operation { *bytes } else { None },
            sha256: if let Some(FileOperation::Upload { sha256, .. }) = operation { *sha256 } else { None },
            reason: timeline.reason().cloned(),
            session_label: request.context.session_label.clone(),
            allow_destructive: request.context.allow_destructive,
            why: explain(&decision),
            grounds: decision.grounds,
            obstacle,
            proposed_rules: rules,
            shown: digest,
            origin: self.gateway.ledger.first_origin().ok()?,
            request: request.digest?,
            demands,
            agent_waiting: live.is_some_and(|live| live.listeners.get() > 0),
            requested_at: call.requested_at,
            expires_at: queued.map_or(call.updated_at, |queued| queued.expires_at),
        })
    }
}
