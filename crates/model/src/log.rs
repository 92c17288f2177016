//! What is kept of an attempt's standard error: its start, its end, and how much lay between.
//!
//! An offset counts the bytes of the whole as UTF-8, so it means the same while the attempt runs and afterwards.

use crate::limits::{LOG_BYTES, LOG_HEAD_BYTES};

/// Around the number of bytes that are left out.
const GAP: (&str, &str) = ("\nslackwater: ", " bytes are left out here\n");

#[derive(Clone, Debug, Default)]
pub struct Log {
    head: String,
    left_out: u64,
    tail: String,
}

impl Log {
    /// Reads what [`Log::kept`] wrote, or any other text.
    pub fn read(text: &str) -> Self {
        let with_gap = (LOG_HEAD_BYTES - 3..=LOG_HEAD_BYTES).find_map(|end| {
            let (head, rest) = text.split_at_checked(end)?;
            let (number, tail) = rest.strip_prefix(GAP.0)?.split_once(GAP.1)?;
            Some((head, u64::try_from(number.parse::<i64>().ok()?).ok()?, tail))
        });
        let (head, left_out, tail) = with_gap.unwrap_or(("", 0, text));
        let mut log = Self::default();
        log.push(head, LOG_BYTES);
        log.left_out += left_out;
        log.push(tail, LOG_BYTES);
        log
    }

    /// Afterwards it has at most `tail_bytes` of the end. A NUL is replaced, since Postgres refuses it.
    pub fn push(&mut self, text: &str, tail_bytes: usize) {
        let is_in_head = self.tail.is_empty() && self.left_out == 0;
        let text = if text.contains('\0') { &text.replace('\0', "\u{fffd}") } else { text };
        let room = if is_in_head { LOG_HEAD_BYTES - self.head.len() } else { 0 };
        let (head, rest) = text.split_at(text.floor_char_boundary(room));
        self.head += head;
        let (dropped, rest) = rest.split_at(rest.ceil_char_boundary(rest.len().saturating_sub(tail_bytes)));
        let room = if dropped.is_empty() { tail_bytes - rest.len() } else { 0 };
        let excess = self.tail.ceil_char_boundary(self.tail.len().saturating_sub(room));
        self.tail.drain(..excess);
        self.tail += rest;
        self.left_out += (excess + dropped.len()) as u64;
    }

    /// The offset of its end.
    pub fn end(&self) -> u64 {
        (self.head.len() + self.tail.len()) as u64 + self.left_out
    }

    pub fn is_mid_line(&self) -> bool {
        self.tail.chars().next_back().or(self.head.chars().next_back()).is_some_and(|last| last != '\n')
    }

    /// What it has from `offset` on, with a line in place of what is left out.
    pub fn since(&self, offset: u64) -> String {
        fn rest(text: &str, offset: u64) -> &str {
            &text[text.ceil_char_boundary(usize::try_from(offset).unwrap_or(usize::MAX))..]
        }
        let tail_start = self.head.len() as u64 + self.left_out;
        let gap = match tail_start.saturating_sub(offset).min(self.left_out) {
            0 => String::new(),
            missed => format!("{}{missed}{}", GAP.0, GAP.1),
        };
        [rest(&self.head, offset), &gap, rest(&self.tail, offset.saturating_sub(tail_start))].concat()
    }

    /// As it is stored once its attempt has ended.
    pub fn kept(mut self) -> String {
        self.push("", LOG_BYTES);
        self.since(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_means_the_same_before_and_after_it_is_stored() {
        for unit in ["a", "é", "€x", "😀\n"] {
            let (whole, mut log) = (unit.repeat(30_000), Log::default());
            (0..30).for_each(|_| log.push(&unit.repeat(1000), 4 * LOG_BYTES));
            let kept = log.kept();
            let stored = Log::read(&kept);
            assert_eq!((stored.end(), stored.clone().kept()), (whole.len() as u64, kept.clone()));
            assert_eq!(Log::read(&whole).kept(), kept);
            let late = whole.len() - 100 * unit.len();
            assert_eq!(stored.since(late as u64), whole[late..]);
            assert!(kept.starts_with(&unit.repeat(800)) && kept.ends_with(&unit.repeat(3000)));
            assert!(stored.since(6000).starts_with(GAP.0) && stored.since(u64::MAX).is_empty());
        }
    }

    #[test]
    fn a_short_one_is_kept_whole() {
        let whole = "x".repeat(LOG_HEAD_BYTES + LOG_BYTES);
        assert_eq!([&whole, "a\0b"].map(|text| Log::read(text).kept()), [&whole, "a\u{fffd}b"]);
    }
}
