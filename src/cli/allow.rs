//! `pinfold allow` and `pinfold revoke`.

use std::{
    num::NonZeroU16,
    path::{Path, PathBuf},
};

use super::{
    CommandResult, Failure,
    print::{self, OutputFormat, words},
    run::{directory, widen},
};
use crate::{
    client::Client,
    model::{FileGrants, Grants, HostPattern, NetworkGrants, NetworkMode, PortMapping, Run, SavedHosts},
};

#[derive(clap::Args)]
pub struct Args {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    #[arg(required_unless_present = "list")]
    run: Option<String>,
    /// A host to allow, such as example.com, '*.example.com:443' or 127.0.0.1:5432
    #[arg(value_name = "HOST")]
    hosts: Vec<HostPattern>,
    /// Let the run read this path. A relative path starts at the workspace. This needs bwrap
    #[arg(long, value_name = "PATH")]
    read: Vec<String>,
    /// Let the run read and write this path
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,
    /// Show a port of the run on this host's loopback. A host port of 0 picks a free one
    #[arg(long, value_name = "[HOST_PORT:]PORT")]
    publish: Vec<PortMapping>,
    /// Show a port of this host's loopback in the run
    #[arg(long, value_name = "PORT")]
    forward: Vec<NonZeroU16>,
    /// Also allow the hosts to your later runs in the same workspace
    #[arg(long)]
    always: bool,
    /// List the hosts that are always allowed in a workspace [default: .]
    #[arg(long, value_name = "DIR", num_args = 0..=1, default_missing_value = ".", conflicts_with = "run")]
    list: Option<PathBuf>,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(clap::Args)]
#[command(
    override_usage = "pinfold revoke [OPTIONS] <RUN> <HOST>...\n       pinfold revoke [OPTIONS] --saved <HOST> [-C <DIR>]"
)]
pub struct RevokeArgs {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    #[arg(required_unless_present = "saved", requires = "hosts")]
    run: Option<String>,
    /// A host to revoke. If it was allowed always in the run's workspace, that ends too
    #[arg(value_name = "HOST")]
    hosts: Vec<HostPattern>,
    /// With no run: no longer allow this host always in the workspace
    #[arg(long, value_name = "HOST", conflicts_with = "run")]
    saved: Option<HostPattern>,
    /// The workspace, for --saved [default: .]
    #[arg(short = 'C', long, value_name = "DIR", requires = "saved")]
    workspace: Option<PathBuf>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let Args { run, hosts, read, write, publish, forward, always, list, format } = args;
    if let Some(workspace) = list {
        let saved = saved_around(client, &workspace).await?;
        format.report(&saved, |saved| saved.hosts.iter().map(ToString::to_string).collect())?;
        return Ok(0);
    }
    let grants = Grants {
        network: NetworkGrants { allow: hosts, deny: Vec::new(), forward, publish },
        files: FileGrants { read, write },
        always,
    };
    let run = client.grant(&run.unwrap_or_default(), &grants).await?;
    format.report(&run, |run| {
        let asked = run
            .ports
            .iter()
            .filter(|it| grants.network.publish.iter().any(|asked| asked.port.get() == it.port));
        asked.map(words::port).collect()
    })?;
    Ok(0)
}

pub async fn revoke(client: &Client, args: RevokeArgs) -> CommandResult {
    let Some(host) = args.saved else {
        let grants = Grants {
            network: NetworkGrants { deny: args.hosts, ..NetworkGrants::default() },
            ..Grants::default()
        };
        let before = client.get(&args.run.unwrap_or_default()).await?;
        args.format.report(&client.grant(before.id.as_str(), &grants).await?, |_| Vec::new())?;
        for host in grants.network.deny.iter().filter(|host| !may_have_had(&before, host)) {
            print::say(format!(
                "{host} is denied now, but no rule of the run's named it; check the spelling"
            ));
        }
        return Ok(0);
    };
    let before = saved_around(client, &args.workspace.unwrap_or(".".into())).await?;
    let workspace = &before.workspace;
    let left = client.forget_host(workspace, &host).await?;
    if left == before {
        return Err(Failure::Usage(format!(
            "{host} is not saved for {workspace:?}; `pinfold allow --list` shows what is"
        )));
    }
    args.format.report(&left, |_| Vec::new())?;
    Ok(0)
}

fn may_have_had(run: &Run, host: &HostPattern) -> bool {
    let Some(network) = run.policy.as_ref().map(|policy| &policy.network) else { return true };
    let granted = run.grants.iter().filter_map(|change| change.strip_prefix("allow ")?.parse().ok());
    let reached = run.hosts.iter().filter_map(|it| it.target.parse().ok());
    let mut named = network.allow.iter().chain(&network.ask).cloned().chain(granted).chain(reached);
    network.mode == Some(NetworkMode::Open)
        || named.any(|other: HostPattern| other.covers(host) || host.covers(&other))
}

/// The hosts of the workspace `named`. If it has none, those of its repository's top, where an agent would work.
async fn saved_around(client: &Client, named: &Path) -> Result<SavedHosts, Failure> {
    // A path on a gateway's host is not this machine's to check.
    if client.is_remote() {
        return Ok(client.saved_hosts(named).await?);
    }
    let here = directory(named, "as the workspace")?;
    let own = client.saved_hosts(&here).await?;
    match widen::repository_top(&here) {
        Some(top) if own.hosts.is_empty() && top != here => Ok(client.saved_hosts(top).await?),
        _ => Ok(own),
    }
}
