//! The retry budget: retries add a bounded share to the load.

use super::{
    sync::{Mutex, PerThread},
    time::Time,
    window::Window,
};
use crate::policy::tables::Budget as Rules;

#[derive(Debug, Default)]
pub struct Budget {
    firsts: PerThread<Window>,
    retries: Mutex<Window>,
}

/// The budget's trailing window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Balance {
    pub spent: u64,
    pub allowed: f64,
}

impl Budget {
    #[inline]
    pub fn first_attempt(&self, now: Time, rules: &Rules) {
        if rules.enabled {
            self.firsts.write(|firsts| firsts.add(now, rules.window));
        }
    }

    /// Takes one retry, if there is one.
    pub fn grant(&self, now: Time, rules: &Rules) -> bool {
        if !rules.enabled {
            return true;
        }
        let allowed = self.allowed(now, rules);
        let retries = self.retries.lock();
        let granted = (retries.at_most(now, rules.window) as f64) < allowed;
        if granted {
            retries.add(now, rules.window);
        }
        granted
    }

    pub fn balance(&self, now: Time, rules: &Rules) -> Option<Balance> {
        rules.enabled.then(|| Balance {
            spent: self.retries.lock().at_most(now, rules.window),
            allowed: self.allowed(now, rules),
        })
    }

    fn allowed(&self, now: Time, rules: &Rules) -> f64 {
        let firsts: u64 = self.firsts.iter().map(|firsts| firsts.at_least(now, rules.window)).sum();
        let allowed =
            (rules.ratio * firsts as f64).max(rules.min_per_second * rules.window.as_secs_f64());
        // 0.1 × 30 is a hair over 3, which would grant a fourth.
        allowed * (1.0 - 1e-12)
    }
}
