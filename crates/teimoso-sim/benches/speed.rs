//! Attempts simulated a second on one core, and peak memory as the run grows longer.
//!
//! `cargo bench -p teimoso-sim --bench speed`. It fails if either misses its target. Linux only.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::{
    fs,
    process::ExitCode,
    time::{Duration, Instant},
};

use teimoso_sim::{Options, Results, Scene, simulate};

const LEAST_ATTEMPTS_A_SECOND: f64 = 1e6;
const MOST_GROWTH_KIB: u64 = 512;

/// Requests that reached the upstream, under all the policies run.
fn requests(scene: Scene, options: &Options) -> u64 {
    match simulate(scene, options, &mut |_| ()).unwrap().results {
        Results::Outcomes(rows) => rows.iter().map(|row| row.requests).sum(),
        Results::Contention(_) => panic!("contention does not drive whole calls"),
    }
}

fn peak_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

fn main() -> ExitCode {
    // The peak never falls, so this goes before the scenes that hold more calls.
    let peaks = [2, 20, 200].map(|minutes| {
        let options = Options {
            duration: Some(Duration::from_secs(60 * minutes)),
            failure_rate: Some(0.05),
            policies: vec!["wait".to_owned()],
            ..Options::default()
        };
        let (requests, peak) = (requests(Scene::Blip, &options), peak_kib());
        println!("blip for {minutes:>3} min {requests:>9} attempts  peak memory {peak} KiB");
        peak
    });
    let mut met = peaks[2] <= peaks[0] + MOST_GROWTH_KIB;

    let sole_tier = |scene: &Scene| ![Scene::Layers, Scene::Contention].contains(scene);
    for scene in Scene::ALL.map(|(scene, ..)| scene).into_iter().filter(sole_tier) {
        let mut speeds = [(); 3].map(|()| {
            let started = Instant::now();
            requests(scene, &Options::default()) as f64 / started.elapsed().as_secs_f64()
        });
        speeds.sort_by(f64::total_cmp);
        println!("{:<9} {:.1} million attempts a second", scene.name(), speeds[1] / 1e6);
        met &= speeds[1] >= LEAST_ATTEMPTS_A_SECOND;
    }
    println!("{}", if met { "targets met" } else { "a target was missed" });
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
