//! What a rank's record and its stack say together.

use protocol::mpi::Kind;

use crate::Sight;

impl Sight {
    /// An error handler may leave a call by an exception or a jump, which the record cannot know of.
    pub fn checked_against_stack(mut self) -> Self {
        let has_left =
            self.is_confirmed && self.posture.as_ref().is_some_and(|posture| !posture.is_in_recorded_call);
        match self.record.as_ref().ok().and_then(|record| record.calls.first()).filter(|_| has_left) {
            Some(call) => {
                self.record = Err(format!("its stack does not show the {} that it began", call.name))
            }
            None => _ = self.put_users_line(),
        }
        self
    }

    /// The recorded caller may be a binding without lines, such as Python's. For the call that the rank is still in, the
    /// stack has the user's line.
    fn put_users_line(&mut self) -> Option<()> {
        let (record, posture) = (self.record.as_mut().ok()?, self.posture.as_ref()?);
        let [call] = &mut record.calls[..] else { return None };
        let is_same_call = self.is_confirmed && posture.call.as_ref() == Some(&call.name);
        (is_same_call && call.frame.line.is_none() && posture.frame.line.is_some()).then_some(())?;
        let frame = &posture.frame;
        call.frame = frame.clone();
        for &index in &call.operations {
            // Those that a wait is for were begun elsewhere.
            let own = record.operations.get_mut(index).filter(|own| own.call == call.name)?;
            own.frame = frame.clone();
            let comm = record.comms.get_mut(&own.comm?)?;
            match own.kind {
                Kind::Collective(_) => comm.recent.get_mut(&own.ordinal)?.frame = frame.clone(),
                Kind::Send | Kind::SynchronousSend => {
                    comm.channels.get_mut(&(own.peer?, own.class))?.last_send.as_mut()?.1 = frame.clone()
                }
                _ => {}
            }
        }
        Some(())
    }

    /// Whether it is in a call that waits, by its record or else by its stack.
    pub fn is_in_call(&self) -> bool {
        self.record.as_ref().is_ok_and(|record| !record.calls.is_empty())
            || self.posture.as_ref().is_some_and(|posture| posture.call.is_some() && !posture.is_polling)
    }
}
