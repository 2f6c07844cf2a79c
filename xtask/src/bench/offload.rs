//! Times the way into a kernel, on each runtime. All runs have the switches that pardb would set, so all compile the same code.

use std::process::Command;

use anyhow::Result;
use xtask::offload::{self, Device};
use xtask::{root, run_quietly};

use super::{Bench, RUNS, Target, Trial, commands, row};

const SWITCHES: &str =
    "POCL_EXTRA_BUILD_FLAGS='-g -cl-opt-disable' OPENCL_PROGRAM_COMPILE_OPTIONS='-g -cl-opt-disable'";
/// How many work-items pardb passes in the search for the last, and GDB.
const ITEMS: [u32; 2] = [20_000_000, 10_000];

struct Case {
    name: &'static str,
    device: Option<Device>,
    program: &'static str,
    /// A line of the kernel. GDB cannot find those of OpenCL by their file, so it gets the second.
    places: [&'static str; 2],
    /// GDB's way to say the last work-item.
    last: &'static str,
}

const CASES: [Case; 4] = [
    Case {
        name: "SYCL",
        device: Some(Device::IntelCpu),
        program: "./items_sycl",
        places: ["items_sycl.cpp:12"; 2],
        last: "own",
    },
    Case {
        name: "Intel OpenCL",
        device: Some(Device::IntelCpu),
        program: "./items items.cl",
        places: ["items.cl:3", "__clang_ocl_kern_imp_fill"],
        last: "__ocl_dbg_gid0",
    },
    Case {
        name: "PoCL",
        device: Some(Device::Pocl),
        program: "./items items.cl",
        places: ["items.cl:3", "fill"],
        last: "own[0][0][98] + 1",
    },
    Case {
        name: "OpenMP",
        device: None,
        program: "./items_target",
        places: ["items_target.c:9"; 2],
        // It misreads the loop's own variable.
        last: r"'\''.omp.iv'\''",
    },
];

impl Case {
    fn trial(&self, debugger: &str, list: &[&str], items: u32, proof: &'static str) -> Trial {
        let environment = self
            .device
            .into_iter()
            .flat_map(Device::environment)
            .map(|(name, value)| format!("{name}='{value}' "));
        let debugger =
            if list.is_empty() { String::new() } else { format!("{debugger}{} --args", commands(list)) };
        Trial(
            format!(
                "{}{SWITCHES} POCL_CACHE_DIR=cache {debugger} {} {items}",
                environment.collect::<String>(),
                self.program
            ),
            proof,
        )
    }
}

fn build(bench: &Bench) -> Result<()> {
    let folder = root().join("bench/offload");
    std::fs::copy(folder.join("items.cl"), bench.folder.path().join("items.cl"))?;
    for (compiler, source, flags) in [
        ("gcc".into(), "items.c", "-lOpenCL".into()),
        (offload::sycl_compiler(), "items_sycl.cpp", "-fsycl".into()),
        (offload::OPENMP_COMPILER.into(), "items_target.c", offload::openmp_flags()),
    ] {
        let (source, mut compile) = (folder.join(source), Command::new::<String>(compiler));
        run_quietly(
            compile
                .args(["-g", "-O0", "-o"])
                .args(source.file_stem())
                .arg(&source)
                .args(flags.split(' '))
                .current_dir(&bench.folder),
        )?;
    }
    Ok(())
}

pub fn kernels(bench: &Bench) -> Result<()> {
    build(bench)?;
    let (pardb, gdb) = (
        "pardb --nx --batch",
        format!("{} -nx -batch -ex 'set breakpoint pending on'", offload::gdb().display()),
    );
    for case in CASES {
        let [own, theirs] = case.places.map(|place| format!("break {place}"));
        let visit = |debugger, stop, proof| {
            case.trial(debugger, &[stop, "run", "bt", "delete", "continue"], 100, proof)
        };
        let trials =
            [case.trial("", &[], 100, "filled"), visit(pardb, &own, "[kernel]"), visit(&gdb, &theirs, "#1 ")];
        let [plain, with_pardb, with_gdb] = bench.seconds(2 * RUNS + 1, trials)?;
        let (added, added_by_gdb) = (with_pardb - plain, with_gdb - plain);
        row(
            &format!("to a kernel, {}", case.name),
            "s",
            added,
            "gdb 18",
            added_by_gdb,
            added / added_by_gdb,
            Target::AtMost(0.2),
        );

        let own_search = |items: u32| {
            case.trial(pardb, &[&format!("{own} workitem {}", items - 1), "run"], items, "999, 0, 0}")
        };
        let search = |items: u32| {
            case.trial(
                &gdb,
                &[&format!("{theirs} if {} == {}", case.last, items - 1), "run", "bt 1"],
                items,
                "#0 ",
            )
        };
        // The time to start is taken off both.
        let times =
            bench.seconds(3, [own_search(ITEMS[0]), own_search(1000), search(ITEMS[1]), search(1000)])?;
        let [rate, rate_of_gdb] =
            [0, 1].map(|own| f64::from(ITEMS[own] - 1000) / (times[2 * own] - times[2 * own + 1]));
        let work = format!("one work-item, {}", case.name);
        row(&work, "hits/s", rate, "gdb 18", rate_of_gdb, rate / rate_of_gdb, Target::AtLeast(1000.0));
    }
    Ok(())
}
