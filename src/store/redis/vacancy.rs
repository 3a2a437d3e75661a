//! The claim that a read makes on a key that does not exist, which saves a miss one round trip.

use std::sync::Arc;

use redis::Value;

use super::{
    Shared,
    net::Response,
    permit::{Listing, RedisPermit, TERM, Ticket, recipe_text},
    request::Request,
    tags::Stamps,
};
use crate::store::Claim;

/// A claim to send with a read, and the place for its permit.
pub struct Bid<'a> {
    store: &'a Arc<Shared>,
    claim: Claim<'a>,
    permit: &'a mut Option<RedisPermit>,
}

impl<'a> Bid<'a> {
    /// `None` for a load with tags. Its claim must hold their stamps, which take a trip to learn.
    pub fn new(
        store: &'a Arc<Shared>,
        claim: Claim<'a>,
        permit: &'a mut Option<RedisPermit>,
    ) -> Option<Self> {
        (claim.need.tags.is_empty() && !claim.may_add_tags).then_some(Self { store, claim, permit })
    }

    /// From here on the claim may be listed, whether or not we stay for the reply.
    ///
    /// It is sent only once. A try that was held up could otherwise list it again after a write had
    /// voided it, and its load would then store what it read before that write.
    pub fn add_to<'r>(&self, read: Request<'r>) -> (Request<'r>, Listing) {
        let ticket = Ticket::new(&self.claim);
        let call = read.and_at_most_once().text(&ticket.id).text(recipe_text(&self.claim));
        let call = call.millis(TERM).millis(ticket.placeholder_lifetime);
        (call, Listing::new(self.store.clone(), ticket))
    }

    /// Takes the permit out of the reply, which then says that the key holds nothing.
    pub fn settle(self, listing: Listing, reply: &mut Response<Value>) {
        if let Value::Int(key_life) = reply.value {
            let (stamps, key_life) = (Stamps::default(), u64::try_from(key_life).ok());
            *self.permit = Some(RedisPermit::new(listing, stamps, None, &reply.link, key_life));
            reply.value = Value::Nil;
        } else if !reply.is_repeated {
            listing.disarm();
        }
    }
}
