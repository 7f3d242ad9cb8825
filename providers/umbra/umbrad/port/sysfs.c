// SPDX-License-Identifier: MIT
#include "umbrad/port/sysfs.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <limits.h>
#include <rdma/ib_user_verbs.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>

#include "proto/cm.h"
#include "proto/devnode.h"
#include "proto/umad.h"
#include "runtime/log.h"
#include "shm/port.h"
#include "umbrad/core/directory.h"
#include "umbrad/core/life.h"

#define TEXT_(number) #number
#define TEXT(number) TEXT_(number)

#define CM "devices/virtual/misc/" CM_NAME

/*
 * The parent of a host's first device; those of the others are below it. Each has one interface,
 * that of the first GID. It is not under devices/virtual, which hwloc passes over, and it has no
 * PCI ids, by which other providers would claim the device.
 */
#define ADAPTER "devices/" ADAPTER_NAME

#define HOST_NODES "/sys/devices/system/node/"

/*
 * Where a file is written before it takes its place. That is outside the device's directory,
 * because libibverbs takes a new mtime there for a new device.
 */
#define STAGING DIRECTORY_STAGING

/* A page, as in the kernel: a mask of CPUs can be long. */
#define MAX_TEXT 4096

/* Programs find a device by the last few of its links. */
#define PUBLISHING_LINKS 2

#define NODE_DESCRIPTION_SIZE 64

struct sysfs_file {
	const char *name;
	const char *text;
};

static int root = -1;

static struct sysfs_text UMBRA_PRINTF(1, 2) format(const char *fmt, ...)
{
	struct sysfs_text out;
	va_list args;

	va_start(args, fmt);
	vsnprintf(out.text, sizeof(out.text), fmt, args);
	va_end(args);
	return out;
}

/* Returns false unless the file can be read; a longer text is cut short. */
static bool read_text(int dir, const char *path, char text[MAX_TEXT])
{
	int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
	ssize_t len;

	if (fd < 0)
		return false;
	len = read(fd, text, MAX_TEXT - 1);
	close(fd);
	if (len < 0)
		return false;
	text[len] = '\0';
	return true;
}

static int report(int err, const char *path)
{
	umbra_log(UMBRA_LOG_ERROR, "cannot update %s in the sysfs tree: %s", path, strerror(err));
	return err;
}

static int make_parents(const char *path)
{
	char parent[PATH_MAX];

	for (const char *end = strchr(path, '/'); end; end = strchr(end + 1, '/')) {
		snprintf(parent, sizeof(parent), "%.*s", (int)(end - path), path);
		if (mkdirat(root, parent, 0755) && errno != EEXIST)
			return errno;
	}
	return 0;
}

static int remove_file(const char *path)
{
	return unlinkat(root, path, 0) && errno != ENOENT ? report(errno, path) : 0;
}

static int stage_file(const char *text)
{
	int fd = openat(root, STAGING, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	int err;

	if (fd < 0)
		return errno;
	err = dprintf(fd, "%s", text) < 0 ? errno : 0;
	close(fd);
	return err;
}

static int stage_link(const char *target)
{
	return symlinkat(target, root, STAGING) ? errno : 0;
}

static int replace(const char *path, int (*stage)(const char *text), const char *text)
{
	int err;

	if (directory_gives_way())
		return ECANCELED;
	err = remove_file(STAGING);
	if (!err)
		err = make_parents(path);
	if (!err)
		err = stage(text);
	if (!err && renameat(root, STAGING, root, path))
		err = errno;
	return err ? report(err, path) : 0;
}

static int put_file(const char *path, const char *value)
{
	char old[MAX_TEXT], new[MAX_TEXT + 1];

	snprintf(new, sizeof(new), "%s\n", value);
	if (read_text(root, path, old) && !strcmp(old, new))
		return 0;
	return replace(path, stage_file, new);
}

static int put_link(const char *path, const char *target)
{
	char old[MAX_TEXT] = "";

	if (readlinkat(root, path, old, sizeof(old) - 1) > 0 && !strcmp(old, target))
		return 0;
	return replace(path, stage_link, target);
}

/* GUIDs and GIDs are written as full groups of four digits. */
static void format_groups(char text[MAX_TEXT], const void *id, size_t len)
{
	const uint8_t *bytes = id;
	int used = 0;

	for (size_t i = 0; i < len; i += 2)
		used += snprintf(text + used, MAX_TEXT - used, "%s%02x%02x", i ? ":" : "", bytes[i],
				 bytes[i + 1]);
}

static uint64_t hash_text(uint64_t hash, const char *path)
{
	char text[MAX_TEXT];

	return read_text(AT_FDCWD, path, text) ? hash_bytes(hash, text, strlen(text)) : hash;
}

static uint64_t hash_inode(uint64_t hash, const char *path)
{
	struct stat st;

	if (stat(path, &st))
		return hash;
	hash = hash_bytes(hash, &st.st_dev, sizeof(st.st_dev));
	return hash_bytes(hash, &st.st_ino, sizeof(st.st_ino));
}

/* An EUI-64: the vendor's OUI and 39 bits of hash. Cloned hosts share a machine id, not a boot. */
uint64_t sysfs_node_guid(void)
{
	uint64_t hash = HASH_START;

	hash = hash_text(hash, "/proc/sys/kernel/random/boot_id");
	hash = hash_inode(hash, "/proc/self/ns/net");
	hash = hash_inode(hash, daemon_fabric.path);
	return (uint64_t)UMBRA_VENDOR_ID << 40 | ((hash ^ hash >> 40) & ((1ull << 39) - 1));
}

static int open_root(void)
{
	if (mkdirat(daemon_fabric.fd, UMBRA_FABRIC_SYSFS, 0755) && errno != EEXIST)
		return report(errno, ".");
	if (root >= 0)
		close(root);
	root = openat(daemon_fabric.fd, UMBRA_FABRIC_SYSFS,
		      O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (root < 0)
		return report(errno, ".");
	/* systemd-tmpfiles leaves a locked directory alone. */
	flock(root, LOCK_SH | LOCK_NB);
	return 0;
}

struct sysfs_text sysfs_root(const struct host *host)
{
	struct sysfs_text path = { "." };

	host_append_root(path.text, host->index);
	return path;
}

/* The way from the top of the tree to @host's /sys, as the beginning of a path. */
static struct sysfs_text sys_of(const struct host *host)
{
	const size_t top = strlen("./" UMBRA_FABRIC_SYSFS "/");

	return host->index ? format("%s/sys/", sysfs_root(host).text + top) : format("%s", "");
}

/* @files ends with one that has no name. One with no text is left out. */
static int put_files(const char *dir, const struct sysfs_file *files)
{
	int err = 0;

	for (; !err && files->name; files++)
		if (files->text)
			err = put_file(format("%s/%s", dir, files->name).text, files->text);
	return err;
}

int sysfs_write_port_state(const struct port *port)
{
	const struct sysfs_file files[] = {
		{ "phys_state", port->outages ? "3: Disabled" : "5: LinkUp" },
		{ "state", port->outages ? "1: DOWN" : "4: ACTIVE" },
		{ 0 },
	};

	return port->device->host->has_tree ? put_files(port->sysfs.dir.text, files) : 0;
}

static int write_pkeys(const struct port *port)
{
	const struct shm_fabric *fabric = port->device->view->fabric;
	int err = 0;

	for (uint32_t i = 0; !err && i < pkey_table_len(fabric); i++) {
		const struct sysfs_text name = format("pkeys/%u", i);
		const struct sysfs_text pkey = format("0x%04x", pkey_at(fabric, i));
		const struct sysfs_file files[] = { { name.text, pkey.text }, { 0 } };

		err = put_files(port->sysfs.dir.text, files);
	}
	return err;
}

static int write_port(const struct port *port)
{
	const struct adapter_text rate = adapter_rate_text(device_adapter(port->device));
	const bool ib = adapter_is_infiniband(device_adapter(port->device));
	const struct sysfs_text lid =
		format("0x%x", port_lid(port->device->view->fabric, port->shm));
	const struct sysfs_text caps =
		format("0x%08x", adapter_port_caps(device_adapter(port->device)));
	const struct sysfs_text sm_lid = format("0x%x", ib ? SM_LID : 0);
	const struct sysfs_file files[] = {
		{ "cap_mask", caps.text }, { "lid", lid.text },
		{ "lid_mask_count", "0" }, { "link_layer", ib ? "InfiniBand" : "Ethernet" },
		{ "rate", rate.text },	   { "sm_lid", sm_lid.text },
		{ "sm_sl", "0" },	   { 0 },
	};
	int err = put_files(port->sysfs.dir.text, files);

	if (!err)
		err = write_pkeys(port);
	return err ? err : sysfs_write_port_state(port);
}

static int write_uverbs(const struct device *device)
{
	const unsigned int minor = UVERBS_MINOR + device->num;
	const struct sysfs_text dev = format("%u:%u", UVERBS_MAJOR, minor);
	const struct sysfs_text uevent =
		format("MAJOR=%u\nMINOR=%u\nDEVNAME=infiniband/" UVERBS_PREFIX "%u\nDEVMODE=0666",
		       UVERBS_MAJOR, minor, device->num);
	const struct sysfs_text node = format("%s../" NODE_DIR "/" UVERBS_PREFIX "%u",
					      sys_of(device->host).text, device->num);
	const struct sysfs_file files[] = {
		{ "abi_version", "1" },
		{ "dev", dev.text },
		{ "ibdev", device->name },
		{ "uevent", uevent.text },
		{ 0 },
	};
	int err = put_file(node.text, "");

	return err ? err : put_files(device->sysfs.uverbs_dir.text, files);
}

static struct sysfs_text umad_dir(const struct device *device)
{
	return format("%s/infiniband_mad/" UMAD_PREFIX "%u", device->sysfs.parent.text,
		      device->num);
}

static struct sysfs_text umad_link(const struct device *device)
{
	return format("%s" UMAD_CLASS "/" UMAD_PREFIX "%u", sys_of(device->host).text, device->num);
}

/* There is no issm node beside it, as the fabric has its subnet manager. */
static int write_umad(const struct device *device)
{
	const struct sysfs_text sys = sys_of(device->host), dir = umad_dir(device);
	const struct sysfs_text dev = format("%u:%u", UMAD_MAJOR, device->num);
	const struct sysfs_file files[] = {
		{ "dev", dev.text },
		{ "ibdev", device->name },
		{ "port", TEXT(UMBRA_PORT) },
		{ 0 },
	};
	int err = put_file(
		format("%s../" NODE_DIR "/" UMAD_PREFIX "%u", sys.text, device->num).text, "");

	if (!err)
		err = put_file(format("%s" UMAD_CLASS "/abi_version", sys.text).text,
			       TEXT(IB_USER_MAD_ABI_VERSION));
	if (!err)
		err = put_files(dir.text, files);
	if (err || device->removals)
		return err;
	return put_link(umad_link(device).text,
			format("../../%s", dir.text + strlen(sys.text)).text);
}

struct sysfs_text sysfs_node_description(const struct device *device)
{
	char host[HOST_NAME_MAX + 1];

	if (!strcmp(device_adapter(device)->name, default_adapter.name))
		return format("umbra");
	if (host_find(1) || gethostname(host, sizeof(host)))
		host_name(host, device->host->index);
	host[strcspn(host, ".")] = '\0';
	return format("%.*s", NODE_DESCRIPTION_SIZE, format("%s %s", host, device->name).text);
}

/* Copies the first line of the machine's file @from, if there is one, to the file @name in @dir. */
static int copy_line(const char *dir, const char *name, const char *from)
{
	char text[MAX_TEXT];

	if (!read_text(AT_FDCWD, from, text))
		return 0;
	text[strcspn(text, "\n")] = '\0';
	return put_file(format("%s/%s", dir, name).text, text);
}

/* It sits at the first NUMA node that has CPUs. A kernel without NUMA says -1 for every device. */
static int write_parent(const char *dir)
{
	char text[MAX_TEXT];
	long node = read_text(AT_FDCWD, HOST_NODES "has_cpu", text) ? strtol(text, NULL, 10) : -1;
	const struct sysfs_text numa_node = format("%ld", node);
	const struct sysfs_file files[] = {
		{ "modalias", ADAPTER_MODALIAS },
		{ "numa_node", numa_node.text },
		{ "uevent", "DRIVER=" ADAPTER_NAME },
		{ 0 },
	};
	int err = put_files(dir, files);

	if (!err)
		err = copy_line(dir, "local_cpus", format(HOST_NODES "node%ld/cpumap", node).text);
	if (!err)
		err = copy_line(dir, "local_cpulist",
				format(HOST_NODES "node%ld/cpulist", node).text);
	return err;
}

static int write_device(const struct device *device)
{
	static const struct sysfs_file shared_files[] = {
		{ CM "/abi_version", TEXT(RDMA_USER_CM_ABI_VERSION) },
		{ CM "/dev", TEXT(CM_MAJOR) ":" TEXT(CM_MINOR) },
		{ "../" NODE_DIR "/" CM_NAME, "" },
		{ "class/infiniband_verbs/abi_version", TEXT(IB_USER_VERBS_ABI_VERSION) },
		{ 0 },
	};
	const struct adapter *adapter = device_adapter(device);
	const struct sysfs_text hw_rev = format("%x", adapter->hw_ver);
	const struct sysfs_text uevent = format("NAME=%s", device->name);
	const struct sysfs_text description = sysfs_node_description(device);
	uint64_t raw_guid = htobe64(device->shm->node_guid);
	char guid[MAX_TEXT];
	const struct sysfs_file files[] = {
		{ "board_id", *adapter->board_id ? adapter->board_id : NULL },
		{ "fw_ver", adapter->fw_ver },
		{ "hca_type", *adapter->hca_type ? adapter->hca_type : NULL },
		{ "hw_rev", hw_rev.text },
		{ "node_desc", description.text },
		{ "node_guid", guid },
		{ "node_type", "1: CA" },
		{ "sys_image_guid", guid },
		{ "uevent", uevent.text },
		{ 0 },
	};
	int err = put_files(format("%s.", sys_of(device->host).text).text, shared_files);

	format_groups(guid, &raw_guid, sizeof(raw_guid));
	if (!err)
		err = write_parent(device->sysfs.parent.text);
	if (!err)
		err = put_files(device->sysfs.dir.text, files);
	for (unsigned int i = 0; !err && i < device->num_ports; i++)
		err = write_port(&device->ports[i]);
	if (!err && adapter_is_infiniband(device_adapter(device)))
		err = write_umad(device);
	return err ? err : write_uverbs(device);
}

/* The file for entry @index of the GID table, in the port's subdirectory @dir. */
static struct sysfs_text gid_path(const struct port *port, const char *dir, unsigned int index)
{
	return format("%s/%s/%u", port->sysfs.dir.text, dir, index);
}

static struct in6_addr read_gid(const struct port *port, unsigned int index)
{
	char text[MAX_TEXT];
	struct in6_addr gid;

	if (!read_text(root, gid_path(port, "gids", index).text, text))
		return in6addr_any;
	text[strcspn(text, "\n")] = '\0';
	return inet_pton(AF_INET6, text, &gid) == 1 ? gid : in6addr_any;
}

static void name_directories(struct device *device)
{
	const struct sysfs_text sys = sys_of(device->host);
	const char *parent = device->sysfs.parent.text;

	device->sysfs.parent =
		device->num ? format("%s" ADAPTER "/" ADAPTER_NAME ".%u", sys.text, device->num) :
			      format("%s" ADAPTER, sys.text);
	device->sysfs.dir = format("%s/infiniband/%s", parent, device->name);
	device->sysfs.uverbs_dir =
		format("%s/infiniband_verbs/" UVERBS_PREFIX "%u", parent, device->num);
	device->ports->sysfs.dir = format("%s/ports/%u", device->sysfs.dir.text, UMBRA_PORT);
}

int sysfs_init(void)
{
	struct device *device;
	struct stat st;
	int err = open_root();

	TAILQ_FOREACH(device, &all_devices, link) {
		struct host *host = device->host;

		name_directories(device);
		host->has_tree = !fstatat(daemon_fabric.fd, sysfs_root(host).text, &st, 0);
		for (unsigned int i = 0; !host->index && i < UMBRA_GID_TABLE_LEN; i++)
			device->ports->gids.entry[i].gid = read_gid(device->ports, i);
	}
	return err;
}

static int write_links(const struct device *device)
{
	const struct sysfs_text sys = sys_of(device->host);
	const char *dir = device->sysfs.dir.text, *uverbs_dir = device->sysfs.uverbs_dir.text;
	const struct sysfs_text parent = format("../../../%s", basename(device->sysfs.parent.text));
	const char *up = device->num ? "../../../../../" : "../../../../";
	const size_t skip = strlen(sys.text);
	const struct {
		struct sysfs_text path, target;
	} links[] = {
		{ format("%s/net/lo", device->sysfs.parent.text), { "/sys/class/net/lo" } },
		{ format("%s/device", dir), parent },
		{ format("%s/device", uverbs_dir), parent },
		{ format("%sclass/misc/" CM_NAME, sys.text), { "../../" CM } },
		{ format("%s/subsystem", dir), format("%sclass/infiniband", up) },
		{ format("%s/subsystem", uverbs_dir), format("%sclass/infiniband_verbs", up) },
		{ format("%sclass/infiniband/%s", sys.text, device->name),
		  format("../../%s", dir + skip) },
		{ format("%sclass/infiniband_verbs/%s", sys.text, basename(uverbs_dir)),
		  format("../../%s", uverbs_dir + skip) },
	};
	size_t count = ARRAY_SIZE(links) - (device->removals ? PUBLISHING_LINKS : 0);
	int err = 0;

	for (size_t i = 0; !err && i < count; i++)
		err = put_link(links[i].path.text, links[i].target.text);
	return err;
}

/* The links come last, so that no program finds half a device. */
static int write_all(struct device *device)
{
	int err = write_device(device);

	if (!err)
		err = sysfs_write_gids(device->ports);
	return err ? err : write_links(device);
}

static void note_mtime(struct device *device)
{
	struct stat st;

	if (!fstatat(root, device->sysfs.dir.text, &st, 0))
		device->sysfs.mtime = st.st_mtim;
}

static void set_mtime(const struct device *device, struct timespec mtime)
{
	const struct timespec times[2] = { { .tv_nsec = UTIME_OMIT }, mtime };

	utimensat(root, device->sysfs.dir.text, times, 0);
}

int sysfs_write_device(struct device *device)
{
	int err = write_all(device);

	if (device->sysfs.mtime.tv_sec)
		set_mtime(device, device->sysfs.mtime);
	else if (!err)
		note_mtime(device);
	return err;
}

int sysfs_write_host(struct host *host)
{
	int err = 0;

	for (unsigned int i = 0; !err && i < host->num_devices; i++)
		err = sysfs_write_device(&host->devices[i]);
	return err;
}

int sysfs_restore(void)
{
	int err = open_root();

	return err ? err : sysfs_write_host(host_find(0));
}

void sysfs_withdraw(struct device *device)
{
	const struct sysfs_text sys = sys_of(device->host);

	remove_file(
		format("%sclass/infiniband_verbs/" UVERBS_PREFIX "%u", sys.text, device->num).text);
	remove_file(format("%sclass/infiniband/%s", sys.text, device->name).text);
	remove_file(umad_link(device).text);
}

int sysfs_publish_another(struct device *device)
{
	struct timespec now;
	int err;

	if (!device->host->has_tree)
		return 0;
	err = write_device(device);
	/* The mtime that writing has left may be the old one, on the file system's coarse clock. */
	clock_gettime(CLOCK_REALTIME, &now);
	set_mtime(device, now);
	if (!err)
		err = write_links(device);
	note_mtime(device);
	return err;
}

/*
 * Reading the attributes of an empty entry fails in the kernel's tree, which libibverbs reports as
 * RoCE v1 without an interface. A plain file cannot fail that way, so these say the same directly.
 */
static int put_gid_attrs(const struct port *port, unsigned int index)
{
	const struct gid_entry *entry = &port->gids.entry[index];
	const struct sysfs_text ndev = gid_path(port, "gid_attrs/ndevs", index);
	int err = put_file(gid_path(port, "gid_attrs/types", index).text,
			   entry->is_v2 ? "RoCE v2" : "IB/RoCE v1");

	if (err)
		return err;
	return *entry->netdev ? put_file(ndev.text, entry->netdev) : remove_file(ndev.text);
}

/* A GID appears after its attributes, and goes before them. */
int sysfs_write_gids(struct port *port)
{
	char text[MAX_TEXT];
	int err = 0;

	if (!port->device->host->has_tree)
		return 0;
	for (unsigned int i = 0; !err && i < device_adapter(port->device)->gid_tbl_len; i++) {
		const struct gid_entry *entry = &port->gids.entry[i];
		bool empty = IN6_IS_ADDR_UNSPECIFIED(&entry->gid);

		format_groups(text, &entry->gid, sizeof(entry->gid));
		if (!empty)
			err = put_gid_attrs(port, i);
		if (!err)
			err = put_file(gid_path(port, "gids", i).text, text);
		if (!err && empty)
			err = put_gid_attrs(port, i);
	}
	port->sysfs.has_gids = !err;
	return err;
}
