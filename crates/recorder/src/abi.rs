//! What differs between the binary interfaces of MPI libraries.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Abi {
    OpenMpi,
    /// Also that of Intel MPI, MVAPICH and Cray MPICH.
    Mpich,
    /// That of MPI 5.
    Standard,
}

pub struct Constants {
    /// The size of a handle.
    pub handle_size: usize,
    pub any_source: i32,
    pub any_tag: i32,
    pub no_process: i32,
    /// The size of a status, and the place of its source, both in ints. Its tag follows the source.
    pub status_length: usize,
    pub status_source: usize,
    pub status_ignore: usize,
    pub thread_multiple: i32,
    pub lock_exclusive: i32,
}

impl Abi {
    pub const ALL: [Self; 3] = [Self::OpenMpi, Self::Mpich, Self::Standard];

    /// Identifies a library by its soname and its exports, since it may have been opened under any file name.
    /// `MPI_Abi_get_version` proves nothing, since MPICH's own interface has it too.
    pub fn identify_library(soname: &[u8], exports: impl Fn(&core::ffi::CStr) -> bool) -> Option<Self> {
        if soname.starts_with(b"libmpi_abi") {
            Some(Self::Standard)
        } else if exports(c"ompi_mpi_comm_world") {
            Some(Self::OpenMpi)
        } else if exports(c"MPIR_Dup_fn") {
            Some(Self::Mpich)
        } else {
            None
        }
    }

    #[rustfmt::skip]
    pub const fn constants(self) -> Constants {
        let (handle_size, [any_source, any_tag, no_process], [status_length, status_source, status_ignore]) = match self {
            Self::OpenMpi => (8, [-1, -1, -2], [6, 0, 0]),
            Self::Mpich => (4, [-2, -1, -1], [5, 2, 1]),
            Self::Standard => (8, [-1, -2, -3], [8, 0, 0]),
        };
        let (thread_multiple, lock_exclusive) = match self {
            Self::OpenMpi => (3, 1),
            Self::Mpich => (3, 234),
            Self::Standard => (4096, 301),
        };
        Constants {
            handle_size, any_source, any_tag, no_process, status_length, status_source, status_ignore,
            thread_multiple, lock_exclusive,
        }
    }
}
