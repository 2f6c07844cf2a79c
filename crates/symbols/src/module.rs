//! An object file together with its separate debug file.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use anyhow::{Result, anyhow};
use object::read::elf::ProgramHeader;
use object::{LittleEndian as Le, Object, ObjectSection, elf};

use crate::cfi::UnwindTables;
use crate::dwarf::DebugInfo;
use crate::elf::image::{FileIdentity, Image};
use crate::elf::table::{self, SymbolTable};
use crate::locate::Locations;
use crate::names::Pattern;
use crate::{FileAddress, Function, Line, Memo, Symbol, SymbolKind, UnwindRule, debug_file, leak};

type Opened = Result<&'static Module, String>;
static BY_FILE: LazyLock<Memo<FileIdentity, Opened>> = LazyLock::new(Memo::default);
static BY_CONTENTS: LazyLock<Memo<Vec<u8>, Opened>> = LazyLock::new(Memo::default);
static WITH_DEBUG_INFO: Mutex<Vec<&'static Module>> = Mutex::new(Vec::new());

/// Retires the debug information of files that were overwritten, since it would now read as nonsense.
pub fn notice_changed_files() {
    for module in WITH_DEBUG_INFO.lock().iter().flat_map(|modules| modules.iter()) {
        if module.dwarf_image().has_changed() {
            module.overwritten.store(true, Ordering::Relaxed);
        }
    }
}

pub struct Module {
    pub path: Arc<str>,
    image: Image,
    debug_file: OnceLock<Option<Image>>,
    symbols: OnceLock<SymbolTable>,
    debug_info: OnceLock<Option<&'static DebugInfo>>,
    overwritten: AtomicBool,
    sample: OnceLock<Vec<Option<Arc<str>>>>,
    unwind: OnceLock<UnwindTables>,
    stubs: OnceLock<Vec<Range<FileAddress>>>,
    named: Memo<String, &'static [Symbol]>,
    c_symbols: Memo<&'static str, Option<Symbol>>,
    exports: Memo<String, Option<Symbol>>,
    imports: Memo<FileAddress, Option<&'static str>>,
    pub(crate) locations: Locations,
    pub(crate) adopted_source: OnceLock<crate::AdoptedSource>,
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Module {
    /// The one module for this file, which users know as `path`.
    pub fn open(file: File, path: &Path) -> Result<&'static Self> {
        let opened =
            BY_FILE.get(FileIdentity::of(&file)?, || Self::new(&path.to_string_lossy(), Image::open(file)));
        opened.map_err(|error| anyhow!(error))
    }

    /// The one module for an image that exists only in memory.
    pub fn from_bytes(bytes: &[u8], name: &str) -> Result<&'static Self> {
        let opened = BY_CONTENTS.get(bytes.to_vec(), || Self::new(name, Image::parse(bytes.to_vec().leak())));
        opened.map_err(|error| anyhow!(error))
    }

    /// The module for an object that a JIT compiler has registered, and its bias.
    pub fn from_compiler(mut bytes: Vec<u8>) -> Result<(&'static Self, u64)> {
        let bias = crate::elf::relocatable::link(&mut bytes)?;
        // Only the names are the same in every rank.
        let names = object::File::parse(&*bytes)?
            .section_by_name(".strtab")
            .and_then(|own| own.data().ok())
            .unwrap_or_default();
        Ok((Self::from_bytes(&bytes, &format!("[jit {}]", crate::sources::short_digest(names)))?, bias))
    }

    fn new(path: &str, image: Result<Image>) -> Opened {
        Ok(leak(Self {
            path: path.into(),
            image: image.map_err(|error| error.to_string())?,
            debug_file: OnceLock::new(),
            symbols: OnceLock::new(),
            debug_info: OnceLock::new(),
            overwritten: AtomicBool::new(false),
            sample: OnceLock::new(),
            unwind: OnceLock::new(),
            stubs: OnceLock::new(),
            named: Memo::default(),
            c_symbols: Memo::default(),
            exports: Memo::default(),
            imports: Memo::default(),
            locations: Locations::default(),
            adopted_source: OnceLock::new(),
        }))
    }

    /// The build-id, and where a process that maps this very file has it.
    pub fn build_id(&self) -> Option<(FileAddress, &[u8])> {
        // A note is three words, the name "GNU\0", and then its contents.
        let note = self.image.section_range(".note.gnu.build-id")?;
        Some((FileAddress(note.start.0.wrapping_add(16)), self.image.build_id.as_deref()?))
    }

    pub fn entry_point(&self) -> FileAddress {
        FileAddress(self.image.elf.entry())
    }

    /// The `e_machine` of its header.
    pub fn machine(&self) -> u16 {
        self.image.machine()
    }

    /// The headers at the start of its first segment, and their address.
    pub fn headers(&self) -> Option<(FileAddress, &'static [u8])> {
        let start = self.image.segments.first()?.range.start;
        Some((start, self.bytes_at(start).get(..512)?))
    }

    pub fn dynamic_section(&self) -> Option<FileAddress> {
        Some(FileAddress(self.image.program_header(elf::PT_DYNAMIC)?.p_vaddr(Le)))
    }

    /// Whether a JIT compiler has placed it, and not the loader.
    pub fn is_from_compiler(&self) -> bool {
        self.image.program_header(elf::PT_LOAD).is_none()
    }

    /// The path of the loader that the program asks for.
    pub fn interpreter(&self) -> Option<String> {
        let path = self.image.program_header(elf::PT_INTERP)?.interpreter(Le, self.image.elf.data());
        Some(String::from_utf8_lossy(path.ok()??).into_owned())
    }

    /// The size of the module's block of thread-local variables, padded to its alignment, and that alignment.
    pub fn thread_local_block(&self) -> Option<(u64, u64)> {
        let header = self.image.program_header(elf::PT_TLS)?;
        let alignment = header.p_align(Le).max(1);
        Some((header.p_memsz(Le).checked_next_multiple_of(alignment)?, alignment))
    }

    pub fn contains(&self, address: FileAddress) -> bool {
        self.image.segment_at(address).is_some()
    }

    pub fn is_code(&self, address: FileAddress) -> bool {
        self.image.segment_at(address).is_some_and(|segment| segment.executable)
    }

    /// The file's bytes from `address` on. They are empty where the segment is filled with zeros.
    pub fn bytes_at(&self, address: FileAddress) -> &'static [u8] {
        self.image.bytes_at(address).unwrap_or_default()
    }

    /// The bytes between the end of the code and the end of its last page: mapped, executable and unused.
    pub fn code_padding(&self) -> Option<Range<FileAddress>> {
        const PAGE: u64 = 4096;
        // A JIT compiler may put more code there.
        (!self.is_from_compiler()).then_some(())?;
        let end = self.image.segments.iter().rfind(|segment| segment.executable)?.range.end;
        let page_end = FileAddress(end.0.checked_next_multiple_of(PAGE)?);
        let shares_page =
            self.image.segments.iter().any(|other| (end..page_end).contains(&other.range.start));
        (!shares_page).then_some(end..page_end)
    }

    /// Whether `address` is in the procedure linkage table.
    pub fn is_stub(&self, address: FileAddress) -> bool {
        let sections = [".plt", ".plt.sec", ".plt.got", ".iplt"];
        let find = || sections.iter().filter_map(|name| self.image.section_range(name)).collect();
        self.stubs.get_or_init(find).iter().any(|range| range.contains(&address))
    }

    /// The symbol whose address the loader stores at `slot`.
    pub fn imported_at(&self, slot: FileAddress) -> Option<&'static str> {
        self.imports.get(slot, || table::imported_at(&self.image, slot))
    }

    fn debug_file(&self) -> Option<&Image> {
        let find = || debug_file::of_module(&self.image, &self.path);
        self.debug_file
            .get_or_init(|| if self.image.has_section(".debug_info") { None } else { find() })
            .as_ref()
    }

    fn dwarf_image(&self) -> &Image {
        self.debug_file().unwrap_or(&self.image)
    }

    pub(crate) fn table(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| {
            let mut table = SymbolTable::new(&self.image, self.debug_file());
            if !table.has_local_names()
                && let Some(embedded) = debug_file::embedded_symbols(&self.image)
            {
                table = SymbolTable::new(&self.image, Some(&embedded));
            }
            table
        })
    }

    pub fn symbols(&self) -> impl Iterator<Item = Symbol> + '_ {
        self.table().iter()
    }

    pub fn symbol_at(&self, address: FileAddress) -> Option<Symbol> {
        self.table().at(address)
    }

    pub fn symbols_named(&self, name: &str) -> &'static [Symbol] {
        self.named.get(name.to_owned(), || self.table().matching(&Pattern::new(name)).leak())
    }

    /// For a name that pardb knows by heart, as C spells it. The program's own `Job::longjmp` is not meant.
    pub fn c_symbol(&self, name: &'static str) -> Option<Symbol> {
        self.c_symbols.get(name, || self.table().plain(name))
    }

    /// What other modules get who link to this name. It needs no debug file.
    pub fn export(&self, name: &str) -> Option<Symbol> {
        self.exports.get(name.to_owned(), || {
            let found = SymbolTable::exported(&self.image).matching(&Pattern::new(name));
            found.iter().find(|symbol| symbol.name == name).or(found.first()).copied()
        })
    }

    /// Whether it names more than what it exports.
    pub fn has_local_names(&self) -> bool {
        self.table().has_local_names()
    }

    pub fn has_debug_info(&'static self) -> bool {
        self.debug_info().is_some()
    }

    pub(crate) fn debug_info(&'static self) -> Option<&'static DebugInfo> {
        let info = self.debug_info.get_or_init(|| {
            let image = Some(self.dwarf_image()).filter(|image| image.has_section(".debug_info"))?;
            WITH_DEBUG_INFO.lock().ok()?.push(self);
            self.overwritten.store(image.has_changed(), Ordering::Relaxed);
            Some(leak(DebugInfo::new(self, image, self.supplement(image))))
        });
        info.filter(|_| !self.overwritten.load(Ordering::Relaxed))
    }

    /// The file to which dwz moved what several modules share.
    fn supplement(&'static self, image: &Image) -> Option<&'static DebugInfo> {
        let (path, build_id) = image.elf.gnu_debugaltlink().ok()??;
        let path = Path::new(&*self.path).parent()?.join(&*String::from_utf8_lossy(path));
        Some(leak(DebugInfo::new(
            self,
            leak(debug_file::by_build_id(build_id, vec![path], &self.path)?),
            None,
        )))
    }

    /// A file that should hold debug information and does not. Of split units, only those that were read count.
    pub fn missing_part(&'static self) -> Option<String> {
        let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
        let Some(info) = self.debug_info() else {
            return Some(text(self.image.elf.gnu_debuglink().ok()??.0));
        };
        let shared =
            self.dwarf_image().elf.gnu_debugaltlink().ok().flatten().filter(|_| !info.has_supplement());
        shared
            .map(|link| text(link.0))
            .or_else(|| info.open_units().find_map(|unit| unit.missing_split_file()))
    }

    pub fn function_at(&'static self, address: FileAddress) -> Option<&'static Function> {
        self.debug_info()?.units_at(address).find_map(|unit| unit.function_at(address))
    }

    pub fn line_at(&'static self, address: FileAddress) -> Option<Line> {
        self.debug_info()?.units_at(address).find_map(|unit| unit.lines().at(address))
    }

    /// The files that were compiled into the module, without their headers.
    pub fn compiled_files(&'static self) -> impl Iterator<Item = String> {
        self.debug_info().into_iter().flat_map(DebugInfo::units).filter_map(|unit| unit.path())
    }

    /// The source file of each of a few of its functions. Some builds have lines for a few files only.
    pub fn sample_lines(&'static self) -> &'static [Option<Arc<str>>] {
        const SAMPLE_SIZE: usize = 24;
        self.sample.get_or_init(|| {
            // The start-up code that the linker adds never has lines.
            let is_own = |symbol: &Symbol| {
                symbol.kind == SymbolKind::Function && symbol.size > 0 && symbol.name != "_start"
            };
            let functions: Vec<_> = self.symbols().filter(is_own).collect();
            let spread = functions.iter().step_by(functions.len().div_ceil(SAMPLE_SIZE).max(1));
            spread.map(|function| Some(self.line_at(function.address)?.file)).collect()
        })
    }

    pub fn build_id_text(&self) -> Option<String> {
        self.image.build_id.as_deref().map(hex::encode)
    }

    /// The bytes of the module's constants.
    pub fn constants(&self) -> &'static [u8] {
        self.image.section(".rodata")
    }

    pub(crate) fn is_aarch64(&self) -> bool {
        self.image.is_aarch64()
    }

    pub(crate) fn modified(&self) -> Option<std::time::SystemTime> {
        self.image.modified()
    }

    /// The modules whose debug information has been looked at.
    pub(crate) fn in_use() -> Vec<&'static Self> {
        WITH_DEBUG_INFO.lock().map(|modules| modules.clone()).unwrap_or_default()
    }

    /// The source files that the module's code came from.
    pub fn source_files(&'static self) -> impl Iterator<Item = String> {
        self.debug_info().into_iter().flat_map(DebugInfo::units).flat_map(|unit| unit.file_paths())
    }

    pub fn unwind_rule(&'static self, address: FileAddress) -> Option<&'static UnwindRule> {
        let tables = self.unwind.get_or_init(|| UnwindTables::new(&self.image));
        tables.rule_at(address, || self.dwarf_image().section(".debug_frame"))
    }
}
