// SPDX-License-Identifier: MIT
/*
 * The tree is the one source of what can change, so a program that cannot use netlink finds the
 * same devices. Each has one port.
 */
#include "preload/netlink/nldev.h"

#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <rdma/rdma_netlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/profile.h"
#include "base/sys.h"
#include "preload/core/counters.h"
#include "preload/core/tree.h"
#include "preload/netlink/resources.h"
#include "proto/cm.h"
#include "proto/counters.h"
#include "proto/devnode.h"
#include "runtime/settings.h"

#define UVERBS_CLASS "/sys/class/infiniband_verbs/"
#define PORT "ports/1/"

static_assert(UMBRA_PORT == 1, "the port's directory");

#define MAX_TEXT 64

/* Of Linux 5.16, whose headers not every system has. */
#define CMD_STAT_GET_STATUS (RDMA_NLDEV_CMD_RES_SRQ_GET + 1)
#define ATTR_STAT_HWCOUNTER_INDEX (RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK + 1)

/* The attributes by which a request says what it is about. */
struct nldev_request {
	const struct nlmsghdr *hdr;
	bool dump;
	unsigned int *cursor; /* see nldev_answer() */
	const uint32_t *index;
	const uint32_t *port;
	const char *chardev;
	size_t chardev_len;
};

struct nldev_device {
	unsigned int num; /* on its host */
	char uverbs[sizeof(UVERBS_PREFIX) + 1];
	char name[MAX_TEXT];
	uint32_t index;
	uint64_t guid;
	uint64_t uverbs_abi;
};

/* A file of a member of one of sysfs' classes. */
struct tree_name {
	const char *class, *member, *file;
};

static struct tree_name file_of(const struct nldev_device *device, const char *file)
{
	return (struct tree_name){ "/sys/class/infiniband/", device->name, file };
}

/* Gives the first line of a file in the tree. */
static int read_text(struct tree_name file, char text[MAX_TEXT])
{
	struct path_buf moved;
	char path[3 * MAX_TEXT];
	const char *place;
	ssize_t len;
	int err, fd;

	stpcpy(stpcpy(stpcpy(stpcpy(path, file.class), file.member), "/"), file.file);
	place = tree_path(AT_FDCWD, path, &moved);
	memset(text, 0, MAX_TEXT);
	if (place == path)
		return ENOENT;
	fd = (int)syscall(SYS_openat, AT_FDCWD, place,
			  O_RDONLY | O_CLOEXEC | (counters_are_at(path) ? 0 : O_NONBLOCK));
	if (fd < 0)
		return errno;
	len = syscall(SYS_read, fd, text, MAX_TEXT - 1);
	err = len < 0 ? errno : 0;
	sys_close(fd);
	text[strcspn(text, "\n")] = '\0';
	return err;
}

/* A state's number comes before its name. */
static int read_number(struct tree_name path, uint64_t *value)
{
	char text[MAX_TEXT];
	int err = read_text(path, text);

	*value = strtoull(text, NULL, 10);
	return err;
}

static int read_guid(struct tree_name path, uint64_t *guid)
{
	char text[MAX_TEXT];
	int err = read_text(path, text);

	*guid = 0;
	for (size_t group = 0; group < 4; group++)
		*guid = *guid << 16 | strtoul(text + group * strlen("0000:"), NULL, 16);
	return err;
}

/*
 * ENODEV says that the device is removed, or was never there. Any other error is the tree's, and sends libibverbs there
 * to see for itself.
 */
static int read_device(unsigned int num, struct nldev_device *device)
{
	uint64_t class_abi;
	int err = read_number((struct tree_name){ UVERBS_CLASS, ".", "abi_version" }, &class_abi);

	if (err)
		return err;
	device->num = num;
	snprintf(device->uverbs, sizeof(device->uverbs), UVERBS_PREFIX "%c", '0' + num);
	err = read_number((struct tree_name){ UVERBS_CLASS, device->uverbs, "abi_version" },
			  &device->uverbs_abi);
	if (!err)
		err = read_text((struct tree_name){ UVERBS_CLASS, device->uverbs, "ibdev" },
				device->name);
	if (!err)
		err = read_guid(file_of(device, "node_guid"), &device->guid);
	if (err)
		return err == ENOENT ? ENODEV : err;

	/* libibverbs knows a new device by its index. One that returns has the next GUID. */
	device->index = device->guid & INT32_MAX;
	return 0;
}

/* The device that a request names. */
static int find_device(const struct nldev_request *request, struct nldev_device *device)
{
	for (unsigned int num = 0; request->index && num < UMBRA_MAX_HOST_DEVICES; num++) {
		int err = read_device(num, device);

		if (err ? err != ENODEV : device->index == *request->index)
			return err;
	}
	return EINVAL;
}

/* The same, or the next one of a dump. */
static int next_device(const struct nldev_request *request, struct nldev_device *device)
{
	int err = ENODEV;

	if (!request->dump)
		return find_device(request, device);
	while (err == ENODEV && *request->cursor < UMBRA_MAX_HOST_DEVICES)
		err = read_device((*request->cursor)++, device);
	if (err)
		*request->cursor = 0;
	return err;
}

static void put_device(struct nlmsg *reply, const struct nldev_device *device)
{
	nlmsg_put_u32(reply, RDMA_NLDEV_ATTR_DEV_INDEX, device->index);
	nlmsg_put_string(reply, RDMA_NLDEV_ATTR_DEV_NAME, device->name);
}

/* In a device's message, the port's index is the number of ports. */
static void put_handle(struct nlmsg *reply, const struct nldev_device *device)
{
	put_device(reply, device);
	nlmsg_put_u32(reply, RDMA_NLDEV_ATTR_PORT_INDEX, UMBRA_PORT);
}

/* No file of sysfs has a device's capabilities. */
static int read_settings(struct fabric_settings *settings)
{
	const char *fabric = tree_fabric();
	int err, fd = fabric ? (int)syscall(SYS_openat, AT_FDCWD, fabric, O_PATH | O_CLOEXEC) : -1;

	if (fd < 0)
		return ENOENT;
	err = settings_load(fd, settings);
	sys_close(fd);
	/* Another build's are for the provider to explain. */
	return err == ESTALE || err == EPROTONOSUPPORT ? 0 : err;
}

/* The settings are large for a small stack, so they are not on it while the tree is read. */
static __attribute__((noinline)) int put_attributes(struct nlmsg *reply,
						    const struct nldev_device *device)
{
	struct fabric_settings settings;
	int err = read_settings(&settings);

	if (err)
		return err;
	put_handle(reply, device);
	nlmsg_put_u64(reply, RDMA_NLDEV_ATTR_CAP_FLAGS, settings.adapter.device_cap_flags);
	nlmsg_put_string(reply, RDMA_NLDEV_ATTR_FW_VERSION, settings.adapter.fw_ver);
	nlmsg_put_u64(reply, RDMA_NLDEV_ATTR_NODE_GUID, device->guid);
	nlmsg_put_u64(reply, RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, device->guid);
	nlmsg_put_u8(reply, RDMA_NLDEV_ATTR_DEV_NODE_TYPE, IBV_NODE_CA);
	nlmsg_put_u8(reply, RDMA_NLDEV_ATTR_DEV_DIM, false);
	nlmsg_put_string(reply, RDMA_NLDEV_ATTR_DEV_PROTOCOL,
			 adapter_is_infiniband(&settings.adapter) ? "ib" : "roce");
	return 0;
}

static int get_device(const struct nldev_request *request, struct nlmsg *reply)
{
	struct nldev_device device;
	int err = next_device(request, &device);

	if (err)
		return err == ENODEV ? 0 : err;
	return put_attributes(reply, &device);
}

/* The port's one interface is that of its first GID. */
static void put_netdev(struct nlmsg *reply, const struct nldev_device *device)
{
	char name[MAX_TEXT];
	unsigned int index = read_text(file_of(device, PORT "gid_attrs/ndevs/0"), name) ?
				     0 :
				     if_nametoindex(name);

	if (!index)
		return;
	nlmsg_put_u32(reply, RDMA_NLDEV_ATTR_NDEV_INDEX, index);
	nlmsg_put_string(reply, RDMA_NLDEV_ATTR_NDEV_NAME, name);
}

static int get_port(const struct nldev_request *request, struct nlmsg *reply)
{
	uint64_t state, phys_state;
	struct nldev_device device;
	int err = find_device(request, &device);

	if (err)
		return err;
	if (!request->dump && (!request->port || *request->port != UMBRA_PORT))
		return EINVAL;
	err = read_number(file_of(&device, PORT "state"), &state);
	if (!err)
		err = read_number(file_of(&device, PORT "phys_state"), &phys_state);
	if (err)
		return err;

	/* Linux gives the answer about a single port this type. */
	if (!request->dump)
		reply->hdr.nlmsg_type = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET);
	put_handle(reply, &device);
	nlmsg_put_u8(reply, RDMA_NLDEV_ATTR_PORT_STATE, state);
	nlmsg_put_u8(reply, RDMA_NLDEV_ATTR_PORT_PHYS_STATE, phys_state);
	put_netdev(reply, &device);
	return 0;
}

/* Below 12 bits of major and 20 of minor, libc encodes a device number as the kernel does. */
static void put_chardev(struct nlmsg *reply, const char *name, dev_t number, uint64_t abi)
{
	nlmsg_put_u64(reply, RDMA_NLDEV_ATTR_CHARDEV, number);
	nlmsg_put_u64(reply, RDMA_NLDEV_ATTR_CHARDEV_ABI, abi);
	nlmsg_put_string(reply, RDMA_NLDEV_ATTR_CHARDEV_NAME, name);
}

static bool asks_for(const struct nldev_request *request, const char *chardev)
{
	return strnlen(request->chardev, request->chardev_len) == strlen(chardev) &&
	       !memcmp(request->chardev, chardev, strlen(chardev));
}

/* The device has no driver id, so libibverbs matches its providers by the device's modalias. */
static int get_device_chardev(const struct nldev_request *request, struct nlmsg *reply)
{
	struct nldev_device device;
	int err = find_device(request, &device);

	if (err)
		return err;
	if (request->port && *request->port != UMBRA_PORT)
		return EINVAL;
	if (!asks_for(request, "uverbs"))
		return EOPNOTSUPP;
	if (request->port)
		return EINVAL;
	put_chardev(reply, device.uverbs, makedev(UVERBS_MAJOR, UVERBS_MINOR + device.num),
		    device.uverbs_abi);
	return 0;
}

static int get_global_chardev(const struct nldev_request *request, struct nlmsg *reply)
{
	uint64_t abi;
	int err;

	if (request->port)
		return EINVAL;
	if (!asks_for(request, CM_NAME))
		return EOPNOTSUPP;
	err = read_number((struct tree_name){ "/sys/class/misc/", CM_NAME, "abi_version" }, &abi);
	if (!err)
		put_chardev(reply, CM_NAME, makedev(CM_MAJOR, CM_MINOR), abi);
	return err;
}

static int get_chardev(const struct nldev_request *request, struct nlmsg *reply)
{
	if (request->dump || !request->chardev)
		return EINVAL;
	return request->index ? get_device_chardev(request, reply) :
				get_global_chardev(request, reply);
}

/* An MR follows the addresses of the process that made it, whatever a fork does to the pages. */
static int get_system(const struct nldev_request *request, struct nlmsg *reply)
{
	if (request->dump)
		return EINVAL;
	nlmsg_put_u8(reply, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, true); /* shared */
	nlmsg_put_u8(reply, RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, true);
	return 0;
}

/* Returns false if the attribute is there, but too short. */
static bool find_u32(const struct nlmsghdr *hdr, uint16_t type, const uint32_t **value)
{
	size_t len;

	*value = nlmsg_find(hdr, type, &len);
	return !*value || len >= sizeof(**value);
}

static int get_summary(const struct nldev_request *request, struct nlmsg *reply)
{
	struct nldev_device device;
	int err = next_device(request, &device);

	if (err)
		return err == ENODEV ? 0 : err;
	put_device(reply, &device);
	return resources_put(
		(struct umbra_tool_resources){ .kind = RESOURCE_SUMMARY, .device = device.num },
		reply);
}

static int get_resources(const struct nldev_request *request, enum resource_kind kind,
			 struct nlmsg *reply, struct entries *entries)
{
	struct umbra_tool_resources asked = { kind, .port = request->port ? *request->port : 0 };
	struct nldev_device device;
	int err = find_device(request, &device);
	const uint32_t *id;

	if (err)
		return err;
	if (request->port && asked.port != UMBRA_PORT)
		return EINVAL;
	put_device(reply, &device);
	asked.device = device.num;
	if (request->dump)
		return resources_fetch(asked, entries);
	if (!find_u32(request->hdr, resource_format(kind)->id, &id) || !id ||
	    !!asked.port != resource_format(kind)->per_port)
		return EINVAL;
	asked.only_id = true;
	asked.id = *id;
	return resources_put(asked, reply);
}

/* Starts the answer to a request that must name a port, and is no dump. */
static int put_port(const struct nldev_request *request, struct nlmsg *reply,
		    struct nldev_device *device)
{
	int err = find_device(request, device);

	if (err)
		return err;
	if (request->dump || !request->port || *request->port != UMBRA_PORT)
		return EINVAL;
	put_handle(reply, device);
	return 0;
}

static int put_counter_value(struct nlmsg *reply, const struct nldev_device *device,
			     const struct counter_file *file)
{
	char path[MAX_TEXT];
	uint64_t value;
	int err;

	snprintf(path, sizeof(path), PORT "%s/%s", file->directory, file->name);
	err = read_number(file_of(device, path), &value);
	nlmsg_put_u64(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE, value);
	return err;
}

/* Those of hw_counters, each with its value or else with its index. None is optional. */
static int get_counters(const struct nldev_request *request, bool values, struct nlmsg *reply)
{
	struct nldev_device device;
	int err = put_port(request, reply, &device);
	size_t table, entry;

	if (!err && values)
		counters_update();
	table = nlmsg_begin_nest(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS | NLA_F_NESTED);
	for (unsigned int i = 0, index = 0; !err && i < PORT_COUNTERS; i++) {
		const struct counter_file *file = counter_file(i);

		if (strcmp(file->directory, "hw_counters") != 0)
			continue;
		entry = nlmsg_begin_nest(reply,
					 RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY | NLA_F_NESTED);
		nlmsg_put_string(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME, file->name);
		if (values)
			err = put_counter_value(reply, &device, file);
		else
			nlmsg_put_u32(reply, ATTR_STAT_HWCOUNTER_INDEX, index++);
		nlmsg_end_nest(reply, entry);
	}
	nlmsg_end_nest(reply, table);
	return err;
}

/* No QP is ever bound to a set of counters of its own. */
static int get_qp_counters(const struct nldev_request *request, struct nlmsg *reply)
{
	struct nldev_device device;
	size_t len;
	int err;

	if (request->dump) {
		err = find_device(request, &device);
		return !err && request->port && *request->port != UMBRA_PORT ? EINVAL : err;
	}
	err = put_port(request, reply, &device);
	if (err)
		return err;
	if (nlmsg_find(request->hdr, RDMA_NLDEV_ATTR_STAT_COUNTER_ID, &len))
		return ENOENT;
	nlmsg_put_u32(reply, RDMA_NLDEV_ATTR_STAT_MODE, RDMA_COUNTER_MODE_NONE);
	return nlmsg_find(request->hdr, RDMA_NLDEV_ATTR_STAT_MODE, &len) ? 0 : EINVAL;
}

static int get_statistics(const struct nldev_request *request, struct nlmsg *reply,
			  struct entries *entries)
{
	const uint32_t *about;

	if (!find_u32(request->hdr, RDMA_NLDEV_ATTR_STAT_RES, &about))
		return EINVAL;
	if (!about)
		return get_counters(request, true, reply);
	if (*about == RDMA_NLDEV_ATTR_RES_MR)
		return get_resources(request, RESOURCE_MR, reply, entries);
	return *about == RDMA_NLDEV_ATTR_RES_QP ? get_qp_counters(request, reply) : EINVAL;
}

int nldev_answer(const struct nlmsghdr *hdr, struct nlmsg *reply, struct entries *entries,
		 unsigned int *cursor)
{
	struct nldev_request request = { hdr, .dump = hdr->nlmsg_flags & NLM_F_DUMP,
					 .cursor = cursor };
	unsigned int op = RDMA_NL_GET_OP(hdr->nlmsg_type);

	if (hdr->nlmsg_type != RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, op) ||
	    !find_u32(hdr, RDMA_NLDEV_ATTR_DEV_INDEX, &request.index) ||
	    !find_u32(hdr, RDMA_NLDEV_ATTR_PORT_INDEX, &request.port))
		return EINVAL;
	request.chardev = nlmsg_find(hdr, RDMA_NLDEV_ATTR_CHARDEV_TYPE, &request.chardev_len);

	for (enum resource_kind kind = 0; kind < RESOURCE_SUMMARY; kind++)
		if (op == resource_format(kind)->command)
			return get_resources(&request, kind, reply, entries);
	switch (op) {
	case RDMA_NLDEV_CMD_RES_GET:
		return get_summary(&request, reply);
	case RDMA_NLDEV_CMD_STAT_GET:
		return get_statistics(&request, reply, entries);
	case CMD_STAT_GET_STATUS:
		return get_counters(&request, false, reply);
	case RDMA_NLDEV_CMD_GET:
		return get_device(&request, reply);
	case RDMA_NLDEV_CMD_PORT_GET:
		return get_port(&request, reply);
	case RDMA_NLDEV_CMD_GET_CHARDEV:
		return get_chardev(&request, reply);
	case RDMA_NLDEV_CMD_SYS_GET:
		return get_system(&request, reply);
	case RDMA_NLDEV_CMD_SET:
	case RDMA_NLDEV_CMD_NEWLINK:
	case RDMA_NLDEV_CMD_DELLINK:
	case RDMA_NLDEV_CMD_SYS_SET:
	case RDMA_NLDEV_CMD_STAT_SET:
	case RDMA_NLDEV_CMD_STAT_DEL:
		return EPERM;
	default:
		/* Among these are a driver's raw contexts, which Linux refuses so for most. */
		return EINVAL;
	}
}
