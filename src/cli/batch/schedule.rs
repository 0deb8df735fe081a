//! Keeps several runs under way, each on a thread. While one waits for its model, another has the worker.

use std::collections::{HashMap, VecDeque};
use std::num::NonZero;
use std::sync::Arc;
use std::sync::mpsc::channel;

use anyhow::anyhow;
use kopt_harness::support::cancel::Cancel;

use super::Batch;
use super::member::{Member, Standing};
use crate::cli::{Failure, session};
use crate::pool::WorkerSlot;
use crate::settings::{Device, WorkerAddress};

const JOBS: u32 = 8;
/// A run is worth an iteration beside the neediest if it has this share of that one's promise.
const NEARLY_AS_NEEDY: f64 = 0.5;

pub(super) struct Post {
    pub place: WorkerAddress,
    pub station: Arc<WorkerSlot>,
    pub cancel: Cancel,
}

/// Each run that is under way, with its post and the iterations that it will have had.
type Running = HashMap<usize, (usize, u32)>;

impl Batch<'_> {
    pub(super) fn work(&self, members: &mut [Member]) -> Result<(), Failure> {
        let mut queue: VecDeque<usize> =
            (0..members.len()).filter(|number| self.is_due(&members[*number])).collect();
        let (jobs, mut running) = (self.args.jobs.unwrap_or(JOBS) as usize, Running::new());
        if queue.is_empty() && self.neediest(members, &running).is_none() {
            return Ok(());
        }
        let (posts, (sender, results)) = (self.posts(jobs), channel());
        let (mut open, mut homes): (Vec<usize>, HashMap<usize, usize>) =
            ((0..posts.len()).collect(), HashMap::new());
        std::thread::scope(|scope| {
            loop {
                queue.retain(|number| self.is_due(&members[*number]));
                while running.len() < jobs && self.context.cancel.check().is_ok() {
                    let first = queue.pop_front().map(|number| (number, None));
                    let Some((number, iterations)) = first.or_else(|| self.neediest(members, &running))
                    else {
                        break;
                    };
                    let home = homes.get(&number).copied().filter(|post| open.contains(post));
                    let post = home
                        .unwrap_or_else(|| choose(&posts, &open, members[number].place.as_ref(), &running));
                    homes.insert(number, post);
                    running.insert(number, (post, iterations.unwrap_or(0)));
                    let (sender, post, has_others) = (sender.clone(), &posts[post], open.len() > 1);
                    scope.spawn(move || {
                        let member = self.guarded(number, iterations, post);
                        let is_down = has_others && member.status == Standing::Failed && self.is_down(post);
                        drop(sender.send((number, member, is_down)))
                    });
                }
                self.use_idle(&posts, &mut open, &running);
                let Some((number, member, is_down)) =
                    (!running.is_empty()).then(|| results.recv().ok()).flatten()
                else {
                    break;
                };
                let post = running.remove(&number).map_or(0, |(post, _)| post);
                members[number] = member;
                if is_down && open.iter().any(|other| *other != post) {
                    self.context.console.warn(&format!("going on without {}", posts[post].place));
                    open.retain(|other| *other != post);
                    members[number] = self.look(number);
                }
                queue.extend((!open.contains(&post)).then_some(number));
            }
        });
        Ok(self.context.cancel.check().map_err(|cancelled| anyhow!(cancelled))?)
    }

    /// An idle worker takes over from those that never came. With none such, it gives up its allocation.
    fn use_idle(&self, posts: &[Post], open: &mut Vec<usize>, running: &Running) {
        let is_idle = |post: &&usize| running.values().all(|(at, _)| at != *post);
        let idle: Vec<&Post> = open.iter().filter(is_idle).map(|post| &posts[*post]).collect();
        if idle.iter().any(|post| post.station.has_served()) {
            let is_queued =
                |post: &mut usize| posts[*post].place.command.is_some() && posts[*post].station.is_queued();
            for queued in open.extract_if(.., is_queued).map(|post| &posts[post]) {
                self.context
                    .console
                    .note(&format!("going on without {}, which has not answered yet", queued.place));
                queued.cancel.request();
            }
        }
        if running.values().all(|(post, _)| open.contains(post)) {
            idle.iter().filter(|post| post.place.command.is_some()).for_each(|post| post.station.close());
        }
    }

    fn guarded(&self, number: usize, iterations: Option<u32>, post: &Post) -> Member {
        let failed = |_| Member {
            status: Standing::Failed,
            error: Some("it failed inside kopt".into()),
            prospect: None,
            ..self.look(number)
        };
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.advance(number, iterations, post)))
            .unwrap_or_else(failed)
    }

    fn is_down(&self, post: &Post) -> bool {
        let mut lab = session::lab(&self.settings.at(&post.place), &self.args.bench, self.context);
        (lab.station, lab.cancel, lab.allow_unconfined) = (post.station.clone(), post.cancel.clone(), true);
        lab.machine().is_err() && self.context.cancel.check().is_ok()
    }

    /// The emulator has no times to disturb, so it gets a worker for each core.
    fn posts(&self, jobs: usize) -> Vec<Post> {
        let places = session::lab(&self.settings, &self.args.bench, self.context).places();
        let is_emulator = places == [WorkerAddress { command: None, device: Some(Device::Cpu) }];
        let each = if is_emulator {
            std::thread::available_parallelism().map_or(1, NonZero::get).min(jobs)
        } else {
            1
        };
        let places = places.into_iter().flat_map(|place| std::iter::repeat_n(place, each));
        places
            .map(|place| Post { place, station: WorkerSlot::new(), cancel: self.context.cancel.child() })
            .collect()
    }

    /// The run that gets the next iteration of the budget, with its new total.
    fn neediest(&self, members: &[Member], running: &Running) -> Option<(usize, Option<u32>)> {
        let granted = |(number, member): (usize, &Member)| {
            running.get(&number).map_or(0, |(_, to)| *to).max(member.iterations)
        };
        let is_known = running.values().all(|(_, iterations)| *iterations > 0);
        (is_known
            && self.purse.limit().is_none()
            && members.iter().enumerate().map(granted).sum::<u32>() < self.budget?)
            .then_some(())?;
        let open =
            members.iter().enumerate().filter(|(_, member)| member.iterations < self.settings.max_iterations);
        let gains: Vec<_> =
            open.filter_map(|(number, member)| Some((number, member.prospect?.winnable()))).collect();
        let least = NEARLY_AS_NEEDY * gains.iter().map(|(_, gain)| *gain).fold(0.0, f64::max);
        let free = gains.into_iter().filter(|(number, gain)| *gain > least && !running.contains_key(number));
        free.min_by(|a, b| b.1.total_cmp(&a.1))
            .map(|(number, _)| (number, Some(members[number].iterations + 1)))
    }
}

/// The least busy post. A run goes back to its own card if it can, where its times still hold.
fn choose(posts: &[Post], open: &[usize], last: Option<&WorkerAddress>, running: &Running) -> usize {
    let load = |post: usize| running.values().filter(|(at, _)| *at == post).count();
    let is_own = |place: &WorkerAddress| {
        last.is_some_and(|last| {
            last.command == place.command && place.device.is_none_or(|device| last.device == Some(device))
        })
    };
    open.iter().copied().min_by_key(|post| (!is_own(&posts[*post].place), load(*post))).unwrap_or(0)
}
