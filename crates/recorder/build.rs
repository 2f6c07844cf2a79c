//! Compiles this same crate a second time, as the shared library that `pardb` carries inside itself.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

#[allow(dead_code)]
#[path = "src/calls.rs"]
mod calls;

use calls::{CALLS, Manner, Role, Shape, Spelling, Which};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src\ncargo::rustc-check-cfg=cfg(preloaded)");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let (mut exports, mut stubs, mut count) = (String::new(), String::new(), 0);
    for (index, call) in CALLS.iter().enumerate() {
        for (name, spelling) in spellings(call) {
            let is_large = name.ends_with("_c");
            writeln!(
                exports,
                "Export {{ name: c\"{name}\", call: {index}, spelling: Spelling::{spelling:?}, is_large: {is_large} }},"
            )?;
            let entry = match call.shape {
                _ if spelling != Spelling::Public || is_large => "enter",
                Shape::Message(Role::Receive, Manner::Blocking) => "quick::receive",
                Shape::Message(_, Manner::Blocking) => "quick::send",
                Shape::Complete { which: Which::One | Which::Any, blocks: false } => "quick::test",
                _ => "enter",
            };
            writeln!(stubs, "stub!(\"{name}\", {count}, {entry});")?;
            count += 1;
        }
    }
    std::fs::write(
        out.join("exports.rs"),
        format!("static EXPORTS: [Export; {count}] = [{exports}];\n{stubs}"),
    )?;

    // It names no version of glibc, so that it loads in any container. Before 2.34, a shell lacks those two libraries.
    let options = "src/lib.rs --crate-name pardb_recorder --crate-type cdylib --edition 2024 --cfg preloaded \
        -C opt-level=3 -C panic=abort -C lto -C strip=symbols -C force-unwind-tables -C force-frame-pointers \
        -C link-arg=-Wl,--build-id,-Bsymbolic -C link-arg=-nostdlib \
        -C link-arg=-Wl,--no-as-needed,-l:libdl.so.2,-l:libpthread.so.0";
    let mut rustc = Command::new(std::env::var("RUSTC")?);
    rustc.args(options.split_whitespace()).args(["--target", &std::env::var("TARGET")?]);
    let status = rustc.arg("-o").arg(out.join("recorder.so")).status()?;
    Ok(status.success().then_some(()).ok_or("the recorder does not compile")?)
}

fn spellings(call: &calls::Call) -> Vec<(String, Spelling)> {
    let sizes = if call.has_large_form { &["", "_c"][..] } else { &[""] };
    let in_c = sizes.iter().flat_map(|size| {
        [("MPI", Spelling::Public), ("PMPI", Spelling::Profiling)]
            .map(|(prefix, spelling)| (format!("{prefix}_{}{size}", call.name), spelling))
    });
    let endings = if call.shape.outlives_its_frame() { &["_", "_f08_", "_f08ts_"][..] } else { &[] };
    let in_fortran =
        endings.iter().map(|end| (format!("mpi_{}{end}", call.name.to_lowercase()), Spelling::Fortran));
    in_c.chain(in_fortran).collect()
}
