//! What a kubelet's client certificate says: whose it is, and until when.

use std::time::SystemTime;

use anyhow::{Context, Result};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const UTC_TIME: u8 = 0x17;
const VERSION: u8 = 0xa0;
/// The object identifier 2.5.4.3.
const COMMON_NAME: &[u8] = &[0x55, 4, 3];

#[derive(Debug, PartialEq)]
pub struct Certificate {
    /// Only a node's own certificate has one.
    pub node_name: Option<String>,
    pub expires: SystemTime,
}

impl Certificate {
    /// The first of a chain, which lasts only as long as every link does.
    pub fn parse(pem: &[u8]) -> Result<Self> {
        let links = CertificateDer::pem_slice_iter(pem).map(|der| Self::of(&der.ok()?));
        let chain = links.collect::<Option<Vec<Self>>>().into_iter().flatten();
        let whole = chain.reduce(|first, link| Self {
            expires: first.expires.min(link.expires),
            ..first
        });
        whole.context("the client certificate is damaged")
    }

    fn of(der: &[u8]) -> Option<Self> {
        let (_, signed) = elements(elements(der).next()?.1).next()?;
        // The serial number, the algorithm and the issuer come first.
        let mut fields = elements(signed).filter(|(tag, _)| *tag != VERSION).skip(3);
        let ((_, validity), (_, subject)) = (fields.next()?, fields.next()?);
        let mut attributes = elements(subject).flat_map(|(_, set)| elements(set));
        let node_name = attributes.find_map(|(_, attribute)| {
            let mut parts = elements(attribute).map(|(_, content)| content);
            parts.next().filter(|kind| *kind == COMMON_NAME)?;
            str::from_utf8(parts.next()?)
                .ok()?
                .strip_prefix("system:node:")
        });
        Some(Self {
            node_name: node_name.map(str::to_owned),
            expires: time(elements(validity).nth(1)?)?,
        })
    }
}

/// The tag and the content of each DER element, up to any damage.
fn elements(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[tag, size], after) = rest.split_first_chunk()?;
        let (length, after) = match size {
            0..=0x7f => (usize::from(size), after),
            0x81..=0x83 => {
                let (digits, after) = after.split_at_checked(usize::from(size & 3))?;
                let add = |sum: usize, digit: &u8| sum << 8 | usize::from(*digit);
                (digits.iter().fold(0, add), after)
            }
            _ => return None,
        };
        let content;
        (content, rest) = after.split_at_checked(length)?;
        Some((tag, content))
    })
}

/// From `YYYYMMDDHHMMSSZ`. Years before 2050 are written without their century.
fn time((tag, digits): (u8, &[u8])) -> Option<SystemTime> {
    let century = if tag == UTC_TIME { "20" } else { "" };
    let text = format!("{century}{}", str::from_utf8(digits).ok()?);
    let part = |start: usize| text.get(start..start + 2);
    let date = format!("{}-{}-{}", text.get(..4)?, part(4)?, part(6)?);
    let clock = format!("{}:{}:{}", part(8)?, part(10)?, part(12)?);
    humantime::parse_rfc3339(&format!("{date}T{clock}Z")).ok()
}
