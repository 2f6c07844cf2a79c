//! Healthy jobs whose communication the recorder does not count in full, or counts under other numbers.

use crate::harness::*;

fn build_program(mpi: Mpi) -> Build {
    Build::of("transparency/unrecorded.c").under(mpi)
}

fn assert_finished(outcome: &Outcome) {
    assert!(outcome.of_kind("hang").iter().all(|hang| hang.get("verdict") != "deadlock"));
    assert_eq!((outcome.output().matches("done").count(), outcome.status), (2, 0));
}

#[test]
fn a_callback_of_mpi_finalize_may_communicate() {
    // With optimisation, the callback's collective is a tail call.
    let cases = Mpi::FAMILIES.into_iter().flat_map(|mpi| [(mpi, "-O0"), (mpi, "-O2")]);
    each_in_parallel(cases, |(mpi, level)| {
        let library = build_program(mpi).with(&format!("-g0 {level} -shared -fPIC -DLIBRARY")).path();
        let stop = StopFile::new();
        let line = build_program(mpi).launched(2, &format!("finalize {library} {}", stop.path()));
        let mut host = Debugger::start(&format!("run -ex set\tstall-report\t5 {line}"));
        host.expect_kind("hang");
        stop.create();
        assert_finished(&host.finish());
    });
}

#[test]
fn a_slow_message_whose_send_is_not_recorded_is_no_deadlock() {
    // The recorder notices `dlsym`. After `dlvsym`, only the moving data shows that the counts are wrong.
    for mode in ["dlsym", "dlvsym"] {
        let outcome = unattended(&build_program(Mpi::Mpich5).launched(2, &format!("{mode} 250")));
        assert!(outcome.of_kind("hang").is_empty());
        assert_finished(&outcome);
    }
}

/// The launcher's variable of Open MPI has priority in pardb, while MPICH takes the rank from its own.
fn reverse_task_numbers(program_line: &str) -> String {
    let contexts = [1, 0].map(|number| {
        format!("-n 1 -env OMPI_COMM_WORLD_RANK {number} -env OMPI_COMM_WORLD_SIZE 2 {program_line}")
    });
    format!("{} {}", Mpi::Mpich4.launcher(), contexts.join(" : "))
}

#[test]
fn ranks_take_their_numbers_from_mpi() {
    let line = reverse_task_numbers(&format!("{} deadlock", build_program(Mpi::Mpich4).path()));
    let outcome = unattended(&line);
    assert_eq!(outcome.one("hang").table("call peer"), ["0 MPI_Recv 1", "1 MPI_Recv 0"]);
    assert_eq!(outcome.status, 124);

    let mut debugger = Debugger::start(&line);
    assert_eq!(
        debugger.run("[0] break MPI_Recv\nrun\n[0] frame function main\n[0] print rank").table("value"),
        ["0 0"]
    );
    let outcome = debugger.finish();
    assert!(outcome.output_of(0, "stdout").starts_with("ready 0"));
}
