//! Saved state: small versioned JSON records, each stamped with the instance that wrote it.
//!
//! A record of another instance reads as empty, so an image of a used machine starts afresh.
//! So does a damaged one, with a warning, unless it protects a disk.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Host, Writer, files, progress};

pub const INSTANCE_FOLDER: &str = "/var/lib/nodeboot";
pub const BOOT_FOLDER: &str = "/run/nodeboot";
const FORMAT: u32 = 1;
/// How long the disk may take over a record that can wait.
pub const SHORT_WAIT: Duration = Duration::from_secs(3);

/// Something that nodeboot remembers. Give new fields `#[serde(default)]`.
pub trait Record: Serialize + DeserializeOwned {
    /// [`INSTANCE_FOLDER`] or [`BOOT_FOLDER`].
    const FOLDER: &'static str;
    const NAME: &'static str;
    /// It describes the machine's files or units, so it holds whichever instance wrote it.
    const IS_SHARED: bool = false;
    /// For a record that nodeboot must not go on without: what to do if it is damaged.
    const CURE: Option<&'static str> = None;
    /// Where the disk is full or stalled, it is kept in memory until [`State::flush`] succeeds.
    const MAY_WAIT: bool = false;
}

#[derive(Serialize, Deserialize)]
struct Stamped<T> {
    format: u32,
    instance: String,
    data: T,
}

#[derive(Clone)]
pub struct State {
    pub host: Host,
    pub instance: String,
}

impl State {
    pub fn new(host: &Host, instance: &str) -> Self {
        let (host, instance) = (host.clone(), instance.to_owned());
        Self { host, instance }
    }

    /// For shared records only, when the instance is not known.
    pub fn shared(host: &Host) -> Self {
        Self::new(host, "")
    }

    /// The state of whichever instance last wrote `T`, for when the cloud cannot be asked.
    pub fn of_last_writer<T: Record>(host: &Host) -> Result<Option<Self>> {
        let found = or_none(read::<T>(host), T::CURE)?;
        Ok(found.map(|(instance, _)| Self::new(host, &instance)))
    }

    pub fn find<T: Record>(&self) -> Result<Option<T>> {
        or_none(self.try_find(), T::CURE)
    }

    /// The same for a caller that has its own answer to damage.
    pub fn try_find<T: Record>(&self) -> Result<Option<T>> {
        match read::<T>(&self.host)? {
            Some((instance, bytes)) if T::IS_SHARED || instance == self.instance => {
                Ok(Some(parse::<T, T>(&self.host, &bytes)?.data))
            }
            _ => Ok(None),
        }
    }

    pub fn load<T: Record + Default>(&self) -> Result<T> {
        Ok(self.find()?.unwrap_or_default())
    }

    /// Whether this machine's image came with another instance's `T`.
    pub fn inherited<T: Record>(&self) -> Result<bool> {
        Ok(Self::of_last_writer::<T>(&self.host)?
            .is_some_and(|last| last.instance != self.instance))
    }

    /// The record is taken as it is at the call, and is not borrowed while it is written.
    pub fn save<'a, T: Record>(
        &'a self,
        data: &T,
    ) -> impl Future<Output = Result<()>> + use<'a, T> {
        let encoded = self.encode(data);
        async move {
            let (path, json) = encoded?;
            let unsaved = || unsaved_path(&self.host, T::NAME);
            if T::MAY_WAIT && files::write(&unsaved(), &json, files::PRIVATE).is_ok() {
                return self.flush::<T>().await;
            }
            write(self.turn::<T>().await?, (path, json)).await
        }
    }

    pub fn is_unsaved<T: Record>(&self) -> bool {
        unsaved_path(&self.host, T::NAME).exists()
    }

    /// Moves a record that is waiting in memory to the disk, if there is one.
    pub async fn flush<T: Record>(&self) -> Result<()> {
        let unsaved = unsaved_path(&self.host, T::NAME);
        let Some(json) = files::read(&unsaved)? else {
            return Ok(());
        };
        let (path, copy) = (path::<T>(&self.host), json.clone());
        let write = move || files::write(&path, &copy, files::PRIVATE);
        let written = timeout(SHORT_WAIT, async {
            self.host.writer().await?.run(write).await
        });
        (written
            .await
            .unwrap_or_else(|_| Err(anyhow!("the disk has stalled"))))
        .with_context(|| format!("the {} record is kept in memory for now", T::NAME))?;
        if files::read(&unsaved)? == Some(json) {
            files::remove(&unsaved)?;
        }
        Ok(())
    }

    /// Holds the turn to write from the load to the save, so concurrent steps lose no update.
    pub async fn update<T: Record + Default>(&self, change: impl FnOnce(&mut T)) -> Result<()> {
        let turn = self.turn::<T>().await?;
        let mut data = self.load()?;
        change(&mut data);
        write(turn, self.encode(&data)?).await
    }

    /// Whether any instance has written `T`.
    pub fn exists<T: Record>(&self) -> bool {
        path::<T>(&self.host).exists()
    }

    pub async fn remove<T: Record>(&self) -> Result<()> {
        if !self.exists::<T>() {
            return Ok(());
        }
        let (path, writer) = (path::<T>(&self.host), self.host.writer().await?);
        writer.run(move || files::remove(&path)).await
    }

    /// The record's path and bytes, for a caller that writes it along with other files.
    pub fn encode<T: Record>(&self, data: &T) -> Result<(PathBuf, Vec<u8>)> {
        let stamped = Stamped {
            format: FORMAT,
            instance: self.instance.clone(),
            data,
        };
        Ok((path::<T>(&self.host), serde_json::to_vec_pretty(&stamped)?))
    }

    /// A record of this boot is only in memory, so it needs neither a turn nor a worker.
    async fn turn<T: Record>(&self) -> Result<Option<Writer>> {
        if T::FOLDER == BOOT_FOLDER {
            return Ok(None);
        }
        self.host.writer().await.map(Some)
    }
}

async fn write(turn: Option<Writer>, (path, json): (PathBuf, Vec<u8>)) -> Result<()> {
    let write = move || files::write(&path, &json, files::PRIVATE);
    match turn {
        Some(writer) => writer.run(write).await,
        None => write(),
    }
}

fn path<T: Record>(host: &Host) -> PathBuf {
    host.path([T::FOLDER, "/", T::NAME, ".json"].concat())
}

fn unsaved_path(host: &Host, name: &str) -> PathBuf {
    host.path([BOOT_FOLDER, "/unsaved-", name, ".json"].concat())
}

fn or_none<T>(found: Result<Option<T>>, cure: Option<&str>) -> Result<Option<T>> {
    found.or_else(|error| excuse(error, cure).map(|()| None))
}

fn excuse(error: Error, cure: Option<&str>) -> Result<()> {
    // That is not damage, but a command run without root.
    if (error.downcast_ref::<io::Error>())
        .is_some_and(|it| it.kind() == io::ErrorKind::PermissionDenied)
    {
        return Err(error);
    }
    if let Some(cure) = cure {
        bail!("{error:#}; {cure}");
    }
    progress::warn(format!("{error:#}; going on without it"));
    Ok(())
}

/// The record's bytes, with the instance that wrote them.
fn read<T: Record>(host: &Host) -> Result<Option<(String, Vec<u8>)>> {
    let unsaved = T::MAY_WAIT.then(|| files::read(&unsaved_path(host, T::NAME)).ok()?);
    let saved = || files::read(&path::<T>(host)).transpose();
    let Some(bytes) = unsaved.flatten().map(Ok).or_else(saved).transpose()? else {
        return Ok(None);
    };
    let stamp = parse::<T, IgnoredAny>(host, &bytes)?;
    if stamp.format > FORMAT {
        let path = path::<T>(host);
        bail!("{} was written by a newer nodeboot", path.display());
    }
    Ok(Some((stamp.instance, bytes)))
}

fn parse<T: Record, D: DeserializeOwned>(host: &Host, bytes: &[u8]) -> Result<Stamped<D>> {
    // serde's own message may quote a value, and records can hold secrets.
    serde_json::from_slice(bytes)
        .map_err(|error| anyhow!("not understood at line {}", error.line()))
        .with_context(|| format!("{} is damaged", path::<T>(host).display()))
}
