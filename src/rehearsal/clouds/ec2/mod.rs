//! EC2 as its documents describe it: instance metadata under `/latest`, the APIs at `/`.

mod describe;
mod group;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use serde_json::json;

pub use describe::{Described, ec2_error, eks_error};
pub use group::{Call, Group, api_error};
pub use stored::{Protocol, Stored};

use crate::rehearsal::clock::Clock;
use crate::rehearsal::server::{Model, Reply, Request};
use crate::spec::{Fact, Facts};

pub const INSTANCE_ID: &str = "i-0123456789abcdef0";
pub const NODE_NAME: &str = "ip-10-0-0-5.eu-west-1.compute.internal";
pub const INSTANCE_TYPE: &str = "m5.large";
pub const REGION: &str = "eu-west-1";
pub const ADDRESS: &str = "10.0.0.5";
const ROLE: &str = "node";
const MAC: &str = "0e:00:11:22:33:44";

pub struct Ec2 {
    /// Change these freely; metadata is answered from them.
    pub facts: Facts,
    pub user_data: Option<Vec<u8>>,
    /// Further items, by their path under `/latest/meta-data/`. They win over `facts`.
    pub items: BTreeMap<String, String>,
    pub tokens_required: bool,
    /// Clear this to revoke them.
    pub tokens: BTreeSet<String>,
    pub secret_key: String,
    /// Change this to expire the credentials that were handed out.
    pub session_token: String,
    /// How far the cloud's clock is ahead of the machine's.
    pub clock_lead: Duration,
    pub clock: Clock,
    pub group: Group,
    pub described: Described,
    pub stored: Stored,
}

impl Default for Ec2 {
    fn default() -> Self {
        let facts = [
            (Fact::Id, INSTANCE_ID),
            (Fact::Type, INSTANCE_TYPE),
            (Fact::Image, "ami-0aa11bb22cc33dd44"),
            (Fact::Architecture, "x86_64"),
            (Fact::Account, "111122223333"),
            (Fact::Region, REGION),
            (Fact::Zone, "eu-west-1b"),
            (Fact::ZoneId, "euw1-az2"),
            (Fact::Hostname, NODE_NAME),
            (Fact::Ipv4, ADDRESS),
            (Fact::CapacityType, "on-demand"),
            (Fact::Role, ROLE),
            (Fact::Profile, ROLE),
            (Fact::SecurityGroups, "sg-0123456789abcdef0"),
        ];
        Self {
            facts: facts
                .into_iter()
                .map(|(fact, value)| (fact, value.to_owned()))
                .collect(),
            user_data: None,
            items: BTreeMap::new(),
            tokens_required: true,
            tokens: BTreeSet::new(),
            secret_key: "simulated-secret-key".to_owned(),
            session_token: "simulated-session-token".to_owned(),
            clock_lead: Duration::ZERO,
            clock: Clock::default(),
            group: Group::default(),
            described: Described::default(),
            stored: Stored::default(),
        }
    }
}

impl Ec2 {
    pub fn set(&mut self, fact: Fact, value: &str) {
        match fact {
            Fact::Derived(derived) => self.described.set(derived, value),
            _ => self.facts.extend([(fact, value.to_owned())]),
        }
    }

    pub fn give_spot_notice(&mut self, within: Duration) {
        let time = humantime::format_rfc3339_seconds(self.clock.now() + within).to_string();
        let notice = json!({ "action": "terminate", "time": time });
        self.items
            .insert("spot/instance-action".to_owned(), notice.to_string());
    }

    pub fn schedule_reboot(&mut self, within: Duration) {
        let time = httpdate::fmt_http_date(self.clock.now() + within);
        let time = time.split_once(", ").map(|(_weekday, rest)| rest);
        let events = json!([{ "Code": "system-reboot", "NotBefore": time }]);
        (self.items).insert(
            "events/maintenance/scheduled".to_owned(),
            events.to_string(),
        );
    }

    fn now(&self) -> SystemTime {
        self.clock.now() + self.clock_lead
    }

    fn metadata(&mut self, request: &Request, path: &str) -> Reply {
        if request.method == "PUT" {
            let life = request
                .header("x-aws-ec2-metadata-token-ttl-seconds")
                .and_then(|life| life.parse::<u32>().ok());
            if path != "api/token" || !life.is_some_and(|life| (1..=21_600).contains(&life)) {
                return Reply::new(400, "");
            }
            let token = format!("metadata-token-{}", fastrand::u64(..));
            self.tokens.insert(token.clone());
            let life = life.unwrap_or_default().to_string();
            return Reply::new(200, token).header("x-aws-ec2-metadata-token-ttl-seconds", life);
        }
        let token = request.header("x-aws-ec2-metadata-token");
        if token.map_or(self.tokens_required, |token| !self.tokens.contains(token)) {
            return Reply::new(401, "");
        }
        let body = match path {
            "user-data" => self.user_data.clone(),
            "dynamic/instance-identity/document" => Some(self.identity().into_bytes()),
            _ => path
                .strip_prefix("meta-data/")
                .and_then(|path| self.item(path))
                .map(String::into_bytes),
        };
        body.map_or_else(
            || Reply::new(404, "<html>404 - Not Found</html>"),
            |body| Reply::new(200, body),
        )
    }

    fn identity(&self) -> String {
        let get = |fact| self.facts.get(&fact);
        let document = json!({
            "accountId": get(Fact::Account),
            "architecture": get(Fact::Architecture),
            "availabilityZone": get(Fact::Zone),
            "imageId": get(Fact::Image),
            "instanceId": get(Fact::Id),
            "instanceType": get(Fact::Type),
            "privateIp": get(Fact::Ipv4),
            "region": get(Fact::Region),
            "version": "2017-09-30",
        });
        document.to_string()
    }

    fn item(&self, path: &str) -> Option<String> {
        let get = |fact| self.facts.get(&fact).map(str::to_owned);
        if let Some(item) = self.items.get(path) {
            return Some(item.clone());
        }
        match *path.split('/').collect::<Vec<_>>() {
            ["instance-id"] => get(Fact::Id),
            ["instance-type"] => get(Fact::Type),
            ["instance-life-cycle"] => get(Fact::CapacityType),
            ["local-hostname"] => get(Fact::Hostname),
            ["local-ipv4"] => get(Fact::Ipv4),
            ["ipv6"] => get(Fact::Ipv6),
            ["mac"] => Some(MAC.to_owned()),
            ["network", "interfaces", "macs", MAC, "security-group-ids"] => {
                Some(get(Fact::SecurityGroups)?.replace(',', "\n"))
            }
            ["placement", "region"] => get(Fact::Region),
            ["placement", "availability-zone-id"] => get(Fact::ZoneId),
            ["placement", "group-name"] => get(Fact::PlacementGroup),
            ["placement", "partition-number"] => get(Fact::PlacementPartition),
            ["autoscaling", "target-lifecycle-state"] => self.group.target.clone(),
            ["events", "maintenance", "scheduled"] => Some("[]".to_owned()),
            ["iam", "info"] => {
                let arn = format!(
                    "arn:aws:iam::{}:instance-profile/{}",
                    get(Fact::Account)?,
                    get(Fact::Profile)?
                );
                Some(json!({ "InstanceProfileArn": arn }).to_string())
            }
            ["iam", "security-credentials", ""] => get(Fact::Role),
            ["iam", "security-credentials", _] => Some(self.credentials()),
            ["tags", "instance"] => {
                let keys = self.facts.iter().filter_map(|(fact, _)| {
                    fact.to_string().strip_prefix("tag.").map(str::to_owned)
                });
                Some(Vec::from_iter(keys).join("\n")).filter(|keys| !keys.is_empty())
            }
            ["tags", "instance", key] => get(Fact::Tag(key.to_owned())),
            _ => None,
        }
    }

    fn credentials(&self) -> String {
        let expiry = humantime::format_rfc3339_seconds(self.now() + Duration::from_secs(6 * 3600));
        let document = json!({
            "Code": "Success",
            "AccessKeyId": "ASIASIMULATED",
            "SecretAccessKey": self.secret_key,
            "Token": self.session_token,
            "Expiration": expiry.to_string(),
        });
        document.to_string()
    }

    /// Checks whose the signature is and when it was made, but not its arithmetic.
    fn api(&mut self, request: &Request) -> Reply {
        let stamp = |time| {
            humantime::format_rfc3339_seconds(time)
                .to_string()
                .replace(['-', ':'], "")
        };
        let tolerance = Duration::from_secs(300);
        let signed_at = request.header("x-amz-date").unwrap_or_default().to_owned();
        let is_ec2 = request
            .parameter("Version")
            .is_some_and(|it| it == "2016-11-15");
        let protocol = Protocol::of(|name| request.header(name).is_some());
        let refuse = |status, code, ec2_code, message| {
            if let Some(protocol) = protocol {
                protocol.error(status, code, message)
            } else if is_ec2 {
                ec2_error(status, ec2_code, message)
            } else if request.path.starts_with("/clusters/") {
                eks_error(403, code, message)
            } else {
                api_error(status, code, message)
            }
        };
        if request.header("x-amz-security-token") != Some(&self.session_token) {
            refuse(
                400,
                "ExpiredToken",
                "RequestExpired",
                "The security token has expired",
            )
        } else if !(stamp(self.now() - tolerance)..stamp(self.now() + tolerance))
            .contains(&signed_at)
        {
            refuse(
                403,
                "SignatureDoesNotMatch",
                "AuthFailure",
                "Signature expired",
            )
        } else if let Some(protocol) = protocol {
            self.stored.answer(protocol, request)
        } else if let Some(reply) = self.describe(request) {
            reply
        } else {
            self.group.answer(request, self.facts.instance_id())
        }
    }
}

impl Model for Ec2 {
    fn answer(&mut self, request: &Request) -> Reply {
        match request.path.strip_prefix("/latest/") {
            Some(path) => self.metadata(request, path),
            None => self
                .api(request)
                .header("date", httpdate::fmt_http_date(self.now())),
        }
    }
}
