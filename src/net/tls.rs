//! TLS as a client, and the cryptography that all of pinfold's TLS uses.

use std::{io, sync::Arc};

use rustls::{
    AlertDescription, CertificateError, ClientConfig, Error, crypto::CryptoProvider,
    pki_types::CertificateDer,
};
use tokio_rustls::TlsConnector;

use super::verify::Verifier;

pub const HTTP_1: &[u8] = b"http/1.1";
pub const HTTP_2: &[u8] = b"h2";

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc is a far larger body of C")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// A client that trusts `roots`.
pub fn connector(roots: &[CertificateDer<'static>]) -> io::Result<TlsConnector> {
    let verifier = Arc::new(Verifier::new(roots, provider()));
    let client = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let mut client = client
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    client.alpn_protocols = vec![HTTP_1.into()];
    Ok(Arc::new(client).into())
}

/// A failed handshake with a credential's host.
#[derive(Debug, thiserror::Error)]
#[error("TLS failed, so it gets no credential: {cause}{}", advice(.cause))]
struct Unverified {
    cause: Error,
}

/// Adds the remedy to the error of a handshake.
pub fn explained(error: io::Error) -> io::Error {
    match error.downcast::<Error>() {
        Ok(cause) => io::Error::other(Unverified { cause }),
        Err(error) => io::Error::other(format!("TLS failed, so it gets no credential: {error}")),
    }
}

/// Whether an [`explained`] error says that the server speaks none of the protocols that it was offered.
pub fn is_other_protocol(error: &io::Error) -> bool {
    let unverified = error.get_ref().and_then(|error| error.downcast_ref::<Unverified>());
    unverified.is_some_and(|it| it.cause == Error::AlertReceived(AlertDescription::NoApplicationProtocol))
}

fn advice(error: &Error) -> &'static str {
    use CertificateError::*;
    match error {
        Error::InvalidCertificate(problem) => match problem {
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
                ". The server needs a certificate that is valid now, unless this host's clock is wrong"
            }
            NotValidForName | NotValidForNameContext { .. } => {
                ". Use a name that the certificate has, or give the server a certificate with this name in subjectAltName"
            }
            InvalidPurpose | InvalidPurposeContext { .. } => {
                ". The server needs a certificate whose extendedKeyUsage has serverAuth"
            }
            UnknownIssuer => {
                ". To trust the server, add its own certificate, or its private CA and any intermediate ones, to \
                 ca_files in config.toml"
            }
            // Such as an authority's certificate, or one of version 1.
            Other(_) => {
                ". Such a certificate is accepted only if it is itself trusted: add the server's own certificate to \
                 ca_files in config.toml"
            }
            BadSignature => {
                ". The server's key must be RSA of 2,048 bits or more, P-256, P-384 or Ed25519, and ca_files must have \
                 the current certificate of the server or its CA"
            }
            _ => {
                ". The server needs a well-formed certificate that is signed with RSA, P-256, P-384 or Ed25519, and SHA-2"
            }
        },
        Error::InvalidMessage(_) => ". The server does not seem to speak TLS on this port",
        Error::PeerIncompatible(_)
        | Error::AlertReceived(AlertDescription::ProtocolVersion | AlertDescription::HandshakeFailure) => {
            ". The proxy needs TLS 1.2 or 1.3 with ECDHE and AES-GCM or ChaCha20, and has no client certificate"
        }
        _ => "",
    }
}
