//! The demo's story: a word count in two stages, told from the server's own events.

mod corpus;

use std::{
    collections::BTreeSet,
    fmt::Display,
    io::{self, Write},
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use bytesize::ByteSize;
pub use corpus::Corpus;
use futures_util::TryStreamExt;
use serde_json::json;
use slackwater_client::Client;
use slackwater_model::{
    ExecutorState, InputMode, InputSpec, Job, JobSpec, JobState, Lifetime, StageSpec, text::count,
};

const GROUP: &str = "demo";
const POLL: Duration = Duration::from_millis(50);
const PROGRESS_EVERY: Duration = Duration::from_secs(2);
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(20);

/// A word is a run of ASCII letters, in lower case. The file is opened by `exec`, where a failure
/// fails the task; inside the pipeline it would pass unnoticed.
const COUNT_SCRIPT: &str = r#"exec <"$SLACKWATER_ITEM"; tr -cs A-Za-z '\n' | tr A-Z a-z | sort | uniq -c"#;
const RANK_SCRIPT: &str = r#"awk 'NF == 2 { n[$2] += $1 } END { for (word in n) printf "%.0f %s\n", n[word], word }' | sort -k1,1nr -k2"#;

pub struct Demo {
    client: Client,
    started_at: Instant,
    last_event: i64,
}

impl Demo {
    pub fn new(client: Client) -> Self {
        Self { client, started_at: Instant::now(), last_event: 0 }
    }

    pub fn say(&self, line: impl Display) -> io::Result<()> {
        writeln!(io::stdout(), "{:5.1}s  {line}", self.started_at.elapsed().as_secs_f64())
    }

    pub async fn count_words(&mut self, corpus: &Corpus, top: usize) -> anyhow::Result<()> {
        // No spare, so that it gets back to zero in seconds and not in a minute.
        let allocation = json!({ "enabled": true, "max_parallelism": 4, "spare_executors": 0 });
        let spec = serde_json::from_value(
            json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation, "data": { "store": "local" } }),
        )?;
        self.client.put_group(GROUP, &spec).await?;
        self.last_event = self.client.events(GROUP).await?.items.first().map_or(0, |event| event.id);
        self.say(format!("The group {GROUP} has no executors, and may grow to 4."))?;
        self.say(format!("Counting the words in {corpus}."))?;

        let job = self.client.submit(&word_count(corpus)).await?;
        let job = self.follow(job).await?;
        ensure!(
            job.state == JobState::Succeeded,
            "the word count did not succeed: {}",
            job.error.unwrap_or_default()
        );

        while self.has_executors(GROUP).await? {
            self.tell_events().await?;
            self.check_group().await?;
            tokio::time::sleep(POLL).await;
        }
        self.tell_events().await?;

        let result = self.client.clone().client_side_cleanup(false).result(job.id).await?;
        let ranking = result.try_collect::<Vec<_>>().await?.concat();
        let size = ByteSize(ranking.len() as u64);
        self.say(format!("Read the result, {size}, from the store, with no executor started."))?;
        print_ranking(&String::from_utf8_lossy(&ranking), top)?;
        Ok(self.say("Back at zero executors, and the result can still be read.")?)
    }

    async fn check_group(&self) -> anyhow::Result<()> {
        let status = self.client.group_status(GROUP).await?;
        status.launch_error.map_or(Ok(()), |error| Err(anyhow!("cannot launch an executor: {error}")))?;
        status.store_error.map_or(Ok(()), |error| Err(anyhow!("cannot store the result: {error}")))
    }

    async fn follow(&mut self, mut job: Job) -> anyhow::Result<Job> {
        let mut progress_at = Instant::now() + PROGRESS_EVERY;
        while job.state == JobState::Running {
            tokio::time::sleep(POLL).await;
            job = self.client.job(job.id).await?;
            self.tell_events().await?;
            self.check_group().await?;
            if let Some(stage) =
                job.stages.iter().find(|stage| stage.tasks.running > 0 && progress_at <= Instant::now())
            {
                self.say(format!(
                    "Stage {} has done {} of {}.",
                    stage.name,
                    stage.tasks.succeeded,
                    count(stage.tasks.total, "task")
                ))?;
                progress_at = Instant::now() + PROGRESS_EVERY;
            }
        }
        Ok(job)
    }

    async fn tell_events(&mut self) -> anyhow::Result<()> {
        let events = self.client.events(GROUP).await?.items;
        // A stop follows its drain at once here, and would only say the same again.
        for event in events
            .iter()
            .rev()
            .filter(|event| event.id > self.last_event && event.kind != "executor_stopping")
        {
            self.say(&event.message)?;
        }
        self.last_event = events.first().map_or(self.last_event, |event| event.id);
        Ok(())
    }

    async fn has_executors(&self, group: &str) -> anyhow::Result<bool> {
        Ok(self.client.executors(group).await?.iter().any(|executor| executor.state != ExecutorState::Gone))
    }

    /// Deletes the demo's group, or with `every_group` all of them, and waits until their executors and data are gone.
    pub async fn clean_up(&self, every_group: bool) -> anyhow::Result<()> {
        let groups = self.client.groups().await?.into_iter().map(|group| group.name);
        let groups: BTreeSet<_> = groups.filter(|name| every_group || name == GROUP).collect();
        let deadline = Instant::now() + CLEAN_UP_TIMEOUT;
        for group in &groups {
            self.client.delete_group(group, true).await?;
        }
        for group in &groups {
            while self.has_executors(group).await?
                || !self.client.api().list_datasets().group(&**group).await?.items.is_empty()
            {
                ensure!(Instant::now() < deadline, "an executor or some data of group {group} did not go");
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(())
    }
}

fn word_count(corpus: &Corpus) -> JobSpec {
    let mut stages = vec![
        StageSpec::new("count", ["sh", "-c", COUNT_SCRIPT]).with_items(&corpus.files),
        StageSpec::new("rank", ["sh", "-c", RANK_SCRIPT])
            .with_input(InputSpec::stage("count", InputMode::All)),
    ];
    for stage in &mut stages {
        stage.env = Some([("LC_ALL".to_owned(), "C".to_owned())].into());
    }
    let mut job = JobSpec::new(GROUP, stages);
    // It stays for as long as the dashboard is up, and goes with its group.
    (job.name, job.result_ttl) = (Some("word count".to_owned()), Some(Lifetime::Never));
    job
}

fn print_ranking(ranking: &str, top: usize) -> anyhow::Result<()> {
    let rows = ranking
        .lines()
        .map(|line| line.split_once(' ').and_then(|(n, word)| Some((n.parse::<u64>().ok()?, word))));
    let rows: Vec<_> = rows.collect::<Option<_>>().context("the result is not a list of counts and words")?;
    let mut out = io::stdout().lock();
    let words = count(rows.iter().map(|(occurrences, _)| occurrences).sum::<u64>(), "word");
    writeln!(
        out,
        "\n{words}, {} of them different. A word is a run of the letters a to z, in either case.\n",
        rows.len()
    )?;
    for (occurrences, word) in rows.iter().take(top) {
        writeln!(out, "{occurrences:10} {word}")?;
    }
    Ok(writeln!(out)?)
}
