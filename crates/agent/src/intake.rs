//! Reads requests from a socket without ever waiting, even for the rest of one that has begun.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use protocol::{Request, link};
use rustix::io::Errno;
use rustix::net::RecvFlags;

pub struct Intake {
    socket: UnixStream,
    /// The start of a message.
    bytes: Vec<u8>,
    has_greeted: bool,
    has_ended: bool,
    last_look: Instant,
}

impl Intake {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, bytes: Vec::new(), has_greeted: false, has_ended: false, last_look: Instant::now() }
    }

    /// `hear` gets each whole request, and at last the error that has ended the link. Says whether more can come.
    pub fn take(&mut self, rest: Duration, mut hear: impl FnMut(io::Result<Request>)) -> bool {
        if !self.has_ended && self.last_look.elapsed() >= rest {
            self.last_look = Instant::now();
            if let Err(error) = self.read(&mut hear) {
                self.has_ended = true;
                hear(Err(error));
            }
        }
        !self.has_ended
    }

    fn read(&mut self, hear: &mut impl FnMut(io::Result<Request>)) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        match rustix::net::recv(&self.socket, &mut buffer, RecvFlags::DONTWAIT) {
            Ok((_, 0)) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(((fresh, _), _)) => self.bytes.extend_from_slice(fresh),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut rest = &self.bytes[..];
        while link::has_whole_message(rest)? {
            match std::mem::replace(&mut self.has_greeted, true) {
                true => hear(Ok(link::receive(&mut rest)?)),
                false => link::expect_greeting(&mut rest)?,
            }
        }
        self.bytes.drain(..self.bytes.len() - rest.len());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn requests_come_whole_and_in_order_however_the_bytes_are_cut() {
        let requests = [Request::Cancel, Request::Input(Some(vec![7; 300])), Request::Kill];
        let mut bytes = link::encode(&link::GREETING).unwrap();
        requests.iter().for_each(|own| bytes.extend(link::encode(own).unwrap()));
        for length in 1..=bytes.len() {
            let ((mut writer, reader), mut heard) = (UnixStream::pair().unwrap(), Vec::new());
            let mut intake = Intake::new(reader);
            for piece in bytes.chunks(length) {
                writer.write_all(piece).unwrap();
                assert!(intake.take(Duration::ZERO, |own| heard.push(own.unwrap())));
            }
            assert_eq!(format!("{heard:?}"), format!("{requests:?}"));
            drop(writer);
            let mut errors = 0;
            (0..2)
                .for_each(|_| assert!(!intake.take(Duration::ZERO, |own| errors += u32::from(own.is_err()))));
            assert_eq!(errors, 1);
        }
    }
}
