//! Reads the recorder's record out of a rank, which may be running or may have overwritten it.

use std::collections::HashMap;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Pod;
use engine::Scene;
use protocol::Frame;
use protocol::mpi::*;
use ranks::Rank;
use recorder::abi::Abi;
use recorder::calls::{CALLS, Flow, Role, Shape, Sync, Which};
use recorder::record::{self as raw, ANY, epoch, gap, state};

const DAMAGED: &str = "its record is damaged";

pub fn table<T: Pod>(scene: &Scene, address: u64, count: usize, limit: usize) -> Result<Vec<T>> {
    ensure!(count <= limit, DAMAGED);
    let mut entries = vec![T::zeroed(); count];
    scene.read(address, bytemuck::cast_slice_mut(&mut entries))?;
    Ok(entries)
}

/// Finds the record by its header, in the data of a recorder that another build of pardb has preloaded.
fn search_for_record(scene: &Scene) -> Option<u64> {
    const SEARCH_LIMIT: u64 = 4 << 20;
    let start = scene.find_foreign_recorder_data()?;
    let is_record = |&address: &u64| {
        let has_version = scene.word(address).is_some_and(|word| word as u32 == raw::VERSION);
        has_version
            && table::<raw::Header>(scene, address, 1, 1).is_ok_and(|headers| {
                let raw::Header { phase, abi, comms, library: [library_start, library_end], .. } = headers[0];
                matches!(phase, raw::phase::ACTIVE | raw::phase::FINALIZED)
                    && (abi as usize) < Abi::ALL.len()
                    && (3..=raw::COMM_LIMIT).contains(&(comms as usize))
                    && library_start % 4096 == 0
                    && (1..1 << 32).contains(&library_end.wrapping_sub(library_start))
            })
    };
    (start..start.saturating_add(SEARCH_LIMIT)).step_by(8).find(is_record)
}

pub fn header(scene: &Scene) -> Result<(u64, raw::Header)> {
    let address = scene
        .hidden_symbol(raw::SYMBOL)
        .or_else(|| search_for_record(scene))
        .context("it runs without the recorder")?;
    Ok((address, table(scene, address, 1, 1)?[0]))
}

/// Nothing, if the recorder is not there or the program's calls do not reach it.
pub fn phase(scene: &Scene) -> Option<u32> {
    Some(header(scene).ok()?.1.phase).filter(|&phase| phase != raw::phase::UNSTARTED || !has_own_mpi(scene))
}

/// As MPI has it, which need not be what the launcher meant.
pub fn world_size(scene: &Scene) -> Option<u32> {
    let (address, header) =
        header(scene).ok().filter(|found| found.1.version == raw::VERSION && found.1.comms > 1)?;
    Some(
        table::<raw::Comm>(scene, address + offset_of!(raw::Record, comms) as u64, 2, header.comms as usize)
            .ok()?[1]
            .size,
    )
}

fn has_own_mpi(scene: &Scene) -> bool {
    scene.symbol("PMPI_Init", |_| false).is_some() || !scene.libraries().any(job::is_mpi_library)
}

fn pulse_of(header: &raw::Header) -> Pulse {
    Pulse {
        progress: header.progress,
        polls: header.polls,
        is_waiting: header.waiting > 0,
        ..Pulse::default()
    }
}

pub fn pulse(scene: &Scene) -> Result<Pulse> {
    let header = header(scene)?.1;
    ensure!(matches!(header.phase, raw::phase::ACTIVE | raw::phase::FINALIZED), "its record has not begun");
    Ok(pulse_of(&header))
}

fn gap_text(code: u32) -> Option<String> {
    let text = match code {
        0 => return None,
        gap::FULL => "the record has overflowed",
        gap::ERROR => "an MPI call has returned an error",
        gap::REENTERED => "MPI was called from a handler, or left by a jump",
        gap::THREADS => "several threads were in MPI at once without MPI_THREAD_MULTIPLE",
        gap::TOOL => "a profiling tool or a language binding reaches MPI past the recorder",
        gap::ABANDONED => "an active request was freed or a send was cancelled",
        gap::UNMODELLED => "a call that the recorder does not model (MPI_Isendrecv) was used",
        gap::DIRECT_LOOKUP => {
            "the program has got an MPI function from dlsym, and calls to that are not recorded"
        }
        gap::DEEP_BINDING => "a library was opened with RTLD_DEEPBIND, and its MPI calls are not recorded",
        gap::TAIL_CALL => "a callback has made an MPI call that could not be recorded",
        _ => DAMAGED,
    };
    Some(text.into())
}

struct Reader<'a> {
    scene: &'a Scene<'a>,
    abi: Abi,
    datatypes: Vec<raw::Datatype>,
    comms: Vec<raw::Comm>,
    /// For each communicator that is not a regular range, its members.
    lists: HashMap<u32, Vec<i32>>,
    frames: HashMap<u64, Frame>,
    record: Record,
    /// For each operation that may have a receive buffer: its index in `record`, and its offset in `ReceiveBuffers`.
    buffer_entries: Vec<(usize, usize)>,
}

pub fn read(scene: &Scene) -> Result<Record> {
    Ok(read_tables(scene)?.record)
}

/// The memory that pending operations receive into. For a derived datatype, it is as long as the data.
pub fn read_receive_buffers(scene: &Scene) -> Result<Vec<Range<u64>>> {
    let reader = read_tables(scene)?;
    let table = scene.hidden_symbol(raw::BUFFERS_SYMBOL).context("its recorder does not note buffers")?;
    let mut buffers = Vec::new();
    for &(index, offset) in &reader.buffer_entries {
        let operation = &reader.record.operations[index];
        let receives = matches!(operation.kind, Kind::Receive | Kind::Collective(_));
        let start = scene.word(table + offset as u64).context(DAMAGED)?;
        if receives && start != 0 {
            buffers
                .extend(start.checked_add(operation.bytes.unwrap_or(operation.count)).map(|end| start..end));
        }
    }
    Ok(buffers)
}

fn read_tables<'a>(scene: &'a Scene<'a>) -> Result<Reader<'a>> {
    let (address, header) = header(scene)?;
    match header.phase {
        raw::phase::UNSTARTED if has_own_mpi(scene) => {
            bail!("its MPI is linked statically, or not loaded yet")
        }
        raw::phase::UNSTARTED => bail!("it has not been seen to finish MPI_Init"),
        raw::phase::FOREIGN => bail!("the recorder does not know its MPI library"),
        _ => ensure!(header.version == raw::VERSION, "its recorder is that of another version of pardb"),
    }
    let at = |offset: usize| address + offset as u64;
    let mut reader = Reader {
        scene,
        abi: *Abi::ALL.get(header.abi as usize).context(DAMAGED)?,
        datatypes: table(scene, at(offset_of!(raw::Record, datatypes)), raw::TYPE_LIMIT, raw::TYPE_LIMIT)?,
        comms: table(scene, at(offset_of!(raw::Record, comms)), header.comms as usize, raw::COMM_LIMIT)?,
        lists: HashMap::new(),
        frames: HashMap::new(),
        buffer_entries: Vec::new(),
        record: Record {
            pulse: pulse_of(&header),
            last_poll: (header.polls > 0).then(|| recorded_call(header.last_poll)),
            has_finalized: header.phase == raw::phase::FINALIZED,
            is_multithreaded: header.has_multiple_threads != 0,
            gap: gap_text(header.gap),
            ..Record::default()
        },
    };
    // The record's peers are world ranks, so they would be matched with the wrong ranks.
    if header.world_rank != scene.get_rank() {
        reader.record.gap = Some(format!("it is rank {} of its MPI_COMM_WORLD", header.world_rank));
    }
    reader.record.finalized = (header.finalized_from != 0).then(|| reader.frame(header.finalized_from));
    (1..header.comms).try_for_each(|index| reader.add_comm(index))?;
    let mut channels =
        table(scene, at(offset_of!(raw::Record, channels)), header.channels as usize, raw::CHANNEL_LIMIT)?;
    let mut slots =
        table(scene, at(offset_of!(raw::Record, slots)), header.slots as usize, raw::THREAD_LIMIT)?;
    if let Some(first) =
        slots.first_mut().filter(|first: &&mut raw::Slot| first.thread != 0 && header.waiting > 0)
    {
        reader.settle_quick_call(first, &mut channels, &header);
    }
    for channel in channels.iter().skip(1) {
        reader.add_channel(channel);
    }

    let requests: Vec<raw::Request> =
        table(scene, at(offset_of!(raw::Record, requests)), header.requests as usize, raw::REQUEST_LIMIT)?;
    let mut by_handle = HashMap::new();
    for (index, request) in requests.iter().enumerate().skip(1).filter(|(_, request)| request.is_used != 0) {
        let operation = reader.add_operation(&request.operation, false);
        let offset = offset_of!(raw::ReceiveBuffers, requests) + index * size_of::<u64>();
        reader.buffer_entries.extend(operation.map(|operation| (operation, offset)));
        by_handle.insert(request.handle, operation);
    }
    // A call that a callback has made stands for its thread.
    let is_innermost = |slot: &raw::Slot| {
        slots.iter().all(|other| other.thread != slot.thread || other.instance <= slot.instance)
    };
    for (index, slot) in slots.iter().enumerate() {
        if slot.thread != 0 && slot.is_waiting != 0 && is_innermost(slot) {
            let first_operation = reader.record.operations.len();
            reader.add_call(slot, &header, &by_handle)?;
            if reader.record.operations.len() > first_operation {
                reader.buffer_entries.push((first_operation, index * size_of::<u64>()));
            }
        }
    }
    Ok(reader)
}

pub fn recorded_call(index: u32) -> Arc<str> {
    format!("MPI_{}", CALLS.get(index as usize).map_or("?", |call| call.name)).into()
}

impl Reader<'_> {
    fn frame(&mut self, caller: u64) -> Frame {
        self.frames.entry(caller).or_insert_with(|| self.scene.caller(caller)).clone()
    }

    fn comm(&self, index: u32) -> Option<&raw::Comm> {
        self.comms.get(index as usize).filter(|comm| index != 0 && comm.status != raw::UNUSED)
    }

    fn world_rank(&self, comm: u32, rank: i32) -> Option<Rank> {
        let own = self.comm(comm).filter(|own| (rank as u32) < own.size)?;
        let regular = || own.first.checked_add(own.stride.checked_mul(rank)?);
        let world = self.lists.get(&comm).map_or_else(regular, |list| list.get(rank as usize).copied())?;
        Rank::try_from(world).ok().filter(|&rank| rank <= ranks::MAX_RANK)
    }

    fn add_comm(&mut self, index: u32) -> Result<()> {
        let Some(&own) = self.comm(index) else { return Ok(()) };
        ensure!(own.size <= ranks::MAX_RANK + 1, DAMAGED);
        if own.members != 0 {
            self.lists.insert(index, table(self.scene, own.members, own.size as usize, usize::MAX)?);
        }
        let name = match index {
            1 => "MPI_COMM_WORLD".into(),
            2 => "MPI_COMM_SELF".into(),
            _ => {
                let place = self.frame(own.made_from).to_string();
                let kind = if own.is_window != 0 { "window" } else { "communicator" };
                format!("the {kind} of {} in {place}", recorded_call(own.made_by))
            }
        };
        let members = match own.first.try_into() {
            Ok(first) if own.members == 0 && own.stride == 1 => {
                ranks::RankSet::below(own.size.saturating_add(first)).without(&ranks::RankSet::below(first))
            }
            _ => (0..own.size as i32).filter_map(|rank| self.world_rank(index, rank)).collect(),
        };
        let numbers = (1..=own.collectives).rev().take(raw::RECENT_COLLECTIVES);
        let recent = numbers.map(|number| {
            let raw::Collective { caller, call, root } =
                own.recent[number as usize % raw::RECENT_COLLECTIVES];
            (
                number,
                Box::new(Collective {
                    call: recorded_call(call),
                    root: self.world_rank(index, root),
                    frame: self.frame(caller),
                }),
            )
        });
        let (recent, collectives) = (recent.collect(), own.collectives);
        let comm = Comm { name, members, gap: gap_text(own.gap), collectives, recent, ..Comm::default() };
        self.record.comms.insert(own.id, comm.into());
        Ok(())
    }

    /// Makes a blocking send or receive that went the quick way look like any other.
    fn settle_quick_call(
        &self,
        slot: &mut raw::Slot,
        channels: &mut Vec<raw::Channel>,
        header: &raw::Header,
    ) {
        let own = &mut slot.operations[0];
        match own.state {
            state::COUNTED => channels
                .get_mut(own.channel as usize)
                .into_iter()
                .for_each(|channel| channel.received.remove(own.tag)),
            state::RAW if !(header.library[0]..header.library[1]).contains(&slot.caller) => {
                let handle =
                    |word: u64| if self.abi.constants().handle_size == 4 { word & 0xffff_ffff } else { word };
                let is_it = |comm: &raw::Comm| {
                    comm.handle == handle(own.ordinal) && comm.is_window == 0 && comm.status == raw::LIVE
                };
                let (comm, class) = (
                    self.comms.iter().position(is_it).unwrap_or(0) as u32,
                    own.tag as u32 % raw::TAG_CLASSES,
                );
                let known = channels.iter().position(|channel| {
                    (channel.comm, channel.peer, channel.class) == (comm, own.peer, class)
                });
                // The first entry stands for none.
                let index = known.unwrap_or(channels.len().max(1));
                channels.resize(
                    channels.len().max(index + 1),
                    raw::Channel { comm, peer: own.peer, class, ..Default::default() },
                );
                let channel = &mut channels[index];
                channel.sent.add(own.tag);
                (channel.last_tag, channel.last_sent_from) = (own.tag, slot.caller);
                let (count, datatype, ordinal) =
                    (own.count as i32 as u64, handle(own.datatype), channel.sent.count);
                *own = raw::Operation {
                    caller: slot.caller,
                    call: slot.call,
                    comm,
                    count,
                    datatype,
                    ordinal,
                    ..*own
                };
            }
            _ => return,
        }
        (own.state, slot.is_waiting) = (state::PENDING, 1);
    }

    fn add_channel(&mut self, channel: &raw::Channel) -> Option<()> {
        let (&own, peer) = (self.comm(channel.comm)?, self.world_rank(channel.comm, channel.peer));
        let last_send =
            (channel.sent.count > 0).then(|| (channel.last_tag, self.frame(channel.last_sent_from)));
        let comm = self.record.comms.get_mut(&own.id)?;
        let [sent, received] = [channel.sent, channel.received]
            .map(|raw::Tally { count, tags, squares }| Tally { count, tags, squares });
        match channel.class {
            _ if own.is_window == 0 => drop(
                comm.channels.insert((peer?, channel.class), Channel { sent, received, last_send }.into()),
            ),
            epoch::EXPOSURE => comm.epochs.entry(peer?).or_default().posts = sent.count,
            epoch::ACCESS => {
                let epochs = comm.epochs.entry(peer?).or_default();
                (epochs.starts, epochs.completes) = (sent.count, received.count);
            }
            _ => comm.locks.extend((sent.count > received.count).then_some((peer, channel.last_tag == 1))),
        }
        Some(())
    }

    fn datatype_size(&self, handle: u64) -> Option<u64> {
        let derived = self
            .datatypes
            .get(handle as usize % raw::TYPE_LIMIT)
            .filter(|known| known.handle == handle && handle != 0);
        derived.map(|known| known.size).or_else(|| match (self.abi, handle) {
            (Abi::OpenMpi, _) => {
                // A build for debugging has the size at another place.
                let double = self.scene.symbol("ompi_mpi_double", job::is_mpi_library)?;
                let place = [24, 48].into_iter().find(|place| self.scene.word(double + place) == Some(8))?;
                self.scene.word(handle.checked_add(place)?)
            }
            (Abi::Mpich, _) => (handle >> 24 == 0x4c).then_some(handle >> 8 & 0xff),
            (Abi::Standard, 0x240..=0x26f) => Some(1 << (handle >> 3 & 7)),
            (Abi::Standard, 0x209 | 0x20d | 0x210) => Some(4),
            (Abi::Standard, 0x20a | 0x20b | 0x20e | 0x20f | 0x214) => Some(8),
            (Abi::Standard, _) => None,
        })
    }

    /// `is_second` marks the send of an exchange.
    fn kind(&self, own: &raw::Operation, bytes: Option<u64>, is_second: bool) -> Option<Kind> {
        let is_root = self.comm(own.comm).is_some_and(|comm| comm.own_rank == own.peer);
        let has_data = bytes.is_some_and(|bytes| bytes > 0);
        Some(match CALLS.get(own.call as usize)?.shape {
            _ if own.state == state::CANCELLED => Kind::Cancelled,
            Shape::Message(Role::Send, _) => Kind::Send,
            Shape::Exchange { .. } if is_second => Kind::Send,
            Shape::Message(Role::SynchronousSend, _) => Kind::SynchronousSend,
            Shape::Message(Role::BufferedSend, _) => Kind::BufferedSend,
            Shape::Message(Role::Receive, _) | Shape::Exchange { .. } | Shape::Probe { takes: true, .. } => {
                Kind::Receive
            }
            Shape::Probe { .. } => Kind::Probe,
            Shape::Collective { flow, .. } | Shape::Derive { flow, .. } => Kind::Collective(match flow {
                Flow::Barrier => Needs::All,
                Flow::ToAll if has_data => Needs::All,
                Flow::ToRoot if has_data && is_root => Needs::All,
                Flow::FromRoot if has_data && !is_root => Needs::Root,
                _ => Needs::Unsure,
            }),
            Shape::Window { step: Sync::Start | Sync::Complete, .. } => Kind::Access,
            Shape::Window { step: Sync::Wait, .. } => Kind::Exposure,
            Shape::Window { step: Sync::Lock | Sync::LockAll, .. } => {
                Kind::Lock { is_exclusive: own.tag == 1 }
            }
            Shape::Window { step: Sync::Unlock | Sync::UnlockAll | Sync::Flush, .. } => Kind::Flush,
            _ => Kind::Collective(Needs::Unsure),
        })
    }

    fn add_operation(&mut self, own: &raw::Operation, is_second: bool) -> Option<usize> {
        (own.state != state::IDLE).then_some(())?;
        let bytes = self.datatype_size(own.datatype).and_then(|size| size.checked_mul(own.count));
        let (kind, peer) = (self.kind(own, bytes, is_second)?, self.world_rank(own.comm, own.peer));
        let operation = Operation {
            call: recorded_call(own.call),
            kind,
            // A peer that is out of range must not pass for a wildcard.
            comm: self.comm(own.comm).filter(|_| peer.is_some() || own.peer == ANY).map(|comm| comm.id),
            peer,
            tag: Some(own.tag).filter(|&tag| tag != ANY && !matches!(kind, Kind::Lock { .. })),
            class: own.tag as u32 % raw::TAG_CLASSES,
            count: own.count,
            bytes,
            ordinal: own.ordinal,
            frame: self.frame(own.caller),
        };
        self.record.operations.push(operation);
        Some(self.record.operations.len() - 1)
    }

    fn add_call(
        &mut self,
        slot: &raw::Slot,
        header: &raw::Header,
        by_handle: &HashMap<u64, Option<usize>>,
    ) -> Result<()> {
        let shape = CALLS.get(slot.call as usize).context(DAMAGED)?.shape;
        let mut call = Call {
            name: recorded_call(slot.call),
            frame: self.frame(slot.caller),
            wants_any: matches!(shape, Shape::Complete { which: Which::Any | Which::Some, .. }),
            operations: [false, true]
                .into_iter()
                .filter_map(|second| self.add_operation(&slot.operations[usize::from(second)], second))
                .collect(),
            ..Call::default()
        };
        for handle in table::<u64>(self.scene, slot.handles, slot.handle_count as usize, 1 << 24)? {
            match by_handle.get(&handle) {
                Some(operation) => call.operations.extend(operation),
                None if handle == header.null_request => {}
                None if header.is_born_complete(handle) => call.has_complete = true,
                None => call.has_unknown = true,
            }
        }
        self.record.calls.push(call);
        Ok(())
    }
}
