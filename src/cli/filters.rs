//! The flags by which `ps` and `export` choose runs.

use jiff::{civil::DateTime, tz::TimeZone};

use super::Failure;
use crate::model::{RunFilter, Span, State, Timestamp};

#[derive(clap::Args)]
pub struct Filters {
    /// Only runs in these states: queued, running, succeeded, failed, timed_out, stopped, lost
    #[arg(long, value_delimiter = ',')]
    pub state: Vec<State>,
    /// Only runs with this label
    #[arg(long, value_name = "NAME[=VALUE]")]
    label: Vec<String>,
    /// Only runs that run as this user
    #[arg(long)]
    user: Option<String>,
    /// Only runs of this named agent
    #[arg(long)]
    agent: Option<String>,
    /// Only runs of this adapter
    #[arg(long)]
    adapter: Option<String>,
    /// Only runs that were live at or after this time: a local date or time such as 2026-03-17 or "2026-03-17 14:00",
    /// or a duration ago such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only runs that were made before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only runs that reached this host
    #[arg(long, value_name = "HOST[:PORT]")]
    host: Option<String>,
    /// Only runs that had the credential, the secret or the secret variable with this name
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
}

impl Filters {
    /// Whether they ask about the past.
    pub fn look_back(&self) -> bool {
        !self.state.is_empty()
            || self.since.or(self.until).is_some()
            || self.host.is_some()
            || self.secret.is_some()
    }

    pub fn into_filter(self) -> Result<RunFilter, Failure> {
        let Self { state: states, label, user, agent, adapter, since, until, host, secret } = self;
        let labels = label.iter().map(|label| RunFilter::label(label)).collect();
        if since.zip(until).is_some_and(|(since, until)| until <= since) {
            return Err(Failure::Usage(
                "--until must be later than --since; a date stands for the start of its day".into(),
            ));
        }
        Ok(RunFilter {
            states,
            labels,
            user,
            agent,
            adapter,
            since,
            until,
            host,
            secret,
            limit: None,
            after: None,
        })
    }
}

fn time(text: &str) -> Result<Timestamp, String> {
    if let Ok(ago) = text.parse::<Span>() {
        return Ok(Timestamp::now().before(ago));
    }
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    let local = text.parse::<DateTime>().and_then(|time| TimeZone::system().to_timestamp(time));
    let time = local.map_err(
        |_| "write a date such as 2026-03-17, a time such as \"2026-03-17 14:00\", or a duration such as 2h",
    )?;
    Ok(Timestamp::from_millis(time.as_millisecond()))
}
