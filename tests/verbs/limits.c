// SPDX-License-Identifier: MIT
/* Each stated number of objects can be reached, and the next one is refused. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "device/profile.h"
#include "support/work.h"

struct kind {
	void *(*create)(struct side *side);
	int (*destroy)(void *object);
	unsigned int limit;
	unsigned int held; /* by the side itself */
};

/* A call to a daemon on another processor spends most of its time waking that processor. */
static void share_a_processor_with_the_daemon(void)
{
	char path[PATH_MAX], daemon[16];
	cpu_set_t one;
	FILE *lock;

	snprintf(path, sizeof(path), "%s/lock", getenv("UMBRA_DIR"));
	lock = expect_created(fopen(path, "r"));
	expect_true(fgets(daemon, sizeof(daemon), lock));
	fclose(lock);

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	expect_ok(sched_setaffinity(0, sizeof(one), &one));
	expect_ok(sched_setaffinity((pid_t)strtol(daemon, NULL, 10), sizeof(one), &one));
}

static void exhaust(struct kind kind)
{
	struct side *side = side_open(NULL);
	void **objects = expect_created(calloc(kind.limit, sizeof(*objects)));
	unsigned int count = kind.held;

	share_a_processor_with_the_daemon();
	while (count < kind.limit && (objects[count] = kind.create(side)))
		count++;
	describe("the last error was: %s", strerror(errno));
	expect_eq(count, kind.limit);
	expect_refused(kind.create(side), ENOMEM);

	expect_ok(kind.destroy(objects[count - 1]));
	objects[count - 1] = expect_created(kind.create(side));
	while (count > kind.held)
		expect_ok(kind.destroy(objects[--count]));
	free(objects);
}

static void *create_pd(struct side *side)
{
	return ibv_alloc_pd(side->context);
}

static int destroy_pd(void *pd)
{
	return ibv_dealloc_pd(pd);
}

static void *create_mr(struct side *side)
{
	return ibv_reg_mr(side->pd, side->buf, 8, ACCESS_ALL);
}

static int destroy_mr(void *mr)
{
	return ibv_dereg_mr(mr);
}

static void *create_cq(struct side *side)
{
	return ibv_create_cq(side->context, 1, NULL, NULL, 0);
}

static int destroy_cq(void *cq)
{
	return ibv_destroy_cq(cq);
}

static void *create_qp(struct side *side)
{
	struct ibv_qp_init_attr init = { .send_cq = side->send_cq,
					 .recv_cq = side->recv_cq,
					 .cap = { .max_send_wr = 1 },
					 .qp_type = IBV_QPT_RC };

	return ibv_create_qp(side->pd, &init);
}

static int destroy_qp(void *qp)
{
	return ibv_destroy_qp(qp);
}

static void max_pd_is_exact(void **state)
{
	exhaust((struct kind){ create_pd, destroy_pd, UMBRA_MAX_PD, 1 });
}

static void max_mr_is_exact(void **state)
{
	exhaust((struct kind){ create_mr, destroy_mr, UMBRA_MAX_MR, 1 });
}

static void max_cq_is_exact(void **state)
{
	exhaust((struct kind){ create_cq, destroy_cq, UMBRA_MAX_CQ, 2 });
}

static void max_qp_is_exact(void **state)
{
	exhaust((struct kind){ create_qp, destroy_qp, UMBRA_MAX_QP, 1 });
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(max_pd_is_exact),
		TEST(max_mr_is_exact),
		TEST(max_cq_is_exact),
		TEST(max_qp_is_exact),
	};

	return RUN_TESTS(tests, argv);
}
