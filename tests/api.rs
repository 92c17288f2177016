mod document;
mod errors;
mod groups;
mod jobs;
mod queue;
mod sync;
mod tokens;
