//! Notices of waiting calls, to a receiver on loopback.

use std::{
    future::IntoFuture,
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    time::Duration,
};

use axum::{Json, Router, http::StatusCode, routing::post};

use crate::support::*;

const SECRET_PATH: &str = "/services/T000/B000/e3b0c44298fc1c14";

#[test]
fn a_waiting_call_is_announced_once_it_gets_through_and_its_words_stay_text() {
    static IS_UP: AtomicBool = AtomicBool::new(false);
    let Some(Scene { gateway, agent, host: _host }) = Scene::asking() else { return };
    let (runtime, (sender, notices)) = (tokio::runtime::Runtime::new().unwrap(), mpsc::channel());
    let receive = move |Json(notice): Json<Value>| async move {
        if !IS_UP.swap(true, Ordering::Relaxed) {
            return StatusCode::SERVICE_UNAVAILABLE;
        }
        sender.send(notice).unwrap();
        StatusCode::OK
    };
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}{SECRET_PATH}", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, Router::new().route(SECRET_PATH, post(receive))).into_future());
    let next = || notices.recv_timeout(Duration::from_secs(120)).unwrap();

    assert_says(gateway.cli_fails_with_input(1, &["webhook", "set"], "hooks.test/a"), "must start with https://");
    gateway.cli_with_input(&["webhook", "set", "--format", "json"], &format!(" {url}\r\n"));
    let first = agent.on_host("exec", json!({"command": "touch one", "env": {"TOKEN": "hunter2hunter2"}}));
    let (notice, link) = (next(), format!("{}/#call-{}", gateway.console_url(), id(&first)));
    assert_fields(
        &notice,
        json!({"callId": id(&first), "url": link, "agent": "coder", "connection": "web", "command": "touch one"}),
    );
    assert!(!notice.to_string().contains("hunter2"));
    assert_says(gateway.trace(), "it answered 503");
    assert_says(gateway.cli(&["webhook", "test"]), "It took the latest message");
    assert_eq!(next(), json!({"event": "test"}));

    gateway.cli(&["break-glass", "--reason", "an outage"]);
    gateway.cli(&["break-glass", "--end"]);
    assert_fields(&next(), json!({"event": "break_glass", "text": "an outage"}));

    // The first still waits, and is not announced again.
    gateway.cli_with_input(&["webhook", "set"], &url);
    let second =
        agent.on_host("exec", json!({"command": "echo '<!channel>' \u{202e}", "reason": "<https://a.test|*urgent*>"}));
    let notice = next();
    assert_says(notice["text"].as_str().unwrap(), &format!("/#call-{}|", id(&second)));
    let texts = [1, 2].map(|block| &notice["blocks"][block]["text"]);
    assert_fields(
        texts[0],
        json!({"type": "plain_text", "text": "coder on web: echo '&lt;!channel&gt;' &lt;U+202E&gt;"}),
    );
    assert_fields(texts[1], json!({"type": "plain_text", "text": "Reason: &lt;https://a.test|*urgent*&gt;"}));
    assert_eq!(gateway.places_holding(SECRET_PATH), [""; 0]);
    assert_eq!(gateway.row(&["webhook", "remove"])["format"], Value::Null);
}
