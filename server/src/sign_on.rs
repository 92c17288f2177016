//! Single sign-on with OpenID Connect: the authorization code flow, with PKCE, state and nonce.

mod grants;
mod options;

use std::{
    sync::{Mutex, PoisonError},
    time::Duration as StdDuration,
};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use openidconnect::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet,
    EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, RequestTokenError, Scope, TokenResponse,
    core::{CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreProviderMetadata},
};
pub use options::Options;
use serde_json::Value;
use slackwater_model::{Duration, Problem, TokenSpec, limits, text::clean_head};
use tokio::time::Instant;

use crate::{auth::unauthorized, outbound};

/// No flag has it, since flags show in `ps`.
const SECRET_VARIABLE: &str = "SLACKWATER_OIDC_CLIENT_SECRET";
const TIMEOUT: StdDuration = StdDuration::from_secs(10);
/// So that strangers cannot make the server call the provider without end.
const METADATA_KEPT: StdDuration = StdDuration::from_secs(300);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

pub struct SignOn {
    issuer: IssuerUrl,
    client_id: ClientId,
    secret: Option<ClientSecret>,
    options: Options,
    pub login_ttl: Duration,
    http: reqwest::Client,
    metadata: Mutex<Option<(Instant, CoreProviderMetadata)>>,
}

/// What ties one return from the provider to the browser that was sent there.
pub struct Flow {
    pub return_to: String,
    pub state: String,
    pub nonce: String,
    pub verifier: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct CallError(String);

fn with_causes(error: impl std::error::Error + Send + Sync + 'static) -> String {
    clean_head(&format!("{:#}", anyhow::Error::from(error)), limits::ERROR_BYTES)
}

fn unreachable(cause: String) -> Problem {
    Problem::new(502, "provider_unreachable", format!("The provider of sign-on cannot be used: {cause}."))
}

impl SignOn {
    /// It does not call the provider, so tokens work while that is down.
    pub fn new(options: &Options) -> anyhow::Result<Option<Self>> {
        let Some((issuer, client_id)) = options.oidc_issuer.clone().zip(options.oidc_client_id.clone())
        else {
            return Ok(None);
        };
        let issuer = IssuerUrl::new(issuer).context("--oidc-issuer must be a URL")?;
        let url = issuer.url();
        ensure!(
            url.scheme() == "https" || (url.scheme() == "http" && outbound::is_loopback(url)),
            "--oidc-issuer must start with https://, unless it is on this machine"
        );
        ensure!(options.oidc_login_ttl > Duration::ZERO, "--oidc-login-ttl must be positive");
        let secret = std::env::var(SECRET_VARIABLE).unwrap_or_default().trim().to_owned();
        Ok(Some(Self {
            http: outbound::client(url, TIMEOUT).map_err(anyhow::Error::msg)?,
            issuer,
            client_id: ClientId::new(client_id),
            secret: (!secret.is_empty()).then(|| ClientSecret::new(secret)),
            options: options.clone(),
            login_ttl: options.oidc_login_ttl,
            metadata: Mutex::default(),
        }))
    }

    /// Where to send the browser.
    pub async fn begin(&self, flow: Flow) -> Result<String, Problem> {
        let challenge = PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(flow.verifier));
        let client = self.client(self.recent_metadata().await?, flow.return_to)?;
        let scopes =
            self.options.oidc_scopes.iter().filter(|scope| !["", "openid"].contains(&scope.as_str()));
        let (url, ..) = client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                || CsrfToken::new(flow.state),
                || Nonce::new(flow.nonce),
            )
            .add_scopes(scopes.cloned().map(Scope::new))
            .set_pkce_challenge(challenge)
            .url();
        Ok(url.into())
    }

    /// The name, role and groups of whoever has come back with this `code`.
    pub async fn finish(&self, flow: Flow, code: String) -> Result<TokenSpec, Problem> {
        let (client, call) =
            (self.client(self.recent_metadata().await?, flow.return_to.clone())?, self.caller());
        let exchange = client
            .exchange_code(AuthorizationCode::new(code))
            .map_err(|error| unreachable(with_causes(error)))?;
        let exchange = exchange.set_pkce_verifier(PkceCodeVerifier::new(flow.verifier));
        let answer = exchange.request_async(&call).await.map_err(|error| match error {
            RequestTokenError::ServerResponse(refusal) => unauthorized(&format!(
                "The provider has refused: {}.",
                clean_head(&refusal.to_string(), limits::ERROR_BYTES)
            )),
            error => unreachable(with_causes(error)),
        })?;
        let token = answer.id_token().ok_or_else(|| unreachable("its answer has no ID token".to_owned()))?;
        // The keys are fetched anew, so one that was rotated in works at once, and one that was rotated out does not.
        let client = self.client(self.discover().await?, flow.return_to)?;
        let verified = token.claims(&client.id_token_verifier(), &Nonce::new(flow.nonce)).map(drop);
        verified.map_err(|error| {
            unauthorized(&format!("The provider's answer is not valid: {}.", with_causes(error)))
        })?;
        // The library has types for the standard claims alone, and a grant may name any.
        let payload =
            token.to_string().split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
        let claims: Value = payload.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        grants::person(&claims, &self.options.oidc_name_claim, &self.options.oidc_grants)
    }

    pub async fn discover(&self) -> Result<CoreProviderMetadata, Problem> {
        let found = CoreProviderMetadata::discover_async(self.issuer.clone(), &self.caller()).await;
        let found = found.map_err(|error| unreachable(with_causes(error)))?;
        *self.metadata.lock().unwrap_or_else(PoisonError::into_inner) = Some((Instant::now(), found.clone()));
        Ok(found)
    }

    async fn recent_metadata(&self) -> Result<CoreProviderMetadata, Problem> {
        let kept = self.metadata.lock().unwrap_or_else(PoisonError::into_inner).clone();
        match kept.filter(|(at, _)| at.elapsed() < METADATA_KEPT) {
            Some((_, metadata)) => Ok(metadata),
            None => self.discover().await,
        }
    }

    fn client(&self, metadata: CoreProviderMetadata, return_to: String) -> Result<Client, Problem> {
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_basic =
            methods.is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let return_to = RedirectUrl::new(return_to).map_err(|error| unreachable(with_causes(error)))?;
        Ok(CoreClient::from_provider_metadata(metadata, self.client_id.clone(), self.secret.clone())
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
            .set_redirect_uri(return_to))
    }

    fn caller(
        &self,
    ) -> impl Fn(HttpRequest) -> futures_util::future::BoxFuture<'static, Result<HttpResponse, CallError>> + use<>
    {
        let http = self.http.clone();
        move |request| Box::pin(call(http.clone(), request))
    }
}

async fn call(http: reqwest::Client, request: HttpRequest) -> Result<HttpResponse, CallError> {
    let failed = |error| CallError(outbound::describe(error));
    let response = http.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
    let (head, body) = axum::http::Response::from(response).into_parts();
    let body = axum::body::to_bytes(axum::body::Body::new(body), limits::BODY_BYTES).await;
    Ok(HttpResponse::from_parts(head, body.map_err(|error| CallError(error.to_string()))?.into()))
}
