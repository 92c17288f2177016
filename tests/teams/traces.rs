use std::process::Command;

use crate::harness::*;

const TRACE: &str = "5c0ffee05c0ffee05c0ffee05c0ffee0";
const CALLER: &str = "0123456789abcdef";
const PRINT: &str = "slackwater run -g g -- sh -c 'echo ${TRACEPARENT:-none}'";

async fn start(variables: Vec<(&'static str, String)>) -> TestApp {
    let app = TestApp::start_with(&[], variables).await;
    app.put("/groups/g", local_group(json!({}))).await.expect(201);
    app
}

#[tokio::test]
async fn with_traces_off_a_callers_context_reaches_the_tasks_as_it_is_and_a_bad_one_is_ignored() {
    let (app, given) = (start(Vec::new()).await, format!("00-{TRACE}-{CALLER}-01"));
    let run = app.sh(&format!("echo a | TRACEPARENT={given} {PRINT}")).await;
    assert!(!run.stderr.contains("--env"), "{}", run.stderr);
    assert_eq!(run.ok(), given);
    assert_eq!(app.list("/jobs").await[0]["trace_id"], TRACE);
    for bad in ["", "00-0-0-01", "ü; echo"] {
        assert_eq!(app.sh(&format!("echo a | TRACEPARENT='{bad}' {PRINT}")).await.ok(), "none");
    }
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_job() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let app =
        start(vec![("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap()))])
            .await;
    for _ in 0..3 {
        assert!(app.sh(&format!("echo a | {PRINT}")).await.ok().ends_with("-01"));
    }
}

#[tokio::test]
#[ignore = "needs the collector rotel, which .ci/run installs"]
async fn a_real_collector_sees_one_trace_from_the_submit_to_the_release() {
    let find = "import importlib.util as it; print(it.find_spec('rotel').submodule_search_locations[0])";
    let (package, address) = (succeed(Command::new("python3").args(["-c", find]), ""), free_address());
    let mut collector = Command::new(format!("{}/rotel-agent", package.trim()));
    collector.env_clear().args([
        "start",
        "--otlp-http-endpoint",
        &address,
        "--otlp-grpc-endpoint",
        &free_address(),
    ]);
    collector.args(["--exporter", "blackhole", "--debug-log", "traces", "--debug-log-verbosity", "detailed"]);
    let collector = Process::spawn(&mut collector);
    until("it listens", async || std::net::TcpStream::connect(&address).is_ok()).await;
    let app = start(vec![("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}"))]).await;
    let contexts = app.sh(&format!("seq 2 | TRACEPARENT=00-{TRACE}-{CALLER}-01 {PRINT}")).await.ok();
    until("the last span is there", async || collector.stdout().contains("release_reason: Str(requested)"))
        .await;

    let printed = collector.stdout();
    let spans = printed.split("\nSpan #").skip(1).map(|span| {
        ["Name", "Trace ID", "Parent ID", "ID"].map(|field| {
            let mut fields = span.lines().filter_map(|line| line.split_once(':'));
            fields.find(|(name, _)| name.trim() == field).unwrap().1.trim()
        })
    });
    let mut spans = Vec::from_iter(spans);
    spans.sort_unstable();
    let job = spans[1][3];
    assert_eq!(
        Vec::from_iter(spans.iter().map(|[name, trace, parent, _]| [*name, trace, parent])),
        [
            ["dataset run", TRACE, job],
            ["job", TRACE, CALLER],
            ["task run", TRACE, job],
            ["task run", TRACE, job]
        ]
    );
    for [.., id] in &spans[2..] {
        assert!(contexts.contains(&format!("00-{TRACE}-{id}-01")), "{contexts}");
    }
}
