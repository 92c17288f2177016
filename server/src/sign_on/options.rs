//! The flags of `slackwater serve` for single sign-on.

use slackwater_model::Duration;

use super::grants::Grant;

#[derive(Clone, Default, clap::Args)]
#[group(id = "sign_on")]
#[command(next_help_heading = "Single sign-on")]
pub struct Options {
    /// The OpenID provider, exactly as it names itself. The client's secret is in SLACKWATER_OIDC_CLIENT_SECRET
    #[arg(long, env = "SLACKWATER_OIDC_ISSUER", requires_all = ["oidc_client_id", "oidc_grants"], value_name = "URL")]
    pub oidc_issuer: Option<String>,
    /// What the provider calls this server. Register /sign-on/return under --public-url as its redirect URI
    #[arg(long, env = "SLACKWATER_OIDC_CLIENT_ID", requires = "oidc_issuer", value_name = "ID")]
    pub oidc_client_id: Option<String>,
    /// Who gets which role, as in 'client:etl,gpu if groups=data team'. Repeat it. Nobody else gets in
    #[arg(long = "oidc-grant", env = "SLACKWATER_OIDC_GRANT", requires = "oidc_issuer")]
    #[arg(value_delimiter = ';', value_name = "RULE")]
    pub oidc_grants: Vec<Grant>,
    /// The claim that names a person, in events and as the owner of jobs
    #[arg(long, env = "SLACKWATER_OIDC_NAME_CLAIM", default_value = "email", value_name = "CLAIM")]
    pub oidc_name_claim: String,
    /// What to ask the provider for, besides openid
    #[arg(
        long,
        env = "SLACKWATER_OIDC_SCOPES",
        default_value = "email,profile",
        value_delimiter = ',',
        value_name = "SCOPES"
    )]
    pub oidc_scopes: Vec<String>,
    /// How long a token from `slackwater login` works
    #[arg(long, env = "SLACKWATER_OIDC_LOGIN_TTL", default_value = "7d", value_name = "DURATION")]
    pub oidc_login_ttl: Duration,
}
