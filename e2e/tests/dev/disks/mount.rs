//! Filesystems of a test's own, to fill, break, freeze and cut the power of.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use paceline_e2e::{Cluster, Run, run, wait_until};

/// An ext4 image on a loop device. Declare it after its cluster, so that it is thawed before the brokers are killed.
pub struct Mount {
    pub point: PathBuf,
    image: PathBuf,
}

impl Mount {
    /// None, with a loud note, where this user may not mount. In CI that is a failure.
    pub fn new(cluster: &Cluster, point: PathBuf, mebibytes: u64) -> Option<Mount> {
        let mount = Mount { point, image: cluster.scratch().join("disk.img") };
        fs::create_dir_all(&mount.point).unwrap();
        File::create(&mount.image).unwrap().set_len(mebibytes << 20).unwrap();
        let succeeds = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
        let format = ["-q", "-b", "4096", "-m", "0", "-E", "lazy_itable_init=0"];
        if succeeds(Command::new("mkfs.ext4").args(format).arg(&mount.image)) && succeeds(&mut mount.command()) {
            return Some(mount);
        }
        let reason = "this test needs root, loop devices and mkfs.ext4";
        assert!(std::env::var_os("CI").is_none(), "{reason}");
        #[expect(clippy::explicit_write, reason = "the test harness would swallow eprintln")]
        let () = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", std::thread::current().name().unwrap()).unwrap();
        None
    }

    /// The journal is committed only on demand, so that the image holds only what was synced.
    fn command(&self) -> Command {
        let mut command = Command::new("mount");
        command.args(["-o", "loop,commit=600"]).arg(&self.image).arg(&self.point);
        command
    }

    fn on_point(&self, program: &str, arguments: &[&str]) -> Run {
        assert!(self.is_mounted());
        run(Command::new(program).args(arguments).arg(&self.point))
    }

    pub fn mount(&self) {
        run(&mut self.command()).ok();
    }

    /// Waits until nothing has a file open on it.
    pub fn unmount(&self) {
        wait_until("the filesystem to be released", || self.on_point("umount", &[]).code == Some(0));
    }

    /// Every write to it fails from now on, as after a disk error.
    pub fn fail(&self) {
        self.on_point("mount", &["-o", "remount,abort"]);
        assert!(fs::write(self.point.join("test"), "x").is_err(), "the filesystem still takes writes");
    }

    /// Every write to it waits until [`Mount::thaw`].
    pub fn freeze(&self) {
        self.on_point("fsfreeze", &["--freeze"]).ok();
    }

    pub fn thaw(&self) {
        self.on_point("fsfreeze", &["--unfreeze"]).ok();
    }

    /// Brings it back with only what had reached the device. Its users must have been killed.
    pub fn cut_power(&self) {
        let survivor = self.image.with_extension("survivor");
        fs::copy(&self.image, &survivor).unwrap();
        self.unmount();
        fs::rename(&survivor, &self.image).unwrap();
        self.mount();
    }

    /// Takes all free space but `left_bytes` with one file, and returns its path.
    pub fn fill(&self, left_bytes: u64) -> PathBuf {
        let (ballast, stats) = (self.point.join("ballast"), rustix::fs::statvfs(&self.point).unwrap());
        let file = File::create(&ballast).unwrap();
        let bytes = stats.f_bavail * stats.f_frsize - left_bytes;
        // Running out of space is the point.
        let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes);
        ballast
    }

    pub fn holds(&self, path: &Path) -> bool {
        path.starts_with(&self.point)
    }

    /// Whether something is mounted there. Without this check, a command would act on the filesystem around it.
    fn is_mounted(&self) -> bool {
        use std::os::unix::fs::MetadataExt;
        let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
        device(&self.point) != self.point.parent().and_then(device)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if self.is_mounted() {
            let _ = Command::new("fsfreeze").arg("--unfreeze").arg(&self.point).output();
            let _ = Command::new("umount").arg("--lazy").arg(&self.point).output();
        }
    }
}
