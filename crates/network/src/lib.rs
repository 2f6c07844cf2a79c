//! Byte streams between nodes, over TLS 1.3. Only those who have a job's secret can make one, or accept one.

mod credentials;
mod dial;
mod door;
mod tls;

pub use credentials::{Credentials, Secret, cryptography};
pub use dial::{Failure, dial, own_addresses};
pub use door::Door;
pub use tls::{Reader, SILENCE, Stream, Writer};

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{Ipv4Addr, SocketAddr, TcpStream};
    use std::sync::mpsc::{Receiver, channel};

    use super::*;

    fn credentials() -> Credentials {
        Credentials::new(Credentials::new_secret().unwrap()).unwrap()
    }

    fn door(credentials: &Credentials) -> (Door, [SocketAddr; 1], Receiver<Stream>) {
        let (sender, streams) = channel();
        let place = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let door = Door::open(Some(place), credentials, move |stream| sender.send(stream).unwrap()).unwrap();
        let address = SocketAddr::new(place.ip(), door.port());
        (door, [address], streams)
    }

    #[test]
    fn both_ways_carry_much_at_once() {
        let own = credentials();
        let (_door, address, streams) = door(&own);
        let text: Vec<u8> = (0..9_000_000u32).map(|index| (index % 251) as u8).collect();
        let text = &text;
        // A reader that is dropped cuts the link, so both must outlive the slower writer.
        let (mut readers, writers): (Vec<_>, Vec<_>) =
            [dial(&address, &own).unwrap(), streams.recv().unwrap()]
                .into_iter()
                .map(|stream| (stream.reader, stream.writer))
                .unzip();
        std::thread::scope(|scope| {
            for (reader, mut writer) in readers.iter_mut().zip(writers) {
                reader.set_patience(std::time::Duration::MAX).unwrap();
                scope.spawn(move || writer.write_all(text).unwrap());
                scope.spawn(move || {
                    let mut read = vec![0; text.len()];
                    reader.read_exact(&mut read).unwrap();
                    assert!(read == *text && reader.read(&mut [0]).unwrap() == 0);
                });
            }
        });
    }

    #[test]
    fn strangers_get_nothing_and_keep_nobody_out() {
        let own = credentials();
        let (_door, address, streams) = door(&own);
        let idle: Vec<_> = (0..300).map(|_| TcpStream::connect(address[0]).unwrap()).collect();
        let failure = dial(&address, &credentials()).err().unwrap();
        assert!(failure.is_final && failure.to_string().contains("not this job's"), "{failure}");
        // It knows the door's public key, as anybody does who has knocked, and claims it too.
        let impostor = credentials().posing_as(&own);
        assert!(dial(&address, &impostor).is_ok_and(|mut stream| stream.reader.read(&mut [0]).is_err()));

        dial(&address, &own).unwrap().writer.write_all(b"!").unwrap();
        let mut first = [0];
        streams.recv().unwrap().reader.read_exact(&mut first).unwrap();
        assert_eq!(&first, b"!");
        assert_eq!((&idle[0]).read(&mut first).unwrap(), 0);
        assert!(streams.try_recv().is_err());
    }

    #[test]
    fn a_door_that_only_claims_the_key_is_refused() {
        let own = credentials();
        let (_door, address, streams) = door(&credentials().posing_as(&own));
        assert!(dial(&address, &own).is_err() && streams.try_recv().is_err());
    }

    #[test]
    fn a_closed_door_is_final_and_named() {
        let own = credentials();
        let (door, address, _) = door(&own);
        drop(door);
        let failure = dial(&address, &own).err().unwrap();
        assert!(
            failure.is_final && failure.to_string().starts_with(&format!("{} (", address[0])),
            "{failure}"
        );
    }
}
