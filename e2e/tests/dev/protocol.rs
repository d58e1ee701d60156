//! Producing and fetching, request by request.
