//! The recorder under each binding, beside other tools, and out of sight.

use crate::harness::*;

#[test]
fn every_fortran_binding_is_recorded_with_its_own_lines() {
    let all =
        Mpi::ALL.into_iter().flat_map(|mpi| ["-DHEADER", "-DMODULE", "-DF08"].map(|binding| (mpi, binding)));
    // Intel has the module mpi_f08 for its own compiler only.
    each_in_parallel(all.filter(|case| *case != (Mpi::Intel, "-DF08")), |(mpi, binding)| {
        let build = Build::of("bindings.f90").under(mpi).with("-cpp -w").with(binding);
        let outcome = unattended(&build.launched(2, "hang"));
        let (report, [send, post, wait]) =
            (outcome.one("hang"), ["send", "post", "wait"].map(|marker| build.line(marker)));
        assert_eq!(
            report.table("call peer tag bytes frame/line request/frame/line"),
            [format!("0 MPI_Wait 1 6 16 {wait} {post}"), format!("1 MPI_Wait 0 6 16 {wait} {post}")],
            "{mpi:?} {binding}"
        );
        report.assert_says("message", &["with tag 5", &format!("bindings.f90:{send}")]);
    });
}

#[test]
fn the_standard_interface_is_recorded() {
    let (folder, prefix) = (tempfile::tempdir().unwrap(), Mpi::Mpich5.prefix().display().to_string());
    for (name, mode, kind, path, expected) in
        [("hang", "waitall", "hang", "bytes", "4"), ("crash", "truncate", "stop", "cause", "truncation")]
    {
        let program = folder.path().join(name);
        let mut compiler = command(format!("{prefix}/bin/mpicc_abi"));
        run(compiler
            .args(["-cc=gcc", "-g", &format!("-Wl,-rpath,{prefix}/lib"), "-o"])
            .arg(&program)
            .arg(source(&format!("{name}.c"))));
        let outcome = unattended(&format!("{} -n 4 {} {mode}", Mpi::Mpich5.launcher(), program.display()));
        outcome.one(kind).of_rank(1).assert_says(path, &[expected]);
    }
}

#[test]
fn a_library_that_python_opens_later_is_recorded() {
    let script = "from\tmpi4py\timport\tMPI;world=MPI.COMM_WORLD;world.barrier();world.recv(source=1-world.rank,tag=3)";
    let outcome = unattended(&format!("{} -n 2 /usr/bin/python3 -c {script}", Mpi::OpenMpi4.launcher()));
    assert_eq!(outcome.one("hang").table("peer tag"), ["0 1 3", "1 0 3"]);
    assert_eq!(outcome.one("hang").verdict(), "deadlock 0-1");
}

#[test]
fn a_profiling_tool_works_beside_it() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let (tool, plain) =
            (Build::of("tool.c").under(mpi).with("-shared -fPIC").path(), Build::of("hang.c").under(mpi));
        let linked = plain.clone().with(&source("tool.c").display().to_string());
        let preloaded = format!("{} -n 4 env LD_PRELOAD={tool} {} pair", mpi.launcher(), plain.path());
        for line in [preloaded, plain.clone().with(&tool).launched(4, "pair"), linked.launched(4, "pair")] {
            let outcome = unattended(&line);
            assert_eq!(outcome.one("hang").verdict(), "deadlock 0-1");
            assert!(outcome.output().contains("the tool has seen a barrier"));
        }
    });
}

#[test]
fn it_shows_in_no_stack_list_or_step() {
    // The tool stands for an MPI library that has lines.
    let tool = Build::of("tool.c").under(Mpi::Mpich4).with("-shared -fPIC").path();
    let build = Build::of("hang.c").under(Mpi::Mpich4).with(&tool);
    let mut debugger = Debugger::start(&build.launched(1, "none"));
    assert_eq!(
        debugger.run(&format!("break {}\nrun\nstep", build.at("barrier"))).only("frame/function"),
        "MPI_Barrier"
    );
    assert_eq!(debugger.run("bt").functions(), ["MPI_Barrier", "main"]);
    assert_eq!(debugger.run("finish").only("frame/function"), "main");
    assert_eq!(debugger.run("run\nstep\nnext 4").only("frame/function"), "main");
    assert_eq!(debugger.run("break PMPI_Finalize").0["frames"].as_array().unwrap().len(), 1);
    assert_eq!(debugger.run("continue\nbt").functions(), ["MPI_Finalize", "main"]);
    assert!(!debugger.run("info sharedlibrary").0.to_string().contains("/proc/"));
}

#[test]
fn its_memory_stays_bounded_and_its_counts_right() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let build = Build::of("churn.c").under(mpi);
        let outcome = unattended(&build.launched(2, ""));
        assert_eq!(outcome.one("hang").verdict(), "deadlock 0-1");
        assert!(
            outcome.output().contains("children are free of it") && outcome.output().contains("bounded"),
            "{}",
            outcome.output()
        );
    });
}
