//! A receiver can tell a quiet gateway from one that is dead, or that has dropped it.

use super::{TOKEN, id_of, in_file, refusals::StandIn};
use crate::support::*;

#[test]
fn a_quiet_gateway_sends_heartbeats_and_records_none() {
    let (gateway, mut beats) = (Gateway::start(), Vec::new());
    let file = gateway.path("sink");
    gateway.cli(&["settings", "set", "sinkHeartbeatSec", "1"]);
    gateway.cli(&["sink", "add", "siem", "file", file.to_str().unwrap()]);
    let events = gateway.rows(&["events"]).len();
    wait_until("two heartbeats have come", || {
        beats = in_file(&file).into_iter().filter(|record| record["metadata"]["event_code"] == "heartbeat").collect();
        beats.len() >= 2
    });
    assert_ne!(id_of(&beats[0]), id_of(&beats[1]));
    assert_eq!(gateway.rows(&["events"]).len(), events);
}

#[test]
fn a_sink_that_is_removed_while_the_gateway_is_stopped_is_told_at_once_or_at_the_next_start() {
    for statuses in [&[][..], &[503]] {
        let (mut gateway, receiver) = (Gateway::stopped(), StandIn::answering(statuses));
        gateway.cli_with_input(&["sink", "add", "siem", "hec", &receiver.url], TOKEN);
        let secrets = gateway.files().iter().filter(|file| file.starts_with(gateway.home().join("secrets"))).count();
        gateway.cli(&["sink", "remove", "siem"]);
        assert_eq!(gateway.events("sink_closed").len(), usize::from(statuses.is_empty()));

        gateway.serve();
        wait_until("the sink is closed", || {
            gateway.events("sink_closed").iter().any(|it| it["body"]["notified"] == true)
        });
        let last = receiver.bodies().pop().unwrap();
        assert!(last.contains("sink_removed") && !receiver.bodies().concat().contains("gateway_started"), "{last}");
        wait_until("its token is gone", || {
            gateway.files().iter().filter(|file| file.starts_with(gateway.home().join("secrets"))).count()
                == secrets - 1
        });
    }
}
