//! The client's calls on tasks. `task` is an id, a unique prefix of one, or `last`. Where a call takes `offered`,
//! that is the `callerEnv` of the run that it starts, in place of the task's own. The calls that make a task or
//! start a run ride out a restart of the daemon, and take effect once.

use hyper::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Client, Error,
    lines::Lines,
    link::{ApiCall, Outage},
    of,
};
use crate::model::{
    Cleanup, Diff, Env, RunFilter, Task, TaskEvent, TaskEventPage, TaskId, TaskList, TaskOptions, TaskRequest,
};

impl Client {
    pub async fn create_task(&self, request: &TaskRequest) -> Result<Task, Error> {
        self.create_task_with(request, &TaskOptions::default()).await
    }

    pub async fn create_task_with(
        &self,
        request: &TaskRequest,
        options: &TaskOptions,
    ) -> Result<Task, Error> {
        #[derive(Serialize)]
        struct Body<'a> {
            #[serde(flatten)]
            request: &'a TaskRequest,
            #[serde(flatten)]
            options: &'a TaskOptions,
        }
        self.exactly_once(ApiCall::post("/api/tasks").json(&Body { request, options })?).await
    }

    pub async fn tasks(&self, limit: usize) -> Result<TaskList, Error> {
        self.tasks_matching(&RunFilter { limit: Some(limit), ..RunFilter::default() }).await
    }

    /// `filter` may have `labels`, `after` and `limit`.
    pub async fn tasks_matching(&self, filter: &RunFilter) -> Result<TaskList, Error> {
        self.once(ApiCall::get(format!("/api/tasks?{}", super::query_of(filter)))).await
    }

    /// The task, once no run is live and none waits.
    pub async fn wait_for_task(&self, task: &str) -> Result<Task, Error> {
        let task = self.task(task).await?;
        self.send_with_retries(ApiCall::post(of("tasks", task.id.as_str(), "/wait")), None).await
    }

    pub async fn commit_task(
        &self,
        task: &str,
        message: Option<&str>,
        offered: Option<&Env>,
    ) -> Result<Task, Error> {
        let mut body = json!({"message": message});
        if let Some(offered) = offered {
            body["callerEnv"] = json!(offered);
        }
        self.once(ApiCall::post(of("tasks", task, "/commit")).json(&body)?).await
    }

    /// `base` takes the place of the task's own.
    pub async fn sync_task(&self, task: &str, base: Option<&str>) -> Result<Task, Error> {
        self.once(ApiCall::post(of("tasks", task, "/sync")).json(&json!({"base": base}))?).await
    }

    /// Starts a command in the checkout, as a run of the task.
    pub async fn exec_in_task(
        &self,
        task: &str,
        command: &[String],
        offered: Option<&Env>,
    ) -> Result<Task, Error> {
        self.start_on(task, "/exec", json!({"command": command}), offered).await
    }

    pub async fn cancel_follow_up(&self, task: &str, id: &str) -> Result<Task, Error> {
        let path =
            of("tasks", task, "/follow-ups/") + &super::byte_serialize(id.as_bytes()).collect::<String>();
        self.once(ApiCall::new(Method::DELETE, path)).await
    }

    /// Each of `fields` replaces the task's own.
    pub(crate) async fn update_task(&self, task: &str, fields: &Value) -> Result<Task, Error> {
        self.once(ApiCall::new(Method::PATCH, of("tasks", task, "")).json(fields)?).await
    }

    pub async fn task(&self, task: &str) -> Result<Task, Error> {
        self.once(ApiCall::get(of("tasks", task, "/status"))).await
    }

    pub async fn set_task_prompt(&self, task: &str, prompt: &str) -> Result<Task, Error> {
        self.update_task(task, &json!({"prompt": prompt})).await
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

    pub(crate) async fn start_on(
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

    /// The same, and waits for events. The page is empty once the task is at rest and has no more.
    pub async fn next_task_events(&self, task: &TaskId, after: u64) -> Result<TaskEventPage, Error> {
        let call = ApiCall::get(of(
            "tasks",
            task.as_str(),
            &format!("/events?follow=true&untilRest=true&after={after}"),
        ));
        let mut outage = None;
        loop {
            let read = async {
                let mut lines = Lines::new(self.send(&call, outage.as_ref()).await?.into_body());
                loop {
                    match lines.next::<TaskEvent>().await? {
                        Some(events) if events.is_empty() => {}
                        events => return Ok(events.unwrap_or_default()),
                    }
                }
            };
            match read.await {
                Ok(events) => {
                    return Ok(TaskEventPage {
                        next: events.last().map_or(after, |last| last.event.seq),
                        events,
                    });
                }
                Err(error) => {
                    outage.get_or_insert_with(|| Outage::begin(None)).pause_or_give_up(error).await?
                }
            }
        }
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
