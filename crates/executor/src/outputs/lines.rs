//! Sending each line to the part of its key, in bounded memory. Within a part the lines keep their order.
//!
//! The file is taken in runs, each of which is written back over itself in the order of the parts. A part is then one
//! piece of each run.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    ops::Range,
    os::unix::fs::FileExt,
};

use slackwater_model::{Split, limits};

use super::packer::{Packer, unwritable};
use crate::{failure::Failure, partitions::Written};

const RUN_BYTES: u64 = 8 << 20;
/// A larger file has longer runs, since each has a piece of every part.
const MOST_RUNS: u64 = 1024;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A line with too few fields has the empty key.
fn key<'a>(line: &'a [u8], split: &Split) -> &'a [u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    let Some(position) = split.partition_by.and_then(|field| (field as usize).checked_sub(1)) else {
        return line;
    };
    match split.separator.as_ref().and_then(|text| text.bytes().next()) {
        Some(separator) => line.split(|byte| *byte == separator).nth(position),
        None => {
            line.split(|byte| matches!(byte, b' ' | b'\t')).filter(|field| !field.is_empty()).nth(position)
        }
    }
    .unwrap_or_default()
}

pub(super) fn split(raw: Written, split: &Split, packer: &mut Packer) -> Result<(), Failure> {
    let Written::File(path) = &raw else { return Err(unwritable(io::ErrorKind::NotFound.into())) };
    let file = File::options().read(true).write(true).open(path).map_err(unwritable)?;
    let run_bytes = RUN_BYTES.max(file.metadata().map_err(unwritable)?.len() / MOST_RUNS);
    let (mut lines, mut line) = (BufReader::with_capacity(256 << 10, &file), Vec::new());
    // Each run as the offsets at which its parts begin, and its end. The last one stays in memory.
    let (mut runs, mut last) = (Vec::<Vec<u64>>::new(), vec![Vec::new(); split.parts as usize]);
    let (mut written, mut held) = (0, 0);
    while (&mut lines).take(limits::LINE_BYTES as u64 + 1).read_until(b'\n', &mut line).map_err(unwritable)?
        > 0
    {
        if line.len() > limits::LINE_BYTES {
            return Err(Failure::Command(format!(
                "a line is longer than {} bytes, which `partition_by` allows",
                limits::LINE_BYTES
            )));
        }
        if held >= run_bytes {
            file.write_all_at(&last.concat(), written).map_err(unwritable)?;
            let ends = last.iter_mut().scan(written, |end, part| {
                *end += std::mem::take(part).len() as u64;
                Some(*end)
            });
            runs.push([written].into_iter().chain(ends).collect());
            (written, held) = (written + held, 0);
        }
        if !line.ends_with(b"\n") {
            line.push(b'\n');
        }
        held += line.len() as u64;
        last[(crc32fast::hash(key(&line, split)) % split.parts) as usize].append(&mut line);
    }
    last.iter().enumerate().try_for_each(|(part, rest)| {
        let pieces = runs.iter().map(|run| Box::new(Piece(&file, run[part]..run[part + 1])) as Box<dyn Read>);
        packer.add(pieces.chain([Box::new(&rest[..]) as _]), false)
    })
}

struct Piece<'a>(&'a File, Range<u64>);

impl Read for Piece<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (self.1.end - self.1.start).min(buffer.len() as u64);
        self.0.read_exact_at(&mut buffer[..length as usize], self.1.start)?;
        self.1.start += length;
        Ok(length as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_the_same_however_its_line_was_saved() {
        for (field, separator, lines) in [
            (1, None, &["k", "k v\n", "  k\tv\r\n", "\u{feff}k v\n", "k\r\n"][..]),
            (2, None, &["a  k\n", "b\tk c\r\n"]),
            (3, Some(","), &["a,,k\r\n", ",b c,k,d"]),
            (0, None, &["k\n", "k\r\n", "k"]),
        ] {
            let split =
                Split { parts: 1, partition_by: Some(field), separator: separator.map(str::to_owned) };
            assert!(lines.iter().all(|line| key(line.as_bytes(), &split) == b"k"), "{lines:?}");
            assert_eq!(key(b"\n", &split), b"");
        }
    }
}
