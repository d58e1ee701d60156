//! The baseline: the least that three copies need.
//!
//! The relay appends each request to a file, forwards it over loopback TCP to two followers that append it too, and
//! answers when both have. It checks nothing and batches nothing.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use anyhow::{Context, Result};

use crate::client::{Topic, connect, read_frame};
use crate::load::{Figures, Workload};

/// Runs a workload against a new relay in a process of its own.
pub fn measure(dir: &Path, workload: Workload) -> Result<Figures> {
    let dir = tempfile::tempdir_in(dir)?;
    let mut relay = Command::new(env::current_exe()?);
    relay.args(["serve-relay", "--dir"]).arg(dir.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut relay = relay.spawn()?;
    let address = relay.stdout.take().and_then(|out| BufReader::new(out).lines().next());
    let figures = workload.run(&Topic::led_by("relay", vec![address.context("the relay ended")??; 6]));
    relay.wait()?;
    figures
}

/// Serves until its standard input closes.
pub fn serve(dir: &Path) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?);
    let dir = dir.to_owned();
    thread::spawn(move || {
        for (index, client) in listener.incoming().flatten().enumerate() {
            let path = dir.join(index.to_string());
            thread::spawn(move || lead(client, &path));
        }
    });
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

fn lead(mut client: TcpStream, path: &Path) -> Result<()> {
    client.set_nodelay(true)?;
    let mut followers = [start_follower(path.with_extension("1"))?, start_follower(path.with_extension("2"))?];
    let mut acks = [BufReader::new(followers[0].try_clone()?), BufReader::new(followers[1].try_clone()?)];
    let mut answers = client.try_clone()?;
    thread::spawn(move || {
        let mut success = [0; 52];
        success[3] = 48;
        while acks.iter_mut().all(|ack| ack.read_exact(&mut [0]).is_ok()) && answers.write_all(&success).is_ok() {}
    });
    let (mut log, mut frame) = (File::create(path)?, Vec::new());
    while read_frame(&mut client, &mut frame).is_ok() {
        log.write_all(&frame)?;
        followers.iter_mut().try_for_each(|follower| follower.write_all(&frame))?;
    }
    Ok(())
}

fn start_follower(path: PathBuf) -> Result<TcpStream> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let to_follower = connect(&listener.local_addr()?.to_string())?;
    let mut from_leader = listener.accept()?.0;
    from_leader.set_nodelay(true)?;
    let (mut log, mut frame) = (File::create(path)?, Vec::new());
    thread::spawn(move || {
        while read_frame(&mut from_leader, &mut frame).is_ok()
            && log.write_all(&frame).is_ok()
            && from_leader.write_all(&[0]).is_ok()
        {}
    });
    Ok(to_follower)
}
