//! Values across ranks: merging, MPI's handles, `diff`, `stats`, `plot` and `save`.

use crate::harness::*;

pub fn spread(mpi: Mpi, ranks: u32, marker: &str) -> Debugger {
    let build = Build::of("spread.c").under(mpi);
    let mut debugger = Debugger::start(&build.launched(ranks, ""));
    debugger.run(&format!("break {}\nrun", build.at(marker)));
    debugger
}

fn text(ranks: u32, commands: &[&str]) -> String {
    let build = Build::of("spread.c").under(Mpi::OpenMpi4);
    let start = [&*format!("break {}", build.at("advance")), "run"].map(str::to_owned);
    let all = start.iter().map(String::as_str).chain(commands.iter().copied());
    run(command(PARDB)
        .arg("--batch")
        .args(all.flat_map(|one| ["-ex", one]))
        .args(words(&build.launched(ranks, ""))))
}

fn names(diff: &Report) -> Vec<&str> {
    diff.0["variables"].as_array().unwrap().iter().map(|own| own["name"].as_str().unwrap()).collect()
}

#[test]
fn handles_print_by_meaning_on_every_mpi() {
    each_in_parallel(Mpi::ALL, |mpi| {
        spread(mpi, 4, "posted").check(&format!(
            "type => MPI_DOUBLE
            op => MPI_MAXLOC
            idle => MPI_REQUEST_NULL
            half => MPI_Comm {{size = 2, rank = 0}} | MPI_Comm {{size = 2, rank = 1}}
            triple => MPI_Datatype {{size = 24}}
            request => MPI_Request {{call = MPI_Irecv, peer = 1, tag = 9, count = 65536}} | *peer = 0*
            type == MPI_DOUBLE && half != MPI_COMM_WORLD => 1
            break {}
            continue
            status => {{MPI_SOURCE = 1, MPI_TAG = 9, bytes = 524288}} | {{MPI_SOURCE = 0, *
            up
            grid.comm => MPI_COMM_WORLD",
            Build::of("spread.c").at("received")
        ));
    });
}

/// pardb's table of handles against each library's own header.
#[test]
fn every_predefined_handle_has_the_headers_value() {
    let table =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../runtimes/src/handles.rs")).unwrap();
    let names: Vec<_> = table
        .split("(\"")
        .filter_map(|rest| rest.split_once("\", 0x"))
        .map(|own| format!("MPI_{}", own.0))
        .filter(|name| !name.contains('"'))
        .collect();
    assert!(names.len() > 80);
    let kinds = [
        ("COMM_", "Comm"),
        ("REQUEST", "Request"),
        ("GROUP", "Group"),
        ("WIN", "Win"),
        ("INFO", "Info"),
        ("ERR", "Errhandler"),
    ];
    let operations = "OP_NULL MAX MIN SUM PROD LAND BAND LOR BOR LXOR BXOR MINLOC MAXLOC REPLACE NO_OP";
    let kind = |name: &str| {
        kinds.iter().find(|own| name[4..].starts_with(own.0)).map_or(
            if operations.split(' ').any(|own| own == &name[4..]) { "Op" } else { "Datatype" },
            |own| own.1,
        )
    };
    let c: String = names
        .iter()
        .enumerate()
        .map(|(index, name)| format!("MPI_{} v{index} = {name};\n", kind(name)))
        .collect();
    let fortran: String = names
        .iter()
        .enumerate()
        .map(|(index, name)| format!("type(MPI_{}) :: v{index} = {name}\n", kind(name)))
        .collect();
    let programs = [
        ("c", "gcc", format!("#include <mpi.h>\n{c}int main(void) {{ return MPI_Init(0, 0); }}\n")),
        (
            "f90",
            "gfortran",
            format!("module all\nuse mpi_f08\n{fortran}end module\nuse all\ncall MPI_Init()\nend\n"),
        ),
    ];
    each_in_parallel(
        Mpi::FAMILIES.into_iter().flat_map(|mpi| programs.clone().map(|program| (mpi, program))),
        |(mpi, (extension, compiler, source))| {
            let folder = tempfile::tempdir().unwrap();
            std::fs::write(folder.path().join(format!("app.{extension}")), source).unwrap();
            run(mpi.compiler(compiler).args(["-g", &format!("app.{extension}")]).current_dir(&folder));
            let checks: String =
                names.iter().enumerate().map(|(index, name)| format!("v{index} => {name}\n")).collect();
            Debugger::start(&format!("{}/a.out", folder.path().display())).check(&format!(
                "start\n{checks}v1 == {} => {}",
                names[1],
                if extension == "c" { "1" } else { ".TRUE." }
            ));
        },
    );
}

#[test]
fn addresses_do_not_split_equal_values() {
    spread(Mpi::Mpich4, 4, "step").check(
        r#"view => {field = 0x..., width = 8}
        grid.name => 0x* "north"
        rank == 1 ? 0 : view.field => (double *) 0x... | 0
        /x view.field => 0x* | 0x* | 0x* | 0x*"#,
    );
}

#[test]
fn a_number_that_differs_everywhere_is_summarised_with_its_outliers() {
    let shown =
        text(12, &["print rank", "print first", "print rank == 7 ? 0.0 / 0 : rank * rank", "print wide"]);
    for part in [
        "[0-11]  $1 = 0 to 11  (equals the rank)",
        "5 to 115  (equals 10 * rank + 5)",
        "[0-6,8-11]  $3 = 0 to 121  ▁▁▁▂",
        "█\n[7]  ",
        "{1152921504606846977, <-11 to 0>}",
    ] {
        assert!(shown.contains(part), "`{part}` is not in {shown}");
    }
}

#[test]
fn diff_finds_the_odd_fields_and_elements_with_the_most_suspicious_first() {
    let mut debugger = spread(Mpi::OpenMpi4, 4, "advance");
    let all = debugger.run("diff");
    assert_eq!(
        names(&all),
        ["grid->dt", "plane[2][5]", "steps", "grid->cells[270].load", "rank", "first", "wide[1]"]
    );
    assert_eq!(Report(all.0["variables"][0].clone()).table("value"), ["0-1,3 0.25", "2 nan"]);
    assert_eq!(names(&debugger.run("diff grid->field[0]@count")), ["(grid->field[0]@count)[200001]"]);
    assert!(names(&debugger.run("[0,1] diff *grid")).is_empty());
    assert!(debugger.run("diff grid->field").0["uncompared"].to_string().contains("grid->field[0]@n"));
    // What is no string is compared to its end.
    debugger.run("set var label[0] = 0\n[1] set var label[3] = 7");
    assert!(names(&debugger.run("diff label")).contains(&"label[3]"));
    // One value stands out in an array that differs everywhere.
    (0..20).for_each(|cell| drop(debugger.run(&format!("set var grid->field[{}] += rank", 4096 * cell))));
    debugger.run("set var grid->field[200001] = 0\nset var grid->field[250000] += rank == 3 ? 1e12 : rank");
    assert_eq!(names(&debugger.run("diff grid->field[0]@count"))[0], "(grid->field[0]@count)[250000]");
    assert!(
        debugger.error("[1] diff").contains("compares ranks")
            && debugger.error("diff nonsense").contains("nonsense")
    );
}

#[test]
fn diff_descends_into_containers_and_fortran_arrays() {
    let differing = |build: &Build, changes: &[&str]| {
        let mut debugger = Debugger::start(&format!("mpiexec.mpich -n 3 {}", build.path()));
        debugger.run(&format!("break {}\nrun", build.at("ready")));
        changes.iter().for_each(|change| drop(debugger.run(&format!("[1] set var {change} = 77"))));
        let diff = debugger.run("diff");
        for change in changes {
            let found = diff.0["variables"].as_array().unwrap().iter().find(|own| own["name"] == *change);
            assert_eq!(
                Report(found.unwrap_or_else(|| panic!("no {change} in {diff:?}")).clone())
                    .of_rank(1)
                    .get("value"),
                "77"
            );
        }
    };
    differing(
        &crate::kinds::containers()[0],
        &["table[1][0]", "queue[2999]", r#"ages["bo"]"#, "(*owned)", "tuple[0]", "disc.radius"],
    );
    differing(&crate::fortran::arrays(), &["grid(4,0)", "points(3)%x", "tile%cells(2,1)", "figure%radius"]);
}

#[test]
fn stats_cover_each_rank_and_all() {
    let mut debugger = spread(Mpi::OpenMpi4, 4, "advance");
    let field = debugger.run("stats grid->field[0]@count");
    assert_eq!(
        field.table("count min max nan inf first_nan?"),
        ["0-1,3 300000 0.0 299999.0 0 0", "2 300000 0.0 299999.0 1 0 [200001]"]
    );
    let mean = (4.0 * 149_999.5 * 300_000.0 - 200_001.0) / 1_199_999.0;
    assert!(
        field.get("total/count") == "1200000"
            && (field.0["total"]["mean"].as_f64().unwrap() - mean).abs() < 1e-6
    );
    assert_eq!(debugger.run("stats plane").get("total/first_inf"), "[2][5]");
    assert_eq!(
        ["min", "max"].map(|end| debugger.run("stats wide").get(&format!("total/{end}"))),
        ["-3", "1152921504606846977"]
    );
    for (array, cause) in [
        ("grid->field", "p[0]@n"),
        ("grid->cells", "not a number"),
        ("grid->field[0]@(1L << 40)", "cannot access memory"),
    ] {
        assert!(debugger.all(&format!("[0] stats {array}"))[0].get("message").contains(cause));
    }
    let stats = |debugger: &mut Debugger, array: &str| {
        debugger.run(&format!("stats {array}")).table("count min max mean").concat()
    };
    let mut debugger = Debugger::at(&crate::kinds::containers()[1], "ready");
    assert_eq!(
        ["field", "table", "primes", "waves"].map(|array| stats(&mut debugger, array)),
        ["0 3 1.5 3.5 2.5", "0 4 1 4 2.5", "0 3 2 5 3.3333333333333335", "0 1 5.0 5.0 5.0"]
    );
    let mut debugger = Debugger::at(&crate::fortran::arrays(), "ready");
    assert_eq!(
        ["grid(2:4:2, 0:)", "backwards", "points%x"].map(|array| stats(&mut debugger, array)),
        ["0 4 20.0 41.0 30.5", "0 5 1 9 5.0", "0 3 1.0 5.0 3.0"]
    );
}

#[test]
fn stats_of_a_large_array_count_every_block_once_and_in_order() {
    let stats = Debugger::at(&Build::of("large.c"), "ready").run("stats field");
    assert_eq!(stats.table("count min max nan first_nan"), ["0 4200000 0.0 2099.0 2 [1500][7]"]);
    let mean = (1049.5 * 4_200_000.0 - 1500.0 - 2099.0) / 4_199_998.0;
    assert!((stats.0["total"]["mean"].as_f64().unwrap() - mean).abs() < 1e-6);
}

#[test]
fn numpy_loads_what_save_writes() {
    let folder = tempfile::tempdir().unwrap();
    let save = |debugger: &mut Debugger, arrays: &[&str]| {
        (0..).zip(arrays).for_each(|(index, array)| {
            drop(debugger.run(&format!("save {array} '{}/é {index}.npy'", folder.path().display())))
        });
    };
    let load = |name: &str, shown: &str| {
        let script =
            format!("import numpy; a = numpy.load('é {name}.npy'); print(a.dtype, a.shape, {shown})");
        run(command("/usr/bin/python3").args(["-c", &script]).current_dir(&folder)).trim().to_owned()
    };
    save(
        &mut Debugger::at(&crate::fortran::arrays(), "ready"),
        &["grid(2:5:3, :)", "flags", "wave", "backwards"],
    );
    assert_eq!(
        ["0", "1", "2", "3"].map(|name| load(name, "a.tolist()")),
        [
            "float64 (2, 3) [[19.0, 20.0, 21.0], [49.0, 50.0, 51.0]]",
            "bool (3,) [True, False, True]",
            "complex128 () (3-4j)",
            "int32 (5,) [9, 7, 5, 3, 1]"
        ]
    );
    save(&mut Debugger::at(&crate::kinds::containers()[0], "ready"), &["table", "chain"]);
    assert_eq!(
        [load("0", "a.tolist()"), load("1", "a[1]")],
        ["int32 (2, 2) [[1, 2], [3, 4]]", "float128 (2,) 2.0"]
    );
    save(&mut spread(Mpi::Mpich4, 4, "advance"), &["plane"]);
    assert_eq!(
        [load("0.1", "a[2, 5]"), load("0.2", "a[2, 5]")],
        ["float32 (20, 30) 65.0", "float32 (20, 30) inf"]
    );
}

#[test]
fn plots_go_to_the_terminal_and_to_files() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name).display().to_string();
    let to_files =
        [format!("plot plane {}", file("map.png")), format!("plot rank < 2 && 1 {}", file("line.svg"))];
    let shown = text(
        4,
        &["plot first", "[2] plot grid->field[0]@count", "[2] plot plane", &to_files[0], &to_files[1]],
    );
    for part in
        ["35 │", "rank  0", "⣀", "299999", "0 │....", "2 │..........!!..", "19 │████", "! marks a NaN"]
    {
        assert!(shown.contains(part), "`{part}` is not in {shown}");
    }
    let mut image =
        png::Decoder::new(std::io::Cursor::new(std::fs::read(file("map.png")).unwrap())).read_info().unwrap();
    let mut pixels = vec![0; image.output_buffer_size().unwrap()];
    image.next_frame(&mut pixels).unwrap();
    let has = |colour: [u8; 3]| pixels.as_chunks().0.contains(&colour);
    assert!(has([255, 0, 0]) && has([40, 20, 90]) && has([250, 230, 40]));
    let script = format!(
        "import xml.dom.minidom as x; print([t.firstChild.data.strip() for t in x.parse('{}').getElementsByTagName('text')][0])",
        file("line.svg")
    );
    assert_eq!(run(command("/usr/bin/python3").args(["-c", &script])).trim(), "rank < 2 && 1");
}
