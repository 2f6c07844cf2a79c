//! Kernels, the devices that run them, and their work-items.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Frame;

/// A work-item's place, in the order that the kernel's source uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Coordinates(pub [i64; 3]);

impl fmt::Display for Coordinates {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(out, "{{{x}, {y}, {z}}}")
    }
}

impl std::str::FromStr for Coordinates {
    type Err = anyhow::Error;

    /// Reads `5`, `5,2` or `{5, 2, 0}`.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        let parts = text.trim().trim_start_matches('{').trim_end_matches('}').split(',');
        match parts.map(|part| part.trim().parse()).collect::<Result<Vec<_>, _>>() {
            Ok(given) if given.len() <= 3 => {
                Ok(Self([0, 1, 2].map(|axis| given.get(axis).copied().unwrap_or(0))))
            }
            _ => anyhow::bail!("`{text}` is not a work-item; write X, X,Y or X,Y,Z"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Device {
    /// Absent where the runtime does not let it be found out.
    pub number: Option<u32>,
    pub name: String,
}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            Some(number) => write!(out, "device {number} ({})", self.name),
            None => write!(out, "{}", self.name),
        }
    }
}

/// What a thread does on a device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Task {
    pub device: Device,
    pub kernel: Arc<str>,
    /// The error says why it is not known.
    pub item: Result<Coordinates, String>,
    /// After a failure: the host's calls that have submitted the kernel, the latest first.
    pub submitted: Vec<Frame>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Kernel {
    pub name: Arc<str>,
    pub device: Device,
    /// Where its own code begins.
    pub frame: Frame,
    /// How many threads are in it.
    pub threads: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coordinates_are_read_as_they_are_typed_and_shown() {
        for text in ["5,2", " 5 , 2,0", "{5, 2, 0}"] {
            assert_eq!(text.parse::<Coordinates>().unwrap().to_string(), "{5, 2, 0}");
        }
        assert!(["", "1,2,3,4", "x", "1,,2", "1 2"].iter().all(|text| text.parse::<Coordinates>().is_err()));
    }
}
