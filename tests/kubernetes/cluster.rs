//! A cluster that one of the scripts beside this file has started.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use tempfile::TempDir;

use crate::harness::*;

pub const NAMESPACE: &str = "batch";

pub struct Kube {
    admin: PathBuf,
    /// Of an API server that this has started, and so must stop.
    port: Option<u32>,
    dir: TempDir,
}

pub fn script(name: &str) -> Command {
    Command::new(repository().join("tests/kubernetes").join(name))
}

fn program(name: &str) -> Command {
    Command::new(Path::new(succeed(script("api-server.sh").arg("install"), "").trim()).join(name))
}

impl Kube {
    /// With a scheduler and controllers but no node, so pods never run.
    pub async fn without_node() -> Self {
        // Below the range from which the system hands out ports.
        static NUMBER: AtomicU32 = AtomicU32::new(0);
        let port = 10_000 + std::process::id() % 300 * 30 + NUMBER.fetch_add(3, Ordering::Relaxed);
        let dir = tempfile::tempdir().unwrap();
        let kube = Self { admin: dir.path().join("state/admin.kubeconfig"), port: Some(port), dir };
        kube.control("up");
        kube.prepare().await
    }

    /// The one that `with-node.sh` runs around this process.
    pub async fn around_this_process(node_state: &Path) -> Self {
        Self {
            admin: node_state.join("kube/admin.kubeconfig"),
            port: None,
            dir: tempfile::tempdir().unwrap(),
        }
        .prepare()
        .await
    }

    pub fn control(&self, verb: &str) {
        let mut command = script("api-server.sh");
        command
            .arg(verb)
            .env("KUBE_STATE", self.dir.path().join("state"))
            .env("KUBE_PORT", self.port.unwrap().to_string());
        succeed(command.envs([("KUBE_CONTROLLERS", "1"), ("KUBE_SCHEDULER", "1")]), "");
    }

    /// Makes the namespace, and a kubeconfig for the chart's service account in it.
    async fn prepare(self) -> Self {
        self.kubectl(&["create", "namespace", NAMESPACE]);
        self.feed(&["apply", "--filename", "-"], &self.render(&["--show-only", "templates/access.yaml"]));
        self.write_kubeconfig();
        until("the namespace has its default service account", async || {
            self.list("serviceaccounts").len() == 2
        })
        .await;
        self
    }

    pub fn write_kubeconfig(&self) {
        let mut config: Value =
            serde_json::from_str(&self.kubectl(&["config", "view", "--raw", "--output", "json"])).unwrap();
        config["users"][0]["user"] =
            json!({ "token": self.kubectl(&["create", "token", "slackwater"]).trim() });
        config["contexts"][0]["context"]["namespace"] = json!(NAMESPACE);
        std::fs::write(self.kubeconfig(), config.to_string()).unwrap();
    }

    /// Runs a script in the checkout, with `kubectl` and `helm` as the cluster's admin has them.
    pub fn shell(&self, script: &str, variables: &[(&str, &str)]) -> String {
        self.kubectl(&["config", "set-context", "--current", "--namespace", NAMESPACE]);
        let programs = [Path::new(BINARY), Path::new(program("helm").get_program())]
            .map(|program| program.parent().unwrap().display().to_string());
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", script]).current_dir(repository()).env_clear();
        shell.env("PATH", format!("{}:/usr/bin:/bin", programs.join(":"))).env("HOME", self.dir.path());
        succeed(shell.env("KUBECONFIG", &self.admin).envs(variables.iter().copied()), "")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port.unwrap())
    }

    /// Changes how the server is told to reach it.
    pub fn change_cluster(&self, patch: Value) {
        let mut config: Value = serde_json::from_slice(&std::fs::read(self.kubeconfig()).unwrap()).unwrap();
        json_patch::merge(&mut config["clusters"][0]["cluster"], &patch);
        std::fs::write(self.kubeconfig(), config.to_string()).unwrap();
    }

    /// The chart's manifests.
    pub fn render(&self, arguments: &[&str]) -> String {
        let mut helm = program("helm");
        helm.args([
            "template",
            "slackwater",
            "--kube-version",
            "1.34",
            "--namespace",
            NAMESPACE,
            "--kubeconfig",
        ])
        .arg(&self.admin);
        succeed(helm.arg(repository().join("deploy/chart")).args(arguments), "")
    }

    pub async fn app(&self, flags: &[&str]) -> TestApp {
        TestApp::start(&[&["--kubeconfig", self.kubeconfig().to_str().unwrap()], flags].concat()).await
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        self.feed(arguments, "")
    }

    #[track_caller]
    pub fn feed(&self, arguments: &[&str], input: &str) -> String {
        let mut kubectl = program("kubectl");
        kubectl.arg("--kubeconfig").arg(&self.admin).arg("--cache-dir").arg(self.dir.path().join("cache"));
        succeed(kubectl.args(["--namespace", NAMESPACE]).args(arguments), input)
    }

    pub fn list(&self, kinds: &str) -> Vec<Value> {
        let mut list: Value =
            serde_json::from_str(&self.kubectl(&["get", kinds, "--output", "json"])).unwrap();
        std::mem::take(list["items"].as_array_mut().unwrap())
    }

    pub async fn is_emptied(&self) {
        until("no pod or Secret is left", async || self.list("pods,secrets").is_empty()).await;
    }
}

impl Drop for Kube {
    fn drop(&mut self) {
        if self.port.is_some() {
            self.control("down");
        }
    }
}

/// The name of the pod of the executor at this path.
pub fn pod_of(executor: &str) -> String {
    executor.replace("/executors/", "slackwater-")
}

/// A group that scales quickly. Its pods are on the node's network, where the server's loopback address is.
pub fn pod_group(allocation: Value) -> Value {
    // This machine's disk may be fuller than a node's would be.
    let container = json!({ "imagePullPolicy": "Never", "env": [{ "name": "SLACKWATER_DISK_RESERVE", "value": "128MiB" }] });
    let template =
        json!({ "spec": { "hostNetwork": true, "dnsPolicy": "Default", "containers": [container] } });
    let mut group = local_group(allocation);
    group["launcher"] =
        json!({ "kind": "kubernetes", "image": "localhost/executor:1", "pod_template": template });
    group
}
