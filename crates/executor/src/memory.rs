//! How much memory this process may use.

use std::{fs, path::Path, process::Command};

/// The machine's, or less if a cgroup says so.
pub(crate) fn limit() -> Option<u64> {
    if !cfg!(target_os = "linux") {
        let answer = Command::new("/usr/sbin/sysctl").args(["-n", "hw.memsize"]).output().ok()?;
        return String::from_utf8_lossy(&answer.stdout).trim().parse().ok();
    }
    let of_machine = kilobytes(&fs::read_to_string("/proc/meminfo").ok()?, "MemTotal:");
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    of_machine.into_iter().chain(cgroup_limit(&membership, Path::new("/sys/fs/cgroup"))).min()
}

/// In bytes, a line such as `MemTotal: 4 kB`.
pub(crate) fn kilobytes(text: &str, label: &str) -> Option<u64> {
    let amount = text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
    Some(amount.parse::<u64>().ok()? << 10)
}

/// The least on the way up, in either version. A container sees its own cgroup as the root.
fn cgroup_limit(membership: &str, root: &Path) -> Option<u64> {
    let hierarchies =
        membership.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
            ("", path) => Some((root.to_owned(), path, "memory.max")),
            ("memory", path) => Some((root.join("memory"), path, "memory.limit_in_bytes")),
            _ => None,
        });
    let files = hierarchies.flat_map(|(root, path, file)| {
        Path::new(path).ancestors().map(move |cgroup| root.join(cgroup).join(file))
    });
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_above_a_process_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("job/memory.max", "4096\n"),
            ("job/step/memory.max", "max\n"),
            ("other/memory.max", "1\n"),
            ("memory/memory.limit_in_bytes", "8192\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        }
        let limits = ["0::/job/step\n", "5:cpu:/other\n4:memory:/docker/abc\n0::/\n", "0::/\n"];
        assert_eq!(
            limits.map(|membership| cgroup_limit(membership, root.path())),
            [Some(4096), Some(8192), None]
        );
    }
}
