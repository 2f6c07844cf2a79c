//! `why`, on jobs that pardb has launched and on others.

use crate::harness::*;

fn hang(mpi: Mpi) -> Build {
    Build::of("hang.c").under(mpi)
}

/// The mode, the culprits, and a part of the explanation.
const DEADLOCKS: [(&str, &str, &str); 21] = [
    ("pair", "0-1", "0 -> 1 -> 0"),
    ("ring", "0-3", "relies on buffering"),
    ("tag", "0-1", "with tag 1, from messages at hang.c:"),
    ("comm", "0-1", "another communicator, the communicator of MPI_Comm_dup"),
    ("waitall", "0-1", "has not been sent"),
    ("mismatch", "2", "different collectives"),
    ("finalized", "3", "already called MPI_Finalize"),
    ("split", "1,3", "1 -> 3 -> 1"),
    ("fence", "0-1", "rank 1 is missing from MPI_Win_fence"),
    ("any", "0-3", "has not been sent"),
    ("probe", "0-1", "0 -> 1 -> 0"),
    ("persistent", "0-1", "synchronous send"),
    ("waitany", "0-2", "has not been sent"),
    ("roots", "3", "different roots"),
    ("order", "1", "different communicators"),
    ("ibarrier", "0,3", "rank 3 is missing from MPI_Ibarrier"),
    ("exposure", "0-1", "0 -> 1 -> 0"),
    ("lock", "0-1", "0 -> 1 -> 0"),
    ("stolen", "0-1", "wildcard of rank 1's earlier MPI_Irecv"),
    ("wrongpeer", "0-1", "has sent such a message to rank 2"),
    ("partial", "0-1", "may still be working"),
];

fn check_deadlock(mpi: Mpi, (mode, culprits, part): (&str, &str, &str)) {
    let mut debugger = Debugger::start(&format!("run {}", hang(mpi).launched(4, mode)));
    let report = debugger.expect_kind("hang");
    assert_eq!(report.verdict(), format!("deadlock {culprits}"), "{mpi:?} {mode}");
    assert!(report.get("message").to_lowercase().contains(&part.to_lowercase()), "{report:?}");
    if mode == "partial" {
        signal(debugger.pid(), "TERM");
        debugger.finish();
    } else {
        assert_eq!(debugger.finish().status, 124);
    }
}

#[test]
fn each_kind_of_deadlock_is_proved_under_both_families() {
    let cases = Mpi::FAMILIES.into_iter().flat_map(|mpi| DEADLOCKS.map(|case| (mpi, case)));
    each_in_parallel(cases, |(mpi, case)| check_deadlock(mpi, case));
}

#[test]
fn the_other_mpis_are_recorded_alike() {
    let cases = [Mpi::OpenMpi5, Mpi::Mpich5, Mpi::Intel]
        .into_iter()
        .flat_map(|mpi| DEADLOCKS[3..9].iter().map(move |case| (mpi, *case)));
    each_in_parallel(cases, |(mpi, case)| check_deadlock(mpi, case));
}

#[test]
fn why_and_info_mpi_give_each_call_with_its_peer_tag_size_and_line() {
    each_in_parallel(Mpi::ALL, |mpi| {
        let build = hang(mpi);
        let mut debugger = Debugger::start(&build.launched(4, "waitall"));
        debugger.run("run &");
        let report = debugger.await_verdict("deadlock");
        let [post, wait, barrier] = ["post", "waitall", "barrier"].map(|marker| build.line(marker));
        assert_eq!(
            report.table("call peer? tag? frame/line request/call? request/frame/line?"),
            [
                format!("0 MPI_Waitall 1 4 {wait} MPI_Irecv {post}"),
                format!("1 MPI_Waitall 0 4 {wait} MPI_Irecv {post}"),
                format!("2-3 MPI_Barrier {barrier}")
            ]
        );
        assert_eq!(
            debugger
                .run("[1] info mpi")
                .table("call peer tag bytes count communicator waiting_in frame/line"),
            [format!("1 MPI_Irecv 0 4 4 2 MPI_COMM_WORLD MPI_Waitall {post}")]
        );
        // What was proved while the ranks were free still holds once they are stopped.
        assert_eq!(debugger.run("interrupt\nwhy").verdict(), "deadlock 0-1");
    });
}

#[test]
fn a_peer_on_a_derived_communicator_is_a_world_rank() {
    let report = unattended(&hang(Mpi::OpenMpi4).launched(4, "split"));
    assert_eq!(report.one("hang").table("peer?")[1..], ["1 3", "3 1"]);
}

#[test]
fn a_stall_names_the_rank_outside_mpi_and_what_it_does() {
    let cases = [
        ("sleep", "2", "sleeping"),
        ("loop", "2", "looping"),
        ("read", "0", "reading standard input"),
        ("poll", "2", "polling with MPI_Test"),
        ("alternative", "2", "sleeping"),
    ];
    each_in_parallel(
        Mpi::FAMILIES.into_iter().flat_map(|mpi| cases.map(|case| (mpi, case))),
        |(mpi, (mode, culprits, doing))| {
            let mut debugger = Debugger::start(&hang(mpi).launched(4, mode));

            debugger.send("run &");
            debugger.await_ready(4);
            let is_it = |report: &Report| report.get("message").contains(doing);
            let report = until(doing, || Some(debugger.await_verdict("stalled")).filter(is_it));
            assert_eq!(report.get("culprits"), culprits, "{mode}");
        },
    );
}

#[test]
fn a_rank_that_pardb_holds_or_that_is_stopped_is_no_part_of_a_proof() {
    let build = hang(Mpi::Mpich4);
    let outcome = batch(&["[1] break MPI_Recv", "run", "why"], &build.launched(4, "pair"));
    assert_eq!(outcome.one("hang").verdict(), "stalled 1");
    outcome.one("hang").assert_says("message", &["stopped by the debugger"]);

    let mut debugger = Debugger::start(&build.launched(4, "pair"));
    debugger.send("run &");
    let pids = debugger.await_ready(4);
    debugger.await_verdict("deadlock");
    signal(pids[0], "STOP");
    // Until the signal has taken effect, the deadlock is still the right verdict.
    until("rank 0 is stopped", || status_of(pids[0], "State").filter(|state| state.starts_with(['T', 't'])));
    let report = debugger.await_verdict("stalled");
    assert!(report.get("culprits") == "0" && report.get("message").contains("stopped by a signal"));
}

#[test]
fn a_job_that_moves_is_running() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let mut debugger = Debugger::start(&hang(mpi).launched(4, "busy"));
        debugger.send("run &");
        debugger.await_ready(4);
        assert_seen_to_run(|| debugger.run("why"));
    });
}

#[test]
fn a_gap_or_another_thread_rules_out_proof_and_is_named() {
    let cases = [
        ("", "threads", "MPI_THREAD_MULTIPLE"),
        ("", "count", "their counts or datatypes differ"),
        ("", "bridge", "communicator that is not modelled"),
        ("--ranks 0,2-3 ", "pair", "rank 1: it is not traced"),
        ("--no-recorder ", "pair", "without the recorder"),
    ];
    each_in_parallel(
        Mpi::FAMILIES.into_iter().flat_map(|mpi| cases.map(|case| (mpi, case))),
        |(mpi, (options, mode, gap))| {
            let mut debugger = Debugger::start(&format!("{options}{}", hang(mpi).launched(4, mode)));
            debugger.send("run &");
            debugger.await_ready(4);
            until(gap, || {
                Some(debugger.await_verdict("unknown")).filter(|report| report.get("message").contains(gap))
            });
            assert!(
                debugger.finish().of_kind("hang").iter().all(|report| report.get("verdict") != "deadlock")
            );
        },
    );
}

fn why(job: &RunningJob, verdict: &str) -> Report {
    let ask = || Debugger::start(&format!("why {}", job.pid())).finish().one("hang").clone();
    until(verdict, || {
        Some(ask())
            .inspect(|report| assert_ne!(report.get("verdict"), "deadlock"))
            .filter(|report| report.get("verdict") == verdict)
    })
}

#[test]
fn stacks_alone_explain_a_job_that_pardb_did_not_launch() {
    each_in_parallel(Mpi::ALL, |mpi| {
        let build = hang(mpi);
        let start = |mode: &str| RunningJob::of_line(4, |stop| build.launched(4, &format!("{mode} {stop}")));
        let job = start("sleep");
        let report = why(&job, "stalled");
        let (barrier, sleep) = (build.line("barrier"), build.line("sleep"));
        assert_eq!(
            report.table("call? frame/line"),
            [format!("0-1,3 MPI_Barrier {barrier}"), format!("2 {sleep}")]
        );
        assert_eq!(report.get("culprits"), "2");
        job.assert_unharmed();

        if Mpi::FAMILIES.contains(&mpi) {
            let job = start("busy");
            why(&job, "running");
            job.assert_unharmed();
            let report = why(&start("mismatch"), "unknown");
            report.assert_says("message", &["Rank 2 is missing from the MPI_Allreduce"]);
        }
    });
}
