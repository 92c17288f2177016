//! A page that says what an action will do, asks for what it needs, and posts back to its own address.

mod actions;
mod group;
mod job;

use askama::Template;

use crate::{
    Form, Frame,
    form::{Control, Field},
    frame::Link,
    words,
};

#[derive(Template)]
#[template(path = "dialog.html")]
pub struct Dialog {
    frame: Frame,
    title: String,
    consequences: Vec<String>,
    pub form: Form,
    button: String,
    /// It loses work or data.
    is_dangerous: bool,
    /// Where to go instead, and by default afterwards.
    pub back: String,
    alternative: Option<Link>,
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
            form: Form::default(),
            button: button.into(),
            is_dangerous: false,
            back: back.into(),
            alternative: None,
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

    fn asking(self, fields: Vec<Field>) -> Self {
        Self { form: Form::of(fields), ..self }
    }

    fn dangerous_if(self, is_dangerous: bool) -> Self {
        Self { is_dangerous, ..self }
    }
}
