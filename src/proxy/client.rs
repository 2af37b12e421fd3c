//! What the proxy knows of its run and of one client, and how it records a refusal or asks an approver.

use std::rc::Rc;

use hyper::StatusCode;
use tokio::sync::{mpsc, oneshot};

use super::{
    Asker, GitService, Names, Notice, Question, Subject, Tls, Token, Vault,
    http::{ProxyReply, sentence},
    meter::Meter,
    requests::RequestLog,
};
use crate::{
    model::{DenialKind, NetworkRules, RunId, Target, Upstream, clip},
    net::{
        Traffic,
        dial::{DialError, Dialer, OwnServers},
        splice::Socket,
    },
    policy::network::{self, Refusal},
    sys::quota::Share,
    {net::dial::Dialled, policy::live},
};
use std::cell::RefCell;

pub struct Proxy {
    pub token: Option<Token>,
    pub run: RunId,
    /// This and the vault are replaced whole when they change.
    pub rules: RefCell<Rc<NetworkRules>>,
    pub upstream: Option<Upstream>,
    pub vault: RefCell<Rc<Vault>>,
    /// For a run that has credentials or metered hosts.
    pub tls: Option<Tls>,
    pub traffic: Traffic,
    pub notices: mpsc::UnboundedSender<Notice>,
    pub git: GitService,
    pub names: Names,
    pub own_servers: Rc<OwnServers>,
    pub meter: Rc<Meter>,
    pub requests: Rc<RequestLog>,
}

impl Proxy {
    pub fn rules(&self) -> Rc<NetworkRules> {
        self.rules.borrow().clone()
    }

    pub fn vault(&self) -> Rc<Vault> {
        self.vault.borrow().clone()
    }

    pub fn dialer(&self) -> Dialer<'_> {
        let Self { upstream, traffic, own_servers, .. } = self;
        Dialer { rules: self.rules(), upstream: upstream.as_ref(), traffic, own_servers: &**own_servers }
    }

    pub async fn dial(&self, target: &Target, plain_http: bool) -> Result<Dialled<'_>, DialError> {
        let dialer = self.dialer();
        let dialled = dialer.dial(target, plain_http).await;
        if !Rc::ptr_eq(&dialer.rules, &self.rules()) {
            self.close_revoked();
        }
        dialled
    }

    /// Closes the connections that the rules no longer allow.
    pub fn close_revoked(&self) {
        let rules = self.rules();
        self.traffic.close_unless(|target, address| live::may_stay_open(&rules, target, address));
    }

    /// Each client has a reference to the proxy, and so have its two loops.
    pub fn connections(self: &Rc<Self>) -> usize {
        Rc::strong_count(self).saturating_sub(2)
    }

    /// Returns once the refusal is on record.
    pub async fn block(&self, subject: Subject, refusal: Refusal) -> Refusal {
        let (hold, released) = oneshot::channel();
        let _ = self.notices.send(Notice::Blocked(subject, refusal.clone(), hold));
        let _ = released.await;
        refusal
    }

    pub fn warn(&self, message: String) {
        let _ = self.notices.send(Notice::Warning(message));
    }
}

/// One client connection, or the tunnel that it became.
pub struct ProxyClient {
    pub proxy: Rc<Proxy>,
    /// Unless a relay is in between.
    pub socket: Option<Socket>,
    pub asker: Asker,
    /// Whether the connection is known to be the run's, and so needs no token.
    pub vouched: bool,
    /// False for a connection that is one too many, and is only going to be told so.
    pub admitted: bool,
    pub _share: Share,
}

impl ProxyClient {
    /// Checks `target` by its name, and asks about it if a rule says to.
    pub async fn admit(&self, target: &Target) -> Result<(), Box<ProxyReply>> {
        let rules = &self.proxy.rules();
        if self.proxy.dialer().is_runs_own(target) {
            return Ok(());
        }
        if let Err(refusal) = network::check_target(rules, target) {
            return Err(self.not_reached(target, DialError::Refused(refusal)).await.into());
        }
        let Some(rule) = network::must_ask(rules, target) else { return Ok(()) };
        let subject = self.subject(DenialKind::Network, target, target.to_string());
        self.ask(subject, rule).await.map_err(|refusal| self.blocked(target, &refusal).into())
    }

    pub async fn not_reached(&self, target: &Target, error: DialError) -> ProxyReply {
        match error {
            DialError::Refused(refusal) => self.blocked(
                target,
                &self.block(self.subject(DenialKind::Network, target, target.to_string()), refusal).await,
            ),
            DialError::Failed(error) => {
                let cause = format!("{target} is allowed, but cannot be reached: {error}");
                self.proxy.warn(cause.clone());
                sentence(StatusCode::BAD_GATEWAY, cause)
            }
        }
    }

    pub async fn misnamed(&self, target: &Target, name: &str) -> Refusal {
        let name = clip(name, 300);
        let rule = format!("a tunnel to {target} cannot be used for {name:?}");
        let refusal =
            Refusal { rule, remedy: "connect to that host by its own name".into(), allowed_by: None };
        self.block(self.subject(DenialKind::Network, target, name), refusal).await
    }

    pub fn subject(&self, kind: DenialKind, target: &Target, shown: String) -> Subject {
        Subject { kind, host: target.host.clone(), target: shown, asker: self.asker }
    }

    /// Returns once the refusal is on record.
    pub async fn block(&self, subject: Subject, refusal: Refusal) -> Refusal {
        self.proxy.block(subject, refusal).await
    }

    /// Returns once an approver has allowed it, or its refusal is on record.
    pub async fn ask(&self, subject: Subject, rule: String) -> Result<(), Refusal> {
        let (reply, replied) = oneshot::channel();
        let _ = self.proxy.notices.send(Notice::Asked(Question {
            subject: subject.clone(),
            rule: rule.clone(),
            reply,
        }));
        let Err(why) = replied.await.unwrap_or(Err("the run is ending".into())) else { return Ok(()) };
        let remedy = "answer it in `pinfold approve`, or allow it in the policy".into();
        Err(self
            .block(subject, Refusal { rule: format!("{rule}, and {why}"), remedy, allowed_by: None })
            .await)
    }

    fn blocked(&self, target: &Target, Refusal { rule, remedy, allowed_by }: &Refusal) -> ProxyReply {
        let advice = "Retrying will not help: do without it, or ask the user to allow it";
        let command = allowed_by.as_ref().and_then(|line| line.live_command(&self.proxy.run));
        let now = command
            .map(|command| format!(". Outside the sandbox, `{command}` allows it at once"))
            .unwrap_or_default();
        sentence(
            StatusCode::FORBIDDEN,
            format!("the sandbox blocked {target} ({rule}). {advice} ({remedy}){now}"),
        )
    }
}
