//! A container runtime as its CRI socket shows it, with a registry that has every image.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prost::Message;

use super::fault::{Fault, Faults, Trouble};
use crate::host::{grpc, progress};
use crate::kube::images::cri::{IMAGE_STATUS, Image, Request, StatusReply};
use crate::plan::runtime::ROOT;
use crate::spec::Spec;
use crate::spec::images::ImageName;
use crate::spec::volume::{DiskChoice, Selector};

/// Long enough to see in the waterfall.
const TIME_TO_PULL: Duration = Duration::from_millis(250);

pub struct Runtime {
    images: Mutex<BTreeSet<String>>,
    faults: Faults,
}

impl Runtime {
    pub fn new(faults: &Faults) -> Self {
        let (images, faults) = (Mutex::default(), faults.clone());
        Self { images, faults }
    }

    /// Its images are lost if `spec` keeps them on instance store.
    pub fn stop_and_start(&self, spec: &Spec) {
        let holds_them = |path: &Path| Path::new(ROOT).starts_with(path);
        for volume in &spec.volumes {
            let groups = spec.volume_groups.iter();
            let own = groups.filter(|it| volume.group.as_ref() == Some(&it.name));
            let choices = own.flat_map(|it| it.disks.clone()).chain([volume.choice()]);
            let mut selectors = choices.flat_map(|it| DiskChoice::selectors(&it));
            if (volume.mount.iter().chain(&volume.bind)).any(|it| holds_them(it.path()))
                && selectors.any(|it| matches!(it, Selector::InstanceStore(_)))
            {
                self.images().clear();
            }
        }
    }

    pub async fn answer(&self, method: &str, message: &[u8]) -> Result<Vec<u8>, grpc::Error> {
        progress::simulated();
        let asked = Request::decode(message).ok();
        let name = (asked.and_then(|it| it.image.name.parse::<ImageName>().ok()))
            .ok_or_else(|| grpc::Error::Status(grpc::INVALID_ARGUMENT, "no image".to_owned()))?;
        if method == IMAGE_STATUS {
            let is_present = self.images().contains(&name.in_full());
            let image = is_present.then_some(Image { size: 0 });
            return Ok(StatusReply { image }.encode_to_vec());
        }
        let trouble = self.faults.find(|fault| match fault {
            Fault::Registry(trouble) => Some(trouble),
            _ => None,
        });
        if trouble == Some(Trouble::Fails) {
            let words = "a simulated failure: the registry is down";
            return Err(grpc::Error::Status(grpc::UNKNOWN, words.to_owned()));
        }
        let slow = Fault::Registry(Trouble::Hangs);
        self.faults.until(|all| !all.contains(&slow)).await;
        tokio::time::sleep(TIME_TO_PULL).await;
        self.images().insert(name.in_full());
        Ok(Vec::new())
    }

    fn images(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.images.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
