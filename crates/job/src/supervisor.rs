//! Finds the agent that is in charge of a process.

use crate::processes::{preloads_of, tracer_of, words_of};

/// Returns the pid of the process's tracer, or else of the pardb agent that has preloaded its library into the process.
pub fn find_supervisor(pid: u32) -> Option<u32> {
    // The library's path is `/proc/PID/./fd/N`, and the kernel keeps the initial environment.
    let preloader = || {
        let path = preloads_of(pid).into_iter().next()?;
        let (agent, _) = path.to_str()?.strip_prefix("/proc/")?.split_once("/./fd/")?;
        let agent = agent.parse().ok()?;
        // The agent may have ended.
        (!words_of(agent).is_empty()).then_some(agent)
    };
    tracer_of(pid).or_else(preloader)
}
