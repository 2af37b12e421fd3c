//! `pinfold cp`.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use bytes::{Buf, Bytes};
use futures_util::stream::poll_fn;
use tokio::{sync::mpsc, task::spawn_blocking};

use super::{CommandResult, Failure};
use crate::{
    client::Client,
    ipc::files::Upload,
    workspace::transfer::{self, BUFFER, Replacement},
};

const AFTER_HELP: &str = "\
One of the two paths is RUN:PATH. There, a relative path starts at the run's directory, and pinfold can reach just what the \
run can. The other is a path on this host, or - for stdin or stdout. Write ./NAME for a name that has a colon in it.

As with `cp -r`, the source goes inside a destination that is a directory, and DIR/. copies what is in DIR. A link inside \
a directory is copied as a link.

Examples:
  pinfold cp data.csv last:
  pinfold cp last:/tmp/report ./report";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// What to copy
    source: String,
    /// Where to put it
    destination: String,
    /// Changes nothing, since a directory is always copied whole
    #[arg(short = 'r', short_alias = 'R', long, hide = true)]
    recursive: bool,
}

pub async fn main(client: &Client, Args { source, destination, .. }: Args) -> CommandResult {
    let (run, copied) = match (in_run(&source), in_run(&destination)) {
        (Some((run, path)), None) => (run, download(client, run, path, &destination).await),
        (None, Some((run, path))) => (run, upload(client, &source, run, path).await),
        _ => return Err(Failure::Usage("exactly one of the two paths must be RUN:PATH".into())),
    };
    let skipped = match copied {
        Err(Failure::Client(error)) if error.has_code("run_ended") => {
            return Err(Failure::Usage(format!(
                "{error}; `pinfold run --idle --workspace-of {run}` starts a run in its workspace, to copy with"
            )));
        }
        copied => copied?,
    };
    match skipped {
        Some(skipped) => Err(Failure::Usage(format!("copied all but {skipped}"))),
        None => Ok(0),
    }
}

fn in_run(argument: &str) -> Option<(&str, &str)> {
    let (run, path) = argument.split_once(':').filter(|(run, _)| !run.is_empty() && !run.contains('/'))?;
    Some((run, if path.is_empty() { "." } else { path }))
}

/// The name that `source` has inside a destination. `DIR/.` has none.
fn name_of(source: &str) -> Option<String> {
    let name = source.trim_end_matches('/').rsplit('/').next()?;
    if ["", ".", "..", "~", "-"].contains(&name) { None } else { Some(name.into()) }
}

fn failed(action: &str, path: &Path, error: io::Error) -> Failure {
    Failure::Usage(format!("cannot {action} {path:?}: {error}"))
}

/// Returns what was left out.
pub async fn upload(client: &Client, source: &str, run: &str, path: &str) -> Result<Option<String>, Failure> {
    let local = PathBuf::from(source);
    let unreadable = |error| failed("read", &local, error);
    let file = File::open(if source == "-" { "/dev/stdin" } else { source }).map_err(unreadable)?;
    let found = file.metadata().map_err(unreadable)?;
    let skipped = if found.is_dir() { transfer::survey(&local).map_err(unreadable)? } else { None };
    let mode = (found.is_file() && source != "-").then_some(found.mode() & 0o777);
    let upload = Upload { is_archive: found.is_dir(), mode, keeps_mode: true, name: name_of(source) };
    let (sender, mut pieces) = mpsc::channel(4);
    let top = local.clone();
    let reading = spawn_blocking(move || {
        let read = if found.is_dir() {
            transfer::pack(&top, PieceSender(&sender))
        } else {
            send_file(file, &sender)
        };
        if read.is_err() {
            // An end without this would pass for the whole.
            let _ = sender.blocking_send(Err(io::ErrorKind::Interrupted.into()));
        }
        read
    });
    let uploaded =
        client.upload_as(run, path, upload, poll_fn(move |context| pieces.poll_recv(context))).await;
    if !matches!(uploaded, Err(crate::client::Error::Refused { .. }))
        && let Err(error) = reading.await.map_err(io::Error::from)?
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        return Err(unreadable(error));
    }
    uploaded?;
    Ok(skipped)
}

type Pieces = mpsc::Sender<io::Result<Bytes>>;

fn send_file(file: File, pieces: &Pieces) -> io::Result<()> {
    loop {
        let mut piece = Vec::with_capacity(BUFFER);
        if (&file).take(BUFFER as u64).read_to_end(&mut piece)? == 0 {
            return Ok(());
        }
        pieces.blocking_send(Ok(piece.into())).map_err(|_| io::ErrorKind::BrokenPipe)?;
    }
}

struct PieceSender<'a>(&'a Pieces);

impl Write for PieceSender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns what was left out.
async fn download(
    client: &Client,
    run: &str,
    path: &str,
    destination: &str,
) -> Result<Option<String>, Failure> {
    let mut download = client.download(run, path).await?;
    let mut local = PathBuf::from(destination);
    let name = name_of(path).filter(|_| destination != "-" && (local.is_dir() || destination.ends_with('/')));
    let is_named = name.is_none();
    local.extend(name);
    let (sender, pieces) = mpsc::channel(4);
    let (place, is_archive, mode) = (local.clone(), download.is_archive, download.mode);
    let writing = spawn_blocking(move || {
        store(PieceReceiver(pieces, Bytes::new()), &place, is_named, is_archive, mode)
    });
    let received = loop {
        match download.next().await {
            Ok(Some(piece)) if sender.send(Ok(piece.clone())).await.is_ok() => {}
            Ok(_) => break Ok(()),
            Err(error) => {
                let _ = sender.send(Err(io::ErrorKind::UnexpectedEof.into())).await;
                break Err(error);
            }
        }
    };
    drop(sender);
    let written = writing.await.map_err(io::Error::from)?;
    received?;
    written.map_err(|error| {
        if error.kind() == io::ErrorKind::BrokenPipe { error.into() } else { failed("write", &local, error) }
    })?;
    Ok(download.skipped)
}

/// `is_named` says whether the user typed all of `place`. If not, a link there may be one that an agent left.
fn store(
    mut content: PieceReceiver,
    place: &Path,
    is_named: bool,
    is_archive: bool,
    mode: u32,
) -> io::Result<()> {
    if place == Path::new("-") {
        return content.write_to(&mut io::stdout().lock());
    }
    if is_archive && !is_named && place.is_symlink() {
        return Err(io::Error::other("it is a symbolic link; name the directory to write to"));
    }
    if is_archive {
        return transfer::unpack(place, content);
    }
    if is_named && place.metadata().is_ok_and(|found| !found.is_file()) {
        return content.write_to(&mut File::options().write(true).open(place)?);
    }
    let real = if is_named { place.canonicalize().unwrap_or(place.into()) } else { place.into() };
    let replacement = Replacement::begin(&real, mode)?;
    content.write_to(&mut replacement.file())?;
    replacement.finish()
}

/// The pieces to come, and what is left of the last one.
struct PieceReceiver(mpsc::Receiver<io::Result<Bytes>>, Bytes);

impl PieceReceiver {
    fn write_to(&mut self, file: &mut impl Write) -> io::Result<()> {
        while let Some(piece) = self.0.blocking_recv() {
            file.write_all(&piece?)?;
        }
        file.flush()
    }
}

impl Read for PieceReceiver {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.1.is_empty() {
            let Some(piece) = self.0.blocking_recv() else { return Ok(0) };
            self.1 = piece?;
        }
        (&mut self.1).reader().read(buffer)
    }
}
