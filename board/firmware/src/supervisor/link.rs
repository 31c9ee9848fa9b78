//! The supervisor's end of the link. What changes the board goes to the supervisor's loop as an [`Order`];
//! the rest is answered here, or passed on to the runtime or to the filesystem's server.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_setfl};

use crate::console::{self, say};
use crate::error::refusal;
use crate::process::spawn;
use crate::runtime::{CONTROL_SOCKET, RECORD_FILE, ROWS_SOCKET, TRACE_FILE};
use crate::serial::server::{Answer, answer, listen, open_port, serve};
use crate::serial::{Client, NOT_RUNNING, Request, RunFiles, RunLink};
use crate::site::Site;
use crate::update::{PACKAGE_BYTES, PublicKey};

const REOPEN_PAUSE: Duration = Duration::from_secs(1);
/// In the scratch folder, for the fleet's agent. It asks for no key, since the agent has checked a signature already.
pub(super) const AGENT_SOCKET: &str = "agent.sock";

pub(super) struct Order {
    pub(super) request: Request,
    pub(super) body: Vec<u8>,
    pub(super) answer: Sender<Answer>,
}

/// One conversation.
#[derive(Clone)]
struct Link {
    orders: Sender<Order>,
    scratch: PathBuf,
    /// An update stays in memory until it is whole and checked, so a bad one harms no slot.
    upload: Vec<u8>,
    upload_limit: u64,
    run: RunLink,
}

/// Serves the site's serial port and its sockets.
pub(super) fn start(site: &Site, slot_bytes: Option<u64>, orders: Sender<Order>) -> io::Result<()> {
    let (scratch, upload_limit) = (site.scratch.clone(), slot_bytes.unwrap_or(PACKAGE_BYTES));
    let files = RunFiles {
        control: scratch.join(CONTROL_SOCKET),
        store: Some(site.state().into()),
        trace: Some(scratch.join(TRACE_FILE)),
        record: Some(scratch.join(RECORD_FILE)),
        fs: site.knowledge.first().cloned(),
    };
    let run = RunLink::new(files).with_log(console::log);
    let link = Link { orders, scratch, upload: Vec::new(), upload_limit, run };
    let key = site.settings.key;
    let agent = site.has_net().then(|| (link.scratch.join(AGENT_SOCKET), None));
    for (path, key) in site.socket.clone().map(|path| (path, Some(key))).into_iter().chain(agent) {
        let mut link = link.clone();
        listen(&path, key, move |request, body| link.handle(request, body))?;
    }
    if let Some(path) = site.settings.link.clone() {
        let baud = site.settings.baud;
        spawn("serial", move || link.serve_port(&path, baud, key))?;
    }
    Ok(())
}

impl Link {
    /// A USB adapter may come late, and come again.
    fn serve_port(mut self, path: &std::path::Path, baud: u32, key: PublicKey) {
        let mut has_warned = false;
        loop {
            let served = open_port(path, baud).and_then(|port| {
                fcntl_setfl(&port, OFlags::empty())?;
                serve(port, Some(key), |request, body| self.handle(request, body))
            });
            if let (Err(error), false) = (served, has_warned) {
                say!("warning: no link on {} for now: {error}", path.display());
                has_warned = true;
            }
            std::thread::sleep(REOPEN_PAUSE);
        }
    }

    fn handle(&mut self, request: Request, body: Vec<u8>) -> Answer {
        match request {
            Request::Ctl { .. } | Request::Fetch { .. } | Request::Fs { .. } => {
                self.run.handle(request, &body)
            }
            Request::Uploaded => answer(self.upload.len()),
            Request::Upload { offset } => self.receive(offset, &body),
            Request::Stage => {
                let update = std::mem::take(&mut self.upload);
                self.order(request, update)
            }
            Request::Switch => {
                let answer = self.order(request, self.upload.clone());
                // An update that has to wait need not be sent again.
                if !answer.as_ref().is_ok_and(|(why_not, _)| why_not.is_string()) {
                    self.upload = Vec::new();
                }
                answer
            }
            Request::Feed => {
                self.order(Request::Feed, Vec::new()).and_then(|_| self.pass_on(&request, &body))
            }
            Request::Describe | Request::Outputs { .. } => self.pass_on(&request, &body),
            _ => self.order(request, body),
        }
    }

    fn order(&self, request: Request, body: Vec<u8>) -> Answer {
        let (answer, answered) = mpsc::channel();
        let _ = self.orders.send(Order { request, body, answer });
        answered.recv().map_err(|_| refusal("the firmware is stopping"))?
    }

    fn pass_on(&self, request: &Request, body: &[u8]) -> Answer {
        Client::open(&self.scratch.join(ROWS_SOCKET), 0, None)
            .map_err(|_| refusal(NOT_RUNNING))?
            .exchange(request, body)
    }

    fn receive(&mut self, offset: u64, bytes: &[u8]) -> Answer {
        if offset == 0 {
            self.upload = Vec::new();
        }
        if offset != self.upload.len() as u64 {
            return Err(refusal("the upload was interrupted; send the update again"));
        }
        if offset + bytes.len() as u64 > self.upload_limit {
            let limit = self.upload_limit;
            return Err(refusal(format!(
                "a slot holds {limit} bytes; flash an image with a larger --slot-size"
            )));
        }
        self.upload
            .try_reserve(bytes.len())
            .map_err(|_| refusal("the board has no memory for the update"))?;
        self.upload.extend_from_slice(bytes);
        answer(())
    }
}
