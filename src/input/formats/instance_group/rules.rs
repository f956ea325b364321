//! The controller's rules for fields taken together.
//!
//! What it requires of a finished group, such as subnets, is not required here: its config map
//! may supply those.

use crate::input::formats::field::Field;

const REMOVE_ONE: &str = "remove one of the two";

pub fn check_strategy(strategy: &Field<'_>) {
    let crd = strategy.at("crd");
    if strategy.at("type").is("crd") {
        let needed = "crdName spec statusJSONPath statusSuccessString statusFailureString";
        for field in needed.split(' ').map(|name| crd.at(name)) {
            field.refuse_if(field.is_missing(), "the crd strategy needs this", "add it");
        }
    }
}

pub fn check_eks(eks: &Field<'_>) {
    let configuration = eks.at("configuration");
    let (least, most) = (eks.at("minSize"), eks.at("maxSize").whole());
    let is_inverted = most.is_some_and(|most| least.whole() > Some(most));
    least.refuse_if(is_inverted, "this is above maxSize", "lower it");

    let is_template = !eks.at("type").is("LaunchConfiguration");
    let template_only = "licenseSpecifications placement.hostResourceGroupArn \
        placement.availabilityZone mixedInstancesPolicy";
    for field in template_only.split(' ').map(|path| configuration.at(path)) {
        let message = "a launch configuration cannot have this";
        field.refuse_if(
            field.is_set() && !is_template,
            message,
            "use type: LaunchTemplate",
        );
    }
    for field in ["mixedInstancesPolicy", "spotPrice"].map(|name| configuration.at(name)) {
        let clashes = field.is_set() && eks.at("warmPool").is_set();
        field.refuse_if(
            clashes,
            "a group with a warm pool cannot have this",
            REMOVE_ONE,
        );
    }
    for volume in configuration.at("volumes").items() {
        check_volume(&volume, is_template);
    }
    for hook in configuration.at("lifecycleHooks").items() {
        check_hook(&hook);
    }
    let licences = configuration.at("licenseSpecifications").items();
    licences.iter().for_each(check_arn);
    check_placement(&configuration.at("placement"));
    check_mixed_instances(&configuration.at("mixedInstancesPolicy"));
}

fn check_arn(field: &Field<'_>) {
    let is_arn = |text: &str| text.starts_with("arn:") && text.matches(':').count() >= 5;
    let fix = "write it as arn:partition:service:region:account:resource";
    field.refuse_if(!field.text().is_none_or(is_arn), "this is not an ARN", fix);
}

fn check_volume(volume: &Field<'_>, is_template: bool) {
    let [kind, iops, throughput, snapshot] =
        ["type", "iops", "throughput", "snapshotId"].map(|name| volume.at(name));
    let is_none_of = |kinds: &[&str]| kind.text().is_some_and(|kind| !kinds.contains(&kind));
    kind.refuse_if(
        !is_template && (kind.is("gp3") || kind.is("io2")),
        "a launch configuration cannot have this type of volume",
        "use type: LaunchTemplate for the group",
    );
    iops.refuse_if(
        iops.is_set() && is_none_of(&["io1", "io2", "gp3"]),
        "only io1, io2 and gp3 volumes have provisioned IOPS",
        "remove it, or change the type",
    );
    let is_few = matches!(iops.whole(), Some(1..100));
    iops.refuse_if(is_few, "this is out of range", "write 100 or more");
    throughput.refuse_if(
        throughput.is_set() && is_none_of(&["gp3"]),
        "only gp3 volumes have provisioned throughput",
        "remove it, or change the type",
    );
    snapshot.refuse_if(
        snapshot.is_set() && volume.at("size").is_set(),
        "a volume from a snapshot takes the snapshot's size",
        "write size: 0",
    );
}

fn check_hook(hook: &Field<'_>) {
    check_arn(&hook.at("notificationArn"));
    let role = hook.at("roleArn");
    check_arn(&role);
    role.refuse_if(
        role.is_set() && hook.at("notificationArn").is_missing(),
        "this role is for publishing to a notificationArn, and there is none",
        "add notificationArn, or remove roleArn",
    );
    let timeout = hook.at("heartbeatTimeout");
    let is_short = matches!(timeout.whole(), Some(1..30));
    timeout.refuse_if(is_short, "this is out of range", "write 30 to 7200 seconds");
}

fn check_placement(placement: &Field<'_>) {
    let (hosts, tenancy) = (
        placement.at("hostResourceGroupArn"),
        placement.at("tenancy"),
    );
    check_arn(&hosts);
    hosts.refuse_if(
        hosts.is_set() && tenancy.is_set() && !tenancy.is("host"),
        "a host resource group needs host tenancy",
        "write tenancy: host",
    );
}

fn check_mixed_instances(policy: &Field<'_>) {
    let pools = policy.at("spotPools");
    pools.refuse_if(
        pools.is_set() && policy.at("strategy").is("CapacityOptimized"),
        "only the LowestPrice strategy has spot pools",
        REMOVE_ONE,
    );
    let has_no_types = ["instanceTypes", "instancePool"].map(|name| policy.at(name).is_missing());
    policy.refuse_if(
        policy.is_set() && has_no_types == [true; 2],
        "this policy has no instance types to mix",
        "add instanceTypes or instancePool",
    );
}
