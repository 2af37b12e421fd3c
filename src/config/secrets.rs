//! The daemon's own secrets, which callers can use as credentials and never read.

use std::{
    env,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::Settings;
use crate::{
    model::{Account, Credential, HostPattern, Origin, RefPattern, RequestPattern, Scope},
    policy::credential::{CredentialError, MAX_VALUE, problem_of, read_only},
    sys::disk,
};

/// `[secrets.NAME]`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SecretConfig {
    file: Option<PathBuf>,
    /// The name under which systemd passes it. By default the secret's own.
    credential: Option<String>,
    callers: Option<Vec<String>>,
    hosts: Vec<HostPattern>,
    #[serde(alias = "methods")]
    allow: Option<Vec<RequestPattern>>,
    ask: Vec<RequestPattern>,
    #[serde(alias = "refs")]
    push: Vec<RefPattern>,
    delete: Vec<RefPattern>,
}

#[derive(Clone, Debug)]
pub struct Secret {
    pub file: PathBuf,
    /// `*` is anyone.
    pub callers: Vec<String>,
    scope: Scope,
}

impl Secret {
    /// A relative `file` starts at `directory`. The error continues a sentence that starts with the table's name.
    pub fn new(name: &str, written: SecretConfig, directory: &Path, system: bool) -> Result<Self, String> {
        let SecretConfig { file, credential, callers, hosts, allow, ask, push, delete } = written;
        let scope = Scope { hosts, allow: allow.unwrap_or_else(read_only), ask, push, delete };
        if let Some(problem) =
            problem_of(&scope).or(scope.hosts.is_empty().then_some("needs `hosts`: where it may be sent"))
        {
            return Err(problem.into());
        }
        let callers = callers
            .or((!system).then(|| vec!["*".into()]))
            .ok_or("needs `callers`: who may use it, or [\"*\"]")?;
        // Outside the unit, as for `config check`, the variable is not set.
        let from_systemd = || {
            let passed =
                env::var_os("CREDENTIALS_DIRECTORY").unwrap_or("/run/credentials/pinfold.service".into());
            Path::new(&passed).join(credential.as_deref().unwrap_or(name))
        };
        let file = file.map_or_else(from_systemd, |file| directory.join(file));
        Ok(Self { file: file.canonicalize().unwrap_or(file), callers, scope })
    }

    /// It is read for each run, so a new value needs no reload.
    pub fn read(&self) -> Result<String, String> {
        let text = disk::read_limited(&self.file, MAX_VALUE)
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        match text.as_ref().map(|text| text.trim_start_matches('\u{feff}').trim()) {
            Ok("") => Err(format!("{} is empty", self.file.display())),
            Ok(value) => Ok(value.into()),
            Err(error) => Err(format!("cannot read {}: {error}", self.file.display())),
        }
    }
}

impl Settings {
    /// The secret with the name of `credential` or of its variable, if there is one.
    pub fn secret_for(
        &self,
        caller: &Account,
        credential: &Credential,
    ) -> Result<Option<(String, Scope)>, CredentialError> {
        let Some((name, secret)) =
            [&credential.name, &credential.env].into_iter().find_map(|name| self.secrets.get_key_value(name))
        else {
            return Ok(None);
        };
        match secret
            .callers
            .iter()
            .any(|may| may == "*" || *may == caller.name || *may == caller.uid.to_string())
        {
            true => match secret.read() {
                Ok(value) => Ok(Some((value, secret.scope.clone()))),
                Err(problem) => {
                    Err(CredentialError::Unreadable(format!("the secret {name} is not available: {problem}")))
                }
            },
            // An adapter has only looked whether there is one.
            false if matches!(credential.origin, Origin::Adapter(_)) => Ok(None),
            false => Err(CredentialError::NotYours { secret: name.clone(), caller: caller.name.clone() }),
        }
    }
}
