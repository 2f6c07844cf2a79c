//! Conditions that are patched into the rank give just what the trap gives.

use std::process::Stdio;

use crate::harness::*;

const SOURCE: &str = "conditions.cpp";
const ENDLESS: u64 = 1_000_000_000;
const HOST: &str = "set breakpoint condition-evaluation host";
const CARRIED: &str = "break *(char *) &carried if $rdi * scale / 3 >= 0 && $rdi % 3 == 0";

fn field(debugger: &mut Debugger, name: &str) -> Vec<String> {
    let rows = debugger.run("info breakpoints");
    rows.groups().iter().map(|row| row[name].to_string().trim_matches('"').to_owned()).collect()
}

fn pick<'a>(random: &mut Random, words: &[&'a str]) -> &'a str {
    words[random.below(words.len())]
}

fn arithmetic(random: &mut Random, depth: u32, leaves: &[&str]) -> String {
    if depth == 0 || random.below(4) == 0 {
        return pick(random, leaves).into();
    }
    let [one, other] = [(); 2].map(|()| arithmetic(random, depth - 1, leaves));
    match random.below(10) {
        0 => format!("({}) ({one})", pick(random, &["char", "unsigned", "long", "float", "double", "bool"])),
        1 => format!("{}({one})", pick(random, &["-", "!", "abs", "isnan", "fabs"])),
        2..5 => format!(
            "((long) ({one}) {} ((int) ({other}) & 15 | 1))",
            pick(random, &["%", "/", "<<", ">>", "^"])
        ),
        _ => format!("({one} {} {other})", pick(random, &["+", "-", "*", "<", "==", ">=", "&&", "||"])),
    }
}

/// For each condition: how often it has held at the marker in one run, and the method.
fn counts(build: &Build, arguments: &str, setting: &str, conditions: &[String]) -> Vec<(String, String)> {
    let mut debugger = Debugger::start(&format!("{} {arguments}", build.path()));
    debugger.run(&format!("{setting}\nbreak {}\nbreak {}", build.at("visit"), build.at("finished")));
    let count = |condition: &String| {
        debugger.run(&format!("condition 1 {condition}\nignore 1 {ENDLESS}"));
        let stop = debugger.run("run");
        assert_eq!(stop.line(), build.line("finished"), "{condition}");
        let row = ["hits", "method"].map(|name| field(&mut debugger, name).remove(0));
        debugger.run("kill");
        row.into()
    };
    conditions.iter().map(count).collect()
}

/// Gives how many have held sometimes, but not always.
fn assert_same_counts(build: &Build, arguments: &str, conditions: &[String]) -> usize {
    let [patched, trapped] = ["echo", HOST].map(|setting| counts(build, arguments, setting, conditions));
    for (condition, (own, theirs)) in conditions.iter().zip(patched.iter().zip(&trapped)) {
        assert_eq!((&own.0, &own.1[..]), (&theirs.0, "patch"), "{condition} in {build:?}");
        assert!(theirs.1.starts_with("trap"));
    }
    patched.iter().filter(|own| !["0", "100", "120"].contains(&&own.0[..])).count()
}

#[test]
fn seeded_conditions_on_every_kind_of_value_hold_as_often_as_with_the_trap() {
    let leaves = "i l x s c uc low wide u ul f d is_odd row[i&3] next->u (*next).f other.d other.low *(next->row+1) colour \
        BLUE grid[i%3][2] samples[i%7] fixed[2] own $_rank 3 -1 2u 0.1 0.1f";
    let leaves: Vec<_> = leaves.split(' ').collect();
    each_in_parallel(Build::all_of(SOURCE).into_iter().zip(1..), |(build, seed)| {
        let random = &mut Random(seed);
        let compared = |_| {
            let [one, other] = [2, 1].map(|depth| arithmetic(random, depth, &leaves));
            format!("{one} {} {other}", pick(random, &["<", "<=", ">", "!=", "=="]))
        };
        let mut conditions: Vec<_> = (0..30).map(compared).collect();
        conditions.extend(
            leaves[..25].iter().skip(seed as usize % 2).step_by(2).map(|leaf| format!("{leaf} > i % 3")),
        );
        assert!(assert_same_counts(&build, "values", &conditions) > 20);
    });
}

#[test]
fn containers_smart_pointers_and_functions_hold_as_often_as_with_the_trap() {
    let conditions = [
        "i % 9 < samples.size() && !samples.empty()",
        "samples.at(i % 7) > samples.back() - samples.front()",
        "samples.data()[2] > 0 || fixed.size() == i",
        "(*sole).s > 0 && sole->c < row_of[i % 4] + 3",
        "shared != nullptr && shared->d > 0",
        "!shared || shared.get()->is_odd",
        "i % LIMIT == next->LIMIT - 1",
        "wide - 3 < 0 and not is_odd",
        "&row[i % 4] - row > sizeof *next / sizeof row[0] % 3",
        "fmax(d, x) > pow(f, 2) or fmin(x, 1) == fabsf(d)",
        "visits % 3 == std::min(i, 1)",
        "isinf(x) || sqrt(d) > 1",
        "(is_odd ? s : i) > sizeof(Cell) / sizeof i",
    ];
    let conditions = conditions.map(String::from);
    each_in_parallel(Build::all_of(SOURCE).into_iter().step_by(2), |build| {
        assert_eq!(assert_same_counts(&build, "values", &conditions), conditions.len());
    });
}

#[test]
fn the_part_of_a_condition_that_needs_a_trap_is_named() {
    let mut debugger = Debugger::start(&format!("{} busy", Build::of(SOURCE).path()));
    debugger.run("break work if strlen(\"ab\") > 2 && i > 0\nbreak risky if i == 40000");
    let notes = debugger.all("run");
    let told = notes.iter().find(|own| own.kind() == "diagnosis").unwrap();
    told.finding("slow-condition").assert_says("message", &["breakpoint 1", "`strlen`"]);
    assert_eq!(field(&mut debugger, "method"), ["trap, since only pardb can evaluate `strlen`", "patch"]);
    debugger.check("$rank + 1 !> $_rank");
}

#[test]
fn a_breakpoint_can_be_for_one_thread_and_continue_takes_a_count() {
    let mut debugger = Debugger::start(&format!("{} busy", Build::of(SOURCE).path()));
    assert_eq!(debugger.run("break work thread 3 if i >= 5\nrun").only("thread"), "3");
    debugger.check("$_thread => 3\ni => 5\ncontinue 4\n$_thread => 3\ni => 9");
    assert_eq!(
        debugger.run("delete\nwatch ticks._M_i if $_thread != 0\ncontinue").only("reason"),
        "watchpoint"
    );
    debugger.run("delete\nbreak risky if i == 7 || strlen(\"a\") > 1");
    assert_eq!(field(&mut debugger, "method"), ["trap, since only pardb can evaluate `strlen`"]);
}

#[test]
fn fortran_s_arrays_and_arguments_are_followed() {
    let conditions = [
        "u(mod(i, 4), 3) > 0.2 .and. .not. is_even",
        "TABLE(mod(i, 5) - 2, 2) /= 1",
        "shaped(2) + shaped(3) < 0",
        "explicit(4, 3) == -2 .or. extra == limit",
        "swarm(2)%mass == 0.1",
        "swarm(2)%tags(2) .ge. 4",
        "mod(i, 20) > size(u) - size(shaped, 1) .and. allocated(u)",
        "lbound(table, 1) + ubound(u, 2) == mod(i, 3) .neqv. is_even",
        "sqrt(swarm(2)%mass) + u(1, 2)**2 > 0.5",
        "max(shaped(1), shaped(2), -1) < min(extra, 1)",
        "self%mass > 0.15 .or. self%tags(2) == 1",
        "present(rare) .or. modulo(shaped(1), -3) == -1",
        "btest(i, 2) .and. iand(i, 3) == 1",
        "int(real(i) / 3) * 3 == dble(i)",
        "abs(u(1, 2)) > 0.5 .and. mod(total, 2) == 0",
    ];
    assert_eq!(
        assert_same_counts(&Build::of("conditions.f90"), "", &conditions.map(Into::into)),
        conditions.len()
    );
}

#[test]
fn a_bad_pointer_or_divisor_is_the_same_stop_as_with_the_trap() {
    let build = Build::of(SOURCE).with("-O2");
    for setting in ["echo", HOST] {
        let mut debugger = Debugger::start(&format!("{} pointers", build.path()));
        debugger.run(&format!(
            "{setting}\nbreak work if *p == 1 || 1000 / (i - 900) == 5000 || samples[i / 998 * 7] > 1"
        ));
        for (command, round, why) in [
            ("run", "300", "0x0"),
            ("continue", "600", "0x7000000000"),
            ("continue", "900", "zero"),
            ("continue", "998", "7"),
        ] {
            let notes = debugger.all(command);
            assert!(
                notes.iter().any(|own| own.kind() == "note" && own.get("message").contains(why)),
                "{notes:?}"
            );
            assert_eq!(debugger.print("i"), round);
        }
        assert_eq!(field(&mut debugger, "hits"), ["4"]);
        debugger.assert_runs_on_unharmed();
    }
}

#[test]
fn threads_signals_exceptions_and_forks_lose_no_hit_and_no_register() {
    each_in_parallel(Build::all_of(SOURCE), |build| {
        let mut debugger = Debugger::start(&format!("{} busy", build.path()));
        debugger.run("start");
        debugger.run(&format!(
            "{CARRIED}\nignore 2 {ENDLESS}\nbreak {} if i % 100000 == 99999",
            build.at("risky")
        ));
        debugger.run("break finished");
        for _ in 0..9 {
            debugger.run("continue");
            assert_eq!(debugger.print("i % 100000"), "99999");
        }
        assert_eq!(debugger.run("continue").only("frame/function"), "finished");
        assert_eq!(field(&mut debugger, "hits"), ["300000", "9", "1"]);
        assert_eq!(field(&mut debugger, "method")[..2], ["patch", "patch"]);
        debugger.assert_runs_on_unharmed();
    });
}

#[test]
fn an_ignore_count_runs_out_at_the_right_hit_among_threads() {
    let mut debugger = Debugger::start(&format!("{} busy", Build::of(SOURCE).with("-O2").path()));
    debugger.run("break work\nignore 1 700000\nrun");
    assert_eq!([field(&mut debugger, "hits"), field(&mut debugger, "ignore")], [["700001"], ["null"]]);
    debugger.run(&format!("ignore 1 {ENDLESS}\nwatch colour"));
    assert_eq!(field(&mut debugger, "method")[0], "trap, since there is a watchpoint");
    debugger.run("delete 2\nbreak finished\ncontinue");
    assert_eq!(field(&mut debugger, "hits"), ["900000", "1"]);
    debugger.assert_runs_on_unharmed();
}

#[test]
fn hits_can_be_read_after_the_ranks_have_ended() {
    let build = Build::of(SOURCE).with("-O2");
    let mut debugger =
        Debugger::start(&format!("{} -n 2 {} pointers", Mpi::OpenMpi4.launcher(), build.path()));
    debugger.run("break work if i > 100 * $_rank");
    for _ in 0..2 {
        debugger.run(&format!("ignore 1 {ENDLESS}\nrun"));
        assert_eq!(
            debugger.run("info breakpoints").table("hits frame/function"),
            ["0 999 work", "1 899 work"]
        );
    }
}

#[test]
fn a_thread_inside_a_patch_has_its_own_stack_and_is_let_go_whole() {
    let job = RunningJob::of_line(1, |stop| format!("{} wait {stop}", Build::of(SOURCE).with("-O2").path()));
    let patches = || {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", job.pid())).unwrap();
        maps.lines()
            .filter(|line| line.contains("memfd") || line.contains("r-xp") && line.ends_with(" 0 "))
            .count()
    };
    for _ in 0..3 {
        let mut debugger = Debugger::start(&format!("attach {}", job.pid()));
        debugger.run(CARRIED);
        debugger.run(&format!("ignore 1 {ENDLESS}\nbreak work if i < 0\ncontinue &"));
        until("both are patched, and the count is shared", || (patches() >= 3).then_some(()));
        for _ in 0..20 {
            let stacks = debugger.run("thread apply all bt");
            // The C library has no unwind rules for the start of a thread, and an exception overwrites the stack as it lands.
            let calls = stacks.functions();
            let is_whole = matches!(calls[..], [.., "main"] | ["__clone3"]);
            assert!(is_whole || calls.iter().any(|call| call.starts_with("_Unwind_")), "{stacks:?}");
            assert!(stacks.groups().iter().all(|own| own["frames"][0]["module"].is_string()), "{stacks:?}");
        }
        assert_eq!(debugger.finish().status, 0);
        assert_eq!(patches(), 0);
    }
    job.assert_unharmed();
}

/// A program that was not written for these tests, and a stretch of it that runs the same each time.
struct Real {
    program: String,
    arguments: &'static str,
    from: &'static str,
    to: &'static str,
}

impl Real {
    fn all() -> [Self; 2] {
        let script = "-S -c id(1);x=sorted(str(n*n/7)[::-1]for(n)in(range(60)));compile(repr(dict(zip(x,x))),chr(97),str(eval)[19:23]);print(len(x))";
        let hpcc = xtask::hpcc().join("hpcc").display().to_string();
        [
            Self {
                program: "/usr/bin/python3.11d".into(),
                arguments: script,
                from: "builtin_id",
                to: "builtin_print",
            },
            Self { program: hpcc, arguments: "", from: "HPL_pdgesv", to: "HPL_pdlange" },
        ]
    }

    fn start(&self, folder: &std::path::Path) -> Debugger {
        let input = std::fs::read_to_string(xtask::hpcc().join("_hpccinf.txt")).unwrap();
        let input = input.replace("1000         Ns", "100 Ns").replace("2            Ps", "1 Ps");
        std::fs::write(folder.join("hpccinf.txt"), input.replace("2            Qs", "1 Qs")).unwrap();
        let mut pardb = command(PARDB);
        pardb
            .arg("--json")
            .arg(&self.program)
            .args(self.arguments.split_whitespace())
            .env("PYTHONHASHSEED", "0");
        let mut debugger = Debugger::spawn(pardb.current_dir(folder).stdin(Stdio::piped()));
        debugger.run(&format!("tbreak {}\nrun", self.from));
        debugger
    }
}

/// Steps about, and makes a condition of the integers at each place. The places are a jump's length apart.
fn seeded_breakpoints(mut debugger: Debugger, random: &mut Random) -> Vec<String> {
    let mut found = std::collections::BTreeMap::<u64, String>::new();
    for _ in 0..300 {
        let stop = debugger.run(pick(random, &["step", "step", "step", "step 3", "step 7"]));
        if !stop.only("frame/module").contains("python") && !stop.only("frame/module").ends_with("hpcc") {
            debugger.run("finish");
            continue;
        }
        let listed =
            debugger.run(pick(random, &["info args", "info locals"])).0["groups"][0]["variables"].take();
        let integer = |own: &serde_json::Value| {
            Some((own["name"].as_str()?.to_owned(), own["groups"][0]["value"].as_str()?.parse::<i16>().ok()?))
        };
        let integers: Vec<_> = listed.as_array().into_iter().flatten().filter_map(integer).collect();
        let pc: u64 = debugger.print("(long) $pc").parse().unwrap();
        if !integers.is_empty() && found.range(pc - 24..pc + 24).next().is_none() {
            let [(one, value), (other, _)] = [(); 2].map(|()| &integers[random.below(integers.len())]);
            let operator = pick(random, &["==", "<=", ">", "!="]);
            found
                .insert(pc, format!("break *{pc} if {one} {operator} {value} || ({one} + {other}) % 5 == 1"));
        }
    }
    found.into_values().collect()
}

#[test]
fn seeded_sites_in_real_programs_stop_and_count_as_with_the_trap() {
    each_in_parallel(Real::all(), |real| {
        let folder = tempfile::tempdir().unwrap();
        let breakpoints = seeded_breakpoints(real.start(folder.path()), &mut Random(11));
        let [(patched, methods), (trapped, _)] = ["echo", HOST].map(|setting| {
            let mut debugger = real.start(folder.path());
            debugger.run(setting);
            // In inlined code, the address may be taken for another call's, which lacks the names.
            let ids = breakpoints.iter().filter_map(|line| debugger.all(line).pop()?.0["id"].as_u64());
            for id in Vec::from_iter(ids) {
                debugger.run(&format!("ignore {id} {}", 5 + id * 7 % 40));
            }
            debugger.run(&format!("break {}", real.to));
            let (mut seen, mut has_stopped) = (Vec::new(), std::collections::BTreeSet::new());
            while let stop = debugger.run("continue")
                && stop.only("frame/function") != real.to
            {
                seen.push((stop.stops(), field(&mut debugger, "hits")));
                let id = stop.only("breakpoints/0");
                // A few sites have most of the hits, and one whose variable has gone stops at each.
                let is_first = has_stopped.insert(id.clone());
                debugger.run(&if is_first { format!("ignore {id} 1000") } else { format!("disable {id}") });
            }
            seen.push((Vec::new(), field(&mut debugger, "hits")));
            (seen, field(&mut debugger, "method"))
        });
        assert_eq!(patched, trapped);
        let count = methods.iter().filter(|own| *own == "patch").count();
        println!("{}: {} stops, {count} of {} patched", real.program, patched.len(), methods.len() - 1);
        assert!(patched.len() > 5 && count > 15, "{methods:?}");
    });
}

#[test]
fn most_statements_of_real_programs_can_have_the_patch() {
    for real in Real::all() {
        let rows = run(command("readelf").args(["-W", "--debug-dump=decodedline", &real.program]));
        let address = |row: &str| {
            let words: Vec<_> = row.split_whitespace().collect();
            (words.last() == Some(&"x"))
                .then(|| u64::from_str_radix(words[2].strip_prefix("0x")?, 16).ok())?
        };
        let statements = Vec::from_iter(rows.lines().filter_map(address).filter(|&own| own > 0x1000));
        let symbols = run(command("nm").arg(&real.program));
        let main = symbols
            .to_lowercase()
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_suffix(" t main")?, 16).ok())
            .unwrap();
        let (folder, mut random) = (tempfile::tempdir().unwrap(), Random(4));
        let mut debugger = real.start(folder.path());
        let bias = debugger.print("(long) &main").parse::<u64>().unwrap() - main;
        let try_one = |_| {
            let site = statements[random.below(statements.len())] + bias;
            let listing = debugger.run(&format!("x/2i {site}")).only("text");
            let is_short = (1..5)
                .any(|length| listing.lines().nth(1).unwrap().contains(&format!("{:#x} ", site + length)));
            debugger.run(&format!("delete\nbreak *{site} if $rdi == 7"));
            (is_short, field(&mut debugger, "method") == ["patch"])
        };
        let all: Vec<_> = (0..300).map(try_one).collect();
        let short: Vec<_> = all.iter().copied().filter(|own| own.0).collect();
        for (what, sites) in [("all", all), ("short", short)] {
            let count = sites.iter().filter(|own| own.1).count();
            println!("{}: {count} of {} sites, {what}", real.program, sites.len());
            assert!(sites.len() > 50 && count * 10 >= sites.len() * 8);
        }
    }
}
