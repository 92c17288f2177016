//! Aligned text for a terminal.

use std::fmt::Display;

use comfy_table::{CellAlignment, Table, presets};
use slackwater_model::{Time, words};

/// Something that is listed.
pub trait Row {
    /// The headings. One that starts with `>` is of numbers, and aligned to the right.
    const COLUMNS: &[&str];

    fn cells(&self) -> Vec<String>;
}

/// Without rows it is the headings alone, so that a script can always skip one line.
pub fn of<T: Row>(rows: &[T]) -> String {
    let headings = T::COLUMNS.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect();
    align(std::iter::once(headings).chain(rows.iter().map(T::cells)), T::COLUMNS)
}

/// One line for each name and value. Those without a value are left out.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    align(fields.into_iter().filter_map(|(name, value)| Some(vec![name.to_owned(), value?])), &["", ""])
}

fn align(rows: impl Iterator<Item = Vec<String>>, headings: &[&str]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.map(|cells| cells.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Users' text on one line, with nothing in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in words::without_direction_overrides(text).chars() {
        match character.is_control() {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub fn or_all(names: &[String]) -> String {
    if names.is_empty() { "all".to_owned() } else { names.join(",") }
}

pub fn bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// `3 min ago`, or `in 2 h`.
pub fn when(time: Time) -> String {
    words::relative(time, now())
}

pub fn now() -> Time {
    Time::by_own_clock()
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Row for (&'static str, u32) {
        const COLUMNS: &[&str] = &["NAME", ">COUNT"];

        fn cells(&self) -> Vec<String> {
            vec![self.0.to_owned(), self.1.to_string()]
        }
    }

    #[test]
    fn columns_line_up_whatever_the_text_and_no_escape_gets_through() {
        let expected = "NAME          COUNT\n日本é             7\n\\u{1b}[2J\\na   1000";
        assert_eq!(of(&[("日本é", 7), ("\x1b[2J\na", 1000)]), expected);
    }
}
