/* SPDX-License-Identifier: MIT */
/* The stream in which the daemon hands frames to whoever writes a capture file. */
#ifndef UMBRA_PROTO_CAPTURE_H
#define UMBRA_PROTO_CAPTURE_H

#include <assert.h>
#include <stdint.h>

#define CAPTURE_MAX_FRAME 16384

/* The descriptors of UMBRA_TOOL_CAPTURE. */
enum {
	CAPTURE_FD_STREAM, /* a stream socket */
	CAPTURE_FD_OWNER_PIPE, /* a pipe: the capture ends when its other end is closed */
	CAPTURE_FDS,
};

/*
 * Followed by @captured bytes of a frame of the fabric's link layer. The last record has a @length
 * of zero.
 */
struct capture_record {
	union {
		uint64_t time_ns; /* of CLOCK_REALTIME */
		uint64_t missed; /* in the last: frames for which there was no room */
	};
	uint32_t captured;
	uint32_t length;
};
static_assert(sizeof(struct capture_record) == 16, "captured frame");

#endif
