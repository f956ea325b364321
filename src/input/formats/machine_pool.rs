//! The OpenShift installer's AWS MachinePool: bare, inside an install-config, or as Hive has it.

use super::field::Field;
use super::kubernetes::{self, EFFECT, METADATA};
use super::shape::Shape::{self, Any, Caseless, List, Loose, OneOf, Required, Text};
use super::shape::{COUNT, REQUIRED_TEXT, TEXT_MAP, TEXTS};
use super::{append, convert, copy, expect_root_size};
use crate::document::tree::{Node, Value};
use crate::input::notes::Notes;
use crate::spec::LabelKey;

/// On an install-config: the name of the pool that this machine belongs to.
const POOL_ANNOTATION: &str = "nodeboot/machine-pool";
const DEFAULT_POOL: &str = "worker";
const MOST_SECURITY_GROUPS: usize = 10;

const POOL: Shape = Caseless(&[
    ("type amiID iamRole iamProfile", Text),
    ("zones additionalSecurityGroupIDs", TEXTS),
    ("cpuOptions hostPlacement", Any),
    // Only Hive's has these.
    ("subnets spotMarketOptions userTags", Any),
    (
        "rootVolume",
        Caseless(&[("iops size throughput", COUNT), ("type kmsKeyARN", Text)]),
    ),
    (
        "metadataService",
        Caseless(&[("authentication", AUTHENTICATION)]),
    ),
]);
const AUTHENTICATION: Shape = OneOf(&["", "Required", "Optional"]);

/// A pool with its name, as an entry of `compute`.
const NAMED_POOL: Shape = Loose(&[("name", Text), ("platform", Loose(&[("aws", POOL)]))]);

const INSTALL_CONFIG: Shape = Loose(&[
    ("metadata", Loose(&[("annotations", TEXT_MAP)])),
    ("compute", List(&NAMED_POOL)),
    ("controlPlane", NAMED_POOL),
    ("platform", Loose(&[("aws", PLATFORM)])),
]);
const PLATFORM: Shape = Loose(&[("defaultMachinePlatform", POOL), ("amiID", Text)]);

const HIVE: Shape = Loose(&[("metadata", METADATA), ("spec", Required(&HIVE_SPEC))]);
const HIVE_SPEC: Shape = Loose(&[
    ("platform", Required(&Loose(&[("aws", POOL)]))),
    ("labels", TEXT_MAP),
    (
        "taints",
        List(&Loose(&[
            ("key", REQUIRED_TEXT),
            ("value", Text),
            ("effect", EFFECT),
        ])),
    ),
]);

/// In any letter case, as the installer takes it.
fn child<'a>(document: &'a Node, key: &str) -> Option<&'a Node> {
    let Value::Table(table) = &document.value else {
        return None;
    };
    Some(table.iter().find(|it| it.0.eq_ignore_ascii_case(key))?.1)
}

fn has_any(document: &Node, keys: &str) -> bool {
    keys.split(' ').any(|key| child(document, key).is_some())
}

fn is_install_config(document: &Node) -> bool {
    let aws = child(document, "platform").and_then(|platform| child(platform, "aws"));
    has_any(document, "baseDomain compute controlPlane")
        || aws.is_some_and(|aws| has_any(aws, "defaultMachinePlatform region"))
}

pub fn claims(document: &Node) -> bool {
    let keys = "zones type amiID rootVolume metadataService iamRole iamProfile \
        additionalSecurityGroupIDs platform";
    is_install_config(document) || has_any(document, keys)
}

pub fn layer(document: Node, notes: &mut Notes) -> Node {
    if is_install_config(&document) {
        return convert(document, &INSTALL_CONFIG, notes, |root, layer, _| {
            install_config(root, layer);
        });
    }
    let is_named = has_any(&document, "platform");
    let shape = if is_named { &NAMED_POOL } else { &POOL };
    convert(document, shape, notes, |root, layer, _| {
        if is_named {
            fill(&[aws_of(root)], layer)
        } else {
            fill(std::slice::from_ref(root), layer)
        }
    })
}

pub fn hive_layer(document: Node, notes: &mut Notes) -> Node {
    convert(document, &HIVE, notes, |root, layer, _| {
        kubernetes::identify(root);
        let spec = root.at("spec");
        fill(&[aws_of(&spec)], layer);
        // The machine API puts on the Node those that a kubelet may not.
        for (key, value) in spec.at("labels").entries() {
            if key.parse::<LabelKey>().is_ok() {
                kubernetes::label(&value, key, value.text().unwrap_or_default(), layer);
            }
        }
        if spec.at("taints").is_set() {
            kubernetes::taints(&spec.at("taints"), layer);
        }
    })
}

fn aws_of<'a>(owner: &Field<'a>) -> Field<'a> {
    let (platform, aws) = (owner.at("platform"), owner.at("platform.aws"));
    let is_other = (platform.entries().iter()).any(|(name, _)| *name != "aws");
    let fix = "nodeboot reads only pools whose platform is aws";
    platform.refuse_if(is_other && aws.is_missing(), "this is not for AWS", fix);
    aws
}

fn install_config(root: &Field<'_>, layer: &mut Node) {
    root.at("apiVersion").touch();
    let platform = aws_of(root);
    // Where the installer starts from, before it lays the default and then the pool over it.
    copy(&platform.at("amiID"), layer, &["expect", "image"]);
    let mut pools = Vec::from_iter(chosen_pool(root).as_ref().map(aws_of));
    pools.push(platform.at("defaultMachinePlatform"));
    fill(&pools, layer);
}

fn chosen_pool<'a>(root: &Field<'a>) -> Option<Field<'a>> {
    let expectation = root.at("metadata.annotations").entry(POOL_ANNOTATION);
    let wanted = expectation.touch().text().unwrap_or(DEFAULT_POOL);
    let compute = root.at("compute").items().into_iter();
    let mut pools =
        (compute.map(|pool| (pool, DEFAULT_POOL))).chain([(root.at("controlPlane"), "master")]);
    let found = pools.find(|(pool, usual)| pool.at("name").text().unwrap_or(usual) == wanted);
    let Some((pool, _)) = found else {
        let fix = format!("name one of them in the annotation {POOL_ANNOTATION}");
        let has_others = expectation.is_set() || root.at("compute").is_set();
        let message = format!("no pool is called {:.64}", wanted.escape_debug());
        expectation.refuse_if(has_others, &message, &fix);
        return None;
    };
    pool.at("name").touch();
    Some(pool)
}

/// `pools` come strongest first. A field is taken from the first that sets it, as `Set` does.
fn fill(pools: &[Field<'_>], layer: &mut Node) {
    let Some((strongest, weaker)) = pools.split_first() else {
        return;
    };
    pools.iter().for_each(check);
    let field = |path| (weaker.iter()).fold(strongest.at(path), |set, pool| set.or(pool.at(path)));
    copy(&field("zones"), layer, &["expect", "zones"]);
    append(&field("type"), layer, &["expect", "types"]);
    copy(&field("amiID"), layer, &["expect", "image"]);
    let groups = field("additionalSecurityGroupIDs");
    copy(&groups, layer, &["expect", "security-groups"]);
    expect_root_size(&field("rootVolume.size"), layer);
    // `Set` can leave both. The machine then gets the profile, with whatever role that has.
    match field("iamProfile") {
        profile if profile.is_set() => copy(&profile, layer, &["expect", "profile"]),
        _ => copy(&field("iamRole"), layer, &["expect", "role"]),
    }
    let authentication = field("metadataService.authentication");
    if let Some(word) = authentication.text() {
        layer.put(
            &["metadata", "tokens"],
            authentication.gives(word.to_lowercase()),
        );
    }
    let (iops, kind) = (field("rootVolume.iops"), field("rootVolume.type").text());
    let has_iops = |kind: &str| ["io1", "io2", "gp3"].contains(&kind.to_lowercase().as_str());
    iops.refuse_if(
        iops.is_set() && !kind.is_none_or(has_iops),
        "only io1, io2 and gp3 volumes have provisioned IOPS",
        "remove it, or change the type",
    );
}

fn check(pool: &Field<'_>) {
    let profile = pool.at("iamProfile");
    profile.refuse_if(
        profile.is_set() && pool.at("iamRole").is_set(),
        "a pool cannot have both iamRole and iamProfile",
        "remove one of the two",
    );
    let groups = pool.at("additionalSecurityGroupIDs");
    let are_many = groups.items().len() > MOST_SECURITY_GROUPS;
    groups.refuse_if(are_many, "there are more than 10 groups", "remove some");
    for group in groups.items() {
        let is_id = group.present_text().is_none_or(|id| id.starts_with("sg-"));
        group.refuse_if(
            !is_id,
            "this is not a security group's id",
            "write it as sg-…",
        );
    }
}
