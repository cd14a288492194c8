//! The input is a run of events, framed as in a bundle. Their digests are made right, as anyone's own bundle has them.

#![no_main]

use sshledger_events::{Body, Digest, Header, Sealed, Seq, StoredEvent};
use sshledger_fuzz::records::records;
use sshledger_projections::{Selection, State};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut state, mut log) = (State::default(), Vec::new());
    for event in records(input).chunk_by(|_, (next, _)| *next == b'B') {
        let Ok(header) = Header::decode(event[0].1) else { continue };
        assert_eq!(Header::decode(&header.encode()), Ok(header));
        // Numbers are checked before anything is folded.
        let header = Header { seq: log.len() as Seq, ..header };
        let body = event.get(1).and_then(|(_, salted)| decoded(header, salted));
        if let Some(body) = &body {
            assert_eq!(decoded(header, Sealed::new(body).bytes()).as_ref(), Some(body));
            serde_json::to_string(body).unwrap();
        }
        if body.is_some() || !State::reads_body(header.kind) {
            state.apply(&header, body.as_ref().filter(|_| State::reads_body(header.kind)));
            log.push(header);
        }
    }
    outlines_keep_to_their_calls(&state, &log);
    an_erasure_takes_its_calls_content_once(state, &log);
});

fn decoded(header: Header, salted: &[u8]) -> Option<Body> {
    let header = Header { digest: Digest::from(blake3::hash(salted)), ..header };
    StoredEvent::new(header.seq, &header.encode(), Some(salted)).body(&header).ok()
}

fn outlines_keep_to_their_calls(state: &State, log: &[Header]) {
    assert!(state.queue.open().iter().all(|id| state.history.get(*id).is_some()));
    for call in state.history.calls().iter() {
        let outline = state.outline(call.id).unwrap();
        assert!(outline.steps.is_sorted() && outline.stdout.is_sorted_by_key(|chunk| chunk.seq));
        assert!(outline.steps.iter().all(|seq| log[*seq as usize].labels.call == Some(call.id)));
        for chunk in outline.stdout.iter().chain(&outline.stderr) {
            let labels = log[chunk.seq as usize].labels;
            assert_eq!(labels.length, Some(chunk.length));
            assert!(labels.call == Some(call.id) || state.jobs.all().iter().any(|job| labels.call == Some(job.id)));
        }
    }
}

fn an_erasure_takes_its_calls_content_once(mut state: State, log: &[Header]) {
    let latest = state.history.calls().last().and_then(|call| state.history.get(call.id));
    let (Some(call), Some(last)) = (latest, log.last()) else { return };
    let mut selection = Selection::default();
    if state.why_kept(&call).is_some() || !state.select(&call, false, &mut selection) {
        return;
    }
    let erased = selection.into_event(None, String::new(), false);
    for seq in erased.ranges.iter().flat_map(|(first, last)| *first..=*last) {
        let labels = log[seq as usize].labels;
        assert!(labels.call.or(labels.parent).is_some(), "event {seq} belongs to no call");
    }
    let erased = Body::Erased(erased);
    state.apply(&Header { seq: last.seq + 1, kind: erased.kind(), labels: Default::default(), ..*last }, Some(&erased));
    let call = state.history.get(call.id).unwrap();
    assert!(call.erased && !state.select(&call, false, &mut Selection::default()));
}
