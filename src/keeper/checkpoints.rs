//! Takes a run's checkpoints at the right moments, off the keeper's own thread, and records each.

use std::{cell::Cell, io, rc::Rc, sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    task::{spawn_blocking, spawn_local},
    time::sleep,
};

use super::logger::RunLogger;
use crate::{
    ipc::launch::Launch,
    model::{Checkpoint, CheckpointNeed, Concern, EventKind, Outcome, Reason, printable},
    sys::heap,
    workspace::checkpoint::{Checkpointer, Coverage},
};

/// After this long, whoever waits for the run to start is told why.
const SLOW: Duration = Duration::from_secs(3);
/// Of the skipped paths in one message.
const MAX_NAMED: usize = 10;

pub struct RunCheckpoints {
    checkpointer: Arc<Checkpointer>,
    logger: Rc<RunLogger>,
    turns_ended: Cell<u32>,
    /// How many turns have had their checkpoint, or failed to.
    turns_done: watch::Sender<u32>,
    has_warned: Cell<bool>,
}

impl RunCheckpoints {
    /// Takes the first, if the run is to have any. `ended` gives the reason if the run is ended meanwhile.
    pub async fn begin(
        launch: &Launch,
        coverage: Option<Coverage>,
        logger: &Rc<RunLogger>,
        ended: impl Future<Output = Outcome>,
    ) -> Result<Option<Rc<Self>>, Outcome> {
        let (Some(need), Some(coverage)) = (launch.spec.checkpoint, coverage) else { return Ok(None) };
        if need == CheckpointNeed::Optional && !coverage.is_writable {
            return Ok(None);
        }
        let checkpoints = Rc::new(Self {
            checkpointer: Checkpointer::new(
                launch.homes.clone(),
                launch.spec.id.clone(),
                launch.checkpoint_room,
            )
            .into(),
            logger: logger.clone(),
            turns_ended: Cell::new(0),
            turns_done: watch::Sender::new(0),
            has_warned: Cell::new(false),
        });
        let interruption = async {
            let mut ended = std::pin::pin!(ended);
            tokio::select! {
                outcome = &mut ended => return outcome,
                () = sleep(SLOW) => checkpoints.warn("taking a checkpoint of the workspace; later ones copy only what has changed".into()),
            }
            ended.await
        };
        let mut taking = std::pin::pin!(checkpoints.take(|it| it.start(coverage)));
        let taken = tokio::select! {
            taken = &mut taking => taken,
            outcome = interruption => {
                // It may have opened up a locked directory, and must close that again.
                checkpoints.checkpointer.cancel();
                let _ = taking.await;
                return Err(outcome);
            }
        };
        match (taken, need) {
            (Ok(first), _) => {
                if let Some(message) = name_skipped(&first) {
                    checkpoints.warn(message);
                }
                logger.event(&EventKind::Checkpoint(first));
                Ok(Some(checkpoints.clone()))
            }
            (Err(error), CheckpointNeed::Required) => {
                Err(Outcome::imposed(Reason::SpawnError, format!("cannot take a checkpoint: {error}")))
            }
            (Err(error), CheckpointNeed::Optional) => {
                checkpoints.warn(format!("this run cannot be undone, since it has no checkpoint: {error}"));
                Ok(None)
            }
        }
    }

    pub fn turn_ended(self: &Rc<Self>) {
        let turn = self.turns_ended.get() + 1;
        self.turns_ended.set(turn);
        let this = self.clone();
        spawn_local(async move {
            let _ = this.turns_done.subscribe().wait_for(|done| *done == turn - 1).await;
            match this.take(move |it| it.turn(turn)).await {
                Ok(checkpoint) => this.logger.event(&EventKind::Checkpoint(checkpoint)),
                Err(_) if this.has_warned.replace(true) => {}
                Err(error) => this
                    .warn(format!("turn {turn} has no checkpoint, and later turns may have none: {error}")),
            }
            this.turns_done.send_replace(turn);
        });
    }

    /// Returns once the last turn has its checkpoint. The next prompt waits for this.
    pub async fn settled(&self) {
        let _ = self.turns_done.subscribe().wait_for(|done| *done == self.turns_ended.get()).await;
    }

    /// Once the run's processes are gone.
    pub async fn finish(&self) {
        self.settled().await;
        match self.take(Checkpointer::end).await {
            Ok(checkpoint) => self.logger.event(&EventKind::Checkpoint(checkpoint)),
            Err(error) => self.warn(format!(
                "the run's end has no checkpoint, so an undo needs --force, and takes back later changes too: {error}"
            )),
        }
    }

    async fn take(
        &self,
        take: impl FnOnce(&Checkpointer) -> io::Result<Checkpoint> + Send + 'static,
    ) -> io::Result<Checkpoint> {
        let checkpointer = self.checkpointer.clone();
        let taking = spawn_blocking(move || {
            let taken = take(&checkpointer);
            heap::trim();
            taken
        });
        taking.await?
    }

    fn warn(&self, message: String) {
        self.logger.event(&EventKind::concern(Concern::Checkpoint, message));
    }
}

fn name_skipped(checkpoint: &Checkpoint) -> Option<String> {
    let skipped = checkpoint.skipped.iter().take(MAX_NAMED);
    let named: Vec<_> = skipped.map(|it| format!("{} ({})", printable(&it.path), it.reason)).collect();
    let more = match checkpoint.skipped_count - named.len() as u64 {
        0 => String::new(),
        more => format!(", and {more} more, which `pinfold diff --stat` lists"),
    };
    (!named.is_empty()).then(|| format!("the checkpoint skips {}{more}", named.join(", ")))
}
