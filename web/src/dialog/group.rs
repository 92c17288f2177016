//! The form that creates or edits a group.

mod launcher;

use serde_json::json;
use slackwater_model::{EngineKind, Group, GroupSpec, LauncherSpec, Preset};

use super::{Dialog, merge::OPENED_WITH};
use crate::{
    Entries, Form, Frame,
    form::{Control, Field, Section},
    frame::Link,
};

impl Dialog {
    pub fn new_group(frame: &Frame) -> Self {
        let mut form = Form { sections: sections(), ..Form::default() };
        let help = "Letters, digits, dots, dashes and underscores. It cannot be changed later.";
        form.sections[0].fields.insert(0, Field::new("name", "Name", Control::Text, help));
        form.show(&json!({
            "launcher": { "kind": "local" },
            "dynamic_allocation": { "enabled": true, "preset": "responsive", "max_parallelism": 4 },
        }));
        Self { form, ..Self::new(frame, "New group", "Create", "/") }
    }

    /// `etag` is that of `group`.
    pub fn edit_group(frame: &Frame, group: &Group, etag: &str) -> Self {
        let mut spec = json!(group.spec);
        // One of the radio buttons must be chosen.
        spec["dynamic_allocation"]["preset"] = json!(group.effective.dynamic_allocation.preset);
        let mut form =
            Form { sections: sections(), hidden: vec![("etag", etag.to_owned())], ..Form::default() };
        form.show(&spec);
        let opened_with: Entries =
            form.fields().map(|field| (field.name.clone(), field.value.clone())).collect();
        form.hidden.push((OPENED_WITH, json!(opened_with).to_string()));
        let back = format!("/groups/{}", group.name);
        let delete =
            Link {
                text: "Delete this group…".to_owned(), href: format!("{back}/delete"), is_current: false
            };
        Self {
            form,
            alternative: Some(delete),
            watch: Some(frame.here.with("seen", etag).to_string()),
            ..Self::new(frame, format!("Edit {}", group.name), "Save", back)
        }
    }

    /// What was entered for a group that is gone, in the form that creates it again.
    pub fn deleted_while_edited(frame: &Frame, name: &str, entries: &Entries) -> Self {
        let mut dialog = Self { action: "/new/group".to_owned(), ..Self::new_group(frame) };
        dialog.form.fill(entries);
        name.clone_into(&mut dialog.form.sections[0].fields[0].value);
        dialog.warn(&format!(
            "Group {name} has been deleted, so nothing was saved. Create makes it anew, as you have it here."
        ));
        dialog
    }
}

/// A setting, with what each preset gives it when it is left empty.
fn setting(name: &str, label: &'static str, control: Control, help: &str) -> Field {
    let [responsive, steady] = [Preset::Responsive, Preset::Steady].map(|preset| {
        let mut spec = GroupSpec::new(LauncherSpec::External {});
        spec.dynamic_allocation.get_or_insert_default().preset = Some(preset);
        let value = name.split('.').fold(json!(spec.effective()), |mut parent, key| parent[key].take());
        value.as_str().map_or(value.to_string(), str::to_owned)
    });
    let default =
        if responsive == steady { responsive } else { format!("{responsive}, or {steady} when steady") };
    Field::new(name, label, control, format!("{help} Default: {default}."))
}

fn choice(values: [&str; 2]) -> Control {
    let default = (String::new(), "The default".to_owned());
    Control::Select(
        [default].into_iter().chain(values.map(|value| (value.to_owned(), value.to_owned()))).collect(),
    )
}

fn sections() -> Vec<Section> {
    vec![
        Section::new("", launcher::fields()),
        Section::new("Scaling", scaling()),
        Section::folded("Timing", timing()),
        Section::folded("Data", data()),
        Section::folded("Resources and pools", pools()),
        Section::folded("Schedules, owners and price", sharing()),
        Section::folded("Engine", engine()),
    ]
}

fn scaling() -> Vec<Field> {
    use Control::{Checkbox, Number, Radios};
    let presets = vec![
        ("responsive", "Grows within a second, and lets surplus executors go within seconds."),
        ("steady", "Grows by doubling after a minute, and shrinks by one executor a minute."),
    ];
    vec![
        Field::new(
            "dynamic_allocation.enabled",
            "Scale automatically",
            Checkbox,
            "Otherwise executors are only launched by hand.",
        ),
        Field::new("dynamic_allocation.preset", "Preset", Radios(presets), ""),
        Field::new(
            "dynamic_allocation.max_parallelism",
            "Maximum slots",
            Number,
            "Draining executors do not count toward it. Required in order to scale.",
        ),
        setting("dynamic_allocation.min_parallelism", "Minimum slots", Number, "Kept even when idle."),
        setting(
            "dynamic_allocation.executor_parallelism",
            "Slots per executor",
            Number,
            "How many tasks each runs at a time. Changing it replaces executors, if the group scales.",
        ),
    ]
}

fn timing() -> Vec<Field> {
    use Control::{Number, Text};
    let timing = [
        ("scheduler_backlog_timeout", "First launch after", Text, "How long demand must last."),
        ("sustained_backlog_timeout", "Later launches every", Text, "At most half the idle timeout."),
        (
            "scale_up",
            "Scale up",
            choice(["at_once", "doubling"]),
            "The whole demand, or 1, 2, 4, … executors.",
        ),
        ("executor_idle_timeout", "Idle timeout", Text, "How long a spare executor stays. At least 30s."),
        ("spare_executors", "Spare executors", Number, "How many idle executors count as spares."),
        ("surplus_idle_timeout", "Surplus idle timeout", Text, "How long the other idle ones stay."),
        ("scale_down", "Scale down", choice(["at_once", "one_per_round"]), "All that are due, or one."),
        ("scale_down_cooldown", "Cooldown", Text, "The time between two scale-downs."),
        ("drain_timeout", "Drain timeout", Text, "How long a drain may take before it is forced."),
        ("boot_timeout", "Boot timeout", Text, "How long a launched executor may take to register."),
    ];
    timing
        .map(|(name, label, control, help)| {
            setting(&format!("dynamic_allocation.{name}"), label, control, help)
        })
        .into()
}

fn data() -> Vec<Field> {
    use Control::Text;
    vec![
        setting(
            "data.result_ttl",
            "Keep results for",
            Text,
            "After their job has ended, unless released first.",
        ),
        Field::new(
            "data.failed_result_ttl",
            "Keep failed results for",
            Text,
            "In place of that, if any task has failed. Default: the same, and with a store at least 1d.",
        ),
        setting("data.reported_ttl", "Keep reported data for", Text, "Once it is complete."),
        setting(
            "data.completion_timeout",
            "Completion timeout",
            Text,
            "How long reported data may stay incomplete without growing.",
        ),
        setting(
            "data.on_idle",
            "When idle with data",
            choice(["hand_off", "hold"]),
            "Move it to a peer and leave, or never move it to one.",
        ),
        Field::new(
            "data.store",
            "Store",
            Text,
            "local, or a name that the server was given with --store. Without one, an executor stays for unread data.",
        ),
        setting(
            "data.store_when",
            "Store when",
            choice(["idle", "always"]),
            "When an executor would otherwise stay for it, or every result before its job succeeds.",
        ),
    ]
}

fn pools() -> Vec<Field> {
    let own = r#"What each executor has besides slots, as JSON such as {"memory": "16GiB", "gpu": 1}."#;
    let further = "Further kinds of executor, as JSON: by name, each with a launcher, a dynamic_allocation and resources.";
    vec![
        Field::new("resources", "Resources", Control::Json, own),
        Field::new("pools", "Pools", Control::Json, further),
    ]
}

fn sharing() -> Vec<Field> {
    use Control::{Json, Number};
    let schedules = r#"Times with another minimum or maximum, as JSON such as [{"days": ["mon-fri"], "from": "08:00", "to": "18:00", "time_zone": "Europe/Berlin", "min_parallelism": 8}]."#;
    vec![
        Field::new("dynamic_allocation.schedules", "Schedules", Json, schedules),
        Field::new(
            "owners.max_slots",
            "Slots of one owner",
            Number,
            "The most that the jobs of one person or token take at a time.",
        ),
        Field::new(
            "owners.max_slots_by_name",
            "Slots of these owners",
            Json,
            r#"In place of that, as JSON such as {"nightly": 64}."#,
        ),
        Field::new(
            "price_per_hour",
            "Price per hour",
            Number,
            "Of one executor, in a currency of your choice.",
        ),
    ]
}

fn engine() -> Vec<Field> {
    let kinds = EngineKind::ALL.iter().map(|kind| (kind.to_string(), kind.title().to_owned()));
    let kinds = Control::Select([(String::new(), "None".to_owned())].into_iter().chain(kinds).collect());
    let url = "Flink's REST endpoint, the Dask scheduler's dashboard, or the Spark master's web UI.";
    let home = "The folder with bin/taskmanager.sh, bin/dask or bin/spark-class. Default: it is on the executors' PATH.";
    vec![
        Field::new(
            "engine.kind",
            "Engine",
            kinds,
            "Each executor is then one of its workers, and the group takes no jobs. With none, the fields below must be empty.",
        ),
        Field::new("engine.url", "Its URL", Control::Text, url),
        Field::new("engine.home", "Installed in", Control::Text, home),
        Field::new(
            "engine.args",
            "Worker arguments",
            Control::Command,
            "Changing any of these replaces the workers, by draining them.",
        ),
    ]
}

#[cfg(test)]
mod tests {
    use slackwater_model::Document;

    use super::*;

    #[test]
    fn every_setting_survives_the_form() {
        let local = json!({ "kind": "local", "command": ["run", "a b"], "env": { "A": "1" } });
        let pods = json!({ "kind": "kubernetes", "namespace": "n", "image": "i", "pod_template": { "spec": { "hostNetwork": true } } });
        let slurm = json!({ "kind": "slurm", "time": "4h", "partition": "p", "account": "a", "max_pending": 2, "command": ["run"],
            "options": ["--constraint=a,b", "--comment=c d"], "setup": "module load a\n  export B='c'\n" });
        let script = json!({ "kind": "script", "start": ["a", "b c"], "stop": ["d"], "list": ["e"], "env": { "A": "1" }, "timeout": "5s" });
        for launcher in [local, pods, slurm, script] {
            let spec = json!({ "launcher": launcher, "dynamic_allocation": { "enabled": true, "max_parallelism": 8 }, "data": { "store": "s" }, "paused": true,
                "engine": { "kind": "dask", "url": "http://a", "home": "/b", "args": ["--c", "d e"] } });
            let mut everything = json!(GroupSpec::read(spec).unwrap().effective());
            (everything["resources"], everything["pools"]) =
                (json!({ "gpu": 1 }), json!({ "a": { "launcher": launcher } }));
            everything["dynamic_allocation"]["schedules"] =
                json!([{ "from": "08:00", "max_parallelism": 0 }]);
            (everything["price_per_hour"], everything["owners"]) =
                (json!(0.35), json!({ "max_slots": 2, "max_slots_by_name": { "a.b@c": 4 } }));
            let mut form = Form { sections: sections(), ..Form::default() };
            form.show(&everything);
            assert_eq!(form.body().unwrap(), everything);
        }
    }
}
