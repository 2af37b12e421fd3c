//! Carries on a run's conversation with its adapter's CLI: records what is made of its output, passes it its
//! prompts, and reports the agent's phase for the deadlines.

use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
    time::Instant,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe,
    sync::watch,
    task::spawn_local,
};

use super::{
    budget::RunBudget,
    checkpoints::RunCheckpoints,
    deadlines::{Activity, AgentPhase},
    file_denials::FileDenialDetector,
    gateway::Gateway,
    logger::RunLogger,
    streams::Inlet,
};
use crate::{
    adapter::{Conversation, ConversationStep, MAX_PROMPT, Phase},
    ipc::{launch::Launch, log::OutputStream},
    model::{self, AgentSpec, EventKind, Outcome, Purpose, Reason},
};

/// Of replies that the CLI has asked for and does not read.
const MAX_UNSENT: usize = 1 << 20;
const STDERR_KEPT: usize = 2048;

pub struct AgentSession {
    conversation: RefCell<Conversation>,
    assignment: AgentSpec,
    logger: Rc<RunLogger>,
    budget: Rc<RunBudget>,
    file_denials: Rc<FileDenialDetector>,
    checkpoints: Option<Rc<RunCheckpoints>>,
    last_progress: Cell<Option<Instant>>,
    /// Whether the caller may yet send a prompt.
    more_prompts: Cell<bool>,
    unsent: RefCell<Vec<u8>>,
    first_stderr: RefCell<Vec<u8>>,
    ending: RefCell<Option<Outcome>>,
    /// Ticks when the phase changes, there is something to send, or the run must end.
    pub changed: watch::Sender<()>,
}

impl AgentSession {
    /// `None` for any run but an adapter's unattended work, or a passthrough run whose output can be read.
    pub fn of(
        launch: &Launch,
        cwd: &str,
        gateway: &Gateway,
        file_denials: &Rc<FileDenialDetector>,
        checkpoints: &Option<Rc<RunCheckpoints>>,
    ) -> Option<Rc<Self>> {
        let (spec, files) = (&launch.spec, &launch.values.files);
        let is_followed = |it: &AgentSpec| {
            if it.passthrough { it.stream != model::Stream::Text } else { it.purpose == Purpose::Work }
        };
        let assignment = spec.assignment.clone().filter(is_followed)?;
        // Only its caller knows when a passthrough run is done.
        let more_prompts = Cell::new(spec.open_stdin || assignment.passthrough);
        Some(Rc::new(Self {
            conversation: Conversation::new(&assignment, cwd, files, spec.rules.limits.repeats).into(),
            assignment,
            logger: gateway.logger.clone(),
            budget: gateway.budget.clone(),
            file_denials: file_denials.clone(),
            checkpoints: checkpoints.clone(),
            last_progress: Cell::new(None),
            more_prompts,
            unsent: RefCell::default(),
            first_stderr: RefCell::default(),
            ending: RefCell::default(),
            changed: watch::Sender::new(()),
        }))
    }

    pub fn only_watches(&self) -> bool {
        self.assignment.passthrough
    }

    /// Returns where the caller's input is to go, and the text to send there first.
    pub fn open(self: &Rc<Self>, stdin: Inlet) -> io::Result<(Inlet, String)> {
        let prompt = self.assignment.prompt.clone();
        if !self.assignment.takes_turns {
            return Ok((stdin, prompt.unwrap_or_default()));
        }
        self.step(Conversation::greet);
        if let Some(prompt) = &prompt {
            self.step(|conversation| conversation.ask(prompt));
        }
        let (from_caller, prompts) = pipe::pipe()?;
        spawn_local(self.clone().take_prompts(prompts));
        spawn_local(self.clone().send(stdin.pipe));
        Ok((from_caller.into(), String::new()))
    }

    pub fn recv(&self, stream: OutputStream, bytes: &[u8]) {
        match stream {
            OutputStream::Stdout => self.step(|conversation| conversation.feed(bytes)),
            OutputStream::Stderr => {
                self.step(|conversation| conversation.feed_stderr(bytes));
                let mut kept = self.first_stderr.borrow_mut();
                let room = STDERR_KEPT - kept.len();
                kept.extend(bytes.iter().take(room));
            }
        }
    }

    /// The run's activity for its deadlines. `plain` is what it would be for a plain command.
    pub fn activity(&self, plain: Activity) -> Activity {
        // Its caller may not have asked for the output that pinfold can read.
        let is_unread = self.only_watches() && self.last_progress.get().is_none();
        if self.conversation.borrow().is_structured() && !is_unread {
            Activity { progress: self.last_progress.get(), phase: self.phase(), ..plain }
        } else {
            plain
        }
    }

    /// Returns whether a turn was under way.
    pub fn interrupt(&self, by: &str) -> Result<bool, String> {
        let AgentSpec { adapter, takes_turns, .. } = &self.assignment;
        if self.only_watches() {
            return Err(format!("the program that started {adapter} drives its turns; interrupt it there"));
        }
        if self.conversation.borrow().phase() == Phase::Idle {
            return Ok(false);
        }
        // Its stdin is closed once there will be no more prompts.
        let is_listening = self.more_prompts.get() || self.assignment.stream == model::Stream::Acp;
        if !takes_turns || !is_listening {
            return Err(format!(
                "this run of {adapter} has one turn, and no way to interrupt it; stop the run and resume it. A run with \
                 openStdin or a terminal can be interrupted"
            ));
        }
        self.step(|conversation| conversation.interrupt(by));
        Ok(true)
    }

    pub fn ending(&self) -> Option<Outcome> {
        self.ending.take()
    }

    pub fn lingering(&self) -> Outcome {
        self.conversation.borrow().lingering()
    }

    /// After the last of the output.
    pub fn finish(&self, report: Option<&str>) {
        self.step(|conversation| conversation.finish(report));
    }

    pub fn judge(&self, natural: Outcome) -> Outcome {
        let AgentSpec { adapter, refuses_root, .. } = &self.assignment;
        let blames_root = String::from_utf8_lossy(&self.first_stderr.borrow()).contains("root");
        let never_began = natural.exit_code != Some(0) && self.last_progress.get().is_none();
        if *refuses_root
            && !self.only_watches()
            && blames_root
            && never_began
            && nix::unistd::geteuid().is_root()
        {
            let message = format!(
                "{adapter} will not run unattended as root; run pinfold as an ordinary user, or use the system daemon with --user"
            );
            return Outcome { reason: Reason::SpawnError, message: Some(message), ..natural };
        }
        self.conversation.borrow().judge(natural)
    }

    fn phase(&self) -> AgentPhase {
        let conversation = self.conversation.borrow();
        match conversation.phase() {
            Phase::InTool => AgentPhase::InTool,
            Phase::Idle | Phase::Waiting | Phase::Busy if self.more_prompts.get() => AgentPhase::Resting,
            Phase::Waiting => AgentPhase::InTool,
            Phase::Idle if conversation.has_result() => AgentPhase::Done,
            Phase::Working | Phase::Busy | Phase::Idle => AgentPhase::Working,
        }
    }

    fn step(&self, act: impl FnOnce(&mut Conversation) -> ConversationStep) {
        let before = self.phase();
        let ConversationStep { events, send, progress, end } = act(&mut self.conversation.borrow_mut());
        for event in &events {
            if self.logger.failure().is_some() {
                continue;
            }
            match event {
                EventKind::Usage(usage) => self.budget.take_report(*usage),
                other => self.logger.event(other),
            }
            if let EventKind::ToolFinished { output, .. } = event {
                self.file_denials.read_text(output);
            }
            if let (EventKind::Result { .. }, Some(checkpoints)) = (event, &self.checkpoints) {
                checkpoints.turn_ended();
            }
        }
        if progress {
            self.last_progress.set(Some(Instant::now()));
        }
        if self.phase() != before || !send.is_empty() || end.is_some() {
            self.changed.send_replace(());
        }
        if self.unsent.borrow().len() < MAX_UNSENT + MAX_PROMPT {
            self.unsent.borrow_mut().extend(send);
        }
        self.ending.replace_with(|first| first.take().or(end));
    }

    /// Each line is a prompt, and waits until the turn before it has ended. A JSON string is one of many lines.
    async fn take_prompts(self: Rc<Self>, prompts: pipe::Receiver) {
        let (mut prompts, mut changed, mut skipping) =
            (BufReader::new(prompts), self.changed.subscribe(), false);
        loop {
            let mut line = Vec::new();
            let Ok(1..) = (&mut prompts).take(MAX_PROMPT as u64 + 1).read_until(b'\n', &mut line).await
            else {
                break;
            };
            let too_long = line.len() > MAX_PROMPT && !line.ends_with(b"\n");
            if too_long && !skipping {
                self.logger.event(&EventKind::warning("a prompt on stdin was over 4 MiB, and was not sent"));
            }
            if std::mem::replace(&mut skipping, too_long) || too_long || line.trim_ascii().is_empty() {
                continue;
            }
            while self.phase() != AgentPhase::Resting {
                let _ = changed.changed().await;
            }
            if let Some(checkpoints) = &self.checkpoints {
                checkpoints.settled().await;
            }
            let prompt = serde_json::from_slice(&line)
                .unwrap_or_else(|_| String::from_utf8_lossy(line.trim_ascii()).into_owned());
            self.step(|conversation| conversation.ask(&prompt));
        }
        self.more_prompts.set(false);
        self.last_progress.set(Some(Instant::now()));
        self.changed.send_replace(());
    }

    /// Closes the CLI's stdin once it has had all. An ACP agent needs it open until its last turn has ended.
    async fn send(self: Rc<Self>, mut stdin: pipe::Sender) {
        let mut changed = self.changed.subscribe();
        loop {
            let unsent = self.unsent.take();
            let is_needed = self.assignment.stream == model::Stream::Acp
                && self.conversation.borrow().phase() != Phase::Idle;
            if !unsent.is_empty() {
                if stdin.write_all(&unsent).await.is_err() {
                    return;
                }
            } else if self.more_prompts.get() || is_needed {
                let _ = changed.changed().await;
            } else {
                return;
            }
        }
    }
}
