//! What a new installation is given: a secret, an admin token and a group to work in.
//!
//! A first start lasts until its link has been printed. If it is killed before, the next start goes on with it.

use anyhow::Context;
use serde_json::json;
use slackwater_model::{Document, GroupSpec, JobSpec, Role, TokenId, TokenSpec};
use slackwater_store::Store;
use uuid::Uuid;

use crate::{app::App, data_dir::DataDir, secrets, use_cases::SERVER};

/// Holds the secret that this server offers to a new database, until the start is over.
const OFFER_FILE: &str = "first-start";

/// The installation's secret, and whether it is the one that this unfinished start has offered.
pub(super) async fn secret(store: &Store, data_dir: &DataDir) -> anyhow::Result<(Vec<u8>, bool)> {
    let offer = match data_dir.read(OFFER_FILE).and_then(|line| hex::decode(line).ok()) {
        Some(offer) => offer,
        None => {
            let offer = rand::random::<[u8; 32]>();
            data_dir.write(OFFER_FILE, &hex::encode(offer)).map(|()| offer.to_vec())?
        }
    };
    let secret = store.installation_secret(&offer).await?;
    let is_first_start = secret == offer;
    if !is_first_start {
        finish(data_dir)?;
    }
    Ok((secret, is_first_start))
}

pub(super) fn finish(data_dir: &DataDir) -> anyhow::Result<()> {
    data_dir.remove(OFFER_FILE).context("cannot finish the first start")
}

/// The token in the data directory. If the database does not know it, because it was revoked or
/// the database is new, a fresh one takes its place: whoever can read the directory is the admin.
pub(super) async fn admin_token(app: &App, data_dir: &DataDir) -> anyhow::Result<String> {
    if let Some(token) = data_dir.admin_token()
        && app.user_by_hash(secrets::hash(&token)).await?.is_ok()
    {
        return Ok(token);
    }
    let token = secrets::random_secret("sw");
    // The file first, so that a crash in between leaves no valid token that nobody knows.
    data_dir.write_admin_token(&token)?;
    Ok(app
        .mint_token(TokenId(Uuid::now_v7()), &TokenSpec::new("admin", Role::Admin, Vec::new()), token, SERVER)
        .await?
        .token)
}

/// Only for an installation that has never had a group, so one that was deleted stays so. Returns whether it did.
pub(super) async fn create_default_group(app: &App, is_first_start: bool) -> anyhow::Result<bool> {
    // A first start may have been killed just as it took an id. One of version 0.1.0 left no offer behind.
    let has_had_a_group = match is_first_start {
        true => app.store.has_any_group().await?,
        false => app.store.has_used_a_group_id().await?,
    };
    if has_had_a_group {
        return Ok(false);
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let allocation = json!({ "enabled": true, "max_parallelism": cores });
    let spec = json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation, "data": { "store": "local" } });
    let spec = GroupSpec::read(spec)?;
    Ok(app.store.insert_group(JobSpec::DEFAULT_GROUP, &spec, SERVER).await?.is_some())
}
