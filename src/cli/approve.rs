//! `pinfold approve`.

use std::io::{self, IsTerminal, Write};

use nix::sys::termios::{FlushArg, tcflush};
use tokio::{sync::watch, task::spawn_blocking};

use super::{
    CommandResult,
    print::{self, OutputFormat, table, words},
};
use crate::{
    client::Client,
    model::{Answer, Approval, ApprovalAnswer, ApprovalList, printable, shell_words},
};

#[derive(clap::Args)]
pub struct Args {
    /// Answer the request with this id, and exit [default: stay connected, and prompt for each request]
    #[arg(requires = "decision")]
    id: Option<String>,
    /// The answer to the request
    decision: Option<Answer>,
    /// List the pending requests, and exit
    #[arg(long, conflicts_with = "id")]
    list: bool,
    /// Record this person as the one who answered
    #[arg(long, value_name = "NAME", requires = "id")]
    on_behalf_of: Option<String>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    match args.id.zip(args.decision) {
        Some((id, decision)) => {
            let answer = ApprovalAnswer { on_behalf_of: args.on_behalf_of, ..decision.into() };
            args.format.report(&client.answer(&id, &answer).await?, |it| vec![words::approval(it)])?
        }
        None if args.list || args.format.json => args.format.report(&client.approvals().await?, rows)?,
        None => return prompt_until_interrupted(client).await,
    }
    Ok(0)
}

fn rows(list: &ApprovalList) -> Vec<String> {
    let row = |it: &Approval| {
        [it.id.clone(), words::moment(it.expires_at), it.target.clone(), shell_words(&it.command)].map(Some)
    };
    table::headed(["ID", "EXPIRES", "TARGET", "COMMAND"], list.approvals.iter().map(row))
}

async fn prompt_until_interrupted(client: &Client) -> CommandResult {
    let mut approver = client.approver();
    let (sender, pending) = watch::channel(approver.next().await?);
    print::say("connected; runs now wait for your answers, until you press Ctrl-C");
    let listen = async {
        loop {
            sender.send_replace(approver.next().await?);
        }
    };
    tokio::select! {
        done = listen => done,
        done = answer(client, pending) => done,
    }
}

/// A question stays until it is answered, even if it runs out, so that an answer never lands on the next one.
async fn answer(client: &Client, mut pending: watch::Receiver<ApprovalList>) -> CommandResult {
    let mut answered = Vec::new();
    loop {
        let is_new = |it: &&Approval| !answered.contains(&it.id);
        let list = pending
            .wait_for(|list| list.approvals.iter().any(|it| is_new(&it)))
            .await
            .map_err(io::Error::other)?
            .clone();
        let Some(approval) = list.approvals.iter().find(is_new).cloned() else { continue };
        answered.retain(|id| list.approvals.iter().any(|it| it.id == *id));
        answered.push(approval.id.clone());
        let id = approval.id.clone();
        let Some(decision) = spawn_blocking(move || ask(&approval)).await.map_err(io::Error::from)?? else {
            return Ok(0);
        };
        match client.answer(&id, &decision.into()).await {
            Ok(decided) => print::line(printable(&words::approval(&decided)))?,
            Err(error) => print::say(error),
        }
    }
}

/// `None` at the end of the input.
fn ask(approval: &Approval) -> io::Result<Option<Answer>> {
    let fields = table::fields(vec![
        ("run", Some(approval.run_id.to_string())),
        ("wants", Some(approval.target.clone())),
        ("by", Some(shell_words(&approval.command)).filter(|command| !command.is_empty())),
        ("rule", Some(approval.rule.clone())),
        ("until", Some(words::moment(approval.expires_at))),
    ]);
    print::line(format!("\n{}", fields.join("\n")))?;
    loop {
        // What was typed before the question was there is no answer to it.
        if io::stdin().is_terminal() {
            tcflush(io::stdin(), FlushArg::TCIFLUSH)?;
        }
        write!(io::stdout(), "{CHOICES}")?;
        io::stdout().flush()?;
        let Some(line) = io::stdin().lines().next().transpose()? else { return Ok(None) };
        if let Some(answer) = answer_in(&line) {
            return Ok(Some(answer));
        }
    }
}

pub const CHOICES: &str = "Allow [o]nce, for this [r]un, [a]lways in this workspace, or [d]eny? ";

pub fn answer_in(line: &str) -> Option<Answer> {
    match &*line.trim().to_lowercase() {
        "o" | "once" | "y" | "yes" => Some(Answer::AllowOnce),
        "r" | "run" => Some(Answer::AllowRun),
        "a" | "always" => Some(Answer::AllowAlways),
        "d" | "deny" | "n" | "no" => Some(Answer::Deny),
        _ => None,
    }
}
