//! The gateway's TLS: its certificate, and the proof that a client holds the key of its own.

use std::{io, path::Path, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig,
    SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::sys::disk;

const MAX_PEM: usize = 1 << 20;

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc is a far larger body of C")]
fn provider() -> Arc<CryptoProvider> {
    crypto::ring::default_provider().into()
}

fn unusable(path: &Path, what: &str, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot read {what} in PEM form from {}: {cause}", path.display()))
}

/// At least one.
pub fn read_certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let what = "a certificate";
    let text = disk::read_limited(path, MAX_PEM).map_err(|cause| unusable(path, what, cause))?;
    match CertificateDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(unusable(path, what, "the file has none")),
        found => found.map_err(|cause| unusable(path, what, cause)),
    }
}

fn read_key(path: &Path) -> io::Result<PrivateKeyDer<'static>> {
    let what = "a private key";
    let text = disk::read_limited(path, MAX_PEM).map_err(|cause| unusable(path, what, cause))?;
    PrivateKeyDer::from_pem_slice(&text).map_err(|cause| unusable(path, what, cause))
}

fn mismatch(certificate: &Path, key: &Path, cause: Error) -> io::Error {
    io::Error::other(format!("cannot use {} as the key of {}: {cause}", key.display(), certificate.display()))
}

pub fn acceptor(certificate: &Path, key: &Path) -> io::Result<TlsAcceptor> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_client_cert_verifier(Arc::new(KeyHolder(provider())))
        .with_single_cert(read_certificates(certificate)?, read_key(key)?)
        .map_err(|cause| mismatch(certificate, key, cause))?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// Trusts the nodes that `authority` has signed, and shows them `certificate`. A node thus learns nothing with which it
/// could call another node.
pub fn node_connector(authority: &Path, certificate: &Path, key: &Path) -> io::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    for root in read_certificates(authority)? {
        roots.add(root).map_err(|cause| unusable(authority, "a certificate", cause))?;
    }
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_client_auth_cert(read_certificates(certificate)?, read_key(key)?)
        .map_err(|cause| mismatch(certificate, key, cause))?;
    Ok(Arc::new(config).into())
}

/// Checks only that a client holds the key of the certificate that it shows. No authority vouches for a client: each
/// request looks the certificate itself up among the tokens.
#[derive(Debug)]
struct KeyHolder(Arc<CryptoProvider>);

impl ClientCertVerifier for KeyHolder {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.0.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.0.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
