//! Warns of the end of a Slurm allocation, at which the launcher and the agents are killed along with the ranks.

use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};

/// How long before the end the warning comes. A short job gets a third of its time.
const MARGIN: Duration = Duration::from_secs(30);
/// A job that ends sooner than this costs Slurm no question.
const FIRST_LOOK: Duration = Duration::from_secs(2);
/// A limit can be changed.
const LONGEST_SLEEP: Duration = Duration::from_secs(900);

/// Gives the time that is left, once.
pub fn watch() -> Receiver<Duration> {
    let (sender, warning) = bounded(1);
    let Ok(job) = std::env::var("SLURM_JOB_ID") else { return warning };
    std::thread::spawn(move || {
        let (mut sleep, mut margin) = (FIRST_LOOK, None);
        loop {
            std::thread::sleep(sleep);
            let left = job::slurm::time_left(&job).unwrap_or(Duration::MAX);
            match left
                .checked_sub(*margin.get_or_insert(MARGIN.min(left / 3)))
                .filter(|rest| rest.as_secs() > 0)
            {
                Some(rest) => sleep = rest.min(LONGEST_SLEEP),
                None => return sender.send(left),
            }
        }
    });
    warning
}
