// SPDX-License-Identifier: MIT
#include "daemon/events.h"

#include <bsd/sys/queue.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "daemon/conn.h"
#include "device/util.h"

struct record {
	STAILQ_ENTRY(record) link;
	size_t len;
	uint64_t words[EVENTS_MAX_RECORD / sizeof(uint64_t)];
};

STAILQ_HEAD(record_list, record);

struct events {
	RB_ENTRY(events) node;
	uint64_t inode;
	struct conn *conn; /* NULL once the reader has closed; until then it holds a reference */
	unsigned int refs;
	bool lost;
	bool ended; /* records stay in the backlog, where a purge counts them as unread */
	struct record_list backlog; /* newer than all that is in the socket */
};

static RB_HEAD(events_tree, events) open_events = RB_INITIALIZER(&open_events);

static int compare_events(const struct events *a, const struct events *b)
{
	return umbra_compare(a->inode, b->inode);
}

RB_GENERATE_INTERNAL(events_tree, events, node, compare_events, __attribute__((unused)) static)

struct events *events_get(uint64_t inode)
{
	struct events key = { .inode = inode };
	struct events *events = RB_FIND(events_tree, &open_events, &key);

	if (events)
		events->refs++;
	return events;
}

void events_put(struct events *events)
{
	if (!--events->refs)
		free(events);
}

static struct record *pop(struct record_list *list)
{
	struct record *record = STAILQ_FIRST(list);

	if (record)
		STAILQ_REMOVE_HEAD(list, link);
	return record;
}

static void append(struct events *events, struct record_list *list, const void *data, size_t len)
{
	struct record *record = calloc(1, sizeof(*record));

	if (!record) {
		umbra_log(UMBRA_LOG_ERROR, "no memory for the events of process %d",
			  events->conn->pid);
		events->lost = true;
		shutdown(events->conn->watch.fd, SHUT_RDWR);
		return;
	}
	record->len = len;
	memcpy(record->words, data, len);
	STAILQ_INSERT_TAIL(list, record, link);
}

/* Returns false if the record has to wait. One for a closed reader does not. */
static bool deliver(const struct events *events, const void *data, size_t len)
{
	if (events->ended)
		return false;
	return send(events->conn->watch.fd, data, len, MSG_NOSIGNAL) >= 0 || errno == EPIPE ||
	       errno == ECONNRESET;
}

static void flush_backlog(struct conn *conn)
{
	struct events *events = conn->data;
	const struct record *record;

	while ((record = STAILQ_FIRST(&events->backlog)) &&
	       deliver(events, record->words, record->len))
		free(pop(&events->backlog));
	conn_want_write(conn, record && !events->ended);
}

void events_write(struct events *events, const void *record, size_t len)
{
	assert(len >= sizeof(uint64_t) && len <= EVENTS_MAX_RECORD);
	if (!events->conn)
		return;
	if (STAILQ_EMPTY(&events->backlog)) {
		if (deliver(events, record, len))
			return;
		conn_want_write(events->conn, !events->ended);
	}
	append(events, &events->backlog, record, len);
}

void events_end(struct events *events)
{
	events->ended = true;
	if (events->conn)
		shutdown(events->conn->watch.fd, SHUT_WR);
}

bool events_were_lost(const struct events *events)
{
	return events->lost;
}

/* Returns how many records with @first_word it has dropped. Only the daemon writes, so it ends. */
static unsigned int take_back(struct events *events, int reader_fd, uint64_t first_word,
			      struct record_list *unread)
{
	uint64_t data[EVENTS_MAX_RECORD / sizeof(uint64_t)];
	unsigned int removed = 0;
	struct stat st;
	ssize_t len;

	if (fstat(reader_fd, &st) || !S_ISSOCK(st.st_mode) || st.st_ino != events->inode)
		return 0;
	while ((len = recv(reader_fd, data, sizeof(data), MSG_DONTWAIT)) > 0) {
		if (data[0] == first_word)
			removed++;
		else
			append(events, unread, data, len);
	}
	return removed;
}

unsigned int events_purge(struct events *events, int reader_fd, uint64_t first_word)
{
	struct record_list unread = STAILQ_HEAD_INITIALIZER(unread);
	struct record *record;
	unsigned int removed;

	if (!events->conn)
		return 0;
	removed = take_back(events, reader_fd, first_word, &unread);
	STAILQ_CONCAT(&unread, &events->backlog);
	while ((record = pop(&unread))) {
		if (record->words[0] == first_word) {
			free(record);
			removed++;
		} else {
			STAILQ_INSERT_TAIL(&events->backlog, record, link);
		}
	}
	flush_backlog(events->conn);
	return removed;
}

static int events_open(struct conn *conn)
{
	struct events *events = malloc(sizeof(*events));

	if (!events)
		return ENOMEM;
	*events = (struct events){ .inode = conn->inode, .conn = conn, .refs = 1 };
	STAILQ_INIT(&events->backlog);
	if (RB_INSERT(events_tree, &open_events, events)) {
		free(events);
		return EEXIST;
	}
	conn->data = events;
	return 0;
}

static void events_close(struct conn *conn)
{
	struct events *events = conn->data;

	RB_REMOVE(events_tree, &open_events, events);
	while (!STAILQ_EMPTY(&events->backlog))
		free(pop(&events->backlog));
	events->conn = NULL;
	events_put(events);
}

const struct conn_role events_role = {
	.open = events_open,
	.writable = flush_backlog,
	.close = events_close,
};
