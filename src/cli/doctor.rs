//! `pinfold doctor`.

use super::{
    Done,
    print::{Format, table},
};
use crate::{
    client::Client,
    daemon::{
        config::{Config, Options},
        doctor,
    },
    layout::Layout,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

pub async fn main(client: &Client, args: Args) -> Done {
    let mut flags = Options::default();
    flags.system =
        !client.starts_daemon() && Layout::private().is_none() && Layout::system().config_file().exists();
    let diagnosis = doctor::examine(&Config::load(&flags)?, client.socket()).await?;
    args.format.report(&diagnosis, |diagnosis| {
        let mut fields = Vec::new();
        for check in &diagnosis.checks {
            fields.push((
                check.name.as_str(),
                Some(format!("{}  {}", if check.ok { "ok" } else { "NO" }, check.detail)),
            ));
            fields.push(("", check.remedy.as_ref().map(|remedy| format!("    {remedy}."))));
        }
        let verdict = diagnosis.backend.map_or("no backend works, so runs are refused".into(), |name| {
            format!("runs are confined by {name}")
        });
        [table::fields(fields), vec![String::new(), verdict]].concat()
    })?;
    Ok(diagnosis.backend.is_none().into())
}
