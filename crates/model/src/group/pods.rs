//! What a `kubernetes` launcher must meet. The rest of a template is judged by Kubernetes, at each launch.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{Faults, limits};

/// Where the template must have an object or a list of objects, if anything, since we add to it there.
const OBJECTS: [&str; 4] = ["metadata", "metadata/labels", "metadata/annotations", "spec"];
const LISTS: [&str; 2] = ["spec/containers", "spec/volumes"];

pub(super) fn check(
    namespace: Option<&str>,
    image: &str,
    template: Option<&BTreeMap<String, Value>>,
    faults: &mut Faults,
) {
    let is_dns_label = |name: &str| {
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        is_plain && (1..=limits::NAME_BYTES).contains(&name.len()) && name.trim_matches('-') == name
    };
    if namespace.is_some_and(|namespace| !is_dns_label(namespace)) {
        faults.add(
            "launcher.namespace",
            "must be 1 to 63 small letters, digits or `-`, and not begin or end with `-`",
        );
    }
    if image.is_empty() || image.contains(char::is_whitespace) {
        faults.add("launcher.image", "must name an image, without spaces");
    }
    let mut refuse = |path: &str, rule: &str| {
        faults.add(format!("launcher.pod_template.{}", path.replace('/', ".")), rule)
    };
    for name in template
        .into_iter()
        .flat_map(BTreeMap::keys)
        .filter(|name| !matches!(name.as_str(), "metadata" | "spec"))
    {
        refuse(name, "is not a known field; a template has only `metadata` and `spec`");
    }
    let template = json!(template);
    let at = |path: &str| template.pointer(&format!("/{path}")).filter(|value| !value.is_null());
    let is_list_of_objects =
        |value: &Value| value.as_array().is_some_and(|items| items.iter().all(Value::is_object));
    for path in OBJECTS.into_iter().filter(|path| at(path).is_some_and(|value| !value.is_object())) {
        refuse(path, "must be an object");
    }
    for path in LISTS.into_iter().filter(|path| at(path).is_some_and(|value| !is_list_of_objects(value))) {
        refuse(path, "must be a list of objects");
    }
    for (position, container) in
        at("spec/containers").and_then(Value::as_array).into_iter().flatten().enumerate()
    {
        for list in ["env", "volumeMounts"]
            .into_iter()
            .filter(|list| !container[list].is_null() && !is_list_of_objects(&container[list]))
        {
            refuse(&format!("spec/containers[{position}]/{list}"), "must be a list of objects");
        }
    }
    for path in ["metadata/name", "metadata/generateName", "metadata/namespace"]
        .into_iter()
        .filter(|path| at(path).is_some())
    {
        refuse(path, "cannot be set: a pod is named by its executor, in the launcher's namespace");
    }
    if at("spec/restartPolicy").is_some_and(|policy| policy != "Never") {
        refuse("spec/restartPolicy", "must be Never: an executor is never restarted");
    }
}
