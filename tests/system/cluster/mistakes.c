// SPDX-License-Identifier: MIT
/*
 * A newcomer's first mistakes: each has its explanation, and on a terminal a hint. This process
 * never opens the device, so each peer makes its mistake for the first time. mistakes.sh makes
 * 10.0.0.77 a neighbour that never answers.
 */
#include <fcntl.h>
#include <regex.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/work.h"

#define END_MARK '\a'

static const union ibv_gid neighbour = { .raw = { [10] = 0xff, 0xff, 10, 0, 0, 77 } };
static const union ibv_gid unroutable = { .raw = { [10] = 0xff, 0xff, 198, 51, 100, 1 } };

static void expect_refusal(struct side *side, int err)
{
	side_move(side, IBV_QPS_INIT);
	expect_eq(side_modify(side, IBV_QPS_RTR, required_mask(IBV_QPS_RTR)), err);
}

static void expect_timeout(struct side *side)
{
	side_shorten_timeout(side);
	side_raise(side, IBV_QPS_RTS);
	post_send(side, .opcode = IBV_WR_SEND, .length = 1);
	expect_sent(side, .status = IBV_WC_RETRY_EXC_ERR);
}

static void lid_only(struct side *side)
{
	side->attr.ah_attr.is_global = 0;
	expect_refusal(side, EINVAL);
}

static void empty_index(struct side *side)
{
	side->attr.ah_attr.grh.sgid_index = 20;
	expect_refusal(side, ENODATA);
}

static void peers_empty_index(struct side *side)
{
	side->attr.ah_attr.grh.dgid = (union ibv_gid){ 0 };
	expect_refusal(side, EINVAL);
}

static void other_host(struct side *side)
{
	side->attr.ah_attr.grh.dgid = neighbour;
	side->attr.dest_qp_num = side->qp_num ^ 1;
	expect_timeout(side);
}

static void other_host_without_route(struct side *side)
{
	side->attr.ah_attr.grh.dgid = unroutable;
	expect_refusal(side, ETIMEDOUT);
}

static void own_qp_destroyed(struct side *side)
{
	side->attr.dest_qp_num = side->qp_num;
	side_destroy_qp(side);
	side_create_qp(side);
	expect_timeout(side);
}

static const struct mistake {
	void (*make)(struct side *side);
	const char *pattern;
	bool has_hint;
} mistakes[] = {
	{ lid_only, "by LID.*--adapter connectx-ib.*-g 0", true },
	{ empty_index, "sgid_index is 20, and that GID index is empty: try 0", true },
	{ peers_empty_index, "dgid is zero.*GID index that is empty", true },
	{ other_host, "10.0.0.77 is not on this host.*umbra run --wire", true },
	{ other_host_without_route, "198.51.100.1 is not on this host.*umbra run --wire", true },
	{ own_qp_destroyed, "there is no QP .*destroyed", false },
};

static void redirect_step(struct side *side, void *fd)
{
	expect_ge(dup2(*(int *)fd, STDERR_FILENO), 0);
}

/* Returns what a process prints to @in, which comes out of @out, if it makes @mistake twice. */
static const char *capture(const struct mistake *mistake, const char *level, int in, int out)
{
	static char text[4096];
	struct side *side;
	size_t used = 0;

	describe("%s", mistake->pattern);
	expect_ok(level ? setenv("UMBRA_LOG", level, 1) : unsetenv("UMBRA_LOG"));
	side = side_spawn(NULL);
	side_call(side, redirect_step, &in, sizeof(in));
	sides_introduce(side, side);
	for (int i = 0; i < 2; i++) {
		side_move(side, IBV_QPS_RESET);
		mistake->make(side);
	}
	close_sides();

	expect_eq(write(in, &(char){ END_MARK }, 1), 1);
	while (!used || text[used - 1] != END_MARK) {
		ssize_t length = read(out, text + used, sizeof(text) - used);

		expect_ge(length, 1);
		used += length;
	}
	text[used - 1] = '\0';
	close(in);
	close(out);
	return text;
}

static const char *on_terminal(const struct mistake *mistake, const char *level)
{
	int master = posix_openpt(O_RDWR | O_NOCTTY);

	expect_ge(master, 0);
	expect_ok(unlockpt(master));
	return capture(mistake, level, open(expect_created(ptsname(master)), O_RDWR | O_NOCTTY),
		       master);
}

static const char *on_pipe(const struct mistake *mistake)
{
	int ends[2];

	expect_ok(pipe(ends));
	return capture(mistake, NULL, ends[1], ends[0]);
}

static void expect_match(const char *text, const char *pattern)
{
	regex_t regex;
	int result;

	expect_ok(regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB));
	result = regexec(&regex, text, 0, NULL, 0);
	regfree(&regex);
	if (result)
		fail_at(HERE, "expected a match for /%s/, got:\n%s", pattern, text);
}

static void a_terminal_gets_one_hint_for_each_first_mistake(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(mistakes); i++) {
		const char *text = on_terminal(&mistakes[i], NULL);

		expect_match(text, mistakes[i].has_hint ? "^umbra: hint: [^\n]*\n$" : "^$");
		if (mistakes[i].has_hint)
			expect_match(text, mistakes[i].pattern);
	}
}

static void the_log_names_the_cause_and_takes_the_hints_place(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(mistakes); i++) {
		const char *text = on_terminal(&mistakes[i], "warn");

		expect_match(text, mistakes[i].pattern);
		expect_true(!strstr(text, "hint"));
	}
}

static void nothing_else_gets_a_hint(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(mistakes); i++) {
		expect_str(on_pipe(&mistakes[i]), "");
		expect_str(on_terminal(&mistakes[i], ""), "");
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(a_terminal_gets_one_hint_for_each_first_mistake),
		TEST(the_log_names_the_cause_and_takes_the_hints_place),
		TEST(nothing_else_gets_a_hint),
	};

	return RUN_TESTS(tests, argv);
}
