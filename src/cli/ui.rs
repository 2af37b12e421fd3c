//! `pinfold ui`.

use super::{CommandResult, Failure, print, run};
use crate::{client::Client, model::ProbeRequest, ui::Server};

#[derive(clap::Args)]
pub struct Args {
    /// The port to listen on, at 127.0.0.1 [default: any free port]
    #[arg(long)]
    port: Option<u16>,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    // A daemon that is out of reach is better reported here than in the browser.
    client.health().await?;
    let user = run::user(client, None).await?;
    let mut caller_env = run::offered_environment(client);
    caller_env.0.retain(|name, _| name == "PATH" || name == "HOME");
    let probe = ProbeRequest { caller_env, user, ..ProbeRequest::default() };
    let port = args.port.unwrap_or(0);
    let server = Server::bind(port, client.clone(), probe).await.map_err(|error| {
        Failure::Usage(format!("cannot listen on 127.0.0.1:{port}: {error}; try another --port"))
    })?;
    print::line(server.url())?;
    print::say(
        "open this address in a browser; do not share it, because it contains your access token; Ctrl-C stops the console",
    );
    print::say(format!(
        "the page asks for this action key before it starts work, widens a grant or changes files: {}",
        server.action_key()
    ));
    match server.serve().await {}
}
