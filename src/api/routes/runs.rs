//! Making, reading and controlling runs.

use axum::{Json, response::IntoResponse};
use bytes::Bytes;
use hyper::{StatusCode, header};
use serde::de::DeserializeOwned;

use super::{
    extract::MAX_FILTERS,
    extract::{self, IdempotencyKey, NamedRun, Query, Traced},
    handler::{JsonResult, Shared},
};
use crate::{
    api::error::ApiError,
    history::{diagnose, notable_events},
    model::{
        ExtendRequest, Extension, HeldChanges, Host, Inspection, Outcome, Run, RunFilter, RunPage,
        SignalRequest, Spend, Target, Trace, Why,
    },
    policy::parse,
    runs::{Accepted, Caller, Placement, RunError, blocking},
    {model::RunRequest, runs::clone_source},
};

/// A body this short is parsed in less time than handing it to another thread takes.
const PARSED_IN_PLACE: usize = 1024;

/// Parses a request's body, a large one off the async threads.
pub async fn json<T: DeserializeOwned + Send + 'static>(body: &Bytes) -> Result<T, ApiError> {
    if body.len() <= PARSED_IN_PLACE {
        return Ok(parse::json(body)?);
    }
    let body = body.clone();
    blocking(move || Ok(parse::json(&body)?)).await
}

pub async fn create(
    daemon: Shared,
    caller: Caller,
    IdempotencyKey(key): IdempotencyKey,
    Traced(trace): Traced,
    body: Bytes,
) -> Result<impl IntoResponse, ApiError> {
    let trace = trace.and_then(|(parent, state)| Trace::parse(&parent, Some(&state)));
    let mut request: RunRequest = json(&body).await?;
    if let Some(source) = request.source.take() {
        request.source = Some(clone_source(&daemon.runs, &caller, source, &request, key.as_deref()).await?);
    }
    let placement = Placement { trace, ..Placement::default() };
    let Accepted { run, replayed } = daemon.runs.admission.accept(caller, request, key, placement).await?;
    let location = [(header::LOCATION, format!("/api/runs/{}", run.id))];
    Ok((StatusCode::CREATED, location, replayed.then_some([("idempotent-replayed", "true")]), Json(run)))
}

pub async fn list(daemon: Shared, caller: Caller, query: Query) -> JsonResult<RunPage> {
    let states =
        query.all("state").flat_map(|states| states.split(',')).map(|state| extract::parse("state", state));
    let filter = RunFilter {
        states: states.collect::<Result<_, _>>()?,
        labels: query.labels()?,
        since: query.time("since")?,
        until: query.time("until")?,
        host: query.get::<String>("host")?.map(|host| spell_host(&host)).transpose()?,
        secret: query.get("secret")?,
        user: query.get("user")?,
        agent: daemon.runs.reader.agent_named(caller.scope(), query.get("agent")?).await?,
        adapter: query.get("adapter")?,
        limit: query.limit()?,
        after: query.get("after")?,
    };
    if filter.states.len() > MAX_FILTERS {
        return Err(ApiError::invalid(format!(
            "a list takes at most {MAX_FILTERS} states and {MAX_FILTERS} labels"
        )));
    }
    Ok(Json(daemon.runs.reader.list(&caller, filter).await?))
}

/// As a run's `hosts` have it.
fn spell_host(text: &str) -> Result<String, ApiError> {
    match text.parse::<Host>() {
        Ok(host) => Ok(host.to_string()),
        Err(_) => Ok(extract::parse::<Target>("host", text)?.to_string()),
    }
}

pub async fn get(daemon: Shared, NamedRun(id): NamedRun) -> JsonResult<Run> {
    let run = daemon.runs.reader.get_checked(&id).await?;
    Ok(Json(Run { policy: daemon.runs.reader.policy(id).await, ..run }))
}

pub async fn why(daemon: Shared, NamedRun(id): NamedRun) -> JsonResult<Why> {
    let run = daemon.runs.reader.get(&id).await?;
    let store = daemon.runs.store.clone();
    let found = tokio::task::spawn_blocking(move || {
        let events = notable_events(&store.files, &id, run.state.is_final())?;
        Ok::<_, RunError>(diagnose::why(&run, &events))
    });
    Ok(Json(found.await.map_err(|error| RunError::Io(error.into()))??))
}

pub async fn wait(daemon: Shared, NamedRun(id): NamedRun) -> JsonResult<Run> {
    let run = daemon.runs.reader.wait(&id).await?;
    Ok(Json(Run { policy: daemon.runs.reader.policy(id).await, ..run }))
}

pub async fn stop(daemon: Shared, caller: Caller, NamedRun(id): NamedRun) -> JsonResult<Run> {
    Ok(Json(daemon.runs.control.stop(&id, &caller.account.name).await?))
}

pub async fn stop_all(daemon: Shared, caller: Caller, query: Query) -> JsonResult<RunPage> {
    let agent = daemon.runs.reader.agent_named(caller.scope(), query.get("agent")?).await?;
    let runs = daemon
        .runs
        .control
        .stop_all(
            caller.scope(),
            &RunFilter { agent, labels: query.labels()?, ..RunFilter::default() },
            Outcome::stopped_by(&caller.account.name),
        )
        .await;
    Ok(Json(RunPage { runs, next: None }))
}

pub async fn stdin(daemon: Shared, NamedRun(id): NamedRun, query: Query, body: Bytes) -> JsonResult<Run> {
    Ok(Json(daemon.runs.control.feed_stdin(&id, &body, query.get("offset")?, query.flag("close")?).await?))
}

pub async fn signal(daemon: Shared, NamedRun(id): NamedRun, body: Bytes) -> JsonResult<Run> {
    let SignalRequest { signal } = json(&body).await?;
    Ok(Json(daemon.runs.control.signal(&id, signal).await?))
}

pub async fn extend(daemon: Shared, caller: Caller, NamedRun(id): NamedRun, body: Bytes) -> JsonResult<Run> {
    let Extension { timeout_ms, quiet_timeout_ms, tokens, cost_usd } = json(&body).await?;
    let more = Spend { tokens: tokens.unwrap_or(0), cost_usd: cost_usd.unwrap_or(0.0) };
    let adds_time = timeout_ms > 0 || quiet_timeout_ms > 0;
    if !adds_time && more == Spend::default() || !(0.0..=1e9).contains(&more.cost_usd) {
        return Err(ApiError::invalid(
            "give timeoutMs, quietTimeoutMs, tokens or costUsd: the amount to add to that limit",
        ));
    }
    let runs = daemon.runs.clone();
    let live = runs.scheduler.live(&id).ok_or_else(|| RunError::Ended(id.clone()))?;
    let ceiling = match caller.scope() {
        Some(_) => blocking(move || runs.specs.ceiling_of(&runs.scheduler.settings(), &live.spec)).await?,
        None => None,
    };
    if adds_time && ceiling.is_some() {
        return Err(ApiError::forbidden(
            "you are held to the limits of the admin's policies; root can extend the run",
        ));
    }
    let control = &daemon.runs.control;
    if more != Spend::default() {
        let run = control
            .extend_budget(&id, more, ceiling.map(|it| it.limits.budget()).unwrap_or_default())
            .await?;
        if !adds_time {
            return Ok(Json(run));
        }
    }
    Ok(Json(control.extend(&id, ExtendRequest { timeout_ms, quiet_timeout_ms }).await?))
}

pub async fn resize(daemon: Shared, NamedRun(id): NamedRun, body: Bytes) -> JsonResult<Run> {
    Ok(Json(daemon.runs.control.resize(&id, json(&body).await?).await?))
}

pub async fn held(daemon: Shared, caller: Caller, NamedRun(id): NamedRun) -> JsonResult<HeldChanges> {
    Ok(Json(daemon.runs.held.review(caller, id, None).await?))
}

pub async fn apply(
    daemon: Shared,
    caller: Caller,
    NamedRun(id): NamedRun,
    body: Bytes,
) -> JsonResult<HeldChanges> {
    Ok(Json(daemon.runs.held.review(caller, id, Some(json(&body).await?)).await?))
}

pub async fn inspect(daemon: Shared, caller: Caller, query: Query, body: Bytes) -> JsonResult<Inspection> {
    Ok(Json(
        daemon
            .runs
            .inspector
            .inspect(caller, json(&body).await?, query.get("path")?, query.get("host")?)
            .await?,
    ))
}

pub async fn interrupt(daemon: Shared, caller: Caller, NamedRun(id): NamedRun) -> JsonResult<Run> {
    Ok(Json(daemon.runs.control.interrupt(&id, &caller.account.name).await?))
}
