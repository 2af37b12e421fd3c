//! The flags that give a run a workspace which is no directory of the caller's.

use std::{future::pending, path::PathBuf};

use crate::{
    cli::{cp, failure::Failure},
    client::{Client, MAX_OUTAGE},
    model::{RunRequest, WorkspaceSource},
};

#[derive(Default, clap::Args)]
#[group(skip)]
pub struct SourceFlags {
    /// Work in a new, empty workspace in the tenant's root
    #[arg(long, group = "source", conflicts_with_all = ["cwd", "workspace"])]
    fresh: bool,
    /// Work in a new clone of this repository, made with the run's own hosts and credentials
    #[arg(long, value_name = "URL", group = "source", conflicts_with_all = ["cwd", "workspace"])]
    clone: Option<String>,
    /// The branch, tag or commit for --clone to check out
    #[arg(long = "ref", value_name = "REF", requires = "clone")]
    git_ref: Option<String>,
    /// Work in a new workspace, with a copy of what is in this directory
    #[arg(long, value_name = "DIR", group = "source", conflicts_with_all = ["cwd", "workspace"])]
    upload: Option<PathBuf>,
    /// Work in the workspace of this earlier run
    #[arg(long, value_name = "RUN", group = "source", conflicts_with_all = ["cwd", "workspace"])]
    workspace_of: Option<String>,
}

impl SourceFlags {
    pub fn is_given(&self) -> bool {
        self.fresh || self.clone.is_some() || self.upload.is_some() || self.workspace_of.is_some()
    }

    /// For --upload, this fills the workspace through an idle run.
    pub async fn resolve(self, client: &Client, request: &RunRequest) -> Result<WorkspaceSource, Failure> {
        let mut run = None;
        if let Some(name) = &self.workspace_of {
            run = Some(client.get(name).await?.id.to_string());
        }
        if let Some(directory) = &self.upload {
            if !directory.is_dir() {
                return Err(Failure::Usage(format!("--upload takes a directory, and {directory:?} is none")));
            }
            if directory.join(".git").is_file() {
                return Err(Failure::Usage(format!(
                    "{directory:?} is a linked worktree or a submodule, so its history is not in it; upload a `git clone` of it, or use --clone"
                )));
            }
            let idle = RunRequest {
                idle: true,
                attached: !client.is_remote(),
                abandon_after_ms: client.is_remote().then_some(MAX_OUTAGE.as_millis() as u64),
                source: Some(WorkspaceSource::default()),
                policies: request.policies.clone(),
                user: request.user.clone(),
                umask: request.umask,
                ..RunRequest::default()
            };
            let idle = client.create(&idle).await?;
            let (id, source) = (idle.id.to_string(), format!("{}/.", directory.display()));
            let mut follower = client.follow(&idle, 0);
            let stay = async {
                while let Ok(Some(_)) = follower.next().await {}
                pending().await
            };
            let uploaded = tokio::select! {
                uploaded = cp::upload(client, &source, &id, ".") => uploaded,
                never = stay => never,
            };
            let stopped = client.stop(&id).await;
            if let Some(skipped) = uploaded? {
                return Err(Failure::Usage(format!("cannot upload {skipped}")));
            }
            stopped?;
            run = Some(id);
        }
        Ok(WorkspaceSource { git: self.clone, git_ref: self.git_ref, run })
    }
}
