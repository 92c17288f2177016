//! The rows of a CSV or TSV as items.

use std::io::{BufRead, Cursor, Read};

use csv::{ReaderBuilder, StringRecord, Trim};
use serde_json::json;
use slackwater_model::{ItemForm, words::count};

use super::items::{Items, check_length};
use crate::failure::Exit;

/// On a tie the last wins.
const DELIMITERS: [u8; 4] = *b"|\t;,";
/// The reader takes a quote that is never closed for one long cell. So this is read last, which no text can contain.
const END: &str = "\0";

/// The first row names the columns. A TSV has no quoting, so its quotes are text.
pub(super) fn read(
    label: String,
    mut text: impl BufRead + Send + 'static,
    is_tsv: bool,
) -> anyhow::Result<(Option<Vec<String>>, Items)> {
    let fault = move |line: u64, cause: String| Exit::Invalid.with(format!("{label}, line {line}: {cause}"));
    let mut head = String::new();
    while head.trim().is_empty() {
        let line = head.lines().count() as u64 + 1;
        if text.read_line(&mut head).map_err(|error| fault(line, error.to_string()))? == 0 {
            return Ok((None, Box::new(std::iter::empty())));
        }
    }
    let unquoted = String::from_iter(head.split('"').step_by(2));
    let likeliest = DELIMITERS.into_iter().max_by_key(|it| unquoted.trim().matches(char::from(*it)).count());
    let mut reader = ReaderBuilder::new()
        .delimiter(likeliest.filter(|_| !is_tsv).unwrap_or(b'\t'))
        .quoting(!is_tsv)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(Cursor::new(head).chain(text).chain(Cursor::new(format!("\n{END}"))));

    let mut next_row = {
        let fault = fault.clone();
        move || loop {
            let mut row = StringRecord::new();
            let read = reader.read_record(&mut row);
            let has_one = read.map_err(|error| fault(reader.position().line(), error.to_string()))?;
            // The position of a row is that of the blank lines before it, so this counts back from its end.
            let breaks = row.as_slice().matches('\n').count() as u64;
            let line = reader.position().line().saturating_sub(1 + breaks);
            if !has_one || row.as_slice() == END {
                return Ok(None);
            } else if row.as_slice().contains(END) {
                return Err(fault(line + 1, "has a quote that is not closed".to_owned()));
            } else if !row.as_slice().is_empty() {
                return Ok(Some((line, row)));
            }
        }
    };
    let Some((line, header)) = next_row()? else { return Ok((None, Box::new(std::iter::empty()))) };
    let columns =
        Vec::from_iter(header.iter().filter(|name| ItemForm::can_name_a_column(name)).map(String::from));
    if let Some((_, twice)) = columns.iter().enumerate().find(|(at, name)| columns[..*at].contains(name)) {
        return Err(fault(line, format!("names two columns {twice}")));
    }
    let items = std::iter::from_fn(move || {
        let item = |(line, row)| item_of(&header, &row).map_err(|cause| fault(line, cause));
        Some(next_row().transpose()?.and_then(item))
    });
    Ok((Some(columns), Box::new(items)))
}

fn item_of(header: &StringRecord, row: &StringRecord) -> Result<String, String> {
    let width = |row: &StringRecord| {
        Vec::from_iter(row).iter().rposition(|cell| !cell.is_empty()).map_or(0, |at| at + 1)
    };
    if row.len() < width(header) || width(row) > header.len() {
        let (cells, columns) = (count(row.len(), "cell"), count(width(header), "column"));
        return Err(format!("has {cells}, but the first row names {columns}"));
    }
    if row.iter().eq(header) {
        return Err("repeats the header; remove it".to_owned());
    }
    let named = header.iter().zip(row).filter(|(name, _)| ItemForm::can_name_a_column(name));
    let item = format!(
        "{{{}}}",
        Vec::from_iter(named.map(|(name, cell)| format!("{}:{}", json!(name), json!(cell)))).join(",")
    );
    check_length(item.len()).map(|()| item)
}

#[cfg(test)]
mod tests {
    use super::super::{
        Input,
        items::{Format, tests::read},
    };

    #[test]
    fn a_table_however_it_is_saved_gives_the_same_rows() {
        let rows = [r#"{"size":"1,5","né":"a \"b\""}"#, r#"{"size":"","né":"c"}"#];
        for (table, format) in [
            ("size,né\n\"1,5\",\"a \"\"b\"\"\"\n,c\n", Format::Csv),
            (";size;né;\n0;1,5;a \"b\";\n;;;\n1;; c\n", Format::Csv),
            ("size\tné\n1,5\ta \"b\"\n\tc\n", Format::Tsv),
        ] {
            for input in Input::as_saved("f", table) {
                assert_eq!(read(input, format).unwrap(), rows, "{table}");
            }
        }
    }

    #[test]
    fn a_row_that_would_be_misread_is_refused_with_its_line() {
        for (table, refusal) in [
            ("a,b\n1,2\n\n3\n", "f, line 4: has 1 cell, but the first row names 2 columns"),
            ("a,b\n\"1\n1\",2,3", "f, line 2: has 3 cells, but the first row names 2 columns"),
            ("a,b\n1,\"2\n3,4\n", "f, line 2: has a quote that is not closed"),
            ("a,b\n1,2\na,b\n", "f, line 3: repeats the header; remove it"),
            ("\na,b,a\n", "f, line 2: names two columns a"),
        ] {
            assert_eq!(read(Input::of("f", table), Format::Csv).unwrap_err(), refusal);
        }
    }
}
