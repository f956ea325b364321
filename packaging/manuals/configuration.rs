//! The man page of the configuration, made from its schema so that no key is left out.

use clap_mangen::roff::{Roff, bold, roman};
use serde_json::Value;

const DESCRIPTION: [&str; 3] = [
    "nodeboot reads /etc/nodeboot/config.toml, the files in /etc/nodeboot/conf.d in the order of \
     their names, and then the instance's user data. A later source wins. Tables merge by key, \
     entries such as volumes and scripts by their names, and the kubelet's flags accumulate.",
    "A source is TOML with the keys below, or the same in YAML or JSON. It may also be another \
     tool's document, such as a NodeConfig. nodeboot-convert(1) shows what such a one comes to.",
    "A duration is written as 90s or 10m. A secret is text, or a table with one of the keys file, \
     command, url, ssm, secrets-manager and key-vault, which says where to find it.",
];

const EXAMPLE: [&str; 9] = [
    "[cluster]",
    "name = \"prod\"",
    "[kubelet]",
    "flavor = \"eks\"",
    "taints = [\"team=search:NoSchedule\"]",
    "[[volumes]]",
    "device = \"/dev/xvdb\"",
    "mount = \"/var/lib/containerd\"",
    "[lifecycle]",
];

pub fn page(schema: &Value) -> String {
    let mut page = Page {
        roff: Roff::new(),
        schema,
    };
    let (roff, source) = (
        &mut page.roff,
        format!("nodeboot {}", env!("CARGO_PKG_VERSION")),
    );
    roff.control("TH", ["nodeboot.toml", "5", " ", &source]);
    roff.control("SH", ["NAME"]);
    roff.text([roman("nodeboot.toml - the configuration of nodeboot")]);
    roff.control("SH", ["DESCRIPTION"]);
    for paragraph in DESCRIPTION {
        roff.text([roman(paragraph)]).control("PP", []);
    }
    roff.control("SH", ["KEYS"]);
    page.table("", "", schema);
    let roff = &mut page.roff;
    roff.control("SH", ["EXAMPLE"]).control("nf", []);
    for line in EXAMPLE {
        roff.text([roman(line)]);
    }
    roff.control("fi", []).control("SH", ["SEE ALSO"]);
    roff.text([roman(
        "nodeboot(1), nodeboot-check(1), nodeboot-rehearse(1), nodeboot-schema(1)",
    )]);
    roff.render()
}

struct Page<'a> {
    roff: Roff,
    schema: &'a Value,
}

impl<'a> Page<'a> {
    /// The plain keys of a table, and then each table within it under a heading.
    fn table(&mut self, heading: &str, path: &str, table: &'a Value) {
        if !heading.is_empty() {
            self.roff.control("SS", [heading]);
        }
        let mut inner = Vec::new();
        for (key, own) in table["properties"].as_object().into_iter().flatten() {
            let (kind, path) = (self.resolved(own), format!("{path}{key}"));
            let [item, entry] =
                ["items", "additionalProperties"].map(|it| self.resolved(&kind[it]));
            // The kubelet's own fields are in its own reference.
            match [kind, item, entry]
                .map(|it| it["properties"].is_object() && path != "kubelet.config")
            {
                [true, ..] => inner.push((format!("[{path}]"), path, kind)),
                [_, true, _] => inner.push((format!("[[{path}]]"), path, item)),
                [.., true] => inner.push((format!("[{path}.NAME]"), path + ".NAME", entry)),
                _ => self.key(
                    key,
                    own,
                    table["required"]
                        .as_array()
                        .is_some_and(|it| it.contains(&key.as_str().into())),
                ),
            }
        }
        for (heading, path, table) in inner {
            self.table(&heading, &format!("{path}."), table);
        }
    }

    fn key(&mut self, name: &str, own: &'a Value, is_required: bool) {
        let text = |it: &Value| {
            it["description"]
                .as_str()
                .map(|it| it.replace('\n', " ").replace('`', ""))
        };
        let default = Some(&own["default"])
            .filter(|it| !it.is_null() && !["[]", "{}"].contains(&&*it.to_string()));
        let sentences = [
            text(own).or_else(|| {
                text(self.resolved(own)).map(|it| format!("{}.", it.trim_end_matches('.')))
            }),
            is_required.then(|| "It is required.".to_owned()),
            default.map(|it| format!("The default is {it}.")),
        ];
        let kind = format!(" = {}", self.kind(own));
        self.roff.control("TP", []).text([bold(name), roman(kind)]);
        let sentences = Vec::from_iter(sentences.into_iter().flatten()).join(" ");
        self.roff.text([roman(if sentences.is_empty() {
            "It is optional."
        } else {
            &sentences
        })]);
    }

    fn kind(&self, own: &'a Value) -> String {
        let kind = self.resolved(own);
        if std::ptr::eq(kind, &self.schema["definitions"]["Secret"]) {
            return "secret".to_owned();
        }
        let listed = |key: &str| kind[key].as_array().into_iter().flatten();
        let mut choices = Vec::from_iter(
            listed("enum")
                .chain(kind.get("const"))
                .map(Value::to_string),
        );
        choices.extend(
            listed("oneOf")
                .chain(listed("anyOf"))
                .map(|it| self.kind(it)),
        );
        match kind["type"].as_str().or(kind["type"][0].as_str()) {
            _ if !choices.is_empty() => choices.join(" | "),
            Some("array") => format!("[{}, ...]", self.kind(&kind["items"])),
            Some("object") => "table".to_owned(),
            Some("string") => "text".to_owned(),
            other => other.unwrap_or("any value").to_owned(),
        }
    }

    /// What a reference names, and what an optional value is when it is given.
    fn resolved(&self, own: &'a Value) -> &'a Value {
        let named = own["$ref"]
            .as_str()
            .and_then(|it| self.schema.pointer(it.strip_prefix('#')?));
        let optional = own["anyOf"]
            .get(0)
            .filter(|_| own["anyOf"][1]["type"] == "null");
        (named.or(own["allOf"].get(0)).or(optional)).map_or(own, |it| self.resolved(it))
    }
}
