//! An answer as a file, sent as it is read.

use std::io;

use axum::{
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use sshledger_admin::{requests, requests::Answers};

use sshledger_replay::{Spreadsheet, Tabular};

use super::{Problem, Section, SignedIn, framed};

/// `name` holds nothing that a header would have to escape.
pub fn file(who: &SignedIn, named: Result<(String, Body), Problem>) -> Response {
    match named {
        Ok((name, body)) => {
            let name = format!("attachment; filename=\"{name}\"");
            ([(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, &name)], body)
                .into_response()
        }
        Err(problem) => framed(who, Section::History, "Download", Err(problem)),
    }
}

/// `pick` gives the row of the sheet, if the answer's row is one.
pub async fn csv<T: DeserializeOwned + Send + 'static, Row: Tabular + 'static>(
    who: &SignedIn,
    name: &str,
    inquiry: Result<impl Answers<T>, Problem>,
    pick: fn(T) -> Option<Row>,
) -> Response {
    let mut sheet = Spreadsheet::default();
    let lines = move |row: Option<T>| match row {
        Some(row) => pick(row).map_or(Ok(Vec::new()), |row| sheet.add(&row)),
        None => std::mem::take(&mut sheet).finish(),
    };
    file(who, async { Ok((name.into(), body(who, inquiry?, lines).await?)) }.await)
}

/// Waits for the first row, so that a refusal is a page and not a broken file. `bytes` is given None at the end.
pub async fn body<T: DeserializeOwned + Send + 'static>(
    who: &SignedIn,
    inquiry: impl Answers<T>,
    mut bytes: impl FnMut(Option<T>) -> io::Result<Vec<u8>> + Send + 'static,
) -> Result<Body, Problem> {
    let message = "too many downloads are under way. Try again in a minute".into();
    let rows = requests::stream::<T>(who.operator.clone(), inquiry.into_request());
    let mut rows = Box::pin(rows.ok_or(Problem { status: StatusCode::TOO_MANY_REQUESTS, message })?.fuse());
    let first = rows.try_next().await?;
    let rows = stream::iter(first.map(Ok)).chain(rows).map_ok(Some).chain(stream::iter([Ok(None)]));
    Ok(Body::from_stream(rows.map(move |row| bytes(row.map_err(io::Error::other)?))))
}
