//! What git starts inside a run: ssh's way through the proxy, and the answer to git's request for a password.

use std::{
    env,
    io::{self, Write},
};

use tokio::io::{AsyncWriteExt, copy, split};

use crate::{
    model::{HostPattern, Target, Upstream},
    net::upstream,
};

pub const CONNECT_ROLE: &str = "__connect";
pub const PASSWORD_ROLE: &str = "__password";

/// As ssh's `ProxyCommand`: joins stdin and stdout to a tunnel.
pub fn connect(host: &str, port: &str) -> io::Result<()> {
    let target = Target {
        host: host.parse().map_err(io::Error::other)?,
        port: port.parse().map_err(io::Error::other)?,
    };
    let proxy = Upstream::parse(&env::var("HTTP_PROXY").unwrap_or_default(), Vec::new());
    let proxy = proxy.map_err(|_| io::Error::other("HTTP_PROXY is not the one that the run was given"))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let carried = runtime.block_on(async {
        let (mut from, mut to) =
            split(upstream::tunnel(&proxy, upstream::connect(&proxy).await?, &target).await?);
        tokio::spawn(async move {
            // The server sees the end of the input, whether or not the copy failed.
            let _ = copy(&mut tokio::io::stdin(), &mut to).await;
            let _ = to.shutdown().await;
        });
        copy(&mut from, &mut tokio::io::stdout()).await.map(drop)
    });
    // The read of stdin may never return.
    runtime.shutdown_background();
    carried
}

/// As a credential helper: gives git the placeholder for the host that it asks about. `known` is a list of
/// `VARIABLE=HOST`, with commas between. See gitcredentials(7).
pub fn password(known: &str, action: &str) -> io::Result<()> {
    let asked = io::read_to_string(io::stdin())?;
    let field = |name: &str| asked.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    if action != "get" || field("protocol") != Some("https") {
        return Ok(());
    }
    let Some(target) = field("host").and_then(|host| host.parse::<Target>().ok()) else { return Ok(()) };
    for entry in known.split(',') {
        if let Some((variable, hosts)) = entry.split_once('=')
            && let Ok(hosts) = hosts.parse::<HostPattern>()
            && hosts.matches(&target.host, target.port)
            && let Ok(placeholder) = env::var(variable)
        {
            let username = field("username").unwrap_or("x-access-token");
            return writeln!(io::stdout(), "username={username}\npassword={placeholder}");
        }
    }
    Ok(())
}
