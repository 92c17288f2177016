//! One Spark Worker. Its executors have the tasks and the data, so it is busy as long as it has any.

use std::net::Ipv4Addr;

use async_trait::async_trait;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::Deserialize;
use slackwater_model::EngineSpec;
use tokio::process::Command;

use super::Master;
use crate::{Progress, Seat, Sight, Worker, pages::Pages};

/// Spark's own is SIGPWR, which only Linux has.
const DECOMMISSION: (Signal, &str) = (Signal::SIGWINCH, "WINCH");

pub async fn prepare(
    pages: Pages,
    engine: &EngineSpec,
    seat: &Seat,
) -> anyhow::Result<(Command, Box<dyn Worker>)> {
    let (master, id) = (Master::read(&pages).await?, seat.executor.to_string());
    // When a Worker goes, drivers forget the shuffles of every Worker with the same address.
    let (ip, host) = if cfg!(target_os = "linux") && seat.ip.is_loopback() {
        let [.., a, b, c] = *seat.executor.0.as_bytes();
        let own = Ipv4Addr::new(127, a.max(1), b, c.clamp(1, 254));
        (own.into(), own.to_string())
    } else {
        (seat.ip, seat.host.clone())
    };
    let options = format!(
        "{} -Dspark.worker.idPattern={id} -Dspark.decommission.enabled=true -Dspark.worker.decommission.signal={}",
        std::env::var("SPARK_WORKER_OPTS").unwrap_or_default(),
        DECOMMISSION.1
    );
    let mut command = crate::command(engine, "spark-class");
    command
        .args(["org.apache.spark.deploy.worker.Worker", "--host", &host, "--webui-port", "0", "--work-dir"])
        .arg(seat.folder.join("work"))
        .args(engine.args.iter().flatten())
        .args(["--cores", &seat.slots.to_string(), &master.url])
        .env("SPARK_WORKER_OPTS", options)
        .env("SPARK_LOCAL_DIRS", &seat.folder)
        .envs((!ip.is_unspecified()).then(|| ("SPARK_LOCAL_IP", ip.to_string())))
        .envs(engine.home.iter().map(|home| ("SPARK_HOME", home)));
    Ok((command, Box::new(SparkWorker { pages, id, stage: Stage::Working })))
}

struct SparkWorker {
    pages: Pages,
    id: String,
    stage: Stage,
}

#[derive(PartialEq)]
enum Stage {
    Working,
    Signalled,
    /// The master gives it no more executors.
    Decommissioned,
}

#[async_trait]
impl Worker for SparkWorker {
    async fn look(&mut self) -> anyhow::Result<Option<Sight>> {
        #[derive(Deserialize)]
        struct Own {
            coresused: u32,
        }
        let Master { workers, .. } = Master::read(&self.pages).await?;
        let (own, others): (Vec<_>, Vec<_>) =
            workers.iter().filter(|worker| worker.state != "DEAD").partition(|worker| worker.id == self.id);
        let Some(own) = own.first() else { return Ok(None) };
        let mut busy_slots = own.coresused;
        if own.state == "DECOMMISSIONED" {
            // The master has stopped counting its executors.
            busy_slots = self.pages.at(&own.webuiaddress).json::<Own>("/json/").await?.coresused;
            self.stage = Stage::Decommissioned;
        }
        let is_shared = others
            .iter()
            .any(|other| other.host == own.host && other.state == "ALIVE" && other.coresused > 0);
        let why = "a busy Worker has the same address, and Spark would forget that one's shuffles";
        Ok(Some(Sight { busy_slots, kept_because: is_shared.then(|| why.to_owned()), ..Sight::default() }))
    }

    async fn drain(&mut self, process: Pid, sight: &Sight, is_urgent: bool) -> anyhow::Result<Progress> {
        let why = match (&self.stage, &sight.kept_because, sight.busy_slots) {
            (Stage::Working, Some(why), _) if !is_urgent => why,
            (Stage::Working, _, 1..) if !is_urgent => "it has executors",
            (Stage::Working, ..) => {
                kill(process, DECOMMISSION.0)?;
                self.stage = Stage::Signalled;
                "it is being decommissioned"
            }
            (Stage::Signalled, ..) => "it is being decommissioned",
            (Stage::Decommissioned, _, 1..) => {
                "its executors are finishing their tasks and moving their blocks"
            }
            (Stage::Decommissioned, Some(why), 0) => why,
            (Stage::Decommissioned, None, 0) => return Ok(Progress::Done),
        };
        Ok(Progress::NotYet(why.to_owned()))
    }

    fn is_drain_final(&self) -> bool {
        self.stage != Stage::Working
    }
}
