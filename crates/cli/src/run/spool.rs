//! A copy of the results that a run has written and freed, so that `--resume` can write them again.
//!
//! It is a file for each job in the user's cache: for each result its index, its length and its bytes.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::{DirBuilderExt, FileExt},
    path::PathBuf,
    time::Duration,
};

use slackwater_model::JobId;

const MOST_BYTES: u64 = 1 << 30;
const HEAD_BYTES: u64 = 8;
/// A run's results stay for a day. What a run leaves after that is removed by a later one.
const KEPT_FOR: Duration = Duration::from_secs(2 * 24 * 60 * 60);

pub(super) struct Spool {
    job: JobId,
    /// What earlier runs have left: by index, where each begins and how long it is. Its size bounds both.
    earlier: Vec<(u32, u32, u32)>,
    reader: Option<File>,
    writer: Option<BufWriter<File>>,
    end: u64,
    /// It could not be written, another run is writing it, or it has given way.
    is_broken: bool,
    /// The executors may be on this machine.
    may_share_disk: bool,
}

fn path_of(job: JobId) -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("slackwater/runs").join(job.to_string()))
}

pub(crate) fn remove(job: JobId) {
    // Most runs have none.
    drop(path_of(job).map(fs::remove_file));
}

impl Spool {
    pub fn of(job: JobId, may_share_disk: bool) -> Self {
        let reader = path_of(job).and_then(|path| File::open(path).ok());
        let mut spool =
            Self { job, earlier: Vec::new(), reader, writer: None, end: 0, is_broken: false, may_share_disk };
        // A run that was killed leaves part of a result, which it had not freed yet.
        drop(spool.list_earlier());
        spool.earlier.sort_unstable();
        spool
    }

    fn list_earlier(&mut self) -> io::Result<()> {
        let Some(file) = &self.reader else { return Ok(()) };
        let (size, mut reader) = (file.metadata()?.len().min(MOST_BYTES), BufReader::new(file));
        loop {
            let mut head = [[0; 4]; 2];
            reader.read_exact(head.as_flattened_mut())?;
            let ([index, length], start) = (head.map(u32::from_le_bytes), self.end + HEAD_BYTES);
            if start + u64::from(length) > size {
                return Ok(());
            }
            self.earlier.push((index, start as u32, length));
            self.end = start + u64::from(length);
            reader.seek_relative(length.into())?;
        }
    }

    pub fn earlier_count(&self) -> usize {
        self.earlier.len()
    }

    /// Where a result of an earlier run is.
    pub fn find(&self, index: u32) -> Option<Range<u64>> {
        let (_, start, length) =
            self.earlier[self.earlier.binary_search_by_key(&index, |entry| entry.0).ok()?];
        Some(start.into()..u64::from(start + length))
    }

    pub fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.reader.as_ref().ok_or(io::ErrorKind::NotFound)?.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }

    pub fn has_room_for(&self, bytes: u64) -> bool {
        !self.is_broken && self.end + HEAD_BYTES + bytes <= MOST_BYTES
    }

    /// It must have room, and exactly so many `bytes` must be pushed next.
    pub fn begin(&mut self, index: u32, bytes: u64) {
        if self.writer.is_none() && !self.is_broken {
            self.writer = self.open_to_write().ok().map(BufWriter::new);
        }
        self.push([index, bytes as u32].map(u32::to_le_bytes).as_flattened());
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.end += bytes.len() as u64;
        self.is_broken =
            self.is_broken || self.writer.as_mut().is_none_or(|file| file.write_all(bytes).is_err());
    }

    /// Returns whether all that was pushed is in the file.
    pub fn flush(&mut self) -> bool {
        self.is_broken = self.is_broken || self.writer.as_mut().is_some_and(|file| file.flush().is_err());
        !self.is_broken
    }

    /// If it may be what fills the executors' disk, it drops what this run has added, and takes no more.
    pub fn give_way(&mut self) -> bool {
        let Some(writer) = self.writer.take_if(|_| self.may_share_disk) else { return false };
        self.is_broken = true;
        let earlier_end = self.earlier.iter().map(|(_, start, length)| start + length).max();
        writer.into_parts().0.set_len(earlier_end.unwrap_or(0).into()).is_ok()
    }

    fn open_to_write(&self) -> io::Result<File> {
        let path = path_of(self.job).ok_or(io::ErrorKind::NotFound)?;
        let dir = path.parent().ok_or(io::ErrorKind::NotFound)?;
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let mut file = File::options().create(true).write(true).truncate(false).open(&path)?;
        file.try_lock()?;
        file.set_len(self.end)?;
        file.seek(SeekFrom::End(0))?;
        for other in fs::read_dir(dir)?.flatten().map(|entry| entry.path()).filter(|other| *other != path) {
            let age = fs::metadata(&other).and_then(|it| it.modified()).ok().and_then(|at| at.elapsed().ok());
            if age > Some(KEPT_FOR) && File::open(&other).is_ok_and(|other| other.try_lock().is_ok()) {
                drop(fs::remove_file(other));
            }
        }
        Ok(file)
    }
}
