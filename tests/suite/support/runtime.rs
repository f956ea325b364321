//! A container runtime's CRI socket, whose pulls end when and how a test says.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use h2::server::SendResponse;
use hyper::body::Bytes;
use prost::Message;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;

#[derive(Message)]
struct Asked {
    #[prost(message, required, tag = 1)]
    image: Named,
    #[prost(message, optional, tag = 2)]
    auth: Option<Auth>,
}

#[derive(Message)]
struct Named {
    #[prost(string, tag = 1)]
    name: String,
}

#[derive(Message)]
struct Auth {
    #[prost(string, tag = 1)]
    username: String,
    #[prost(string, tag = 2)]
    password: String,
}

/// `image { id: "x", size: 3 MiB }`.
const FOUND: &[u8] = b"\x0a\x08\x0a\x01x\x20\x80\x80\xc0\x01";

#[derive(Default)]
pub struct Model {
    pub images: BTreeSet<String>,
    /// Each pull that has begun: its image, and then any `username:password`.
    pub pulls: Vec<String>,
    /// While this is set, no pull ends.
    pub is_stalled: bool,
    /// A gRPC status and message, for the pulls whose entry in `pulls` is this.
    pub refusals: BTreeMap<String, (u8, String)>,
}

pub struct Runtime {
    model: Arc<Mutex<Model>>,
    _stop: oneshot::Sender<()>,
}

impl Runtime {
    pub fn at(socket: &Path) -> Self {
        std::fs::create_dir_all(socket.parent().unwrap()).unwrap();
        let listener = std::os::unix::net::UnixListener::bind(socket).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (model, (_stop, stopped)) = (Arc::<Mutex<Model>>::default(), oneshot::channel());
        let shared = model.clone();
        std::thread::spawn(move || {
            let mut executor = tokio::runtime::Builder::new_current_thread();
            executor.enable_all().build().unwrap().block_on(async {
                let listener = UnixListener::from_std(listener).unwrap();
                tokio::spawn(async move {
                    while let Ok((stream, _)) = listener.accept().await {
                        tokio::spawn(serve(stream, shared.clone()));
                    }
                });
                let _ = stopped.await;
            });
        });
        Self { model, _stop }
    }

    pub fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock().unwrap()
    }

    pub fn pulls(&self) -> Vec<String> {
        self.model().pulls.clone()
    }

    pub fn refuse(&self, pull: &str, code: u8, message: &str) {
        (self.model().refusals).insert(pull.to_owned(), (code, message.to_owned()));
    }
}

async fn serve(stream: UnixStream, model: Arc<Mutex<Model>>) -> Result<(), h2::Error> {
    let mut connection = h2::server::handshake(stream).await?;
    while let Some((request, reply)) = connection.accept().await.transpose()? {
        tokio::spawn(answer(request, reply, model.clone()));
    }
    Ok(())
}

async fn answer(
    request: hyper::Request<h2::RecvStream>,
    mut reply: SendResponse<Bytes>,
    model: Arc<Mutex<Model>>,
) -> Result<(), h2::Error> {
    let (head, mut receiving) = request.into_parts();
    let mut body = Vec::new();
    while let Some(chunk) = receiving.data().await.transpose()? {
        body.extend_from_slice(&chunk);
    }
    let Asked { image, auth } = Asked::decode(&body[5..]).unwrap();
    let mut message: &[u8] = b"";
    if head.uri.path() == "/runtime.v1.ImageService/PullImage" {
        let login = auth.map(|it| format!(" {}:{}", it.username, it.password));
        let pull = format!("{}{}", image.name, login.unwrap_or_default());
        model.lock().unwrap().pulls.push(pull.clone());
        while model.lock().unwrap().is_stalled {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let mut model = model.lock().unwrap();
        if let Some((code, words)) = model.refusals.get(&pull) {
            let refusal = hyper::Response::builder()
                .header("grpc-status", code.to_string())
                .header("grpc-message", words.replace('%', "%25"));
            return reply
                .send_response(refusal.body(()).unwrap(), true)
                .map(drop);
        }
        model.images.insert(image.name);
    } else if model.lock().unwrap().images.contains(&image.name) {
        message = FOUND;
    }
    let mut sending = reply.send_response(hyper::Response::new(()), false)?;
    sending.send_data(
        [&[0, 0, 0, 0, message.len() as u8], message]
            .concat()
            .into(),
        false,
    )?;
    let ok = ("grpc-status".parse().unwrap(), 0.into());
    sending.send_trailers(hyper::HeaderMap::from_iter([ok]))
}
