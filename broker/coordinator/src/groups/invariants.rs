//! What must hold before a group's record is written, or its members are answered.

use paceline_protocol::invariant;

use super::group::{Group, State};

impl Group {
    /// After a request or a deadline has changed it. A request that waited in another phase would never be answered.
    pub(super) fn check_phase(&self) {
        let is_joining = matches!(self.state, State::Joining { .. });
        invariant!(
            is_joining || self.members.is_empty() == (self.state == State::Empty),
            "a group is empty when it has no members",
            self.id,
            self.state,
            self.members.len()
        );
        invariant!(
            (self.members.joining() == 0 || is_joining)
                && (self.members.syncing() == 0 || self.state == State::Syncing),
            "a request waits only in the phase that answers it",
            self.id,
            self.state
        );
        invariant!(
            self.state != State::Syncing || self.members.contains_key(&self.leader),
            "a new generation's leader is a member",
            self.id,
            self.leader
        );
    }

    /// Before it is stored. The next coordinator takes a record with members for a stable group.
    pub(super) fn check_generation(&self) {
        let expected = if self.members.is_empty() { State::Empty } else { State::Stable };
        invariant!(self.state == expected, "only a complete generation is stored", self.id, self.state, expected);
        for (instance, member_id) in &self.instances {
            invariant!(
                self.members.get(member_id).is_some_and(|member| member.instance_id.as_ref() == Some(instance)),
                "an instance ID names its member",
                self.id,
                instance,
                member_id
            );
        }
    }
}
