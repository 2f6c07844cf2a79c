//! Reads the dynamic sections of loaded objects.

use core::ffi::{CStr, c_char, c_int};

const DT_HASH_GNU: usize = 0x6fff_fef5;
const DT_RELACOUNT: usize = 0x6fff_fff9;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_SONAME: usize = 14;
const PT_DYNAMIC: u32 = 2;
const BINDING_WEAK: u8 = 2;

/// Evaluates to the address of a symbol, or to 0 if no object that was loaded at the start defines it.
macro_rules! weak_address {
    ($name:literal) => {{
        let address: usize;
        // SAFETY: it only loads an entry of this library's GOT.
        unsafe {
            core::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(nostack, pure, readonly),
            )
        };
        address
    }};
}
pub(super) use weak_address;

/// The public part of the loader's `link_map`, which a handle from `dlopen` points to.
#[repr(C)]
pub struct LinkMap {
    bias: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
    next: *const LinkMap,
}

#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: usize,
    size: usize,
}

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

/// The beginning of `dl_phdr_info`.
#[repr(C)]
struct ObjectInfo {
    bias: usize,
    name: *const c_char,
    segments: *const [u64; 7],
    segment_count: u16,
}

unsafe extern "C" {
    static _DYNAMIC: [usize; 2];
    fn dl_iterate_phdr(callback: extern "C" fn(&ObjectInfo, usize, usize) -> c_int, data: usize) -> c_int;
}

/// A loaded object. It is valid only while the object stays loaded.
#[derive(Clone, Copy)]
pub struct Object {
    bias: usize,
    dynamic: *const [usize; 2],
}

impl Object {
    pub fn from_link_map(map: &LinkMap) -> Self {
        Self { bias: map.bias, dynamic: map.dynamic }
    }

    fn get_value(self, tag: usize) -> Option<usize> {
        // SAFETY: the dynamic section is mapped, and ends with a zero tag.
        let entries = (0..).map(|index| unsafe { *self.dynamic.add(index) });
        Some(entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag)?[1])
    }

    /// glibc relocates these entries in place, except in the vDSO. Other loaders do not.
    fn get_table<T>(self, tag: usize) -> Option<*const T> {
        let value = self.get_value(tag)?;
        Some((if value < self.bias { value + self.bias } else { value }) as *const T)
    }

    fn get_string(self, offset: usize) -> Option<&'static CStr> {
        // SAFETY: the offset comes from the same object, whose strings end in a zero.
        Some(unsafe { CStr::from_ptr(self.get_table::<c_char>(DT_STRTAB)?.add(offset)) })
    }

    pub fn get_soname(self) -> Option<&'static CStr> {
        self.get_string(self.get_value(DT_SONAME)?)
    }

    /// Looks a definition up in the object's GNU hash table.
    fn find_symbol(self, name: &CStr) -> Option<usize> {
        let table = self.get_table::<u32>(DT_HASH_GNU)?;
        let symbols = self.get_table::<Symbol>(DT_SYMTAB)?;
        let mut hash = 5381u32;
        for &byte in name.to_bytes() {
            hash = hash.wrapping_mul(33).wrapping_add(byte.into());
        }
        // SAFETY: the table has a header of four words, the Bloom filter, the buckets and the chains.
        unsafe {
            let [bucket_count, first_symbol, filter_length, _] = table.cast::<[u32; 4]>().read();
            let buckets = table.add(4 + 2 * filter_length as usize);
            let chains = buckets.add(bucket_count as usize);
            let mut index = *buckets.add(hash.checked_rem(bucket_count)? as usize);
            while index != 0 {
                let symbol = &*symbols.add(index as usize);
                if symbol.section != 0 && self.get_string(symbol.name as usize) == Some(name) {
                    return Some(self.bias + symbol.value);
                }
                let is_last = *chains.add(index.checked_sub(first_symbol)? as usize) & 1 != 0;
                index = if is_last { 0 } else { index + 1 };
            }
        }
        None
    }

    /// Calls `visit` for each pointer that the loader has bound to a weak undefined symbol, with its address and the name.
    pub fn visit_weak_references(self, mut visit: impl FnMut(usize, &'static CStr)) -> Option<()> {
        const POINTER_KINDS: [u32; 2] = [1, 6];
        let relocations = self.get_table::<Relocation>(DT_RELA)?;
        let symbols = self.get_table::<Symbol>(DT_SYMTAB)?;
        let count = self.get_value(DT_RELASZ)? / size_of::<Relocation>();
        for index in self.get_value(DT_RELACOUNT).unwrap_or(0)..count {
            // SAFETY: the index is below the table's length, and the entry names a symbol of the same object.
            let (relocation, symbol) = unsafe {
                let relocation = &*relocations.add(index);
                (relocation, &*symbols.add(relocation.symbol as usize))
            };
            let is_weak = symbol.section == 0 && symbol.info >> 4 == BINDING_WEAK;
            if is_weak && POINTER_KINDS.contains(&relocation.kind) {
                visit(self.bias + relocation.offset, self.get_string(symbol.name as usize)?);
            }
        }
        Some(())
    }
}

/// Finds the next definition after this library's without `dlsym`, which is itself interposed.
pub fn find_startup_symbol(name: &CStr) -> Option<usize> {
    let glibc_record = weak_address!("_r_debug");
    let musl_pointer = weak_address!("_dl_debug_addr");
    // SAFETY: the second word of `r_debug` is the head of the list. The search ends at the C library, which stays loaded.
    unsafe {
        let record =
            if glibc_record != 0 { glibc_record } else { *(musl_pointer as *const usize).as_ref()? };
        let head = *(record as *const *const LinkMap).add(1);
        let maps = core::iter::successors(head.as_ref(), |map| map.next.as_ref());
        let later = maps.skip_while(|map| map.dynamic != &raw const _DYNAMIC).skip(1);
        later.map(Object::from_link_map).find_map(|object| object.find_symbol(name))
    }
}

/// `visit` runs under the loader's lock, so it must not call the loader.
pub fn visit_objects<F: FnMut(Object)>(mut visit: F) {
    extern "C" fn call_visitor<F: FnMut(Object)>(info: &ObjectInfo, _: usize, visit: usize) -> c_int {
        // SAFETY: the loader describes a loaded object, and passes `visit_objects`'s closure back.
        let (segments, visit) = unsafe {
            (core::slice::from_raw_parts(info.segments, info.segment_count.into()), &mut *(visit as *mut F))
        };
        if let Some(segment) = segments.iter().find(|segment| segment[0] as u32 == PT_DYNAMIC) {
            visit(Object { bias: info.bias, dynamic: (info.bias + segment[2] as usize) as *const _ });
        }
        0
    }
    // SAFETY: the closure outlives the call.
    unsafe { dl_iterate_phdr(call_visitor::<F>, (&raw mut visit).expose_provenance()) };
}
