//! An object store of a test's own: a folder, or a real S3 server behind a proxy.

use std::{path::PathBuf, process::Command, sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use object_store::{
    ObjectStore,
    aws::{AmazonS3, AmazonS3Builder},
    local::LocalFileSystem,
    path::Path,
    signer::{Method, SignedUrlOptions, Signer},
};
use tempfile::TempDir;

use super::{Process, Proxy, Weather, files_under, free_address, repository, until};

pub const S3_SECRET: &str = "secret-of-the-test-store";

/// A server knows it as `s`.
pub struct TestStore {
    /// It has the whole bucket, and does not go through the proxy.
    pub client: Arc<dyn ObjectStore>,
    pub s3: Option<S3>,
    dir: TempDir,
}

pub struct S3 {
    pub process: Process,
    pub proxy: Proxy,
    pub client: AmazonS3,
}

impl TestStore {
    pub fn in_folder() -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("bucket")).unwrap();
        Self {
            client: Arc::new(LocalFileSystem::new_with_prefix(dir.path().join("bucket")).unwrap()),
            s3: None,
            dir,
        }
    }

    pub async fn on_s3() -> Self {
        let (dir, address) = (tempfile::tempdir().unwrap(), free_address());
        let mut command = Command::new(repository().join("tests/s3-server.sh"));
        command
            .arg(dir.path())
            .arg(&address)
            .env("AWS_ACCESS_KEY_ID", "test")
            .env("AWS_SECRET_ACCESS_KEY", S3_SECRET);
        let (mut process, url) = (Process::spawn(&mut command), format!("http://{address}"));
        let http = slackwater_client::http_builder(false)
            .no_proxy()
            .timeout(Duration::from_secs(20))
            .build()
            .unwrap();
        let builder =
            AmazonS3Builder::new().with_bucket_name("results").with_endpoint(&url).with_allow_http(true);
        let client = builder.with_access_key_id("test").with_secret_access_key(S3_SECRET).build().unwrap();
        let works = async |method: Method, key: &str, body: &'static str| {
            let url = client.signed_url(method.clone(), &key.into(), Duration::from_mins(5)).await.unwrap();
            http.request(method, url).body(body).send().await.is_ok_and(|answer| answer.status().is_success())
        };
        until("the S3 server has a bucket", async || {
            assert!(!process.has_ended());
            works(Method::PUT, "", "").await
        })
        .await;
        // The first write has it make seven volumes, and until it has, some 15 s later, it may hold up others.
        until("it takes a write", async || works(Method::PUT, "probe", "probe").await).await;
        until("it has its volumes", async || process.stderr().contains("Registered Volume 7")).await;
        assert!(works(Method::DELETE, "probe", "").await);
        Self {
            client: Arc::new(client.clone()),
            s3: Some(S3 { process, proxy: Proxy::to(&url).await, client }),
            dir,
        }
    }

    fn folder(&self) -> PathBuf {
        self.dir.path().join("bucket")
    }

    /// What a server is started with.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let Some(s3) = &self.s3 else {
            return vec![("SLACKWATER_STORE", format!("s=file://{}", self.folder().display()))];
        };
        let variables = [
            ("SLACKWATER_STORE", "s=s3://results/some/prefix"),
            ("AWS_ENDPOINT", &s3.proxy.url),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", S3_SECRET),
        ];
        variables.map(|(name, value)| (name, value.to_owned())).into()
    }

    pub async fn objects(&self) -> Vec<Path> {
        self.client.list(None).map_ok(|object| object.location).try_collect().await.unwrap()
    }

    /// Its objects, and the uploads that were neither completed nor aborted.
    pub async fn contents(&self) -> Vec<String> {
        let Some(s3) = &self.s3 else {
            return files_under(&self.folder()).iter().map(|file| file.display().to_string()).collect();
        };
        let options = SignedUrlOptions::new().with_query([("uploads", "")]);
        let url = s3
            .client
            .signed_url_opts(Method::GET, &Path::default(), Duration::from_mins(5), &options)
            .await
            .unwrap();
        let answer =
            slackwater_client::http_builder(false).no_proxy().build().unwrap().get(url).send().await.unwrap();
        let listing = answer.error_for_status().unwrap().text().await.unwrap();
        let uploads = listing
            .split("<Key>")
            .skip(1)
            .map(|rest| format!("upload of {}", rest.split('<').next().unwrap()));
        self.objects().await.iter().map(Path::to_string).chain(uploads).collect()
    }

    /// A folder is away in any weather but a clear one, as a disk that is not mounted.
    pub fn set(&self, weather: Weather) {
        let (folder, away) = (self.folder(), self.dir.path().join("away"));
        match &self.s3 {
            Some(s3) => s3.proxy.set(weather),
            None if (weather == Weather::Clear) == folder.is_dir() => {}
            // Swapped with a file in one step, so that no server can make the folder anew meanwhile.
            None => {
                std::fs::File::create_new(&away).map(drop).unwrap_or(());
                let (here, exchange) = (nix::fcntl::AT_FDCWD, nix::fcntl::RenameFlags::RENAME_EXCHANGE);
                nix::fcntl::renameat2(here, &folder, here, &away, exchange).unwrap();
            }
        }
    }
}
