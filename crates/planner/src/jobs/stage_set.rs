//! Some of a job's stages, by position.

use super::Stage;

#[derive(Clone, Copy, Default)]
pub(super) struct StageSet(u64);

const _: () = assert!(slackwater_model::limits::STAGES <= u64::BITS as usize);

impl StageSet {
    pub fn contains(self, position: u32) -> bool {
        self.0 & 1 << position != 0
    }

    pub fn with(self, position: u32) -> Self {
        Self(self.0 | 1 << position)
    }

    pub fn is_read_by(self, stage: &Stage) -> bool {
        self.0 != 0 && stage.inputs().iter().filter_map(|input| input.stage).any(|maker| self.contains(maker))
    }
}
