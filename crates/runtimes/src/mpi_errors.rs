//! The classes of MPI's errors, in words.

/// Each class's name, its number in Open MPI, MPICH and the standard interface, and what it means.
#[rustfmt::skip]
const CLASSES: [(&str, [i32; 3], &str); 27] = [
    ("BUFFER", [1, 1, 1], "invalid buffer"),
    ("COUNT", [2, 2, 2], "invalid count"),
    ("TYPE", [3, 3, 3], "invalid datatype, or one that was not committed"),
    ("TAG", [4, 4, 4], "invalid tag"),
    ("COMM", [5, 5, 5], "invalid communicator"),
    ("RANK", [6, 6, 6], "invalid rank"),
    ("REQUEST", [7, 19, 7], "invalid request"),
    ("ROOT", [8, 7, 8], "invalid root"),
    ("GROUP", [9, 8, 9], "invalid group"),
    ("OP", [10, 9, 10], "invalid reduction operation"),
    ("TOPOLOGY", [11, 10, 11], "invalid topology"),
    ("DIMS", [12, 11, 12], "invalid dimensions"),
    ("ARG", [13, 12, 13], "invalid argument"),
    ("UNKNOWN", [14, 13, 14], "unknown error"),
    ("TRUNCATE", [15, 14, 15], "truncation: the message is longer than the receive buffer"),
    ("OTHER", [16, 15, 16], "an error of no particular class"),
    ("INTERN", [17, 16, 17], "internal error of the library"),
    ("IN_STATUS", [18, 17, 19], "one of the requests has failed, as by truncation"),
    ("ACCESS", [20, 20, 20], "permission denied"),
    ("IO", [35, 32, 35], "input or output has failed"),
    ("NO_MEM", [39, 34, 39], "out of memory"),
    ("NO_SPACE", [41, 36, 41], "no space is left"),
    ("NO_SUCH_FILE", [42, 37, 42], "no such file"),
    ("RMA_SYNC", [47, 50, 50], "one-sided calls are wrongly synchronised"),
    ("RMA_RANGE", [68, 55, 48], "an access lies outside the window"),
    ("WIN", [53, 45, 56], "invalid window"),
    ("DISP", [26, 52, 26], "invalid displacement"),
];

pub fn describe(class: i32, abi: recorder::abi::Abi) -> String {
    match CLASSES.iter().find(|known| known.1[abi as usize] == class) {
        Some((name, _, meaning)) => format!("{meaning} (MPI_ERR_{name})"),
        None => format!("an error of class {class}"),
    }
}
