//! The kubelet's rules for what it keeps back, when it evicts, and how it places containers.
//! Sources in kubernetes/kubernetes: `cmd/kubelet/app/server.go`, `pkg/kubelet/eviction/helpers.go`
//! and the managers under `pkg/kubelet/cm`.

use serde_json::Value;

use super::settings::Settings;
use crate::plan::go;
use crate::plan::rules::finding::Weight;

const RESERVED: [&str; 2] = ["kubeReserved", "systemReserved"];
const RESERVED_CGROUPS: [&str; 2] = ["kubeReservedCgroup", "systemReservedCgroup"];
const RESERVED_CPUS: &str = "reservedSystemCPUs";

const SIGNALS: [&str; 9] = [
    "memory.available",
    "allocatableMemory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
];

/// A policy's option, and the minor versions in which it came, turned beta and turned stable.
type PolicyOption = (&'static str, [u32; 3]);
const NOT_YET: u32 = u32::MAX;

const CPU_OPTIONS: [PolicyOption; 6] = [
    ("full-pcpus-only", [0, 0, 33]),
    ("distribute-cpus-across-numa", [0, 33, NOT_YET]),
    ("align-by-socket", [0, NOT_YET, NOT_YET]),
    ("distribute-cpus-across-cores", [31, NOT_YET, NOT_YET]),
    ("strict-cpu-reservation", [32, 33, NOT_YET]),
    ("prefer-align-cpus-by-uncorecache", [32, 34, NOT_YET]),
];
const TOPOLOGY_OPTIONS: [PolicyOption; 2] = [
    ("prefer-closest-numa-nodes", [0, 0, 32]),
    ("max-allowable-numa-nodes", [31, 31, NOT_YET]),
];

pub fn check(settings: &mut Settings) {
    reservations(settings);
    enforcement(settings);
    eviction(settings);
    cpus(settings);
    memory(settings);
    if (settings.text("topologyManagerPolicy")).is_some_and(|it| it != "none") {
        options(
            settings,
            "topologyManagerPolicy",
            "TopologyManager",
            &TOPOLOGY_OPTIONS,
        );
    }
}

fn reservations(settings: &mut Settings) {
    for table in RESERVED {
        for (name, amount) in settings.pairs(table) {
            let field = format!("{table}/{name}");
            // The number of those processors takes its place.
            let is_replaced = name == "cpu" && settings.is_set(RESERVED_CPUS);
            let known = ["cpu", "memory", "ephemeral-storage", "pid"];
            if !is_replaced && settings.one_of(Weight::Value, &field, &name, &known) {
                settings.refuse_if(
                    go::quantity(&amount).is_none_or(|it| it < 0.0),
                    &[&field],
                    &format!("{table}.{name} is not a quantity from 0 up"),
                    "write it as 500m, 256Mi or 1Gi",
                );
            }
        }
    }
    for (name, share) in settings.pairs("qosReserved") {
        let field = format!("qosReserved/{name}");
        if settings.one_of(Weight::Value, &field, &name, &["memory"]) {
            let percent = share.strip_suffix('%').and_then(|it| it.parse::<u8>().ok());
            let message = "qosReserved.memory is not a whole percentage";
            settings.refuse_if(
                percent.is_none_or(|it| it > 100),
                &[&field],
                message,
                "write it as 50%",
            );
        }
    }
}

fn enforcement(settings: &mut Settings) {
    let field = "enforceNodeAllocatable";
    let mut levels = settings.texts(field);
    if settings.get(field).is_null() {
        levels.push("pods".to_owned());
    }
    let mut known = vec!["pods", "none", "kube-reserved", "system-reserved"];
    if settings.since(32) {
        known.extend(["kube-reserved-compressible", "system-reserved-compressible"]);
    }
    for level in &levels {
        settings.one_of(Weight::Value, field, level, &known);
    }
    for (start, cgroup) in ["kube-reserved", "system-reserved"]
        .iter()
        .zip(RESERVED_CGROUPS)
    {
        let own = Vec::from_iter(levels.iter().filter(|it| it.starts_with(start)));
        let message = format!("enforcing {start} needs {cgroup}");
        let lacks_cgroup = !own.is_empty() && !settings.is_set(cgroup);
        settings.refuse_if(
            lacks_cgroup,
            &[field, cgroup],
            &message,
            "set that, or remove this level",
        );
        let has_both = own.iter().any(|it| Some(it) != own.first());
        let message = format!("{start} cannot be enforced both whole and in part");
        settings.refuse_if(has_both, &[field], &message, "keep one of the two");
    }
    let is_none = levels.iter().any(|it| it == "none");
    let message = "enforceNodeAllocatable has other levels beside none";
    settings.refuse_if(
        is_none && levels.len() > 1,
        &[field],
        message,
        "keep either",
    );
    let has_repeat = known
        .iter()
        .any(|level| levels.iter().filter(|it| it == level).count() > 1);
    let message = "enforceNodeAllocatable has a level twice";
    settings.refuse_if(
        has_repeat && settings.since(31),
        &[field],
        message,
        "keep one",
    );
    let enforces_nothing = levels.is_empty() || (is_none && settings.since(31));
    settings.refuse_if(
        !settings.is_on("cgroupsPerQOS", true) && !enforces_nothing,
        &["cgroupsPerQOS", field],
        "cgroupsPerQOS is off, and enforceNodeAllocatable needs it",
        "set enforceNodeAllocatable = []",
    );
    settings.refuse_if(
        settings.is_set("systemCgroups") && !settings.is_set("cgroupRoot"),
        &["systemCgroups", "cgroupRoot"],
        "systemCgroups needs cgroupRoot",
        "set cgroupRoot = \"/\"",
    );
}

/// A percentage as a share of 1, or else a quantity.
pub(super) fn amount(text: &str) -> Option<f64> {
    match text.strip_suffix('%') {
        Some(percent) => Some(percent.trim_end_matches('%').parse::<f64>().ok()? / 100.0),
        None => go::quantity(text),
    }
}

fn eviction(settings: &mut Settings) {
    const GRACE: &str = "evictionSoftGracePeriod";
    for table in [
        "evictionHard",
        "evictionSoft",
        GRACE,
        "evictionMinimumReclaim",
    ] {
        for (signal, text) in settings.pairs(table) {
            let field = format!("{table}/{signal}");
            if !settings.one_of(Weight::Value, &field, &signal, &SIGNALS) {
                continue;
            }
            let (is_share, size) = (text.ends_with('%'), amount(&text).unwrap_or(-1.0));
            let (is_good, fix) = match table {
                GRACE => (
                    go::duration(&text).is_some_and(|it| it >= 0.0),
                    "write a duration, such as 1m30s",
                ),
                "evictionMinimumReclaim" => (
                    size > 0.0 || (size == 0.0 && !is_share),
                    "write it as 500Mi or 5%",
                ),
                _ if is_share => ((0.0..=1.0).contains(&size), "write from 0% to 100%"),
                _ => (size > 0.0, "write it as 500Mi or 5%; 0% turns it off"),
            };
            settings.refuse_if(
                !is_good,
                &[&field],
                &format!("{table} cannot have this for {signal}"),
                fix,
            );
            let (grace, is_off) = (
                format!("{GRACE}/{signal}"),
                ["0%", "100%"].contains(&text.as_str()),
            );
            settings.refuse_if(
                table == "evictionSoft" && is_good && !is_off && settings.get(&grace).is_null(),
                &[&field, &grace],
                &format!("the soft threshold for {signal} has no grace period"),
                "give it one in evictionSoftGracePeriod",
            );
        }
    }
}

fn is_cpu_list(text: &str) -> bool {
    text.split(',').all(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        (first.parse::<u32>().ok().zip(last.parse().ok()))
            .is_some_and(|(first, last)| first <= last)
    })
}

fn cpus(settings: &mut Settings) {
    let listed = settings.text(RESERVED_CPUS);
    let message = "reservedSystemCPUs is not a list of processors";
    let is_bad = listed.as_ref().is_some_and(|it| !is_cpu_list(it));
    settings.refuse_if(is_bad, &[RESERVED_CPUS], message, "write it as 0-1,4");
    for cgroup in RESERVED_CGROUPS {
        let message = format!("reservedSystemCPUs cannot be set beside {cgroup}");
        let has_both = listed.is_some() && settings.text(cgroup).is_some();
        settings.refuse_if(
            has_both,
            &[RESERVED_CPUS, cgroup],
            &message,
            "remove one of them",
        );
    }
    let (policy, own_options) = ("cpuManagerPolicy", "cpuManagerPolicyOptions");
    match settings.text(policy).as_deref() {
        Some("static") => options(settings, policy, "CPUManager", &CPU_OPTIONS),
        None | Some("none") => {
            let message = "only the static policy has options";
            let fix = "set cpuManagerPolicy = \"static\", or remove these";
            return settings.refuse_if(
                settings.is_set(own_options),
                &[own_options, policy],
                message,
                fix,
            );
        }
        Some(_) => return,
    }
    let reserves = |table| reserved(settings, table, "cpu").is_none_or(|it| it > 0.0);
    settings.refuse_if(
        listed.is_none() && !RESERVED.into_iter().any(reserves),
        &[policy, "kubeReserved/cpu"],
        "the static policy needs some processor time to be kept back",
        "set kubeReserved.cpu or reservedSystemCPUs",
    );
}

/// `None` where only the machine can tell, or the value is bad. A flag replaces all of nodeboot's
/// own reservation, and a file only its key.
pub(super) fn reserved(settings: &Settings, table: &str, name: &str) -> Option<f64> {
    let field = format!("{table}/{name}");
    if table == RESERVED[0] && settings.reserves_by_size && !settings.is_given(&field) {
        return None;
    }
    settings
        .text(&field)
        .map_or(Some(0.0), |it| go::quantity(&it))
}

/// The kubelet's default goes as soon as any hard threshold is set.
pub(super) fn memory_threshold(settings: &Settings) -> Option<&str> {
    match settings.get("evictionHard") {
        Value::Null => Some("100Mi"),
        all => all["memory.available"].as_str(),
    }
}

fn options(settings: &mut Settings, policy: &str, manager: &str, all: &[PolicyOption]) {
    let table = format!("{policy}Options");
    let known = Vec::from_iter(all.iter().map(|it| it.0));
    for (name, value) in settings.pairs(&table) {
        let field = format!("{table}/{name}");
        let Some((_, [came, beta, stable])) = all.iter().find(|it| it.0 == name) else {
            settings.one_of(Weight::Unknown, &field, &name, &known);
            continue;
        };
        if !settings.since(*came) {
            settings.refuse_if(
                true,
                &[&field],
                &format!("{name} came in 1.{came}"),
                "remove it",
            );
            continue;
        }
        let stage = if settings.since(*beta) {
            "Beta"
        } else {
            "Alpha"
        };
        settings.need_gate(
            !settings.since(*stable),
            &field,
            &format!("{manager}Policy{stage}Options"),
        );
        let (is_good, fix) = if name.starts_with("max-") {
            (
                value.parse::<u32>().is_ok_and(|it| it >= 8),
                "write \"8\" or more",
            )
        } else {
            (go::boolean(&value).is_some(), "write \"true\" or \"false\"")
        };
        settings.refuse_if(
            !is_good,
            &[&field],
            &format!("{name} cannot have this value"),
            fix,
        );
    }
}

fn memory(settings: &mut Settings) {
    let (field, policy) = ("reservedMemory", "memoryManagerPolicy");
    // The flag has a form of its own, and is left to the kubelet.
    if settings.get(field).is_string() {
        return;
    }
    let nodes = settings.get(field).as_array().cloned().unwrap_or_default();
    let (mut total, mut seen) = (0.0, Vec::new());
    for node in &nodes {
        for (name, limit) in node["limits"].as_object().into_iter().flatten() {
            let size = limit.as_f64().or_else(|| go::quantity(limit.as_str()?));
            let place = (node["numaNode"].as_i64().unwrap_or_default(), name);
            let is_known = name == "memory" || name.starts_with("hugepages-");
            settings.refuse_if(
                !is_known || size == Some(0.0) || seen.contains(&place),
                &[field],
                "reservedMemory has a limit that is zero, repeated, or not of memory or hugepages",
                "give each NUMA node one limit above zero for each kind of memory",
            );
            seen.push(place);
            total += size.filter(|_| name == "memory").unwrap_or_default();
        }
    }
    if settings.get(policy) != "Static" {
        return;
    }
    let threshold = memory_threshold(settings);
    let parts = RESERVED.map(|table| reserved(settings, table, "memory"));
    let parts = parts
        .into_iter()
        .chain([threshold.map_or(Some(0.0), go::quantity)]);
    let message = "reservedMemory must add up to the memory of kubeReserved, systemReserved and \
                   evictionHard together";
    match parts.sum::<Option<f64>>() {
        _ if total == 0.0 => {
            let message = "the Static policy needs memory in reservedMemory";
            settings.refuse_if(true, &[policy, field], message, "set that, or remove this");
        }
        Some(wanted) => {
            let fix = format!("make it {}Mi", wanted / f64::from(1 << 20));
            settings.refuse_if(wanted != total, &[field, "systemReserved"], message, &fix);
        }
        None => {
            let fix = "set each of those as a quantity, since they otherwise follow the machine";
            settings.report(Weight::Likely, &[field], message, fix);
        }
    }
}
