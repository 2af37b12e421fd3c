//! Where the records of tokens are kept: in a directory for one host, or in Nomad's variables for a cluster.

use std::{
    collections::BTreeSet,
    fmt,
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use super::{
    nomad::Nomad,
    token::{Proof, TokenId, TokenRecord},
};
use crate::sys::disk;

const MAX_RECORD: usize = 4096;
const VARIABLES: &str = "pinfold/tokens/";

#[derive(Clone)]
pub enum TokenStore {
    /// Each record is a file, named by its id.
    Directory(PathBuf),
    Nomad(Nomad),
}

impl TokenStore {
    pub async fn add(&self, record: &TokenRecord) -> io::Result<()> {
        let text = serde_json::to_string(record)?;
        let is_new = match self {
            Self::Directory(directory) => create_file(directory, record.id.as_str(), &text)?,
            Self::Nomad(nomad) => nomad.create_variable(&format!("{VARIABLES}{}", record.id), &text).await?,
        };
        if !is_new {
            return Err(io::Error::other(format!(
                "it is there already, as {}; revoke that first",
                record.id
            )));
        }
        Ok(())
    }

    pub async fn get(&self, id: &TokenId) -> io::Result<Option<TokenRecord>> {
        let text = match self {
            Self::Directory(directory) => match disk::read_text(&directory.join(id.as_str()), MAX_RECORD) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                read => Some(read?),
            },
            Self::Nomad(nomad) => nomad.variable(&format!("{VARIABLES}{id}")).await?,
        };
        let record = text.map(|text| serde_json::from_str(&text)).transpose();
        record.map_err(|cause| io::Error::other(format!("the record {id} is damaged, so revoke it: {cause}")))
    }

    /// The record that `proof` matches, unless it has expired.
    pub(super) async fn find(&self, proof: Proof<'_>) -> io::Result<Option<TokenRecord>> {
        // The time that this comparison takes tells of a digest, from which no token can be worked out.
        let record = self.get(&proof.id()).await?;
        Ok(record.filter(|record| record.digest == proof.digest() && !record.has_expired()))
    }

    pub async fn ids(&self) -> io::Result<BTreeSet<TokenId>> {
        let mut names = Vec::new();
        match self {
            Self::Directory(directory) => {
                for entry in fs::read_dir(directory)? {
                    names.push(entry?.file_name().to_string_lossy().into_owned());
                }
            }
            Self::Nomad(nomad) => {
                for variable in nomad.variables(VARIABLES).await? {
                    names.extend(variable.path.strip_prefix(VARIABLES).map(String::from));
                }
            }
        }
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    pub async fn remove(&self, id: &TokenId) -> io::Result<()> {
        match self {
            Self::Directory(directory) => {
                fs::remove_file(directory.join(id.as_str()))?;
                // A crash must not bring the token back.
                File::open(directory)?.sync_all()
            }
            Self::Nomad(nomad) => nomad.delete_variable(&format!("{VARIABLES}{id}")).await,
        }
    }
}

/// Returns false if the file was there already. The directory's own mode decides who may read it.
fn create_file(directory: &Path, name: &str, text: &str) -> io::Result<bool> {
    disk::make_dirs(directory, 0o750)?;
    let mut file = match File::options().write(true).create_new(true).mode(0o644).open(directory.join(name)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        opened => opened?,
    };
    // The gateway is another user, whom a strict umask would shut out.
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    File::open(directory)?.sync_all()?;
    Ok(true)
}

impl fmt::Display for TokenStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Directory(directory) => directory.display().fmt(f),
            Self::Nomad(_) => f.write_str("Nomad's variables"),
        }
    }
}
