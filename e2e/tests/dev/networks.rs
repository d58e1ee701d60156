//! IPv6, and a proxy between the CLI and the API server.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Stdio};

use paceline_e2e::{Client, Ports, paceline, wait_for};
use serde_json::json;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn brokers_replicate_over_ipv6() {
    let (ports, folder) = (Ports::reserve(), tempfile::tempdir().unwrap());
    let port = |broker: u16, kind: u16| ports.first + broker * 10 + kind;
    let start = |line: String| {
        let mut command = paceline(&Vec::from_iter(line.split_whitespace()));
        Running(command.current_dir(&folder).stderr(Stdio::null()).spawn().unwrap())
    };
    let _brokers = [0, 1].map(|id| {
        fs::create_dir(folder.path().join(id.to_string())).unwrap();
        let [client, control, replication, metrics] = [0, 1, 2, 3].map(|kind| port(id, kind));
        start(format!(
            "broker --id={id} --volume={id} --bind=::1 --listener=plain={client} --control-port={control} \
             --replication-port={replication} --metrics-port={metrics}"
        ))
    });
    let [first, second, admin, metrics] = [port(0, 1), port(1, 1), port(2, 0), port(2, 1)];
    let _controller = start(format!(
        "controller --data-dir=state --broker=0=[::1]:{first} --broker=1=[::1]:{second} --admin-port={admin} \
         --metrics-port={metrics}"
    ));
    let client = Client::new(&format!("[::1]:{}", port(0, 0))).with("broker.address.family", "v6").with("acks", "all");
    wait_for("a topic", || client.create_topic("orders", 1, 2, &[("min.insync.replicas", "2")]));
    client.produce("orders", 0, ["hello"]).unwrap();
    assert_eq!(client.read_values("orders"), ["hello"]);
}

#[test]
fn cli_goes_through_the_proxy_unless_the_server_is_exempt() {
    let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
    let (proxy, server, config) = (listen(), listen(), tempfile::NamedTempFile::new().unwrap());
    let address = server.local_addr().unwrap();
    let cluster = json!({"server": format!("https://{address}"), "insecure-skip-tls-verify": true});
    let contexts = json!([{"name": "test", "context": {"cluster": "test"}}]);
    let text =
        json!({"current-context": "test", "contexts": contexts, "clusters": [{"name": "test", "cluster": cluster}]});
    fs::write(&config, text.to_string()).unwrap();
    let status = |url: &str, exempt: &str| {
        let mut command = paceline(&["status"]);
        command.env("KUBECONFIG", config.path()).env_remove("https_proxy").env_remove("no_proxy");
        command.env("HTTPS_PROXY", url).env("NO_PROXY", exempt).stderr(Stdio::null());
        Running(command.spawn().unwrap())
    };
    let accept = |listener: &TcpListener| {
        listener.set_nonblocking(true).unwrap();
        wait_for("a connection", || listener.accept()).0
    };
    let url = format!("http://{}", proxy.local_addr().unwrap());

    let exempt = status(&url, "other.example,127.0.0.1");
    accept(&server);
    drop(exempt);
    assert!(proxy.set_nonblocking(true).and_then(|()| proxy.accept()).is_err());

    let _proxied = status(&url, "other.example");
    let request = BufReader::new(accept(&proxy)).lines().next().unwrap().unwrap();
    assert_eq!(request, format!("CONNECT {address} HTTP/1.1"));
}
