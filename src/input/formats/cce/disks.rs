//! A CCE Node's data volumes, as the volume group that CCE would make of them.

use std::collections::BTreeMap;

use super::layout::{self, Layout, LogicalVolume};
use crate::document::problem::Problem;
use crate::document::tree::{Node, Value};
use crate::input::formats::field::Field;
use crate::input::notes::Notes;

pub fn fill(node: &Field<'_>, layer: &mut Node, notes: &mut Notes) {
    let (volumes, written) = (
        node.at("dataVolumes"),
        node.at("extendParam.DockerLVMConfigOverride"),
    );
    let Some(layout) = written.parse::<Layout>(written.text().unwrap_or(layout::DEFAULT)) else {
        return;
    };
    let source = written.or(volumes.clone());
    let disks = if layout.is_local {
        let group = layout.group.to_string();
        let problem = Problem::new(
            source.origin,
            "nodeboot cannot tell this cloud's local disks from volumes, so only CCE's installer \
             can lay out a diskType of hdd or ssd",
            format!(
                "write diskType=evs, or give the group {group} its disks by size or serial in a \
                 later native source"
            ),
        );
        let key = source.key.clone();
        (notes.unfindable_disks).push((group, Problem { key, ..problem }));
        let all = source.gives_value(Value::Bool(true));
        vec![Node::table([("instance-store", all)], source.origin)]
    } else {
        data_disks(&volumes, layout.is_striped, notes)
    };
    if disks.is_empty() {
        return;
    }
    let group = [
        ("name", source.gives(layout.group.as_str())),
        ("disks", Node::new(Value::List(disks), volumes.origin)),
        // On a node that CCE's installer set up, the group is already there, and is CCE's.
        ("if-foreign", source.gives("leave")),
    ];
    layer.push(&["volume-groups"], Node::table(group, source.origin));
    for volume in &layout.volumes {
        layer.push(&["volumes"], logical_volume(volume, &layout, &source));
    }
}

/// A selector for each size. If any volumes are marked as the runtime's, the rest stay raw.
fn data_disks(list: &Field<'_>, is_striped: bool, notes: &mut Notes) -> Vec<Node> {
    let is_marked = |volume: &Field<'_>| volume.at("extendParams.useType").is("docker");
    let are_any_marked = list.items().iter().any(is_marked);
    let (chosen, raw): (Vec<_>, Vec<_>) =
        (list.items().into_iter()).partition(|volume| !are_any_marked || is_marked(volume));
    let mut by_size: BTreeMap<i64, Vec<Field<'_>>> = BTreeMap::new();
    for volume in &chosen {
        if are_any_marked {
            volume.at("extendParams.useType").touch();
        }
        let size = volume.at("size");
        if let Some(gib) = size.touch().whole() {
            by_size.entry(gib).or_default().push(size);
        }
    }
    let is_lookalike =
        |size: &Field<'_>| size.whole().is_some_and(|gib| by_size.contains_key(&gib));
    if let Some(size) = raw
        .iter()
        .map(|volume| volume.at("size"))
        .find(is_lookalike)
    {
        let advice =
            "so the boot cannot tell them apart; list the group's disks in a native source";
        notes.warn(
            size.origin,
            format!("a disk for the runtime has this size too, {advice}"),
        );
    }
    let kind = |volume: &Field<'_>| volume.at("volumetype").text().map(str::to_owned);
    let are_alike = by_size.len() == 1
        && chosen
            .iter()
            .all(|v| kind(v) == chosen.first().and_then(kind));
    list.refuse_if(
        is_striped && (chosen.len() < 2 || !are_alike),
        "striping needs two or more disks of one type and size",
        "add such disks, or write lvType=linear",
    );
    (by_size.iter())
        .filter_map(|(gib, sizes)| {
            let first = sizes.first()?;
            let mut disk = Node::table([("size", first.gives(format!("{gib}GiB")))], first.origin);
            if sizes.len() > 1 {
                disk.put(
                    &["count"],
                    first.gives_value(Value::Integer(sizes.len() as i64)),
                );
            }
            Some(disk)
        })
        .collect()
}

fn logical_volume(volume: &LogicalVolume, layout: &Layout, source: &Field<'_>) -> Node {
    let filesystem = if volume.mount.is_some() {
        "ext4"
    } else {
        "none"
    };
    let mut entries = vec![
        ("name", source.gives(volume.name)),
        ("group", source.gives(layout.group.as_str())),
        (
            "percent",
            source.gives_value(Value::Integer(volume.percent.into())),
        ),
        ("filesystem", source.gives(filesystem)),
    ];
    entries.extend((volume.mount.iter()).map(|mount| ("mount", source.gives(mount))));
    if layout.is_striped {
        entries.push(("striped", source.gives_value(Value::Bool(true))));
    }
    Node::table(entries, source.origin)
}
