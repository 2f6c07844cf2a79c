//! The MPI library behind the recorder, and the C library's few services.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{from_mut, null};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::elf::{LinkMap, Object as LoadedObject};
use super::frame::Frame;
use super::interpose::{RTLD_DEFAULT, RTLD_NEXT, find_symbol};
use super::system::address_of;
use super::tables::Tables;
use super::{loader, process};
use crate::abi::{Abi, Constants};
use crate::record::{VERSION, phase};

const RTLD_LAZY_NOLOAD: usize = 5;

#[repr(C)]
struct Object {
    name: *const c_char,
    base: usize,
    symbol: [usize; 2],
}

unsafe extern "C" {
    static __ehdr_start: u8;
    static _end: u8;
    fn dladdr(address: usize, object: *mut Object) -> c_int;
    fn realloc(block: usize, size: usize) -> *mut c_void;
    fn free(block: usize);
    pub safe fn sched_yield() -> c_int;
    #[cfg(preloaded)]
    pub safe fn abort() -> !;
}

#[cfg(preloaded)]
core::arch::global_asm!(".hidden __ehdr_start, _end");

/// The loader's handle for the MPI library.
static SCOPE: AtomicUsize = AtomicUsize::new(0);
static IS_INITIALIZING: AtomicBool = AtomicBool::new(false);

/// Whether `MPI_Init` is running, so that what uses the loader is the MPI library.
pub fn is_initializing() -> bool {
    IS_INITIALIZING.load(Ordering::Relaxed)
}

pub fn is_in_recorder(address: usize) -> bool {
    ((&raw const __ehdr_start).addr()..(&raw const _end).addr()).contains(&address)
}

/// The path by which this library was loaded.
pub fn get_recorder_path() -> Option<&'static CStr> {
    Some(object_at((&raw const SCOPE).addr())?.0)
}

/// The file name and the start of the object that holds `address`.
fn object_at(address: usize) -> Option<(&'static CStr, usize)> {
    let mut object = Object { name: null(), base: 0, symbol: [0; 2] };
    // SAFETY: the call fills `object`, with a name that lasts while the object is loaded.
    unsafe { (dladdr(address, &mut object) != 0).then(|| (CStr::from_ptr(object.name), object.base)) }
}

/// The scope of the object that holds `address`: itself and what it needs.
fn scope_at(address: usize) -> Option<usize> {
    // SAFETY: with this flag the call loads nothing.
    Some(unsafe { loader::DLOPEN.call([address_of(object_at(address)?.0), RTLD_LAZY_NOLOAD]) })
        .filter(|&scope| scope != 0)
}

/// What the caller would have reached without the recorder, or 0. A library that was opened with `RTLD_LOCAL`, as
/// by Python, is only in the scope of those that need it.
#[cold]
pub fn find_next(name: &CStr, caller: u64) -> usize {
    let known = || Some(SCOPE.load(Ordering::Relaxed)).filter(|&scope| scope != 0);
    let local = || find_symbol(scope_at(caller as usize)?, name).filter(|&address| !is_in_recorder(address));
    find_symbol(RTLD_NEXT, name).or_else(local).or_else(|| find_symbol(known()?, name)).unwrap_or(0)
}

pub struct Library {
    start: u64,
    length: u64,
    pub constants: Constants,
    world_group: usize,
}

impl Library {
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.length
    }

    /// The handle that was passed in a register, whose upper half may hold anything.
    pub fn handle(&self, word: usize) -> u64 {
        if self.constants.handle_size == 4 { (word as u32).into() } else { word as u64 }
    }

    /// Element `index` of an array of handles. A null pointer is for the library to complain about.
    pub fn handle_at(&self, array: usize, index: usize) -> u64 {
        // SAFETY: the library reads or writes the same element.
        unsafe {
            match self.constants.handle_size {
                _ if array == 0 => 0,
                4 => (array as *const u32).add(index).read_unaligned().into(),
                _ => (array as *const u64).add(index).read_unaligned(),
            }
        }
    }

    /// The ranks that the members of `group` have in `other`, or else in the world.
    pub fn translate(&self, group: usize, other: Option<usize>) -> Option<Block> {
        let size = ask::<i32>(c"PMPI_Group_size", group)?;
        let (mut own, mut theirs) = (Block::EMPTY, Block::EMPTY);
        own.resize::<i32>(size as usize)?.iter_mut().zip(0..).for_each(|(rank, number)| *rank = number);
        theirs.resize::<i32>(size as usize)?;
        let other = other.unwrap_or(self.world_group);
        call(c"PMPI_Group_translate_ranks", [group, size as usize, own.address, other, theirs.address])?;
        Some(theirs)
    }
}

/// Calls a local function of MPI, which succeeds or gives nothing.
pub fn call(name: &CStr, [a, b, c, d, e]: [usize; 5]) -> Option<()> {
    let address = find_symbol(SCOPE.load(Ordering::Relaxed), name)?;
    // SAFETY: each caller names a function that takes at most these five integers or pointers.
    let function: extern "C" fn(usize, usize, usize, usize, usize) -> i32 =
        unsafe { core::mem::transmute(address) };
    (function(a, b, c, d, e) == 0).then_some(())
}

/// Calls a function that tells one thing about one object.
pub fn ask<T: Default>(name: &CStr, object: usize) -> Option<T> {
    let mut answer = T::default();
    call(name, [object, from_mut(&mut answer) as usize, 0, 0, 0]).map(|()| answer)
}

/// Runs `look` on the group of a communicator or window.
pub fn with_group<T>(getter: &CStr, object: u64, look: impl FnOnce(usize) -> Option<T>) -> Option<T> {
    let mut group = ask::<usize>(getter, object as usize)?;
    let seen = look(group);
    call(c"PMPI_Group_free", [from_mut(&mut group) as usize, 0, 0, 0, 0]);
    seen
}

/// Memory from `malloc`.
pub struct Block {
    pub address: usize,
    pub size: usize,
}

impl Block {
    pub const EMPTY: Self = Self { address: 0, size: 0 };

    /// Makes room for at least `count` integers, and gives them.
    pub fn resize<T: Copy>(&mut self, count: usize) -> Option<&mut [T]> {
        let size = count.checked_mul(size_of::<T>())?;
        // SAFETY: the block is null or came from `realloc`. Its new bytes are cleared, so they are valid integers.
        unsafe {
            if size > self.size {
                let larger = realloc(self.address, size).cast::<u8>().as_mut()?;
                from_mut(larger).write_bytes(0, size);
                (self.address, self.size) = (from_mut(larger) as usize, size);
            }
            Some(if count == 0 {
                &mut []
            } else {
                core::slice::from_raw_parts_mut(self.address as *mut T, count)
            })
        }
    }

    pub fn ints(&mut self) -> &[i32] {
        self.resize(self.size / size_of::<i32>()).unwrap_or_default()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block is null or came from `realloc`.
        unsafe { free(self.address) }
    }
}

/// The size of the loaded object that starts at `base`, by its program headers.
fn extent(base: usize) -> u64 {
    const LOAD: u64 = 1;
    // SAFETY: a shared library's first page holds its ELF header, and the program headers are mapped with it.
    let word = |offset: u64| unsafe { ((base + offset as usize) as *const u64).read_unaligned() };
    let headers = (0..word(56) & 0xffff).map(|index| word(32) + index * 56);
    let ends = headers.filter(|&at| word(at) & 0xffff_ffff == LOAD).map(|at| word(at + 16) + word(at + 40));
    ends.max().unwrap_or(0)
}

/// Passes on `MPI_Init`, and begins the record if that went well.
#[cold]
pub fn initialize(frame: Frame, next: usize, call: u16) -> i32 {
    loader::correct_all_references();
    process::prepare_for_mpi();
    // Tools replace the public names, and leave a function like this one alone.
    let inside = find_next(c"PMPI_Get_version", frame.caller());
    let was_initializing = IS_INITIALIZING.swap(true, Ordering::Relaxed);
    let result = frame.forward(next);
    IS_INITIALIZING.store(was_initializing, Ordering::Relaxed);
    let mut tables = Tables::lock();
    if result == 0 && tables.header.phase == phase::UNSTARTED {
        tables.header.version = VERSION;
        // What the library calls while it answers is passed on unrecorded.
        tables.header.phase = phase::FOREIGN;
        if begin(&mut tables, inside, call).is_some() {
            tables.header.phase = phase::ACTIVE;
            process::report_world(tables.header.world_rank, tables.comms[1].size);
            started(tables.comms[1].size);
        }
    }
    result
}

fn begin(tables: &mut Tables, inside: usize, init: u16) -> Option<()> {
    let ((_, base), scope) = (object_at(inside)?, scope_at(inside)?);
    SCOPE.store(scope, Ordering::Relaxed);
    // The loader may have moved a variable into the program.
    let variable = |name| {
        find_symbol(RTLD_DEFAULT, name).or_else(|| find_symbol(scope, name)).map(|address| address as u64)
    };
    // SAFETY: a handle is a `link_map`, and this one is never closed.
    let soname = LoadedObject::from_link_map(unsafe { &*(scope as *const LinkMap) }).get_soname();
    let abi = Abi::identify_library(soname.unwrap_or_default().to_bytes(), |name| {
        find_symbol(scope, name).is_some()
    })?;
    let [world, own, null_comm, null_request] = match abi {
        Abi::OpenMpi => {
            tables.header.empty_request = variable(c"ompi_request_empty")?;
            [c"ompi_mpi_comm_world", c"ompi_mpi_comm_self", c"ompi_mpi_comm_null", c"ompi_request_null"]
                .map(|name| variable(name).unwrap_or(0))
        }
        Abi::Mpich => [0x4400_0000, 0x4400_0001, 0x0400_0000, 0x2c00_0000],
        Abi::Standard => [0x101, 0x102, 0x100, 0x180],
    };
    let world_group = ask(c"PMPI_Comm_group", world as usize)?;
    tables.library =
        Library { start: base as u64, length: extent(base), constants: abi.constants(), world_group };
    (tables.header.abi, tables.header.null_request, tables.null_comm) = (abi as u32, null_request, null_comm);
    tables.header.library = [base as u64, base as u64 + extent(base)];
    tables.header.world_rank = ask(c"PMPI_Comm_rank", world as usize)?;
    for (seed, handle) in [(1, world), (2, own)] {
        super::collectives::add_comm(tables, handle, seed, (init.into(), 0))?;
    }
    let mut level = 0i32;
    call(c"PMPI_Query_thread", [from_mut(&mut level) as usize, 0, 0, 0, 0])?;
    tables.header.has_multiple_threads = (level == abi.constants().thread_multiple).into();
    Some(())
}

/// The agent may have a trap here.
#[cfg_attr(preloaded, unsafe(export_name = "pardb_started"))]
#[inline(never)]
extern "C" fn started(size: u32) {
    core::hint::black_box(size);
}
