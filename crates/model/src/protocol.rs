//! The executor protocol: registration and the sync. Unknown fields are ignored both ways.

mod answer;
mod copies;
mod registration;
mod request;
mod results;

pub use answer::*;
pub use copies::*;
pub use registration::*;
pub use request::*;
pub use results::*;
