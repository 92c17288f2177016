//! What an attempt reads, and what it has to do without.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DatasetId, Source};

/// One page of an attempt's inputs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
#[schema(as = Page_Source)]
pub struct InputPage {
    pub items: Vec<Source>,
    /// Give it as `cursor` for the next page; null on the last.
    #[schema(required)]
    pub next_cursor: Option<String>,
    /// The partitions that would be on this page, had their tasks not failed or been skipped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<MissingInput>,
}

/// A partition that a stage has succeeded without.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct MissingInput {
    pub dataset: DatasetId,
    pub index: u32,
    #[schema(required)]
    pub stage: Option<String>,
    #[schema(required)]
    pub item: Option<String>,
}
