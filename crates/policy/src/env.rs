//! What the name of a variable says about its value.

use super::{
    Command,
    shell::word::{self, is_name_char},
    survey::{Run, Survey},
    wrappers,
};

#[rustfmt::skip]
const STEERING: &[&str] = &[
    "PATH", "HOME", "CDPATH", "IFS", "ENV", "SHELL", "SHELLOPTS", "BASHOPTS", "BASH_ENV", "PS4", "PROMPT_COMMAND",
    "GLOBIGNORE", "ZDOTDIR", "GCONV_PATH", "GLIBC_TUNABLES", "LOCPATH", "EDITOR", "VISUAL", "BROWSER", "LESSOPEN",
    "LESSCLOSE", "PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONWARNINGS", "PERL5LIB", "PERL5OPT", "PERL5DB",
    "PERLLIB", "RUBYLIB", "RUBYOPT", "NODE_OPTIONS", "NODE_PATH", "CLASSPATH", "JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS",
    "JDK_JAVA_OPTIONS", "PHPRC", "LUA_INIT", "MAKEFLAGS", "MAKEFILES", "CC", "CXX", "TAR_OPTIONS", "RSYNC_RSH",
    "GIT_SSH", "GIT_SSH_COMMAND", "GIT_EXEC_PATH", "GIT_EXTERNAL_DIFF", "GIT_PROXY_COMMAND", "GIT_DIR",
    "OPENSSL_CONF", "XDG_CONFIG_HOME", "KUBECONFIG", "DOCKER_HOST", "DOCKER_CONFIG", "RIPGREP_CONFIG_PATH",
];
const STEERING_STARTS: &[&str] = &["LD_", "DYLD_", "BASH_FUNC_", "GIT_CONFIG"];
const STEERING_ENDS: &[&str] = &["PAGER", "_EDITOR", "_ASKPASS"];

const SECRET_STEMS: &[&str] = &["PASSWORD", "PASSWD", "PASSPHRASE", "SECRET", "TOKEN", "CREDENTIAL", "APIKEY"];
const SECRET_WORDS: &[&str] =
    &["PASS", "PW", "PWD", "KEY", "AUTH", "AUTHORIZATION", "BEARER", "JWT", "PAT", "COOKIE", "DSN", "SALT", "SSHPASS"];
/// Such a name tells where the secret is.
const POINTERS: &[&str] = &["FILE", "PATH", "DIR", "SOCK"];
/// Their URLs carry a password, or are one.
const SERVICES: &[&str] = &["DATABASE", "DB", "REDIS", "MONGO", "MONGODB", "POSTGRES", "MYSQL", "AMQP", "WEBHOOK"];

/// Whether the value of this variable should be kept out of recorded output.
pub fn looks_secret(env_name: &str) -> bool {
    let name = env_name.to_ascii_uppercase();
    let words: Vec<&str> = name.split('_').collect();
    let last = words.last().copied().unwrap_or_default();
    let is_service_url = matches!(last, "URL" | "URI") && words.iter().any(|word| SERVICES.contains(word));
    let is_secret = SECRET_STEMS.iter().any(|stem| name.contains(stem))
        || words.iter().any(|word| SECRET_WORDS.contains(word))
        || ["PASS", "ACCESSKEY", "PRIVATEKEY", "CONNECTION_STRING"].iter().any(|end| name.ends_with(end));
    name != "PWD" && !POINTERS.contains(&last) && (is_secret || is_service_url)
}

/// Whether the approver must see the value of this variable to know what the command will run.
pub fn env_changes_what_runs(command: &str, name: &str) -> bool {
    if STEERING.contains(&name)
        || STEERING_STARTS.iter().any(|start| name.starts_with(start))
        || STEERING_ENDS.iter().any(|end| name.ends_with(end))
    {
        return true;
    }
    if !command.split(|c| !is_name_char(c)).any(|word| word == name) {
        return false;
    }
    let survey = Survey::of(&Command::plain(command), "/root");
    let (variable, substitution) = (word::variable(name), word::variable(""));
    // What a substitution prints is not known, so it may be the variable.
    let mut code = survey.code.iter().chain(survey.runs.iter().filter_map(program_text));
    survey.incomplete || code.any(|word| word.contains(&variable) || word.contains(&substitution))
}

/// The script, or its path, that a shell or an interpreter is given.
fn program_text(run: &Run) -> Option<&String> {
    let name = run.name();
    let interprets =
        wrappers::is_shell(name) || wrappers::is_interpreter(name) || matches!(name, "." | "source" | "awk");
    run.args().iter().find(|arg| !arg.starts_with('-')).filter(|_| interprets)
}
