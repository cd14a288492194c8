//! Bringing a restored log in line with a secret store that is new, or older than the log.

use std::sync::Arc;

use sshledger_events::{
    Actor, AuthoritiesSet, Body, CallId, ConnectionSet, CredentialsSet, JobClosed, JobEnded, JobState, KeysRehashed,
    Labels, Login, Person, PersonSet, Reader, SecretId, SecretRemoved, Setting, SettingChanged, SettingValue,
    SudoAccess, Time, WebhookSet,
};
use sshledger_replay::JobOutline;

use crate::{opening::Opening, secrets::SecretStore};

const KEYS_PER_EVENT: usize = 10_000;

impl Opening {
    /// Without the values that a job was given, its further output cannot be masked, so it is not fetched.
    pub fn abandon_jobs(&mut self, reader: &Reader, secrets: &SecretStore) -> Vec<CallId> {
        let running = self.state.jobs.open().filter(|job| !job.state.has_ended());
        let can_follow = |outline: JobOutline| {
            outline.read(reader).is_ok_and(|timeline| timeline.env().is_none_or(|env| secrets.has(env)))
        };
        let lost = running.filter(|job| !JobOutline::of(&self.state, job).is_some_and(can_follow));
        let lost: Vec<CallId> = lost.map(|job| job.id).collect();
        let ended = Body::JobEnded(JobEnded { state: JobState::Lost, exit_code: None, seconds_ago: 0 });
        let steps =
            [(ended, JobState::Lost.outcome(), false), (Body::JobClosed(JobClosed { abandoned: true }), None, true)];
        for id in &lost {
            for (body, outcome, last) in &steps {
                if let Some(job) = self.state.jobs.get(*id) {
                    self.record(Labels { outcome: *outcome, last: *last, ..job.next_labels() }, body);
                }
            }
        }
        lost
    }

    /// Headers have idempotency keys under a keyed hash, which another store would not recognise. Gives how many keys
    /// may be forgotten, since their requests are gone. `same_store` says that this one is known to be the log's.
    pub fn rehash_keys(&mut self, reader: &Reader, secrets: &SecretStore, same_store: bool, by: &Actor) -> u64 {
        let (mut keys, mut unreadable, now) = (Vec::new(), 0, Time::now());
        let mut calls: Vec<CallId> = self.state.idempotency.calls(now).collect();
        calls.sort_unstable();
        calls.dedup();
        for call in calls.into_iter().filter_map(|id| self.state.history.get(id)) {
            let Some(Ok((_, Body::Requested(request)))) =
                self.state.history.steps(&call).first().map(|seq| reader.event(*seq))
            else {
                unreadable += 1;
                continue;
            };
            let is_unknown = |key: &u64| self.state.idempotency.first_call(call.agent, *key, now).is_none();
            keys.extend(secrets.key_tag(&request).filter(is_unknown).map(|key| (call.id, key)));
        }
        for keys in keys.chunks(KEYS_PER_EVENT) {
            self.record(Labels::default(), &Body::KeysRehashed(KeysRehashed { by: by.clone(), keys: keys.into() }));
        }
        if same_store { 0 } else { unreadable }
    }

    /// Records that the secrets which the store lacks are gone, and gives the commands that replace them.
    pub fn drop_missing_secrets(&mut self, secrets: &SecretStore, by: &Actor) -> Vec<String> {
        let (configuration, mut to_do) = (Arc::clone(&self.state.configuration), Vec::new());
        let lacks = |ids: &[Option<SecretId>]| ids.iter().flatten().any(|id| !secrets.has(*id));
        for known in configuration.connections() {
            let (mut connection, name) = (known.connection.clone(), &known.connection.name);
            if lacks(&connection.login.secrets()) {
                let options = connection.login.each().iter().map(|login| match login {
                    Login::Key { .. } => "--key FILE",
                    Login::AgentKey { .. } => "--agent-key FILE",
                    Login::Agent => "--agent-auth",
                    Login::Authority => "--ca",
                    _ => "--password-stdin",
                });
                let option = options.collect::<Vec<_>>().join(" ");
                connection.login = Login::Unset;
                to_do.push(format!("sshledger connection edit {name} {option}"));
            }
            if matches!(connection.sudo, SudoAccess::Password { password } if !secrets.has(password)) {
                connection.sudo = SudoAccess::None;
                to_do.push(format!("sshledger connection sudo-password {name}"));
            }
            let labels = Labels { connection: Some(connection.id), ..Labels::default() };
            for person in configuration.people.all().iter().map(|known| &known.person.name) {
                let account = configuration.people.account(person, connection.id);
                if account.is_some_and(|own| lacks(&own.login.secrets()) || lacks(&[own.sudo_password])) {
                    let removed = CredentialsSet { by: by.clone(), person: person.clone(), account: None };
                    self.record(labels, &Body::CredentialsSet(removed));
                    to_do.push(format!("{person} stores their own credentials for {name} again"));
                }
            }
            if connection != known.connection {
                self.record(labels, &Body::ConnectionSet(ConnectionSet { by: by.clone(), connection }));
            }
        }
        let agents = configuration.agents.values().filter(|known| known.revoked_at.is_none());
        let agents = agents.filter(|known| {
            !secrets.has(known.agent.token) && (known.agent.oauth.is_none() || known.is_active(Time::now()))
        });
        to_do.extend(agents.map(|known| match known.agent.oauth {
            Some(_) => format!("{} connects the agent {} again", known.agent.owner, known.agent.name),
            None => format!("sshledger agent rotate {}", known.agent.name),
        }));
        for person in configuration.people.all().iter().map(|known| &known.person) {
            // Both go, so that a password is never left without its second factor.
            if lacks(&[person.password, person.totp]) {
                to_do.extend(
                    (!person.disabled && person.provider.is_none())
                        .then(|| format!("sshledger user link {}", person.name)),
                );
                let person = Person { password: None, totp: None, ..person.clone() };
                self.record(Labels::default(), &Body::PersonSet(PersonSet { by: by.clone(), person }));
            }
        }
        let is_locked_out = self.state.configuration.people.admins().all(|admin| admin.password.is_none());
        if is_locked_out && configuration.settings.is_on(Setting::RequireSignIn) {
            let (name, value) = (Setting::RequireSignIn, SettingValue::Switch(false));
            self.record(Labels::default(), &Body::SettingChanged(SettingChanged { by: by.clone(), name, value }));
            to_do.push(format!("sshledger settings set {name} true"));
        }
        if configuration.authorities.iter().any(|authority| !secrets.has(authority.private_key)) {
            let mut authorities = configuration.authorities.clone();
            authorities.retain(|authority| secrets.has(authority.private_key));
            self.record(Labels::default(), &Body::AuthoritiesSet(AuthoritiesSet { by: by.clone(), authorities }));
            to_do.push("sshledger ca, and give the hosts the line that it prints".into());
        }
        to_do.extend(
            configuration
                .sso
                .iter()
                .filter(|sso| lacks(&[sso.client_secret]))
                .map(|sso| format!("sshledger sso set {} --client-secret-stdin", sso.issuer)),
        );
        if configuration.webhook.is_some_and(|webhook| !secrets.has(webhook.url)) {
            self.record(Labels::default(), &Body::WebhookSet(WebhookSet { by: by.clone(), webhook: None }));
            to_do.push("sshledger webhook set".into());
        }
        for secret in configuration.named_secrets.iter().filter(|secret| !secrets.has(secret.source.stored())) {
            let (name, place) = (secret.name.clone(), secret.place.clone());
            to_do.push(format!("sshledger secret set {name}, {}", configuration.place_in_words(&place)));
            self.record(Labels::default(), &Body::SecretRemoved(SecretRemoved { by: by.clone(), name, place }));
        }
        let archives = configuration.archives.iter().filter(|archive| lacks(&[archive.credentials]));
        to_do.extend(archives.map(|archive| format!("sshledger archive credentials {}", archive.id)));
        let sinks = configuration.sinks.values().map(|known| &known.sink).filter(|sink| lacks(&[sink.token, sink.key]));
        to_do.extend(sinks.map(|sink| format!("sshledger sink resume {}, with its token or key", sink.name)));
        to_do.extend(lacks(&[configuration.metrics_token]).then(|| "sshledger metrics token".into()));
        to_do
    }
}
