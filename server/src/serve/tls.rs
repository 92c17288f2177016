//! The listener's certificate, which is read again when it has been renewed.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, ensure};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

use crate::chores::Chore;

const LOOK_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Tls {
    files: [PathBuf; 2],
    /// What the files held when the acceptor was made.
    contents: [Vec<u8>; 2],
    acceptor: Arc<Mutex<TlsAcceptor>>,
}

impl Tls {
    pub fn load(certificate: PathBuf, key: PathBuf) -> anyhow::Result<Self> {
        let files = [certificate, key];
        let contents = read(&files)?;
        Ok(Self { acceptor: Arc::new(Mutex::new(acceptor(&contents)?)), files, contents })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.acceptor.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// Until both files are right again, the old certificate stays in use.
impl Chore for Tls {
    const NAME: &str = "renewing the certificate";

    async fn step(&mut self) -> anyhow::Result<Duration> {
        let contents = read(&self.files)?;
        if contents != self.contents {
            *self.acceptor.lock().unwrap_or_else(PoisonError::into_inner) = acceptor(&contents)?;
            self.contents = contents;
            tracing::info!("the certificate was renewed");
        }
        Ok(LOOK_EVERY)
    }
}

fn read([certificate, key]: &[PathBuf; 2]) -> anyhow::Result<[Vec<u8>; 2]> {
    let read = |file: &PathBuf, flag: &str| {
        let bytes = std::fs::read(file).with_context(|| format!("cannot read {flag} {}", file.display()))?;
        anyhow::Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
    };
    Ok([read(certificate, "--tls-cert")?, read(key, "--tls-key")?])
}

fn acceptor([certificate, key]: &[Vec<u8>; 2]) -> anyhow::Result<TlsAcceptor> {
    const NO_CHAIN: &str = "--tls-cert must be a PEM file in UTF-8 with the server's certificate first";
    let chain =
        CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>().context(NO_CHAIN)?;
    ensure!(!chain.is_empty(), NO_CHAIN);
    let key = PrivateKeyDer::from_pem_slice(key)
        .context("--tls-key must be a PEM file in UTF-8 with a private key that is not encrypted")?;
    #[allow(deprecated, reason = "sqlx uses ring too, and one TLS stack is enough")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = builder
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("--tls-key must be the key of --tls-cert")?;
    Ok(Arc::new(config).into())
}
