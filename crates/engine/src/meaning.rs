//! What the names in a breakpoint's condition stand for at all of its hits, in the order of [`crate::lookup`].

use formula::Formula;
use symbols::{Anchors, FileAddress, Global, Place, Storage, Variable, Wanted};
use target::RegisterKind;
use values::{Context, Meaning, Names, Object};

use crate::context::{FrameContext, register_type};
use crate::loaded::Mapped;
use crate::offload::KernelRun;

impl FrameContext<'_> {
    fn anchors(&self, code: Mapped) -> Anchors {
        let viewpoint = self.viewpoint.filter(|own| own.code == code);
        // Without a thread pointer, only a block at a fixed distance from it is found.
        let pointer = Formula::register(self.space().target.architecture().abi().thread_pointer);
        let block = crate::tls::block(self.space(), code, 0)
            .map_or(Formula::unknown(), |offset| pointer.plus(offset));
        let mut anchors = Anchors {
            pc: viewpoint.map_or(FileAddress(0), |own| own.address),
            bias: code.bias,
            frame_address: Formula::unknown(),
            frame_base: Formula::unknown(),
            thread_block: block,
        };
        if let Some(own) = viewpoint {
            let rule = code.module.unwind_rule(own.address);
            anchors.frame_address =
                rule.map_or(Formula::unknown(), |rule| rule.frame_address_formula(&anchors));
            let base = own.function.frame_base(own.address);
            anchors.frame_base = base.map_or(Formula::unknown(), |base| base.formula(&anchors, None));
        }
        anchors
    }

    /// In a kernel or a shared loop, the debug information may be wrong, which only a frame shows.
    fn meaning_of_local(&self, variable: &'static Variable) -> Option<Meaning> {
        let viewpoint = self.viewpoint?;
        if self.find_description_fault(variable).is_some()
            || self.is_shared_vla(variable)
            || self.find_host_of_bounds(variable).is_some()
        {
            return None;
        }
        let anchors = self.anchors(viewpoint.code);
        let is_indirect =
            matches!(variable.storage_at(viewpoint.address), Storage::Located(place) if place.is_indirect());
        if viewpoint.code.runtime.is_none()
            && (!variable.artificial || variable.is_argument || self.is_fortran())
        {
            return Some(Meaning::Variable(variable, anchors));
        }
        let (_, call) = self.frame.filter(|_| !is_indirect)?;
        let described =
            Object::of_variable(variable, &self.machine(viewpoint.code), viewpoint.address).ok()?;
        let real =
            self.of_work_item(variable, self.loop_counter(variable).unwrap_or(described.clone())).ok()?;
        if real.why_absent().is_some() || !std::sync::Arc::ptr_eq(&real.ty, &described.ty) {
            return None;
        }
        if real.home == described.home {
            return Some(Meaning::Variable(variable, anchors));
        }
        let offset = self.loop_counter(variable)?.address()?.wrapping_sub(call.frame_address?);
        Some(Meaning::Placed(real.ty, Place::Memory(anchors.frame_address.clone().plus(offset)), anchors))
    }
}

impl Names for FrameContext<'_> {
    fn meaning(&self, name: &str, file: Option<&str>) -> Option<Meaning> {
        if file.is_none() && !self.is_hidden_by_using(name) {
            if let Some(variable) = self.find_local(name) {
                return self.meaning_of_local(variable);
            }
            let members = self.find_local("this").map(|this| Object::gone(this.ty().clone()).member_names());
            match members.unwrap_or_default() {
                members if members.contains(&name) => return Some(Meaning::MemberOfThis),
                members if members.contains(&"this") => return None,
                _ => {}
            }
            if let Some((_, variable)) = self.host_with(name) {
                return variable
                    .is_static()
                    .then_some(Meaning::Variable(variable, self.anchors(self.viewpoint?.code)));
            }
        }
        let Some((code, Global::Variable(variable))) = self.find_global(name, Wanted::Value, file) else {
            return self.find(name, file).ok().map(Meaning::Constant);
        };
        Some(match self.moved_to_program(code, variable) {
            Some(address) => {
                Meaning::Placed(variable.ty().clone(), Place::Memory(address.into()), self.anchors(code))
            }
            None => Meaning::Variable(variable, self.anchors(code)),
        })
    }

    /// The user's own variables may change while the rank runs.
    fn meaning_of_dollar(&self, name: &str) -> Option<Meaning> {
        match self.space().target.architecture().find_register(name) {
            Some((number, kind @ (RegisterKind::Integer { .. } | RegisterKind::DataPointer))) => {
                let anchors = self.anchors(self.space().loaded.program()?);
                Some(Meaning::Placed(register_type(kind), Place::Value(Formula::register(number)), anchors))
            }
            _ => matches!(name, "_rank" | "_size").then(|| self.dollar(name).ok().map(Meaning::Constant))?,
        }
    }

    fn work_item_id(&self, axis: u64) -> Option<Formula> {
        let run = KernelRun::find(self.process, self.stack, 0)?;
        run.runtime.id_formula(&run, usize::try_from(axis).ok().filter(|&axis| axis < 3)?)
    }
}
