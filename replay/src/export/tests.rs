use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::Value;
use sshledger_events::{
    Action, Body, CallId, Client, Digest, ExportFormat, Header, Kind, Labels, Request, RequestContext, ShellCommand,
    Time, Tool,
};
use sshledger_projections::Configuration;

use super::{context::Context, details::Details, record::Record};
use crate::visible::is_hidden;

fn written(command: &str, env: &[String], format: ExportFormat, limit: usize) -> String {
    let text = Some(command.to_owned());
    let body = Body::Requested(Request {
        elevates: false,
        action: Action::StartJob(ShellCommand {
            text: command.into(),
            cwd: text.clone(),
            env: env.into(),
            sudo: true,
            ..ShellCommand::default()
        }),
        client: Client { name: text.clone(), address: "[::1]:9".into() },
        context: RequestContext { reason: text.clone(), connection: text, ..RequestContext::default() },
        digest: None,
    });
    let labels = Labels { call: Some(CallId(1)), tool: Some(Tool::StartJob), ..Labels::default() };
    let header = Header { seq: 7, time: Time(1), kind: Kind::Requested, labels, digest: Digest([0; 32]) };
    let (mut call, configuration, details) = (Context::default(), Configuration::default(), Details::default());
    call.apply(&header, Some(&body), &Default::default());
    let mut line = b"before".to_vec();
    Record::of_event("log/1", (&header, Some(&body)), &call, &details, &configuration).write(format, limit, &mut line);
    String::from_utf8(line.strip_prefix(b"before").unwrap().into()).unwrap()
}

#[test]
fn cef_escapes_what_would_start_another_field_or_record() {
    let line = written("a|b \\ suser=root\r\n\u{1b}é", &[], ExportFormat::Cef, usize::MAX);
    assert!(line.contains(r" cs1=a|b \\ suser\=root\r\n<U+001B>é sshledgerCwd="), "{line}");
    assert!(line.contains("|requested|requested: start_job|1|externalId=log/1:7 rt=0 "), "{line}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 12, ..ProptestConfig::default() })]

    #[test]
    fn a_record_is_one_harmless_line_within_its_limit(
        piece in "[a-z =|\\\\\"\n\r\u{0}\u{7f}\u{85}\u{2028}\u{202e}é日😀]{1,12}",
        times in prop_oneof![1..4usize, 100..3000usize],
        names in prop_oneof![0..3usize, 500..2000usize],
    ) {
        let (command, env) = (piece.repeat(times), vec!["NAME".to_owned(); names]);
        for &format in ExportFormat::ALL {
            let (whole, line) = (written(&command, &env, format, usize::MAX), written(&command, &env, format, 7500));
            prop_assert!(line.len() <= 7500 && !line.contains(is_hidden) && line.contains("log/1:7"), "{}", line);
            let is_marked = line.contains("runcated\":true") || line.contains(" sshledgerTruncated=true ");
                prop_assert_eq!(is_marked, whole != line || whole.contains("…[cut]"));
            if format == ExportFormat::Jsonl {
                let [whole, line] = [whole, line].map(|json| serde_json::from_str::<Value>(&json).unwrap());
                prop_assert_eq!(whole["body"]["action"]["command"].as_str(), Some(&command[..]));
                prop_assert!(command.starts_with(line["command"].as_str().unwrap().trim_end_matches("…[cut]")));
            }
        }
    }
}
