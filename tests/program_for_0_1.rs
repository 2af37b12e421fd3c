//! A program that was written against version 0.1 of the library. It must go on compiling as it is: if it does not,
//! mend the library. `cargo xtask semver` also compiles it against that version.

use std::{collections::BTreeMap, path::Path};

use pinfold::{
    client::{Client, Error},
    model::{
        AgentStatus, Chunk, Cleanup, EventKind, ExtendRequest, Mode, RunFilter, RunRequest, State,
        TaskRequest,
    },
};

async fn build(client: &Client, project: &Path) -> Result<Vec<u8>, Error> {
    let request = RunRequest {
        cwd: project.into(),
        command: vec!["make".into()],
        mode: Some(Mode::Edit),
        labels: BTreeMap::from([("job".into(), "build".into())]),
        timeout_ms: Some(60_000),
        ..Default::default()
    };
    let run = client.create(&request).await?;
    client.extend(run.id.as_str(), ExtendRequest { timeout_ms: 1000, quiet_timeout_ms: 0 }).await?;
    if client.wait(run.id.as_str()).await?.state != State::Succeeded {
        println!("{}", client.why(run.id.as_str()).await?.summary);
    }
    let mut output = Vec::new();
    for event in client.events(&run.id, 0).await?.events {
        if let EventKind::Stdout(Chunk(bytes)) = event.kind {
            output.extend(bytes);
        }
    }
    Ok(output)
}

async fn work_on(client: &Client, repo: &Path) -> Result<bool, Error> {
    let run =
        RunRequest { adapter: Some("claude".into()), prompt: Some("fix it".into()), ..Default::default() };
    let task = client
        .create_task(&TaskRequest { repo: repo.into(), base: None, timeout_minutes: Some(5), run })
        .await?;
    let id = task.id.as_str();
    client.run_task(id, None).await?;
    match client.follow_up(id, "add a test", None).await?.agent_status {
        AgentStatus::Planning | AgentStatus::Executing => println!("{}", client.task_diff(id).await?.diff),
        AgentStatus::Idle | AgentStatus::Complete | AgentStatus::Failed | AgentStatus::NeedsHuman => {}
    }
    let Cleanup { success, unsaved } = client.clean_up(id, true, false).await?;
    Ok(success && unsaved == Some(false))
}

#[tokio::test]
async fn each_call_says_that_there_is_no_daemon() {
    let directory = tempfile::tempdir().unwrap();
    let client = Client::new(directory.path().join("socket"));
    assert!(build(&client, directory.path()).await.unwrap_err().is_no_daemon());
    assert!(work_on(&client, directory.path()).await.unwrap_err().is_no_daemon());
    assert!(matches!(client.list(&RunFilter::default()).await, Err(Error::Unreachable { .. })));
}
