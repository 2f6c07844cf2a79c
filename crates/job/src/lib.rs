//! What pardb knows of jobs from the outside: launcher lines, programs on disk, running processes, and their nodes.

mod containers;
mod discover;
pub mod gpu;
mod hosts;
mod launcher;
mod line;
mod needs;
mod nodes;
mod placement;
mod processes;
mod program;
mod sighting;
pub mod slurm;
mod supervisor;

pub use containers::{gains_privilege, is_container};
pub use discover::{Found, Selector, discover, ranks_below};
pub use hosts::{expand_hosts, host_name, is_this_host};
pub use launcher::{LAUNCHER_PREFIXES, forward_variable, is_launcher, is_launcher_command, widen_list};
pub use line::JobLine;
pub use needs::Needs;
pub use nodes::{AGENT_WORD, Whereabouts, agents_near, whereabouts};
pub use placement::Placement;
pub use processes::{
    birth, descendants, foreign_root, launcher_above, launcher_from, live_path, mapped_files, preloads_of,
    stat_of, status_field, tracer_of, variable_of, words_of,
};
pub use program::{check_program, find_program, is_core, is_mpi_library, is_wrapper, links_mpi};
pub use sighting::{Sighted, sightings};
pub use supervisor::find_supervisor;
