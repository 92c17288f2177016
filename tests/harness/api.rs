//! Plain HTTP and JSON, so that tests pin the names on the wire.

use reqwest::{Method, RequestBuilder, header::HeaderMap};

use super::{Value, eventually, json, text};

#[derive(Clone)]
pub struct Api {
    pub http: reqwest::Client,
    pub url: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.bytes().await.unwrap().into(),
        }
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", String::from_utf8_lossy(&self.body));
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Returns the problem's detail.
    #[track_caller]
    pub fn expect_problem(&self, status: u16, code: &str) -> String {
        let problem = self.expect(status);
        assert_eq!(self.header("content-type"), "application/problem+json");
        assert_eq!((&problem["status"], text(&problem["code"])), (&json!(status), code), "{problem}");
        text(&problem["detail"]).to_owned()
    }

    /// The fields that a 422 names.
    #[track_caller]
    pub fn invalid_fields(&self) -> Value {
        self.expect_problem(422, "invalid_input");
        super::each(self.expect(422)["errors"].take(), "field")
    }
}

impl Api {
    pub fn new(url: &str, token: &str) -> Self {
        // No pool, since a test may restart the server under an idle connection.
        let http =
            slackwater_client::http_builder(false).no_proxy().pool_max_idle_per_host(0).build().unwrap();
        Self { http, url: url.to_owned(), token: token.to_owned() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    /// With a new token of that name, which may submit to the group `g`.
    pub async fn as_client(&self, name: &str) -> Self {
        let spec = json!({ "name": name, "role": "client", "groups": ["g"] });
        self.with_token(text(&self.post("/tokens", spec).await.expect(201)["token"]))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/api/v1{path}", self.url)).bearer_auth(&self.token)
    }

    /// A page outside the API, without a token.
    pub async fn visit(&self, path: &str) -> Reply {
        Reply::to(self.http.get(format!("{}{path}", self.url))).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::PUT, path).json(&body)).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::PATCH, path).json(&body)).await
    }

    pub async fn read(&self, path: &str) -> Value {
        self.get(path).await.expect(200)
    }

    /// Every item of a list, through all of its pages.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let (mut items, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let mut page =
                Reply::to(self.request(Method::GET, path).query(&[("cursor", &cursor)])).await.expect(200);
            items.append(page["items"].as_array_mut().unwrap());
            let Some(next) = page["next_cursor"].as_str() else { return items };
            cursor = Some(next.to_owned());
        }
    }

    /// Waits until the resource at `path` is in `state`.
    pub async fn reaches(&self, path: &str, state: &str) -> Value {
        eventually(&format!("{path} is {state}"), async || {
            Some(self.read(path).await).filter(|it| it["state"] == state)
        })
        .await
    }

    /// Submits to the group `g` unless the job names another. Returns the job's path.
    pub async fn submit(&self, mut job: Value) -> String {
        job.as_object_mut().unwrap().entry("group").or_insert(json!("g"));
        format!("/jobs/{}", text(&self.post("/jobs", job).await.expect(201)["id"]))
    }

    /// Submits a job of one stage, named `s`.
    pub async fn submit_stage(&self, mut stage: Value) -> String {
        stage["name"] = json!("s");
        self.submit(json!({ "stages": [stage] })).await
    }

    /// Waits for a job's end, which must be in `state`.
    pub async fn ends(&self, job: &str, state: &str) -> Value {
        let ended = self.read(&format!("{job}?wait=1min")).await;
        assert_eq!(ended["state"], state, "{ended}");
        ended
    }

    /// Waits for a job to succeed, and reads its result.
    pub async fn result(&self, job: &str) -> String {
        self.ends(job, "succeeded").await;
        let result = self.get(&format!("{job}/result")).await;
        result.expect(200);
        result.text().to_owned()
    }

    /// The path of the dataset that a job's stage makes.
    pub async fn dataset_of(&self, job: &str, stage: usize) -> String {
        format!("/datasets/{}", text(&self.read(job).await["stages"][stage]["dataset"]))
    }

    /// For each task, the outcomes of its attempts.
    pub async fn outcomes(&self, job: &str) -> Value {
        let tasks = self.list(&format!("{job}/tasks")).await;
        tasks.into_iter().map(|mut task| super::each(task["attempts"].take(), "outcome")).collect()
    }

    /// The attempts of a job's first task.
    pub async fn attempts(&self, job: &str) -> Value {
        self.read(&format!("{job}/tasks?limit=1")).await["items"][0]["attempts"].take()
    }

    /// Waits until the group `g` has exactly `count` executors that are not gone, all of them
    /// active. Returns their paths, oldest first.
    pub async fn settles_at(&self, count: usize) -> Vec<String> {
        eventually(&format!("there are {count} executors"), async || {
            let mut executors = self.list("/executors?group=g").await;
            executors.retain(|executor| executor["state"] != "gone");
            let is_settled =
                executors.len() == count && executors.iter().all(|executor| executor["state"] == "active");
            is_settled.then(|| {
                executors
                    .iter()
                    .rev()
                    .map(|executor| format!("/executors/{}", text(&executor["id"])))
                    .collect()
            })
        })
        .await
    }
}

/// Waits until the launches of the group `g` fail with `part` in their error.
pub async fn launch_error(app: &Api, part: &str) -> String {
    let error = async || {
        Some(app.read("/groups/g/status").await["launch_error"].as_str()?.to_owned())
            .filter(|error| error.contains(part))
    };
    eventually(&format!("the group's launch error has {part:?}"), error).await
}
