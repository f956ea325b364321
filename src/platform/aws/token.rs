//! The bearer token that EKS accepts: a presigned request to STS. Making it takes no call.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use aws_sdk_autoscaling::config::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use url::Url;

use super::caller::Scope;
use crate::spec::{ClusterToken, Hidden};

/// EKS honours a token for 15 minutes, whatever expiry its URL has.
const LIFE: Duration = Duration::from_secs(14 * 60);

pub fn mint(
    cluster: &str,
    sts: &Url,
    region: &str,
    credentials: Credentials,
    time: SystemTime,
) -> Result<ClusterToken> {
    let expires = (credentials.expiry()).map_or(time + LIFE, |end| end.min(time + LIFE));
    let mut url = sts.clone();
    url.set_query(Some("Action=GetCallerIdentity&Version=2011-06-15"));
    let headers = [("x-k8s-aws-id", cluster)].into_iter();
    let request = SignableRequest::new("GET", url.as_str(), headers, SignableBody::empty())?;
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(Duration::from_secs(60));
    let service = "sts";
    let signed = Scope {
        service,
        region,
        time,
    }
    .sign(request, credentials, settings)?;
    url.query_pairs_mut().extend_pairs(signed.params());
    let token = Hidden::new(format!(
        "k8s-aws-v1.{}",
        URL_SAFE_NO_PAD.encode(url.as_str())
    ));
    Ok(ClusterToken { token, expires })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_is_botocores_and_ends_with_the_credentials() {
        let time = humantime::parse_rfc3339("2026-01-02T03:04:05Z").unwrap();
        let end = time + Duration::from_secs(60);
        let credentials = Credentials::new(
            "ASIAEXAMPLE",
            "secret",
            Some("a+b/c=".into()),
            Some(end),
            "",
        );
        let sts = Url::parse("https://sts.eu-west-1.amazonaws.com").unwrap();
        let minted = mint("prod", &sts, "eu-west-1", credentials, time).unwrap();
        let encoded = minted.token.reveal().strip_prefix("k8s-aws-v1.").unwrap();
        let url = String::from_utf8(URL_SAFE_NO_PAD.decode(encoded).unwrap()).unwrap();
        let signature = "8154de1b9be565cf618f17451fd5d7c2011e7151d848989aaf5982f190eb3176";
        assert!(
            url.contains(&format!("X-Amz-Signature={signature}")),
            "{url}"
        );
        assert_eq!(minted.expires, end);
    }
}
