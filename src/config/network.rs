//! The part of the config that is about the network: the upstream proxy, and further certificate authorities.

use std::path::{Path, PathBuf};

use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::Deserialize;

use crate::{
    model::{HostPattern, Upstream},
    sys::disk,
};

const MAX_CA_FILE: usize = 1 << 20;

/// `upstream_proxy`: a URL, or a table.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct UpstreamConfig(pub Upstream);

impl TryFrom<toml::Value> for UpstreamConfig {
    type Error = String;

    fn try_from(written: toml::Value) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Table {
            url: String,
            #[serde(default, alias = "no_proxy")]
            bypass: Vec<HostPattern>,
        }
        let Table { url, bypass } = match written {
            toml::Value::String(url) => Table { url, bypass: Vec::new() },
            table => table.try_into().map_err(|error: toml::de::Error| error.message().to_owned())?,
        };
        Ok(Self(Upstream::parse(&url, bypass)?))
    }
}

/// The certificates in `files`, in DER. A relative path starts at `directory`.
pub fn authorities(files: &[PathBuf], directory: &Path) -> Result<Vec<Vec<u8>>, String> {
    let read = |file: &PathBuf| {
        let problem = |what: String| format!("ca_files has {}, which {what}", file.display());
        let bytes = disk::read_limited(&directory.join(file), MAX_CA_FILE)
            .map_err(|error| problem(format!("cannot be read: {error}")))?;
        let pem = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        match CertificateDer::pem_slice_iter(pem)
            .map(|found| found.map(|der| der.to_vec()))
            .collect::<Result<Vec<_>, _>>()
        {
            _ if bytes.len() > MAX_CA_FILE => {
                Err(problem("is over 1 MiB; split it into several files".into()))
            }
            Ok(found) if !found.is_empty() => Ok(found),
            _ => Err(problem(
                "is not a PEM file of certificates; `openssl x509 -inform der` converts a binary one".into(),
            )),
        }
    };
    files.iter().map(read).collect::<Result<Vec<_>, _>>().map(|each| each.concat())
}
