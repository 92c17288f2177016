//! `--store NAME=URL`, and the client that it stands for.

use std::{io::ErrorKind, str::FromStr, sync::Arc, time::Duration};

use anyhow::anyhow;
use object_store::{
    ClientConfigKey, RetryConfig, aws,
    aws::AmazonS3Builder,
    azure::{self, MicrosoftAzureBuilder},
    gcp::{self, GoogleCloudStorageBuilder},
    path::Path,
};
use slackwater_model::StoreName;
use url::Url;

use super::{Bucket, presigned::Presigner};

/// The client's own limit covers a whole answer, which a long read must outlast. Each call sets its own.
const NO_TIMEOUT: &str = "30days";

#[derive(Clone, Debug)]
pub struct StoreFlag {
    pub name: StoreName,
    url: Url,
    presigns: bool,
}

impl FromStr for StoreFlag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, url) =
            text.split_once('=').ok_or("must be NAME=URL, such as results=s3://bucket/prefix")?;
        let name: StoreName = name.trim().parse().map_err(|rule| format!("its name {rule}"))?;
        if name == StoreName::LOCAL {
            return Err("`local` is the store in the data directory; choose another name".to_owned());
        }
        let is_known = |url: &Url| match url.scheme() {
            "s3" | "gs" | "az" => url.has_host() && url.port().is_none(),
            scheme => scheme == "file" && !url.has_host(),
        };
        let mut url = Url::parse(url.trim()).ok().filter(is_known).ok_or(
            "its URL must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///FOLDER",
        )?;
        let presigns = url.query() != Some("presign=false");
        if !url.username().is_empty() || url.fragment().is_some() || (presigns && url.query().is_some()) {
            return Err(
                "its URL takes no option but ?presign=false; credentials belong in variables".to_owned()
            );
        }
        url.set_query(None);
        Ok(Self { name, url, presigns })
    }
}

impl StoreFlag {
    pub(super) fn open(&self, own_prefix: &str) -> anyhow::Result<Bucket> {
        if self.url.scheme() == "file" {
            let folder = self.url.to_file_path().map_err(|()| anyhow!("{} is no folder", self.url))?;
            // Not its parents, whose absence more likely means that a disk is not mounted.
            return match std::fs::create_dir(&folder) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                    Err(anyhow!("{}: {error}", folder.display()))
                }
                _ => Bucket::in_folder(self.name, &folder, own_prefix),
            };
        }
        // The keeper tries again too, and meanwhile the group shows why.
        let retry =
            RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(5), ..RetryConfig::default() };
        let (url, timeout) = (self.url.as_str(), ClientConfigKey::Timeout);
        let (client, presigner): (Arc<dyn object_store::ObjectStore>, _) = match self.url.scheme() {
            "s3" => {
                let builder = AmazonS3Builder::from_env().with_url(url).with_retry(retry);
                // An executor would not send the headers that ask for encryption.
                let encrypts = builder.get_config_value(&"aws_server_side_encryption".parse()?).is_some();
                let client = Arc::new(
                    builder.with_config(aws::AmazonS3ConfigKey::Client(timeout), NO_TIMEOUT).build()?,
                );
                (client.clone(), Presigner::like_s3(client, self.presigns && !encrypts))
            }
            "gs" => {
                let builder = GoogleCloudStorageBuilder::from_env().with_url(url).with_retry(retry);
                let client =
                    Arc::new(builder.with_config(gcp::GoogleConfigKey::Client(timeout), NO_TIMEOUT).build()?);
                (client.clone(), Presigner::like_s3(client, self.presigns))
            }
            _ => {
                let builder = MicrosoftAzureBuilder::from_env().with_url(url).with_retry(retry);
                let client = Arc::new(
                    builder.with_config(azure::AzureConfigKey::Client(timeout), NO_TIMEOUT).build()?,
                );
                (client.clone(), Presigner::for_azure(client, self.presigns))
            }
        };
        let prefix = Path::from_url_path(self.url.path())?.join(own_prefix);
        Ok(Bucket { name: self.name, client, prefix, folder: None, presigner: Some(presigner) })
    }
}
