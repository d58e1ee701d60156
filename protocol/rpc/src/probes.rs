//! The HTTP port for Prometheus and the kubelet.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use crate::grpc::accept;

const MAX_CONNECTIONS: usize = 64;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves `/metrics` (OpenMetrics text, from `metrics`), `/healthz` (always 200) and `/readyz` (200 while `ready`).
pub async fn serve_http<M, F, R>(listener: TcpListener, metrics: M, ready: R)
where
    M: Fn() -> F + Send + Sync + 'static,
    F: Future<Output = String> + Send,
    R: Fn() -> bool + Send + Sync + 'static,
{
    // One page is made at a time, which bounds what scrapes can cost.
    let pages = Arc::new((Mutex::new(metrics), ready));
    let mut connections = JoinSet::new();
    let mut order = std::collections::VecDeque::new();
    loop {
        let stream = TokioIo::new(accept(&listener).await);
        let pages = pages.clone();
        let service = service_fn(move |request: Request<_>| {
            let pages = pages.clone();
            async move {
                Ok::<_, Infallible>(match request.uri().path() {
                    "/metrics" => {
                        let metrics = pages.0.lock().await;
                        respond(StatusCode::OK, OPEN_METRICS, metrics().await)
                    }
                    "/healthz" => text(StatusCode::OK, "ok\n"),
                    "/readyz" if (pages.1)() => text(StatusCode::OK, "ready\n"),
                    "/readyz" => text(StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
                    _ => text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n"),
                })
            }
        });
        let connection = http1::Builder::new().keep_alive(false).max_buf_size(8192).serve_connection(stream, service);
        while connections.try_join_next().is_some() {}
        order.retain(|connection: &tokio::task::AbortHandle| !connection.is_finished());
        order.push_back(connections.spawn(tokio::time::timeout(CONNECTION_LIFETIME, connection)));
        // The oldest goes, so that idle connections cannot keep a probe out.
        if order.len() > MAX_CONNECTIONS
            && let Some(oldest) = order.pop_front()
        {
            oldest.abort();
        }
    }
}

fn text(status: StatusCode, body: &str) -> Response<Full<Bytes>> {
    respond(status, "text/plain", body.to_owned())
}

fn respond(status: StatusCode, content_type: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
