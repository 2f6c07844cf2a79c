//! Expressions, calls and stops that could give a wrong value, or change the program. Each has the right value or is
//! refused.

mod c_values;
mod cpp_lookup;
mod fortran_values;
mod side_effects;
mod source_paths;
mod statistics;

use crate::harness::*;

/// A compiled program of `programs/values`.
struct Program {
    source_name: String,
    path: String,
    _directory: tempfile::TempDir,
}

impl Program {
    /// `compiler_line` is the compiler and its options.
    fn compile(compiler_line: &str, file_name: &str) -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let source_name = format!("values/{file_name}");
        let path = format!("{}/program", directory.path().display());
        let arguments = words(compiler_line);
        run(command(&arguments[0])
            .arg(source(&source_name))
            .args(["-g", "-w", "-o", &path])
            .args(&arguments[1..])
            .current_dir(directory.path()));
        Self { source_name, path, _directory: directory }
    }

    fn get_line(&self, marker: &str) -> u64 {
        line_of(&self.source_name, marker)
    }

    fn get_location(&self, marker: &str) -> String {
        format!("{}:{}", self.source_name, self.get_line(marker))
    }

    fn run_to(&self, marker: &str) -> Debugger {
        let mut debugger = Debugger::start(&self.path);
        let stop = debugger.run(&format!("break {}\nrun", self.get_location(marker)));
        assert_eq!(stop.line(), self.get_line(marker));
        debugger
    }

    fn continue_to(&self, debugger: &mut Debugger, marker: &str) {
        let stop = debugger.run(&format!("delete\nbreak {}\ncontinue", self.get_location(marker)));
        assert_eq!(stop.line(), self.get_line(marker));
    }

    /// Checks each `EXPECT` of the program against the value that the compiled code prints.
    fn check_compiled_results(&self, debugger: &mut Debugger) {
        let table = run(&mut command(&self.path));
        let source_text = std::fs::read_to_string(source(&self.source_name)).unwrap();
        assert_eq!(table.lines().count(), source_text.matches("EXPECT(").count());
        debugger.check(&table);
    }
}
