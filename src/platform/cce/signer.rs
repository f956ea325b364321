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
