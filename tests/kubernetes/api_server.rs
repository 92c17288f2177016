//! No pod runs here, so the tests play the executors and, where need be, the kubelet.

use super::cluster::*;
use crate::harness::*;

/// With the group `g`. No executor expires meanwhile, so only the launcher can tell of one's end.
async fn start(allocation: Value) -> (Kube, TestApp) {
    let kube = Kube::without_node().await;
    let app = kube.app(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", pod_group(allocation)).await.expect(201);
    (kube, app)
}

/// Registers a booting executor with the token in its pod's Secret.
async fn boot(kube: &Kube, app: &Api) -> Scripted {
    let token = eventually("a booting executor has its Secret", async || {
        let name = format!("slackwater-{}", text(&app.list("/executors?state=booting").await.pop()?["id"]));
        let token = kube.kubectl(&[
            "get",
            "secret",
            &name,
            "--ignore-not-found",
            "--template",
            "{{base64decode .data.token}}",
        ]);
        Some(token).filter(|token| !token.is_empty())
    });
    Scripted::register_as(&app.with_token(&token.await), json!({ "group": "g", "slots": 1 })).await
}

fn set_status(kube: &Kube, executor: &str, phase: &str, state: Value) {
    let container = json!({ "name": "executor", "image": "localhost/executor:1", "imageID": "", "ready": false, "restartCount": 0, "state": state });
    patch_status(kube, executor, json!({ "phase": phase, "containerStatuses": [container] }));
}

fn patch_status(kube: &Kube, executor: &str, status: Value) {
    let (pod, patch) = (pod_of(executor), json!({ "status": status }).to_string());
    kube.kubectl(&["patch", "pod", &pod, "--subresource=status", "--type=merge", "--patch", &patch]);
}

#[tokio::test]
#[ignore = "needs Kubernetes, which .ci/run installs"]
async fn a_quota_refusal_shows_on_the_group_backs_off_and_heals() {
    let (kube, app) = start(json!({})).await;
    kube.kubectl(&["create", "quota", "small", "--hard", "pods=0"]);
    until("the quota is in force", async || kube.list("quota")[0]["status"]["used"].is_object()).await;
    app.submit_stage(json!({ "command": ["true"] })).await;
    let error = launch_error(&app, "quota").await;
    assert!(
        error.starts_with("the quota of namespace batch is used up: small, requested: pods=1"),
        "{error}"
    );
    let waits = async || each(app.list("/events?kind=launch_failed").await, "message").to_string();
    until("the pause has doubled", async || waits().await.contains("the next waits 2s")).await;

    kube.kubectl(&["delete", "quota", "small"]);
    assert_eq!(boot(&kube, &app).await.take().await.len(), 1);
    assert_eq!(app.read("/groups/g/status").await["launch_error"], Value::Null);

    let misspelt = json!({ "launcher": { "pod_template": { "spec": { "nodeSelecter": {} } } }, "dynamic_allocation": { "min_parallelism": 2 } });
    app.patch("/groups/g", misspelt).await.expect(200);
    launch_error(&app, "unknown field \"spec.nodeSelecter\"").await;
    app.patch("/groups/g", json!({ "launcher": { "namespace": "default", "pod_template": { "spec": { "nodeSelecter": null } } } })).await.expect(200);
    launch_error(&app, "Kubernetes refuses to create the pod in namespace default: pods is forbidden").await;
}

#[tokio::test]
#[ignore = "needs Kubernetes, which .ci/run installs"]
async fn a_pod_that_never_starts_says_why_and_is_removed_at_its_boot_timeout() {
    let (kube, app) = start(json!({ "boot_timeout": "10min" })).await;
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    assert_eq!(
        launch_error(&app, "node").await,
        "the executor fits no node: no nodes available to schedule pods"
    );
    let executor = format!("/executors/{}", text(&app.list("/executors").await[0]["id"]));
    assert!(
        text(&app.read(&executor).await["explanation"])
            .ends_with("It fits no node: no nodes available to schedule pods.")
    );

    app.post(&format!("{job}/cancel"), json!({})).await.expect(200);
    app.pass("11min").await;
    let gone = app.reaches(&executor, "gone").await;
    assert_eq!(gone["gone_reason"], "boot_timeout");
    assert!(text(&gone["explanation"]).contains("did not register within 10min; it fits no node"));
    kube.is_emptied().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes, which .ci/run installs"]
async fn a_node_that_stops_answering_shows_on_its_executor_until_it_is_back() {
    let (kube, app) = start(json!({ "min_parallelism": 1, "max_parallelism": 1 })).await;
    let executor = boot(&kube, &app).await;
    for (ready, is_shown) in [("False", true), ("True", false)] {
        let conditions =
            json!([{ "type": "Ready", "status": ready }, { "type": "ContainersReady", "status": "True" }]);
        patch_status(&kube, &executor.path, json!({ "phase": "Running", "conditions": conditions }));
        until("the explanation follows the node", async || {
            text(&app.read(&executor.path).await["explanation"]).contains("has stopped answering") == is_shown
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes, which .ci/run installs"]
async fn how_a_pod_ended_stays_on_its_executor_and_its_attempts() {
    let (kube, app) =
        start(json!({ "max_parallelism": 1, "spare_executors": 1, "executor_idle_timeout": "1h" })).await;
    let job = app.submit_stage(json!({ "command": ["true"], "output": false })).await;
    for (number, reason) in
        ["had its pod deleted", "ran out of memory (OOMKilled)", "exited with code 3: no such model"]
            .into_iter()
            .enumerate()
    {
        let mut executor = boot(&kube, &app).await;
        assert_eq!(executor.take().await.len(), 1);
        match number {
            0 => drop(kube.kubectl(&["delete", "pod", &pod_of(&executor.path)])),
            1 => set_status(
                &kube,
                &executor.path,
                "Failed",
                json!({ "terminated": { "exitCode": 137, "reason": "OOMKilled" } }),
            ),
            // As with a sidecar, the pod runs on.
            _ => set_status(
                &kube,
                &executor.path,
                "Running",
                json!({ "terminated": { "exitCode": 3, "message": "starting\nno such model\n" } }),
            ),
        }
        let gone = app.reaches(&executor.path, "gone").await;
        assert_eq!(
            [text(&gone["gone_reason"]), text(&gone["explanation"])],
            ["exited", &format!("Removed because it {reason}.")]
        );
        assert!(text(&app.attempts(&job).await[number]["error"]).ends_with(reason));
    }

    let mut executor = boot(&kube, &app).await;
    let mark = || {
        kube.list("pods")[0]["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"]
            .take()
    };
    let task = executor.take().await.remove(0);
    app.pass("1min").await;
    assert_eq!(mark(), "false");
    executor.sync(json!({ "finished": [Scripted::success(&task)] })).await;
    app.pass("1min").await;
    until("an unused pod may be evicted", async || mark() == "true").await;
    executor.sync(json!({ "stored": [{ "dataset": "d", "total": 1, "index": 0, "bytes": 1 }] })).await;
    until("one with data may not", async || mark() == "false").await;
    app.delete("/groups/g?force=true").await.expect(204);
    kube.is_emptied().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes, which .ci/run installs"]
async fn a_pod_that_is_killed_for_memory_costs_its_task_an_attempt() {
    let (kube, app) = start(json!({ "max_parallelism": 1 })).await;
    let job = app.submit_stage(json!({ "command": ["true"], "max_attempts": 2 })).await;
    let evicted = |resource: &str| {
        let message =
            format!("The node was low on resource: {resource}. Threshold quantity: 100Mi, available: 90Mi. ");
        json!({ "phase": "Failed", "reason": "Evicted", "message": message })
    };
    for status in [Some(evicted("ephemeral-storage")), None, Some(evicted("memory"))] {
        let mut executor = boot(&kube, &app).await;
        assert_eq!(executor.take().await.len(), 1);
        let killed = json!({ "terminated": { "exitCode": 137, "reason": "OOMKilled" } });
        match status {
            Some(status) => patch_status(&kube, &executor.path, status),
            None => set_status(&kube, &executor.path, "Failed", killed),
        }
        app.reaches(&executor.path, "gone").await;
    }
    assert_eq!(app.read(&job).await["state"], "failed");
    assert!(text(&app.attempts(&job).await[2]["error"]).contains("low on resource: memory"));
}

#[tokio::test]
#[ignore = "needs Kubernetes, which .ci/run installs"]
async fn an_orphan_pod_of_ours_is_removed_and_nobody_elses_is_touched() {
    let (kube, mut app) = start(json!({ "min_parallelism": 1 })).await;
    let own = pod_of(&boot(&kube, &app).await.path);
    let installation = kube.list("pods")[0]["metadata"]["labels"]["slackwater/installation"].take();
    let [orphan, other, unlabelled] =
        [1, 2, 3].map(|number| format!("slackwater-01900000-0000-7000-8000-00000000000{number}"));
    for (name, label) in [
        (&orphan, format!("slackwater/installation={}", text(&installation))),
        (&other, "slackwater/installation=another".to_owned()),
        (&unlabelled, "a=b".to_owned()),
    ] {
        kube.kubectl(&["run", name, "--image", "none", "--labels", &label]);
    }
    // Even a row that names a pod gives no right to one without the label.
    let row = "CREATE TEMP TABLE copy AS TABLE executors;
               UPDATE copy SET id = '01900000-0000-7000-8000-000000000003', state = 'stopping', gone_reason = 'stopped';
               INSERT INTO executors TABLE copy";
    app.database.execute(row).await;
    app.restart().await;
    app.reaches("/executors/01900000-0000-7000-8000-000000000003", "gone").await;
    let names =
        || Vec::from_iter(kube.list("pods").iter().map(|pod| text(&pod["metadata"]["name"]).to_owned()));
    until("the orphan is removed", async || !names().contains(&orphan)).await;
    assert_eq!(names(), [other, unlabelled, own]);
}

#[tokio::test]
#[ignore = "needs Kubernetes, which .ci/run installs"]
async fn a_restart_of_the_api_server_costs_no_task_and_what_waited_for_it_is_done() {
    let (kube, app) = start(json!({ "min_parallelism": 2 })).await;
    let (mut busy, idle) = (boot(&kube, &app).await, boot(&kube, &app).await);
    let job = app.submit_stage(json!({ "command": ["true"], "output": false })).await;
    let task = busy.take().await.remove(0);

    kube.control("stop-api");
    app.post(&format!("{}/drain", idle.path), json!({})).await.expect(202);
    launch_error(&app, "Kubernetes cannot be reached").await;
    let says = async || text(&app.read(&idle.path).await["explanation"]).to_owned();
    until("the stop has failed", async || says().await.contains("Stopping it failed and is retried")).await;
    busy.sync(json!({ "finished": [Scripted::success(&task)] })).await;
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"]]));

    kube.control("start-api");
    app.reaches(&idle.path, "gone").await;
    app.pass("3min").await;
    boot(&kube, &app).await;
    kube.kubectl(&["delete", "pod", &pod_of(&busy.path)]);
    assert_eq!(app.reaches(&busy.path, "gone").await["gone_reason"], "exited");
}

#[tokio::test]
#[ignore = "needs Kubernetes, which .ci/run installs"]
async fn a_new_image_replaces_executors_a_few_at_a_time_and_any_replica_does_the_rest() {
    let (kube, mut app) = start(json!({ "min_parallelism": 4 })).await;
    let mut old = Vec::new();
    for _ in 0..4 {
        old.push(boot(&kube, &app).await);
    }
    let job = app.submit_stage(json!({ "command": ["true"], "count": 4, "output": false })).await;
    let mut tasks = Vec::new();
    for executor in &mut old {
        tasks.push(executor.take().await.remove(0));
    }
    let (_server, other) = app.replica().await;
    app.patch("/groups/g", json!({ "launcher": { "image": "localhost/executor:2" } })).await.expect(200);
    app.server.kill();

    for _ in 0..4 {
        boot(&kube, &other).await;
        let draining = other.list("/executors?state=draining").await;
        assert_eq!(draining.len(), 1);
        let position =
            old.iter().position(|executor| executor.path.ends_with(text(&draining[0]["id"]))).unwrap();
        let executor = &mut old[position];
        executor.api.url.clone_from(&other.url);
        executor.sync(json!({ "finished": [Scripted::success(&tasks[position])] })).await;
        assert_eq!(other.reaches(&executor.path, "gone").await["gone_reason"], "replaced");
    }
    assert_eq!(other.outcomes(&job).await, json!(vec![["succeeded"]; 4]));
    let images: Vec<_> =
        kube.list("pods").iter_mut().map(|pod| pod["spec"]["containers"][0]["image"].take()).collect();
    assert_eq!(images, ["localhost/executor:2"; 4]);
}

#[tokio::test]
async fn a_launcher_that_cannot_work_is_refused_or_says_why() {
    let app = TestApp::start(&[]).await;
    let template = json!({ "kind": "Pod", "metadata": { "name": "mine" }, "spec": { "restartPolicy": "Always", "containers": [{ "env": {} }] } });
    let launcher =
        json!({ "kind": "kubernetes", "namespace": "Batch", "image": "", "pod_template": template });
    let faults = app.put("/groups/g", json!({ "launcher": launcher })).await.invalid_fields();
    let fields = [
        "namespace",
        "image",
        "pod_template.kind",
        "pod_template.spec.containers[0].env",
        "pod_template.metadata.name",
        "pod_template.spec.restartPolicy",
    ];
    assert_eq!(faults, json!(fields.map(|field| format!("launcher.{field}"))));

    app.put("/groups/g", pod_group(json!({ "min_parallelism": 1 }))).await.expect(201);
    launch_error(&app, "the server has no access to Kubernetes").await;
    let viewer = app.post("/tokens", json!({ "name": "v", "role": "viewer" })).await.expect(201);
    let seen = app.with_token(text(&viewer["token"])).read("/groups/g").await;
    assert_eq!(
        seen["effective"]["launcher"],
        json!({ "kind": "kubernetes", "image": "localhost/executor:1" })
    );
}

#[tokio::test]
#[ignore = "needs Kubernetes, which .ci/run installs"]
async fn the_dashboard_creates_explains_edits_and_deletes_a_group_of_pods() {
    let kube = Kube::without_node().await;
    let app = kube.app(&["--heartbeat-timeout", "1h"]).await;
    let mut browser = Browser::of_admin(&app).await;
    let entries = [
        ("name", "g"),
        ("launcher.kind", "kubernetes"),
        ("launcher.image", "localhost/executor:1"),
        ("launcher.namespace", "batch"),
        (
            "launcher.pod_template",
            r#"{"metadata": {"labels": {"team": "a"}}, "spec": {"hostNetwork": true}}"#,
        ),
    ];
    browser.fill_in("/new/group", &entries).await.expect(303);
    let job =
        browser.fill_in("/new/job", &[("stages[0].command", "true")]).await.header("location").to_owned();

    launch_error(&app, "node").await;
    assert_eq!(kube.list("pods")[0]["metadata"]["labels"]["team"], "a");
    assert!(browser.page("/groups/g").await.one(".launches_fail").contains("fits no node"));
    assert!(
        browser
            .page(&job)
            .await
            .one("#waiting")
            .contains("The last launch failed: the executor fits no node")
    );

    let mut executor = boot(&kube, &app).await;
    executor.take().await;
    let stop = browser.page(&format!("{}/stop", executor.path)).await;
    assert!(stop.one("#consequences").contains("interrupts 1 task"));
    browser.fill_in("/groups/g/edit", &[("launcher.image", "localhost/executor:2")]).await.expect(303);
    let page = browser.page("/groups/g").await;
    assert!(
        page.one("#events ol").contains("launcher.image from localhost/executor:1 to localhost/executor:2")
    );
    assert_eq!(browser.page(&executor.path).await.texts("#heading .actions a"), ["Stop"]);

    browser.fill_in("/groups/g/delete", &[("force", "true")]).await.expect(303);
    until("no pod is left", async || kube.list("pods").is_empty()).await;
}
