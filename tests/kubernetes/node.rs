//! Pods that really run.

use std::{collections::BTreeSet, path::Path, process::Command};

use super::cluster::*;
use crate::{harness::*, manual};

/// The server's binary with its libraries, as the files of an image.
fn image_files() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(root.path().join("usr/local/bin")).unwrap();
    succeed(
        Command::new("strip").arg(BINARY).arg("-o").arg(root.path().join("usr/local/bin/slackwater")),
        "",
    );
    let libraries = succeed(Command::new("ldd").arg(BINARY), "");
    succeed(
        Command::new("cp")
            .args(["-L", "--parents"])
            .args(libraries.split_whitespace().filter(|word| word.starts_with('/')))
            .arg(root.path()),
        "",
    );
    root
}

/// The cluster has a network of its own, so a test runs itself again in there. `None` once that has passed.
async fn on_a_node() -> Option<Kube> {
    if let Some(state) = std::env::var_os("NODE_STATE") {
        return Some(Kube::around_this_process(Path::new(&state)).await);
    }
    let image = image_files();
    pass_again_inside(script("with-node.sh").arg(image.path()));
    None
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs root and Kubernetes, which .ci/run installs"]
async fn pods_keep_the_contract_of_launchers() {
    use crate::launchers::contract;

    let Some(kube) = on_a_node().await else { return };
    let working = pod_group(json!({}))["launcher"].take();
    let mut broken = working.clone();
    broken["pod_template"]["spec"]["containers"][0]["command"] = json!(["sh", "-c", contract::BREAKS]);
    contract::check(&mut kube.app(&contract::FLAGS).await, working, broken, || kube.list("pods").len()).await;
}

/// The node has no network for the chart's pods, so a server outside stands in for them, with their account.
#[tokio::test]
#[ignore = "needs root and Kubernetes, which .ci/run installs"]
async fn the_guide_leads_from_the_chart_to_a_result_and_leaves_nothing() {
    let Some(kube) = on_a_node().await else { return };
    let guide = manual::page("guides/kubernetes.md");
    let steps = Vec::from_iter(guide.split("\n## ").skip(1).map(|step| manual::blocks(step, "sh")));
    let [install, create, run, remove] = &steps[..] else { panic!("{steps:?}") };
    kube.feed(&["delete", "--filename", "-"], &kube.render(&["--show-only", "templates/access.yaml"]));
    let mut variables =
        vec![("IMAGE", "localhost/executor"), ("DATABASE_URL", "postgres://127.0.0.1:9/none")];
    kube.shell(install, &variables);
    kube.write_kubeconfig();

    let app = kube.app(&[]).await;
    variables.extend([("SLACKWATER_URL", &*app.url), ("SLACKWATER_TOKEN", ADMIN_TOKEN)]);
    kube.shell(create, &variables);
    app.patch("/groups/pods", json!({ "launcher": pod_group(json!({}))["launcher"] })).await.expect(200);
    assert_eq!(kube.shell(run, &variables), manual::blocks(&guide, "text"));
    kube.shell(remove, &variables);
    kube.is_emptied().await;
}

#[tokio::test]
#[ignore = "needs root, Kubernetes and Dask, which .ci/run installs"]
async fn the_workers_of_dask_run_as_pods_and_leave_nothing() {
    let Some(kube) = on_a_node().await else { return };
    let (app, environment) = (kube.app(&[]).await, repository().join("target/engines"));
    let python = || Command::new(environment.join("bin/python"));
    let base = succeed(python().args(["-c", "import sys; print(sys.base_prefix, end='')"]), "");
    // In place of an image that has Python and Dask.
    let environment = environment.display().to_string();
    let folders = BTreeSet::from([
        format!("{base}/bin"),
        format!("{base}/lib"),
        "/usr/lib".into(),
        environment.clone(),
    ]);
    let mut launcher = pod_group(json!({}))["launcher"].take();
    let (spec, folders) = (&mut launcher["pod_template"]["spec"], folders.iter().zip('a'..));
    spec["volumes"] =
        folders.clone().map(|(path, name)| json!({ "name": name, "hostPath": { "path": path } })).collect();
    let container = &mut spec["containers"][0];
    container["volumeMounts"] =
        folders.map(|(path, name)| json!({ "name": name, "mountPath": path, "readOnly": true })).collect();
    let path = json!({ "name": "PATH", "value": format!("{environment}/bin:/usr/local/bin:/bin") });
    container["env"].as_array_mut().unwrap().push(path);

    let mut program = python();
    program.arg(repository().join("tests/engines/dask_in_pods.py")).args([
        &app.url,
        ADMIN_TOKEN,
        &launcher.to_string(),
    ]);
    assert_eq!(succeed(program.env("PYTHONPATH", repository().join("python")), ""), "5760 rows\n");
    let reasons = app.list("/executors").await.into_iter().map(|mut executor| executor["gone_reason"].take());
    assert_eq!(Vec::from_iter(reasons), ["idle", "idle"]);
    kube.is_emptied().await;
}

#[tokio::test]
#[ignore = "needs root and Kubernetes, which .ci/run installs"]
async fn a_job_in_real_pods_survives_an_eviction_and_leaves_nothing() {
    let Some(kube) = on_a_node().await else { return };
    let app = kube.app(&[]).await;
    let mut group = pod_group(json!({ "max_parallelism": 3 }));
    let gate = Gate::new(&app, "gate");
    let (dir, spec) = (app.path("gate"), &mut group["launcher"]["pod_template"]["spec"]);
    spec["volumes"] = json!([{ "name": "gate", "hostPath": { "path": dir } }]);
    spec["containers"][0]["volumeMounts"] = json!([{ "name": "gate", "mountPath": dir }]);
    group["launcher"]["image"] = json!("localhost/missing:1");
    app.put("/groups/g", group).await.expect(201);

    let stages = json!([
        { "name": "make", "command": ["seq", "{index}000"], "count": 12 },
        { "name": "count", "command": gate.command("wc -l"), "inputs": [{ "stage": "make", "mode": "each" }] },
    ]);
    let job = app.submit(json!({ "stages": stages })).await;
    launch_error(&app, "the executor cannot get the image localhost/missing:1").await;
    app.patch("/groups/g", json!({ "launcher": { "image": "localhost/executor:1" } })).await.expect(200);
    until("three pods are in the second stage", async || {
        app.read(&job).await["stages"][1]["tasks"]["running"] == 3
    })
    .await;
    let holder = app
        .list("/executors?state=active")
        .await
        .into_iter()
        .max_by_key(|executor| executor["partitions"].as_u64())
        .unwrap();
    assert!(holder["running"] == 1 && holder["partitions"].as_u64() >= Some(1), "{holder}");
    assert_eq!(holder["host"], "127.0.0.1");

    let evicted = format!("/executors/{}", text(&holder["id"]));
    let eviction =
        json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": pod_of(&evicted) } });
    let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{}/eviction", pod_of(&evicted));
    kube.feed(&["create", "--raw", &path, "--filename", "-"], &eviction.to_string());
    let says = async || text(&app.read(&evicted).await["explanation"]).to_owned();
    until("it has handed off its data, and only waits for its task", async || {
        says().await.ends_with("it waits for 1 task to finish. It was evicted.")
    })
    .await;
    gate.open();

    assert_eq!(app.result(&job).await, String::from_iter((0..12).map(|index| format!("{}\n", index * 1000))));
    assert_eq!(app.outcomes(&job).await, json!(vec![["succeeded"]; 24]));
    assert_eq!(
        app.reaches(&evicted, "gone").await["explanation"],
        "Removed because it was drained; it was evicted."
    );
    app.delete(&format!("{job}/data")).await.expect(202);
    app.settles_at(0).await;
    kube.is_emptied().await;

    // What a real kubelet says of an exit.
    let own =
        json!([{ "imagePullPolicy": "Never", "command": ["sh", "-c", "echo no such model >&2; exit 3"] }]);
    let broken = json!({ "launcher": { "pod_template": { "spec": { "containers": own } } }, "dynamic_allocation": { "min_parallelism": 1 } });
    app.patch("/groups/g", broken).await.expect(200);
    launch_error(&app, "the executor exited with code 3: no such model").await;
}
