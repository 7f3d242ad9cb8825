// SPDX-License-Identifier: MIT
#include "proto/fault_spec.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "runtime/hosts.h"
#include "runtime/log.h"
#include "shm/gid.h"
#include "shm/names.h"
#include "shm/wqe.h"

#define MAX_ERRNO 133
#define MAX_STATUS IBV_WC_GENERAL_ERR

enum word {
	WORD_STATUS,
	WORD_TIME,
	WORD_RATE,
	WORD_PEER,
	WORD_JITTER,
	WORD_ERRNO,
	WORD_HOST,
	WORD_DEV,
	WORD_INTERFACE,
	WORD_PEER_HOST,
	WORD_PID,
	WORD_NAME,
	WORD_QP,
	WORD_OP,
	WORD_NTH,
	WORD_EVERY,
	WORD_CHANCE,
	WORD_COUNT,
	WORD_SEED,
	WORD_AFTER,
	WORD_FOR,
	WORDS,
};

#define W(word) (1u << WORD_##word)
/* Their value stands alone, after the type. */
#define OPERANDS (W(STATUS) | W(TIME) | W(RATE) | W(PEER))
#define PORTS (W(HOST) | W(DEV))
#define PROCESSES (PORTS | W(PID) | W(NAME))
#define REQUESTS (PROCESSES | W(PEER_HOST) | W(QP) | W(OP))
#define PICKED (W(NTH) | W(EVERY) | W(CHANCE) | W(COUNT) | W(SEED))
#define LASTING (W(AFTER) | W(FOR))

static const struct {
	const char *name;
	const char *second; /* word of its name, if it has two */
	unsigned int words;
} types[FAULT_TYPES] = {
	[FAULT_FAIL] = { "fail", NULL, W(STATUS) | REQUESTS | PICKED | LASTING },
	[FAULT_DELAY] = { "delay", NULL, W(TIME) | W(JITTER) | REQUESTS | PICKED | LASTING },
	[FAULT_DROP] = { "drop", NULL, REQUESTS | PICKED | LASTING },
	[FAULT_DROP_PACKETS] = { "drop-packets", NULL, PROCESSES | W(QP) | PICKED | LASTING },
	[FAULT_FAIL_REG] = { "fail-reg", NULL, W(ERRNO) | PROCESSES | PICKED | LASTING },
	[FAULT_PARTITION] = { "partition", NULL, W(PEER) | W(PEER_HOST) | PROCESSES | LASTING },
	[FAULT_PORT_DOWN] = { "port", "down", PORTS | LASTING },
	[FAULT_DEVICE_REMOVAL] = { "device", "remove", PORTS | LASTING },
	[FAULT_QP_ERROR] = { "qp-error", NULL, PROCESSES | W(QP) | W(AFTER) },
	[FAULT_ADDR_CHANGE] = { "addr-change", NULL, W(HOST) | W(INTERFACE) | W(AFTER) },
	[FAULT_POWER_OFF] = { "power", "off", W(HOST) | LASTING },
	[FAULT_BANDWIDTH] = { "bandwidth", NULL, W(RATE) | PORTS | W(PEER_HOST) | LASTING },
};

/* A list of them ends with an empty one. A value is printed in the first that divides it. */
struct unit {
	const char *name;
	uint64_t scale;
};

static const struct unit time_units[] = { { "s", 1000000 }, { "ms", 1000 }, { "us", 1 }, { 0 } };

/* Those in lower case are tc's. */
static const struct unit rate_units[] = {
	{ "Gbit", 1000000000 }, { "Mbit", 1000000 },
	{ "kbit", 1000 },	{ "bit", 1 },
	{ "gbit", 1000000000 }, { "mbit", 1000000 },
	{ "GB/s", 8000000000 }, { "MB/s", 8000000 },
	{ "kB/s", 8000 },	{ 0 },
};

static UMBRA_PRINTF(2, 3) void append(struct fault_text *out, const char *fmt, ...)
{
	size_t len = strlen(out->text);
	va_list args;

	va_start(args, fmt);
	vsnprintf(out->text + len, sizeof(out->text) - len, fmt, args);
	va_end(args);
}

/* Yields false. */
#define refuse(why, ...) ((why)->text[0] = '\0', append(why, __VA_ARGS__), false)

bool fault_parse_number(const char *text, uint64_t min, uint64_t max, uint64_t *number)
{
	char *end;

	errno = 0;
	*number = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	return isdigit((unsigned char)*text) && !*end && !errno && *number >= min && *number <= max;
}

uint32_t fault_scope_of_process(void)
{
	const char *text = secure_getenv(FAULT_SCOPE_VARIABLE);
	uint64_t scope;

	return text && fault_parse_number(text, 1, UINT32_MAX, &scope) ? scope : 0;
}

/* A decimal fraction and @suffix, as a whole number of parts of which @scale make one. */
static bool parse_scaled(const char *text, const char *suffix, uint64_t scale, uint64_t max,
			 uint64_t *parts)
{
	if (!isdigit((unsigned char)*text))
		return false;
	for (*parts = 0; isdigit((unsigned char)*text) && *parts <= max; text++)
		*parts = *parts * 10 + (*text - '0') * scale;
	if (*text == '.')
		for (text++; isdigit((unsigned char)*text) && (scale > 1 || *text == '0'); text++) {
			scale /= 10;
			*parts += (*text - '0') * scale;
		}
	return *parts <= max && !strcmp(text, suffix);
}

/* Each kind of value has a parser, which returns false for a bad text, and a printer. */

static bool parse_count(const char *text, void *field)
{
	return fault_parse_number(text, 1, UINT64_MAX, field);
}

static bool parse_seed(const char *text, void *field)
{
	return fault_parse_number(text, 0, UINT64_MAX, field);
}

static void print_count(struct fault_text *out, const void *field)
{
	append(out, "%" PRIu64, *(const uint64_t *)field);
}

static bool parse_id(const char *text, uint32_t max, uint32_t *id)
{
	uint64_t number;

	if (!fault_parse_number(text, 1, max, &number))
		return false;
	*id = number;
	return true;
}

static bool parse_pid(const char *text, void *field)
{
	return parse_id(text, INT32_MAX, field);
}

static void print_pid(struct fault_text *out, const void *field)
{
	append(out, "%u", *(const uint32_t *)field);
}

static bool parse_qpn(const char *text, void *field)
{
	return parse_id(text, SHM_ID_MASK, field);
}

static void print_qpn(struct fault_text *out, const void *field)
{
	append(out, "%#x", *(const uint32_t *)field);
}

static bool parse_quantity(const char *text, const struct unit *unit, uint64_t min, uint64_t max,
			   uint64_t *value)
{
	for (; unit->name; unit++)
		if (parse_scaled(text, unit->name, unit->scale, max, value))
			return *value >= min;
	return false;
}

static void print_quantity(struct fault_text *out, const struct unit *unit, uint64_t value)
{
	while (value % unit->scale)
		unit++;
	append(out, "%" PRIu64 "%s", value / unit->scale, unit->name);
}

static bool parse_time(const char *text, void *field)
{
	return parse_quantity(text, time_units, 1, FAULT_MAX_US, field);
}

static void print_time(struct fault_text *out, const void *field)
{
	print_quantity(out, time_units, *(const uint64_t *)field);
}

static bool parse_rate(const char *text, void *field)
{
	return parse_quantity(text, rate_units, FAULT_MIN_RATE, FAULT_MAX_RATE, field);
}

static void print_rate(struct fault_text *out, const void *field)
{
	print_quantity(out, rate_units, *(const uint64_t *)field);
}

/* What follows the "host" at the start of @text, or NULL. */
static const char *after_host(const char *text)
{
	size_t len = strlen(HOST_NAME_PREFIX);

	return !strncmp(text, HOST_NAME_PREFIX, len) ? text + len : NULL;
}

/* Moves *@text past a host's number or name. Returns zero if there is none. */
static uint16_t scan_host(const char **text)
{
	const char *digits = after_host(*text) ?: *text;
	unsigned long number;
	char *end;

	number = strtoul(digits, &end, 10);
	*text = end;
	return isdigit((unsigned char)*digits) && number <= UMBRA_MAX_HOSTS ? number : 0;
}

static bool parse_hosts(const char *text, void *field)
{
	struct host_range *range = field;

	range->first = range->last = scan_host(&text);
	if (*text == '-') {
		text++;
		range->last = scan_host(&text);
	}
	return !*text && range->first && range->first <= range->last;
}

static void print_hosts(struct fault_text *out, const void *field)
{
	const struct host_range *range = field;

	append(out, "%u", range->first);
	if (range->last != range->first)
		append(out, "-%u", range->last);
}

static bool parse_device(const char *text, void *field)
{
	size_t len = strlen(text);

	if (len >= sizeof(((struct fault_place *)0)->device))
		return false;
	memcpy(field, text, len);
	return len;
}

static void print_device(struct fault_text *out, const void *field)
{
	append(out, "%s", (const char *)field);
}

static bool parse_chance(const char *text, void *field)
{
	uint64_t chance;

	if (!parse_scaled(text, "%", FAULT_CERTAIN / 100, FAULT_CERTAIN, &chance))
		return false;
	*(uint32_t *)field = chance;
	return true;
}

static void print_chance(struct fault_text *out, const void *field)
{
	append(out, "%g%%", *(const uint32_t *)field * 100.0 / FAULT_CERTAIN);
}

/* A context keeps only so much of its program's name. */
static bool parse_name(const char *text, void *field)
{
	memcpy(field, text, strnlen(text, FAULT_NAME_LEN));
	return *text && !strchr(text, '/');
}

static void print_name(struct fault_text *out, const void *field)
{
	append(out, "%.*s", FAULT_NAME_LEN, (const char *)field);
}

/* Whether the @len bytes at @text are @name, in any case, with or without @prefix. */
static bool is_constant(const char *text, size_t len, const char *prefix, const char *name)
{
	size_t skip = strncasecmp(text, prefix, strlen(prefix)) ? 0 : strlen(prefix);

	return name && skip + strlen(name) == len && !strncasecmp(text + skip, name, len - skip);
}

static bool status_is_known(uint32_t status)
{
	return status != IBV_WC_SUCCESS && strcmp(wc_status_name(status), "unknown") != 0;
}

static bool parse_status(const char *text, void *field)
{
	uint32_t *status = field;

	if (parse_id(text, MAX_STATUS, status))
		return status_is_known(*status);
	for (*status = 0; *status <= MAX_STATUS; ++*status)
		if (status_is_known(*status) &&
		    is_constant(text, strlen(text), "IBV_WC_", wc_status_name(*status)))
			return true;
	return false;
}

static void print_status(struct fault_text *out, const void *field)
{
	append(out, "%s", wc_status_name(*(const uint32_t *)field));
}

static bool parse_errno(const char *text, void *field)
{
	uint32_t *error = field;

	if (parse_id(text, MAX_ERRNO, error))
		return strerrorname_np((int)*error);
	for (*error = 1; *error <= MAX_ERRNO; ++*error)
		if (is_constant(text, strlen(text), "", strerrorname_np((int)*error)))
			return true;
	return false;
}

static void print_errno(struct fault_text *out, const void *field)
{
	append(out, "%s", strerrorname_np((int)*(const uint32_t *)field));
}

static bool parse_opcodes(const char *text, void *field)
{
	do {
		size_t len = strcspn(text, ",");
		uint32_t opcode = 0;

		while (!is_constant(text, len, "IBV_WR_", opcode_info(opcode)->name))
			if (++opcode == NUM_OPCODES)
				return false;
		*(uint64_t *)field |= UINT64_C(1) << opcode;
		text += len;
	} while (*text++);
	return true;
}

static void print_opcodes(struct fault_text *out, const void *field)
{
	for (uint64_t left = *(const uint64_t *)field; left; left &= left - 1)
		append(out, "%s%s", opcode_name(__builtin_ctzll(left)),
		       left & (left - 1) ? "," : "");
}

static bool parse_interface(const char *text, void *field)
{
	*(uint32_t *)field = if_nametoindex(text);
	return *(uint32_t *)field;
}

static void print_interface(struct fault_text *out, const void *field)
{
	char name[IF_NAMESIZE];

	append(out, "%s", if_indextoname(*(const uint32_t *)field, name) ? name : "?");
}

static bool parse_peer(const char *text, void *field)
{
	struct fault_spec *spec = container_of(field, struct fault_spec, peer_pid);

	if (inet_pton(AF_INET, text, &spec->peer_gid[12]) == 1) {
		spec->peer_gid[10] = spec->peer_gid[11] = 0xff;
		return true;
	}
	return parse_pid(text, field) || inet_pton(AF_INET6, text, spec->peer_gid) == 1;
}

static void print_peer(struct fault_text *out, const void *field)
{
	const struct fault_spec *spec = container_of(field, struct fault_spec, peer_pid);
	union ibv_gid gid;

	memcpy(gid.raw, spec->peer_gid, sizeof(gid.raw));
	if (spec->peer_pid)
		print_pid(out, field);
	else
		append(out, "%s", gid_address_text(gid).text);
}

struct kind {
	bool (*parse)(const char *text, void *field);
	void (*print)(struct fault_text *out, const void *field);
	const char *hint;
};

static const struct kind
	a_count = { parse_count, print_count, "a whole number from 1" },
	a_seed = { parse_seed, print_count, "a whole number" },
	a_pid = { parse_pid, print_pid, "a PID" },
	a_qpn = { parse_qpn, print_qpn, "a QP number, as `umbra show qp` prints it" },
	a_time = { parse_time, print_time, "a time from 1us to 86400s, such as 20ms" },
	a_rate = { parse_rate, print_rate,
		   "a rate from 1kbit to 10000Gbit, such as 25Gbit or 100MB/s" },
	some_hosts = { parse_hosts, print_hosts, "a host's number from 1, or a range such as 3-5" },
	a_device = { parse_device, print_device, "a device's name, such as umbra1" },
	a_chance = { parse_chance, print_chance, "a percentage from 0% to 100%, such as 0.5%" },
	a_name = { parse_name, print_name, "a program's name, without its directory" },
	a_status = { parse_status, print_status, "an error status, such as RETRY_EXC_ERR" },
	an_errno = { parse_errno, print_errno, "an error's name, such as ENOMEM" },
	some_opcodes = { parse_opcodes, print_opcodes, "opcodes, such as SEND,RDMA_WRITE" },
	an_interface = { parse_interface, print_interface, "the name of a network interface" },
	a_peer = { parse_peer, print_peer, "a PID or an IP address, or a host" };

#define FIELD(name) offsetof(struct fault_spec, name), sizeof(((struct fault_spec *)0)->name)

static const struct {
	const char *name;
	const struct kind *kind;
	size_t offset;
	size_t size;
} words[WORDS] = {
	[WORD_STATUS] = { "status", &a_status, FIELD(status) },
	[WORD_TIME] = { "time", &a_time, FIELD(delay_us) },
	[WORD_RATE] = { "rate", &a_rate, FIELD(rate) },
	[WORD_PEER] = { "peer", &a_peer, offsetof(struct fault_spec, peer_pid),
			sizeof(struct fault_spec) - offsetof(struct fault_spec, peer_pid) },
	[WORD_JITTER] = { "jitter", &a_time, FIELD(jitter_us) },
	[WORD_ERRNO] = { "errno", &an_errno, FIELD(error) },
	[WORD_HOST] = { "host", &some_hosts, FIELD(place.hosts) },
	[WORD_DEV] = { "dev", &a_device, FIELD(place.device) },
	[WORD_INTERFACE] = { "dev", &an_interface, FIELD(ifindex) },
	[WORD_PEER_HOST] = { "peer", &some_hosts, FIELD(peer_hosts) },
	[WORD_PID] = { "pid", &a_pid, FIELD(pid) },
	[WORD_NAME] = { "name", &a_name, FIELD(name) },
	[WORD_QP] = { "qp", &a_qpn, FIELD(qpn) },
	[WORD_OP] = { "op", &some_opcodes, FIELD(opcodes) },
	[WORD_NTH] = { "nth", &a_count, FIELD(nth) },
	[WORD_EVERY] = { "every", &a_count, FIELD(every) },
	[WORD_CHANCE] = { "chance", &a_chance, FIELD(chance) },
	[WORD_COUNT] = { "count", &a_count, FIELD(count) },
	[WORD_SEED] = { "seed", &a_seed, FIELD(seed) },
	[WORD_AFTER] = { "after", &a_time, FIELD(after_us) },
	[WORD_FOR] = { "for", &a_time, FIELD(duration_us) },
};

static const struct fault_spec blank = { .chance = FAULT_CERTAIN };

static bool is_given(const struct fault_spec *spec, enum word word)
{
	return memcmp((const char *)spec + words[word].offset,
		      (const char *)&blank + words[word].offset, words[word].size) != 0;
}

static struct fault_text type_text(uint32_t type)
{
	struct fault_text out = { "" };

	append(&out, "%s", types[type].name);
	if (types[type].second)
		append(&out, " %s", types[type].second);
	return out;
}

struct fault_text fault_text(const struct fault_spec *spec)
{
	struct fault_text out = type_text(spec->type);

	for (enum word word = 0; word < WORDS; word++) {
		if (!is_given(spec, word))
			continue;
		if (!(OPERANDS & 1u << word))
			append(&out, " %s", words[word].name);
		append(&out, " ");
		words[word].kind->print(&out, (const char *)spec + words[word].offset);
	}
	return out;
}

static bool check_opcodes(const struct fault_spec *spec, struct fault_text *why)
{
	for (uint64_t left = spec->opcodes; left; left &= left - 1) {
		const struct opcode_info *op = opcode_info(__builtin_ctzll(left));

		if (op->class == OP_INVALID)
			return refuse(why, "the device has no opcode %d", __builtin_ctzll(left));
		if (spec->type == FAULT_DROP &&
		    (op->class == OP_LOCAL || !opcode_suits(op, IBV_QPT_UC)))
			return refuse(why, "drop is for UD and UC messages, which %s is not",
				      op->name);
	}
	return true;
}

static bool is_range(struct host_range range)
{
	return range.first <= range.last && range.last <= UMBRA_MAX_HOSTS &&
	       (range.first || !range.last);
}

static bool check_place(const struct fault_spec *spec, struct fault_text *why)
{
	struct host_range hosts = spec->place.hosts, peers = spec->peer_hosts;

	if (!is_range(hosts) || !is_range(peers))
		return refuse(why, "hosts are numbered from 1 to %u", UMBRA_MAX_HOSTS);
	if (spec->place.device[sizeof(spec->place.device) - 1])
		return refuse(why, "the device's name is too long");
	if (spec->type == FAULT_POWER_OFF && !hosts.first)
		return refuse(why, "power needs a host, as in 'power off host 2'");
	if (spec->type == FAULT_PARTITION && peers.first && hosts.first <= peers.last &&
	    peers.first <= hosts.last)
		return refuse(why, "a host cannot be on both sides of a partition");
	return true;
}

static bool check_values(const struct fault_spec *spec, struct fault_text *why)
{
	const uint64_t times[] = { spec->after_us, spec->duration_us, spec->delay_us,
				   spec->jitter_us };

	for (size_t i = 0; i < ARRAY_SIZE(times); i++)
		if (times[i] > FAULT_MAX_US)
			return refuse(why, "%" PRIu64 " us is more than a day", times[i]);
	if (spec->chance > FAULT_CERTAIN)
		return refuse(why, "a chance of %u in a million is too much", spec->chance);
	if (spec->status && !status_is_known(spec->status))
		return refuse(why, "no request fails with status %u", spec->status);
	if (spec->error && !strerrorname_np((int)spec->error))
		return refuse(why, "%d is no errno", (int)spec->error);
	if (spec->qpn > SHM_ID_MASK || spec->pid > INT32_MAX || spec->peer_pid > INT32_MAX ||
	    spec->ifindex > INT32_MAX)
		return refuse(why, "a QP number, PID or interface index is out of range");
	if (spec->peer_pid && memcmp(spec->peer_gid, blank.peer_gid, sizeof(blank.peer_gid)) != 0)
		return refuse(why, "a peer is a PID or an address, not both");
	if (spec->peer_pid && spec->peer_pid == spec->pid)
		return refuse(why, "a partition needs two different processes");
	if (spec->rate && (spec->rate < FAULT_MIN_RATE || spec->rate > FAULT_MAX_RATE))
		return refuse(why, "bandwidth needs %s", a_rate.hint);
	return check_place(spec, why) && check_opcodes(spec, why);
}

bool fault_check(const struct fault_spec *spec, struct fault_text *why)
{
	if (!spec->type || spec->type >= FAULT_TYPES)
		return refuse(why, "there is no fault of type %u", spec->type);
	for (enum word word = 0; word < WORDS; word++) {
		bool taken = types[spec->type].words & 1u << word;

		if (!taken && is_given(spec, word))
			return refuse(why, "%s takes no %s", type_text(spec->type).text,
				      words[word].name);
		if (word == WORD_PEER && is_given(spec, WORD_HOST))
			continue;
		if (taken && OPERANDS & 1u << word && !is_given(spec, word))
			return refuse(why, "%s needs %s", type_text(spec->type).text,
				      words[word].kind->hint);
	}
	return check_values(spec, why);
}

static bool parse_value(const char *lead, const char *text, enum word word, struct fault_spec *spec,
			struct fault_text *why)
{
	const struct kind *kind = words[word].kind;

	if (!text)
		return refuse(why, "%s needs %s", lead, kind->hint);
	return kind->parse(text, (char *)spec + words[word].offset) ||
	       refuse(why, "%s needs %s, not '%s'", lead, kind->hint, text);
}

static bool parse_pairs(char *const *texts, struct fault_spec *spec, struct fault_text *why)
{
	unsigned int taken = types[spec->type].words & ~OPERANDS;
	unsigned int seen = (spec->pid ? W(PID) : 0) | (spec->place.hosts.first ? W(HOST) : 0) |
			    (spec->peer_hosts.first ? W(PEER_HOST) : 0);

	for (; *texts; texts += 2) {
		enum word word = 0;

		while (word < WORDS && !(taken & 1u << word && !strcmp(*texts, words[word].name)))
			word++;
		if (word == WORDS) {
			(void)refuse(why, "%s takes no '%.100s', only:", type_text(spec->type).text,
				     *texts);
			for (; taken; taken &= taken - 1)
				append(why, " %s", words[__builtin_ctz(taken)].name);
			return false;
		}
		if (seen & 1u << word)
			return refuse(why, "%s is given twice", *texts);
		seen |= 1u << word;
		if (!parse_value(texts[0], texts[1], word, spec, why))
			return false;
	}
	return true;
}

/* As in "partition host 1 host 2" and "partition host1 host2". */
static bool parse_sides(char *const *texts, struct fault_spec *spec, struct fault_text *why)
{
	static const enum word sides[] = { WORD_HOST, WORD_PEER_HOST };

	for (size_t i = 0; i < ARRAY_SIZE(sides) && *texts && after_host(*texts); i++) {
		texts += !*after_host(*texts);
		if (!parse_value("host", *texts++, sides[i], spec, why))
			return false;
	}
	return parse_pairs(texts, spec, why);
}

bool fault_parse(char *const *texts, struct fault_spec *spec, struct fault_text *why)
{
	const char *name = *texts++;
	const char *second;
	unsigned int operand;

	*spec = blank;
	if (!name)
		return refuse(why, "the rule is empty");
	for (uint32_t type = 1; type < FAULT_TYPES; type++)
		if (!strcmp(name, types[type].name))
			spec->type = type;
	if (!spec->type)
		return refuse(why, "there is no fault '%s'", name);

	second = types[spec->type].second;
	if (second && (!*texts || strcmp(*texts++, second) != 0))
		return refuse(why, "the rule is '%s %s'", name, second);
	if (spec->type == FAULT_PARTITION && *texts && after_host(*texts))
		return parse_sides(texts, spec, why) && fault_check(spec, why);
	operand = types[spec->type].words & OPERANDS;
	if (operand && !parse_value(name, *texts++, __builtin_ctz(operand), spec, why))
		return false;
	/* As in "partition 100 200". */
	if (spec->type == FAULT_PARTITION && *texts && parse_pid(*texts, &spec->pid))
		texts++;
	return parse_pairs(texts, spec, why) && fault_check(spec, why);
}
