//! A short session over a stub, beside GDB's on the same stub. A relay between the two counts the round trips.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use xtask::{root, run_quietly};

use super::{Bench, RUNS, Target, Trial, commands, row};

const SYSROOT: &str = "/usr/aarch64-linux-gnu";

#[derive(Default)]
struct Count {
    /// Requests that were sent after an answer had come.
    round_trips: u32,
    is_awaiting: bool,
}

fn relay(mut from: UnixStream, mut to: UnixStream, count: &Mutex<Count>, is_client: bool) {
    let mut bytes = vec![0; 1 << 20];
    while let Ok(length @ 1..) = from.read(&mut bytes) {
        if let (true, Ok(mut count)) = (bytes[..length].contains(&b'#'), count.lock()) {
            count.round_trips += u32::from(is_client && !count.is_awaiting);
            count.is_awaiting = is_client;
        }
        to.write_all(&bytes[..length]).ok();
    }
    to.shutdown(std::net::Shutdown::Both).ok();
}

/// Gives the seconds and the round trips. The stub speaks on its standard input, or listens at the socket `stub`.
fn session(bench: &Bench, stub: &str, client: &Trial) -> Result<[f64; 2]> {
    let [door, socket] = ["door", "stub"].map(|name| bench.folder.path().join(name));
    [&door, &socket].into_iter().for_each(|path| drop(std::fs::remove_file(path)));
    let (listener, (mut link, theirs)) = (UnixListener::bind(door)?, UnixStream::pair()?);
    let [input, output] = [theirs.try_clone()?, theirs].map(std::os::fd::OwnedFd::from);
    let mut child =
        bench.shell(&format!("exec {stub}")).stdin(input).stdout(output).stderr(Stdio::null()).spawn()?;
    // The stub's own start is no part of the session.
    std::thread::sleep(Duration::from_millis(300));
    if socket.exists() {
        link = UnixStream::connect(socket)?;
    }
    let count = Arc::<Mutex<Count>>::default();
    let shared = count.clone();
    std::thread::spawn(move || -> std::io::Result<()> {
        let client = listener.accept()?.0;
        let (back, forth, own) = (link.try_clone()?, client.try_clone()?, shared.clone());
        std::thread::spawn(move || relay(back, forth, &own, false));
        relay(client, link, &shared, true);
        Ok(())
    });
    let begun = Instant::now();
    bench.output(client)?;
    let seconds = begun.elapsed().as_secs_f64();
    child.kill().and_then(|()| child.wait())?;
    Ok([seconds, count.lock().map_or(0, |count| count.round_trips).into()])
}

pub fn sessions(bench: &Bench) -> Result<()> {
    let mut cross = Command::new("aarch64-linux-gnu-gcc");
    run_quietly(
        cross.args(["-g", "-O0", "-o", "hot-arm"]).arg(root().join("bench/hot.c")).current_dir(&bench.folder),
    )?;
    let list =
        commands(&[&["break main", "continue", "bt"][..], &["next"; 10], &["print i", "kill"]].concat());
    let qemu = format!("qemu-aarch64 -L {SYSROOT} -g stub ./hot-arm 100");
    for (name, stub, program, sysroot) in
        [("gdbserver", "gdbserver - ./hot 100", "hot", "/"), ("QEMU", &qemu, "hot-arm", SYSROOT)]
    {
        let trials = [
            format!("pardb connect --nx --batch --program {program} --sysroot {sysroot}{list} unix:door"),
            format!("gdb-multiarch -nx -batch -ex 'set sysroot {sysroot}' -ex 'target remote door'{list} {program}"),
        ]
        .map(|line| Trial(line, "$1 = "));
        let mut figures = [const { Vec::new() }; 2];
        for (trial, index) in trials.iter().zip(0..2).cycle().take(2 * RUNS) {
            figures[index].push(session(bench, stub, trial)?);
        }
        let [own, theirs] =
            figures.map(|mut all| *all.select_nth_unstable_by(RUNS / 2, |a, b| a[0].total_cmp(&b[0])).1);
        for (index, unit) in ["s", "trips"].into_iter().enumerate() {
            row(
                &format!("over a stub, {name}"),
                unit,
                own[index],
                "gdb",
                theirs[index],
                own[index] / theirs[index],
                Target::AtMost(0.5),
            );
        }
    }
    Ok(())
}
