//! Secrets that are shown by what stands before them: in a URL, a header, a program's options or SQL.

use std::{ops::Range, sync::OnceLock};

use regex::bytes::{Regex, RegexBuilder};

use super::{Found, Reading, Sort, shell, values};

/// The rest of a command: up to an unquoted operator or the end of the line. In `/proc`, a NUL parts its words.
macro_rules! rest_of_command {
    ($program:literal) => {
        Some(concat!(
            r#"(?:^|[\s\x00;&|("'`=:]|bin/|\./)(?:"#,
            $program,
            r#")[ \t\x00](?:\\[\s\S]|[^;&|\n'"]|'[^']*'|"[^"]*")*"#
        ))
    };
}

/// A whole line, after what `grep`, `cat -n` or `diff` put before it.
macro_rules! whole_line {
    ($line:literal) => {
        concat!(r"^(?:[^\s:]+:(?:\d+:)?|[ \t]*\d+\t|[<>+-])?[ \t]*", $line, r"[ \t\r]*$")
    };
}

/// One way of writing a secret.
pub(super) struct Form {
    sort: Sort,
    /// Of three bytes or more, in any letter case. One of them stands before the secret.
    pub hints: &'static [&'static str],
    /// Where to look, if not everywhere.
    within: Option<&'static str>,
    /// Its group `secret` is the secret; without that group, the secret is the word that follows the match.
    marker: &'static str,
    only_in_output: bool,
    compiled: OnceLock<Option<(Option<Regex>, Regex)>>,
}

const fn form(sort: Sort, hints: &'static [&'static str], within: Option<&'static str>, marker: &'static str) -> Form {
    Form { sort, hints, within, marker, only_in_output: false, compiled: OnceLock::new() }
}

/// For what a command can well search for, or name.
const fn printed(kind: &'static str, hints: &'static [&'static str], marker: &'static str) -> Form {
    let sort = Sort { kind, words: "a secret" };
    Form { sort, hints, within: None, marker, only_in_output: true, compiled: OnceLock::new() }
}

const URL: Sort = Sort { kind: "password", words: "a password in a URL" };
const HEADER: Sort = Sort { kind: "authorization", words: "an authorization header" };
const OPTION: Sort = Sort { kind: "password", words: "a password option" };
const PIPED: Sort = Sort { kind: "password", words: "a password piped to a program" };
const SQL: Sort = Sort { kind: "password", words: "a password in SQL" };

#[rustfmt::skip]
pub(super) static FORMS: [Form; 42] = [
    form(URL, &["://"], None, r#"://[^\s\x00/:'"]*:(?P<secret>[^\s\x00/'"]+)@"#),
    form(HEADER, &["authorization"], None,
        r#"(?i)authorization\\?["']?(?::|[ \t]*=>?|[ \t])[ \t]*\[?\\?["']?(?:bearer|basic|token|negotiate|apikey|bot)[ \t]+(?P<secret>[\w.~+/=:|!@#-]+)"#),
    form(HEADER, &["authorization"], None,
        r#"(?i)(?:["']|-H ?)(?:proxy-)?authorization:[ \t]*(?:(?:bearer|basic|token|digest|negotiate|apikey|bot)\b[ \t]*)?"#),
    form(HEADER, &["-key:", "-token:", "apikey:"], None,
        r#"(?i)(?:["']|-H ?)(?:x-[a-z-]*(?:api-key|token)|api-?key|private-token):[ \t]*"#),
    form(OPTION, &["pass", "token", "-key", "-secret"], None,
        r"(?:^|[\s\x00])--(?:(?:(?:db|admin|root|user|http|ftp|proxy|docker|registry|new)-)?password|pass(?:wd|phrase)?|requirepass|(?:(?:access|auth|api)-)?token|(?:api|secret)-key|client-secret)(?:[ \t]+|\x00)"),
    form(OPTION, &["mysql", "mariadb"], rest_of_command!(r"(?:mysql|mariadb)[a-z-]*"), r"[\s\x00]-p"),
    form(OPTION, &["sshpass"], None, r"\bsshpass(?:[ \t]+-[ve])*[ \t\x00]+-p[ \t\x00]*"),
    form(OPTION, &["redis-cli", "valkey-cli"], rest_of_command!("(?:redis|valkey)-cli"), r"[\s\x00]-a[ \t\x00]+"),
    form(OPTION, &[" login", "mongo"],
        rest_of_command!(r"(?:docker|podman|helm registry|az|oc) login|mongo(?:sh|dump|restore|export|import)?"),
        r"[\s\x00]-p[ \t\x00]*"),
    form(OPTION, &["ldap"], rest_of_command!("ldap(?:search|add|modify|delete|whoami)"), r"[\s\x00]-w[ \t\x00]+"),
    form(OPTION, &["sqlcmd", "ipmitool", "mosquitto_"], rest_of_command!("sqlcmd|ipmitool|mosquitto_[ps]ub"), r"[\s\x00]-P[ \t\x00]*"),
    form(OPTION, &["-pass"], None, r#"\s-pass(?:in|out|word)?[ \t]+["']?pass:"#),
    form(OPTION, &["-storepass", "-keypass"], rest_of_command!("keytool|jarsigner"), r"\s-(?:store|key)pass[ \t]+"),
    form(OPTION, &["curl"], rest_of_command!("curl"),
        r#"[\s\x00](?:-[sSfLkiv]*[uU][ \t\x00]*|--(?:proxy-)?user[ \t\x00=]+)(?:"[^\s:"]*"|["']?[^\s\x00:'"]*):"#),
    form(PIPED, &["echo ", "printf "], None,
        r#"\b(?:echo|printf)[ \t]+(?:-[ne]+[ \t]+|["']%s(?:\\n)?["'][ \t]+)?(?:["']?[\w$-]+:)?(?P<secret>'[^'\n]*'|"[^"\n]*"|[^\s|'"]+)["']?[ \t]*\|[ \t]*(?:sudo(?:[ \t]+-k)?[ \t]+-k?S|(?:sudo[ \t]+)?chpasswd|[^|;&\n]*--password-stdin)"#),
    form(SQL, &["identified", "password"], None,
        r#"(?i)(?:\bidentified(?:\s+with\s+\w+)?\s+by|\b(?:with|encrypted|login|(?:user|role)\s+"?\w+"?)\s+password)\s+\\?'(?P<secret>[^'\\]+)"#),
    form(SQL, &["identified"], None, r#"(?i)\bidentified(?:\s+with\s+\w+)?\s+by\s+\\?"(?P<secret>[^"\\]+)"#),
    // The address of a database as Go's MySQL driver takes it.
    form(URL, &["@tcp("], None, r#"\b[\w.-]+:(?P<secret>[^\s\x00'"]+)@tcp\("#),
    printed("authorization", &["bearer "], r"\b[Bb]earer (?P<secret>[\w.~+/-]{8,}[0-9][\w.~+/-]{8,}=*)"),
    printed("authorization", &["authorization:"], r"(?i)\bauthorization:[ \t]*(?P<secret>[\w.~+/=-]{20,})[ \t\r]*$"),
    printed("cookie", &["cookie:"], r"(?i)\bcookie:.*?[\w.-]*(?:sess|sid|auth|jwt|remember)[\w.-]*=(?P<secret>[\w.%+/=:-]{16,})"),
    printed("webhook", &["hooks.slack.com/", "/api/webhooks/"],
        r"(?:hooks\.slack\.com/(?:services|workflows|triggers)/(?:\w+/){2,3}|discord(?:app)?\.com/api/webhooks/\d+/)(?P<secret>[\w-]{20,})"),
    // A token as the user's name, as Git hosts and Sentry take it, and the signature of a signed address.
    printed("token", &["://"], r"://(?P<secret>[A-Za-z0-9]{32,})@|[?&](?:sig|X-Amz-Signature|X-Goog-Signature)=(?P<other>[\w%+/=-]{32,})"),
    printed("token", &["/bot"], r"/bot\d{6,}:(?P<secret>[\w-]{30,})"),
    printed("key", &["?key=", "&key="], r"[?&]key=(?P<secret>[\w-]{20,})"),
    printed("key", &["keys\"", "tokens\""], r#"(?i)(?:api_?keys|(?:api|auth|access)_?tokens)"[ \t]*:[ \t]*\[[ \t]*"(?P<secret>[^\]\s][^\]]*)"[ \t]*\]"#),
    // A slash should be escaped there, and often is not.
    printed("password", &["://"], r#"(?:postgres|sql|mongodb|\+srv|rediss?|amqps?|smtps?)://[\w.-]*:(?P<secret>\d*[^\s\x00\d/'"@][^\s\x00'"@]*/[^\s\x00'"@]*)@"#),
    // Commands as JSON, and calls in code.
    printed("password", &["-cli\""], r#"(?:redis|valkey)-cli",[^\]]*"-a",[ \t]*"(?P<secret>[^"]+)"#),
    printed("password", &["\"-p"], r#"(?:mysql|mariadb)[a-z-]*",[^\]]*"-p(?P<secret>[^"]+)"#),
    printed("password", &["mysqli", "auth=(", "basicauth("],
        r#"(?:mysqli(?:_connect)?\([^,()]+,|\bauth=\(|BasicAuth\()[^,()]+,[ \t]*["'](?P<secret>[^"']+)["']"#),
    printed("password", &["sqlplus"], r"sqlplus(?:[ \t]+-\w+)*[ \t]+\w+/(?P<secret>[^\s@]+)"),
    printed("password", &["temporary password is"], r"temporary password is generated for \S+: (?P<secret>\S+)"),
    printed("cookie", &["-setcookie"], r"-setcookie[ \t\x00]+(?P<secret>[^\s\x00]+)"),
    // `.pgpass`, `.netrc`, and the files of PgBouncer, Postfix, Redis, HAProxy, snmpd, nginx and strongSwan.
    printed("password", &[":543", ":6432:", ":*:"], whole_line!(r"[\w.*/-]+:(?:[56]43\d|\*):[A-Za-z_*][\w*-]*:[\w*@.-]+:(?P<secret>[^\s:]\S*)")),
    printed("password", &["login "], r"\b(?:machine \S+|default)[ \t]+login \S+[ \t]+password (?P<secret>\S+)"),
    printed("password", &["\" \""], whole_line!(r#""[a-z_][\w.@-]*" "(?P<secret>[^\s"]{6,})""#)),
    printed("password", &["]:587", "]:465", "]:25", "smtp"], whole_line!(r"(?:\[[\w.-]+\]|[\w.-]*smtp[\w-]*\.[\w.-]+)(?::\d+)?[ \t]+[\w.@+-]+:(?P<secret>[^\s/]\S*)")),
    printed("password", &["static:"], r"password_maps[ \t]*=[ \t]*static:[^\s:]+:(?P<secret>\S+)"),
    printed("password", &[" on ", "auth-pass"], r"\b(?i:(?:set)?user) \S+ on (?:\S+ ){0,32}?>(?P<secret>\S+)|\bsentinel auth-pass \S+ (?P<other>\S+)"),
    printed("password", &["stats auth", "insecure-password"], r"\bstats auth[ \t]+[^\s:]+:(?P<secret>\S+)|\buser \S+[ \t]+insecure-password[ \t]+(?P<other>\S+)"),
    printed("password", &["rocommunity", "rwcommunity", "secure_link_secret"], whole_line!(r"(?:r[ow]community6?|secure_link_secret)[ \t]+(?P<secret>[^\s;]+)(?:[ \t;].*)?")),
    printed("password", &[": psk ", ": eap ", ": xauth "], r#": (?:PSK|EAP|XAUTH) "(?P<secret>[^"]+)""#),
];

pub(super) fn compile(pattern: &str) -> Option<Regex> {
    RegexBuilder::new(pattern).unicode(false).build().ok()
}

impl Form {
    pub fn find(&self, text: &[u8], line: Range<usize>, reading: Reading, found: &mut Found) {
        if self.only_in_output && reading == Reading::Command {
            return;
        }
        let compile_both =
            || Some((self.within.map_or(Some(None), |within| compile(within).map(Some))?, compile(self.marker)?));
        // The patterns are fixed and tested. Were one not to compile, everything would count as secret.
        let Some((within, marker)) = self.compiled.get_or_init(compile_both) else {
            return found.push((line, self.sort));
        };
        let (offset, text) = (line.start, &text[line]);
        let mut search = |span: Range<usize>| {
            let (mut at, haystack) = (span.start, &text[..span.end]);
            while marker.is_match_at(haystack, at.min(haystack.len()))
                && let Some(groups) = marker.captures_at(haystack, at.min(haystack.len()))
            {
                let whole = groups.get_match();
                let secret = match groups.name("secret").or(groups.name("other")) {
                    Some(secret) => Some(secret.range()),
                    None => shell::word_after(text, whole.range()).filter(|word| self.takes(text, word, reading)),
                };
                let secret = secret.filter(|secret| self.is_secret(text, secret, reading));
                at = secret.as_ref().map_or(whole.end(), |secret| secret.end.max(whole.end()));
                let secret = secret
                    .map(|secret| if reading == Reading::Output { values::unquoted(text, secret) } else { secret });
                found.extend(secret.map(|secret| (offset + secret.start..offset + secret.end, self.sort)));
            }
        };
        match within {
            Some(within) => within.find_iter(text).for_each(|command| search(command.range())),
            None => search(0..text.len()),
        }
    }

    fn is_secret(&self, text: &[u8], place: &Range<usize>, reading: Reading) -> bool {
        let value = &text[place.clone()];
        match reading {
            Reading::Command => shell::is_literal(value) && !shell::is_search_pattern(text, place),
            Reading::Output => !values::stands_in(&text[values::unquoted(text, place.clone())]),
        }
    }

    /// Leaves out the next option, a port mapping, the tests of `find`, which follow a directory called `mysql`, and
    /// prose about an option.
    fn takes(&self, text: &[u8], word: &Range<usize>, reading: Reading) -> bool {
        let value = &text[word.clone()];
        let is_apart = matches!(text[..word.start], [.., b' ' | 0]);
        let is_ports = value.contains(&b':') && value.iter().all(|byte| byte.is_ascii_digit() || b":.".contains(byte));
        let is_find_test = matches!(value, b"rint" | b"rint0" | b"rintf" | b"rune" | b"ath" | b"erm");
        let is_prose = reading == Reading::Output && is_apart && values::is_prose(value);
        !(is_prose || (is_apart && value.starts_with(b"-")) || (self.within.is_some() && (is_ports || is_find_test)))
    }
}
