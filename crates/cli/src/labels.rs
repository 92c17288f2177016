//! What a submission says of where it belongs: its labels, and the trace of its caller.

use std::collections::BTreeMap;

#[derive(clap::Args)]
pub struct Labels {
    /// A label for the job, by which it can be listed and its usage summed up. Repeat it for several
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it like project=maps")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Labels {
    pub fn given(&self) -> Option<BTreeMap<String, String>> {
        (!self.labels.is_empty()).then(|| self.labels.iter().cloned().collect())
    }
}

/// From the variable in which programs pass it to their children, if a header can carry it.
pub fn traceparent() -> Option<String> {
    std::env::var("TRACEPARENT").ok().filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic()))
}
