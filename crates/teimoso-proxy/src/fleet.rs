//! The gateway's place in a fleet, from one configuration to the next.

use teimoso::{
    Fleet, FleetError,
    internal::{
        clock,
        engine::{Engine, Time},
        fleet::Host,
    },
};

use crate::{
    config::FleetConfig,
    state::{Live, Snapshot},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Membership(Option<(FleetConfig, Fleet)>);

impl Membership {
    /// What `config` asks for: this same one, with its connection, if nothing in it has changed.
    pub fn next(&self, config: Option<&FleetConfig>) -> Result<Self, FleetError> {
        match config {
            _ if config == self.0.as_ref().map(|(config, _)| config) => Ok(self.clone()),
            Some(config) => Ok(Self(Some((config.clone(), config.builder.clone().start()?)))),
            None => Ok(Self(None)),
        }
    }

    /// Puts every upstream in the fleet, or takes every one out.
    pub fn apply(&self, snapshot: &Snapshot) {
        for upstream in &snapshot.upstreams {
            let routes = upstream.config.routes.iter().chain([&upstream.config.base]);
            let policies: Vec<_> = routes.map(|route| &route.policy).collect();
            match &self.0 {
                Some((_, fleet)) => fleet.enrol(&upstream.live, &policies),
                None => upstream.live.engine.leave_fleet(clock::now()),
            }
        }
    }
}

impl Host for Live {
    fn engine(&self) -> &Engine {
        &self.engine
    }

    fn now(&self) -> Time {
        clock::now()
    }
}
