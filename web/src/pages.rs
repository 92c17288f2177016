//! One struct for each page, with what its template works out from it.

mod attempts;
mod datasets;
mod executors;
mod groups;
mod jobs;
mod usage;
mod webhooks;

use askama::Template;
pub use attempts::AttemptPage;
pub use datasets::{DatasetPage, DatasetsPage, PartitionPage};
pub use executors::{ExecutorPage, ExecutorsPage};
pub use groups::{DeletedGroupPage, GroupPage, OverviewPage};
pub(crate) use jobs::all_tasks;
pub use jobs::{DefinitionPage, FailedTask, JobPage, JobsPage};
use slackwater_model::{Check, Event, Page, Problem, Token, TokenOrigin};
pub use usage::UsagePage;
pub use webhooks::{WebhookPage, WebhooksPage};

use crate::{Entries, Frame, filters::Filters, words};

#[derive(Template)]
#[template(path = "checks.html")]
pub struct ChecksPage {
    pub frame: Frame,
    pub checks: Vec<Check>,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
pub struct SignInPage {
    pub csrf_token: String,
    /// The page that was asked for.
    pub next: String,
    pub error: Option<String>,
    /// A form that was posted without a session.
    pub carried: Entries,
    /// Where single sign-on begins, if the server has it.
    pub sign_on: Option<String>,
}

#[derive(Template)]
#[template(path = "logged_in.html")]
pub struct LoginDonePage {
    pub frame: Frame,
}

#[derive(Template)]
#[template(path = "error.html")]
pub struct ErrorPage {
    pub problem: Problem,
    pub is_post: bool,
}

impl ErrorPage {
    fn title(&self) -> &'static str {
        match self.problem.status {
            403 => "Not allowed",
            404 => "Not found",
            410 => "Gone",
            503 => "Unavailable",
            500.. => "Something went wrong",
            _ => "That cannot be done",
        }
    }
}

#[derive(Template)]
#[template(path = "events.html")]
pub struct EventsPage {
    pub frame: Frame,
    pub groups: Vec<String>,
    pub events: Page<Event>,
}

impl EventsPage {
    fn filter_bar(&self) -> Filters<'_> {
        Filters::new(&self.frame, &self.groups, "", std::iter::empty())
    }
}

#[derive(Template)]
#[template(path = "tokens.html")]
pub struct TokensPage {
    pub frame: Frame,
    pub tokens: Page<Token>,
    /// The secret of one that was just created.
    pub created: Option<String>,
}
