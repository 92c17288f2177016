//! Tasks of different sizes, and data that flows between their stages.

mod flow;
mod parts;
mod pools;
mod resources;

use crate::harness::*;

fn sh(name: &str, script: &str, more: Value) -> Value {
    let mut stage = json!({ "name": name, "command": ["sh", "-c", script] });
    json_patch::merge(&mut stage, &more);
    stage
}

fn reading(stage: &str, mode: &str) -> Value {
    json!({ "inputs": [{ "stage": stage, "mode": mode }] })
}

async fn waits_for(app: &TestApp, job: &str, stage: usize, reason: &str) -> String {
    let detail = async || {
        let waiting = app.read(job).await["stages"][stage]["waiting"].take();
        (waiting["reason"] == reason).then(|| text(&waiting["detail"]).to_owned())
    };
    eventually(&format!("stage {stage} waits for {reason}"), detail).await
}
