//! Reading what the operator and the distribution have already told the kubelet.

use serde::Deserialize;
use serde_json::Value;

use super::{Given, KUBELET_UNIT};
use crate::document::tree::{Node, Origin};
use crate::document::yaml;
use crate::plan::identity::{is_placeholder, is_same_node};
use crate::plan::inputs::Inputs;
use crate::plan::inventory::HostInventory;
use crate::plan::service::{Service, file_name, files_in, host_name};
use crate::spec::{Environment, Fact, Kubelet};

#[derive(Clone, Debug, Default)]
pub struct ExistingKubelet {
    /// The unit's `ExecStart=`, as written.
    pub command: Option<String>,
    pub command_file: String,
    pub expands_variables: bool,
    /// The command's own program is the kubelet.
    pub is_direct: bool,
    /// Flags that are put after the command reach the kubelet.
    pub takes_flags: bool,
    /// The kubelet's arguments, with the unit's variables filled in.
    pub arguments: Vec<String>,
    /// Those given in a configuration file, which a flag would replace.
    pub taints: Vec<String>,
    /// The runtime's socket, where a configuration file gives it.
    pub runtime_socket: Option<String>,
    /// The same for images, where another program serves those.
    pub image_socket: Option<String>,
    /// What the node is called if nodeboot names none. Its certificate has the last word.
    pub node_name: Option<String>,
    /// It would call itself `localhost`, and so must be given the name that the cloud has for it.
    pub lacks_name: bool,
    /// It is yet to join, under a name that comes from the host name.
    pub takes_host_name: bool,
}

impl ExistingKubelet {
    pub fn of_unit(inputs: &Inputs, kubelet: &Kubelet) -> Self {
        let service = service(inputs, KUBELET_UNIT.name());
        Self::of_service(inputs.host, &service, Vec::new()).named(inputs, kubelet, None)
    }

    /// `coming` are flags that the kubelet has not been given yet, and that its unit's own beat.
    pub fn of_service(host: &dyn HostInventory, service: &Service, coming: Vec<String>) -> Self {
        let invocation = service.invocation(host, "kubelet");
        let mut arguments = invocation.words;
        let after_program = arguments.len().min(1);
        arguments.splice(after_program..after_program, coming);
        let mut existing = Self {
            command: service.command.clone(),
            command_file: service.command_file.clone(),
            expands_variables: service.expands_variables(),
            is_direct: (service.arguments().first()).is_some_and(|it| file_name(it) == "kubelet"),
            takes_flags: invocation.takes_flags,
            arguments,
            ..Self::default()
        };
        let drop_ins = (existing.flag("config-dir").into_iter())
            .flat_map(|folder| files_in(host, folder, &[".conf"]).into_values());
        let paths = existing.flag("config").map(str::to_owned).into_iter();
        let configs = Vec::from_iter(paths.chain(drop_ins).flat_map(|path| values(host, &path)));
        let last = |key: &str| configs.iter().rev().find_map(|config| config.get(key));
        existing.taints = last("registerWithTaints").map_or(Vec::new(), taint_texts);
        let text = |key: &str| Some(last(key)?.as_str()?.to_owned());
        existing.runtime_socket = text("containerRuntimeEndpoint");
        existing.image_socket = text("imageServiceEndpoint");
        existing
    }

    /// The kubelet's own flag beats the name that its distribution is `given`, and that the host name.
    pub fn named(mut self, inputs: &Inputs, kubelet: &Kubelet, given: Option<&str>) -> Self {
        let flagged = self.flag("hostname-override").filter(|it| !it.is_empty());
        let given = flagged.or(given).map(|name| name.trim().to_lowercase());
        let host = host_name(inputs.host).map(|name| name.to_lowercase());
        let cloud = inputs.facts.get(&Fact::Hostname).map(str::to_lowercase);
        let joined = inputs.situation.joined_as.clone();
        let is_ours = kubelet.node_name.is_some() || kubelet.flag("hostname-override").is_some();

        // kubeadm writes down the name that it was given, which must not change the next Plan.
        let effective = (given.as_ref().filter(|_| given != cloud)).or(host.as_ref());
        let is_nameless = effective.is_some_and(|name| is_placeholder(name));
        // A Node that has joined under some other name keeps it: the host name is only late.
        let may_be_named = (joined.as_ref())
            .is_none_or(|joined| cloud.is_some_and(|name| is_same_node(&name, joined)));
        self.lacks_name = !is_ours && is_nameless && may_be_named;

        let short_host = host.iter().flat_map(|name| name.split('.')).next();
        let is_from_host = |name: &String| short_host.is_some_and(|short| name.contains(short));
        self.takes_host_name =
            !is_ours && joined.is_none() && given.as_ref().is_none_or(is_from_host);
        let is_real = |name: &String| !is_placeholder(name);
        let name = given.filter(is_real).or(joined).or(host.filter(is_real));
        self.node_name = name.filter(|_| !self.lacks_name);
        self
    }

    pub fn given(&self) -> Given {
        let if_any = |socket: &Option<String>| socket.clone().filter(|it| !it.is_empty());
        Given {
            flags: self.arguments.clone(),
            runtime_socket: if_any(&self.runtime_socket),
            image_socket: if_any(&self.image_socket),
        }
    }

    /// The last value given for a flag.
    pub fn flag(&self, name: &str) -> Option<&str> {
        flag_values(&self.arguments, &[name]).pop()
    }

    /// The taints that the kubelet would register with.
    pub fn taints_in_force(&self) -> Vec<String> {
        let Some(listed) = self.flag("register-with-taints") else {
            return self.taints.clone();
        };
        listed
            .split(',')
            .filter(|taint| !taint.is_empty())
            .map(str::to_owned)
            .collect()
    }
}

/// A unit as it will be once `[environment]` is in force.
pub fn service(inputs: &Inputs, unit: &str) -> Service {
    let of = |service| inputs.spec.environment.own_of(service);
    let own = of(unit.trim_end_matches(".service"));
    Service::read(inputs.host, unit, of(Environment::DEFAULT), own)
}

/// Every value of a flag that has these names, as `--name=value` or `--name value`.
pub fn flag_values<'a>(arguments: &'a [String], names: &[&str]) -> Vec<&'a str> {
    let values = arguments.iter().enumerate().filter_map(|(index, word)| {
        let flag = word.strip_prefix('-')?.trim_start_matches('-');
        let next = || Some((flag, arguments.get(index + 1)?.as_str()));
        let (name, value) = flag.split_once('=').or_else(next)?;
        (names.contains(&name.replace('_', "-").as_str())).then_some(value)
    });
    values.collect()
}

/// A file that is broken is for its own reader to complain about.
pub fn documents(host: &dyn HostInventory, path: &str) -> Vec<Node> {
    let text = host.read(path).unwrap_or_default().replace("\r\n", "\n");
    yaml::documents(&text, &Origin::default()).unwrap_or_default()
}

pub fn values(host: &dyn HostInventory, path: &str) -> Vec<Value> {
    let all = documents(host, path);
    Vec::from_iter(all.iter().filter_map(|it| Value::deserialize(it).ok()))
}

/// A list of taints, each as the kubelet's flag takes it.
pub fn taint_texts(list: &Value) -> Vec<String> {
    let text = |taint: &Value| {
        let part = |key: &str| match &taint[key] {
            Value::Null => String::new(),
            other => (other.as_str()).map_or_else(|| other.to_string(), str::to_owned),
        };
        format!("{}={}:{}", part("key"), part("value"), part("effect"))
    };
    list.as_array().into_iter().flatten().map(text).collect()
}
