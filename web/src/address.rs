//! A page's address. Filters and paging live in it, so every view can be linked to.

use std::fmt;

use url::form_urlencoded;

#[derive(Clone, Debug)]
pub struct Address {
    pub path: String,
    pairs: Vec<(String, String)>,
}

impl Address {
    /// A form sends a filter that is not set as an empty value, which is left out here.
    pub fn new(path: &str, query: &str) -> Self {
        let pairs = form_urlencoded::parse(query.as_bytes()).into_owned();
        Self { path: path.to_owned(), pairs: pairs.filter(|(_, value)| !value.is_empty()).collect() }
    }

    pub fn get(&self, name: &str) -> &str {
        self.pairs.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }

    /// The first page with one parameter changed. An empty value removes it.
    #[must_use]
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let kept = self.pairs.iter().filter(|(own, _)| own != name && own != "cursor").cloned();
        let new = Some((name.to_owned(), value.to_string())).filter(|(_, value)| !value.is_empty());
        Self { path: self.path.clone(), pairs: kept.chain(new).collect() }
    }

    pub fn query(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.pairs).finish()
    }

    /// Whether an empty list may be due to the address, and not to there being nothing.
    pub(crate) fn is_narrowed(&self) -> bool {
        !self.pairs.is_empty()
    }

    pub(crate) fn filters(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.pairs.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        pairs.filter(|(name, _)| *name != "cursor")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pairs.is_empty() {
            true => formatter.write_str(&self.path),
            false => write!(formatter, "{}?{}", self.path, self.query()),
        }
    }
}
