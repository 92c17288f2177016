//! A request to one route, from its options to its answer.

use std::{collections::BTreeMap, fmt, marker::PhantomData, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use reqwest::{Method, Response, StatusCode, header};
use serde::{Serialize, de::DeserializeOwned};
use slackwater_model::{Page, limits};

use crate::{Client, Error, Result};

/// A request to the route `R`, whose answer is a `T`. Its methods set the route's options, and awaiting it sends it.
#[must_use = "nothing is sent until it is awaited"]
pub struct Call<R, T> {
    request: Request,
    types: PhantomData<fn() -> (R, T)>,
}

#[derive(Clone)]
struct Request {
    client: Client,
    method: Method,
    path: Vec<String>,
    query: BTreeMap<&'static str, String>,
    headers: BTreeMap<&'static str, String>,
    body: Option<std::result::Result<Bytes, String>>,
    timeout: Option<Duration>,
}

/// An answer with what its head says.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply<T> {
    /// Such as 201 for a group that is new, or 202 for a release that is not done yet.
    pub status: u16,
    /// A group's version, for `if_match`.
    pub etag: Option<String>,
    /// The answer.
    pub body: T,
}

/// The answer of a route that gives bytes, not JSON.
#[derive(Debug)]
#[non_exhaustive]
pub struct Content;

impl<R, T> Call<R, T> {
    /// Each `{name}` of `template` takes the next of `parts`.
    pub(crate) fn new(client: &Client, method: Method, template: &str, parts: &[&dyn fmt::Display]) -> Self {
        let mut parts = parts.iter();
        let fill = |segment: &str| match segment.starts_with('{') {
            true => parts.next().map(ToString::to_string).unwrap_or_default(),
            false => segment.to_owned(),
        };
        let path = template.split('/').skip(1).map(fill).collect();
        let (client, query, headers) = (client.clone(), BTreeMap::new(), BTreeMap::new());
        let request = Request { client, method, path, query, headers, body: None, timeout: None };
        Self { request, types: PhantomData }
    }

    pub(crate) fn client(&self) -> &Client {
        &self.request.client
    }

    pub(crate) fn body(mut self, body: &(impl Serialize + ?Sized)) -> Self {
        self.request.body =
            Some(serde_json::to_vec(body).map(Bytes::from).map_err(|error| error.to_string()));
        self
    }

    pub(crate) fn query(mut self, name: &'static str, value: Option<impl fmt::Display>) -> Self {
        self.request.query.extend(value.map(|value| (name, value.to_string())));
        self
    }

    pub(crate) fn header(mut self, name: &'static str, value: Option<impl fmt::Display>) -> Self {
        self.request.headers.extend(value.map(|value| (name, value.to_string())));
        self
    }

    /// Gives up on the answer after this long.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.request.timeout = Some(timeout);
        self
    }

    /// Reads the answer into another type, such as a `serde_json::Value` that keeps what a newer server adds.
    pub fn read_as<U>(self) -> Call<R, U> {
        Call { request: self.request, types: PhantomData }
    }

    pub(crate) async fn send(self) -> Result<Response> {
        let Request { client, method, path, query, mut headers, body, timeout } = self.request;
        let mut request = client.request(method, &path).query(&query);
        if let Some(body) = body {
            headers.entry("content-type").or_insert_with(|| "application/json".to_owned());
            request = request.body(body.map_err(Error::InvalidBody)?);
        }
        for (name, value) in headers {
            request = request.header(name, value);
        }
        if let Some(timeout) = timeout {
            request = request.timeout(timeout);
        }
        client.servers.send(&client.http, request.build()?).await
    }
}

impl<R, T: DeserializeOwned> Call<R, T> {
    /// Sends it, and keeps the answer's status and `ETag` too.
    pub async fn reply(self) -> Result<Reply<T>> {
        let response = self.send().await?;
        let (status, etag, bytes) = (response.status(), etag_of(&response), response.bytes().await?);
        let json: &[u8] = if status == StatusCode::NO_CONTENT { b"null" } else { &bytes };
        let body = serde_json::from_slice(json).map_err(|error| match error.is_data() {
            true => Error::NotUnderstood(error.to_string()),
            // Such as a page that a proxy shows during an outage.
            false => Error::Transport(format!("the answer is not JSON: {error}")),
        })?;
        Ok(Reply { status: status.as_u16(), etag, body })
    }
}

impl<R, T: DeserializeOwned> Call<R, Page<T>> {
    /// Follows a list until it has `most` items, or to its end.
    pub async fn up_to(self, most: u32) -> Result<Page<T>> {
        let page = |has: usize, cursor: Option<&String>| {
            self.clone()
                .query("limit", Some((most - has as u32).min(limits::PAGE)))
                .query("cursor", cursor)
                .reply()
        };
        let mut list = page(0, None).await?.body;
        while list.next_cursor.is_some() && list.items.len() < most as usize {
            let next = page(list.items.len(), list.next_cursor.as_ref()).await?.body;
            list.items.extend(next.items);
            list.next_cursor = next.next_cursor;
        }
        Ok(list)
    }

    /// Follows a list to its end.
    pub async fn all(self) -> Result<Vec<T>> {
        Ok(self.up_to(u32::MAX).await?.items)
    }
}

impl<T> Call<crate::api::UploadPartition, T> {
    /// Sets the partition's bytes.
    pub fn bytes(mut self, bytes: impl Into<Bytes>) -> Self {
        self.request.body = Some(Ok(bytes.into()));
        self.header("content-type", Some("application/octet-stream"))
    }
}

impl<R> Call<R, Content> {
    /// The bytes as they come. Unlike [`Client::result`] it neither resumes nor checks them.
    pub async fn stream(self) -> Result<BoxStream<'static, Result<Bytes>>> {
        Ok(self.send().await?.bytes_stream().err_into().boxed())
    }

    /// All of it, as text.
    pub async fn text(self) -> Result<String> {
        Ok(self.send().await?.text().await?)
    }
}

impl<R: 'static, T: DeserializeOwned + 'static> IntoFuture for Call<R, T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { Ok(self.reply().await?.body) })
    }
}

impl<R, T> Clone for Call<R, T> {
    fn clone(&self) -> Self {
        Self { request: self.request.clone(), types: PhantomData }
    }
}

impl<R, T> fmt::Debug for Call<R, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Request { method, path, .. } = &self.request;
        formatter.debug_struct("Call").field("method", method).field("path", path).finish_non_exhaustive()
    }
}

pub(crate) fn etag_of(response: &Response) -> Option<String> {
    response.headers().get(header::ETAG)?.to_str().ok().map(str::to_owned)
}
