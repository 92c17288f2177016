//! The files that people write, as they really save them.

mod amoro;
mod document;
mod group;
pub(crate) mod items;
mod job;
mod rows;
mod text_stream;

use std::{
    fs,
    io::{self, Read},
    path::Path,
};

pub use document::Document;
use encoding_rs::{Encoding, UTF_8};
pub use group::GroupFile;
pub use job::JobFile;

use crate::failure::Exit;

/// A file's content, and the name by which messages know it.
pub struct Input {
    pub label: String,
    bytes: Vec<u8>,
}

impl Input {
    pub fn of(label: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self { label: label.to_owned(), bytes: bytes.into() }
    }

    /// `-` is standard input.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        let (label, read) = match path.to_str() {
            Some("-") => ("standard input".to_owned(), io::stdin().read_to_end(&mut bytes)),
            _ => (
                path.display().to_string(),
                fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
            ),
        };
        read.map_err(|error| Exit::Invalid.with(format!("cannot read {label}: {error}")))?;
        Ok(Self { label, bytes })
    }

    /// UTF-8, or what a byte-order mark says, with every line ending in `\n`.
    pub fn text(&self) -> anyhow::Result<String> {
        let (text, encoding, is_damaged) = UTF_8.decode(&self.bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let line_of = |character| text.split(character).next().unwrap_or_default().matches('\n').count() + 1;
        if text.contains('\0') {
            let cause = "has a NUL byte, so this is not text, or is UTF-16 without a byte-order mark; save it as UTF-8";
            return Err(self.fault(line_of('\0'), cause));
        }
        if is_damaged {
            let cause = format!("is not valid {}; save it as UTF-8", Encoding::name(encoding));
            return Err(self.fault(line_of(char::REPLACEMENT_CHARACTER), &cause));
        }
        Ok(text)
    }

    pub fn fault(&self, line: usize, cause: &str) -> anyhow::Error {
        Exit::Invalid.with(format!("{}, line {line}: {cause}", self.label))
    }
}

#[cfg(test)]
impl Input {
    /// The same lines as editors on other systems save them.
    pub(crate) fn as_saved(label: &str, clean: &str) -> Vec<Self> {
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let untidy = format!("\n{}\n", clean.replace('\n', " \t\n\n"));
        let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        let forms = [
            clean.into(),
            clean.trim_end().into(),
            clean.replace('\n', "\r").into(),
            untidy.into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            windows.clone().into(),
        ];
        forms.into_iter().map(|bytes: Vec<u8>| Self::of(label, bytes)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_unicode_is_refused_with_its_line() {
        let refusal = |bytes: &[u8]| Input::of("f", bytes).text().unwrap_err().to_string();
        assert_eq!(refusal(b"a\r\ncaf\xe9\r\n"), "f, line 2: is not valid UTF-8; save it as UTF-8");
        assert!(refusal(b"a\0b\0").starts_with("f, line 1: has a NUL byte"));
    }
}
