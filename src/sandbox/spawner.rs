//! The thread of init that starts the agent, and any later command.
//!
//! A seccomp filter holds for one thread and what that thread starts. Landlock's filter makes file calls wait for the
//! keeper, and init must end the run when the keeper is dead. So that filter goes on a thread of its own.

use std::{io, sync::mpsc};

type Job = Box<dyn FnOnce() + Send>;

/// By default, the calling thread does the work.
#[derive(Default)]
pub struct Spawner(Option<mpsc::Sender<Job>>);

impl Spawner {
    /// The thread lives as long as this does, since a child can ask for a signal when its parent thread ends.
    #[cfg(target_os = "linux")]
    pub fn on_own_thread() -> io::Result<Self> {
        let (jobs, waiting) = mpsc::channel::<Job>();
        std::thread::Builder::new().spawn(move || {
            for job in waiting {
                job();
            }
        })?;
        Ok(Self(Some(jobs)))
    }

    pub fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let Some(jobs) = &self.0 else { return job() };
        let (sender, result) = mpsc::channel();
        let _ = jobs.send(Box::new(move || drop(sender.send(job()))));
        result.recv().map_err(|_| io::Error::other("the thread that starts the agent has ended"))?
    }
}
