//! A page's address. Filters and paging live in it, so every view can be linked to.

use std::fmt;

use url::form_urlencoded;

/// Lists page by key, so the way back is the cursors of the pages before.
const PAGING: [&str; 2] = ["cursor", "trail"];
/// Beyond so many pages, the way back is to the first.
const TRAIL_PAGES: usize = 20;
/// In a trail, the first page, which has no cursor.
const FIRST: &str = "-";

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
        let kept =
            self.pairs.iter().filter(|(own, _)| own != name && !PAGING.contains(&own.as_str())).cloned();
        let new = Some((name.to_owned(), value.to_string())).filter(|(_, value)| !value.is_empty());
        Self { path: self.path.clone(), pairs: kept.chain(new).collect() }
    }

    /// The same page without one parameter.
    #[must_use]
    pub fn without(&self, name: &str) -> Self {
        Self {
            path: self.path.clone(),
            pairs: self.pairs.iter().filter(|(own, _)| own != name).cloned().collect(),
        }
    }

    pub(crate) fn next_page(&self, cursor: &str) -> Self {
        let mut trail = self.trail();
        trail.push(Some(self.get("cursor")).filter(|own| !own.is_empty()).unwrap_or(FIRST));
        self.page(cursor, &trail[trail.len().saturating_sub(TRAIL_PAGES)..])
    }

    pub(crate) fn previous_page(&self) -> Option<Self> {
        let trail = self.trail();
        trail
            .split_last()
            .map(|(cursor, earlier)| self.page(if *cursor == FIRST { "" } else { cursor }, earlier))
    }

    fn trail(&self) -> Vec<&str> {
        self.get("trail").split_terminator(' ').collect()
    }

    fn page(&self, cursor: &str, trail: &[&str]) -> Self {
        let mut address = self.with("cursor", cursor);
        address.pairs.extend((!trail.is_empty()).then(|| ("trail".to_owned(), trail.join(" "))));
        address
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
        pairs.filter(|(name, _)| !PAGING.contains(name))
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
