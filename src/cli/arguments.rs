//! The arguments that several commands share.

use std::ffi::OsString;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use clap::{Args, ValueHint};
use url::Url;

use crate::agent::options::Options;
use crate::agent::sources::{self, NamedFile};
use crate::agent::units;
use crate::host::Host;
use crate::input::BadConfiguration;
use crate::plan;
use crate::plan::inventory::Version;
use crate::platform::{self, Endpoints, Platform};
use crate::rehearsal::shape::Request;
use crate::spec::remote::ObjectUrl;
use crate::spec::{Cloud, DerivedFact, Fact, Facts, Fetched, Span, ValueProblem};

/// Someone is waiting for the answer, and the network is up.
const TIMEOUT: Span = Span::seconds(10);

#[derive(Args)]
pub struct Root {
    /// Treat this folder as / for every file that is read or written
    #[arg(long, value_name = "DIR", default_value = "/", value_parser = absolute)]
    root: PathBuf,
}

fn absolute(text: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(text)
}

impl Root {
    pub fn host(&self) -> Host {
        Host::new(&self.root)
    }
}

#[derive(Args)]
pub struct Machine {
    /// The cloud, where DMI does not tell
    #[arg(long, env = "NODEBOOT_PLATFORM")]
    platform: Option<Cloud>,
    /// The metadata service, in place of the cloud's own address
    #[arg(long, value_name = "URL", env = "NODEBOOT_METADATA_ENDPOINT", value_parser = http_url)]
    metadata_endpoint: Option<Url>,
    /// The cloud's API, in place of the region's own address
    #[arg(long, value_name = "URL", env = "NODEBOOT_API_ENDPOINT", value_parser = http_url)]
    api_endpoint: Option<Url>,
    #[command(flatten)]
    pub root: Root,
}

fn http_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("write it as http://host or http://host:port")
}

impl Machine {
    pub fn cloud(&self) -> Result<Cloud> {
        Ok(self
            .platform
            .map_or_else(|| platform::detect(&self.root.host()), Ok)?)
    }

    /// For a command that only asks. The machine's token policy holds for those too.
    pub fn connect(&self) -> Result<Rc<dyn Platform>> {
        let host = self.root.host();
        let mut settings = plan::load(&sources::files(&host, &[])).spec.metadata;
        settings.timeout = settings.timeout.min(TIMEOUT);
        platform::connect(&host, self.cloud()?, &self.endpoints(), (&settings).into())
    }

    pub fn endpoints(&self) -> Endpoints {
        Endpoints {
            metadata: self.metadata_endpoint.clone(),
            api: self.api_endpoint.clone(),
        }
    }
}

#[derive(Args)]
pub struct Sources {
    /// Read this file instead of those in /etc/nodeboot; repeat it to layer several
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub config: Vec<NamedFile>,
    /// Do not read the instance's user data
    #[arg(long)]
    no_user_data: bool,
    #[command(flatten)]
    pub machine: Machine,
}

impl Sources {
    pub fn console(&self) -> PathBuf {
        self.machine.root.host().path("/dev/console")
    }

    pub fn options(&self) -> Result<Options> {
        Ok(Options {
            host: self.machine.root.host(),
            cloud: self.machine.cloud()?,
            endpoints: self.machine.endpoints(),
            config: self.config.clone(),
            reads_user_data: !self.no_user_data,
            skip: Vec::new(),
            wipe_if_refused: Vec::new(),
            given: Fetched::default(),
            is_by_unit: units::is_by_unit(&self.machine.root.host()),
            pulls: Default::default(),
        })
    }
}

#[derive(Args)]
pub struct Includes {
    /// Read FILE in place of what URL would give; repeat it for several
    #[arg(long = "include", value_name = "URL=FILE", value_parser = url_and_file)]
    includes: Vec<(ObjectUrl, NamedFile)>,
}

fn url_and_file(text: &str) -> Result<(ObjectUrl, NamedFile), &'static str> {
    let parts = text.rsplit_once('=');
    let parsed =
        parts.and_then(|(url, file)| Some((url.parse().ok()?, OsString::from(file).into())));
    parsed.ok_or("write it as s3://bucket/key=FILE or https://host/path=FILE")
}

impl Includes {
    pub fn read(&self) -> Result<Fetched> {
        let mut given = Fetched::default();
        for (url, file) in &self.includes {
            for source in sources::named(std::slice::from_ref(file)) {
                let unreadable =
                    |why| BadConfiguration::new(format!("cannot read {}: {why}", source.name));
                given.insert(&url.reference(), source.bytes.as_ref().map_err(unreadable)?);
            }
        }
        Ok(given)
    }
}

#[derive(Args)]
pub struct Wipe {
    /// Erase and format these disks if they would be refused for what they hold
    #[arg(long, value_delimiter = ',', value_name = "DEVICE", value_hint = ValueHint::FilePath)]
    pub wipe_if_refused: Vec<String>,
}

#[derive(Args)]
pub struct Strict {
    /// Exit 2 if there is any warning
    #[arg(long)]
    strict: bool,
}

impl Strict {
    pub fn judge(&self, warnings: usize) -> Result<(), BadConfiguration> {
        if self.strict && warnings > 0 {
            let why = format!("there are {warnings} warning(s), and --strict allows none");
            return Err(BadConfiguration::new(why));
        }
        Ok(())
    }
}

// Of `check` and `rehearse`. clap would take a doc comment here for their description.
#[derive(Args)]
pub struct Output {
    #[command(flatten)]
    pub strict: Strict,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print only warnings and errors
    #[arg(long, conflicts_with = "json")]
    pub quiet: bool,
}

#[derive(Args)]
pub struct ProgramVersions {
    /// The version of the node's kubelet, such as 1.34
    #[arg(long, value_name = "VERSION", value_parser = whole_version)]
    kubelet_version: Option<String>,
    /// The version of the node's containerd, such as 2.1
    #[arg(long, value_name = "VERSION", value_parser = whole_version)]
    containerd_version: Option<String>,
}

/// With three numbers, as a program prints it.
fn whole_version(text: &str) -> Result<String, &'static str> {
    let version: Version = text.parse()?;
    let patch = Version::find_in(text).map_or(0, |[_, _, patch]| patch);
    Ok(format!("{version}.{patch}"))
}

impl ProgramVersions {
    pub fn facts(&self) -> Facts {
        let given = [
            (DerivedFact::KubeletVersion, &self.kubelet_version),
            (DerivedFact::ContainerdVersion, &self.containerd_version),
        ];
        (given.into_iter())
            .filter_map(|(fact, it)| Some((fact.into(), it.clone()?)))
            .collect()
    }
}

#[derive(Args)]
pub struct SimulatedMachine {
    /// The cloud to simulate
    #[arg(long, default_value = "aws")]
    platform: Cloud,
    #[command(flatten)]
    versions: ProgramVersions,
    /// Give the machine this fact, such as tag.team=search; repeat it for several
    #[arg(long = "fact", value_name = "NAME=VALUE", value_parser = fact_and_value)]
    facts: Vec<(Fact, String)>,
}

fn fact_and_value(text: &str) -> Result<(Fact, String), String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    let fact = (name.parse()).map_err(|it: ValueProblem| it.to_string().replace(['{', '}'], ""))?;
    let value = match fact {
        Fact::Derived(DerivedFact::KubeletVersion | DerivedFact::ContainerdVersion) => {
            whole_version(value)?
        }
        Fact::Ipv4 => (value.parse::<Ipv4Addr>().map_err(|it| it.to_string())?).to_string(),
        Fact::Ipv6 => (value.parse::<Ipv6Addr>().map_err(|it| it.to_string())?).to_string(),
        Fact::Tag(_) | Fact::PlacementGroup | Fact::SecurityGroups => value.to_owned(),
        _ => one_word(value)?,
    };
    Ok((fact, value))
}

/// nodeboot would take anything else for a metadata service that is not ready, and wait.
pub fn one_word(text: &str) -> Result<String, &'static str> {
    let word = text.trim();
    let is_plain = !word.is_empty() && word.chars().all(|it| it.is_ascii_graphic());
    (is_plain.then(|| word.to_owned())).ok_or("it must be one word")
}

impl SimulatedMachine {
    pub fn request(&self, instance_type: Option<&String>) -> Result<Request, BadConfiguration> {
        let (mut facts, of_type) = (
            self.versions.facts(),
            instance_type.map(|it| (Fact::Type, it.clone())),
        );
        for (fact, value) in self.facts.iter().cloned().chain(of_type) {
            if facts.get(&fact).is_some_and(|it| it != value) {
                return Err(BadConfiguration::new(format!(
                    "the flags give {fact} two values"
                )));
            }
            facts.extend([(fact, value)]);
        }
        Ok(Request {
            facts,
            ..Request::on(self.platform)
        })
    }
}
