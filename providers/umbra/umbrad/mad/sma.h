/* SPDX-License-Identifier: MIT */
/* Every node's subnet management agent. It describes the subnet, and refuses to change it. */
#ifndef UMBRA_DAEMON_MAD_SMA_H
#define UMBRA_DAEMON_MAD_SMA_H

#include "umbrad/mad/format.h"
#include "umbrad/mad/subnet.h"

enum sma_attribute {
	SMA_NODE_DESCRIPTION = 0x10,
	SMA_NODE_INFO = 0x11,
	SMA_SWITCH_INFO = 0x12,
	SMA_GUID_INFO = 0x14,
	SMA_PORT_INFO = 0x15,
	SMA_PKEY_TABLE = 0x16,
	SMA_LINEAR_FORWARDING_TABLE = 0x19,
	SMA_SM_INFO = 0x20,
};

/* What a Get that has arrived @at a port would find. Returns a MAD's status. */
uint16_t sma_get(struct node_port at, uint16_t attribute, uint32_t modifier,
		 uint8_t data[SMP_DATA_SIZE]);

/* Turns a request that has arrived @at a port into its response. Returns false if it gets none. */
bool sma_answer(struct node_port at, struct mad *mad);

#endif
