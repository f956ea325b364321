//! One gRPC call over a Unix socket, which is how container runtimes are spoken to.

use std::fmt;
use std::path::Path;

use hyper::HeaderMap;
use hyper::body::Bytes;
use percent_encoding::percent_decode;
use tokio::net::UnixStream;

const REPLY_LIMIT: usize = 1 << 20;
/// A flag for compression, and the message's length.
const PREFIX_LENGTH: usize = 5;

pub const UNKNOWN: u8 = 2;
pub const INVALID_ARGUMENT: u8 = 3;
pub const NOT_FOUND: u8 = 5;
pub const UNIMPLEMENTED: u8 = 12;

#[derive(Debug)]
pub enum Error {
    /// Nothing is listening, or it went away before it had answered.
    Unreachable(String),
    /// The server's status code and message.
    Status(u8, String),
}

impl std::error::Error for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Unreachable(words) | Self::Status(_, words)) = self;
        f.write_str(words)
    }
}

/// `method` is `/package.Service/Name`. Dropping the call cancels it at the server.
pub async fn call(socket: &Path, method: &str, message: &[u8]) -> Result<Vec<u8>, Error> {
    let exchange = async {
        let (client, connection) =
            h2::client::handshake(UnixStream::connect(socket).await?).await?;
        let mut reply = std::pin::pin!(exchange(client, method, message));
        tokio::select! {
            reply = &mut reply => reply,
            // What had arrived by then can still be read.
            _ = connection => reply.await,
        }
    };
    let (ending, body) = (exchange.await)
        .map_err(|cause| Error::Unreachable(format!("{}: {cause}", socket.display())))?;
    let field = |name| ending.get(name).map(|it| it.as_bytes());
    let code = field("grpc-status").and_then(|it| str::from_utf8(it).ok()?.parse().ok());
    match (code, body.split_at_checked(PREFIX_LENGTH)) {
        (Some(0), Some(([0, ..], message))) => Ok(message.to_vec()),
        (Some(code @ 1..), _) => {
            let words = percent_decode(field("grpc-message").unwrap_or_default());
            Err(Error::Status(code, words.decode_utf8_lossy().into_owned()))
        }
        _ => Err(Error::Status(UNKNOWN, "the reply is not gRPC".to_owned())),
    }
}

/// Gives the reply's last headers and its body. A refusal may have no trailers.
async fn exchange(
    client: h2::client::SendRequest<Bytes>,
    method: &str,
    message: &[u8],
) -> anyhow::Result<(HeaderMap, Vec<u8>)> {
    let request = hyper::Request::post(format!("http://localhost{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(())?;
    let (reply, mut sending) = client.ready().await?.send_request(request, false)?;
    let length = u32::try_from(message.len())?.to_be_bytes();
    sending.send_data([&[0][..], &length, message].concat().into(), true)?;
    let (head, mut receiving) = reply.await?.into_parts();
    let mut body = Vec::new();
    while let Some(chunk) = receiving.data().await.transpose()? {
        anyhow::ensure!(body.len() < REPLY_LIMIT, "the reply is over 1 MiB");
        receiving.flow_control().release_capacity(chunk.len())?;
        body.extend_from_slice(&chunk);
    }
    Ok((receiving.trailers().await?.unwrap_or(head.headers), body))
}
