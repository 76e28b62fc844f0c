//! A stage for tests, which keeps its bytes in memory.

use std::io::Write;
use std::sync::{Arc, Mutex};

use rowpump_connector::Stage;
use rowpump_job::Result;

#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<Vec<u8>>>);

impl Memory {
    pub fn bytes(&self) -> Vec<u8> {
        self.0.lock().unwrap().clone()
    }
}

impl Write for Memory {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Stage for Memory {
    fn finish(self: Box<Self>) -> Result<u64> {
        Ok(0)
    }
}
