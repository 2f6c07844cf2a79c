//! The signals that the front end gets.

use anyhow::Result;
use crossbeam_channel::Receiver;
use protocol::Signal;
use signal_hook::consts::*;

/// Gives each Ctrl-C, and with `passes_on` all that is meant for the job.
pub fn listen(passes_on: bool) -> Result<Receiver<Signal>> {
    let ignored =
        job::status_field(std::process::id(), "SigIgn").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    // What `nohup` has had ignored must stay so, for the launcher too.
    let heeded =
        agent::list_forwarded_signals().filter(|signal| ignored.unwrap_or(0) >> (signal - 1) & 1 == 0);
    let mut signals =
        signal_hook::iterator::Signals::new(if passes_on { heeded.collect() } else { vec![SIGINT] })?;
    let (sender, receiver) = crossbeam_channel::unbounded();
    std::thread::spawn(move || signals.forever().try_for_each(|signal| sender.send(Signal(signal))));
    Ok(receiver)
}

/// Dies of the signal that the job has died of. A shell's loop ends at Ctrl-C only if its command has died of SIGINT.
/// It returns for a signal that would write a core file of pardb.
pub fn die_of(signal: Signal) -> std::io::Result<()> {
    if [SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM].contains(&signal.0) {
        signal_hook::low_level::emulate_default_handler(signal.0)?;
    }
    Ok(())
}
