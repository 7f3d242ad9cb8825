// SPDX-License-Identifier: MIT
/* Deferred freeing, with the test in the role of the threads that are in steps. */
#include "umbrad/core/reclaim.h"

#include <stdlib.h>

#include "mem/hazard.h"
#include "umbrad/core/heap.h"
#include "umbrad/core/job.h"
#include "umbrad/core/loop.h"
#include "umbrad/objects/device.h"
#include "umbrad/setup.h"

#include "support/check.h"

#define THREADS 4
#define ITEMS 1000
#define ROUNDS 20000

static struct item {
	struct reclaim reclaim;
	bool waits;
	unsigned int seen_by; /* a bit for each thread whose step began before it was retired */
} items[ITEMS];

static struct hazard_slot *hazards;
static unsigned int in_step, waiting;

static void release(struct reclaim *reclaim)
{
	struct item *item = container_of(reclaim, struct item, reclaim);

	expect_true(item->waits);
	expect_eq(item->seen_by, 0);
	item->waits = false;
	if (!--waiting)
		loop_stop();
}

static void retire(struct item *item)
{
	*item = (struct item){ .waits = true, .seen_by = in_step };
	waiting++;
	reclaim_later(&item->reclaim, release);
}

static void end_step(unsigned int thread)
{
	if (in_step & 1U << thread)
		hazard_leave(&hazards[thread]);
	in_step &= ~(1U << thread);
	for (struct item *item = items; item < items + ITEMS; item++)
		item->seen_by &= in_step;
}

static void next_step(unsigned int thread)
{
	end_step(thread);
	hazards[thread].seq++;
	in_step |= 1U << thread;
}

static void give_up(struct loop_timer *timer)
{
	loop_stop();
}

/* The loop stops when no item waits any more, or after @ms. */
static void run_loop(uint64_t ms)
{
	static struct loop_timer limit = { .expired = give_up };

	loop_timer_set(&limit, umbra_now() + ms * 1000000);
	expect_ok(loop_run());
	loop_timer_cancel(&limit);
}

static void the_loop_releases_an_item_and_the_call_does_not(void **state)
{
	retire(&items[0]);
	expect_eq(waiting, 1);
	run_loop(PATIENCE_MS);
	expect_eq(waiting, 0);
}

static void threads_that_are_always_in_some_step_delay_nothing_for_good(void **state)
{
	next_step(0);
	retire(&items[0]);
	reclaim_poll();
	expect_eq(waiting, 1);
	next_step(1);
	next_step(0);
	reclaim_poll();
	expect_eq(waiting, 0);
	end_step(0);
	end_step(1);
}

static void a_step_that_lasts_is_a_stall_until_it_ends(void **state)
{
	next_step(THREADS - 1);
	retire(&items[0]);
	for (uint64_t since = now_us(); !reclaim_is_stalled(); keep_waiting(since, "a stall"))
		run_loop(10);
	expect_eq(waiting, 1);
	end_step(THREADS - 1);
	expect_eq(reclaim_is_stalled(), false);
	run_loop(PATIENCE_MS);
	expect_eq(waiting, 0);
}

static void much_is_released_over_several_turns(void **state)
{
	for (int i = 0; i < ITEMS; i++)
		retire(&items[i]);
	reclaim_poll();
	expect_true(waiting > 0 && waiting < ITEMS);
	run_loop(PATIENCE_MS);
	expect_eq(waiting, 0);
}

static void each_item_goes_once_and_after_every_step_that_could_see_it(void **state)
{
	srandom(1);
	for (int round = 0; round < ROUNDS; round++) {
		struct item *item = &items[random() % ITEMS];
		long move = random() % 4;

		describe("round %d", round);
		if (move == 0)
			next_step(random() % THREADS);
		else if (move == 1)
			end_step(random() % THREADS);
		else if (move == 2)
			reclaim_poll();
		else if (!item->waits)
			retire(item);
	}
	for (unsigned int thread = 0; thread < THREADS; thread++)
		end_step(thread);
	reclaim_poll();
	job_finish_all();
	expect_eq(waiting, 0);
}

static int make_device(void **state)
{
	const struct fabric_settings settings = settings_default();

	expect_ok(loop_init());
	expect_ok(daemon_setup(&settings, 1));
	hazards = &device_default()
			   ->view->fabric->hazards[device_default()->view->fabric->num_hazards];
	device_default()->view->fabric->num_hazards += THREADS;
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_loop_releases_an_item_and_the_call_does_not),
		cmocka_unit_test(threads_that_are_always_in_some_step_delay_nothing_for_good),
		cmocka_unit_test(a_step_that_lasts_is_a_stall_until_it_ends),
		cmocka_unit_test(much_is_released_over_several_turns),
		cmocka_unit_test(each_item_goes_once_and_after_every_step_that_could_see_it),
	};

	return cmocka_run_group_tests(tests, make_device, NULL);
}
