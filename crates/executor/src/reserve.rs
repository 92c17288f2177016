//! How much of its disk an executor leaves free.

use std::{fmt, str::FromStr};

use bytesize::ByteSize;

#[derive(Clone, Copy, Debug)]
pub enum Reserve {
    Size(ByteSize),
    Percent(u8),
}

impl Reserve {
    pub(crate) fn bytes_of(self, disk_bytes: u64) -> u64 {
        match self {
            Self::Size(size) => size.as_u64(),
            Self::Percent(percent) => disk_bytes / 100 * u64::from(percent),
        }
    }
}

impl FromStr for Reserve {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let reserve = match text.strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|percent| *percent < 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Size),
        };
        reserve.ok_or("give a size such as 10GiB, or a whole percentage below 100 such as 15%")
    }
}

impl fmt::Display for Reserve {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Size(size) => size.fmt(formatter),
            Self::Percent(percent) => write!(formatter, "{percent}%"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_a_size_or_a_share_of_the_disk() {
        let of_a_megabyte =
            |text: &str| text.parse().ok().map(|reserve: Reserve| reserve.bytes_of(1_000_000));
        assert_eq!(
            ["2KiB", "16%", "100%", "-1%", "%"].map(of_a_megabyte),
            [Some(2048), Some(160_000), None, None, None]
        );
    }
}
