//! Lets a run read the certificate authorities that its tools trust outside: the system's, wherever their links lead,
//! and those that its variables name.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    certificate_files::{CertificateListings, LinkedFile, SYSTEM_DIRECTORIES},
    resolver::{Resolver, built_in},
    toolchain::is_too_wide,
};
use crate::{
    model::{Access, Origin, certificates},
    sandbox::trust_stores::BUNDLES,
    sys::disk,
    workspace::{git_config::user::is_private_key, is_private, walk::walk},
};

/// What the distributions' TLS libraries read beside the bundles.
const FILES: [&str; 5] = [
    "/etc/ssl/certs/java/cacerts",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/tls/openssl.cnf",
    "/etc/pki/java/cacerts",
    "/var/lib/ca-certificates/java-cacerts",
];
/// Each takes a mount.
const MAX_GRANTS: usize = 400;

/// Who names a file, which decides what it must be for the run to get it.
#[derive(Clone, Copy)]
enum Source {
    System,
    Variable(&'static str),
}

/// The files that the run cannot see yet, by their directories.
type Unseen = BTreeMap<PathBuf, BTreeSet<PathBuf>>;

impl Resolver<'_> {
    pub(super) fn certificates(&mut self, mut listings: CertificateListings) {
        let (launch, mut unseen) = (self.launch, Unseen::new());
        if !launch.backend.features().confines {
            return;
        }
        let network = &launch.spec.rules.network;
        let is_online = !network.is_closed() || !network.ask.is_empty() || !network.forward.is_empty();
        for file in BUNDLES.into_iter().chain(FILES) {
            self.certificate_file(LinkedFile::at(file.as_ref()), Source::System, &mut unseen);
        }
        for directory in SYSTEM_DIRECTORIES {
            // Following hundreds of links takes time, which a run without a network need not spend.
            if is_online || fs::canonicalize(directory).is_ok_and(|real| self.is_unseen(&real)) {
                self.certificate_directory(directory.as_ref(), Source::System, &mut listings, &mut unseen);
            }
        }
        let of_settings = self.resolved.env.clone();
        for (variable, path) in
            [&launch.values.env, &of_settings].into_iter().flat_map(certificates::named_in)
        {
            let path = self.workspace.cwd.join(path);
            if path.is_dir() {
                self.certificate_directory(&path, Source::Variable(variable), &mut listings, &mut unseen);
            } else {
                self.certificate_file(LinkedFile::at(&path), Source::Variable(variable), &mut unseen);
            }
        }
        let mut paths = Vec::new();
        for (directory, files) in unseen {
            if files.len() > 1 && self.holds_only(&directory, &files) {
                paths.push(directory);
            } else {
                paths.extend(files);
            }
        }
        if let Some(first_left_out) = paths.get(MAX_GRANTS) {
            self.resolved.warnings.push(format!(
                "over {MAX_GRANTS} certificate files are outside the run's paths, so {first_left_out:?} and later ones \
                 are hidden; grant their directory with --read"
            ));
        }
        for path in paths.iter().take(MAX_GRANTS) {
            let walked = walk(path);
            // It had no link in it a moment ago.
            if walked.links.is_empty() {
                self.rules.add(walked, Access::Read, built_in("the trusted certificates"));
            }
        }
    }

    /// Whether `path` is hidden only because no rule names it.
    fn is_unseen(&self, path: &Path) -> bool {
        !is_private(path) && self.rules.rule_for(path).is_none_or(|rule| rule.origin == Origin::RealHome)
    }

    fn certificate_file(&mut self, file: Option<LinkedFile>, source: Source, unseen: &mut Unseen) {
        let Some(LinkedFile { real, links }) = file.filter(|file| self.planted(&file.links).is_none()) else {
            return;
        };
        if self.is_unseen(&real) {
            if !self.is_fit(&real, source) {
                return;
            }
            unseen.entry(real.parent().unwrap_or(&real).into()).or_default().insert(real);
        } else if self.rules.access(&real) == Access::Deny {
            return;
        }
        self.rules.links.extend(links);
    }

    fn is_fit(&mut self, file: &Path, source: Source) -> bool {
        let Some(found) = fs::metadata(file).ok().filter(fs::Metadata::is_file) else { return false };
        let Source::Variable(variable) = source else { return found.mode() & 0o004 != 0 };
        // A variable is no grant, so it must not open a file that holds anything else.
        let bytes = disk::read_limited(file, certificates::MAX_FILE).unwrap_or_default();
        if memchr::memmem::find(&bytes, b"CERTIFICATE-----").is_none() {
            return false;
        }
        if bytes.len() > certificates::MAX_FILE || is_private_key(&bytes) {
            self.resolved.warnings.push(format!(
                "{variable} leads to {file:?}, which stays hidden because it holds a private key or is over 4 MiB; \
                 put the certificates in a file of their own, or grant it with --read"
            ));
            return false;
        }
        true
    }

    fn certificate_directory(
        &mut self,
        path: &Path,
        source: Source,
        listings: &mut CertificateListings,
        unseen: &mut Unseen,
    ) {
        let walked = walk(path);
        let is_seen = self.rules.access(&walked.real) != Access::Deny;
        let is_writable = self.writable.iter().any(|top| walked.real.starts_with(top));
        if self.planted(&walked.links).is_some() || is_writable || !is_seen && !self.is_unseen(&walked.real) {
            return;
        }
        let Some(listing) = listings.take(&walked.real, is_seen) else { return };
        self.rules.links.extend(walked.links);
        if listing.is_cut {
            self.resolved.warnings.push(format!(
                "{path:?} has over {} entries, so the run may lack some of its certificates; grant them with --read",
                certificates::MAX_ENTRIES
            ));
        }
        for file in listing.files {
            self.certificate_file(Some(file), source, unseen);
        }
    }

    /// Whether granting `directory` shows no more than `files` and links.
    fn holds_only(&self, directory: &Path, files: &BTreeSet<PathBuf>) -> bool {
        let is_known = |entry: fs::DirEntry| {
            entry.file_type().is_ok_and(|kind| kind.is_symlink()) || files.contains(&entry.path())
        };
        !is_too_wide(directory, &self.workspace.real_homes)
            && fs::read_dir(directory).is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_known)))
    }
}
