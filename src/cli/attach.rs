//! `pinfold attach`.

use tokio::task::spawn_blocking;

use super::{
    CommandResult, Failure,
    console::{self, Console},
    print::{self, output},
};
use crate::{client::Client, model::Outcome};

/// Ctrl-P, then Ctrl-Q.
const DETACH: [u8; 2] = [0x10, 0x11];

#[derive(clap::Args)]
pub struct Args {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    run: String,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let run = client.get(&args.run).await?;
    if !run.tty {
        return Err(Failure::Usage(format!(
            "run {0} has no terminal; `pinfold logs -f {0}` follows its output",
            run.id
        )));
    }
    let mut console = Console::take(client, &run);
    let show = async {
        let mut follower = client.attach(&run);
        while let Some(events) = follower.next().await? {
            console.track_modes(&events);
            spawn_blocking(move || output::write(&events, [false; 2]))
                .await
                .map_err(std::io::Error::from)??;
        }
        Ok::<_, Failure>(client.wait(run.id.as_str()).await?)
    };
    let type_in = async {
        let mut chunks = console::read_stdin();
        let mut held = false;
        while let Some(chunk) = chunks.recv().await {
            let (keys, detached) = without_detach(&chunk, &mut held);
            // Keys that are typed while the daemon restarts are lost, as they would be on a dropped line.
            let _ = client.type_in(&run.id, keys.into()).await;
            if detached {
                return;
            }
        }
        // The end of this client's input is not the end of the run's.
        std::future::pending().await
    };
    let ended = tokio::select! {
        ended = show => Some(ended?),
        () = type_in => None,
        () = console::termination_signal() => None,
    };
    console.restore(ended.as_ref());
    let Some(run) = ended else {
        print::say(format!(
            "detached; the run continues, and `pinfold attach {}` attaches to it again",
            run.id
        ));
        return Ok(0);
    };
    if let Some(message) = &run.message {
        print::say(message);
    }
    Ok(run.outcome().map_or(Outcome::REFUSED, |outcome| outcome.process_exit_code()))
}

/// The keys to pass on, and whether the user detached. `held` carries a first key over to the next chunk.
fn without_detach(chunk: &[u8], held: &mut bool) -> (Vec<u8>, bool) {
    let mut keys = Vec::new();
    for key in chunk {
        if *held {
            if *key == DETACH[1] {
                *held = false;
                return (keys, true);
            }
            keys.push(DETACH[0]);
        }
        *held = *key == DETACH[0];
        if !*held {
            keys.push(*key);
        }
    }
    (keys, false)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_whole_sequence_detaches() {
        let mut held = false;
        let seen =
            [&b"a\x10b\x11\x10"[..], b"\x10", b"\x11z"].map(|chunk| super::without_detach(chunk, &mut held));
        assert_eq!(seen, [(b"a\x10b\x11".into(), false), (b"\x10".into(), false), (Vec::new(), true)]);
    }
}
