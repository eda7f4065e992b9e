//! Runs `lanemq passwd`. The password is never an argument, which other users of the machine could see.

use std::io::{IsTerminal, stdin};

use anyhow::{Result, ensure};
use lanemq_runtime::without_bom;

pub fn run() -> Result<()> {
    println!("{}", lanemq_runtime::hash_password(read()?.as_bytes())?);
    Ok(())
}

pub fn read() -> Result<String> {
    let password = if stdin().is_terminal() {
        let password = rpassword::prompt_password("Password: ")?;
        ensure!(password == rpassword::prompt_password("Again: ")?, "the two passwords differ");
        password
    } else {
        stdin().lines().next().transpose()?.unwrap_or_default()
    };
    let password = without_bom(password.as_bytes());
    ensure!(!password.is_empty(), "the password is empty: type one, or pipe it in");
    Ok(String::from_utf8(password.into())?)
}
