// SPDX-License-Identifier: MIT
/* Serves the umbra command. */
#include "device/tool.h"

#include <errno.h>
#include <json.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/capture.h"
#include "daemon/cm/cm.h"
#include "daemon/conn.h"
#include "daemon/counter_files.h"
#include "daemon/counters.h"
#include "daemon/device.h"
#include "daemon/faults.h"
#include "daemon/life.h"
#include "daemon/pools.h"
#include "daemon/roce/wire.h"
#include "device/util.h"

static void (*const tables[UMBRA_TABLE_COUNT])(struct json_object *rows) = {
	[UMBRA_TABLE_QP] = device_show_qps, [UMBRA_TABLE_CQ] = device_show_cqs,
	[UMBRA_TABLE_MR] = device_show_mrs, [UMBRA_TABLE_CLIENTS] = device_show_clients,
	[UMBRA_TABLE_POOLS] = pools_show,   [UMBRA_TABLE_CM] = cm_show,
	[UMBRA_TABLE_PORT] = counters_show, [UMBRA_TABLE_FAULTS] = faults_show,
	[UMBRA_TABLE_WIRE] = wire_show,
};

static int handle_follow(struct request *req)
{
	const struct umbra_tool_follow *follow = req->in;
	int err;

	if (req->num_in_fds != 1)
		return request_refuse(req, EINVAL, "expected one pidfd, and got %u descriptors",
				      req->num_in_fds);
	err = life_follow(follow->pid, req->in_fds[0]);
	if (err)
		return request_refuse(req, err, "cannot follow the process: %s", strerror(err));
	req->in_fds[0] = -1;
	return 0;
}

static int write_table(uint32_t table, int fd)
{
	struct json_object *rows = json_object_new_array();
	int err = 0;

	if (!rows)
		return ENOMEM;
	tables[table](rows);
	if (json_object_to_fd(fd, rows, JSON_C_TO_STRING_PLAIN) || lseek(fd, 0, SEEK_SET))
		err = ENOMEM;
	json_object_put(rows);
	return err;
}

/* A file carries any number of rows, and a slow reader holds up nobody. */
static int handle_show(struct request *req)
{
	const struct umbra_tool_show *show = req->in;
	int fd, err;

	if (show->table >= ARRAY_SIZE(tables))
		return request_refuse(req, EINVAL, "there is no table %u", show->table);
	fd = memfd_create("umbra-show", MFD_CLOEXEC);
	if (fd < 0) {
		err = errno;
	} else {
		req->out_fds[req->num_out_fds++] = fd;
		req->close_out_fds = true;
		err = write_table(show->table, fd);
	}
	return err ? request_refuse(req, err, "the daemon cannot list: %s", strerror(err)) : 0;
}

static int handle_aging(struct request *req)
{
	const struct umbra_tool_aging *aging = req->in;

	pools_set_aging(aging->seconds * UINT64_C(1000));
	return 0;
}

static int handle_pin(struct request *req)
{
	const struct umbra_tool_pin *pin = req->in;

	return pools_pin(req, pin->kind, pin->entries, pin->count);
}

static int handle_update_counters(struct request *req)
{
	counter_files_update();
	return 0;
}

static const struct conn_op tool_ops[] = {
	[UMBRA_TOOL_UPDATE_COUNTERS] = { .handle = handle_update_counters },
	[UMBRA_TOOL_FOLLOW] = { .handle = handle_follow,
				.in_len = sizeof(struct umbra_tool_follow) },
	[UMBRA_TOOL_SHOW] = { .handle = handle_show, .in_len = sizeof(struct umbra_tool_show) },
	[UMBRA_TOOL_AGING] = { .handle = handle_aging, .in_len = sizeof(struct umbra_tool_aging) },
	[UMBRA_TOOL_FAULT_ADD] = { faults_add, sizeof(struct fault_spec),
				   .out_len = sizeof(struct fault_id) },
	[UMBRA_TOOL_FAULT_REMOVE] = { .handle = faults_remove,
				      .in_len = sizeof(struct fault_choice) },
	[UMBRA_TOOL_FAULT_SCOPE] = { faults_open_scope, sizeof(struct fault_id),
				     .out_len = sizeof(struct fault_id) },
	[UMBRA_TOOL_CAPTURE] = { .handle = capture_start },
	[UMBRA_TOOL_PIN] = { .handle = handle_pin, .in_len = sizeof(struct umbra_tool_pin) },
	[UMBRA_TOOL_WIRE] = { wire_open, sizeof(struct umbra_tool_wire),
			      .out_len = sizeof(uint32_t) },
};

const struct conn_role tool_role = { .ops = tool_ops, .num_ops = ARRAY_SIZE(tool_ops) };
