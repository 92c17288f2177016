use slackwater_model::{Document, GroupSpec, JobSpec, SyncRequest, TokenSpec};

use crate::harness::*;

const COMMITTED: &str = include_str!("../../openapi/openapi.json");

#[test]
fn the_committed_document_is_what_the_handlers_declare() {
    let is_current = slackwater::openapi_json().unwrap() == COMMITTED;
    assert!(is_current, "run: cargo run -- openapi > openapi/openapi.json");
}

#[test]
fn every_reference_in_the_document_resolves() {
    let document: Value = serde_json::from_str(COMMITTED).unwrap();
    let references: Vec<_> =
        COMMITTED.split("\"$ref\": \"#").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(references.len() > 100);
    assert_eq!(references.into_iter().find(|pointer| document.pointer(pointer).is_none()), None);
}

#[test]
fn every_parameter_in_a_path_is_declared() {
    let document: Value = serde_json::from_str(COMMITTED).unwrap();
    for (path, operations) in document["paths"].as_object().unwrap() {
        let named: Vec<_> = path.split(['{', '}']).skip(1).step_by(2).collect();
        for operation in operations.as_object().unwrap().values() {
            let declared = operation["parameters"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|parameter| parameter["in"] == "path");
            assert_eq!(Vec::from_iter(declared.map(|parameter| text(&parameter["name"]))), named, "{path}");
        }
    }
}

#[tokio::test]
async fn the_docs_page_needs_nothing_from_elsewhere() {
    let app = TestApp::start(&[]).await;
    assert_eq!(
        app.visit("/openapi.json").await.expect(200),
        serde_json::from_str::<Value>(COMMITTED).unwrap()
    );
    assert_eq!(app.visit("/docs").await.header("location"), "/docs/");

    let page = scraper::Html::parse_document(app.visit("/docs/").await.text());
    let linked = scraper::Selector::parse("[src], [href]").unwrap();
    let links: Vec<_> =
        page.select(&linked).map(|node| node.attr("src").or(node.attr("href")).unwrap()).collect();
    assert!(links.len() > 3);
    for link in links {
        app.visit(&format!("/docs/{}", link.trim_start_matches("./"))).await.expect(200);
    }
    assert!(app.visit("/docs/swagger-initializer.js").await.text().contains(r#""validatorUrl": "none""#));
}

#[test]
fn an_sdk_gets_readable_names_descriptions_and_valid_examples() {
    let document: Value = serde_json::from_str(COMMITTED).unwrap();
    let schemas = &document["components"]["schemas"];
    for (name, schema) in schemas.as_object().unwrap() {
        assert!(name.chars().all(char::is_alphabetic) && schema["description"].is_string(), "{name}");
    }
    for operation in
        document["paths"].as_object().unwrap().values().flat_map(|path| path.as_object().unwrap().values())
    {
        assert!(operation["summary"].is_string(), "{operation}");
        let body = &operation["requestBody"]["content"]["application/json"];
        let schema = body["schema"].to_string();
        let named = schema.split("#/components/schemas/").nth(1).and_then(|rest| rest.split('"').next());
        assert!(
            body.is_null()
                || named.map_or(&body["example"], |name| &schemas[name]["examples"][0]).is_object(),
            "{operation}"
        );
    }
    let example = |name: &str| schemas[name]["examples"][0].clone();
    JobSpec::read(example("JobSpec")).unwrap();
    GroupSpec::read(example("GroupSpec")).unwrap();
    TokenSpec::read(example("TokenSpec")).unwrap();
    serde_json::from_value::<SyncRequest>(example("SyncRequest")).unwrap();
}

#[test]
fn the_rust_client_has_every_route_with_every_option() {
    let document: Value = serde_json::from_str(COMMITTED).unwrap();
    let mut documented = Vec::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let options =
                operation["parameters"].as_array().into_iter().flatten().filter(|it| it["in"] != "path");
            let options = Vec::from_iter(options.map(|it| it["name"].as_str().unwrap().to_lowercase()));
            let name = operation["operationId"].as_str().unwrap();
            documented.push(format!("{name} {} {path} {options:?}", method.to_uppercase()));
        }
    }
    let routes = slackwater_client::api::ROUTES.iter();
    let mut declared = Vec::from_iter(
        routes.map(|(name, method, path, options)| format!("{name} {method} /api/v1{path} {options:?}")),
    );
    documented.sort();
    declared.sort();
    assert_eq!(declared, documented);
}
