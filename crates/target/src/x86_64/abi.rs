//! The System V calling convention, in DWARF's register numbers.

pub const ABI: crate::Abi = crate::Abi {
    frame_pointer: FRAME_POINTER,
    stack_pointer: STACK_POINTER,
    program_counter: PROGRAM_COUNTER,
    thread_pointer: THREAD_POINTER,
    link_register: None,
    address_bits: u64::MAX,
    arguments: &ARGUMENTS,
    preserved: &PRESERVED,
    red_zone: 128,
};

pub const FRAME_POINTER: u16 = 6;
pub const STACK_POINTER: u16 = 7;
pub const PROGRAM_COUNTER: u16 = 16;
pub const FLAGS: u16 = 49;
pub const THREAD_POINTER: u16 = 58;

/// Where the first integer arguments go.
pub const ARGUMENTS: [u16; 6] = [5, 4, 1, 2, 8, 9];
pub const SYSTEM_CALL_ARGUMENTS: [u16; 6] = [5, 4, 1, 10, 8, 9];
pub const INTEGER_RESULTS: [u16; 2] = [0, 1];
pub const FLOAT_RESULTS: [u16; 2] = [17, 18];
pub const X87_RESULT: u16 = 33;

/// The registers that a call leaves as they were.
pub const PRESERVED: [u16; 6] = [3, 6, 12, 13, 14, 15];

/// The flags of MXCSR for an invalid operation, a division by zero, an overflow and an underflow.
pub const FLOAT_ERRORS: [u8; 4] = [1, 4, 8, 16];

/// The length of `syscall`, by which the kernel moves a thread back to restart one.
pub const SYSTEM_CALL_LENGTH: u64 = 2;

/// Where glibc's `longjmp` will land. It stores the address scrambled with a secret of the process.
pub fn longjmp_target(buffer: u64, thread_pointer: u64, word_at: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    Some(word_at(buffer.checked_add(7 * 8)?)?.rotate_right(17) ^ word_at(thread_pointer.checked_add(0x30)?)?)
}

/// How many places the debug registers watch at once.
pub const WATCHED_PLACES: usize = 4;
/// The registers for floating-point arguments.
pub const FLOAT_ARGUMENTS: std::ops::Range<u16> = 17..25;
/// A call of a variadic function says here how many of those it uses.
pub const FLOAT_COUNT: u16 = 0;
/// The flags register, and its bit that must be clear at a call.
pub const DIRECTION_FLAG: (u16, u64) = (FLAGS, 1 << 10);

/// Where `rep movsb` or `rep stosb` writes next, if that is the instruction and it has more to do.
pub fn next_byte_of_copy(code: [u8; 2], registers: &crate::Registers) -> Option<u64> {
    registers.get(5).filter(|_| matches!(code, [0xf3, 0xa4 | 0xaa]) && registers.get(2) != Some(0))
}
