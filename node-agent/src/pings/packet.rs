//! The only thing that agents send each other. A request and its answer have the same size.

/// Known only to those who can read the run directory's meeting place.
pub type Secret = [u8; 16];

#[derive(Clone, Copy)]
pub struct Packet {
    /// The agent that is to answer.
    pub agent: u32,
    /// On the caller's clock; it ties the answer to the request.
    pub sent_ns: u64,
    /// Zero in a request.
    pub arrived_ns: u64,
    pub answered_ns: u64,
}

impl Packet {
    pub const BYTES: usize = 48;

    pub fn write(self, secret: Secret) -> [u8; Packet::BYTES] {
        let mut bytes = [0; Packet::BYTES];
        let words =
            [self.agent.into(), self.sent_ns, self.arrived_ns, self.answered_ns].map(u64::to_le_bytes);
        bytes[..16].copy_from_slice(&secret);
        bytes[16..].copy_from_slice(words.as_flattened());
        bytes
    }

    /// `None` for anything of another size or without the secret.
    pub fn read(bytes: &[u8], secret: Secret) -> Option<Packet> {
        let (&[agent, sent, arrived, answered], []) = bytes.strip_prefix(&secret)?.as_chunks() else {
            return None;
        };
        let [agent, sent_ns, arrived_ns, answered_ns] =
            [agent, sent, arrived, answered].map(u64::from_le_bytes);
        Some(Packet { agent: agent as u32, sent_ns, arrived_ns, answered_ns })
    }
}
