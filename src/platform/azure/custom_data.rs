//! Custom data, which only the provisioning agent receives, and leaves on the disk.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use xmlparser::{Token, Tokenizer};

use super::instance::decode;
use crate::host::retry::{Failure, Policy};
use crate::host::{Host, files, systemd};

/// cloud-init and the Azure Linux Agent both keep their copy here.
const ENVIRONMENT: &str = "/var/lib/waagent/ovf-env.xml";
const AGENT_UNITS: [&str; 2] = ["walinuxagent.service", "waagent.service"];

/// For when cloud-init, if there is one, has provisioned the machine.
pub async fn read(host: &Host, timeout: Duration) -> Result<Option<Vec<u8>>> {
    let attempt = async || match files::read(&host.path(ENVIRONMENT)) {
        // The file also holds the administrator's password, so no error quotes it.
        Ok(Some(xml)) => (extract(&String::from_utf8_lossy(&xml)))
            .with_context(|| format!("{ENVIRONMENT} is unfinished or damaged"))
            .map_err(Failure::Transient),
        Ok(None) if awaits_agent(host) => {
            Err(Failure::Transient(anyhow!("there is no {ENVIRONMENT}")))
        }
        Ok(None) => Ok(None),
        Err(error) => Err(Failure::Permanent(error)),
    };
    let policy = Policy {
        first: Duration::from_millis(100),
        longest: Duration::from_millis(500),
        deadline: timeout,
    };
    policy
        .run("provisioning to leave custom data", attempt)
        .await
}

/// A VM that was made from a specialised disk has no environment, and never will.
pub fn awaits_agent(host: &Host) -> bool {
    (AGENT_UNITS.iter()).any(|unit| systemd::is_enabled(host, unit))
        && !host.path("/var/lib/waagent/provisioned").exists()
}

/// The outer `None` is a document that cannot be trusted to say.
fn extract(xml: &str) -> Option<Option<Vec<u8>>> {
    let (mut element, mut encoded, mut is_whole) = ("", String::new(), false);
    for token in Tokenizer::from(xml) {
        match token.ok()? {
            Token::ElementStart { local, .. } => element = local.as_str(),
            Token::Text { text } | Token::Cdata { text, .. } if element == "CustomData" => {
                encoded += text.as_str();
            }
            Token::ElementEnd {
                end: xmlparser::ElementEnd::Close(_, local),
                ..
            } => (element, is_whole) = ("", local.as_str() == "Environment"),
            _ => {}
        }
    }
    decode(&encoded).ok().filter(|_| is_whole)
}

#[cfg(test)]
mod tests {
    use super::extract;

    #[test]
    fn custom_data_is_found_under_any_prefix_and_only_in_a_whole_document() {
        let around = |inner: &str| {
            format!("\u{feff}<?xml version='1.0'?><ns0:Environment>{inner}</ns0:Environment>\r\n")
        };
        let whole = around("<ns1:CustomData>aGVs\r\n bG8=</ns1:CustomData><HostName>a</HostName>");
        assert_eq!(extract(&whole), Some(Some(b"hello".to_vec())));
        assert_eq!(extract(&around("<CustomData/> <A>b</A>")), Some(None));
        assert_eq!(extract(&around("")), Some(None));
        assert_eq!(extract(&around("<CustomData>!</CustomData>")), None);
        assert_eq!(extract(whole.split("<HostName>").next().unwrap()), None);
        assert_eq!(extract(""), None);
    }
}
