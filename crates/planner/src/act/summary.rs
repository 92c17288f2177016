//! A forecast in sentences.

use slackwater_model::{DataAmount, Forecast, words::count};

use super::Act;

fn partitions(data: DataAmount, after_size: &str) -> String {
    let (amount, size) = (count(data.partitions, "partition"), bytesize::ByteSize(data.bytes));
    format!("{amount} ({size}{after_size}) of {}", count(data.datasets, "dataset"))
}

impl Act {
    pub(crate) fn summary(&self, forecast: &Forecast) -> Vec<String> {
        let sentences = match self {
            Self::Drain { .. } => of_drain(forecast),
            _ => self
                .of_immediate_effects(forecast)
                .into_iter()
                .chain(Self::of_later_effects(forecast))
                .collect(),
        };
        match self {
            _ if !sentences.is_empty() => sentences,
            Self::Retry(..) => vec!["No task that has ended runs again.".to_owned()],
            _ => vec!["No task is interrupted, and no data is lost.".to_owned()],
        }
    }

    fn of_immediate_effects(&self, forecast: &Forecast) -> Vec<String> {
        let is_meant = !matches!(self, Self::Stop(_) | Self::RevokeToken(_));
        let ends =
            if matches!(self, Self::Cancel { .. } | Self::DeleteGroup { .. }) { "cancels" } else { "fails" };
        let sentences = [
            (
                forecast.stopped_executors * u64::from(!matches!(self, Self::Stop(_))),
                format!("This stops {}.", count(forecast.stopped_executors, "executor")),
            ),
            (
                forecast.interrupted_tasks,
                format!(
                    "This interrupts {}, to be run elsewhere.",
                    count(forecast.interrupted_tasks, "task")
                ),
            ),
            (
                forecast.ended_jobs,
                format!(
                    "This {ends} {}, with {} running or queued.",
                    count(forecast.ended_jobs, "job"),
                    count(forecast.cancelled_tasks, "task")
                ),
            ),
            (
                forecast.lost_now.partitions,
                format!(
                    "This {} {}.",
                    if is_meant { "deletes" } else { "loses" },
                    partitions(forecast.lost_now, "")
                ),
            ),
            (
                forecast.broken_holds,
                format!("It does so in spite of {}.", count(forecast.broken_holds, "hold")),
            ),
            (
                forecast.executors_with_own_work,
                format!(
                    "This loses whatever an engine or another program runs or keeps on {}, which is not counted here.",
                    count(forecast.executors_with_own_work, "executor")
                ),
            ),
            (forecast.rerun_tasks, format!("This runs {} again.", count(forecast.rerun_tasks, "task"))),
        ];
        sentences.into_iter().filter(|(amount, _)| *amount > 0).map(|(_, sentence)| sentence).collect()
    }

    fn of_later_effects(forecast: &Forecast) -> Option<String> {
        let obstacles = [(forecast.blocking_holds, "hold"), (forecast.blocking_jobs, "running job")];
        let obstacles = obstacles.into_iter().filter(|(amount, _)| *amount > 0);
        let obstacles = Vec::from_iter(obstacles.map(|(amount, noun)| count(amount, noun))).join(" and ");
        (forecast.lost_later.partitions > 0).then(|| {
            format!(
                "The release waits for {obstacles}, and then deletes {}. Until then it can be called off.",
                partitions(forecast.lost_later, " so far")
            )
        })
    }
}

fn of_drain(forecast: &Forecast) -> Vec<String> {
    let Forecast { moved, lost_later, .. } = *forecast;
    let (tasks, size) = (count(forecast.interrupted_tasks, "running task"), bytesize::ByteSize(moved.bytes));
    let moved = count(moved.partitions, "partition");
    let course = format!(
        "It takes no new task, waits for {tasks}, moves {moved} ({size}) to its peers or the store, and stops."
    );
    let loss = match lost_later.partitions {
        0 if forecast.executors_with_own_work > 0 => {
            "It has work of its own, and says when that is safe. If it has not by the deadline, that work and its data are lost."
                .to_owned()
        }
        0 => "No data is lost.".to_owned(),
        _ => format!(
            "No peer can take all that it holds or is writing. Unless it is released first, the deadline loses {}.",
            partitions(lost_later, " so far")
        ),
    };
    vec![course, loss]
}
