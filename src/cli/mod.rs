//! The command line. Each command has a file, and reaches a daemon through the client alone.

mod acp;
mod adapters;
mod allow;
mod apply;
mod approve;
mod attach;
mod config;
mod connection;
mod console;
mod cp;
mod diff;
mod doctor;
mod drain;
mod events;
mod exec;
mod export;
mod extend;
mod failure;
mod filters;
mod gateway;
mod gateway_token;
mod gc;
mod interrupt;
mod log_level;
mod login;
mod logs;
mod manual;
mod policy;
mod print;
mod ps;
mod question;
mod reindex;
mod roles;
mod run;
mod search;
mod shim;
mod show;
mod shutdown;
mod status;
mod stop;
mod task;
mod tenant;
mod ui;
mod undo;
mod usage;
mod wait;
mod why;
mod workspace;

use std::{io, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

pub(crate) use self::failure::{CommandResult, Failure};
use crate::{
    config::Options,
    daemon,
    model::{Outcome, Signal},
};

const AFTER_HELP: &str = "\
A run is one execution of an agent or a command in the sandbox. An adapter tells pinfold how to drive an agent CLI, \
such as claude. A policy lists the files, hosts and variables that a run may use.

Examples:
  pinfold run claude \"fix the failing test\"      Run an agent in this directory
  pinfold shim install claude                    Make a `claude` that is the real one, confined
  pinfold run -- make test                       Confine a command to this directory, with no network
  pinfold run --allow-host example.com -- CMD    Let the command reach one host
  pinfold run -d -- CMD                          Start a run in the background, and print its id
  pinfold logs -f last                           Follow the output of the newest run
  pinfold exec -t last -- bash                   Open a shell inside a live run
  pinfold allow last example.com                 Let a live run reach a host that was blocked
  pinfold diff last                              Show what an agent changed; `pinfold undo last` puts it back
  pinfold why last                               Explain what went wrong, and how to fix it

RUN is a run's id, a unique prefix of the id, or `last` for your newest run. DUR is a duration, such as 90s or 20m.

A daemon supervises the runs. pinfold uses the first of these daemons that applies: the daemon at --socket, the \
private daemon in $PINFOLD_HOME, the system daemon, or your own per-user daemon. pinfold starts a private or per-user \
daemon when a command needs it.";

/// Runs AI coding agents on a host without trusting them
#[derive(Parser)]
#[command(name = "pinfold", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(flatten)]
    connection: connection::Connection,
    #[command(subcommand)]
    command: Command,
}

// Only the command that is given has its arguments built.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run an agent or a command in the sandbox
    Run(Box<run::Args>),
    /// Be a confined agent for an editor that speaks the Agent Client Protocol
    Acp(Box<acp::Args>),
    /// List queued and running runs, or all runs with -a
    Ps(ps::Args),
    /// Show a run's state, limits, sandbox and denials
    Show(show::Args),
    /// Print a run's output
    Logs(logs::Args),
    /// Print a run's events, such as output, tool calls and denials
    Events(events::EventsArgs),
    /// Write whole records of runs as JSON Lines, for an audit
    Export(export::Args),
    /// Find runs by the words in their prompts, commands, results and output
    Search(search::Args),
    /// Explain why a run failed or is stuck, what was blocked, and how to fix it
    Why(why::Args),
    /// Show what a run changed in its workspace
    Diff(diff::Args),
    /// Put back what a run changed in its workspace
    Undo(undo::Args),
    /// Wait for a run to end, and exit with the run's exit code
    Wait(wait::Args),
    /// Connect your terminal to a run that has a terminal. Press Ctrl-P and then Ctrl-Q to detach
    Attach(attach::Args),
    /// Run a command inside a live run
    Exec(exec::Args),
    /// Copy a file or a directory into or out of a live run
    Cp(cp::Args),
    /// Let a live run reach a host, a path or a port
    Allow(allow::Args),
    /// Take a host from a live run, and close its connections there
    Revoke(allow::RevokeArgs),
    /// End an agent's turn, and keep its session
    Interrupt(interrupt::Args),
    /// Stop a run. pinfold sends SIGTERM, waits for the grace period, and then sends SIGKILL to every process
    /// of the run
    Stop(stop::Args),
    /// Allow or deny the requests that match a policy's `ask` rules. pinfold denies such requests while no
    /// approver is connected
    Approve(approve::Args),
    /// Review a run's held changes to protected files, such as git's hooks and config, and apply or discard them
    Apply(apply::Args),
    /// Give a live run more time, or a higher budget
    Extend(extend::Args),
    /// Manage tasks. A task is a series of runs on an isolated git checkout
    #[command(subcommand)]
    Task(Box<task::TaskCommand>),
    /// List the installed agent CLIs, and the named agents from config.toml
    Adapters(adapters::Args),
    /// Sign in to an agent CLI, inside the CLI's private home
    Login(Box<login::Args>),
    /// Manage shims. A shim is an agent CLI, confined, for a terminal, an SDK or any program that starts the CLI
    #[command(subcommand)]
    Shim(Box<shim::ShimCommand>),
    /// Show the tokens used and their cost, by agent and day
    Usage(usage::Args),
    /// Serve the web console on 127.0.0.1
    Ui(ui::Args),
    /// Show the state of the daemon and its sandbox. Exits with 1 if the daemon refuses runs because it has
    /// no sandbox
    Status(status::Args),
    /// Test each sandbox backend on this host, and say how to fix what fails
    Doctor(doctor::Args),
    /// Write policies, and check what a policy lets a run do
    #[command(subcommand)]
    Policy(Box<policy::PolicyCommand>),
    /// Remove ended runs that are past the retention limits
    Gc(gc::Args),
    /// List tenants, or delete all of one tenant's data
    #[command(subcommand)]
    Tenant(tenant::Command),
    /// Delete a tenant's fresh workspaces
    #[command(subcommand)]
    Workspace(workspace::Command),
    /// Rebuild the run index and the search index from the runs' files
    Reindex(print::OutputFormat),
    /// Make the daemon refuse new runs, and wait for the accepted runs to end
    Drain(drain::Args),
    /// Stop every run, and then stop the daemon
    Shutdown(shutdown::Args),
    /// Show or change the daemon's log level. A change lasts until the daemon reloads or restarts
    LogLevel(log_level::Args),
    /// Check the daemon's config
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Print a script that completes pinfold's commands in a shell
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a directory
    Man {
        /// The directory to write to. pinfold creates the directory if it is missing
        directory: PathBuf,
    },
    /// Serve the API to other machines, over TLS, for one host or for a Nomad cluster
    Gateway(Box<gateway::Args>),
    /// Run the daemon in the foreground
    Serve(Box<Options>),
}

pub fn main() -> ExitCode {
    roles::play().unwrap_or_else(command_line)
}

// Its frame is large, and every keeper and init would otherwise have that on its stack.
#[inline(never)]
fn command_line() -> ExitCode {
    let done = match Cli::try_parse_from(run::prompt::arguments()) {
        Ok(cli) => dispatch(cli),
        Err(error) if !error.use_stderr() => error.exit(),
        Err(error) => {
            print::usage_error(&error);
            Ok(if exits_with_run_code() { Outcome::REFUSED } else { 2 })
        }
    };
    ExitCode::from(match done {
        Ok(code) => code,
        // Whoever was reading has had enough, as `head` does.
        Err(Failure::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => Signal::PIPE.exit_code(),
        Err(failure) => {
            print::say(failure);
            if exits_with_run_code() { Outcome::REFUSED } else { 1 }
        }
    })
}

/// Whether the command that was typed can exit as a run did. Its own failure then needs a code that runs rarely use.
fn exits_with_run_code() -> bool {
    let typed = Cli::command().ignore_errors(true).try_get_matches().unwrap_or_default();
    match typed.subcommand() {
        Some(("task", task)) => {
            matches!(task.subcommand_name(), Some("run" | "follow-up" | "request-changes" | "exec" | "wait"))
        }
        Some(("shim", shim)) => shim.subcommand_name() == Some("exec"),
        other => matches!(other, Some(("run" | "exec" | "acp" | "wait" | "attach" | "login", _))),
    }
}

fn dispatch(Cli { connection, command }: Cli) -> CommandResult {
    let socket = connection.socket();
    let command = match command {
        Command::Serve(mut options) => {
            options.socket = socket;
            daemon::serve(*options)?;
            return Ok(0);
        }
        Command::Gateway(args) => return gateway::main(socket, *args),
        Command::Config(command) => return config::main(command),
        Command::Completions { shell } => return manual::completions(Cli::command(), shell),
        Command::Man { directory } => return manual::pages(Cli::command(), &directory),
        command => command,
    };
    let client = connection.client()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let done = runtime.block_on(async {
        match command {
            Command::Run(args) => run::main(&client, *args).await,
            Command::Acp(args) => acp::main(&client, *args).await,
            Command::Ps(args) => ps::main(&client, args).await,
            Command::Show(args) => show::main(&client, args).await,
            Command::Logs(args) => logs::main(&client, args).await,
            Command::Events(args) => events::main(&client, args).await,
            Command::Wait(args) => wait::main(&client, args).await,
            Command::Diff(args) => diff::main(&client, args).await,
            Command::Undo(args) => undo::main(&client, args).await,
            Command::Export(args) => export::main(&client, args).await,
            Command::Why(args) => why::main(&client, args).await,
            Command::Adapters(args) => adapters::main(&client, args).await,
            Command::Login(args) => login::main(&client, *args).await,
            Command::Shim(command) => shim::main(&client, socket.as_deref(), *command).await,
            Command::Usage(args) => usage::main(&client, args).await,
            Command::Ui(args) => ui::main(&client, args).await,
            Command::Approve(args) => approve::main(&client, args).await,
            Command::Apply(args) => apply::main(&client, args).await,
            Command::Task(command) => task::main(&client, *command).await,
            Command::Search(args) => search::main(&client, args).await,
            Command::Reindex(format) => reindex::main(&client, format).await,
            Command::Attach(args) => attach::main(&client, args).await,
            Command::Doctor(args) => doctor::main(&client, args).await,
            Command::Policy(command) => policy::main(&client, *command).await,
            Command::Exec(args) => exec::main(&client, args).await,
            Command::Cp(args) => cp::main(&client, args).await,
            Command::Allow(args) => allow::main(&client, args).await,
            Command::Revoke(args) => allow::revoke(&client, args).await,
            Command::Interrupt(args) => interrupt::main(&client, args).await,
            Command::Stop(args) => stop::main(&client, args).await,
            Command::Extend(args) => extend::main(&client, args).await,
            Command::Status(args) => status::main(&client, args).await,
            Command::Tenant(command) => tenant::main(&client, command).await,
            Command::Workspace(command) => workspace::main(&client, command).await,
            Command::Gc(args) => gc::main(&client, args).await,
            Command::Drain(args) => drain::main(&client, args).await,
            Command::LogLevel(args) => log_level::main(&client, args).await,
            Command::Shutdown(args) => shutdown::main(client.clone(), args).await,
            Command::Serve(_)
            | Command::Gateway(_)
            | Command::Config(_)
            | Command::Completions { .. }
            | Command::Man { .. } => {
                unreachable!("these need no daemon, and have returned above")
            }
        }
    });
    // A write to a pipe that nobody reads may never return.
    runtime.shutdown_background();
    let missing = client.unreachable_nodes();
    if done.is_ok() && !missing.is_empty() {
        let nodes = missing.join(", ");
        return Err(Failure::Usage(format!(
            "this leaves out what is on {nodes}, which the gateway cannot reach"
        )));
    }
    done
}
