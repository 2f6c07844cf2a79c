//! Errors as they travel between processes. Code branches on the kind, and never on the message.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ErrorKind {
    /// No code needs to tell it from others.
    Other,
    /// A name of an expression is not in scope.
    UnknownSymbol,
    /// The system forbids tracing the process.
    PtraceDenied,
    /// The rank has answered, but there are too many different answers to list its own.
    Omitted,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    pub kind: ErrorKind,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// Stands for the answers that a report leaves out.
    pub fn omitted() -> Self {
        Self::new(
            ErrorKind::Omitted,
            "left out, since there are over 1,000 different answers; a prefix shows them",
        )
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::new(ErrorKind::Other, message)
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Self {
        Self::new(ErrorKind::Other, message)
    }
}

/// The message has the whole chain of contexts, and the kind is that of the first cause that has one.
impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        let kind = error.chain().find_map(|cause| Some(cause.downcast_ref::<Self>()?.kind));
        Self::new(kind.unwrap_or(ErrorKind::Other), format!("{error:#}"))
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;
    use crate::{Message, link};

    #[test]
    fn the_kind_survives_a_context_and_the_wire() {
        let cause: Result<(), _> = Err(Error::new(ErrorKind::PtraceDenied, "refused"));
        let sent = Message::Reply(Err(cause.context("cannot attach").unwrap_err().into()));
        let Message::Reply(Err(received)) = link::receive(&link::encode(&sent).unwrap()[..]).unwrap() else {
            panic!("the reply is no error");
        };
        assert_eq!(received, Error::new(ErrorKind::PtraceDenied, "cannot attach: refused"));
    }
}
