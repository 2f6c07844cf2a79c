//! Stopping, stepping and looking inside kernels, on every runtime.

use crate::harness::*;

pub const INTEL: Offload = Offload::OpenCl(Device::IntelCpu);
pub const POCL: Offload = Offload::OpenCl(Device::Pocl);
pub const SYCL: Offload = Offload::Sycl(Device::IntelCpu);

/// As `12 [5,2,0]`.
pub fn place(stop: &Report) -> String {
    format!("{} {}", stop.line(), stop.only("workitem"))
}

pub fn notes(reports: &[Report]) -> String {
    reports.iter().filter(|report| report.kind() == "note").map(|note| note.get("message") + "\n").collect()
}

#[test]
fn a_chosen_work_item_is_stopped_stepped_and_read() {
    each_in_parallel(Offload::ALL, |offload| {
        let (mut debugger, here) =
            (offload.debugger("plain"), |marker| format!("{} [5,2,0]", offload.line(marker)));
        let reports = debugger.all(&format!("break {} workitem 5,2\nrun", offload.at("call")));
        assert_eq!(notes(&reports).contains("-cl-opt-disable"), offload != Offload::OpenMp);
        let stop = reports.last().unwrap();
        assert_eq!(
            [place(stop), stop.only("kernel"), stop.only("frame/kernel")],
            [here("call"), offload.scale(), offload.scale()]
        );
        assert!(stop.only("frame/file").ends_with(offload.kernel_file()));
        debugger.check("row => 5\ncolumn => 2\nown => 52\nby => 3\n$_workitem_global_id => {5, 2, 0}\n$_workitem_global_id[1] => 2");
        debugger.check(if offload == Offload::OpenMp {
            "$_device => 2\n$_workitem_local_id !> no work-groups"
        } else {
            "$_device => 0\n$_workitem_local_id => {1, 0, 0}"
        });
        assert!(
            debugger
                .run("info locals")
                .only("variables")
                .contains(r#"{"name":"own","groups":[{"ranks":"0","value":"52"}]}"#)
        );
        assert!(debugger.run("disassemble").only("text").contains("=> 0x"));

        assert_eq!(place(&debugger.run("step")), here("weigh"));
        let stack = debugger.run("bt");
        assert_eq!(
            [stack.only("frames/0/function"), stack.only("frames/1/kernel")],
            ["weigh".into(), offload.scale()]
        );
        assert_eq!(debugger.run("finish").only("returned/0/value"), "104");
        assert_eq!(place(&debugger.run("next")), here("store"));
        debugger.check("heavy => 104");
        debugger.assert_runs_on_unharmed();
    });
}

#[test]
fn every_work_item_stops_once_with_its_own_values() {
    each_in_parallel(Offload::ALL, |offload| {
        let log = format!(
            r#"dprintf {},"%ld %ld %d\n", $_workitem_global_id[0], $_workitem_global_id[1], heavy"#,
            offload.at("store")
        );
        let mut debugger = offload.debugger("plain");
        debugger.run(&format!("{log}\nrun"));
        let mut lines: Vec<_> = debugger.finish().output_of(0, "log").lines().map(str::to_owned).collect();
        lines.sort();
        let expected = (0..8)
            .flat_map(|row| (0..4).map(move |column| format!("{row} {column} {}", 20 * row + 2 * column)));
        assert_eq!(lines, Vec::from_iter(expected), "{offload:?}");
    });
}

#[test]
fn a_kernel_is_found_by_its_name_and_a_condition_knows_the_work_item() {
    each_in_parallel(Offload::ALL, |offload| {
        let mut debugger = offload.debugger("plain");
        assert_eq!(
            debugger.run(&format!("tbreak {}\nrun", offload.scale())).only("frame/kernel"),
            offload.scale()
        );
        let stop =
            debugger.run("break weigh if $_workitem_global_id[0] == 7 && $_workitem_global_id[1] == 3\nrun");
        assert_eq!([stop.only("workitem"), debugger.print("value")], ["[7,3,0]", "73"]);
        debugger.assert_runs_on_unharmed();
    });
}

#[test]
fn next_stays_with_its_work_item_across_a_barrier_and_says_when_that_has_finished() {
    each_in_parallel(Offload::ALL.into_iter().filter(|&own| own != Offload::OpenMp), |offload| {
        for item in [8, 13, 15] {
            let mut debugger = offload.debugger("plain");
            debugger.run(&format!(
                "set scheduler-locking step\nbreak {} workitem {item}\nrun\nbreak {0}",
                offload.at("share")
            ));
            // PoCL has no code for the barrier itself.
            let reports = debugger.all(if offload == POCL { "next" } else { "next 2" });
            assert_eq!(place(reports.last().unwrap()), format!("{} [{item},0,0]", offload.line("mirror")));
            assert_eq!(
                notes(&reports).contains(&format!("passed a breakpoint {} times", 15 - item)),
                item < 15
            );
            debugger.check(&format!("own => {item}\nlane => {}", item - 8));
            assert!(
                notes(&debugger.all("delete\nnext 5"))
                    .contains(&format!("work-item {{{item}, 0, 0}} has finished"))
            );
            debugger.assert_runs_on_unharmed();
        }
    });
}

#[test]
fn work_items_in_flight_are_listed_and_can_be_chosen() {
    each_in_parallel(Offload::ALL, |offload| {
        let mut debugger = offload.debugger("plain");
        debugger.run(&format!("break {} workitem 5,2\nrun", offload.at("store")));
        let listed = debugger.run("info workitems");
        let items: Vec<_> =
            listed.groups().iter().flat_map(|place| place["workitems"].as_array().unwrap()).collect();
        assert!(
            items
                .iter()
                .any(|own| own["selected"] == true && own["workitem"] == serde_json::json!([5, 2, 0])),
            "{listed:?}"
        );
        for (item, thread) in
            items.iter().filter_map(|own| Some((own.get("workitem")?.to_string(), own["thread"].to_string())))
        {
            let chosen = debugger.run(&format!("workitem {}", item.trim_matches(['[', ']'])));
            assert_eq!([chosen.only("workitem"), chosen.only("thread")], [item, thread]);
        }
        assert!(debugger.error("workitem 9,9").contains("break LOCATION workitem 9,9,0"));
        assert!(debugger.error("workitem 1;2").contains("not a work-item"));
        assert!(debugger.run("info kernels").table("kernel").contains(&format!("0 {}", offload.scale())));
        debugger.run("workitem 5,2");
        debugger.check("own => 52");
    });
}

/// Seeded, since the runtimes each lay out loops, barriers and copies of lines in their own way.
#[test]
fn a_chosen_work_item_is_stopped_as_often_as_it_passes_a_line() {
    let mut random = Random(6);
    let cases = [POCL, INTEL, Offload::OpenCl(Device::FpgaEmulator)].into_iter().flat_map(|offload| {
        ["round", "branch", "inner", "last"].map(|marker| (offload, marker, random.below(4096)))
    });
    each_in_parallel(Vec::from_iter(cases), |(offload, marker, item)| {
        let (program, line) = (Build::of("items.c").with("-lOpenCL").path(), line_of("winding.cl", marker));
        let mut debugger = offload.pardb(&format!("{program} {}", source("winding.cl").display()));
        debugger.run(&format!(
            "dprintf winding.cl:{line} workitem {},{},\"%d\\n\", own\nrun",
            item / 64,
            item % 64
        ));
        let passes = match marker {
            "round" => 3,
            "branch" => item / 64 / 4 % 2,
            "inner" => item % 5,
            _ => 1,
        };
        let outcome = debugger.finish();
        assert_eq!(
            [outcome.output_of(0, "log"), outcome.output_of(0, "stdout")],
            [format!("{item}\n").repeat(passes), "ok\n".into()],
            "{offload:?} {marker}"
        );
    });
}

#[test]
fn local_memory_vectors_and_sub_groups_are_read_and_a_function_with_a_barrier_is_entered() {
    let emulator = Offload::OpenCl(Device::FpgaEmulator);
    each_in_parallel(
        [(POCL, false), (INTEL, false), (emulator, false), (INTEL, true)],
        |(offload, has_sub_groups)| {
            let switch = if has_sub_groups {
                "OPENCL_PROGRAM_COMPILE_OPTIONS=-g -cl-opt-disable -DSUB_GROUPS"
            } else {
                "NOTHING="
            };
            let (program, at) =
                (Build::of("items.c").with("-lOpenCL").path(), |marker| line_of("shapes.cl", marker));
            let mut debugger = offload.pardb(&format!("{program} {}", source("shapes.cl").display()));
            debugger
                .run(&format!("set environment {switch}\nbreak shapes.cl:{} workitem 6,7\nrun", at("call")));
            if offload != POCL && !has_sub_groups {
                assert_eq!(place(&debugger.run("step")), format!("{} [6,7,0]", at("waited")));
            }
            debugger.check(&format!(
                "break shapes.cl:{} workitem 6,7\ncontinue\nsame => 391\n$_workitem_local_id => {{2, 3, 0}}",
                at("last")
            ));
            debugger.check("triple => {391, 77, 3}\ntriple.y => 77\ntriple.zx => {3, 391}\ntriple.s0 => 391");
            assert!(matches!(&*debugger.print("unused"), "-391" | "<another work-item's>"));
            if offload != POCL && !has_sub_groups {
                debugger.check("common => {1000, 1001, 1002, 1003}");
            }
            debugger.assert_runs_on_unharmed();
        },
    );
}

#[test]
fn the_variable_of_a_shared_loop_is_the_real_one() {
    let mut debugger = Offload::OpenMp.debugger("plain");
    assert_eq!(
        debugger.run(&format!("break {} workitem 4000\nrun", Offload::OpenMp.at("odd"))).only("workitem"),
        "[4000,0,0]"
    );
    debugger.check("cell => 4000\nbit => 0");
    debugger.check(&format!(
        "break {} workitem 900\nbreak {} workitem 4001\ncontinue\nlate => 900",
        Offload::OpenMp.at("late"),
        Offload::OpenMp.at("odd")
    ));
    assert!(notes(&debugger.all("continue")).contains("{4001, 0, 0} never came"));

    // The host's copy of the region is a plain `parallel for`.
    let mut host = Debugger::start(&format!(
        "env OMP_TARGET_OFFLOAD=disabled {}",
        Offload::OpenMp.program_line("plain")
    ));
    host.run(&format!("break {} if own == 63\nrun", Offload::OpenMp.at("call")));
    host.check("row => 6\ncolumn => 3\n$_device !> in no kernel");
}

#[test]
fn the_classes_of_sycl_print_by_content() {
    let mut debugger = SYCL.debugger("plain");
    debugger.run(&format!("set scheduler-locking step\nbreak {} workitem 5,2\nrun\nnext", SYCL.at("store")));
    // Only the earlier cells of its own group are sure to have been written.
    debugger.check(&format!(
        "at => {{5, 2}}
        all[1] => 4
        pair => {{5, 4}}
        pair.y() => 4
        item => sycl::nd_item = {{global_id = {{5, 2}}, local_id = {{1, 0}}}}
        item.get_local_id(0) => 1
        cells => sycl::accessor of range {{8, 4}} = *, 252, 258}}, {{*, 312, *
        cells[at] => 312
        cells[4][3] => 258
        cells[item] => 312
        cells.size() => 32
        cells[8] !> outside
        break {}
        continue
        corner => sycl::host_accessor of range {{2, 2}} = {{{{366, 372}}, {{426, 432}}}}
        buffer => sycl::buffer<int> of range {{8, 4}}
        break {} workitem 9
        continue
        shared => sycl::local_accessor of range {{8}} = {{8, 9, 10, 11, 12, 13, 14, 15}}
        break {} workitem 1,2
        continue
        item => sycl::item = {{id = {{1, 2}}, range = {{2, 3}}}}
        item[1] => 2
        item.get_linear_id() => 5",
        SYCL.at("corner"),
        SYCL.at("mirror"),
        SYCL.at("plain")
    ));
    assert_eq!(debugger.run("frame").only("kernel"), "main::{lambda#1}");
    assert_eq!(debugger.run("set print frame-arguments none\nframe").only("args"), "[]");
}

#[test]
fn backtraces_fold_the_runtime_unless_told_not_to() {
    let commands =
        [&format!("break {}", SYCL.at("weigh")), "run", "bt", "echo ===", "set backtrace fold off", "bt"]
            .map(|one| ["-ex", one].map(str::to_owned));
    let text = run(SYCL.command(PARDB).arg("--batch").args(commands.concat()).arg(SYCL.build().path()));
    let (folded, whole) = text.split_once("===").unwrap();
    assert!(
        folded.contains("scale (this=") && !folded.contains("RunGroup") && !folded.contains("_ZTS"),
        "{folded}"
    );
    assert!(whole.contains("RunGroup") && whole.contains("kernel_launch_helper.hpp"), "{whole}");
}

#[test]
fn optimised_kernels_are_compiled_anew_or_else_show_no_single_work_item() {
    let build = Offload::sycl_build("sycl.cpp", "-O2");
    let mut debugger = SYCL.pardb(&build.path());
    assert_eq!(
        place(&debugger.run(&format!("break {} workitem 5,2\nrun", build.at("store")))),
        format!("{} [5,2,0]", build.line("store"))
    );

    let reports = debugger.all(&format!("delete\nset kernel-debug off\nbreak {}\nrun", build.at("weigh")));
    assert!(!notes(&reports).contains("pardb has set"));
    reports.last().unwrap().of_rank(0).assert_says("no_workitem", &["vectorised", "-cl-opt-disable"]);
    debugger.check("value => <*>\n$_workitem_global_id !> vectorised");
}

/// GDB cannot tell the work-item of PoCL, and misreads OpenMP's loop variables.
#[test]
fn lines_and_values_are_those_of_gdb() {
    each_in_parallel([SYCL, Offload::Sycl(Device::FpgaEmulator), Offload::OpenMp], |offload| {
        let (stop, names) = (format!("break {} if own == 52", offload.at("store")), ["own", "heavy", "by"]);
        let script = [
            "set breakpoint pending on",
            &stop,
            "run",
            "info line *$pc",
            &format!("printf \"=%d %d %d\\n\", {}", names.join(", ")),
        ]
        .map(|one| ["-ex", one].map(str::to_owned));
        let theirs = run(offload
            .command(xtask::offload::gdb())
            .args(["-nx", "-batch"])
            .args(script.concat())
            .arg(offload.build().path()));
        let mut debugger = offload.debugger("plain");
        let line = debugger.run(&format!("{stop}\nrun")).line();
        let values = names.map(|name| debugger.print(name)).join(" ");
        assert!(
            theirs.contains(&format!("Line {line} of")) && theirs.contains(&format!("={values}\n")),
            "{theirs}"
        );
    });
}
