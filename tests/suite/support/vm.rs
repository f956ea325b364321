//! A [`Machine`] on any of the three clouds.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use nodeboot::testing::azure::{ASSET_TAG, Azure};
use nodeboot::testing::cce::Cce;
use nodeboot::testing::clouds::{CloudEvent, SimulatedCloud};
use nodeboot::testing::cluster::Pod;
use nodeboot::testing::server::{Reply, Request, Server};
use nodeboot::testing::spec::{Cloud, Facts, Spec};

use super::{CANARY, LIFECYCLE, Machine, Ran, Running, eventually};

pub struct Vm {
    machine: Machine,
    pub cloud: SimulatedCloud,
    health_port: u16,
}

impl std::ops::Deref for Vm {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl Vm {
    /// Launched by a group that has the hooks of [`LIFECYCLE`]. Only DMI says which cloud it is.
    pub fn on(cloud: Cloud, config: &str) -> Self {
        let lifecycle = toml::from_str::<Spec>(LIFECYCLE)
            .unwrap()
            .lifecycle
            .unwrap();
        let vm = Self {
            machine: Machine::new(config),
            cloud: SimulatedCloud::new(cloud, &Facts::default(), &lifecycle)
                .and_then(SimulatedCloud::listen)
                .unwrap(),
            health_port: TcpListener::bind("127.0.0.1:0")
                .unwrap()
                .local_addr()
                .unwrap()
                .port(),
        };
        let tag = match cloud {
            Cloud::Aws => "Amazon EC2",
            Cloud::Azure => ASSET_TAG,
            Cloud::Cce => "HUAWEICLOUD",
        };
        vm.write("sys/class/dmi/id/chassis_asset_tag", tag);
        if cloud != Cloud::Aws {
            vm.write("sys/class/dmi/id/sys_vendor", "");
        }
        if cloud == Cloud::Azure && config.contains("[lifecycle]") {
            let port = format!("lifecycle.health-port = {}", vm.health_port);
            vm.write("etc/nodeboot/conf.d/health.toml", &port);
        }
        if let SimulatedCloud::Cce(cce) = &vm.cloud {
            cce.model().secret_key = format!("{CANARY}-key");
            cce.model().security_token = format!("{CANARY}-security-token");
        }
        std::fs::create_dir_all(vm.path("sys/block")).unwrap();
        vm.write("proc/self/mountinfo", "");
        vm.trigger(CloudEvent::Launch);
        vm
    }

    /// From now on the Node registers, but stays NotReady until it is told otherwise.
    pub fn without_network_plugin(self) -> Self {
        Self {
            machine: self.machine.without_network_plugin(),
            ..self
        }
    }

    pub fn azure(&self) -> &Server<Azure> {
        let SimulatedCloud::Azure(azure) = &self.cloud else {
            panic!("this is not Azure");
        };
        azure
    }

    pub fn cce(&self) -> &Server<Cce> {
        let SimulatedCloud::Cce(cce) = &self.cloud else {
            panic!("this is not CCE");
        };
        cce
    }

    pub fn trigger(&self, trigger: CloudEvent) {
        self.cloud.trigger(trigger).unwrap();
    }

    pub fn intercept(&self, interceptor: impl FnMut(&Request) -> Option<Reply> + Send + 'static) {
        match &self.cloud {
            SimulatedCloud::Ec2(server) => server.intercept(interceptor),
            SimulatedCloud::Azure(server) => server.intercept(interceptor),
            SimulatedCloud::Cce(server) => server.intercept(interceptor),
        }
    }

    pub fn requests(&self) -> Vec<Request> {
        match &self.cloud {
            SimulatedCloud::Ec2(server) => server.requests(),
            SimulatedCloud::Azure(server) => server.requests(),
            SimulatedCloud::Cce(server) => server.requests(),
        }
    }

    pub fn requests_to(&self, ending: &str) -> Vec<Request> {
        let mut requests = self.requests();
        requests.retain(|request| request.path.ends_with(ending));
        requests
    }

    /// Returns once the cloud has been asked often enough for `watch` to have acted.
    pub fn lets_watch_poll(&self) {
        let looks = if matches!(self.cloud, SimulatedCloud::Azure(_)) {
            4
        } else {
            30
        };
        let before = self.requests().len();
        eventually("more polls", || self.requests().len() > before + looks);
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = self.machine.command(words);
        command.envs(
            ["NODEBOOT_METADATA_ENDPOINT", "NODEBOOT_API_ENDPOINT"]
                .map(|name| (name, self.cloud.url().as_str())),
        );
        command
    }

    #[track_caller]
    pub fn nodeboot(&self, words: &str) -> Ran {
        Ran::of(&mut self.command(words))
    }

    pub fn start(&self, words: &str) -> Running {
        Running::start(&mut self.command(words))
    }

    /// A sparse file that sysfs shows as a disk, with further attributes.
    pub fn add_disk(&self, name: &str, bytes: u64, attributes: &[(&str, &str)]) {
        let minor = self.path("sys/block").read_dir().unwrap().count();
        let (number, sectors) = (format!("259:{minor}"), (bytes / 512).to_string());
        for (attribute, value) in [("dev", &*number), ("size", &sectors)]
            .iter()
            .chain(attributes)
        {
            self.write(&format!("sys/block/{name}/{attribute}"), value);
        }
        let image = std::fs::File::create(self.path("dev").join(name)).unwrap();
        image.set_len(bytes).unwrap();
    }

    pub fn mount_root(&self, name: &str) {
        let number = self.read(&format!("sys/block/{name}/dev"));
        self.write(
            "proc/self/mountinfo",
            &format!("1 0 {number} / / rw - ext4 /dev/{name} rw\n"),
        );
    }

    pub fn run_pod(&self, pod: Pod) {
        self.cluster.model().pods.push(pod);
    }

    pub fn is_empty(&self) -> bool {
        self.cluster.model().pods.is_empty()
    }

    pub fn is_cordoned(&self) -> bool {
        self.cluster.model().node()["spec"]["unschedulable"] == true
    }

    pub fn health_connection(&self) -> std::io::Result<TcpStream> {
        TcpStream::connect(("127.0.0.1", self.health_port))
    }

    /// The status and the body of the health endpoint's reply, or nothing.
    pub fn probe(&self, path: &str) -> String {
        let mut reply = String::new();
        let _ = self.health_connection().and_then(|mut socket| {
            write!(socket, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
            socket.read_to_string(&mut reply)
        });
        let (head, body) = reply.split_once("\r\n\r\n").unwrap_or_default();
        format!("{} {body}", head.split(' ').nth(1).unwrap_or_default())
            .trim()
            .to_owned()
    }
}
