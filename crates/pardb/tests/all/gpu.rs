//! Ranks under the vendors' debuggers. Only the last test needs a GPU.

use std::process::Stdio;
use std::sync::LazyLock;

use crate::harness::*;

static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/scale-cuda");
    run(command(xtask::cuda().join("bin/nvcc")).args(["-g", "-G", "-o", path]).arg(source("scale.cu")));
    path.into()
});

/// With cuda-gdb on PATH.
fn pardb(line: &str) -> Debugger {
    let path = format!("{}:{}/bin", std::env::var("PATH").unwrap(), xtask::cuda().display());
    Debugger::spawn(command(PARDB).env("PATH", path).arg("--json").args(words(line)).stdin(Stdio::piped()))
}

fn at(marker: &str) -> String {
    format!("scale.cu:{}", line_of("scale.cu", marker))
}

#[test]
fn ranks_under_a_debugger_merge_with_those_of_the_engine() {
    each_in_parallel(Backend::BRIDGES, |backend| {
        let mut debugger = Debugger::start(&format!(
            "{} --gpu-ranks 1-2 {}",
            backend.options(),
            Build::job(Mpi::OpenMpi4, 4, "ring")
        ));
        let work = line_of("job.c", "work");
        assert_eq!(debugger.run("break work\nrun").stops(), [format!("0-3 breakpoint work {work}")]);
        assert_eq!(debugger.run("bt").table("thread"), ["0-3 1"]);
        assert_eq!(debugger.run("print $_size").table("value"), ["0-3 4"]);
        assert_eq!(debugger.run("next").table("reason"), ["0-3 step"]);
        assert_eq!(debugger.run("vendor show confirm").table("error?").len(), 2);
        debugger.run("[1] vendor -gdb-show width").assert_says("groups/0/text", &["value"]);
        assert_eq!(debugger.run("delete\ncontinue").stops(), ["0-3 exit 0"]);
    });
}

#[test]
fn a_step_under_a_debugger_outlasts_the_looks_at_a_waiting_rank() {
    let mut debugger =
        Debugger::start(&format!("--gpu-debugger gdb {}", Build::job(Mpi::OpenMpi4, 2, "send")));
    let [send, receive, barrier] = ["send", "receive", "barrier"].map(|marker| line_of("job.c", marker));
    debugger.run(&format!("break job.c:{send}\nbreak job.c:{receive}\nrun\nset settle 0.5"));
    assert_eq!(debugger.run("[1] next").table("reason call"), ["1 running MPI_Recv"]);
    assert_eq!(debugger.run("why").of_rank(1).get("call"), "MPI_Recv");
    debugger.send("[0] next");
    debugger.expect(|report| {
        report.kind() == "stop"
            && report.stops().iter().any(|own| own.ends_with(&format!("1 step hand_over {barrier}")))
    });
}

#[test]
fn a_look_at_any_moment_of_a_step_does_not_bring_its_breakpoint_back() {
    let (folder, line) = (tempfile::tempdir().unwrap(), Build::job(Mpi::OpenMpi4, 1, "endure /nowhere"));
    let mut debugger = command(PARDB)
        .args(words(&format!("--json --gpu-debugger gdb {line}")))
        .env("PARDB_MI_TRANSCRIPTS", folder.path())
        .stdin(Stdio::piped())
        .spawn_debugger();
    debugger.run("break work\nrun");
    for _ in 0..100 {
        let reports = debugger.all("next &\nbt 1\nbt 1\nwait");
        let stops = reports.iter().filter(|own| own.kind() == "stop");
        assert_eq!(Vec::from_iter(stops.map(|own| own.only("reason"))), ["step"]);
        debugger.run("continue");
    }
    debugger.run("delete\ncontinue &\ninterrupt");
    // The race needs another thread to take an interrupt.
    let said = std::fs::read_to_string(folder.path().join("gdb.0.mi")).unwrap();
    let interrupts = Vec::from_iter(said.lines().filter(|line| line.contains(r#"signal-name="SIGSTOP""#)));
    assert!(!interrupts.is_empty() && interrupts.iter().all(|line| line.contains(r#"thread-id="1""#)));
}

#[test]
fn a_rank_under_a_debugger_is_interrupted_after_its_resumed_thread_has_ended() {
    let build = Build::of("soak.c").under(Mpi::OpenMpi4);
    let mut debugger = Debugger::start(&format!("--gpu-debugger gdb {}", build.launched(1, "/nowhere")));
    debugger.run("break add_up\nrun\ndelete\ncontinue &");
    for _ in 0..5 {
        assert_eq!(debugger.run("print $_size").only("value"), "1");
    }
    assert_eq!(debugger.run("interrupt").only("reason"), "interrupt");
}

#[test]
fn attach_stacks_and_run_work_under_a_debugger() {
    let (job, options) = (RunningJob::mpi(Mpi::OpenMpi4, 2), Backend::CudaGdb.options() + " --gpu-ranks 1");
    assert_eq!(batch(&[], &format!("stacks {options} {}", job.pid())).one("stacks").ranks_in("main"), "0-1");
    let attached = batch(&["[1] break work", "continue"], &format!("attach {options} {}", job.pid()));
    assert_eq!(attached.stops()[1][1], format!("1 breakpoint work {}", line_of("job.c", "work")));
    job.assert_unharmed();
    let build = Build::of("crash.c").under(Mpi::OpenMpi4);
    for (mode, stop, status, ranks) in [
        ("null", "signal SIGSEGV", 139, "--gpu-ranks 1"),
        ("null", "signal SIGSEGV", 139, "--gpu-ranks 0-1"),
        ("mpi-abort", "abort 7", 7, "--gpu-ranks 0-1"),
    ] {
        let outcome = unattended(&format!("--gpu-debugger gdb {ranks} {}", build.launched(2, mode)));
        assert!(
            outcome.stops()[0]
                .iter()
                .any(|own| own.contains(stop) && own.ends_with(&build.line(mode).to_string())),
            "{:?}",
            outcome.stops()
        );
        assert_eq!(outcome.status, status);
    }
}

#[test]
fn the_program_chooses_its_debugger() {
    let mut debugger = pardb(&format!("--gpu {}", *PROGRAM));
    assert_eq!(debugger.run(&format!("break {}\nrun", at("allocate"))).only("frame/function"), "main");
    debugger.run("vendor show version").assert_says("groups/0/text", &["cuda-gdb"]);
    assert!(
        debugger.run("info kernels").groups().is_empty()
            && debugger.run("info workitems").groups().is_empty()
    );
    assert!(debugger.error("workitem 3").contains("is not running"));
    assert!(debugger.error("stats values").contains("does not work under cuda-gdb"));
    let refused = batch(&["run"], &format!("--gpu {}", Build::of("card.c").path()));
    refused.assert_one_error("uses no GPU library");
    assert_eq!(refused.output(), "ok\n");
}

#[test]
fn a_breakpoint_in_device_code_says_what_to_add() {
    for (place, is_on_device) in [("scale".into(), true), (at("store"), true), (at("allocate"), false)] {
        let outcome = batch(&[&format!("break {place}")], &PROGRAM);
        assert_eq!(
            outcome.of_kind("note").iter().any(|note| note.get("message").contains("--gpu")),
            is_on_device,
            "{place}"
        );
    }
}

/// `cargo xtask gpu` runs it.
#[test]
#[ignore = "it needs an NVIDIA GPU"]
fn a_kernel_is_debugged_on_a_real_device() {
    let mut debugger = pardb(&format!("--gpu {} wild", *PROGRAM));
    let stop = debugger.run(&format!("tbreak {} workitem 69\nrun", at("store")));
    assert_eq!((stop.only("kernel").as_str(), stop.only("workitem").as_str()), ("scale", "[69,0,0]"));
    debugger.check("scaled => 34.5\n$_simd_lane => 5\nworkitem 70\nown => 70\nthread :7\n$_workitem_global_id => {71, 0, 0}");
    assert_eq!(
        debugger.run("thread apply :* print own / 80").table("lanes value"),
        ["0 0-15 0", "0 16-31 1"]
    );
    assert_eq!(debugger.run("info kernels").only("kernel"), "scale");
    assert!(
        !debugger.run("info devices").groups().is_empty()
            && !debugger.run("info workitems").groups().is_empty()
    );
    let crash = debugger.run("continue");
    assert_eq!((crash.only("signal").as_str(), crash.only("kernel").as_str()), ("SIGSEGV", "scale"));
    crash.assert_says("groups/0/cause", &["on the device"]);
}
