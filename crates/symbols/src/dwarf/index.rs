//! Which units have which names. For a large program it is worked out in the background, while searches stand in for it.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gimli::{AttributeValue, constants as dw};

use super::DebugInfo;
use crate::Reader;

/// Less than this is searched in a moment.
const LEAST_INDEXED: usize = 16 << 20;

#[derive(Default)]
pub struct Index {
    begun: OnceLock<()>,
    /// The first unit that no thread has taken.
    next: AtomicUsize,
}

/// The sorted keys of one unit's names.
pub type Keys = OnceLock<Box<[u32]>>;

/// Template arguments do not count. `text` may go on after the name's end.
pub(super) fn key_of(text: &[u8]) -> u32 {
    let word = &text[..memchr::memchr2(0, b'<', text).unwrap_or(text.len())];
    rustc_hash::FxBuildHasher.hash_one(word) as u32
}

/// The names of templates are long, so the end of one is not looked for.
pub(super) fn key_of_name(unit: gimli::UnitRef<Reader>, name: AttributeValue<Reader>) -> u32 {
    key_of(match name {
        AttributeValue::DebugStrRef(at) => {
            gimli::Section::reader(&unit.dwarf.debug_str).slice().get(at.0..).unwrap_or_default()
        }
        other => unit.attr_string(other).map_or(&[], |name| name.slice()),
    })
}

/// Passes over an entry's attributes, and reads only the best of the `wanted` ones.
pub(super) fn read_one(
    entries: &mut gimli::EntriesRaw<Reader>,
    abbreviation: &gimli::Abbreviation,
    wanted: &[gimli::DwAt],
) -> gimli::Result<Option<gimli::Attribute<Reader>>> {
    let specs = abbreviation.attributes();
    let Some(place) = wanted.iter().find_map(|&name| specs.iter().position(|spec| spec.name() == name))
    else {
        return entries.skip_attributes(specs).map(|()| None);
    };
    entries.skip_attributes(&specs[..place])?;
    let found = entries.read_attribute(specs[place])?;
    entries.skip_attributes(&specs[place + 1..]).map(|()| Some(found))
}

impl DebugInfo {
    pub(crate) fn is_large(&self) -> bool {
        self.slots.get().and_then(|all| all.last()).is_some_and(|last| last.offset >= LEAST_INDEXED)
    }

    pub(super) fn begin_index(&'static self) {
        let size = self.image.section(".debug_info").len();
        self.index.begun.get_or_init(|| {
            for _ in 0..crate::processors().min(size / LEAST_INDEXED) {
                let work = || {
                    // On Linux this is for the thread alone. The job and the commands go first.
                    rustix::process::setpriority_process(None, 19).ok();
                    self.work_on_index();
                };
                std::thread::Builder::new().spawn(work).ok();
            }
        });
    }

    fn work_on_index(&self) {
        while let Some(slot) = self.slots().get(self.index.next.fetch_add(1, Relaxed)) {
            let mut keys = rustc_hash::FxHashSet::default();
            // What comes before a damaged entry is still good.
            self.read_keys(slot.offset, &mut |key| _ = keys.insert(key)).ok();
            let mut keys = Vec::from_iter(keys);
            keys.sort_unstable();
            slot.keys.set(keys.into()).ok();
        }
    }

    fn read_keys(&self, offset: usize, take: &mut impl FnMut(u32)) -> gimli::Result<()> {
        let sections = self.sections();
        let unit = sections.unit(sections.unit_header(gimli::DebugInfoOffset(offset))?)?;
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            if matches!(abbreviation.tag(), dw::DW_TAG_formal_parameter | dw::DW_TAG_template_type_parameter)
            {
                entries.skip_attributes(abbreviation.attributes())?;
            } else if let Some(name) = read_one(&mut entries, abbreviation, &[dw::DW_AT_name])? {
                take(key_of_name(unit.unit_ref(sections), name.value()));
            }
        }
        Ok(())
    }

    /// The starts of the units that may have an entry named `identifier`. Nothing until the index is whole.
    pub(super) fn indexed_units(&self, identifier: &str) -> Option<Vec<usize>> {
        let (key, mut starts) = (key_of(identifier.as_bytes()), Vec::new());
        for slot in self.slots.get()? {
            starts.extend(slot.keys.get()?.binary_search(&key).is_ok().then_some(slot.offset));
        }
        Some(starts)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::Module;

    #[test]
    fn the_index_has_each_unit_for_each_of_its_functions() {
        let path = std::env::current_exe().unwrap();
        let info = Module::open(std::fs::File::open(&path).unwrap(), &path).unwrap().debug_info().unwrap();
        assert!(info.slots().len() > 1 && info.indexed_units("main").is_none());
        info.work_on_index();
        let mut names = BTreeSet::new();
        for unit in info.units() {
            for instance in &unit.outline().instances {
                let named = instance.origin.read().filter(|entry| entry.origin().is_none());
                let Some((entry, name)) = named.and_then(|own| Some((own.id(), own.name()?))) else {
                    continue;
                };
                assert!(info.indexed_units(name).unwrap().contains(&entry.unit.raw.offset().0), "{name}");
                names.insert(name);
            }
        }
        assert!(names.len() > 100);
        assert_eq!(info.indexed_units("the_index_has_each_unit_for_each_of_its_functions").unwrap().len(), 1);
        assert_eq!(info.indexed_units("no entry is named so"), Some(Vec::new()));
    }
}
