//! TLS as a client, and the cryptography that all of pinfold's TLS uses.

use std::{io, sync::Arc};

use rustls::{ClientConfig, RootCertStore, crypto::CryptoProvider, pki_types::CertificateDer};
use tokio_rustls::TlsConnector;

pub const HTTP_1: &[u8] = b"http/1.1";

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc is a far larger body of C")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// A client that trusts `roots`.
pub fn connector(roots: &[CertificateDer<'static>]) -> io::Result<TlsConnector> {
    let mut trusted = RootCertStore::empty();
    trusted.add_parsable_certificates(roots.iter().cloned());
    let client = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let mut client = client.map_err(io::Error::other)?.with_root_certificates(trusted).with_no_client_auth();
    client.alpn_protocols = vec![HTTP_1.into()];
    Ok(Arc::new(client).into())
}
