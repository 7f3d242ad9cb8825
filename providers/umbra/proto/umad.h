/* SPDX-License-Identifier: MIT */
/*
 * /dev/infiniband/umadN's part of the control protocol. An open node is one end of a socket pair, to
 * which the daemon writes what read() is to return, a message for each MAD. Every request but the
 * first carries that end.
 */
#ifndef UMBRA_PROTO_UMAD_H
#define UMBRA_PROTO_UMAD_H

#include <rdma/ib_user_mad.h>
#include <stdint.h>

#include "proto/ctrl.h"

/* A device's number on its host follows the prefix, and is the node's minor. */
#define UMAD_PREFIX "umad"
#define UMAD_MAJOR 231
#define UMAD_CLASS "class/infiniband_mad"

/* A MAD, or one segment of a longer message in the reliable multi-packet protocol (RMPP). */
#define MAD_SIZE 256

enum umad_op {
	UMAD_OP_OPEN = UMBRA_OP_HELLO + 1, /* umad_open -> the program's end */
	UMAD_OP_IOCTL, /* umad_ioctl -> the same, with its results */
	UMAD_OP_WRITE, /* umad_write */
	UMAD_OP_COUNT,
};

struct umad_open {
	uint32_t host;
	uint32_t device; /* on that host */
};

struct umad_ioctl {
	uint32_t request;
	uint32_t error; /* in the reply: the errno of a call that fails and yet has a result */
	union {
		struct ib_user_mad_reg_req reg;
		struct ib_user_mad_reg_req2 reg2;
		uint32_t id;
	} arg;
};

struct umad_write {
	uint64_t len; /* that the program has written, which may be more than fits */
	uint8_t bytes[UMBRA_CTRL_MAX_BODY - sizeof(uint64_t)];
};

#endif
