//! The engine's behaviour, the same over every way to a process: ptrace, each stub, AArch64, and the GPU debuggers.

use crate::harness::*;

fn on(
    backends: impl IntoIterator<Item = Backend, IntoIter: Send>,
    source: &'static str,
    arguments: &str,
    check: impl Fn(Backend, &Build, Debugger) + Sync,
) {
    each_in_parallel(backends, |backend| {
        let build = backend.build(source);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            check(backend, &build, backend.start(&build, arguments))
        }));
        assert!(outcome.is_ok(), "it has failed over {backend:?}");
    });
}

fn assert_exits_normally(mut debugger: Debugger) {
    assert_eq!(debugger.run("delete\ncontinue").stops(), ["0 exit 0"]);
    assert!(!debugger.finish().output().contains("wrong"));
}

#[test]
fn steps_keep_to_their_own_call_and_run_past_loops() {
    on(Backend::all(), "flow.c", "", |_, build, mut debugger| {
        debugger.run(&format!("tbreak {}\ncontinue", build.at("loop_end")));
        assert_eq!(debugger.run("next").line(), build.line("loop"));
        assert_eq!(debugger.run("until").line(), build.line("after_loop"));
        assert_eq!(debugger.run("step").only("frame/function"), "passes_on");
        assert_eq!(debugger.run("advance leaf").only("frame/function"), "leaf");
        assert_eq!(debugger.run("bt").functions(), ["leaf", "passes_on", "main"]);
        debugger.run(&format!("tbreak {} if n == 3\ncontinue", build.at("recurse")));
        let depth = debugger.run("bt").functions().len();
        assert_eq!(debugger.run("next").line(), build.line("recursed"));
        assert_eq!((debugger.print("rest").as_str(), debugger.run("bt").functions().len()), ("2", depth));
        assert_eq!(debugger.run("finish").only("returned/0/value"), "6");
        assert_eq!(debugger.run("bt").functions().len(), depth - 1);
        assert_exits_normally(debugger);
    });
}

#[test]
fn values_are_read_and_changed_in_any_frame() {
    on(Backend::all(), "card.c", "", |backend, build, mut debugger| {
        debugger.run(&format!("break {}\ncontinue", build.at("scale")));
        debugger.check(
            "from => {x = 1.5, y = -2}
            by * 2 + own => 47
            third => 0.3333333333333333333*
            $_rank => 0
            $_simd_lane => 0
            *nowhere !> annot access memory
            up
            start.y => -2
            mode => 0x* \"\"
            set var start.x = 9
            start => {x = 9, y = -2}
            $1 => {x = 1.5, y = -2}
            down",
        );
        assert_eq!(debugger.run("finish").only("returned/0/value"), "{x = 4.5, y = -6}");
        assert_eq!(debugger.run("next").line(), build.line("called"));
        assert_eq!(debugger.run("thread apply :* print end.x").table("lanes value"), ["0 0 4.5"]);
        let listing = debugger.run("disassemble main").only("text");
        assert!(
            listing.contains(if backend.is_emulated() { "bl " } else { "call " })
                && listing.contains("<scaled>"),
            "{listing}"
        );
        assert!(
            debugger
                .run("info registers")
                .table("name")
                .contains(&format!("0 {}", if backend.is_emulated() { "x29" } else { "rbp" }))
        );
        assert_exits_normally(debugger);
    });
}

#[test]
fn hits_are_counted_and_logged() {
    on(Backend::all(), "card.c", "", |_, build, mut debugger| {
        debugger.run(&format!(
            "break work if round > 0\nignore 2 2\ndprintf {},\"at %ld\\n\", rounds\ncontinue",
            build.at("end")
        ));
        assert_eq!(
            (debugger.print("round").as_str(), debugger.run("info breakpoints 2").only("hits").as_str()),
            ("3", "3")
        );
        assert_eq!(debugger.run("disable 2\ncontinue").stops(), ["0 exit 0"]);
        assert!(debugger.finish().output().contains("at 4\n"));
    });
}

#[test]
fn functions_are_called_by_each_convention() {
    on(Backend::TARGETS, "card.c", "", |_, build, mut debugger| {
        debugger.run(&format!("tbreak {}\ncontinue", build.at("called")));
        debugger.check(
            "scaled(end, 2) => {x = 9, y = -12}
            named(7).weight => 7
            sum(1, -2, 3, 4, 5, 6, 7, 8, 9, 10.5) => 51
            fill(1) !> SIGSEGV",
        );
        assert_exits_normally(debugger);
    });
    on([Backend::Qemu, Backend::LldbServer], "results.c", "", |_, _, mut debugger| {
        debugger.check("mixed() => {x = 1.5, y = 2.5, count = 7}\nextended() => 0.333333333333333333*\nimaginary() => 1 + 2i\nwide() => 1180591620717411303424");
    });
}

#[test]
fn a_crash_has_its_functions_and_lines() {
    on(Backend::all(), "card.c", "crash", |_, build, mut debugger| {
        assert_eq!(
            debugger.run("continue").stops(),
            [format!("0 signal SIGSEGV fill {}", build.line("crash"))]
        );
        assert_eq!(
            (debugger.run("bt").functions(), debugger.print("value").as_str()),
            (vec!["fill", "main"], "41")
        );
        assert_eq!(debugger.finish().status, 139);
    });
}

#[test]
fn a_signal_stops_arrives_and_is_unwound_through() {
    on(Backend::all(), "card.c", "signal", |_, build, mut debugger| {
        assert_eq!(
            debugger.run("break handler\ncontinue").stops(),
            [format!("0 signal SIGUSR1 main {}", build.line("raise"))]
        );
        assert_eq!(debugger.run("continue").line(), build.line("handler"));
        let stack = debugger.run("bt");
        assert_eq!(
            (stack.functions()[1], stack.functions().pop()),
            ("<signal handler called>", Some("main"))
        );
        assert_exits_normally(debugger);
    });
}

#[test]
fn children_run_free_of_breakpoints() {
    on(Backend::all(), "card.c", "fork", |_, _, mut debugger| {
        debugger.run("break work\ncontinue");
        assert_eq!(debugger.print("round"), "0");
        assert_exits_normally(debugger);
    });
}

#[test]
fn a_running_process_is_looked_at_and_interrupted() {
    each_in_parallel(Backend::all(), |backend| {
        let stop = StopFile::new();
        let mut debugger = backend.start(&backend.build("card.c"), &format!("wait {}", stop.path()));
        debugger.run("continue &");
        until("it works", || (debugger.print("rounds").parse::<u64>().unwrap() > 20).then_some(()));
        assert_eq!(debugger.run("interrupt").only("reason"), "interrupt", "{backend:?}");
        assert_eq!(debugger.run("bt").functions().pop(), Some("main"));
        stop.create();
        assert_exits_normally(debugger);
    });
}

#[test]
fn no_hit_is_lost_among_threads() {
    // QEMU's stub does not stop the other threads of its program.
    on(
        Backend::all().into_iter().filter(|own| !own.is_emulated()),
        "threads.c",
        "count 20",
        |_, build, mut debugger| {
            debugger.run(&format!("break bump\ncontinue\nignore 2 1000\nbreak {}", build.at("end")));
            assert!(debugger.run("info threads").groups().len() > 1);
            assert_eq!(debugger.run("continue").line(), build.line("end"));
            assert_eq!(debugger.run("info breakpoints 2").only("hits"), "160");
            assert_exits_normally(debugger);
        },
    );
}

#[test]
fn next_follows_a_longjmp() {
    on(Backend::TARGETS, "signals.c", "longjmp", |_, build, mut debugger| {
        let landed = debugger.run(&format!("tbreak {}\ncontinue\nnext", build.at("leave")));
        assert!([build.line("leave") - 1, build.line("landed")].contains(&landed.line()));
    });
}

#[test]
fn a_watchpoint_stops_or_is_refused() {
    on(Backend::all(), "card.c", "", |backend, _, mut debugger| {
        if backend.is_emulated() {
            return assert!(debugger.error("watch rounds").contains("no watchpoints"));
        }
        let stop = debugger.run("watch rounds\ncontinue");
        assert_eq!(
            (stop.only("watched/0/new/0/value").as_str(), stop.only("frame/function").as_str()),
            ("1", "work")
        );
        assert_exits_normally(debugger);
    });
}

#[test]
fn libraries_are_followed_as_they_come_and_across_an_exec() {
    let plugin = Build::of("plugin.c").with("-shared -fPIC");
    on([Backend::Gdbserver, Backend::LldbServer], "children.c", &plugin.path(), |_, _, mut debugger| {
        let (mut stop, mut seen) = (debugger.run("break reach\nbreak twice\ncontinue"), Vec::new());
        while stop.only("reason") == "breakpoint" {
            seen.push(if stop.only("frame/function") == "reach" {
                debugger.print("next")
            } else {
                "twice".into()
            });
            stop = debugger.run("continue");
        }
        assert_eq!((seen.join(" ").as_str(), stop.stops()), ("1 2 twice twice 3 4", vec!["0 exit 0".into()]));
    });
    let plugin = Backend::Qemu.build("plugin.c").with("-shared -fPIC");
    let mut debugger = Backend::Qemu.start(&Backend::Qemu.build("linked.c").with(&plugin.path()), "");
    assert_eq!(debugger.run("step").line(), plugin.line("twice"));
}

#[test]
fn steps_on_aarch64_stop_where_those_of_gdb_do() {
    // GDB's `next` enters a function that is reached by a jump.
    for (level, second) in [("-O0", "next"), ("-O2", "step")] {
        let build = Backend::Qemu.build("flow.c").with(level);
        let (qemu, steps) = (Listener::qemu(&build, ""), ["step", second, "step", "step", "step"].repeat(14));
        let mut gdb = command("gdb-multiarch");
        gdb.args([
            "-nx",
            "-batch",
            "-ex",
            &format!("set sysroot {SYSROOT}"),
            "-ex",
            &qemu.name.replace("unix:", "target remote "),
        ]);
        let script =
            ["tbreak main", "continue"].into_iter().chain(steps.iter().flat_map(|step| [step, "p $pc"]));
        let said = run(gdb.args(script.flat_map(|line| ["-ex", line])).arg(build.path()));
        let place = |text: &str| text.split_once('<').map(|own| own.1.to_owned());
        let theirs: Vec<_> = said.lines().filter(|line| line.starts_with('$')).filter_map(place).collect();
        let mut debugger = Backend::Qemu.start(&build, "");
        let own: Vec<_> = steps
            .iter()
            .filter_map(|step| place(&debugger.run(&format!("{step}\np $pc")).only("value")))
            .collect();
        assert_eq!((own.len(), own), (steps.len(), theirs), "{level}");
    }
}
