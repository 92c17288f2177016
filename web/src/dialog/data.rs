//! Confirmations about data: releasing, keeping and holding it.

use slackwater_model::{Dataset, Forecast, Job, Retention};

use super::Dialog;
use crate::{
    Frame,
    form::{Control, Field},
    words::{self, bytes},
};

const STAYS: &str = "It then stays as if no release had been asked for. A time to live that has run out meanwhile still counts.";

impl Dialog {
    fn about_dataset(frame: &Frame, title: &str, button: &str, dataset: &Dataset) -> Self {
        let name = match (&dataset.job, &dataset.stage) {
            (Some(job), Some(stage)) => {
                format!("the output of {stage} in {}", words::job_label(job, &dataset.job_name))
            }
            _ => dataset.id.to_string(),
        };
        Self::new(frame, format!("{title} {name}?"), button, format!("/datasets/{}", dataset.id))
    }

    pub fn release_dataset(frame: &Frame, dataset: &Dataset, forecast: &Forecast, forced: &Forecast) -> Self {
        Self::about_dataset(frame, "Release", "Release", dataset).releasing(forecast, forced)
    }

    pub fn release_job_data(frame: &Frame, job: &Job, forecast: &Forecast, forced: &Forecast) -> Self {
        Self::about_job(frame, "Release the data of", job)
            .releasing(forecast, forced)
            .saying("The job stays listed.")
    }

    /// Force is only offered where something is in the way.
    fn releasing(self, forecast: &Forecast, forced: &Forecast) -> Self {
        let dialog = self.foreseeing(forecast).with_button("Release").dangerous_if(true);
        match forecast == forced {
            true => dialog,
            false => dialog.offering_force(forced, "Do not wait for holds, reads or running jobs."),
        }
    }

    pub fn call_off_release(frame: &Frame, dataset: &Dataset) -> Self {
        Self::about_dataset(frame, "Call off the release of", "Call off the release", dataset).saying(STAYS)
    }

    pub fn call_off_job_release(frame: &Frame, job: &Job) -> Self {
        Self::about_job(frame, "Call off the release of the data of", job)
            .saying(STAYS)
            .with_button("Call off the release")
    }

    pub fn extend_dataset(frame: &Frame, dataset: &Dataset) -> Self {
        Self::about_dataset(frame, "Keep", "Keep", dataset).extending(dataset.retention).saying(match dataset
            .stored_partitions
            == dataset.registered
            && dataset.registered > 0
        {
            true => format!("It keeps {} in the store, and no executor.", bytes(dataset.bytes)),
            false => format!(
                "It keeps {} on disk, and an executor to hold it unless a store takes it.",
                bytes(dataset.bytes)
            ),
        })
    }

    pub fn extend_job_data(frame: &Frame, job: &Job) -> Self {
        Self::about_job(frame, "Keep the data of", job).extending(job.retention).with_button("Keep")
    }

    fn extending(self, retention: Option<Retention>) -> Self {
        let help = "Counted from now, or from when it is finished: 30min, 12h, 7d or never.";
        let goes = retention.map_or("There is none to keep.".to_owned(), |retention| {
            format!(
                "It now goes {}. What you enter takes the place of that.",
                words::goes(&retention, self.frame.now)
            )
        });
        self.saying(goes).asking(vec![Field::new("ttl", "Time to live", Control::Text, help)])
    }

    pub fn hold(frame: &Frame, dataset: &Dataset) -> Self {
        Self::about_dataset(frame, "Hold", "Hold", dataset)
            .saying("While the hold lasts, the dataset is released only by force, or if a partition is lost.")
            .asking(vec![
                Field::new("ttl", "Hold for", Control::Text, "Such as 30min or 2d.").with_value("1h"),
            ])
    }

    pub fn end_hold(frame: &Frame, dataset: &Dataset, forecast: &Forecast) -> Self {
        Self::about_dataset(frame, "End this hold on", "End the hold", dataset)
            .foreseeing(forecast)
            .dangerous_if(forecast.lost_now.partitions > 0)
    }
}
