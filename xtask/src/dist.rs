//! Makes the wheel and the tarball, and has each way of installing debug an MPI job outside the checkout.

use std::path::Path;

use anyhow::{Result, ensure};
use xtask::mpi::{ENVIRONMENT, Mpi};
use xtask::{root, run, run_quietly};

use crate::{cargo, command, setup};

const NAME: &str = concat!("pardb-", env!("CARGO_PKG_VERSION"));

/// `$DIST` is the folder of the results, and `$TOOLS` that of maturin and the old C library.
fn shell(script: &str, folder: &Path) -> Result<String> {
    let mut shell = command("sh", "-ec");
    shell.arg(script).current_dir(folder).envs(ENVIRONMENT).env("DIST", root().join("target/dist"));
    run_quietly(shell.env("TOOLS", setup::for_dist()?).env("ROOT", root()).env("NAME", NAME))
}

fn make(folder: &Path) -> Result<()> {
    // Zig is the linker, since it knows the symbols of old versions of glibc. It cannot compile libdeflate's AVX-512.
    let wheel = r#"rm -rf "$DIST"; cd "$ROOT"; PATH=$TOOLS/python/bin:$PATH
        export CFLAGS="-DLIBDEFLATE_ASSEMBLER_DOES_NOT_SUPPORT_AVX512VNNI -DLIBDEFLATE_ASSEMBLER_DOES_NOT_SUPPORT_VPCLMULQDQ"
        maturin build --release --locked --zig --target x86_64-unknown-linux-gnu --compatibility manylinux_2_28 --out "$DIST""#;
    shell(wheel, folder)?;
    let tarball = r#"/usr/bin/python3 -m venv wheel; wheel/bin/pip install --no-index "$DIST"/*.whl
        mkdir $NAME; cd $NAME; install -D ../wheel/bin/pardb bin/pardb; cp -r "$ROOT/LICENSE" "$ROOT/README.md" "$ROOT/docs" .
        put() { mkdir -p share/${1%/*}; file=share/$1; shift; bin/pardb "$@" >$file; }
        put man/man1/pardb.1 --man
        put bash-completion/completions/pardb --completions bash
        put zsh/site-functions/_pardb --completions zsh
        put fish/vendor_completions.d/pardb.fish --completions fish
        cd ..; tar czf "$DIST/$NAME-x86_64-linux.tar.gz" $NAME; rm -r $NAME"#;
    shell(tarball, folder).map(drop)
}

/// Only the recorder can prove the deadlock.
fn check(what: &str, pardb: &str, launcher: &str, folder: &Path) -> Result<()> {
    let said = shell(
        &format!(
            "{pardb} --batch -ex 'break work' -ex run -ex 'print rank + 40' {launcher} -n 2 ./ring
             {pardb} run --timeout 60 {launcher} -n 4 ./halo 2>&1 || echo status $?"
        ),
        folder,
    )?;
    ensure!(
        ["= 41", "with tag 1", "status 124"].iter().all(|part| said.contains(part)),
        "{what} has failed:\n{said}"
    );
    println!("{what} debugs an MPI job");
    Ok(())
}

pub fn make_and_check() -> Result<()> {
    setup::for_tests()?;
    let (folder, mpi) = (tempfile::tempdir()?, Mpi::Mpich5);
    let (folder, prefix) = (folder.path(), mpi.prefix().display().to_string());
    make(folder)?;
    let programs = format!(
        r#"for source in bench/ring examples/halo; do
            "$TOOLS"/old/bin/x86_64-conda-linux-gnu-gcc -g "$ROOT/$source.c" -o ${{source#*/}} -I{prefix}/include -L{prefix}/lib -lmpi -Wl,-rpath,{prefix}/lib
        done; tar xzf "$DIST"/*.tar.gz"#
    );
    shell(&programs, folder)?;
    check("the wheel", "wheel/bin/pardb", &mpi.launcher(), folder)?;

    let system = "$TOOLS/old/x86_64-conda-linux-gnu/sysroot";
    let old = format!(
        "bwrap --ro-bind {system}/lib64 /lib64 --ro-bind {system}/usr /usr --ro-bind /etc/hosts /etc/hosts --dev /dev --proc /proc \
         --ro-bind /sys /sys --tmpfs /tmp --ro-bind $TOOLS/.. {} --bind . /job --chdir /job",
        xtask::cache().display()
    );
    ensure!(
        shell(&format!("{old} /lib64/libc.so.6"), folder)?.contains("version 2.28"),
        "that is not glibc 2.28"
    );
    check("the tarball, on glibc 2.28,", &format!("{old} $NAME/bin/pardb"), &mpi.launcher(), folder)?;

    let url = format!("file://{}", root().display());
    run(cargo("install --quiet --locked pardb --git")
        .arg(url)
        .arg("--root")
        .arg(folder)
        .current_dir(folder))?;
    check("`cargo install --git`", "bin/pardb", &mpi.launcher(), folder)?;
    println!("the wheel and the tarball are in target/dist");
    Ok(())
}
