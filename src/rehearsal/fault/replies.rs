//! A simulated service's bad replies, each in that service's own words.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::{self, StreamExt};
use serde_json::json;

use super::{Fault, Faults};
use crate::host::http::{Body, Client, Error, Head, Request};
use crate::host::progress;
use crate::rehearsal::clouds::{cce, ec2};
use crate::rehearsal::cluster;
use crate::rehearsal::server::Reply;
use crate::spec::Cloud;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Metadata,
    CloudApi,
    ApiServer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BadReply {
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
        let top = request.url.path().split('/').nth(1);
        match (self.cloud, top) {
            (None, _) => Service::ApiServer,
            (_, Some("latest" | "metadata" | "meta-data" | "openstack")) => Service::Metadata,
            _ => Service::CloudApi,
        }
    }

    fn refusal(&self, service: Service, request: &Request, is_throttled: bool) -> Reply {
        let is_ec2 = || String::from_utf8_lossy(&request.body).contains("Version=2016-11-15");
        let (slow_down, denied) = ("Rate exceeded", "not authorized to perform this action");
        match (service, self.cloud, is_throttled) {
            (Service::ApiServer, _, true) => {
                cluster::refusal(429, "too many requests").header("retry-after", "1")
            }
            (Service::ApiServer, _, false) => cluster::refusal(403, "forbidden"),
            (Service::Metadata, _, true) => Reply::new(429, ""),
            (Service::Metadata, _, false) => Reply::new(403, ""),
            (_, Some(Cloud::Cce), true) => {
                let error = json!({ "error_code": "APIGW.0308", "error_msg": slow_down });
                Reply::json(429, &error)
            }
            (_, Some(Cloud::Cce), false) => cce::api_error(403, "AS.1007", denied),
            (.., true) if is_ec2() => ec2::ec2_error(503, "RequestLimitExceeded", slow_down),
            (.., false) if is_ec2() => ec2::ec2_error(403, "UnauthorizedOperation", denied),
            (.., true) => ec2::api_error(400, "Throttling", slow_down),
            (.., false) => ec2::api_error(403, "AccessDenied", denied),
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
            Some(BadReply::Unreachable) => return Err(Error::Connect("no route to host".into())),
            Some(BadReply::Hang) => Reply::silence(),
            Some(BadReply::Status(status)) => Reply::new(status, "<html>a proxy's page</html>"),
            Some(refusal) => self.refusal(service, &request, refusal == BadReply::Throttled),
        };
        reply.deliver().await
    }
}
