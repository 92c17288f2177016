//! Today's OpenAPI document against the released ones.

mod compare;

use compare::breaks;

use super::{document, installation::Installation, release::Release};
use crate::{
    examples::{python_command, run_example},
    harness::*,
};

#[test]
#[ignore = "needs scripts/build-releases"]
fn nothing_in_a_released_document_goes_narrows_or_becomes_required() {
    // From the handlers, so that it holds even if the committed document is behind.
    let todays = serde_json::from_str(&slackwater::openapi_json().unwrap()).unwrap();
    for release in Release::all() {
        let breaks = breaks(&release.document(), &todays);
        assert!(breaks.is_empty(), "since {release}:\n{}", breaks.join("\n"));
    }
}

#[tokio::test]
#[ignore = "needs scripts/build-releases and scripts/generate-sdks"]
async fn todays_python_sdk_works_for_a_released_server() {
    for release in Release::all() {
        let site = Installation::start(&release.binary()).await;
        let file = site.path("two lines").display().to_string();
        std::fs::write(&file, "1\n2\n").unwrap();
        let counted = run_example(&site, python_command(), &["examples/python/line_counts.py", &file]).await;
        assert_eq!(counted.stdout(), format!("2 {file}\n"));
    }
}

/// What breaks if the part of today's document at `pointer` gets a merge patch.
fn breaks_after(pointer: &str, patch: &Value) -> Vec<String> {
    let (old, mut new) = (document::todays(), document::todays());
    json_patch::merge(new.pointer_mut(pointer).unwrap_or_else(|| panic!("{pointer} is not there")), patch);
    breaks(&old, &new)
}

#[track_caller]
fn assert_found(pointer: &str, patch: Value, expected: &str) {
    let found = breaks_after(pointer, &patch);
    assert!(found.iter().any(|found| found.ends_with(expected)), "{patch} at {pointer} gave {found:#?}");
}

fn schema(name: &str) -> String {
    format!("/components/schemas/{name}")
}

fn field(schema: &str, name: &str) -> String {
    format!("/components/schemas/{schema}/properties/{name}")
}

fn route(path: &str) -> String {
    format!("/paths/~1api~1v1~1{path}")
}

/// A patch that adds `element` to the list `key` of a schema, or removes it if it is there.
fn toggle(name: &str, key: &str, element: Value) -> Value {
    let mut list = document::elements(&document::todays()["components"]["schemas"][name][key]).to_vec();
    match list.iter().position(|own| *own == element) {
        Some(position) => drop(list.remove(position)),
        None => list.push(element),
    }
    json!({ key: list })
}

#[test]
fn whatever_goes_from_a_route_is_a_break() {
    assert_found("/paths", json!({ "/api/v1/drains": null }), "/api/v1/drains is gone");
    assert_found(&route("jobs"), json!({ "post": null }), "/api/v1/jobs post is gone");
    assert_found(&route("jobs/get"), json!({ "parameters": [] }), "/api/v1/jobs get, query state is gone");
    assert_found(&route("jobs/post"), json!({ "parameters": [] }), "header Idempotency-Key is gone");
    assert_found(&route("jobs/post"), json!({ "requestBody": null }), "post, body application/json is gone");
    assert_found(&route("jobs/post/responses"), json!({ "201": null }), "post, answer 201 is gone");
    let answer = route("groups~1{name}/get/responses/200");
    assert_found(&answer, json!({ "content": { "application/json": null } }), "200 application/json is gone");
    assert_found(&answer, json!({ "headers": null }), "answer 200, header ETag is gone");
}

#[test]
fn a_change_of_what_an_sdk_is_named_after_or_of_how_it_signs_in_is_a_break() {
    assert_found(
        &route("jobs/post"),
        json!({ "operationId": "create_job" }),
        "has changed its `operationId`",
    );
    assert_found(&route("jobs/post"), json!({ "tags": ["work"] }), "has changed its `tags`");
    assert_found("/components/securitySchemes/token", json!({ "scheme": "basic" }), "changed its `security`");
    let renamed = document::todays().to_string().replace("TaskCounts", "Tally");
    let found = breaks(&document::todays(), &serde_json::from_str(&renamed).unwrap());
    assert_eq!(found, ["the schema TaskCounts is gone"]);
}

#[test]
fn a_field_a_word_or_a_kind_that_goes_is_a_break() {
    assert_found(&schema("StageSpec/properties"), json!({ "cwd": null }), "StageSpec.cwd is gone");
    assert_found(&schema("TaskCounts/properties"), json!({ "queued": null }), "TaskCounts.queued is gone");
    assert_found(&schema("InputMode"), json!({ "enum": ["all"] }), r#"InputMode has lost the word "each""#);
    assert_found(
        &schema("Origin"),
        json!({ "enum": ["launched"] }),
        r#"Origin has lost the word "external""#,
    );
    let without =
        toggle("LauncherSpec", "oneOf", json!({ "$ref": "#/components/schemas/KubernetesLauncher" }));
    assert_found(&schema("LauncherSpec"), without, "GroupSpec.launcher can no longer be `kubernetes`");
}

#[test]
fn what_is_sent_may_not_become_required() {
    assert_found(
        &schema("JobSpec"),
        toggle("JobSpec", "required", json!("name")),
        "JobSpec.name has become required",
    );
    let with_zone =
        json!({ "required": ["group", "slots", "zone"], "properties": { "zone": { "type": "string" } } });
    assert_found(&schema("Registration"), with_zone, "Registration.zone has become required");
    assert_found(
        &route("jobs/get/parameters/0"),
        json!({ "required": true }),
        "query group has become required",
    );
    let page = json!({ "parameters": [{ "in": "query", "name": "page", "required": true }] });
    assert_found(&route("tokens/post"), page, "query page has become required");
    let body = json!({ "requestBody": { "required": true } });
    assert_found(&route("jobs~1{id}~1retry/post"), body, "retry post, body has become required");
}

#[test]
fn what_is_sent_may_not_narrow() {
    for (name, patch, expected) in [
        ("count", json!({ "maximum": 9 }), "count has changed its `maximum` from 10000000 to 9"),
        ("count", json!({ "minimum": 2 }), "count has changed its `minimum` from 1 to 2"),
        ("items", json!({ "maxItems": 9 }), "items has changed its `maxItems` from null to 9"),
        ("items/items", json!({ "minLength": 1 }), "items[] has changed its `minLength` from null to 1"),
        ("name", json!({ "pattern": "^a" }), r#"name has changed its `pattern` from null to "^a""#),
        (
            "name",
            json!({ "not": { "const": "a" } }),
            r#"name has changed its `not` from null to {"const":"a"}"#,
        ),
        ("name", json!({ "enum": ["a"] }), "name has changed its `enum`"),
        ("name", json!({ "type": "integer" }), "name can no longer be `string`"),
        ("cwd", json!({ "type": "string" }), "cwd can no longer be `null`"),
        ("payload", json!({ "type": "object" }), "payload can no longer be `any`"),
        ("env/additionalProperties", json!({ "type": "integer" }), "env.* can no longer be `string`"),
    ] {
        assert_found(&field("StageSpec", name), patch, &format!("StageSpec.{expected}"));
    }
    assert_found(&field("SyncRequest", "seq"), json!({ "format": "int32" }), r#"from "int64" to "int32""#);
    assert_found(
        &schema("SyncRequest"),
        json!({ "additionalProperties": false }),
        "no longer allows other fields",
    );
    let parameter = route("jobs/get/parameters/0/schema");
    assert_found(
        &parameter,
        json!({ "maxLength": 9 }),
        "query group has changed its `maxLength` from null to 9",
    );
}

#[test]
fn an_answer_keeps_its_types_and_what_it_always_has() {
    for (name, patch, expected) in [
        ("group", json!({ "type": ["string", "null"] }), "group can now be `null` in an answer"),
        ("name", json!({ "type": "string" }), "name can no longer be `null`"),
        ("priority", json!({ "type": "number" }), "priority can now be `number` in an answer"),
        (
            "priority",
            json!({ "format": "int64" }),
            r#"priority has changed its `format` from "int32" to "int64""#,
        ),
        ("max_running", json!({ "minimum": null }), "max_running has changed its `minimum` from 0 to null"),
        (
            "stages",
            json!({ "items": { "$ref": null, "type": "string" } }),
            "stages[] can no longer be `object`",
        ),
    ] {
        assert_found(&field("Job", name), patch, &format!("Job.{expected}"));
    }
    assert_found(&schema("Origin"), json!({ "enum": null }), "Origin has changed its `enum`");
    assert_found(
        &schema("Job"),
        toggle("Job", "required", json!("error")),
        "Job.error has become optional in an answer",
    );
}

#[test]
fn a_field_that_is_new_in_an_answer_may_not_be_required() {
    let mut patch = toggle("Assignment", "required", json!("cores"));
    patch["properties"] = json!({ "cores": { "type": "integer" } });
    let found = breaks_after(&schema("Assignment"), &patch);
    assert_eq!(found, ["Assignment.cores is required, but a released server may not send it"]);
}

#[test]
fn growth_is_no_break() {
    let nomad =
        json!({ "type": "object", "required": ["kind"], "properties": { "kind": { "enum": ["nomad"] } } });
    let limits =
        json!({ "type": "object", "required": ["cores"], "properties": { "cores": { "type": "integer" } } });
    for (pointer, patch) in [
        ("/paths".to_owned(), json!({ "/api/v1/queues": { "get": {} } })),
        (
            route("tokens/post"),
            json!({ "summary": "Other words", "parameters": [{ "in": "query", "name": "new" }] }),
        ),
        (route("tokens/post/responses"), json!({ "409": { "description": "The name is taken." } })),
        (schema("Job/properties"), json!({ "limits": limits })),
        (schema("JobSpec/properties"), json!({ "limits": limits })),
        (schema("TokenSpec"), json!({ "required": null, "description": "Other words." })),
        (schema("JobState"), toggle("JobState", "enum", json!("suspended"))),
        (schema("LauncherSpec"), toggle("LauncherSpec", "oneOf", nomad)),
        (field("Registration", "slots"), json!({ "minimum": 0, "maximum": null, "format": "int64" })),
        (field("Registration", "slots"), json!({ "type": ["number", "string", "null"] })),
        (field("Registration", "group"), json!({ "type": null })),
    ] {
        assert_eq!(breaks_after(&pointer, &patch), [""; 0], "{patch} at {pointer}");
    }
}
