//! Commands in live runs. The keeper starts each, and says where it is in the run's log. All else is read from there, so
//! a restart of the daemon loses nothing.

use std::{collections::hash_map::Entry, io, sync::Arc, time::Duration};

use super::{
    Caller, EventFeed, RunControl, RunError, RunReader, blocking, control,
    followers::{Follower, Followers},
    live::Live,
    spec_builder,
};
use crate::{
    ipc::{
        control::{ExecPlace, Reply, Request},
        log::{LogEntry, Position},
    },
    model::{
        Event, EventKind, Exec, ExecEnd, ExecPage, ExecRequest, ExecStart, Idempotency, RunId, Signal, Span,
        State, hex_digest,
    },
    policy,
};

const BATCH: usize = 1000;
const BATCH_BYTES: u64 = 256 << 10;

pub struct Execs {
    pub(super) control: Arc<RunControl>,
    pub(super) reader: Arc<RunReader>,
}

fn check(request: &ExecRequest) -> Result<(), RunError> {
    let ExecRequest { command, cwd, env, timeout_ms, tty, tty_size, abandon_after_ms, .. } = request;
    policy::env::check_count(env.0.len())?;
    let variables: Vec<_> = env.0.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let faults = [
        (
            command.first().is_none_or(String::is_empty),
            "`command` is an array that starts with the program to run",
        ),
        (spec_builder::is_too_long(command), spec_builder::LONG_COMMAND),
        (spec_builder::is_too_long(&variables), "`env` is over 1 MiB, or has a value over 128 KiB"),
        (
            command.iter().chain(&variables).any(|word| word.contains('\0')),
            "`command` or `env` has a NUL byte in it",
        ),
        (
            env.0.keys().any(|name| name.is_empty() || name.contains('=')),
            "a name in `env` is empty, or has an = in it",
        ),
        (cwd.as_ref().is_some_and(|cwd| cwd.as_os_str().len() > 4095), "`cwd` is over 4095 bytes"),
        (
            timeout_ms.is_some_and(|millis| millis == 0 || Span::from_millis(millis).is_none()),
            "`timeoutMs` is 0 or too large; leave it out for no timeout",
        ),
        (
            abandon_after_ms.is_some_and(|millis| millis == 0 || Span::from_millis(millis).is_none()),
            "`abandonAfterMs` is 0 or too large; leave it out for a command that goes on by itself",
        ),
        (tty_size.is_some() && !tty, "`ttySize` needs `tty`"),
    ];
    match faults.into_iter().find(|(found, _)| *found) {
        Some((_, fault)) => Err(RunError::Invalid(fault.into())),
        None => Ok(()),
    }
}

impl Execs {
    /// The same request with the same `key` gets the same command, also after the run has ended.
    pub async fn start(
        &self,
        caller: &Caller,
        run: &RunId,
        request: ExecRequest,
        key: Option<String>,
    ) -> Result<ExecPlace, RunError> {
        check(&request)?;
        let patience = request.abandon_after_ms.map(Duration::from_millis);
        let unseen = || RunError::Invalid("`attached` needs a caller in the daemon's pid namespace".into());
        let attached_to = if request.attached { Some(caller.process.ok_or_else(unseen)?) } else { None };
        let body = serde_json::to_vec(&ExecRequest { wait: None, ..request }).map_err(io::Error::from)?;
        let digest = |bytes: &[u8]| hex_digest(&[run.as_str().as_bytes(), bytes])[..32].to_owned();
        let idempotency = key.map(|key| Idempotency { key: digest(key.as_bytes()), request: digest(&body) });
        let exec =
            Request::Exec { by: caller.account.name.clone(), idempotency: idempotency.clone(), attached_to };
        let asked = async {
            let live = self.control.running(run).await?;
            let place = place_in(self.control.send_with(&live, exec, Some(&body)).await?)?;
            if let Some(patience) = patience {
                self.kill_if_abandoned(live, place.id, patience);
            }
            Ok(place)
        };
        match (asked.await, idempotency) {
            (Err(ended @ RunError::Ended(_)), Some(sent)) => {
                let key = sent.key.clone();
                match self
                    .search(run, move |start| start.idempotency.as_ref().is_some_and(|it| it.key == key))
                    .await?
                {
                    Some((place, start)) if start.idempotency == Some(sent) => Ok(place),
                    Some((place, _)) => Err(RunError::ExecKeyReused(place.id)),
                    None => Err(ended),
                }
            }
            (answer, _) => answer,
        }
    }

    fn kill_if_abandoned(&self, live: Arc<Live>, id: u32, patience: Duration) {
        let followers = Arc::new(Followers::default());
        match live.exec_followers.lock().entry(id) {
            Entry::Vacant(entry) => entry.insert(followers.clone()),
            // The request was repeated.
            Entry::Occupied(_) => return,
        };
        let control = self.control.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = live.ended() => {}
                () = followers.gone_for(patience) => {
                    // It has usually ended by itself.
                    let _ = control.send(&live, Request::SignalExec(id, Signal::KILL)).await;
                }
            }
            live.exec_followers.lock().remove(&id);
        });
    }

    pub async fn find(&self, run: &RunId, id: u32) -> Result<ExecPlace, RunError> {
        if let Some(live) = self.control.scheduler.live(run)
            && let Ok(Reply::Exec(place)) = self.control.send(&live, Request::FindExec(id)).await
        {
            return Ok(place);
        }
        Ok(self.search(run, move |start| start.exec_id == id).await?.ok_or(RunError::NoExec)?.0)
    }

    /// For the requests that act on a running command. `bytes` wait for as long as the command takes to read them.
    pub async fn order(&self, run: &RunId, request: Request, bytes: Option<&[u8]>) -> Result<(), RunError> {
        let live = self.control.running(run).await?;
        match bytes {
            Some(_) => {
                control::interpret(run, control::ask(&self.control.store.files, run, request, bytes).await)?
            }
            None => self.control.send(&live, request).await?,
        };
        Ok(())
    }

    /// The command's events from `after` on.
    pub async fn feed(&self, run: &RunId, place: ExecPlace, after: u64) -> Result<ExecFeed, RunError> {
        let live = self.control.scheduler.live(run);
        // A feed that skipped events which are yet to come might skip the command's end, and wait for ever.
        let is_ahead = live.as_ref().is_some_and(|live| after > live.watch().borrow().seq);
        let skipped = if is_ahead { 0 } else { after };
        let feed = self.reader.feed_from(run, place.start, skipped.max(place.start.seq)).await?;
        Ok(ExecFeed {
            id: place.id,
            after,
            _follower: live.and_then(|live| Some(live.exec_followers.lock().get(&place.id)?.add())),
            feed: Some(feed).filter(|_| place.end_seq.is_none_or(|end| after < end)),
        })
    }

    /// The command as it is now, or with `wait` once it has ended.
    pub async fn get(&self, run: &RunId, place: ExecPlace, wait: bool) -> Result<Exec, RunError> {
        let mut feed = self.feed(run, place, 0).await?;
        let (mut exec, mut output, mut truncated) = (None, [Vec::new(), Vec::new()], false);
        let mut must_wait = true;
        while !feed.is_finished() {
            if must_wait {
                feed.changed().await;
            }
            let (events, is_all) = feed.read().await?;
            for Event { time, kind, .. } in events {
                let (stream, chunk) = match (kind, &mut exec) {
                    (EventKind::Stdout(chunk), _) => (&mut output[0], chunk.0),
                    (EventKind::Stderr(chunk), _) => (&mut output[1], chunk.0),
                    (EventKind::ExecStarted(start), _) => {
                        exec = Some(Exec::started(run.clone(), time, start));
                        continue;
                    }
                    (EventKind::ExecEnded(end), Some(exec)) => {
                        exec.end(time, end);
                        continue;
                    }
                    (EventKind::Warning { .. }, _) => {
                        truncated = true;
                        continue;
                    }
                    _ => continue,
                };
                let room = Exec::MAX_OUTPUT - stream.len();
                truncated |= chunk.len() > room;
                stream.extend_from_slice(&chunk[..chunk.len().min(room)]);
            }
            must_wait = wait || exec.is_none() || place.end_seq.is_some();
            if !must_wait && (is_all || truncated) {
                break;
            }
        }
        let mut exec = Exec { truncated, ..exec.ok_or(RunError::NoExec)? };
        exec.set_output(&output[0], &output[1]);
        Ok(exec)
    }

    /// The commands after the one with the id `after`, without their output.
    pub async fn list(&self, run: &RunId, after: u32, limit: usize) -> Result<ExecPage, RunError> {
        let has_ended = self.reader.get(run).await?.ended_at;
        let (mut log, run) = (self.reader.open_log(run, Position::default()).await?, run.clone());
        blocking(move || {
            let (mut execs, mut has_more) = (Vec::<Exec>::new(), false);
            while let Some((time, entry)) = log.next_entry()? {
                match entry {
                    LogEntry::Event(EventKind::ExecStarted(_)) if execs.len() == limit => has_more = true,
                    LogEntry::Event(EventKind::ExecStarted(start)) if start.exec_id > after => {
                        execs.push(Exec::started(run.clone(), time, start))
                    }
                    LogEntry::Event(EventKind::ExecEnded(end)) => {
                        if let Ok(index) = execs.binary_search_by_key(&end.exec_id, |exec| exec.id) {
                            execs[index].end(time, end);
                        }
                    }
                    _ => {}
                }
            }
            if let Some(time) = has_ended {
                for exec in execs.iter_mut().filter(|exec| !exec.state.is_final()) {
                    exec.end(time, lost(exec.id));
                }
            }
            Ok(ExecPage { next: execs.last().filter(|_| has_more).map(|last| last.id), execs })
        })
        .await
    }

    /// For a run whose keeper cannot be asked.
    async fn search(
        &self,
        run: &RunId,
        is_wanted: impl Fn(&ExecStart) -> bool + Send + 'static,
    ) -> Result<Option<(ExecPlace, ExecStart)>, RunError> {
        let mut log = self.reader.open_log(run, Position::default()).await?;
        blocking(move || {
            let (mut found, mut before) = (None, log.position());
            while let Some((_, entry)) = log.next_entry()? {
                match (entry, &mut found) {
                    (LogEntry::Event(EventKind::ExecStarted(start)), None) if is_wanted(&start) => {
                        found = Some((ExecPlace { id: start.exec_id, start: before, end_seq: None }, start));
                    }
                    (LogEntry::Event(EventKind::ExecEnded(end)), Some((place, _)))
                        if end.exec_id == place.id =>
                    {
                        place.end_seq = Some(log.position().seq);
                        break;
                    }
                    _ => {}
                }
                before = log.position();
            }
            Ok(found)
        })
        .await
    }
}

fn place_in(reply: Reply) -> Result<ExecPlace, RunError> {
    match reply {
        Reply::Exec(place) => Ok(place),
        _ => Err(RunError::NoExec),
    }
}

fn lost(exec_id: u32) -> ExecEnd {
    let message = Some("the run ended, and has no record of how the command did".into());
    ExecEnd { exec_id, state: State::Lost, exit_code: None, signal: None, message }
}

/// One command's events: `exec_started`, its output as `stdout` and `stderr`, and `exec_ended`. Each has its `seq` in the run.
pub struct ExecFeed {
    id: u32,
    after: u64,
    /// `None` after the command's end.
    feed: Option<EventFeed>,
    _follower: Option<Follower>,
}

impl ExecFeed {
    pub fn is_finished(&self) -> bool {
        self.feed.is_none()
    }

    /// Returns when there may be more to read.
    pub async fn changed(&mut self) {
        if let Some(feed) = &mut self.feed {
            feed.changed().await;
        }
    }

    /// The next few, and whether the run has no more events for now.
    pub async fn read(&mut self) -> io::Result<(Vec<Event>, bool)> {
        let Some(feed) = self.feed.take() else { return Ok((Vec::new(), true)) };
        let (all, feed) = feed.read(BATCH, BATCH_BYTES, |events| events).await?;
        let (mut own, is_all) = (Vec::new(), all.is_empty());
        for event in all {
            let kind = match event.kind {
                EventKind::ExecStarted(start) if start.exec_id == self.id => EventKind::ExecStarted(start),
                EventKind::ExecStdout { exec_id, chunk } if exec_id == self.id => EventKind::Stdout(chunk),
                EventKind::ExecStderr { exec_id, chunk } if exec_id == self.id => EventKind::Stderr(chunk),
                EventKind::ExecEnded(end) if end.exec_id == self.id => EventKind::ExecEnded(end),
                EventKind::Ended { .. } => EventKind::ExecEnded(lost(self.id)),
                // What is lost may have been this command's.
                damage @ EventKind::Warning { about: Some(crate::model::Concern::Damaged), .. } => damage,
                _ => continue,
            };
            let is_last = matches!(kind, EventKind::ExecEnded(_));
            if event.seq > self.after {
                own.push(Event { kind, ..event });
            }
            if is_last {
                return Ok((own, true));
            }
        }
        self.feed = Some(feed).filter(|feed| !feed.is_finished());
        Ok((own, is_all))
    }
}
