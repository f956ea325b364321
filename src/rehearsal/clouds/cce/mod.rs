//! Huawei's ECS as its documents describe it: OpenStack metadata, and Auto Scaling.

mod group;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

pub use group::{GROUP_ID, Group, api_error};

use crate::platform::cce::signer;
use crate::rehearsal::clock::Clock;
use crate::rehearsal::server::{Model, Reply, Request};
use crate::spec::Fact;

pub const FLAVOR: &str = "s6.xlarge.2";
pub const SERVER_ID: &str = "0d4c5e2a-7b1f-4c38-9a60-3e8f21b7c954";
pub const NODE_NAME: &str = "workers-7k2mx";
const PROJECT: &str = "5f1c0a7e9b3d4e62a8c4d0b6e2f91a37";
const ACCESS_KEY: &str = "SIMULATEDACCESSKEY";

pub struct Cce {
    /// `meta_data.json`. Change it freely.
    pub document: Value,
    pub user_data: Option<Vec<u8>>,
    /// Further items, by their whole path.
    pub items: BTreeMap<String, String>,
    pub offers_tokens: bool,
    pub tokens_required: bool,
    /// Clear this to revoke them.
    pub tokens: BTreeSet<String>,
    pub has_agency: bool,
    pub secret_key: String,
    /// Change this to expire the credentials that were handed out.
    pub security_token: String,
    /// How far the cloud's clock is ahead of the machine's.
    pub clock_lead: Duration,
    pub clock: Clock,
    pub group: Group,
}

impl Default for Cce {
    fn default() -> Self {
        let mut cce = Self {
            document: json!({
                "uuid": SERVER_ID,
                "name": NODE_NAME,
                "hostname": format!("{NODE_NAME}.novalocal"),
                "availability_zone": "eu-west-0b",
                "project_id": PROJECT,
                "meta": { "charging_mode": "0" },
            }),
            user_data: None,
            items: BTreeMap::new(),
            offers_tokens: true,
            tokens_required: true,
            tokens: BTreeSet::new(),
            has_agency: true,
            secret_key: "simulated-secret-key".to_owned(),
            security_token: "simulated-security-token".to_owned(),
            clock_lead: Duration::ZERO,
            clock: Clock::default(),
            group: Group::default(),
        };
        cce.set(&Fact::Type, FLAVOR);
        cce.set(&Fact::Ipv4, "10.0.0.5");
        cce
    }
}

impl Cce {
    /// Makes it so, for those facts that a server here can have.
    pub fn set(&mut self, fact: &Fact, value: &str) {
        let mut item = |name: &str| {
            let path = format!("/latest/meta-data/{name}");
            self.items.insert(path, value.replace(',', "\n"));
        };
        match fact {
            Fact::Type => item("instance-type"),
            Fact::Ipv4 => item("local-ipv4"),
            Fact::SecurityGroups => item("security-groups"),
            Fact::Id => self.document["uuid"] = value.into(),
            Fact::Account => self.document["project_id"] = value.into(),
            Fact::Zone => self.document["availability_zone"] = value.into(),
            Fact::Region => self.document["region_id"] = value.into(),
            Fact::Hostname => self.document["hostname"] = format!("{value}.novalocal").into(),
            Fact::Image => self.document["meta"]["metering.image_id"] = value.into(),
            Fact::CapacityType if value == "spot" => {
                self.document["meta"]["charging_mode"] = "2".into()
            }
            _ => {}
        }
    }

    pub fn give_spot_notice(&mut self, within: Duration) {
        let notice =
            json!({ "action": "terminate", "timestamp": stamp(self.clock.now() + within) });
        let path = "/openstack/latest/spot/instance-action";
        self.items.insert(path.to_owned(), notice.to_string());
    }

    fn now(&self) -> SystemTime {
        self.clock.now() + self.clock_lead
    }

    fn metadata(&mut self, request: &Request) -> Reply {
        let not_found = || Reply::new(404, "<html>404 Not Found</html>");
        if request.method == "PUT" {
            if !self.offers_tokens || request.path != "/meta-data/latest/api/token" {
                return not_found();
            }
            let life = request.header("x-metadata-token-ttl-seconds");
            if !life
                .is_some_and(|life| life.parse().is_ok_and(|life| (60..=21_600).contains(&life)))
            {
                return Reply::new(400, "");
            }
            let token = format!("metadata-token-{}", fastrand::u64(..));
            self.tokens.insert(token.clone());
            return Reply::new(200, token);
        }
        let token = request.header("x-metadata-token");
        if token.map_or(self.tokens_required, |token| !self.tokens.contains(token)) {
            return Reply::new(401, "");
        }
        let body = match request.path.as_str() {
            "/openstack/latest/meta_data.json" => return Reply::json(200, &self.document),
            "/openstack/latest/securitykey" => return self.credentials(),
            "/openstack/latest/user_data" => self.user_data.clone(),
            path => self.items.get(path).cloned().map(String::into_bytes),
        };
        body.map_or_else(not_found, |body| Reply::new(200, body))
    }

    fn credentials(&self) -> Reply {
        if !self.has_agency {
            return Reply::new(401, "Please configure Cloud Service Agency first");
        }
        let credential = json!({
            "access": ACCESS_KEY,
            "secret": self.secret_key,
            "securitytoken": self.security_token,
            "expires_at": stamp(self.now() + Duration::from_secs(3600)),
        });
        Reply::json(200, &json!({ "credential": credential }))
    }

    /// Signs the request again as it arrived, so what was signed must be what was sent.
    fn is_signed(&self, request: &Request) -> bool {
        let names = [
            "host",
            "x-project-id",
            signer::DATE_HEADER,
            "x-security-token",
        ];
        let headers = names.map(|name| (name, request.header(name).unwrap_or_default().to_owned()));
        let Ok(url) = format!("http://as{}?{}", request.path, request.query).parse() else {
            return false;
        };
        let again = signer::Request {
            method: &request.method,
            url: &url,
            headers: &headers.into(),
            body: &request.body,
        };
        let tolerance = Duration::from_secs(900);
        let recently = signer::date(self.now() - tolerance)..signer::date(self.now() + tolerance);
        request.header("authorization") == Some(&again.authorization(ACCESS_KEY, &self.secret_key))
            && (request.header(signer::DATE_HEADER))
                .is_some_and(|date| recently.contains(&date.to_owned()))
    }

    fn api(&mut self, request: &Request, path: &str) -> Reply {
        if request.header("x-security-token") != Some(&self.security_token) {
            return api_error(401, "AS.0006", "The token is invalid or has expired");
        }
        if !self.is_signed(request) {
            let error = json!({ "error_code": "APIGW.0301", "error_msg": "The signature is wrong or has expired" });
            return Reply::json(401, &error);
        }
        let (now, server) = (
            self.now(),
            self.document["uuid"].as_str().unwrap_or_default(),
        );
        match Vec::from_iter(path.split('/')).split_first() {
            Some((&PROJECT, path)) => self.group.answer(request, path, server, now),
            _ => api_error(400, "AS.0008", "The project does not match the credentials"),
        }
    }
}

fn stamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

impl Model for Cce {
    fn answer(&mut self, request: &Request) -> Reply {
        match request.path.strip_prefix("/autoscaling-api/v1/") {
            Some(path) => {
                (self.api(request, path)).header("date", httpdate::fmt_http_date(self.now()))
            }
            None => self.metadata(request),
        }
    }
}
