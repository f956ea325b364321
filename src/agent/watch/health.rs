//! The loopback endpoint that Azure's Application Health extension polls.
//!
//! Health here means "this VM's launch succeeded", and is never taken back: a control plane
//! that is down later must not get a whole scale set replaced.

use std::cell::Cell;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use crate::agent::instance::Instance;
use crate::agent::life;
use crate::agent::report::{BOOT, Report, RunResult};
use crate::host::state::State;

/// Served unasked on a cloud that has no launch hooks.
const USUAL_PORT: u16 = 10280;
/// Any local program may connect, and none may crowd the probe out or use up descriptors.
const MOST_CONNECTIONS: usize = 256;
const CONNECTION_LIFE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Health {
    Launching,
    Healthy,
    Failed,
}

pub struct Endpoint {
    port: u16,
    state: State,
    was_healthy: Cell<bool>,
}

impl Endpoint {
    pub fn of(instance: &Instance) -> Option<Self> {
        let asked = instance.spec.lifecycle.as_ref()?.health_port;
        let usual = instance.hooks().is_none().then_some(USUAL_PORT);
        Some(Self {
            port: asked.map(u16::from).or(usual)?,
            state: instance.state.clone(),
            was_healthy: Cell::new(false),
        })
    }

    pub async fn serve(&self) -> Infallible {
        let listener = self.listen().await;
        let arrivals = stream::repeat(()).then(async |()| listener.accept().await);
        let serving = arrivals.for_each_concurrent(MOST_CONNECTIONS, async |arrival| {
            let Ok((socket, _)) = arrival else {
                return sleep(PAUSE).await;
            };
            let service = service_fn(|request| {
                std::future::ready(Ok::<_, Infallible>(reply(
                    request.uri().path(),
                    self.health(),
                )))
            });
            let mut builder = http1::Builder::new();
            let exchange = builder
                .keep_alive(false)
                .serve_connection(TokioIo::new(socket), service);
            let _ = timeout(CONNECTION_LIFE, exchange).await;
        });
        serving.await;
        std::future::pending().await
    }

    /// A port that is taken is no reason to stop watching for notices.
    async fn listen(&self) -> TcpListener {
        let mut has_complained = false;
        loop {
            match TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await {
                Ok(listener) => {
                    tracing::info!("answering health probes on port {}", self.port);
                    return listener;
                }
                Err(_) if has_complained => {}
                Err(error) => {
                    tracing::error!("cannot answer health probes on port {}: {error}", self.port)
                }
            }
            has_complained = true;
            sleep(PAUSE).await;
        }
    }

    fn health(&self) -> Health {
        let has_launched = || !life::load(&self.state).owes_launch();
        if self.was_healthy.get() || has_launched() {
            self.was_healthy.set(true);
            return Health::Healthy;
        }
        match Report::read(&self.state.host, BOOT) {
            Ok(Some(report)) if report.result == RunResult::Failed => Health::Failed,
            _ => Health::Launching,
        }
    }
}

/// With binary states any 200 is healthy, whatever its body, so each kind has its own path.
fn reply(path: &str, health: Health) -> Response<Full<Bytes>> {
    const HEALTHY: &str = r#"{"ApplicationHealthState":"Healthy"}"#;
    const UNHEALTHY: &str = r#"{"ApplicationHealthState":"Unhealthy"}"#;
    let (status, body) = match (path.trim_matches('/'), health) {
        ("rich" | "binary", Health::Healthy) => (StatusCode::OK, HEALTHY),
        ("rich" | "binary", Health::Launching) => (StatusCode::SERVICE_UNAVAILABLE, ""),
        ("rich", Health::Failed) => (StatusCode::OK, UNHEALTHY),
        ("binary", Health::Failed) => (StatusCode::SERVICE_UNAVAILABLE, UNHEALTHY),
        _ => (StatusCode::NOT_FOUND, "ask for /rich or /binary"),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response
}
