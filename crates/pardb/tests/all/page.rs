//! `--report`, as a browser shows it.

use std::path::Path;

use crate::harness::*;

/// The page's elements after Chromium has read it.
fn browse(page: &Path) -> String {
    let profile = tempfile::tempdir().unwrap();
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --dump-dom";
    let mut chromium = command("chromium");
    chromium.args(flags.split_whitespace()).arg(format!("--user-data-dir={}", profile.path().display()));
    run(chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox")).arg(page))
}

#[test]
fn a_deadlock_is_drawn_with_its_source_locals_and_stacks() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    unattended(&format!(
        "--report {} {}",
        page.display(),
        Build::of("hang.c").under(Mpi::OpenMpi4).launched(4, "pair")
    ));
    let elements = browse(&page);
    assert!(elements.contains("<h1>deadlock: look first at ranks 0-1</h1>"));
    let counts = ["<rect class=\"culprit\"", "<rect class=\"other\"", "<path class=\"cycle\""]
        .map(|part| elements.matches(part).count());
    assert_eq!(counts, [2, 2, 2]);
    for part in ["MPI_Recv(&amp;expected", "<h2>Local variables</h2>", "<h2>Stacks</h2>", "hang.c:"] {
        assert!(elements.contains(part), "{part}");
    }
    assert!(!elements.contains("http://") && !elements.contains("src="));
}

#[test]
fn text_from_the_program_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    let line = Build::of("throw.cpp").under(Mpi::Mpich4).launched(2, "");
    batch(&["run"], &format!("--report {} {line}", page.display()));
    let elements = browse(&page);
    assert!(elements.contains("cell &lt;b&gt;7&lt;/b&gt; has no \\033[31m") && !elements.contains("<b>"));

    let refused =
        command(PARDB).args(["run", "--report", "/nowhere/page.html"]).args(words(&line)).output().unwrap();
    assert!(
        refused.status.code() == Some(125)
            && String::from_utf8_lossy(&refused.stderr).contains("cannot write to /nowhere")
    );
}
