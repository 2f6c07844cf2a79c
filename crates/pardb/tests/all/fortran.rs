//! Fortran's data, in its own syntax.

use crate::harness::*;

pub fn arrays() -> Build {
    Build::of("arrays.f90").with("-cpp -w")
}

/// What both compilers describe.
const COMMON: &str = r#"Grid => ((19, 29, 39, 49) (20, 30, 40, 50) (21, 31, 41, 51))
    GRID(3, -1) => 29
    grid(2:5:3, :) => ((19, 49) (20, 50) (21, 51))
    grid(:, 1) => (21, 31, 41, 51)
    grid(1, 0) !> outside the bounds 2:5
    grid(2) !> has 2 dimensions
    lbound(grid) => (2, -1)
    ubound(grid, 2) + size(grid) => 13
    backwards => (9, 7, 5, 3, 1)
    backwards(2::2) => (7, 3)
    heights => (2, 4, 6)
    single + 1 => 5
    nowhere => <not associated>
    unused => <not allocated>
    unused(1) !> not allocated
    allocated(grid) .and. .not. allocated(unused) .and. associated(single, line(4)) => .TRUE.
    plane => ((1, 2) (3, 4) (5, 6))
    minval(grid) + maxval(backwards) + sum(plane) => 49
    any(grid > 50) .and. .not. any(isnan(grid)) .and. all(flags(::2)) => .TRUE.
    tenth == 0.1 => .TRUE.
    wave * 2 => (6,-8)
    flags => (.TRUE., .FALSE., .TRUE.)
    word => 'it\'s    '
    word(1:2) // title(5:) => 'it flow'
    words(2) == 'cd' => .TRUE.
    len(title) + len_trim(word) => 13
    weights => (0.25, 0.75)
    mesh::level + Solver::Level => 11
    backwards(1:2) = 0 => (0, 0)
    line => (1, 2, 3, 4, 5, 6, 0, 8, 0)
    word = 'x' => 'x       '"#;

#[test]
fn gfortrans_data_is_read_with_its_true_bounds() {
    for version in ["-gdwarf-5", "-gdwarf-4"] {
        let mut debugger = Debugger::at(&arrays().with(version), "ready");
        debugger.check(COMMON);
        debugger.check(
            r#"points%y => (2, 4, 6)
            points(2) => ( x = 3, y = 4 )
            tile => ( id = 7, origin = ( x = 0.5, y = 1.5 ), cells = ((20, 30) (21, 31)), owners = <not associated>, label = 'north', next = <not associated> )
            Tile%Cells(2, 2) + tile%origin%x => 31.5
            figure => ( shape = ( sides = 1 ), radius = 2.5 )
            figure%radius + figure%sides + figures(2)%radius => 7
            anything => 42
            tile = tile !> cannot be changed as a whole
            points(1) = points(1) => ( x = 1, y = 2 )
            level + passes + corners => 27
            low + high => 31
            $_rank % 2 == 0 => .TRUE.
            scaled(grid(2, 0), 2) + scaled(1, 3) => 43"#,
        );
        assert_eq!(debugger.run("whatis tile").only("text"), "Type patch");
        assert_eq!(debugger.run("whatis grid").only("text"), "real(kind=8) (2:5,-1:1)");
    }
}

#[test]
fn flangs_data_is_read_as_far_as_it_is_described() {
    let mut debugger =
        Debugger::at(&Build { compiler: "flang-new-19", ..arrays() }.with("-L/usr/lib/llvm-19/lib"), "ready");
    debugger.check(COMMON);
    debugger.check("tile !> does not describe the type\nlevel !> modules mesh and solver each have");
}

#[test]
fn procedures_see_their_arguments_modules_common_blocks_and_hosts() {
    let build = arrays();
    Debugger::at(&build, "smooth").check(&format!(
        "field => ((19, 39) (20, 40) (21, 41))
        lbound(field) => (0, 1)
        field(1, 3) => 41
        rows => (1, 2)
        work(-1) + size(work) => 10
        name => 'alpha'
        factor => <not present>
        present(factor) => .FALSE.
        level => 3
        break {}
        break ARRAYS::Inner
        continue
        level + first + second => 39
        continue
        amount + line(2) + tenth => 8.1*
        grid(2, 0) + high => 42",
        build.at("legacy")
    ));
}

#[test]
fn breakpoints_take_the_sources_names_and_its_conditions() {
    for build in [arrays(), arrays().with("-Og")] {
        for (place, function) in [
            ("Smooth if size(field) == 6 .and. name == 'alpha'", "smooth"),
            ("MESH::scaled if by .gt. 2", "scaled"),
            ("arrays", "arrays"),
            ("inner", "inner"),
        ] {
            let outcome = batch(&[&format!("break {place}"), "run"], &build.path());
            assert_eq!((outcome.one("stop").only("frame/function"), outcome.status), (function.into(), 0));
        }
    }
    let outcome =
        batch(&["break smooth if maxval(rows) > 2", "break solver::smooth", "run"], &arrays().path());
    assert_eq!(outcome.one("stop").stops(), ["0 exit 0"]);
}

fn nested() -> Build {
    Build::of("nested.f90").under(Mpi::OpenMpi4).with("-fopenmp")
}

#[test]
fn start_stops_before_a_first_statement_that_calls_mpi() {
    let mut debugger = Debugger::start(&nested().launched(1, ""));
    debugger.run("start").assert_says("groups/0/cause", &["mpi_init", "no line"]);
    debugger.run("break MPI_Init\nbreak sweep");
    assert_eq!(debugger.run("continue").only("breakpoints/0"), "2");
    let [first, second] = ["first", "second"].map(|marker| nested().at(marker));
    let mut debugger = Debugger::start(&nested().launched(1, ""));
    debugger.run(&format!("break {first}\nbreak MPI_Init\nbreak {second}"));
    let hits = ["run", "continue", "continue"].map(|command| debugger.run(command).only("breakpoints"));
    assert_eq!(hits, ["[1]", "[2]", "[3]"]);
}

#[test]
fn a_nested_loop_in_a_region_stops_in_its_body_and_every_thread_sees_the_dummy_arrays() {
    let build = nested();
    let mut debugger = Debugger::start(&build.launched(1, ""));
    debugger.run(&format!("break {} if i == 2 .and. j == 4", build.at("only")));
    debugger.run(&format!("break {} if i == 1 .and. j == 1", build.at("last")));
    assert_ne!(debugger.run("run").only("thread"), "1");
    debugger
        .check("weights => (10, 20, 30)\nweights(i - 1) + a(1, j) => 31\ncontinue\nscaled + a(i, j) => 33");
}
