//! A real Slurm, which `with-slurm.sh` starts around each of these tests.

mod mishaps;
mod newcomer;
mod queue;

use std::{fs, path::PathBuf, process::Command};

use super::{contract, group_of, write_program};
use crate::harness::*;

/// Short waits for a silent controller and before SIGKILL, and a partition whose jobs pre-empt the others.
const SETTINGS: &str = "MessageTimeout=3
KillWait=15
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=DEFAULT GraceTime=120
PartitionName=urgent Nodes=node PriorityTier=2 State=UP";

/// A server in the cluster. Its `sbatch` and `squeue` note each call, and run a hook first.
struct Slurm {
    app: TestApp,
    bin: tempfile::TempDir,
}

/// False once the test has passed in there.
fn is_inside() -> bool {
    let is_inside = std::env::var_os("SLURM_STATE").is_some();
    if !is_inside {
        pass_again_inside(
            Command::new(repository().join("tests/launchers/with-slurm.sh")).env("SLURM_SETTINGS", SETTINGS),
        );
    }
    is_inside
}

fn run(line: &str) -> String {
    succeed(Command::new("sh").args(["-c", line]).current_dir("/"), "").trim().to_owned()
}

/// The ids of the executors' jobs that are in one of these states.
fn jobs(states: &str) -> Vec<String> {
    let all = run(&format!("squeue --noheader --states={states} --sort=i --format='%i %j'"));
    all.lines().filter_map(|line| Some(line.split_once(" slackwater-")?.0.to_owned())).collect()
}

fn all_jobs() -> Vec<String> {
    jobs("PENDING,RUNNING,COMPLETING")
}

/// Takes so many of the node's eight cores, with the job whose id it returns.
fn occupy(cores: u32, partition: &str) -> String {
    run(&format!(
        "sbatch --parsable --output=/dev/null --partition={partition} --cpus-per-task={cores} --wrap='sleep 600'"
    ))
}

fn launcher(more: Value) -> Value {
    let mut launcher = json!({ "kind": "slurm", "time": "1h" });
    json_patch::merge(&mut launcher, &more);
    launcher
}

impl Slurm {
    async fn start() -> Option<Self> {
        if !is_inside() {
            return None;
        }
        let bin = tempfile::tempdir().unwrap();
        for name in ["sbatch", "squeue"] {
            let script = format!(
                r#"echo "$*" >> "$0.calls"; [ ! -e "$0.hook" ] || . "$0.hook"; exec /usr/bin/{name} "$@""#
            );
            write_program(&bin.path().join(name), &script);
        }
        let path = format!("{}:{}", bin.path().display(), std::env::var("PATH").unwrap());
        Some(Self { app: TestApp::start_with(&contract::FLAGS, vec![("PATH", path)]).await, bin })
    }

    fn file(&self, program: &str, kind: &str) -> PathBuf {
        self.bin.path().join(format!("{program}.{kind}"))
    }

    fn hook(&self, program: &str, script: &str) {
        let draft = self.file(program, "draft");
        fs::write(&draft, script).and_then(|()| fs::rename(draft, self.file(program, "hook"))).unwrap();
    }

    fn calls(&self, program: &str) -> usize {
        fs::read_to_string(self.file(program, "calls")).unwrap_or_default().lines().count()
    }

    async fn set_group(&self, more: Value, allocation: Value) {
        let mut spec = group_of(launcher(more), allocation);
        spec["data"] = json!({ "store": "local" });
        assert!(matches!(self.app.put("/groups/g", spec).await.status, 200 | 201));
    }

    async fn is_emptied(&self) {
        self.app.settles_at(0).await;
        until("no job or folder is left", async || {
            all_jobs().is_empty() && super::count_in(&self.app.path("data/slurm")) == 0
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs root and Slurm, which .ci/run installs"]
async fn slurm_keeps_the_contract() {
    let Some(Slurm { app, .. }) = &mut Slurm::start().await else { return };
    contract::check(app, launcher(json!({})), launcher(json!({ "setup": contract::BREAKS })), || {
        all_jobs().len()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs root and Slurm, which .ci/run installs"]
async fn an_allocation_has_what_its_pool_says_and_values_stay_text() {
    let Some(slurm @ Slurm { app, .. }) = &Slurm::start().await else { return };
    let odd = "it's \"$(touch /odd)\" `id` %j";
    let program = app.path(odd.replace('/', "").as_str());
    write_program(&program, &format!("export WORD=\"$1\"; exec '{BINARY}' executor start"));
    let setup =
        "\u{feff}export FIRST='a b' http_proxy=http://127.0.0.1:9\r\nenv\r\nexport SECOND=\"$FIRST c\"\r\n";
    let more = json!({ "setup": setup, "options": [format!("--comment={odd}")], "command": [program, odd], "partition": "batch", "account": "ours" });
    slurm.set_group(more, json!({ "executor_parallelism": 2 })).await;
    app.patch("/groups/g", json!({ "resources": { "memory": "1GiB", "gpu": 1 } })).await.expect(200);

    let gate = Gate::new(app, "gate");
    let command = gate.command(r#"echo "$SECOND|$WORD|$CUDA_VISIBLE_DEVICES""#);
    let job = app.submit_stage(json!({ "command": command, "count": 2, "resources": { "gpu": 1 } })).await;
    gate.arrivals(2).await;
    let id = all_jobs().remove(0);
    let shown = run(&format!(
        "scontrol show job {id}; scontrol write batch_script {id} -; cat '{}'/*/*",
        app.path("data/slurm").display()
    ));
    for part in [
        "NumCPUs=2",
        "MinMemoryNode=1G",
        "gres:gpu:1",
        "TimeLimit=01:00:00",
        "Account=ours",
        "Requeue=0",
        &format!("Comment={odd}"),
        "FIRST=a b",
    ] {
        assert!(shown.contains(part), "{part} in {shown}");
    }
    assert!(!shown.contains("swl_"), "{shown}");
    gate.open();
    let result = app.result(&job).await;
    let mut lines = Vec::from_iter(result.lines());
    lines.sort();
    assert_eq!(lines, [format!("a b c|{odd}|0"), format!("a b c|{odd}|1")]);
    slurm.is_emptied().await;
}

/// `SLURM_MINUTES=2,5` gives the length of an allocation and of the work.
#[tokio::test]
#[ignore = "needs root and Slurm, which .ci/run installs"]
async fn work_that_outlasts_its_allocations_loses_no_attempt_and_no_data() {
    let Some(slurm @ Slurm { app, .. }) = &Slurm::start().await else { return };
    let minutes = std::env::var("SLURM_MINUTES").unwrap_or("1,1".to_owned());
    let [allocation, work] = [0, 1].map(|at| minutes.split(',').nth(at).unwrap().parse::<u32>().unwrap());
    slurm
        .set_group(json!({ "time": format!("{allocation}min") }), json!({ "executor_parallelism": 2 }))
        .await;
    // So that the data has to go from one allocation to the next.
    app.patch("/groups/g", json!({ "data": null })).await.expect(200);
    let count = 4 * 12 * work;
    let stages = json!([
        { "name": "a", "command": ["sh", "-c", "sleep 5; echo {index}"], "count": count },
        { "name": "b", "command": ["cat"], "inputs": [{ "stage": "a", "mode": "all" }] },
    ]);
    let job = app.submit(json!({ "stages": stages })).await;
    for _ in 0..work {
        app.read(&format!("{job}?wait=1min")).await;
    }
    assert_eq!(app.result(&job).await, String::from_iter((0..count).map(|index| format!("{index}\n"))));
    assert_eq!(app.outcomes(&job).await, json!(vec![["succeeded"]; count as usize + 1]));
    app.delete(&format!("{job}/data")).await.expect(202);
    slurm.is_emptied().await;
    let reasons =
        Vec::from_iter(app.list("/executors").await.iter().map(|it| text(&it["gone_reason"]).to_owned()));
    println!("{count} tasks on executors that went because: {reasons:?}");
    assert!(
        reasons.iter().all(|it| it == "drained" || it == "idle")
            && reasons.iter().filter(|it| *it == "drained").count() >= 2
    );
}
