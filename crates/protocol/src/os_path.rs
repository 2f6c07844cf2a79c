//! Serialises paths as bytes, for `#[serde(with = "crate::os_path")]`. serde's own encoding refuses a path that is not
//! UTF-8.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A path, or a container of paths.
pub trait Paths {
    type Encoded: Serialize + DeserializeOwned;

    fn encode(&self) -> Self::Encoded;
    fn decode(encoded: Self::Encoded) -> Self;
}

impl Paths for PathBuf {
    type Encoded = OsString;

    fn encode(&self) -> OsString {
        self.into()
    }

    fn decode(encoded: OsString) -> Self {
        encoded.into()
    }
}

impl Paths for Option<PathBuf> {
    type Encoded = Option<OsString>;

    fn encode(&self) -> Self::Encoded {
        self.as_ref().map(Paths::encode)
    }

    fn decode(encoded: Self::Encoded) -> Self {
        encoded.map(PathBuf::from)
    }
}

impl Paths for Vec<PathBuf> {
    type Encoded = Vec<OsString>;

    fn encode(&self) -> Self::Encoded {
        self.iter().map(Paths::encode).collect()
    }

    fn decode(encoded: Self::Encoded) -> Self {
        encoded.into_iter().map(PathBuf::from).collect()
    }
}

pub fn serialize<P: Paths, S: Serializer>(paths: &P, serializer: S) -> Result<S::Ok, S::Error> {
    paths.encode().serialize(serializer)
}

pub fn deserialize<'de, P: Paths, D: Deserializer<'de>>(deserializer: D) -> Result<P, D::Error> {
    P::Encoded::deserialize(deserializer).map(P::decode)
}
