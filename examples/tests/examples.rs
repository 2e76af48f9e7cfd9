//! Runs each example, and checks the story that it tells.

use std::process::Command;

#[test]
fn the_late_write_of_a_paused_holder_is_refused() {
    let output = Command::new(env!("CARGO_BIN_EXE_paused-holder")).output().unwrap();
    let told = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{told}");
    for line in ["accepted bob's write", "refused alice's write", "the balance is 250", "is_held() is false"]
    {
        assert!(told.contains(line), "{told}");
    }
}
