//! Checks a server's certificate. One that is itself among the trusted ones is checked as curl checks it, because
//! webpki refuses what `openssl req -x509` makes: an authority's certificate, often with its name only in the subject.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        CryptoProvider, verify_tls12_signature, verify_tls13_signature, verify_tls13_signature_with_raw_key,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use x509_cert::{
    Certificate, TbsCertificate,
    der::{Decode, Encode, oid::ObjectIdentifier},
    ext::pkix::{ExtendedKeyUsage, SubjectAltName, name::GeneralName},
};

const SERVER_AUTH: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.1");

#[derive(Debug)]
pub struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    authorities: RootCertStore,
    provider: Arc<CryptoProvider>,
}

impl Verifier {
    pub fn new(trusted: &[CertificateDer<'static>], provider: Arc<CryptoProvider>) -> Self {
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(trusted.iter().cloned());
        Self { trusted: trusted.into(), authorities, provider }
    }

    fn is_trusted(&self, certificate: &CertificateDer) -> bool {
        self.trusted.iter().any(|trusted| trusted == certificate)
    }
}

fn malformed<T>(_: T) -> Error {
    CertificateError::BadEncoding.into()
}

fn parse(der: &CertificateDer) -> Result<TbsCertificate, Error> {
    Ok(Certificate::from_der(der).map_err(malformed)?.tbs_certificate().clone())
}

/// For a certificate that needs no issuer.
fn check_trusted(der: &CertificateDer, name: &ServerName, now: UnixTime) -> Result<(), Error> {
    let certificate = parse(der)?;
    if now.as_secs() < certificate.validity().not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now.as_secs() > certificate.validity().not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired.into());
    }
    if let Some((_, uses)) = certificate.get_extension::<ExtendedKeyUsage>().map_err(malformed)?
        && !uses.0.contains(&SERVER_AUTH)
    {
        return Err(CertificateError::InvalidPurpose.into());
    }
    let is_host = |name: &GeneralName| matches!(name, GeneralName::DnsName(_) | GeneralName::IpAddress(_));
    if let Some((_, names)) = certificate.get_extension::<SubjectAltName>().map_err(malformed)?
        && names.0.iter().any(is_host)
    {
        return verify_server_name(&ParsedCertificate::try_from(der)?, name);
    }
    let common_name = certificate.subject().common_name().map_err(malformed)?;
    let common_name = common_name.map(|name| name.value().into_owned()).unwrap_or_default();
    if is_named(&common_name, name) {
        return Ok(());
    }
    Err(CertificateError::NotValidForNameContext { expected: name.to_owned(), presented: vec![common_name] }
        .into())
}

fn is_named(common_name: &str, name: &ServerName) -> bool {
    let host = name.to_str();
    match (common_name.strip_prefix("*."), name) {
        (Some(domain), ServerName::DnsName(_)) if domain.contains('.') => {
            host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain))
        }
        _ => host.eq_ignore_ascii_case(common_name),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.is_trusted(certificate) {
            check_trusted(certificate, name, now)?;
        } else {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.provider.signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.authorities,
                intermediates,
                now,
                algorithms,
            )?;
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    /// A trusted certificate may be of version 1, which webpki cannot read, so its key is taken out here.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        if !self.is_trusted(certificate) {
            return verify_tls12_signature(message, certificate, signed, algorithms);
        }
        let certificate = parse(certificate)?;
        let key = certificate.subject_public_key_info().subject_public_key.raw_bytes();
        let for_scheme = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        for algorithm in for_scheme.flat_map(|(_, algorithms)| *algorithms) {
            if algorithm.verify_signature(key, message, signed.signature()).is_ok() {
                return Ok(HandshakeSignatureValid::assertion());
            }
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        if !self.is_trusted(certificate) {
            return verify_tls13_signature(message, certificate, signed, algorithms);
        }
        let key = parse(certificate)?.subject_public_key_info().to_der().map_err(malformed)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
