//! Changes to a live run, and the hosts that are saved for a workspace.

use std::path::Path;

use hyper::Method;

use super::{Client, Error, link::ApiCall, of_run, with_query};
use crate::model::{Grants, HostPattern, Run, SavedHosts};

fn of_workspace(workspace: &Path, host: Option<&HostPattern>) -> String {
    with_query(
        "/api/saved-hosts",
        [("workspace", Some(workspace.to_string_lossy().into())), ("host", host.map(ToString::to_string))],
    )
}

impl Client {
    /// They hold by the time that this returns.
    pub async fn grant(&self, run: &str, grants: &Grants) -> Result<Run, Error> {
        self.once(ApiCall::post(of_run(run, "/grants")).json(grants)?).await
    }

    /// Ends the agent's turn, and keeps its session.
    pub async fn interrupt(&self, run: &str) -> Result<Run, Error> {
        self.once(ApiCall::post(of_run(run, "/interrupt"))).await
    }

    pub async fn saved_hosts(&self, workspace: &Path) -> Result<SavedHosts, Error> {
        self.once(ApiCall::get(of_workspace(workspace, None))).await
    }

    /// Returns the hosts that are left. Live runs keep the host.
    pub async fn forget_host(&self, workspace: &Path, host: &HostPattern) -> Result<SavedHosts, Error> {
        self.once(ApiCall::new(Method::DELETE, of_workspace(workspace, Some(host)))).await
    }
}
