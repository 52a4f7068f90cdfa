//! Cuts a run into submits of bounded work. One long submit can trip the system's watchdog, which loses the device, and
//! after two losses Chromium blocks the site's GPU. Short ones also let the GPU start while the rest is encoded.

use std::ops::Range;

/// The operations in a submit: a fifth of a second on a phone's GPU.
const BUDGET: f64 = 2e10;
const MAX_DISPATCHES: usize = 48;
/// By how much the bounds shrink once a run has lost the device.
const CAUTION: f64 = 8.0;
/// A job with fewer workgroups than this takes as long as if it had them.
const BUSY_GROUPS: u64 = 16;
/// The submits that are sent before a run looks up, to see whether it is cancelled. Firefox can take 100 ms to answer.
const BURST: f64 = 8.0;

/// The size of a job.
#[derive(Clone, Copy)]
pub struct Load {
    pub groups: u64,
    pub flops: f64,
}

/// The work that one submit may hold.
#[derive(Clone, Copy)]
pub struct Budget {
    work: f64,
    is_cautious: bool,
}

fn work_of_group(job: Load) -> f64 {
    // Moving an element costs about as much as a few dozen operations.
    (job.flops / job.groups as f64).max(32768.0) * (BUSY_GROUPS as f64 / job.groups as f64).max(1.0)
}

impl Budget {
    /// A cautious budget cuts even a short run, so that what lost a device is never sent again as it was.
    pub fn new(jobs: &[Load], is_cautious: bool) -> Budget {
        let total = || jobs.iter().map(|&job| work_of_group(job) * job.groups as f64).sum::<f64>();
        Budget { work: if is_cautious { BUDGET.min(total()) / CAUTION } else { BUDGET }, is_cautious }
    }

    /// Whether a cautious run must do without `job`, one of `count`, since it cannot be cut any shorter.
    pub fn refuses(self, job: Load, count: usize) -> bool {
        self.is_cautious
            && (work_of_group(job) * BUSY_GROUPS.min(job.groups) as f64 > BUDGET / CAUTION
                || count == 1 && job.groups == 1)
    }

    /// The workgroups of each of a job's dispatches, and their work.
    pub fn cut(self, job: Load) -> impl Iterator<Item = (Range<u32>, f64)> {
        let (each, groups) = (work_of_group(job), job.groups);
        // Outside of caution, a cut that leaves the GPU idle would only make the whole take longer.
        let least = if self.is_cautious { 1 } else { BUSY_GROUPS };
        let step = groups.div_ceil(groups.div_ceil(((self.work / each) as u64).max(least)));
        (0..groups).step_by(step as usize).map(move |first| {
            let end = groups.min(first + step);
            (first as u32..end as u32, each * (end - first) as f64)
        })
    }

    /// Gathers dispatches with these amounts of work into submits, and those into bursts.
    pub fn bursts(self, work: impl Iterator<Item = f64>) -> Vec<Vec<Range<usize>>> {
        let mut bursts: Vec<Vec<Range<usize>>> = Vec::new();
        let (mut in_submit, mut in_burst) = (0.0, f64::INFINITY);
        for (index, work) in work.enumerate() {
            if in_burst + work > BURST * BUDGET {
                bursts.push(Vec::new());
                in_burst = 0.0;
            }
            let Some(submits) = bursts.last_mut() else { continue };
            match submits.last_mut() {
                Some(submit) if in_submit + work <= self.work && submit.len() < MAX_DISPATCHES => submit.end += 1,
                _ => {
                    submits.push(index..index + 1);
                    in_submit = 0.0;
                }
            }
            (in_submit, in_burst) = (in_submit + work, in_burst + work);
        }
        bursts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(groups: u64, flops: f64) -> Load {
        Load { groups, flops }
    }

    /// The work of each submit, by burst.
    fn submits(jobs: &[Load], is_cautious: bool) -> Vec<Vec<f64>> {
        let budget = Budget::new(jobs, is_cautious);
        let work: Vec<f64> = jobs.iter().flat_map(|&job| budget.cut(job)).map(|(_, work)| work).collect();
        let bursts = budget.bursts(work.iter().copied());
        assert!(bursts.iter().flatten().cloned().flatten().eq(0..work.len()));
        bursts.into_iter().map(|burst| burst.into_iter().map(|submit| work[submit].iter().sum()).collect()).collect()
    }

    #[test]
    fn a_long_job_is_cut_with_no_gap_and_no_submit_over_the_budget() {
        let long = job(100_003, 1e12);
        assert!(Budget::new(&[], false).cut(long).flat_map(|(groups, _)| groups).eq(0..100_003));
        let bursts = submits(&[job(7, 1e3), long, job(500, 1e9)], false);
        assert_eq!(bursts.len(), 7);
        assert!(bursts.iter().flatten().all(|&work| work <= BUDGET));
    }

    #[test]
    fn after_a_loss_even_a_short_run_is_sent_in_smaller_parts() {
        let jobs = [job(300, 1e8), job(64, 1e7)];
        let (before, after) = (submits(&jobs, false).concat(), submits(&jobs, true).concat());
        assert_eq!(before.len(), 1);
        assert!(after.iter().all(|&work| work <= before[0] / CAUTION));
    }

    #[test]
    fn after_a_loss_what_cannot_be_cut_is_refused() {
        for (job, count, is_refused) in [(job(1, 1e9), 5, true), (job(1, 1e3), 1, true), (job(1, 1e3), 5, false)] {
            assert!(!Budget::new(&[], false).refuses(job, count));
            assert_eq!(Budget::new(&[], true).refuses(job, count), is_refused);
        }
    }
}
