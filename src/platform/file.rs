//! A file that a cloud's own add-ons read: JSON, some of whose values are secrets.

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use crate::host::{Host, files, progress};
use crate::spec::Secret;

pub struct CloudFile {
    pub path: &'static str,
    pub settings: Map<String, Value>,
    /// Read only when the file is written.
    pub secrets: Vec<(&'static str, Secret)>,
}

impl CloudFile {
    pub const MODE: u32 = files::PRIVATE;

    /// The text, fit to show.
    pub fn redacted(&self) -> String {
        self.text(self.secrets.iter().map(|(key, _)| (*key, "<hidden>")))
    }

    pub async fn write(&self, host: &Host) -> Result<()> {
        let path = host.path(self.path);
        let mut values = Vec::new();
        for (key, secret) in &self.secrets {
            match secret.read(host).await.context(*key) {
                Ok(value) => values.push((*key, value)),
                // A vault that is down must not keep a node from coming back.
                Err(error) if path.exists() => {
                    progress::warn(format!("{} is left as it was: {error:#}", self.path));
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
        let text = self.text(values.iter().map(|(key, value)| (*key, value.reveal())));
        match files::write(&path, text.as_bytes(), Self::MODE)? {
            true => progress::note(self.path),
            false => progress::skipped("already right"),
        }
        Ok(())
    }

    fn text<'a>(&self, secrets: impl Iterator<Item = (&'a str, &'a str)>) -> String {
        let mut all = self.settings.clone();
        all.extend(secrets.map(|(key, value)| (key.to_owned(), value.into())));
        format!("{:#}\n", Value::Object(all))
    }
}
