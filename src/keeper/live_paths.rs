//! Grants paths to a run that is live.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::jobs::InitJobs;
use crate::{
    ipc::{init::Job, launch::Launch},
    model::{Access, FileGrants, Plan, SensitiveInputs},
    policy::live,
    sandbox::{self, Addition, backend::bwrap::live_mount},
    workspace::Workspace,
};

const MAX_GRANTED: usize = 1000;

pub struct LivePaths {
    /// `None` under a backend that cannot widen a run.
    launch: Option<Arc<Mutex<Launch>>>,
    backend: &'static str,
    confines: bool,
    workspace: Workspace,
    plan: Plan,
    granted: usize,
}

impl LivePaths {
    pub fn new(mut launch: Launch, workspace: Workspace, plan: Plan) -> Self {
        let (backend, features) = (launch.backend.name(), launch.backend.features());
        launch.values = SensitiveInputs::default();
        launch.revision = None;
        if let Some(agent) = &mut launch.spec.assignment {
            agent.prompt = None;
        }
        let launch = features.uses_mounts.then(|| Mutex::new(launch).into());
        Self { launch, backend, confines: features.confines, workspace, plan, granted: 0 }
    }

    pub fn plan(&self) -> Plan {
        self.plan.clone()
    }

    pub async fn resolve(&self, files: &FileGrants) -> Result<Vec<Addition>, String> {
        let wanted = live::path_rules(files);
        if wanted.is_empty() || !self.confines {
            return Ok(Vec::new());
        }
        let Some(launch) = self.launch.clone() else {
            let backend = self.backend;
            return Err(format!(
                "{backend} cannot give a live run more files; start another run with --read or --write, or copy them in with `pinfold cp`"
            ));
        };
        if self.granted >= MAX_GRANTED {
            return Err(format!("a live run takes {MAX_GRANTED} paths in all; start another run"));
        }
        let (workspace, plan) = (self.workspace.clone(), self.plan());
        let resolving = spawn_blocking(move || {
            let mut launch = launch.lock();
            launch.spec.rules.paths.retain(|rule| rule.access == Access::Deny);
            launch.spec.rules.paths.extend(wanted);
            sandbox::resolve_addition(&launch, &workspace, &plan)
        });
        resolving.await.map_err(|error| error.to_string())?
    }

    pub async fn mount(&mut self, mut additions: Vec<Addition>, jobs: &InitJobs) -> Result<(), String> {
        additions.sort_by_key(|addition| addition.grants.first().map(|top| top.path.clone()));
        for addition in additions.into_iter().filter(|it| !it.grants.is_empty() || !it.links.is_empty()) {
            let plan = self.plan();
            let mounted = async {
                let namespaces = jobs.open(&Job::MountNamespaces).await?;
                spawn_blocking(move || live_mount::add(&addition, &plan, &namespaces).map(|()| addition))
                    .await?
            };
            let Addition { grants, links } = mounted.await.map_err(|error: std::io::Error| {
                format!(
                    "a granted path could not be added to the run: {error}. That takes Linux 5.12 or later"
                )
            })?;
            if let Some(top) = grants.first() {
                self.plan.grants.retain(|old| !old.path.starts_with(&top.path));
            }
            self.plan.grants.extend(grants);
            self.plan.grants.sort_by(|a, b| a.path.cmp(&b.path));
            self.plan.links.extend(links);
            self.granted += 1;
        }
        Ok(())
    }
}
