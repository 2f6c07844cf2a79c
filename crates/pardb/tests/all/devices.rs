//! Kernels as they come and go, on several devices and ranks, and as they fail or hang.

use std::process::Stdio;

use crate::harness::*;
use crate::kernels::{INTEL, POCL, SYCL, notes, place};

#[test]
fn a_fault_names_the_device_kernel_line_work_item_and_submitter() {
    each_in_parallel(Offload::ALL, |offload| {
        let line = offload.program_line("fault");
        let (at_prompt, rerun) =
            (offload.pardb(&line).run("run"), offload.pardb(&format!("run --debug-kernels {line}")).finish());
        for stop in [&at_prompt, rerun.one("stop")] {
            assert_eq!(place(stop), format!("{} [5,2,0]", offload.line("fault")));
            let facts =
                ["frame/function", "kernel", "cause", "submitted/0/line"].map(|field| stop.only(field));
            assert_eq!(
                facts,
                [
                    "weigh".into(),
                    offload.scale(),
                    "null pointer".into(),
                    offload.build().line("submit").to_string()
                ]
            );
            assert_eq!(stop.only("device"), if offload == Offload::OpenMp { "2" } else { "0" });
        }
        assert_eq!(rerun.status, 139);
    });
}

#[test]
fn an_unattended_job_keeps_its_code_and_is_told_of_the_option() {
    each_in_parallel([POCL, INTEL, Offload::OpenCl(Device::FpgaEmulator)], |offload| {
        let outcome = offload.pardb(&format!("run {}", offload.program_line("fault"))).finish();
        let failed = outcome.one("stop").of_rank(0);
        assert_eq!(
            [failed.get("kernel"), failed.get("submitted/0/line")],
            ["scale".into(), offload.build().line("submit").to_string()]
        );
        failed.assert_says("no_workitem", &["--debug-kernels"]);
        assert!(failed.0["frame"].get("line").is_none());
    });
    assert!(!unattended("env").output().contains("cl-opt-disable"));
}

#[test]
fn the_users_own_switch_is_kept_and_an_unbound_breakpoint_is_explained() {
    let mut debugger =
        POCL.pardb(&format!("env POCL_EXTRA_BUILD_FLAGS=-DOWN {}", POCL.program_line("plain")));
    let told = notes(&debugger.all(&format!("break {}\nrun", POCL.at("call"))));
    assert!(
        told.contains("breakpoint 1 at kernels.cl:10 never found its place: no kernel had line tables")
            && !told.contains("pardb has set"),
        "{told}"
    );
    let told = notes(&INTEL.debugger("plain").all("break other.cl:3\nrun"));
    assert!(told.contains("the kernels that were loaded came from kernels.cl"), "{told}");
    let output = Debugger::spawn(
        command(PARDB).env("POCL_EXTRA_BUILD_FLAGS", "-DOWN").args(words("--json --batch -ex run env")),
    )
    .finish()
    .output();
    assert!(
        output.contains("POCL_EXTRA_BUILD_FLAGS=-DOWN\n")
            && output.contains("SYCL_PROGRAM_COMPILE_OPTIONS=-g")
    );
}

#[test]
fn a_fault_of_the_compiler_is_not_the_kernels() {
    each_in_parallel([POCL, INTEL], |offload| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "#pragma clang __debug crash\n").unwrap();
        let stop = offload.pardb(&format!("{} {}", offload.build().path(), file.path().display())).run("run");
        stop.of_rank(0).assert_says("cause", &["in the compiler of", "not in the kernel"]);
        assert!(stop.groups()[0].get("kernel").is_none());
    });
}

#[test]
fn a_kernels_file_is_found_by_its_contents_as_people_save_it() {
    each_in_parallel([POCL, INTEL], |offload| {
        let folder = tempfile::tempdir().unwrap();
        let (text, path) =
            (std::fs::read_to_string(source("kernels.cl")).unwrap(), folder.path().join("mes noyaux/été.cl"));
        std::fs::create_dir(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text.replace('\n', "\r\n")).unwrap();
        std::fs::write(folder.path().join("decoy.cl"), text.replace("heavy * by", "by * heavy")).unwrap();
        // The program gets the text through a descriptor, so its arguments do not tell.
        let script = format!(
            "exec '{PARDB}' --json {} /dev/fd/5 5< <(cat '{}')",
            offload.build().path(),
            path.display()
        );
        let mut debugger = Debugger::spawn(
            offload.command("bash").args(["-c", &script]).current_dir(&folder).stdin(Stdio::piped()),
        );
        assert_eq!(
            debugger.run(&format!("break été.cl:{}\nrun", offload.line("store"))).only("frame/file"),
            path.to_str().unwrap()
        );
    });
}

#[test]
fn several_programs_on_several_devices_are_told_apart() {
    let vendors = tempfile::tempdir().unwrap();
    for file in [Device::Pocl.vendors(), Device::IntelCpu.vendors().join("intel-ocl-cpu.icd")] {
        std::fs::copy(&file, vendors.path().join(file.file_name().unwrap())).unwrap();
    }
    let mut pardb = INTEL.command(PARDB);
    pardb
        .env("OCL_ICD_VENDORS", vendors.path())
        .env("OCL_ICD_PLATFORM_SORT", "none")
        .env("POCL_DEVICES", "basic pthread pthread");
    let mut debugger = Debugger::spawn(
        pardb.args(["--json", &Build::of("devices.c").with("-lOpenCL").path()]).stdin(Stdio::piped()),
    );
    debugger.run("break mark");
    for (turn, command) in ["run"].into_iter().chain(["continue"; 7]).enumerate() {
        let stop = debugger.run(command);
        assert_eq!([stop.only("device"), stop.only("workitem")], [(turn / 2).to_string(), "[5,0,0]".into()]);
        let listing = debugger.run("list");
        assert_eq!(listing.get("lines/1/text"), ["  *cell += 1;", "  *cell += 20;"][turn % 2]);
        assert!(debugger.run("info devices").table("device name threads").contains(&format!(
            "0 {} {} 1",
            turn / 2,
            stop.only("device_name")
        )));
    }
    debugger.assert_runs_on_unharmed();
}

#[test]
fn a_kernel_is_dropped_when_its_program_is_released() {
    let mut debugger = INTEL.debugger("plain");
    debugger.run(&format!("break {} workitem 0\nbreak {}\nrun", INTEL.at("call"), INTEL.build().at("done")));
    assert_eq!(debugger.run("info kernels").table("kernel"), ["0 mirror", "0 scale", "0 spin"]);
    assert_eq!(debugger.run("continue").line(), INTEL.build().line("done"));
    assert!(debugger.run("info kernels").groups().is_empty());
    assert_eq!(debugger.run("info breakpoints 1").only("frame"), "pending");
    debugger.assert_runs_on_unharmed();
}

#[test]
fn each_openmp_device_has_its_own_copy_of_a_global() {
    let mut debugger = Offload::OpenMp.debugger("plain");
    debugger.check(&format!("break {}\nrun\n$_device => 1\nvisits => 102\ncontinue\n$_device => 0\nvisits => 101\nframe main\nvisits => 100", Offload::OpenMp.at("spin")));
    assert_eq!(debugger.run("info devices").table("device threads"), ["0 0 1", "0 1 0", "0 2 0"]);
    debugger.assert_runs_on_unharmed();
}

struct Spinning(std::process::Child);

impl Drop for Spinning {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

#[test]
fn attach_and_stacks_find_a_kernel_that_hangs() {
    each_in_parallel(Offload::ALL, |offload| {
        let line = words(&offload.program_line("spin"));
        let options = matches!(offload, Offload::OpenCl(_)).then_some("-g -cl-opt-disable");
        let program = Spinning(offload.command(&line[0]).args(&line[1..]).args(options).spawn().unwrap());
        let is_at_spin = |frame: &serde_json::Value| {
            frame["line"] == offload.line("spin") && frame.get("kernel").is_some()
        };
        until("it spins", || {
            let outcome = offload.pardb(&format!("stacks {}", program.0.id())).finish();
            outcome
                .of_kind("stacks")
                .iter()
                .any(|stacks| {
                    (0..stacks.groups().len()).any(|group| stacks.frames(group).iter().any(is_at_spin))
                })
                .then_some(())
        });
        let mut debugger = offload.pardb(&format!("attach {}", program.0.id()));
        let chosen = debugger.run("workitem 0");
        assert_eq!(
            [chosen.only("workitem"), chosen.only("device")],
            ["[0,0,0]".into(), u8::from(offload == Offload::OpenMp).to_string()]
        );
        assert!(chosen.only("frame/file").ends_with(offload.kernel_file()));
        assert_eq!(debugger.finish().status, 0);
        assert!(is_alive(program.0.id()));
    });
}

#[test]
fn kernel_frames_and_values_merge_across_ranks() {
    let flags =
        run(command("mpicc.openmpi").arg("--showme:compile")) + " -lmpi -DWITH_MPI -DOMPI_SKIP_MPICXX -O0";
    let sycl = Offload::sycl_build("sycl.cpp", &Vec::from_iter(flags.split_whitespace()).join(" ")).path();
    each_in_parallel(
        [
            (SYCL, sycl),
            (POCL, POCL.program_line("plain")),
            (Offload::OpenMp, Offload::OpenMp.program_line("plain")),
        ],
        |(offload, line)| {
            let mut debugger = offload.pardb(&format!("{} -n 4 {line}", Mpi::OpenMpi4.launcher()));
            let stop = debugger.run(&format!("break {} if own == 10 + $_rank\nrun", offload.at("store")));
            assert_eq!(
                [stop.only("ranks"), stop.only("kernel"), stop.only("tasks/3/workitem")],
                ["0-3".into(), offload.scale(), "[1,3,0]".into()]
            );
            assert_eq!(debugger.run("print row").table("value"), ["0-3 1"]);
            debugger.check(if offload == SYCL { "by => 0 | 1 | 2 | 3" } else { "by => 3" });
            let stacks = debugger.run("bt 1");
            assert!(
                stacks
                    .table("frames/0/module")
                    .iter()
                    .all(|row| row.ends_with(&stacks.get("groups/0/frames/0/module")))
            );
            debugger.run("delete\ncontinue");
            assert_eq!(debugger.finish().status, 0);
        },
    );
}

#[test]
fn a_malformed_jit_object_or_list_gives_a_message() {
    let program = Build::of("jit.c").path();
    for (mode, cause) in [
        ("text", "not a whole 64-bit ELF"),
        ("huge", "above the limit"),
        ("unmapped", "cannot access"),
        ("version", "version 7"),
        ("wild", "cannot be read"),
    ] {
        let outcome = batch(&["break nowhere", "run"], &format!("{program} {mode}"));
        assert!(notes(&outcome.reports).contains(cause) && outcome.output() == "ok\n", "{mode}");
    }
    let mut child = Spinning(
        command(&program).arg("circle").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(),
    );
    Lines::of(child.0.stdout.take().unwrap()).next();
    assert!(notes(&batch(&["bt"], &format!("attach {}", child.0.id())).reports).contains("runs in a circle"));

    // Hundreds of seeded changes to an object that has been placed.
    let folder = tempfile::tempdir().unwrap();
    let object = folder.path().join("large.o");
    run(command("gcc").args(["-g", "-c", "-o"]).arg(&object).arg(source("large.c")));
    run(command("objcopy")
        .args(words("--change-section-vma .text=0x10000000 --change-section-vma .eh_frame=0x10010000"))
        .arg(&object));
    let outcome = batch(
        &["break large.c:8", "break main", "run", "continue"],
        &format!("{program} text {}", object.display()),
    );
    assert!(outcome.output() == "ok\n" && outcome.status == 0);
}
