//! How tasks, their events and their diffs are printed.

use std::io::{self, IsTerminal, Write};

use super::args::TaskArgs;
use crate::{
    cli::{
        Failure, events,
        print::{self, OutputFormat, output::as_text, table, words},
    },
    client::Client,
    model::{Diff, FileChange, Task, TaskList, shell_words},
};

fn job(task: &Task) -> String {
    words::asked(task.agent.as_ref(), task.adapter.as_ref(), task.prompt.as_ref())
        .unwrap_or_else(|| shell_words(&task.command))
}

pub fn list(list: &TaskList) -> Vec<String> {
    let row = |task: &Task| {
        let repo = task.repo.file_name().unwrap_or_default().to_string_lossy().into();
        [
            task.id.to_string(),
            task.agent_status.to_string(),
            task.runs.len().to_string(),
            words::ago(task.updated_at),
            repo,
            job(task),
        ]
        .map(Some)
    };
    table::headed(["ID", "STATUS", "RUNS", "UPDATED", "REPOSITORY", "JOB"], list.tasks.iter().map(row))
}

pub fn brief(task: &Task) -> Vec<String> {
    let run = task.run_id.as_ref().map(|run| format!("  run {run}")).unwrap_or_default();
    let waiting = if task.follow_ups > 0 {
        format!("; follow-ups waiting: {}", task.follow_ups)
    } else {
        String::new()
    };
    vec![format!("{}  {}{run}{waiting}", task.id, task.agent_status)]
}

pub fn status(task: &Task) -> Vec<String> {
    let some = |count: usize| if count > 0 { Some(count.to_string()) } else { None };
    table::fields(vec![
        ("id", Some(task.id.to_string())),
        ("status", Some(task.agent_status.to_string())),
        ("job", Some(job(task))),
        ("repository", Some(task.repo.display().to_string())),
        ("base", Some(format!("{} ({:.12})", task.base, task.base_commit))),
        ("branch", task.head.as_ref().map(|head| format!("{} ({head:.12})", task.branch))),
        ("checkout", task.checkout.as_ref().map(|path| path.display().to_string())),
        ("last run", task.run_id.as_ref().zip(task.run_state).map(|(id, state)| format!("{id} ({state})"))),
        ("rework rounds", some(task.rework_rounds as usize)),
        ("follow-ups waiting", some(task.follow_ups)),
    ])
}

pub async fn events(client: &Client, TaskArgs { task, format }: TaskArgs) -> Result<(), Failure> {
    let task = client.task(&task).await?.id;
    let mut after = 0;
    loop {
        let page = client.task_events(task.as_str(), after).await?;
        for event in &page.events {
            format.report(event, |it| events::describe(&it.event))?;
        }
        if page.events.is_empty() {
            return Ok(());
        }
        after = page.next;
    }
}

pub fn diff(diff: &Diff, format: OutputFormat, stat: bool) -> io::Result<()> {
    let row = |file: &FileChange| {
        let counts =
            if file.binary { "binary".into() } else { format!("+{} -{}", file.additions, file.deletions) };
        vec![
            counts,
            file.old_path.as_ref().map_or(file.path.clone(), |old| format!("{old} -> {}", file.path)),
        ]
    };
    if format.json || stat {
        format.report(diff, |diff| table::columns(&diff.files.iter().map(row).collect::<Vec<_>>()))?;
    } else {
        io::stdout().write_all(
            if io::stdout().is_terminal() { as_text(diff.diff.as_bytes()) } else { diff.diff.clone() }
                .as_bytes(),
        )?;
    }
    if diff.truncated && !format.json {
        print::say("this diff is cut short; `pinfold task status` shows where the checkout is");
    }
    Ok(())
}
