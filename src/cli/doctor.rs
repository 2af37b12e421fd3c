//! `pinfold doctor`.

use std::time::Duration;

use tokio::time::timeout;

use super::{
    Done,
    print::{Format, table},
};
use crate::{
    client::Client,
    daemon::{
        config::{Config, Options, Switch},
        doctor,
    },
    layout::Layout,
    model::SandboxState,
};

const ANSWER_TIME: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

pub async fn main(client: &Client, args: Args) -> Done {
    let mut flags = Options::default();
    flags.system =
        !client.starts_daemon() && Layout::private().is_none() && Layout::system().config_file().exists();
    let config = Config::load(&flags)?;
    let mut diagnosis = doctor::examine(&config, client.socket()).await?;
    // One that is running has flags of its own, and made its choice when it started.
    let running = timeout(ANSWER_TIME, client.clone().starting_daemon(false).host()).await;
    let running = running.ok().and_then(Result::ok).map(|host| host.sandbox);
    diagnosis.checks.extend(running.as_ref().map(|sandbox| doctor::daemon(sandbox, diagnosis.backend)));
    let (state, backend) = match (&running, diagnosis.backend) {
        (Some(sandbox), _) => (sandbox.state, sandbox.backend.as_deref()),
        (None, _) if config.fixed.sandbox == Switch::Off => (SandboxState::Off, None),
        (None, None) => (SandboxState::Unavailable, None),
        (None, backend) => (SandboxState::On, backend),
    };
    let verdict = match state {
        SandboxState::On => format!("runs are confined by {}", backend.unwrap_or_default()),
        SandboxState::Off => "the sandbox is off, so runs are not confined".into(),
        SandboxState::Unavailable => "there is no sandbox, so runs are refused".into(),
    };
    args.format.report(&diagnosis, |diagnosis| {
        let mut fields = Vec::new();
        for check in &diagnosis.checks {
            fields.push((
                check.name.as_str(),
                Some(format!("{}  {}", if check.ok { "ok" } else { "NO" }, check.detail)),
            ));
            fields.push(("", check.remedy.as_ref().map(|remedy| format!("    {remedy}."))));
        }
        [table::fields(fields), vec![String::new(), verdict]].concat()
    })?;
    Ok((diagnosis.backend.is_none() || state != SandboxState::On).into())
}
