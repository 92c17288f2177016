//! An engine's web pages.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use reqwest::{Client, Method};
use serde::de::DeserializeOwned;
use slackwater_model::{EngineKind, EngineSpec, limits};

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Pages {
    http: Client,
    kind: EngineKind,
    url: String,
}

impl Pages {
    pub fn new(engine: &EngineSpec) -> anyhow::Result<Self> {
        // Its workers reach it without a proxy too.
        let builder = slackwater_client::http_builder(engine.url.starts_with("https:")).no_proxy();
        // Dask prints its dashboard's address with this page at the end.
        let url = engine.url.strip_suffix("/status").unwrap_or(&engine.url).to_owned();
        Ok(Self { http: builder.timeout(TIMEOUT).build()?, kind: engine.kind, url })
    }

    /// Those of another part of the same engine.
    pub fn at(&self, url: &str) -> Self {
        Self { http: self.http.clone(), kind: self.kind, url: url.to_owned() }
    }

    pub async fn json<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        let answer = serde_json::from_slice(&self.ask(Method::GET, path).await?);
        answer.map_err(|_| self.is_not_the_engine(path))
    }

    pub async fn text(&self, path: &str) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&self.ask(Method::GET, path).await?).into_owned())
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<()> {
        self.ask(Method::DELETE, path).await.map(drop)
    }

    fn is_not_the_engine(&self, path: &str) -> anyhow::Error {
        let (url, engine) = (self.url_of(path), self.kind.title());
        anyhow!("{url} does not answer as {engine} does; engine.url must be the address of its web pages")
    }

    fn url_of(&self, path: &str) -> String {
        format!("{}{path}", self.url.trim_end_matches('/'))
    }

    async fn ask(&self, method: Method, path: &str) -> anyhow::Result<Vec<u8>> {
        let url = self.url_of(path);
        let cause = |error: reqwest::Error| anyhow!("{}", anyhow::Error::from(error).root_cause());
        let silent = || format!("no answer from {}", self.url);
        let mut answer = match self.http.request(method, &url).send().await {
            // Something listens there, but not for HTTP.
            Err(error) if !error.is_connect() && !error.is_timeout() => {
                Err(cause(error).context(self.is_not_the_engine(path)))
            }
            answer => answer.map_err(cause).with_context(silent),
        }?;
        ensure!(answer.status().is_success(), "{url} answers {}", answer.status());
        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(cause).with_context(silent)? {
            body.extend(chunk);
            ensure!(
                body.len() <= limits::ENGINE_ANSWER_BYTES,
                "{url} answers with over {} bytes",
                limits::ENGINE_ANSWER_BYTES
            );
        }
        Ok(body)
    }
}
