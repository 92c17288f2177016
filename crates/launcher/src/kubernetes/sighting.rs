//! What a pod's status, or a refusal of Kubernetes, means in plain words.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition};
use kube::ResourceExt;

use super::manifest::{self, CONTAINER};
use crate::News;

/// `None` while all is well.
pub(super) fn news(pod: &Pod, is_deleted: bool) -> Option<News> {
    let status = pod.status.as_ref();
    let has_ended = status
        .and_then(|status| status.phase.as_deref())
        .is_some_and(|phase| matches!(phase, "Failed" | "Succeeded"));
    // A sidecar keeps the pod running after the executor, and an init container can fail before it.
    let exit = containers(pod).find_map(|container| {
        let exit = container.state.as_ref()?.terminated.as_ref()?;
        (container.name == CONTAINER || (has_ended && exit.exit_code != 0))
            .then(|| describe_exit(&container.name, exit))
    });
    let is_terminating = pod.metadata.deletion_timestamp.is_some();
    let grace_seconds = pod.metadata.deletion_grace_period_seconds.unwrap_or(0).try_into().unwrap_or(0);
    let removal =
        disruption(pod).or((is_deleted || is_terminating).then(|| "had its pod deleted".to_owned()));
    if exit.is_some() || has_ended || is_deleted || (is_terminating && grace_seconds == 0) {
        let how = Vec::from_iter(removal.into_iter().chain(exit)).join(", and ");
        let how = if how.is_empty() { "had its pod end".to_owned() } else { how };
        return Some(if is_killed_for_memory(pod) { News::OutOfMemory(how) } else { News::Ended(how) });
    }
    if is_terminating {
        return removal.map(|why| News::Leaving(why, manifest::time_to_leave(grace_seconds)));
    }
    // A kubelet gives a reason. Without one it is the control plane's word that the node is silent.
    let is_disowned = condition(pod, "Ready", "False").is_some_and(|ready| ready.reason.is_none());
    if is_disowned && condition(pod, "ContainersReady", "True").is_some() {
        return Some(News::OutOfTouch);
    }
    obstacle(pod).map(News::Stuck)
}

/// By the kernel at its container's limit, or by a kubelet that is short of memory. Neither grants a grace period.
fn is_killed_for_memory(pod: &Pod) -> bool {
    let own = containers(pod).find(|container| container.name == CONTAINER);
    let reason = own.and_then(|own| own.state.as_ref()?.terminated.as_ref()?.reason.as_deref());
    reason == Some("OOMKilled") || disruption(pod).is_some_and(|why| why.contains("low on resource: memory"))
}

/// The executor's own first.
fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists =
        pod.status.iter().flat_map(|status| [&status.container_statuses, &status.init_container_statuses]);
    let mut all: Vec<_> = lists.flatten().flatten().collect();
    all.sort_by_key(|container| container.name != CONTAINER);
    all.into_iter()
}

fn condition<'a>(pod: &'a Pod, kind: &str, value: &str) -> Option<&'a PodCondition> {
    pod.status
        .as_ref()?
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == kind && condition.status == value)
}

fn with_detail(what: &str, detail: Option<&str>) -> String {
    match detail.map(str::trim).filter(|detail| !detail.is_empty()) {
        Some(detail) => format!("{what}: {}", detail.trim_end_matches('.')),
        None => what.to_owned(),
    }
}

fn describe_exit(container: &str, exit: &ContainerStateTerminated) -> String {
    let how = match exit.reason.as_deref() {
        Some("OOMKilled") => "ran out of memory (OOMKilled)".to_owned(),
        // The message is the end of its log, where a program says why it gave up.
        _ => {
            let last_words = exit.message.as_deref().and_then(crate::last_words);
            with_detail(
                &format!("exited with code {}", exit.exit_code),
                last_words.filter(|_| exit.exit_code < 129),
            )
        }
    };
    if container == CONTAINER { how } else { format!("has a container {container} that {how}") }
}

fn disruption(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let by_the_node = match status.reason.as_deref() {
        Some("Evicted") => Some(with_detail("was evicted by its node", status.message.as_deref())),
        reason => reason.map(|reason| {
            with_detail(&format!("was ended by its node ({reason})"), status.message.as_deref())
        }),
    };
    by_the_node.or(condition(pod, "DisruptionTarget", "True").map(|target| match target.reason.as_deref() {
        Some("PreemptionByScheduler") => "was preempted by a pod of higher priority".to_owned(),
        Some("EvictionByEvictionAPI") => "was evicted".to_owned(),
        _ => with_detail("was evicted", target.message.as_deref()),
    }))
}

fn obstacle(pod: &Pod) -> Option<String> {
    if let Some(unscheduled) =
        condition(pod, "PodScheduled", "False").filter(|it| it.reason.as_deref() == Some("Unschedulable"))
    {
        return Some(with_detail("fits no node", unscheduled.message.as_deref()));
    }
    containers(pod).find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let message = waiting.message.as_deref();
        match waiting.reason.as_deref()? {
            "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
                Some(with_detail(&format!("cannot get the image {}", container.image), message))
            }
            // Its own Secret comes a moment after the pod.
            "CreateContainerConfigError" if message?.contains(&pod.name_any()) => None,
            "CreateContainerConfigError" | "CreateContainerError" => {
                Some(with_detail("cannot be set up", message))
            }
            _ => None,
        }
    })
}

pub(super) fn refusal(action: &str, namespace: &str, error: &kube::Error) -> String {
    let kube::Error::Api(status) = error else {
        return format!("cannot {action}: Kubernetes cannot be reached: {}", root_cause(error));
    };
    match status.message.split_once("exceeded quota: ") {
        Some((_, quota)) => format!("the quota of namespace {namespace} is used up: {quota}"),
        None => format!("Kubernetes refuses to {action} in namespace {namespace}: {}", status.message),
    }
}

pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
