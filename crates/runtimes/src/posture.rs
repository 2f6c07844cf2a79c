//! What a rank's stacks tell of its dealings with MPI.

use engine::{Scene, SceneFrame};
use protocol::Frame;
use protocol::mpi::Posture;

use crate::mpi;

fn mpi_call(frame: &Frame) -> Option<String> {
    frame.function.as_deref().filter(|_| frame.owner == protocol::Owner::Mpi).and_then(mpi::standard_name)
}

/// What the names alone tell. `user` is the number of the user's own frame.
pub fn of_frames(frames: &[Frame], user: usize) -> Posture {
    // Of the entries that the user's frame has led to, the outermost is the one that it called.
    let call = frames.iter().take(user).rev().find_map(mpi_call).filter(|name| mpi::may_wait(name));
    Posture {
        frame: frames.get(user).cloned().unwrap_or_default(),
        is_polling: call.as_deref().is_some_and(mpi::is_polling_call),
        is_collective: call.as_deref().is_some_and(mpi::is_collective),
        call: call.map(Into::into),
        own_threads: 1,
        doing: "running".into(),
        ..Posture::default()
    }
}

/// `MPI_Finalize` runs the delete callbacks of attributes, which may communicate. Libraries register them, and seldom have
/// debug information, so any code there that is not known to be MPI's or the system's counts as one.
fn is_in_finalize_callback(frames: &[SceneFrame]) -> bool {
    let entry = frames.iter().rposition(|frame| mpi_call(&frame.frame).as_deref() == Some("MPI_Finalize"));
    entry.is_some_and(|entry| {
        frames[..entry].iter().any(|frame| frame.frame.owner == protocol::Owner::Program)
    })
}

fn of_thread(scene: &Scene) -> Posture {
    let ((frames, user), (doing, is_frozen)) = (scene.frames(), scene.doing());
    let is_in_callback = match frames.iter().position(|frame| mpi_call(&frame.frame).is_some()) {
        Some(entry) => {
            frames[..entry].iter().any(|frame| frame.is_users(scene)) || is_in_finalize_callback(&frames)
        }
        // The library's entry may have left no frame.
        None => frames.iter().any(|frame| frame.frame.kind == protocol::FrameKind::SignalHandler),
    };
    let named = of_frames(&Vec::from_iter(frames.into_iter().map(|own| own.frame)), user);
    Posture { is_in_callback, is_in_recorded_call: scene.is_in_hidden_library(), doing, is_frozen, ..named }
}

/// That of a thread that is in MPI, or else of the main one.
pub fn of_process(scene: &Scene) -> Posture {
    let own: Vec<_> =
        scene.threads().filter(|thread| !thread.is_helper()).map(|thread| of_thread(&thread)).collect();
    let chosen = own.iter().find(|thread| thread.call.is_some()).or(own.first());
    let is_in_recorded_call = own.iter().any(|thread| thread.is_in_recorded_call);
    Posture { is_in_recorded_call, own_threads: own.len() as u32, ..chosen.cloned().unwrap_or_default() }
}

pub fn is_in_init(scene: &Scene) -> bool {
    let is_start = |name: String| name.starts_with("MPI_Init") || name == "MPI_Session_init";
    scene.frames().0.iter().filter_map(|own| mpi_call(&own.frame)).any(is_start)
}

pub fn is_starting_mpi(scene: &Scene) -> bool {
    let frames = scene.frames().0;
    // The constructors of its libraries run before any frame of the user's does.
    let is_loading = frames.iter().all(|frame| !frame.is_users(scene))
        && frames.iter().any(|frame| frame.frame.owner == protocol::Owner::Mpi);
    scene.is_helper() || is_loading || is_in_init(scene)
}
