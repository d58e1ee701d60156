//! An S3 server on loopback, and a proxy that makes it slow or unreachable.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{fs, thread};

use serde_json::json;
use tempfile::TempDir;

use crate::{Application, Ports, repository, run, wait_for};

const ACCESS_KEY: &str = "paceline-test-key";
const SECRET_KEY: &str = "paceline-test-secret";

/// SeaweedFS, with one empty bucket called `tests`.
pub struct S3 {
    server: Application,
    ports: Ports,
    _root: TempDir,
}

impl S3 {
    /// The variables that log in to it.
    pub const LOGIN: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", ACCESS_KEY), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY)];

    pub fn start() -> Self {
        let (ports, root) = (Ports::reserve(), tempfile::tempdir().unwrap());
        let weed = repository().join("target/seaweedfs/bin/weed");
        assert!(weed.exists(), "there is no {}; run e2e/setup", weed.display());
        let credentials = [json!({"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY})];
        let identity = json!({"name": "tests", "credentials": credentials, "actions": ["Admin"]});
        fs::write(root.path().join("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();
        let mut command = Command::new(weed);
        command.current_dir(&root).args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        command.args(["-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=100"]);
        command.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
        command.args(["-s3.localSocket=s3.socket", "-filer.localSocket=filer.socket"]);
        for (server, port) in ["s3", "master", "volume", "filer"].into_iter().zip((ports.first..).step_by(2)) {
            command.args([format!("-{server}.port={port}"), format!("-{server}.port.grpc={}", port + 1)]);
        }
        let mut s3 = S3 { server: Application::start(root.path(), &mut command), ports, _root: root };
        for path in ["tests", "tests/ready"] {
            wait_for("the S3 server", || {
                s3.server.assert_running();
                let mut put = Command::new("curl");
                put.args(["-sSf", "--noproxy", "*", "-X", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3"]);
                put.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-u", &format!("{ACCESS_KEY}:{SECRET_KEY}")]);
                run(put.args(["--data-binary", path.get(5..).unwrap()]).arg(format!("{}/{path}", s3.endpoint())))
                    .result()
            });
        }
        s3
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports.first)
    }

    /// A proxy to it, on one of this machine's own addresses.
    pub fn proxy(&self, host: &str) -> Proxy {
        let listener = TcpListener::bind((host, 0)).unwrap();
        let proxy = Proxy { address: listener.local_addr().unwrap(), fault: Arc::default() };
        let (fault, port) = (Arc::downgrade(&proxy.fault), self.ports.first);
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| fault.strong_count() > 0) {
                let fault = fault.clone();
                thread::spawn(move || forward(&client, port, &fault));
            }
        });
        proxy
    }
}

/// What a [`Proxy`] does to requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ProxyFault {
    #[default]
    None,
    /// Each answer comes this much later.
    Delay(Duration),
    /// Each object with records reaches the server this much later.
    DelayUploads(Duration),
    /// They reach the server only when the fault ends.
    Hang,
    /// They are answered with status 403.
    Forbid,
    /// Their connections are closed.
    Disconnect,
}

/// It serves until it is dropped.
pub struct Proxy {
    address: SocketAddr,
    fault: Arc<Mutex<ProxyFault>>,
}

impl Proxy {
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn set(&self, fault: ProxyFault) {
        *self.fault.lock().unwrap() = fault;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // The listener ends at its next connection.
        self.fault = Arc::default();
        let _ = TcpStream::connect(self.address);
    }
}

fn forward(client: &TcpStream, port: u16, fault: &Weak<Mutex<ProxyFault>>) -> io::Result<()> {
    let (server, is_asked) = (&TcpStream::connect(("127.0.0.1", port))?, AtomicBool::new(false));
    let fault = || fault.upgrade().map_or(ProxyFault::Disconnect, |fault| *fault.lock().unwrap());
    let requests = |bytes: &[u8]| {
        let target = bytes.strip_prefix(b"PUT ").and_then(|rest| rest.split(|byte| *byte == b' ').next());
        if let (Some(target), ProxyFault::DelayUploads(delay)) = (target, fault())
            && String::from_utf8_lossy(target).contains("/data/")
        {
            thread::sleep(delay);
        }
        while fault() == ProxyFault::Hang {
            thread::sleep(Duration::from_millis(20));
        }
        if fault() == ProxyFault::Forbid {
            let _ =
                (&mut &*client).write_all(b"HTTP/1.1 403 Forbidden\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
            let _ = io::copy(&mut &*client, &mut io::sink());
        }
        is_asked.store(true, SeqCst);
        !matches!(fault(), ProxyFault::Forbid | ProxyFault::Disconnect)
    };
    let answers = |_: &[u8]| {
        if let (true, ProxyFault::Delay(delay)) = (is_asked.swap(false, SeqCst), fault()) {
            thread::sleep(delay);
        }
        true
    };
    thread::scope(|scope| {
        scope.spawn(|| copy(server, client, answers));
        copy(client, server, requests);
    });
    Ok(())
}

/// Until either side closes, or `may_pass` refuses what has arrived.
fn copy(mut from: &TcpStream, mut to: &TcpStream, may_pass: impl Fn(&[u8]) -> bool) {
    let (mut buffer, _) = (vec![0; 256 << 10], to.set_nodelay(true));
    while let Ok(bytes @ 1..) = from.read(&mut buffer)
        && may_pass(&buffer[..bytes])
        && to.write_all(&buffer[..bytes]).is_ok()
    {}
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
