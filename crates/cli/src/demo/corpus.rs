//! The files whose words the demo counts.

use std::{
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use slackwater_model::text::count;

/// A file with a NUL this early is not text, by the rule that git and grep use.
const SNIFF_BYTES: u64 = 8000;

/// The text files under a folder, less those that are hidden or that git ignores.
pub struct Corpus {
    folder: PathBuf,
    pub(super) files: Vec<String>,
    bytes: u64,
    /// Binary, unreadable, or with a name that is not UTF-8.
    skipped: usize,
}

impl Corpus {
    pub fn find(folder: &Path) -> anyhow::Result<Self> {
        let folder = folder.canonicalize().with_context(|| format!("cannot read {}", folder.display()))?;
        let mut corpus = Self { folder, files: Vec::new(), bytes: 0, skipped: 0 };
        // A folder that was asked for counts even if a folder above ignores it.
        let mut walk = ignore::WalkBuilder::new(&corpus.folder);
        let entries = walk.parents(false).require_git(false).sort_by_file_path(Path::cmp).build().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file())) {
            match entry.path().to_str().zip(size_if_text(entry.path())) {
                Some((path, bytes)) => {
                    corpus.files.push(path.to_owned());
                    corpus.bytes += bytes;
                }
                None => corpus.skipped += 1,
            }
        }
        ensure!(
            !corpus.files.is_empty(),
            "{} has no text files; give the demo a folder that has some",
            corpus.folder.display()
        );
        Ok(corpus)
    }
}

fn size_if_text(path: &Path) -> Option<u64> {
    let (file, mut start) = (File::open(path).ok()?, Vec::new());
    (&file).take(SNIFF_BYTES).read_to_end(&mut start).ok()?;
    file.metadata().ok().filter(|_| !start.contains(&0)).map(|metadata| metadata.len())
}

impl fmt::Display for Corpus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} ({}) under {}",
            count(self.files.len(), "text file"),
            ByteSize(self.bytes),
            self.folder.display()
        )?;
        match self.skipped {
            0 => Ok(()),
            skipped => {
                write!(formatter, ", leaving out {} that cannot be read as text", count(skipped, "file"))
            }
        }
    }
}
