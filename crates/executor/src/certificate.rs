//! The certificate that an executor makes for itself. Its key never leaves this process's memory.

use std::sync::Arc;

use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use sha2::{Digest, Sha256};
use slackwater_model::Checksum;
use tokio_rustls::TlsAcceptor;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Encryption {
    Auto,
    On,
    Off,
}

pub(crate) struct Certificate {
    pub fingerprint: Checksum,
    pub acceptor: TlsAcceptor,
}

impl Certificate {
    pub fn new() -> anyhow::Result<Self> {
        let made = rcgen::generate_simple_self_signed(["executor.invalid".to_owned()])?;
        let (certificate, key) =
            (made.cert.der().clone(), PrivatePkcs8KeyDer::from(made.signing_key.serialize_der()));
        let fingerprint = Checksum(Sha256::digest(&certificate).into());
        #[allow(deprecated, reason = "sqlx uses ring too, and one TLS stack is enough")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?;
        let mut config = builder.with_no_client_auth().with_single_cert(vec![certificate], key.into())?;
        config.send_tls13_tickets = 0;
        Ok(Self { fingerprint, acceptor: Arc::new(config).into() })
    }
}
