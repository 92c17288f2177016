//! `slackwater backup` and `slackwater restore`: the database, the store `local` and the admin token in one file.

mod archive;

use std::{fs, path::PathBuf};

use anyhow::{Context, anyhow};
use archive::{Manifest, STORE, TABLES};
use slackwater_cli::{connection::ADMIN_TOKEN_FILE, failure::Exit, print};
use slackwater_model::{Time, words::count};
use slackwater_store::{ConnectOptions, backup};

use crate::{
    data_dir::{DataDir, STORE_FOLDER},
    postgres::{self, PrivatePostgres},
    serve::database,
};

pub const EXAMPLES: &str = "\
Examples:
  slackwater backup slackwater.backup
  slackwater restore slackwater.backup --data-dir /var/lib/slackwater
  slackwater backup slackwater.backup --database-url postgres://db/slackwater";

#[derive(clap::Args)]
pub struct Options {
    /// The backup. It has the installation's secret, so guard it like a token
    file: PathBuf,
    /// The server's data directory [default: that of `slackwater serve`]
    #[arg(long, env = "SLACKWATER_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The server's database, unless it has a private one
    #[arg(long, env = "SLACKWATER_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
    #[command(flatten)]
    postgres: postgres::Options,
}

impl Options {
    /// It works whether or not the server runs.
    pub async fn backup(self) -> anyhow::Result<()> {
        let (dir, file) = (DataDir::locate(self.data_dir.clone())?, std::path::absolute(&self.file)?);
        let unwritable = || format!("cannot write {}", file.display());
        let beside = file.parent().filter(|_| !file.is_dir()).with_context(unwritable)?;
        if !archive::may_replace(&file) {
            let name = self.file.display();
            return Err(Exit::Conflict.with(format!("{name} exists and is no backup; choose another name")));
        }
        let tables =
            tempfile::Builder::new().prefix(".slackwater-").tempdir_in(beside).with_context(unwritable)?;
        let (options, started) = match database::outside(self.database_url.as_deref())? {
            Some(options) => (options, None),
            None if !PrivatePostgres::exists_in(&dir) => {
                let cure = "give the server's --data-dir, or its --database-url";
                return Err(Exit::NotFound.with(format!("there is no database in {}; {cure}", dir.display())));
            }
            None => match DataDir::open_unless_in_use(&dir)? {
                Some(own) => {
                    let postgres = PrivatePostgres::start(&dir, &self.postgres, &[]).await?;
                    (postgres.url().parse()?, Some((postgres, own)))
                }
                None => (PrivatePostgres::url_in(&dir).parse::<ConnectOptions>()?, None),
            },
        };
        let (taken_at, contents) = (Time::by_own_clock(), backup::dump(options, tables.path()).await);
        if let Some((postgres, _lock)) = started {
            postgres.stop().await;
        }
        let database = contents.map_err(|error| anyhow!("cannot back up the database: {error}"))?;
        // After the rows, so that it has every object that they name and that is still there.
        let objects = archive::write(&file, &Manifest::new(taken_at, database), tables.path(), &dir);
        let objects = count(objects.with_context(unwritable)?, "object");
        print(format!(
            "Wrote {}, with the database and {objects} of the store local. Results that only executors or other \
             stores hold are not in it.",
            self.file.display()
        ))
    }

    pub async fn restore(self) -> anyhow::Result<()> {
        let source = fs::File::open(&self.file);
        let source = source
            .map_err(|error| Exit::Invalid.with(format!("cannot read {}: {error}", self.file.display())))?;
        let (outside, dir) =
            (database::outside(self.database_url.as_deref())?, DataDir::open(self.data_dir)?);
        let unpacked = tempfile::Builder::new().prefix(".restore-").tempdir_in(dir.path())?;
        let manifest = archive::read(source, unpacked.path()).map_err(|error| {
            Exit::Invalid.with(format!("cannot restore {}: {error:#}", self.file.display()))
        })?;
        let (options, postgres) = match outside {
            Some(options) => (options, None),
            None => {
                let postgres = PrivatePostgres::start(dir.path(), &self.postgres, &[]).await?;
                (postgres.url().parse()?, Some(postgres))
            }
        };
        let load = async {
            let tables = unpacked.path().join(TABLES);
            // Before the commit, since rows without their objects would be taken for a loss.
            let place_objects =
                || archive::move_objects(&unpacked.path().join(STORE), &dir.path().join(STORE_FOLDER));
            dir.local_store()?;
            backup::load(options, &tables, &manifest.database, dir.host, place_objects).await.map_err(|error| match error {
                backup::Error::NotEmpty => Exit::Conflict.with(
                    "there is an installation here; restore into an empty --data-dir, or with --database-url into an empty database",
                ),
                error => anyhow!("cannot restore into the database: {error}"),
            })
        };
        let loaded = load.await;
        if let Some(postgres) = postgres {
            postgres.stop().await;
        }
        loaded?;
        if let Ok(token) = fs::read_to_string(unpacked.path().join(ADMIN_TOKEN_FILE)) {
            dir.write_admin_token(token.trim())?;
        }
        print(format!("Restored the backup of {}. Start the server at its old address.", manifest.taken_at))
    }
}
