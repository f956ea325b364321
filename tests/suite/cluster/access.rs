//! The API server is reached as the kubelet reaches it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use crate::support::{CLUSTER, Machine, Ran};
use crate::testbed::control_plane::ControlPlane;

const NODE: &str = "certified-x7k2p";

/// A proxy that notes what it is asked, and leads every tunnel to one port of loopback.
fn start_proxy(port: u16) -> (String, Arc<Mutex<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, asked) = (
        listener.local_addr().unwrap(),
        Arc::<Mutex<String>>::default(),
    );
    let notes = asked.clone();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut head, mut byte) = (String::new(), [0]);
            while !head.ends_with("\r\n\r\n") && client.read_exact(&mut byte).is_ok() {
                head.push(byte[0].into());
            }
            notes.lock().unwrap().push_str(&head);
            let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || {
                    let _ = io::copy(&mut from, &mut to);
                    to.shutdown(Shutdown::Write)
                });
            }
        }
    });
    (format!("http://me:pw@{address}"), asked)
}

struct Site {
    cluster: ControlPlane,
    machine: Machine,
}

impl Site {
    /// The machine's Node is Ready. It has a certificate in `client.pem` and a token in `token`.
    fn new() -> Self {
        let machine = Machine::new("");
        let account = format!("secret,system:node:{NODE},1,system:nodes\n");
        machine.write("testbed/tokens", &account);
        let tokens = format!(
            "--token-auth-file={}",
            machine.path("testbed/tokens").display()
        );
        let cluster = ControlPlane::builder().api_server_flag(tokens).start();
        cluster.apply(&json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": NODE } }));
        let ready = [json!({ "type": "Ready", "status": "True" })];
        let status = json!({ "conditions": ready, "nodeInfo": { "bootID": machine.boot_id() } });
        let patch = format!("--patch={}", json!({ "status": status }));
        cluster.kubectl(&["patch", "node", NODE, "--subresource=status", &patch]);
        let identity = cluster.node_identity(NODE);
        let answer =
            json!({ "clientCertificateData": identity.certificate, "clientKeyData": identity.key });
        machine.write("testbed/answer", &json!({ "status": answer }).to_string());
        machine.program("plugin", "#!/bin/sh\ncat ${0%/bin/*}/answer\n");
        machine.write(
            "var/lib/kubelet/client.pem",
            &(identity.certificate + &identity.key),
        );
        machine.write("var/lib/kubelet/ca.crt", cluster.ca_pem());
        machine.write("var/lib/kubelet/token", "secret\n");
        Self { cluster, machine }
    }

    fn run(&self, settings: &str, cluster: &Value, user: &Value) -> Ran {
        let Self { machine, .. } = self;
        machine.configure(&[settings, CLUSTER].concat());
        machine.join_with(cluster, user);
        machine.write(
            "var/lib/kubelet/kubeconfig",
            &machine.read("testbed/kubeconfig"),
        );
        machine.nodeboot("run")
    }
}

#[test]
#[ignore = "needs etcd and kube-apiserver; run tests/run"]
fn each_kind_of_credential_name_and_proxy_works_as_for_the_kubelet() {
    let site = Site::new();
    let url = site.cluster.url();
    let port = url::Url::parse(&url).unwrap().port().unwrap();
    let plain = json!({ "server": url, "certificate-authority": "ca.crt" });
    let certificate = json!({ "client-certificate": "client.pem", "client-key": "client.pem" });
    let patient = "kubelet.ready-timeout = '1m'\n";
    let named = format!("{patient}kubelet.node-name = '{NODE}'\n");

    let annotated = format!("{patient}kubelet.annotations.seen = 'yes'\n");
    (site.run(&annotated, &plain, &certificate).exits(0)).says(&format!("node ready: {NODE}"));
    let node = site.cluster.get(&format!("/api/v1/nodes/{NODE}"));
    assert_eq!(node["metadata"]["annotations"]["seen"], "yes");
    for user in [
        json!({ "tokenFile": "token" }),
        json!({ "exec": { "command": "plugin" } }),
    ] {
        site.run(&named, &plain, &user).exits(0);
    }

    // This address leads to the same server, is not in its certificate, and is not loopback's.
    let other = format!("https://0.0.0.0:{port}");
    let aliased = |name: &str| json!({ "server": other, "certificate-authority": "ca.crt", "tls-server-name": name });
    let unverified = json!({ "server": other, "insecure-skip-tls-verify": true });
    let (proxy, asked) = start_proxy(port);
    let mut by_key = plain.clone();
    by_key["proxy-url"] = proxy.as_str().into();
    let https = format!("HTTPS_PROXY={proxy}");
    for (cluster, variables, is_proxied) in [
        (aliased("localhost"), String::new(), false),
        (aliased("localhost"), format!("ALL_PROXY={proxy}"), false),
        (
            aliased("localhost"),
            format!("{https} NO_PROXY=a,0.0.0.0:{port}"),
            false,
        ),
        (unverified, format!("{https} NO_PROXY=0.0.0.0:1"), true),
        (by_key, "NO_PROXY=*".to_owned(), true),
    ] {
        let drop_in = format!("[Service]\nEnvironment={variables}\n");
        (site.machine).write("etc/systemd/system/kubelet.service.d/proxy.conf", &drop_in);
        site.run(&named, &cluster, &certificate).exits(0);
        let asked = std::mem::take(&mut *asked.lock().unwrap());
        assert_eq!(asked.contains("Basic bWU6cHc="), is_proxied, "{variables}");
    }

    for (name, cause) in [
        ("wrong.example", "TLS:"),
        (
            "127.0.0.1",
            "the kubelet uses a tls-server-name that is an address",
        ),
    ] {
        let ran = site.run("kubelet.ready-timeout = '5s'", &aliased(name), &certificate);
        ran.exits(1).says(cause);
    }
}
