//! What the applications of a standalone Spark master want.
//!
//! The master's JSON has only what they were granted. Its page for an application has the executors that it asks
//! for and the address of its driver, which has its settings.

mod worker;

use std::collections::HashMap;

use anyhow::Context;
use futures_util::future::try_join_all;
use serde::Deserialize;
use slackwater_model::{limits, text};
use slackwater_records::Observation;
pub use worker::prepare;

use crate::{pages::Pages, require_version};

type Settings = HashMap<String, String>;

const DECOMMISSIONING: [&str; 4] = [
    "spark.decommission.enabled",
    "spark.storage.decommission.enabled",
    "spark.storage.decommission.shuffleBlocks.enabled",
    "spark.storage.decommission.rddBlocks.enabled",
];

const TOO_LARGE: &str = "has executors that fit on no Worker. Lower `spark.executor.cores` or `spark.executor.memory`, or make the Workers larger";

#[derive(Deserialize)]
struct Master {
    url: String,
    status: String,
    workers: Vec<ListedWorker>,
    activeapps: Vec<Application>,
    /// Those of `--deploy-mode cluster`, which run on a Worker or wait for one.
    activedrivers: Vec<Driver>,
}

#[derive(Deserialize)]
struct Driver {
    cores: u32,
}

/// Of a Worker.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Size {
    cores: u32,
    /// In MiB.
    memory: u32,
}

#[derive(Deserialize)]
struct ListedWorker {
    id: String,
    host: String,
    webuiaddress: String,
    state: String,
    #[serde(flatten)]
    size: Size,
    coresused: u32,
}

#[derive(Deserialize)]
struct Application {
    id: String,
    name: String,
    cores: u32,
    memoryperexecutor: u32,
}

impl Master {
    async fn read(pages: &Pages) -> anyhow::Result<Self> {
        let master: Self = pages.json("/json/").await?;
        anyhow::ensure!(master.status == "ALIVE", "its master is {}", master.status.to_lowercase());
        Ok(master)
    }
}

/// The settings of those that run, which do not change.
#[derive(Default)]
pub struct Applications {
    settings: HashMap<String, Settings>,
    version: Option<String>,
}

impl Applications {
    pub async fn observe(&mut self, pages: &Pages) -> anyhow::Result<Observation> {
        // A master that was away may have been upgraded.
        let known_version = self.version.take();
        let master = Master::read(pages).await?;
        let version = match known_version {
            Some(version) => version,
            None => version_on(&pages.text("/").await?).context("its master's page has no version")?,
        };
        require_version(&version, 4)?;
        self.version = Some(version);

        let size =
            master.workers.iter().filter(|worker| worker.state != "DEAD").map(|worker| worker.size).max();
        let read =
            try_join_all(master.activeapps.iter().map(|application| self.read(pages, application))).await?;
        let mut observation = Observation { engine_version: self.version.clone(), ..Observation::default() };
        observation.slots =
            master.activedrivers.iter().map(|driver| driver.cores).fold(0, u32::saturating_add);
        self.settings.clear();
        for (application, (executors, settings)) in master.activeapps.iter().zip(read) {
            let wanted = slots_wanted(application, executors, settings.as_ref(), size);
            // One Worker stays, by which we go on knowing that.
            observation.slots = observation.slots.saturating_add(wanted.unwrap_or(1).max(application.cores));
            let misfit = wanted.is_none().then(|| TOO_LARGE.to_owned());
            let name = text::clean_head(&application.name, limits::NAME_BYTES);
            let faults = misfit.into_iter().chain(settings.iter().flat_map(unsafe_settings));
            observation
                .unsafe_settings
                .extend(faults.map(|fault| format!("The application {name} ({}) {fault}.", application.id)));
            self.settings.extend(settings.map(|settings| (application.id.clone(), settings)));
        }
        Ok(observation)
    }

    /// The executors that it asks for, if it has a limit, and its settings, if its driver gives them.
    async fn read(
        &self,
        pages: &Pages,
        application: &Application,
    ) -> anyhow::Result<(Option<u32>, Option<Settings>)> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Environment {
            spark_properties: Vec<(String, String)>,
        }
        let page = pages.text(&format!("/app/?appId={}", application.id)).await?;
        let mut settings = self.settings.get(&application.id).cloned();
        if let (None, Some(driver)) = (&settings, driver_on(&page)) {
            let path = format!("/api/v1/applications/{}/environment", application.id);
            let environment = pages.at(driver).json::<Environment>(&path).await.ok();
            settings = environment.map(|it| it.spark_properties.into_iter().collect());
        }
        Ok((executor_limit_on(&page), settings))
    }
}

/// With the cores that its executors leave unusable on a Worker. `None` if they fit on none.
fn slots_wanted(
    application: &Application,
    executors: Option<u32>,
    settings: Option<&Settings>,
    size: Option<Size>,
) -> Option<u32> {
    let number = |key| settings?.get(key)?.trim().parse::<u32>().ok();
    // An executor without this takes a whole Worker, or what its maximum allows.
    let (own, most) = (number("spark.executor.cores").filter(|cores| *cores > 0), number("spark.cores.max"));
    let each = own.or(size.map(|size| size.cores)).unwrap_or(1);
    let cores = match executors {
        Some(executors) => executors.saturating_mul(each).min(most.unwrap_or(u32::MAX)),
        None => most.unwrap_or(each),
    };
    let Some(size) = size.filter(|_| cores > 0) else { return Some(cores) };
    let usable = (size.cores / each.max(1)).min(size.memory / application.memoryperexecutor.max(1)) * each;
    (usable > 0).then(|| cores.saturating_mul(size.cores).div_ceil(usable))
}

fn unsafe_settings(settings: &Settings) -> Vec<String> {
    let is_on = |key: &str| settings.get(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
    let mut found = Vec::new();
    if !is_on("spark.dynamicAllocation.enabled") && !settings.contains_key("spark.cores.max") {
        found.push(
            "takes every core and does not say how many it needs. Set `spark.dynamicAllocation.enabled=true`"
                .to_owned(),
        );
    }
    if is_on("spark.shuffle.service.enabled") {
        found.push(
            "leaves shuffle files on Workers that look empty. Set `spark.shuffle.service.enabled=false`"
                .to_owned(),
        );
    }
    let missing =
        Vec::from_iter(DECOMMISSIONING.iter().filter(|key| !is_on(key)).map(|key| format!("`{key}=true`")));
    if !missing.is_empty() {
        found.push(format!(
            "loses tasks or blocks if someone drains a Worker that it uses. Set {}",
            missing.join(", ")
        ));
    }
    found
}

fn version_on(page: &str) -> Option<String> {
    Some(page.split_once("<span class=\"version")?.1.split(['>', '<']).nth(1)?.trim().to_owned())
}

fn executor_limit_on(page: &str) -> Option<u32> {
    page.split_once("<strong>Executor Limit: </strong>")?.1.split_whitespace().next()?.parse().ok()
}

fn driver_on(page: &str) -> Option<&str> {
    Some(page.split_once("\">Application Detail UI</a>")?.0.rsplit_once("href=\"")?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(pairs: &[(&str, &str)]) -> Settings {
        pairs.iter().map(|(key, value)| (format!("spark.{key}"), (*value).to_owned())).collect()
    }

    #[test]
    fn an_application_wants_the_slots_that_its_executors_take_up_within_its_own_maximum() {
        let size = Some(Size { cores: 4, memory: 4096 });
        for (executors, pairs, memory, size, slots) in [
            (Some(6), &[("executor.cores", "2")][..], 1024, size, Some(12)),
            (Some(6), &[("executor.cores", "2"), ("cores.max", "5")], 1024, size, Some(5)),
            (Some(3), &[], 1024, size, Some(12)),
            (Some(0), &[("cores.max", "5")], 1024, size, Some(0)),
            (None, &[("cores.max", "5")], 1024, size, Some(5)),
            (None, &[], 1024, size, Some(4)),
            (Some(4), &[("executor.cores", "3")], 1024, size, Some(16)),
            (Some(4), &[("executor.cores", "3")], 1024, None, Some(12)),
            (Some(4), &[("executor.cores", "1")], 2048, size, Some(8)),
            (Some(1), &[("executor.cores", "5")], 1024, size, None),
            (Some(1), &[], 5000, size, None),
            (Some(0), &[], 5000, size, Some(0)),
        ] {
            let application =
                Application { id: String::new(), name: String::new(), cores: 0, memoryperexecutor: memory };
            let wanted = slots_wanted(&application, executors, Some(&settings(pairs)), size);
            assert_eq!(wanted, slots, "{executors:?} {pairs:?} {memory}");
        }
    }

    #[test]
    fn each_unsafe_setting_is_named_with_its_cure() {
        let found = unsafe_settings(&settings(&[("shuffle.service.enabled", "TRUE")]));
        let cures =
            ["dynamicAllocation.enabled=true", "shuffle.service.enabled=false", "rddBlocks.enabled=true"];
        assert_eq!(found.len(), 3);
        assert!(found.iter().zip(cures).all(|(fault, cure)| fault.contains(cure)), "{found:?}");
        let mut safe = settings(&[("cores.max", "2")]);
        safe.extend(DECOMMISSIONING.map(|key| (key.to_owned(), "true".to_owned())));
        assert_eq!(unsafe_settings(&safe), [""; 0]);
    }
}
