//! Headers and whole frames. Frames given to the decoders exclude the four-byte length prefix;
//! the encoders write it.

use bytes::{Buf, Bytes};

use crate::{ApiKey, DecodeError, Reader, Request, Response, Splice, Str, Wire, Writer};

/// The most array elements that one request may hold, at all depths together.
pub const MAX_REQUEST_ELEMENTS: usize = 500_000;

/// Higher than for requests, because Metadata lists every replica of every partition.
const MAX_RESPONSE_ELEMENTS: usize = 20_000_000;

/// What precedes every request.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestHeader {
    pub api_key: ApiKey,
    pub api_version: i16,
    pub correlation_id: i32,
    pub client_id: Option<Str>,
}

impl RequestHeader {
    /// Takes the header off the front of `frame`, leaving the body. The version is not checked,
    /// because an ApiVersions request that is too new must still be answered.
    pub fn decode(frame: &mut Bytes) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(frame, 0, false, 0);
        let key = i16::read(&mut reader)?;
        let header = Self {
            api_key: ApiKey::from_code(key).ok_or(DecodeError::UnknownApi(key))?,
            api_version: Wire::read(&mut reader)?,
            correlation_id: Wire::read(&mut reader)?,
            client_id: Wire::read(&mut reader)?,
        };
        if header.api_key.is_flexible(header.api_version) {
            reader.tagged_fields(&mut |_, _| Ok(()))?;
        }
        let length = frame.len() - reader.remaining();
        frame.advance(length);
        Ok(header)
    }
}

/// Decodes the body that [`RequestHeader::decode`] left. Like Kafka, it ignores trailing bytes.
pub fn decode_request<R: Request>(body: &Bytes, version: i16) -> Result<R, DecodeError> {
    decode_counted(body, version).map(|(request, _)| request)
}

/// As [`decode_request`], and also says how many array elements the request has.
pub fn decode_counted<R: Request>(body: &Bytes, version: i16) -> Result<(R, usize), DecodeError> {
    check_version(R::KEY, version)?;
    let mut reader = Reader::new(body, version, R::KEY.is_flexible(version), MAX_REQUEST_ELEMENTS);
    Ok((R::read(&mut reader)?, MAX_REQUEST_ELEMENTS - reader.elements_left))
}

/// Appends a request's frame to `out`.
pub fn encode_request<R: Request>(out: &mut Vec<u8>, correlation_id: i32, client_id: &str, version: i16, request: &R) {
    write_frame(out, &mut Vec::new(), version, &|writer| {
        (R::KEY as i16).write(writer);
        version.write(writer);
        correlation_id.write(writer);
        Str::from(client_id).write(writer);
        writer.flexible = R::KEY.is_flexible(version);
        if writer.flexible {
            writer.begin_tagged_fields();
        }
        request.write(writer);
    });
}

/// Decodes a response's frame into its correlation ID and body.
pub fn decode_response<R: Response>(frame: &Bytes, version: i16) -> Result<(i32, R), DecodeError> {
    check_version(R::KEY, version)?;
    let mut reader = Reader::new(frame, version, R::KEY.is_flexible(version), MAX_RESPONSE_ELEMENTS);
    let correlation_id = i32::read(&mut reader)?;
    if response_header_has_tags(R::KEY, version) {
        reader.tagged_fields(&mut |_, _| Ok(()))?;
    }
    Ok((correlation_id, R::read(&mut reader)?))
}

/// Appends a response's frame to `out`. The response must hold no [`crate::Records::Spliced`].
pub fn encode_response<R: Response>(out: &mut Vec<u8>, correlation_id: i32, version: i16, response: &R) {
    let mut splices = Vec::new();
    encode_response_spliced(out, &mut splices, correlation_id, version, response);
    debug_assert!(splices.is_empty(), "spliced records need encode_response_spliced");
}

/// Appends a response's frame to `out`, and to `splices` one entry for each
/// [`crate::Records::Spliced`], in order. The length prefix counts the spliced bytes.
pub fn encode_response_spliced<R: Response>(
    out: &mut Vec<u8>,
    splices: &mut Vec<Splice>,
    correlation_id: i32,
    version: i16,
    response: &R,
) {
    write_frame(out, splices, version, &|writer| {
        correlation_id.write(writer);
        if response_header_has_tags(R::KEY, version) {
            writer.begin_tagged_fields();
        }
        writer.flexible = R::KEY.is_flexible(version);
        response.write(writer);
    });
}

fn write_frame(out: &mut Vec<u8>, splices: &mut Vec<Splice>, version: i16, write: &dyn Fn(&mut Writer<'_>)) {
    let (start, earlier_splices) = (out.len(), splices.len());
    out.extend_from_slice(&[0; 4]);
    write(&mut Writer::new(out, splices, version, false));
    let spliced: usize = splices[earlier_splices..].iter().map(|splice| splice.length).sum();
    let length = (out.len() - start - 4 + spliced) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// A client reads the ApiVersions response before it knows which versions the broker has, so that
/// header never changes.
fn response_header_has_tags(key: ApiKey, version: i16) -> bool {
    key != ApiKey::ApiVersions && key.is_flexible(version)
}

fn check_version(key: ApiKey, version: i16) -> Result<(), DecodeError> {
    if key.versions().contains(&version) {
        Ok(())
    } else {
        Err(DecodeError::UnsupportedVersion { api: key.name(), version })
    }
}
