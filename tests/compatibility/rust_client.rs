//! Programs that were written against a released client. scripts/build-releases fails if one no longer compiles.

use std::collections::BTreeSet;

use serde::{Serialize, de::DeserializeOwned};
use slackwater_model::*;
use utoipa::ToSchema;

use super::{
    document::{self, forms, members},
    installation::Installation,
    release::{Release, command, output_of},
};
use crate::harness::*;

fn releases_with_a_program() -> Vec<Release> {
    let mut releases = Release::all();
    releases.retain(|release| repository().join(format!("tests/compatibility/programs/{release}")).exists());
    assert!(!releases.is_empty());
    releases
}

async fn run(release: Release, program: &str, api: &Api) {
    let said = output_of(&mut command(&release.file(program), &[&api.url, &api.token]), 0).await;
    assert_eq!(said, "every call was answered");
}

#[tokio::test]
#[ignore = "needs scripts/build-releases"]
async fn a_released_program_runs_against_todays_server_as_it_was_built_and_on_todays_client() {
    for release in releases_with_a_program() {
        run(release, "program", &*TestApp::start(&[]).await).await;
        run(release, "program-rebuilt", &*TestApp::start(&[]).await).await;
    }
}

#[tokio::test]
#[ignore = "needs scripts/build-releases"]
async fn on_todays_client_a_released_program_runs_against_its_own_server() {
    for release in releases_with_a_program() {
        run(release, "program-rebuilt", &*Installation::start(&release.binary()).await).await;
    }
}

/// Returns the type's name in the OpenAPI document.
#[track_caller]
fn sends_no_more_than<T: Serialize + DeserializeOwned + ToSchema>(least: Value) -> String {
    let sent = json!(serde_json::from_value::<T>(least.clone()).unwrap());
    assert_eq!(sent, least, "{} sends what was not set", T::name());
    T::name().into_owned()
}

/// An older server refuses a field that it does not know, even if it is null.
#[test]
fn a_field_that_is_left_unset_is_not_sent() {
    let id = uuid::Uuid::nil();
    for launcher in [
        json!({ "kind": "local" }),
        json!({ "kind": "kubernetes", "image": "i" }),
        json!({ "kind": "external" }),
    ] {
        sends_no_more_than::<LauncherSpec>(launcher);
    }
    let tried = BTreeSet::from([
        sends_no_more_than::<AllocationSpec>(json!({})),
        sends_no_more_than::<DataSpec>(json!({})),
        sends_no_more_than::<DatasetPatch>(json!({ "ttl": "never" })),
        sends_no_more_than::<DatasetSpec>(json!({ "group": "g", "total": 1 })),
        sends_no_more_than::<DemandReport>(json!({ "slots": 1, "ttl": "1s" })),
        sends_no_more_than::<DrainRequest>(json!({})),
        sends_no_more_than::<EngineSpec>(json!({ "kind": "dask", "url": "http://a" })),
        sends_no_more_than::<OwnWork>(json!({ "busy_slots": 0 })),
        sends_no_more_than::<FinishedAttempt>(json!({ "attempt": id, "outcome": "failed" })),
        sends_no_more_than::<GroupSpec>(json!({ "launcher": { "kind": "local" } })),
        sends_no_more_than::<HoldRequest>(json!({ "ttl": "1s" })),
        sends_no_more_than::<InputSpec>(json!({})),
        sends_no_more_than::<JobSpec>(json!({ "stages": [] })),
        sends_no_more_than::<JointDrainRequest>(json!({})),
        sends_no_more_than::<LaunchRequest>(json!({ "count": 1 })),
        sends_no_more_than::<NewItems>(json!({ "first_index": 0 })),
        sends_no_more_than::<Output>(json!({ "bytes": 1 })),
        // It is in answers too, which have always had these nulls.
        sends_no_more_than::<PartitionCopy>(
            json!({ "dataset": "d", "index": 0, "total": 1, "version": null, "bytes": null, "sha256": null }),
        ),
        sends_no_more_than::<Registration>(json!({ "group": "g", "slots": 1 })),
        sends_no_more_than::<FailedOutput>(json!({ "base64": "", "bytes": 0 })),
        sends_no_more_than::<JobPatch>(json!({})),
        sends_no_more_than::<PartLayout>(
            json!({ "output_bytes": 0, "output_digest": 0, "count": 1, "names_bytes": 0 }),
        ),
        sends_no_more_than::<Resources>(json!({})),
        sends_no_more_than::<RetryChanges>(json!({})),
        sends_no_more_than::<StageFiles>(json!({ "dataset": "d" })),
        sends_no_more_than::<StageSpec>(json!({ "name": "s" })),
        sends_no_more_than::<SyncRequest>(json!({ "seq": 1, "wait_ms": 0 })),
        sends_no_more_than::<TokenSpec>(json!({ "name": "t", "role": "admin" })),
        sends_no_more_than::<OwnerCaps>(json!({})),
        sends_no_more_than::<Schedule>(json!({ "from": "08:00", "to": "18:00", "time_zone": "UTC" })),
        sends_no_more_than::<WebhookSpec>(json!({ "name": "w", "url": "http://a" })),
    ]);

    let document = document::todays();
    let operations = members(&document["paths"]).flat_map(|(_, path)| members(path));
    let mut schemas =
        Vec::from_iter(operations.map(|(_, it)| &it["requestBody"]["content"]["application/json"]["schema"]));
    let mut sent = BTreeSet::new();
    while let Some(schema) = schemas.pop() {
        for form in forms(&document, schema) {
            schemas.extend(
                members(&form.schema["properties"]).map(|(_, field)| field).chain(form.schema.get("items")),
            );
            sent.extend(
                form.name.filter(|_| form.json_type == "object" && form.tag.is_none()).map(str::to_owned),
            );
        }
    }
    assert_eq!(tried, sent, "every struct that is sent belongs in this test");
}
