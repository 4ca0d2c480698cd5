use crate::{stderr, stdout, teimoso};

fn assert_examples(command: &[&str]) {
    let help = stdout(&teimoso(command).arg("--help").output().unwrap());
    assert!(help.contains("\nExample"), "{command:?} has no example:\n{help}");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    for name in listed.map_while(|line| line.strip_prefix("  ")?.split(' ').next()) {
        if !["", "help"].contains(&name) {
            assert_examples(&[command, &[name]].concat());
        }
    }
}

#[test]
fn every_help_has_an_example() {
    assert_examples(&[]);
}

#[test]
fn completions_name_the_subcommands() {
    for shell in ["bash", "zsh", "fish", "PowerShell"] {
        let output = teimoso(&["completions", shell]).output().unwrap();
        assert!(output.status.success());
        assert!(stdout(&output).contains("completions"), "{shell}");
    }
}

#[test]
fn an_unknown_subcommand_exits_2_with_the_nearest() {
    let output = teimoso(&["completion"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(stderr(&output).contains("'completions'"));
}

#[test]
fn a_closed_pipe_is_not_a_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = teimoso(&["completions", "bash"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), stderr(&output).as_str()), (Some(0), ""));
}
