//! What happens to the API, and when.

use std::time::Duration;

use teimoso_mock::Config;
use tokio::time::interval;

use super::lane::Lane;
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum Weather {
    Calm,
    Noise,
    LostAnswers,
    Outage,
}

pub struct Act {
    weather: Weather,
    pub seconds: u32,
    pub title: &'static str,
}

const fn act(weather: Weather, seconds: u32) -> Act {
    let title = match weather {
        Weather::Calm => "calm",
        Weather::Noise => "noise: one request in ten gets a 503",
        Weather::LostAnswers => "lost answers: one payment in ten is charged, and its answer lost",
        Weather::Outage => "outage: every request gets a 503",
    };
    Act { weather, seconds, title }
}

pub const STORY: &[Act] = &[
    act(Weather::Noise, 3),
    act(Weather::LostAnswers, 3),
    act(Weather::Outage, 4),
    act(Weather::Calm, 3),
];

/// Repeated for as long as the demo is kept running.
pub const ENCORE: &[Act] = &[
    act(Weather::Calm, 8),
    act(Weather::Noise, 10),
    act(Weather::Calm, 8),
    act(Weather::LostAnswers, 8),
    act(Weather::Calm, 10),
    act(Weather::Outage, 5),
    act(Weather::Calm, 11),
];

impl Act {
    fn behaviour(&self) -> std::result::Result<Config, teimoso_mock::Error> {
        let api = Config::default().latency("20ms".parse()?);
        Ok(match self.weather {
            Weather::Calm => api,
            Weather::Noise => api.failures(0.1, "503".parse()?),
            Weather::LostAnswers => api.failures(0.1, "504:commit,reset:commit".parse()?),
            Weather::Outage => api.script("503".parse()?),
        })
    }
}

/// Has every lane make `rate` payments a second for as long as the act lasts.
pub async fn play(act: &Act, rate: u32, lanes: &mut [Lane], paid: impl Fn()) -> Result {
    for lane in &mut *lanes {
        act.behaviour().and_then(|behaviour| lane.mock.set(behaviour)).map_err(Error::failed)?;
        lane.count_outage(act.weather == Weather::Outage);
    }
    let mut ticks = interval(Duration::from_secs(1) / rate);
    ticks.tick().await;
    for _ in 0..act.seconds * rate {
        lanes.iter_mut().for_each(Lane::pay);
        paid();
        ticks.tick().await;
    }
    Ok(())
}
