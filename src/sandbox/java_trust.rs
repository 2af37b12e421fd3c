//! The JVM's trust store, with the run's authorities added.
//!
//! A variable that named another store would make each JVM print a notice. So the run sees a longer store in place of
//! the JDK's own: by a mount under bwrap, and from its keeper under Landlock.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Read,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use x509_cert::der::{Decode, Reader, SliceReader, asn1::AnyRef};

use crate::{
    ipc::launch::Launch,
    model::{Access, Plan, hex_digest},
};

/// In a JDK. It prefers the second.
const STORES: [&str; 2] = ["lib/security/cacerts", "lib/security/jssecacerts"];
/// Directories of JDKs, on the host or in the user's home.
const INSTALLATIONS: [&str; 10] = [
    "/usr/lib/jvm",
    "/usr/lib64/jvm",
    "/usr/java",
    "/opt",
    "/opt/java",
    ".jdks",
    ".gradle/jdks",
    ".sdkman/candidates/java",
    ".asdf/installs/java",
    ".local/share/mise/installs/java",
];
/// Where the store of a JDK that the run can write is shown. A mount inside the JDK would keep the run from removing it.
pub const APART: &str = "/dev/pinfold-cacerts";
const MAX_SIZE: u64 = 4 << 20;

const JKS_HEAD: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const JKS_DIGEST: usize = 20;
/// The object identifier of PKCS #12's bag for a certificate.
const CERTIFICATE_BAG: [u8; 11] = [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x0c, 0x0a, 0x01, 0x03];

#[cfg_attr(target_os = "macos", expect(dead_code, reason = "only Landlock serves a store as it is opened"))]
pub fn is_store(path: &Path) -> bool {
    STORES.iter().any(|store| path.ends_with(store))
}

/// The real path and the bytes of a store, if `may_read` holds for the file that was opened.
pub fn read(path: &Path, may_read: impl Fn(&Path) -> bool) -> Option<(PathBuf, Vec<u8>)> {
    if !path.is_file() {
        return None;
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()?;
    let real = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    let found = file.metadata().ok()?;
    if !may_read(&real) || !found.is_file() || found.len() > MAX_SIZE {
        return None;
    }
    let mut bytes = Vec::with_capacity(found.len() as usize);
    file.take(MAX_SIZE).read_to_end(&mut bytes).ok()?;
    Some((real, bytes))
}

/// A store in JKS, which every JVM reads, with all that `store` has and with `authorities`. `None` unless `store` is in
/// one of the two formats of a JDK's own: JKS, or PKCS #12 without a password. Pure.
pub fn extended(store: &[u8], authorities: &[Vec<u8>]) -> Option<Vec<u8>> {
    let (count, entries, mut added) = match store.strip_prefix(&JKS_HEAD) {
        Some(rest) => {
            let (count, rest) = rest.split_first_chunk()?;
            (u32::from_be_bytes(*count), &rest[..rest.len().checked_sub(JKS_DIGEST)?], Vec::new())
        }
        None => (0, &[][..], pkcs12_certificates(store)?),
    };
    added.extend(authorities.iter().map(Vec::as_slice));
    let mut out = [&JKS_HEAD[..], &count.checked_add(added.len() as u32)?.to_be_bytes(), entries].concat();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    for certificate in added {
        let (is_trusted, created) = (2u32, 0u64);
        out.extend(is_trusted.to_be_bytes());
        out.extend(text(&format!("pinfold-{}", &hex_digest(&[certificate])[..32])));
        out.extend(created.to_be_bytes());
        out.extend(text("X.509"));
        out.extend((certificate.len() as u32).to_be_bytes());
        out.extend(certificate);
    }
    // The format's checksum covers the password, which is the same in every JDK, and a fixed phrase.
    let password: Vec<u8> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checksum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, &b"Mighty Aphrodite"[..], &out].concat());
    out.extend(checksum.as_ref());
    Some(out)
}

/// The contents of each DER value in `bytes`.
fn values(bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut reader, mut values) = (SliceReader::new(bytes).ok()?, Vec::new());
    while !reader.is_finished() {
        values.push(AnyRef::decode(&mut reader).ok()?.value());
    }
    Some(values)
}

/// Goes down through nested values, each time into the one at that position.
fn inside<'a>(bytes: &'a [u8], positions: &[usize]) -> Option<&'a [u8]> {
    positions.iter().try_fold(bytes, |bytes, at| values(bytes)?.get(*at).copied())
}

/// The layout is that of RFC 7292. An encrypted part has another one, and gives `None`.
fn pkcs12_certificates(store: &[u8]) -> Option<Vec<&[u8]>> {
    let mut certificates = Vec::new();
    for part in values(inside(store, &[0, 1, 1, 0, 0])?)? {
        for bag in values(inside(part, &[1, 0, 0])?)? {
            if inside(bag, &[0])? != CERTIFICATE_BAG {
                return None;
            }
            certificates.push(inside(bag, &[1, 0, 1, 0])?);
        }
    }
    Some(certificates)
}

/// Each store's bytes, by the place where the run is to see the longer one.
pub fn find(launch: &Launch, plan: &Plan) -> BTreeMap<PathBuf, Vec<u8>> {
    let env = &launch.values.env;
    let mut jdks: Vec<PathBuf> = env.get("JAVA_HOME").map(PathBuf::from).into_iter().collect();
    for directory in env.get("PATH").unwrap_or_default().split(':').map(Path::new) {
        if directory.join("java").exists()
            && let Ok(java) = directory.join("java").canonicalize()
        {
            jdks.extend(java.ancestors().nth(2).map(PathBuf::from));
        }
    }
    let home = plan.real_homes.first().map_or(Path::new("/"), PathBuf::as_path);
    for installations in INSTALLATIONS {
        jdks.extend(
            fs::read_dir(home.join(installations)).into_iter().flatten().flatten().map(|it| it.path()),
        );
    }
    let mut stores = BTreeMap::new();
    // Java 8 has the store in `jre`.
    for jdk in jdks.iter().flat_map(|jdk| [jdk.clone(), jdk.join("jre")]) {
        let Some(store) = STORES.iter().rev().map(|store| jdk.join(store)).find(|it| it.exists()) else {
            continue;
        };
        let is_new = |real: &Path| plan.access(real) != Access::Deny && !stores.contains_key(real);
        if let Some((real, bytes)) = read(&store, is_new) {
            let place = if plan.access(&real) == Access::Write { APART.into() } else { real };
            stores.entry(place).or_insert(bytes);
        }
    }
    stores
}
