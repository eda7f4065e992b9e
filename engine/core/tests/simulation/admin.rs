//! Short forms of the management requests that the stories use.

use lanemq_core::requests::*;
use lanemq_core::view::{Page, PageRequest};
use lanemq_core::*;

use crate::rig::Rig;

impl Rig {
    fn request<R: Request>(&mut self, request: R) -> Result<R::Reply, AdminError> {
        let reply = self.core.admin(request.into(), |_| Content::default())?;
        Ok(R::unpack(reply).expect("the reply fits the request"))
    }

    pub fn stats(&mut self) -> Stats {
        *self.request(GetStats {}).expect("there are always figures")
    }

    pub fn queue(&mut self, name: &str) -> Result<Box<view::Queue>, AdminError> {
        self.request(GetQueue { queue: name.into() })
    }

    pub fn groups(&mut self, queue: &str, page: PageRequest) -> Result<Page<view::Group>, AdminError> {
        self.request(ListGroups { queue: queue.into(), page, waiting_for: None, order: None })
    }

    /// Does one slice, and returns true once all is done.
    pub fn sweep(&mut self, sweep: &mut Sweep) -> Result<bool, AdminError> {
        let taken = std::mem::replace(sweep, Sweep::new("", SweepKind::Refresh));
        let is_done;
        (*sweep, is_done) = self.request(ContinueSweep { sweep: taken })?;
        Ok(is_done)
    }

    pub fn set_paused(&mut self, queue: &str, is_paused: bool) -> Result<(), AdminError> {
        self.request(SetPaused { queue: queue.into(), is_paused })
    }

    pub fn park(&mut self, queue: &str, group: &str) -> Result<(), AdminError> {
        self.request(ParkGroup { queue: queue.into(), group: group.into() })
    }

    pub fn resume(&mut self, queue: &str, group: &str) -> Result<(), AdminError> {
        self.request(ResumeGroup { queue: queue.into(), group: group.into() })
    }

    pub fn replay(&mut self, queue: &str, group: &str) -> Result<usize, AdminError> {
        self.request(ReplayGroup { queue: queue.into(), group: group.into() })
    }

    pub fn move_group(&mut self, queue: &str, group: &str) -> Result<String, AdminError> {
        self.request(MoveGroup { queue: queue.into(), group: group.into(), to: None })
    }

    pub fn delete_session(&mut self, client: &str) -> Result<(), AdminError> {
        self.request(DeleteSession { client: client.into() })
    }

    /// The settings also hold after a crash.
    pub fn reconfigure(&mut self, change: impl FnOnce(&mut Settings)) -> Box<Review> {
        change(&mut self.settings);
        let settings = Box::new(self.settings.clone());
        let review = self.request(Reconfigure { settings }).expect("a reload cannot fail");
        self.finish_review(review)
    }

    fn finish_review(&mut self, mut review: Box<Review>) -> Box<Review> {
        while !review.is_done() {
            review = self.request(ContinueReview { review }).expect("a review cannot fail");
        }
        review
    }

    pub fn put_user(&mut self, name: &str, keys: &str) -> Box<Review> {
        let request = PutAccount { kind: AccountKind::User, name: name.into(), keys: keys.into(), secret: None };
        let (review, _) = self.request(request).expect("the user is taken");
        self.finish_review(review)
    }

    pub fn delete_user(&mut self, name: &str) -> Box<Review> {
        let review = self.request(DeleteAccount { kind: AccountKind::User, name: name.into() }).expect("it exists");
        self.finish_review(review)
    }
}
