// SPDX-License-Identifier: MIT
/* A destroy needs no room. If it fails all the same, it says so and leaves the object usable. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/process.h"
#include "system/destroy/unread.h"
#include "system/shortage/allocator.h"

#define FEW 8

static struct source sources[FEW];

static void create_sources(struct side *side)
{
	for (int i = 0; i < FEW; i++)
		sources[i] = source_create(side);
}

static void destroy_odd_sources(void)
{
	for (int i = 1; i < FEW; i += 2)
		expect_ok(source_destroy(sources[i]));
}

static void expect_even_events(struct side *side)
{
	for (int i = 0; i < FEW; i += 2) {
		expect_event_of(side, sources[i]);
		expect_ok(source_destroy(sources[i]));
	}
	expect_eq(readable_within(event_fd(side), 0), false);
}

/* Returns 0 or an errno. */
static int send_descriptor(int socket, int fd)
{
	struct {
		struct cmsghdr header;
		int fd;
	} control = { { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS }, fd };
	struct msghdr msg = { .msg_control = &control, .msg_controllen = sizeof(control) };

	return sendmsg(socket, &msg, MSG_DONTWAIT) < 0 ? errno : 0;
}

/* The kernel counts a user's descriptors in flight against the limit, except for root. */
static void destroy_with_no_descriptors(bool completions)
{
	struct side *side = open_side_for_events(completions);
	struct rlimit limit, low;
	int ends[2], err = 0;

	create_sources(side);
	expect_ok(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends));
	expect_ok(getrlimit(RLIMIT_NOFILE, &limit));
	low = (struct rlimit){ 1, limit.rlim_max };
	expect_ok(setrlimit(RLIMIT_NOFILE, &low));
	for (int i = 0; i < 3 && !err; i++)
		err = send_descriptor(ends[0], STDERR_FILENO);
	expect_true(err == ETOOMANYREFS || !geteuid());
	destroy_odd_sources();
	expect_ok(setrlimit(RLIMIT_NOFILE, &limit));
	close(ends[0]);
	close(ends[1]);
	expect_even_events(side);
}

static void a_destroy_needs_no_descriptor(void **state)
{
	destroy_with_no_descriptors(false);
	destroy_with_no_descriptors(true);
}

static struct allocator_plan *open_plan(void)
{
	int fd = memfd_create("plan", MFD_CLOEXEC);
	struct allocator_plan *plan;
	char path[64];

	expect_ok(ftruncate(fd, sizeof(*plan)));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	expect_ok(setenv(ALLOCATOR_VARIABLE, path, true));
	plan = expect_created(allocator_attach());
	expect_ok(unsetenv(ALLOCATOR_VARIABLE));
	close(fd);
	return plan;
}

static void a_destroy_needs_no_memory(void **state)
{
	struct allocator_plan *plan = open_plan();

	for (int completions = 0; completions <= 1; completions++) {
		struct side *side = open_side_for_events(completions);

		create_sources(side);
		plan->pid = getpid();
		destroy_odd_sources();
		plan->pid = 0;
		expect_even_events(side);
	}
}

/* For the calling thread, as if the kernel had no memory for a message. */
static void fail_sendmsg(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sendmsg, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOBUFS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	expect_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	expect_ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
			&(struct sock_fprog){ ARRAY_SIZE(code), code }));
}

struct objects {
	struct side *side;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_dm *dm;
	struct ibv_xrcd *xrcd;
};

static void destroy_objects(const struct objects *objects, int err)
{
	expect_eq(ibv_dealloc_pd(objects->pd), err);
	expect_eq(ibv_destroy_cq(objects->cq), err);
	expect_eq(ibv_free_dm(objects->dm), err);
	expect_eq(ibv_close_xrcd(objects->xrcd), err);
}

static void *destroy_in_vain(void *arg)
{
	struct objects *objects = arg;

	fail_sendmsg();
	destroy_objects(objects, ENOBUFS);
	expect_eq(ibv_destroy_qp(objects->side->qp), ENOBUFS);
	if (objects->side->config.qp_type == IBV_QPT_XRC_RECV)
		expect_eq(ibv_destroy_srq(objects->side->srq), ENOBUFS);
	return NULL;
}

static void a_destroy_that_fails_says_so_and_leaves_the_object_usable(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UD, IBV_QPT_XRC_RECV };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct side_config config = default_config;
		struct objects objects;
		struct side *sender;
		pthread_t thread;

		describe("QP type %d", types[i]);
		config.qp_type = types[i];
		objects.side = side_open(&config);
		config.qp_type = types[i] == IBV_QPT_XRC_RECV ? IBV_QPT_XRC_SEND : types[i];
		sender = side_spawn(&config);
		objects.pd = expect_created(ibv_alloc_pd(objects.side->context));
		objects.cq = expect_created(ibv_create_cq(objects.side->context, 1, NULL, NULL, 0));
		objects.dm = expect_created(ibv_alloc_dm(
			objects.side->context, &(struct ibv_alloc_dm_attr){ .length = 8 }));
		objects.xrcd = expect_created(side_try_xrcd(objects.side, NULL, O_CREAT));

		/* While it is awake it takes commands from shared memory, with no message. */
		stop_fabric_daemon();
		expect_ok(pthread_create(&thread, NULL, destroy_in_vain, &objects));
		expect_ok(pthread_join(thread, NULL));
		continue_fabric_daemon();
		sides_reconnect(sender, objects.side);
		transfer(sender, .opcode = IBV_WR_SEND, .length = 8,
			 .remote_offset = types[i] == IBV_QPT_UD ? GRH_SIZE : 0);
		destroy_objects(&objects, 0);
		close_sides();
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(a_destroy_needs_no_descriptor),
		TEST(a_destroy_needs_no_memory),
		TEST(a_destroy_that_fails_says_so_and_leaves_the_object_usable),
	};

	return RUN_TESTS(tests, argv);
}
