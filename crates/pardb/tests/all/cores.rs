//! Writing core files and opening them.

use std::path::Path;

use crate::harness::*;

fn in_folder(folder: &Path, line: &str) -> Outcome {
    Debugger::spawn(command(PARDB).arg("--json").args(words(line)).current_dir(folder)).finish()
}

fn open(folder: &Path, commands: &str, program: &str, cores: &str) -> Outcome {
    let commands: String =
        commands.split(';').map(|one| format!(" -ex {}", one.replace(' ', "\t"))).collect();
    in_folder(folder, &format!("core --batch{commands} {program} {cores}"))
}

fn files(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn gcore_writes_what_pardb_and_gdb_both_open() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let (folder, build) = (tempfile::tempdir().unwrap(), Build::of("hang.c").under(mpi));
        let mut debugger = Debugger::start(&build.launched(4, "pair"));
        debugger.run("run &");
        debugger.await_verdict("deadlock");
        let live = debugger.run("break receive\ninterrupt\nbt");
        let code = debugger.run("x/40xb receive").table("text");
        let notes = debugger.all(&format!("gcore {}/saved", folder.path().display()));
        notes[0].assert_says("message", &["4 core files", "iB in all"]);
        drop(debugger);

        // The ranks come from the cores, whatever their names and order.
        std::fs::rename(folder.path().join("saved.0"), folder.path().join("saved.7")).unwrap();
        let commands = "bt;print rank;[2] print expected;x/40xb receive;[0] info mpi;continue";
        let outcome = open(folder.path(), commands, &build.path(), "saved.3 saved.1 saved.7 saved.2");
        assert_eq!(outcome.one("stacks").0, live.0);
        let values: Vec<_> = outcome.of_kind("value").iter().map(|report| report.table("value")).collect();
        assert_eq!(values, [&["0 0", "1 1", "2 2", "3 3"][..], &["2 0"]]);
        assert_eq!(outcome.one("memory").table("text"), code);
        assert_eq!(outcome.one("mpi").table("call peer"), ["0 MPI_Recv 1"]);
        outcome.assert_one_error("a core file cannot run");

        let mut gdb = command("gdb");
        let text = run(gdb
            .args(["-nx", "-batch", "-ex", "bt", "-ex", "print rank", &build.path(), "saved.2"])
            .current_dir(&folder));
        assert!(text.contains("receive (source=0, tag=8") && text.contains("$1 = 2"), "{text}");
    });
}

#[test]
fn cores_of_the_kernel_and_of_gdb_open_too() {
    let (folder, build) = (tempfile::tempdir().unwrap(), Build::of("crash.c").under(Mpi::Mpich4));
    let of_gdb = format!("gdb -nx -batch -ex run -ex 'gcore of-gdb' --args {} null", build.path());
    let of_kernel = format!("sh -c 'ulimit -c unlimited; exec {} null'", build.path());
    for rank_one in [of_gdb, of_kernel] {
        let line = format!("{} -n 1 {} null : -n 1 {rank_one}", Mpi::Mpich4.launcher(), build.path());
        command("sh").args(["-c", &line]).current_dir(&folder).output().unwrap();
    }
    // Where the system hands cores to a service, the kernel leaves none here.
    let is_kept = !std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap().contains(['|', '/']);
    assert_eq!(files(folder.path()).len(), 1 + usize::from(is_kept));
    for core in files(folder.path()) {
        let outcome = open(folder.path(), "print answer;print text", &build.path(), &core);
        assert_eq!(outcome.stops(), [[format!("1 signal SIGSEGV fail {}", build.line("null"))]]);
        assert_eq!(outcome.of_kind("value")[0].table("value"), ["1 42"]);
        outcome.of_kind("value")[1].assert_says("groups/0/value", &["\"fixed\""]);
    }
}

#[test]
fn run_saves_the_culprits_and_one_of_each_group_and_damage_is_survived() {
    let (folder, build) = (tempfile::tempdir().unwrap(), Build::of("crash.c").under(Mpi::OpenMpi4));
    std::fs::write(folder.path().join("core.1"), "from an earlier run").unwrap();
    let outcome = in_folder(folder.path(), &format!("run --cores {}", build.launched(6, "divide")));
    let places = outcome.one("stop").groups().len();
    assert!(outcome.status == 136 && (2..6).contains(&places));
    assert_eq!(files(folder.path()).iter().filter(|name| name.starts_with("core-2.")).count(), places);
    let whole = open(folder.path(), "bt", &build.path(), "core-2.0 core-2.1");
    assert_eq!(whole.one("stop").of_rank(1).get("frame/line"), build.line("divide").to_string());

    let other = build.clone().with("-O1").path();
    open(folder.path(), "bt", &other, "core-2.1").reports[0]
        .assert_says("message", &[&other, "does not match"]);
    open(folder.path(), "bt", &build.path(), "core.1").reports[0]
        .assert_says("message", &["core.1", "not a 64-bit core"]);
    open(folder.path(), "bt", &build.path(), "core-2.1 core-2.1").assert_one_error("are both rank 1");

    let (bytes, mut random) = (std::fs::read(folder.path().join("core-2.1")).unwrap(), Random(5));
    std::fs::write(folder.path().join("cut"), &bytes[..bytes.len() / 4]).unwrap();
    let outcome = open(folder.path(), "print answer", &build.path(), "cut");
    outcome.reports[0].assert_says("message", &["cut is cut off"]);
    assert_eq!(outcome.one("value").table("value"), ["1 42"]);
    for _ in 0..30 {
        let mut damaged = bytes[..random.below(4 << 20)].to_vec();
        let reach = damaged.len().min(80 << 10);
        (0..200).for_each(|_| damaged[64 + random.below(reach - 64)] = random.below(256) as u8);
        std::fs::write(folder.path().join("damaged"), damaged).unwrap();
        let outcome = open(folder.path(), "bt full;why", &build.path(), "damaged");
        assert!(
            [0, 125].contains(&outcome.status)
                && !format!("{:?}", outcome.reports).contains("agent has died")
        );
    }
}

#[test]
fn cores_of_format_1_open_with_their_record_and_without_their_recorder() {
    let directory = tempfile::tempdir().unwrap();
    run(command("tar").arg("-xf").arg(source("../cores/format-1.tar.xz")).current_dir(&directory));
    let outcome = open(directory.path(), "info mpi", "pending", "core.0 core.1");
    assert_eq!(
        outcome.one("mpi").table("call peer tag bytes frame/line"),
        ["0 MPI_Recv 1 7 4 5", "1 MPI_Irecv 0 9 8 10"]
    );
    assert!(outcome.of_kind("error").is_empty());
}
