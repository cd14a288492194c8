//! The witness's HTTP routes.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use parking_lot::Mutex;

use crate::{Epochs, Store, messages::Submission, store::Refusal};

const REQUEST_BYTES: usize = 256 << 10;

/// One lock covers the check of a checkpoint and its storing, so no slower request can take a log back.
type Shared = Arc<Mutex<Store>>;

pub fn router(store: Store) -> Router {
    Router::new()
        .route("/add-checkpoint", post(add_checkpoint))
        .route("/add-epochs", post(add_epochs))
        .route("/{log}/checkpoint", get(checkpoint))
        .route("/{log}/later", get(later))
        .layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .with_state(Arc::new(Mutex::new(store)))
}

async fn locked<T: Send + 'static>(
    store: Shared,
    work: impl FnOnce(&mut Store) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(move || work(&mut store.lock())).await.map_err(std::io::Error::other)?
}

async fn add_checkpoint(State(store): State<Shared>, body: String) -> Result<String, Refusal> {
    locked(store, move |store| store.add_checkpoint(&Submission::parse(&body).ok_or(Refusal::Malformed)?)).await
}

async fn add_epochs(State(store): State<Shared>, body: String) -> Result<String, Refusal> {
    locked(store, move |store| {
        store.add_epochs(&serde_json::from_str::<Epochs>(&body).map_err(|_| Refusal::Malformed)?)
    })
    .await
}

async fn checkpoint(State(store): State<Shared>, Path(log): Path<String>) -> Result<String, Refusal> {
    locked(store, move |store| store.checkpoint(&log).ok_or(Refusal::UnknownLog)).await
}

async fn later(State(store): State<Shared>, Path(log): Path<String>) -> Result<Json<Vec<String>>, Refusal> {
    locked(store, move |store| Ok(Json(store.later(&log)))).await
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::Conflict(size) => {
                return (StatusCode::CONFLICT, [(header::CONTENT_TYPE, "text/x.tlog.size")], format!("{size}\n"))
                    .into_response();
            }
            Self::Malformed => StatusCode::BAD_REQUEST,
            Self::UnknownLog => StatusCode::NOT_FOUND,
            Self::NotSigned => StatusCode::FORBIDDEN,
            Self::Inconsistent => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Storage(error) => {
                tracing::error!("nothing is cosigned, since it cannot be stored: {error}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        (status, format!("{self}\n")).into_response()
    }
}
