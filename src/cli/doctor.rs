//! `pinfold doctor`.

use super::{
    CommandResult, Failure,
    print::{OutputFormat, table},
};
use crate::{
    client::Client,
    config::{Config, Options, Switch},
    daemon::doctor,
    model::SandboxState,
    sys::layout::Layout,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    if client.is_remote() {
        return Err(Failure::Usage(
            "doctor examines this host, and a gateway is named; `pinfold status` asks the gateway".into(),
        ));
    }
    let mut flags = Options::default();
    flags.system =
        !client.starts_daemon() && Layout::private().is_none() && Layout::system().config_file().exists();
    let config = Config::load(&flags)?;
    let mut diagnosis = doctor::examine(&config, client.socket()).await?;
    // A running daemon has its own flags, and chose its backend when it started.
    let answer = client.clone().starting_daemon(false).host().await;
    let is_frozen = answer.as_ref().is_err_and(|error| error.is_frozen());
    if is_frozen && let Err(error) = &answer {
        diagnosis.checks.push(doctor::silent_daemon(error));
    }
    let running = answer.ok().map(|host| host.sandbox);
    diagnosis.checks.extend(running.as_ref().map(|sandbox| doctor::daemon(sandbox, diagnosis.backend)));
    let (state, backend) = match (&running, diagnosis.backend) {
        (Some(sandbox), _) => (sandbox.state, sandbox.backend.as_deref()),
        (None, _) if config.fixed.sandbox == Switch::Off => (SandboxState::Off, None),
        (None, None) => (SandboxState::Unavailable, None),
        (None, backend) => (SandboxState::On, backend),
    };
    let verdict = match state {
        _ if is_frozen => "the daemon does not answer, so no run can start".into(),
        _ if !diagnosis.can_start => "a daemon cannot start on its state".into(),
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
    Ok((is_frozen || !diagnosis.can_start || diagnosis.backend.is_none() || state != SandboxState::On).into())
}
