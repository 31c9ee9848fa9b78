//! A sensor's samples: found, timed, and moved into the row of inputs in the app's units.
//!
//! Frames wait in their UART's queue. Only the oldest sample is taken out of it, and it lies in a frame's bytes
//! whichever device it is from.

use tickwell_drivers::frame;
use tickwell_drivers::lsm6dso::Lsm6dso;
use tickwell_plan::{Dtype, EXACT_INTEGERS, Span};
use tickwell_tick::Timeline;

use crate::board::Board;
use crate::settings::{self, Imu, Source};

/// Samples that arrive together are this far apart, so that `dt` is never zero.
const LEAST_STEP_NS: u64 = 1_000;

/// When a sample was taken.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub time_ns: u64,
    pub arrival_ns: u64,
    /// Whether its time comes from a timestamp or a stated rate.
    pub is_self_timed: bool,
}

pub(crate) struct Sensor<'a, B: Board> {
    pub settings: &'static settings::Sensor,
    frame: &'a mut [u8],
    filled: usize,
    /// The sample in `frame`, until it is taken or passed over.
    pub oldest: Option<Sample>,
    /// When the last one that was taken came.
    pub taken_ns: Option<u64>,
    timeline: Timeline,
    /// When the last one came, and when none was last seen to wait.
    arrival_ns: u64,
    empty_ns: u64,
    is_hunting: bool,
    driver: Option<Lsm6dso<B::Bus, B>>,
    /// The IMU, with the chip that it turned out to be. It may be opened again in the middle of a flight.
    imu: Option<Imu>,
    /// Samples that the device overwrote, and runs of bytes that were no sample.
    pub lost: u64,
}

impl<'a, B: Board> Sensor<'a, B> {
    /// It takes its frame's bytes off `bytes`.
    pub fn new(settings: &'static settings::Sensor, bytes: &mut &'a mut [u8], now_ns: u64) -> Self {
        Self {
            settings,
            frame: bytes
                .split_off_mut(..frame::len(settings.values()))
                .expect("there is a frame for each sensor"),
            filled: 0,
            oldest: None,
            taken_ns: None,
            timeline: Timeline::new(settings.usual_period_ns),
            arrival_ns: now_ns,
            empty_ns: now_ns,
            is_hunting: false,
            driver: None,
            imu: if let Source::Imu(imu) = settings.device { Some(imu) } else { None },
            lost: 0,
        }
    }

    /// The IMU, if this is one and it has yet to be opened.
    pub fn closed_imu(&self) -> Option<Imu> {
        self.imu.filter(|_| self.driver.is_none())
    }

    pub fn install(&mut self, driver: Lsm6dso<B::Bus, B>) {
        self.imu.iter_mut().for_each(|imu| imu.chip = Some(driver.chip()));
        self.driver = Some(driver);
    }

    /// The oldest sample that waits.
    pub fn peek(&mut self, board: B, now_ns: u64) -> Option<Sample> {
        if self.oldest.is_none() {
            let arrival_ns = match self.settings.device {
                Source::Frames(uart) => self.find_frame(board, uart, now_ns),
                Source::Imu(imu) => self.read_imu(imu).then_some(now_ns),
            };
            self.oldest = arrival_ns.map(|arrival_ns| self.time(arrival_ns));
        }
        self.oldest
    }

    /// Whether another waits behind it.
    pub fn has_newer(&self, board: B) -> bool {
        matches!(self.settings.device, Source::Frames(uart) if board.received(uart) >= self.frame.len())
    }

    /// Gives the arrival of the next sound frame. It is only known to have come after the queue was last seen
    /// without one, which is a moment ago while the loop keeps up.
    fn find_frame(&mut self, board: B, uart: u8, now_ns: u64) -> Option<u64> {
        let (arrival_ns, len) = (self.empty_ns, self.frame.len());
        let mut bytes = (0..board.received(uart)).map_while(|_| board.receive(uart));
        let is_found = bytes.any(|byte| {
            self.frame[self.filled] = byte;
            self.filled += 1;
            if self.filled < len {
                return false;
            }
            let is_frame = frame::find(self.frame, self.settings.values()).is_some();
            if is_frame {
                self.filled = 0;
            } else {
                self.frame.copy_within(1.., 0);
                self.filled -= 1;
            }
            let is_sample = is_frame && self.fits();
            self.lost += u64::from(!is_sample && (is_frame || !self.is_hunting));
            self.is_hunting = !is_frame;
            is_sample
        });
        if !self.has_newer(board) {
            self.empty_ns = now_ns;
        }
        is_found.then_some(arrival_ns)
    }

    fn read_imu(&mut self, imu: Imu) -> bool {
        let Some(Ok(reading)) = self.driver.as_mut().map(Lsm6dso::read) else {
            self.driver = None;
            return false;
        };
        let Some(sample) = reading else { return false };
        let axes = |&is_acceleration| if is_acceleration { sample.acceleration } else { sample.angular_rate };
        frame::encode_from(0, imu.is_acceleration.iter().flat_map(axes), self.frame);
        self.lost += sample.lost;
        self.fits()
    }

    fn time(&mut self, arrival_ns: u64) -> Sample {
        let stamp = Some(frame::time_ns(self.frame)).filter(|_| self.imu.is_none());
        let stated_ns = self.settings.stated_period_ns;
        let is_self_timed =
            stated_ns.is_some() || stamp.is_some_and(|stamp| stamp != 0 || self.timeline.is_empty());
        let waited_ns = arrival_ns.saturating_sub(self.arrival_ns).max(LEAST_STEP_NS);
        self.arrival_ns = arrival_ns;
        let otherwise_ns = stated_ns.filter(|_| waited_ns <= self.settings.stale_ns).unwrap_or(waited_ns);
        let time_ns = self.timeline.place(stamp.map(i128::from), waited_ns, otherwise_ns);
        Sample { time_ns, arrival_ns, is_self_timed }
    }

    /// Each value of the frame, with the input and the element that take it, and the factor into their unit.
    fn values(&self) -> impl Iterator<Item = ((Span, usize, f64), f32)> {
        let elements = |&(span, factor): &(Span, f64)| (0..span.elements).map(move |at| (span, at, factor));
        self.settings.feeds.iter().flat_map(elements).zip(frame::values(self.frame))
    }

    /// Whether each input can hold its values. One that is not a float gets none that may have been rounded.
    fn fits(&self) -> bool {
        self.values().all(|((span, _, factor), value)| {
            let is_exact = span.dtype == Dtype::F16 || value.abs() < EXACT_INTEGERS;
            let one = Span { offset: 0, elements: 1, ..span };
            span.dtype == Dtype::F32
                || is_exact && one.set(&mut [0.0; 2], 0, (f64::from(value) * factor).into()).is_ok()
        })
    }

    /// Moves the oldest sample into `row`.
    pub fn take(&mut self, row: &mut [f32]) {
        self.taken_ns = self.oldest.take().map(|sample| sample.arrival_ns);
        for ((span, at, factor), value) in self.values() {
            match span.dtype {
                // The core has no instructions for doubles.
                Dtype::F32 if factor.to_bits() == 1f64.to_bits() => row[span.offset + at] = value,
                Dtype::F32 => row[span.offset + at] = (f64::from(value) * factor) as f32,
                _ => _ = span.set(row, at, (f64::from(value) * factor).into()),
            }
        }
    }
}
