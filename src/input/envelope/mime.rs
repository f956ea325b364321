//! MIME's framing. A mail parser guesses its way past damage; here damage must be named.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mail_parser::HeaderValue;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use mail_parser::parsers::MessageStream;

use super::{MOST_PARTS, Part, Place, Recipient, cloud_init, unsaved};
use crate::document::problem::Problem;
use crate::input::encoding::{as_text, from_base64};

pub const NODEBOOT_TYPE: &str = "application/x-nodeboot";
const NODEADM_TYPE: &str = "application/node.eks.aws";
const TRANSFER_ENCODING: &str = "content-transfer-encoding";
const LONGEST_HEADERS: usize = 16 << 10;

/// Subtypes that say how a part is written, and not whom it is for.
const NEUTRAL_SUBTYPES: [&str; 8] = [
    "plain",
    "not-multipart",
    "octet-stream",
    "gzip",
    "gzip-compressed",
    "yaml",
    "json",
    "toml",
];

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

/// The name of the header on this line. A YAML key, such as `apiVersion`, is not one.
fn header_name(line: &[u8]) -> Option<String> {
    let name = line.get(..line.iter().position(|byte| *byte == b':')?)?;
    let is_plain = (name.iter()).all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
    let first = name.first().filter(|first| first.is_ascii_alphabetic())?;
    (is_plain && (first.is_ascii_uppercase() || name.contains(&b'-')))
        .then(|| String::from_utf8_lossy(name).to_ascii_lowercase())
}

fn is_continuation(line: &[u8]) -> bool {
    line.starts_with(b" ") || line.starts_with(b"\t")
}

/// Python's mail library, and so older cloud-init tools, may put a `From nobody` line first.
fn is_mailbox_line(line: &[u8]) -> bool {
    line.starts_with(b"From ")
}

pub fn has_headers(bytes: &[u8]) -> bool {
    (lines(bytes.trim_ascii_start()).take(100))
        .filter(|line| !is_continuation(line) && !is_mailbox_line(line))
        .map_while(header_name)
        .any(|name| name == "content-type" || name == "mime-version")
}

pub struct Entity<'a> {
    /// Each one's name in lower case, and its whole line, unfolded.
    headers: Vec<(String, String)>,
    /// With the blank line that ends them.
    pub header_lines: usize,
    content_type: String,
    pub boundary: Option<String>,
    pub body: &'a [u8],
}

impl<'a> Entity<'a> {
    pub fn parse(bytes: &'a [u8], place: &Place<'_>) -> Result<Self, Problem> {
        let mut entity = Self {
            headers: Vec::new(),
            header_lines: 0,
            content_type: "text/plain".to_owned(),
            boundary: None,
            body: bytes,
        };
        entity.read_headers(place)?;
        if let Some(parsed) = entity.parsed_header("content-type").as_content_type() {
            let subtype = parsed.subtype().unwrap_or_default();
            entity.content_type = format!("{}/{subtype}", parsed.ctype()).to_ascii_lowercase();
            if entity.content_type.starts_with("multipart/") {
                let fix = r#"add ; boundary="…" to its Content-Type"#;
                let missing = || place.problem(1, "this multipart names no boundary", fix);
                let boundary = parsed.attribute("boundary").ok_or_else(missing)?;
                entity.boundary = Some(boundary.to_owned());
            }
        }
        Ok(entity)
    }

    fn read_headers(&mut self, place: &Place<'_>) -> Result<(), Problem> {
        let (bytes, mut read) = (self.body, 0);
        // Templates often leave a blank line above the first header.
        let blank_first = has_headers(bytes) && bytes.first().is_some_and(u8::is_ascii_whitespace);
        for line in lines(bytes) {
            self.header_lines += 1;
            read += line.len();
            self.body = bytes.get(read..).unwrap_or_default();
            let text = || String::from_utf8_lossy(line.trim_ascii_end());
            match (header_name(line), self.headers.last_mut()) {
                _ if read > LONGEST_HEADERS => {}
                (_, None) if line.trim_ascii().is_empty() && blank_first => continue,
                _ if line.trim_ascii().is_empty() => return Ok(()),
                (_, None) if is_mailbox_line(line) => continue,
                (None, Some((_, last))) if is_continuation(line) => {
                    last.push_str(&text());
                    continue;
                }
                (Some(name), _) => {
                    self.headers.push((name, text().into_owned()));
                    continue;
                }
                (None, _) => {}
            }
            let fix = "put a blank line between the headers and what follows them";
            let message = "this line is among the MIME headers, but is not one";
            return Err(place.problem(self.header_lines, message, fix));
        }
        if place.number.is_empty() {
            let fix = "pass the whole text; it may have been cut short";
            return Err(place.problem(self.header_lines, "nothing follows the MIME headers", fix));
        }
        Ok(())
    }

    fn header(&self, wanted: &str) -> Option<&str> {
        let (_, line) = self.headers.iter().find(|(name, _)| name == wanted)?;
        Some(line.split_once(':')?.1.trim())
    }

    fn parsed_header(&self, name: &str) -> HeaderValue<'static> {
        let field = format!("{}\n", self.header(name).unwrap_or_default());
        (MessageStream::new(field.as_bytes()).parse_content_type()).into_owned()
    }

    fn attribute(&self, header: &str, name: &str) -> Option<String> {
        let parsed = self.parsed_header(header);
        Some(parsed.as_content_type()?.attribute(name)?.to_owned())
    }

    /// Where cloud-init would save this as a script, if it were its part of that `number`, from 1.
    /// Scripts of each frequency, such as `-per-boot`, have a folder of their own.
    pub fn script_file(&self, number: usize) -> Option<String> {
        let frequency = self.content_type.strip_prefix(cloud_init::SCRIPT_TYPE);
        if frequency.is_none() && self.recipient() != Recipient::Anyone {
            return None;
        }
        // cloud-init rewrites any other Content-Type of a script, and so drops its name.
        let filename = (self.attribute("content-disposition", "filename"))
            .or_else(|| frequency.and_then(|_| self.attribute("content-type", "name")))
            .unwrap_or_else(|| format!("part-{number:03}"));
        let name = unsaved::file_name(&filename);
        Some(format!("{}/{name}", frequency.unwrap_or_default()))
    }

    pub fn kept_headers(&self) -> Vec<String> {
        let kept = (self.headers.iter()).filter(|(name, _)| name != TRANSFER_ENCODING);
        kept.map(|(_, line)| line.clone()).collect()
    }

    pub fn recipient(&self) -> Recipient {
        let subtype = self.content_type.rsplit('/').next().unwrap_or_default();
        match self.content_type.as_str() {
            NODEBOOT_TYPE => Recipient::Nodeboot,
            NODEADM_TYPE => Recipient::Nodeadm,
            known if cloud_init::handles(known) => Recipient::CloudInit,
            _ if NEUTRAL_SUBTYPES.contains(&subtype.trim_start_matches("x-")) => Recipient::Anyone,
            _ => Recipient::Unknown,
        }
    }

    /// The body, if it has a transfer encoding to undo.
    pub fn decode(
        &self,
        place: &Place<'_>,
        flaws: &mut Vec<Problem>,
    ) -> Result<Option<Vec<u8>>, Problem> {
        let encoding = self.header(TRANSFER_ENCODING).unwrap_or_default();
        let encoding = encoding.trim_matches('"').to_ascii_lowercase();
        let decoded = match encoding.as_str() {
            _ if self.body.trim_ascii().is_empty() => return Ok(None),
            "" | "7bit" | "8bit" | "binary" => return Ok(None),
            "base64" => from_base64(self.body),
            "quoted-printable" => quoted_printable_decode(self.body),
            _ => {
                let fix = "use 7bit, 8bit, base64 or quoted-printable";
                flaws.push(place.problem(0, "the Content-Transfer-Encoding is unknown", fix));
                return Ok(None);
            }
        };
        // nodeadm goes by the content alone. YAML has a colon, and base64 that is cut short has none.
        if decoded.is_none() && self.recipient() == Recipient::Nodeadm && self.body.contains(&b':')
        {
            let fix = "remove its Content-Transfer-Encoding";
            flaws.push(place.problem(1, format!("this part is not in {encoding}"), fix));
            return Ok(None);
        }
        decoded.map(Some).ok_or_else(|| {
            let fix = "encode it again, or correct its Content-Transfer-Encoding";
            place.problem(1, format!("the {encoding} is damaged or cut short"), fix)
        })
    }
}

fn is_start_of_part(line: &[u8]) -> bool {
    let starts = ["#!", "#cloud-", "apiVersion:", "["];
    header_name(line).is_some_and(|it| it == "content-type")
        || starts.iter().any(|it| line.starts_with(it.as_bytes()))
}

/// The parts of a multipart's body, each with the number of lines above it.
pub fn split<'a>(
    body: &'a [u8],
    boundary: &str,
    place: &Place<'_>,
    flaws: &mut Vec<Problem>,
    lost: &mut Vec<Problem>,
) -> Result<Vec<(usize, &'a [u8])>, Problem> {
    let delimiter = format!("--{boundary}");
    let mut parts = Vec::new();
    let mut open: Option<(usize, usize)> = None;
    let (mut read, mut count, mut is_closed) = (0, 0, false);
    for line in lines(body) {
        let before = read;
        read += line.len();
        count += 1;
        // Whatever follows the closing boundary is a comment, even if it is a whole part.
        if is_closed && is_start_of_part(line) {
            let fix = "take the final -- off every boundary but the last";
            let message = "this comes after the closing boundary, where nothing is read";
            lost.push(place.problem(count, message, fix));
            break;
        }
        let rest = line.trim_ascii_end().strip_prefix(delimiter.as_bytes());
        let Some(rest @ (b"" | b"--")) = rest else {
            continue;
        };
        if is_closed && rest.is_empty() {
            let fix = "take the final -- off every boundary but the last";
            let message = "a part begins after the closing boundary, where nothing is read";
            let problem = place.problem(count, message, fix);
            let unread = String::from_utf8_lossy(body.get(read..).unwrap_or_default());
            if unread.to_ascii_lowercase().contains(NODEBOOT_TYPE) {
                return Err(problem);
            }
            flaws.push(problem);
            break;
        }
        if let Some((above, start)) = open.take() {
            let part = body.get(start..before).unwrap_or_default();
            let without_end = part.strip_suffix(b"\r\n").or(part.strip_suffix(b"\n"));
            parts.push((above, without_end.unwrap_or(part)));
        }
        is_closed = !rest.is_empty();
        open = (!is_closed).then_some((count, read));
        if parts.len() > MOST_PARTS {
            return Ok(parts);
        }
    }
    let delimiter: String = delimiter.escape_debug().take(80).collect();
    if let Some((_, start)) = open {
        let mut last = place.clone();
        last.number.push(parts.len() + 1);
        let fix = format!("end with the line {delimiter}--, or find what cut the text short");
        let problem = last.problem(count, "the closing boundary is missing", &fix);
        // Go's reader takes a whole opening line, with nothing after it, for the end.
        if parts.is_empty() || start < body.len() || !body.ends_with(b"\n") {
            return Err(problem);
        }
        flaws.push(problem);
    }
    if parts.is_empty() {
        let fix = format!("start each part with the line {delimiter}, not indented");
        return Err(place.problem(1, "no part begins with the declared boundary", &fix));
    }
    Ok(parts)
}

/// User data that holds a native configuration, and then other programs' parts.
pub fn compose(native: &str, others: &[Part]) -> String {
    let mut entities = vec![entity_text(
        &[format!("Content-Type: {NODEBOOT_TYPE}")],
        native.as_bytes(),
    )];
    entities.extend((others.iter()).map(|part| entity_text(&part.headers, &part.body)));
    let mut boundary = "nodeboot-boundary".to_owned();
    let mut numbers = fastrand::Rng::with_seed(0);
    while entities.iter().any(|entity| entity.contains(&boundary)) {
        boundary = format!("nodeboot-{:016x}", numbers.u64(..));
    }
    let parts: String = (entities.iter())
        .map(|entity| format!("--{boundary}\n{entity}\n"))
        .collect();
    format!(
        "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"{boundary}\"\n\n\
         {parts}--{boundary}--\n"
    )
}

fn entity_text(headers: &[String], body: &[u8]) -> String {
    let headers: String = headers.iter().map(|line| format!("{line}\n")).collect();
    // A CR before the boundary's own line end would be taken for part of it.
    if let Some(text) = as_text(body).filter(|text| !text.ends_with('\r')) {
        return format!("{headers}\n{text}");
    }
    let wrapped: Vec<String> = body.chunks(57).map(|row| STANDARD.encode(row)).collect();
    let wrapped = wrapped.join("\n");
    format!("{headers}Content-Transfer-Encoding: base64\n\n{wrapped}")
}
