/* SPDX-License-Identifier: MIT */
/* The messages. Every field is big-endian and naturally aligned, and there is no hidden padding. */
#ifndef BLOCKIO_PROTOCOL_H
#define BLOCKIO_PROTOCOL_H

#include <assert.h>
#include <linux/types.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_DEPTH 64
#define MAX_BLOCK_SIZE (1 << 20)

enum message_type {
	MSG_INVALID, /* never sent */
	MSG_HELLO, /* struct hello, the private data of the connection request */
	MSG_WELCOME, /* struct welcome, the private data of its acceptance */
	MSG_READ, /* struct request */
	MSG_WRITE, /* struct request */
	MSG_FLUSH, /* struct request with only a tag: makes the answered writes durable */
	MSG_REPLY, /* struct reply; it invalidates the key of a read or a write */
	MSG_TYPE_COUNT,
};

enum reply_status {
	STATUS_OK,
	STATUS_RANGE, /* not within the disk, or longer than a block */
	STATUS_IO,
};

struct header {
	__be32 type;
	__be32 size; /* of the whole message */
};
static_assert(sizeof(struct header) == 8, "header");

struct hello {
	struct header header;
	__be32 depth; /* the most requests in flight */
	__be32 block_size; /* the longest read or write */
};
static_assert(sizeof(struct hello) == 16, "hello");

struct welcome {
	struct header header;
	__be64 disk_size;
};
static_assert(sizeof(struct welcome) == 16, "welcome");

struct request {
	struct header header;
	__be32 tag; /* below the depth, and not that of an unanswered request */
	__be32 length;
	__be64 offset; /* in the disk */
	__be64 addr; /* of the client's buffer */
	__be32 rkey;
	__be32 reserved;
};
static_assert(sizeof(struct request) == 40, "request");

struct reply {
	struct header header;
	__be32 tag;
	__be32 status;
};
static_assert(sizeof(struct reply) == 16, "reply");

union message {
	struct header header;
	struct hello hello;
	struct welcome welcome;
	struct request request;
	struct reply reply;
};

struct header header_of(enum message_type type);

/* The type of the @length bytes in @message; MSG_INVALID if it is unknown or the size is wrong. */
enum message_type message_type(const union message *message, size_t length);

/* The same for private data, which the transport may pad. It is copied to @message. */
enum message_type private_message(union message *message, const void *data, size_t length);

#endif
