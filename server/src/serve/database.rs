//! Opening the database, or saying in one line what to do about it.

mod protection;

use anyhow::anyhow;
use slackwater_store::{ConnectError, ConnectOptions, MIN_POSTGRES_VERSION, Store};

use super::Options;
use crate::{data_dir::DataDir, postgres::PrivatePostgres};

pub(super) async fn open(
    options: &Options,
    data_dir: &DataDir,
) -> anyhow::Result<(Store, Option<PrivatePostgres>)> {
    if let Some(protected) = outside(options.database_url.as_deref())? {
        return Ok((connect(protected, options.database_connections).await?, None));
    }
    let postgres = PrivatePostgres::start(data_dir.path(), &options.postgres, &[]).await?;
    Ok((connect(postgres.url().parse()?, options.database_connections).await?, Some(postgres)))
}

/// `None` if the database is to be a private one.
pub(crate) fn outside(url: Option<&str>) -> anyhow::Result<Option<ConnectOptions>> {
    url.filter(|url| !url.is_empty())
        .map(|url| protection::options(url, |name| std::env::var(name).ok()))
        .transpose()
}

async fn connect(options: ConnectOptions, connections: u32) -> anyhow::Result<Store> {
    let place = match options.get_socket() {
        Some(socket) => format!("the database at {}", socket.display()),
        None => format!("the database at {}:{}", options.get_host(), options.get_port()),
    };
    Store::open(options, connections).await.map_err(|error| match error {
        ConnectError::Unreachable(_) if error.to_string().contains("not valid for name") => anyhow!(
            "cannot trust {place} ({error}); put the certificate's name in --database-url, with hostaddr=ADDRESS if that name leads elsewhere, or use sslmode=verify-ca and set SSL_CERT_FILE to the file in sslrootcert"
        ),
        ConnectError::Unreachable(_) if error.to_string().contains("invalid peer certificate") => anyhow!(
            "cannot trust {place} ({error}); name the authority of its certificate with sslrootcert=FILE in --database-url"
        ),
        ConnectError::Unreachable(_) => anyhow!(
            "cannot connect to {place} ({error}); check that it is running and that --database-url is right, or leave that out for a private Postgres"
        ),
        ConnectError::TooOld(_) => anyhow!("{place} is too old: {error}; upgrade it to {MIN_POSTGRES_VERSION} or later"),
        ConnectError::NotUtf8(_) => anyhow!("{place} cannot be used: {error}; create one with ENCODING 'UTF8'"),
        ConnectError::NoTimeZones => anyhow!("{place} cannot be used: {error}; install the package tzdata where it runs"),
        ConnectError::Pooled => anyhow!(
            "{place} cannot be used: {error}; connect to Postgres itself, or through a pool in session mode"
        ),
        ConnectError::TooNew(_) => anyhow!("{place} cannot be used: {error}; upgrade this Slackwater"),
        ConnectError::Migration(_) => {
            anyhow!("cannot migrate {place} ({error}); give Slackwater a database of its own in which it may create tables")
        }
    })
}
