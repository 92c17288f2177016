//! Two replicas on a Postgres and an object store of their own. Each is behind one proxy, and reaches Postgres through another.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    time::Duration,
};

use reqwest::{Method, RequestBuilder};
use slackwater::postgres::{Options, PrivatePostgres};
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::harness::*;

/// No network fault lasts nearly this long, so an executor that expires unharmed was wronged.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(15);
/// The folder with the homes of the executors that a script starts.
const SCRIPTED: &str = "scripted";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// A row for each task that is sent ahead, since the servers' own counters do not outlive them.
const NOTE_TASKS_SENT_AHEAD: &str = "
    CREATE TABLE sent_ahead (job_id uuid);
    CREATE FUNCTION note_sent_ahead() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN INSERT INTO sent_ahead VALUES (NEW.job_id); RETURN NULL; END$$;
    CREATE TRIGGER sent_ahead AFTER INSERT ON tasks FOR EACH ROW
        WHEN (NEW.record ->> 'state' = 'sent_ahead') EXECUTE FUNCTION note_sent_ahead()";

/// Likewise for each object that was stored from an executor.
const NOTE_OBJECTS: &str = "
    CREATE TABLE stored_objects (id uuid);
    CREATE FUNCTION note_object() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN INSERT INTO stored_objects VALUES (NEW.id); RETURN NULL; END$$;
    CREATE TRIGGER stored_objects AFTER UPDATE ON objects FOR EACH ROW
        WHEN (NEW.state = 'stored' AND NEW.source IS NOT NULL) EXECUTE FUNCTION note_object()";

/// A row for each commit after which the capped user has more slots than its cap.
const NOTE_BREACHES_OF_THE_CAP: &str = "
    CREATE TABLE over_cap (slots bigint);
    CREATE FUNCTION note_over_cap() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
        INSERT INTO over_cap SELECT * FROM (
            SELECT sum(coalesce((resources ->> 'slots')::integer, 1)) AS slots FROM open_attempts AS open
            JOIN jobs ON jobs.id = open.job_id JOIN stages ON (stages.job_id, position) = (open.job_id, stage)
            WHERE submitted_by = 'user-4'
        ) AS busy WHERE slots > 4;
        RETURN NULL;
    END$$;
    CREATE CONSTRAINT TRIGGER over_cap AFTER INSERT ON open_attempts INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION note_over_cap()";

pub struct Cluster {
    pub seed: u64,
    pub replicas: [Replica; 2],
    /// The executors to which the run has done something that may cost their tasks and data.
    pub harmed: Mutex<BTreeSet<String>>,
    pub store: TestStore,
    /// The datasets of which the run has deleted or damaged an object.
    pub harmed_datasets: Mutex<BTreeSet<String>>,
    /// The number of the last change of the group's spec that was acknowledged.
    pub acknowledged_change: AtomicU64,
    /// Of the webhook `all`, which gets every event of the group.
    pub receiver: Receiver,
    /// The token of each user, from the first on.
    pub owners: Vec<String>,
    pub database_url: String,
    postgres: Option<PrivatePostgres>,
    turn: AtomicUsize,
    dir: TempDir,
}

pub struct Replica {
    pub front: Proxy,
    pub back: Proxy,
    pub api: Api,
    address: String,
    data_dir: PathBuf,
    variables: Vec<(&'static str, String)>,
    /// Every process that it has been, the current one last.
    pub processes: Mutex<Vec<Process>>,
}

impl Replica {
    async fn new(data_dir: PathBuf, database_url: &str, store: &TestStore) -> Self {
        let address = free_address();
        let (front, back) = (Proxy::to(&address).await, Proxy::to_database(database_url).await);
        let replica = Self {
            api: Api::new(&front.url, ADMIN_TOKEN),
            front,
            back,
            address,
            data_dir,
            variables: store.variables(),
            processes: Mutex::default(),
        };
        replica.start().await;
        replica
    }

    /// As a supervisor would: again and again, since it does not start without its database.
    pub async fn start(&self) {
        loop {
            let mut command =
                slackwater(&["serve", "--listen", &self.address, "--public-url", &self.front.url]);
            command.args([
                "--database-url",
                &self.back.url,
                "--list-every",
                "1s",
                "--heartbeat-timeout",
                &format!("{HEARTBEAT_TIMEOUT:?}"),
            ]);
            command.envs(self.variables.clone());
            let mut process = Process::spawn(
                command.arg("--data-dir").arg(&self.data_dir).env("SLACKWATER_ADMIN_TOKEN", ADMIN_TOKEN),
            );
            until("it has started or failed to", async || {
                process.has_ended() || process.stdout().contains("listening")
            })
            .await;
            let has_ended = process.has_ended();
            self.processes.lock().unwrap().push(process);
            if !has_ended {
                return;
            }
            sleep(Duration::from_millis(300)).await;
        }
    }

    pub fn with_process(&self, act: impl FnOnce(&mut Process)) {
        act(self.processes.lock().unwrap().last_mut().unwrap());
    }
}

impl Cluster {
    pub async fn start(seed: u64, store: TestStore) -> Self {
        let dir = tempfile::tempdir().unwrap();
        ["runs", SCRIPTED].iter().for_each(|name| std::fs::create_dir(dir.path().join(name)).unwrap());
        let postgres = PrivatePostgres::start(dir.path(), &Options::default(), &[]).await.unwrap();
        let replica = |name| Replica::new(dir.path().join(name), postgres.url(), &store);
        let (replicas, mut owners) = ([replica("a").await, replica("b").await], Vec::new());
        for user in 1..=super::USERS {
            owners.push(replicas[0].api.as_client(&format!("user-{user}")).await.token);
        }
        let cluster = Self {
            seed,
            receiver: Receiver::of(&replicas[0].api, "all", json!({ "groups": ["g"] })).await,
            owners,
            replicas,
            harmed: Mutex::default(),
            store,
            harmed_datasets: Mutex::default(),
            acknowledged_change: AtomicU64::new(0),
            database_url: postgres.url().to_owned(),
            postgres: Some(postgres),
            turn: AtomicUsize::new(0),
            dir,
        };
        let mut database = PgConnection::connect(&cluster.database_url).await.unwrap();
        for statements in [MOVABLE_CLOCK, NOTE_TASKS_SENT_AHEAD, NOTE_OBJECTS, NOTE_BREACHES_OF_THE_CAP] {
            sqlx::raw_sql(statements).execute(&mut database).await.unwrap();
        }
        // Data never expires, so a release that was forgotten shows as a file that is left.
        let mut spec = local_group(
            json!({ "max_parallelism": 16, "executor_parallelism": 4, "surplus_idle_timeout": "300ms" }),
        );
        spec["data"] = json!({ "result_ttl": "never", "store": "s", "store_when": "always" });
        let mut gpu = local_group(json!({ "executor_parallelism": 2, "surplus_idle_timeout": "300ms" }));
        spec["owners"] = json!({ "max_slots_by_name": { "user-4": 4 } });
        // Only its schedule gives it room for a second executor.
        gpu["dynamic_allocation"]["max_parallelism"] = json!(2);
        gpu["dynamic_allocation"]["schedules"] = json!([{ "from": "00:00", "to": "24:00", "time_zone": "Pacific/Auckland", "max_parallelism": 4 }]);
        gpu["resources"] = json!({ "gpu": 2, "memory": "1GiB" });
        #[cfg(target_os = "linux")]
        {
            gpu["launcher"] = cluster.script_launcher();
        }
        spec["pools"] = json!({ "gpu": gpu });
        cluster.heal_store();
        cluster.replicas[0].api.put("/groups/g", spec).await.expect(201);
        for replica in &cluster.replicas {
            let urls = || std::fs::read_to_string(replica.data_dir.join("server-urls")).unwrap();
            until("the replicas know of each other", async || urls().lines().count() == 2).await;
        }
        cluster
    }

    /// Its executors have a time limit, and every other one pushes its output.
    #[cfg(target_os = "linux")]
    fn script_launcher(&self) -> Value {
        let (root, urls) =
            (self.dir().join(SCRIPTED), self.replicas.each_ref().map(|it| &*it.front.url).join(","));
        let launcher = crate::launchers::of_processes(&root);
        let hook = format!(
            r#"export SLACKWATER_URL={urls} SLACKWATER_LISTEN=127.0.0.1:0 SLACKWATER_TIME_LIMIT=8s
            [ $(($(grep -c start "$ROOT.calls") % 2)) = 0 ] || export SLACKWATER_PUSH_OUTPUT=true"#
        );
        std::fs::write(root.with_extension("hooks").join("executor"), hook).unwrap();
        launcher
    }

    pub async fn stop(mut self) {
        self.replicas.iter().for_each(|replica| replica.with_process(Process::kill));
        self.postgres.take().unwrap().stop().await;
    }

    /// An S3 server is never quite near, so that other faults meet uploads in flight.
    pub fn heal_store(&self) {
        self.store.set(if self.store.s3.is_some() {
            Weather::Slow(Duration::from_millis(150))
        } else {
            Weather::Clear
        });
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn executor_dirs(&self) -> [PathBuf; 3] {
        let [a, b] = self.replicas.each_ref().map(|replica| replica.data_dir.join("executors"));
        [a, b, self.dir().join(SCRIPTED)]
    }

    /// One try, on the replicas in turn as a load balancer would. `None` if it is unknown what became of it.
    pub async fn attempt(
        &self,
        method: Method,
        path: &str,
        build: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Option<Reply> {
        let api = &self.replicas[self.turn.fetch_add(1, Ordering::Relaxed) % 2].api;
        let response = build(api.request(method, path).timeout(REQUEST_TIMEOUT)).send().await.ok()?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let reply = Reply { status, headers, body: response.bytes().await.ok()?.into() };
        assert_ne!(status, 500, "seed {}: {path} answered {}", self.seed, reply.text());
        (status < 500).then_some(reply)
    }

    /// Repeats a request until it has an answer.
    pub async fn insist(
        &self,
        method: Method,
        path: &str,
        build: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Reply {
        loop {
            match self.attempt(method.clone(), path, &build).await {
                Some(reply) => return reply,
                None => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.insist(Method::GET, path, |request| request).await
    }

    #[track_caller]
    pub fn promise(&self, number: u32, is_kept: bool, breach: impl FnOnce() -> String) {
        assert!(is_kept, "seed {}, promise {number}: {}", self.seed, breach());
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.replicas.iter().for_each(|replica| replica.with_process(Process::kill));
        self.executor_dirs().iter().for_each(|dir| end_executors(dir));
    }
}
