//! `pinfold gateway`.

use std::{env, net::SocketAddr, num::NonZeroU32, path::PathBuf};

use super::{CommandResult, Failure, gateway_token, print};
use crate::{
    gateway::{
        self, Awaited, Backend, Cluster, Endpoint, LaunchId, LaunchSettings, Nomad, Resources, Server,
        TenantLimits, TenantName, TokenStore,
    },
    model::{Size, Span},
    sys::layout::Layout,
};

const EXAMPLES: &str = "\
Examples:
  pinfold gateway token create acme                                  Make a token for the tenant acme
  pinfold gateway --listen 0.0.0.0:7443 --cert cert.pem --key key.pem    Serve this host's daemon";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The address to listen on. Without --cert, it must be a loopback address
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7443")]
    listen: SocketAddr,
    /// The gateway's certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// How many requests each tenant may send in a second. A burst may be ten times as large
    #[arg(long, value_name = "N", default_value = "200")]
    max_rate: NonZeroU32,
    /// How many requests and streams each tenant may have open
    #[arg(long, value_name = "N", default_value = "512")]
    max_open: NonZeroU32,
    /// Close a connection that sends no request for this long
    #[arg(long, value_name = "DUR", default_value = "30s")]
    idle_timeout: Span,
    /// The directory that holds the digests of the tokens
    #[arg(long, global = true, value_name = "DIR", default_value = "/var/lib/pinfold-gateway")]
    tokens: PathBuf,
    /// Serve the cluster of this Nomad agent, and keep the tokens in Nomad. The ACL token is read from $NOMAD_TOKEN
    #[arg(long, global = true, value_name = "ADDRESS")]
    nomad: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(subcommand)]
    command: Option<GatewayCommand>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
struct ClusterArgs {
    /// The authority that signs the nodes' certificates, as PEM
    #[arg(long, value_name = "FILE", requires = "nomad")]
    node_ca: Option<PathBuf>,
    /// The client certificate to show to the nodes, as PEM
    #[arg(long, value_name = "FILE", requires = "nomad")]
    node_cert: Option<PathBuf>,
    /// That certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "nomad")]
    node_key: Option<PathBuf>,
    /// The port of the gateway on each node
    #[arg(long, value_name = "PORT", default_value = "7443")]
    node_port: u16,
    /// The memory to reserve for a run whose request sets no limit
    #[arg(long, value_name = "SIZE", default_value = "2GiB")]
    run_memory: Size,
    /// The CPUs to reserve for a run whose request sets no limit
    #[arg(long, value_name = "N", default_value = "1", value_parser = cpus)]
    run_cpu: f64,
    /// How long a launch waits for a node with room
    #[arg(long, value_name = "DUR", default_value = "30s")]
    placement_timeout: Span,
    /// How long the cluster remembers an idempotency key
    #[arg(long, value_name = "DUR", default_value = "7d")]
    key_lifetime: Span,
}

fn cpus(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|cpus| (0.001..=4096.0).contains(cpus)).ok_or("give a number from 0.001 to 4096")
}

impl ClusterArgs {
    fn start(self, nomad: Nomad) -> Result<Cluster, Failure> {
        let (Some(authority), Some(cert), Some(key)) = (self.node_ca, self.node_cert, self.node_key) else {
            return Err(Failure::Usage("--nomad needs --node-ca, --node-cert and --node-key".into()));
        };
        let settings = LaunchSettings {
            resources: Resources { memory: self.run_memory, cpu: self.run_cpu },
            patience: self.placement_timeout.duration(),
            key_lifetime: self.key_lifetime.duration(),
        };
        Ok(Cluster::start(nomad, gateway::node_connector(&authority, &cert, &key)?, self.node_port, settings))
    }
}

#[derive(clap::Subcommand)]
enum GatewayCommand {
    /// Make, list and revoke the tokens of tenants
    #[command(subcommand)]
    Token(gateway_token::TokenCommand),
    /// Hold a run's room on a node until the run ends. Nomad starts this command
    Reserve {
        /// The tenant whose run it is
        #[arg(value_name = "TENANT")]
        owner: TenantName,
        /// The value of the run's label `pinfold.launch`
        launch: LaunchId,
        /// What the room is for
        awaited: Awaited,
    },
}

pub fn main(socket: Option<PathBuf>, mut args: Args) -> CommandResult {
    let socket =
        socket.unwrap_or_else(|| crate::config::socket_of(&Layout::private().unwrap_or_else(Layout::system)));
    let acl_token = env::var("NOMAD_TOKEN").ok();
    let nomad = args.nomad.as_ref().map(|address| Nomad::new(address, acl_token.as_deref())).transpose()?;
    let tokens = nomad.map_or(TokenStore::Directory(args.tokens.clone()), TokenStore::Nomad);
    let one_thread = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match args.command.take() {
        Some(GatewayCommand::Token(command)) => one_thread()?.block_on(gateway_token::main(&tokens, command)),
        Some(GatewayCommand::Reserve { owner, launch, awaited }) => {
            one_thread()?.block_on(gateway::hold(Endpoint::Socket(socket), owner, launch, awaited))?;
            Ok(0)
        }
        None => tokio::runtime::Runtime::new()?.block_on(serve(socket, tokens, args)),
    }
}

async fn serve(socket: PathBuf, tokens: TokenStore, args: Args) -> CommandResult {
    if nix::unistd::getuid().is_root() || nix::unistd::geteuid().is_root() {
        return Err(Failure::Usage(
            "the gateway cannot run as root: start pinfold-gateway.service, or run it as another user".into(),
        ));
    }
    if let Err(cause) = tokens.ids().await {
        return Err(Failure::Usage(format!(
            "cannot read the tokens in {tokens}: {cause}; make one with `pinfold gateway token create`, and let this user read it"
        )));
    }
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let backend = match &tokens {
        TokenStore::Nomad(nomad) => Backend::Cluster(args.cluster.start(nomad.clone())?),
        TokenStore::Directory(_) => Backend::Daemon(Endpoint::Socket(socket)),
    };
    let server = Server {
        tls: args.cert.zip(args.key).map(|(cert, key)| gateway::acceptor(&cert, &key)).transpose()?,
        tokens,
        limits: TenantLimits::new(args.max_rate, args.max_open),
        idle_time: args.idle_timeout.duration(),
        backend,
    };
    let listener = server.listen(args.listen).await?;
    let scheme = if server.tls.is_some() { "https" } else { "http" };
    print::say(format!("the gateway listens on {scheme}://{}", listener.local_addr()?));
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
    match server.serve(listener).await? {}
}
