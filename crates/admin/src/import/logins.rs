//! The keys that ssh would offer to a host of a client config.

use std::path::PathBuf;

use sshledger_ledger::hosts::KeyError;

use super::{
    Identities,
    identity::{Unusable, certificate_of, in_agent},
    openssh::Resolved,
};
use crate::operator::{ImportedHost, LoginChange, MOST_LOGINS};

/// Each `IdentityFile` in order, and then the SSH agent's other keys unless `IdentitiesOnly` rules them out.
pub fn choose(host: &mut ImportedHost, alias: &str, resolved: &Resolved, identities: &mut Identities) {
    if resolved.get("pubkeyauthentication") == Some("false") {
        return;
    }
    let (files, named_certificates) = (resolved.files("identityfile", alias), resolved.files("certificatefile", alias));
    let agent = agent_of(resolved, alias);
    let (mut logins, mut fingerprints, mut certificates) = (Vec::new(), Vec::new(), Vec::new());
    for file in &files {
        // One place is left for the agent, and one for a password.
        if logins.len() + 2 == MOST_LOGINS {
            host.notes.push(format!("it uses only its first {} keys", logins.len()));
            break;
        }
        let (login, fingerprint) = match identities.open(file, None) {
            Ok(opened) => opened,
            Err(why) => {
                let is_public = matches!(why, Unusable::Key(_, KeyError::PublicKey));
                // A public key can mean nothing but an agent's key, and the gateway may have an agent where we do not.
                let held = if agent.is_some() || is_public { in_agent(file) } else { None };
                if !(is_public && held.is_some()) && (files.len() == 1 || file.exists()) {
                    host.notes.push(why.to_string());
                }
                let Some(held) = held else { continue };
                held
            }
        };
        if !fingerprints.contains(&fingerprint) {
            certificates.extend(certificate_of(file, &fingerprint, &named_certificates));
            fingerprints.push(fingerprint);
            logins.push(login);
        }
    }
    if certificates.is_empty() && !named_certificates.is_empty() {
        host.notes.push("no CertificateFile holds a certificate for one of its keys".into());
    }
    if agent.is_some() && resolved.get("identitiesonly") != Some("yes") {
        logins.push(LoginChange::Agent);
    }
    if logins.iter().any(|login| !matches!(login, LoginChange::Key { .. })) {
        host.agent_socket = agent.flatten().map(|socket| socket.display().to_string());
        if host.agent_socket.is_none() {
            host.notes.push("it can log in through the SSH agent at the gateway's SSH_AUTH_SOCK".into());
        }
    }
    host.certificate = (!certificates.is_empty()).then(|| certificates.join("\n"));
    host.login = (!logins.is_empty()).then_some(LoginChange::Several(logins));
}

/// None if ssh would use no agent, and otherwise the socket, unless that is `SSH_AUTH_SOCK`.
fn agent_of(resolved: &Resolved, alias: &str) -> Option<Option<PathBuf>> {
    let variable = |name: &str| std::env::var_os(name).filter(|socket| !socket.is_empty());
    let socket = match resolved.get("identityagent") {
        None => return variable("SSH_AUTH_SOCK").map(|_| None),
        Some("none") => return None,
        Some("SSH_AUTH_SOCK" | "$SSH_AUTH_SOCK") => return Some(None),
        Some(path) => match path.strip_prefix('$').filter(|name| !name.starts_with('{')) {
            Some(name) => variable(name)?.into(),
            None => resolved.files("identityagent", alias).pop()?,
        },
    };
    std::path::absolute(socket).ok().map(Some)
}
