// SPDX-License-Identifier: MIT
/* Small sends stay out of the kernel. */
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/seccomp.h"
#include "support/work.h"

#define WARM_UP 10
#define ROUNDS 1000
#define NONE (-1)

/* Shared with the peers: the number of a system call that one of them made. */
static volatile int *forbidden_call;

struct game {
	struct work work;
	bool serves;
};

/* Unlike _exit(), this gives a sanitizer no cause for system calls of its own. */
static void leave(void)
{
	syscall(SYS_exit_group, 0);
}

static void on_forbidden_call(int signo, siginfo_t *info, void *context)
{
	*forbidden_call = info->si_syscall;
	leave();
}

static void await(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(cq, 1, &wc)) {
		if (*forbidden_call != NONE)
			leave();
		sched_yield();
	}
	expect_eq(wc.status, IBV_WC_SUCCESS);
}

/* Each side keeps a receive posted ahead of the other's send. */
static void play(struct side *side, const struct game *game, int rounds)
{
	while (rounds--) {
		post_recv(side, .offset = KIB, .length = KIB);
		if (!game->serves)
			await(side->recv_cq);
		expect_ok(try_send(side, &game->work));
		await(side->send_cq);
		if (game->serves)
			await(side->recv_cq);
	}
}

static void play_step(struct side *side, void *arg)
{
	static const int allowed[] = { SYS_sched_yield, SYS_exit_group };
	const struct sigaction action = { .sa_sigaction = on_forbidden_call,
					  .sa_flags = SA_SIGINFO };
	struct side own = *side;

	/* On a peer's side the harness would call getpid() to learn where it runs. */
	own.peer = NULL;
	play(&own, arg, WARM_UP);
	expect_ok(sigaction(SIGSYS, &action, NULL));
	expect_ok(allow_only_syscalls(allowed, ARRAY_SIZE(allowed)));
	play(&own, arg, ROUNDS);
	leave();
}

static void expect_no_system_call(struct work work)
{
	struct side *sides[] = { side_spawn(NULL), side_spawn(NULL) };

	describe("%s of %u bytes, flags %#x", opcodes[work.opcode].name, work.length, work.flags);
	sides_reconnect(sides[0], sides[1]);
	for (int i = 0; i < 2; i++)
		post_recv(sides[i], .offset = KIB, .length = KIB);
	for (int i = 0; i < 2; i++)
		peer_start(sides[i]->peer, play_step, &(struct game){ work, i },
			   sizeof(struct game));
	for (int i = 0; i < 2; i++)
		expect_eq(peer_wait_exit(sides[i]->peer), 0);
	expect_eq(*forbidden_call, NONE);
	close_sides();
}

static void small_sends_make_no_system_call(void **state)
{
	static const struct work works[] = {
		{ .opcode = IBV_WR_SEND },
		{ .opcode = IBV_WR_SEND, .length = 8 },
		{ .opcode = IBV_WR_SEND, .length = 64, .flags = IBV_SEND_INLINE },
		{ .opcode = IBV_WR_SEND_WITH_IMM, .length = 256 },
	};

	forbidden_call = shared_alloc(sizeof(*forbidden_call));
	*forbidden_call = NONE;
	for (size_t i = 0; i < ARRAY_SIZE(works); i++)
		expect_no_system_call(works[i]);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(small_sends_make_no_system_call),
	};

	return RUN_TESTS(tests, argv);
}
