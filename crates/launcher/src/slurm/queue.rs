//! What `squeue` says, and what that means for an executor.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

use slackwater_model::{Duration, ExecutorId};

use crate::{Error, News};

/// With the jobs that have ended lately, so that nothing needs `sacct`. A field with no width is not cut short.
pub(super) const ARGUMENTS: [&str; 4] = [
    "--noheader",
    "--all",
    "--states=all",
    "--Format=Name:|,JobID:|,Partition:|,State:|,TimeLeft:|,PreemptTime:|,RestartCnt:|,exit_code:|,Reason:",
];
/// Any other state is taken for one from which a job may yet run.
const ENDS: [(&str, &str); 10] = [
    ("COMPLETED", "exited"),
    ("FAILED", "failed"),
    ("CANCELLED", "was cancelled"),
    ("TIMEOUT", "reached its time limit"),
    ("PREEMPTED", "was pre-empted"),
    ("NODE_FAIL", "lost its node"),
    ("BOOT_FAIL", "had a node that did not boot"),
    ("DEADLINE", "missed its deadline"),
    ("OUT_OF_MEMORY", "ran out of memory"),
    ("REVOKED", "went to another cluster"),
];
/// Slurm queues a job that no node or limit allows, and keeps it for ever.
const HOPELESS: [&str; 4] = ["PartitionConfig", "PartitionTimeLimit", "BadConstraints", "PerJob"];

#[derive(Debug)]
pub(super) struct Job<'a> {
    pub executor: ExecutorId,
    id: &'a str,
    /// Then its reason may be of only one of them.
    has_several_partitions: bool,
    state: &'a str,
    time_left: &'a str,
    is_preempted: bool,
    was_requeued: bool,
    exit: Option<ExitStatus>,
    reason: &'a str,
}

/// The jobs whose name is `prefix` and an executor's id.
pub(super) fn read<'a>(printed: &'a str, prefix: &str) -> Result<Vec<Job<'a>>, Error> {
    let job = |line: &'a str| {
        let mut fields = line.trim_start().strip_prefix(prefix)?.splitn(9, '|').map(str::trim);
        let executor = fields.next()?.parse().ok()?;
        let Ok([id, partition, state, time_left, preempted_at, restarts, exit, reason]) =
            <[&str; 8]>::try_from(Vec::from_iter(fields))
        else {
            return Some(Err(Error(format!("cannot read this line of squeue: {line}"))));
        };
        let is_preempted = preempted_at.starts_with(|first: char| first.is_ascii_digit());
        let was_requeued = restarts.parse::<u32>().is_ok_and(|restarts| restarts > 0);
        Some(Ok(Job {
            executor,
            id,
            has_several_partitions: partition.contains(','),
            state,
            time_left,
            is_preempted,
            was_requeued,
            exit: exit_status(exit),
            reason,
        }))
    };
    printed.lines().filter_map(job).collect()
}

/// Older versions print what `wait` gave, and newer ones `CODE:SIGNAL`.
fn exit_status(text: &str) -> Option<ExitStatus> {
    let raw = match text.split_once(':') {
        Some((code, signal)) => {
            i32::from(code.parse::<u8>().ok()?) << 8 | i32::from(signal.parse::<u8>().ok()?)
        }
        None => text.parse().ok()?,
    };
    Some(ExitStatus::from_raw(raw))
}

/// `[DAYS-][HOURS:]MINUTES:SECONDS`
fn duration(text: &str) -> Option<Duration> {
    let parts = text.rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
    parts
        .map(|(part, seconds)| Some(u64::from(part.parse::<u32>().ok()?) * seconds))
        .sum::<Option<u64>>()
        .map(Duration::from_secs)
}

pub(super) fn waiting(id: &str, reason: &str) -> String {
    match reason {
        "" | "None" => format!("waits in Slurm's queue as job {id}"),
        reason => format!("waits in Slurm's queue as job {id} ({reason})"),
    }
}

impl Job<'_> {
    fn end(&self) -> Option<&'static str> {
        ENDS.iter().find(|(state, _)| *state == self.state).map(|(_, how)| *how)
    }

    /// Whether there is nothing left to cancel.
    pub fn is_over(&self) -> bool {
        self.end().is_some() || self.state == "COMPLETING"
    }

    pub fn news(&self, last_words: impl Fn() -> String) -> News {
        let Self { id, state, reason, .. } = *self;
        let in_slurm = |how: &str| format!("{how}, as Slurm job {id}");
        match (state, self.end()) {
            ("COMPLETED" | "FAILED", Some(how)) => {
                let how = self.exit.map_or(how.to_owned(), |status| crate::local::describe(status, None));
                News::Ended(in_slurm(&how) + &last_words())
            }
            ("OUT_OF_MEMORY", Some(how)) => News::OutOfMemory(in_slurm(how)),
            (_, Some(how)) => News::Ended(in_slurm(how)),
            // Its processes have had their signal, and are using what time they have to drain.
            ("COMPLETING", _) => News::Running,
            _ if self.was_requeued => News::Ended(in_slurm("was requeued")),
            ("RUNNING", _) if self.is_preempted => {
                News::Leaving(in_slurm("is being pre-empted"), duration(self.time_left).unwrap_or_default())
            }
            ("RUNNING", _) => News::Running,
            ("SUSPENDED" | "STOPPED", _) => News::OutOfTouch,
            ("PENDING", _)
                if !self.has_several_partitions && HOPELESS.iter().any(|words| reason.contains(words)) =>
            {
                News::Ended(format!(
                    "can never start: Slurm says {reason} of job {id}, so ask for less time, cores or memory, or for another partition"
                ))
            }
            ("PENDING", _) => News::Pending(waiting(id, reason)),
            _ => News::Pending(waiting(id, state)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "ours-019b5673-2f40-7000-8000-000000000001";

    fn news(rest: &str) -> News {
        news_in("batch", rest)
    }

    fn news_in(partitions: &str, rest: &str) -> News {
        let printed = format!(
            "theirs|1|RUNNING|1:00|N/A|0|0|None\na|b\nours-not-an-id|\n{NAME}|7|{partitions}|{rest}\n"
        );
        let [job] = <[Job; 1]>::try_from(read(&printed, "ours-").unwrap()).unwrap();
        job.news(|| ": oops".to_owned())
    }

    #[test]
    fn each_state_is_told_in_words() {
        let ended = |how: &str| News::Ended(how.to_owned());
        let pending = |why: &str| News::Pending(format!("waits in Slurm's queue as job 7 ({why})"));
        let leaving = |seconds| {
            News::Leaving("is being pre-empted, as Slurm job 7".to_owned(), Duration::from_secs(seconds))
        };
        for (line, expected) in [
            (
                "PENDING|4:00:00|N/A|0|0|ReqNodeNotAvail, Reserved|for us",
                pending("ReqNodeNotAvail, Reserved|for us"),
            ),
            ("PENDING|4:00:00|N/A|0|0|QOSMaxJobsPerUserLimit", pending("QOSMaxJobsPerUserLimit")),
            ("CONFIGURING|4:00:00|N/A|0|0|None", pending("CONFIGURING")),
            ("RUNNING|UNLIMITED|None|0|0|None", News::Running),
            ("RUNNING|1:30|2027-01-01T08:00:00|0|0|None", leaving(90)),
            ("RUNNING|1-01:00:01|2027-01-01T08:00:00|0|0|None", leaving(90_001)),
            ("RUNNING|INVALID|2027-01-01T08:00:00|0|0|None", leaving(0)),
            ("PENDING|4:00:00|N/A|1|0|BeginTime", ended("was requeued, as Slurm job 7")),
            ("FAILED|2:00|N/A|0|768|NonZeroExitCode", ended("exited with code 3, as Slurm job 7: oops")),
            ("FAILED|2:00|N/A|0|3:0|NonZeroExitCode", ended("exited with code 3, as Slurm job 7: oops")),
            ("FAILED|2:00|N/A|0|0:9|RaisedSignal", ended("was killed by SIGKILL, as Slurm job 7: oops")),
            (
                "OUT_OF_MEMORY|2:00|N/A|0|0|None",
                News::OutOfMemory("ran out of memory, as Slurm job 7".to_owned()),
            ),
        ] {
            assert_eq!(news(line), expected);
        }
        let hopeless = news("PENDING|4:00:00|N/A|0|0|QOSMaxWallDurationPerJobLimit");
        assert!(matches!(hopeless, News::Ended(how) if how.starts_with("can never start")));
        assert_eq!(
            news_in("short,long", "PENDING|4:00:00|N/A|0|0|PartitionTimeLimit"),
            pending("PartitionTimeLimit")
        );
    }

    #[test]
    fn a_line_that_is_cut_short_is_not_taken_for_a_job_that_is_gone() {
        assert!(read(&format!("{NAME}|7|RUN"), "ours-").is_err());
    }
}
