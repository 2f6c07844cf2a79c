//! Split DWARF: a unit's entries lie in a `.dwo` or `.dwp` file, while its lines and addresses stay in the module.

use std::convert::Infallible;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::DebugInfo;
use crate::elf::image::Image;
use crate::{Reader, reader};

/// There may be thousands of these files, so no descriptor is kept.
fn open(path: &Path) -> Option<Image> {
    Image::parse(crate::elf::mapping::map(&File::open(Some(path).filter(|path| path.is_file())?).ok()?).ok()?)
        .ok()
}

fn section(image: &Image, id: gimli::SectionId) -> Reader {
    reader(id.dwo_name().map_or(&[], |name| image.section(name)))
}

impl DebugInfo {
    pub(super) fn has_split_units(&self) -> bool {
        *self
            .has_split_units
            .get_or_init(|| !crate::find_all(self.image.section(".debug_str"), b".dwo\0").is_empty())
    }

    /// The full unit that `skeleton` stands for, and its sections. One of another build has another id.
    pub(super) fn split_unit(
        &self,
        skeleton: &gimli::Unit<Reader>,
    ) -> Option<(gimli::Dwarf<Reader>, gimli::Unit<Reader>)> {
        let (id, parent) = (skeleton.dwo_id?, self.sections());
        let package = self.package.get_or_init(|| {
            let image = open(format!("{}.dwp", self.module.path).as_ref())?;
            gimli::DwarfPackage::load(|id| Ok::<_, gimli::Error>(section(&image, id)), reader(&[])).ok()
        });
        let text = |text: Reader| PathBuf::from(&*text.to_string_lossy());
        let name = text(parent.attr_string(skeleton, skeleton.dwo_name().ok()??).ok()?);
        let beside = Path::new(&*self.module.path).parent()?;
        let paths = [
            skeleton.comp_dir.map(text).unwrap_or_default().join(&name),
            beside.join(&name),
            beside.join(name.file_name()?),
        ];
        let in_files = paths.into_iter().filter_map(|path| {
            let image = open(&path)?;
            let Ok(mut sections) = gimli::Dwarf::load(|id| Ok::<_, Infallible>(section(&image, id)));
            sections.make_dwo(parent);
            Some(sections)
        });
        let in_package = package.as_ref().and_then(|package| package.find_cu(id, parent).ok()?);
        in_package.into_iter().chain(in_files).find_map(|sections| {
            let mut units =
                sections.units().map_while(Result::ok).filter_map(|header| sections.unit(header).ok());
            let mut unit = units.find(|unit| unit.dwo_id == Some(id))?;
            unit.copy_relocated_attributes(skeleton);
            Some((sections, unit))
        })
    }
}
