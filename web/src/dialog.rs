//! A page that says what an action will do, asks for what it needs, and posts back to its own address.

mod actions;
mod data;
mod group;
mod job;
mod mending;
mod merge;
mod tokens;
mod webhooks;

use askama::Template;
pub use job::JobForm;
use serde_json::json;
use slackwater_model::Forecast;

use crate::{
    Entries, Form, Frame,
    form::{Control, Field, Section},
    frame::Link,
    words,
};

/// The hidden entries with the loss that was shown, without and with Force, and whether it has been seen to grow.
const FORECAST: &str = "forecast";
const FORCED_FORECAST: &str = "forced_forecast";
const HAS_GROWN: &str = "has_grown";
const FORCE: &str = "force";

#[derive(Template)]
#[template(path = "dialog.html")]
pub struct Dialog {
    frame: Frame,
    title: String,
    consequences: Vec<String>,
    /// Those of choosing Force.
    forced: Vec<String>,
    /// Where it posts to.
    action: String,
    pub form: Form,
    button: String,
    /// It loses work or data.
    is_dangerous: bool,
    /// Where to go instead, and by default afterwards.
    pub back: String,
    alternative: Option<Link>,
    /// The text of a button that shows what was entered in another form.
    switch: Option<&'static str>,
    /// An address that renders this page with a `warning` once there is cause for one.
    watch: Option<String>,
    warning: Vec<String>,
}

impl Dialog {
    fn new(
        frame: &Frame,
        title: impl Into<String>,
        button: impl Into<String>,
        back: impl Into<String>,
    ) -> Self {
        Self {
            frame: frame.clone(),
            title: words::without_direction_overrides(&title.into()),
            consequences: Vec::new(),
            forced: Vec::new(),
            action: frame.here.without("seen").to_string(),
            form: Form::default(),
            button: button.into(),
            is_dangerous: false,
            back: back.into(),
            alternative: None,
            switch: None,
            watch: None,
            warning: Vec::new(),
        }
    }

    fn saying(mut self, consequence: impl Into<String>) -> Self {
        self.consequences.push(consequence.into());
        self
    }

    fn saying_if(self, applies: bool, consequence: impl Into<String>) -> Self {
        if applies { self.saying(consequence) } else { self }
    }

    fn asking(mut self, fields: Vec<Field>) -> Self {
        self.form.sections.push(Section::new("", fields));
        self
    }

    fn dangerous_if(self, is_dangerous: bool) -> Self {
        Self { is_dangerous, ..self }
    }

    fn with_button(self, button: &str) -> Self {
        Self { button: button.to_owned(), ..self }
    }

    /// Says what the planner has forecast, and remembers that as what is agreed to.
    fn foreseeing(mut self, forecast: &Forecast) -> Self {
        self.consequences.extend(forecast.summary.iter().cloned());
        self.form.hide(FORECAST, numbers(forecast));
        self
    }

    fn offering_force(mut self, forced: &Forecast, help: &str) -> Self {
        self.forced.clone_from(&forced.summary);
        self.form.hide(FORCED_FORECAST, numbers(forced));
        self.asking(vec![Field::new(FORCE, "Force", Control::Checkbox, help)])
    }

    /// The loss that a posted dialog had shown, and whether it had said that this grows.
    pub fn agreed_to(entries: &Entries) -> (Forecast, bool) {
        let shown = entries.get(if entries.contains_key(FORCE) { FORCED_FORECAST } else { FORECAST });
        (
            shown.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default(),
            entries.contains_key(HAS_GROWN),
        )
    }

    pub fn warn(&mut self, warning: &str) {
        self.warning.push(warning.to_owned());
    }

    pub fn warn_of_growth(&mut self) {
        self.warn("Nothing was done: it would now cost more than when you opened this page.");
        self.warn(
            "The figures below are those of now. While tasks run they may grow further before you confirm.",
        );
        self.form.hide(HAS_GROWN, "true".to_owned());
    }
}

fn numbers(forecast: &Forecast) -> String {
    json!(Forecast { summary: Vec::new(), ..forecast.clone() }).to_string()
}
