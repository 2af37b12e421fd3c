//! The command line. Each command has a file, and reaches a daemon through the client alone.

mod adapters;
mod approve;
mod attach;
mod config;
mod console;
mod doctor;
mod drain;
mod events;
mod extend;
mod gc;
mod log_level;
mod login;
mod logs;
mod manual;
mod policy;
mod print;
mod ps;
mod reindex;
mod roles;
mod run;
mod search;
mod show;
mod shutdown;
mod status;
mod stop;
mod task;
mod ui;
mod usage;
mod wait;
mod why;

use std::{io, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    client::{self, Client},
    config::Options,
    daemon,
    model::{Outcome, Signal},
    policy::parse::ParseError,
    sys::layout::{Layout, NoHome},
};

const EXAMPLES: &str = "\
Examples:
  pinfold run claude \"fix the failing test\"      Set an agent to work in this directory
  pinfold run -- make test                       Confine a command to this directory, with no network
  pinfold run --allow-host example.com -- CMD    Let it reach one host
  pinfold run -d -- CMD                          Leave it running, and print its id
  pinfold logs -f last                           Follow the newest run
  pinfold why last                               Say what went wrong, and how to mend it

RUN is an id, a unique prefix of one, or `last`. The daemon is the one at --socket, else the private one of
$PINFOLD_HOME, else the system's, else your own. The private and your own start when they are needed.";

/// Runs AI coding agents on a host without trusting them
#[derive(Parser)]
#[command(name = "pinfold", version, after_help = EXAMPLES)]
struct Cli {
    /// The daemon's socket
    #[arg(
        long,
        global = true,
        env = "PINFOLD_SOCKET",
        value_name = "PATH",
        display_order = 900,
        hide_env_values = true
    )]
    socket: Option<String>,
    #[command(subcommand)]
    command: Command,
}

// Only the command that is given has its arguments built.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run an agent or a command in the sandbox
    Run(Box<run::Args>),
    /// List live runs, or all with -a
    Ps(ps::Args),
    /// Show all that is known of a run
    Show(show::Args),
    /// Print a run's output
    Logs(logs::Args),
    /// Print what happened in a run
    Events(events::Args),
    /// Find runs by the words in their prompts, commands, results and output
    Search(search::Args),
    /// Say why a run failed or is stuck, and what would mend it
    Why(why::Args),
    /// Wait for a run to end, and exit as it did
    Wait(wait::Args),
    /// Take over the terminal of a run that has one; Ctrl-P Ctrl-Q detaches
    Attach(attach::Args),
    /// Stop a run: SIGTERM, its grace, then SIGKILL to all that it started
    Stop(stop::Args),
    /// Answer what runs ask under an `ask` rule; with nobody connected, it is denied
    Approve(approve::Args),
    /// Give a live run more time
    Extend(extend::Args),
    /// Work on an isolated checkout, over as many runs as it takes
    #[command(subcommand)]
    Task(Box<task::Command>),
    /// List the agent CLIs that are installed, and the named agents
    Adapters(adapters::Args),
    /// Sign an agent CLI in, within its private home
    Login(Box<login::Args>),
    /// Total tokens and cost, by agent and day
    Usage(usage::Args),
    /// Serve a console for the browser, on loopback
    Ui(ui::Args),
    /// Show the daemon and its sandbox; fails if runs are refused for lack of one
    Status(status::Args),
    /// Try each backend on this host, and say how to mend what fails
    Doctor(doctor::Args),
    /// See what a run would be allowed
    #[command(subcommand)]
    Policy(Box<policy::Command>),
    /// Remove ended runs that are past their retention
    Gc(gc::Args),
    /// Build the indexes again from the runs' own files
    Reindex(print::Format),
    /// Take no new runs, and wait for the accepted ones to end
    Drain(drain::Args),
    /// End every run, and then the daemon
    Shutdown(shutdown::Args),
    /// Change how much the daemon logs, until its next reload or restart
    LogLevel(log_level::Args),
    /// Work with the daemon's config
    #[command(subcommand)]
    Config(config::Command),
    /// Print a script that completes pinfold's commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    Man { directory: PathBuf },
    /// Run the daemon in the foreground
    Serve(Box<Options>),
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Client(#[from] client::Error),
    #[error(transparent)]
    Start(#[from] daemon::StartError),
    #[error(transparent)]
    Config(#[from] crate::config::ConfigError),
    #[error(transparent)]
    Policy(#[from] ParseError),
    #[error(transparent)]
    NoHome(#[from] NoHome),
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The exit code.
type Done = Result<u8, Failure>;

pub fn main() -> ExitCode {
    if let Some(code) = roles::play() {
        return code;
    }
    let done = match Cli::try_parse_from(run::prompt::arguments()) {
        Ok(cli) => dispatch(cli),
        Err(error) if !error.use_stderr() => error.exit(),
        Err(error) => {
            print::usage_error(&error);
            Ok(if passes_code() { Outcome::REFUSED } else { 2 })
        }
    };
    ExitCode::from(match done {
        Ok(code) => code,
        // Whoever was reading has had enough, as `head` does.
        Err(Failure::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => Signal::PIPE.exit_code(),
        Err(failure) => {
            print::say(failure);
            if passes_code() { Outcome::REFUSED } else { 1 }
        }
    })
}

/// Whether the command that was typed can exit as a run did. Its own failure then needs a code that runs rarely use.
fn passes_code() -> bool {
    let typed = Cli::command().ignore_errors(true).try_get_matches().unwrap_or_default();
    match typed.subcommand() {
        Some(("task", task)) => {
            matches!(task.subcommand_name(), Some("run" | "follow-up" | "request-changes"))
        }
        other => matches!(other, Some(("run" | "wait" | "attach" | "login", _))),
    }
}

fn dispatch(Cli { socket, command }: Cli) -> Done {
    let socket = socket.filter(|socket| !socket.is_empty()).map(PathBuf::from);
    let command = match command {
        Command::Serve(mut options) => {
            options.socket = socket;
            return Ok(daemon::serve(*options).map(|()| 0)?);
        }
        Command::Config(command) => return config::main(command),
        Command::Completions { shell } => return manual::completions(shell),
        Command::Man { directory } => return manual::pages(&directory),
        command => command,
    };
    let client = find_daemon(socket)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let done = runtime.block_on(async {
        match command {
            Command::Run(args) => run::main(&client, *args).await,
            Command::Ps(args) => ps::main(&client, args).await,
            Command::Show(args) => show::main(&client, args).await,
            Command::Logs(args) => logs::main(&client, args).await,
            Command::Events(args) => events::main(&client, args).await,
            Command::Wait(args) => wait::main(&client, args).await,
            Command::Why(args) => why::main(&client, args).await,
            Command::Adapters(args) => adapters::main(&client, args).await,
            Command::Login(args) => login::main(&client, *args).await,
            Command::Usage(args) => usage::main(&client, args).await,
            Command::Ui(args) => ui::main(&client, args).await,
            Command::Approve(args) => approve::main(&client, args).await,
            Command::Task(command) => task::main(&client, *command).await,
            Command::Search(args) => search::main(&client, args).await,
            Command::Reindex(format) => reindex::main(&client, format).await,
            Command::Attach(args) => attach::main(&client, args).await,
            Command::Doctor(args) => doctor::main(&client, args).await,
            Command::Policy(command) => policy::main(&client, *command).await,
            Command::Stop(args) => stop::main(&client, args).await,
            Command::Extend(args) => extend::main(&client, args).await,
            Command::Status(args) => status::main(&client, args).await,
            Command::Gc(args) => gc::main(&client, args).await,
            Command::Drain(args) => drain::main(&client, args).await,
            Command::LogLevel(args) => log_level::main(&client, args).await,
            Command::Shutdown(args) => shutdown::main(client, args).await,
            Command::Serve(_) | Command::Config(_) | Command::Completions { .. } | Command::Man { .. } => {
                unreachable!("these need no daemon, and have returned above")
            }
        }
    });
    // A write to a pipe that nobody reads may never return.
    runtime.shutdown_background();
    done
}

fn find_daemon(socket: Option<PathBuf>) -> Result<Client, NoHome> {
    let own = |layout| Client::new(crate::config::socket_of(&layout)).starting_daemon(true);
    if let Some(client) = socket.map(Client::new).or_else(|| Layout::private().map(own)) {
        return Ok(client);
    }
    let system = crate::config::socket_of(&Layout::system());
    // A socket that is there but closed to this user is an error, and no reason to go around the admin.
    if system.try_exists().unwrap_or(true) { Ok(Client::new(system)) } else { Layout::per_user().map(own) }
}
