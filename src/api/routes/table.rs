//! Every route of the API.

use std::num::NonZeroU32;

use super::{
    agents, approvals, checkpoints, events, execs, files, grants, history, host, openapi,
    route::{ApiRoute, LINES, paged, route},
    runs, task_table, tenants,
};
use crate::model::*;

const LABELS: &str = "Only runs with all of these, each NAME or NAME=VALUE";

pub fn health() -> ApiRoute {
    route("GET /healthz getHealth", host::health, "Whether the daemon answers, and its version")
        .gives::<Health>()
}

pub fn all() -> Vec<ApiRoute> {
    [of_the_host(), of_runs(), of_execs(), of_sandboxes(), of_checkpoints(), of_agents(), task_table::all()]
        .into_iter()
        .flatten()
        .collect()
}

async fn description() -> axum::Json<serde_json::Value> {
    axum::Json(openapi::describe(&all()))
}

fn of_the_host() -> Vec<ApiRoute> {
    vec![
        health(),
        route("GET /metrics getMetrics", history::metrics, "Metrics of the caller's runs, for Prometheus")
            .gives_as::<String>("text/plain"),
        route("GET /api/openapi.json getDescription", description, "This description")
            .gives::<serde_json::Value>(),
        route("GET /api/host getHost", host::describe, "The daemon, its sandbox and its limits")
            .gives::<HostInfo>(),
        route("POST /api/drain drain", host::drain, "Refuse new runs")
            .query::<bool>("wait", "Answer only when the rest have ended. By default true")
            .gives::<HostInfo>(),
        route("DELETE /api/drain cancelDrain", host::undrain, "Take new runs again").gives::<HostInfo>(),
        route("POST /api/shutdown shutdown", host::shutdown, "End every run, and then the daemon")
            .gives::<RunPage>(),
        route("PUT /api/log-level setLogLevel", host::set_log_level, "Change how much the daemon logs")
            .takes::<LogLevelRequest>()
            .gives::<HostInfo>(),
        route("POST /api/gc collect", host::collect, "Apply retention to the caller's runs and tasks")
            .query::<bool>("dryRun", "Only say what would go")
            .query::<Span>("olderThan", "In place of retention_age")
            .gives::<Collected>(),
        route(
            "POST /api/reindex reindex",
            history::reindex,
            "Build the indexes again from the specs and logs",
        )
        .gives_as::<Progress>(LINES),
        route("GET /api/tenants listTenants", tenants::list, "The tenants that have been named on this host")
            .gives::<TenantList>(),
        route(
            "DELETE /api/tenants/{tenant} deleteTenant",
            tenants::delete,
            "Delete all that pinfold keeps for a tenant",
        )
        .gives::<TenantRemoval>(),
        route("GET /api/search search", history::search, "The caller's runs that have all of some words")
            .query::<String>("q", "The words. One that ends in * is a prefix")
            .required()
            .query::<NonZeroU32>("limit", "By default 20, and 100 at most")
            .query::<Vec<String>>("label", LABELS)
            .gives::<SearchResults>(),
    ]
}

fn of_runs() -> Vec<ApiRoute> {
    vec![
        route("POST /api/runs createRun", runs::create, "Start a run")
            .header("Idempotency-Key", "The same request with the same key gets the same run")
            .traced()
            .takes::<RunRequest>()
            .creates::<Run>(),
        paged(route("GET /api/runs listRuns", runs::list, "The caller's runs, newest first"))
            .query::<Vec<State>>("state", "Any of these")
            .query::<Vec<String>>("label", LABELS)
            .query::<Timestamp>("since", "Only runs that were live at this time or later")
            .query::<Timestamp>("until", "Only runs that were made before this time")
            .query::<String>("host", "A host that the run reached, with or without its port")
            .query::<String>("secret", "The name of one of its credentials or secrets")
            .query::<String>("user", "Who the run runs as")
            .query::<String>("agent", "A named agent")
            .query::<String>("adapter", "An adapter")
            .gives::<RunPage>(),
        route("POST /api/runs/stop stopRuns", runs::stop_all, "Stop all the runs that the caller sees")
            .query::<String>("agent", "Only those of this named agent")
            .query::<Vec<String>>("label", LABELS)
            .gives::<RunPage>(),
        route("GET /api/runs/{run} getRun", runs::get, "One run").gives::<Run>(),
        paged(route("GET /api/runs/{run}/events listEvents", events::of_run, "A run's events"))
            .gives::<EventPage>()
            .streams_on::<Event>(),
        route("GET /api/runs/{run}/why getWhy", runs::why, "Why a run failed or is stuck").gives::<Why>(),
        route(
            "GET /api/runs/{run}/held listHeld",
            runs::held,
            "The changes to protected files that are held",
        )
        .gives::<HeldChanges>(),
        route("POST /api/runs/{run}/apply applyHeld", runs::apply, "Apply or discard held changes")
            .takes::<ApplyRequest>()
            .gives::<HeldChanges>(),
        route("POST /api/runs/{run}/wait waitForRun", runs::wait, "The run, once it has ended")
            .gives::<Run>(),
        route("POST /api/runs/{run}/stop stopRun", runs::stop, "Stop a run, and answer once it has ended")
            .gives::<Run>(),
        route(
            "POST /api/runs/{run}/stdin sendStdin",
            runs::stdin,
            "Send bytes to a run that was made with openStdin",
        )
        .query::<bool>("close", "Then close its stdin")
        .query::<u64>("offset", "How many were sent before, which makes a repeat harmless")
        .takes_bytes()
        .gives::<Run>(),
        route("POST /api/runs/{run}/signal signalRun", runs::signal, "Send a signal")
            .takes::<SignalRequest>()
            .gives::<Run>(),
        route(
            "POST /api/runs/{run}/extend extendRun",
            runs::extend,
            "Add to a run's time limits or its budget",
        )
        .takes::<Extension>()
        .gives::<Run>(),
        route(
            "GET /api/runs/{run}/attach attachToRun",
            events::attach,
            "Follow a terminal, from a little before now",
        )
        .gives_as::<Event>(LINES),
        route("POST /api/runs/{run}/resize resizeRun", runs::resize, "Resize a run's terminal")
            .takes::<TerminalSize>()
            .gives::<Run>(),
        paged(route(
            "GET /api/events listStages",
            events::of_all,
            "The stages that all of the caller's runs have reached",
        ))
        .query::<Vec<String>>("label", LABELS)
        .gives::<LifecyclePage>()
        .streams_on::<Lifecycle>(),
        route(
            "POST /api/policy inspectPolicy",
            runs::inspect,
            "What a request would get, without running it",
        )
        .query::<String>("path", "Also give a verdict on this path")
        .query::<String>("host", "Or on this host")
        .takes::<RunRequest>()
        .gives::<Inspection>(),
    ]
}

fn of_execs() -> Vec<ApiRoute> {
    vec![
        route("POST /api/runs/{run}/exec exec", execs::start, "Run a command in a live run")
            .header("Idempotency-Key", "The same request with the same key gets the same command")
            .query::<bool>("wait", "Answer only when it has ended. By default true")
            .query::<u64>("after", "With `follow`: the last `seq` that was seen")
            .takes::<ExecRequest>()
            .gives::<Exec>()
            .streams_on::<Event>(),
        paged(route(
            "GET /api/runs/{run}/exec listExecs",
            execs::list,
            "A run's commands, without their output",
        ))
        .gives::<ExecPage>(),
        route("GET /api/runs/{run}/exec/{exec} getExec", execs::get, "One command, with its output so far")
            .gives::<Exec>(),
        route(
            "POST /api/runs/{run}/exec/{exec}/wait waitForExec",
            execs::wait,
            "The command, once it has ended",
        )
        .gives::<Exec>(),
        paged(route(
            "GET /api/runs/{run}/exec/{exec}/events listExecEvents",
            execs::events,
            "A command's start, output and end",
        ))
        .gives::<EventPage>()
        .streams_on::<Event>(),
        route(
            "POST /api/runs/{run}/exec/{exec}/stdin sendExecStdin",
            execs::stdin,
            "Send bytes to a command that has openStdin or a terminal",
        )
        .query::<bool>("close", "Then close its stdin")
        .query::<u64>("offset", "How many were sent before, which makes a repeat harmless")
        .takes_bytes()
        .gives::<execs::Accepted>(),
        route("POST /api/runs/{run}/exec/{exec}/signal signalExec", execs::signal, "Send a command a signal")
            .takes::<SignalRequest>()
            .gives::<execs::Accepted>(),
        route(
            "POST /api/runs/{run}/exec/{exec}/resize resizeExec",
            execs::resize,
            "Resize a command's terminal",
        )
        .takes::<TerminalSize>()
        .gives::<execs::Accepted>(),
    ]
}

fn of_sandboxes() -> Vec<ApiRoute> {
    let at_path = |route: ApiRoute| {
        route.query::<String>("path", "In the run. A relative path starts at the run's directory").required()
    };
    let in_workspace = |route: ApiRoute| {
        route.query::<String>("workspace", "Its absolute path").required().gives::<SavedHosts>()
    };
    vec![
        at_path(route(
            "GET /api/runs/{run}/files download",
            files::download,
            "A file of a live run, or a directory as a tar archive",
        ))
        .gives_bytes("application/octet-stream")
        .gives_bytes(ARCHIVE_TYPE),
        at_path(route(
            "PUT /api/runs/{run}/files upload",
            files::upload,
            "Write a file or a directory in a live run",
        ))
        .query::<bool>("archive", "The body is a tar archive, to unpack at the path")
        .query::<String>("mode", "A file's permissions, in octal")
        .query::<bool>("keepMode", "A file that exists keeps its permissions")
        .query::<String>("name", "If the path is a directory, write to this name in it")
        .takes_bytes()
        .gives::<Uploaded>(),
        route(
            "POST /api/runs/{run}/grants grant",
            grants::grant,
            "Allow or revoke hosts, paths and ports in a live run",
        )
        .takes::<Grants>()
        .gives::<Run>(),
        route(
            "POST /api/runs/{run}/interrupt interruptRun",
            runs::interrupt,
            "End the agent's turn, and keep its session",
        )
        .gives::<Run>(),
        route(
            "DELETE /api/runs/{run}/workspace removeWorkspace",
            tenants::remove_workspace,
            "Delete the workspace that was made for a run's `source`, with all that is in it",
        )
        .gives::<Run>(),
        in_workspace(route(
            "GET /api/saved-hosts listSavedHosts",
            grants::saved,
            "The hosts that are always allowed in a workspace",
        )),
        in_workspace(route(
            "DELETE /api/saved-hosts forgetHost",
            grants::forget,
            "No longer allow a host always",
        ))
        .query::<String>("host", "A host or a pattern")
        .required(),
    ]
}

fn of_checkpoints() -> Vec<ApiRoute> {
    let narrowed = |route: ApiRoute| {
        route
            .query::<Vec<String>>("path", "Only at or below these. A relative path starts at the workspace")
            .query::<u32>("turn", "Only what this turn changed")
    };
    vec![
        narrowed(route(
            "GET /api/runs/{run}/changes listChanges",
            checkpoints::changes,
            "The paths that a run changed",
        ))
        .gives::<ChangeList>(),
        narrowed(route(
            "GET /api/runs/{run}/diff getRunDiff",
            checkpoints::diff,
            "The same changes, as a patch",
        ))
        .gives::<Diff>(),
        route("POST /api/runs/{run}/undo undoRun", checkpoints::undo, "Restore what a run changed")
            .may_take::<UndoRequest>()
            .gives::<Undone>(),
    ]
}

fn of_agents() -> Vec<ApiRoute> {
    vec![
        route("GET /api/adapters listAdapters", agents::adapters, "The agent CLIs on the default PATH")
            .query::<bool>("refresh", "Look again")
            .query::<bool>("wait", "Answer only when none is `checking`")
            .query::<String>("user", "Look as this user")
            .gives::<AdapterList>(),
        route(
            "POST /api/adapters probeAdapters",
            agents::adapters_for,
            "The agent CLIs on the caller's PATH",
        )
        .takes::<ProbeRequest>()
        .gives::<AdapterList>(),
        route(
            "GET /api/adapters/{adapter}/command-line getCommandLine",
            agents::command_line,
            "What a shim must know of an agent CLI's flags",
        )
        .gives::<CommandLineInfo>(),
        route("GET /api/agents listAgents", agents::list, "The named agents").gives::<AgentList>(),
        route("GET /api/usage getUsage", agents::usage, "Tokens and cost, by agent and day")
            .query::<Span>("within", "Only live runs, and those that ended in this last span of time")
            .query::<String>("agent", "Only those of this named agent")
            .query::<Vec<String>>("label", LABELS)
            .gives::<UsageReport>(),
        route(
            "GET /api/approvals listApprovals",
            approvals::list,
            "What waits for an approver, which the caller then is",
        )
        .gives::<ApprovalList>()
        .streams::<ApprovalList>(),
        route("POST /api/approvals/{approval} decide", approvals::decide, "Allow or deny a held request")
            .takes::<ApprovalAnswer>()
            .gives::<Approval>(),
    ]
}
