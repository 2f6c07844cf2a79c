use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;
use crate::LAUNCHER_PREFIXES;

/// A directory with every launcher and `app`, which are all `/bin/true`. In a line, `@` stands for its path.
struct Fixture(tempfile::TempDir);

impl Fixture {
    fn new() -> Self {
        // The name is not UTF-8, so every test also checks that such paths are preserved.
        let directory = tempfile::Builder::new().prefix(OsStr::from_bytes(b"caf\xe9")).tempdir().unwrap();
        let fixture = Self(directory);
        for name in LAUNCHER_PREFIXES.iter().chain(&["mpirun_rsh", "app", "python3"]) {
            if *name != "torchrun" {
                symlink("/bin/true", fixture.0.path().join(name)).unwrap();
            }
        }
        fixture.write_executable("torchrun", &fixture.expand("#!@/python3\n").into_encoded_bytes());
        fixture.write_executable("pals/mpiexec", b"#!/bin/sh\n");
        fixture
    }

    fn write_executable(&self, name: &str, contents: &[u8]) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    }

    fn expand(&self, text: &str) -> OsString {
        text.split('@').map(OsStr::new).collect::<Vec<_>>().join(self.0.path().as_os_str())
    }

    fn split(&self, line: &str) -> Vec<OsString> {
        line.split(' ').map(|word| self.expand(word)).collect()
    }

    fn parse(&self, line: &str) -> Result<JobLine> {
        JobLine::parse(&self.split(line), None)
    }

    fn parse_unattended(&self, line: &str) -> Result<JobLine> {
        JobLine::parse_unattended(&self.split(line), None)
    }
}

fn parse(line: &str) -> Result<JobLine> {
    Fixture::new().parse(line)
}

#[test]
fn the_starter_goes_before_the_word_that_the_launcher_executes() {
    for (line, starters) in [
        ("@/app -n 4", &[0][..]),
        ("@/mpirun -n 4 @/app -n 2 @/app", &[3]),
        ("@/mpirun --mca plm_rsh_agent true -host true -x true --oversubscribe @/app", &[9]),
        ("@/mpirun -genv A true -env B=1 -launcher true @/app", &[8]),
        ("@/mpirun --new-option value --new-flag @/app", &[4]),
        ("@/mpirun -n 1 @/app a : -n 2 env X=1 @/app b", &[3, 8]),
        ("@/mpirun -wdir @ ./app", &[3]),
        ("@/srun -D @ ./app", &[3]),
        ("@/srun -D@ -Ja=b ./app", &[3]),
        ("env X=1 @/srun --mpi=pmix -n4 -J true @/app", &[7]),
    ] {
        assert_eq!(parse(line).unwrap().starters, starters, "{line}");
    }
}

#[test]
fn a_line_that_cannot_work_says_why() {
    for (line, cause) in [
        ("@/mpirun -n 4 ./missing", "./missing does not exist"),
        ("@/mpirun --oversubscribe ./missing true", "./missing does not exist"),
        ("@/mpirun --oversubscribe missing", "neither on PATH"),
        ("@/mpirun -n 4", "names no program"),
        ("@/mpirun -n 4 @", "is a directory"),
        ("@/mpirun --app file", "put them in the line"),
    ] {
        let message = parse(line).unwrap_err().to_string();
        assert!(message.contains(cause), "{line}: {message}");
    }
}

#[test]
fn new_arguments_replace_only_those_of_the_program() {
    let words = parse("@/mpirun -n 4 env X=1 @/app old").unwrap().with_arguments(&["new".into()]).unwrap();
    assert_eq!((words.len(), &words[4], &words[6]), (7, &"X=1".into(), &"new".into()));
}

#[test]
fn only_a_line_that_names_another_machine_spans_nodes() {
    for (line, spans) in [
        ("@/app --host far", false),
        ("@/mpirun -n 2 @/app --host far", false),
        ("@/mpirun --host localhost:2,127.0.0.1 @/app", false),
        ("@/mpirun -n 1 @/app : --host far @/app", true),
        ("@/mpirun --host far --oversubscribe /only/there/app input", true),
        ("@/srun @/app", true),
    ] {
        assert_eq!(parse(line).unwrap().spans_nodes, spans, "{line}");
    }
}

#[test]
fn a_docker_line_gets_the_command_to_use() {
    let message =
        parse("docker run --rm -ite A=1 -v a:b --name=x my/image mpirun -n 4 ./app").unwrap_err().to_string();
    let (head, tail) = message.split_once(":/usr/local/bin/pardb:ro ").unwrap();
    assert!(head.contains("inside: docker run -it --cap-add=SYS_PTRACE -v "), "{message}");
    assert_eq!(tail.replace('\'', ""), "--rm -ite A=1 -v a:b --name=x my/image pardb mpirun -n 4 ./app");
    let message = parse("@/mpirun -n 4 docker run -e A image /opt/app 3").unwrap_err().to_string();
    assert!(message.ends_with("sudo pardb attach --name app"), "{message}");
}

#[test]
fn output_options_leave_the_output_to_the_launcher() {
    assert!(parse("@/mpirun --output-filename out @/app").unwrap().launcher_handles_output);
    assert!(parse("@/srun -oout.txt @/app").unwrap().launcher_handles_output);
    assert!(!parse("@/mpirun -n 2 @/app -l").unwrap().launcher_handles_output);
}

/// In each line `^` marks the word that the launcher executes.
#[test]
fn option_values_are_not_taken_for_the_program() {
    let fixture = Fixture::new();
    for marked_line in [
        "@/srun --reservation test --comment true -lN2 -K ^@/app",
        "@/srun --reserv test -vn 4 --exclusive --x11 ^true false",
        "@/srun -n1 : -n2 -- ^@/app",
        "@/srun --container-mounts /a:/b --container-writable ^@/app",
        "@/flux run -N2 -n 4 --job-name test -o mpi=none -x ^@/app : true",
        "@/flux --parent run --env=-* -- ^@/app",
        "@/pals/mpiexec -n 8 -d 4 --pmi true --env A=1 --no-transfer ^@/app",
        "@/aprun -b -n8 -cc true -ss -e A=1 ^@/app : -n 1 -b ^true",
        "@/jsrun -n 2 -a1 --smpiargs -gpu -i --bind true ^@/app",
        "@/lrun -T4 -N 2 -1 --pack --core ^@/app",
        "@/ibrun -n 4 -o 0 ^env @/app",
        "@/mpirun_rsh -export -np 2 test true A=1 B=/x ^@/app C=3",
        "@/mpirun_rsh -np 4 -hostfile none A=1 ^@/app 1 2 3 4 5",
        "@/mpirun --oversubscribe ^env @/app",
        "@/mpirun -s all ^@/app",
        "@/torchrun --no_python --role true ^@/app",
    ] {
        let words = marked_line.split(' ').enumerate();
        let expected: Vec<_> =
            words.filter(|(_, word)| word.starts_with('^')).map(|(index, _)| index).collect();
        let line = marked_line.replace('^', "");
        for parsed in [fixture.parse(&line).unwrap(), fixture.parse_unattended(&line).unwrap()] {
            assert_eq!((&parsed.starters, &parsed.limitation), (&expected, &None), "{line}");
            assert_eq!(parsed.words, fixture.split(&line));
        }
    }
}

#[test]
fn the_exec_wrapper_is_not_counted_among_mpirun_rsh_s_hosts() {
    let fixture = Fixture::new();
    let parsed = fixture.parse("@/mpirun_rsh -np 2 @/app").unwrap();
    assert_eq!(parsed.words, fixture.split("@/mpirun_rsh -np 2 MPIRUN_MPD=0 @/app"));
    assert_eq!(parsed.starters, [4]);
    assert!(fixture.parse("@/mpirun_rsh -np 2 localhost far @/app").unwrap().spans_nodes);
    assert!(!fixture.parse("@/mpirun_rsh -np 1 localhost @/app").unwrap().spans_nodes);
}

#[test]
fn torchrun_gets_its_interpreter_spelled_out() {
    let fixture = Fixture::new();
    let polyglot = fixture.expand("#!/bin/sh\n'''exec' \"@/python3\" \"$0\"\n");
    fixture.write_executable("long/torchrun", polyglot.as_bytes());
    for (line, expected, starter) in [
        (
            "@/torchrun --nproc_per_node 2 a.py -m",
            "@/torchrun --no-python --nproc_per_node 2 @/python3 -u a.py -m",
            4,
        ),
        (
            "@/long/torchrun -m --standalone a -m",
            "@/long/torchrun --no-python --standalone @/python3 -u -m a -m",
            3,
        ),
        (
            "env PYTHON_EXEC=true @/torchrun a.py -m",
            "env PYTHON_EXEC=true @/torchrun --no-python true -u a.py -m",
            4,
        ),
        (
            "@/python3 -m torch.distributed.run a.py -m",
            "@/python3 -m torch.distributed.run --no-python @/python3 -u a.py -m",
            4,
        ),
    ] {
        let parsed = fixture.parse(line).unwrap();
        assert_eq!((&parsed.words, &parsed.starters[..]), (&fixture.split(expected), &[starter][..]));
        assert_eq!((parsed.arguments_text().as_str(), parsed.spans_nodes), ("-m", false));
    }
    assert!(fixture.parse("@/torchrun --nnodes 2 a.py").unwrap().limitation.is_some());
}

#[test]
fn a_pyxis_container_must_mount_pardb() {
    let directory = std::env::current_exe().unwrap().parent().unwrap().display().to_string();
    let line =
        format!("@/srun --container-image a --container-mounts /a:/b,{directory}:{directory}:ro /in/image");
    let parsed = parse(&line).unwrap();
    assert_eq!((parsed.starters, parsed.programs), (vec![5], vec![]));
    let error =
        parse(&format!("@/srun --container-image a --container-mounts {directory}:/b true")).unwrap_err();
    assert!(error.to_string().ends_with("to --container-mounts"), "{error}");
}

#[test]
fn a_program_is_found_on_the_ranks_path() {
    let fixture = Fixture::new();
    for line in [
        "@/mpirun -x PATH=/none:@ app",
        "@/mpirun -genv PATH @ app",
        "@/mpirun -env PATH=@ app",
        "@/mpirun -path /none:@ app",
        "@/srun --export=ALL,PATH=@,A=1 app",
        "env PATH=@ @/mpirun app",
    ] {
        let expected = Path::new("/bin/true").canonicalize().unwrap();
        assert_eq!(fixture.parse(line).unwrap().programs, [expected], "{line}");
    }
}

#[test]
fn a_script_needs_no_shebang() {
    let fixture = Fixture::new();
    fixture.write_executable("script", b"true\n");
    for (line, starter) in [("@/script", 0), ("@/mpirun @/script", 1)] {
        let parsed = fixture.parse(line).unwrap();
        assert_eq!((parsed.starters, parsed.programs), (vec![starter], vec![]));
    }
}

#[test]
fn an_unattended_line_that_cannot_take_the_exec_wrapper_is_unchanged() {
    let fixture = Fixture::new();
    fixture.write_executable("app32", &[b"\x7fELF\x01".as_slice(), &[0; 60]].concat());
    fixture.write_executable("shim/torchrun", b"#!/bin/bash\nexec pyenv exec torchrun\n");
    for (line, cause) in [
        ("@/mpirun @/app32", "32-bit"),
        ("@/app32", "32-bit"),
        ("@/mpirun --app file", "--app"),
        ("@/mpiexec -configfile file", "-configfile"),
        ("@/srun --multi-prog file", "--multi-prog"),
        ("@/srun --bcast=/tmp/app @/app", "--bcast"),
        ("@/mpirun -s @/app", "-s would copy"),
        ("@/srun --container-image a true", "does not mount"),
        ("@/mpirun --version", "names no program"),
        ("@/mpirun --new-option true @/app", "--new-option"),
        ("@/mpirun only-in-the-prefix", "only-in-the-prefix"),
        ("@/mpirun_rsh -np 1 far @/app", "-export"),
        ("@/torchrun --run-path a.py", "--run-path"),
        ("@/shim/torchrun a.py", "which Python"),
        ("env apptainer exec image mpirun app", "inside a container"),
        ("docker run image mpirun app", "daemon"),
        ("@/mpirun docker run image app", "daemon"),
    ] {
        let parsed = fixture.parse_unattended(line).unwrap();
        assert_eq!((parsed.words, parsed.starters, parsed.programs), (fixture.split(line), vec![], vec![]));
        assert!(parsed.limitation.as_ref().unwrap().contains(cause), "{line}: {:?}", parsed.limitation);
    }
}

#[test]
fn an_unattended_program_that_pardb_cannot_parse_keeps_the_exec_wrapper() {
    let fixture = Fixture::new();
    fixture.write_executable("cut", &std::fs::read("/bin/true").unwrap()[..4096]);
    let parsed = fixture.parse_unattended("@/mpirun @/cut").unwrap();
    assert_eq!((parsed.starters, parsed.programs), (vec![1], vec![]));
    assert!(parsed.limitation.unwrap().contains("truncated"));
    let remote = fixture.parse_unattended("@/mpirun --host far only-there true").unwrap();
    assert_eq!((remote.starters, remote.programs, remote.limitation), (vec![3], vec![], None));
}

#[test]
fn an_unattended_line_that_cannot_work_is_an_error() {
    for line in ["@/mpirun -n 2 ./missing", "@/missing", "sbatch job.sh"] {
        assert!(Fixture::new().parse_unattended(line).is_err(), "{line}");
    }
    assert!(JobLine::parse_unattended(&[], None).is_err());
}

#[test]
fn a_job_script_keeps_its_arguments() {
    let fixture = Fixture::new();
    fixture.write_executable("job.sh", b"#!/bin/sh\ncd /tmp &&\\\n /usr/bin/mpirun -n 2 $1\n");
    fixture.write_executable("site", b"#!/bin/sh\nexec srun \"$@\"\n");
    fixture.write_executable("opaque", b"#!/bin/sh\n# like mpirun\n$LAUNCH \"$@\"\n");
    let named = fixture.0.path().join("app");
    for (line, at_prompt, unattended) in [
        ("@/job.sh @/app", 0, 0),
        ("sh @/job.sh @/app", 0, 0),
        ("@/site @/app", 1, 0),
        ("@/opaque @/app", 1, 1),
    ] {
        let words = fixture.split(line);
        assert_eq!(JobLine::parse(&words, Some(&named)).unwrap().starters, [at_prompt], "{line}");
        assert_eq!(JobLine::parse_unattended(&words, Some(&named)).unwrap().starters, [unattended], "{line}");
    }
    assert_eq!(fixture.parse_unattended("@/opaque @/mpirun @/app").unwrap().starters, [0]);
}
