//! The coordinator's web page, its metrics and its health routes. All but health need the token.

pub mod charts;
pub mod pages;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Form, Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use serde::Deserialize;
use tenon_model::{JobId, JobState, Result, WorkerStatus};
use tenon_proto::{Token, random_text};

use crate::registry::Registry;

const COOKIE: &str = "tenon_session";
const JOBS_SHOWN: usize = 100;
/// Nothing may run, and nothing may load from elsewhere.
const POLICY: &str = "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'";

#[derive(Clone)]
struct Web {
    registry: Arc<Registry>,
    token: Token,
    /// What the cookie holds. It is not the token, which a page on another port of the same host would be sent.
    session: Token,
    set_cookie: String,
}

pub fn router(registry: Arc<Registry>, token: Token, uses_tls: bool) -> Result<Router> {
    let secret = random_text()?;
    let set_cookie =
        format!("{COOKIE}={secret}; Path=/; HttpOnly; SameSite=Strict{}", if uses_tls { "; Secure" } else { "" });
    let web = Web { registry, token, session: Token::new(&secret)?, set_cookie };
    Ok(Router::new()
        .route("/", get(overview))
        .route("/jobs/{id}", get(job))
        .route("/metrics", get(metrics))
        .route_layer(middleware::from_fn_with_state(web.clone(), require_token))
        .route("/login", get(async || pages::login(false)).post(log_in))
        .route("/style.css", get(async || ([(header::CONTENT_TYPE, "text/css")], include_str!("style.css"))))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .layer(middleware::map_response(async |response: Response| {
            (
                [
                    (header::CONTENT_SECURITY_POLICY, POLICY),
                    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                    (header::CACHE_CONTROL, "no-store"),
                ],
                response,
            )
        }))
        .with_state(web))
}

impl Web {
    fn admits(&self, headers: &HeaderMap) -> bool {
        let cookies = headers
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|cookies| cookies.split(';'));
        let mut sessions = cookies.filter_map(|cookie| cookie.trim().strip_prefix(COOKIE)?.strip_prefix('='));
        headers.get(header::AUTHORIZATION).is_some_and(|given| self.token.admits(given.as_bytes()))
            || sessions.any(|given| self.session.is(given))
    }

    async fn workers(&self) -> Vec<WorkerStatus> {
        self.registry.runner.dispatcher.workers().await.unwrap_or_default()
    }
}

async fn require_token(State(web): State<Web>, request: Request, next: Next) -> Response {
    if web.admits(request.headers()) {
        next.run(request).await
    } else {
        (StatusCode::UNAUTHORIZED, pages::login(false)).into_response()
    }
}

#[derive(Deserialize)]
struct Login {
    token: String,
}

async fn log_in(State(web): State<Web>, Form(login): Form<Login>) -> Response {
    match web.token.is(&login.token) {
        true => ([(header::SET_COOKIE, web.set_cookie)], Redirect::to("/")).into_response(),
        false => (StatusCode::UNAUTHORIZED, pages::login(true)).into_response(),
    }
}

async fn overview(State(web): State<Web>) -> Response {
    pages::overview(&web.workers().await, &web.registry.list(JobId(u64::MAX), JOBS_SHOWN)).into_response()
}

async fn job(State(web): State<Web>, Path(id): Path<u64>) -> Response {
    let Ok(handle) = web.registry.find(JobId(id)) else {
        return (StatusCode::NOT_FOUND, pages::no_such_job(id)).into_response();
    };
    let status = handle.status.borrow().clone();
    pages::job(&status, &handle.attempts.lock(), &handle.partition_bytes.lock()).into_response()
}

async fn metrics(State(web): State<Web>) -> Response {
    let running =
        web.registry.list(JobId(u64::MAX), usize::MAX).iter().filter(|job| job.state == JobState::Running).count();
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], web.registry.metrics.encode(&web.workers().await, running))
        .into_response()
}

async fn ready(State(web): State<Web>) -> (StatusCode, &'static str) {
    if web.workers().await.is_empty() {
        (StatusCode::SERVICE_UNAVAILABLE, "no worker\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}
