//! Stops that gfortran's line tables would put in the wrong place. The code shows the right one.

use symbols::{FileAddress, Function};
use target::Flow;

use crate::gfortran_setup::{find_body_start, skip_associate_setup};
use crate::loaded::Mapped;
use crate::space::Space;

/// The end of a shared loop has fewer instructions than this.
const TAIL_LIMIT: usize = 32;

/// Where to stop for a function, or for a `line` of it, whose code is said to begin at `address`.
pub fn true_start(space: Space, code: Mapped, address: FileAddress, line: Option<u32>) -> FileAddress {
    let Some(function) = plain_function_at(code, address) else { return address };
    let body = find_body_start(code, function);
    let address = if (function.after_prologue()..body).contains(&address) { body } else { address };
    let is_first = address == body && line < code.module.line_at(address).map(|own| own.line);
    let call = is_first.then(|| Some(unlisted_call(space, code, function)?.0)).flatten();
    let end = || function.body.ranges.iter().find(|own| own.contains(&address)).map(|own| own.end);
    let in_region =
        || function.body.is_region().then(|| past_loop_tail(code, function.body.entry..end()?, address))?;
    let after_setup = || skip_associate_setup(code, function, address, line);
    call.or_else(in_region).or_else(after_setup).unwrap_or(address)
}

/// A first statement that calls MPI through its module may have no line, and then passes for a part of the declarations.
/// This gives that call, and its callee.
fn unlisted_call(space: Space, code: Mapped, function: &Function) -> Option<(FileAddress, &'static str)> {
    let body = find_body_start(code, function);
    code.instructions_from(function.body.entry).take_while(|own| own.address() < body.0).find_map(|own| {
        let Flow::Call(Some(callee)) = own.flow() else { return None };
        let name = space.stub_name(code.in_process(FileAddress(callee)))?;
        space.runtimes().is_mpi_function(name).then_some((FileAddress(own.address()), name))
    })
}

/// For a thread that stands at such a call, and so seems to be at a declaration or at the `end`.
pub fn excuse_line(space: Space, code: Mapped, pc: u64) -> Option<String> {
    let address = code.in_file(pc);
    let is_at_call =
        |_: &_| code.instructions_from(address).next().is_some_and(|own| matches!(own.flow(), Flow::Call(_)));
    let function = plain_function_at(code, address).filter(is_at_call)?;
    let (_, name) = unlisted_call(space, code, function).filter(|own| own.0 == address)?;
    Some(format!(
        "the first statement is next, which calls {}; gfortran gives it no line",
        name.trim_end_matches('_')
    ))
}

fn plain_function_at(code: Mapped, address: FileAddress) -> Option<&'static Function> {
    code.module.function_at(address).filter(|own| own.is_fortran() && !own.is_optimised())
}

/// The code that goes on to the next round of an OpenMP loop has the line of the loop's last statement. Around an inner
/// loop it comes before that statement, as the way out that the inner loop's test jumps over.
fn past_loop_tail(
    code: Mapped,
    function: std::ops::Range<FileAddress>,
    start: FileAddress,
) -> Option<FileAddress> {
    let (mut goes_back, mut tail) = (false, code.instructions_from(start).take(TAIL_LIMIT));
    let exit = tail.find(|own| {
        goes_back |= matches!(own.flow(), Flow::Branch(target) if target < start.0);
        matches!(own.flow(), Flow::Jump(_))
    });
    let body = exit.filter(|_| goes_back)?.end();
    let test = code.instructions_from(function.start).find(|own| own.end() >= start.0)?;
    (test.flow() == Flow::Branch(body)).then_some(())?;
    let line_at = |address| code.module.line_at(address).map(|own| own.line);
    let rest = code.instructions_from(FileAddress(body)).map(|own| FileAddress(own.address()));
    rest.take_while(|&own| own < function.end).find(|&own| line_at(own) == line_at(start))
}
