//! The bar above a list. It only makes links and a form that lead to other addresses.

use askama::{Template, filters::HtmlSafe};

use crate::frame::{Frame, Link};

#[derive(Template)]
#[template(path = "parts/filters.html")]
pub(crate) struct Filters<'a> {
    frame: &'a Frame,
    states: Vec<Link>,
    groups: Vec<&'a str>,
    has_search: bool,
}

impl HtmlSafe for Filters<'_> {}

impl<'a> Filters<'a> {
    /// `unfiltered` names what the list shows without a state.
    pub fn new(
        frame: &'a Frame,
        groups: &'a [String],
        unfiltered: &'a str,
        states: impl Iterator<Item = &'a str>,
    ) -> Self {
        let mut groups: Vec<_> = groups.iter().map(String::as_str).collect();
        // A group that was deleted still has its history.
        let chosen = frame.here.get("group");
        if !chosen.is_empty() && !groups.contains(&chosen) {
            groups.push(chosen);
        }
        let states = [("", unfiltered)].into_iter().chain(states.map(|state| (state, state)));
        Self { frame, states: frame.tabs("state", states), groups, has_search: false }
    }

    /// Adds a field for the parameter `name`.
    pub fn with_search(self) -> Self {
        Self { has_search: true, ..self }
    }

    fn has_control(&self, name: &str) -> bool {
        name == "group" || (self.has_search && name == "name")
    }
}
