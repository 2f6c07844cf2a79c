/// An address as an object file numbers it. An address in a process is a plain `u64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileAddress(pub u64);

impl FileAddress {
    /// Where this lies in a process that loaded the file `bias` bytes higher than it was linked.
    pub fn loaded(self, bias: u64) -> u64 {
        self.0.wrapping_add(bias)
    }

    pub fn of(runtime: u64, bias: u64) -> Self {
        Self(runtime.wrapping_sub(bias))
    }

    /// The byte before, which for a return address is inside the call.
    pub fn before(self) -> Self {
        Self(self.0.wrapping_sub(1))
    }
}
