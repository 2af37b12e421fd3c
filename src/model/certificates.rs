//! The variables by which clients are told which certificate authorities to trust.

use std::path::Path;

use super::Env;

pub const MAX_FILE: usize = 4 << 20;
/// In a directory of certificates.
pub const MAX_ENTRIES: usize = 4096;
const MAX_DIRECTORIES: usize = 16;

/// Each names one PEM file.
pub const FILE_VARIABLES: [&str; 18] = [
    "SSL_CERT_FILE",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    // With a `cafile` in any npmrc, npm takes no notice of the one above.
    "npm_config_cafile",
    "GIT_SSL_CAINFO",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CONDA_SSL_VERIFY",
    "COMPOSER_CAFILE",
    "HEX_CACERTS_PATH",
    "PERL_LWP_SSL_CA_FILE",
];
/// It lists directories, with colons between them.
pub const DIRECTORY_VARIABLE: &str = "SSL_CERT_DIR";

/// Each file and directory that `env` names, with its variable.
pub fn named_in(env: &Env) -> Vec<(&'static str, &Path)> {
    let files = FILE_VARIABLES.into_iter().filter_map(|name| Some((name, env.get(name)?)));
    let directories = env.get(DIRECTORY_VARIABLE).unwrap_or_default().split(':').take(MAX_DIRECTORIES);
    let named = files.chain(directories.map(|directory| (DIRECTORY_VARIABLE, directory)));
    named.filter(|(_, path)| !path.is_empty()).map(|(name, path)| (name, Path::new(path))).collect()
}
