//! Descriptors 3 and 4, over which a worker gets its tasks and answers them.

use std::{fs::File, io, os::fd::OwnedFd};

use rustix::io::{FdFlags, dup2, fcntl_setfd};

use super::messages::Streams;

/// Between two workers they are `/dev/null`, and no command inherits them.
pub(super) struct Channel([OwnedFd; 2]);

impl Channel {
    /// To be called while only the standard streams are open, since each gets the lowest free number.
    pub fn reserve() -> io::Result<Self> {
        Ok(Self([File::open("/dev/null")?.into(), File::open("/dev/null")?.into()]))
    }

    /// What `start` starts inherits them. It is given the worker's standard streams.
    pub fn lend<T>(&mut self, streams: Streams, start: impl FnOnce(Streams) -> T) -> io::Result<T> {
        let ([tasks, answers, log], nothing) = (streams, File::open("/dev/null")?);
        let standard = [nothing.try_clone()?.into(), log.try_clone()?, log];
        let lent = self.0.iter_mut().zip([tasks, answers]).try_for_each(|(own, given)| dup2(given, own));
        let started = lent.map(|()| start(standard));
        for own in &mut self.0 {
            dup2(&nothing, own)?;
            fcntl_setfd(own, FdFlags::CLOEXEC)?;
        }
        Ok(started?)
    }
}
