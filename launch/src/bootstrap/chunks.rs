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
        store: impl Fn(&str, &str) -> Result<()>,
    ) -> Result<()> {
        let text = hex::encode(value) + ".";
        for (chunk, start) in (0..text.len()).step_by(self.max_value).enumerate() {
            store(&self.name(pe, key, chunk)?, &text[start..text.len().min(start + self.max_value)])?;
        }
        Ok(())
    }

    /// What `pe` put under `key`, from the chunks that `lookup` finds by name.
    pub fn get(
        self,
        pe: usize,
        key: &str,
        lookup: impl Fn(&str) -> Result<Option<String>>,
    ) -> Result<Vec<u8>> {
        let mut text = String::new();
        let mut chunk = 0;
        while !text.ends_with('.') {
            text +=
                &lookup(&self.name(pe, key, chunk)?)?.ok_or_else(|| BootstrapError::unpublished(pe, key))?;
            chunk += 1;
        }
        hex::decode(&text[..text.len() - 1]).map_err(|_| {
            BootstrapError(format!(
                "the launcher damaged what PE {pe} published under {key:?}; use oshrun, mpiexec, prterun or srun --mpi=pmix"
            ))
        })
    }

    fn name(self, pe: usize, key: &str, chunk: usize) -> Result<String> {
        let name = format!("os-{key}-{pe}-{chunk}");
        if name.len() > self.max_key || !name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'=') {
            return Err(BootstrapError::bad_key(key));
        }
        Ok(name)
    }
}
