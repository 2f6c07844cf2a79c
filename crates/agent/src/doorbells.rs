//! Tells which ranks have news that no signal announces: those behind stubs and GPU debuggers.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use anyhow::Result;
use ranks::Rank;
use rustix::event::{Timespec, epoll};

/// Its descriptor is readable when any rank's is.
#[derive(Clone)]
pub struct Doorbells(pub Rc<OwnedFd>);

impl Doorbells {
    pub fn new() -> Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?.into()))
    }

    /// It holds until the last copy of the descriptor is closed.
    pub fn add(&self, bell: impl AsFd, rank: Rank) -> Result<()> {
        Ok(epoll::add(&*self.0, bell, epoll::EventData::new_u64(rank.into()), epoll::EventFlags::IN)?)
    }

    /// In the order in which they became readable.
    pub fn rung(&self) -> Vec<Rank> {
        let mut events = [MaybeUninit::uninit(); 64];
        let ready = epoll::wait(&*self.0, &mut events, Some(&Timespec::default()));
        ready.iter().flat_map(|ready| ready.0.iter()).map(|event| event.data.u64() as Rank).collect()
    }
}
