//! Bytes in a launcher's store of short strings: hexadecimal digits and a full stop, cut into chunks that fit.

use super::{BootstrapError, Result};

/// The limits of a store, without a C string's terminator.
#[derive(Clone, Copy, Default)]
pub(super) struct Chunks {
    pub max_key: usize,
    pub max_value: usize,
}

impl Chunks {
    /// Hands `store` the name and the text of each chunk of what `pe` puts under `key`.
    pub fn put(
        self,
        pe: usize,
        key: &str,
        value: &[u8],
        mut store: impl FnMut(&str, &str) -> Result<()>,
    ) -> Result<()> {
        let text = hex::encode(value) + ".";
        for (chunk, start) in (0..text.len()).step_by(self.max_value).enumerate() {
            store(&self.name(pe, key, chunk)?, &text[start..text.len().min(start + self.max_value)])?;
        }
        Ok(())
    }

    /// What each PE put under the key beside it, from the chunks that `lookup` finds by name.
    pub fn get(
        self,
        entries: &[(usize, &str)],
        lookup: impl Fn(&[String]) -> Result<Vec<Option<String>>>,
    ) -> Result<Vec<Vec<u8>>> {
        let mut texts = vec![String::new(); entries.len()];
        for chunk in 0.. {
            let unfinished: Vec<_> =
                entries.iter().zip(&mut texts).filter(|(_, text)| !text.ends_with('.')).collect();
            if unfinished.is_empty() {
                break;
            }
            let names = unfinished.iter().map(|&(&(pe, key), _)| self.name(pe, key, chunk));
            let found = lookup(&names.collect::<Result<Vec<_>>>()?)?;
            for ((&(pe, key), text), found) in unfinished.into_iter().zip(found) {
                *text += &found.ok_or_else(|| BootstrapError::unpublished(pe, key))?;
            }
        }
        let decode = |((pe, key), text): (&(usize, &str), String)| {
            hex::decode(&text[..text.len() - 1]).map_err(|_| {
                BootstrapError(format!(
                    "the launcher damaged what PE {pe} published under {key:?}; use oshrun, mpiexec, prterun or srun --mpi=pmix"
                ))
            })
        };
        entries.iter().zip(texts).map(decode).collect()
    }

    fn name(self, pe: usize, key: &str, chunk: usize) -> Result<String> {
        let name = format!("os-{key}-{pe}-{chunk}");
        if name.len() > self.max_key || !name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'=') {
            return Err(BootstrapError::bad_key(key));
        }
        Ok(name)
    }
}
