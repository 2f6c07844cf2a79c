//! The ways in which MPI, the languages' libraries and the sanitizers end a program.

use engine::{Judgement, Scene};
use protocol::{Ending, Reason, Signal, base_name};
use recorder::abi::Abi;
use recorder::record::{STARTED, phase};

use crate::{exceptions, has_stem, mpi_errors, record};

const SUMMARY: &str = "__sanitizer_report_error_summary";
const UNDEFINED: &str = "__ubsan_on_report";

const IN_MPI: [&str; 12] = [
    "PMPI_Abort",
    "ompi_mpi_errors_are_fatal_comm_handler",
    "ompi_mpi_errors_are_fatal_win_handler",
    "ompi_mpi_errors_are_fatal_file_handler",
    "ompi_mpi_errors_are_fatal_instance_handler",
    "ompi_mpi_errors_abort_comm_handler",
    "ompi_mpi_errors_abort_win_handler",
    "ompi_mpi_errors_abort_file_handler",
    "MPIR_Err_return_comm",
    "MPIR_Err_return_win",
    "MPIR_Err_return_group",
    "MPIR_Err_return_session",
];

const IN_FORTRAN: [&str; 5] = [
    "_gfortran_runtime_error",
    "_gfortran_runtime_error_at",
    "_gfortran_os_error_at",
    "_gfortran_error_stop_string",
    "_gfortran_error_stop_numeric",
];

/// The cause of a death by SIGKILL.
pub const KILLED_FROM_OUTSIDE: &str = "killed from outside, as by a scheduler or a user";

/// Whether a guarded function must be intercepted in a rank that is not traced.
pub fn is_failure_function(name: &str) -> bool {
    IN_MPI.contains(&name) || IN_FORTRAN.contains(&name)
}

/// LeakSanitizer checks at exit, for which it traces the process itself.
fn checks_leaks(scene: &Scene) -> bool {
    scene.symbol("__lsan_do_leak_check", |path| is_sanitizer(base_name(path))).is_some()
}

fn is_sanitizer(name: &str) -> bool {
    has_stem(name, "libasan liblsan libtsan libubsan") || name.starts_with("libclang_rt.")
}

pub fn guarded_functions(path: Option<&str>, scene: &Scene) -> &'static [&'static str] {
    match path.map(base_name) {
        Some(name) if has_stem(name, "libc") && checks_leaks(scene) => &["exit"],
        // Clang links its sanitizers into the program.
        None => &[IN_MPI[0], IN_MPI[1], IN_MPI[8], SUMMARY, UNDEFINED, "PMPI_Init", "PMPI_Init_thread"],
        Some(_) if path.is_some_and(crate::is_recorder) => &[STARTED],
        Some(name) if job::is_mpi_library(name) => &IN_MPI,
        Some(name) if has_stem(name, "libgfortran") => &IN_FORTRAN,
        Some(name) if is_sanitizer(name) => &[SUMMARY, UNDEFINED],
        Some(_) => &[],
    }
}

fn int_at(scene: &Scene, address: u64) -> Option<i32> {
    let mut bytes = [0; 4];
    scene.read(address, &mut bytes).ok().map(|()| i32::from_le_bytes(bytes))
}

pub fn judge_call(function: &str, scene: &Scene) -> Option<Judgement> {
    let argument = |index| scene.argument(index);
    let error = |class, abi| (Reason::MpiError(class), mpi_errors::describe(class, abi));
    Some(match function {
        STARTED => Judgement::Tell(crate::launcher::check_world(argument(0)? as u32, scene)),
        // The recorder does not see a static MPI, so the size of its world is not known.
        "PMPI_Init" | "PMPI_Init_thread" => Judgement::Tell(vec![crate::launcher::suspicion(
            &crate::installation::Installation::loaded(scene).pop()?,
            scene,
        )?]),
        "PMPI_Abort" => Judgement::Fail(Reason::Abort(argument(1)? as i32), String::new()),
        _ if function.starts_with("ompi_") => {
            let (reason, cause) = error(int_at(scene, argument(1)?)?, Abi::OpenMpi);
            Judgement::Fail(reason, cause)
        }
        _ if function.starts_with("MPIR_") => {
            // It is called whatever the error handler is. The fatal one prints first.
            let is_standard = scene.libraries().any(|path| base_name(path).starts_with("libmpi_abi"));
            let (reason, cause) =
                error(argument(2)? as i32 & 0x7f, if is_standard { Abi::Standard } else { Abi::Mpich });
            Judgement::FailOnWrite(reason, cause)
        }
        SUMMARY => {
            let summary = scene.text(argument(0)?)?.trim_start_matches("SUMMARY: ").to_owned();
            match summary.split(':').next()? {
                "UndefinedBehaviorSanitizer" => Judgement::Pass,
                "ThreadSanitizer" => survivable(scene, summary),
                _ => Judgement::Note(summary),
            }
        }
        UNDEFINED if is_fatal_check(scene) => Judgement::Note(UNDEFINED_BEHAVIOUR.into()),
        UNDEFINED => survivable(scene, UNDEFINED_BEHAVIOUR.into()),
        "exit" => {
            let ending = Ending::Exited(argument(0)? as i32 & 0xff);
            scene
                .noted()
                .or_else(|| judge_ending(ending, scene))
                .map_or(Judgement::Release, |cause| Judgement::Fail(Reason::Dying(ending), cause))
        }
        "_gfortran_error_stop_numeric" => Judgement::Note(format!("error stop {}", argument(0)? as i32)),
        "_gfortran_error_stop_string" => {
            let mut text = vec![0; argument(1)?.min(1000) as usize];
            scene.read(argument(0)?, &mut text).ok()?;
            Judgement::Note(format!("error stop {}", String::from_utf8_lossy(&text)).trim_end().to_owned())
        }
        _ => Judgement::Note(format!(
            "Fortran runtime error: {}",
            fortran_message(scene, function.ends_with("_at").into())?
        )),
    })
}

const UNDEFINED_BEHAVIOUR: &str = "UndefinedBehaviorSanitizer has found undefined behaviour";

fn is_fatal_check(scene: &Scene) -> bool {
    let is_fatal = |name: &str| name.starts_with("__ubsan_handle_") && name.ends_with("_abort");
    scene.frames().0.iter().any(|frame| frame.frame.function.as_deref().is_some_and(is_fatal))
}

/// The program goes on after such a report, so it is a stop only where somebody is watching.
fn survivable(scene: &Scene, cause: String) -> Judgement {
    if scene.is_unattended() { Judgement::Pass } else { Judgement::Fail(Reason::Sanitizer, cause) }
}

/// Fills in the format that is argument `first`, as far as its arguments are in registers.
fn fortran_message(scene: &Scene, first: usize) -> Option<String> {
    let format = scene.text(scene.argument(first)?)?;
    let (mut pieces, mut places) = (format.split('%'), first + 1..6);
    let mut message = pieces.next()?.to_owned();
    for piece in pieces {
        let (conversion, rest) = piece.split_at(piece.find(['d', 'u', 's']).map_or(0, |at| at + 1));
        let value =
            places.next().and_then(|index| scene.argument(index)).and_then(|value| match conversion {
                "s" => scene.text(value),
                "d" => Some((value as i32).to_string()),
                "ld" => Some((value as i64).to_string()),
                "lu" => Some(value.to_string()),
                _ => None,
            });
        message.extend([value.as_deref().unwrap_or("?"), rest]);
    }
    Some(message)
}

pub fn judge_ending(ending: Ending, scene: &Scene) -> Option<String> {
    let (phase, has_mpi) = (record::phase(scene), scene.libraries().any(job::is_mpi_library));
    let code = match ending {
        Ending::Killed(Signal::KILL) => {
            return (scene.has_peers() || has_mpi).then(|| KILLED_FROM_OUTSIDE.into());
        }
        Ending::Killed(_) => return (scene.has_peers() || has_mpi).then(String::new),
        Ending::Exited(code) => code,
    };
    let is_active = matches!(phase, Some(phase::ACTIVE | phase::FOREIGN));
    if code == 0 && !is_active {
        return None;
    }
    let (frames, user) = scene.frames();
    // The library is stripped, and its entry may have left no frame. Only `stop` and `call exit` end a program on purpose.
    let in_fortran = || {
        frames.iter().take(user).map(|own| &own.frame).filter(|frame| {
            frame.module.as_deref().is_some_and(|path| has_stem(base_name(path), "libgfortran"))
        })
    };
    let is_meant = |name: &str| name.starts_with("_gfortran_stop") || name.starts_with("_gfortran_exit");
    if in_fortran().next().is_some()
        && !in_fortran().any(|frame| frame.function.as_deref().is_some_and(is_meant))
    {
        return Some("Fortran runtime error, which it has written to standard error".into());
    }
    if frames.iter().take(user).any(|own| own.frame.owner == protocol::Owner::Mpi) {
        let when = if phase == Some(phase::FINALIZED) {
            " for a call after MPI_Finalize"
        } else {
            ", and has written why to standard error"
        };
        return Some(format!("MPI ends the rank{when}"));
    }
    match !frames
        .iter()
        .any(|frame| frame.frame.function.as_deref().is_some_and(|name| name.starts_with("__libc_start")))
    {
        true if is_active => Some("it exits without MPI_Finalize".into()),
        false if is_active => Some("it has returned from main without MPI_Finalize".into()),
        // With no record there is no telling whether MPI is active, but a launcher takes this status for a failure.
        _ => (phase.is_none() && has_mpi && scene.has_peers()).then(String::new),
    }
}

pub fn explain_abort(scene: &Scene) -> Option<String> {
    let frames = scene.frames().0;
    // glibc keeps the last words of a failed assertion or a damaged heap, after their size.
    let last_words = || {
        let message = scene.word(scene.symbol("__abort_msg", |path| has_stem(base_name(path), "libc"))?)?;
        let text = scene.text(Some(message).filter(|&address| address != 0)? + 4)?;
        Some(text.find("Assertion `").map_or(text.clone(), |start| text[start..].replacen('A', "a", 1)))
    };
    let plain = || frames.iter().any(|frame| frame.is_in("abort")).then(|| "it has called abort".into());
    exceptions::describe(scene, &frames).or_else(last_words).or_else(plain)
}
