//! Java programs from `target/applications`, and Apache Kafka itself.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use tempfile::TempDir;

use crate::{Connection, Ports, repository, run, wait_for};

const SHOWN_LINES: usize = 60;
const QUIET: &str = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn";

/// Something that `e2e/applications/build` has installed.
pub fn installed(name: &str) -> PathBuf {
    let path = repository().join("target/applications").join(name);
    assert!(path.exists(), "there is no {}; run e2e/setup", path.display());
    path
}

/// Runs `class` with the installed `folder` as its class path.
pub fn java(folder: &str, class: &str) -> Command {
    let mut command = Command::new(installed("java"));
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx1g", "-cp"]);
    command.arg(format!("{0}:{0}/*", installed(folder).display())).arg(class);
    command
}

/// A program that runs until this is dropped. A failing test then shows the end of its output.
pub struct Application {
    pub child: Child,
    output: PathBuf,
}

impl Application {
    /// Its output goes to a new file in `folder`.
    pub fn start(folder: &Path, command: &mut Command) -> Self {
        let output = folder.join(format!("application-{:08x}.log", fastrand::u32(..)));
        let file = File::create(&output).unwrap();
        Application { child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), output }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the application has ended");
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            let output = self.output();
            let lines = Vec::from_iter(output.lines());
            eprintln!("--- the application's output\n{}", lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n"));
        }
    }
}

/// One Apache Kafka broker with ID 0, which is its own controller. It keeps ACLs, and lets everyone do everything.
pub struct Kafka {
    _broker: Application,
    ports: Ports,
    _root: TempDir,
}

impl Kafka {
    pub fn start(settings: &[(&str, &str)]) -> Self {
        Self::with_listeners("", settings)
    }

    /// `listeners` is added to its own, and so begins with a comma.
    pub fn with_listeners(listeners: &str, settings: &[(&str, &str)]) -> Self {
        let (ports, root) = (Ports::reserve(), tempfile::tempdir().unwrap());
        let (clients, controller) = (ports.first, ports.first + 1);
        let mut properties = format!(
            "process.roles=broker,controller\nnode.id=0\nbroker.rack=a\nlog.dirs={}/data\n\
             listeners=PLAINTEXT://127.0.0.1:{clients},CONTROLLER://127.0.0.1:{controller}{listeners}\n\
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,OUTSIDE:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL\n\
             controller.listener.names=CONTROLLER\ncontroller.quorum.voters=0@127.0.0.1:{controller}\n\
             offsets.topic.replication.factor=1\ntransaction.state.log.replication.factor=1\n\
             transaction.state.log.min.isr=1\nsuper.users=User:ANONYMOUS\n\
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n",
            root.path().display()
        );
        properties.extend(settings.iter().map(|(key, value)| format!("{key}={value}\n")));
        let file = root.path().join("server.properties");
        fs::write(&file, properties).unwrap();
        let mut format = java("kafka", "kafka.tools.StorageTool");
        run(format.args(["format", "--cluster-id", "AAAAAAAAAAAAAAAAAAAAAg", "--config"]).arg(&file)).ok();
        let mut broker =
            Application::start(root.path(), java("kafka", "kafka.Kafka").env("JDK_JAVA_OPTIONS", QUIET).arg(&file));
        wait_for("Kafka to listen", || {
            broker.assert_running();
            Connection::open(&format!("127.0.0.1:{clients}"))
        });
        Kafka { _broker: broker, ports, _root: root }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.ports.first)
    }
}
