//! The routes of tasks.

use super::{
    openapi::{FollowUp, NewTask, Rework, TaskChange, TaskCommit, TaskSync, TaskUpdate},
    route::{ApiRoute, paged, route},
    tasks,
};
use crate::model::{Cleanup, Diff, FollowUpList, Task, TaskEvent, TaskEventPage, TaskList};

pub fn all() -> Vec<ApiRoute> {
    vec![
        route("POST /api/tasks createTask", tasks::create, "Make a task")
            .header("Idempotency-Key", "The same request with the same key takes effect once")
            .takes::<NewTask>()
            .creates::<Task>(),
        paged(route("GET /api/tasks listTasks", tasks::list, "The caller's tasks, newest first"))
            .query::<Vec<String>>("label", "Only tasks with all of these, each NAME or NAME=VALUE")
            .gives::<TaskList>(),
        route("GET /api/tasks/{task} getTask", tasks::get, "One task").gives::<Task>(),
        route("GET /api/tasks/{task}/status getTaskStatus", tasks::get, "The same").gives::<Task>(),
        route("PATCH /api/tasks/{task} updateTask", tasks::update, "Change what its later runs are asked")
            .may_take::<TaskUpdate>()
            .gives::<Task>(),
        route("DELETE /api/tasks/{task} deleteTask", tasks::delete, "Forget a task that has no checkout")
            .gives::<Cleanup>(),
        paged(route(
            "GET /api/tasks/{task}/events listTaskEvents",
            tasks::events,
            "Its events, across its runs",
        ))
        .query::<bool>("untilRest", "With `follow`: end the stream once no run is live, and none waits")
        .gives::<TaskEventPage>()
        .streams_on::<TaskEvent>(),
        route(
            "POST /api/tasks/{task}/wait waitForTask",
            tasks::wait,
            "The task, once no run is live and none waits",
        )
        .gives::<Task>(),
        route(
            "POST /api/tasks/{task}/commit commitTask",
            tasks::commit,
            "Commit all that its checkout holds",
        )
        .may_take::<TaskCommit>()
        .gives::<Task>(),
        route(
            "POST /api/tasks/{task}/sync syncTask",
            tasks::sync,
            "Bring the base's new commits into its checkout",
        )
        .may_take::<TaskSync>()
        .gives::<Task>(),
        route(
            "POST /api/tasks/{task}/exec execInTask",
            tasks::exec,
            "Start a command in its checkout, as a run of the task",
        )
        .header("Idempotency-Key", "The same request with the same key takes effect once")
        .traced()
        .takes::<TaskChange>()
        .gives::<Task>(),
        route(
            "GET /api/tasks/{task}/follow-ups listFollowUps",
            tasks::follow_ups,
            "The follow-ups that wait",
        )
        .gives::<FollowUpList>(),
        route(
            "DELETE /api/tasks/{task}/follow-ups/{followUp} cancelFollowUp",
            tasks::cancel_follow_up,
            "Cancel a follow-up that waits",
        )
        .gives::<Task>(),
        route("GET /api/tasks/{task}/diff getTaskDiff", tasks::diff, "All of its work, against the base")
            .gives::<Diff>(),
        route("POST /api/tasks/{task}/run runTask", tasks::run, "Start a run, in a new conversation")
            .header("Idempotency-Key", "The same request with the same key takes effect once")
            .traced()
            .may_take::<TaskChange>()
            .gives::<Task>(),
        route("POST /api/tasks/{task}/stop stopTask", tasks::stop, "Stop its run, and keep the checkout")
            .gives::<Task>(),
        route("POST /api/tasks/{task}/follow-up followUp", tasks::follow_up, "Resume the conversation")
            .header("Idempotency-Key", "The same request with the same key takes effect once")
            .traced()
            .takes::<FollowUp>()
            .gives::<Task>(),
        route(
            "POST /api/tasks/{task}/request-changes requestChanges",
            tasks::request_changes,
            "Start a round of rework",
        )
        .header("Idempotency-Key", "The same request with the same key takes effect once")
        .traced()
        .takes::<Rework>()
        .gives::<Task>(),
        route("POST /api/tasks/{task}/cleanup-worktree cleanUp", tasks::clean_up, "Remove its checkout")
            .query::<bool>("dryRun", "Only say whether it holds unsaved work")
            .query::<bool>("force", "Also give up commits that cannot be fetched back")
            .gives::<Cleanup>(),
    ]
}
