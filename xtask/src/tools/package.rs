//! A pinned package: its line in a list, and conda's two archive formats.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};

use crate::{digest::sha256_hex, interrupt::Interruptible};

pub struct Package<'a> {
    /// Within the channel, such as `linux-64/etcd-3.4.16-ha8f183a_0.tar.bz2`.
    pub path: &'a str,
    sha256: &'a str,
}

impl<'a> Package<'a> {
    pub fn parse_list(list: &'a str) -> Result<Vec<Self>> {
        let lines = list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        lines
            .map(|line| {
                let (path, sha256) = line.split_once(' ').with_context(|| format!("`{line}` is not `PATH SHA256`"))?;
                Ok(Self { path, sha256 })
            })
            .collect()
    }

    pub fn verify(&self, archive: &[u8]) -> Result<()> {
        let actual = sha256_hex(archive);
        ensure!(actual == self.sha256, "its SHA-256 is {actual}, but xtask/packages pins {}", self.sha256);
        Ok(())
    }

    /// Unlike conda, this leaves the build prefix inside files as it is. These programs find their libraries by
    /// relative paths, and need nothing else from the prefix.
    pub fn unpack(&self, archive: &[u8], prefix: &Path) -> Result<()> {
        if self.path.ends_with(".tar.bz2") {
            unpack_tar(bzip2::bufread::MultiBzDecoder::new(archive), prefix)
        } else {
            unpack_tar(zstd::Decoder::with_buffer(conda_payload(archive)?)?, prefix)
        }
    }
}

/// A `.conda` file is an uncompressed zip, in which `pkg-*.tar.zst` holds the files to install.
fn conda_payload(archive: &[u8]) -> Result<&[u8]> {
    let zip = rawzip::ZipArchive::from_slice(archive)?;
    let mut entries = zip.entries();
    while let Some(entry) = entries.next_entry()? {
        if entry.file_path().as_ref().starts_with(b"pkg-") {
            let (start, end) = zip.get_entry(entry.wayfinder())?.compressed_data_range();
            return Ok(&archive[usize::try_from(start)?..usize::try_from(end)?]);
        }
    }
    bail!("it holds no pkg-*.tar.zst")
}

fn unpack_tar(tar: impl Read, prefix: &Path) -> Result<()> {
    for entry in tar::Archive::new(Interruptible(tar)).entries()? {
        let mut entry = entry?;
        // Every package has metadata of the same names there.
        if !entry.path()?.starts_with("info") {
            entry.unpack_in(prefix)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_that_differs_from_its_pin_is_refused() {
        let list = format!("# a comment\nnoarch/a.conda {}\n", sha256_hex(b"pinned"));
        let packages = Package::parse_list(&list).unwrap();
        assert!(packages[0].verify(b"pinned").is_ok());
        assert!(packages[0].verify(b"altered").is_err());
    }
}
