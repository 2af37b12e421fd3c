//! The client's calls on tasks. `task` is an id, a unique prefix of one, or `last`. Where a call takes `offered`,
//! that is the `callerEnv` of the run that it starts, in place of the task's own. The calls that make a task or
//! start a run ride out a restart of the daemon, and take effect once.

use hyper::Method;
use serde_json::{Value, json};

use super::{Client, Error, link::ApiCall, of};
use crate::model::{Cleanup, Diff, Env, Task, TaskEventPage, TaskId, TaskList, TaskRequest};

impl Client {
    pub async fn create_task(&self, request: &TaskRequest) -> Result<Task, Error> {
        self.exactly_once(ApiCall::post("/api/tasks").json(request)?).await
    }

    pub async fn tasks(&self, limit: usize) -> Result<TaskList, Error> {
        self.once(ApiCall::get(format!("/api/tasks?limit={limit}"))).await
    }

    pub async fn task(&self, task: &str) -> Result<Task, Error> {
        self.once(ApiCall::get(of("tasks", task, "/status"))).await
    }

    pub async fn set_task_prompt(&self, task: &str, prompt: &str) -> Result<Task, Error> {
        self.once(ApiCall::new(Method::PATCH, of("tasks", task, "")).json(&json!({"prompt": prompt}))?).await
    }

    pub async fn run_task(&self, task: &str, offered: Option<&Env>) -> Result<Task, Error> {
        self.start_on(task, "/run", json!({}), offered).await
    }

    pub async fn follow_up(&self, task: &str, message: &str, offered: Option<&Env>) -> Result<Task, Error> {
        self.start_on(task, "/follow-up", json!({"message": message}), offered).await
    }

    pub async fn request_changes(
        &self,
        task: &str,
        note: &str,
        offered: Option<&Env>,
    ) -> Result<Task, Error> {
        self.start_on(task, "/request-changes", json!({"note": note}), offered).await
    }

    async fn start_on(
        &self,
        task: &str,
        route: &str,
        mut body: Value,
        offered: Option<&Env>,
    ) -> Result<Task, Error> {
        if let Some(offered) = offered {
            body["callerEnv"] = json!(offered);
        }
        // By the time of a repeat, `last` may mean another task.
        let id = match task.parse::<TaskId>() {
            Ok(id) => id,
            Err(_) => self.task(task).await?.id,
        };
        self.exactly_once(ApiCall::post(of("tasks", id.as_str(), route)).json(&body)?).await
    }

    pub async fn stop_task(&self, task: &str) -> Result<Task, Error> {
        self.once(ApiCall::post(of("tasks", task, "/stop"))).await
    }

    pub async fn task_events(&self, task: &str, after: u64) -> Result<TaskEventPage, Error> {
        self.once(ApiCall::get(of("tasks", task, &format!("/events?after={after}")))).await
    }

    pub async fn task_diff(&self, task: &str) -> Result<Diff, Error> {
        self.once(ApiCall::get(of("tasks", task, "/diff"))).await
    }

    /// Removes the checkout. `force` also gives up commits that the repository lacks.
    pub async fn clean_up(&self, task: &str, dry_run: bool, force: bool) -> Result<Cleanup, Error> {
        self.once(ApiCall::post(of(
            "tasks",
            task,
            &format!("/cleanup-worktree?dryRun={dry_run}&force={force}"),
        )))
        .await
    }

    pub async fn delete_task(&self, task: &str) -> Result<Cleanup, Error> {
        self.once(ApiCall::new(Method::DELETE, of("tasks", task, ""))).await
    }
}
