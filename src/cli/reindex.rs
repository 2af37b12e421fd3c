//! `pinfold reindex`.

use std::time::{Duration, Instant};

use super::{
    Done, Failure,
    print::{self, Format, words},
};
use crate::{client::Client, model::Progress};

const PAUSE: Duration = Duration::from_secs(1);

pub async fn main(client: &Client, format: Format) -> Done {
    let mut told = Instant::now();
    let tell = |Progress { stage, done, total, .. }: &Progress| {
        if told.elapsed() >= PAUSE {
            print::say(format!("{stage}: {done} of {total}"));
            told = Instant::now();
        }
    };
    let last = client.reindex(tell).await?;
    last.error.clone().map_or(Ok(()), |error| Err(Failure::Usage(error)))?;
    format.report(&last, |last| vec![format!("indexed {}", words::runs(last.total))])?;
    Ok(0)
}
