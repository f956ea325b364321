//! Envelopes: gzip, base64 and MIME, opened down to the parts that they hold.

mod cloud_init;
mod mime;
mod unsaved;

use std::io::Read;

use flate2::bufread::MultiGzDecoder;

use super::encoding::{as_text, from_base64, without_mark};
use super::problem::Problem;
use super::source::SIZE_LIMIT;
use crate::document::tree::Origin;

pub use mime::{NODEBOOT_TYPE, compose};

const DEEPEST: usize = 8;
const MOST_PARTS: usize = 256;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recipient {
    Nodeboot,
    Nodeadm,
    CloudInit,
    /// A part of a type such as `text/plain`, which only its content can place.
    Anyone,
    /// A part of a type that neither we nor cloud-init know.
    Unknown,
}

pub struct Part {
    /// Its line is the last one before the part's body.
    pub origin: Origin,
    pub recipient: Recipient,
    /// Its MIME headers as written, less the transfer encoding.
    pub headers: Vec<String>,
    pub body: Vec<u8>,
}

/// Every part of a source, in order. Damage anywhere yields none of them.
///
/// Flaws that nodeadm passes over are only added to `warnings`, since nodes boot from such user
/// data today. That does not hold for MIME with a part of nodeboot's own type.
pub fn open(name: &str, bytes: &[u8], warnings: &mut Vec<String>) -> Result<Vec<Part>, Problem> {
    let place = Place {
        name,
        number: Vec::new(),
        is_decoded: false,
        line: 0,
        depth: 0,
        recipient: None,
        headers: Vec::new(),
        is_inline: false,
        script_file: None,
    };
    let mut opener = Opener::default();
    if bytes.len() > SIZE_LIMIT {
        return Err(too_large(&place));
    }
    opener.content(bytes, place)?;
    if opener.has_own_part && !opener.flaws.is_empty() {
        return Err(opener.flaws.swap_remove(0));
    }
    warnings.extend((opener.flaws.iter().chain(&opener.lost)).map(Problem::to_string));
    // With no part for cloud-init, nothing depends on what it makes of the source.
    if (opener.parts.iter()).any(|part| part.recipient == Recipient::CloudInit) {
        warnings.extend(opener.unsaved.iter().map(Problem::to_string));
        let message = "this script is empty, so cloud-init cannot run it and the boot fails";
        let warning = |origin| format!("{origin}: {message}; remove the part");
        warnings.extend(opener.empty_scripts.iter().map(warning));
    }
    Ok(opener.parts)
}

/// Where some bytes lie within a source, and what their envelopes said of them.
#[derive(Clone)]
struct Place<'a> {
    name: &'a str,
    /// `[2, 1]` is the first part within the second.
    number: Vec<usize>,
    /// Whether lines count from the start of decoded text, and not of the source.
    is_decoded: bool,
    line: usize,
    depth: usize,
    recipient: Option<Recipient>,
    headers: Vec<String>,
    /// Whether they are a MIME part with no transfer encoding.
    is_inline: bool,
    /// Where cloud-init would save them as a script, if their type allows that.
    script_file: Option<String>,
}

impl Place<'_> {
    fn origin(&self) -> Origin {
        let number: Vec<String> = self.number.iter().map(usize::to_string).collect();
        let (name, number) = (self.name, number.join("."));
        let source = match (number.is_empty(), self.is_decoded) {
            (true, false) => name.to_owned(),
            (true, true) => format!("{name} (decoded)"),
            (false, false) => format!("{name} (part {number})"),
            (false, true) => format!("{name} (part {number}, decoded)"),
        };
        Origin::whole(&source).below(self.line)
    }

    /// A problem at the given line of these bytes, from 1.
    fn problem(&self, line: usize, message: impl Into<String>, fix: &str) -> Problem {
        Problem::new(&self.origin().below(line), message, fix)
    }

    fn deeper(mut self) -> Result<Self, Problem> {
        self.depth += 1;
        if self.depth > DEEPEST {
            let message = format!("there are more than {DEEPEST} levels of envelope");
            return Err(self.problem(0, message, "wrap it fewer times"));
        }
        Ok(self)
    }

    fn decoded(self) -> Result<Self, Problem> {
        Ok(Self {
            is_decoded: true,
            line: 0,
            ..self.deeper()?
        })
    }
}

fn too_large(place: &Place<'_>) -> Problem {
    let message = "this is larger than 4 MiB, once unpacked";
    place.problem(0, message, "have a script fetch the bulk instead")
}

#[derive(Default)]
struct Opener {
    parts: Vec<Part>,
    flaws: Vec<Problem>,
    /// Text that no reader of MIME would see.
    lost: Vec<Problem>,
    /// What cloud-init alone would lose.
    unsaved: Vec<Problem>,
    script_files: Vec<String>,
    has_own_part: bool,
    /// cloud-init tries to run these too, and fails.
    empty_scripts: Vec<Origin>,
    /// How many parts have been met, and how many multiparts.
    entities: [usize; 2],
    inflated: usize,
    kept: usize,
}

impl Opener {
    fn content(&mut self, bytes: &[u8], place: Place<'_>) -> Result<(), Problem> {
        if matches!(
            place.recipient,
            Some(Recipient::CloudInit | Recipient::Unknown)
        ) {
            return self.keep(bytes, place);
        }
        if bytes.starts_with(&GZIP_MAGIC) {
            let inflated = self.inflate(bytes, &place)?;
            return self.content(&inflated, place.decoded()?);
        }
        let text = without_mark(bytes);
        if mime::has_headers(text) {
            if place.recipient.is_none()
                && let Some((cause, fix)) = unsaved::of_envelope(bytes)
            {
                self.unsaved.push(place.problem(1, cause, fix));
            }
            return self.entity(text, place);
        }
        let is_content = |bytes: &Vec<u8>| {
            let start = bytes.trim_ascii_start();
            start.starts_with(&GZIP_MAGIC)
                || start.starts_with(b"#")
                || mime::has_headers(start)
                || as_text(bytes).is_some()
        };
        match from_base64(text).filter(is_content) {
            Some(decoded) => self.content(&decoded, place.decoded()?),
            None => self.keep(bytes, place),
        }
    }

    fn inflate(&mut self, bytes: &[u8], place: &Place<'_>) -> Result<Vec<u8>, Problem> {
        let room = SIZE_LIMIT.saturating_sub(self.inflated);
        let mut inflated = Vec::new();
        let mut decoder = MultiGzDecoder::new(bytes).take(room as u64 + 1);
        if decoder.read_to_end(&mut inflated).is_err() && !ends_in_blank(bytes, &inflated) {
            let fix = "compress it again, and pass it on as bytes or base64, never as text";
            return Err(place.problem(0, "the gzip data is damaged or cut short", fix));
        }
        self.inflated += inflated.len();
        if inflated.len() > room {
            Err(too_large(place))
        } else {
            Ok(inflated)
        }
    }

    /// Headers, a blank line and a body.
    fn entity(&mut self, bytes: &[u8], place: Place<'_>) -> Result<(), Problem> {
        let entity = mime::Entity::parse(bytes, &place)?;
        let count = &mut self.entities[usize::from(entity.boundary.is_some())];
        *count += 1;
        if *count > MOST_PARTS {
            let message = format!("there are more than {MOST_PARTS} parts");
            return Err(place.problem(1, message, "join some of them"));
        }
        let mut place = Place {
            line: place.line + entity.header_lines,
            recipient: Some(entity.recipient()),
            headers: entity.kept_headers(),
            script_file: entity.script_file(*count),
            ..place
        };
        self.has_own_part |= entity.recipient() == Recipient::Nodeboot;
        let decoded = entity.decode(&place, &mut self.flaws)?;
        place.is_inline = decoded.is_none();
        if decoded.is_some() {
            place = place.decoded()?;
        }
        let body = decoded.as_deref().unwrap_or(entity.body);
        let Some(boundary) = &entity.boundary else {
            return self.content(body, place);
        };
        let place = place.deeper()?;
        let parts = mime::split(body, boundary, &place, &mut self.flaws, &mut self.lost)?;
        for (index, (line, bytes)) in parts.into_iter().enumerate() {
            let mut inner = place.clone();
            inner.number.push(index + 1);
            inner.line += line;
            self.entity(bytes, inner)?;
        }
        Ok(())
    }

    fn keep(&mut self, body: &[u8], place: Place<'_>) -> Result<(), Problem> {
        self.kept += body.len();
        if self.kept > SIZE_LIMIT {
            return Err(too_large(&place));
        }
        let (mut headers, by_first_line) = (place.headers.clone(), cloud_init::type_of(body));
        let recipient = match (place.recipient, by_first_line) {
            (None | Some(Recipient::Anyone), Some(content_type)) => {
                headers = vec![format!("Content-Type: {content_type}")];
                Recipient::CloudInit
            }
            (recipient, _) => recipient.unwrap_or(Recipient::Nodeboot),
        };
        if !cloud_init::is_empty(body) {
            if recipient == Recipient::CloudInit {
                self.foresee_loss(body, &place);
            }
            self.parts.push(Part {
                origin: place.origin(),
                recipient,
                headers,
                body: body.to_vec(),
            });
        } else if headers.iter().any(|it| cloud_init::names_script(it)) {
            self.empty_scripts.push(place.origin());
        }
        Ok(())
    }

    fn foresee_loss(&mut self, body: &[u8], place: &Place<'_>) {
        if let Some((cause, fix)) = unsaved::of_part(body, place.is_inline) {
            self.unsaved.push(place.problem(0, cause, fix));
        }
        if let Some(file) = &place.script_file
            && cloud_init::type_of(body) == Some(cloud_init::SCRIPT_TYPE)
        {
            if self.script_files.contains(file) {
                let cause = "cloud-init saves this script over an earlier one, which never runs";
                let fix = "give each part a filename of its own";
                self.unsaved.push(place.problem(0, cause, fix));
            }
            self.script_files.push(file.clone());
        }
    }
}

/// Whether whole gzip data is followed only by a line end, as `echo` and MIME writers add.
fn ends_in_blank(bytes: &[u8], inflated: &[u8]) -> bool {
    let mut sum = flate2::Crc::new();
    sum.update(inflated);
    let trailer = [sum.sum().to_le_bytes(), sum.amount().to_le_bytes()].concat();
    bytes.trim_ascii_end().ends_with(&trailer)
}
