//! `pinfold gateway token`.

use std::{io, path::PathBuf};

use super::{
    CommandResult, Failure,
    print::{self, OutputFormat, table},
};
use crate::{
    gateway::{TenantName, TokenId, TokenRecord, TokenStore},
    model::Span,
};

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Make a token for a tenant, and print it. pinfold keeps only its digest
    Create {
        /// The tenant that the token stands for
        #[arg(value_name = "TENANT", required_unless_present = "any_tenant")]
        owner: Option<TenantName>,
        /// Let the holder name any tenant in each request, as an agent server or a cluster's gateway does
        #[arg(long, conflicts_with = "owner")]
        any_tenant: bool,
        /// Accept this client certificate, in place of a new bearer token
        #[arg(long, value_name = "FILE")]
        certificate: Option<PathBuf>,
        /// Let the token expire after this long
        #[arg(long, value_name = "DUR")]
        valid_for: Option<Span>,
    },
    /// List the tokens
    List(OutputFormat),
    /// Revoke a token, and close the streams that use it
    Revoke {
        /// The token's id, as `list` shows it, or the token itself
        #[arg(value_parser = crate::gateway::parse_id)]
        id: TokenId,
    },
}

pub async fn main(store: &TokenStore, command: TokenCommand) -> CommandResult {
    let failed = |act: &str, cause: io::Error| Failure::Usage(format!("cannot {act} in {store}: {cause}"));
    match command {
        TokenCommand::Create { owner, any_tenant: _, certificate, valid_for } => {
            let (record, token) = match certificate {
                Some(path) => (TokenRecord::of_certificate(&path, owner, valid_for)?, None),
                None => {
                    TokenRecord::generate(owner, valid_for).map(|(record, token)| (record, Some(token)))?
                }
            };
            store.add(&record).await.map_err(|cause| failed("store the token", cause))?;
            if let Some(token) = token {
                print::line(token)?;
            }
            print::say(format!("to revoke it, run `pinfold gateway token revoke {}`", record.id));
        }
        TokenCommand::List(format) => {
            let records = list(store).await.map_err(|cause| failed("read the tokens", cause))?;
            format.report(&records, |records| {
                table::headed(["ID", "TENANT", "KIND", "CREATED", "EXPIRES"], records.iter().map(row))
            })?;
        }
        TokenCommand::Revoke { id } => {
            if !store.ids().await.map_err(|cause| failed("read the tokens", cause))?.contains(&id) {
                return Err(Failure::Usage(format!(
                    "there is no token {id}; see `pinfold gateway token list`"
                )));
            }
            store.remove(&id).await.map_err(|cause| failed("revoke the token", cause))?;
        }
    }
    Ok(0)
}

async fn list(store: &TokenStore) -> io::Result<Vec<TokenRecord>> {
    let mut records = Vec::new();
    for id in store.ids().await? {
        records.extend(store.get(&id).await?);
    }
    records.sort_by_key(|record| record.created_at);
    Ok(records)
}

fn row(record: &TokenRecord) -> [Option<String>; 5] {
    [
        Some(record.id.to_string()),
        Some(record.tenant.as_ref().map_or("(any)", TenantName::as_str).into()),
        Some(if record.certificate { "certificate" } else { "bearer" }.into()),
        Some(record.created_at.to_string()),
        record.expires_at.map(|at| at.to_string()),
    ]
}
