//! Debug information and sources, wherever they lie.

use std::path::Path;
use std::process::{Child, Stdio};

use crate::harness::*;

const SESSION: &str =
    "pardb -ex 'break meet' -ex run -ex bt -ex 'print total' -ex 'print *pair' -ex list ./app";
const PROGRAM: &str = "struct pair { int low, high; };
int total = 40;
__attribute__((noinline)) static int meet(const struct pair *pair) {
    return total += pair->low + pair->high;
}
int main(int argc, char **argv) {
    struct pair own = {argc, 2};
    return meet(&own) != 43 || !argv;
}
";
const SPLIT_OFF: &str = "objcopy --only-keep-debug app app.debug; strip app";

fn after(folder: &Path, script: &str) -> Outcome {
    std::fs::write(folder.join("app.c"), PROGRAM).unwrap();
    scripted(folder, &format!("{script}\n{SESSION}"))
}

fn assert_whole(outcome: &Outcome) {
    assert_eq!(outcome.one("stop").stops(), ["0 breakpoint meet 4"]);
    let values: Vec<_> = outcome.of_kind("value").iter().map(|report| report.only("value")).collect();
    assert_eq!(values, ["40", "{low = 1, high = 2}"]);
    outcome.one("listing").assert_says("lines", &["return total +="]);
    assert!(outcome.of_kind("diagnosis").is_empty() && outcome.status == 0);
}

#[test]
fn debug_information_is_found_in_every_place_and_form() {
    let linked = format!("{SPLIT_OFF}; objcopy --add-gnu-debuglink=app.debug app");
    let scripts = [
        format!("gcc -g app.c -o app; {linked}"),
        format!("gcc -g app.c -o app; {linked}; mkdir .debug; mv app.debug .debug"),
        format!(
            "gcc -g app.c -o app; {linked}; mkdir -p top$PWD; mv app.debug top$PWD; export PARDB_DEBUG_DIRS=$PWD/top"
        ),
        format!("gcc -g app.c -o app -Wl,--build-id=none; {linked}"),
        format!("gcc -g app.c -o app; cp app twin; dwz -m common app twin; {linked}"),
        "gcc -g -gz app.c -o app".into(),
        "gcc -g app.c -o app; objcopy --compress-debug-sections=zstd app".into(),
        "gcc -g -gsplit-dwarf app.c -o app".into(),
        "gcc -g -gsplit-dwarf -O1 -fno-ipa-sra app.c -o app".into(),
        "gcc -gdwarf-4 -gsplit-dwarf app.c -o app".into(),
        "gcc -gdwarf-4 -gsplit-dwarf app.c -o app; dwp -e app; rm *.dwo".into(),
        "clang -g -gsplit-dwarf -c app.c; clang app.o -o app".into(),
        "clang -g -gsplit-dwarf -c app.c; clang app.o -o app; llvm-dwp -e app -o app.dwp; rm *.dwo".into(),
    ];
    each_in_parallel(scripts, |script| assert_whole(&after(tempfile::tempdir().unwrap().path(), &script)));
}

#[test]
fn a_debug_file_of_another_build_is_never_used() {
    let other = "sed s/40/41/ app.c >other.c";
    for link in ["", "-Wl,--build-id=none"] {
        let script = format!(
            "gcc -g app.c -o app {link}; {SPLIT_OFF}; objcopy --add-gnu-debuglink=app.debug app; {other}; gcc -g other.c -o app.debug {link}"
        );
        assert_eq!(after(tempfile::tempdir().unwrap().path(), &script).one("stop").stops(), ["0 exit 0"]);
    }
    // The lines are in the program itself.
    let script = format!(
        "gcc -g -gsplit-dwarf -c app.c; gcc app.o -o app; {other}; gcc -g -gsplit-dwarf -c other.c; mv other.dwo app.dwo"
    );
    let outcome = after(tempfile::tempdir().unwrap().path(), &script);
    assert_eq!(outcome.one("stop").stops(), ["0 breakpoint meet 3"]);
    assert!(outcome.of_kind("value").is_empty());
}

#[test]
fn packed_symbols_name_the_functions_of_a_stripped_program() {
    let script = "gcc app.c -o app; objcopy --only-keep-debug app mini; xz mini; strip app; objcopy --add-section .gnu_debugdata=mini.xz app";
    assert_eq!(
        after(tempfile::tempdir().unwrap().path(), script).one("stacks").functions(),
        ["meet", "main"]
    );
}

#[test]
fn a_moved_tree_is_found_from_its_top_and_a_changed_file_is_named() {
    let built = "mkdir -p old/src old/build; mv app.c old/src; (cd old/build; $CC -g ../src/app.c -o ../../app); mkdir new; cp -r old new/v1";
    let with = |command: &str| SESSION.replace("pardb", &format!("pardb -ex \"{command}\""));
    for compiler in ["gcc", "clang"] {
        let check = |change: &str, session: String| {
            let folder = tempfile::tempdir().unwrap();
            std::fs::write(folder.path().join("app.c"), PROGRAM).unwrap();
            scripted(folder.path(), &format!("CC={compiler}; {built}; {change}\n{session}"))
        };
        assert_whole(&check("rm -r old", with("directory new/v1")));
        assert_whole(&check("rm -r old", with("settings set target.source-map $PWD/old $PWD/new/v1")));
        let shift = "sed -i '1i // one more' old/src/app.c";
        assert_whole(&check(shift, with("directory new/v1")));
        for (change, code) in [
            (shift, "stale-source"),
            ("sed -i s/40/41/ old/src/app.c; touch -d tomorrow old/src/app.c", "stale-source"),
            ("rm -r old", "no-source"),
        ] {
            check(change, SESSION.into())
                .one("diagnosis")
                .finding(code)
                .assert_says("message", &["old/src/app.c"]);
        }
    }
}

/// elfutils' server, on a folder.
struct Server(Child, u16);

impl Server {
    fn start(folder: &Path, path: &str) -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server = command("debuginfod");
        server
            .args(words(&format!("-p {port} -d :memory: -c 1 -Z .tar {path}")))
            .current_dir(folder)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Self(server.spawn().unwrap(), port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

#[test]
fn debuginfod_gives_debug_information_and_sources_once_for_a_whole_job() {
    let folder = tempfile::tempdir().unwrap();
    let shell = |script: &str| command("sh").args(["-ec", script]).current_dir(&folder).output().unwrap();
    std::fs::write(folder.path().join("app.c"), PROGRAM).unwrap();

    // As in a distribution's package, the source is only in the archive.
    let packed =
        "mkdir -p served usr/src/app; mv app.c app.debug usr/src/app; tar cf served/app.tar usr; rm -r usr";
    let built =
        shell(&format!("gcc -g -fdebug-prefix-map=$PWD=/usr/src/app app.c -o app; {SPLIT_OFF}; {packed}"));
    assert!(built.status.success());
    let server = Server::start(folder.path(), "served");
    let variables = |cache: &str| {
        format!(
            "export DEBUGINFOD_URLS=http://127.0.0.1:{} DEBUGINFOD_CACHE_PATH=$PWD/{cache} no_proxy=127.0.0.1",
            server.1
        )
    };
    let probe =
        format!("rm -rf probe; {}; debuginfod-find source ./app /usr/src/app/app.c", variables("probe"));
    until("the server has the file", || shell(&probe).status.success().then_some(()));

    let session = SESSION.replace("./app", "mpiexec.mpich -n 3 ./app");
    let outcome = scripted(folder.path(), &format!("{}; {session}", variables("cache")));
    assert_eq!(outcome.one("stop").stops(), ["0-2 breakpoint meet 4"]);
    outcome.one("listing").assert_says("file", &["/cache/"]);
    let downloads = |outcome: &Outcome| {
        outcome.of_kind("note").iter().filter(|note| note.get("message").contains("downloaded")).count()
    };
    assert_eq!(downloads(&outcome), 2);

    let variables = variables("cache");
    drop(server);
    let again = scripted(folder.path(), &format!("{variables}; {SESSION}"));
    assert_whole(&again);
    assert_eq!(downloads(&again), 0);
    let unreachable = scripted(folder.path(), &format!("rm -r cache; {variables}; {SESSION}"));
    unreachable.one("note").assert_says("message", &["nothing more is fetched"]);
}

#[test]
fn ctrl_c_ends_the_wait_for_a_silent_server() {
    let (folder, server) =
        (tempfile::tempdir().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    std::fs::write(folder.path().join("app.c"), PROGRAM).unwrap();
    run(command("sh").args(["-c", "gcc app.c -o app"]).current_dir(&folder));
    let mut debugger = command(PARDB)
        .args(["--json", "./app"])
        .env("DEBUGINFOD_URLS", format!("http://{}", server.local_addr().unwrap()))
        .envs([("DEBUGINFOD_CACHE_PATH", "cache"), ("no_proxy", "127.0.0.1")])
        .current_dir(&folder)
        .stdin(std::process::Stdio::piped())
        .spawn_debugger();
    debugger.send("break meet");
    let _request = server.accept().unwrap();
    signal(debugger.pid(), "INT");
    debugger.expect_kind("note").assert_says("message", &["the download was interrupted"]);
    assert_eq!(debugger.run("run").only("frame/function"), "meet");
}
