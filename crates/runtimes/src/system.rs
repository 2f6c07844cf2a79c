//! The C library and the runtimes of the compilers.

const STEMS: &str = "libc libm libmvec libpthread libdl librt libutil libresolv libnss_ ld ld-linux libgcc_s libstdc++ libc++ \
                     libc++abi libunwind libatomic libgomp libomp libiomp5 libgfortran libquadmath libifcore libifcoremt \
                     libimf libsvml libintlc libasan libubsan libtsan liblsan";

pub fn owns(name: &str) -> bool {
    crate::has_stem(name, STEMS)
}
