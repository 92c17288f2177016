//! Opening the database, or saying in one line what to do about it.

use anyhow::{anyhow, ensure};
use slackwater_store::{ConnectError, ConnectOptions, MIN_POSTGRES_VERSION, Store};

use super::Options;
use crate::{data_dir::DataDir, postgres::PrivatePostgres};

pub(super) async fn open(
    options: &Options,
    data_dir: &DataDir,
) -> anyhow::Result<(Store, Option<PrivatePostgres>)> {
    if let Some(url) = options.database_url.as_deref().filter(|url| !url.is_empty()) {
        return Ok((connect(url, options.database_connections).await?, None));
    }
    let postgres = PrivatePostgres::start(data_dir.path(), &options.postgres, &[]).await?;
    Ok((connect(postgres.url(), options.database_connections).await?, Some(postgres)))
}

/// The URL may hold a password, so no message repeats it.
async fn connect(url: &str, connections: u32) -> anyhow::Result<Store> {
    const EXAMPLE: &str = "--database-url must look like postgres://USER:PASSWORD@HOST:5432/DATABASE";
    ensure!(url.starts_with("postgres://") || url.starts_with("postgresql://"), EXAMPLE);
    let options: ConnectOptions = url.parse().map_err(|error| anyhow!("{EXAMPLE} ({error})"))?;
    let place = match options.get_socket() {
        Some(socket) => format!("the database at {}", socket.display()),
        None => format!("the database at {}:{}", options.get_host(), options.get_port()),
    };
    Store::open(options, connections).await.map_err(|error| match error {
        ConnectError::Unreachable(_) => anyhow!(
            "cannot connect to {place} ({error}); check that it is running and that --database-url is right, or leave that out for a private Postgres"
        ),
        ConnectError::TooOld(_) => anyhow!("{place} is too old: {error}; upgrade it to {MIN_POSTGRES_VERSION} or later"),
        ConnectError::NotUtf8(_) => anyhow!("{place} cannot be used: {error}; create one with ENCODING 'UTF8'"),
        ConnectError::Pooled => anyhow!(
            "{place} cannot be used: {error}; connect to Postgres itself, or through a pool in session mode"
        ),
        ConnectError::TooNew(_) => anyhow!("{place} cannot be used: {error}; upgrade this Slackwater"),
        ConnectError::Migration(_) => {
            anyhow!("cannot migrate {place} ({error}); give Slackwater a database of its own in which it may create tables")
        }
    })
}
