//! A watch: the API server's stream of changes, read one at a time.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::api::{Api, ApiError};
use crate::host::http::{self, Response};
use crate::host::retry::Backoff;

/// How long the server is asked to keep one open.
const LIFE: Duration = Duration::from_secs(30);
/// One that ends sooner than this has failed, whatever it said.
const SHORTEST_LIFE: Duration = Duration::from_secs(5);

pub struct Watch<'a> {
    api: &'a Api,
    response: Response,
    unread: Vec<u8>,
}

#[derive(Deserialize)]
pub struct Event<T> {
    #[serde(rename = "type")]
    pub kind: Kind,
    pub object: T,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Kind {
    Added,
    Modified,
    Deleted,
    /// Only the object's resource version means anything.
    Bookmark,
    Error,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
    message: String,
}

impl<'a> Watch<'a> {
    /// With no resource version, the stream begins with the current state.
    pub async fn open(
        api: &'a Api,
        resource: &str,
        selector: &str,
        version: &str,
    ) -> Result<Self, ApiError> {
        let query = [
            ("fieldSelector", selector),
            ("watch", "true"),
            ("resourceVersion", version),
            // Without a version, a server takes this as asking for a feature that it may lack.
            (
                "allowWatchBookmarks",
                if version.is_empty() { "" } else { "true" },
            ),
            ("timeoutSeconds", &LIFE.as_secs().to_string()),
        ];
        let limit = LIFE + Duration::from_secs(10);
        let response = api.stream(&[resource], &query, limit).await?;
        let unread = Vec::new();
        Ok(Self {
            api,
            response,
            unread,
        })
    }

    /// `None` at the end of the stream.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Event<T>>, ApiError> {
        let Some(line) = self.next_line().await? else {
            return Ok(None);
        };
        let Event::<Status> { kind, object } = self.api.parse(&line)?;
        if kind == Kind::Error {
            return Err(ApiError::Refused(object.code, object.message));
        }
        self.api.parse(&line).map(Some)
    }

    async fn next_line(&mut self) -> Result<Option<Vec<u8>>, ApiError> {
        let mut searched = 0;
        loop {
            if let Some(end) = self
                .unread
                .iter()
                .skip(searched)
                .position(|byte| *byte == b'\n')
            {
                return Ok(Some(self.unread.drain(..=searched + end).collect()));
            }
            searched = self.unread.len();
            if searched > http::REPLY_LIMIT {
                return Err(self.api.broken(http::Error::TooLarge(http::REPLY_LIMIT)));
            }
            match self.response.chunk().await {
                Ok(Some(chunk)) => self.unread.extend_from_slice(&chunk),
                Ok(None) => return Ok(None),
                Err(error) => return Err(self.api.broken(error)),
            }
        }
    }
}

/// The pauses between one watch and the next, which grow while they keep failing or ending at once.
pub struct Pacing {
    backoff: Backoff,
    opened: Instant,
}

impl Default for Pacing {
    fn default() -> Self {
        Self {
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(5)),
            opened: Instant::now(),
        }
    }
}

impl Pacing {
    pub async fn pause(&mut self, has_failed: bool) {
        if !has_failed && self.opened.elapsed() >= SHORTEST_LIFE {
            *self = Self::default();
        }
        self.backoff.pause().await;
        self.opened = Instant::now();
    }
}
