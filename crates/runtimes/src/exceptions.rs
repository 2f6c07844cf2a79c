//! C++ exceptions, by the layouts of the Itanium ABI.

use engine::{Scene, SceneFrame};

/// The first word of an `_Unwind_Exception` from GCC's library and from LLVM's.
const CLASSES: [&[u8; 8]; 2] = [b"GNUCC++\0", b"CLNGC++\0"];
/// The thrown object follows that header, and the pointer to its type lies before it.
const HEADER_SIZE: u64 = 32;
const TYPE_BEFORE_HEADER: u64 = 80;

pub fn describe(scene: &Scene, frames: &[SceneFrame]) -> Option<String> {
    let throws = ["__cxa_throw", "__cxa_rethrow", "__cxa_call_terminate", "std::rethrow_exception"];
    let thrower = frames.iter().position(|frame| throws.iter().any(|name| frame.is_in(name)));
    let is_terminating = frames.iter().any(|frame| frame.is_in("std::terminate"));
    if thrower.is_none() && !is_terminating {
        return None;
    }
    // The function that throws keeps the exception in a register, and the header's mark tells which.
    let is_header =
        |&address: &u64| scene.word(address).is_some_and(|word| CLASSES.contains(&&word.to_be_bytes()));
    let kept = frames[..=thrower.unwrap_or(frames.len() - 1)].iter().rev().flat_map(SceneFrame::preserved);
    let header = kept.flat_map(|value| [value, value.wrapping_sub(HEADER_SIZE)]).find(is_header);
    Some(match header.and_then(|header| of_header(scene, header)) {
        Some(thrown) => format!("uncaught C++ exception {thrown}"),
        None if thrower.is_some() => "uncaught C++ exception".into(),
        None => "std::terminate was called".into(),
    })
}

/// At the start of `__cxa_throw` or of `__cxa_begin_catch`.
pub fn describe_call(is_thrown: bool, scene: &Scene) -> Option<String> {
    match is_thrown {
        true => Some(format!("throws {}", thrown(scene, scene.argument(1)?, scene.argument(0)?)?)),
        false => Some(format!("catches {}", of_header(scene, scene.argument(0)?)?)),
    }
}

fn of_header(scene: &Scene, header: u64) -> Option<String> {
    scene.word(header).filter(|word| CLASSES.contains(&&word.to_be_bytes()))?;
    thrown(scene, scene.word(header.checked_sub(TYPE_BEFORE_HEADER)?)?, header + HEADER_SIZE)
}

fn thrown(scene: &Scene, own_type: u64, object: u64) -> Option<String> {
    let mangled = |type_info: u64| {
        Some(scene.text(scene.word(type_info.checked_add(8)?)?)?.trim_start_matches('*').to_owned())
    };

    let name =
        symbols::display_name(&format!("_ZTS{}", mangled(own_type)?)).replace("typeinfo name for ", "");
    // With single inheritance, the base's type follows the name. These two keep their message after the vtable.
    let mut bases =
        std::iter::successors(Some(own_type), |&derived| scene.word(derived.checked_add(16)?)).take(16);
    let has_message =
        bases.any(|base| matches!(mangled(base).as_deref(), Some("St13runtime_error" | "St11logic_error")));
    let message = has_message.then(|| scene.text(scene.word(object.wrapping_add(8))?)).flatten();
    Some(message.map_or(name.clone(), |message| format!("{name}: {message}")))
}
