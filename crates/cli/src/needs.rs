//! The flags that say what each task needs.

use slackwater_model::{ResourceChanges, Resources};

#[derive(clap::Args)]
pub struct Needs {
    /// How many slots each task takes. Thread counts such as OMP_NUM_THREADS follow it
    #[arg(long, value_name = "COUNT", value_parser = |text: &str| Resources::parse_amount(Resources::SLOTS, text))]
    slots: Option<u64>,

    /// The memory that each task needs, such as 8GiB. One that uses more is killed
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| Resources::parse_amount(Resources::MEMORY, text))]
    memory: Option<u64>,

    /// Something else that each task needs, such as gpu=1
    #[arg(long = "resource", value_name = "NAME=COUNT", value_parser = named_amount)]
    others: Vec<(String, u64)>,
}

fn named_amount(text: &str) -> Result<(String, u64), String> {
    let (name, amount) = text.split_once('=').ok_or("must be like gpu=1")?;
    Ok((name.to_owned(), Resources::parse_amount(name, amount)?))
}

impl Needs {
    pub fn changes(&self) -> Option<ResourceChanges> {
        let own = [(Resources::SLOTS, self.slots), (Resources::MEMORY, self.memory)];
        let own = own.into_iter().filter_map(|(name, amount)| Some((name, amount?)));
        let all = self.others.iter().map(|(name, amount)| (name.as_str(), *amount)).chain(own);
        all.fold(None, |all: Option<ResourceChanges>, (name, amount)| {
            Some(all.unwrap_or_default().with(name, amount))
        })
    }

    pub fn resources(&self) -> Option<Resources> {
        Some(self.changes()?.applied_to(Resources::new())).filter(|all| !all.is_empty())
    }
}
