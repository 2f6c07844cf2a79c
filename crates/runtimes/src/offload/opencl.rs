//! The calls of OpenCL's interface that tell what a kernel was made of, and who has launched it.

use engine::{Deed, Scene};
use protocol::base_name;

use crate::has_stem;

pub const WATCHED: [&str; 6] = [
    "clCreateProgramWithSource",
    "clBuildProgram",
    "clCompileProgram",
    "clCreateKernel",
    "clEnqueueNDRangeKernel",
    "clEnqueueTask",
];

const TEXT_LIMIT: u64 = 16 << 20;
const PIECE_LIMIT: u32 = 100_000;

/// All calls go through it, whichever runtime they are for.
pub fn is_dispatcher(path: &str) -> bool {
    has_stem(base_name(path), "libOpenCL")
}

/// The pieces have lengths, or else end in a zero.
fn program_text(scene: &Scene) -> Option<Vec<u8>> {
    let (count, pieces, lengths, mut text) =
        (scene.argument(1)? as u32, scene.argument(2)?, scene.argument(3)?, Vec::new());
    for index in 0..u64::from(Some(count).filter(|&count| count <= PIECE_LIMIT)?) {
        let start = scene.word(pieces.wrapping_add(8 * index))?;
        let left = TEXT_LIMIT.checked_sub(text.len() as u64)?;
        match if lengths == 0 { 0 } else { scene.word(lengths.wrapping_add(8 * index))? } {
            0 => text.extend(scene.bytes_of_text(start, left as usize)?),
            length => {
                let mut piece = vec![0; Some(length).filter(|&length| length <= left)? as usize];
                scene.read(start, &mut piece).ok()?;
                text.extend(piece);
            }
        }
    }
    Some(text)
}

/// SYCL holds back a kernel that must wait for the host, and launches it from whichever call ends the wait.
fn submitter(scene: &Scene) -> Option<protocol::Frame> {
    let (frames, user) = scene.frames();
    let is_in = |part: &str| {
        frames
            .iter()
            .take(user)
            .any(|own| own.frame.function.as_ref().is_some_and(|name| name.contains(part)))
    };
    let is_held_back = is_in("sycl::") && !is_in("handler::finalize") && !is_in("submit");
    frames.get(user).filter(|own| own.is_users(scene) && !is_held_back).map(|own| own.frame.clone())
}

pub fn understand(function: &str, scene: &Scene) -> Option<Deed> {
    Some(match function {
        "clCreateProgramWithSource" => Deed::MakeProgram(program_text(scene)?),
        "clBuildProgram" | "clCompileProgram" => Deed::Build(scene.argument(0)?),
        "clCreateKernel" => {
            Deed::MakeKernel { program: scene.argument(0)?, name: scene.text(scene.argument(1)?)? }
        }
        _ => Deed::Launch(scene.argument(1)?, submitter(scene)),
    })
}
