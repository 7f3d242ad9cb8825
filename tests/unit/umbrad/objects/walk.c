// SPDX-License-Identifier: MIT
/* Walks and jobs, with every kind of change between their steps. */
#include "umbrad/objects/walk.h"

#include <stdlib.h>

#include "umbrad/core/job.h"
#include "umbrad/objects/client.h"
#include "umbrad/setup.h"

#include "support/check.h"

#define CLIENTS 4
#define OBJECTS 24
#define ROUNDS 2000

static struct client contexts[CLIENTS];

static struct tracked {
	struct object *object; /* NULL if the place is free */
	bool due; /* the walk owes it a visit */
} tracked[OBJECTS];

static void open_client(struct client *client)
{
	client->device = device_default();
	client->arrival = walk_next_arrival();
	for (unsigned int i = 0; i < SHM_TABLES; i++)
		TAILQ_INIT(&client->objects[i]);
	TAILQ_INSERT_TAIL(&clients, client, link);
}

static struct client *any_client(void)
{
	return &contexts[random() % CLIENTS];
}

static void create(struct tracked *place)
{
	static const enum shm_table tables[] = { SHM_PD, SHM_MKEY, SHM_CQ };
	struct request req = { .conn = &(struct conn){ .data = any_client() } };

	place->object = expect_created(
		object_create(&req, tables[random() % ARRAY_SIZE(tables)], sizeof(struct object)));
	place->object->cookie = place - tracked;
}

static void destroy(struct tracked *place)
{
	object_destroy(place->object);
	*place = (struct tracked){ 0 };
}

static void reopen_client(struct client *client)
{
	for (struct tracked *place = tracked; place < tracked + OBJECTS; place++)
		if (place->object && place->object->owner == client)
			destroy(place);
	walk_forget_client(client);
	TAILQ_REMOVE(&clients, client, link);
	open_client(client);
}

static void change_something(void)
{
	struct tracked *place = &tracked[random() % OBJECTS];
	long choice = random() % 32;

	if (!place->object)
		create(place);
	else if (!choice)
		reopen_client(any_client());
	else if (choice < 8)
		destroy(place);
	else
		object_hand_over(place->object, choice < 12 ? &client_none : any_client());
}

static void settle(struct walk *walk, struct object *object)
{
	expect_true(tracked[object->cookie].due);
	tracked[object->cookie].due = false;
}

static void an_object_that_stays_is_visited_once_and_a_new_one_never(void **state)
{
	for (unsigned int round = 0; round < ROUNDS; round++) {
		struct walk walk = { WALK_TABLE(SHM_PD) | WALK_TABLE(SHM_MKEY), .visit = settle };
		struct client *only = round % 2 ? any_client() : NULL;
		bool more;

		describe("round %u", round);
		for (struct tracked *place = tracked; place < tracked + OBJECTS; place++)
			place->due = place->object && place->object->table != SHM_CQ &&
				     (!only || place->object->owner == only);
		walk_begin(&walk, only);
		do {
			change_something();
			more = walk_step(&walk);
			for (struct tracked *place = tracked; place < tracked + OBJECTS; place++)
				expect_eq(place->object && walk_awaits(&walk, place->object),
					  place->due);
		} while (more);
	}
}

struct counted_job {
	struct job job;
	uint64_t steps;
	uint64_t limit;
	unsigned int times_done;
};

static bool count_step(struct job *job)
{
	struct counted_job *counted = container_of(job, struct counted_job, job);

	return ++counted->steps < counted->limit;
}

static void count_done(struct job *job)
{
	container_of(job, struct counted_job, job)->times_done++;
	loop_stop();
}

static void start(struct counted_job *counted, uint64_t limit)
{
	*counted = (struct counted_job){ { count_step, .done = count_done }, .limit = limit };
	job_start(&counted->job);
}

static void an_endless_job_blocks_no_other(void **state)
{
	struct counted_job endless, brief, lengthy;
	uint64_t steps;

	start(&endless, UINT64_MAX);
	start(&brief, 10);
	expect_eq(brief.times_done, 1);

	start(&lengthy, 100000);
	expect_ok(loop_run());
	expect_eq(lengthy.steps, lengthy.limit);
	expect_eq(lengthy.times_done, 1);

	steps = endless.steps;
	job_cancel(&endless.job);
	job_finish_all();
	expect_eq(endless.steps, steps);
	expect_eq(endless.times_done, 0);
}

static int make_device(void **state)
{
	const struct fabric_settings settings = settings_default();

	expect_ok(loop_init());
	expect_ok(daemon_setup(&settings, 1));
	for (unsigned int i = 0; i < CLIENTS; i++)
		open_client(&contexts[i]);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_object_that_stays_is_visited_once_and_a_new_one_never),
		cmocka_unit_test(an_endless_job_blocks_no_other),
	};

	return cmocka_run_group_tests(tests, make_device, NULL);
}
