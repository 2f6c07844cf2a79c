//! Stepping into MPI, and being told why not.

use crate::harness::*;

fn hello(mpi: Mpi) -> Build {
    Build::of("hello.c").under(mpi)
}

fn at_barrier(build: &Build) -> Debugger {
    let mut debugger = Debugger::start(&build.launched(2, ""));
    debugger.run(&format!("break {}\nrun", build.at("barrier")));
    debugger
}

#[test]
fn step_enters_mpi_however_it_is_linked() {
    let archive = format!("{}/libmpich-static.a -lm", Mpi::Debug.prefix().display());
    let ways = ["-Wl,-z,lazy", "-Wl,-z,now", "-fno-plt", "-O2", &format!("-Wl,--as-needed {archive}")];
    for (build, options) in ways
        .into_iter()
        .map(|way| (hello(Mpi::Debug).with(way), ""))
        .chain([(hello(Mpi::Debug), "--no-recorder ")])
    {
        let mut debugger = Debugger::start(&format!("{options}{}", build.launched(2, "")));
        let stop = debugger.run(&format!("break {}\nrun\nstep", build.at("barrier")));
        assert!(stop.only("frame/function").ends_with("MPI_Barrier"), "{build:?}");
        assert_eq!(debugger.print("/x comm"), "0x44000000");
        assert_eq!(debugger.run("bt").functions()[1..], ["meet", "main"]);
        debugger.run("list").assert_says("lines", &["Barrier"]);
        let back = debugger.run("finish");
        assert_eq!([back.only("frame/function"), back.only("returned/0/value")], ["meet", "0"]);
        assert!(debugger.finish().of_kind("diagnosis").is_empty());
    }
}

#[test]
fn step_goes_through_the_fortran_binding_and_back() {
    let build = Build::of("bindings.f90").under(Mpi::Debug).with("-cpp -w -fallow-argument-mismatch");
    let (folder, library) =
        (tempfile::tempdir().unwrap(), Mpi::Debug.prefix().join("lib/libmpichfort.so.12"));
    let commands = format!(
        "-ex 'break {}' -ex run -ex step -ex bt -ex 'next 30' mpiexec.mpich {} none",
        build.at("meet"),
        build.path()
    );
    let with_lines = scripted(folder.path(), &format!("pardb {commands}"));
    assert!(with_lines.one("stacks").functions()[0].ends_with("mpi_barrier_"));
    // The binding is a second library, which may lack the lines that the first one has.
    let script = format!(
        "strip -o libmpichfort.so.12 {}; LD_LIBRARY_PATH=. pardb {}",
        library.display(),
        commands.replace("next 30", "finish' -ex 'next")
    );
    let outcome = scripted(folder.path(), &script);
    assert_eq!(outcome.one("stacks").functions()[0], "PMPI_Barrier");
    assert_eq!(outcome.of_kind("stop")[3].only("frame/function"), "bindings");
}

#[test]
fn a_breakpoint_on_an_mpi_function_stops_c_and_fortran_once_each() {
    let fortran = |mpi, binding| {
        Build::of("bindings.f90").under(mpi).with("-cpp -w -fallow-argument-mismatch").with(binding)
    };
    // MPICH calls it again for the ranks of each node.
    let inner = "MPIR_Barrier_impl if comm_ptr->handle == 0x44000000";
    let cases = [
        (hello(Mpi::Debug), "MPI_Barrier", 1),
        (hello(Mpi::Debug), inner, 1),
        (hello(Mpi::OpenMpi4), "MPI_Barrier", 1),
        (fortran(Mpi::Debug, "-DHEADER"), "MPI_Barrier", 2),
        (fortran(Mpi::Debug, "-DHEADER"), inner, 2),
        (fortran(Mpi::OpenMpi4, "-DF08"), "MPI_Barrier", 2),
        (fortran(Mpi::Mpich4, "-DF08"), "MPI_Barrier", 2),
    ];
    each_in_parallel(cases, |(build, function, calls)| {
        let mut debugger = Debugger::start(&build.launched(2, "none"));
        let mut stop = debugger.run(&format!("break {function}\nrun"));
        for _ in 0..calls {
            assert_eq!(stop.only("reason"), "breakpoint");
            stop = debugger.run("continue");
        }
        assert_eq!(stop.only("reason"), "exit", "{build:?}");
    });
}

#[test]
fn lldbs_spelling_reaches_an_inner_function_with_lines_down_to_main() {
    let build = hello(Mpi::Debug).with("-O2");
    let outcome = batch(
        &["breakpoint set -n MPIR_Barrier_impl", "process launch", "thread backtrace"],
        &build.launched(2, ""),
    );
    let stacks = outcome.one("stacks");
    assert_eq!(
        (stacks.functions()[0], &stacks.functions()[stacks.functions().len() - 2..]),
        ("MPIR_Barrier_impl", &["meet", "main"][..])
    );
    assert!(stacks.frames(0).iter().all(|frame| frame["file"].is_string() && frame["line"].is_number()));
    stacks.assert_says("groups/0/frames/0/module", &["libmpich.so"]);
}

#[test]
fn lldbs_other_spellings_reach_the_same_commands() {
    let build = hello(Mpi::Debug);
    let mut debugger = Debugger::start(&build.launched(1, ""));
    debugger.run(&format!("br s -f hello.c -l {}\nprocess launch\nthread step-in", build.line("barrier")));
    assert_eq!(debugger.run("br list").only("hits"), "1");
    assert_eq!(debugger.run("frame select 1").only("frame/function"), "meet");
    assert_eq!(
        [debugger.run("v rank").only("value"), debugger.run("expression -f hex -- rank + 17").only("value")],
        ["0", "0x11"]
    );
    assert_eq!(
        debugger.run("frame select 0\nthread step-out\nthread step-over").only("frame/function"),
        "meet"
    );
    assert_eq!(debugger.run("image lookup -n meet").only("frame/function"), "meet");
    assert_eq!(debugger.run("image list libmpich").table("lines sources"), ["0 yes true"]);
    assert_eq!(debugger.run("thread list").only("thread"), "1");
    assert_eq!(debugger.run("breakpoint delete\nprocess continue").stops(), ["0 exit 0"]);
}

#[test]
fn skip_keeps_step_out_of_mpi_a_function_or_a_file() {
    let build = hello(Mpi::Debug);
    let mut debugger = at_barrier(&build);
    for skip in ["mpi", "MPI_Barrier", "function *_Barr?er", "file coll/barrier.c"] {
        assert_eq!(debugger.run(&format!("skip {skip}\nstep")).line(), build.line("after"), "{skip}");
        assert_eq!(debugger.run("info skip").groups().len(), 1);
        debugger.run("skip delete 1\nrun");
    }
    assert_eq!(debugger.run("step").only("frame/function"), "PMPI_Barrier");

    let inlined = Build::of("shapes.cpp").with("-O1");
    let outcome = batch(
        &["skip file /usr/include/*", "skip mesh::*", "skip scale", "start", "step 3"],
        &inlined.path(),
    );
    assert_eq!(outcome.of_kind("stop")[1].only("frame/function"), "main");
}

#[test]
fn a_packaged_mpi_explains_once_why_step_passes_over_it() {
    let names = ["Open MPI 4.1", "Open MPI 5.0", "MPICH 4.0", "MPICH 5.0", "Intel MPI 2021.17"];
    let fixes =
        ["libopenmpi3-dbgsym", "--enable-debug", "libmpich12-dbgsym", "--enable-g=dbg", "--enable-g=dbg"];
    each_in_parallel(Mpi::ALL.into_iter().zip(names).zip(fixes), |((mpi, name), fix)| {
        let build = hello(mpi);
        let outcome = batch(
            &[&format!("break {}", build.at("name")), "run", "step", "step", "step"],
            &build.launched(2, ""),
        );
        assert_eq!(outcome.of_kind("stop")[3].line(), build.line("after"));
        let finding = outcome.one("diagnosis").finding("no-line-table");
        finding.assert_says("message", &["MPI_Get_processor_name", name, "/libmpi", "line tables"]);
        finding.assert_says("fix", &[fix]);
    });
}

#[test]
fn a_breakpoint_in_a_library_without_lines_is_explained() {
    for function in ["MPI_Barrier", "MPIR_Barrier_impl"] {
        let outcome = batch(&[&format!("break {function}"), "run"], &hello(Mpi::Mpich4).launched(2, ""));
        outcome
            .one("diagnosis")
            .finding("no-line-table")
            .assert_says("message", &[function, "MPICH 4.0", "inner functions"]);
    }
}

#[test]
fn a_program_that_loads_another_mpi_is_told_so_and_the_fix_works() {
    let (folder, build) = (tempfile::tempdir().unwrap(), hello(Mpi::Debug));
    let compile = format!(
        "gcc -g -I{0}/include {1} -L{0}/lib -lmpich -o bare",
        Mpi::Debug.prefix().display(),
        source("hello.c").display()
    );
    for (before, program, rule) in [
        (
            "export LD_LIBRARY_PATH=/usr/lib/x86_64-linux-gnu".to_owned(),
            build.path(),
            "is in LD_LIBRARY_PATH",
        ),
        (compile, "./bare".into(), "the loader took the system's"),
    ] {
        let session =
            format!("pardb -ex 'break {}' -ex run -ex step mpiexec.mpich -n 2 {program}", build.at("name"));
        let finding = scripted(folder.path(), &format!("{before}\n{session}"))
            .one("diagnosis")
            .finding("no-line-table");
        finding.assert_says(
            "message",
            &["/usr/lib/x86_64-linux-gnu/libmpich.so", &Mpi::Debug.prefix().display().to_string(), rule],
        );
        let examined =
            scripted(folder.path(), &format!("{before}\npardb doctor mpiexec.mpich -n 2 {program}"));
        examined.one("diagnosis").finding("other-mpi").assert_says("message", &["compiled against", rule]);

        let fixed = scripted(folder.path(), &format!("{before}\n{}\n{session}", finding.get("fix")));
        assert_eq!(fixed.of_kind("stop")[1].only("frame/function"), "PMPI_Get_processor_name");
    }
}
