//! Checking that a partial answer is the part that was asked for, as RFC 9110 has a client do.

use std::ops::Range;

use reqwest::{Response, header};

/// Whether the `Content-Range` of a 206 names exactly `wanted`, of `total_bytes` where both sides know that.
pub(crate) fn is_range(response: &Response, wanted: &Range<u64>, total_bytes: Option<u64>) -> bool {
    let sent = response.headers().get(header::CONTENT_RANGE).and_then(|range| range.to_str().ok());
    sent.and_then(|sent| sent.split_once('/')).is_some_and(|(range, total)| {
        range.eq_ignore_ascii_case(&format!("bytes {}-{}", wanted.start, wanted.end - 1))
            && total_bytes.is_none_or(|bytes| total == "*" || total == bytes.to_string())
    })
}
