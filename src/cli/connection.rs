//! The flags that say which daemon a command talks to, and for whom.

use std::{env, path::PathBuf};

use super::failure::Failure;
use crate::{
    client::Client,
    model::check_tenant_name,
    sys::layout::{Layout, NoHome},
};

#[derive(clap::Args)]
pub struct Connection {
    /// Use the daemon at this socket. For `serve`, listen on this socket
    #[arg(
        long,
        global = true,
        env = "PINFOLD_SOCKET",
        value_name = "PATH",
        display_order = 900,
        hide_env_values = true
    )]
    socket: Option<String>,
    /// Use the gateway at this URL, with the token in PINFOLD_TOKEN. PINFOLD_CA_FILE can name its certificate authority
    #[arg(
        long,
        global = true,
        env = "PINFOLD_ADDRESS",
        value_name = "URL",
        display_order = 901,
        hide_env_values = true
    )]
    address: Option<String>,
    /// Act for this tenant, and see only what is its own
    #[arg(
        long,
        global = true,
        env = "PINFOLD_TENANT",
        value_name = "NAME",
        display_order = 902,
        hide_env_values = true
    )]
    tenant: Option<String>,
}

impl Connection {
    pub fn socket(&self) -> Option<PathBuf> {
        self.socket.as_ref().filter(|socket| !socket.is_empty()).map(PathBuf::from)
    }

    pub fn client(&self) -> Result<Client, Failure> {
        let client = match (self.address.as_ref().filter(|address| !address.is_empty()), self.socket()) {
            (Some(_), Some(_)) => {
                return Err(Failure::Usage(
                    "both a socket and a gateway are named; leave out --socket and PINFOLD_SOCKET, or --address and PINFOLD_ADDRESS".into(),
                ));
            }
            (Some(address), None) => {
                let ca_file =
                    env::var_os("PINFOLD_CA_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
                Client::remote(address, &env::var("PINFOLD_TOKEN").unwrap_or_default(), ca_file.as_deref())
                    .map_err(|error| Failure::Usage(error.to_string()))?
            }
            (None, Some(socket)) => Client::new(socket),
            (None, None) => find_daemon()?,
        };
        // An empty name is refused, since a script whose variable is unset must not see every tenant.
        let Some(tenant) = &self.tenant else { return Ok(client) };
        check_tenant_name(tenant).map_err(|rule| Failure::Usage(rule.into()))?;
        Ok(client.for_tenant(tenant))
    }
}

fn find_daemon() -> Result<Client, NoHome> {
    let own = |layout| Client::new(crate::config::socket_of(&layout)).starting_daemon(true);
    if let Some(layout) = Layout::private() {
        return Ok(own(layout));
    }
    let system = crate::config::socket_of(&Layout::system());
    // A socket that is there but closed to this user is an error, and no reason to go around the admin.
    if system.try_exists().unwrap_or(true) { Ok(Client::new(system)) } else { Layout::per_user().map(own) }
}
