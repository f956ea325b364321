//! The two calls of the Container Runtime Interface that it takes to pull an image.
//!
//! The fields' numbers are those of `runtime.v1` in Kubernetes' cri-api.

use std::path::PathBuf;
use std::time::Duration;

use prost::Message;

use crate::host::Host;
use crate::host::grpc::{self, Error};
use crate::spec::images::ImageName;

pub const IMAGE_STATUS: &str = "/runtime.v1.ImageService/ImageStatus";
const PULL_IMAGE: &str = "/runtime.v1.ImageService/PullImage";

/// Both calls take this. `ImageStatus` has another field in the place of `auth`.
#[derive(Message)]
pub struct Request {
    #[prost(message, required, tag = 1)]
    pub image: ImageSpec,
    #[prost(message, optional, tag = 2)]
    auth: Option<Login>,
}

#[derive(Message)]
pub struct ImageSpec {
    #[prost(string, tag = 1)]
    pub name: String,
}

/// It has no `Debug` that could show the password.
#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct Login {
    #[prost(string, tag = 1)]
    pub username: String,
    #[prost(string, tag = 2)]
    pub password: String,
}

impl std::fmt::Debug for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<hidden>")
    }
}

#[derive(Message)]
pub struct StatusReply {
    #[prost(message, optional, tag = 1)]
    pub image: Option<Image>,
}

#[derive(Message)]
pub struct Image {
    #[prost(uint64, tag = 4)]
    pub size: u64,
}

pub struct ImageService<'a> {
    host: &'a Host,
    socket: PathBuf,
}

impl<'a> ImageService<'a> {
    pub fn at(host: &'a Host, socket: &str) -> Self {
        let socket = host.path(socket);
        Self { host, socket }
    }

    /// `None` if the runtime does not have it.
    pub async fn find(&self, image: &ImageName, limit: Duration) -> Result<Option<Image>, Error> {
        let asked = tokio::time::timeout(limit, self.call(IMAGE_STATUS, image, None)).await;
        let silent = |_| Error::Unreachable(format!("{} gave no answer", self.socket.display()));
        let reply = StatusReply::decode(&*asked.map_err(silent)??);
        (reply.map(|it| it.image)).map_err(|it| Error::Status(grpc::UNKNOWN, it.to_string()))
    }

    /// The caller sets the deadline, since a pull may take any time.
    pub async fn pull(&self, image: &ImageName, login: Option<&Login>) -> Result<(), Error> {
        self.call(PULL_IMAGE, image, login).await.map(drop)
    }

    async fn call(
        &self,
        method: &str,
        image: &ImageName,
        login: Option<&Login>,
    ) -> Result<Vec<u8>, Error> {
        let name = image.to_string();
        let request = Request {
            image: ImageSpec { name },
            auth: login.cloned(),
        };
        let message = request.encode_to_vec();
        self.host
            .transport
            .call(&self.socket, method, &message)
            .await
    }
}
