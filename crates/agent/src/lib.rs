//! The ranks of one node. The agent traces them all from one thread, and merges their answers with those of the agents
//! that report to it.

mod agent;
mod arrivals;
mod attach;
mod branches;
mod cards;
mod cores;
mod debuginfod;
mod dial;
mod doorbells;
mod family;
mod gpu;
mod guests;
mod input;
mod intake;
mod job_script;
mod launch;
mod link;
mod listener;
mod log;
mod monitor;
mod news;
mod node;
mod output;
mod privileged;
mod reach;
mod requests;
mod search;
mod signals;
mod sources;
mod starter;
mod stubs;
mod summon;
mod system;
mod watch;

pub use agent::serve;
pub use job::AGENT_WORD;
pub use job_script::run_launcher;
pub use node::{NODE_WORD, serve_made_up, serve_node};
pub use signals::list_forwarded_signals;
pub use starter::{STARTER_WORD, start};
pub use summon::VERSION_WORD;
pub use system::{restore_inherited_signals, suspend_process};

/// The first argument of the process that runs a job script's launcher.
pub const LAUNCH_ARGUMENT: &std::ffi::CStr = recorder::monitor::LAUNCH_ARGUMENT;
