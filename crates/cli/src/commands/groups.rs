//! `slackwater group`.

use std::path::PathBuf;

use serde_json::{Value, json};
use slackwater_client::api::Call;
use slackwater_model::{
    DemandReport, Duration, Group, GroupSpec, GroupStatus, HistoryPoint, LaunchRequest, LauncherSpec,
    PoolStatus, words,
};

use crate::{
    answer::Answer,
    failure::{Exit, note},
    files::GroupFile,
    session::{Listing, Session, Show},
    table::{self, Row, bytes, or_dash, when},
};

pub const EXAMPLES: &str = "\
Examples:
  slackwater group apply big.yaml
  slackwater group set default max_parallelism=16
  slackwater group status default --watch";

const APPLY_EXAMPLES: &str = "\
Examples:
  slackwater group apply big.yaml
  slackwater group apply amoro.properties --name compaction --dry-run

A group in YAML:
  launcher: {kind: local}
  dynamic_allocation: {enabled: true, max_parallelism: 16, executor_parallelism: 4}";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List groups
    List(Listing),
    /// Show every setting of a group
    #[command(alias = "show")]
    Get { name: String },
    /// Show what a group is doing, and why it has its size
    Status {
        name: String,
        /// Keep it up to date until Ctrl-C
        #[arg(long, short)]
        watch: bool,
    },
    /// Show a group's load, capacity and bytes over time
    History {
        name: String,
        /// How far back to go, from 1min to 7d
        #[arg(long, default_value = "1h", value_name = "DURATION")]
        range: Duration,
    },
    /// Create or replace a group from JSON, YAML, TOML or Apache Amoro's properties
    #[command(after_help = APPLY_EXAMPLES)]
    Apply {
        /// The file, or - for standard input
        file: PathBuf,
        /// The group's name [default: `name` in the file, or else the file's own]
        #[arg(long)]
        name: Option<String>,
        /// Check it and show the settings, but change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Change some settings of a group
    Set {
        name: String,
        /// Such as data.result_ttl=1h, or result_ttl=1h for short. The value null returns a setting to its default
        #[arg(required = true, value_name = "SETTING=VALUE")]
        changes: Vec<String>,
        /// Check it and show the settings, but change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Stop assigning tasks and launching executors
    Pause { name: String },
    /// End a pause
    Resume { name: String },
    /// Launch executors by hand
    Launch {
        name: String,
        /// How many
        #[arg(long, short = 'n', default_value_t = 1)]
        count: u32,
        /// One of its pools [default: its own launcher]
        #[arg(long)]
        pool: Option<String>,
    },
    /// Report the slots that are wanted for work other than the group's jobs
    Demand {
        name: String,
        /// All of them, with those that this work has already
        #[arg(required_unless_present = "withdraw")]
        slots: Option<u32>,
        /// How long it holds. After that nothing is scaled down until the next report
        #[arg(long, default_value = "1min", value_name = "DURATION")]
        ttl: Duration,
        /// Say that there will be no more reports
        #[arg(long, conflicts_with_all = ["slots", "ttl"])]
        withdraw: bool,
    },
    /// Delete a group
    Delete {
        name: String,
        /// Cancel its jobs, release its data and stop its executors
        #[arg(long)]
        force: bool,
        /// Only say what it would do
        #[arg(long)]
        dry_run: bool,
    },
}

impl Command {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let api = session.client.api();
        match self {
            Self::List(listing) => session.list(api.list_groups(), listing).await,
            Self::Get { name } => {
                let group = session.ask(api.get_group(&name)).await?;
                session.say(&group, settings(&group))
            }
            Self::Status { name, watch } => {
                session.watch(watch, async || session.ask(api.get_group_status(&name)).await).await
            }
            Self::History { name, range } => {
                let history = session.ask(api.get_group_history(&name).range(range)).await?;
                session.say(&history, table::of(&history.points))
            }
            Self::Apply { file, name, dry_run } => {
                apply(session, GroupFile::read(&file)?, name, dry_run).await
            }
            Self::Set { name, changes, dry_run } => {
                change(session, api.patch_group(&name, &patch(&changes)?).dry_run(dry_run), dry_run).await
            }
            Self::Pause { name } => set_paused(session, &name, true).await,
            Self::Resume { name } => set_paused(session, &name, false).await,
            Self::Launch { name, count, pool } => {
                session.show(&session.ask(api.launch_executors(&name, &LaunchRequest { count, pool })).await?)
            }
            Self::Demand { name, slots: Some(slots), ttl, .. } => {
                let demand = session.ask(api.report_demand(&name, &DemandReport::new(slots, ttl))).await?;
                session.say(
                    &demand,
                    format!("Group {name} has a demand of {} for {ttl}.", words::count(slots, "slot")),
                )
            }
            Self::Demand { name, .. } => {
                api.withdraw_demand(&name).await?;
                session.say(&json!({ "name": name }), format!("Withdrew the demand of group {name}."))
            }
            Self::Delete { name, force, dry_run: true } => {
                session.foresee(api.delete_group(&name).force(force)).await
            }
            Self::Delete { name, force, .. } => {
                api.delete_group(&name).force(force).await?;
                session.say(&json!({ "name": name }), format!("Deleted group {name}."))
            }
        }
    }
}

async fn apply(
    session: &Session,
    mut file: GroupFile,
    name: Option<String>,
    dry_run: bool,
) -> anyhow::Result<()> {
    let name =
        name.or(file.name.clone()).ok_or_else(|| Exit::Invalid.with("give the group's name with --name"))?;
    file.notes.iter().for_each(note);
    let (api, mut version) = (session.client.api(), None);
    // Amoro's properties say how a group scales and nothing else, so the rest of one that exists stays.
    if file.is_allocation_only {
        match api.get_group(&name).read_as::<Value>().reply().await {
            Ok(mut current) => {
                version = current.etag;
                let mut spec = current.body["spec"].take();
                spec["dynamic_allocation"] = file.document.value["dynamic_allocation"].take();
                file.document.value = spec;
            }
            Err(error) if error.code() == Some("not_found") => {}
            Err(error) => return Err(error.into()),
        }
    }
    let put = api.put_group(&name, &file.document.value).if_match(version.as_deref()).dry_run(dry_run);
    change(session, put, dry_run).await.map_err(|error| file.document.blame(error))
}

async fn change<R>(session: &Session, call: Call<R, Group>, dry_run: bool) -> anyhow::Result<()> {
    let reply = session.reply(call).await?;
    let (is_new, group) = (reply.status == 201, reply.body);
    if group.spec.dynamic_allocation.as_ref().is_some_and(|written| written.enabled.is_none()) {
        note("the group does not scale until dynamic_allocation.enabled is true");
    }
    let is_limited = group.effective.all_pools().iter().any(|pool| pool.launcher.time_limit().is_some());
    if is_limited && group.effective.data.store.is_none() {
        note("without data.store, unread results are lost if an allocation ends before the next has started");
    }
    let text = match (dry_run, is_new) {
        (true, _) => format!("{}\nIt is valid. Nothing was changed.", settings(&group)),
        (false, true) => format!("Created group {}.", group.name),
        (false, false) => format!("Changed group {}.", group.name),
    };
    session.say(&group, text)
}

async fn set_paused(session: &Session, name: &str, paused: bool) -> anyhow::Result<()> {
    let group = session.ask(session.client.api().patch_group(name, &json!({ "paused": paused }))).await?;
    session.say(&group, format!("{} group {name}.", if paused { "Paused" } else { "Resumed" }))
}

/// `a.b=1` as `{"a": {"b": 1}}`. A value that is not JSON is text, and so is that of a variable.
fn patch(changes: &[String]) -> anyhow::Result<Value> {
    let (mut patch, mut defaults) = (json!({}), json!(GroupSpec::new(LauncherSpec::External {}).effective()));
    defaults["dynamic_allocation"]["schedules"] = json!([]);
    defaults["owners"] = json!({ "max_slots": 1, "max_slots_by_name": {} });
    for change in changes {
        let malformed =
            || Exit::Invalid.with(format!("write {change:?} like dynamic_allocation.max_parallelism=16"));
        let (path, text) = change.split_once('=').ok_or_else(malformed)?;
        let section = ["dynamic_allocation", "data", "owners"]
            .into_iter()
            .find(|section| defaults[section].get(path).is_some());
        // An owner is often an address, with dots of its own.
        let names = path.splitn(if path.starts_with("owners.") { 3 } else { usize::MAX }, '.');
        let mut place = &mut patch;
        for name in section.into_iter().chain(names) {
            place = place.as_object_mut().ok_or_else(malformed)?.entry(name).or_insert(json!({}));
        }
        let is_text = path.contains("launcher.env.") && text != "null";
        // The manual writes these in YAML.
        let is_yaml = ["schedules", "max_slots_by_name"].iter().any(|name| path.ends_with(name));
        let value =
            serde_json::from_str(text).ok().or_else(|| is_yaml.then(|| serde_saphyr::from_str(text).ok())?);
        *place = value.filter(|_| !is_text).unwrap_or_else(|| json!(text));
    }
    Ok(patch)
}

impl Row for Group {
    const COLUMNS: &[&str] = &["NAME", "LAUNCHER", "SCALING", ">MIN", ">MAX", ">SLOTS EACH", "PAUSED"];

    fn cells(&self) -> Vec<String> {
        let policy = self.effective.dynamic_allocation;
        vec![
            self.name.clone(),
            self.effective.launcher.kind().to_owned(),
            if policy.enabled { policy.preset.as_str() } else { "off" }.to_owned(),
            policy.min_parallelism.to_string(),
            or_dash(policy.max_parallelism),
            policy.executor_parallelism.to_string(),
            if self.effective.paused { "yes" } else { "no" }.to_owned(),
        ]
    }
}

struct Setting {
    path: String,
    value: String,
    is_written: bool,
}

impl Row for Setting {
    const COLUMNS: &[&str] = &["SETTING", "VALUE", ""];

    fn cells(&self) -> Vec<String> {
        vec![self.path.clone(), self.value.clone(), if self.is_written { "" } else { "(default)" }.to_owned()]
    }
}

/// From the answer as it came, so that a newer server's settings are listed too.
fn settings(group: &Answer<Group>) -> String {
    let (mut group, mut settings) = (json!(group), Vec::new());
    // The answer lists them in their order, and `group set` takes them by name.
    let move_schedules = |pool: &mut Value| {
        if let Some(schedules) = pool.as_object_mut().and_then(|fields| fields.remove("schedules")) {
            pool["dynamic_allocation"]["schedules"] = schedules;
        }
    };
    move_schedules(&mut group["effective"]);
    if let Some(pools @ Value::Array(_)) = group["effective"].get_mut("pools") {
        let named = pools.as_array_mut().into_iter().flatten().filter_map(|pool| {
            move_schedules(pool);
            Some((pool.as_object_mut()?.remove("name")?.as_str()?.to_owned(), pool.take()))
        });
        *pools = named.collect();
    }
    add_settings(&mut settings, "", &group["effective"], &group["spec"]);
    table::of(&settings)
}

/// Named as `group set` takes them.
fn add_settings(settings: &mut Vec<Setting>, path: &str, effective: &Value, written: &Value) {
    let value = match effective {
        Value::Object(fields) => {
            for (name, value) in fields {
                add_settings(
                    settings,
                    format!("{path}.{name}").trim_start_matches('.'),
                    value,
                    &written[name],
                );
            }
            return;
        }
        Value::String(text) => text.clone(),
        Value::Null => "-".to_owned(),
        other => other.to_string(),
    };
    settings.push(Setting { path: path.to_owned(), value, is_written: !written.is_null() });
}

impl Show for GroupStatus {
    fn text(&self) -> String {
        let slots = self.slots;
        let since = self.waiting_since.map(|since| format!(", the oldest from {}", when(since)));
        let pools =
            if self.pools.is_empty() { String::new() } else { format!("\n\n{}", table::of(&self.pools)) };
        table::fields([
            (
                "Slots",
                Some(format!(
                    "{} active, {} booting, {} draining; {} busy",
                    slots.active, slots.booting, slots.draining, slots.busy
                )),
            ),
            ("Pending", (self.pending_slots > 0).then(|| words::count(self.pending_slots, "booting slot"))),
            ("Set aside", (self.problem_slots > 0).then(|| words::count(self.problem_slots, "slot"))),
            ("Backlog", Some(words::count(self.backlog, "task") + &since.unwrap_or_default())),
            (
                "Queued",
                (self.queued > 0).then(|| {
                    format!("{}: {}", words::count(self.queued, "task"), words::waiting(&self.waiting))
                }),
            ),
            (
                "Demand",
                self.demand
                    .as_ref()
                    .map(|it| words::count(it.slots, "slot") + if it.is_stale { " (stale)" } else { "" }),
            ),
            ("On disk", Some(bytes(self.bytes))),
            ("Stored", (self.stored_bytes > 0).then(|| bytes(self.stored_bytes))),
            ("Why", Some(self.explanation.clone())),
            ("Problems", self.demand.as_ref().map(|it| it.problems.join(" ")).filter(|all| !all.is_empty())),
            ("Launch error", self.launch_error.clone()),
            ("Store error", self.store_error.clone()),
        ]) + &pools
    }
}

impl Row for PoolStatus {
    const COLUMNS: &[&str] =
        &["POOL", ">ACTIVE", ">BOOTING", ">DRAINING", ">BUSY", ">BACKLOG", "LAUNCH ERROR"];

    fn cells(&self) -> Vec<String> {
        let counts =
            [self.slots.active, self.slots.booting, self.slots.draining, self.slots.busy, self.backlog];
        let counts = counts.map(|count| count.to_string());
        [self.name.clone()].into_iter().chain(counts).chain([or_dash(self.launch_error.as_ref())]).collect()
    }
}

impl Row for HistoryPoint {
    const COLUMNS: &[&str] =
        &["AT", ">LOAD", ">CAPACITY", ">ON DISK", ">SLOT-SECONDS", ">WORKED", ">LAUNCHED", ">REMOVED"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.at.to_string(),
            self.load.to_string(),
            self.capacity.to_string(),
            bytes(self.bytes),
            format!("{:.0}", self.slot_seconds),
            format!("{:.0}", self.work_seconds),
            self.launched.to_string(),
            self.removed.to_string(),
        ]
    }
}
