//! How a set is spelled: `0-3,7`, and with a step `0-998:2`.

use std::fmt;
use std::str::FromStr;

use crate::set::Stride;
use crate::{MAX_RANK, RankSet};

/// With more ranges than this, a set is spelled with steps where people read it.
const PLAIN_RANGES: usize = 14;
/// Fewer ranks in equal steps are listed one by one.
const SHORTEST_STRIDE: u32 = 5;

impl fmt::Display for Stride {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { first, last, .. } if first == last => write!(out, "{first}"),
            Self { first, last, step: 1 } => write!(out, "{first}-{last}"),
            Self { first, last, step } => write!(out, "{first}-{last}:{step}"),
        }
    }
}

impl RankSet {
    fn ranges(&self) -> impl Iterator<Item = Stride> + '_ {
        self.strides(u32::MAX)
    }

    fn cut_after(&self, limit: usize) -> String {
        if self.ranges().nth(PLAIN_RANGES).is_none() {
            return self.to_string();
        }
        let parts: Vec<_> =
            self.strides(SHORTEST_STRIDE).take(limit + 3).map(|own| own.to_string()).collect();
        match parts.len() > limit + 2 {
            true => format!("{},... ({} in all)", parts[..limit].join(","), self.len()),
            false => parts.join(","),
        }
    }

    /// For people. Only a set that would fill a screen is cut short.
    pub fn label(&self) -> String {
        self.cut_after(256)
    }

    /// As [`Self::label`], but any scattered set is cut short.
    pub fn brief(&self) -> String {
        self.cut_after(12)
    }

    /// `rank 3` or `ranks 0-3`, for use in a sentence.
    pub fn named(&self) -> String {
        format!("rank{} {}", if self.len() == 1 { "" } else { "s" }, self.label())
    }

    pub fn named_briefly(&self) -> String {
        format!("rank{} {}", if self.len() == 1 { "" } else { "s" }, self.brief())
    }
}

/// Plain ranges only, which is what scripts get.
impl fmt::Display for RankSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        (0..)
            .zip(self.ranges())
            .try_for_each(|(index, own)| write!(out, "{}{own}", if index == 0 { "" } else { "," }))
    }
}

impl fmt::Debug for RankSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "[{self}]")
    }
}

/// Why a text is not a rank set.
#[derive(Debug, PartialEq, Eq)]
pub struct BadRankSet(String);

impl fmt::Display for BadRankSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "bad rank set: {}; write it like 0-3,7", self.0)
    }
}

impl std::error::Error for BadRankSet {}

impl FromStr for RankSet {
    type Err = BadRankSet;

    fn from_str(text: &str) -> Result<Self, BadRankSet> {
        let number = |word: &str| match word.trim() {
            "" => Err(BadRankSet(format!("a number is missing in \"{}\"", text.trim()))),
            word if !word.bytes().all(|byte| byte.is_ascii_digit()) => {
                Err(BadRankSet(format!("\"{word}\" is not a rank")))
            }
            word => (word.parse().ok().filter(|&rank| rank <= MAX_RANK))
                .ok_or_else(|| BadRankSet(format!("{word} is above the limit of {MAX_RANK}"))),
        };
        let stride = |part: &str| {
            let (range, step) = part.split_once(':').unwrap_or((part, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (number(first)?, number(last)?, number(step)?) {
                (first, last, _) if first > last => Err(BadRankSet(format!("{first}-{last} runs backwards"))),
                (.., 0) => Err(BadRankSet("a step of 0 gets nowhere".into())),
                (first, last, step) => {
                    let mut set = Self::default();
                    set.append_stride(Stride { first, last, step });
                    Ok(set)
                }
            }
        };
        Ok(Self::union_of(&text.split(',').map(stride).collect::<Result<Vec<_>, _>>()?))
    }
}
