//! Measuring what a task's processes use, and ending them if that is more memory than it asked for.
//!
//! It reads `/proc`, which needs no privilege. Where there is none, nothing is limited.

use std::{fs, time::Duration};

use nix::{sys::signal::Signal, unistd::Pid};
use serde::{Deserialize, Serialize};
use slackwater_model::Resources;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use crate::{
    failure::Failure,
    family::{Census, Member},
    memory::kilobytes,
};

const EVERY_WITH_LIMIT: Duration = Duration::from_millis(100);
const EVERY: Duration = Duration::from_secs(1);
/// A pause is this many times as long as the reading before it, which for a large process takes a while.
const PAUSE_FACTOR: u32 = 20;
/// Between `vfork` and `exec`, a child shows all of its parent's memory as its own.
const CONFIRM_AFTER: Duration = Duration::from_millis(20);
/// Beside a shorter task of a worker, asking the kernel for its peak would be a cost.
const PEAK_WORTH_ASKING_AFTER: Duration = Duration::from_millis(10);
/// Of a worker's processes, so many are read after each task.
const WORKER_PROCESSES: usize = 8;

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Usage {
    pub peak_memory_bytes: Option<u64>,
    pub cpu_ms: Option<u64>,
}

impl Usage {
    /// Each way of measuring misses something, and none counts too much.
    pub fn raise_to(&mut self, other: Self) {
        self.peak_memory_bytes = self.peak_memory_bytes.max(other.peak_memory_bytes);
        self.cpu_ms = self.cpu_ms.max(other.cpu_ms);
    }

    /// Keeps itself up to date with the family of `minder`. It only ends by killing that for being over its limit.
    pub async fn watch(&mut self, census: &Census, minder: Pid, need: Option<&Resources>) -> Failure {
        let limit = need.map(Resources::memory).filter(|limit| *limit > 0);
        let every = if limit.is_some() { EVERY_WITH_LIMIT } else { EVERY };
        let (mut pause, mut was_over) = (every, false);
        while cfg!(target_os = "linux") {
            sleep(pause).await;
            let (family, began_at) = (census.recent_family_of(minder, pause / 2).await, Instant::now());
            let mut bytes = family.iter().map(|member| member.resident_bytes).sum();
            if Some(bytes) > self.peak_memory_bytes || limit.is_some_and(|limit| bytes > limit) {
                let members = family.clone();
                bytes = spawn_blocking(move || members.iter().map(own_memory).sum()).await.unwrap_or(0);
            }
            let cpu_ms = Some(family.iter().map(|member| member.cpu_ms).sum());
            let exceeded = limit.filter(|limit| bytes > *limit);
            self.raise_to(Self {
                peak_memory_bytes: Some(bytes).filter(|_| exceeded.is_none() || was_over),
                cpu_ms,
            });
            if let Some(limit) = exceeded.filter(|_| was_over) {
                family.iter().for_each(|member| member.signal(Signal::SIGKILL));
                let [used, limit] = [bytes, limit].map(bytesize::ByteSize);
                return Failure::Command(format!(
                    "killed for using {used} of memory, where its stage allows {limit}"
                ));
            }
            was_over = exceeded.is_some();
            pause = if was_over { CONFIRM_AFTER } else { every.max(began_at.elapsed() * PAUSE_FACTOR) };
        }
        std::future::pending().await
    }
}

/// Without files that it has mapped, and with only its share of what it has in common with others.
fn own_memory(member: &Member) -> u64 {
    match fs::read_to_string(format!("/proc/{}/smaps_rollup", member.pid)) {
        Ok(text) => kilobytes(&text, "Pss_Anon:")
            .zip(kilobytes(&text, "Pss_Shmem:"))
            .map(|(own, shared)| own + shared),
        Err(_) => None,
    }
    .or_else(|| Some(Member::read(member.pid)?.resident_bytes))
    .unwrap_or(0)
}

/// What a warm worker has used so far, which does not exit after a task to say so.
#[derive(Default)]
pub(crate) struct Meter {
    processes: Vec<Pid>,
    cpu_ms: u64,
}

impl Meter {
    /// At the end of a task that `ran` for so long. Its processor time is all since the worker's start.
    pub async fn read(&mut self, census: &Census, minder: Pid, ran: Duration) -> Usage {
        if !cfg!(target_os = "linux") {
            return Usage::default();
        }
        if self.processes.is_empty() || ran >= EVERY {
            let family = census.family_of(minder).await;
            self.processes = family.iter().take(WORKER_PROCESSES).map(|member| member.pid).collect();
        }
        let members = Vec::from_iter(self.processes.iter().filter_map(|pid| Member::read(*pid)));
        let peak =
            |member: &Member| (ran >= PEAK_WORTH_ASKING_AFTER).then(|| take_peak(member.pid)).flatten();
        let peak_memory_bytes =
            members.iter().map(|member| peak(member).unwrap_or(member.resident_bytes)).max();
        Usage { peak_memory_bytes, cpu_ms: Some(members.iter().map(|member| member.cpu_ms).sum()) }
    }

    pub fn since_last_task(&mut self, usage: Usage) -> Usage {
        let before = self.cpu_ms;
        self.cpu_ms = before.max(usage.cpu_ms.unwrap_or(0));
        Usage { cpu_ms: usage.cpu_ms.map(|_| self.cpu_ms - before), ..usage }
    }
}

/// The kernel's own mark, which then starts again.
fn take_peak(pid: Pid) -> Option<u64> {
    let peak = kilobytes(&fs::read_to_string(format!("/proc/{pid}/status")).ok()?, "VmHWM:");
    fs::write(format!("/proc/{pid}/clear_refs"), "5").ok().and(peak)
}
