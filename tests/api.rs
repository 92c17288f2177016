mod document;
mod errors;
mod groups;
mod history;
mod jobs;
mod queue;
mod sync;
mod tokens;
