mod database_url;
mod download;
mod first_start;
mod lifecycle;
mod pooler;
mod refusals;
mod statements;
mod tls;
