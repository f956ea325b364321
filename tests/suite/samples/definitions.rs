//! Every field of the five upstream definitions has a row in its page's table, and does what
//! that row says.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use super::sample;
use crate::formats::{self, load, problems, unused};

/// Each field's path, with `[]` for a list of tables, and some value of its type.
type Fields = Vec<(String, Value)>;

fn definition(name: &str) -> String {
    fs::read_to_string(sample("formats").join(name)).unwrap()
}

fn schema_fields(schema: &Value, path: &str, fields: &mut Fields) {
    let example = match schema["type"].as_str() {
        _ if schema["items"]["properties"].is_object() => {
            return schema_fields(&schema["items"], &format!("{path}[]"), fields);
        }
        _ if schema["properties"].is_object() => {
            for (name, inner) in schema["properties"].as_object().unwrap() {
                schema_fields(
                    inner,
                    format!("{path}.{name}").trim_start_matches('.'),
                    fields,
                );
            }
            return;
        }
        Some("array") if schema["items"]["type"] == "string" => json!(["x"]),
        Some("array") => json!([{ "x": "y" }]),
        Some("object") => json!({ "x": "y" }),
        Some("string") => json!("x"),
        Some("boolean") => json!(true),
        _ => json!(1),
    };
    fields.push((path.to_owned(), example));
}

/// Each Go struct's fields, as their JSON names and types.
fn go_structs(source: &str) -> BTreeMap<&str, Vec<(&str, &str)>> {
    let (mut structs, mut current) = (BTreeMap::<_, Vec<_>>::new(), "");
    for line in source.lines() {
        if let Some((_, name)) = line
            .strip_suffix(" struct {")
            .and_then(|l| l.split_once("type "))
        {
            current = name;
        } else if let Some((declaration, tag)) = line.split_once(" `json:\"") {
            let name = tag.split([',', '"']).next().unwrap();
            let kind = declaration.split_whitespace().last().unwrap();
            structs.entry(current).or_default().push((name, kind));
        }
    }
    structs
}

fn go_fields(source: &str, kind: &str, path: &str, fields: &mut Fields) {
    if let Some(members) = go_structs(source).get(kind.trim_start_matches("[]")) {
        let list = if kind.starts_with("[]") { "[]" } else { "" };
        for (name, kind) in members {
            let path = format!("{path}{list}.{name}");
            go_fields(source, kind, path.trim_matches('.'), fields);
        }
        return;
    }
    let inner = |names: &[(&str, Value)]| {
        let path = |name| format!("{path}.{name}").trim_matches('.').to_owned();
        Vec::from_iter(
            names
                .iter()
                .map(|(name, value)| (path(name), value.clone())),
        )
    };
    let table = json!({ "name": "x" });
    let example = match kind.replace('*', "").as_str() {
        // These are embedded from Kubernetes and Crossplane, and not spelt out in the source.
        "metav1.TypeMeta" => {
            return fields.extend(inner(&[("apiVersion", json!("x")), ("kind", json!("x"))]));
        }
        "v1.ResourceStatus" => return fields.extend(inner(&[("conditions", json!([table]))])),
        "v1.ResourceSpec" => {
            let references = [
                "providerConfigRef",
                "publishConnectionDetailsTo",
                "writeConnectionSecretToRef",
            ];
            fields.extend(inner(&references.map(|name| (name, table.clone()))));
            let policies = [
                ("deletionPolicy", json!("Orphan")),
                ("managementPolicies", json!(["*"])),
            ];
            return fields.extend(inner(&policies));
        }
        "string" => json!("x"),
        "int" | "float64" => json!(1),
        "[]string" => json!(["x"]),
        "[]v1.Reference" => json!([table]),
        "map[string]string" | "v1.Reference" | "v1.Selector" | "metav1.ObjectMeta" => table,
        other => panic!("{path} has a type that this test does not know: {other}"),
    };
    fields.push((path.to_owned(), example));
}

/// Whether `key` is `path`, or a table or list that holds it.
fn covers(key: &str, path: &str) -> bool {
    (path.strip_prefix(key)).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// The effect that a page's table gives a path: that of the longest entry to cover it.
fn documented_effect(page: &str, path: &str) -> String {
    let page = fs::read_to_string(format!(
        "{}/docs/formats/{page}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap();
    let base = page
        .split("Paths are below `")
        .nth(1)
        .and_then(|rest| rest.split('`').next());
    let path = base
        .and_then(|base| path.strip_prefix(&format!("{base}.")))
        .unwrap_or(path);
    let mut entries = Vec::new();
    for row in page.lines() {
        if let [
            "",
            keys,
            effect @ (" Applied " | " Compared " | " None " | " Refused "),
            ..,
        ] = row.split('|').collect::<Vec<_>>()[..]
        {
            entries.extend(
                keys.split('`')
                    .skip(1)
                    .step_by(2)
                    .map(|key| (key, effect.trim())),
            );
        }
    }
    let best =
        (entries.into_iter().filter(|(key, _)| covers(key, path))).max_by_key(|(key, _)| key.len());
    best.unwrap_or_else(|| panic!("{path} is not accounted for"))
        .1
        .to_owned()
}

/// The place of a field, in the first item of any list, made if need be.
fn slot<'a>(document: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.')
        .fold(document, |value, step| match step.strip_suffix("[]") {
            Some(list) => {
                if value[list].is_null() {
                    value[list] = json!([{}]);
                }
                &mut value[list][0]
            }
            None => &mut value[step],
        })
}

/// The Spec, and whatever is wrong with the document.
fn meaning(document: &Value) -> (nodeboot::testing::spec::Spec, Vec<String>) {
    let loaded = load(&[document.to_string()]);
    let problems = problems(&loaded);
    (loaded.spec, problems)
}

/// Some example must have the field, and mean something else with it gone or changed.
fn assert_matters(path: &str, examples: &[Value], is_compared: bool) {
    let matters = |example: &Value| {
        [Value::Null, json!("x")].into_iter().any(|other| {
            let mut changed = example.clone();
            let was = std::mem::replace(slot(&mut changed, path), other);
            let (before, after) = (meaning(example), meaning(&changed));
            !was.is_null()
                && if is_compared {
                    before.0.expect != after.0.expect
                } else {
                    before != after
                }
        })
    };
    assert!(examples.iter().any(matters), "{path} changes nothing");
}

fn assert_listed(path: &str, value: &Value, examples: &[Value]) {
    let is_listed = |example: &Value| {
        let mut document = example.clone();
        let place = slot(&mut document, path);
        if place.is_null() {
            *place = value.clone();
        }
        let loaded = load(&[document.to_string()]);
        let key = path.replace("[]", "[0]");
        // A made-up value may break a rule, but its key and type must be known.
        let is_unknown =
            |said: &String| said.contains("unknown key") || said.contains("not belong");
        assert!(
            !problems(&loaded).iter().any(is_unknown),
            "{:?}",
            problems(&loaded)
        );
        assert!(
            !loaded.problems.is_empty() || loaded.spec == meaning(example).0,
            "{path} has an effect"
        );
        unused(&loaded).iter().any(|listed| covers(listed, &key))
    };
    assert!(
        examples.iter().any(is_listed),
        "{path} is dropped in silence"
    );
}

fn assert_accounted_for(fields: &Fields, count: usize, page: &str, examples: &[&str]) {
    let examples = Vec::from_iter(examples.iter().copied().map(formats::json));
    for example in &examples {
        assert_eq!(meaning(example).1, [""; 0]);
    }
    for (path, value) in fields {
        // `metadata` is one field in each definition; `name` stands for the part that matters.
        let (path, value) = if path == "metadata" {
            ("metadata.name", &json!("x"))
        } else {
            (path.as_str(), value)
        };
        match documented_effect(page, path).as_str() {
            "None" => assert_listed(path, value, &examples),
            "Refused" => {
                let mut document = json!({ "kind": examples[0]["kind"], "metadata": {} });
                *slot(&mut document, path) = value.clone();
                assert!(meaning(&document).1.concat().contains("there is no node"));
            }
            effect => assert_matters(path, &examples, effect == "Compared"),
        }
    }
    assert_eq!(fields.len(), count);
}

#[test]
#[ignore = "needs the samples; run tests/run"]
fn instance_group() {
    let text = definition("instancegroup-crd.txt");
    let crd = formats::json(text.split_once("---\n").unwrap().1);
    let mut fields = Fields::new();
    schema_fields(
        &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
        "",
        &mut fields,
    );
    let examples = [
        formats::GROUP,
        formats::SPOT_GROUP,
        formats::MIXED_GROUP,
        formats::MANAGED_GROUP,
    ];
    assert_accounted_for(&fields, 112, "instance-group.md", &examples);
}

#[test]
#[ignore = "needs the samples; run tests/run"]
fn machine_pool() {
    let mut fields = Fields::new();
    go_fields(
        &definition("openshift-machinepool.txt"),
        "MachinePool",
        "",
        &mut fields,
    );
    let with_profile = formats::edited(formats::POOL, "iamRole", "iamProfile");
    assert_accounted_for(
        &fields,
        11,
        "machine-pool.md",
        &[formats::POOL, &with_profile],
    );
}

#[test]
#[ignore = "needs the samples; run tests/run"]
fn placement_group() {
    let mut fields = Fields::new();
    go_fields(
        &definition("crossplane-placementgroup.txt"),
        "PlacementGroup",
        "",
        &mut fields,
    );
    let bare = "kind: PlacementGroup\nmetadata: {name: a}\nspec:\n  forProvider: {region: r}\n";
    let initial = format!("{bare}  initProvider: {{strategy: partition, partitionCount: 3}}");
    let observed = format!(
        "{bare}  managementPolicies: [Observe]\n\
         status: {{atProvider: {{id: b, strategy: partition, partitionCount: 3}}}}"
    );
    assert_accounted_for(
        &fields,
        26,
        "placement-group.md",
        &[formats::PLACEMENT, &initial, &observed],
    );
}

#[test]
#[ignore = "needs the samples; run tests/run"]
fn cce_node() {
    let mut fields = Fields::new();
    go_fields(
        &definition("crossplane-cce-node.txt"),
        "Node",
        "",
        &mut fields,
    );
    assert_accounted_for(&fields, 64, "cce-node.md", &[formats::CCE_NODE]);
}

#[test]
#[ignore = "needs the samples; run tests/run"]
fn rke_azure_cloud_provider() {
    let text = definition("rke-azure-cloud-provider.txt");
    let names = text
        .lines()
        .filter_map(|line| line.trim().strip_prefix('"')?.strip_suffix("\": {"));
    let whole = load(&[formats::TERRAFORM]).spec;
    let whole = serde_json::to_value(whole.azure.cloud_config).unwrap();
    let unset = serde_json::to_value(nodeboot::testing::spec::CloudConfig::default()).unwrap();
    for name in names.clone() {
        assert_eq!(documented_effect("rke-azure.md", name), "Applied");
        let key = name.replace('_', "-");
        assert_ne!(whole[&key], unset[&key], "{name} changes nothing");
    }
    assert_eq!(names.count(), 29);
}
