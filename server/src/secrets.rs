//! Making and checking secrets.
//!
//! People's tokens are random, and stored as hashes. An executor's are derived from its id and the
//! installation's secret: so a launch can be repeated with the same token, and a sync needs no lookup.

use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use slackwater_model::{ExecutorId, Source};
use slackwater_records::{GroupId, Location};
use slackwater_store::SecretHash;
use subtle::ConstantTimeEq;

pub fn random_secret(prefix: &str) -> String {
    format!("{prefix}_{}", hex::encode(rand::random::<[u8; 24]>()))
}

pub fn hash(secret: &str) -> SecretHash {
    Sha256::digest(secret).into()
}

pub fn are_equal(left: &str, right: &str) -> bool {
    left.as_bytes().ct_eq(right.as_bytes()).into()
}

/// What an executor's token is good for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Launch,
    Sync,
}

impl Purpose {
    fn prefix(self) -> &'static str {
        match self {
            Self::Launch => "swl",
            Self::Sync => "swe",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ExecutorClaim {
    pub purpose: Purpose,
    pub group: GroupId,
    pub executor: ExecutorId,
}

#[derive(Clone)]
pub struct Signer(Arc<Hmac<Sha256>>);

impl Signer {
    pub fn new(installation_secret: &[u8]) -> Self {
        Self(Arc::new(Hmac::new_from_slice(installation_secret).expect("HMAC takes a key of any length")))
    }

    pub fn sign(&self, text: &str) -> String {
        hex::encode(Hmac::clone(&self.0).chain_update(text).finalize().into_bytes())
    }

    pub fn token(&self, ExecutorClaim { purpose, group, executor }: ExecutorClaim) -> String {
        let claim = format!("{}_{group}_{}", purpose.prefix(), executor.0.simple());
        format!("{claim}_{}", self.sign(&claim))
    }

    pub fn verify(&self, token: &str) -> Option<ExecutorClaim> {
        let mut parts = token.split('_');
        let prefix = parts.next()?;
        let purpose =
            [Purpose::Launch, Purpose::Sync].into_iter().find(|purpose| purpose.prefix() == prefix)?;
        let claim = ExecutorClaim {
            purpose,
            group: GroupId(parts.next()?.parse().ok()?),
            executor: parts.next()?.parse().ok()?,
        };
        are_equal(token, &self.token(claim)).then_some(claim)
    }

    /// Tells this installation's pods from those of another in the same namespace.
    pub fn installation(&self) -> String {
        self.sign("installation")[..16].to_owned()
    }

    /// A copy with its address, and the key that opens it.
    pub fn source(&self, Location { key, total, content, data_url, fingerprint }: Location) -> Source {
        let query = content.version.map(|version| format!("?version={version}")).unwrap_or_default();
        let url = format!("{data_url}/partitions/{}/{}{query}", key.dataset, key.index);
        Source {
            fingerprint,
            ..content.at((key.dataset, key.index), total, url, self.data_key(key.executor))
        }
    }

    pub fn data_key(&self, executor: ExecutorId) -> String {
        format!("swd_{}", self.sign(&format!("data {executor}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_good_for_its_own_claim_only() {
        let (signer, executor) = (Signer::new(b"one"), ExecutorId(uuid::Uuid::from_u128(1)));
        let token = signer.token(ExecutorClaim { purpose: Purpose::Launch, group: GroupId(7), executor });
        assert_eq!(signer.verify(&token).map(|claim| claim.executor), Some(executor));
        for forged in [
            token.replace("swl", "swe"),
            token.replace("_7_", "_8_"),
            token.replace("01_", "02_"),
            token[..50].into(),
        ] {
            assert!(signer.verify(&forged).is_none(), "{forged}");
        }
        assert!(Signer::new(b"two").verify(&token).is_none());
    }
}
