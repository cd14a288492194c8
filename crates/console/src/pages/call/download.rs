//! A call's exact output, or its bundle, as a file.

use std::io;

use axum::{body::Body, extract::Path, response::Response};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use sshledger_admin::requests::inquiries;
use sshledger_events::{CallId, Stream};
use sshledger_replay::query::{
    bundle::{BundleOrder, BundleRow},
    show::{CallRecord, OutputPiece},
};

use crate::{
    Problem, SignedIn,
    pages::{
        download::{body, file},
        reply::invalid,
    },
};

pub async fn download(who: SignedIn, Path((call, what)): Path<(CallId, String)>) -> Response {
    file(&who, named_body(&who, call, &what).await)
}

async fn named_body(who: &SignedIn, call: CallId, what: &str) -> Result<(String, Body), Problem> {
    let decode = |base64: Option<String>| BASE64.decode(base64.unwrap_or_default()).map_err(io::Error::other);
    if what == "bundle" {
        let (calls, (connections, since, until, outside)) = (vec![call.to_string()], Default::default());
        let order = inquiries::Bundle(BundleOrder { calls, connections, since, until, outside });
        let bytes = move |row| decode(if let Some(BundleRow::Piece(base64)) = row { Some(base64) } else { None });
        return Ok((format!("{call}.bundle"), body(who, order, bytes).await?));
    }
    let stream: Stream = what.parse().map_err(|_| invalid("a call can be downloaded as stdout, stderr or bundle"))?;
    let record: CallRecord = who.ask(inquiries::Show { call: call.to_string() }).await?;
    let mark = if record.call.is_open() || super::output::gap(&record).is_some() { ".incomplete" } else { "" };
    let bytes = move |piece: Option<OutputPiece>| decode(piece.map(|piece| piece.base64));
    Ok((
        format!("{call}{mark}.{stream}"),
        body(who, inquiries::Output { call: call.to_string(), stream }, bytes).await?,
    ))
}
