//! The certificate authorities that a run's proxy and its clients trust.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::{
    ipc::launch::Launch,
    model::{Access, Env, NetworkMode, Plan, certificates},
    proxy::{Tls, Vault, bundle},
    sys::{disk, host},
    workspace::walk::walk,
};

/// The run's TLS, and what its clients are to trust. Most runs need neither, and pay for neither.
///
/// The bundle takes in what the run's own variables name, and those variables are removed, to be set to the bundle.
pub fn trust(launch: &mut Launch, plan: &Plan, vault: &Vault) -> io::Result<(Option<Tls>, Option<String>)> {
    let network = &launch.spec.rules.network;
    // A Mac's own authorities are in the keychain, which a run cannot list.
    let has_unseen_roots = !launch.authorities.is_empty() || host::HAS_SEATBELT && !network.is_closed();
    let intercepts = !vault.is_empty() || !network.meter.is_empty();
    if !intercepts && (!has_unseen_roots || network.mode == NetworkMode::None) {
        return Ok((None, None));
    }
    let mut roots = rustls_native_certs::load_native_certs().certs;
    roots.extend(launch.authorities.iter().cloned().map(CertificateDer::from));
    // Neither a caller nor an agent may say which server gets one of the daemon's secrets, and an agent may not say
    // which gets the caller's.
    let has_secret = network.credentials.iter().any(|credential| credential.bound.is_some());
    let (mut only_for_clients, mut merged) = (Vec::new(), Vec::new());
    for (variable, path) in certificates::named_in(&launch.values.env) {
        for file in files_at(&plan.cwd.join(path)) {
            let found = certificates_in(&file);
            if !found.is_empty() && variable != certificates::DIRECTORY_VARIABLE {
                merged.push(variable);
            }
            let list =
                if has_secret || is_the_agents(&file, plan) { &mut only_for_clients } else { &mut roots };
            for certificate in found {
                if !list.contains(&certificate) {
                    list.push(certificate);
                }
            }
        }
    }
    for variable in merged {
        launch.values.env.0.remove(variable);
    }
    let tls = if intercepts { Some(Tls::new(&launch.spec.id, &roots)?) } else { None };
    let bundle = bundle(tls.iter().map(|tls| &tls.certificate).chain(&roots).chain(&only_for_clients));
    Ok((tls, Some(bundle)))
}

/// The authorities that the user's settings for a tool name count as if the run's own variables did.
pub fn adopt_settings(launch: &mut Launch, of_settings: &mut Env) {
    for variable in certificates::FILE_VARIABLES {
        if let Some(path) = of_settings.0.remove(variable) {
            launch.values.env.0.entry(variable.into()).or_insert(path);
        }
    }
}

fn files_at(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().take(certificates::MAX_ENTRIES).map(|entry| entry.path()).collect(),
        Err(_) => vec![path.into()],
    }
}

/// As with clients, a file that cannot be read adds nothing.
fn certificates_in(file: &Path) -> Vec<CertificateDer<'static>> {
    if !file.is_file() {
        return Vec::new();
    }
    let bytes = disk::read_limited(file, certificates::MAX_FILE).unwrap_or_default();
    let pem = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    CertificateDer::pem_slice_iter(pem).map_while(Result::ok).take(certificates::MAX_ENTRIES).collect()
}

/// Whether an agent could have written `file`, or a link on the way to it.
fn is_the_agents(file: &Path, plan: &Plan) -> bool {
    let walked = walk(file);
    let mut paths = walked.links.iter().map(|link| &link.path).chain([&walked.real]);
    paths.any(|path| path.starts_with(&plan.workspace) || plan.access(path) == Access::Write)
}
