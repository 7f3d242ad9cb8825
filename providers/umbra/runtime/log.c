// SPDX-License-Identifier: MIT
#include "runtime/log.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "runtime/journal.h"

/* Below PIPE_BUF, so that lines of several processes do not mix. */
#define MAX_LINE 1024
#define MAX_CAUSE 32

enum {
	TO_STDERR = 1 << 0,
	TO_JOURNAL = 1 << 1,
	AS_HINT = 1 << 2,
};

static const char *const level_names[] = {
	[UMBRA_LOG_ERROR] = "error",
	[UMBRA_LOG_WARN] = "warn",
	[UMBRA_LOG_INFO] = "info",
	[UMBRA_LOG_DEBUG] = "debug",
};

int umbra_log_parse(const char *name)
{
	if (!name || !*name)
		return UMBRA_LOG_OFF;
	for (size_t level = UMBRA_LOG_ERROR; level < ARRAY_SIZE(level_names); level++)
		if (!strcmp(name, level_names[level]))
			return (int)level;
	return -1;
}

bool umbra_log_enabled(enum umbra_log_level level)
{
	static atomic_int chosen = -1;
	int limit = atomic_load_explicit(&chosen, memory_order_relaxed);

	if (limit < 0) {
		limit = umbra_log_parse(getenv("UMBRA_LOG"));
		/* Whoever misspells the level still wants to hear what went wrong. */
		if (limit < 0)
			limit = UMBRA_LOG_WARN;
		atomic_store_explicit(&chosen, limit, memory_order_relaxed);
	}
	return (int)level <= limit;
}

/* A SIGPIPE that this write raises is taken back; one that was pending is the application's. */
static void write_quietly(const char *line, size_t len)
{
	const struct timespec no_wait = { 0 };
	sigset_t sigpipe, saved, pending;
	long written;

	sigemptyset(&sigpipe);
	sigaddset(&sigpipe, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &sigpipe, &saved);
	sigpending(&pending);
	do
		written = syscall(SYS_write, STDERR_FILENO, line, len);
	while (written < 0 && errno == EINTR);
	if (written < 0 && errno == EPIPE && !sigismember(&pending, SIGPIPE))
		syscall(SYS_rt_sigtimedwait, &sigpipe, NULL, &no_wait, _NSIG / 8);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

/* The bytes of the control character at @c, or 0. Some take two in UTF-8. */
static size_t control_length(const unsigned char *c)
{
	if (*c == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0)
		return 2;
	return *c < ' ' || *c == 0x7f;
}

/* A @cause that is not NULL follows the text in brackets. */
static UMBRA_PRINTF(4, 0) void emit(unsigned int targets, struct log_port port, const char *cause,
				    const char *fmt, va_list args)
{
	const char *prefix = targets & AS_HINT ? "umbra: hint: " : "umbra: ";
	size_t len = strlen(prefix);
	int saved_errno = errno;
	char line[MAX_LINE];

	memcpy(line, prefix, len + 1);
	vsnprintf(line + len, sizeof(line) - len - (cause ? MAX_CAUSE : 0), fmt, args);
	if (cause)
		snprintf(line + strlen(line), MAX_CAUSE, " (%s)", cause);
	if (targets & TO_JOURNAL)
		journal_write(line + len, port);
	if (targets & TO_STDERR) {
		for (; line[len]; len++)
			memset(&line[len], '?', control_length((unsigned char *)&line[len]));
		line[len++] = '\n';
		write_quietly(line, len);
	}
	errno = saved_errno;
}

static unsigned int targets_of(enum umbra_log_level level)
{
	return (level <= UMBRA_LOG_WARN ? TO_JOURNAL : 0) |
	       (umbra_log_enabled(level) ? TO_STDERR : 0);
}

void umbra_log(enum umbra_log_level level, const char *fmt, ...)
{
	unsigned int targets = targets_of(level);
	va_list args;

	if (!targets)
		return;
	va_start(args, fmt);
	emit(targets, NO_LOG_PORT, NULL, fmt, args);
	va_end(args);
}

void umbra_warn_at(struct log_port port, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	emit(targets_of(UMBRA_LOG_WARN), port, NULL, fmt, args);
	va_end(args);
}

void umbra_print(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	emit(TO_STDERR, NO_LOG_PORT, NULL, fmt, args);
	va_end(args);
}

static bool is_watched(void)
{
	int saved_errno = errno;
	bool watched = !getenv("UMBRA_LOG") && isatty(STDERR_FILENO);

	errno = saved_errno;
	return watched;
}

void umbra_hint(enum umbra_hint hint, const char *fmt, ...)
{
	static atomic_uint made;
	va_list args;

	if (atomic_fetch_or(&made, 1u << hint) & 1u << hint || !is_watched())
		return;
	va_start(args, fmt);
	emit(TO_STDERR | AS_HINT, NO_LOG_PORT, NULL, fmt, args);
	va_end(args);
}

void umbra_log_refusal(int err, const char *fmt, ...)
{
	const char *name = strerrorname_np(err);
	va_list args;

	va_start(args, fmt);
	emit(targets_of(UMBRA_LOG_WARN), NO_LOG_PORT, name ? name : "unknown error", fmt, args);
	va_end(args);
	errno = err;
}

int umbra_explain(char *why, size_t why_len, int err, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(why, why_len, fmt, args);
	va_end(args);
	return err;
}
