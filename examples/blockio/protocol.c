// SPDX-License-Identifier: MIT
#include "protocol.h"

#include <endian.h>
#include <string.h>

static const uint32_t sizes[MSG_TYPE_COUNT] = {
	[MSG_HELLO] = sizeof(struct hello),   [MSG_WELCOME] = sizeof(struct welcome),
	[MSG_READ] = sizeof(struct request),  [MSG_WRITE] = sizeof(struct request),
	[MSG_FLUSH] = sizeof(struct request), [MSG_REPLY] = sizeof(struct reply),
};

struct header header_of(enum message_type type)
{
	return (struct header){ .type = htobe32(type), .size = htobe32(sizes[type]) };
}

enum message_type message_type(const union message *message, size_t length)
{
	uint32_t type;

	if (length < sizeof(struct header) || be32toh(message->header.size) != length)
		return MSG_INVALID;
	type = be32toh(message->header.type);
	return type < MSG_TYPE_COUNT && sizes[type] == length ? type : MSG_INVALID;
}

enum message_type private_message(union message *message, const void *data, size_t length)
{
	uint32_t size;

	if (length < sizeof(struct header))
		return MSG_INVALID;
	memcpy(message, data, length < sizeof(*message) ? length : sizeof(*message));
	size = be32toh(message->header.size);
	return size <= length ? message_type(message, size) : MSG_INVALID;
}
