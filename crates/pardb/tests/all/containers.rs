//! Ranks in containers, as an ordinary user.

use std::process::{Command, Stdio};

use crate::harness::*;

const APPTAINER: &str = "apptainer --silent exec --no-home -B /usr,/etc/alternatives";
const BUBBLEWRAP: &str = "bwrap --unshare-pid --die-with-parent --ro-bind image / --ro-bind /usr /usr --ro-bind /etc /etc \
                          --ro-bind /sys /sys --proc /proc --dev-bind /dev /dev --bind /tmp /tmp";

/// An image that has the program, its debug file and its source at paths that do not exist outside, and no pardb.
/// Its MPICH is not Debian's, which has to use TCP between containers and may then hang in `MPI_Finalize` by itself.
struct Image(Public);

impl Image {
    fn new() -> Self {
        let public = Public::new(&[]);
        let script = format!(
            "mkdir apptainer image; cd image; mkdir -p etc tmp proc dev sys usr home root var/tmp inside; \
             for name in bin lib lib64; do ln -s usr/$name .; done; cd inside; cp {} {}/lib/libmpich.so.12 .; \
             mpicc.mpich -g -fdebug-prefix-map=$PWD=/inside job.c -o job -Wl,-rpath,/inside; objcopy --only-keep-debug job job.debug; \
             objcopy --strip-debug --add-gnu-debuglink=job.debug job; chmod -R a+rX ..",
            source("job.c").display(),
            Mpi::Debug.prefix().display()
        );
        run(command("sh").args(["-ec", &script]).current_dir(&public.0));
        Self(public)
    }

    fn command(&self, line: &str) -> Command {
        let (user, folder) = (self.0.command(line), self.0.0.path().join("apptainer"));
        // The cache may lie in a home that is closed to others.
        let mut shell = command("unshare");
        shell.args(["-m", "sh", "-c", r#"mount --bind "$0" apptainer && exec "$@""#]).arg(xtask::apptainer());
        shell
            .arg(user.get_program())
            .args(user.get_args())
            .current_dir(&self.0.0)
            .env("HOME", self.0.0.path());
        shell.env("PATH", format!("{}/bin:/usr/bin:/bin", folder.display()));
        shell
    }

    fn debugger(&self, line: &str) -> Debugger {
        self.command(&format!("./pardb --json {line}")).stdin(Stdio::piped()).spawn_debugger()
    }
}

fn assert_reads_inside(debugger: &mut Debugger) {
    let stop = debugger.run("break work\nset settle 0.5\ncontinue");
    assert!(stop.table("reason frame/file?").concat().contains("breakpoint /inside/job.c"), "{stop:?}");
    assert!(debugger.run("list work").get("lines/6/text").contains("@work"));
}

#[test]
fn a_line_with_a_container_command_is_debugged_inside() {
    let image = Image::new();
    let contained = format!("{APPTAINER} --containall image");
    for (container, has_recorder) in
        [(&*format!("{APPTAINER} image"), true), (&contained, false), (BUBBLEWRAP, true)]
    {
        let mut debugger = image.debugger(&format!("mpiexec.mpich -n 2 {container} /inside/job"));
        assert_eq!(debugger.run("start").table("frame/function"), ["0-1 main"]);
        assert_reads_inside(&mut debugger);
        let pending = debugger.run("info mpi");
        assert_eq!(
            pending.table("error?").concat().contains("without the recorder"),
            !has_recorder,
            "{container}"
        );
        assert_eq!(debugger.run("continue").stops(), ["0-1 exit 0"]);
        let outcome = debugger.finish();
        let notes: Vec<_> = outcome.of_kind("diagnosis").iter().flat_map(|own| own.findings()).collect();
        assert_eq!(notes, ["note no-recorder"][..usize::from(!has_recorder)]);
        assert!(!outcome.output().contains("LD_PRELOAD"));
    }
}

/// By the launcher's pid, and then by a rank's.
fn assert_attaches(image: &Image, job: &mut RunningJob) {
    job.is_foreign = true;
    let mut debugger = image.debugger(&format!("attach {}", job.pid()));
    debugger.expect_kind("stop");
    assert_reads_inside(&mut debugger);
    let rank = debugger.pids()[1];
    debugger.finish();
    assert_eq!(image.debugger(&format!("stacks {rank}")).finish().one("stacks").ranks_in("endure"), "0-1");
}

#[test]
fn ranks_in_containers_are_attached_to_from_the_host() {
    let image = Image::new();
    for container in [&*format!("{APPTAINER} image"), &format!("{APPTAINER} --pid image"), BUBBLEWRAP] {
        let mut job = RunningJob::start(2, |stop| {
            image.command(&format!("mpiexec.mpich -n 2 {container} /inside/job endure {stop}"))
        });
        assert_attaches(&image, &mut job);
        job.assert_unharmed();
    }
}

#[test]
fn a_rank_s_pid_finds_the_job_even_where_the_container_hides_the_variables() {
    let image = Image::new();
    let line = |stop: &str| {
        format!("mpiexec.mpich -n 2 {APPTAINER} --containall -B /tmp image /inside/job endure {stop}")
    };
    let mut job = RunningJob::start(2, |stop| image.command(&line(stop)));
    assert_attaches(&image, &mut job);
    assert_eq!(job.finish_output(), "okok");
}

#[test]
fn a_container_that_forbids_tracing_is_told_what_it_lacks() {
    let job = RunningJob::mpi(Mpi::Mpich4, 1);
    let inside = |wrapper: &str| {
        let line = words(&format!("{wrapper} {PARDB} --json stacks {}", job.ranks[&0]));
        command(&line[0]).args(&line[1..]).spawn_debugger().finish()
    };
    inside(&Build::of("no_ptrace.c").path()).assert_one_error(
        "a seccomp filter forbids the call, as in a container. Start that with --cap-add=SYS_PTRACE",
    );
    inside("setpriv --bounding-set=-sys_ptrace").assert_one_error("lacks the capability CAP_SYS_PTRACE");
    job.assert_unharmed();
}

#[test]
fn a_setuid_wrapper_keeps_its_privilege() {
    let public =
        Public::new(&[&Build::of("privileged.c").path(), &Build::of("job.c").under(Mpi::Mpich4).path()]);
    run(command("chmod").args(["u+s", "privileged"]).current_dir(&public.0));
    let mut debugger = public
        .command("./pardb --json mpiexec.mpich -n 2 ./privileged ./job endure never")
        .stdin(Stdio::piped())
        .spawn_debugger();
    assert!(debugger.run("break work\nrun").table("reason").concat().contains("breakpoint"));
    let pids = debugger.pids();
    assert_eq!((debugger.finish().status, pids.len()), (0, 2));
    assert!(!pids.into_iter().any(is_alive));
}
