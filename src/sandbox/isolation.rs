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

use super::{
    backend::{
        bwrap::{self, cover_thread},
        landlock,
    },
    seccomp,
    spawner::Spawner,
};
use crate::{
    ipc::init::{InitSetup, Isolated, Isolation},
    sys::{self, path::own_mounts, privilege},
};

/// In the sandbox's own /dev.
const RELAY_SOCKET: &str = "/dev/pinfold.sock";
const SOCAT_TIME: Duration = Duration::from_secs(10);

pub fn apply(setup: &InitSetup, spawner: &mut Spawner) -> io::Result<Isolated> {
    let mut mount_namespaces = Vec::new();
    let mut has_capabilities = nix::unistd::geteuid().is_root();
    if let Isolation::Namespaces { masks, binds, copies, init_mounts_copies, accounts, .. } = &setup.isolation
    {
        has_capabilities |= !masks.is_empty() || !binds.is_empty() || *init_mounts_copies;
        has_capabilities |= !accounts.is_empty();
        mount_namespaces.push(File::open("/proc/self/ns/mnt")?.into());
        let masks_as_user = !masks.is_empty() && !nix::unistd::geteuid().is_root();
        if !binds.is_empty() || *init_mounts_copies || !accounts.is_empty() || masks_as_user {
            // For an ordinary user, bwrap makes its mounts in a user namespace above init's.
            own_mounts()
                .map_err(|error| io::Error::other(format!("cannot make a mount namespace: {error}")))?;
        }
        mount_namespaces.push(File::open("/proc/self/ns/mnt")?.into());
        bwrap::binds::apply(binds)?;
        for (path, mask) in masks {
            bwrap::binds::mask(path, *mask)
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
        Isolation::None => Ok(Isolated::default()),
        Isolation::Seatbelt => Err(io::Error::other("Seatbelt needs macOS")),
        Isolation::Landlock { abi } => {
            *spawner = Spawner::on_own_thread()?;
            let abi = *abi;
            let calls = spawner.run(move || landlock::filter::apply(abi));
            Ok(Isolated {
                network_fds: vec![calls.map_err(|error| filtered(error.to_string()))?],
                ..Isolated::default()
            })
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
            Ok(Isolated { network_fds: vec![listener], proxy_port: Some(port), mount_namespaces })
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

/// Makes the thread that starts the run's processes enter what the rest of init stays out of. They then share one
/// Landlock domain, and so can signal each other. `extra` came after the agent's standard streams.
pub fn enter(isolation: &Isolation, spawner: &Spawner, extra: Option<OwnedFd>) -> io::Result<()> {
    if let Isolation::Landlock { .. } = isolation {
        let ruleset = extra.ok_or_else(|| io::Error::other("the keeper sent no ruleset"))?;
        spawner.run(move || sys::landlock::restrict_thread(ruleset))?;
    }
    Ok(())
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
