//! Completes the daemon's choice of a run's cloud providers with what only the user's files tell: a provider or a
//! region that is chosen there, and what the CLI signs in with.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{
    adapter::provider::{self, Choices, CloudFile, cloud_of, fits_any},
    ipc::launch::Launch,
    model::{Origin, Provider, SensitiveInputs, SignInFile, Spec},
    sys::disk,
};

const MAX_FILE: usize = 1 << 20;

pub fn complete(Launch { spec, values, .. }: &mut Launch) {
    let Some(adapter) = spec.assignment.as_ref().map(|it| it.adapter.clone()) else { return };
    let mut choices = provider::choices_of(&spec.command, values);
    for path in &values.providers.settings {
        choices.add_settings(&read(path, &mut values.providers.warnings));
    }
    if let Some(login) = &mut values.login {
        provider::follow_gateway(login, &choices);
    }
    let chosen = provider::chosen(&values.providers, &choices);
    for (_, provider) in &chosen {
        add_config(provider, &mut choices, spec, values);
    }
    provider::open(&adapter, &choices, &mut spec.rules.network, values);
    provider::meter_base_urls(&adapter, &choices, &mut spec.rules.network);
    let credentials = &mut spec.rules.network.credentials;
    for credential in credentials.iter() {
        if let Some(key) = values.env.0.remove(&credential.env) {
            values.credentials.0.entry(credential.name.clone()).or_insert(key);
        }
    }
    credentials
        .retain(|it| values.credentials.get(&it.name).is_some() || !matches!(it.origin, Origin::Adapter(_)));
    for (name, provider) in &chosen {
        sign_in(name, provider, &choices, spec, values);
    }
    warn_of_dropped(&chosen, &choices, spec, values);
    values.providers.is_chosen = !chosen.is_empty();
}

/// A file that is not there says nothing.
fn read(path: &Path, warnings: &mut Vec<String>) -> String {
    match disk::read_text(path, MAX_FILE) {
        Ok(text) => return text,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => {
            warnings.push(format!("cannot tell whether {path:?} names a provider or a region: {error}"))
        }
    }
    String::new()
}

/// Gives the run the file in which a cloud's library looks for the region.
fn add_config(provider: &Provider, choices: &mut Choices, spec: &Spec, values: &mut SensitiveInputs) {
    let cloud = cloud_of(provider);
    let Some(file) = &cloud.config else { return };
    let Some(path) = find(file, choices, spec, values) else { return };
    let mut config = Choices::default();
    config.add_settings(&read(&path, &mut values.providers.warnings));
    choices.add_some(&config, &[&provider.region_in[..], &provider.more_regions_in].concat());
    let secrets: Vec<_> = cloud.secrets.iter().map(|name| name.to_lowercase()).collect();
    let is_secret = config.named(&secrets).next().is_some();
    give(file, path, is_secret, values);
}

/// Without a key, the CLI must have the secrets themselves.
fn sign_in(name: &str, provider: &Provider, choices: &Choices, spec: &Spec, values: &mut SensitiveInputs) {
    let cloud = cloud_of(provider);
    if provider::must_sign_in(provider, choices, &spec.rules.network, values) {
        provider::pass(&cloud.secrets, choices, values);
        let has_secret = choices.named(&cloud.secrets).next().is_some();
        for file in &cloud.files {
            let is_named = choices.named(file.variable.as_slice()).next().is_some();
            if (is_named || !has_secret)
                && let Some(path) = find(file, choices, spec, values)
            {
                give(file, path, true, values);
            }
        }
        let ways = [&provider.keys[..], &cloud.secrets].concat();
        let ways: Vec<_> =
            ways.into_iter().chain(cloud.files.iter().filter_map(|it| it.variable.clone())).collect();
        if !has_secret && !ways.is_empty() && !values.providers.files.iter().any(|file| file.is_secret) {
            let ways = ways.join(", ");
            values
                .providers
                .warnings
                .push(format!("pinfold found no credential for {name}; it looks at {ways}"));
        }
    }
    let inside = cloud.secrets.iter().chain(&provider.keys).filter(|name| values.env.get(name).is_some());
    let inside: Vec<_> = inside.map(String::as_str).collect();
    if !inside.is_empty() && values.providers.holds_keys {
        let remedy = match provider.keys.first() {
            Some(key) => format!("; {key} stays outside if it is sent over HTTPS"),
            None => String::new(),
        };
        values.providers.warnings.push(format!(
            "the agent can read {}, since the CLI needs the real value for {name}{remedy}",
            inside.join(", ")
        ));
    }
}

/// Only a user's own run gets their files.
fn find(file: &CloudFile, choices: &Choices, spec: &Spec, values: &SensitiveInputs) -> Option<PathBuf> {
    let home = values.providers.home.as_ref()?;
    let path = match choices.named(file.variable.as_slice()).next() {
        Some((_, named)) => match named.strip_prefix("~/") {
            Some(rest) => home.join(rest),
            None => spec.cwd.join(named),
        },
        None => home.join(file.path.as_ref()?),
    };
    path.exists().then_some(path)
}

fn give(file: &CloudFile, path: PathBuf, is_secret: bool, values: &mut SensitiveInputs) {
    let mut link = None;
    match &file.variable {
        Some(variable) => values.env.set(variable, path.to_string_lossy()),
        None => link = file.path.clone(),
    }
    if !values.providers.files.iter().any(|known| known.path == path) {
        values.providers.files.push(SignInFile { path, link, is_secret });
    }
}

fn warn_of_dropped(
    chosen: &[(String, Provider)],
    choices: &Choices,
    spec: &Spec,
    values: &mut SensitiveInputs,
) {
    let (mut heeded, mut needless) = (values.providers.heeded.clone(), Vec::new());
    for (_, provider) in chosen {
        let cloud = cloud_of(provider);
        heeded.extend_from_slice(&cloud.heeded);
        needless.extend_from_slice(&values.providers.replaced);
        if !provider::must_sign_in(provider, choices, &spec.rules.network, values) {
            needless.extend_from_slice(&cloud.secrets);
        }
    }
    let is_dropped = |name: &&String| {
        fits_any(&heeded, name)
            && !needless.contains(name)
            && values.env.get(name).is_none()
            && !spec.rules.network.credentials.iter().any(|it| it.env == **name)
    };
    let dropped: Vec<_> = values.providers.offered.0.keys().filter(is_dropped).map(String::as_str).collect();
    if let Some(first) = dropped.first() {
        values.providers.warnings.push(format!(
            "the run does not get {:.500}, which the CLI might use to reach its model; -e {first:.100} passes the \
             real value",
            dropped.join(", ")
        ));
    }
}
