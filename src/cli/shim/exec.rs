//! One run of a shim: from the CLI's arguments to a passthrough run.

use std::ffi::OsString;

use super::{grants, own_sandbox};
use crate::{
    cli::{
        CommandResult, Failure,
        run::{self, Flags, passthrough, widen},
    },
    client::Client,
    model::{Policy, PolicyRef, RunRequest},
};

pub async fn main(client: &Client, adapter: String, flags: Flags, args: Vec<OsString>) -> CommandResult {
    let mut args: Vec<_> = args.into_iter().map(run::text).collect::<Result<_, _>>()?;
    let cli = client.command_line(&adapter).await?;
    // Whoever starts a shim may well have turned the CLI's own approvals off.
    if !cli.confined {
        return Err(Failure::Usage(format!(
            "cannot confine {adapter}, because the daemon's sandbox is off; turn it on, or run the real {adapter}"
        )));
    }
    let names_cwd = flags.names_cwd();
    let mut request = RunRequest { adapter: Some(adapter), ..flags.request(client).await? };
    if cli.flags.asks_about_the_cli(&args) {
        return passthrough::run(
            client,
            RunRequest { args, checkpoint: None, checkpoint_by_default: false, ..request },
        )
        .await;
    }
    grants::enter_directory(&mut request, &mut args, &cli.flags)?;
    passthrough::remark(widen::find_repository(client, &mut request, names_cwd).await);
    let mut layer = Policy::default();
    passthrough::remark(own_sandbox::make_room(&cli, &mut request, &mut args, &mut layer)?);
    let (files, placeholders) = grants::for_arguments(&request, &args, &cli.flags)?;
    // It comes first, so that the user's own policies can override it.
    let policy = Policy { files, ..layer }.into();
    request.policies.insert(0, PolicyRef::Inline { name: run::SHIMS_POLICY.into(), policy });
    let exit = passthrough::attend(client, RunRequest { args, ..request }).await;
    drop(placeholders);
    Ok(passthrough::exit_as(exit?))
}
