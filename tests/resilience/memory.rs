//! No body takes the server above five times its size plus 100 MB. `BODY_MB=134` tries the largest.
#![cfg(target_os = "linux")]

use std::process::Command;

use reqwest::Method;

use crate::harness::*;

const SMALL: usize = 1 << 20;

fn large() -> usize {
    let megabytes = std::env::var("BODY_MB").map_or(8, |megabytes| megabytes.parse().unwrap());
    (megabytes * 1_000_000).min(128 << 20)
}

/// `template` with a list of at most `most` entries in place of its `@`, as long as fits in `bytes`.
fn filled(template: &str, bytes: usize, most: usize, entry: impl Fn(usize) -> String) -> String {
    let mut list = entry(0);
    for entry in (1..most).map(entry) {
        if list.len() + entry.len() + template.len() >= bytes {
            break;
        }
        list.extend([",", &entry]);
    }
    template.replace('@', &list)
}

fn repeated(template: &str, bytes: usize, entry: &str) -> String {
    filled(template, bytes, usize::MAX, |_| entry.to_owned())
}

fn status_kilobytes(pid: u32, name: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.trim_end_matches("kB").trim().parse().ok())
        .unwrap()
}

/// Sends each body to a server of its own, which cannot get more memory than the body may cost.
async fn assert_bounded(route: &str, bodies: impl IntoIterator<Item = (&str, String, u16)>) {
    for (shape, body, status) in bodies {
        let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
        app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
        let mut executor = Scripted::register(&app, 10_000).await;
        let (pid, bytes) = (app.server.pid(), body.len());
        let most = 5 * bytes + 100_000_000;
        // Threads' stacks count toward the cap before they are touched.
        let cap = most + status_kilobytes(pid, "VmData:") * 1024;
        assert!(
            Command::new("prlimit")
                .arg(format!("--pid={pid}"))
                .arg(format!("--data={cap}"))
                .status()
                .unwrap()
                .success()
        );

        let (method, path) = route.split_once(' ').unwrap();
        let request = match path {
            "sync" => executor.api.request(Method::POST, &format!("{}/sync", executor.path)),
            _ => app.request(method.parse().unwrap(), path).header("idempotency-key", "k"),
        };
        let reply = Reply::to(request.body(body)).await;
        assert_eq!(reply.status, status, "{shape}: {:.300}", reply.text());
        executor.sync(json!({ "seq": 2 })).await;
        // The code of a debug build is several times as large as that of a release.
        let code = if cfg!(debug_assertions) { status_kilobytes(pid, "RssFile:") } else { 0 };
        let peak = (status_kilobytes(pid, "VmHWM:") - code) * 1024;
        println!(
            "{route}, {shape}: {:.1} MB gave {status} at {} MB of {}",
            bytes as f64 / 1e6,
            peak / 1_000_000,
            most / 1_000_000
        );
        assert!(peak <= most, "{shape}: {bytes} bytes took {peak}");
    }
}

fn job(fields: &str) -> String {
    format!(r#"{{"group":"g","stages":[{{"name":"s","command":["true"],{fields}}}]}}"#)
}

/// As many stages as fit, each with `fields` as long as a stage may be.
fn stages(fields: &str, most: usize, entry: impl Fn(usize) -> String) -> String {
    let fields = filled(fields, 250_000, most, entry);
    filled(r#"{"group":"g","stages":[@]}"#, large(), 64, |position| {
        format!(r#"{{"name":"s{position}",{fields}}}"#)
    })
}

#[tokio::test]
async fn a_job_of_the_wrong_shape_is_refused_in_little_memory() {
    let (object, bytes) = (r#"{"a":1}"#, large());
    let bodies = [
        ("a payload of objects", repeated(&job(r#""payload":[@]"#), bytes, object), 422),
        (
            "a payload of nested objects",
            repeated(&job(r#""payload":[@]"#), bytes, r#"{"":{"":{"":{"":0}}}}"#),
            422,
        ),
        ("a payload of one string", job(&format!(r#""payload":"{}""#, "x".repeat(bytes - 100))), 422),
        ("items that are objects", repeated(&job(r#""items":[@]"#), bytes, object), 422),
        ("an unknown field", repeated(&job(r#""x":[@]"#), bytes, object), 422),
        ("empty stages", repeated(r#"{"stages":[@]}"#, bytes, "{}"), 422),
        ("variables", filled(&job(r#""env":{@}"#), bytes, usize::MAX, |name| format!(r#""{name}":"""#)), 422),
        ("a long name", job(&format!(r#""cwd":"\n{}""#, "x".repeat(bytes - 100))), 422),
    ];
    assert_bounded("POST /jobs", bodies).await;
}

#[tokio::test]
async fn the_largest_jobs_are_taken_in_little_memory() {
    let items = |item: &str| filled(&job(r#""items":[@]"#), large(), 10_000_000, |_| format!("{item:?}"));
    let bodies = [
        ("empty items", items(""), 201),
        ("short items", items("0123456789"), 201),
        ("long items", items(&"x".repeat(32_000)), 201),
        (
            "payloads of objects",
            stages(r#""payload":[@]"#, usize::MAX, |_| r#"{"":{"":{"":{"":0}}}}"#.to_owned()),
            201,
        ),
        ("variables", stages(r#""command":["true"],"env":{@}"#, 3000, |name| format!(r#""{name}":"""#)), 201),
    ];
    assert_bounded("POST /jobs", bodies).await;
}

#[tokio::test]
async fn the_largest_syncs_are_read_in_little_memory() {
    let sync = |list: &str, most, entry: &dyn Fn(usize) -> String| {
        filled(&format!(r#"{{"seq":1,"{list}":[@]}}"#), large(), most, entry)
    };
    let bare = |_| r#"{"dataset":"a","index":0}"#.to_owned();
    let each_list = r#"{"seq":1,"inventory":[@],"stored":[@],"removed":[@],"copy_failed":[@]}"#;
    let log =
        format!(r#"{{"attempt":"{}","outcome":"failed","log":"{}"}}"#, uuid::Uuid::nil(), "x".repeat(6000));
    let bodies = [
        ("too many entries", filled(r#"{"seq":1,"removed":[@]}"#, usize::MAX, 500_001, bare), 422),
        ("entries that are lists", filled(each_list, large() / 4, 500_000, |_| r#"["a",0]"#.to_owned()), 422),
        ("four full lists", filled(each_list, large() / 4, 500_000, bare), 200),
        ("logs", sync("finished", 20_000, &|_| log.clone()), 200),
        (
            "one dataset",
            sync("inventory", 500_000, &|index| {
                format!(r#"{{"dataset":"a","index":{index},"total":500000,"bytes":1}}"#)
            }),
            200,
        ),
        (
            "many datasets",
            sync("inventory", 500_000, &|name| {
                format!(r#"{{"dataset":"{name}","index":0,"total":1,"bytes":1}}"#)
            }),
            200,
        ),
    ];
    assert_bounded("POST sync", bodies).await;
}

#[tokio::test]
async fn small_bodies_of_any_shape_take_little_memory() {
    let template = r#"{"launcher":{"kind":"kubernetes","image":"i","pod_template":{"spec":{"x":[@]}}}}"#;
    let nested = r#"{"":{"":{"":{"":0}}}}"#;
    let groups = [
        ("too many objects", repeated(template, SMALL, nested), 422),
        ("the most objects", filled(template, SMALL, 4900, |_| nested.to_owned()), 200),
    ];
    assert_bounded("PUT /groups/g?dry_run=true", groups).await;
    let registration = repeated(r#"{"group":"g","slots":1,"capabilities":[@]}"#, SMALL, r#""a""#);
    assert_bounded("POST /executors", [("capabilities", registration, 201)]).await;
}
