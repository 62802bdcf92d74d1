from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from jumpflow.service.scheduler import PADDING, PATIENCE, Job, Lane, Scheduler

CHEAP, DEAR = Lane("cheap", "sample", 1, 100, print), Lane("dear", "loglik", 10, 40, print)


@dataclass(eq=False)
class Piece:
    rows: int
    width: int
    passes: int

    @property
    def done(self):
        return self.passes == 0

    @property
    def footprint(self):
        return self.rows * self.width, self.rows, self.width


def job_of(lane, *shapes):
    return Job(
        lane, sum(rows * width * passes for rows, width, passes in shapes), (Piece(*s) for s in shapes), print
    )


def step(scheduler):
    batch = scheduler.next_batch()
    for job, piece in batch.members:
        piece.passes -= 1
        if piece.done:
            job.started.remove(piece)
    return batch, scheduler.remove_ended()


def scheduler_of(*jobs, batching=True):
    scheduler = Scheduler(batching)
    for job in jobs:
        scheduler.add(job)
    return scheduler


shapes = st.lists(st.tuples(st.integers(1, 5), st.integers(1, 60), st.integers(1, 4)), max_size=4)


@given(st.lists(st.tuples(st.sampled_from([CHEAP, DEAR]), shapes), min_size=1, max_size=12))
def test_all_work_is_done_once_within_the_budget(arrivals):
    jobs = [job_of(lane, *shapes) for lane, shapes in arrivals]
    scheduler, coming, ended, tokens = Scheduler(), jobs.copy(), [], 0
    while coming or scheduler.jobs:
        if coming:
            scheduler.add(coming.pop())
        batch, just_ended = step(scheduler)
        ended, tokens = ended + just_ended, tokens + batch.tokens
        assert all(job.lane is batch.lane for job, _ in batch.members)
        if len(batch.members) > 1:
            assert batch.tokens <= batch.lane.budget
            assert batch.rows * batch.width <= PADDING * batch.lane.budget
    assert sorted(ended, key=jobs.index) == jobs
    assert tokens == sum(job.tokens for job in jobs)


def test_a_small_job_joins_the_very_next_pass_under_a_flood():
    scheduler = scheduler_of(*(job_of(CHEAP, *[(5, 10, 6)] * 20) for _ in range(8)))
    step(scheduler)
    scheduler.add(small := job_of(CHEAP, (1, 6, 6)))
    assert [step(scheduler)[1] for _ in range(6)] == [[]] * 5 + [[small]]


def test_a_stream_of_small_jobs_does_not_starve_a_large_one_in_another_lane():
    scheduler = scheduler_of(large := job_of(DEAR, (2, 10, 5)))
    for _ in range(300):
        scheduler.add(job_of(CHEAP, (1, 10, 1)))
        step(scheduler)
    assert large.ended


@settings(max_examples=25)
@given(st.integers(1, 200), st.integers(1, 3), st.sampled_from([CHEAP, DEAR]))
def test_a_jobs_wait_is_bounded_however_many_small_ones_keep_coming(crowd, passes, lane):
    scheduler = scheduler_of(large := job_of(lane, (4, 10, passes)))
    while not large.ended:
        for _ in range(crowd + 1 - len(scheduler.jobs)):
            scheduler.add(job_of(CHEAP, (1, 10, 1)))
        step(scheduler)
        cost, backlog, one_pass = large.tokens * lane.token_cost, 10 * crowd, CHEAP.budget
        assert scheduler.work <= (PATIENCE + 1) * cost + 2 * backlog + (passes + 4) * one_pass


@given(st.lists(st.tuples(st.sampled_from([CHEAP, DEAR]), shapes, st.integers(0, 20)), max_size=12))
def test_every_job_ends_once_whoever_leaves_and_whenever(arrivals):
    jobs = {job_of(lane, *shapes): leaves for lane, shapes, leaves in arrivals}
    scheduler, ended = scheduler_of(*jobs), []
    while scheduler.jobs:
        for job in scheduler.jobs:
            job.cancelled = jobs[job] <= scheduler.passes
        batch, just_ended = step(scheduler)
        ended += just_ended
        assert not any(job.cancelled for job, _ in batch.members)
    assert sorted(ended, key=list(jobs).index) == list(jobs)
    assert all(job.cancelled or (job.exhausted and not job.started) for job in jobs)


def test_queued_jobs_are_not_planned_before_their_turn():
    scheduler = scheduler_of(*(job_of(CHEAP, *[(5, 10, 6)] * 20) for _ in range(50)))
    step(scheduler)
    assert sum(len(job.started) for job in scheduler.jobs) == 3


def test_without_batching_a_pass_holds_one_job():
    for batching, jobs in (True, 3), (False, 1):
        scheduler = scheduler_of(*(job_of(CHEAP, (1, 5, 2)) for _ in range(3)), batching=batching)
        assert len(step(scheduler)[0].members) == jobs


def test_a_cancelled_job_gets_no_more_passes():
    scheduler = scheduler_of(gone := job_of(CHEAP, (1, 5, 9)), staying := job_of(CHEAP, (1, 5, 10)))
    step(scheduler)
    gone.cancelled = True
    batch, ended = step(scheduler)
    assert ([job for job, _ in batch.members], ended) == ([staying], [gone])


def test_a_job_that_cannot_be_planned_fails_alone():
    scheduler = scheduler_of(
        bad := Job(CHEAP, 1, (1 / 0 for _ in "x"), print), good := job_of(CHEAP, (1, 5, 1))
    )
    assert step(scheduler)[1] == [bad, good]
    assert (type(bad.error), good.error) == (ZeroDivisionError, None)
