//! Connects a run to its proxy and its ports, in the manner that its backend needs.

use std::{
    io,
    net::{Ipv4Addr, TcpListener},
    os::{fd::OwnedFd, unix::net::UnixListener},
    rc::Rc,
    rc::Weak,
    sync::Arc,
};

use tokio::{sync::mpsc, task::spawn_local};

use super::{
    approvals::PendingApprovals,
    budget::RunBudget,
    clients::ProxyEndpoint,
    denials::DenialRecorder,
    git,
    logger::RunLogger,
    secrets::Secrets,
    trust::trust,
    {
        live_network::LiveNetwork,
        ports::{Loopback, RunPorts},
    },
};
use crate::{
    ipc::{direct::Direct, git::ADDRESS_VARIABLE, init::Isolation, launch::Launch},
    model::{Env, EventKind, NetworkRules, Plan},
    net::{Traffic, namespace::RunNetwork},
    proxy::RequestLog,
    proxy::{GitService, Names, Proxy, ProxyListener, Token, Vault},
    sandbox::{
        Resolved,
        backend::landlock::{Broker, Served},
    },
    sys::{hosts, quota},
};

/// What init sent when it was ready, or what the backend had prepared in its place.
pub struct InitSockets {
    pub fd: Option<OwnedFd>,
    pub network: Option<DivertedNetwork>,
    pub port: Option<u16>,
    pub init_pid: i32,
    pub served: Option<Arc<Served>>,
}

/// A run's own network, and the channel that has its lookups and connections for the proxy.
pub struct DivertedNetwork(RunNetwork, (mpsc::UnboundedSender<Direct>, mpsc::UnboundedReceiver<Direct>));

/// What the rest of the keeper knows of the run's network.
#[derive(Clone)]
pub struct Gateway {
    pub logger: Rc<RunLogger>,
    pub traffic: Traffic,
    pub approvals: Rc<PendingApprovals>,
    pub budget: Rc<RunBudget>,
    pub network: Rc<LiveNetwork>,
    requests: Rc<RequestLog>,
}

impl Gateway {
    pub fn new(launch: &Launch, logger: &Rc<RunLogger>) -> Self {
        let (log, secrets) = (logger.clone(), Secrets::of(&launch.values));
        let record = move |mut event| {
            if let EventKind::Request(request) = &mut event {
                request.path = RequestLog::shorten(&secrets.cut(std::mem::take(&mut request.path)));
            }
            log.event(&event);
        };
        Self {
            budget: RunBudget::new(launch, logger),
            network: LiveNetwork::new(logger, launch.revision.clone()),
            requests: RequestLog::new(record).into(),
            logger: logger.clone(),
            traffic: Traffic::default(),
            approvals: PendingApprovals::new(&launch.spec, logger),
        }
    }

    /// Starts the proxy, and puts a placeholder wherever a variable has a credential's value. With the sandbox off
    /// there is no proxy.
    pub fn open(
        &self,
        launch: &mut Launch,
        isolation: &Isolation,
        resolved: &Resolved,
        mut sockets: InitSockets,
    ) -> io::Result<Option<ProxyEndpoint>> {
        let rules = &launch.spec.rules.network;
        let (network, (direct, to_serve)) = match sockets.network.take() {
            Some(DivertedNetwork(network, channel)) => (Some(network), channel),
            None => (None, mpsc::unbounded_channel()),
        };
        self.warn_of_aliases(rules);
        spawn_local(record_exhaustion(self.logger.clone()));
        let init_pid = sockets.init_pid;
        let git = git::start(launch, resolved, &self.logger);
        let ports_on = |loopback| RunPorts::new(loopback, self.traffic.clone(), direct.clone());
        let Some((listener, port, broker)) = listen(isolation, &resolved.plan, sockets, direct.clone())?
        else {
            self.network.open(rules, ports_on(Loopback::Hosts), Weak::new())?;
            if resolved.git.system_config.is_some() {
                launch.values.env.set(ADDRESS_VARIABLE, serve_without_proxy(git)?);
            }
            return Ok(None);
        };
        // Without namespaces the proxy is on the host's loopback, where any process could connect.
        let token =
            if matches!(isolation, Isolation::Namespaces { .. }) { None } else { Some(Token::random()?) };
        let mut secrets = Secrets::of(&launch.values);
        if let Some(token) = &token {
            secrets.add("TOKEN", token.user_info());
        }

        let vault = Vault::new(&rules.credentials, &launch.values.credentials, resolved.login.clone())?;
        for text in launch.values.env.0.values_mut().chain(launch.values.files.0.values_mut()) {
            vault.conceal(text);
        }
        let (tls, ca_bundle) = trust(launch, &resolved.plan, &vault)?;
        let endpoint = ProxyEndpoint {
            port,
            user_info: token.as_ref().map(|token| token.user_info().into()),
            is_only_way: network.is_none() && broker.is_none(),
            placeholders: Env(vault
                .filled()
                .map(|entry| (entry.credential.env.clone(), entry.placeholder.clone()))
                .collect()),
            ca_bundle,
            authorities: tls
                .iter()
                .map(|tls| tls.certificate.to_vec())
                .chain(launch.authorities.clone())
                .collect(),
        };

        let (notices, to_record) = mpsc::unbounded_channel();
        let loopback =
            network.map(Loopback::Own).or(broker.map(Loopback::Brokered)).unwrap_or(Loopback::Hosts);
        let (run, rules) = (launch.spec.id.clone(), &launch.spec.rules.network);
        let proxy = Rc::new(Proxy {
            run: run.clone(),
            token,
            rules: Rc::new(rules.clone()).into(),
            upstream: launch.upstream.clone(),
            vault: Rc::new(vault).into(),
            tls,
            traffic: self.traffic.clone(),
            notices,
            git,
            names: Names::default(),
            own_servers: loopback.own_servers(),
            meter: self.budget.meter.clone(),
            requests: self.requests.clone(),
        });
        self.network.open(rules, ports_on(loopback), Rc::downgrade(&proxy))?;
        spawn_local(proxy.serve(listener, to_serve));
        let side_hosts = launch.spec.assignment.as_ref().map(|it| it.side_hosts.clone()).unwrap_or_default();
        let (logger, approvals) = (self.logger.clone(), self.approvals.clone());
        spawn_local(
            DenialRecorder { run, logger, approvals, init_pid, proxy_port: port, secrets, side_hosts }
                .record(to_record),
        );
        Ok(Some(endpoint))
    }

    /// Records each host when it is first reached, so that a run which is lost still shows it. Never returns.
    pub async fn record_hosts(self) {
        let mut known = 0;
        loop {
            self.traffic.grown().await;
            let hosts = self.traffic.hosts().split_off(known);
            known += hosts.len();
            if !hosts.is_empty() {
                self.logger.event(&EventKind::Traffic { hosts });
            }
        }
    }

    /// At the end of the run.
    pub fn close(&self) {
        self.approvals.withdraw();
        self.requests.close();
        let hosts = self.traffic.hosts();
        if !hosts.is_empty() {
            self.logger.event(&EventKind::Traffic { hosts });
        }
    }

    /// The keeper can stand in on loopback only for the ports that it knows.
    fn warn_of_aliases(&self, rules: &NetworkRules) {
        for name in rules.hosts.keys().filter(|name| hosts::is_loopback_name(name)) {
            let allowing = || rules.reachable().filter(|rule| rule.matches_host(name));
            if allowing().next().is_some() && allowing().all(|rule| rule.port().is_none()) {
                self.logger.event(&EventKind::warning(format!(
                    "/etc/hosts makes {name} a name for loopback, so a program that ignores $HTTP_PROXY reaches it only \
                     on a port that a rule names: --allow-host {name}:PORT"
                )));
            }
        }
    }

    pub fn divert(&self, namespace: OwnedFd) -> io::Result<DivertedNetwork> {
        let (network, (direct, to_serve)) = (RunNetwork::new(namespace)?, mpsc::unbounded_channel());
        if let Err(error) = network.divert(&direct) {
            self.logger.event(&EventKind::warning(format!(
                "programs that ignore $HTTP_PROXY will reach no host, since the run's network cannot be set up for \
                 them: {error}. That takes Linux 4.17 or later, with policy routing"
            )));
        }
        Ok(DivertedNetwork(network, (direct, to_serve)))
    }
}

/// Returns the URL at which the run's helpers reach `git`.
fn serve_without_proxy(git: GitService) -> io::Result<String> {
    let (listener, token) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, Token::random()?);
    let url = format!("http://{}@{}", token.user_info(), listener.local_addr()?);
    listener.set_nonblocking(true)?;
    spawn_local(git.serve(listener.try_into()?, token));
    Ok(url)
}

async fn record_exhaustion(logger: Rc<RunLogger>) {
    quota::exhausted().await;
    logger.event(&EventKind::warning(
        "the run has as many connections as its keeper's limit on open files allows, and more are refused; \
         start the daemon with a higher `ulimit -n`",
    ));
}

type Listening = (ProxyListener, u16, Option<Arc<Broker>>);

fn listen(
    isolation: &Isolation,
    plan: &Plan,
    sockets: InitSockets,
    direct: mpsc::UnboundedSender<Direct>,
) -> io::Result<Option<Listening>> {
    let missing =
        || io::Error::other("cannot start the proxy: the sandbox's init process did not send its socket");
    let tcp = |listener: TcpListener, broker| {
        let port = listener.local_addr()?.port();
        listener.set_nonblocking(true)?;
        Ok(Some((ProxyListener::Tcp(listener.try_into()?), port, broker)))
    };
    match isolation {
        Isolation::None => Ok(None),
        // Under Seatbelt it was bound before init started, since the profile names the port.
        Isolation::Namespaces { socat: None, .. } | Isolation::Seatbelt => {
            tcp(sockets.fd.ok_or_else(missing)?.into(), None)
        }
        Isolation::Namespaces { .. } => {
            let (listener, port) =
                sockets.fd.map(UnixListener::from).zip(sockets.port).ok_or_else(missing)?;
            listener.set_nonblocking(true)?;
            Ok(Some((ProxyListener::Relayed(listener.try_into()?), port, None)))
        }
        Isolation::Landlock { .. } => {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let broker = Broker::start(
                sockets.fd.ok_or_else(missing)?,
                sockets.served.ok_or_else(missing)?,
                plan.clone(),
                listener.local_addr()?,
                direct,
            )?;
            tcp(listener, Some(broker))
        }
    }
}
