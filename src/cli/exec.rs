//! `pinfold exec`.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    os::fd::AsFd,
    path::PathBuf,
};

use tokio::{
    signal::unix::{SignalKind, signal},
    task::spawn_blocking,
};

use super::{
    CommandResult, Failure, console, events,
    print::{self, OutputFormat, modes::Modes, output},
    run::{
        foreground::{Signals, stdin_is_null},
        text,
    },
};
use crate::{
    client::{Client, ExecFollower, MAX_OUTAGE},
    model::{Env, EventKind, ExecEnd, ExecRequest, RunId, Signal, Span},
    sys::terminal::RawMode,
};

const AFTER_HELP: &str = "\
The command has the run's confinement and environment, and ends when the run does. pinfold passes stdin, stdout, stderr \
and signals through, and exits with the command's exit code. The code is 124 after a timeout, and 125 if pinfold refused \
or failed.

Examples:
  pinfold run -d --idle
  pinfold exec last -- make test
  pinfold exec -t last -- bash";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// Print the command's id, and leave it going. `pinfold logs --exec ID RUN` shows its output
    #[arg(short, long)]
    detach: bool,
    /// The directory in the run to start in [default: the run's own]
    #[arg(short = 'C', long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Give the command an environment variable. NAME alone passes your own value, if the variable is set
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// End the command after this long
    #[arg(long, value_name = "DUR")]
    timeout: Option<Span>,
    /// Print the command's result as JSON once it has ended, or with --detach at once. Its stdin is closed
    #[arg(long, conflicts_with = "tty")]
    json: bool,
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    run: String,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let mut env = Env::default();
    for variable in args.tty.then(|| "TERM".to_owned()).into_iter().chain(args.env) {
        match variable.split_once('=') {
            Some((name, value)) => env.set(name, value),
            None => env
                .0
                .extend(std::env::var_os(&variable).map(text).transpose()?.map(|value| (variable, value))),
        }
    }
    let request = ExecRequest {
        command: args.command.into_iter().map(text).collect::<Result<_, _>>()?,
        cwd: args.cwd,
        env,
        timeout_ms: args.timeout.map(Span::as_millis),
        tty: args.tty,
        tty_size: if args.tty { console::size() } else { None },
        attached: !args.detach && !client.is_remote(),
        abandon_after_ms: (!args.detach && client.is_remote()).then_some(MAX_OUTAGE.as_millis() as u64),
        wait: Some(!args.detach),
        ..ExecRequest::default()
    };
    if args.detach || args.json {
        let exec = client.exec(&args.run, &request).await?;
        OutputFormat { json: args.json }.report(&exec, |exec| vec![exec.id.to_string()])?;
        let end = ExecEnd {
            exec_id: exec.id,
            state: exec.state,
            exit_code: exec.exit_code,
            signal: exec.signal,
            message: None,
        };
        return Ok(if exec.state.is_final() { end.process_exit_code() } else { 0 });
    }
    let request = ExecRequest { open_stdin: args.tty || !stdin_is_null(), ..request };
    let follower = client.spawn(&args.run, &request).await?;
    let (run, id) = (follower.run().clone(), follower.id());
    if request.open_stdin {
        tokio::spawn(pass_stdin(client.clone(), run.clone(), id));
    }
    if request.tty {
        tokio::spawn(pass_size(client.clone(), run.clone(), id));
    }
    let signals = Signals::listen()?;
    let end = tokio::select! {
        end = follow(follower, request.tty) => end,
        undelivered = signals.pass(async |signal: Signal| client.signal_exec(&run, id, signal).await.is_ok()) => return Ok(undelivered.exit_code()),
    };
    // As with `| head`. A remote daemon would wait a while for this process to come back.
    if matches!(end, Err(Failure::Io(_))) && client.is_remote() {
        let _ = client.signal_exec(&run, id, Signal::KILL).await;
    }
    let end = end?;
    if let Some(message) = &end.message {
        print::say(message);
    }
    Ok(end.process_exit_code())
}

/// Writes the command's output, and returns how it ended.
async fn follow(mut follower: ExecFollower, has_terminal: bool) -> Result<ExecEnd, Failure> {
    let _raw = if has_terminal { RawMode::enter(io::stdin().as_fd()) } else { None };
    let mut modes = (has_terminal && io::stdout().is_terminal()).then(Modes::default);
    let mut end = None;
    while let Some(batch) = follower.next().await? {
        let mut has_output = false;
        for event in &batch {
            match (&event.kind, &mut modes) {
                (EventKind::Stdout(chunk), Some(modes)) => modes.follow(&chunk.0),
                (EventKind::ExecEnded(ended), _) => end = Some(ended.clone()),
                _ if events::is_damage_warning(event) => print::say(events::INCOMPLETE),
                _ => {}
            }
            has_output |= matches!(event.kind, EventKind::Stdout(_) | EventKind::Stderr(_));
        }
        // On another thread, so that signals still pass while nobody reads the output.
        if has_output {
            spawn_blocking(move || output::write(&batch, [false; 2])).await.map_err(io::Error::from)??;
        }
    }
    if let Some(modes) = modes {
        output::write_all(io::stdout().as_fd(), modes.reset_sequence().as_bytes())?;
    }
    end.ok_or_else(|| Failure::Usage("the command's events stopped before its end".into()))
}

async fn pass_stdin(client: Client, run: RunId, id: u32) {
    let mut input = console::Stdin::read();
    while let Some((chunk, offset)) = input.next().await {
        let close = chunk.is_empty();
        if client.send_exec_stdin(&run, id, chunk, offset, close).await.is_err() {
            return;
        }
    }
}

async fn pass_size(client: Client, run: RunId, id: u32) -> io::Result<()> {
    let mut resized = signal(SignalKind::window_change())?;
    while let Some(size) = console::size() {
        let _ = client.resize_exec(&run, id, size).await;
        resized.recv().await;
    }
    Ok(())
}
