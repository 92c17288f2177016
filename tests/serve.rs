mod download;
mod lifecycle;
mod pooler;
mod refusals;
mod tls;
