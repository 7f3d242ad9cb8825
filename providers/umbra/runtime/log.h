/* SPDX-License-Identifier: MIT */
/* Messages to standard error, chosen by UMBRA_LOG. Without it, only a terminal gets hints. */
#ifndef UMBRA_RUNTIME_LOG_H
#define UMBRA_RUNTIME_LOG_H

#include <stdbool.h>
#include <stddef.h>

struct fabric_settings;

enum umbra_log_level {
	UMBRA_LOG_OFF,
	UMBRA_LOG_ERROR, /* the device cannot work */
	UMBRA_LOG_WARN, /* a call was refused, or a work request failed */
	UMBRA_LOG_INFO, /* objects come, go and change state */
	UMBRA_LOG_DEBUG, /* requests wait and are retried */
};

#define UMBRA_PRINTF(fmt, args) __attribute__((format(printf, fmt, args)))

/* Returns the level that @name stands for, or -1. */
int umbra_log_parse(const char *name);

bool umbra_log_enabled(enum umbra_log_level level);

/*
 * Writes one line that starts with "umbra: ", in one system call. Control characters become '?'.
 * It keeps errno, raises no SIGPIPE and is no cancellation point. Errors and warnings also go to
 * the journal, whatever UMBRA_LOG says.
 */
void umbra_log(enum umbra_log_level level, const char *fmt, ...) UMBRA_PRINTF(2, 3);

/* A port of the fabric that has these settings. */
struct log_port {
	const struct fabric_settings *settings;
	unsigned int index;
};

#define NO_LOG_PORT ((struct log_port){ 0 })

/* A warning that the journal lists under @port's host and device, whoever has that open. */
void umbra_warn_at(struct log_port port, const char *fmt, ...) UMBRA_PRINTF(2, 3);

/* Writes such a line in any case, and not to the journal. */
void umbra_print(const char *fmt, ...) UMBRA_PRINTF(1, 2);

/* What keeps a newcomer's first program from working. */
enum umbra_hint {
	HINT_LID_ON_ROCE,
	HINT_EMPTY_GID,
	HINT_NO_WIRE,
	HINT_LOOPBACK_GID,
};

/*
 * Writes such a line if standard error is a terminal and UMBRA_LOG is unset, the first time that
 * the process makes this mistake. The caller logs the failure as well, when there is one.
 */
void umbra_hint(enum umbra_hint hint, const char *fmt, ...) UMBRA_PRINTF(2, 3)
	__attribute__((cold));

void umbra_log_refusal(int err, const char *fmt, ...) UMBRA_PRINTF(2, 3) __attribute__((cold));

/*
 * Every refusal passes through here: it logs why at warn level, followed by the name of @err, sets
 * errno to @err and yields @err. As a macro it lets compilers and analyzers see that value.
 */
#define umbra_refuse(err, ...)                            \
	({                                                \
		int refusal_ = (err);                     \
		umbra_log_refusal(refusal_, __VA_ARGS__); \
		refusal_;                                 \
	})

/* The same for a constructor: it yields NULL. */
#define umbra_refuse_null(err, ...) (umbra_log_refusal(err, __VA_ARGS__), NULL)

/* Formats a reason into @why for the caller to report, and returns @err. */
int umbra_explain(char *why, size_t why_len, int err, const char *fmt, ...) UMBRA_PRINTF(4, 5);

#endif
