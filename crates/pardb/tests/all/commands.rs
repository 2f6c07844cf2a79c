//! Scripts, help, and the habits of GDB's users.

use crate::harness::*;

#[test]
fn commands_come_from_the_init_file_files_and_options_in_order() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("pardb")).unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("pardb/init", "set $n = 1\n");
    write(
        "my é.gdb",
        "\u{feff}# a comment\r\n\r\n  print $n *= 2\r\nsource inner\r\ncommands 1\r\n  print 0\r\nend\r\nprint \\\r\n ++$n",
    );
    write("inner", "print $n += 10\nnonsense\n");
    let mut pardb = command(PARDB);
    pardb.args([
        "--json",
        "-batch",
        "-ex",
        "p ++$n",
        "-x",
        "my é.gdb",
        "--ex=p $n",
        "--args",
        &Build::of("flow.c").path(),
    ]);
    let outcome = Debugger::spawn(pardb.current_dir(&folder).env("XDG_CONFIG_HOME", folder.path())).finish();
    assert_eq!(
        outcome.of_kind("value").iter().map(|value| value.only("value")).collect::<Vec<_>>(),
        ["2", "4", "14", "15", "15"]
    );
    assert_eq!((outcome.of_kind("error").len(), outcome.status), (2, 125));
}

#[test]
fn a_file_that_calls_itself_is_stopped() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("loop").display().to_string();
    std::fs::write(&path, format!("source {path}\nsource {path}\nprint 1\n")).unwrap();
    let outcome = batch(&[&format!("source {path}"), "print 2"], &Build::of("flow.c").path());
    outcome.assert_one_error("deep");
    assert_eq!(outcome.of_kind("value").last().unwrap().only("value"), "2");
}

#[test]
fn enter_repeats_a_step_but_not_a_run() {
    let build = Build::of("flow.c");
    let mut debugger = Debugger::start(&build.path());
    debugger.send("start\n\nn\n\n");
    let lines: Vec<_> = debugger.finish().of_kind("stop").iter().map(|stop| stop.line()).collect();
    assert_eq!(lines, [0, 2, 3, 4].map(|offset| build.line("loop") - 2 + offset));
}

#[test]
fn every_command_has_help() {
    let mut debugger = Debugger::start(&Build::of("flow.c").path());
    let mut pending = vec![String::new()];
    while let Some(name) = pending.pop() {
        let text = debugger.run(&format!("help {name}")).get("text");
        assert!(text.starts_with(&name) && text.contains('.'), "{name}: {text}");
        // Such help lists options, not commands.
        if text.contains("\n\nAs in LLDB.") {
            continue;
        }
        let listed = text.lines().filter_map(|line| line.strip_prefix("  ")?.split("  ").next());
        pending.extend(listed.filter(|listed| listed.starts_with(&name)).map(str::to_owned));
    }
    assert!(debugger.finish().of_kind("text").len() > 100);
}

#[test]
fn a_wrong_command_gets_a_hint() {
    let mut debugger = Debugger::start(&Build::of("flow.c").path());
    for (line, hint) in [
        ("bakctrace", "did you mean `backtrace`"),
        ("info loclas", "did you mean `info locals`"),
        ("st", "could mean start, step, stepi"),
        ("record", "not supported"),
        ("info symbol main", "not supported"),
        ("next", "not running"),
        ("bt", "not running"),
        ("next 0", "not a number of steps"),
        ("set settle -1", "between"),
        ("handle SIGFOO stop", "neither a signal"),
        ("é", "no command"),
    ] {
        assert!(debugger.error(line).contains(hint), "{line}");
    }
}

#[test]
fn lldb_s_spellings_work() {
    let outcome = batch(
        &["breakpoint set --name leaf", "run", "frame variable", "thread backtrace all"],
        &Build::of("flow.c").path(),
    );
    assert_eq!(outcome.of_kind("args")[0].only("variables/1/name"), "scale");
    assert_eq!(outcome.of_kind("stacks")[0].functions(), ["leaf", "choose", "main"]);
}

#[test]
fn shell_output_and_the_log_keep_json_clean() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let commands = [
        &format!("set logging file {}", log.display()),
        "set logging on",
        "shell echo hello",
        "p 6 * 7",
        "set logging off",
        "p 1",
    ];
    assert_eq!(batch(&commands, &Build::of("flow.c").path()).output(), "hello\n");
    assert_eq!(std::fs::read_to_string(log).unwrap(), "hello\n$1 = 42\n");
}

#[test]
fn a_bad_command_line_is_refused_with_status_125() {
    for (line, cause) in [
        ("--ranks x true", "bad rank set"),
        ("attach", "pid"),
        ("attach app", "--name app"),
        ("--nonsense true", "--nonsense"),
    ] {
        batch(&[], line).assert_one_error(cause);
    }
}

#[test]
fn gdb_s_other_spellings_say_what_to_type() {
    let folder = tempfile::tempdir().unwrap();
    let core = folder.path().join("core.0");
    let program = Build::of("shapes.cpp").path();
    batch(&["start", &format!("gcore {}", core.with_extension("").display())], &program);
    let mut debugger = Debugger::start(&format!("{program} {}", core.display()));
    debugger.expect_kind("note").assert_says("message", &["`pardb core`"]);
    for (line, hint) in [
        ("layout src", "--tui"),
        ("enable once 1", "`tbreak`"),
        ("frame apply all print 1", "`bt full`"),
        ("print -pretty -- 1", "`set print`"),
        ("print dynamic_cast<int *>(0)", "not supported"),
        ("print $ymm0", "not supported"),
        ("list absent.cpp:8,12", "code from absent.cpp"),
    ] {
        assert!(debugger.error(line).contains(hint), "{line}");
    }
}
