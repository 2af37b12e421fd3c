//! Running programs, and looking at processes.

use std::{
    fs,
    io::{Read, Write},
    process::{Child, ChildStdin, Command, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use nix::{sys::signal::Signal, unistd::Pid};
use serde_json::Value;

use super::{PATIENCE, assert_has, until, until_within};

#[derive(Debug)]
pub struct Done {
    /// -1 after a signal.
    pub code: i32,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

impl Done {
    /// Its stdout, given that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        self.ok().parse().unwrap()
    }

    #[track_caller]
    pub fn fails(self, code: i32, saying: &str) {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        assert_has(self.err, saying);
    }
}

/// A program whose output is being collected. Dropping it kills it.
pub struct Running {
    child: Child,
    streams: [Arc<Mutex<Vec<u8>>>; 2],
    readers: Vec<JoinHandle<()>>,
}

pub trait Exec {
    fn begin(&mut self) -> Running;

    fn done(&mut self) -> Done {
        self.begin().finish()
    }

    fn fed(&mut self, input: &[u8]) -> Done;
}

impl Exec for Command {
    fn begin(&mut self) -> Running {
        let mut child = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let pipes: [Box<dyn Read + Send>; 2] =
            [Box::new(child.stdout.take().unwrap()), Box::new(child.stderr.take().unwrap())];
        let streams: [Arc<Mutex<Vec<u8>>>; 2] = Default::default();
        let collect = |(mut pipe, kept): (Box<dyn Read + Send>, Arc<Mutex<Vec<u8>>>)| {
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(read @ 1..) = pipe.read(&mut buffer) {
                    kept.lock().unwrap().extend(&buffer[..read]);
                }
            })
        };
        Running { child, readers: pipes.into_iter().zip(streams.clone()).map(collect).collect(), streams }
    }

    fn fed(&mut self, input: &[u8]) -> Done {
        let mut running = self.stdin(Stdio::piped()).begin();
        let (mut stdin, input) = (running.stdin(), input.to_vec());
        thread::spawn(move || stdin.write_all(&input));
        running.finish()
    }
}

impl Running {
    pub fn pid(&self) -> i64 {
        self.child.id().into()
    }

    pub fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    pub fn out(&self) -> String {
        String::from_utf8_lossy(&self.streams[0].lock().unwrap()).into()
    }

    pub fn err(&self) -> String {
        String::from_utf8_lossy(&self.streams[1].lock().unwrap()).into()
    }

    pub fn out_len(&self) -> usize {
        self.streams[0].lock().unwrap().len()
    }

    #[track_caller]
    pub fn until_out(&self, text: &str) {
        until(&format!("it prints {text:?}"), || self.out().contains(text));
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn finish(self) -> Done {
        self.finish_within(PATIENCE)
    }

    #[track_caller]
    pub fn finish_within(mut self, patience: Duration) -> Done {
        until_within(patience, "the program ends and its output closes", || {
            self.has_ended() && self.readers.iter().all(JoinHandle::is_finished)
        });
        let bytes = self.streams[0].lock().unwrap().clone();
        Done {
            code: self.child.wait().unwrap().code().unwrap_or(-1),
            bytes,
            out: self.out(),
            err: self.err(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A `sleep` command that no other test has, to look for in the process table.
pub struct Sleeper(String);

impl Sleeper {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(format!("sleep 300.{:07}{:04}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn count(&self) -> usize {
        let line = format!("{}\0", self.0.replace(' ', "\0"));
        let lines = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
        lines.filter(|found| found == line.as_bytes()).count()
    }
}

impl std::fmt::Display for Sleeper {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

fn status(pid: i64, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

pub fn is_alive(pid: i64) -> bool {
    status(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

/// In bytes.
pub fn peak_memory(pid: i64) -> u64 {
    status(pid, "VmHWM").unwrap().trim_end_matches(" kB").parse::<u64>().unwrap() * 1024
}

/// The process called `name` above a run's agent.
pub fn ancestor(run: &Value, name: &str) -> i64 {
    let mut pid = run["pid"].as_i64().unwrap();
    while status(pid, "Name").unwrap() != name {
        pid = status(pid, "PPid").unwrap().parse().unwrap();
    }
    pid
}

pub fn kill(pid: i64, signal: Signal) {
    nix::sys::signal::kill(Pid::from_raw(pid as i32), signal).unwrap();
    // On a busy host, the other threads work on until the one that got the signal has had its turn.
    if signal == Signal::SIGSTOP {
        super::until("every thread has stopped", || {
            let mut threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            threads.all(|thread| {
                let state = status(thread.file_name().to_str().unwrap().parse().unwrap(), "State");
                state.is_none_or(|state| !state.starts_with(['R', 'S']))
            })
        });
    }
}
