//! Holds commands until the test lets them go.

use std::{fs, path::PathBuf};

use super::{TestApp, Value, eventually, json};

pub struct Gate(PathBuf);

impl Gate {
    pub fn new(app: &TestApp, name: &str) -> Self {
        fs::create_dir_all(app.path(name).join("arrived")).unwrap();
        Self(app.path(name))
    }

    /// A script that notes its arrival, waits for the gate to open, and then runs `then`.
    pub fn script(&self, then: &str) -> String {
        let dir = self.0.display();
        format!("touch '{dir}/arrived/'$$; while [ ! -e '{dir}/open' ]; do sleep 0.05; done; {then}")
    }

    pub fn command(&self, then: &str) -> Value {
        json!(["sh", "-c", self.script(then)])
    }

    /// The process ids of all that have arrived.
    pub fn arrived(&self) -> Vec<u32> {
        let files = fs::read_dir(self.0.join("arrived")).unwrap();
        files.map(|file| file.unwrap().file_name().to_str().unwrap().parse().unwrap()).collect()
    }

    pub async fn arrivals(&self, count: usize) -> Vec<u32> {
        eventually(&format!("{count} have arrived"), async || {
            Some(self.arrived()).filter(|pids| pids.len() >= count)
        })
        .await
    }

    pub fn open(&self) {
        fs::write(self.0.join("open"), "").unwrap();
    }
}
