//! Small helpers for text that people read, and for text that came from a process.

/// `1 task`, `2 tasks`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// The first `max_bytes` of `text`, fit for Postgres, which refuses a NUL.
pub fn clean_head(text: &str, max_bytes: usize) -> String {
    text[..text.floor_char_boundary(max_bytes)].replace('\0', "\u{fffd}")
}

/// The last `max_bytes` of `text`, fit for Postgres.
pub fn clean_tail(text: &str, max_bytes: usize) -> String {
    text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..].replace('\0', "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_between_characters_and_nul_is_replaced() {
        assert_eq!(clean_head("a\0éé", 5), "a\u{fffd}é");
        assert_eq!(clean_tail("éé\0z", 5), "é\u{fffd}z");
    }
}
