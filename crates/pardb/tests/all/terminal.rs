//! The prompt, on a real terminal that tmux provides.

use crate::harness::*;

impl Terminal {
    fn open(environment: &str, line: &str) -> Self {
        let terminal = Self::new([150, 150]);
        terminal.start(environment, line);
        terminal
    }

    fn start(&self, environment: &str, line: &str) {
        let state = self.folder().display();
        self.enter(&format!(
            "clear; env -u NO_COLOR XDG_STATE_HOME={state} {environment} {PARDB} {line}; echo status $?"
        ));
        self.wait_for_end("(pardb)");
    }

    fn wait_for_end(&self, text: &str) -> String {
        self.wait_until(text, |screen| screen.ends_with(text))
    }

    fn wait_for(&self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        command("tmux").arg("-S").arg(self.folder().join("socket")).arg("kill-server").output().ok();
    }
}

#[test]
fn tab_completes_commands_functions_files_variables_and_members() {
    let build = Build::of("data.c");
    let terminal = Terminal::open("", &build.path());
    let completes = |typed: &str, completed: &str| {
        terminal.press(&["C-u", typed, "Tab"]);
        terminal.wait_for_end(completed);
    };
    completes("backt", ") backtrace");
    completes("info shar", ") info sharedlibrary");
    completes("break insp", ") break inspect");
    completes("break dat", ") break data.c:");
    terminal.enter(&format!("{}\rrun", build.line("inspect")));
    terminal.wait_for_end("(pardb 0)");
    completes("print 1 + squ", "print 1 + squares");
    completes("[0] p grid.head->ne", "p grid.head->next");
}

#[test]
fn tab_goes_through_smart_pointers_and_needs_no_outer_scope() {
    let terminal = Terminal::open("", &Build::of("shapes.cpp").path());
    terminal.press(&["break Grid::ar", "Tab"]);
    terminal.wait_for_end("break Grid::area");
    let build = Build::of("conditions.cpp");
    let terminal = Terminal::open("", &format!("{} values", build.path()));
    terminal.enter(&format!("break {}\rrun", build.at("visit")));
    terminal.wait_for_end("(pardb 0)");
    terminal.press(&["print sole->is_", "Tab"]);
    terminal.wait_for_end("print sole->is_odd");
}

#[test]
fn history_outlasts_a_session_and_colour_obeys_no_color() {
    let program = Build::of("flow.c").path();
    let terminal = Terminal::open("", &program);
    terminal.enter("break leaf");
    terminal.wait_for("breakpoint 1");
    assert!(terminal.tmux(&["capture-pane", "-p", "-e"]).contains("\u{1b}[33mleaf"));
    terminal.wait_for_end("(pardb)");
    terminal.press(&["C-d"]);
    terminal.wait_for("status 0");
    terminal.start("NO_COLOR=1", &program);
    terminal.press(&["Up", "Enter"]);
    terminal.wait_for("breakpoint 1");
    assert!(!terminal.tmux(&["capture-pane", "-p", "-e"]).contains('\u{1b}'));
}

#[test]
fn a_refused_block_of_a_file_does_not_run_on_a_terminal_either() {
    let terminal = Terminal::open("", &Build::of("flow.c").path());
    let script = terminal.folder().join("script");
    std::fs::write(&script, "if 0\necho inside\nend\necho after\\n\n").unwrap();
    terminal.enter(&format!("source {}", script.display()));
    assert!(!terminal.wait_for("after").contains("inside"));
}

#[test]
fn ctrl_c_in_a_job_that_only_waits_points_to_why() {
    let terminal = Terminal::open("", &Build::of("hang.c").under(Mpi::OpenMpi4).launched(2, "any"));
    terminal.enter("run &");
    ["ready 0", "ready 1"].into_iter().for_each(|line| drop(terminal.wait_for(line)));
    until("both ranks are in their receive", || {
        terminal.press(&["C-c"]);
        let screen = terminal.wait_for_end("(pardb 0-1)");
        terminal.enter("continue &");
        terminal.wait_for_end("(pardb 0-1, 2 running)");
        (screen.contains("MPI_Recv") && screen.contains("`why` says")).then_some(())
    });
}

#[test]
fn ctrl_c_stops_the_ranks_and_quitting_asks_first() {
    let folder = tempfile::tempdir().unwrap();
    let stop = folder.path().join("stop");
    let terminal = Terminal::open("", &Build::job(Mpi::OpenMpi4, 2, &format!("endure {}", stop.display())));
    terminal.enter("run");
    terminal.wait_for("[1] ready");
    terminal.press(&["C-c"]);
    assert!(terminal.wait_for_end("(pardb 0-1)").contains("stopped in"));
    terminal.enter("continue &");
    terminal.wait_for_end("(pardb 0-1, 2 running)");
    terminal.press(&["C-c"]);
    terminal.wait_for_end("(pardb 0-1)");
    terminal.enter("quit");
    terminal.wait_for_end("(y or n)");
    terminal.enter("n");
    terminal.wait_for_end("(pardb 0-1)");
    // The launcher has seen no signal, so the job can still finish. It does so while the user types.
    terminal.enter("continue &");
    terminal.wait_for_end("running)");
    terminal.press(&["-l", "half typed"]);
    std::fs::write(stop, "").unwrap();
    let screen = terminal.wait_until("the end is told above the prompt", |screen| {
        screen.contains("exited normally") && screen.ends_with("half typed")
    });
    assert!(screen.lines().any(|line| line.starts_with('[') && line.ends_with("] ok")), "{screen}");
}

#[test]
fn the_job_reads_what_is_typed_and_its_text_cannot_act_on_the_terminal() {
    let terminal = Terminal::open("", &Build::job(Mpi::Mpich4, 2, "talk"));
    terminal.enter("run");
    terminal.wait_for("[0] number?");
    terminal.enter("17");
    let screen = terminal.wait_until("it has ended", |screen| {
        screen.contains("exited normally") && screen.ends_with("(pardb)")
    });
    assert!(
        screen.contains("] got 17") && screen.contains("] warning \\033[2J") && screen.contains("] hello"),
        "{screen}"
    );
}

#[test]
fn a_progress_line_shows_while_ranks_start_and_computing_ranks_do_not_hold_the_prompt() {
    let folder = tempfile::tempdir().unwrap();
    let (gate, program) = (folder.path().join("gate"), Build::of("flow.c").path());
    run(command("mkfifo").arg(&gate));
    let body = format!(
        "export PMI_SIZE=2; PMI_RANK=0 \"$@\" 1 & cat {}; PMI_RANK=1 \"$@\" 1000000000000",
        gate.display()
    );
    let terminal =
        Terminal::open("", &format!("{} {program}", crate::launch::script(folder.path(), "mpirun", &body)));
    terminal.enter(&format!("set settle 600\rbreak flow.c:{}\rrun", line_of("flow.c", "print")));
    terminal.wait_for_end("starting ranks: 1 of 2");
    terminal.press(&["C-c"]);
    terminal.wait_for_end("(pardb 0)");
    std::fs::write(gate, "").unwrap();
    terminal.wait_for("[1] stopped");
    terminal.enter("set settle 0.3\rbreak busy if count == 1\r[1] continue &\r[0] next");
    terminal.wait_for_end("(pardb 0-1, 1 running)");
}
