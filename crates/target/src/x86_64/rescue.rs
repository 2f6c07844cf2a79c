//! A handler of SIGTRAP that takes pardb's traps out of a process whose tracer has been killed.
//!
//! While there is a tracer, its traps never reach the handler. At a SIGTRAP of the program's own, it gives way to
//! the action that it has replaced.

use iced_x86::code_asm::*;

/// Where things lie in the handler's memory. The records end with one whose address is 0.
pub const RESTORER: u64 = 0x300;
pub const PATH: u64 = 0x320;
/// Two of `struct sigaction`. The program may have had a handler, as all that gfortran builds have.
pub const FORMER_ACTION: u64 = 0x340;
pub const OWN_ACTION: u64 = 0x360;
pub const SYSTEM_CALL: u64 = 0x400;
pub const RECORDS: u64 = 0x500;
pub const RECORD_SIZE: u64 = 24;

/// The kernel's `struct sigaction`. The handler's address comes first.
pub type Action = [u64; 4];

/// Places in `siginfo_t` and `ucontext_t`.
const SIGNAL_CODE: i32 = 8;
const SAVED_PC: i32 = 168;
const SAVED_FLAGS: i32 = 176;
const TRACE_FLAG: i32 = 0x100;

/// Up to 8 bytes that the handler writes. With fewer than 2, the address is also that of a trap.
pub fn record(address: u64, bytes: &[u8]) -> Vec<u8> {
    let mut all = [&address.to_le_bytes(), &(bytes.len() as u64).to_le_bytes(), bytes].concat();
    all.resize(RECORD_SIZE as usize, 0);
    all
}

fn system_call(out: &mut CodeAssembler, number: i64) -> Result<(), IcedError> {
    out.mov(eax, number as i32).and_then(|()| out.syscall())
}

fn handler(start: u64) -> Result<Vec<u8>, IcedError> {
    let out = &mut CodeAssembler::new(64)?;
    let [mut search, mut unrelated, mut searched, mut write, mut written, mut foreign, mut done] =
        [(); 7].map(|()| out.create_label());
    // The return restores all registers. A single step or a watchpoint only has to be passed over.
    out.mov(r15, rdx)?;
    out.mov(r13, rsi)?;
    out.and(dword_ptr(r15 + SAVED_FLAGS), !TRACE_FLAG)?;
    out.cmp(dword_ptr(rsi + SIGNAL_CODE), 0)?;
    out.jle(foreign)?;
    out.cmp(dword_ptr(rsi + SIGNAL_CODE), libc::TRAP_HWBKPT)?;
    out.jle(done)?;
    out.cmp(dword_ptr(rsi + SIGNAL_CODE), libc::SI_KERNEL)?;
    out.jne(foreign)?;

    // r14 becomes the trap's address. The tracer may have moved the thread back to it already.
    out.xor(r14d, r14d)?;
    out.mov(rbx, start + RECORDS)?;
    out.set_label(&mut search)?;
    out.mov(rax, qword_ptr(rbx))?;
    out.test(rax, rax)?;
    out.jz(searched)?;
    out.cmp(qword_ptr(rbx + 8), 1)?;
    out.ja(unrelated)?;
    out.mov(rcx, qword_ptr(r15 + SAVED_PC))?;
    out.sub(rcx, rax)?;
    out.cmovz(r14, rax)?;
    out.cmp(rcx, 1)?;
    out.cmove(r14, rax)?;
    out.je(searched)?;
    out.set_label(&mut unrelated)?;
    out.add(rbx, RECORD_SIZE as i32)?;
    out.jmp(search)?;
    out.set_label(&mut searched)?;
    out.test(r14, r14)?;
    out.jz(foreign)?;
    out.mov(qword_ptr(r15 + SAVED_PC), r14)?;

    out.mov(rdi, start + PATH)?;
    out.mov(esi, libc::O_WRONLY | libc::O_CLOEXEC)?;
    system_call(out, libc::SYS_open)?;
    out.mov(rdi, rax)?;
    out.mov(rbx, start + RECORDS)?;
    out.set_label(&mut write)?;
    out.mov(r10, qword_ptr(rbx))?;
    out.test(r10, r10)?;
    out.jz(written)?;
    out.mov(rdx, qword_ptr(rbx + 8))?;
    out.lea(rsi, rbx + 16)?;
    system_call(out, libc::SYS_pwrite64)?;
    out.add(rbx, RECORD_SIZE as i32)?;
    out.cmp(r10, r14)?;
    out.jne(write)?;
    // If its own trap cannot be taken out, the thread would meet it for ever.
    out.test(rax, rax)?;
    out.jns(write)?;
    out.set_label(&mut foreign)?;
    out.mov(edi, libc::SIGTRAP)?;
    out.mov(rsi, start + FORMER_ACTION)?;
    out.xor(edx, edx)?;
    out.mov(r10d, 8)?;
    system_call(out, libc::SYS_rt_sigaction)?;
    // The signal comes again as it was, once this has returned.
    system_call(out, libc::SYS_getpid)?;
    out.mov(edi, eax)?;
    system_call(out, libc::SYS_gettid)?;
    out.mov(esi, eax)?;
    out.mov(edx, libc::SIGTRAP)?;
    out.mov(r10, r13)?;
    system_call(out, libc::SYS_rt_tgsigqueueinfo)?;
    out.ret()?;
    out.set_label(&mut written)?;
    system_call(out, libc::SYS_close)?;
    out.set_label(&mut done)?;
    out.ret()?;
    out.assemble(start)
}

/// A system call, after which a thread that has lost its tracer gets back its signal mask and its registers.
pub fn system_call_and_return(start: u64, saved: &crate::Registers, mask: u64) -> Result<Vec<u8>, IcedError> {
    let (mut out, own) = (CodeAssembler::new(64)?, |number| saved.get(number).unwrap_or_default());
    let (mut place_of_mask, mut place_of_pc) = (out.create_label(), out.create_label());
    out.syscall()?;
    out.mov(edi, libc::SIG_SETMASK)?;
    out.lea(rsi, ptr(place_of_mask))?;
    out.mov(edx, 0)?;
    out.mov(r10d, 8)?;
    system_call(&mut out, libc::SYS_rt_sigprocmask)?;
    for (register, number) in [(rdx, 1), (rcx, 2), (rsi, 4), (rdi, 5), (r8, 8), (r9, 9), (r10, 10), (r11, 11)]
    {
        out.mov(register, own(number))?;
    }
    let interrupted = saved.system_call().filter(|_| saved.will_restart());
    out.mov(rax, interrupted.map_or(own(0), |call| call.0 as u64))?;
    out.jmp(qword_ptr(place_of_pc))?;
    out.set_label(&mut place_of_mask)?;
    out.dq(&[mask])?;
    out.set_label(&mut place_of_pc)?;
    out.dq(&[saved.pc() - interrupted.map_or(0, |_| crate::abi::SYSTEM_CALL_LENGTH)])?;
    out.assemble(start + SYSTEM_CALL)
}

/// The place and the bytes of a change after which the handler at `start` writes nothing.
pub fn disarmament(start: u64) -> Option<(u64, [u8; 2])> {
    const NO_OPERATION: [u8; 2] = [0x90; 2];
    let mut write = CodeAssembler::new(64).ok()?;
    let write = system_call(&mut write, libc::SYS_pwrite64).and_then(|()| write.assemble(0)).ok()?;
    let end = memchr::memmem::find(&handler(start).ok()?, &write)? + write.len();
    Some((start + (end - NO_OPERATION.len()) as u64, NO_OPERATION))
}

/// All that comes before the records, for memory at `start`.
pub fn image(start: u64, former: Action) -> Result<Vec<u8>, IcedError> {
    const SA_RESTORER: i32 = 0x0400_0000;
    let mut restorer = CodeAssembler::new(64)?;
    system_call(&mut restorer, libc::SYS_rt_sigreturn)?;
    let action =
        [start, (libc::SA_SIGINFO | libc::SA_ONSTACK | SA_RESTORER) as u64, start + RESTORER, u64::MAX];
    let mut image = handler(start)?;
    let parts = [
        (RESTORER, restorer.assemble(start + RESTORER)?),
        (PATH, b"/proc/thread-self/mem".into()),
        (FORMER_ACTION, former.map(u64::to_le_bytes).concat()),
        (OWN_ACTION, action.map(u64::to_le_bytes).concat()),
    ];
    for (offset, bytes) in parts {
        image.resize(offset as usize, 0);
        image.extend(bytes);
    }
    Ok(image)
}
