//! One attempt.

use askama::Template;
use slackwater_model::{Attempt, Executor, Job, Task, limits};
use slackwater_records::StageDefinition;

use crate::{Frame, Log, words};

#[derive(Template)]
#[template(path = "attempt.html")]
pub struct AttemptPage {
    pub frame: Frame,
    pub attempt: Attempt,
    pub task: Task,
    pub job: Job,
    /// Unless it has left history.
    pub executor: Option<Executor>,
    /// Its stage's, for someone who may see it.
    pub definition: Option<StageDefinition>,
    pub log: Log,
}

impl AttemptPage {
    fn took(&self) -> String {
        words::span(self.attempt.finished_at.unwrap_or(self.frame.now).since(self.attempt.started_at))
    }

    fn number(&self) -> usize {
        1 + self.task.attempts.iter().take_while(|other| other.id != self.attempt.id).count()
    }

    fn is_output_cut(&self) -> bool {
        self.attempt.failed_output_bytes > limits::FAILED_OUTPUT_BYTES as u64
    }

    /// As it was run.
    fn command_line(&self) -> Option<String> {
        let StageDefinition { command, item_form, .. } =
            self.definition.as_ref()?.as_of(self.attempt.definition);
        Some(words::command_line(&item_form.fill(
            command.as_ref()?,
            self.task.item.as_deref(),
            self.task.index,
        )))
    }
}
