//! SDK-HMAC-SHA256. Unlike AWS's scheme, it derives no key and has no scope.

use std::collections::BTreeMap;
use std::time::SystemTime;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use ring::{digest, hmac};
use url::Url;

const ALGORITHM: &str = "SDK-HMAC-SHA256";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

pub const DATE_HEADER: &str = "x-sdk-date";

pub struct Request<'a> {
    pub method: &'a str,
    pub url: &'a Url,
    /// Those to be signed, by their names in lower case. [`DATE_HEADER`] is one.
    pub headers: &'a BTreeMap<&'a str, String>,
    pub body: &'a [u8],
}

/// The value of [`DATE_HEADER`].
pub fn date(time: SystemTime) -> String {
    let written = humantime::format_rfc3339_seconds(time).to_string();
    written.replace(['-', ':'], "")
}

impl Request<'_> {
    /// The value of the `Authorization` header.
    pub fn authorization(&self, access: &str, secret: &str) -> String {
        let names = Vec::from_iter(self.headers.keys().copied()).join(";");
        let block = (self.headers.iter()).map(|(name, value)| format!("{name}:{}\n", value.trim()));
        let canonical = [
            self.method,
            &self.path(),
            &self.query(),
            &String::from_iter(block),
            &names,
            &sha256(self.body),
        ];
        let date = self.headers.get(DATE_HEADER).map_or("", String::as_str);
        let hash = sha256(canonical.join("\n").as_bytes());
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        let signature = hex::encode(hmac::sign(
            &key,
            [ALGORITHM, date, &hash].join("\n").as_bytes(),
        ));
        format!("{ALGORITHM} Access={access}, SignedHeaders={names}, Signature={signature}")
    }

    fn path(&self) -> String {
        let plain: Vec<u8> = percent_decode_str(self.url.path()).collect();
        let path = Vec::from_iter(plain.split(|byte| *byte == b'/').map(escape)).join("/");
        format!("{}/", path.strip_suffix('/').unwrap_or(&path))
    }

    fn query(&self) -> String {
        let mut pairs = Vec::from_iter(self.url.query_pairs());
        pairs.sort();
        let pairs = (pairs.iter())
            .map(|(name, value)| [escape(name.as_bytes()), escape(value.as_bytes())].join("="));
        Vec::from_iter(pairs).join("&")
    }
}

fn escape(bytes: &[u8]) -> String {
    percent_encode(bytes, ESCAPED).to_string()
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLBACK: &str = "/autoscaling-api/v1/proj/scaling_instance_hook/grp/callback";

    fn sign(method: &str, target: &str, body: &str, more: &[(&str, &str)]) -> String {
        let when = humantime::parse_rfc3339("2006-01-02T15:04:05Z").unwrap();
        let more = more
            .iter()
            .map(|(name, value)| (*name, (*value).to_owned()));
        let request = Request {
            method,
            url: &format!("https://as{target}").parse().unwrap(),
            headers: &more.chain([(DATE_HEADER, date(when))]).collect(),
            body: body.as_bytes(),
        };
        request.authorization("AccessKey", "SecretKey")
    }

    #[test]
    fn the_vectors_of_huaweis_go_sdk_pass() {
        let start = "SDK-HMAC-SHA256 Access=AccessKey, SignedHeaders=x-sdk-date, Signature=";
        assert_eq!(
            sign("GET", "/path?limit=1", "", &[]),
            format!("{start}5a2ce64c865e0e6046321c6f3d5a77ba8413eeaf355c3166c03d58d02ac79624")
        );
        assert_eq!(
            sign(
                "POST",
                "/path?key=value",
                "{\"Name\":\"test\",\"Id\":1}\n",
                &[]
            ),
            format!("{start}cecc2af119b18ab70b4d094c0750f3b42c02f254903179a0fc2cc72fc9db4f59")
        );
        assert_eq!(escape(b"/tmp/123"), "%2Ftmp%2F123");
        assert_eq!(
            escape("一 (&=?!#%.*)".as_bytes()),
            "%E4%B8%80%20%28%26%3D%3F%21%23%25.%2A%29"
        );
    }

    /// The signatures are those that `huaweicloudsdkcore` 3.1.219 gave for these requests.
    #[test]
    fn it_agrees_with_huaweis_python_sdk() {
        let headers = [
            ("host", "as.eu-de.otc.t-systems.com"),
            ("x-project-id", "proj"),
            ("x-security-token", "tok"),
        ];
        for (method, target, body, signature) in [
            (
                "PUT",
                CALLBACK,
                r#"{"lifecycle_action_key":"key","lifecycle_action_result":"CONTINUE"}"#,
                "9bfecb88f7d8126ee88467dbbd6a19d53e10d96ac0c2d506ba896674459cd52f",
            ),
            (
                "GET",
                "/autoscaling-api/v1/proj/scaling_instance_hook/grp/list?instance_id=0d4c5e2a-7b1f",
                "",
                "d04020bb3e789057c7fc66d29de4a1708d7392581b07850b82db07a4550026af",
            ),
            (
                "GET",
                "/autoscaling-api/v1/proj/scaling_group?start_number=100&limit=100",
                "",
                "db3336163e67b4d5768b2c2942445ada0687787882460a03acd91fae7c3dbacd",
            ),
            (
                "GET",
                "/?b=一%20(%26=?!%23%25.*)&a=/tmp/123&a=&B=~%2B",
                "",
                "d6ffb8b487b3682b2e7475e9bc55469560fae3444dbd054c6f7034519c45af6d",
            ),
            (
                "PUT",
                "/a%20b/%C3%A9:@/c%2Fd/",
                r#"{"name":"é"}"#,
                "2ab501053500ed5463a35d811c80c98fd8104f5b7016bc3a8278407a1475bd2c",
            ),
        ] {
            let names = "host;x-project-id;x-sdk-date;x-security-token";
            assert_eq!(
                sign(method, target, body, &headers),
                format!(
                    "{ALGORITHM} Access=AccessKey, SignedHeaders={names}, Signature={signature}"
                )
            );
        }
    }
}
