//! The names in frames, which come by the thousand in one message. Each is sent once, and is one string at the far end.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
enum Name {
    Absent,
    New(Arc<str>),
    /// By the order in which they were new.
    Again(usize),
}

thread_local! {
    static SENT: RefCell<FxHashMap<Arc<str>, usize>> = RefCell::default();
    static RECEIVED: RefCell<Vec<Arc<str>>> = RefCell::default();
}

/// Encodes or decodes one message.
pub fn in_one_message<T>(work: impl FnOnce() -> T) -> T {
    let outcome = work();
    SENT.take();
    RECEIVED.take();
    outcome
}

pub fn serialize<S: Serializer>(name: &Option<Arc<str>>, serializer: S) -> Result<S::Ok, S::Error> {
    let spelled = |name: &Arc<str>| {
        SENT.with_borrow_mut(|sent| match sent.get(name) {
            Some(&index) => Name::Again(index),
            None => {
                sent.insert(name.clone(), sent.len());
                Name::New(name.clone())
            }
        })
    };
    name.as_ref().map_or(Name::Absent, spelled).serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Arc<str>>, D::Error> {
    let name = Name::deserialize(deserializer)?;
    RECEIVED.with_borrow_mut(|received| match name {
        Name::Absent => Ok(None),
        Name::New(name) => {
            received.push(name.clone());
            Ok(Some(name))
        }
        Name::Again(index) => {
            received.get(index).cloned().map(Some).ok_or_else(|| Error::custom("an unknown name"))
        }
    })
}
