//! What this executor has besides slots, and which of it each process has.
//!
//! The server does the counting. Only here is it known which ids are free, and what a process that is ending, or a warm
//! worker between two tasks, still has.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    fs::{self, File, TryLockError},
    io,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{bail, ensure};
use slackwater_model::{Assignment, Resources, limits};

use crate::{Context, failure::Failure, memory};

const DEVICES: &str = "CUDA_VISIBLE_DEVICES";
const THREAD_COUNTS: [&str; 8] = [
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "JULIA_NUM_THREADS",
    "GOMAXPROCS",
];
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// The memory that its tasks may ask for together [default: the machine's, or its cgroup's limit]
    #[arg(long, env = "SLACKWATER_MEMORY", value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,

    /// Something else that tasks may ask for: ids such as gpu=0,1, or a count such as licence=3. A single id that is
    /// a number ends in a comma
    #[arg(long = "resource", env = "SLACKWATER_RESOURCES", value_name = "NAME=IDS|COUNT", value_delimiter = ' ', value_parser = offer)]
    offers: Vec<(String, Offer)>,

    /// A folder in which the executors of one machine lock the ids that they use
    #[arg(long, env = "SLACKWATER_ID_LOCKS", hide = true)]
    id_locks: Option<PathBuf>,

    /// How many such executors there may be. A count's ids are those of all of them
    #[arg(long, env = "SLACKWATER_ID_SHARERS", default_value_t = 1, hide = true)]
    id_sharers: u32,
}

#[derive(Clone, Debug, PartialEq)]
enum Offer {
    Count(u64),
    Ids(Vec<String>),
}

fn size(text: &str) -> Result<u64, String> {
    Resources::parse_amount(Resources::MEMORY, text)
}

fn offer(text: &str) -> Result<(String, Offer), String> {
    let (name, value) = text.split_once('=').ok_or("must be like gpu=0,1 or licence=3")?;
    if [Resources::SLOTS, Resources::MEMORY].contains(&name) {
        return Err(format!("is set with --{name}"));
    }
    Resources::parse_amount(name, "1")?;
    // Nobody offers a count of none, so `gpu=0` is the first device.
    if value != "0" && value.parse::<f64>().is_ok() {
        return Ok((name.to_owned(), Offer::Count(Resources::parse_amount(name, value)?)));
    }
    let ids = Vec::from_iter(value.strip_suffix(',').unwrap_or(value).split(',').map(str::to_owned));
    let is_sound = ids.iter().all(|id| (1..=limits::LABEL_BYTES).contains(&id.len()))
        && BTreeSet::from_iter(&ids).len() == ids.len()
        && ids.len() <= limits::RESOURCE_IDS;
    let rule = || format!("must list 1 to {} different ids, with commas and no spaces", limits::RESOURCE_IDS);
    is_sound.then(|| (name.to_owned(), Offer::Ids(ids))).ok_or_else(rule)
}

pub(crate) struct Stock {
    amounts: Resources,
    /// A large count has none.
    ids: BTreeMap<String, Vec<String>>,
    locks: Option<PathBuf>,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    amounts: Resources,
    /// By name and position.
    ids: BTreeSet<(String, usize)>,
}

/// Given back when dropped.
pub(crate) struct Claim {
    stock: Arc<Stock>,
    need: Resources,
    ids: Vec<(String, usize)>,
    _locks: Vec<File>,
}

impl Stock {
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let memory = options.memory.or_else(memory::limit).unwrap_or(0);
        let (mut amounts, mut all_ids) = (Resources::new().with(Resources::MEMORY, memory), BTreeMap::new());
        for (name, offer) in &options.offers {
            ensure!(
                amounts.get(name) == 0,
                "--resource names {name} twice; list its ids together, as in {name}=0,1"
            );
            let visible = std::env::var(DEVICES).ok().filter(|_| name == Resources::GPU);
            let (count, ids): (_, Vec<String>) = match (offer.clone(), visible) {
                (Offer::Ids(ids), _) => (ids.len() as u64, ids),
                (Offer::Count(count), Some(visible)) => {
                    (count, visible.split_terminator(',').map(|id| id.trim().into()).collect())
                }
                (Offer::Count(count), None) if count > limits::RESOURCE_IDS as u64 => (count, Vec::new()),
                (Offer::Count(count), None) => (
                    count,
                    (0..count * u64::from(options.id_sharers.max(1))).map(|id| id.to_string()).collect(),
                ),
            };
            if name == Resources::GPU && (ids.len() as u64) < count {
                bail!("cannot offer {count} gpu: there are ids for {}; see {DEVICES}", ids.len());
            }
            amounts.set(name, count);
            all_ids.extend((!ids.is_empty()).then(|| (name.clone(), ids)));
        }
        Ok(Self { amounts, ids: all_ids, locks: options.id_locks.clone(), taken: Mutex::default() })
    }

    pub fn amounts(&self) -> &Resources {
        &self.amounts
    }

    fn taken(&self) -> MutexGuard<'_, Taken> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` while some of it is taken.
    fn try_claim(self: &Arc<Self>, need: &Resources) -> io::Result<Option<Claim>> {
        let (mut taken, mut ids, mut locks) = (self.taken(), Vec::new(), Vec::new());
        for (name, amount) in besides_slots(need) {
            if taken.amounts.get(name) + amount > self.amounts.get(name) {
                return Ok(None);
            }
            let Some(all) = self.ids.get(name) else { continue };
            let (wanted, mut free) =
                (ids.len() + amount as usize, (0..all.len()).map(|at| (name.to_owned(), at)));
            while ids.len() < wanted {
                let Some(id) = free.find(|id| !taken.ids.contains(id)) else { return Ok(None) };
                match self.lock(name, &all[id.1]) {
                    Ok(lock) => locks.extend(lock),
                    Err(TryLockError::WouldBlock) => continue,
                    Err(TryLockError::Error(error)) => return Err(error),
                }
                ids.push(id);
            }
        }
        for (name, amount) in besides_slots(need) {
            let sum = taken.amounts.get(name) + amount;
            taken.amounts.set(name, sum);
        }
        taken.ids.extend(ids.iter().cloned());
        Ok(Some(Claim { stock: self.clone(), need: need.clone(), ids, _locks: locks }))
    }

    fn lock(&self, name: &str, id: &str) -> Result<Option<File>, TryLockError> {
        let Some(folder) = &self.locks else { return Ok(None) };
        let file = fs::create_dir_all(folder)
            .and_then(|()| File::create(folder.join(format!("{name}-{}", id.replace('/', "-")))));
        let file = file.map_err(TryLockError::Error)?;
        file.try_lock().map(|()| Some(file))
    }
}

impl fmt::Display for Stock {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.amounts)?;
        self.ids.iter().try_for_each(|(name, ids)| write!(formatter, "; ids of {name}: {}", ids.join(",")))
    }
}

fn besides_slots(need: &Resources) -> impl Iterator<Item = (&str, u64)> {
    need.iter().filter(|(name, _)| *name != Resources::SLOTS)
}

/// Waits until what the task needs is free. Idle workers that have some of it make way.
pub(crate) async fn claim(context: &Context, assignment: &Assignment) -> Result<Claim, Failure> {
    let (stock, need) = (&context.stock, assignment.resources.clone().unwrap_or_default());
    if besides_slots(&need).any(|(name, amount)| amount > stock.amounts.get(name)) {
        return Err(Failure::Executor(format!("it needs {need}, and this executor has {}", stock.amounts)));
    }
    loop {
        match stock.try_claim(&need).map_err(|error| Failure::here("cannot lock an id", &error))? {
            Some(claim) => return Ok(claim),
            None if context
                .workers
                .end_one(|held| besides_slots(held).any(|(name, _)| need.get(name) > 0))
                .await => {}
            None => tokio::time::sleep(LOOK_AGAIN_AFTER).await,
        }
    }
}

impl Claim {
    /// What tells a process of it. A thread count that its stage or this executor has set stays.
    pub fn variables(&self, of_stage: &BTreeMap<String, String>) -> Vec<(String, String)> {
        let ids = |name: &str| {
            let (all, own) = (self.stock.ids.get(name)?, self.ids.iter().filter(|(own, _)| own == name));
            Some(Vec::from_iter(own.map(|(_, position)| all[*position].as_str())).join(","))
        };
        // Even none, or a task without a GPU would use another's.
        let mut variables = Vec::from_iter(ids(Resources::GPU).map(|ids| (DEVICES.to_owned(), ids)));
        if self.need.is_empty() {
            return variables;
        }
        let slots = self.need.slots();
        for (name, amount) in besides_slots(&self.need).chain([(Resources::SLOTS, slots.into())]) {
            variables.push((
                format!("SLACKWATER_RESOURCE_{}", name.to_uppercase()),
                ids(name).unwrap_or(amount.to_string()),
            ));
        }
        let unset = THREAD_COUNTS
            .into_iter()
            .filter(|name| !of_stage.contains_key(*name) && std::env::var_os(name).is_none());
        variables.extend(unset.map(|name| (name.to_owned(), slots.to_string())));
        variables
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut taken = self.stock.taken();
        for (name, amount) in besides_slots(&self.need) {
            let left = taken.amounts.get(name) - amount;
            taken.amounts.set(name, left);
        }
        self.ids.iter().for_each(|id| _ = taken.ids.remove(id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_number_is_a_count_and_anything_else_names_ids() {
        let ids = |ids: &[&str]| Offer::Ids(ids.iter().map(|id| id.to_string()).collect());
        for (text, expected) in [
            ("licence=3", Offer::Count(3)),
            ("gpu=0,1", ids(&["0", "1"])),
            ("gpu=0", ids(&["0"])),
            ("gpu=3,", ids(&["3"])),
            ("gpu=GPU-8f6c", ids(&["GPU-8f6c"])),
        ] {
            assert_eq!(offer(text).unwrap().1, expected);
        }
        for wrong in ["gpu", "gpu=", "gpu=0,0", "gpu=0,,1", "gpu=0.5", "gpu=-1", "GPU=1", "memory=1GiB", "=1"]
        {
            assert!(offer(wrong).is_err(), "{wrong}");
        }
    }
}
