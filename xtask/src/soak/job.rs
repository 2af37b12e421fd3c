//! What each run is asked to do, and so what must come of it. Pure.

use std::time::Duration;

use fastrand::Rng;

use super::mostly_short;

/// The file in the workspace to which every agent appends its job's name, before anything else.
pub const STARTS: &str = "starts";

/// The sleeper is detached twice over, and keeps the run's pipes open.
const SCRIPT: &str = r#"
echo "$1" >> "$2"
(setsid sleep "$3" &)
cat
for step in $(seq "$4"); do echo "$1 out $step"; echo "$1 err $step" >&2; sleep "$5"; done
seq "$6"
sleep "$7"
exit "$8"
"#;

/// How a caller sees its job to the end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// Over the API alone.
    Api,
    /// `pinfold run`, with stdin.
    Foreground,
    /// `pinfold logs -f`.
    Logs,
    /// `pinfold wait`.
    Wait,
    /// `pinfold stop`, after this long.
    Stop(Duration),
}

pub struct Job {
    number: usize,
    pub style: Style,
    pub exit_code: i32,
    /// Between two steps of the output, and two pieces of the input.
    pub pause: Duration,
    steps: usize,
    /// Lines in one last burst, which takes many records of the log.
    burst: usize,
    input_lines: usize,
}

impl Job {
    pub fn new(number: usize, rng: &mut Rng) -> Self {
        let style = match rng.u8(..10) {
            0..4 => Style::Api,
            4..6 => Style::Foreground,
            6..8 => Style::Logs,
            8 => Style::Wait,
            _ => Style::Stop(mostly_short(rng, Duration::from_secs(1))),
        };
        Self {
            number,
            style,
            exit_code: if rng.bool() { 0 } else { rng.i32(1..100) },
            pause: Duration::from_millis(rng.u64(..60)),
            steps: rng.usize(1..6),
            burst: if rng.u8(..8) == 0 { rng.usize(..40_000) } else { 0 },
            input_lines: if style == Style::Foreground { rng.usize(..8000) } else { 0 },
        }
    }

    /// Also its idempotency key, and the value of its `job` label.
    pub fn name(&self) -> String {
        format!("job{}", self.number)
    }

    /// An argument of the agent and of its sleeper, and of no other job's. As a time, it outlasts any job.
    pub fn mark(&self) -> String {
        format!("600.{:07}", self.number)
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.style, Style::Stop(_))
    }

    pub fn command(&self) -> Vec<String> {
        let arguments = [
            self.name(),
            STARTS.into(),
            self.mark(),
            self.steps.to_string(),
            self.pause.as_secs_f64().to_string(),
            self.burst.to_string(),
            if self.is_stopped() { self.mark() } else { "0".into() },
            self.exit_code.to_string(),
        ];
        ["sh", "-c", SCRIPT, "sh"].map(String::from).into_iter().chain(arguments).collect()
    }

    pub fn input(&self) -> String {
        (1..=self.input_lines).map(|line| format!("job{} in {line}\n", self.number)).collect()
    }

    /// Stdout and stderr, if the agent gets to its end.
    pub fn output(&self) -> [String; 2] {
        let steps = |stream| (1..=self.steps).map(move |step| format!("{} {stream} {step}\n", self.name()));
        let burst = (1..=self.burst).map(|line| format!("{line}\n"));
        [[self.input()].into_iter().chain(steps("out")).chain(burst).collect(), steps("err").collect()]
    }
}
