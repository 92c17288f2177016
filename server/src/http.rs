//! Reading requests, for the API and the dashboard alike.

pub mod body;
pub mod extract;
pub mod long_wait;
