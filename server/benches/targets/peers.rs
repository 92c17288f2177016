//! Running the scripts in `benchmarks/peers`.

use std::{path::PathBuf, process::Stdio};

use anyhow::{Context, ensure};
use serde_json::Value;

/// What a script printed. It has no figures if no peers are installed.
pub struct Peer(Value);

impl Peer {
    pub async fn run(program: &str, arguments: &[&str], database_url: &str) -> anyhow::Result<Self> {
        let Some(dir) = std::env::var_os("SLACKWATER_PEERS").map(PathBuf::from) else {
            return Ok(Self(Value::Null));
        };
        let mut command = tokio::process::Command::new(if program.contains('/') {
            dir.join(program)
        } else {
            program.into()
        });
        let output = command
            .args(arguments)
            .current_dir(dir)
            .env("DATABASE_URL", database_url)
            .env_remove("LD_LIBRARY_PATH")
            .stdin(Stdio::null())
            .output()
            .await?;
        ensure!(output.status.success(), "{arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        let line = str::from_utf8(&output.stdout)?.lines().last().context("it printed nothing")?;
        eprintln!("{line}");
        Ok(Self(serde_json::from_str(line)?))
    }

    pub fn figure(&self, name: &str) -> Option<f64> {
        self.0[name].as_f64()
    }
}
