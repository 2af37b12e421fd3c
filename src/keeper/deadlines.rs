//! A run's deadlines, as a function of the monotonic clock. Pure.

use std::time::{Duration, Instant};

use crate::model::{EventKind, ExtendRequest, Limits, Outcome, Reason, Span};

/// How long a CLI has to exit after its last result.
const LINGER: Duration = Duration::from_secs(5);

/// When the run last showed each sign of life.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    /// For a plain command, any output.
    pub progress: Option<Instant>,
    pub traffic: Option<Instant>,
    pub phase: AgentPhase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum AgentPhase {
    /// A plain command, of which only its output is known.
    #[default]
    Opaque,
    Working,
    /// A tool call is open, or it waits for work in the background.
    InTool,
    /// It waits for its next prompt, or for an approver.
    Resting,
    /// It has given its last result.
    Done,
}

#[derive(Debug, PartialEq)]
pub enum DeadlineCheck {
    /// Nothing can be due before this; with `None`, ever.
    WaitUntil(Option<Instant>),
    Warn(String),
    End(Outcome),
    /// It is done, and has had its time to exit.
    Lingers,
}

pub struct Deadlines {
    started: Instant,
    wall: Option<Span>,
    quiet: Option<Span>,
    busy: Option<Span>,
    /// The start of the silence that has had its warning.
    warned: Option<Instant>,
    done_at: Option<Instant>,
}

impl Deadlines {
    pub fn new(limits: &Limits, started: Instant) -> Self {
        Self {
            started,
            wall: limits.wall,
            quiet: limits.quiet,
            busy: limits.busy,
            warned: None,
            done_at: None,
        }
    }

    /// Lengthens the limits, and returns the event that says so.
    pub fn extend(&mut self, by: ExtendRequest) -> EventKind {
        let add = |limit: &mut Option<Span>, millis| {
            *limit = limit.map(|span| span.duration().saturating_add(Duration::from_millis(millis)).into());
            limit.map(Span::as_millis)
        };
        self.warned = None;
        EventKind::Extended {
            timeout_ms: add(&mut self.wall, by.timeout_ms),
            quiet_timeout_ms: add(&mut self.quiet, by.quiet_timeout_ms),
            busy_timeout_ms: add(&mut self.busy, by.quiet_timeout_ms),
        }
    }

    pub fn check(&mut self, now: Instant, activity: Activity) -> DeadlineCheck {
        let wall = self.wall.map(|limit| (self.started + limit.duration(), limit));
        // From the result, so that chatter after it keeps nothing alive.
        self.done_at = if activity.phase == AgentPhase::Done { self.done_at.or(Some(now)) } else { None };
        if let Some(done_at) = self.done_at {
            let due = wall.map_or(done_at + LINGER, |(wall, _)| wall.min(done_at + LINGER));
            return if now >= due { DeadlineCheck::Lingers } else { DeadlineCheck::WaitUntil(Some(due)) };
        }
        if let Some((_, limit)) = wall.filter(|(due, _)| now >= *due) {
            let message = format!("the run reached its wall limit of {limit}; --timeout changes the limit");
            return DeadlineCheck::End(Outcome::imposed(Reason::WallTimeout, message));
        }
        let mut next = wall.map(|(due, _)| due);
        if let Some(Silence { since, limit, name, remedy }) = self.silence(activity) {
            let (warning, due) = (since + limit.duration().mul_f64(0.8), since + limit.duration());
            let sign = if activity.phase == AgentPhase::Opaque { "output" } else { "progress" };
            // The warning comes first even when both are overdue, so that no timeout lacks one.
            if self.warned != Some(since) && now >= warning {
                self.warned = Some(since);
                let quiet_for = Span::from(warning - since);
                return DeadlineCheck::Warn(format!(
                    "no {sign} for {quiet_for}; the run will be ended at its {name} limit of {limit}"
                ));
            }
            if now >= due {
                let message = format!(
                    "no {sign} for {limit}, which is the run's {name} limit; {remedy} changes the limit"
                );
                return DeadlineCheck::End(Outcome::imposed(Reason::QuietTimeout, message));
            }
            let soonest = if self.warned == Some(since) { due } else { warning };
            next = Some(next.map_or(soonest, |wall| wall.min(soonest)));
        }
        DeadlineCheck::WaitUntil(next)
    }

    /// Traffic restarts the quiet limit, but only until the busy limit has passed without progress.
    fn silence(&self, activity: Activity) -> Option<Silence> {
        let since = activity.progress.unwrap_or(self.started);
        let quiet = Silence { since, limit: self.quiet?, name: "quiet", remedy: "--quiet-timeout" };
        let busy = self.busy.map(|limit| Silence { since, limit, name: "busy", remedy: "limits.busy" });
        match (activity.phase, activity.traffic.filter(|traffic| *traffic > since)) {
            (AgentPhase::Resting, _) => None,
            _ if self.busy == self.quiet => Some(quiet),
            (AgentPhase::InTool, _) => busy,
            (_, None) => Some(quiet),
            (_, Some(traffic)) => {
                let sooner =
                    busy.filter(|busy| since + busy.limit.duration() < traffic + quiet.limit.duration());
                sooner.or(Some(Silence { since: traffic, ..quiet }))
            }
        }
    }
}

struct Silence {
    since: Instant,
    limit: Span,
    name: &'static str,
    remedy: &'static str,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays a run second by second, and returns when it was warned and when and why it ended.
    fn play(
        quiet: u32,
        busy: u32,
        output: fn(u64) -> bool,
        traffic: fn(u64) -> bool,
    ) -> (Vec<u64>, u64, String) {
        let [quiet, busy, wall] = [quiet, busy, 100].map(|seconds| Some(Span::from_secs(seconds)));
        let start = Instant::now();
        let mut deadlines = Deadlines::new(&Limits { quiet, busy, wall, ..Limits::default() }, start);
        let (mut activity, mut warnings, mut asleep_until) = (Activity::default(), Vec::new(), start);
        for second in 0.. {
            let now = start + Duration::from_secs(second);
            activity.progress = output(second).then_some(now).or(activity.progress);
            activity.traffic = traffic(second).then_some(now).or(activity.traffic);
            while now >= asleep_until {
                match deadlines.check(now, activity) {
                    DeadlineCheck::WaitUntil(next) => asleep_until = next.unwrap(),
                    DeadlineCheck::Warn(_) => warnings.push(second),
                    DeadlineCheck::End(outcome) => return (warnings, second, outcome.message.unwrap()),
                    DeadlineCheck::Lingers => unreachable!(),
                }
            }
        }
        unreachable!()
    }

    #[test]
    fn each_limit_fires_on_time_and_is_named() {
        type Pattern = fn(u64) -> bool;
        let (never, always): (Pattern, Pattern) = (|_| false, |_| true);
        let cases = [
            (30, never, never, &[8u64][..], 10, "quiet limit"),
            (30, |second| second == 9, never, &[8, 17], 19, "quiet limit"),
            (30, always, never, &[], 100, "wall limit"),
            (30, never, always, &[24], 30, "busy limit"),
            (30, never, |second| second <= 5, &[13], 15, "quiet limit"),
            (10, never, always, &[8], 10, "quiet limit"),
        ];
        for (busy, output, traffic, warnings, end, name) in cases {
            let played = play(10, busy, output, traffic);
            assert!(played.0 == warnings && played.1 == end && played.2.contains(name), "{played:?}");
        }
    }

    #[test]
    fn the_limit_follows_where_the_agent_stands() {
        let cases = [
            (AgentPhase::Working, 50, 8),
            (AgentPhase::InTool, 50, 40),
            (AgentPhase::InTool, 10, 8),
            (AgentPhase::Resting, 50, 100),
            (AgentPhase::Done, 50, 5),
        ];
        for (phase, busy, first_look) in cases {
            let [quiet, busy, wall] = [10, busy, 100].map(|seconds| Some(Span::from_secs(seconds)));
            let (start, activity) = (Instant::now(), Activity { phase, ..Activity::default() });
            let mut deadlines = Deadlines::new(&Limits { quiet, busy, wall, ..Limits::default() }, start);
            let due = start + Duration::from_secs(first_look);
            assert_eq!(deadlines.check(start, activity), DeadlineCheck::WaitUntil(Some(due)), "{phase:?}");
            assert_eq!(deadlines.check(due, activity) == DeadlineCheck::Lingers, phase == AgentPhase::Done);
        }
    }

    #[test]
    fn extending_moves_a_deadline_and_cannot_overflow() {
        let start = Instant::now();
        let mut deadlines =
            Deadlines::new(&Limits { wall: Some(Span::from_secs(1)), ..Limits::default() }, start);
        let idle = Activity::default();
        deadlines.extend(ExtendRequest { timeout_ms: 2000, quiet_timeout_ms: 5 });
        assert_eq!(
            deadlines.check(start, idle),
            DeadlineCheck::WaitUntil(Some(start + Duration::from_secs(3)))
        );
        deadlines.extend(ExtendRequest { timeout_ms: u64::MAX, quiet_timeout_ms: 0 });
        assert_eq!(
            deadlines.check(start, idle),
            DeadlineCheck::WaitUntil(Some(start + Span::MAX.duration()))
        );
    }
}
