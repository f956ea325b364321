//! The files by which a stand-in asks a run to read its sources again, and gets its answer.

use std::cell::RefCell;
use std::future::pending;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::agent::options::Options;
use crate::host::progress::{self, tolerate};
use crate::host::{Host, files};
use crate::plan::inputs::Skip;

/// A request is an empty file. Its answer is its removal, and a refusal leaves a file that says why.
const FOLDER: &str = "/run/nodeboot/requests";
const ASKED: &str = "asked";
const REFUSED: &str = "refused";
pub(super) const INTERVAL: Duration = Duration::from_millis(50);

/// The stand-in's end.
pub(super) struct Request(PathBuf);

impl Request {
    pub fn make(host: &Host) -> Result<Self> {
        let path = (host.path(FOLDER)).join(format!("{}.{ASKED}", uuid::Uuid::new_v4()));
        files::write(&path, b"", files::PRIVATE).map(|()| Self(path))
    }

    /// A refusal is an error.
    pub fn is_answered(&self) -> Result<bool> {
        if self.0.exists() {
            return Ok(false);
        }
        let refusal = self.0.with_extension(REFUSED);
        let Some(why) = files::read(&refusal)? else {
            return Ok(true);
        };
        files::remove(&refusal)?;
        bail!("{}", String::from_utf8_lossy(&why))
    }
}

/// The run's end.
pub struct Requests {
    /// `None` for a run that could not do what they ask.
    folder: Option<PathBuf>,
    /// Those that were made before the sources were last read.
    owed: RefCell<Vec<PathBuf>>,
}

impl Requests {
    pub fn to(options: &Options) -> Self {
        let can_serve = options.reads_user_data && !options.skip.contains(&Skip::Kubelet);
        Self {
            folder: can_serve.then(|| options.host.path(FOLDER)),
            owed: RefCell::default(),
        }
    }

    /// Call it just before reading the sources.
    pub fn accept(&self) {
        self.owed.replace(self.open());
    }

    /// Answers those that were accepted.
    pub fn answer(&self, refusal: Option<&str>) {
        for path in self.owed.take() {
            if let Some(why) = refusal {
                let refusal = path.with_extension(REFUSED);
                tolerate(files::write(&refusal, why.as_bytes(), files::PRIVATE));
            }
            tolerate(files::remove(&path));
        }
    }

    /// Gives `None` if a request comes first, since what is waited for may be waiting for that.
    pub async fn or_until_asked<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        let asked = async {
            if self.folder.is_none() {
                pending::<()>().await;
            }
            while self.open().is_empty() {
                tokio::time::sleep(INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            value = wait => return Some(value),
            () = asked => {}
        }
        progress::cut_short("until a script handed over configuration");
        None
    }

    fn open(&self) -> Vec<PathBuf> {
        let mut all = self.folder.as_deref().map(files::list).unwrap_or_default();
        all.retain(|path| path.extension().is_some_and(|ending| ending == ASKED));
        all
    }
}
