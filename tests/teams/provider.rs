//! An OpenID provider that checks PKCE and the client's secret, and can be told to answer wrongly.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    Form, Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::{get, post},
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64},
};
use rcgen::{KeyPair, PKCS_ED25519, SigningKey};
use sha2::{Digest, Sha256};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::*;

pub const CLIENT: &str = "slackwater";
pub const SECRET: &str = "secret-of-the-client";

pub struct Provider {
    pub url: String,
    state: Shared,
    _server: AbortOnDropHandle<()>,
}

type Shared = Arc<Mutex<Known>>;

struct Known {
    url: String,
    key: KeyPair,
    /// By code, the challenge and the ID token.
    codes: HashMap<String, (String, String)>,
}

pub fn new_key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ED25519).unwrap()
}

pub enum Signature {
    Right,
    Of(Box<KeyPair>),
    None,
}

impl Provider {
    pub async fn start() -> Self {
        let state = Arc::new(Mutex::new(Known { url: String::new(), key: new_key(), codes: HashMap::new() }));
        let routes = Router::new()
            .route("/.well-known/openid-configuration", get(describe))
            .route("/keys", get(keys))
            .route("/token", post(token));
        let (url, server) = serve_on_loopback(routes.with_state(state.clone())).await;
        state.lock().unwrap().url.clone_from(&url);
        Self { url, state, _server: server }
    }

    /// Returns the old one.
    pub fn rotate_key(&self) -> KeyPair {
        std::mem::replace(&mut self.state.lock().unwrap().key, new_key())
    }

    /// Where it sends a browser that has come to `address`. `changes` are laid over the claims of a right answer.
    pub fn authorize(&self, address: &str, changes: &Value, signature: &Signature) -> String {
        let asked: HashMap<_, _> = url::Url::parse(address).unwrap().query_pairs().into_owned().collect();
        assert_eq!((&*asked["client_id"], &*asked["code_challenge_method"]), (CLIENT, "S256"));
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let mut claims = json!({
            "iss": self.url, "aud": CLIENT, "sub": "7", "iat": now, "exp": now + 600, "nonce": asked["nonce"],
            "email": "analyst@example.org", "email_verified": true, "groups": ["data"],
        });
        json_patch::merge(&mut claims, changes);
        let mut known = self.state.lock().unwrap();
        let key = match signature {
            Signature::Right => Some(&known.key),
            Signature::Of(key) => Some(&**key),
            Signature::None => None,
        };
        let header = json!({ "alg": if key.is_some() { "EdDSA" } else { "none" } });
        let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let signature = key.map(|key| key.sign(signed.as_bytes()).unwrap()).unwrap_or_default();
        let code = rand::random::<u64>().to_string();
        let token = format!("{signed}.{}", BASE64.encode(signature));
        known.codes.insert(code.clone(), (asked["code_challenge"].clone(), token));
        format!("{}?code={code}&state={}", asked["redirect_uri"], asked["state"])
    }
}

async fn describe(State(state): State<Shared>) -> Json<Value> {
    let url = &state.lock().unwrap().url;
    Json(json!({
        "issuer": url, "authorization_endpoint": format!("{url}/authorize"), "token_endpoint": format!("{url}/token"),
        "jwks_uri": format!("{url}/keys"), "response_types_supported": ["code"], "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["EdDSA", "none"],
    }))
}

async fn keys(State(state): State<Shared>) -> Json<Value> {
    let public = BASE64.encode(state.lock().unwrap().key.public_key_raw());
    Json(json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "use": "sig", "x": public }] }))
}

async fn token(
    State(state): State<Shared>,
    headers: HeaderMap,
    Form(form): Form<HashMap<String, String>>,
) -> (StatusCode, Json<Value>) {
    let is_client =
        headers["authorization"] == format!("Basic {}", BASE64_STANDARD.encode(format!("{CLIENT}:{SECRET}")));
    let proof = BASE64.encode(Sha256::digest(&form["code_verifier"]));
    match state.lock().unwrap().codes.remove(&form["code"]) {
        Some((challenge, token)) if is_client && challenge == proof => {
            (StatusCode::OK, Json(json!({ "access_token": "a", "token_type": "Bearer", "id_token": token })))
        }
        _ => (StatusCode::BAD_REQUEST, Json(json!({ "error": "invalid_grant" }))),
    }
}
