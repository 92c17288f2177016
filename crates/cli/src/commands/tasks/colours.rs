//! Someone else's log on a terminal: its text and colours, and nothing more that a terminal would act on.

use anstyle_parse::{DefaultCharAccumulator, Params, Parser, Perform};

use crate::table::printable;

const RESET: &str = "\x1b[0m";

pub(super) fn only_colours(log: &str) -> String {
    let (mut parser, mut shown) = (Parser::<DefaultCharAccumulator>::new(), Shown::default());
    log.replace("\r\n", "\n").bytes().for_each(|byte| parser.advance(&mut shown, byte));
    shown.text + if shown.has_colours { RESET } else { "" }
}

#[derive(Default)]
struct Shown {
    text: String,
    has_colours: bool,
}

impl Perform for Shown {
    fn print(&mut self, character: char) {
        self.text += &printable(character.encode_utf8(&mut [0; 4]));
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\t' => self.text.push('\t'),
            // A line that would be written over is shown too.
            b'\n' | b'\r' => self.text.push('\n'),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, parameters: &Params, intermediates: &[u8], is_too_long: bool, action: u8) {
        if action == b'm' && intermediates.is_empty() && !is_too_long {
            let spell = |parts: &[u16]| Vec::from_iter(parts.iter().map(u16::to_string)).join(":");
            self.text += &format!("\x1b[{}m", Vec::from_iter(parameters.iter().map(spell)).join(";"));
            self.has_colours = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_colours_pass_and_no_other_code_does() {
        for (log, shown) in [
            ("é\tb\r\n1%\r2%\n", "é\tb\n1%\n2%\n"),
            ("\x1b[1;38:5:9m\x1b[Kred", "\x1b[1;38:5:9mred\x1b[0m"),
            ("a\x1b[2J\x1b[6n\x1b[>4;2m\x1bc\x07\x08b", "ab"),
            ("a\x1b]52;c;eA==\x07\x1bP$qm\x1b\\b", "ab"),
            ("\u{9b}2J", "\\u{9b}2J"),
        ] {
            assert_eq!(only_colours(log), shown);
        }
    }
}
