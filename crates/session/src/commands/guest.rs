//! Joining a job that runs under `pardb run`. Its agent keeps the ranks, and serves this session too.

use anyhow::Result;
use logging::LogError;
use protocol::Request;
use ranks::RankSet;

use crate::Session;
use crate::job_state::JobState;

impl Session {
    /// The session's agent must be such a job's. One that `controls` the job stops it.
    pub(super) fn join(&mut self, controls: bool) -> Result<()> {
        self.begin_job(JobState::new(false, self.wanted_ranks.clone()));
        let mut joined = self.request(Request::Join { controls }).map(drop);
        if controls {
            joined = joined
                .and_then(|()| self.send_settings())
                .and_then(|()| self.request(Request::Interrupt(RankSet::all())))
                .and_then(|_| self.send_breakpoints());
        }
        joined.inspect_err(|_| {
            self.leave_as_guest();
            self.job = None;
        })
    }

    /// `pardb run` then puts its own breakpoints back, and lets the job go on.
    pub(crate) fn leave_as_guest(&mut self) {
        if let Some(own) = self.own_agent.take() {
            std::mem::replace(&mut self.agent, own).close(true);
            // It has missed what was set meanwhile.
            self.send_settings()
                .and_then(|()| self.send_breakpoints())
                .log_error("update this session's own agent");
        }
    }
}
