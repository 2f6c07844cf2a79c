//! MPI libraries, and the transports and process managers that they bring along.

use std::sync::LazyLock;

use protocol::base_name;
use recorder::calls::{CALLS, Manner, Role, Shape};

const COMPANIONS: &str = "libopen-pal libopen-rte libprrte libpmix libpmi libpmi2 libmca_ mca_ pmix_mca_ libopen_mpi_ libompi_ \
                          libevent libevent_ libhwloc libucp libucs libuct libucm libuct_ libucs_ libucc libucc_ libfabric \
                          libpsm2 libpsm_ libibverbs librdmacm libhcoll libmpl libopa";

/// The calls by whose end data may have arrived.
pub static RECEIVING: LazyLock<Vec<String>> = LazyLock::new(|| {
    let receives = |shape| {
        matches!(
            shape,
            Shape::Message(Role::Receive, _)
                | Shape::Exchange { .. }
                | Shape::Complete { .. }
                | Shape::Collective { .. }
                | Shape::Window { .. }
        )
    };
    let listed = CALLS.iter().filter(|call| receives(call.shape)).map(|call| call.name);
    listed
        .chain(["Mrecv", "File_read", "File_read_at", "File_read_all", "File_read_at_all"])
        .map(|name| format!("PMPI_{name}"))
        .collect()
});

pub fn owns(path: &str) -> bool {
    let name = base_name(path);
    // Providers of libfabric are named like `libtcp-fi.so`.
    job::is_mpi_library(name) || crate::has_stem(name, COMPANIONS) || name.ends_with("-fi.so")
}

/// Whether this is shared memory that an MPI library made for one job, and would remove in `MPI_Finalize`.
pub fn is_scratch_file(path: &str) -> bool {
    let stems = [
        "mpich_sh",
        "mpich_vci",
        "vader_segment",
        "sm_segment",
        "Intel_MPI_",
        "ucx_shm_posix",
        "psm2_shm",
        "psm3_shm",
    ];
    path.strip_prefix("/dev/shm/").is_some_and(|name| stems.iter().any(|stem| name.starts_with(stem)))
}

/// `recv` for `MPI_Recv`, `PMPI_Recv` and Fortran's `mpi_recv_`.
pub fn call_name(function: &str) -> Option<String> {
    let fortran = || function.trim_start_matches('p').strip_prefix("mpi_")?.strip_suffix('_');
    let name = function.trim_start_matches('P').strip_prefix("MPI_").or_else(fortran)?;
    Some(name.split("_f08").next()?.to_lowercase())
}

/// `MPI_Recv` for all of its spellings.
pub fn standard_name(function: &str) -> Option<String> {
    let name = call_name(function)?;
    let (first, rest) = name.split_at_checked(1)?;
    Some(format!("MPI_{}{rest}", first.to_uppercase()))
}

pub fn is_polling_call(function: &str) -> bool {
    let polls = ["test", "iprobe", "improbe", "request_get_status", "win_test", "parrived"];
    call_name(function).is_some_and(|name| polls.iter().any(|poll| name.starts_with(poll)))
}

fn shape_of(name: &str) -> Option<Shape> {
    let name = name.strip_prefix("MPI_")?.trim_end_matches("_c");
    Some(CALLS.iter().find(|call| call.name == name)?.shape)
}

pub fn is_message(name: &str) -> bool {
    matches!(shape_of(name), Some(Shape::Message(..)))
}

/// Whether all members of a communicator make this call. `name` is in the standard's spelling.
pub fn is_collective(name: &str) -> bool {
    let is_recorded = matches!(
        shape_of(name),
        Some(
            Shape::Collective { manner: Manner::Blocking, .. }
                | Shape::Derive { .. }
                | Shape::CreateWindow { .. }
                | Shape::Init
        )
    );
    let others = [
        "MPI_Win_fence",
        "MPI_File_open",
        "MPI_File_close",
        "MPI_File_set_view",
        "MPI_Intercomm_create",
        "MPI_Intercomm_merge",
    ];
    is_recorded || others.contains(&name) || name.starts_with("MPI_File_") && name.ends_with("_all")
}

/// Whether a rank may be waiting for another in this call, unlike in `MPI_Wtime`.
pub fn may_wait(name: &str) -> bool {
    let others = [
        "MPI_File_",
        "MPI_Comm_spawn",
        "MPI_Comm_accept",
        "MPI_Comm_connect",
        "MPI_Mrecv",
        "MPI_Buffer_",
        "MPI_Win_flush",
        "MPI_Session_",
    ];
    match shape_of(name) {
        Some(Shape::Message(_, manner) | Shape::Collective { manner, .. }) => manner == Manner::Blocking,
        Some(shape) => !matches!(
            shape,
            Shape::Start { .. } | Shape::Cancel | Shape::FreeRequest | Shape::CommitType | Shape::FreeType
        ),
        None => {
            is_collective(name) || is_polling_call(name) || others.iter().any(|start| name.starts_with(start))
        }
    }
}
