//! The command line, as a shell sees it.

#[cfg(target_os = "linux")]
mod as_xargs;
mod commands;
mod files;
mod forecasts;
mod job_files;
mod mending;
mod operating;
mod run;
mod run_flags;
mod shapes;
mod simulate;
mod stores;
mod streams;
mod sweep;
