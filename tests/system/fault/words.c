// SPDX-License-Identifier: MIT
/* The language of rules. */
#include <stdio.h>
#include <stdlib.h>

#include "proto/fault_spec.h"
#include "support/check.h"

static bool parse(const char *rule, struct fault_spec *spec, struct fault_text *why)
{
	char copy[sizeof(why->text)], *rest = copy, *words[64];
	size_t count = 0;

	snprintf(copy, sizeof(copy), "%s", rule);
	while ((words[count] = strtok_r(rest, " ", &rest)))
		count++;
	return fault_parse(words, spec, why);
}

static void rules_are_printed_in_one_form(void **state)
{
	static const char *const cases[][2] = {
		{ "fail ibv_wc_rem_op_err nth 010 qp 255", "fail REM_OP_ERR qp 0xff nth 10" },
		{ "fail 12 op rdma_read,IBV_WR_SEND", "fail RETRY_EXC_ERR op SEND,RDMA_READ" },
		{ "delay 1.5s jitter 2000us for 86400s", "delay 1500ms jitter 2ms for 86400s" },
		{ "drop chance 0.0001% seed 0", "drop chance 0.0001%" },
		{ "drop chance 0%", "drop chance 0%" },
		{ "drop chance 100.000000%", "drop" },
		{ "drop name a-name-that-is-too-long", "drop name a-name-that-is-t" },
		{ "fail-reg errno eperm", "fail-reg errno EPERM" },
		{ "partition 100 200", "partition 100 pid 200" },
		{ "partition 192.0.2.1 name x", "partition 192.0.2.1 name x" },
		{ "partition 2001:0db8::1", "partition 2001:db8::1" },
		{ "port down after 0.25ms", "port down after 250us" },
		{ "addr-change dev lo", "addr-change dev lo" },
		{ "port down dev umbra1 host host2", "port down host 2 dev umbra1" },
		{ "partition host 1-2 host 3-256", "partition host 1-2 peer 3-256" },
		{ "partition host1 host2 for 1s", "partition host 1 peer 2 for 1s" },
		{ "partition host 7", "partition host 7" },
		{ "power off host 3-3", "power off host 3" },
		{ "bandwidth 12.5MB/s peer 2", "bandwidth 100Mbit peer 2" },
		{ "bandwidth 2.5gbit", "bandwidth 2500Mbit" },
	};
	struct fault_spec spec;
	struct fault_text why;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		describe("%s", cases[i][0]);
		expect_str(parse(cases[i][0], &spec, &why) ? fault_text(&spec).text : why.text,
			   cases[i][1]);
	}
}

static void wrong_rules_are_explained(void **state)
{
	static const char *const cases[][2] = {
		{ "", "the rule is empty" },
		{ "explode", "there is no fault 'explode'" },
		{ "port", "the rule is 'port down'" },
		{ "fail", "fail needs an error status" },
		{ "fail SUCCESS", "not 'SUCCESS'" },
		{ "fail unknown", "not 'unknown'" },
		{ "delay 5", "delay needs a time" },
		{ "delay 0s", "not '0s'" },
		{ "delay 0.5us", "not '0.5us'" },
		{ "delay 86400.000001s", "not '86400.000001s'" },
		{ "delay 18446744073709551617us", "not '18446744073709551617us'" },
		{ "drop chance 0.5", "chance needs a percentage" },
		{ "drop chance 100.0001%", "not '100.0001%'" },
		{ "drop nth", "nth needs a whole number from 1" },
		{ "drop nth 0", "not '0'" },
		{ "drop nth -1", "not '-1'" },
		{ "drop nth 18446744073709551616", "not '18446744073709551616'" },
		{ "drop nth 1 nth 2", "nth is given twice" },
		{ "drop op SEND,", "not 'SEND,'" },
		{ "drop op RDMA_READ", "UD and UC messages, which RDMA_READ is not" },
		{ "drop name ./a.out", "without its directory" },
		{ "drop qp 0x1000000", "not '0x1000000'" },
		{ "port down pid 1", "port down takes no 'pid', only: host dev after for" },
		{ "port down host 0", "not '0'" },
		{ "port down host 257", "not '257'" },
		{ "port down host 3-2", "not '3-2'" },
		{ "port down host 3-", "not '3-'" },
		{ "power off dev umbra0", "power off takes no 'dev'" },
		{ "power off", "power needs a host" },
		{ "partition", "partition needs a PID or an IP address, or a host" },
		{ "partition host", "host needs a host's number" },
		{ "partition host 1-3 host 3", "both sides" },
		{ "partition host 1 host 2 host 3", "host is given twice" },
		{ "bandwidth 100", "bandwidth needs a rate" },
		{ "bandwidth 999bit", "not '999bit'" },
		{ "partition ::", "partition needs a PID or an IP address" },
		{ "partition 7 7", "two different processes" },
		{ "partition 7 8 pid 9", "pid is given twice" },
	};
	struct fault_spec spec;
	struct fault_text why;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		describe("%s", cases[i][0]);
		expect_eq(parse(cases[i][0], &spec, &why), false);
		if (!strstr(why.text, cases[i][1]))
			expect_str(why.text, cases[i][1]);
	}
}

static void whatever_is_accepted_is_printed_so_that_it_parses_the_same(void **state)
{
	static const char *const heads[] = {
		"fail 4",	  "delay 3ms",	      "drop",
		"drop-packets",	  "fail-reg",	      "partition 9",
		"qp-error",	  "device remove",    "port down",
		"partition ::1",  "partition host 2", "power off host 9",
		"bandwidth 1GB/s"
	};
	static const char *const keys[] = { "pid",   "name", "qp",     "op",	"nth", "every",
					    "count", "seed", "chance", "after", "for", "jitter",
					    "errno", "host", "dev",    "peer" };
	static const char *const values[] = { "1",  "0x20", "12.3456%", "7.25ms",
					      "3s", "send", "EIO",	"18446744073709551615" };
	unsigned short seed[3] = { 1 };
	struct fault_spec spec, again;
	struct fault_text why;
	int accepted = 0;

	for (int i = 0; i < 20000; i++) {
		char rule[256];
		int len = sprintf(rule, "%s", heads[nrand48(seed) % ARRAY_SIZE(heads)]);

		for (long left = 1 + nrand48(seed) % 3; left; left--) {
			len += sprintf(rule + len, " %s", keys[nrand48(seed) % ARRAY_SIZE(keys)]);
			len += sprintf(rule + len, " %s",
				       values[nrand48(seed) % ARRAY_SIZE(values)]);
		}
		if (!parse(rule, &spec, &why))
			continue;
		describe("%s", rule);
		expect_true(parse(fault_text(&spec).text, &again, &why));
		expect_ok(memcmp(&spec, &again, sizeof(spec)));
		accepted++;
	}
	expect_ge(accepted, 1000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rules_are_printed_in_one_form),
		cmocka_unit_test(wrong_rules_are_explained),
		cmocka_unit_test(whatever_is_accepted_is_printed_so_that_it_parses_the_same),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
