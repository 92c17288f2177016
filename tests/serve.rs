mod download;
mod lifecycle;
mod refusals;
