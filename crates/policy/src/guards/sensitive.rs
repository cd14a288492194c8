//! Paths that hold accounts, keys or secrets.

use crate::{
    path::{can_name, is_within},
    shell::word::{GLOB, show},
    survey::Survey,
};

/// Files and directories below any `etc`, which as a rule only root can read.
#[rustfmt::skip]
const IN_ETC: &[&str] = &[
    "shadow", "shadow-", "gshadow", "gshadow-", "passwd", "passwd-", "master.passwd", "spwd.db", "sudoers", "sudoers.d/",
    "security/opasswd", "ssh/ssh_host_rsa_key", "ssh/ssh_host_ecdsa_key", "ssh/ssh_host_ed25519_key", "dropbear/",
    "ssl/private/", "pki/tls/private/", "letsencrypt/accounts/", "mysql/debian.cnf", "krb5.keytab", "ipsec.secrets",
    "wireguard/", "ppp/chap-secrets", "ppp/pap-secrets", "NetworkManager/system-connections/", "postfix/sasl_passwd",
    "kubernetes/admin.conf", "kubernetes/super-admin.conf", "rancher/k3s/k3s.yaml", "rancher/rke2/rke2.yaml",
    "apt/auth.conf", "apt/auth.conf.d/", "credstore/",
];
/// Where programs keep credentials, wherever the first component stands. A final slash marks a directory.
#[rustfmt::skip]
const STORES: &[&str] = &[
    ".ssh/", ".gnupg/", ".aws/", ".azure/", ".oci/", ".kube/", ".password-store/", ".docker/config.json", ".dockercfg",
    ".pgpass", ".pg_service.conf", ".my.cnf", ".mylogin.cnf", ".netrc", ".git-credentials", ".npmrc", ".pypirc",
    ".vault-token", ".s3cfg", ".boto", ".htpasswd", ".smbcredentials", ".msmtprc", ".fetchmailrc", ".erlang.cookie",
    ".google_authenticator", ".terraformrc", ".terraform.d/credentials.tfrc.json", ".gem/credentials",
    ".cargo/credentials", ".cargo/credentials.toml", ".m2/settings.xml", ".gradle/gradle.properties",
    ".composer/auth.json", ".config/composer/auth.json", ".config/containers/auth.json", ".config/git/credentials",
    ".config/gcloud/", ".config/gh/", ".config/glab-cli/", ".config/rclone/", ".config/sops/", ".config/doctl/",
    ".config/hcloud/", ".config/helm/", ".local/share/keyrings/", ".local/share/sshledger/", ".bash_history",
    ".zsh_history", ".mysql_history", ".psql_history", ".rediscli_history", "run/secrets/", "run/credentials/",
    "var/lib/sshledger/", "var/backups/shadow.bak", "var/backups/gshadow.bak",
];
const KEY_NAMES: &[&str] = &["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
const SECRET_EXTENSIONS: &[&str] =
    &["key", "p12", "pfx", "ppk", "jks", "keystore", "keytab", "kdbx", "tfstate", "kubeconfig"];
const PUBLIC_PEM: &[&str] = &["cert", "chain", "crt", "pub", "bundle", "dhparam", "ca.", "ca-"];
const ENV_TEMPLATES: &[&str] = &["example", "sample", "template", "dist"];

pub fn find(survey: &Survey) -> impl Iterator<Item = String> {
    // `du -sh /*` passes `/root` and shows only its size.
    let in_runs = survey.runs.iter().flat_map(|run| {
        let paths = run.paths.iter().filter(|path| run.name() != "du" || !path.ends_with(GLOB));
        paths.chain(run.dirs.first())
    });
    let paths = in_runs.chain(&survey.reads).chain(&survey.writes);
    paths.filter(|path| is_sensitive(path, &survey.home)).map(|path| show(path))
}

/// For a glob: whether it reaches a guarded place, or spells enough of a guarded name to be aimed at it.
pub fn is_sensitive(path: &str, home: &str) -> bool {
    let components = super::components(path);
    let is_roots = components.first().is_some_and(|top| can_name(top, "root")) && !is_within(home, "/root");
    is_roots
        || tails(&components).any(|tail| reach(tail, true) == Some(Reach::Inside))
        || (!path.starts_with("/etc/ssl/certs/") && components.last().is_some_and(|name| is_secret_file(name)))
}

/// Whether a search through this directory would come to a guarded place by its well-known way.
pub fn leads_to_secrets(dir: &str, as_root: bool) -> bool {
    let components = super::components(dir);
    // A project may have a `var` or a `run` of its own.
    let counts = |tail: &&[&str]| tail.len() == components.len() || !matches!(tail.first(), Some(&"var" | &"run"));
    tails(&components).filter(counts).any(|tail| reach(tail, as_root).is_some())
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Reach {
    Above,
    Inside,
}

/// The path from each of its components on. Below the top, a bare wildcard is aimed at no guarded name.
fn tails<'a>(components: &'a [&'a str]) -> impl Iterator<Item = &'a [&'a str]> {
    let starts = components.iter().enumerate().filter(|(at, name)| *at == 0 || !name.starts_with(GLOB));
    starts.filter_map(|(at, _)| components.get(at..))
}

fn reach(tail: &[&str], with_etc: bool) -> Option<Reach> {
    let (first, rest) = tail.split_first()?;
    let in_etc = if with_etc && can_name(first, "etc") { IN_ETC } else { &[] };
    if !in_etc.is_empty() && rest.first().is_some_and(|name| name.starts_with("sudoers")) {
        return Some(Reach::Inside);
    }
    let in_etc = in_etc.iter().filter_map(|place| reach_of(rest, place));
    // Nearly every component is ruled out by its first byte.
    let stores =
        STORES.iter().filter(|place| place.as_bytes().first() == first.as_bytes().first() || !first.is_ascii());
    in_etc.chain(stores.filter_map(|place| reach_of(tail, place))).max()
}

fn reach_of(components: &[&str], place: &str) -> Option<Reach> {
    let mut components = components.iter();
    for name in place.split_terminator('/') {
        match components.next() {
            Some(component) if can_name(component, name) => {}
            Some(_) => return None,
            None => return Some(Reach::Above),
        }
    }
    (place.ends_with('/') || components.next().is_none()).then_some(Reach::Inside)
}

fn is_secret_file(name: &str) -> bool {
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    if extension == "pub" || ENV_TEMPLATES.contains(&extension) || name.contains(char::is_whitespace) {
        return false;
    }
    let is_env = extension == "env" || name.starts_with(".env.") || name == ".envrc" || can_name(name, ".env");
    let is_key = KEY_NAMES.iter().any(|key| name.starts_with(key) || (!name.starts_with(GLOB) && can_name(name, key)))
        || (name.starts_with("ssh_host_") && name.ends_with("_key"))
        || (!stem.is_empty() && SECRET_EXTENSIONS.contains(&extension))
        || (extension == "pem" && (stem.ends_with("key") || !PUBLIC_PEM.iter().any(|public| name.contains(public))));
    is_env || is_key
}
