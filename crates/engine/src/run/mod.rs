//! Run control. What the user wants of a process is kept apart from what each thread is really doing, and
//! after every event the threads are moved towards what is wanted.

mod breakpoints;
mod call;
mod control;
mod count;
mod entering;
mod events;
mod failures;
mod faults;
mod filters;
mod float;
mod guards;
mod line_step;
mod loading;
mod locate;
mod step;
mod traps;
mod waiting;
mod watch;
mod watched;
mod work_item;

pub use breakpoints::Breakpoints;
pub use call::{Calls, Pending};
pub use control::Control;
pub use failures::Failures;
pub use faults::Fault;
pub use filters::Filters;
pub use guards::Guards;
pub use loading::Loading;
pub use locate::locate;
pub use traps::Traps;
pub use watch::Watches;
