//! Receipts and handles: a leased message's number with its first deadline or its position, signed for a subscription.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use keylane_lanes::{Handle, Receipt};
use keylane_model::{Position, SubscriptionId, Time};
use sha2::Sha256;

/// What is signed with a claim keeps one kind from passing for the other.
#[derive(Clone, Copy)]
struct Kind {
    prefix: &'static str,
    signed: &'static str,
}

const RECEIPT: Kind = Kind { prefix: "rc_", signed: "" };
const HANDLE: Kind = Kind { prefix: "rh_", signed: "handle" };
const CLAIM_BYTES: usize = 16;
const RECEIPT_BYTES: usize = CLAIM_BYTES + 14;

pub(crate) struct Signer(Hmac<Sha256>);

impl Signer {
    pub fn new(key: [u8; 32]) -> Self {
        Self(Hmac::new_from_slice(&key).expect("HMAC takes a key of any length"))
    }

    pub fn sign(&self, subscription: SubscriptionId, receipt: Receipt) -> String {
        self.seal(RECEIPT, subscription, [receipt.number, receipt.first_deadline.as_millis()])
    }

    pub fn sign_handle(&self, subscription: SubscriptionId, handle: Handle) -> String {
        self.seal(HANDLE, subscription, [handle.number, handle.position.bits()])
    }

    /// What each receipt says, if this subscription gave it out.
    pub fn verify(&self, subscription: SubscriptionId, receipts: &[String]) -> Vec<Option<Receipt>> {
        receipts.iter().map(|text| self.verify_one(subscription, text)).collect()
    }

    pub fn verify_one(&self, subscription: SubscriptionId, text: &str) -> Option<Receipt> {
        let [number, first_deadline] = self.open(RECEIPT, subscription, text)?;
        Some(Receipt { number, first_deadline: Time::from_millis(first_deadline) })
    }

    pub fn verify_handle(&self, subscription: SubscriptionId, text: &str) -> Option<Handle> {
        let [number, position] = self.open(HANDLE, subscription, text)?;
        Some(Handle { number, position: Position::from_bits(position) })
    }

    fn seal(&self, kind: Kind, subscription: SubscriptionId, words: [u64; 2]) -> String {
        let mut bytes = [0; RECEIPT_BYTES];
        let (claim, tag) = bytes.split_at_mut(CLAIM_BYTES);
        claim.copy_from_slice(words.map(u64::to_be_bytes).as_flattened());
        let mac = self.mac(kind, subscription, claim).finalize().into_bytes();
        tag.copy_from_slice(&mac[..RECEIPT_BYTES - CLAIM_BYTES]);
        let mut text = String::with_capacity(kind.prefix.len() + RECEIPT_BYTES / 3 * 4) + kind.prefix;
        BASE64_URL_SAFE_NO_PAD.encode_string(bytes, &mut text);
        text
    }

    fn open(&self, kind: Kind, subscription: SubscriptionId, text: &str) -> Option<[u64; 2]> {
        let mut bytes = [0; RECEIPT_BYTES];
        let length = BASE64_URL_SAFE_NO_PAD.decode_slice(text.strip_prefix(kind.prefix)?, &mut bytes).ok()?;
        let (claim, tag) = bytes.split_at(CLAIM_BYTES);
        self.mac(kind, subscription, claim).verify_truncated_left(tag).ok().filter(|()| length == RECEIPT_BYTES)?;
        Some([0, 1].map(|index| u64::from_be_bytes(claim.as_chunks().0[index])))
    }

    fn mac(&self, kind: Kind, subscription: SubscriptionId, claim: &[u8]) -> Hmac<Sha256> {
        self.0.clone().chain_update(subscription.0.to_be_bytes()).chain_update(claim).chain_update(kind.signed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_works_only_unchanged_and_where_it_was_given_out() {
        let (signer, id, first_deadline) = (Signer::new([1; 32]), SubscriptionId(7), Time::from_millis(5000));
        let claim = Receipt { number: 9, first_deadline };
        let receipt = [signer.sign(id, claim)];
        assert_eq!(signer.verify(id, &receipt), [Some(claim)]);
        assert_eq!(signer.verify(SubscriptionId(8), &receipt), [None]);
        assert_eq!(Signer::new([2; 32]).verify(id, &receipt), [None]);

        let [text] = receipt;
        let changed = (0..text.len()).flat_map(|at| {
            let other = if &text[at..=at] == "A" { "B" } else { "A" };
            [text[..at].to_owned(), format!("{}{other}{}", &text[..at], &text[at + 1..])]
        });
        let changed: Vec<_> = changed.chain([format!("{text}AAAA")]).collect();
        assert!(signer.verify(id, &changed).iter().all(Option::is_none));
    }
}
