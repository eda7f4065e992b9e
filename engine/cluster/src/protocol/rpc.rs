//! The requests that members send each other, and their responses.
//!
//! A request is answered by one frame, whose header is a `Result` with a text as its error.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::encoding::{LogPosition, Vote};

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// This is 1 if there is a namespace, so that a release without them refuses the request.
    pub shard: u32,
    /// The default namespace goes without its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The id that the sender takes the receiver to have. Raft's requests count only if it is right.
    pub to: Option<u64>,
    #[serde(rename = "ask")]
    pub rpc: Rpc,
}

#[derive(Serialize, Deserialize)]
pub enum Rpc {
    /// The response is a `Status`.
    Status,
    /// The frame's body holds the entries. The response is an [`AppendResult`].
    Append {
        #[serde(rename = "ballot")]
        vote: Vote,
        previous: Option<LogPosition>,
        committed: Option<LogPosition>,
    },
    /// The response is a [`VoteResult`]. A pre-vote changes nothing.
    Vote {
        #[serde(rename = "ballot")]
        vote: Vote,
        last: Option<LogPosition>,
        is_handover: bool,
        #[serde(rename = "is_trial")]
        is_pre_vote: bool,
    },
    #[serde(rename = "TakeOver")]
    TransferLeader {
        #[serde(rename = "ballot")]
        vote: Vote,
        #[serde(rename = "heir")]
        successor: u64,
        last: Option<LogPosition>,
        /// The sender knows that the core of this epoch has ended.
        ended_epoch: Option<u64>,
    },
    /// The body holds the applied state. The image follows in frames up to an empty one, and then a `Vote` comes back.
    Snapshot {
        #[serde(rename = "ballot")]
        vote: Vote,
    },
    /// The response comes once the store has the entries up to this one.
    Store { index: u64 },
    /// The body holds the preamble. After the response, the connection carries the requests of one client of the API.
    Relay { from: String },
    /// The response is a `Terms`, and then the connection is a link for all the node's other clients.
    Link { from: String, version: String, link_version: u32, is_gateway: bool },
}

#[derive(Serialize, Deserialize)]
pub enum AppendResult {
    All,
    UpTo(Option<LogPosition>),
    Conflict,
    #[serde(rename = "Outvoted")]
    HigherVote(Vote),
}

#[derive(Serialize, Deserialize)]
pub struct VoteResult {
    #[serde(rename = "ballot")]
    pub vote: Vote,
    pub is_granted: bool,
    pub last: Option<LogPosition>,
    /// The voter has had no part in a leader's lease for this long.
    #[serde(default)]
    pub silence: Duration,
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;
    use crate::protocol::status::Status;

    fn assert_round_trip<T: Serialize + DeserializeOwned>(json: &str) {
        let json = json.replace("VOTE", r#"{"term":1,"candidate":2,"has_won":true}"#);
        let json = json.replace("POSITION", r#"{"term":1,"index":3}"#);
        assert_eq!(serde_json::to_string(&serde_json::from_str::<T>(&json).unwrap()).unwrap(), json);
    }

    #[test]
    fn a_vote_of_format_1_says_that_a_leader_may_just_have_been_heard() {
        let json = r#"{"ballot":{"term":1,"candidate":2,"has_won":false},"is_granted":true,"last":null}"#;
        assert_eq!(serde_json::from_str::<VoteResult>(json).unwrap().silence, Duration::ZERO);
    }

    #[test]
    fn the_names_on_the_wire_are_those_that_every_release_knows() {
        for rpc in [
            r#""Status""#,
            r#"{"Append":{"ballot":VOTE,"previous":POSITION,"committed":POSITION}}"#,
            r#"{"Vote":{"ballot":VOTE,"last":POSITION,"is_handover":false,"is_trial":true}}"#,
            r#"{"TakeOver":{"ballot":VOTE,"heir":4,"last":POSITION,"ended_epoch":1}}"#,
            r#"{"Snapshot":{"ballot":VOTE}}"#,
            r#"{"Relay":{"from":"a"}}"#,
        ] {
            assert_round_trip::<Request>(&format!(r#"{{"shard":0,"to":5,"ask":{rpc}}}"#));
        }
        assert_round_trip::<Vec<AppendResult>>(r#"["All",{"UpTo":POSITION},"Conflict",{"Outvoted":VOTE}]"#);
        assert_round_trip::<VoteResult>(
            r#"{"ballot":VOTE,"is_granted":true,"last":POSITION,"silence":{"secs":1,"nanos":0}}"#,
        );
        assert_round_trip::<Status>(concat!(
            r#"{"id":1,"name":"a","version":"1","format":2,"link_version":1,"fingerprint":3,"is_blank":false,"has_own_data":false,"#,
            r#""is_disk_low":false,"applied":4,"epoch":5,"led_by":"a","#,
            r#""seats":{"a":{"address":"a:1","has_vote":true,"ids":[1]}},"gateways":[]}"#
        ));
    }
}
