//! `pinfold reindex`.

use std::time::{Duration, Instant};

use super::{
    CommandResult, Failure,
    print::{self, OutputFormat, words},
};
use crate::{client::Client, model::Progress};

const PAUSE: Duration = Duration::from_secs(1);

pub async fn main(client: &Client, format: OutputFormat) -> CommandResult {
    let mut last_report = Instant::now();
    let report_progress = |Progress { stage, done, total, .. }: &Progress| {
        if last_report.elapsed() >= PAUSE {
            print::say(format!("{stage}: {done} of {total}"));
            last_report = Instant::now();
        }
    };
    let last = client.reindex(report_progress).await?;
    if let Some(error) = last.error {
        return Err(Failure::Usage(error));
    }
    format.report(&last, |last| vec![format!("indexed {}", words::runs(last.total))])?;
    Ok(0)
}
