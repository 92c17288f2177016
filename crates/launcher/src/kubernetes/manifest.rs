//! An executor's pod and Secret. The pod is made in three layers: our defaults, the user's template, and
//! what an executor cannot do without.

use k8s_openapi::{
    api::core::v1::{Pod, Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::Resource;
use serde_json::{Value, json};
use slackwater_model::{Duration, ExecutorId, LauncherSpec, Resources, limits};

use crate::{Error, Launch};

pub(super) const INSTALLATION: &str = "slackwater/installation";
pub(super) const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub(super) const CONTAINER: &str = "executor";
const GPU: &str = "nvidia.com/gpu";
const NAME_PREFIX: &str = "slackwater-";
const DATA_PORT: u16 = 7421;
const WORK_VOLUME: &str = "work";
const WORK_DIR: &str = "/work";
/// By default a kubelet evicts pods, with no time to drain, once less than 15% of its disk is free.
const DISK_RESERVE: &str = "16%";
/// What a pod's grace period has beyond its drain, to end its tasks and say so.
const EXIT_SECONDS: u64 = 5;

pub(super) fn name(executor: ExecutorId) -> String {
    format!("{NAME_PREFIX}{executor}")
}

pub(super) fn executor_of(name: &str) -> Option<ExecutorId> {
    name.strip_prefix(NAME_PREFIX)?.parse().ok().filter(|executor| self::name(*executor) == name)
}

/// How long a pod with this grace period may take to drain.
pub(super) fn time_to_leave(grace_seconds: u64) -> Duration {
    Duration::from_secs(grace_seconds.saturating_sub(EXIT_SECONDS).max(grace_seconds / 2).max(1))
}

pub(super) fn pod(launch: &Launch, installation: &str) -> Result<Value, Error> {
    let LauncherSpec::Kubernetes { image, pod_template, .. } = &launch.spec else {
        return Err(Error(format!("the group's launcher has become `{}`", launch.spec.kind())));
    };
    let mut pod = json!({ "spec": {
        "terminationGracePeriodSeconds": launch.drain_timeout.as_millis().div_ceil(1000) + EXIT_SECONDS,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        // Then the pod's first process collects what tasks leave behind, which the executor would not.
        "shareProcessNamespace": true,
    } });
    json_patch::merge(&mut pod, &json!(pod_template.clone().unwrap_or_default()));
    // A group's name may end in a sign, which a label's value may not.
    let group = launch.group.trim_end_matches(['.', '_', '-']);
    let labels = json!({ INSTALLATION: installation, "slackwater/group": group, "app.kubernetes.io/managed-by": "slackwater" });
    let metadata =
        json!({ "name": name(launch.executor), "labels": labels, "annotations": { SAFE_TO_EVICT: "false" } });
    json_patch::merge(
        &mut pod,
        &json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": { "restartPolicy": "Never" } }),
    );

    let spec = &mut pod["spec"];
    let is_on_host_network = spec["hostNetwork"] == true;
    if !is_on_host_network
        && ["://127.", "://localhost", "://[::1]"].iter().any(|host| launch.url.contains(host))
    {
        return Err(Error(format!(
            "a pod cannot reach the server at {}; give the server --executor-url",
            launch.url
        )));
    }
    let grace_seconds = spec["terminationGracePeriodSeconds"].as_u64().unwrap_or(30);
    add_unless_named(&mut spec["volumes"], json!({ "name": WORK_VOLUME, "emptyDir": {} }));
    let containers = list(&mut spec["containers"]);
    let is_executor = |container: &Value| {
        container.is_object() && (container["name"].is_null() || container["name"] == CONTAINER)
    };
    let own =
        containers.iter().position(is_executor).map_or(json!({}), |position| containers.remove(position));
    // On the node's network several executors would fight over one port.
    let port = if is_on_host_network { 0 } else { DATA_PORT };
    containers.insert(0, container(own, launch, image, port, grace_seconds));
    Ok(pod)
}

fn container(own: Value, launch: &Launch, image: &str, port: u16, grace_seconds: u64) -> Value {
    let mut container = json!({ "terminationMessagePolicy": "FallbackToLogsOnError" });
    if own["command"].is_null() && own["args"].is_null() {
        container["command"] = json!(["slackwater", "executor", "start"]);
    }
    // Kubernetes takes a limit for the request too, unless the template gives one.
    for (ours, theirs) in [(Resources::MEMORY, "memory"), (Resources::GPU, GPU)] {
        let has_other_device = ours == Resources::GPU && names_a_device(&own["resources"]["limits"]);
        if let (amount @ 1.., false) = (launch.resources.get(ours), has_other_device) {
            container["resources"]["limits"][theirs] = json!(amount.to_string());
        }
    }
    json_patch::merge(&mut container, &own);
    json_patch::merge(&mut container, &json!({ "name": CONTAINER, "image": image }));
    add_unless_named(&mut container["volumeMounts"], json!({ "name": WORK_VOLUME, "mountPath": WORK_DIR }));
    let work_dir = list(&mut container["volumeMounts"])
        .iter()
        .find(|mount| mount["name"] == WORK_VOLUME)
        .map(|mount| mount["mountPath"].clone());

    let value = |name: &str, value: Value| json!({ "name": format!("SLACKWATER_{name}"), "value": value });
    let from =
        |name: &str, source: Value| json!({ "name": format!("SLACKWATER_{name}"), "valueFrom": source });
    let field = |name, path: &str| from(name, json!({ "fieldRef": { "fieldPath": path } }));
    let fixed = [
        value("URL", json!(launch.url)),
        from("TOKEN", json!({ "secretKeyRef": { "name": name(launch.executor), "key": "token" } })),
        value("GROUP", json!(launch.group)),
        value("SLOTS", json!(launch.slots.to_string())),
        field("POD_IP", "status.podIP"),
    ];
    let defaults = [
        value("LISTEN", json!(format!("$(SLACKWATER_POD_IP):{port}"))),
        field("HOST", "spec.nodeName"),
        value("WORK_DIR", json!(work_dir)),
        value("DISK_RESERVE", json!(DISK_RESERVE)),
        value("LEAVE_WITHIN", json!(time_to_leave(grace_seconds))),
        value("GIVE_UP_AFTER", json!(limits::OUTAGE)),
    ];
    let resources = launch.resource_variables().map(|(name, text)| value(name, json!(text)));
    // Ours come first, so that the template's may refer to them.
    let own_variables = std::mem::replace(list(&mut container["env"]), fixed.into());
    for variable in own_variables.into_iter().chain(defaults).chain(resources) {
        add_unless_named(&mut container["env"], variable);
    }
    container
}

/// Every maker's device has a name with its domain.
fn names_a_device(limits: &Value) -> bool {
    limits.as_object().is_some_and(|limits| limits.keys().any(|name| name.contains('/')))
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    if !value.is_array() {
        *value = json!([]);
    }
    value.as_array_mut().expect("it has just been made a list")
}

fn add_unless_named(items: &mut Value, item: Value) {
    let items = list(items);
    if !items.iter().any(|other| other["name"] == item["name"]) {
        items.push(item);
    }
}

pub(super) fn secret(launch: &Launch, pod: &Pod) -> Secret {
    let metadata = ObjectMeta {
        name: pod.metadata.name.clone(),
        labels: pod.metadata.labels.clone(),
        owner_references: Some(Vec::from_iter(pod.owner_ref(&()))),
        ..ObjectMeta::default()
    };
    let data = [("token".to_owned(), launch.token.clone())].into();
    Secret { metadata, string_data: Some(data), immutable: Some(true), ..Secret::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn made_from(url: &str, template: Value) -> Result<Value, Error> {
        let spec = serde_json::from_value(
            json!({ "kind": "kubernetes", "image": "ours", "pod_template": template }),
        )
        .expect("a spec");
        let executor = "01900000-0000-7000-8000-000000000000".parse().expect("an id");
        let (url, token, group) = (url.to_owned(), "secret".to_owned(), "etl_".to_owned());
        let (resources, drain_timeout) =
            (Resources::new().with("gpu", 2).with("memory", 1 << 30), Duration::from_mins(15));
        pod(
            &Launch {
                executor,
                spec,
                url,
                token,
                group,
                slots: 2,
                resources,
                most_executors: 1,
                drain_timeout,
            },
            "here",
        )
    }

    fn variable<'a>(pod: &'a Value, name: &str) -> Vec<&'a Value> {
        let all = pod["spec"]["containers"][0]["env"].as_array().expect("a list").iter();
        all.filter(|variable| variable["name"] == name).map(|variable| &variable["value"]).collect()
    }

    #[test]
    fn the_grace_period_covers_a_drain_and_the_token_is_not_in_the_pod() {
        let pod = made_from("http://server", Value::Null).expect("a pod");
        assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 905);
        assert_eq!(variable(&pod, "SLACKWATER_LEAVE_WITHIN"), ["15min"]);
        assert_eq!(variable(&pod, "SLACKWATER_LISTEN"), ["$(SLACKWATER_POD_IP):7421"]);
        assert_eq!(pod["metadata"]["labels"]["slackwater/group"], "etl");
        assert!(!pod.to_string().contains("\"secret\""));
    }

    #[test]
    fn a_template_adds_and_overrides_but_cannot_take_what_an_executor_needs() {
        let env = json!([{ "name": "SLACKWATER_GROUP", "value": "other" }, { "name": "SLACKWATER_LISTEN", "value": "0.0.0.0:9" }]);
        let own =
            json!({ "args": ["run"], "env": env, "volumeMounts": [{ "name": "work", "mountPath": "/ssd" }] });
        let spec = json!({
            "terminationGracePeriodSeconds": 60,
            "containers": [{ "name": "sidecar", "image": "theirs" }, own],
            "volumes": [{ "name": "work", "hostPath": { "path": "/mnt" } }],
        });
        let template =
            json!({ "metadata": { "labels": { "team": "a", INSTALLATION: "other" } }, "spec": spec });
        let pod = made_from("http://server", template).expect("a pod");
        let (labels, containers) = (&pod["metadata"]["labels"], &pod["spec"]["containers"]);
        assert_eq!(
            [&labels["team"], &labels[INSTALLATION], &containers[0]["image"], &containers[1]["image"]],
            ["a", "here", "ours", "theirs"]
        );
        assert_eq!([&containers[0]["command"], &pod["spec"]["volumes"]], [&Value::Null, &spec["volumes"]]);
        let values = ["GROUP", "LISTEN", "WORK_DIR", "LEAVE_WITHIN"]
            .map(|name| variable(&pod, &format!("SLACKWATER_{name}")));
        assert_eq!(values, [["etl_"], ["0.0.0.0:9"], ["/ssd"], ["55s"]]);
    }

    #[test]
    fn a_pod_asks_for_its_pools_resources_unless_the_template_names_others() {
        let limits = |own: Value| {
            let pod = made_from(
                "http://server",
                json!({ "spec": { "containers": [{ "resources": { "limits": own } }] } }),
            );
            let pod = pod.expect("a pod");
            assert_eq!(
                [variable(&pod, "SLACKWATER_MEMORY"), variable(&pod, "SLACKWATER_RESOURCES")],
                [["1073741824"], ["gpu=2"]]
            );
            pod["spec"]["containers"][0]["resources"]["limits"].clone()
        };
        assert_eq!(
            limits(json!({ "cpu": "2" })),
            json!({ "cpu": "2", "memory": "1073741824", "nvidia.com/gpu": "2" })
        );
        let own = json!({ "memory": "2Gi", "amd.com/gpu": "2" });
        assert_eq!(limits(own.clone()), own);
    }

    #[test]
    fn a_server_on_loopback_is_only_of_use_on_the_nodes_network() {
        assert!(
            made_from("http://127.0.0.1:7420", Value::Null)
                .is_err_and(|error| error.0.contains("--executor-url"))
        );
        let pod =
            made_from("http://127.0.0.1:7420", json!({ "spec": { "hostNetwork": true } })).expect("a pod");
        assert_eq!(variable(&pod, "SLACKWATER_LISTEN"), ["$(SLACKWATER_POD_IP):0"]);
    }
}
