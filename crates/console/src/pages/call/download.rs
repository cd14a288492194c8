//! A call's exact output, or its bundle, as a file.

use std::io;

use axum::{
    body::Body,
    extract::Path,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use sshledger_admin::{
    requests,
    requests::{Answers, inquiries},
};
use sshledger_events::{CallId, Stream};
use sshledger_replay::query::{
    bundle::{BundleOrder, BundleRow},
    show::OutputPiece,
};

use crate::{
    Problem, SignedIn,
    layout::Section,
    pages::{framed, reply::invalid},
};

pub async fn download(who: SignedIn, Path((call, what)): Path<(CallId, String)>) -> Response {
    let body = match what.parse::<Stream>() {
        Ok(stream) => {
            body(&who, inquiries::Output { call: call.to_string(), stream }, |piece: OutputPiece| piece.base64).await
        }
        Err(_) if what == "bundle" => {
            let (calls, (connections, since, until, outside)) = (vec![call.to_string()], Default::default());
            let order = inquiries::Bundle(BundleOrder { calls, connections, since, until, outside });
            body(&who, order, |row| if let BundleRow::Piece(base64) = row { base64 } else { String::new() }).await
        }
        Err(_) => Err(invalid("a call can be downloaded as stdout, stderr or bundle")),
    };
    let name = format!("attachment; filename=\"{call}.{}\"", what.trim());
    match body {
        Ok(body) => ([(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, &name)], body)
            .into_response(),
        Err(problem) => framed(&who, Section::History, "Download", Err(problem)),
    }
}

/// A refusal comes before the first row. A later failure breaks the download, so that it cannot pass for whole.
async fn body<T: DeserializeOwned + Send + 'static>(
    who: &SignedIn,
    inquiry: impl Answers<T>,
    base64: fn(T) -> String,
) -> Result<Body, Problem> {
    let message = "too many downloads are under way. Try again in a minute".into();
    let rows = requests::stream::<T>(who.operator.clone(), inquiry.into_request());
    let mut rows = Box::pin(rows.ok_or(Problem { status: StatusCode::TOO_MANY_REQUESTS, message })?);
    let first = rows.try_next().await?;
    let rows = stream::iter(first.map(Ok)).chain(rows).map_err(io::Error::other);
    Ok(Body::from_stream(rows.map(move |row| BASE64.decode(base64(row?)).map_err(io::Error::other))))
}
