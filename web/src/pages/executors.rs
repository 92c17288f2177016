//! Executors, and one executor.

use askama::{Template, filters::HtmlSafe};
use slackwater_model::{Event, Executor, ExecutorState, Page, Resources};
use slackwater_records::{DrainCause, RunningTask, Share};

use crate::{Frame, filters::Filters, words};

/// An executor with more slots gets this many blocks, filled in proportion.
const BLOCKS: u32 = 16;

/// An executor's slots, the busy ones filled.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<span class="slots" aria-hidden="true">{% for block in 0..blocks %}<i{% if block < busy %} class="busy"{% endif %}></i>{% endfor %}</span>"#
)]
pub(super) struct SlotBlocks {
    blocks: u32,
    busy: u32,
}

impl HtmlSafe for SlotBlocks {}

impl SlotBlocks {
    pub fn new(executor: &Executor) -> Self {
        let blocks = executor.slots.min(BLOCKS);
        Self { blocks, busy: (executor.busy_slots() * blocks).div_ceil(executor.slots.max(1)) }
    }
}

#[derive(Template)]
#[template(path = "executors.html")]
pub struct ExecutorsPage {
    pub frame: Frame,
    pub groups: Vec<String>,
    pub executors: Page<Executor>,
}

impl ExecutorsPage {
    fn filter_bar(&self) -> Filters<'_> {
        Filters::new(
            &self.frame,
            &self.groups,
            "not gone",
            ExecutorState::ALL.iter().map(|state| state.as_str()),
        )
    }
}

#[derive(Template)]
#[template(path = "executor.html")]
pub struct ExecutorPage {
    pub frame: Frame,
    pub executor: Executor,
    pub tasks: Vec<RunningTask>,
    pub shares: Vec<Share>,
    pub events: Vec<Event>,
}

impl ExecutorPage {
    fn can_call_off(&self) -> bool {
        self.executor
            .drain_cause
            .as_ref()
            .and_then(|cause| cause.parse().ok())
            .is_some_and(DrainCause::can_be_called_off)
            && !self.executor.own_work.as_ref().is_some_and(slackwater_model::OwnWork::must_go)
    }

    fn has_unlisted_shares(&self) -> bool {
        self.shares.iter().map(|share| share.partitions).sum::<u64>() < self.executor.partitions
    }
}

/// For each that it has besides slots, how much its attempts have asked for: `1 of 2`.
fn resources(executor: &Executor) -> impl Iterator<Item = (&str, String)> {
    executor.resources.iter().flat_map(Resources::iter).map(|(name, has)| {
        let show = |amount: u64| {
            if name == Resources::MEMORY { words::bytes(amount) } else { words::number(amount) }
        };
        (name, format!("{} of {}", show(executor.used.as_ref().map_or(0, |used| used.get(name))), show(has)))
    })
}
