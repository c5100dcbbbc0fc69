//! The job of one PE that a program is when no launcher started it.

use std::collections::HashMap;

use super::{Bootstrap, BootstrapError, Result};

#[derive(Default)]
pub(super) struct Single {
    values: HashMap<String, Vec<u8>>,
}

impl Bootstrap for Single {
    fn protocol(&self) -> &'static str {
        "none"
    }

    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn node_leaders(&mut self) -> Result<Vec<u32>> {
        Ok(vec![0])
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.values.insert(key.to_owned(), value.to_vec());
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        Ok(())
    }

    fn get(&mut self, pe: usize, key: &str) -> Result<Vec<u8>> {
        let value = self.values.get(key).filter(|_| pe == 0);
        value.cloned().ok_or_else(|| BootstrapError::unpublished(pe, key))
    }

    fn set_active(&mut self, _active: bool) {}

    fn finalize(&mut self) {}

    fn abort(&mut self, _status: i32, message: Option<&str>) {
        super::show(message);
    }
}
