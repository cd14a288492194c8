use base64::{Engine, prelude::BASE64_STANDARD};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::*;

const KEY_LINE: &str = "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtzc2gtZW";

/// The secret stands between the guillemets. `~` stands for 36 made-up characters, and `^` for a line of a key.
const SECRETS: &[&str] = &[
    "DB_PASSWORD=«hunter2»",
    "export API_TOKEN=\"«a b c»\"",
    "  - POSTGRES_PASSWORD=«correcthorse»",
    "      MYSQL_ROOT_PASSWORD: «supersecret» # the root's",
    "  password: '«it is $ecret»'\r",
    "HOME=/root\0SECRET_KEY=«two words»\0PATH=/bin\0",
    "  812 ?  S  0:00 node app.js PGPASSWORD=«p@ss,word» LANG=C",
    "java\0-Dspring.datasource.password=«hunter2»\0--token\0«abc123def»\0",
    "/srv/app/.env:3:SMTP_PASS=«letmein»",
    "/srv/app/settings.py:SECRET_KEY = '«k#9(x+1!m2»'",
    "{\"user\":\"a\",\"clientSecret\":\"«9f8e7d6c»\",\"db\":{\"password\":\"«a\\\"b»\"}}",
    "msg=\"{\\\"password\\\":\\\"«hunter2»\\\"}\"",
    "\"Env\": [\"REDIS_PASSWORD=«a b»\", \"A=1\"]",
    "password = «correcthorse»",
    "aws_secret_access_key = «~/+ab»",
    "PrivateKey = «~abcdefg=»",
    "<password>«hunter2»</password>",
    "<Resource username=\"app\" password=\"«hunter2»\"/>",
    "<property name=\"db.password\" value=\"«hunter2»\"/>",
    "<name>db.password</name>\n  <value>«hunter2»</value>",
    "- name: DB_PASSWORD\n  value: «hunter2»",
    "{\"name\": \"API_KEY\", \"value\": \"«abc123def»\"}",
    "define( 'DB_PASSWORD', '«hunter2»' );",
    "$cfg['password'] = '«hunter2»';",
    "  'password' => '«hunter2»',",
    "const apiKey = \"«abc123def»\";",
    "Server=db;User Id=sa;Password=«hunter2»;Encrypt=true",
    "requirepass «foobared»",
    "rootpw\t«letmein»",
    "    auth_pass «1111»",
    "machine ftp.example.com login app password «hunter»",
    "machine ftp.example.com\n  login app\n  password «hunter»",
    "db.example.com:5432:shop:app:«hunter2»",
    "     1\tdb.example.com:5432:shop:app:«hunter2»",
    "+  - name: DB_PASSWORD\n+    value: «hunter2»",
    "  password: |-\n    «correcthorse»\n  port: 1",
    "  - --password\n  - «hunter2»",
    "[\"app\", \"--token\",\n  \"«abc123def»\"]",
    "[\"redis-cli\",\"-a\",\"«hunter2»\"]",
    "[\"mysqladmin\", \"ping\", \"-p«hunter2»\"]",
    "  .dockerconfigjson: «eyJhdXRocyI6~==»",
    "  DATABASE_URL: «cG9zdGdyZXM6Ly9~»",
    "[mail.example.com]:587 app@example.com:«hunter2»",
    "smtp_sasl_password_maps = static:app:«hunter2»",
    "RABBITMQ_ERLANG_COOKIE=«ABCDEFGH» beam -setcookie «ABCDEFGH»",
    "HASH_SALT=«pepper-mill»",
    "define('DB_PASSWORD', '«-hunter2»');",
    "password: |\n  «-hunter2»",
    "SNMP_ROCOMMUNITY=«letmein»",
    "signingkey = «~»",
    "  proxy_set_header X-Api-Key «abc123def»;\n  secure_link_secret «letmein»;",
    "user app on >«hunter2» +@all\nsentinel auth-pass main «hunter»",
    "  stats auth admin:«hunter»\n  user app insecure-password «hunter»",
    "rocommunity «letmein» 10.0.0.0/8",
    "192.0.2.1 %any : PSK \"«a b c»\"",
    "\"app\" \"«hunter2»\"",
    "{\"api_keys\": [\"«abc123def\", \"def456abc»\"]}",
    "<property name=\"connection.password\">«hunter2»</property>",
    "DATABASE_URL=postgres://app:«ab/cd»@db/shop",
    "[Server] A temporary password is generated for root@localhost: «k#9(x+1!m2»",
    "GET /maps?key=«~»&q=1",
    "new mysqli('db', 'app', '«hunter2»', 'shop'); get(url, auth=(\"app\", \"«hunter2»\"))",
    "sqlplus -s app/«hunter2»@shop",
    "//registry.example.com/:_authToken=«0b1e7c2a-55aa-4f1e-9d3c-7a6b5c4d3e2f»",
    "\"auth\": \"«YXBwOmh1bnRlcjJodW50ZXIy»\"",
    "INFO connecting to postgres://app:«p@ss»@db/shop",
    "GET /cb?access_token=«abc123def»&state=1 HTTP/1.1",
    "login failed user=app password=«hunter2» from=10.0.0.1",
    "WARN bad password: «hunter2» for app",
    "> Authorization: Basic «YXBwOmh1bnRlcjI=»",
    "proxy_set_header Authorization \"Bearer «abc.def»\";",
    "X-Api-Key: «abc123def»",
    "Cookie: theme=dark; sessionid=«~»",
    "root 7 mysqldump -uroot -p«hunter2» shop",
    "0 3 * * * curl -u app:«hunter2» https://example.com",
    "echo «hunter2» | sudo -S ls",
    "CREATE ROLE app WITH LOGIN PASSWORD '«hunter2»';",
    "app:«$6$saltsalt$~~»:19000:0:99999:7:::",
    "app:«$y$j9T$saltsalt$~»:19000::::::",
    "app:«$2y$10$~abcdefghijklmnopq»",
    "  PASS: «~»",
    "docker swarm: «SWMTKN-1-~-~» and «vcp_~~»",
    "remote: «ghp_~», «glpat-~» and «sk-ant-api03-~»",
    "https://hooks.slack.com/services/T0001/B0001/«~»",
    "got «eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.~».",
    "«-----BEGIN OPENSSH PRIVATE KEY-----\n^\n^\nAQID\n-----END OPENSSH PRIVATE KEY-----»\nnext",
    "\"private_key\": \"«-----BEGIN PRIVATE KEY-----\\n^\\n-----END PRIVATE KEY-----»\\n\",",
    "k:«-----BEGIN RSA PRIVATE KEY-----\nk:Proc-Type: 4,ENCRYPTED\nk:\nk:^\nk:AQID\nk:-----END RSA PRIVATE KEY-----»",
    "«-----BEGIN EC PRIVATE KEY-----\n^\n^»\n==> other file <==",
];

const ORDINARY: &[&str] = &[
    "commit 3f786850e387550fdab836ed7e6dc881de23001b",
    "id: 0b1e7c2a-55aa-4f1e-9d3c-7a6b5c4d3e2f",
    "^\n^",
    "PasswordAuthentication no",
    "PASS: parser_test.sh",
    "    --- PASS: TestLogin9/empty (0.00s)",
    "sync:*:20228:0:99999:7:::",
    "kpasswd\t\t464/tcp",
    r#"<A ACCESSKEY="n">"#,
    "polar_coordinates_from_cartesian(x, y)",
    "#PermitRootLogin prohibit-password",
    "PASSWORD=${PW}\nTOKEN=$TOKEN\npassword: \"{{ db_password }}\"\npassword: <password>\nPASSWORD=\nPASSWORD=''",
    "PWD=/srv/app\nOLDPWD=/root\nSSH_AUTH_SOCK=/tmp/ssh-Xa81bQ0c/agent.812",
    "ssl_certificate_key /etc/ssl/private/site.key;\nprivate_key: ~/.ssh/id_ed25519\nPASSWORD_FILE=/run/secrets/db",
    "passwd:         files systemd",
    "password\trequisite\t\t\tpam_deny.so",
    "app ALL=(ALL) NOPASSWD: ALL",
    "proxy_pass http://127.0.0.1:8080;\nfastcgi_pass php:9000;",
    "Failed password for root from 192.0.2.1 port 22 ssh2",
    "passwd: password updated successfully",
    "/etc/passwd:root:x:0:0:root:/root:/bin/bash",
    "connect(user=user, password=password)\nself.token = request.token\npassword = input(\"Password: \")",
    "    password: String,\n    token: Option<Secret>,\n    let key = Token::new(1);",
    "max_tokens: 4096\ntoken_ttl: 3600\npassword_min_length = 12\n\"has_password\": true",
    "\"password\": \"Enter your password\"",
    "the --password option is deprecated",
    "'password' => 'required|min:8',",
    "\tsigningkey = 3AA5C34371567BD2",
    "  - --password\n  - --verbose\n  - password\n  - name",
    "[\"--password\", \"--verbose\"]",
    "<label for=\"password\">Kennwort</label>",
    "postgres://db:5432/shop?user=a@b",
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI~ app@host",
    "-----BEGIN CERTIFICATE-----\n^\n-----END CERTIFICATE-----",
    "a key starts with -----BEGIN RSA PRIVATE KEY----- and so on",
    "https://example.com:8443/a@b postgres://app@db:5432/shop",
    "PASSWORD=[MASKED:password:0123abcd] [REDACTED] password=********",
];

fn filled(text: &str) -> String {
    let made_up = text.replace("~/.", "\u{1}").replace('~', "Zq3xT9bLw2Kc7VnR5mYd8HsJ4pFg6AeU1oXi");
    made_up.replace('\u{1}', "~/.").replace('^', KEY_LINE)
}

fn by_form() -> Masker {
    Masker::new(Rules { by_form: true, ..Rules::default() }).unwrap()
}

fn knowing(values: &[&str], name: Option<&str>, is_given: bool) -> Masker {
    let known = values.iter().map(|value| Known { value: (*value).into(), name: name.map(Into::into), is_given });
    Masker::new(Rules { known: known.collect(), ..Rules::default() }).unwrap()
}

/// With `«»` for each mask.
fn outline(masked: &[u8]) -> String {
    let (mut out, mut from) = (Vec::new(), 0);
    for place in masks_in(masked) {
        out.extend([&masked[from..place.start], "«»".as_bytes()].concat());
        from = place.end;
    }
    String::from_utf8([&out, &masked[from..]].concat()).unwrap()
}

fn streamed<'a>(masker: &Masker, packets: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let (mut stream, mut out) = (masker.stream(), Vec::new());
    packets.into_iter().for_each(|packet| stream.feed(packet, None, &mut out));
    stream.finish(None, &mut out);
    out
}

#[test]
fn a_secret_is_masked_and_nothing_around_it() {
    let differing = SECRETS.iter().map(|marked| filled(marked)).filter_map(|marked| {
        let expected: String = marked.split(['«', '»']).enumerate().map(|(i, part)| [part, "«»"][i % 2]).collect();
        let masked = by_form().whole(marked.replace(['«', '»'], "").as_bytes());
        assert_eq!(by_form().whole(&masked), masked);
        Some(outline(&masked)).filter(|outline| *outline != expected)
    });
    assert_eq!(Vec::from_iter(differing), [""; 0]);
}

#[test]
fn ordinary_text_stays_whole() {
    let masked = ORDINARY
        .iter()
        .map(|text| filled(text))
        .filter_map(|text| Some(by_form().text(&text)).filter(|masked| *masked != text));
    assert_eq!(Vec::from_iter(masked), [""; 0]);
}

#[test]
fn the_end_of_a_key_is_masked_without_its_start() {
    let tail = filled("^\nAQID\n-----END OPENSSH PRIVATE KEY-----\n");
    assert_eq!(outline(&by_form().whole(tail.as_bytes())), "«»\n");
}

#[test]
fn a_value_that_is_cut_off_is_masked_and_a_version_is_not() {
    for (text, expected) in [
        ("{\"password\":\"hunt", "{\"password\":\"«»"),
        ("<password>hunt", "<password>«»"),
        ("\"jsonwebtoken\": \"^9.0.2\"", "\"jsonwebtoken\": \"^9.0.2\""),
    ] {
        assert_eq!(outline(&streamed(&by_form(), text.as_bytes().chunks(2))), expected);
    }
}

#[test]
fn a_mask_in_input_hides_no_command() {
    let input = |text: &str| outline(&by_form().input(filled(text).as_bytes()));
    let key = |middle: &str| format!("-----BEGIN PRIVATE KEY-----\n^\n{middle}\n-----END PRIVATE KEY-----");
    assert_eq!(input("PASSWORD=hunter2\nls"), "PASSWORD=«»\nls");
    assert_eq!(input(&key("AQID")), "«»");
    for text in ["PASSWORD=\"a$(reboot)\"", "PASSWORD=a;reboot", &key("rm -rf /\n^"), &key("halt")] {
        assert_eq!(input(text), filled(text));
    }
}

#[test]
fn a_fingerprint_follows_the_secret_and_the_key() {
    let mask = |key, text: &str| {
        let masked = Masker::new(Rules { key: [key; 32], by_form: true, ..Rules::default() }).unwrap().text(text);
        masked[masks_in(masked.as_bytes()).next().unwrap()].to_owned()
    };
    assert!(mask(1, "PASSWORD=hunter2").starts_with("[MASKED:password:"));
    assert_eq!(mask(1, "PASSWORD=hunter2"), mask(1, "mysql://app:hunter2@db"));
    assert_ne!(mask(1, "PASSWORD=hunter2"), mask(1, "PASSWORD=hunter3"));
    assert_ne!(mask(1, "PASSWORD=hunter2"), mask(2, "PASSWORD=hunter2"));
}

#[test]
fn a_short_stored_password_is_masked_only_as_a_word() {
    let text = b"toolbar bar bars (bar)";
    assert_eq!(streamed(&knowing(&["bar"], None, false), text.chunks(1)), b"toolbar [REDACTED] bars ([REDACTED])");
}

#[test]
fn a_given_secret_is_masked_at_any_length_and_in_its_encodings() {
    for (value, encoded) in [
        ("x7", "ax7b"),
        ("x7", "a eDc= b"),
        ("x7", "a eDcK b"),
        ("p@ss w/rd", "ap%40ss+w%2frdb"),
        ("p@ss w/rd", "a70 40 73 73 20 77\n2F 72 64b"),
        ("say \"hi\"\n", "asay \\\"hi\\\"\\nb"),
    ] {
        let masked = streamed(&knowing(&[value], Some("db"), true), encoded.as_bytes().chunks(1));
        assert_eq!(outline(&masked).replace(' ', ""), "a«»b", "{encoded}");
    }
    let value = "correct horse battery staple";
    for before in 40..46 {
        let encoded = BASE64_STANDARD.encode(format!("{}{value} and more", "x".repeat(before)));
        let wrapped = format!("{}\n{}", &encoded[..76], &encoded[76..]);
        let masked = outline(&streamed(&knowing(&[value], Some("db"), true), wrapped.as_bytes().chunks(5)));
        assert!(masked.contains("«»") && masked.len() <= wrapped.len() - 32, "{masked}");
    }
}

#[test]
fn an_admins_pattern_masks_its_group_or_else_its_match() {
    let patterns = vec![r"acme_\d+".into(), r"^pin (\d+)$".into()];
    let masker = Masker::new(Rules { patterns, ..Rules::default() }).unwrap();
    assert_eq!(
        outline(&streamed(&masker, b"a acme_12 b\r\npin 1234\r\nno pin 1".chunks(3))),
        "a «» b\r\npin «»\r\nno pin 1"
    );
    assert!(compile_pattern("a*").is_err() && compile_pattern("(").is_err());
}

#[test]
fn only_what_may_become_a_secret_is_held_back() {
    for (text, shown) in
        [("50% done", "50% done"), ("Password: ", "Password: "), ("a\nPASSWORD=hun", "a\nPASSWORD"), ("use gh", "use ")]
    {
        let mut out = Vec::new();
        by_form().stream().feed(text.as_bytes(), None, &mut out);
        assert_eq!(String::from_utf8(out).unwrap(), shown);
    }
}

#[test]
fn a_mask_is_restored_only_from_its_file_and_only_where_it_stays_masked() {
    let (masker, file) = (by_form(), "port=1\nPASSWORD=hunter2\n");
    let restore = |content: String, file: &str| masker.restore(content.as_bytes(), file.as_bytes(), 100);
    let shown = masker.text(file);
    assert_eq!(restore(shown.replace("port=1", "port=2"), file).unwrap(), b"port=2\nPASSWORD=hunter2\n");
    assert_eq!(restore(shown.replace("PASSWORD", "NOTE"), file), None);
    assert_eq!(restore(shown.clone(), "PASSWORD=other1\n"), None);
    for damaged in ["PASSWORD=[MASKED]\n", "PASSWORD=[MASKED:password:0123abc]\n"] {
        assert_eq!(restore(damaged.into(), file), None);
        assert_eq!(restore(damaged.into(), "port=1\n").unwrap(), damaged.as_bytes());
    }
    assert_eq!(restore(shown.clone(), &shown).unwrap(), shown.as_bytes());
}

#[test]
fn originals_leave_out_what_the_gateway_has_stored() {
    let known = vec![Known { value: "stored-one".into(), name: Some("db".into()), is_given: true }];
    let masker = Masker::new(Rules { known, by_form: true, ..Rules::default() }).unwrap();
    let (text, mut originals) = (b"A_TOKEN=abc123def B_TOKEN=x-stored-one", Originals::default());
    let masked = masker.part(text, 0..text.len(), Some(&mut originals));
    assert_eq!(outline(&originals.put_back(&masked, 100)), "A_TOKEN=abc123def B_TOKEN=«»");
}

#[test]
fn a_line_without_an_end_is_held_back_only_so_far() {
    let (mut stream, mut out) = (by_form().stream(), Vec::new());
    for _ in 0..40 {
        stream.feed(&b"key token pass ".repeat(500), None, &mut out);
        assert!(stream.pending().0 <= stream.most_held() as u64);
    }
}

fn documents() -> impl Strategy<Value = String> {
    let lines = vec(prop_oneof![select(SECRETS), select(ORDINARY)], 1..5);
    lines.prop_map(|lines| filled(&lines.join("\n.\n.\n.\n")).replace(['«', '»'], ""))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn where_the_packets_end_makes_no_difference(text in documents(), packet in 1..40usize) {
        let streamed = streamed(&by_form(), text.as_bytes().chunks(packet));
        prop_assert_eq!(String::from_utf8(streamed).unwrap(), by_form().text(&text));
    }

    #[test]
    fn a_new_stream_goes_on_exactly_where_another_stopped(text in documents(), cut in 0..300usize) {
        let (mut first, mut second, mut out) = (by_form().stream(), by_form().stream(), Vec::new());
        let cut = cut.min(text.len());
        first.feed(&text.as_bytes()[..cut], None, &mut out);
        let (held, covered) = first.pending();
        second.resume(covered);
        second.feed(&text.as_bytes()[cut - held as usize..], None, &mut out);
        second.finish(None, &mut out);
        prop_assert_eq!(String::from_utf8(out).unwrap(), by_form().text(&text));
    }

    #[test]
    fn exactly_the_bytes_of_known_values_go_in_a_stream_and_in_pages(
        secrets in vec("[ab]{8,9}", 1..4), text in "(a|b|aaaa|abab|c){0,40}", packet in 1..9usize,
    ) {
        let is_secret = |at: usize| (0..=at).any(|start| secrets.iter().any(|secret| text[start..].starts_with(secret) && at < start + secret.len()));
        let expected: String = text.char_indices().filter(|(at, _)| !is_secret(*at)).map(|(_, letter)| letter).collect();
        let masker = knowing(&secrets.iter().map(String::as_str).collect::<Vec<_>>(), None, false);
        let rest = |masked: Vec<u8>| String::from_utf8(masked).unwrap().replace(REDACTED, "");
        prop_assert_eq!(&rest(streamed(&masker, text.as_bytes().chunks(packet))), &expected);
        let pages = (0..text.len()).step_by(packet).flat_map(|at| masker.part(text.as_bytes(), at..at + packet, None));
        prop_assert_eq!(rest(pages.collect()), expected);
    }

    #[test]
    fn any_bytes_can_be_masked(text in documents(), changes in vec((0..400usize, select(&b"\"'\\\n\0 =:<\xff-"[..])), 0..12), cut in 0..400usize) {
        let mut bytes = text.into_bytes();
        for (at, byte) in changes {
            bytes.insert(at.min(bytes.len()), byte);
        }
        bytes.truncate(cut);
        let mut originals = Originals::default();
        let masked = by_form().part(&bytes, 0..bytes.len(), Some(&mut originals));
        prop_assert_eq!(originals.put_back(&masked, usize::MAX), &bytes[..]);
        redact_credentials(&String::from_utf8_lossy(&bytes));
    }
}
