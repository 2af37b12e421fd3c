//! What init does to its sandbox before there is an agent: the seccomp filter, and the proxy's socket.

use std::{
    fs::File,
    io,
    net::{Ipv4Addr, TcpListener, TcpStream},
    os::{fd::OwnedFd, unix::net::UnixListener},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::mount::{MsFlags, mount};

use super::{
    backend::{
        bwrap::{self, cover_thread},
        landlock,
    },
    seccomp,
    spawner::Spawner,
};
use crate::{
    ipc::init::{InitSetup, Isolation},
    sys::{self, path::own_mounts, privilege},
};

/// In the sandbox's own /dev.
const RELAY_SOCKET: &str = "/dev/pinfold.sock";
const SOCAT_TIME: Duration = Duration::from_secs(10);

/// Returns the descriptors that the keeper needs, and the proxy's port where init has chosen it.
pub fn apply(setup: &InitSetup, spawner: &mut Spawner) -> io::Result<(Vec<OwnedFd>, Option<u16>)> {
    let mut has_capabilities = nix::unistd::geteuid().is_root();
    if let Isolation::Namespaces { masks, binds, copies, init_mounts_copies, accounts, .. } = &setup.isolation
    {
        has_capabilities |= !masks.is_empty() || !binds.is_empty() || *init_mounts_copies;
        has_capabilities |= !accounts.is_empty();
        let masks_as_user = !masks.is_empty() && !nix::unistd::geteuid().is_root();
        if !binds.is_empty() || *init_mounts_copies || !accounts.is_empty() || masks_as_user {
            // For an ordinary user, bwrap makes its mounts in a user namespace above init's.
            own_mounts()
                .map_err(|error| io::Error::other(format!("cannot make a mount namespace: {error}")))?;
        }
        bwrap::binds::apply(binds)?;
        for (path, is_dir) in masks {
            mask(path, *is_dir)
                .map_err(|error| io::Error::other(format!("cannot cover {path:?}: {error}")))?;
        }
        if !accounts.is_empty() {
            bwrap::account_files::start(accounts)?;
        }
        if !copies.is_empty() {
            cover_thread::start(copies, *init_mounts_copies)?;
        }
    }
    if matches!(setup.isolation, Isolation::Landlock { .. } | Isolation::None) {
        // This fails under a lower hard limit. The keeper looks whether the mark is there.
        let _ = sys::mark::put_on_self();
    }
    if has_capabilities {
        privilege::drop_capabilities()?;
    }
    let filtered = |error| io::Error::other(format!("cannot apply the seccomp filter: {error}"));
    if setup.isolation != Isolation::None {
        seccomp::apply(setup.nested).map_err(|error| filtered(error.to_string()))?;
    }
    match &setup.isolation {
        Isolation::None => Ok((Vec::new(), None)),
        Isolation::Seatbelt => Err(io::Error::other("Seatbelt needs macOS")),
        Isolation::Landlock { abi } => {
            *spawner = Spawner::on_own_thread()?;
            let abi = *abi;
            let calls = spawner.run(move || landlock::filter::apply(abi));
            Ok((vec![calls.map_err(|error| filtered(error.to_string()))?], None))
        }
        Isolation::Namespaces { socat, ports, .. } => {
            // The listener lives in the sandbox's network, and the keeper accepts on it from the host's.
            let (listener, port) = listen_beside(ports)?;
            let listener: OwnedFd = match socat {
                None => listener.into(),
                Some(socat) => {
                    drop(listener);
                    let listener = UnixListener::bind(RELAY_SOCKET)?;
                    let failed =
                        |error| io::Error::other(format!("cannot start {}: {error}", socat.display()));
                    start_socat(socat, port).map_err(failed)?;
                    listener.into()
                }
            };
            Ok((vec![listener, File::open("/proc/self/ns/net")?.into()], Some(port)))
        }
    }
}

fn listen_beside(taken: &[u16]) -> io::Result<(TcpListener, u16)> {
    loop {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        match listener.local_addr()?.port() {
            port if taken.contains(&port) => {}
            port => return Ok((listener, port)),
        }
    }
}

/// Makes the agent's process enter what init itself stays out of. `extra` came after its standard streams.
pub fn enter(isolation: &Isolation, command: &mut Command, extra: Option<OwnedFd>) -> io::Result<()> {
    if let Isolation::Landlock { .. } = isolation {
        sys::landlock::restrict(
            command,
            extra.ok_or_else(|| io::Error::other("the keeper sent no ruleset"))?,
        );
    }
    Ok(())
}

/// As bwrap would: with an empty directory, or with a device on a mount that allows none.
fn mask(path: &Path, is_dir: bool) -> nix::Result<()> {
    let (sealed, none) =
        (MsFlags::MS_RDONLY | MsFlags::MS_NODEV | MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC, None::<&str>);
    if is_dir {
        return mount(Some("tmpfs"), path, Some("tmpfs"), sealed, Some("mode=0755"));
    }
    mount(Some("/dev/null"), path, none, MsFlags::MS_BIND, none)?;
    // A bind takes no flags until it is mounted again.
    mount(none, path, none, MsFlags::MS_BIND | MsFlags::MS_REMOUNT | sealed, none)
}

/// Returns once it is listening.
fn start_socat(program: &Path, port: u16) -> io::Result<()> {
    let mut command = Command::new(program);
    // -t is how long one direction may stay open after the other has closed.
    command.args([
        "-t",
        "3600",
        "-b",
        "65536",
        &format!("TCP4-LISTEN:{port},bind=127.0.0.1,fork,backlog=512,nodelay"),
    ]);
    command.arg(format!("UNIX-CONNECT:{RELAY_SOCKET}")).stdin(Stdio::null()).stderr(Stdio::null());
    let mut socat = command.spawn()?;
    let began = Instant::now();
    // On loopback, a connection to a closed port can meet itself.
    let is_server = |stream: TcpStream| stream.local_addr().is_ok_and(|own| own.port() != port);
    while !TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok_and(is_server) {
        if socat.try_wait()?.is_some() || began.elapsed() > SOCAT_TIME {
            return Err(io::Error::other("it did not listen"));
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
