//! How long each page of the dashboard takes in a large installation.
//!
//! Everything but the week of history is put there through the public API.

mod executor;
mod server;

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use executor::finish_everything;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::header::{COOKIE, SET_COOKIE};
use scraper::{Html, Selector};
use server::{Server, TOKEN};
use slackwater_model::{Executor, GroupSpec, Job, JobSpec, LauncherSpec, Lifetime, Registration, StageSpec};
use tokio::task::JoinSet;

const GROUP: &str = "large";
const OTHER_GROUPS: u32 = 99;
const EXECUTORS: u32 = 1000;
const SLOTS: u32 = 8;
/// Each has a dataset of ten partitions. One more has 100,000, and a job without output makes up the million.
const SMALL_JOBS: u32 = 9999;
const REQUESTS: usize = 21;

const WEEK_OF_HISTORY: &str = "
    INSERT INTO samples
    SELECT id, width, at, random() * 9000, random() * 8000, random() * 1e10, width * 800, width * 500, 1, 1
    FROM groups, (VALUES (10000, interval '8h'), (600000, interval '7d')) AS kept (width, range),
         generate_series(date_bin('10min', now() - range, 'epoch'), now(), width * interval '1 ms') AS at
    ON CONFLICT DO NOTHING";

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let server = Server::start().await?;
    let outcome = measure(&server).await;
    outcome.and(server.stop().await)
}

async fn measure(server: &Server) -> anyhow::Result<()> {
    let client = &server.client;
    for name in (0..OTHER_GROUPS).map(|number| format!("other-{number}")).chain([GROUP.to_owned()]) {
        client.put_group(&name, &GroupSpec::new(LauncherSpec::External {})).await?;
    }
    let mut executors = JoinSet::new();
    for number in 0..EXECUTORS {
        let registration = Registration {
            group: GROUP.to_owned(),
            slots: SLOTS,
            host: Some(format!("host-{}", number / 4)),
            ..Registration::default()
        };
        executors.spawn(finish_everything(client.clone(), registration));
        // All at once would be more requests than the server takes, and these executors do not retry.
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let small = job(10, true);
    stream::iter(0..SMALL_JOBS)
        .map(|_| client.submit(&small))
        .buffer_unordered(50)
        .try_collect::<Vec<_>>()
        .await?;
    let wide = client.wait(client.submit(&job(100_000, true)).await?.id).await?;
    let long = client.wait(client.submit(&job(800_010, false)).await?.id).await?;
    sqlx::raw_sql(WEEK_OF_HISTORY).execute(&mut server.database().await?).await?;

    let browser = Browser::sign_in(&server.url).await?;
    let fullest = client.executors(GROUP).await?.into_iter().max_by_key(|executor| executor.partitions);
    for (name, path) in pages(&fullest.context("there is no executor")?, &wide, &long)? {
        let mut times = Vec::new();
        for _ in 0..REQUESTS {
            times.push(browser.time(&path).await?);
        }
        times.sort_unstable();
        println!("{name:<32} median {:>6.1?}  longest {:>6.1?}", times[REQUESTS / 2], times[REQUESTS - 1]);
    }
    executors.try_join_next().map_or(Ok(()), |ended| ended?)
}

fn pages(executor: &Executor, wide: &Job, long: &Job) -> anyhow::Result<Vec<(&'static str, String)>> {
    let dataset = wide.stages[0].dataset.as_ref().context("the job has no dataset")?;
    let (executor, wide, long) = (executor.id, wide.id, long.id);
    Ok(vec![
        ("overview", "/".to_owned()),
        ("group, 15 minutes", format!("/groups/{GROUP}")),
        ("group, 6 hours", format!("/groups/{GROUP}?range=6h")),
        ("group, 7 days", format!("/groups/{GROUP}?range=7d")),
        ("edit a group", format!("/groups/{GROUP}/edit")),
        ("executors", "/executors".to_owned()),
        ("executors of a dataset", format!("/executors?dataset={dataset}")),
        ("executor", format!("/executors/{executor}")),
        ("drain an executor", format!("/executors/{executor}/drain")),
        ("jobs", "/jobs".to_owned()),
        ("jobs, none matching", format!("/jobs?state=failed&group={GROUP}")),
        ("job of 100,000", format!("/jobs/{wide}")),
        ("job of 800,000, last tasks", format!("/jobs/{long}?state=succeeded&cursor=0-799900")),
        ("submit a job", "/new/job".to_owned()),
        ("datasets", "/datasets".to_owned()),
        ("datasets of an executor", format!("/datasets?executor={executor}")),
        ("dataset of 100,000", format!("/datasets/{dataset}?cursor=50000")),
        ("release a dataset", format!("/datasets/{dataset}/release")),
        ("events", "/events".to_owned()),
        ("events, none matching", "/events?kind=launch_failed".to_owned()),
        ("events of a quiet group", "/events?group=other-0".to_owned()),
        ("tokens", "/tokens".to_owned()),
    ])
}

fn job(tasks: u32, has_output: bool) -> JobSpec {
    let mut stage = StageSpec::new("noop", ["true"]);
    (stage.count, stage.output) = (Some(tasks), Some(has_output));
    let mut job = JobSpec::new(GROUP, vec![stage]);
    job.result_ttl = Some(Lifetime::Never);
    job
}

struct Browser {
    http: reqwest::Client,
    url: String,
    cookie: String,
}

impl Browser {
    async fn sign_in(url: &str) -> anyhow::Result<Self> {
        let cookie = |response: &reqwest::Response| -> anyhow::Result<String> {
            let line = response.headers().get(SET_COOKIE).context("no cookie was set")?.to_str()?;
            Ok(line.split(';').next().unwrap_or_default().to_owned())
        };
        let http = slackwater_client::http_builder(false).no_proxy().build()?;
        let form = http.get(format!("{url}/sign-in")).send().await?;
        let (first_cookie, page) = (cookie(&form)?, Html::parse_document(&form.text().await?));
        let field = Selector::parse("[name=csrf_token]").ok().and_then(|field| page.select(&field).next());
        let entries = [("csrf_token", field.and_then(|field| field.attr("value"))), ("token", Some(TOKEN))];
        let signed_in =
            http.post(format!("{url}/sign-in")).header(COOKIE, first_cookie).form(&entries).send().await?;
        Ok(Self { cookie: cookie(&signed_in)?, http, url: url.to_owned() })
    }

    async fn time(&self, path: &str) -> anyhow::Result<Duration> {
        let started_at = Instant::now();
        let response =
            self.http.get(format!("{}{path}", self.url)).header(COOKIE, &self.cookie).send().await?;
        ensure!(response.status() == 200, "{path} answered {}", response.status());
        response.bytes().await?;
        Ok(started_at.elapsed())
    }
}
