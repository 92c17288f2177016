//! `slackwater usage`.

use slackwater_model::{DateOrTime, UsageBy, UsageReport, UsageRow, words};

use crate::{
    session::{Session, Show, print_bytes},
    table::{self, Row, or_dash},
};

pub const EXAMPLES: &str = "\
Examples:
  slackwater usage --by owner
  slackwater usage --label project --from 2027-01-01 --to 2027-02-01 --csv > january.csv";

#[derive(clap::Args)]
pub struct Options {
    /// A date in UTC, or a time such as 2027-01-31T08:00:00Z [default: thirty days in all]
    #[arg(long, value_name = "TIME")]
    from: Option<DateOrTime>,
    /// The first date or time that does not count [default: now]
    #[arg(long, value_name = "TIME")]
    to: Option<DateOrTime>,
    /// group, owner or label [default: group]
    #[arg(long)]
    by: Option<UsageBy>,
    /// A row for each value of this label
    #[arg(long, value_name = "NAME")]
    label: Option<String>,
    /// Only this group
    #[arg(long, short)]
    group: Option<String>,
    /// Print the rows for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl Options {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let (api, label, group) = (session.client.api(), self.label.as_deref(), self.group.as_deref());
        session.note_unknown_groups(&self.group).await;
        if self.csv {
            let file = api.get_usage_csv().from(self.from).to(self.to).by(self.by).label(label).group(group);
            return print_bytes(file.stream().await?).await;
        }
        session.show(
            &session
                .ask(api.get_usage().from(self.from).to(self.to).by(self.by).label(label).group(group))
                .await?,
        )
    }
}

impl Show for UsageReport {
    fn text(&self) -> String {
        let total = UsageRow { key: Some("(total)".to_owned()), usage: self.total };
        let rows = table::of(&Vec::from_iter(self.items.iter().cloned().chain([total])));
        let omitted = (self.omitted > 0)
            .then(|| format!("\nThis leaves out {}.", words::count(self.omitted, "smaller row")));
        format!(
            "Slot-hours by {}, from {} to {}\n{rows}{}",
            self.by,
            self.from,
            self.to,
            omitted.unwrap_or_default()
        )
    }
}

impl Row for UsageRow {
    const COLUMNS: &[&str] = &["NAME", ">WORKED", ">PAID", ">COST"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.key.clone().unwrap_or_else(|| "(none, or idle)".to_owned()),
            format!("{:.4}", self.usage.worked_slot_hours),
            format!("{:.4}", self.usage.paid_slot_hours),
            or_dash(self.usage.cost.map(|cost| format!("{cost:.2}"))),
        ]
    }
}
