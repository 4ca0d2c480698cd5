//! The scenes, and what each is before a user changes it.

use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::world::{Failures, Traffic, World};

/// A kind of trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scene {
    Noise,
    Skew,
    Poison,
    Brownout,
    Blip,
    Outage,
    Overload,
    Herd,
    Layers,
    Contention,
}

impl Scene {
    /// Each scene with its name and what it shows.
    pub const ALL: [(Self, &str, &str); 10] = [
        (Self::Noise, "noise", "One request in ten fails at random"),
        (Self::Skew, "skew", "Errors come back much faster than successes"),
        (Self::Poison, "poison", "Every fourth call fails however often it is tried"),
        (Self::Brownout, "brownout", "Six requests in ten fail at random"),
        (Self::Blip, "blip", "The upstream is down for 5 s"),
        (Self::Outage, "outage", "The upstream is down for 60 s"),
        (Self::Overload, "overload", "A busy upstream stalls for 5 s, and its queue grows"),
        (Self::Herd, "herd", "5,000 clients fail at the same instant"),
        (Self::Layers, "layers", "Two and three tiers each try three times"),
        (Self::Contention, "contention", "Clients race to write one row, under each jitter"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL.iter().find(|(scene, ..)| *scene == self).map_or("", |(_, name, _)| name)
    }

    /// None for `contention`, whose clients meet each other and no upstream's fault.
    pub(crate) fn world(self) -> Option<World> {
        let secs = Duration::from_secs;
        let healthy = World {
            traffic: Traffic::Steady { rate: 1000.0, processes: 1 },
            duration: secs(120),
            latency: Duration::from_millis(50),
            failures: Failures::Random,
            failure_rate: 0.0,
            fault: None,
            stalls: false,
            capacity: None,
            longest_queue: None,
            timeout: None,
        };
        let down = |from, to| World { fault: Some(secs(from)..secs(to)), ..healthy.clone() };
        Some(match self {
            Self::Noise => World { failure_rate: 0.1, duration: secs(600), ..healthy },
            Self::Skew => World {
                failures: Failures::Quick(Duration::from_millis(10)),
                failure_rate: 0.1,
                latency: secs(3),
                ..healthy
            },
            Self::Poison => World {
                traffic: Traffic::Steady { rate: 10.0, processes: 1 },
                duration: secs(3600),
                failures: Failures::Poisoned,
                failure_rate: 0.25,
                ..healthy
            },
            Self::Brownout => World { failure_rate: 0.6, ..healthy },
            Self::Blip => down(30, 35),
            Self::Outage => down(30, 90),
            Self::Overload => World {
                stalls: true,
                capacity: Some(1200.0),
                timeout: Some(secs(1)),
                ..down(30, 35)
            },
            Self::Herd => World {
                traffic: Traffic::Herd { clients: 5000 },
                duration: secs(40),
                capacity: Some(1000.0),
                longest_queue: Some(Duration::from_millis(250)),
                ..down(0, 2)
            },
            Self::Layers => {
                World { traffic: Traffic::Steady { rate: 200.0, processes: 1 }, ..down(30, 90) }
            }
            Self::Contention => return None,
        })
    }
}

impl Serialize for Scene {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
