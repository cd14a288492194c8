//! The values of each thing in the configuration, under the names of the configuration file.
//!
//! Each type is taken apart without `..`, so that a new field does not compile until it is described.

use std::fmt;

use serde::Serialize;
use serde_json::Value;
use sshledger_events::{
    Agent, AgentId, Archive, Connection, ConnectionId, Given, Guard, Hold, Login, Person, PersonalAccount, Rule,
    RuleScope, RunAs, Safeguards, SecretId, Sha256, Sink, Sso, StandingApproval, SudoAccess, Webhook, WorkSession,
};
use sshledger_projections::{Configuration, KnownConnection};

use super::Subject;

pub(super) struct Item {
    pub kind: &'static str,
    pub name: String,
    pub id: Option<String>,
    /// The same names in the same order for every item of a kind.
    pub fields: Vec<(String, Field)>,
}

#[derive(PartialEq)]
pub(super) enum Field {
    Value(Value),
    /// Not worth a line when its item is added or removed: a default, or what the item's name says.
    OnlyIfChanged(Value),
    /// All that is told is whether there is one, and whether it is another.
    Secret(Option<SecretId>),
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(Value::Null) | Self::OnlyIfChanged(Value::Null) | Self::Secret(None) => f.write_str("unset"),
            Self::Value(value) | Self::OnlyIfChanged(value) => value.fmt(f),
            Self::Secret(Some(_)) => f.write_str("set"),
        }
    }
}

impl Item {
    fn new(kind: &'static str, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), id: None, fields: Vec::new() }
    }

    fn with_id(self, id: impl ToString) -> Self {
        Self { id: Some(id.to_string()), ..self }
    }

    fn value(self, name: &str, value: impl Serialize) -> Self {
        self.field(name, Field::Value(json(value)))
    }

    fn unless_default<T: Serialize + PartialEq>(self, name: &str, value: T, default: T) -> Self {
        self.field(name, if value == default { Field::OnlyIfChanged(json(value)) } else { Field::Value(json(value)) })
    }

    fn secret(self, name: &str, secret: Option<SecretId>) -> Self {
        self.field(name, Field::Secret(secret))
    }

    fn field(mut self, name: &str, field: Field) -> Self {
        self.fields.push((name.into(), field));
        self
    }

    fn login(self, login: &Login) -> Self {
        let (mut methods, mut password, mut certificates) = (Vec::new(), None, Vec::new());
        for login in login.each() {
            let (method, certificate) = match login {
                Login::Unset | Login::Several { .. } => continue,
                Login::Agent => ("agent", &None),
                Login::Authority => ("ca", &None),
                Login::AgentKey { certificate, fingerprint: _ } => ("agent key", certificate),
                Login::Key { certificate, fingerprint: _, key: _, passphrase: _ } => ("key", certificate),
                Login::Password { password: stored } => {
                    password = Some(*stored);
                    ("password", &None)
                }
            };
            methods.push(method);
            certificates.extend(certificate.as_deref().map(digest));
        }
        let keys: Vec<_> = login.each().iter().filter_map(Login::fingerprint).collect();
        let listed = |text: String| Some(text).filter(|text| !text.is_empty());
        self.value("login", listed(methods.join(", ")))
            .value("key", listed(keys.join(", ")))
            .secret("password", password)
            .value("certificate", listed(certificates.join(", ")))
    }
}

impl Subject {
    /// None if it is not there, or is removed, revoked or closed.
    pub(super) fn item(&self, within: &Configuration) -> Option<Item> {
        Some(match self {
            Self::Connection(id) => connection(within, within.connection(*id)?),
            Self::Rule(id) => rule(within, within.rules.iter().rfind(|rule| rule.id == *id)?),
            Self::Agent(id) => agent(within, &within.agents.get(id).filter(|known| known.revoked_at.is_none())?.agent),
            Self::Setting(name) => Item::new("setting", name.name()).value("", within.settings.value(*name)),
            Self::Script(id) => script(within, &within.scripts.iter().find(|each| each.approval.id == *id)?.approval),
            Self::WorkSession(id) => {
                work_session(within, &within.work_sessions.get(*id).filter(|known| known.closed_at.is_none())?.session)
            }
            Self::Hold(id) => hold(within, within.holds.iter().find(|hold| hold.id == *id)?),
            Self::Person(name) => person(within, &within.people.named(name)?.person),
            Self::Credentials(person, id) => {
                let PersonalAccount { user, login, sudo_password } = within.people.account(person, *id)?;
                Item::new("credentials", format!("of {person} on {}", within.connection_name(*id)))
                    .value("user", user)
                    .login(login)
                    .secret("sudoPassword", *sudo_password)
            }
            Self::Secret(name, place) => {
                let source = &within.secret_at(name, place)?.source;
                Item::new("secret", format!("{name} {}", within.place_in_words(place)))
                    .value("source", source.describe())
                    .secret("value", Some(source.stored()))
            }
            Self::Webhook => {
                let Webhook { url, format } = within.webhook?;
                Item::new("webhook", "").secret("url", Some(url)).value("format", format)
            }
            Self::Sink(id) => sink(&within.sinks.get(id)?.sink),
            Self::Archive(id) => {
                let Archive { id, location, name, credentials } = within.archives.iter().find(|each| each.id == *id)?;
                Item::new("archive", location.to_string())
                    .with_id(id)
                    .value("name", name)
                    .value("location", location)
                    .secret("credentials", *credentials)
            }
            Self::Witness(id) => {
                let witness = within.witnesses.iter().find(|witness| witness.id == *id)?;
                Item::new("witness", &witness.name).value("url", &witness.url).value("key", &witness.key)
            }
            Self::Keys(person) => {
                let keys = within.people.named(person)?.keys.iter();
                let keys: Vec<_> = keys
                    .map(|key| format!("{}{}", if key.passkey.is_some() { "passkey " } else { "" }, key.fingerprint))
                    .collect();
                Item::new("keys", format!("of {person}")).value("", keys)
            }
            Self::Authorities => {
                let keys: Vec<_> = within.authorities.iter().map(|authority| &authority.fingerprint).collect();
                Item::new("SSH authority", "").value("keys", Some(keys).filter(|keys| !keys.is_empty())?)
            }
            Self::Sso => sso(within.sso.as_ref()?),
            Self::MetricsToken => Item::new("metrics token", "").secret("token", Some(within.metrics_token?)),
        })
    }
}

fn connection(within: &Configuration, known: &KnownConnection) -> Item {
    let Connection {
        id: _,
        name,
        host,
        port,
        user,
        login,
        jump,
        proxy_command,
        host_key_alias,
        agent_socket,
        sudo,
        shell,
        plain_exec,
        old_algorithms,
        description,
        tags,
        mode,
        guards: _,
        allow_inline_credentials,
        masking_off,
        mask_patterns,
        personal,
        safeguards: Safeguards { two_approvers, no_self_approval, sudo_totp, signed_approvals },
        witnessed,
    } = &known.connection;
    let (sudo, sudo_password) = match *sudo {
        SudoAccess::None => (None, None),
        SudoAccess::Passwordless => (Some("passwordless"), None),
        SudoAccess::Password { password } => (Some("password"), Some(password)),
    };
    let keys = known
        .trusted
        .iter()
        .map(|key| format!("{}{}", if key.authority { "@cert-authority " } else { "" }, key.fingerprint));
    let item = Item::new("connection", name)
        .field("name", Field::OnlyIfChanged(json(name)))
        .value("user", user)
        .value("host", host)
        .unless_default("port", *port, 22)
        .value("mode", mode)
        .value("jump", jump.map(|id| within.connection_name(id)))
        .value("proxyCommand", proxy_command)
        .value("hostKeyAlias", host_key_alias)
        .login(login)
        .value("agentSocket", agent_socket)
        .value("sudo", sudo)
        .secret("sudoPassword", sudo_password)
        .value("shell", shell)
        .value("description", description)
        .value("tags", tags)
        .value("plainExec", plain_exec)
        .value("oldAlgorithms", old_algorithms)
        .value("allowInlineCredentials", allow_inline_credentials)
        .unless_default("masking", !masking_off, true)
        .value("maskPatterns", mask_patterns)
        .value("personal", personal)
        .value("twoApprovers", two_approvers)
        .value("noSelfApproval", no_self_approval)
        .value("sudoTotp", sudo_totp)
        .value("signedApprovals", signed_approvals)
        .value("witnessed", witnessed)
        .value("hostKeys", keys.collect::<Vec<_>>());
    Guard::ALL.iter().fold(item, |item, guard| {
        item.unless_default(&format!("guards.{guard}"), known.connection.guard_level(*guard), guard.default_level())
    })
}

fn rule(within: &Configuration, Rule { id, effect, pattern, scope }: &Rule) -> Item {
    let RuleScope { connections, tags, agents, cwd, expires_at, env, secrets, input, needs_purpose, only } = scope;
    Item::new("rule", format!("{effect} {pattern}"))
        .with_id(id)
        .value("connections", connection_names(within, connections))
        .value("tags", tags)
        .value("agents", agents.iter().map(|id| within.agent_name(*id)).collect::<Vec<_>>())
        .value("cwd", cwd)
        .value("expiresAt", expires_at)
        .value("env", env)
        .value("secrets", secrets)
        .value("input", input)
        .value("needsPurpose", needs_purpose)
        .unless_default("only", json(only.map(|only| only.to_string())), json(()))
}

fn agent(within: &Configuration, agent: &Agent) -> Item {
    let Agent {
        id: _,
        name,
        owner,
        client,
        token,
        expires_at,
        output_limit,
        tools,
        requires_work_session,
        connections,
        oauth,
    } = agent;
    Item::new("agent", name)
        .field("name", Field::OnlyIfChanged(json(name)))
        .value("owner", owner)
        .value("client", client)
        .secret("token", Some(*token))
        .value("expiresAt", expires_at)
        .value("outputLimit", output_limit)
        .unless_default("tools", tools.as_ref().map_or(json("all"), json), json("all"))
        .value("requiresWorkSession", requires_work_session)
        .unless_default(
            "connections",
            connections.as_ref().map_or(json("all"), |ids| json(connection_names(within, ids))),
            json("all"),
        )
        .value("oauthRedirect", oauth.as_ref().map(|client| &client.redirect_uri))
}

fn script(within: &Configuration, approval: &StandingApproval) -> Item {
    let StandingApproval { id, connection, target: _, run_as, interpreter, path, args, sha256, expires_at, from_call } =
        approval;
    Item::new("standing approval", path)
        .with_id(id)
        .value("connection", within.connection_name(*connection))
        .unless_default("runAs", run_as, &RunAs::default())
        .value("interpreter", interpreter)
        .value("args", args)
        .value("sha256", sha256)
        .value("expiresAt", expires_at)
        .value("fromCall", from_call)
}

fn work_session(within: &Configuration, session: &WorkSession) -> Item {
    let WorkSession { id, description, from_call, agent, connections, scopes, sudo, expires_at } = session;
    Item::new("work session", description)
        .with_id(id)
        .value("agent", agent.map(|id: AgentId| within.agent_name(id)))
        .value("connections", connection_names(within, connections))
        .value("scopes", scopes)
        .value("sudo", sudo)
        .value("expiresAt", expires_at)
        .value("fromCall", from_call)
}

fn hold(within: &Configuration, Hold { id, by: _, reason, call, connection, since, until }: &Hold) -> Item {
    Item::new("hold", reason)
        .with_id(id)
        .value("call", call)
        .value("connection", connection.map(|id| within.connection_name(id)))
        .value("since", since)
        .value("until", until)
}

fn person(within: &Configuration, person: &Person) -> Item {
    let Person { id: _, name, role, given, password, totp, disabled, provider, may_waive_work_session } = person;
    let Given { all, connections, tags } = given;
    Item::new("user", name)
        .value("role", role)
        .value("allConnections", all)
        .value("connections", connection_names(within, connections))
        .value("tags", tags)
        .secret("password", *password)
        .secret("totp", *totp)
        .value("disabled", disabled)
        .value("account", provider.as_ref().map(|at| at.account.to_string()))
        .value("suspended", person.suspension())
        .value("mayWaiveWorkSession", may_waive_work_session)
}

fn sso(Sso { issuer, client_id, client_secret, groups_claim, scopes, groups, authorities }: &Sso) -> Item {
    Item::new("single sign-on", "")
        .value("issuer", issuer)
        .value("clientId", client_id)
        .secret("clientSecret", *client_secret)
        .value("groupsClaim", groups_claim)
        .value("scopes", scopes)
        .value("groups", groups.iter().map(ToString::to_string).collect::<Vec<_>>())
        .value("authorities", authorities.as_deref().map(digest))
}

fn sink(sink: &Sink) -> Item {
    let Sink {
        id: _,
        name,
        kind,
        address,
        format,
        output,
        first: _,
        token,
        token_header,
        authorities,
        certificate,
        key,
        index,
    } = sink;
    Item::new("sink", name)
        .value("kind", kind)
        .value("address", address)
        .value("format", format)
        .value("output", output)
        .secret("token", *token)
        .value("tokenHeader", token_header)
        .value("authorities", authorities.as_deref().map(digest))
        .value("certificate", certificate.as_deref().map(digest))
        .secret("key", *key)
        .value("index", index)
}

fn connection_names(within: &Configuration, ids: &[ConnectionId]) -> Vec<String> {
    ids.iter().map(|id| within.connection_name(*id)).collect()
}

/// Stands for a certificate, which is too long to show.
fn digest(text: &str) -> String {
    let mut hasher = Sha256::default();
    hasher.update(text.as_bytes());
    format!("sha256 {}", hex::encode(&hasher.finish()[..8]))
}

pub(super) fn json(value: impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}
