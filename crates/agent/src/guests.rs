//! Guests: further front ends that join a job under `pardb run`, since a process can have only one tracer.

use std::collections::BTreeMap;
use std::os::unix::net::{UnixListener, UnixStream};

use anyhow::{Result, ensure};
use protocol::{Event, link};

use crate::agent::Agent;
use crate::link::{HOST, Inbound, Link, Wire};
use crate::listener::LocalListener;

#[derive(Default)]
pub struct Guests {
    listeners: Vec<LocalListener>,
    links: BTreeMap<u32, Link>,
    last_number: u32,
    /// The one that may stop and resume the job.
    controller: Option<u32>,
    /// The front end whose request is being answered.
    pub asker: u32,
}

impl Agent {
    /// Accepts guests under `name` until the front end is gone.
    pub fn listen_for_guests(&mut self, name: &str) -> Result<()> {
        let mailbox = self.mailbox.clone();
        let listener = UnixListener::bind_addr(&link::guest_door(name)?)?;
        let listener = LocalListener::spawn(listener, move |socket, _| mailbox.post(Inbound::Guest(socket)))?;
        self.guests.listeners.push(listener);
        Ok(())
    }

    pub fn welcome(&mut self, socket: UnixStream) {
        self.guests.last_number += 1;
        let (number, link) = (self.guests.last_number, Link::default());
        // What is news to the others is part of how the job stands for this one.
        self.tell_news(true);
        self.guests
            .links
            .extend(link.connect(Wire::Local(socket), number, self.mailbox.clone()).map(|()| (number, link)));
    }

    /// Tells the guest how the job stands.
    pub fn join(&mut self, controls: bool) -> Result<()> {
        if controls {
            ensure!(
                self.guests.controller.is_none(),
                "another pardb is attached to this job; leave that one first"
            );
            self.guests.controller = Some(self.guests.asker);
            self.link.tell(Event::Guest(true));
        }
        self.asker().inspect(|link| self.standing().into_iter().for_each(|event| link.tell(event)));
        Ok(())
    }

    pub fn see_off(&mut self, guest: u32) {
        self.guests.links.remove(&guest);
        if self.guests.controller.take_if(|controller| *controller == guest).is_some() {
            self.link.tell(Event::Guest(false));
        }
    }

    pub fn asker(&self) -> Option<&Link> {
        if self.guests.asker == HOST { Some(&self.link) } else { self.guests.links.get(&self.guests.asker) }
    }

    pub fn tell_all(&self, event: Event) {
        self.guests.links.values().for_each(|guest| guest.tell(event.clone()));
        self.link.tell(event);
    }

    /// For what the asker knows already, since it is its own doing.
    pub fn tell_others(&self, event: Event) {
        let all = self.guests.links.iter().chain([(&HOST, &self.link)]);
        all.filter(|(number, _)| **number != self.guests.asker)
            .for_each(|(_, link)| link.tell(event.clone()));
    }
}
