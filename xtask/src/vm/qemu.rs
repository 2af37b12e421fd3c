//! The emulator, and one guest's life in it.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::host;

const PROGRAM: &str = "qemu-system-x86_64";
const PACKAGE: &str = "qemu-system-x86";
const TIME_LIMIT: &str = "30m";
const KERNEL_OPTIONS: &str = "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet mitigations=off";

pub enum Qemu {
    Installed,
    Unpacked(PathBuf),
}

impl Qemu {
    /// Where QEMU is missing, its packages are unpacked and not installed: to install them, apt would remove a
    /// `qemu-utils` of another version.
    pub fn find(cache: &Path) -> Result<Self> {
        if host::has(PROGRAM) {
            return Ok(Self::Installed);
        }
        let root = cache.join("qemu");
        if !root.exists() {
            eprintln!("xtask: unpacking {PACKAGE} into {}", root.display());
            let plan = host::read(Command::new("apt-get").args([
                "install",
                "--simulate",
                "--no-install-recommends",
                PACKAGE,
            ]))?;
            let packages = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
            let downloads = tempfile::tempdir_in(cache)?;
            host::run(
                Command::new("apt-get")
                    .args(["download", "-qq", "-o", "APT::Sandbox::User=root"])
                    .args(packages)
                    .current_dir(&downloads),
            )?;
            let unpacked = tempfile::tempdir_in(cache)?;
            for package in fs::read_dir(&downloads)? {
                host::run(Command::new("dpkg-deb").arg("-x").arg(package?.path()).arg(unpacked.path()))?;
            }
            fs::rename(unpacked.path(), &root)?;
        }
        Ok(Self::Unpacked(root))
    }

    /// Runs a guest until it powers off, and gives `hear` each line of its second serial port.
    pub fn boot(&self, kernel: &Path, disk: &Path, console: &Path, mut hear: impl FnMut(&str)) -> Result<()> {
        let mut command = Command::new("timeout");
        command.args(["--foreground", TIME_LIMIT]);
        match self {
            Self::Installed => command.arg(PROGRAM),
            Self::Unpacked(root) => {
                let libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(|at| root.join(at));
                command.env("LD_LIBRARY_PATH", std::env::join_paths(&libraries)?);
                command.env("QEMU_MODULE_DIR", libraries[0].join("qemu"));
                command.arg(root.join("usr/bin").join(PROGRAM));
                command.arg("-L").arg(root.join("usr/share/qemu"));
                command.arg("-L").arg(root.join("usr/share/seabios"))
            }
        };
        // Software emulation needs nothing of the host, which in CI is often a guest itself.
        command.args("-accel tcg -smp 2 -m 1024 -nodefaults -display none -nic none".split(' '));
        command.arg("-kernel").arg(kernel).args(["-append", KERNEL_OPTIONS]);
        command.arg("-drive").arg(format!("file={},format=raw,if=none,id=root,cache=unsafe", disk.display()));
        command.args(["-device", "nvme,drive=root,serial=root"]);
        command.arg("-serial").arg(format!("file:{}", console.display())).args(["-serial", "stdio"]);

        let mut guest = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        for line in BufReader::new(guest.stdout.take().context("no stdout")?).split(b'\n') {
            hear(String::from_utf8_lossy(&line?).trim_end());
        }
        let status = guest.wait()?;
        ensure!(status.success(), "QEMU failed, or the guest took over {TIME_LIMIT}: {status}");
        Ok(())
    }
}
