//! What a new installation is given: an admin token and a group to work in.

use serde_json::json;
use slackwater_model::{Document, GroupSpec, JobSpec, Role, TokenId, TokenSpec};
use uuid::Uuid;

use crate::{app::App, data_dir::DataDir, secrets};

const ACTOR: &str = "server";

/// The token in the data directory. If the database does not know it, because it was revoked or
/// the database is new, a fresh one takes its place: whoever can read the directory is the admin.
pub(super) async fn admin_token(app: &App, data_dir: &DataDir) -> anyhow::Result<String> {
    if let Some(token) = data_dir.admin_token()
        && app.user_by_hash(secrets::hash(&token)).await?.is_some()
    {
        return Ok(token);
    }
    let token = secrets::random_secret("sw");
    // The file first, so that a crash in between leaves no valid token that nobody knows.
    data_dir.write_admin_token(&token)?;
    Ok(app
        .mint_token(TokenId(Uuid::now_v7()), &TokenSpec::new("admin", Role::Admin, Vec::new()), token, ACTOR)
        .await?
        .token)
}

pub(super) async fn create_default_group(app: &App) -> anyhow::Result<()> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let allocation = json!({ "enabled": true, "max_parallelism": cores });
    let spec = GroupSpec::read(json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation }))?;
    app.store.insert_group(JobSpec::DEFAULT_GROUP, &spec, ACTOR).await?;
    Ok(())
}
