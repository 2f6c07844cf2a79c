//! Messages on a byte stream: a four-byte length, then the message in postcard's encoding.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::names::in_one_message;

/// The size of the largest message.
pub const MESSAGE_LIMIT: usize = 256 << 20;

/// The first message in each direction. postcard does not describe itself, so both ends must be one build.
pub const GREETING: &str = concat!("pardb ", env!("CARGO_PKG_VERSION"), "+", env!("PROTOCOL_HASH"));

/// A message of no length. It says only that the sender is alive, and [`receive`] passes over it.
pub const HEARTBEAT: [u8; 4] = [0; 4];

/// The abstract socket at which an agent takes guests, by the agent's pid or by its job's fingerprint.
pub fn guest_door(name: impl std::fmt::Display) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("pardb-guests-{name}"))
}

fn check_size(size: usize) -> io::Result<()> {
    if size > MESSAGE_LIMIT {
        let (size, limit) = (size >> 20, MESSAGE_LIMIT >> 20);
        return Err(io::Error::other(format!("a message of {size} MiB is above the limit of {limit} MiB")));
    }
    Ok(())
}

/// The bytes that carry `message`.
pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = in_one_message(|| postcard::to_extend(message, vec![0; 4])).map_err(io::Error::other)?;
    let size = bytes.len() - 4;
    check_size(size)?;
    bytes[..4].copy_from_slice(&(size as u32).to_le_bytes());
    Ok(bytes)
}

pub fn send(mut link: impl Write, message: &impl Serialize) -> io::Result<()> {
    link.write_all(&encode(message)?)
}

/// Whether [`receive`] would need no more than these bytes, which have no heartbeats.
pub fn has_whole_message(bytes: &[u8]) -> io::Result<bool> {
    let Some((size, rest)) = bytes.split_first_chunk() else { return Ok(false) };
    let size = u32::from_le_bytes(*size) as usize;
    check_size(size).map(|()| rest.len() >= size)
}

pub fn receive<T: DeserializeOwned>(mut link: impl Read) -> io::Result<T> {
    let mut size = HEARTBEAT;
    while size == HEARTBEAT {
        link.read_exact(&mut size)?;
    }
    let size = u32::from_le_bytes(size);
    check_size(size as usize)?;
    let mut bytes = Vec::new();
    link.take(size.into()).read_to_end(&mut bytes)?;
    if bytes.len() < size as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    in_one_message(|| postcard::from_bytes(&bytes)).map_err(io::Error::other)
}

/// Reads the peer's greeting, and refuses another version of pardb.
pub fn expect_greeting(link: impl Read) -> io::Result<()> {
    match receive::<String>(link)? {
        peer if peer == GREETING => Ok(()),
        peer => {
            Err(io::Error::new(io::ErrorKind::Unsupported, format!("{GREETING} cannot work with {peer}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Answer, Frame, Item, Message, Notation, Placing, Request, Stack, Value, mpi};

    #[test]
    fn another_version_is_refused_by_name() {
        let error = expect_greeting(&encode(&"pardb 0.0.0").unwrap()[..]).unwrap_err();
        assert!(error.to_string().contains("cannot work with pardb 0.0.0"));
        expect_greeting(&encode(&GREETING).unwrap()[..]).unwrap();
    }

    #[test]
    fn an_oversized_message_is_refused_unread() {
        assert!(receive::<Request>(&[0xff; 4][..]).unwrap_err().to_string().contains("limit"));
    }

    /// One message with most kinds of part.
    fn sample() -> Vec<u8> {
        let frame = Frame {
            function: Some("solve".into()),
            file: Some("a.c".into()),
            line: Some(3),
            ..Frame::default()
        };
        let stack = Stack {
            thread: 1,
            helper: false,
            frames: vec![frame; 3],
            first_level: 0,
            selected_level: 0,
            cut: None,
        };
        let value =
            Value::whole("", Notation::List, vec![Item::new("x", Value::Scalar("1.5".into())); 2], true);
        let record = mpi::Record {
            comms: [(1, Box::default())].into(),
            calls: vec![mpi::Call::default()],
            ..Default::default()
        };
        let answers = [
            ("1-99:2", Answer::Stack(stack)),
            ("0,3,4,9,11,12,20", Answer::Value(value)),
            ("7", Answer::Record(Ok(record.into()))),
        ];
        encode(&Message::Reply(Ok(answers
            .map(|(ranks, own)| (ranks.parse().unwrap(), own))
            .into_iter()
            .collect())))
        .unwrap()
    }

    #[test]
    fn a_name_is_sent_once_and_a_cut_message_is_refused() {
        let bytes = sample();
        assert_eq!(bytes.windows(5).filter(|own| own == b"solve").count(), 1);
        let read = receive::<Message>(&[&HEARTBEAT[..], &bytes].concat()[..]).unwrap();
        assert_eq!(format!("{read:?}").matches("solve").count(), 3);
        assert!((0..bytes.len()).all(|length| receive::<Message>(&bytes[..length]).is_err()));
    }

    #[test]
    fn a_value_that_is_nested_without_end_is_refused() {
        // A list whose only item is such a list.
        let body = [3, 0, 1, 1, 0].repeat(1_000_000);
        assert!(receive::<Value>(&[&(body.len() as u32).to_le_bytes()[..], &body].concat()[..]).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(2),
            failure_persistence: None,
            cases: 20_000,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_damaged_message_is_refused_or_read_without_a_panic(damage in proptest::collection::vec(any::<(usize, u8)>(), 1..6)) {
            let mut bytes = sample();
            let length = bytes.len() - 4;
            damage.into_iter().for_each(|(place, byte)| bytes[4 + place % length] = byte);
            prop_assert!(receive::<Request>(&bytes[..]).map_or(true, |own| encode(&own).is_ok()));
            prop_assert!(receive::<Placing>(&bytes[..]).map_or(true, |own| encode(&own).is_ok()));
            if let Ok(Message::Reply(Ok(answers))) = receive(&bytes[..]) {
                let again = receive(&encode(&answers).unwrap()[..]).unwrap();
                prop_assert_eq!(answers, again);
            }
        }

        #[test]
        fn whatever_decodes_encodes_again(body in proptest::collection::vec(0..12u8, 0..24)) {
            let framed = [&(body.len() as u32).to_le_bytes()[..], &body].concat();
            if let Ok(message) = receive::<Message>(&framed[..]) {
                let again: Message = receive(&encode(&message).unwrap()[..]).unwrap();
                prop_assert_eq!(format!("{again:?}"), format!("{message:?}"));
            }
        }
    }
}
