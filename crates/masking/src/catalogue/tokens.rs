//! Secrets that show what they are by how they start: the tokens of services, and password hashes.

use std::{ops::Range, sync::OnceLock};

use regex::bytes::Regex;

use super::{Reading, Sort, forms::compile, values};

/// No token is longer, and so the time for each prefix is bounded.
const LONGEST: usize = 8192;
const HASH: &str = "password-hash";

pub(super) struct Token {
    kind: &'static str,
    /// In their exact letter case, and of three bytes or more.
    pub prefixes: &'static [&'static str],
    /// All of the token.
    pattern: &'static str,
    compiled: OnceLock<Option<Regex>>,
}

const fn token(kind: &'static str, prefixes: &'static [&'static str], pattern: &'static str) -> Token {
    Token { kind, prefixes, pattern, compiled: OnceLock::new() }
}

#[rustfmt::skip]
const OTHER_SERVICES: &[&str] = &[
    "ABSK", "AIK_", "AstraCS:", "BBDC-", "CCDB1_", "CCIPRJ_", "PMAT-", "api_org_", "apify_api_", "bedrock-api-key-",
    "bkpat_", "cfat_", "cfut_", "csk-", "ddo_", "ddp_", "dvc_server_", "essu_", "eyJrIjoi", "fm2_", "fo1_", "lip_", "llx-",
    "mlsn.", "napi_", "nyk_", "ops_eyJ", "packagist_", "pcsk_", "phx_", "pnu_", "polar_", "rdme_", "rnd_", "rootly_", "rpa_",
    "samsara_api_", "sgp_", "shippo_", "sk_car_", "tgp_v1_", "unkey_", "vca_", "vci_", "vck_", "vcp_", "vcr_", "vtwn_",
    "waka_", "wandb_v1_", "xnd_", "zpka_",
];

#[rustfmt::skip]
pub(super) static TOKENS: [Token; 30] = [
    token("github-token", &["ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_"], r"^\w{24,}"),
    token("gitlab-token", &["glpat-", "gldt-", "glrt-", "glptt-", "glcbt-", "glft-", "glffct-", "glimt-", "glagent-", "gloas-", "glsoat-", "GR1348941"], r"^[\w-]{25,}(?:\.\w\w\.\w{9})?"),
    token("slack-token", &["xoxa-", "xoxb-", "xoxc-", "xoxp-", "xoxr-", "xoxs-", "xoxe", "xapp-"], r"^[\w.-]{20,}\w"),
    token("aws-key-id", &["AKIA", "ASIA", "ABIA", "ACCA"], r"^[A-Z0-9]{20}\b"),
    token("google-key", &["AIza"], r"^AIza[\w-]{35}"),
    token("google-token", &["ya29.", "GOCSPX-", "1//0"], r"^.{4}[\w.-]{24,}\w"),
    token("stripe-key", &["sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"], r"^\w{24,}"),
    token("api-key", &["sk-"], r"^sk-(?:(?:ant|api|proj|svcacct|admin|or)-[\w-]{20,}|[A-Za-z0-9]{32,})"),
    token("api-key", &["gsk_", "xai-", "pplx-", "r8_", "hf_", "nvapi-", "lsv2_pt_", "lsv2_sk_"], r"^[a-z0-9_]{2,7}[_-][A-Za-z0-9_][\w-]{29,}"),
    token("npm-token", &["npm_"], r"^npm_[A-Za-z0-9]{30,}"),
    token("package-token", &["pypi-Ag", "rubygems_", "dckr_pat_", "dckr_oat_", "AKCp", "CLOJARS_"], r"^[\w-]{34,}"),
    token("vault-token", &["hvs.", "hvb.", "hvr."], r"^hv.\.[\w-]{24,}"),
    token("digitalocean-token", &["dop_v1_", "doo_v1_", "dor_v1_"], r"^.{7}[0-9a-f]{64}"),
    token("sendgrid-key", &["SG."], r"^SG\.[\w-]{16,}\.[\w-]{30,}"),
    token("grafana-token", &["glsa_", "glc_"], r"^[\w+/]{36,}=*"),
    token("shopify-token", &["shpat_", "shpss_", "shpca_", "shppa_"], r"^.{6}[0-9a-fA-F]{32}"),
    token("age-key", &["AGE-SECRET-KEY-1"], r"^.{16}[A-Z0-9]{50,}"),
    token("tailscale-key", &["tskey-"], r"^[\w-]{30,}"),
    token("access-token", &["dapi", "key-"], r"^.{4}[0-9a-f]{32}\b"),
    token("access-token", &["lin_api_", "sntrys_", "sntryu_", "PMAK-", "pul-", "sbp_", "figd_", "ntn_", "ATATT3", "NRAK-", "sq0atp-", "sq0csp-", "pscale_", "xkeysib-", "nfp_", "bkua_", "squ_", "sqp_", "sqa_", "CCIPAT_", "HRKU-"], r"^[\w+/=-]{29,}"),
    token("access-token", &["dp.pt.", "dp.st.", "dp.sa.", "dp.ct."], r"^[\w.]{44,}\w"),
    token("swarm-token", &["SWMTKN-1-", "SWMKEY-1-"], r"^[\w+/-]{40,}"),
    // Some of these prefixes also start identifiers, so a long run of letters and digits must follow.
    token("access-token", OTHER_SERVICES, r"^[\w.:/-]{3,40}?[A-Za-z0-9]{16,}(?:\d[A-Za-z0-9]{3}|[A-Za-z0-9]{12}|[A-Z]{2})[\w+/=.-]*"),
    token("jwt", &["eyJ"], r"^eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}"),
    // `ssh-keygen` and `openssl` keys, encoded once more, as Kubernetes keeps them.
    token("private-key", &["LS0tLS1CRUdJTiB"], r"^LS0tLS1CRUdJTiB(?:SU0EgUFJJVkFURS|QUklWQVRFIEtFWS|FQyBQUklWQVRF|PUEVOU1NIIFBSSVZBVEU)[\w+/]{40,}=*"),
    // In base64 too: Docker's logins, and the address of a database.
    token("secret", &["eyJhdXRocy", "cG9zdGdyZX", "bXlzcWw6Ly", "bW9uZ29kY", "cmVkaXM6Ly", "YW1xcDov"], r"^[A-Za-z0-9+/]{28,}=*"),
    token(HASH, &["$1$", "$5$", "$6$", "$y$", "$7$", "$gy$", "$apr1$", "$argon2", "$scrypt$", "$pbkdf2", "$sha1$"], r"^\$[\w-]+\$(?:[\w./+=,-]+\$){1,4}[\w./+]{20,}=*"),
    token(HASH, &["$2a$", "$2b$", "$2x$", "$2y$", "$P$", "$H$", "$S$"], r"^\$(?:2.\$\d\d\$[A-Za-z0-9./]{53}|[PHS]\$[A-Za-z0-9./]{31,})"),
    token(HASH, &["SCRAM-SHA-256$", "pbkdf2_sha", "grub.pbkdf2."], r"^[\w.-]+[$.]\d+[:$.][\w+/=$:.]{40,}"),
    token(HASH, &["{SHA}", "{SSHA", "{MD5}", "{SMD5}"], r"^\{\w+\}[\w+/]{20,}=*"),
];

impl Token {
    /// The token that starts with the prefix at `start`, if there is one.
    pub fn at(&self, text: &[u8], start: usize, reading: Reading) -> Option<(Range<usize>, Sort)> {
        // `useradd -p` takes a hash so that no password need be sent, and a key's id alone opens nothing.
        let is_allowed_inline = reading == Reading::Command && [HASH, "aws-key-id"].contains(&self.kind);
        if is_allowed_inline || !starts_a_word(text, start, reading) {
            return None;
        }
        let rest = &text[start..text.len().min(start + LONGEST)];
        // The patterns are fixed and tested. Were one not to compile, everything would count as secret.
        let token = match self.compiled.get_or_init(|| compile(self.pattern)) {
            Some(regex) => regex.find(rest)?.as_bytes(),
            None => rest,
        };
        let words = if self.kind == "private-key" { "a private key" } else { "an access token" };
        (!values::is_blanked_out(token)).then_some((start..start + token.len(), Sort { kind: self.kind, words }))
    }
}

fn starts_a_word(text: &[u8], start: usize, reading: Reading) -> bool {
    match text[..start] {
        // After an escape, of JSON or of a URL, and after a change of colour.
        [.., b'\\', b'n' | b't'] | [.., b'%', _, _] | [.., b'[' | b'0'..=b'9', b'm'] | [] => true,
        [.., b'/' | b'.' | b'-'] if reading == Reading::Command => text[..start].ends_with(b"//"),
        [.., byte] => !byte.is_ascii_alphanumeric() && byte != b'_' && byte != b'+',
    }
}

/// Where the end of a line begins that is the start of a prefix.
pub(super) fn unfinished_prefix(line: &[u8]) -> Option<usize> {
    let prefixes = || TOKENS.iter().flat_map(|token| token.prefixes);
    let mut starts = (line.len().saturating_sub(16)..line.len()).filter(|at| starts_a_word(line, *at, Reading::Output));
    starts.find(|at| prefixes().any(|prefix| prefix.as_bytes().starts_with(&line[*at..])))
}
