//! A small HTTP server whose replies a test can replace. It answers in this process, and if asked
//! on loopback too, from a thread of its own.

use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::oneshot;
use url::Url;

use super::clock;
use crate::host::http::{self, Client, Head};

/// Enough for any test's questions, and flat however long a watcher polls.
const LOG_LIMIT: usize = 5000;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// By tokio's clock, which a simulation can pause.
    pub at: Instant,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// What it asks for, with no value that could be a secret.
    pub fn summary(&self) -> String {
        let named =
            ["Action", "LifecycleHookName", "LifecycleActionResult"].map(|it| self.parameter(it));
        let words = [self.method.clone(), self.path.clone()].into_iter();
        Vec::from_iter(words.chain(named.into_iter().flatten())).join(" ")
    }

    /// A parameter of the query, or of a form in the body.
    pub fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = url::form_urlencoded::parse(self.query.as_bytes())
            .chain(url::form_urlencoded::parse(&self.body));
        pairs
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into_owned())
    }
}

pub struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Body,
    delay: Duration,
}

enum Body {
    Whole(Bytes),
    Stream(BoxStream<'static, Bytes>),
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Bytes>) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: Body::Whole(body.into()),
            delay: Duration::ZERO,
        }
    }

    pub fn json(status: u16, body: &serde_json::Value) -> Self {
        Self::new(status, body.to_string()).header("content-type", "application/json")
    }

    pub fn stream(chunks: impl stream::Stream<Item = Bytes> + Send + 'static) -> Self {
        Self {
            body: Body::Stream(chunks.boxed()),
            ..Self::new(200, "")
        }
    }

    /// Accepts the request, and never answers.
    pub fn silence() -> Self {
        Self::new(200, "").after(Duration::from_secs(86_400))
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn after(mut self, delay: Duration) -> Self {
        self.delay += delay;
        self
    }

    /// As a client in this process gets it.
    pub(super) async fn deliver(self) -> Result<(Head, http::Body), http::Error> {
        self.send().await.map_or_else(unsent, received)
    }

    async fn send(self) -> Result<Outgoing> {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        let mut response = hyper::Response::builder().status(StatusCode::from_u16(self.status)?);
        for (name, value) in self.headers {
            response = response.header(name, value);
        }
        Ok(response.body(match self.body {
            Body::Whole(bytes) => Full::new(bytes).boxed_unsync(),
            Body::Stream(chunks) => {
                StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync()
            }
        })?)
    }
}

/// What a server stands in for.
pub trait Model: Send + 'static {
    fn answer(&mut self, request: &Request) -> Reply;
}

type Interceptor = Box<dyn FnMut(&Request) -> Option<Reply> + Send>;

struct Traffic {
    interceptor: Interceptor,
    delay: Duration,
    log: Vec<Request>,
    count: u64,
}

/// Stops when dropped.
pub struct Server<M> {
    pub url: Url,
    model: Arc<Mutex<M>>,
    traffic: Arc<Mutex<Traffic>>,
    stop: Option<oneshot::Sender<()>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<M: Model> Server<M> {
    pub fn start(model: M) -> Result<Self> {
        Self::start_on("127.0.0.1:0", model)
    }

    pub fn start_on(address: &str, model: M) -> Result<Self> {
        let mut server = Self::in_process(model)?;
        server.listen(address).map(|()| server)
    }

    /// Reached only through [`Self::client`]. Nothing listens at its address.
    pub fn in_process(model: M) -> Result<Self> {
        let traffic = Traffic {
            interceptor: Box::new(|_| None),
            delay: Duration::ZERO,
            log: Vec::new(),
            count: 0,
        };
        Ok(Self {
            url: "http://localhost:0".parse()?,
            model: Arc::new(Mutex::new(model)),
            traffic: Arc::new(Mutex::new(traffic)),
            stop: None,
        })
    }

    pub(super) fn listen(&mut self, address: &str) -> Result<()> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let ((stop, stopped), answer) = (oneshot::channel(), self.answerer());
        (self.url, self.stop) = (
            format!("http://{}", listener.local_addr()?).parse()?,
            Some(stop),
        );
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        std::thread::Builder::new()
            .spawn(move || runtime.block_on(accept(listener, answer, stopped)))?;
        Ok(())
    }

    pub(super) fn client(&self) -> Arc<dyn Client> {
        Arc::new(InProcess(self.answerer()))
    }

    fn answerer(&self) -> Answerer {
        let (model, traffic) = (self.model.clone(), self.traffic.clone());
        Arc::new(move |request| respond(&*model, &traffic, request))
    }

    pub fn model(&self) -> MutexGuard<'_, M> {
        lock(&self.model)
    }

    /// `interceptor` sees each request first. Where it gives a reply, the model is not asked.
    pub fn intercept(&self, interceptor: impl FnMut(&Request) -> Option<Reply> + Send + 'static) {
        lock(&self.traffic).interceptor = Box::new(interceptor);
    }

    pub fn delay_replies(&self, delay: Duration) {
        lock(&self.traffic).delay = delay;
    }

    pub fn requests(&self) -> Vec<Request> {
        lock(&self.traffic).log.clone()
    }

    pub fn request_count(&self) -> u64 {
        lock(&self.traffic).count
    }
}

type Answerer = Arc<dyn Fn(Request) -> Reply + Send + Sync>;

fn respond(model: &Mutex<dyn Model>, traffic: &Mutex<Traffic>, request: Request) -> Reply {
    let mut traffic = lock(traffic);
    let intercepted = (traffic.interceptor)(&request);
    let reply = intercepted.unwrap_or_else(|| {
        model
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .answer(&request)
    });
    traffic.count += 1;
    if traffic.log.len() < LOG_LIMIT {
        traffic.log.push(request);
    }
    reply.after(traffic.delay)
}

async fn accept(
    listener: TcpListener,
    answer: Answerer,
    mut stopped: oneshot::Receiver<()>,
) -> Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    loop {
        let (socket, _) = tokio::select! {
            accepted = listener.accept() => accepted?,
            _ = &mut stopped => return Ok(()),
        };
        let _ = socket.set_nodelay(true);
        let answer = answer.clone();
        let service = service_fn(move |request| exchange(answer.clone(), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

type Outgoing = hyper::Response<http_body_util::combinators::UnsyncBoxBody<Bytes, Infallible>>;

struct InProcess(Answerer);

#[async_trait]
impl Client for InProcess {
    async fn exchange(&self, request: http::Request) -> Result<(Head, http::Body), http::Error> {
        let host = &request.url[url::Position::BeforeHost..url::Position::AfterPort];
        let start = hyper::Request::builder()
            .method(request.method)
            .uri(request.url.as_str())
            .header("host", host);
        let outgoing =
            (request.headers.iter()).fold(start, |all, (name, value)| all.header(name, value));
        let answered = async {
            exchange(
                self.0.clone(),
                outgoing.body(Full::<Bytes>::from(request.body))?,
            )
            .await
        };
        answered.await.map_or_else(unsent, received)
    }
}

fn received(response: Outgoing) -> Result<(Head, http::Body), http::Error> {
    let (head, body) = response.into_parts();
    let chunks = body.into_data_stream().map(|Ok(chunk)| Ok(chunk));
    Ok(((head.status, head.headers), chunks.boxed()))
}

fn unsent(error: anyhow::Error) -> Result<(Head, http::Body), http::Error> {
    Err(http::Error::Other(error.to_string()))
}

async fn exchange<B>(answer: Answerer, request: hyper::Request<B>) -> Result<Outgoing>
where
    B: BodyExt<Error: std::error::Error + Send + Sync + 'static>,
{
    let (head, body) = request.into_parts();
    let reply = answer(Request {
        method: head.method.to_string(),
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        headers: head.headers,
        body: body.collect().await?.to_bytes(),
        at: clock::instant(),
    });
    reply.send().await
}
