//! Writing a receive's reply. It gives serde's bytes, but faster, since serde escapes each field's name every time.

use std::ops::Range;

use serde::Serialize;

use super::{DeliveryDetails, ReceivedDetails};
use crate::Time;

impl ReceivedDetails {
    /// Appends what `serde_json::to_writer` would, in less time.
    #[doc(hidden)]
    pub fn write_json(&self, json: &mut Vec<u8>) {
        let (Self { messages, acks, steps }, mut times) = (self, Default::default());
        json.extend(br#"{"messages":["#);
        for (place, message) in messages.iter().enumerate() {
            json.extend((place > 0).then_some(b','));
            message.write_json(json, &mut times);
        }
        write(json, r#"],"acks":"#, acks);
        write(json, r#","steps":"#, steps);
        json.push(b'}');
    }
}

impl DeliveryDetails {
    fn write_json(&self, json: &mut Vec<u8>, [last_published, last_expiry]: &mut [LastTime; 2]) {
        let Self {
            id,
            offset,
            key,
            payload,
            headers,
            published_at,
            attempt,
            fence,
            receipt,
            lease_expires_at,
            state,
            encoding,
            content_type,
        } = self;
        write(json, r#"{"id":"#, id);
        write(json, r#","offset":"#, offset);
        write(json, r#","key":"#, key);
        write(json, r#","payload":"#, payload);
        write(json, r#","headers":"#, headers);
        last_published.write(json, r#","published_at":"#, *published_at);
        write(json, r#","attempt":"#, attempt);
        write(json, r#","fence":"#, fence);
        write(json, r#","receipt":"#, receipt);
        last_expiry.write(json, r#","lease_expires_at":"#, *lease_expires_at);
        write(json, r#","state":"#, state);
        encoding.iter().for_each(|encoding| write(json, r#","encoding":"#, encoding));
        content_type.iter().for_each(|content_type| write(json, r#","content_type":"#, content_type));
        json.push(b'}');
    }
}

/// A field's last time, and where the field stands in the reply. Neighbours mostly share their times.
#[derive(Default)]
struct LastTime(Option<(Time, Range<usize>)>);

impl LastTime {
    fn write(&mut self, json: &mut Vec<u8>, before: &str, time: Time) {
        match &self.0 {
            Some((last, field)) if *last == time => json.extend_from_within(field.clone()),
            _ => {
                let start = json.len();
                write(json, before, &time);
                self.0 = Some((time, start..json.len()));
            }
        }
    }
}

/// Inlined, so that `before` is copied without a call.
#[inline(always)]
fn write(json: &mut Vec<u8>, before: &str, value: &impl Serialize) {
    json.extend_from_slice(before.as_bytes());
    serde_json::to_writer(json, value).expect("replies are plain data");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        MessageId, Position, StreamId,
        wire::{Encoding, Payload, ReceiptResult, ReceiptStatus, StepResult, StepStatus},
    };

    const TEXT: &str = "[a\"\\\\\n\u{1}é]{0,4}";

    fn delivery((shape, text, number): &(u8, String, u64)) -> DeliveryDetails {
        let has = |bit: u8| shape >> bit & 1 == 1;
        let [published_at, lease_expires_at] = [0, 1].map(|bit| Time::from_millis(has(bit).into()));
        let payload = Payload::from_json(format!("[ {} ]", serde_json::json!(text))).unwrap();
        let due = has(2).then_some(published_at);
        DeliveryDetails {
            id: MessageId { stream: StreamId(*number), position: Position::from_bits(*number), due },
            offset: *number,
            key: format!("\"\\é{number}").parse().unwrap(),
            state: has(3).then(|| Payload::from_json(number.to_string()).unwrap()),
            payload,
            headers: has(4).then(|| (text.clone(), text.clone())).into_iter().collect(),
            published_at,
            attempt: (*shape).into(),
            fence: !number,
            receipt: text.clone(),
            lease_expires_at,
            encoding: has(5).then_some(Encoding::Base64),
            content_type: has(6).then(|| "text/plain; charset=\"utf-8\"".parse().unwrap()),
        }
    }

    proptest! {
        #[test]
        fn a_reply_is_written_as_serde_writes_it(
            messages in prop::collection::vec((any::<u8>(), TEXT, any::<u64>()), 0..6),
            receipts in prop::collection::vec(TEXT, 0..3),
            before in TEXT,
        ) {
            let ack = |receipt| ReceiptResult { receipt, status: ReceiptStatus::Ok, lease_expires_at: None };
            let acks = receipts.iter().cloned().map(ack).collect();
            let steps = receipts.into_iter().map(|receipt| StepResult::new(receipt, StepStatus::Ok)).collect();
            let reply = ReceivedDetails { messages: messages.iter().map(delivery).collect(), acks, steps };
            let mut json = before.clone().into_bytes();
            reply.write_json(&mut json);
            prop_assert_eq!(String::from_utf8(json).unwrap(), before + &serde_json::to_string(&reply).unwrap());
        }
    }
}
