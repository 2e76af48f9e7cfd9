//! A process's memory and CPU time, as `/proc` gives them.

use std::{fs, time::Duration};

use anyhow::{Context, Result};

/// How much memory a process has resident. Only Linux says so in this way.
pub fn resident_bytes(pid: u32) -> Result<u64> {
    memory(pid, "VmRSS:")
}

/// The most that it has ever had.
pub fn peak_bytes(pid: u32) -> Result<u64> {
    memory(pid, "VmHWM:")
}

fn memory(pid: u32, field: &str) -> Result<u64> {
    let path = format!("/proc/{pid}/status");
    let status = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    let kib = line.and_then(|kib| kib.trim().parse::<u64>().ok());
    Ok(1024 * kib.with_context(|| format!("{path} gives no {field} has the process ended?"))?)
}

/// The memory of a process and its children, with each page that they share counted once.
pub fn proportional_bytes(pid: u32) -> Result<u64> {
    let weigh = |pid: &str| {
        let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        rollup
            .lines()
            .find_map(|line| line.strip_prefix("Pss:")?.strip_suffix("kB")?.trim().parse::<u64>().ok())
    };
    let children =
        fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).context("cannot list children")?;
    let own = weigh(&pid.to_string()).context("cannot weigh the server: has it ended?")?;
    Ok(1024 * (own + children.split_whitespace().filter_map(weigh).sum::<u64>()))
}

/// The CPU time of all of a process's threads, in the kernel too. Only Linux says so in this way.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    const TICK_MS: u64 = 10;
    let path = format!("/proc/{pid}/stat");
    let stat = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    // The program's name, in brackets, may have spaces in it.
    let (_, fields) = stat.rsplit_once(") ").with_context(|| format!("{path} is malformed"))?;
    let ticks: Result<u64, _> = fields.split(' ').skip(11).take(2).map(str::parse::<u64>).sum();
    Ok(Duration::from_millis(TICK_MS * ticks?))
}
