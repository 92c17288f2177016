//! Which tasks to look at next, to find those whose results can be written.

use std::{collections::BTreeSet, ops::Range};

use slackwater_model::{TaskCounts, limits};

/// Unfinished tasks that are further apart than this are asked for apart.
const GAP: u32 = 50;

pub(super) struct Unwritten {
    pub is_ordered: bool,
    /// No task from here on is written.
    frontier: u32,
    /// Those before it that are not, either. In order there are none.
    passed_over: BTreeSet<u32>,
}

impl Unwritten {
    pub fn new(is_ordered: bool) -> Self {
        Self { is_ordered, frontier: 0, passed_over: BTreeSet::new() }
    }

    pub fn written_count(&self) -> u32 {
        self.frontier - self.passed_over.len() as u32
    }

    pub fn contains(&self, index: u32) -> bool {
        index >= self.frontier || self.passed_over.contains(&index)
    }

    /// The next range from `start` on. `None` if every task that has finished is written.
    pub fn window(&self, start: u32, counts: TaskCounts, is_stuck: bool) -> Option<Range<u32>> {
        let missing =
            (counts.succeeded + counts.failed).checked_sub(self.written_count()).filter(|it| *it > 0)?;
        let mut passed_over = self.passed_over.range(start..).copied();
        if let Some(first) = passed_over.next() {
            let is_near = |last: u32, next: u32| next - last <= GAP && next - first < limits::PAGE;
            let last = passed_over
                .try_fold(first, |last, next| if is_near(last, next) { Ok(next) } else { Err(last) });
            return Some(first..last.unwrap_or_else(|last| last) + 1);
        }
        let length = match self.is_ordered {
            // Behind a slow item, it is enough to look at that one.
            true if is_stuck => 1,
            true => missing,
            false => missing + counts.running,
        };
        let end = counts.total.min(self.frontier + length.min(limits::PAGE));
        (start <= self.frontier && self.frontier < end).then_some(self.frontier..end)
    }

    /// Tasks before `end` have been looked at, and need not be waited for.
    pub fn pass_over(&mut self, end: u32) {
        self.passed_over.extend(self.frontier..end);
        self.frontier = self.frontier.max(end);
    }

    pub fn remove(&mut self, index: u32) {
        self.pass_over(index + 1);
        self.passed_over.remove(&index);
    }
}
