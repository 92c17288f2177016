//! A list of items, read as it arrives.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::fd::AsFd,
    path::Path,
};

use slackwater_model::limits;

use super::{rows, text_stream::TextStream};
use crate::failure::Exit;

/// Nothing is read after an error.
pub type Items = Box<dyn Iterator<Item = anyhow::Result<String>> + Send>;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// Blank lines are skipped, and trailing spaces are cut unless a file has that very name.
    Lines,
    /// Separated by NUL, and taken byte for byte.
    Nul,
    Csv,
    Tsv,
}

pub struct List {
    label: String,
    source: Box<dyn BufRead + Send>,
    /// So all of it is there already.
    pub is_file: bool,
}

impl List {
    /// `-` is standard input.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let (label, file) = match path.to_str() {
            Some("-") => {
                ("standard input".to_owned(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
            }
            _ => (path.display().to_string(), File::open(path)),
        };
        let file = file.map_err(|error| Exit::Invalid.with(format!("cannot read {label}: {error}")))?;
        let is_file = file.metadata().is_ok_and(|it| it.is_file());
        Ok(Self { label, source: Box::new(BufReader::new(file)), is_file })
    }

    /// A table's items are its rows as JSON objects. For its columns this waits until the header has come.
    pub fn read(self, format: Format) -> anyhow::Result<(Option<Vec<String>>, Items)> {
        let Self { label, source, .. } = self;
        let text = |source| BufReader::new(TextStream::new(source));
        Ok(match format {
            Format::Lines => (None, split(label, "line", text(source), b'\n', line_item)),
            Format::Nul => (None, split(label, "item", source, 0, |item| item)),
            Format::Csv | Format::Tsv => return rows::read(label, text(source), format == Format::Tsv),
        })
    }
}

fn line_item(line: &str) -> &str {
    let is_meant =
        line == line.trim_end() || (!line.trim().is_empty() && Path::new(line).symlink_metadata().is_ok());
    if is_meant { line } else { line.trim_end() }
}

fn split(
    label: String,
    unit: &'static str,
    mut source: impl BufRead + Send + 'static,
    separator: u8,
    item_of: fn(&str) -> &str,
) -> Items {
    let mut next = move || {
        let mut bytes = Vec::new();
        let read = source.by_ref().take(limits::ITEM_BYTES as u64 + 1).read_until(separator, &mut bytes);
        if read.map_err(|error| error.to_string())? == 0 {
            return Ok(None);
        }
        bytes.pop_if(|last| *last == separator);
        check_length(bytes.len())?;
        let not_text = |_| format!("{} is not valid UTF-8", String::from_utf8_lossy(&bytes));
        Ok(Some(item_of(str::from_utf8(&bytes).map_err(not_text)?).to_owned()))
    };
    let items = (1_u64..).map_while(move |number| {
        next()
            .map_err(|cause: String| Exit::Invalid.with(format!("{label}, {unit} {number}: {cause}")))
            .transpose()
    });
    Box::new(items.filter(|item| !item.as_ref().is_ok_and(String::is_empty)))
}

pub(super) fn check_length(bytes: usize) -> Result<(), String> {
    match bytes {
        0..=limits::ITEM_BYTES => Ok(()),
        _ => Err(format!("is longer than the {} bytes that an item may have", limits::ITEM_BYTES)),
    }
}

/// Up to `size` to each, as a JSON list. Like xargs, it takes fewer where they would be too long together.
pub fn in_batches(items: Items, size: usize) -> Items {
    let mut items = items.map(|item| item.map(|item| serde_json::json!(item).to_string())).peekable();
    Box::new(std::iter::from_fn(move || {
        let mut batch = match items.next()? {
            Ok(first) => format!("[{first}"),
            Err(error) => return Some(Err(error)),
        };
        for _ in 1..size {
            let fits = |next: &anyhow::Result<String>| {
                next.as_ref().is_ok_and(|next| batch.len() + next.len() + 2 <= limits::ITEM_BYTES)
            };
            let Some(Ok(next)) = items.next_if(fits) else { break };
            batch.extend([",", &next]);
        }
        let length =
            check_length(batch.len() + 1).map_err(|cause| Exit::Invalid.with(format!("an item {cause}")));
        Some(length.map(|()| batch + "]"))
    }))
}

/// Items for one request.
#[derive(Default)]
pub struct Portion {
    pub items: Vec<String>,
    bytes: usize,
}

impl Portion {
    pub fn push(&mut self, item: String) {
        self.bytes += serde_json::json!(item).to_string().len() + 1;
        self.items.push(item);
    }

    /// Whether one more might not fit. In JSON a byte can take six.
    pub fn is_full(&self) -> bool {
        self.items.len() >= limits::ITEMS_PER_REQUEST
            || self.bytes + 7 * limits::ITEM_BYTES > limits::BODY_BYTES
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::{super::Input, *};

    /// It arrives a byte at a time.
    pub fn read(input: Input, format: Format) -> Result<Vec<String>, String> {
        let source = Box::new(BufReader::with_capacity(1, io::Cursor::new(input.bytes)));
        let list = List { label: input.label, source, is_file: false };
        list.read(format).and_then(|(_, items)| items.collect()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_list_however_it_is_saved_gives_the_same_items() {
        for input in Input::as_saved("f", "it's \"a\".txt\n déjà vu\n# no comment\n") {
            assert_eq!(read(input, Format::Lines).unwrap(), ["it's \"a\".txt", " déjà vu", "# no comment"]);
        }
    }

    #[test]
    fn items_separated_by_nul_stay_as_they_are() {
        let input = || Input::of("f", "a \r\nb \0\0c\0");
        assert_eq!(read(input(), Format::Nul).unwrap(), ["a \r\nb ", "c"]);
        assert!(read(input(), Format::Lines).unwrap_err().starts_with("f, line 2: has a NUL byte; give -0"));
        assert!(read(Input::of("f", b"a\0\xe9"), Format::Nul).unwrap_err().starts_with("f, item 2: "));
    }

    #[test]
    fn an_item_may_be_as_long_as_the_limit_and_no_longer() {
        let lines = |length| read(Input::of("f", format!("a\n{}\n", "x".repeat(length))), Format::Lines);
        assert_eq!(lines(limits::ITEM_BYTES).unwrap().len(), 2);
        assert!(lines(limits::ITEM_BYTES + 1).unwrap_err().starts_with("f, line 2: is longer than"));
    }

    #[test]
    fn a_batch_ends_at_its_size_or_at_the_length_of_an_item() {
        let long = "x".repeat(20_000);
        let items = ["a", "\"b", "c", &long, &long].map(|item| Ok(item.to_owned()));
        let batches: Vec<_> = in_batches(Box::new(items.into_iter()), 2).map(Result::unwrap).collect();
        assert_eq!(
            batches,
            [r#"["a","\"b"]"#.to_owned(), format!(r#"["c","{long}"]"#), format!(r#"["{long}"]"#)]
        );
    }
}
