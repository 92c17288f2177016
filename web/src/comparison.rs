//! A picture of its own, of load against capacity under several policies.

use std::fmt::Write;

use askama::Template;
use slackwater_model::Duration;

use crate::words;

/// Steps of the time axis. There is a pixel for each.
pub const COMPARISON_STEPS: usize = 900;
const PANEL_HEIGHT: f64 = 160.0;
/// From one panel's top to the next one's.
const PANEL_PITCH: usize = 240;

/// One policy. Each list has the mean of every step.
pub struct Panel {
    pub title: String,
    pub load: Vec<f64>,
    pub capacity: Vec<f64>,
}

#[derive(Template)]
#[template(path = "comparison.svg")]
pub struct Comparison {
    panels: Vec<Panel>,
    /// Slots at the top of every panel. A queue may be far longer, and would flatten the rest.
    top: f64,
    span: Duration,
}

impl Comparison {
    pub fn new(panels: Vec<Panel>, span: Duration) -> Self {
        let capacity =
            panels.iter().flat_map(|panel| &panel.capacity).fold(1.0, |most, slots| slots.max(most));
        Self { panels, top: (capacity * 1.25 / 2.0).ceil() * 2.0, span }
    }

    /// From the origin along the steps, and down to the axis again.
    fn outline(&self, means: &[f64]) -> String {
        let mut path = format!("M0 {PANEL_HEIGHT}");
        for mean in means {
            // It writes into a string.
            let _ = write!(path, "V{:.1}h1", PANEL_HEIGHT * (1.0 - (mean / self.top).min(1.0)));
        }
        path + &format!("V{PANEL_HEIGHT}")
    }

    fn grid(&self) -> impl Iterator<Item = (f64, f64)> {
        [0.0, 0.5, 1.0].into_iter().map(|share| (PANEL_HEIGHT * (1.0 - share), self.top * share))
    }

    fn ticks(&self) -> impl Iterator<Item = (usize, String)> {
        (0..=4).map(|quarter| {
            let at = Duration::from_millis(self.span.as_millis() * quarter / 4);
            (
                COMPARISON_STEPS * quarter as usize / 4,
                if quarter == 0 { "0".to_owned() } else { words::span(at) },
            )
        })
    }
}
