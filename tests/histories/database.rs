//! The journal's database, as both kinds of history use it.

use fastrand::Rng;
use teimoso_store::{
    Secrets,
    simulation::{Luck, Process, Simulation},
};

/// Makes one commit in `odds` fail, and loses the reply to as many.
pub fn make_unreliable(database: &Simulation, mut luck: Rng, odds: u8) {
    database.set_luck(move || match luck.u8(..odds) {
        0 => Luck::Fails,
        1 => Luck::ReplyLost,
        _ => Luck::Works,
    });
}

/// Starts a process as a supervisor would, trying again while the database fails.
pub fn start_process(database: &Simulation, secrets: &Secrets) -> Process {
    (0..1000).find_map(|_| database.start_process(secrets.clone()).ok()).unwrap()
}
