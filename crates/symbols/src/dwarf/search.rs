//! Finds the units that mention a name by searching bytes, which is many times faster than parsing them.
//!
//! A name is either written into an entry, or it lies in `.debug_str` and its offset is written there.
//! A chance match only costs the reading of one more unit.

use std::collections::BTreeSet;

use gimli::constants as dw;
use memchr::memmem;
use rustc_hash::FxHashMap;

use super::entry::EntryId;
use super::lookup::Sort;
use super::{DebugInfo, Unit};
use crate::names::Pattern;
use crate::{Function, Scope, find_all};

/// With more places than this to search for, reading every unit is cheaper.
const NEEDLE_LIMIT: usize = 48;

/// So many units are read faster than another name is searched for.
const FEW_UNITS: usize = 4;

/// GCC and Clang keep every longer name in `.debug_str`.
const LONGEST_INLINE_NAME: usize = 3;

/// A unit's file, which may be a supplement, and its start there.
pub type UnitPlace = (&'static DebugInfo, usize);

impl DebugInfo {
    /// The offsets in `.debug_str` at which `identifier` may stand, alone or with template arguments.
    fn string_offsets(&self, identifier: &str) -> Vec<usize> {
        let strings = self.image.section(".debug_str");
        let followed_by = |at: usize, byte| strings.get(at + identifier.len()) == Some(&byte);
        let found = find_all(strings, identifier.as_bytes());
        let (mut plain, templates): (Vec<_>, Vec<_>) = found.into_iter().partition(|&at| followed_by(at, 0));
        // Linkers may store a string as the tail of a longer one, but then they do not store it whole too.
        let is_whole = |&at: &usize| at == 0 || strings[at - 1] == 0;
        if plain.iter().any(is_whole) {
            plain.retain(is_whole);
        }
        plain.extend(templates.into_iter().filter(|&at| followed_by(at, b'<')));
        plain
    }

    /// The units that may have what the pattern names. Many have a `run`, and few its class too.
    pub(super) fn units_matching(&'static self, pattern: &Pattern) -> Vec<&'static Unit> {
        let mut places = self.places_naming(pattern.identifier()).to_vec();
        if let Some(scope) = pattern.scope().filter(|_| places.len() > FEW_UNITS && self.supplement.is_none())
        {
            let with_scope = BTreeSet::from_iter(self.places_naming(scope).iter().map(|place| place.1));
            places.retain(|place| with_scope.contains(&place.1));
        }
        places.into_iter().filter_map(|(info, start)| info.unit_containing(start)).collect()
    }

    pub(super) fn units_naming(
        &'static self,
        identifier: &str,
    ) -> impl Iterator<Item = &'static Unit> + use<> {
        self.places_naming(identifier).iter().filter_map(|&(info, start)| info.unit_containing(start))
    }

    /// The units that may have an entry named `identifier`. They are not opened, which would take longer than the search.
    fn places_naming(&'static self, identifier: &str) -> &'static [UnitPlace] {
        self.namers.get(identifier.into(), || {
            let hits = self.indexed_units(identifier).unwrap_or_else(|| self.search_bytes(identifier));
            let mut starts = self.starts_of(hits);
            if self.has_split_units() {
                let hides = |slot: &&'static _| self.open(slot).is_some_and(|unit| unit.may_hide(identifier));
                starts.extend(self.slots().iter().filter(hides).map(|slot| slot.offset));
            }
            let shared = self.supplement.iter().flat_map(|shared| shared.places_naming(identifier)).copied();
            Vec::from_iter(starts.into_iter().map(|start| (self, start)).chain(shared)).leak()
        })
    }

    /// Places in `.debug_info` that may be that name.
    fn search_bytes(&'static self, identifier: &str) -> Vec<usize> {
        let mut offsets = self.string_offsets(identifier);
        offsets.extend(self.supplement.iter().flat_map(|shared| shared.string_offsets(identifier)));
        let inflating_is_vain = offsets.is_empty()
            && identifier.len() > LONGEST_INLINE_NAME
            && self.image.is_compressed(".debug_info");
        if inflating_is_vain {
            return Vec::new();
        }
        let mut hits = self.find_numbers(&offsets);
        hits.extend(find_all(self.sections_bytes(), format!("{identifier}\0").as_bytes()));
        hits.extend(self.units_indexing(&offsets));
        self.begin_index();
        hits
    }

    fn sections_bytes(&self) -> &'static [u8] {
        gimli::Section::reader(&self.sections().debug_info).slice()
    }

    /// The places in `.debug_info` that hold one of these numbers.
    fn find_numbers(&self, numbers: &[usize]) -> Vec<usize> {
        if numbers.len() > NEEDLE_LIMIT {
            return self.slots().iter().map(|slot| slot.offset).collect();
        }
        numbers
            .iter()
            .flat_map(|&number| find_all(self.sections_bytes(), &(number as u32).to_le_bytes()))
            .collect()
    }

    /// The starts of the units whose part of `.debug_str_offsets` lists one of these offsets.
    fn units_indexing(&'static self, offsets: &[usize]) -> Vec<usize> {
        let wanted: rustc_hash::FxHashSet<_> =
            offsets.iter().map(|&offset| (offset as u32).to_le_bytes()).collect();
        let words = self.image.section(".debug_str_offsets").as_chunks::<4>().0.iter();
        let places: Vec<_> = (0..).step_by(4).zip(words).filter(|word| wanted.contains(word.1)).collect();
        if places.is_empty() {
            return Vec::new();
        }
        let bases: BTreeSet<_> = self
            .units()
            .map(|unit| (unit.skeleton().str_offsets_base.0, unit.skeleton().offset().0))
            .collect();
        let owners = |place: usize| {
            let base = bases.range(..=(place, usize::MAX)).next_back().map_or(0, |nearest| nearest.0);
            bases.range((base, 0)..=(base, usize::MAX)).map(|owner| owner.1)
        };
        places.into_iter().flat_map(|(place, _)| owners(place)).collect()
    }

    /// The starts of the units that hold these bytes of `.debug_info`.
    fn starts_of(&'static self, places: Vec<usize>) -> BTreeSet<usize> {
        places.into_iter().filter_map(|at| Some(self.slot_containing(at)?.offset)).collect()
    }

    /// The units whose line table names a file with this last part.
    pub fn units_with_file(&'static self, base_name: &str) -> Vec<&'static Unit> {
        if self.module.adopted_source().is_some_and(|source| source.path.ends_with(base_name)) {
            return self.units().collect();
        }
        let needle = format!("{base_name}\0");
        let has_name = |section| memmem::find(self.image.section(section), needle.as_bytes()).is_some();
        if !(has_name(".debug_line_str") || has_name(".debug_line")) {
            return Vec::new();
        }
        self.units().filter(|unit| unit.mentions_file(base_name)).collect()
    }

    /// Every copy of the functions that `pattern` names, inlined ones too.
    pub fn functions_matching(&'static self, pattern: &Pattern) -> Vec<(&'static Function, &'static Scope)> {
        let identifier = pattern.identifier();
        let mut units = self.units_matching(pattern);
        // With link-time optimisation or dwz, a function is named in one unit and has its code in others.
        let without_code = units.iter().filter(|unit| unit.outline().instances.is_empty());
        let named = without_code.flat_map(|unit| unit.entries_named(identifier, Sort::Others));
        let targets: Vec<_> = named
            .filter(|entry| entry.tag() == dw::DW_TAG_subprogram)
            .map(|entry| entry.unit.raw.offset().0 + entry.raw.offset().0)
            .collect();
        let users = self.starts_of(self.find_numbers(&targets));
        units.extend(users.into_iter().filter_map(|start| self.unit_containing(start)));

        let mut verdicts = FxHashMap::default();
        let is_wanted = |origin: EntryId| {
            let entry =
                origin.read().filter(|entry| entry.name().is_some_and(|name| name.starts_with(identifier)));
            entry.is_some_and(|entry| {
                entry.qualified_name().is_some_and(|name| pattern.matches(&name))
                    && pattern.accepts_parameters(entry.linkage_name())
            })
        };
        let mut found = Vec::new();
        for unit in units {
            for instance in &unit.outline().instances {
                if *verdicts.entry(instance.origin.key()).or_insert_with(|| is_wanted(instance.origin))
                    && let Some(function) = unit.function(instance.function)
                {
                    found.extend(function.body.find(unit.at(instance.offset)).map(|scope| (function, scope)));
                }
            }
        }
        found
    }
}
