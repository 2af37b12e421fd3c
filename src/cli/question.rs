//! Puts a run's questions to the person at whose terminal `pinfold run` is waiting.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
};

use nix::sys::termios::{FlushArg, tcflush};

use super::{
    approve::{CHOICES, answer_in},
    console,
    print::{self, table},
};
use crate::{
    client::Client,
    model::{Approval, Run, RunRequest, State, printable, shell_words},
};

/// Whether somebody is there, and the flags ask for questions.
pub fn can_be_put(request: &RunRequest) -> bool {
    request.policy.as_ref().is_some_and(|policy| !policy.network.ask.is_empty()) && io::stderr().is_terminal()
}

/// Follows the run to its end.
pub async fn put_all(client: Client, run: Run) {
    let mut follower = client.follow(&run, 0);
    let mut run = Run { approvals: Vec::new(), state: State::Queued, ..run };
    let (mut shown, mut has_keyboard) = (Vec::new(), !run.tty);
    loop {
        // The question on the screen is the one that a line answers.
        let current = run.approvals.first().cloned().filter(|_| has_keyboard);
        // Before the question is shown, so that a quick answer does not go to the run.
        let line = if current.is_some() { console::typed_line() } else { None };
        let to_show = if has_keyboard { Vec::from_iter(current.clone()) } else { run.approvals.clone() };
        for approval in to_show {
            if !shown.contains(&approval.id) {
                show(&approval, has_keyboard);
                shown.push(approval.id);
            }
        }
        let mut typed = std::pin::pin!(async { line?.await.ok() });
        loop {
            tokio::select! {
                events = follower.next() => {
                    let Ok(Some(events)) = events else { return };
                    let before = run.approvals.clone();
                    for event in events {
                        run.apply(event.time, event.kind);
                    }
                    if run.approvals != before {
                        break;
                    }
                }
                line = &mut typed, if current.is_some() => {
                    let Some(approval) = &current else { break };
                    has_keyboard = line.is_some();
                    match line.and_then(|line| answer_in(&String::from_utf8_lossy(&line))) {
                        Some(answer) => match client.answer(&approval.id, &answer.into()).await {
                            // The next line is the run's, also if it comes before the event does.
                            Ok(_) => run.approvals.retain(|waiting| waiting.id != approval.id),
                            Err(error) => {
                                print::say(error);
                                shown.retain(|id| *id != approval.id);
                            }
                        },
                        None => shown.retain(|id| *id != approval.id),
                    }
                    break;
                }
            }
        }
    }
}

fn show(approval: &Approval, has_keyboard: bool) {
    let asker = if approval.command.is_empty() {
        "the run".into()
    } else {
        table::cut(&shell_words(&approval.command), 60)
    };
    let wish = printable(&format!("{asker} wants {}", approval.target));
    if !has_keyboard {
        // The keys are the run's, and so is the screen.
        return print::say_raw(format!(
            "{wish}; in another terminal: pinfold approve {} once|run|always|deny",
            approval.id
        ));
    }
    // What was typed before the question was there is no answer to it.
    if let Ok(keyboard) = File::open("/dev/tty") {
        let _ = tcflush(keyboard, FlushArg::TCIFLUSH);
    }
    let _ = write!(io::stderr(), "pinfold: {wish}. {CHOICES}");
}
