//! How packets are framed, packed and checked.

use anyhow::{Context, Result, bail, ensure};

/// The largest packet that is taken, before or after its runs are unpacked.
pub const PACKET_LIMIT: usize = 1 << 20;

#[derive(Debug, PartialEq)]
pub enum Incoming {
    Reply(Vec<u8>),
    /// The stub has sent it unasked.
    Notification(Vec<u8>),
    /// It wants the last packet again.
    Nack,
}

fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, &byte| sum.wrapping_add(byte))
}

pub fn frame(body: &str) -> String {
    format!("${body}#{:02x}", checksum(body.as_bytes()))
}

/// Takes the first whole packet off the front of `buffer`.
pub fn take(buffer: &mut Vec<u8>) -> Result<Option<Incoming>> {
    buffer.drain(..buffer.iter().take_while(|&&byte| byte == b'+').count());
    let kind = match buffer.first() {
        None => return Ok(None),
        Some(b'-') => return Ok(buffer.drain(..1).next().map(|_| Incoming::Nack)),
        Some(b'$') => Incoming::Reply,
        Some(b'%') => Incoming::Notification,
        Some(_) => bail!("it has sent `{}`, which is no packet", sample(buffer)),
    };
    let Some(end) = memchr::memchr(b'#', buffer).filter(|end| end + 3 <= buffer.len()) else {
        ensure!(buffer.len() <= PACKET_LIMIT, "it has sent a packet above the limit of 1 MiB");
        return Ok(None);
    };
    let stated = number(&buffer[end + 1..end + 3]);
    // lldb-server does not work it out once the link counts as reliable.
    let is_whole = stated == Some(0) || stated == Some(checksum(&buffer[1..end]).into());
    ensure!(is_whole, "it has sent a packet with a wrong checksum");
    let body = unpack(&buffer[1..end])?;
    buffer.drain(..end + 3);
    Ok(Some(kind(body)))
}

/// `x*N` stands for a run of `x`, whose length is in the character N.
fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    let (mut body, mut bytes) = (Vec::with_capacity(packed.len()), packed.iter().copied());
    while let Some(byte) = bytes.next() {
        if byte != b'*' {
            body.push(byte);
            continue;
        }
        let run = body.last().copied().zip(bytes.next().and_then(|count| count.checked_sub(29)));
        let (repeated, count) = run.context("it has sent a badly packed packet")?;
        body.resize(body.len() + usize::from(count), repeated);
        ensure!(body.len() <= PACKET_LIMIT, "it has sent a packet above the limit of 1 MiB");
    }
    Ok(body)
}

/// Binary data has `}` before each byte that would mean something, and a bit of that byte flipped.
pub fn unescape(data: &[u8]) -> Vec<u8> {
    let mut bytes = data.iter().copied();
    let next =
        || bytes.next().and_then(|byte| if byte == b'}' { Some(bytes.next()? ^ 0x20) } else { Some(byte) });
    std::iter::from_fn(next).collect()
}

pub fn number(digits: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// The start of some bytes, for a message.
pub fn sample(bytes: &[u8]) -> impl std::fmt::Display {
    bytes[..bytes.len().min(60)].trim_ascii().escape_ascii()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::{description, reply};
    use super::*;

    #[test]
    fn runs_and_escapes_are_undone() {
        let mut buffer = format!("+{}%Stop:W00#", frame("0* }]")).into_bytes();
        let Some(Incoming::Reply(body)) = take(&mut buffer).unwrap() else { panic!("no reply") };
        assert_eq!(unescape(&body), b"0000}");
        assert_eq!(take(&mut buffer).unwrap(), None);
        buffer.extend(b"01");
        assert!(take(&mut buffer).unwrap_err().to_string().contains("checksum"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(8), ..ProptestConfig::default() })]

        #[test]
        fn packets_survive_any_cut(bodies in prop::collection::vec("[^$#*]{0,20}", 1..5), cut in 1..9usize) {
            let (mut buffer, mut taken) = (Vec::new(), Vec::new());
            for piece in bodies.iter().map(|body| frame(body)).collect::<String>().as_bytes().chunks(cut) {
                buffer.extend(piece);
                taken.extend(std::iter::from_fn(|| take(&mut buffer).unwrap()));
            }
            prop_assert_eq!(taken, Vec::from_iter(bodies.into_iter().map(|body| Incoming::Reply(body.into()))));
        }

        #[test]
        fn nothing_that_a_stub_says_is_a_panic(
            text in "[$%TSWXwF]?([0-9a-f]{1,20}|[#*};:,.p-]|thread:|watch:|fork:|exec:|reason:|description:|é|<reg |name=\"|bitsize=\"|regnum=\"|offset=\"|\"|/>){0,14}",
        ) {
            for mut buffer in [text.clone().into_bytes(), frame(&text).into_bytes()] {
                while let Ok(Some(Incoming::Reply(body) | Incoming::Notification(body))) = take(&mut buffer) {
                    prop_assert!(unescape(&body).len() <= PACKET_LIMIT);
                }
            }
            prop_assert!(reply::Stop::parse(text.as_bytes()).is_err() || text.starts_with(['T', 'S', 'W', 'X', 'w']));
            prop_assert!(description::Description::read(|_| Ok(text.clone().into_bytes())).is_err());
        }
    }
}
