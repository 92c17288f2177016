//! `slackwater doctor`.

use slackwater_model::{Check, Checks, Duration, Verdict, words};

use crate::{
    failure::Exit,
    session::{Session, Show},
    table::{self, Row},
};

/// Beyond this, the times that commands show are visibly off.
const CLOCK_WARNING: Duration = Duration::from_secs(5);

pub async fn run(session: &Session) -> anyhow::Result<()> {
    let mut checks = match session.client.api().run_checks().await {
        // Without its database a server cannot even tell who is asking.
        Err(error) if error.code() == Some("unavailable") => {
            return Err(Exit::Unavailable.with(format!("The server answers, but cannot work: {error}")));
        }
        checks => checks?,
    };
    let apart = table::now().since(checks.at).max(checks.at.since(table::now()));
    let (verdict, detail) = match apart > CLOCK_WARNING {
        true => {
            (Verdict::Warning, format!("this machine's clock is {} from the server's", words::span(apart)))
        }
        false => (Verdict::Ok, "it answers, and its clock agrees with this machine's".to_owned()),
    };
    checks.items.insert(0, Check { subject: "server".to_owned(), verdict, detail });
    session.show(&checks)?;
    match checks.items.iter().filter(|check| check.verdict == Verdict::Failed).count() {
        0 => Ok(()),
        failed => Err(Exit::Failed.with(format!("{} failed.", words::count(failed, "check")))),
    }
}

impl Show for Checks {
    fn text(&self) -> String {
        table::of(&self.items)
    }
}

impl Row for Check {
    const COLUMNS: &[&str] = &["CHECK", "VERDICT", "FOUND"];

    fn cells(&self) -> Vec<String> {
        vec![self.subject.clone(), self.verdict.to_string(), self.detail.clone()]
    }
}
