//! The lock that lets one nodeboot at a time change the machine.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::state::BOOT_FOLDER;
use super::{Host, files, progress};

/// The holder's own steps all have deadlines; this only outlasts any sane sum of them.
const TIMEOUT: Duration = Duration::from_secs(2 * 3600);

const NAME: &str = "lock";

/// Held until dropped, or until the process dies.
pub struct Lock {
    _file: File,
}

impl Lock {
    pub fn try_take(host: &Host) -> Result<Option<Self>> {
        Self::try_take_named(host, NAME)
    }

    pub fn try_take_named(host: &Host, name: &str) -> Result<Option<Self>> {
        let path = host.path(BOOT_FOLDER).join(name);
        let opened = fs::create_dir_all(host.path(BOOT_FOLDER)).and_then(|()| {
            let mut options = OpenOptions::new();
            options.append(true).create(true).mode(files::PRIVATE);
            options.open(&path)
        });
        let file = opened.with_context(|| format!("cannot open {}", path.display()))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", path.display()))
            }
        }
    }

    pub async fn take(host: &Host) -> Result<Self> {
        let polling = async {
            loop {
                if let Some(lock) = Self::try_take(host)? {
                    return Ok(lock);
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let bounded = tokio::time::timeout(TIMEOUT, polling);
        progress::waiting_for("another nodeboot to finish", bounded)
            .await
            .map_err(|_| anyhow!("another nodeboot still holds {BOOT_FOLDER}/{NAME}"))?
    }
}
