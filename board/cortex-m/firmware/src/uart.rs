//! The queues of the two UARTs: the link's, and the devices'.

use core::cell::RefCell;

use cortex_m::interrupt::{Mutex, free};
use heapless::Deque;
use heapless::deque::DequeView;

use crate::config::{BAUDS, PACKET_BYTES, RECEIVE_BYTES, SEND_BYTES};
use crate::{chip, fault, interrupts};

pub const LINK: u8 = 0;
/// A whole request can wait while the flash is erased, with some of its bytes escaped.
const LINK_RECEIVE_BYTES: usize = PACKET_BYTES + PACKET_BYTES / 8;
const LINK_SEND_BYTES: usize = 32;

struct Queues<const RECEIVE: usize, const SEND: usize>(Deque<u8, RECEIVE>, Deque<u8, SEND>);

static OF_LINK: Mutex<RefCell<Queues<LINK_RECEIVE_BYTES, LINK_SEND_BYTES>>> = Queues::new();
static OF_DEVICES: Mutex<RefCell<Queues<RECEIVE_BYTES, SEND_BYTES>>> = Queues::new();

impl<const RECEIVE: usize, const SEND: usize> Queues<RECEIVE, SEND> {
    const fn new() -> Mutex<RefCell<Self>> {
        Mutex::new(RefCell::new(Self(Deque::new(), Deque::new())))
    }
}

/// Lends a UART's queues of received bytes, and of bytes to send.
fn with<T>(uart: u8, work: impl FnOnce(&mut DequeView<u8>, &mut DequeView<u8>) -> T) -> T {
    free(|cs| {
        let (link, devices) =
            (&mut *OF_LINK.borrow(cs).borrow_mut(), &mut *OF_DEVICES.borrow(cs).borrow_mut());
        let (received, unsent): (&mut DequeView<u8>, &mut DequeView<u8>) =
            if uart == LINK { (&mut link.0, &mut link.1) } else { (&mut devices.0, &mut devices.1) };
        work(received, unsent)
    })
}

/// Moves bytes between the queues and the UARTs. What a full queue cannot take is lost, and a checksum shows it.
pub fn serve() {
    for uart in (0..).zip(BAUDS).filter_map(|(uart, baud)| baud.and(Some(uart))) {
        with(uart, |received, unsent| {
            while let Some(byte) = chip::read(uart) {
                _ = received.push_back(byte);
            }
            while unsent.front().is_some_and(|&byte| chip::write(uart, byte)) {
                unsent.pop_front();
            }
        });
    }
}

#[inline(never)]
pub fn receive(uart: u8) -> Option<u8> {
    with(uart, |received, _| received.pop_front())
}

#[inline(never)]
pub fn received(uart: u8) -> usize {
    with(uart, |received, _| received.storage_len())
}

pub fn is_sending(uart: u8) -> bool {
    with(uart, |_, unsent| !unsent.is_empty())
}

/// Queues all of `bytes`, or none if there is no room. After a fault the queues are not to be trusted, and it waits.
#[inline(never)]
pub fn send(uart: u8, bytes: &[u8]) -> bool {
    if BAUDS[usize::from(uart)].is_none() {
        return true;
    }
    if fault::has_failed() {
        bytes.iter().for_each(|&byte| while !chip::write(uart, byte) {});
        return true;
    }
    let has_room = with(uart, |_, unsent| {
        let has_room = unsent.storage_capacity() - unsent.storage_len() >= bytes.len();
        bytes.iter().filter(|_| has_room).for_each(|&byte| _ = unsent.push_back(byte));
        has_room
    });
    if has_room {
        interrupts::raise();
    }
    has_room
}

/// Queues a byte on the link, however long that takes. The last of a packet or a line is followed by
/// [`interrupts::raise`].
#[inline(never)]
pub fn put(byte: u8) {
    if BAUDS[usize::from(LINK)].is_none() || fault::has_failed() {
        send(LINK, &[byte]);
        return;
    }
    let is_queued = || with(LINK, |_, unsent| unsent.push_back(byte).is_ok());
    if !is_queued() {
        interrupts::raise();
        while !is_queued() {
            cortex_m::asm::wfi();
        }
    }
}
