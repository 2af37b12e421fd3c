//! What the gateway keeps of a bearer token or a client certificate: a digest, and the tenant that it stands for.

use std::{io, path::Path};

use serde::{Deserialize, Serialize};
use x509_cert::{Certificate, der::Decode};

use super::{tenant::TenantName, tls};
use crate::model::{RunId, Span, Timestamp, hex_digest};

/// The start of a token's digest. It has the form of a run's id.
pub type TokenId = RunId;

/// Whoever finds a token that has leaked has only the token itself.
pub fn parse_id(text: &str) -> Result<TokenId, &'static str> {
    if text.starts_with("pinfold_") {
        return Ok(Proof::Bearer(text.as_bytes()).id());
    }
    text.parse().map_err(|_| "give a token, or its id from `pinfold gateway token list`")
}

/// What a caller shows.
#[derive(Clone, Copy)]
pub enum Proof<'a> {
    Bearer(&'a [u8]),
    Certificate(&'a [u8]),
}

impl Proof<'_> {
    /// A certificate is public, so its digest must differ from that of a bearer token with the same bytes. A token has
    /// 256 random bits, so a slow hash would add nothing.
    pub fn digest(self) -> String {
        match self {
            Self::Bearer(token) => hex_digest(&[b"bearer:", token]),
            Self::Certificate(der) => hex_digest(&[b"certificate:", der]),
        }
    }

    pub fn id(self) -> TokenId {
        self.digest()[..16].parse().expect("a digest is hexadecimal")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TokenRecord {
    pub id: TokenId,
    /// Null for a caller that names the tenant in each request. A record that leaves the field out is refused.
    #[serde(deserialize_with = "Option::deserialize")]
    pub tenant: Option<TenantName>,
    pub certificate: bool,
    pub digest: String,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

impl TokenRecord {
    fn new(proof: Proof, tenant: Option<TenantName>, lifetime: Option<Span>) -> Self {
        let now = Timestamp::now();
        Self {
            id: proof.id(),
            tenant,
            certificate: matches!(proof, Proof::Certificate(_)),
            digest: proof.digest(),
            created_at: now,
            expires_at: lifetime
                .map(|span| Timestamp::from_millis(now.as_millis() + span.as_millis() as i64)),
        }
    }

    /// Also returns the token itself, which is kept nowhere.
    pub fn generate(tenant: Option<TenantName>, lifetime: Option<Span>) -> io::Result<(Self, String)> {
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(io::Error::other)?;
        let token = format!("pinfold_{}", hex::encode(random));
        Ok((Self::new(Proof::Bearer(token.as_bytes()), tenant, lifetime), token))
    }

    /// The record expires with the certificate, at the latest.
    pub fn of_certificate(
        path: &Path,
        tenant: Option<TenantName>,
        lifetime: Option<Span>,
    ) -> io::Result<Self> {
        let der = tls::read_certificates(path)?.swap_remove(0);
        let parsed = Certificate::from_der(&der)
            .map_err(|cause| io::Error::other(format!("{} is not a certificate: {cause}", path.display())))?;
        let not_after = parsed.tbs_certificate().validity().not_after.to_unix_duration();
        let not_after = Timestamp::from_millis(not_after.as_millis().try_into().unwrap_or(i64::MAX));
        let record = Self::new(Proof::Certificate(&der), tenant, lifetime);
        Ok(Self { expires_at: Some(record.expires_at.map_or(not_after, |at| at.min(not_after))), ..record })
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= Timestamp::now())
    }
}
