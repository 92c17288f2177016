//! Some partitions of a dataset, as a query names them.

use std::{fmt, str::FromStr};

use serde_with::DeserializeFromStr;

use crate::limits;

/// Indexes in rising order, written like `0-99,101,105-200`.
#[derive(Clone, Debug, PartialEq, DeserializeFromStr)]
pub struct Indexes(Vec<u32>);

impl Indexes {
    pub fn as_slice(&self) -> &[u32] {
        &self.0
    }
}

impl FromIterator<u32> for Indexes {
    fn from_iter<I: IntoIterator<Item = u32>>(indexes: I) -> Self {
        Self(std::collections::BTreeSet::from_iter(indexes).into_iter().collect())
    }
}

impl FromStr for Indexes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut indexes: Vec<u32> = Vec::new();
        for run in text.split(',') {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            let (first, last) = (first.trim().parse::<u32>().ok().zip(last.trim().parse::<u32>().ok()))
                .filter(|(first, last)| first <= last && indexes.last() < Some(first))
                .ok_or("must be indexes in rising order, such as 0-99,101")?;
            if (last - first) as usize + indexes.len() >= limits::PAGE as usize {
                return Err(format!("must name at most {} partitions", limits::PAGE));
            }
            indexes.extend(first..=last);
        }
        Ok(Self(indexes))
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        formatter.write_str(&Vec::from_iter(runs).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_are_written_in_runs_and_read_back() {
        let indexes = Indexes::from_iter([7, 0, 1, 2, 9, 10, 7]);
        assert_eq!((indexes.to_string(), "0-2,7,9-10".parse()), ("0-2,7,9-10".to_owned(), Ok(indexes)));
        assert!("0-999".parse::<Indexes>().is_ok());
        for bad in ["", "1,1", "3-2", "2,1", "-1", "0-1000", "0-4294967295", "0-998,1000-1001"] {
            assert!(bad.parse::<Indexes>().is_err(), "{bad}");
        }
    }
}
