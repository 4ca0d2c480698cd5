//! Journal entries that wait for their answers to reach a caller's socket. Those still here when
//! the connection ends stay open.

use std::cell::RefCell;

use teimoso::internal::journal::Write;

#[derive(Debug, Default)]
pub(crate) struct Receipts {
    answering: RefCell<Option<Box<Write>>>,
    /// Their answers are whole in the connection's buffer, which a crash would lose.
    buffered: RefCell<Vec<Write>>,
}

impl Receipts {
    /// The answer that the connection is about to be given is this write's.
    pub fn hold(&self, write: Write) {
        self.answering.replace(Some(Box::new(write)));
    }

    #[inline]
    pub(super) fn answer_ended(&self, is_whole: impl FnOnce() -> bool) {
        if let Some(write) = self.answering.take().filter(|_| is_whole()) {
            self.buffered.borrow_mut().push(*write);
        }
    }

    #[inline]
    pub(super) fn flushed(&self) {
        while let Some(write) = self.buffered.borrow_mut().pop() {
            write.acknowledge();
        }
    }
}
