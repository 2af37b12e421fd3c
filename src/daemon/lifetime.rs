//! What a running daemon waits for: a signal, a reload, a shutdown, or a long enough rest.

use std::{
    env, io, process,
    time::{Duration, Instant},
};

use sd_notify::NotifyState;
use signal_hook::{consts::SIGTERM, low_level::emulate_default_handler};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::listen::SocketFile;
use crate::{
    api::{ApiState, logging},
    config::{Config, Options},
    sys::time::until,
};

pub const IDLE_CHECK: Duration = Duration::from_secs(5);

pub enum DaemonExit {
    /// The runs go on, and their clients will reconnect.
    Leave,
    ShutDown,
}

impl DaemonExit {
    /// How long open requests get to finish. After a shutdown they have the end of a run to deliver.
    pub fn farewell(&self) -> Duration {
        match self {
            Self::Leave => Duration::from_millis(100),
            Self::ShutDown => Duration::from_secs(3),
        }
    }

    /// systemd takes exit 0 for a shutdown, and then stops the unit that holds the runs. So a daemon that is only
    /// leaving dies of SIGTERM, which its unit answers with a restart.
    pub fn tell_systemd(&self) -> io::Result<()> {
        let is_a_service = env::var("SYSTEMD_EXEC_PID") == Ok(process::id().to_string());
        match self {
            Self::Leave if is_a_service => emulate_default_handler(SIGTERM),
            _ => Ok(()),
        }
    }
}

pub struct Lifetime {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Lifetime {
    /// From here on, a signal waits its turn and does not kill the daemon.
    pub fn begin() -> io::Result<Self> {
        let terminate = signal(SignalKind::terminate())?;
        let interrupt = signal(SignalKind::interrupt())?;
        Ok(Self { terminate, interrupt, hangup: signal(SignalKind::hangup())? })
    }

    pub async fn until_the_end(
        mut self,
        daemon: &ApiState,
        flags: &Options,
        mut config: Config,
        socket: Option<&SocketFile>,
    ) -> DaemonExit {
        let watchdog = sd_notify::watchdog_enabled().map(|limit| limit / 3);
        let mut busy_at = Instant::now();
        loop {
            let rest = daemon
                .on_demand
                .then(|| config.idle_exit.duration().clamp(Duration::from_millis(10), IDLE_CHECK));
            tokio::select! {
                _ = self.terminate.recv() => return DaemonExit::Leave,
                _ = self.interrupt.recv() => return DaemonExit::Leave,
                () = daemon.shut_down.notified() => return DaemonExit::ShutDown,
                _ = self.hangup.recv() => reload(daemon, flags, &mut config),
                () = until(watchdog.into_iter().chain(rest).min().map(|pause| Instant::now() + pause)) => {}
            }
            // From a worker and through the table's lock, so that a daemon which is stuck stops saying it is well.
            let runs = daemon.runs.clone();
            let idle = tokio::spawn(async move { runs.scheduler.is_idle() }).await.unwrap_or(false);
            if watchdog.is_some() {
                let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            }
            busy_at = if idle { busy_at.max(daemon.connections.last_open()) } else { Instant::now() };
            // With its socket gone, as after a logout, nobody can reach this daemon and no other can start.
            let unreachable = socket.is_some_and(|socket| !socket.is_in_place());
            if daemon.on_demand
                && (busy_at.elapsed() > config.idle_exit.duration().max(Duration::from_millis(10))
                    || unreachable)
            {
                return DaemonExit::Leave;
            }
        }
    }
}

fn reload(daemon: &ApiState, flags: &Options, config: &mut Config) {
    match Config::load(flags) {
        Err(error) => tracing::error!("the config was not reloaded, and the old one stays in force: {error}"),
        Ok(new) => {
            new.log_warnings();
            if new.fixed != config.fixed {
                tracing::warn!(
                    "some of the new config, such as the sandbox, socket or state, takes effect only at a restart"
                );
            }
            daemon.runs.scheduler.reconfigure(new.settings);
            daemon.runs.grants.revise_all();
            config.idle_exit = new.idle_exit;
            logging::set_level(new.log_level);
            tracing::info!(target: logging::ALWAYS, "config reloaded from {}", new.file.display());
        }
    }
}
