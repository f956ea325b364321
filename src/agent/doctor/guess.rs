//! What user data is likely to ask of an image, where the image's own files do not say.

use super::image::Image;
use super::units::Units;
use crate::plan::flavor;
use crate::spec::{FlavorName, Kubelet, Spec, Volume};

/// `spec` with a kubelet, and with a volume of the default kind, if it has none.
pub fn completed(spec: &Spec, image: &Image) -> Spec {
    let mut spec = spec.clone();
    if spec.node().is_none() {
        spec.kubelet = Some(Kubelet {
            flavor: (spec.default_flavor).unwrap_or_else(|| flavor_of(image)),
            ..Kubelet::default()
        });
    }
    if spec.volumes.is_empty() {
        spec.volumes.push(Volume::default());
    }
    spec.lifecycle.get_or_insert_default();
    spec
}

fn flavor_of(image: &Image) -> FlavorName {
    let units = Units::of(image);
    let unit_of = |name| units.load(flavor::named(name).unit().name());
    let takes = |variable: &str| {
        let unit = unit_of(FlavorName::Generic);
        unit.is_some_and(|it| {
            it.all("ExecStart")
                .any(|line| line.value.contains(variable))
        })
    };
    let signs = [
        (FlavorName::Eks, takes("NODEADM_KUBELET_ARGS")),
        (FlavorName::Kubeadm, takes("KUBELET_KUBEADM_ARGS")),
        (FlavorName::K3s, unit_of(FlavorName::K3s).is_some()),
        (FlavorName::Rke2, unit_of(FlavorName::Rke2).is_some()),
    ];
    let found = signs.into_iter().find(|(_, is_shown)| *is_shown);
    found.map_or(FlavorName::Generic, |(flavor, _)| flavor)
}
