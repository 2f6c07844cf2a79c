//! A breakpoint's hits, and how many more are to be ignored. The process may count the ignored ones by itself.

use target::Counter;

#[derive(Default)]
pub struct Count {
    /// Both as they were when the counter was last set.
    hits: u64,
    ignore: u64,
    counter: Option<Counter>,
}

impl Count {
    pub fn ignored_next(&self) -> u64 {
        self.counter.as_ref().map_or(self.ignore, Counter::left)
    }

    pub fn hits(&self) -> u64 {
        self.hits + self.ignore.saturating_sub(self.ignored_next())
    }

    pub fn ignore(&mut self, count: u64) {
        let count = count.min(i64::MAX as u64);
        let left = self.counter.as_ref().map_or(self.ignore, |counter| counter.replace(count));
        (self.hits, self.ignore) = (self.hits + self.ignore.saturating_sub(left), count);
    }

    /// Counts a hit, and says whether it is one to act on.
    pub fn take(&mut self) -> bool {
        if self.counter.as_ref().is_some_and(Counter::take) {
            return false;
        }
        self.hits += 1;
        let is_ignored = self.counter.is_none() && self.ignore > 0;
        self.ignore -= u64::from(is_ignored);
        !is_ignored
    }

    /// Counts a hit that cannot be ignored.
    pub fn force(&mut self) {
        self.hits += 1;
    }

    pub fn address(&self) -> Option<u64> {
        self.counter.as_ref().map(|counter| counter.address)
    }

    /// The process must not be counting.
    pub fn share(&mut self, counter: Option<Counter>) {
        (self.hits, self.ignore) = (self.hits(), self.ignored_next());
        self.counter = counter.inspect(|counter| _ = counter.replace(self.ignore));
    }
}
