//! keikoproj's InstanceGroup (`instancemgr.keikoproj.io/v1alpha1`).

mod definition;
mod kubelet;
mod rules;

use super::field::Field;
use super::{convert, copy, kubernetes};
use crate::document::tree::{Node, Value};
use crate::input::nodeconfig;
use crate::input::notes::{Notes, UnclaimedHook};
use crate::input::yaml;
use crate::spec::lifecycle::HookName;
use crate::spec::volume::{DeviceName, MountPoint};

const PROVISIONERS: [&str; 3] = ["eks", "eks-managed", "eks-fargate"];

/// A hook whose name starts so is ours, even if it notifies some other system too.
const OWN_HOOK_PREFIX: &str = "nodeboot";

/// The layers of its NodeConfigYaml stage, if any, and then its own.
pub fn layers(document: Node, notes: &mut Notes) -> Vec<Node> {
    let mut layers = Vec::new();
    let own = convert(
        document,
        &definition::DOCUMENT,
        notes,
        |root, layer, notes| {
            kubernetes::identify(root);
            rules::check_strategy(&root.at("spec.strategy"));
            check_os_family(&annotation(root, "os-family"));
            let (provisioner, section) = provisioner(&root.at("spec"));
            let configuration = section.at("configuration");
            layer.put(&["default-flavor"], section.gives("eks"));
            layer.put(&["kubelet"], Node::table([], section.origin));
            copy(
                &configuration.at("clusterName"),
                layer,
                &["cluster", "name"],
            );
            match provisioner {
                "eks-fargate" => section.refuse(
                    "there is no node: Fargate runs each pod on a machine of AWS's own",
                    "give nodeboot a group whose provisioner is eks or eks-managed",
                ),
                "eks-managed" => kubernetes::labels(&configuration.at("nodeLabels"), layer),
                _ => {
                    rules::check_eks(&section);
                    kubelet::fill(root, &configuration, layer);
                    scripts(&configuration.at("userData"), layer);
                    volumes(&configuration.at("volumes"), layer);
                    lifecycle(&section, layer, notes);
                    metadata_options(&configuration.at("metadataOptions"), layer);
                    layers = node_config(&configuration.at("userData"), notes);
                }
            }
        },
    );
    layers.push(own);
    layers
}

fn annotation<'a>(root: &Field<'a>, name: &str) -> Field<'a> {
    (root.at("metadata.annotations")).entry(&format!("instancemgr.keikoproj.io/{name}"))
}

/// The provisioner and its section. A config map may supply the name, so the section can tell.
fn provisioner<'a>(spec: &Field<'a>) -> (&'a str, Field<'a>) {
    let named = spec.at("provisioner");
    let present = PROVISIONERS.into_iter().find(|name| spec.at(name).is_set());
    let name = named.touch().text().or(present).unwrap_or("eks");
    let section = spec.at(name);
    if named.is_set() && section.is_missing() {
        let fix = format!("add spec.{name}, or name the provisioner whose section there is");
        named.refuse("this provisioner has no section", fix);
    }
    (name, section)
}

fn check_os_family(family: &Field<'_>) {
    match family.text().map(str::to_ascii_lowercase).as_deref() {
        None | Some("amazonlinux2" | "amazonlinux2023") => {}
        Some("bottlerocket" | "windows") => family.refuse(
            "nodeboot cannot run on this operating system",
            "use amazonlinux2023, or remove the annotation",
        ),
        Some(_) => family.refuse("unknown value", "write amazonlinux2 or amazonlinux2023"),
    }
}

fn of_stage<'a>(user_data: &Field<'a>, stage: &str) -> Vec<Field<'a>> {
    let mut entries = user_data.items();
    entries.retain(|entry| entry.at("stage").is(stage));
    entries
}

/// The entries of a stage become one script, so that they share a shell.
fn scripts(user_data: &Field<'_>, layer: &mut Node) {
    for (name, stage) in [
        ("PreBootstrap", "pre-bootstrap"),
        ("PostBootstrap", "post-bootstrap"),
    ] {
        let entries = of_stage(user_data, name);
        let mut run = String::new();
        for entry in &entries {
            entry.at("stage").touch();
            run.extend(entry.at("data").script());
            run.extend((!run.is_empty() && !run.ends_with('\n')).then_some('\n'));
        }
        let Some(first) = entries.first().filter(|_| !run.is_empty()) else {
            continue;
        };
        // The controller pastes entries into a bash script, where their own #! is a comment.
        if run.starts_with("#!") && !run.starts_with("#!/bin/bash\n") {
            run.insert_str(0, "#!/bin/bash\n");
        }
        let mut script = Node::table([("run", first.gives(run))], first.origin);
        script.put(&["name"], first.gives(name));
        script.put(&["stage"], first.gives(stage));
        if name == "PreBootstrap" {
            script.put(&["when"], first.gives("every-launch"));
        }
        layer.push(&["scripts"], script);
    }
}

/// Only the last entry of this stage counts.
fn node_config(user_data: &Field<'_>, notes: &mut Notes) -> Vec<Node> {
    let Some(entry) = of_stage(user_data, "NodeConfigYaml").pop() else {
        return Vec::new();
    };
    entry.at("stage").touch();
    let data = entry.at("data");
    let text = data.script().unwrap_or_default();
    // Only in a `|` block do the text's lines follow the file's.
    let is_block = data.text() == Some(&text) && text.ends_with('\n');
    let origin = if is_block {
        data.origin.clone()
    } else {
        data.origin.within(&data.key)
    };
    let documents = yaml::documents(&text, &origin, notes);
    data.refuse_if(
        documents.len() > 1,
        "nodeadm reads only one document here",
        "join them",
    );
    let first = documents.into_iter().next();
    Vec::from_iter(first.and_then(|document| nodeconfig::layer(document, notes)))
}

fn volumes(list: &Field<'_>, layer: &mut Node) {
    for item in list.items() {
        let options = item.at("mountOptions");
        if !options.is_set() {
            continue;
        }
        let device = item.at("name").take_as::<DeviceName>();
        let Some((device, mount)) = device.zip(options.at("mount").take_as::<MountPoint>()) else {
            continue;
        };
        let mut volume = Node::table([("device", device), ("mount", mount)], item.origin);
        copy(&options.at("fileSystem"), &mut volume, &["filesystem"]);
        copy(&options.at("persistance"), &mut volume, &["persist"]);
        layer.push(&["volumes"], volume);
    }
}

fn lifecycle(eks: &Field<'_>, layer: &mut Node, notes: &mut Notes) {
    let pool = eks.at("warmPool");
    if pool.is_set() {
        layer.put(
            &["lifecycle", "warm-pool"],
            pool.gives_value(Value::Bool(true)),
        );
    }
    for item in eks.at("configuration.lifecycleHooks").items() {
        let fields = ["name", "lifecycle", "heartbeatTimeout"].map(|name| item.touch().at(name));
        let [name, transition, timeout] = &fields;
        let Some((own_name, on)) = name.present_text().zip(transition.text()) else {
            continue;
        };
        if name.parse::<HookName>(own_name).is_none() {
            continue;
        }
        let mut hook = Node::table([("name", Node::string(own_name, name.origin))], item.origin);
        hook.put(&["on"], Node::string(on, transition.origin));
        if let Some(seconds) = timeout.whole().filter(|seconds| *seconds > 0) {
            let span = Node::string(format!("{seconds}s"), timeout.origin);
            hook.put(&["heartbeat-timeout"], span);
        }
        let is_named_ours = own_name.starts_with(OWN_HOOK_PREFIX);
        if !item.at("notificationArn").is_missing() && !is_named_ours {
            let fields = fields.iter().map(Field::unused).collect();
            notes.unclaimed_hooks.push(UnclaimedHook { hook, fields });
            continue;
        }
        for field in &fields {
            field.touch();
        }
        if !is_named_ours {
            *notes.implied_hooks.entry(own_name.to_owned()).or_default() += 1;
        }
        layer.push(&["lifecycle", "hooks"], hook);
    }
}

fn metadata_options(options: &Field<'_>, layer: &mut Node) {
    copy(&options.at("httpTokens"), layer, &["metadata", "tokens"]);
    let endpoint = options.at("httpEndpoint");
    endpoint.refuse_if(
        endpoint.is("disabled"),
        "with no metadata service, a node has neither user data nor credentials",
        "write enabled",
    );
}
