//! The keeper's loops. They decide nothing: they write down what engines want and what became of executors, and
//! remove those that no row accounts for.

mod engines;
mod marks;
mod reports;
mod sweep;

pub use engines::WatchEngines;
pub use marks::MarkPods;
pub use reports::RecordReports;
pub use sweep::Sweep;
