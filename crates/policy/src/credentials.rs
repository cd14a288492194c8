//! Secrets written into a command. They are found in the text, unparsed, so broken commands and prose are masked too.

use std::{ops::Range, sync::OnceLock};

use regex::bytes::{Regex, RegexBuilder};

const MASK: &str = "[REDACTED]";

/// The rest of a command: up to an unquoted operator or the end of the line.
macro_rules! rest_of_command {
    ($program:literal) => {
        concat!(r#"(?:^|[\s;&|("'`]|bin/|\./)(?:"#, $program, r#")[ \t](?:\\[\s\S]|[^;&|\n'"]|'[^']*'|"[^"]*")*"#)
    };
}

/// One way of writing a secret.
struct Form {
    name: &'static str,
    /// Lower-case text, one of which must occur before a regex is even compiled.
    hints: &'static [&'static str],
    /// Where to look, if not everywhere.
    within: Option<&'static str>,
    /// Its group `secret` is the secret; without that group, the secret is the word that follows the match.
    marker: &'static str,
    compiled: OnceLock<Option<(Option<Regex>, Regex)>>,
}

const fn form(
    name: &'static str,
    hints: &'static [&'static str],
    within: Option<&'static str>,
    marker: &'static str,
) -> Form {
    Form { name, hints, within, marker, compiled: OnceLock::new() }
}

const ASSIGNED: &str = "a secret assigned to a name";
const OPTION: &str = "a password option";
const PIPED: &str = "a password piped to a program";

static FORMS: [Form; 19] = [
    form(
        "a private key",
        &["private key"],
        None,
        r"(?P<secret>-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])*(?:[\w+/=]{4}|Proc-Type)[\s\S]*?(?:-----END [A-Z0-9 ]*-----|\z))",
    ),
    form("a password in a URL", &["://"], None, r#"://[^\s/:'"]*:(?P<secret>[^\s/'"]+)@"#),
    form(
        "an authorization header",
        &["authorization"],
        None,
        r#"(?i)authorization["']?:[ \t]*["']?(?:bearer|basic|token|digest|negotiate|apikey)\b[ \t]*|(?:["']|-H ?)(?:proxy-)?authorization:[ \t]*(?:(?:bearer|basic|token|digest|negotiate|apikey)\b[ \t]*)?"#,
    ),
    form(
        "an authorization header",
        &["-key:", "-token:", "apikey:"],
        None,
        r#"(?i)(?:["']|-H ?)(?:x-[a-z-]*(?:api-key|token)|api-?key|private-token):[ \t]*"#,
    ),
    form(
        ASSIGNED,
        &["pass", "secret", "token", "key", "pw"],
        None,
        r#"(?i)(?:^|[\s;&|("'`?,{=])[\w.-]*(?:password|passwd|passphrase|[\w.-]secret|token|[_.-](?:pass|pwd?)|(?:ssh|db)pass|(?:api|secret|access|private|encryption|master|signing|app|auth|account)[_-]?key|secret_key_base)=|(?:^|[\s;&|("'`?,{=])(?:secret|pass)="#,
    ),
    form(
        ASSIGNED,
        &["pass", "secret", "token", "key"],
        None,
        r#"(?i)"[\w.-]*(?:password|passwd|passphrase|secret|token|api[_-]?key)\\?"[ \t]*:[ \t]*\\?"(?P<secret>(?:[^"\\]|\\[^"])+)"#,
    ),
    form(
        ASSIGNED,
        &["password", "secret", "token", "api_key"],
        None,
        r#"(?imR)^[ \t]*[\w.-]*(?:password|_secret|_token|api_key)(?::| =)[ \t]+["']?(?P<secret>[^\s"']+)["']?[ \t]*$"#,
    ),
    form(
        OPTION,
        &["pass", "token", "key", "secret"],
        None,
        r"(?:^|\s)--(?:(?:(?:db|admin|root|user|http|ftp|proxy|docker|registry|new)-)?password|pass(?:wd|phrase)?|requirepass|(?:(?:access|auth|api)-)?token|(?:api|secret)-key|client-secret)[ \t]+",
    ),
    form(OPTION, &["mysql", "mariadb"], Some(rest_of_command!(r"(?:mysql|mariadb)[a-z-]*")), r"\s-p"),
    form(OPTION, &["sshpass"], None, r"\bsshpass(?:[ \t]+-[ve])*[ \t]+-p[ \t]*"),
    form(OPTION, &["redis-cli", "valkey-cli"], Some(rest_of_command!("(?:redis|valkey)-cli")), r"\s-a[ \t]+"),
    form(
        OPTION,
        &["login", "mongo"],
        Some(rest_of_command!(r"(?:docker|podman|helm registry|az|oc) login|mongo(?:sh|dump|restore|export|import)?")),
        r"\s-p[ \t]*",
    ),
    form(OPTION, &["ldap"], Some(rest_of_command!("ldap(?:search|add|modify|delete|whoami)")), r"\s-w[ \t]+"),
    form(OPTION, &["sqlcmd", "ipmitool"], Some(rest_of_command!("sqlcmd|ipmitool")), r"\s-P[ \t]*"),
    form(OPTION, &["pass:"], None, r#"\s-pass(?:in|out|word)?[ \t]+["']?pass:"#),
    form(
        OPTION,
        &["curl"],
        Some(rest_of_command!("curl")),
        r#"\s(?:-[sSfLkiv]*[uU][ \t]*|--(?:proxy-)?user[ \t=]+)(?:"[^\s:"]*"|["']?[^\s:'"]*):"#,
    ),
    form(
        PIPED,
        &["sudo", "passw"],
        None,
        r#"\b(?:echo|printf)[ \t]+(?:-[ne]+[ \t]+|["']%s(?:\\n)?["'][ \t]+)?(?:["']?[\w$-]+:)?(?P<secret>'[^'\n]*'|"[^"\n]*"|[^\s|'"]+)["']?[ \t]*\|[ \t]*(?:sudo(?:[ \t]+-k)?[ \t]+-k?S|(?:sudo[ \t]+)?chpasswd|[^|;&\n]*--password-stdin)"#,
    ),
    form(
        "a password in SQL",
        &["identified", "password"],
        None,
        r#"(?i)(?:\bidentified(?:\s+with\s+\w+)?\s+by|\b(?:with|encrypted|login|(?:user|role)\s+\w+)\s+password)\s+\\?["'](?P<secret>[^'"\\]+)"#,
    ),
    form(
        "an access token",
        &["ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xox", "sk-", "sk_live_"],
        None,
        r"(?:^|[^\w/.-])(?P<secret>(?:gh[pos]_|github_pat_|glpat-|xox[abp]-|sk-ant-|sk-proj-|sk_live_)[\w-]{20,})",
    ),
];

/// The text with every inline secret replaced by `[REDACTED]`; `None` if it holds none.
pub fn mask_credentials(text: &str) -> Option<String> {
    let lower = text.to_ascii_lowercase();
    let mut secrets: Vec<Range<usize>> = FORMS.iter().flat_map(|form| form.find(text, &lower)).collect();
    secrets.sort_unstable_by_key(|secret| secret.start);
    secrets.first()?;
    let (mut masked, mut from) = (String::with_capacity(text.len()), 0);
    for secret in secrets {
        if let Some(before) = text.get(from..secret.start) {
            masked.extend([before, MASK]);
        }
        from = from.max(secret.end);
    }
    Some(masked + text.get(from..).unwrap_or_default())
}

/// What sort of secret the text holds, if any.
pub fn first_form(text: &str) -> Option<&'static str> {
    let lower = text.to_ascii_lowercase();
    FORMS.iter().find(|form| !form.find(text, &lower).is_empty()).map(|form| form.name)
}

impl Form {
    fn find(&self, text: &str, lower: &str) -> Vec<Range<usize>> {
        if !self.hints.iter().any(|hint| lower.contains(hint)) {
            return Vec::new();
        }
        // The patterns are fixed and tested. Were one not to compile, everything would count as secret.
        let Some((within, marker)) = self.compiled.get_or_init(|| self.compile()) else {
            return std::iter::once(0..text.len()).collect();
        };
        let bytes = text.as_bytes();
        let spans: Vec<Range<usize>> = match within {
            Some(within) => within.find_iter(bytes).map(|found| found.range()).collect(),
            None => std::iter::once(0..text.len()).collect(),
        };
        let mut secrets = Vec::new();
        for span in spans {
            let (mut at, haystack) = (span.start, bytes.get(..span.end).unwrap_or_default());
            while let Some(found) = marker.captures_at(haystack, at.min(haystack.len())) {
                let whole = found.get_match();
                let secret = match found.name("secret") {
                    Some(secret) => Some(secret.range()).filter(|range| text.get(range.clone()).is_some_and(is_secret)),
                    None => word_after(text, whole.range()).filter(|range| self.accepts(text, range)),
                };
                at = secret.as_ref().map_or(whole.end(), |secret| secret.end.max(whole.end()));
                secrets.extend(secret);
            }
        }
        secrets
    }

    /// Leaves out the next option, a port mapping, and the tests of `find`, which follow a directory called `mysql`.
    fn accepts(&self, text: &str, range: &Range<usize>) -> bool {
        let value = text.get(range.clone()).unwrap_or_default();
        let is_option = value.starts_with('-') && text.get(..range.start).is_some_and(|before| before.ends_with(' '));
        let is_ports = value.contains(':') && value.bytes().all(|byte| byte.is_ascii_digit() || b":.".contains(&byte));
        let is_find_test = matches!(value, "rint" | "rint0" | "rintf" | "rune" | "ath" | "erm");
        !is_option && !(self.within.is_some() && (is_ports || is_find_test))
    }

    fn compile(&self) -> Option<(Option<Regex>, Regex)> {
        let compile = |pattern| RegexBuilder::new(pattern).unicode(false).build();
        Some((self.within.map(compile).transpose().ok()?, compile(self.marker).ok()?))
    }
}

/// The shell word after a marker, if it is a literal secret. It ends early at a quote that opened before it.
fn word_after(text: &str, marker: Range<usize>) -> Option<Range<usize>> {
    let rest = text.get(marker.end..)?;
    let ends_word = |c: char| c.is_ascii_whitespace() || ";&|<>()`".contains(c);
    let closes = |after: &str| after.is_empty() || after.starts_with(ends_word);
    if !starts_like_secret(rest) || rest.strip_prefix(['"', '\'']).is_some_and(closes) {
        return None;
    }
    // In `"PASSWORD=two words"` the value reaches to the closing quote.
    let lead = text.get(marker.clone())?;
    let enclosing = lead.chars().rfind(|c| "\"'".contains(*c)).filter(|&quote| lead.matches(quote).count() % 2 == 1);
    let mut open = enclosing;
    let mut chars = rest.char_indices();
    let mut end = rest.len();
    while let Some((at, c)) = chars.next() {
        let is_quote = c == '"' || c == '\'';
        let closed = || rest.get(at + 1..).is_some_and(closes);
        let is_end = match open {
            Some(quote) => c == quote && open == enclosing && (closed() || at == 0),
            None => ends_word(c) || (is_quote && closed()),
        };
        if is_end {
            end = at;
            break;
        }
        match open {
            _ if c == '\\' && open != Some('\'') => drop(chars.next()),
            Some(quote) if c == quote => open = None,
            None if is_quote => open = Some(c),
            _ => {}
        }
    }
    rest.get(..end).is_some_and(is_secret).then_some(marker.end..marker.end + end)
}

fn is_secret(value: &str) -> bool {
    let bare = value.trim_matches(['"', '\'', '\\']);
    let is_switch = ["true", "false", "yes", "no", "on", "off", "null", "none", "0", "1"];
    !bare.trim().is_empty()
        && starts_like_secret(value)
        && !is_switch.iter().any(|word| bare.eq_ignore_ascii_case(word))
}

/// False for a reference, a placeholder and a search pattern.
fn starts_like_secret(value: &str) -> bool {
    let bare = value.trim_start_matches(['"', '\'', '\\']);
    let is_reference = match bare.strip_prefix('$') {
        // Between single quotes `$` is text, unless another shell is meant to expand it.
        Some(name) if value.starts_with("'$") => {
            let after = name.trim_start_matches(|c: char| c.is_ascii_uppercase() || c == '_');
            name.starts_with(['{', '(']) || (after.len() < name.len() && after.starts_with(['\'', '"']))
        }
        Some(name) => !name.starts_with('\''),
        None => false,
    };
    let is_placeholder = ["`", "<", "{{", "%s", "***", "...", ".*", ".+", "[^", "(.", "([", "=", MASK];
    !is_reference && !is_placeholder.iter().any(|start| bare.starts_with(start)) && !value.starts_with("\\K")
}
