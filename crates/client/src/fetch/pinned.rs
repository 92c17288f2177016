//! TLS to an executor, which has made its own certificate and registered the SHA-256 of that.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use reqwest::Url;
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use sha2::{Digest, Sha256};
use slackwater_model::Checksum;

use super::SILENCE_TIMEOUT;
use crate::{error::describe, http_builder};

/// Executors come and go, so all are forgotten when there are more. That only costs handshakes.
const KEPT: usize = 1024;

/// One for each certificate, so that no connection is used for another executor at the same address.
#[derive(Default)]
pub(super) struct Clients(Mutex<HashMap<Checksum, reqwest::Client>>);

impl Clients {
    pub fn get(&self, fingerprint: Checksum) -> Result<reqwest::Client, String> {
        let mut clients = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !clients.contains_key(&fingerprint) {
            if clients.len() >= KEPT {
                clients.clear();
            }
            clients.insert(fingerprint, client(fingerprint)?);
        }
        Ok(clients[&fingerprint].clone())
    }
}

pub(super) fn client(fingerprint: Checksum) -> Result<reqwest::Client, String> {
    let builder = http_builder(false).no_proxy().read_timeout(SILENCE_TIMEOUT);
    #[allow(deprecated, reason = "sqlx uses ring too, and one TLS stack is enough")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let pin = Pin { fingerprint, algorithms: provider.signature_verification_algorithms };
    let config =
        ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&rustls::version::TLS13]);
    let config = config.map_err(|error| error.to_string())?;
    let mut config = config.dangerous().with_custom_certificate_verifier(Arc::new(pin)).with_no_client_auth();
    config.resumption = Resumption::disabled();
    builder.tls_backend_preconfigured(config).build().map_err(|error| describe(&error))
}

/// The same host and port, with TLS.
pub(super) fn url(plain: &str) -> Result<Url, String> {
    let mut url = Url::parse(plain).map_err(|error| format!("{plain}: {error}"))?;
    let port = url.port_or_known_default();
    url.set_scheme("https")
        .and_then(|()| url.set_port(port))
        .map_err(|()| format!("{plain} is no address for TLS"))?;
    Ok(url)
}

/// Neither names nor dates count, since the certificate lives only as long as its process.
#[derive(Debug)]
struct Pin {
    fingerprint: Checksum,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match Checksum(Sha256::digest(certificate).into()) == self.fingerprint {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(Error::General("its certificate is not the one that it registered".to_owned())),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
