//! The data of C and C++.

use crate::harness::*;

pub fn containers() -> [Build; 3] {
    let with =
        |compiler, flags| Build { compiler, ..Build::of("containers.cpp") }.with("-std=c++20").with(flags);
    [with("gcc", "-O0"), with("clang", "-stdlib=libc++"), with("gcc", "-gdwarf-4")]
}

#[test]
fn cs_rarer_types_print_and_compute() {
    for compiler in ["gcc", "clang"] {
        Debugger::at(&Build { compiler, ..Build::of("kinds.c") }, "rows").check(
            r#"line => {4, 5, 6}
            sizeof line => 12
            up
            wave => 3 + 4i
            wave * wave / 2 => -3.5 + 12i
            cimag(wave) + abs(wave) => 9
            lanes => {1, 2, 3, 4}
            lanes[2] => 3
            huge + 1 => 1267650600228229401496703205377
            fine => 0.333333333333333333333333333333333317
            half => 0.5
            half = 0.1 => 0.099976
            wide => L"été"
            wild = "ab" => "ab\000\000\000\000"
            wild = "a\033[2J\n" => "a\033[2J\n"
            *ring.next->next => {value = 1, next = 0x*}
            *(struct node *)8 !> cannot access memory
            /x mixed => {count = 0x1, weight = 0x4004000000000000}"#,
        );
    }
    Debugger::at(&Build::of("kinds.c"), "rows").check("table[1][2] => 6\n*table@2 => {{1, 2, 3}, {4, 5, 6}}");
}

#[test]
fn thread_local_variables_are_read_in_libraries_and_plugins() {
    let (build, library) = (Build::of("kinds.c"), Build::of("per_thread.c").with("-shared -fPIC").path());
    for (preload, untouched) in [("", "<not allocated>"), (&*library, "5")] {
        let mut pardb = command(PARDB);
        pardb.env("PARDB_DEBUG_DIRS", "/nowhere").args([
            "--json",
            "env",
            &format!("LD_PRELOAD={preload}"),
            &build.path(),
            &library,
        ]);
        let (first, second) = (build.at("untouched"), build.at("touched"));
        Debugger::spawn(pardb.stdin(std::process::Stdio::piped())).check(&format!(
            "break {first}\nbreak {second}\nrun\nerrno => 7\nper_thread => {untouched}\ncontinue\nper_thread => 6\nthread 1\nerrno == 7 => 0\nper_thread => {untouched}"
        ));
    }
}

#[test]
fn the_standard_library_prints_by_content() {
    each_in_parallel(containers(), |build| {
        Debugger::at(&build, "ready").check(
            r#"field => std::vector of length 3, capacity 3 = {1.5, 2.5, 3.5}
            none => std::vector of length 0, capacity 0
            table => * = {std::vector of length 2, capacity 2 = {1, 2}, std::vector of length 2, capacity 2 = {3, 4}}
            flags => std::vector<bool> of length 3 = {true, false, true}
            words => * = {"one", "a string too long to lie inside"}
            triple => {7, 8, 9}
            word => "a\tb"
            nothing => ""
            wide => L"été"
            view => "string"
            queue => std::deque with 3000 elements = {2998, 2996, *...}
            chain => std::list with 2 elements = {1, 2}
            letters => std::forward_list with 2 elements = {120 'x', 121 'y'}
            ages => std::map with 3 elements = {["al"] = 3, ["bo"] = 4, ["cy"] = 5}
            aligned => std::map with 1 element = {[97 'a'] = {tag = 98 'b'}}
            twins => std::multimap with 2 elements = {[1] = 0.5, [1] = 1.5}
            primes => std::set with 3 elements = {2, 3, 5}
            names => std::unordered_map with 1 element = {[4] = "four"}
            lone => std::unordered_set with 1 element = {6}
            waiting => std::queue wrapping: std::deque with 2 elements = {1, 2}
            lanes => std::valarray of length 2 = {1, 2}
            tail => std::span of length 2 = {2.5, 3.5}
            fixed => std::span of length 3 = {7, 8, 9}
            pair => {first = 1, second = "p"}
            tuple => std::tuple containing = {[0] = 1, [1] = 2.5, [2] = "t"}
            some => std::optional<int> = {[contained value] = 4}
            empty => std::optional<int> [no contained value]
            either => std::variant [index 1] = {"v"}
            waves => * = {3 + 4i}
            counter => std::atomic<int> = {5}
            owned => std::unique_ptr<int> = {get() = 0x*, *get() = 7}
            unset => std::unique_ptr<int> = {get() = 0x0}
            weak => std::weak_ptr<Link> (use count 2, weak count 1) = {get() = 0x*, *get() = {value = 1, next = *
            /r field => {* = 0x*
            /x triple => {0x7, 0x8, 0x9}
            field[1] + table[1][0] + queue[1500] + queue.back() + tail[0] + *cursor => 3010.5
            field[3] !> outside the container, whose size is 3
            ages["bo"] + ages.at("cy") + ages.count("dy") => 9
            ages["dy"] !> no such key
            names[4][1] => 111 'o'
            field.size() + word.size() + primes.size() + lone.empty() => 9
            *owned + *some + ring->next->value + ring.use_count() => 14
            *empty !> holds no value
            word == "a\tb" && words[0] > words[1] && counter > 4 && some && !unset => 1
            wave.imag() * wave => -2 + 4i
            *field.data()@2 => {1.5, 2.5}
            field[0] = 4 => 4
            field = none !> cannot be changed as a whole
            disc = disc !> cannot be changed as a whole
            flags[1] = true => true
            flags => * = {true, true, true}
            mask => std::bitset of length 3 = {false, true, true}
            *link + entry->second + named->first + *prime => 10"#,
        );
    });
}

#[test]
fn classes_show_what_they_really_are() {
    each_in_parallel(containers(), |build| {
        let mut debugger = Debugger::at(&build, "ready");
        debugger.check(&format!(
            r#"*shape => (physics::Disc<float, 3*>) {{<physics::Named> = {{*name = "disc"}}, *radius = 2, static sides = 3}}
            shape => (physics::Disc<float, 3*> *) 0x*
            same => (physics::Shape &) @0x*: (physics::Disc<*
            /r *shape => {{_vptr*, id = 1}}
            shape->radius + disc.id + ((Disc<float, 3> *)shape)->radius => 5
            (Shape *)&disc == shape => 1
            Shape::made + disc.made + physics::Shape::limit + Disc<float,3>::sides => 15
            gravity => 9.5
            part => &physics::Shape::id
            closure => {{some = @0x*= 4}}, word = "a\tb"}}
            closure.word => "a\tb"
            static_cast<int>(gravity) < 10 => 1
            break {}
            continue
            radius + offset + more => 7
            name => "disc""#,
            build.at("captured")
        ));
        debugger.run("info locals").assert_says("groups/0/variables", &["offset"]);
    });
}

#[test]
fn damaged_containers_give_a_bounded_answer() {
    let build = &containers()[0];
    Debugger::at(build, "ready").check(
        "set print elements unlimited
        set var field._M_impl._M_end_of_storage = field._M_impl._M_finish = field._M_impl._M_start + (1L << 57)
        field !> not initialised yet, or damaged
        set var field._M_impl._M_end_of_storage = field._M_impl._M_finish = field._M_impl._M_start + (1L << 40)
        field => std::vector of length 1099511627776, *<error: cannot access memory at address 0x*>...}
        set var chain._M_impl._M_node._M_size = 1L << 40
        chain => std::list with 1099511627776 elements = {1, 2, *<error: the list runs in a circle>...}
        set var primes._M_t._M_impl._M_header._M_parent->_M_left = primes._M_t._M_impl._M_header._M_parent
        primes => * = {<error: *damaged>...}
        set var *(long *)&letters = 16
        letters !> cannot access memory
        set var ((long *)&word)[1] = 1L << 60
        word !> damaged",
    );
    // Before their constructors have run, they hold whatever the stack did.
    each_in_parallel(containers(), |build| {
        let outcome = batch(&["start", "info locals", "bt full"], &build.path());
        assert!(
            outcome.one("locals").groups()[0]["variables"].as_array().unwrap().len() > 30
                && outcome.status == 0
        );
    });
}

#[test]
fn long_names_are_short_in_the_text_unless_asked_for() {
    let build = &containers()[0];
    let commands = [
        &format!("break {}", build.at("look")),
        "run",
        "whatis ages",
        "set print whole-templates on",
        "whatis ages",
        "set print pretty",
        "up",
        "print pair",
    ];
    let text = run(command(PARDB)
        .arg("--batch")
        .args(commands.iter().flat_map(|one| ["-ex", one]))
        .arg(build.path()));
    for part in [
        "const std::map<std::string, int> &\nconst std::map<std::__cxx11::basic_string<char, ",
        "{\n  first = 1,\n  second = \"p\"\n}",
    ] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn an_exception_is_caught_in_the_users_frame_with_its_message() {
    each_in_parallel(containers(), |build| {
        let outcome = batch(&["catch throw", "catch catch", "run", "continue"], &build.path());
        let stops = outcome.of_kind("stop");
        assert_eq!(
            [0, 1].map(|index| stops[index].only("cause")),
            ["throws", "catches"].map(|verb| format!("{verb} std::out_of_range: no such cell"))
        );
        assert_eq!(stops[0].line(), build.line("throw"));
    });
}

#[test]
fn openmp_regions_have_their_functions_name_and_each_threads_own_values() {
    each_in_parallel(Build::all_of("regions.c"), |build| {
        let build = build.with("-fopenmp");
        let (mut debugger, mut seen) = (Debugger::at(&build, "inside"), Vec::new());
        for _ in 0..3 {
            let frame = debugger.run("frame");
            assert_eq!([frame.only("frame/function"), frame.only("frame/region")], ["relax", "true"]);
            let [own, start, steps, cells] = ["own", "start", "steps", "cells"].map(|name| {
                debugger.all(&format!("print {name}")).pop().unwrap().0["groups"][0]["value"]
                    .as_str()
                    .unwrap_or("<")
                    .to_owned()
            });
            let is_right =
                |value: &str, right: &str| value == right || build.is_optimised() && value.contains('<');
            assert!(
                is_right(&steps, "7")
                    && is_right(&cells, "{1, 2, 3}")
                    && (own.contains('<') || is_right(&start, &format!("10{own}"))),
                "{build:?}"
            );
            seen.push(own);
            debugger.run("continue");
        }
        seen.sort();
        assert!(
            seen == ["0", "1", "2"] || build.is_optimised() && seen.iter().all(|own| own.contains('<')),
            "{seen:?}"
        );
    });
}
