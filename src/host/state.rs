//! Saved state: small versioned JSON records, each stamped with the instance that wrote it.
//!
//! A record of another instance reads as empty, so an image of a used machine starts afresh.
//! A damaged record is an error, never empty: it may be what pins a volume to its disk.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::{Host, Writer, files};

pub const INSTANCE_FOLDER: &str = "/var/lib/nodeboot";
pub const BOOT_FOLDER: &str = "/run/nodeboot";
const FORMAT: u32 = 1;

/// Something that nodeboot remembers. Give new fields `#[serde(default)]`.
pub trait Record: Serialize + DeserializeOwned {
    /// [`INSTANCE_FOLDER`] or [`BOOT_FOLDER`].
    const FOLDER: &'static str;
    const NAME: &'static str;
    /// It describes the machine's files or units, so it holds whichever instance wrote it.
    const IS_SHARED: bool = false;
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
        Ok(read::<T>(host)?.map(|(instance, _)| Self::new(host, &instance)))
    }

    pub fn find<T: Record>(&self) -> Result<Option<T>> {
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
        Ok(read::<T>(&self.host)?.is_some_and(|(instance, _)| instance != self.instance))
    }

    pub async fn save<T: Record>(&self, data: &T) -> Result<()> {
        self.write(self.turn::<T>().await, data).await
    }

    /// Holds the turn to write from the load to the save, so concurrent steps lose no update.
    pub async fn update<T: Record + Default>(&self, change: impl FnOnce(&mut T)) -> Result<()> {
        let turn = self.turn::<T>().await;
        let mut data = self.load()?;
        change(&mut data);
        self.write(turn, &data).await
    }

    /// Whether any instance has written `T`.
    pub fn exists<T: Record>(&self) -> bool {
        path::<T>(&self.host).exists()
    }

    pub async fn remove<T: Record>(&self) -> Result<()> {
        if !self.exists::<T>() {
            return Ok(());
        }
        let (path, writer) = (path::<T>(&self.host), self.host.writer().await);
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
    async fn turn<T: Record>(&self) -> Option<Writer> {
        if T::FOLDER == BOOT_FOLDER {
            return None;
        }
        Some(self.host.writer().await)
    }

    async fn write<T: Record>(&self, turn: Option<Writer>, data: &T) -> Result<()> {
        let (path, json) = self.encode(data)?;
        let write = move || files::write(&path, &json, files::PRIVATE);
        match turn {
            Some(writer) => writer.run(write).await,
            None => write(),
        }
    }
}

fn path<T: Record>(host: &Host) -> PathBuf {
    host.path(T::FOLDER).join(format!("{}.json", T::NAME))
}

/// The record's bytes, with the instance that wrote them.
fn read<T: Record>(host: &Host) -> Result<Option<(String, Vec<u8>)>> {
    let Some(bytes) = files::read(&path::<T>(host))? else {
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
