// SPDX-License-Identifier: MIT
#include "preload/netlink/resources.h"

#include "base/privilege.h"
#include "base/sys.h"
#include "proto/tool.h"
#include "runtime/hosts.h"
#include "runtime/log.h"

static int map_entries(int file, struct entries *entries)
{
	long len = syscall(SYS_lseek, file, 0L, SEEK_END);
	long data = len > 0 ? syscall(SYS_mmap, NULL, len, PROT_READ, MAP_PRIVATE, file, 0L) : len;

	if (data == -1)
		return errno;
	entries->data = (char *)data;
	entries->len = len;
	return 0;
}

int resources_fetch(struct umbra_tool_resources asked, struct entries *entries)
{
	int daemon, file, err;
	struct umbra_call call = {
		.op = UMBRA_TOOL_RESOURCES, CALL_IN(asked), .out_fds = &file, .num_out_fds = 1
	};

	asked.host = host_of_process();
	asked.with_keys = has_capability(CAP_NET_ADMIN);
	err = umbra_ctrl_connect(UMBRA_ROLE_TOOL, &daemon, call.why, sizeof(call.why));
	if (!err) {
		err = umbra_ctrl_call(daemon, &call);
		sys_close(daemon);
	}
	if (err)
		return umbra_refuse(err, "RDMA netlink: %s", call.why);
	entries->table = resource_format(asked.kind)->table;
	err = map_entries(file, entries);
	sys_close(file);
	return err;
}

int resources_put(struct umbra_tool_resources asked, struct nlmsg *reply)
{
	struct entries found = { 0 };
	int err = resources_fetch(asked, &found);

	if (err)
		return err;
	if (found.len < NLA_HDRLEN)
		err = ENOENT;
	else if (asked.kind == RESOURCE_SUMMARY)
		nlmsg_put_bytes(reply, found.table, found.data, found.len);
	else
		nlmsg_put_attrs(reply, found.data + NLA_HDRLEN, found.len - NLA_HDRLEN);
	entries_release(&found);
	return err;
}
