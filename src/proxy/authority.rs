//! TLS for a credential's hosts: a certificate authority that is made for the run, and whose key is only ever in
//! the keeper's memory; and the checking of the real servers.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    io,
    sync::Arc,
};

use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, SerialNumber, date_time_ymd,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{
    model::{Host, RunId, Timestamp},
    net::{
        Io,
        tls::{HTTP_1, HTTP_2, connector, provider},
    },
};

/// A pattern with a wildcard has any number of hosts.
const MAX_CERTIFICATES: usize = 256;

pub struct Tls {
    issuer: Issuer<'static, KeyPair>,
    pub certificate: CertificateDer<'static>,
    issued: RefCell<HashMap<(Host, bool), Arc<ServerConfig>>>,
    /// The hosts whose certificate some client has accepted.
    accepted: RefCell<HashSet<Host>>,
    connector: TlsConnector,
}

/// Certificates as one PEM file.
pub fn bundle<'a>(certificates: impl Iterator<Item = &'a CertificateDer<'static>>) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    certificates.map(|der| pem::encode_config(&Pem::new("CERTIFICATE", der.to_vec()), config)).collect()
}

fn params(name: &str) -> io::Result<CertificateParams> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(SerialNumber::from(getrandom::u64().map_err(io::Error::other)? >> 1));
    // Some clients refuse a certificate that lasts much longer.
    let now = date_time_ymd(1970, 1, 1) + Timestamp::now().since(Timestamp::from_millis(0));
    let day = std::time::Duration::from_secs(24 * 3600);
    params.not_before = now - day;
    params.not_after = now + 365 * day;
    Ok(params)
}

impl Tls {
    /// `roots` are what the real servers are checked against.
    pub fn new(run: &RunId, roots: &[CertificateDer<'static>]) -> io::Result<Self> {
        let mut params = params(&format!("pinfold run {run}"))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let certificate = params.self_signed(&key).map_err(io::Error::other)?.der().clone();

        Ok(Self {
            issuer: Issuer::new(params, key),
            certificate,
            issued: RefCell::default(),
            accepted: RefCell::default(),
            connector: connector(roots)?,
        })
    }

    /// What to answer the run's clients with, in the name of `host`, and with HTTP/2 or without.
    pub fn impersonate(&self, host: &Host, http2: bool) -> io::Result<Arc<ServerConfig>> {
        let mut issued = self.issued.borrow_mut();
        if let Some(known) = issued.get(&(host.clone(), http2)) {
            return Ok(known.clone());
        }
        let mut params = params("pinfold")?;
        params.subject_alt_names =
            CertificateParams::new([without_brackets(host)]).map_err(io::Error::other)?.subject_alt_names;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let chain = vec![params.signed_by(&key, &self.issuer).map_err(io::Error::other)?.der().clone()];
        let server = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()));
        let mut server = server.map_err(io::Error::other)?;
        server.alpn_protocols =
            if http2 { vec![HTTP_2.into()] } else { vec![HTTP_1.into(), "http/1.0".into()] };
        if issued.len() == MAX_CERTIFICATES {
            issued.clear();
        }
        Ok(issued.entry((host.clone(), http2)).or_insert(server.into()).clone())
    }

    pub fn note_accepted(&self, host: &Host) {
        let mut accepted = self.accepted.borrow_mut();
        if accepted.len() < MAX_CERTIFICATES {
            accepted.insert(host.clone());
        }
    }

    pub fn was_accepted(&self, host: &Host) -> bool {
        self.accepted.borrow().contains(host)
    }

    /// Fails unless the server proves that it is `host`.
    pub async fn secure<T: Io>(&self, host: &Host, stream: T, offered: &[&[u8]]) -> io::Result<TlsStream<T>> {
        let name = ServerName::try_from(without_brackets(host)).map_err(io::Error::other)?;
        let offered = offered.iter().map(|protocol| protocol.to_vec()).collect();
        self.connector.with_alpn(offered).connect(name, stream).await
    }
}

fn without_brackets(host: &Host) -> String {
    host.to_string().trim_matches(['[', ']']).into()
}
