use teimoso_testbench::{junit::Verdict, scenario};

#[tokio::test]
async fn every_scenario_in_the_folder_passes() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scenarios");
    let scenarios = scenario::load(&[folder.into()]).unwrap();
    let played = scenario::run(&scenarios, |_| ()).await;
    let failed = played.iter().filter(|played| played.result != Verdict::Pass);
    let failures: String = failed.map(ToString::to_string).collect();
    assert!(failures.is_empty(), "{failures}");
}
