//! Every field of an InstanceGroup.

use crate::input::formats::kubernetes::{EFFECT, METADATA};
use crate::input::formats::shape::Shape::{self, *};
use crate::input::formats::shape::{COUNT, INTEGER, REQUIRED_TEXT, TEXT_MAP, TEXTS};

pub const DOCUMENT: Shape = Closed(&[
    ("apiVersion", OneOf(&["instancemgr.keikoproj.io/v1alpha1"])),
    ("kind", Text),
    ("metadata", Required(&METADATA)),
    ("spec", Required(&SPEC)),
    ("status", Any),
]);

const SPEC: Shape = Closed(&[
    (
        "provisioner",
        AnyCase(&["", "eks", "eks-managed", "eks-fargate"]),
    ),
    ("eks", EKS),
    ("eks-managed", MANAGED),
    // Refused as a whole, so its fields would only be noise.
    ("eks-fargate", Any),
    ("strategy", STRATEGY),
]);

const TAGS: Shape = List(&TEXT_MAP);

const EKS: Shape = Closed(&[
    ("configuration", Required(&CONFIGURATION)),
    ("minSize maxSize", COUNT),
    (
        "type",
        OneOf(&["", "LaunchTemplate", "LaunchConfiguration"]),
    ),
    (
        "warmPool",
        Closed(&[("minSize", COUNT), ("maxSize", Whole(-1, i64::MAX))]),
    ),
]);

const CONFIGURATION: Shape = Closed(&[
    ("clusterName image instanceType keyPairName spotPrice", Text),
    ("roleName instanceProfileName bootstrapArguments", Text),
    ("securityGroups subnets managedPolicies", TEXTS),
    (
        "licenseSpecifications metricsCollection suspendProcesses",
        TEXTS,
    ),
    ("labels", TEXT_MAP),
    ("tags", TAGS),
    ("tagSpecifications", List(&TAG_SPECIFICATION)),
    ("taints", List(&TAINT)),
    ("bootstrapOptions", BOOTSTRAP_OPTIONS),
    ("userData", List(&USER_DATA)),
    ("volumes", List(&VOLUME)),
    ("lifecycleHooks", List(&HOOK)),
    ("metadataOptions", METADATA_OPTIONS),
    ("mixedInstancesPolicy", MIXED_INSTANCES),
    ("placement", PLACEMENT),
]);

const TAG_SPECIFICATION: Shape = Closed(&[("resourceType", REQUIRED_TEXT), ("tags", TAGS)]);

const TAINT: Shape = Closed(&[
    ("key", REQUIRED_TEXT),
    ("effect", EFFECT),
    ("value timeAdded", Text),
]);

const BOOTSTRAP_OPTIONS: Shape = Closed(&[
    ("maxPods", COUNT),
    ("containerRuntime", OneOf(&["", "containerd", "dockerd"])),
]);

const STAGE: Shape = AnyCase(&["PreBootstrap", "PostBootstrap", "NodeConfigYaml"]);

const USER_DATA: Shape = Closed(&[
    ("name", Text),
    ("stage", Required(&STAGE)),
    ("data", REQUIRED_TEXT),
]);

const VOLUME_TYPE: Shape = AnyCase(&["gp2", "gp3", "io1", "io2", "sc1", "st1"]);

const VOLUME: Shape = Closed(&[
    ("name", REQUIRED_TEXT),
    ("type", Required(&VOLUME_TYPE)),
    ("size", Required(&COUNT)),
    ("iops throughput", COUNT),
    ("deleteOnTermination encrypted", Flag),
    ("snapshotId", Text),
    ("mountOptions", MOUNT_OPTIONS),
]);

const MOUNT_OPTIONS: Shape = Closed(&[
    ("fileSystem", Required(&AnyCase(&["xfs", "ext4"]))),
    ("mount", REQUIRED_TEXT),
    ("persistance", Flag),
]);

const HOOK: Shape = Closed(&[
    ("name", REQUIRED_TEXT),
    ("lifecycle", Required(&AnyCase(&["launch", "terminate"]))),
    ("defaultResult", AnyCase(&["", "ABANDON", "CONTINUE"])),
    ("heartbeatTimeout", Whole(0, 7200)),
    ("notificationArn roleArn metadata", Text),
]);

const METADATA_OPTIONS: Shape = Closed(&[
    ("httpEndpoint", OneOf(&["", "enabled", "disabled"])),
    ("httpTokens", OneOf(&["", "optional", "required"])),
    ("httpPutHopLimit", Whole(0, 64)),
]);

const MIXED_INSTANCES: Shape = Closed(&[
    ("strategy", AnyCase(&["CapacityOptimized", "LowestPrice"])),
    ("instancePool", AnyCase(&["SubFamilyFlexible"])),
    (
        "instanceTypes",
        List(&Closed(&[("type", REQUIRED_TEXT), ("weight", COUNT)])),
    ),
    ("baseCapacity", COUNT),
    ("spotPools", Whole(1, 20)),
    ("spotRatio", WholeOrText),
]);

const PLACEMENT: Shape = Closed(&[
    ("availabilityZone hostResourceGroupArn", Text),
    (
        "tenancy",
        Required(&AnyCase(&["default", "dedicated", "host"])),
    ),
]);

const MANAGED: Shape = Closed(&[
    ("configuration", Required(&MANAGED_CONFIGURATION)),
    ("minSize maxSize", Required(&COUNT)),
]);

const MANAGED_CONFIGURATION: Shape = Closed(&[
    ("clusterName amiType instanceType keyPairName", Text),
    ("nodeRole releaseVersion version", Text),
    ("securityGroups subnets", TEXTS),
    ("nodeLabels", TEXT_MAP),
    ("tags", TAGS),
    ("volSize", COUNT),
]);

const STRATEGY: Shape = Closed(&[
    ("type", AnyCase(&["", "rollingUpdate", "crd", "managed"])),
    ("rollingUpdate", Closed(&[("maxUnavailable", WholeOrText)])),
    ("crd", CRD_STRATEGY),
]);

const CRD_STRATEGY: Shape = Closed(&[
    ("crdName spec statusJSONPath", Text),
    ("statusSuccessString statusFailureString", Text),
    (
        "concurrencyPolicy",
        AnyCase(&["", "Forbid", "Allow", "Replace"]),
    ),
    ("maxRetries", INTEGER),
]);
