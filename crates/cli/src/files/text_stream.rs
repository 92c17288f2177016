//! Text that is decoded as it arrives, by the rules of [`Input::text`](super::Input::text).

use std::io::{self, BufRead, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, UTF_8};

/// It reads as UTF-8 in which every line ends in `\n`. All that comes before a fault is given before the error.
pub(super) struct TextStream {
    source: Box<dyn BufRead + Send>,
    /// `None` at the end.
    decoder: Option<Decoder>,
    decoded: Cursor<Vec<u8>>,
    is_after_return: bool,
    fault: Option<String>,
}

impl TextStream {
    pub fn new(source: Box<dyn BufRead + Send>) -> Self {
        let decoder = Some(UTF_8.new_decoder());
        Self { source, decoder, decoded: Cursor::default(), is_after_return: false, fault: None }
    }

    fn decode_more(&mut self, mut decoder: Decoder) -> io::Result<()> {
        let bytes = self.source.fill_buf()?;
        let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or_default();
        let (mut text, is_last) = (String::with_capacity(room), bytes.is_empty());
        let (result, used) = decoder.decode_to_string_without_replacement(bytes, &mut text, is_last);
        self.source.consume(used);
        if let Some(nul) = text.find('\0') {
            text.truncate(nul);
            let cause =
                "has a NUL byte; give -0 if that separates the items, or if it is UTF-16, save it as UTF-8";
            self.fault = Some(cause.to_owned());
        } else if matches!(result, DecoderResult::Malformed(..)) {
            self.fault = Some(format!("is not valid {}; save it as UTF-8", decoder.encoding().name()));
        } else if !is_last {
            self.decoder = Some(decoder);
        }
        let mut lines = text.into_bytes();
        lines.retain_mut(|byte| {
            let was_after_return = std::mem::replace(&mut self.is_after_return, *byte == b'\r');
            let is_kept = !(was_after_return && *byte == b'\n');
            *byte = if *byte == b'\r' { b'\n' } else { *byte };
            is_kept
        });
        self.decoded = Cursor::new(lines);
        Ok(())
    }
}

impl Read for TextStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let length @ 1.. = self.decoded.read(buffer)? {
                return Ok(length);
            }
            match (self.decoder.take(), &self.fault) {
                (Some(decoder), _) => self.decode_more(decoder)?,
                (None, Some(fault)) => return Err(io::Error::new(io::ErrorKind::InvalidData, fault.clone())),
                (None, None) => return Ok(0),
            }
        }
    }
}
