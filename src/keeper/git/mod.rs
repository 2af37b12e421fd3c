//! Answers the helpers that git starts in a run: signs where the policy says so, and records their warnings.

mod object;
mod signer;

use std::{
    collections::{HashSet, VecDeque},
    rc::Rc,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::{sync::mpsc, task::spawn_local};

use self::{object::Object, signer::Host};
use super::logger::RunLogger;
use crate::{
    ipc::{
        git::{GitReply, GitRequest, MAX_OBJECT, SignRequest, UNVERIFIED},
        launch::Launch,
    },
    model::{Concern, EventKind, clip, printable},
    proxy::{GitCall, GitService},
    sandbox::Resolved,
    workspace::git_config::user::signing::Signer,
};

/// Room for a rebase of a long branch.
const MAX_IN_A_MINUTE: usize = 600;
const MAX_SIGNATURES: usize = 10_000;
const HOW_TO_ALLOW: &str = "`sign = true` under [git] in a policy (git.sign) lets a run sign with your key";

struct GitKeeper {
    logger: Rc<RunLogger>,
    may_sign: bool,
    signers: Vec<Signer>,
    host: Host,
    notices: Vec<String>,
    warned: HashSet<String>,
    attempts: usize,
    recent: VecDeque<Instant>,
}

pub fn start(launch: &Launch, resolved: &Resolved, logger: &Rc<RunLogger>) -> GitService {
    let (service, calls) = GitService::new();
    let keeper = GitKeeper {
        logger: logger.clone(),
        may_sign: launch.spec.rules.sign,
        signers: resolved.git.signers.clone(),
        host: Host::new(launch, resolved.git.writable.clone()),
        notices: resolved.git.notices.clone(),
        warned: HashSet::new(),
        attempts: 0,
        recent: VecDeque::new(),
    };
    spawn_local(keeper.serve(calls));
    service
}

impl GitKeeper {
    async fn serve(mut self, mut calls: mpsc::Receiver<GitCall>) {
        while let Some((request, reply)) = calls.recv().await {
            let answer = match request {
                GitRequest::Sign(request) => self.sign(request).await.unwrap_or_else(GitReply::Refused),
                GitRequest::Notice(number) => {
                    if let Some(message) = self.notices.get(number) {
                        self.warn(message.clone());
                    }
                    GitReply::Noted
                }
                GitRequest::Unverified => {
                    self.warn(UNVERIFIED.into());
                    GitReply::Noted
                }
            };
            let _ = reply.send(answer);
        }
    }

    /// Each message once. None has text of the run's in it.
    fn warn(&mut self, message: String) {
        if self.warned.insert(message.clone()) {
            self.logger.event(&EventKind::concern(Concern::Git, message));
        }
    }

    async fn sign(&mut self, request: SignRequest) -> Result<GitReply, String> {
        let SignRequest { format, key, object, is_configured, has_key } = request;
        let signer =
            self.signers.iter().find(|it| it.format == format && self.host.is_key_of(it, &key)).cloned();
        if signer.is_none() && has_key {
            return Ok(GitReply::SignInside);
        }
        let bytes = BASE64_STANDARD.decode(object).map_err(|error| error.to_string())?;
        let Object { kind, target } =
            object::check(&bytes).ok_or("a run can have only a commit or a tag signed, and no push")?;
        if !self.may_sign {
            if !is_configured {
                return Err(format!("this run may not sign a {kind}; {HOW_TO_ALLOW}"));
            }
            self.warn(format!("a {kind} that git would have signed is unsigned; {HOW_TO_ALLOW}"));
            return Ok(GitReply::Signature(String::new()));
        }
        if bytes.len() > MAX_OBJECT {
            return Err(format!(
                "cannot sign a {kind} that is over {} MiB; shorten its message",
                MAX_OBJECT >> 20
            ));
        }
        let signer = signer.ok_or_else(|| {
            format!(
                "cannot sign with the {} key {:?}: a run signs only with a key that your global git config names",
                format.name(),
                clip(&key, 200)
            )
        })?;
        self.count_attempt()?;
        let signature = self.host.sign(&signer, &bytes).await;
        let signature = signature.map_err(|why| format!("cannot sign the {kind}: {}", printable(&why)))?;
        self.logger.event(&EventKind::Signed { object: kind.into(), target, format: format.name().into() });
        Ok(GitReply::Signature(signature))
    }

    fn count_attempt(&mut self) -> Result<(), String> {
        self.recent.retain(|began| began.elapsed() < Duration::from_secs(60));
        if self.attempts == MAX_SIGNATURES {
            return Err(format!("a run can ask for {MAX_SIGNATURES} signatures; start another run"));
        }
        if self.recent.len() == MAX_IN_A_MINUTE {
            return Err(format!(
                "a run can ask for {MAX_IN_A_MINUTE} signatures in a minute; wait, and try again"
            ));
        }
        self.attempts += 1;
        self.recent.push_back(Instant::now());
        Ok(())
    }
}
