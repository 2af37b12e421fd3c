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

/// What to call it in a command.
pub fn handle(task: &Task) -> String {
    task.name.clone().unwrap_or(task.id.to_string())
}

fn lack(task: &Task) -> Option<String> {
    let lacks = task.branch_lacks.as_ref()?;
    let remedy = if lacks.contains("uncommitted file") {
        format!("; `pinfold task commit {}` commits files", handle(task))
    } else {
        String::new()
    };
    Some(format!("{lacks}{remedy}"))
}

pub fn say_what_is_left(task: &Task) {
    if let Some(lack) = lack(task) {
        print::say(format!("the branch {} lacks {lack}", task.branch));
    }
}

pub fn list(list: &TaskList) -> Vec<String> {
    let row = |task: &Task| {
        let repo = task.repo.file_name().unwrap_or_default().to_string_lossy().into();
        [
            task.id.to_string(),
            task.name.clone().unwrap_or("-".into()),
            format!(
                "{}{}",
                task.agent_status,
                if task.branch_lacks.is_some() { " (not all on its branch)" } else { "" }
            ),
            task.runs.len().to_string(),
            words::ago(task.updated_at),
            repo,
            job(task),
        ]
        .map(Some)
    };
    table::headed(
        ["ID", "NAME", "STATUS", "RUNS", "UPDATED", "REPOSITORY", "JOB"],
        list.tasks.iter().map(row),
    )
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
    let mut fields = vec![
        ("id", Some(task.id.to_string())),
        ("name", task.name.clone()),
        ("status", Some(task.agent_status.to_string())),
        ("why", task.reason.clone()),
        ("labels", words::list(task.labels.iter().map(|(name, value)| format!("{name}={value}")))),
        ("job", Some(job(task))),
        ("repository", Some(task.repo.display().to_string())),
        ("base", Some(format!("{} ({:.12})", task.base, task.base_commit))),
        ("branch", task.head.as_ref().map(|head| format!("{} ({head:.12})", task.branch))),
        ("branch lacks", lack(task)),
        ("checkout", task.checkout.as_ref().map(|path| path.display().to_string())),
        ("last run", task.run_id.as_ref().zip(task.run_state).map(|(id, state)| format!("{id} ({state})"))),
        ("rework rounds", some(task.rework_rounds as usize)),
        ("follow-ups waiting", some(task.follow_ups)),
    ];
    fields.extend(
        task.waiting
            .iter()
            .map(|it| ("follow-up", Some(format!("{}  {}", it.id, table::cut(&it.message, 80))))),
    );
    table::fields(fields)
}

pub async fn events(
    client: &Client,
    TaskArgs { task, format }: TaskArgs,
    follow: bool,
) -> Result<(), Failure> {
    let task = client.task(&task).await?.id;
    let mut after = 0;
    loop {
        let page = if follow {
            client.next_task_events(&task, after).await?
        } else {
            client.task_events(task.as_str(), after).await?
        };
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
