//! A simulated service's bad replies, each in that service's own words.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::{self, StreamExt};

use super::{Fault, Faults};
use crate::host::http::{Body, Client, Error, Head, Request};
use crate::host::progress;
use crate::rehearsal::server::Reply;
use crate::rehearsal::{clouds, cluster};
use crate::spec::Cloud;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Metadata,
    CloudApi,
    ApiServer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BadReply {
    /// The machine has no route, as before DHCP has ended.
    Offline,
    Unreachable,
    Hang,
    /// The request takes effect, and its reply breaks off.
    Cut,
    /// A proxy's page, with this status.
    Status(u16),
    Throttled,
    Denied,
}

/// Stands between nodeboot and a simulated server.
pub struct FaultyClient {
    pub server: Arc<dyn Client>,
    /// `None` for the API server.
    pub cloud: Option<Cloud>,
    pub faults: Faults,
}

impl FaultyClient {
    fn service_of(&self, request: &Request) -> Service {
        match self.cloud {
            None => Service::ApiServer,
            Some(cloud) if clouds::is_to_api(cloud, &request.url) => Service::CloudApi,
            Some(_) => Service::Metadata,
        }
    }

    fn refusal(&self, service: Service, request: &Request, is_throttled: bool) -> Reply {
        match self.cloud {
            None if is_throttled => {
                cluster::refusal(429, "too many requests").header("retry-after", "1")
            }
            None => cluster::refusal(403, "forbidden"),
            Some(cloud) if service == Service::CloudApi => {
                clouds::api_refusal(cloud, request, is_throttled)
            }
            Some(_) => Reply::new(if is_throttled { 429 } else { 403 }, ""),
        }
    }
}

#[async_trait]
impl Client for FaultyClient {
    async fn exchange(&self, request: Request) -> Result<(Head, Body), Error> {
        progress::simulated();
        let service = self.service_of(&request);
        let bad = self.faults.find(|fault| match fault {
            Fault::Replies(to, bad, share) if to == service => {
                (fastrand::u8(..100) < share).then_some(bad)
            }
            _ => None,
        });
        let reply = match bad {
            None => {
                let (head, body) = self.server.exchange(request).await?;
                // An outage ends the watches that are open.
                let (faults, outage) = (self.faults.clone(), BadReply::Unreachable);
                let outage = Fault::Replies(service, outage, 100);
                let ending = async move { faults.until(|all| all.contains(&outage)).await };
                return Ok((head, body.take_until(ending).boxed()));
            }
            Some(BadReply::Cut) => {
                let (head, _) = self.server.exchange(request).await?;
                let reset = Err(Error::Other("connection reset by peer".to_owned()));
                return Ok((head, stream::iter([reset]).boxed()));
            }
            Some(BadReply::Offline) => return Err(Error::Offline("network unreachable".into())),
            Some(BadReply::Unreachable) => return Err(Error::Connect("no route to host".into())),
            Some(BadReply::Hang) => Reply::silence(),
            Some(BadReply::Status(status)) => Reply::new(status, "<html>a proxy's page</html>"),
            Some(refusal) => self.refusal(service, &request, refusal == BadReply::Throttled),
        };
        reply.deliver().await
    }
}
