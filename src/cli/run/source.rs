//! The flags that give a run a workspace which is no directory of the caller's.

use std::path::PathBuf;

use crate::{
    cli::{cp, failure::Failure},
    client::Client,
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
            let idle = RunRequest {
                idle: true,
                source: Some(WorkspaceSource::default()),
                policies: request.policies.clone(),
                user: request.user.clone(),
                umask: request.umask,
                ..RunRequest::default()
            };
            let id = client.create(&idle).await?.id.to_string();
            let uploaded = cp::upload(client, &format!("{}/.", directory.display()), &id, ".").await;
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
