//! `pinfold status`.

use std::time::Duration;

use super::{
    CommandResult,
    print::{self, OutputFormat, table, words},
};
use crate::{
    client::Client,
    model::{Enforcement, SandboxState},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let host = client.host().await?;
    let health = client.health().await?;
    let uptime = words::duration(Duration::from_secs(health.uptime_seconds.max(1)));
    let limits = match host.limits.enforced_by {
        Enforcement::Cgroup => "memory, processes and CPU are limited by cgroup",
        Enforcement::Keeper => "memory and processes are limited by each run's keeper; CPU is not limited",
    };
    args.format.report(&host, |host| {
        let details = table::fields(vec![
            ("hint", host.sandbox.hint.clone().filter(|_| host.sandbox.state == SandboxState::On)),
            (
                "daemon",
                Some(format!(
                    "pid {}, version {} ({}), up {uptime}",
                    host.pid, health.version, health.git_sha
                )),
            ),
            ("socket", Some(client.socket().display().to_string())),
            (
                "runs",
                Some(format!(
                    "{} running, {} queued; at most {} can run at once",
                    host.runs.running, host.runs.queued, host.limits.max_runs
                )),
            ),
            ("draining", host.draining.then(|| "new runs are refused".into())),
            ("limits", Some(limits.into())),
            ("enforced", words::list(&host.sandbox.enforced)),
            ("gaps", words::list(&host.sandbox.gaps)),
        ]);
        [vec![host.sandbox.note.clone()], details].concat()
    })?;
    let (version, git_sha) = (env!("CARGO_PKG_VERSION"), env!("PINFOLD_GIT_SHA"));
    if (version, git_sha) != (&health.version, &health.git_sha) {
        let daemon = format!("{} ({})", health.version, health.git_sha);
        print::say(format!(
            "this is version {version} ({git_sha}), and the daemon is {daemon}; restart it to match; the daemon's runs survive a restart"
        ));
    }
    Ok((host.sandbox.state == SandboxState::Unavailable).into())
}
