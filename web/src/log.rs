//! An attempt's standard error, or why there is none to show.

use askama::{Template, filters::HtmlSafe};
use slackwater_model::{Attempt, AttemptOutcome};

/// Laid out from the bottom, so that it opens at its end, where a program says why it gave up.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"{% match content %}{% when Ok(text) %}<div class="log" tabindex="0" role="group" aria-label="Log"><pre>
{{ text }}</pre></div>{% when Err(why) %}<p class="quiet">{{ why }}</p>{% endmatch %}"#
)]
pub struct Log {
    content: Result<String, &'static str>,
}

impl HtmlSafe for Log {}

impl Log {
    /// `sent` is what its executor has sent, or serves.
    pub fn of(attempt: &Attempt, sent: Option<String>) -> Self {
        use AttemptOutcome::{Cancelled, Interrupted, Lost, TimedOut};
        let content = match (sent, attempt.outcome) {
            (None, None) => Err("Its executor does not serve the log now. It arrives when the attempt ends."),
            (Some(text), None) if text.is_empty() => Err("It has written nothing to standard error so far."),
            (Some(text), _) if text.is_empty() => Err("It wrote nothing to standard error."),
            (Some(text), _) => Ok(anstream::adapter::strip_str(&text).to_string()),
            (None, Some(Lost | Interrupted)) => Err("The log was lost with its executor."),
            (None, Some(Cancelled | TimedOut)) => Err("Its executor has not sent the log."),
            (None, _) => Err("It left no log."),
        };
        Self { content }
    }

    pub fn forbidden() -> Self {
        Self { content: Err("Your role may not read logs.") }
    }
}
