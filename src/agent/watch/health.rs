//! The loopback endpoint that Azure's Application Health extension polls.
//!
//! Health here means "this VM's launch succeeded", and is never taken back: a control plane
//! that is down later must not get a whole scale set replaced.

use std::cell::{Cell, RefCell};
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
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::agent::instance::Instance;
use crate::agent::last_good::LastGood;
use crate::agent::life;
use crate::agent::options::Options;
use crate::agent::report::{BOOT, Report, RunResult};
use crate::host::state::State;
use crate::spec::{Cloud, Spec};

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
    port: watch::Sender<Option<u16>>,
    state: RefCell<State>,
    was_healthy: Cell<bool>,
}

impl Endpoint {
    /// From what this machine has saved, since metadata may be slow to come and a single refused
    /// probe counts as unhealthy.
    pub fn as_last_known(Options { host, cloud, .. }: &Options) -> Self {
        let saved = LastGood::of_this_machine(host).ok().flatten();
        let instance = saved.as_ref().map_or("", |it| it.facts.instance_id());
        Self {
            port: watch::Sender::new(saved.as_ref().and_then(|it| port_of(&it.spec, *cloud))),
            state: RefCell::new(State::new(host, instance)),
            was_healthy: Cell::new(false),
        }
    }

    /// Answers for the instance as it is now known. A port that stays the same stays open.
    pub fn follow(&self, instance: &Instance) {
        if self.state.borrow().instance != instance.state.instance {
            self.state.replace(instance.state.clone());
            self.was_healthy.set(false);
        }
        let port = port_of(&instance.spec, instance.options.cloud);
        (self.port).send_if_modified(|old| std::mem::replace(old, port) != port);
    }

    pub async fn serve(&self) -> Infallible {
        let mut ports = self.port.subscribe();
        loop {
            let port = *ports.borrow_and_update();
            let serving = async {
                if let Some(port) = port {
                    Box::pin(self.serve_on(port)).await;
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                _ = ports.changed() => {}
                never = serving => return never,
            }
        }
    }

    async fn serve_on(&self, port: u16) {
        let listener = listen(port).await;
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
    }

    fn health(&self) -> Health {
        let state = self.state.borrow();
        if self.was_healthy.get() || !life::load(&state).owes_launch() {
            self.was_healthy.set(true);
            return Health::Healthy;
        }
        match Report::read(&state.host, BOOT) {
            Ok(Some(report)) if report.result == RunResult::Failed => Health::Failed,
            _ => Health::Launching,
        }
    }
}

fn port_of(spec: &Spec, cloud: Cloud) -> Option<u16> {
    let asked = spec.lifecycle.as_ref()?.health_port;
    (asked.map(u16::from)).or((!cloud.has_hooks()).then_some(USUAL_PORT))
}

/// A port that is taken is no reason to stop watching for notices.
async fn listen(port: u16) -> TcpListener {
    let mut has_complained = false;
    loop {
        match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
            Ok(listener) => {
                tracing::info!("answering health probes on port {port}");
                return listener;
            }
            Err(_) if has_complained => {}
            Err(error) => tracing::error!("cannot answer health probes on port {port}: {error}"),
        }
        has_complained = true;
        sleep(PAUSE).await;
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
