//! pardb's executable against real programs, launchers and terminals. One test program links faster than many.

mod attach;
mod breakpoints;
mod commands;
mod cores;
mod crashes;
mod debug_files;
mod doctor;
mod entering;
mod faults;
mod floats;
mod hangs;
mod harness;
mod launch;
mod looking;
mod oracle;
mod page;
mod patterns;
mod project;
mod ranks;
mod real_programs;
mod recorder;
mod running;
mod terminal;
mod unattended;
