//! `config.toml` and the flags of `serve`, which have the same names and win over it.

mod callers;
mod network;
mod policies;
mod secrets;
mod settings;
mod telemetry;
mod tenants;

use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
    num::{NonZeroU32, NonZeroUsize},
    path::{self, Path, PathBuf},
};

use clap::ValueEnum;
use serde::Deserialize;

use self::network::UpstreamConfig;
pub use self::{
    callers::CallerSettings,
    policies::PolicyDir,
    secrets::{Secret, SecretConfig},
    settings::Settings,
    telemetry::TelemetrySettings,
    tenants::{TenantConfig, TenantSettings},
};
use crate::{
    adapter::{AdapterConfig, AgentConfig, Catalogue},
    model::{Dollars, Env, Limit, LogLevel, Mode, PolicyRef, Size, Span},
    policy::prices::{self, Prices},
    policy::{self, LayerError, Library, parse},
    sys::{
        disk, host,
        layout::{Layout, NoHome},
        user,
    },
};

/// The target of log lines that are written whatever `log_level` is.
pub const LOG_ALWAYS: &str = "always";

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum BackendChoice {
    Auto,
    Bwrap,
    Landlock,
    Seatbelt,
}

impl std::fmt::Display for BackendChoice {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Bridge {
    Builtin,
    Socat,
}

// What the file or the flags say, with nothing filled in. clap would take a doc comment here for `serve`'s description.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Serve every user of the host, and run each agent as the user who asked for it. This needs root
    #[arg(long)]
    pub system: bool,
    /// Whether the daemon confines runs [default: on]
    #[arg(long)]
    pub sandbox: Option<Switch>,
    /// The sandbox backend that confines runs [default: auto]
    #[arg(long)]
    pub backend: Option<BackendChoice>,
    /// How a run's connections get from the sandbox to the run's proxy [default: builtin]
    #[arg(long)]
    pub bridge: Option<Bridge>,
    /// The bwrap program to use [default: the first bwrap on PATH]
    #[arg(long, value_name = "PATH")]
    pub bwrap: Option<PathBuf>,
    #[arg(skip)]
    pub socket: Option<PathBuf>,
    /// The group whose members may use the socket of a --system daemon [default: pinfold]
    #[arg(long, value_name = "GROUP")]
    pub socket_group: Option<String>,
    /// The config file. The daemon reads named policies from the policies/ directory beside this file
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub config: Option<PathBuf>,
    /// The directory where the daemon keeps each run's spec, log and private home
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// How many runs may run at once. Further runs wait in a queue [default: 64]
    #[arg(long, value_name = "N")]
    pub max_runs: Option<NonZeroUsize>,
    /// How much the daemon logs [default: info]
    #[arg(long, value_name = "LEVEL")]
    pub log_level: Option<LogLevel>,
    /// A cgroup v2 directory that is delegated to pinfold. The daemon puts runs there to enforce their limits
    #[arg(long, value_name = "DIR")]
    pub cgroup: Option<PathBuf>,
    /// Also serve /healthz, and nothing else, on this TCP address
    #[arg(long, value_name = "IP:PORT")]
    pub health_address: Option<SocketAddr>,
    /// Keep the host from sleeping while runs are live
    #[arg(long)]
    pub keep_awake: bool,
    /// Set by the command line on a daemon that it starts
    #[arg(long, hide = true)]
    #[serde(skip)]
    pub on_demand: bool,

    #[arg(skip)]
    landlock_abi: Option<u32>,
    #[arg(skip)]
    idle_exit: Option<Span>,
    #[arg(skip)]
    max_queued: Option<NonZeroUsize>,
    #[arg(skip)]
    max_rate: Option<NonZeroU32>,
    #[arg(skip)]
    default_user: Option<String>,
    #[arg(skip)]
    retention_age: Option<Limit<Span>>,
    #[arg(skip)]
    retention_size: Option<Limit<Size>>,
    #[arg(skip)]
    min_retention: Option<Span>,
    #[arg(skip)]
    daily_tokens: Option<Limit<u64>>,
    #[arg(skip)]
    daily_cost: Option<Limit<Dollars>>,
    #[arg(skip)]
    prices: Prices,
    #[arg(skip)]
    user_quota: Option<Limit<Size>>,
    #[arg(skip)]
    min_free_space: Option<Size>,
    #[arg(skip)]
    callers: BTreeMap<String, CallerSettings>,
    #[arg(skip)]
    tenants: BTreeMap<String, TenantConfig>,
    #[arg(skip)]
    adapters: BTreeMap<String, AdapterConfig>,
    #[arg(skip)]
    agents: BTreeMap<String, AgentConfig>,
    #[arg(skip)]
    secrets: BTreeMap<String, SecretConfig>,
    #[arg(skip)]
    upstream_proxy: Option<UpstreamConfig>,
    #[arg(skip)]
    ca_files: Vec<PathBuf>,
    #[arg(skip)]
    otlp_endpoint: Option<String>,
    #[arg(skip)]
    otlp_headers: Env,
    #[arg(skip)]
    capture_content: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    NoHome(#[from] NoHome),
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Parse(#[from] parse::ParseError),
    #[error("{}: {problem}", path.display())]
    Invalid { path: PathBuf, problem: String },
    /// Of settings that may each be a flag or in the file.
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Policy(#[from] LayerError),
}

/// What only a restart can change.
#[derive(Clone, Debug, PartialEq)]
pub struct Fixed {
    pub system: bool,
    pub sandbox: Switch,
    pub backend: BackendChoice,
    pub bridge: Bridge,
    /// The newest Landlock ABI to use, so that a fleet can behave as its oldest kernel does.
    pub landlock_abi: Option<u32>,
    pub bwrap: Option<PathBuf>,
    pub socket: PathBuf,
    pub socket_group: Option<String>,
    pub state_dir: PathBuf,
    pub cgroup: Option<PathBuf>,
    pub health_address: Option<SocketAddr>,
}

pub struct Config {
    pub file: PathBuf,
    /// The layout that the defaults came from.
    pub layout: Layout,
    pub fixed: Fixed,
    pub log_level: LogLevel,
    pub idle_exit: Span,
    pub settings: Settings,
    /// About users and groups that the config names and the host does not have.
    pub warnings: Vec<String>,
}

impl Config {
    pub fn load(flags: &Options) -> Result<Self, ConfigError> {
        let layout_for = |system| {
            if system { Ok(Layout::system()) } else { Layout::private().map_or_else(Layout::per_user, Ok) }
        };
        let given = |path: &Option<PathBuf>| path.as_ref().and_then(|path| path::absolute(path).ok());
        let file = match given(&flags.config) {
            Some(file) => file,
            None => layout_for(flags.system)?.config_file(),
        };
        let written: Options = match disk::read_limited(&file, parse::MAX_FILE) {
            Ok(bytes) => parse::toml(&file.to_string_lossy(), &bytes)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound && flags.config.is_none() => {
                Options::default()
            }
            Err(cause) => return Err(ConfigError::Unreadable { path: file, cause }),
        };
        // A relative path in the file starts at the file.
        let path = |flag, key: &Option<PathBuf>| {
            given(flag).or(key.as_ref().map(|path| file.with_file_name("").join(path)))
        };
        let system = flags.system || written.system;
        let layout = layout_for(system)?;
        let fixed = Fixed {
            system,
            sandbox: flags.sandbox.or(written.sandbox).unwrap_or(Switch::On),
            backend: flags.backend.or(written.backend).unwrap_or(BackendChoice::Auto),
            bridge: flags.bridge.or(written.bridge).unwrap_or(Bridge::Builtin),
            landlock_abi: written.landlock_abi,
            bwrap: path(&flags.bwrap, &written.bwrap),
            socket: path(&flags.socket, &written.socket).unwrap_or(layout.socket.clone()),
            socket_group: flags.socket_group.clone().or(written.socket_group),
            state_dir: path(&flags.state_dir, &written.state_dir).unwrap_or(layout.state_dir.clone()),
            cgroup: flags.cgroup.clone().or(written.cgroup),
            health_address: flags.health_address.or(written.health_address),
        };
        let directory = file.with_file_name("");
        let invalid = |problem| ConfigError::Invalid { path: file.clone(), problem };
        let secret = |(name, written): (String, _)| match Secret::new(&name, written, &directory, system) {
            Ok(secret) => Ok((name, secret)),
            Err(problem) => Err(invalid(format!("[secrets.{name}] {problem}"))),
        };
        for (model, price) in &written.prices {
            if let Some(problem) = prices::problem_of(price) {
                return Err(invalid(format!("[prices.{model:?}] {problem}")));
            }
        }
        let mut secrets: BTreeMap<_, _> =
            written.secrets.into_iter().map(secret).collect::<Result<_, _>>()?;
        for (tenant, table) in &written.tenants {
            table.check(tenant).map_err(|problem| invalid(format!("[tenants.{tenant}] {problem}")))?;
            for (name, own) in &table.secrets {
                let own = Secret::of_tenant(tenant, name, own.clone(), &directory)
                    .map_err(|problem| invalid(format!("[tenants.{tenant}.secrets.{name}] {problem}")))?;
                secrets.insert(format!("{tenant}/{name}"), own);
            }
        }
        let mut callers = written.callers;
        if written.daily_tokens.is_some() || written.daily_cost.is_some() {
            let default = callers.entry("default".into()).or_default();
            default.daily_tokens = default.daily_tokens.or(written.daily_tokens);
            default.daily_cost = default.daily_cost.or(written.daily_cost);
        }
        let settings = Settings {
            catalogue: Catalogue::new(&written.adapters, written.agents)
                .map_err(|error| invalid(error.to_string()))?,
            secrets,
            tenants: written.tenants,
            telemetry: written
                .otlp_endpoint
                .map(|url| TelemetrySettings::new(&url, &written.otlp_headers, written.capture_content))
                .transpose()
                .map_err(invalid)?,
            upstream: written.upstream_proxy.map(|written| written.0),
            authorities: network::authorities(&written.ca_files, &directory).map_err(invalid)?,
            max_runs: flags.max_runs.or(written.max_runs).map_or(64, NonZeroUsize::get),
            max_queued: written.max_queued.map_or(1000, NonZeroUsize::get),
            max_rate: written.max_rate.map_or(200, NonZeroU32::get),
            default_user: written.default_user,
            callers,
            prices: written.prices,
            min_retention: written.min_retention,
            departed: Vec::new(),
            retention_age: written
                .retention_age
                .map_or(Some(Span::from_secs(30 * 24 * 3600)), |limit| limit.0),
            retention_size: written.retention_size.map_or(Some(Size(10 << 30)), |limit| limit.0),
            user_quota: written.user_quota.and_then(|limit| limit.0),
            min_free_space: written.min_free_space,
            keep_awake: flags.keep_awake || written.keep_awake,
        };
        // Nothing rotates the log file of a daemon that the command line starts.
        let usual_level = if flags.on_demand { LogLevel::Warn } else { LogLevel::Info };
        let log_level = flags.log_level.or(written.log_level).unwrap_or(usual_level);
        let mut config = Self {
            file,
            layout,
            fixed,
            log_level,
            idle_exit: written.idle_exit.unwrap_or(Span::from_secs(600)),
            settings,
            warnings: Vec::new(),
        };
        config.validate()?;
        config.look_up_users()?;
        Ok(config)
    }

    pub fn log_warnings(&self) {
        for warning in &self.warnings {
            tracing::warn!(target: LOG_ALWAYS, "{}: {warning}", self.file.display());
        }
    }

    pub fn policies(&self) -> PolicyDir {
        PolicyDir(self.file.with_file_name("policies"))
    }

    fn validate(&self) -> Result<(), ConfigError> {
        let conflict = |problem| Err(ConfigError::Conflict(problem));
        if self.fixed.socket_group.is_some() && !self.fixed.system {
            return conflict("socket_group needs --system, since any other daemon would run its callers' commands as its owner".into());
        }
        if self.fixed.bridge == Bridge::Socat && host::HAS_SEATBELT {
            return conflict("the socat bridge needs bwrap, which macOS does not have".into());
        }
        if self.fixed.bridge == Bridge::Socat
            && ![BackendChoice::Auto, BackendChoice::Bwrap].contains(&self.fixed.backend)
        {
            return conflict(format!(
                "the socat bridge needs bwrap, and the backend is {}",
                self.fixed.backend
            ));
        }
        let of_callers = self.settings.callers.values().flat_map(|caller| caller.policies.iter().flatten());
        let of_agents = self.settings.catalogue.agents.values().flat_map(|agent| &agent.policies);
        let of_tenants = self.settings.tenants.values().flat_map(|tenant| tenant.policies.iter().flatten());
        for name in of_callers.chain(of_agents).chain(of_tenants) {
            self.check_policy(name)?;
        }
        Ok(())
    }

    /// A user who has been deleted must not stop the daemon for everyone else. A name that nobody has grants nothing.
    fn look_up_users(&mut self) -> Result<(), ConfigError> {
        let Self { file, fixed, settings, warnings, .. } = self;
        let invalid = |problem| Err(ConfigError::Invalid { path: file.clone(), problem });
        let find = |name: &str| user::find(name).ok().flatten();
        let mut by_uid = Vec::new();
        for (name, table) in &settings.callers {
            if name == "default" {
                continue;
            }
            match find(name) {
                Some(user) if user.name != *name => {
                    return invalid(format!("[callers.{name}] must use the name, {}", user.name));
                }
                Some(user) => by_uid.push((user.uid.to_string(), table.clone())),
                None if name.parse::<u32>().is_ok() => {}
                None => {
                    warnings.push(format!(
                        "[callers.{name}] names no user of this host; it grants nothing, and its limits hold for callers who have no name"
                    ));
                    settings.departed.push(name.clone());
                }
            }
        }
        for (name, secret) in &settings.secrets {
            for caller in &secret.callers {
                if caller != "*" && caller.parse::<u32>().is_err() && find(caller).is_none() {
                    warnings.push(format!(
                        "[secrets.{name}] has the caller {caller:?}, who is no user of this host"
                    ));
                }
            }
        }
        let targets = settings.callers.values().flat_map(|caller| caller.run_as.iter().flatten());
        let mut targets: Vec<_> = targets.map(|name| ("run_as", name)).collect();
        for (name, tenant) in &settings.tenants {
            targets.extend(tenant.run_as.iter().flatten().map(|user| ("run_as", user)));
            targets.extend(tenant.user.iter().filter(|_| fixed.system).map(|user| ("a tenant's user", user)));
            if tenant.callers.is_none()
                && settings.tenants.get("default").is_none_or(|it| it.callers.is_none())
            {
                warnings.push(format!("[tenants.{name}] has no `callers`, so nobody may name that tenant"));
            }
            if !fixed.system && tenant.user.is_some() {
                warnings.push(format!(
                    "[tenants.{name}] has a `user`, and only `serve --system` runs as another user"
                ));
            }
            if name == "default" && tenant.has_fixed_root() {
                warnings.push(
                    "[tenants.default] gives every tenant the same root, so they can read each other's workspaces; put {tenant} in it".into(),
                );
            }
        }
        for (key, name) in
            targets.into_iter().chain(settings.default_user.iter().map(|name| ("default_user", name)))
        {
            match find(name) {
                None => warnings.push(format!(
                    "{key} names {name:?}, who is no user of this host; runs as that user are refused"
                )),
                Some(user) if user.uid == 0 => {
                    return invalid(format!(
                        "{key} names {name:?}, but agents cannot run as root; name another user"
                    ));
                }
                Some(_) => {}
            }
        }
        if let Some(group) = &fixed.socket_group
            && !matches!(user::find_group(group), Ok(Some(_)))
        {
            warnings.push(format!("socket_group names {group:?}, which is no group of this host"));
        }
        // The processes of a user who is deleted later call by number, and keep their table.
        settings.callers.extend(by_uid);
        Ok(())
    }

    /// Loads every installed policy, as a run that named it would. Returns their names.
    pub fn check_policies(&self) -> Result<Vec<String>, ConfigError> {
        let names = self.policies().names();
        for name in &names {
            self.check_policy(name)?;
        }
        Ok(names)
    }

    fn check_policy(&self, name: &str) -> Result<(), ConfigError> {
        let layers =
            policy::layers(&self.policies(), Mode::default(), None, &[PolicyRef::Name(name.into())], None)?;
        policy::merge(&layers)?;
        Ok(())
    }
}

/// The socket that the config in `layout` names, so that the command line finds a daemon which has moved it.
pub fn socket_of(layout: &Layout) -> PathBuf {
    #[derive(Deserialize)]
    struct JustTheSocket {
        socket: PathBuf,
    }
    let written = disk::read_limited(&layout.config_file(), parse::MAX_FILE).ok();
    let moved = written.and_then(|bytes| parse::toml::<JustTheSocket>("", &bytes).ok());
    moved.map_or(layout.socket.clone(), |moved| layout.config_dir.join(Path::new(&moved.socket)))
}
