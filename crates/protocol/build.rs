//! Hashes the definitions of the messages. Their encoding does not describe itself, so two builds that differ in them
//! must refuse each other even if they have one version number.

use std::hash::{DefaultHasher, Hasher};

fn main() -> std::io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for folder in ["src", "../ranks/src"] {
        println!("cargo::rerun-if-changed={folder}");
        let mut paths: Vec<_> = std::fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        for path in paths.iter().filter(|path| path.extension().is_some_and(|own| own == "rs")) {
            hasher.write(&std::fs::read(path)?);
        }
    }
    println!("cargo::rustc-env=PROTOCOL_HASH={:08x}", hasher.finish() as u32);
    Ok(())
}
