//! `pardb --tui`, on a real terminal.

use crate::harness::*;

fn open(line: &str) -> Terminal {
    let terminal = Terminal::new([80, 24]);
    terminal.enter(&format!("stty -g; {PARDB} --tui {line}; echo status $?; stty -g"));
    terminal.wait_until("the keys are shown", |screen| screen.contains("q quit"));
    terminal
}

fn shows(terminal: &Terminal, parts: &[&str]) -> String {
    terminal
        .wait_until(&format!("it shows {parts:?}"), |screen| parts.iter().all(|part| screen.contains(part)))
}

fn click(terminal: &Terminal, column: usize, row: usize) {
    terminal.press(&["-l", &format!("\x1b[<0;{0};{1}M\x1b[<0;{0};{1}m", column + 1, row + 1)]);
}

fn assert_restored(terminal: &Terminal, status: &str) {
    let is_mode = |line: &&str| line.matches(':').count() > 10;
    let screen = terminal.wait_until("the shell is back", |screen| {
        screen.contains(status) && screen.lines().filter(is_mode).count() == 2
    });
    let modes: Vec<_> =
        screen.lines().filter(is_mode).map(|line| line.trim_start_matches(['#', '$', ' '])).collect();
    assert_eq!(modes[0][..60], modes[1][..60]);
    assert_eq!(
        terminal.tmux(&["display", "-p", "#{alternate_on} #{mouse_any_flag} #{cursor_flag}"]),
        "0 0 1\n"
    );
}

#[test]
fn keys_and_the_mouse_drive_a_job_on_a_small_screen() {
    let terminal = open(&format!("-ex 'break work' {}", Build::job(Mpi::OpenMpi4, 4, "ring")));
    let [work, more] = ["work", "work_more"].map(|marker| line_of("job.c", marker));
    shows(&terminal, &["no job runs", "int main("]);
    terminal.press(&["r"]);
    shows(&terminal, &["4 at a breakpoint", &format!("0-3▸● {work}"), "≠token", "#1  ring"]);
    click(&terminal, 4, 1);
    shows(&terminal, &["(pardb 2)", " token = 1"]);
    terminal.press(&["n"]);
    let screen = shows(&terminal, &[&format!("0-1,3▸● {work}"), &format!("2▸  {more}"), "result = 10"]);
    click(&terminal, 1, screen.lines().position(|line| line.contains("0-1,3▸")).unwrap());
    terminal.wait_until("the breakpoint is gone", |screen| screen.contains(&format!("0-1,3▸  {work}")));
    terminal.press(&["a", ":"]);
    terminal.press(&["-l", "print tok"]);
    terminal.press(&["Tab"]);
    shows(&terminal, &["print token"]);
    terminal.press(&["Enter"]);
    shows(&terminal, &["$1 = 3"]);
    for [width, height] in [["9", "3"], ["140", "45"]] {
        terminal.tmux(&["resize-window", "-x", width, "-y", height]);
    }
    terminal.press(&["Escape"]);
    shows(&terminal, &["d down"]);
    terminal.press(&["c"]);
    shows(&terminal, &["ring total 66", "4 ended"]);
    terminal.press(&["q"]);
    assert_restored(&terminal, "status 0");
}

#[test]
fn a_result_is_shown_and_so_is_a_rebuilt_program_s_source() {
    let folder = tempfile::tempdir().unwrap();
    let build = |result: u32| {
        let program = format!("int get(void) {{\nreturn {result}; }}\nint main(void) {{ return get(); }}\n");
        std::fs::write(folder.path().join("app.c"), program).unwrap();
        run(command("gcc").args(["-g", "-o", "app", "app.c"]).current_dir(&folder));
    };
    build(41);
    let terminal = open(&format!("-ex 'break get' {}/app", folder.path().display()));
    for result in [41, 57] {
        terminal.press(&["r"]);
        shows(&terminal, &["1 at a breakpoint", &format!("return {result};")]);
        terminal.press(&["f"]);
        shows(&terminal, &[&format!("= {result}")]);
        terminal.press(&["c"]);
        shows(&terminal, &["1 rank ", "1 ended"]);
        build(57);
    }
}

#[test]
fn it_answers_during_a_flood_and_restores_the_terminal_at_a_signal() {
    let terminal = open(&format!("{} -n 2 yes flood", Mpi::OpenMpi4.launcher()));
    terminal.press(&["r"]);
    shows(&terminal, &["2 running", "] flood"]);
    terminal.press(&["i"]);
    shows(&terminal, &["2 stopped"]);
    terminal.press(&[":", "continue", "Enter"]);
    shows(&terminal, &["2 running", "locals, at the last stop"]);
    terminal.press(&["C-c"]);
    shows(&terminal, &["2 stopped"]);
    let shell = terminal.tmux(&["display", "-p", "#{pane_pid}"]);
    signal(run(command("pgrep").args(["-P", shell.trim()])).trim().parse().unwrap(), "TERM");
    assert_restored(&terminal, "status 143");
}

#[test]
fn a_crash_and_a_deadlock_are_explained_from_their_first_lines() {
    let terminal = open(&format!("{} crash", Build::of("card.c").path()));
    terminal.press(&["r"]);
    shows(&terminal, &["SIGSEGV", "cause:"]);
    let terminal = open(&format!(
        "{} -n 2 /usr/bin/python3 {} hang",
        Mpi::OpenMpi4.launcher(),
        source("waiting.py").display()
    ));
    terminal.press(&["r"]);
    shows(&terminal, &["ready 1"]);
    until("it is a deadlock", || {
        terminal.press(&["w"]);
        terminal.screen().contains("deadlock").then_some(())
    });
}

#[test]
fn a_line_that_cannot_run_leaves_its_error_on_the_terminal() {
    let terminal = Terminal::new([80, 24]);
    terminal.enter(&format!("stty -g; {PARDB} --tui ./none; echo status $?; stty -g"));
    assert_restored(&terminal, "status 125");
    shows(&terminal, &["./none does not exist"]);
}
