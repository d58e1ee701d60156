//! Produced batches. The input patches a sound batch, whose length and checksum are then made right again.
#![no_main]

use paceline_protocol::encoding::checksum;
use paceline_records::{Batch, Builder, Codec, HEADER_BYTES, Rules, admit};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&[shape, settings], patch)) = data.split_first_chunk() else { return };
    let mut builder = Builder::new();
    (0..=shape >> 6).for_each(|index| builder.push(index.into(), Some(&[index]), Some(b"value value value")));
    let mut batch = builder.compress(Codec::ALL[usize::from(shape & 7) % 5]).unwrap().0.to_vec();
    if shape & 8 == 0 {
        batch.splice(HEADER_BYTES.., patch.iter().copied());
    } else {
        let length = batch.len();
        patch.as_chunks().0.iter().for_each(|&[at, byte]| batch[usize::from(at) % length] = byte);
    }
    let (length, sum) = (batch.len() as u32 - 12, checksum(&batch[21..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&sum.to_be_bytes());
    // A follower reads the marker of any batch whose checksum holds.
    let _ = Batch::parse(&batch).map(|batch| batch.marker());
    let rules = Rules {
        require_keys: settings & 8 != 0,
        log_append_time: settings & 16 != 0,
        codec: Codec::ALL.get(usize::from(settings & 7)).copied(),
        ..Rules::default()
    };
    let Ok((admitted, header)) = admit(batch.into(), &rules, 1000) else { return };
    let batch = Batch::parse(&admitted).unwrap();
    batch.verify().unwrap();
    // Compaction must be able to rewrite whatever was admitted.
    let (records, mut rebuilt) = (batch.records().unwrap(), Builder::replacing(&batch.header, Some(i64::MAX)));
    records.iter().for_each(|record| rebuilt.keep(&record.unwrap()));
    let (rebuilt, rebuilt_header) = rebuilt.finish();
    assert_eq!(rebuilt_header.records, header.records);
    assert!(Batch::parse(&rebuilt).unwrap().records().unwrap().iter().eq(records.iter()));
});
