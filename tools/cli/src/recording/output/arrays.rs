//! Outputs as NumPy's arrays, one for each port.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use tickwell_bundle::{App, Port};
use tickwell_models::internal::npy::{self, Header};
use tickwell_runtime::{Sink, Step};
use zip::ZipWriter;

use super::spool::Spool;
use super::{Format, values};
use crate::atomic::Draft;
use crate::npz;

pub struct Arrays {
    /// Whether it is a `.npy` file.
    is_bare: bool,
    arrays: Vec<(Port, Spool)>,
    ticks: usize,
}

impl Arrays {
    pub fn new(app: &App, is_bare: bool, folder: &Path) -> Result<Self, String> {
        let count = app.outputs.len();
        if is_bare && count != 1 {
            return Err(format!("a .npy file holds one array, not {count}; name the file .npz"));
        }
        let arrays = app.outputs.iter().map(|output| (output.port.clone(), Spool::new(folder))).collect();
        Ok(Self { is_bare, arrays, ticks: 0 })
    }
}

impl Sink for Arrays {
    fn write(&mut self, _: &Step, output: &[f32]) -> io::Result<()> {
        self.arrays.iter_mut().try_for_each(|(_, spool)| spool.make_room())?;
        for (port, spool) in &mut self.arrays {
            npy::encode(port.dtype, values(port, output), &mut spool.pending);
        }
        self.ticks += 1;
        Ok(())
    }
}

impl Format for Arrays {
    fn finish(&mut self, file: &mut BufWriter<Draft<'_>>) -> io::Result<()> {
        let shape = |port: &Port| [&[self.ticks], port.shape.as_slice()].concat();
        if let (true, [(port, spool)]) = (self.is_bare, self.arrays.as_mut_slice()) {
            file.write_all(&Header::encode(port.dtype, &shape(port)))?;
            return spool.copy_to(file);
        }
        let mut archive = ZipWriter::new(file);
        for (port, spool) in &mut self.arrays {
            npz::start_array(&mut archive, &port.name, port.dtype, &shape(port))?;
            spool.copy_to(&mut archive)?;
        }
        Ok(archive.finish().map(drop)?)
    }
}
