//! Replication frames, in both directions, and the handshake.
#![no_main]

#[allow(dead_code)]
#[path = "../../../broker/src/replication/frames.rs"]
mod frames;

use bytes::Bytes;
use frames::{Down, Hello, Up, Welcome};
use paceline_protocol::encoding::checksum;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let frame = Bytes::copy_from_slice(data);
    if let Ok(Up::Report(partition, message)) = Up::decode(frame.clone()) {
        let mut again = Vec::new();
        frames::put_report(&mut again, partition, message);
        assert_eq!(Up::decode(Bytes::from(again).slice(4..)).unwrap(), Up::Report(partition, message));
    }
    if let Ok(Down::Response(partition, message, batches)) = Down::decode(frame) {
        let mut again = Vec::new();
        frames::put_response(&mut again, partition, message, batches.len());
        again.extend_from_slice(&batches);
        assert_eq!(Down::decode(Bytes::from(again).slice(4..)).unwrap(), Down::Response(partition, message, batches));
    }
    // In a sound envelope, so that the input reaches the decoder behind the checksum.
    let mut sealed = [&b"PLRP\0\x01\0"[..], &(data.len() as u32).to_be_bytes(), data].concat();
    sealed.extend_from_slice(&checksum(&sealed).to_be_bytes());
    let _ = (frames::get_handshake::<Hello>(&sealed), frames::get_handshake::<Welcome>(&sealed));
});
