//! Shows a run its authorities in the system's bundle and in the JVM's stores, where a program with a stripped
//! environment looks.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use pem::{EncodeConfig, LineEnding, Pem};

use super::java_trust;
use crate::{
    ipc::launch::Launch,
    model::{Access, NetworkMode, Plan},
};

/// Where the distributions keep their authorities as one PEM file.
pub const BUNDLES: [&str; 7] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
];
const MAX_JAVA_STORES: usize = 32;

#[cfg_attr(target_os = "macos", expect(dead_code, reason = "only Landlock serves a bundle as it is opened"))]
pub fn is_named_like_a_bundle(path: &Path) -> bool {
    BUNDLES.iter().any(|bundle| Path::new(bundle).file_name() == path.file_name())
}

/// The bytes of each of the system's bundles that the run can read and cannot write, by its real path.
pub fn bundles(plan: &Plan) -> BTreeMap<PathBuf, Vec<u8>> {
    let is_read_only = |real: &Path| plan.access(real) == Access::Read;
    BUNDLES.iter().filter_map(|path| java_trust::read(path.as_ref(), is_read_only)).collect()
}

pub fn extended_bundle(bundle: &[u8], authorities: &[Vec<u8>]) -> Vec<u8> {
    let added: Vec<_> = authorities.iter().map(|der| Pem::new("CERTIFICATE", der.clone())).collect();
    let added = pem::encode_many_config(&added, EncodeConfig::new().set_line_ending(LineEnding::LF));
    [bundle, b"\n", added.as_bytes()].concat()
}

enum Original {
    Bundle(Vec<u8>),
    Java(Vec<u8>),
}

/// A file that is mounted over a store, and is filled once the run has its authority. Dropping this removes its
/// name on the host, which the mount does not need.
pub struct MountedStore {
    pub source: PathBuf,
    pub place: PathBuf,
    file: File,
    original: Original,
}

impl MountedStore {
    /// One for each bundle and each JDK that the run can read, if the run will have an authority.
    pub fn prepare(launch: &Launch, plan: &Plan) -> io::Result<Vec<Self>> {
        let network = &launch.spec.rules.network;
        if network.credentials.is_empty()
            && network.meter.is_empty()
            && (launch.authorities.is_empty() || network.mode == NetworkMode::None)
        {
            return Ok(Vec::new());
        }
        let mut mounted = Vec::new();
        let bundles = bundles(plan).into_iter().map(|(place, bytes)| (place, Original::Bundle(bytes)));
        let java = java_trust::find(launch, plan).into_iter().take(MAX_JAVA_STORES);
        let java = java.map(|(place, bytes)| (place, Original::Java(bytes)));
        for (number, (place, original)) in bundles.chain(java).enumerate() {
            let source = launch.homes.join(format!("cacerts-{}-{number}", launch.spec.id));
            let file = File::options().write(true).create_new(true).mode(0o444).open(&source)?;
            mounted.push(Self { source, place, file, original });
        }
        Ok(mounted)
    }

    /// Returns a warning if the store had to stay as it was.
    pub fn fill(&mut self, authorities: &[Vec<u8>]) -> io::Result<Option<String>> {
        let (original, store) = match &self.original {
            Original::Bundle(bytes) => (bytes, Some(extended_bundle(bytes, authorities))),
            Original::Java(bytes) => (bytes, java_trust::extended(bytes, authorities)),
        };
        self.file.write_all(store.as_ref().unwrap_or(original))?;
        Ok(store.is_none().then(|| {
            format!(
                "the JVM will refuse a credential's hosts and `ca_files`, since pinfold cannot read {}; \
                 save that trust store as JKS, or as PKCS #12 without a password",
                self.place.display()
            )
        }))
    }
}

impl Drop for MountedStore {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.source);
    }
}
