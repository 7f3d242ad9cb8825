// SPDX-License-Identifier: MIT
/* What an id does before it connects: options, binding, listening, and finding the way. */
#include <fcntl.h>
#include <infiniband/sa.h>

#include "umbrad/cm/command.h"
#include "umbrad/cm/locate.h"

#define MAX_BACKLOG 1024
#define FLOW_LABEL_MASK 0xfffff
#define SL_MASK 0xf
#define FLOW_CLASS_SHIFT 20

/* What OpenSM puts in the path between two ports. From a port to itself it is 0. */
#define SUBNET_PACKET_LIFE_TIME 18

/* The neighbour table is read again after half the time that has passed, within these bounds. */
#define SHORTEST_PAUSE_NS (NSEC_PER_SEC / 10000)
#define LONGEST_PAUSE_NS (NSEC_PER_SEC / 20)

/* In the order in which they are asked for a route. */
static const struct cm_transport *const transports[] = { &cm_local_transport,
							 &cm_remote_transport };

static bool host_binds_ipv6_only(void)
{
	int fd = open("/proc/sys/net/ipv6/bindv6only", O_RDONLY | O_CLOEXEC);
	char setting = '0';

	if (fd < 0)
		return false;
	if (read(fd, &setting, 1) != 1)
		setting = '0';
	close(fd);
	return setting != '0';
}

static bool lacks_scope(const union cm_addr *addr)
{
	return addr->family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&addr->in6.sin6_addr) &&
	       !addr->in6.sin6_scope_id;
}

/* Unlike a socket, an id cannot name an IPv4 address in this way. */
static bool is_mapped(const union cm_addr *addr)
{
	return addr->family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&addr->in6.sin6_addr);
}

/* For AF_IB, ::1 stands for the host's first port. */
static struct in6_addr host_ip(const struct cm_id *id, const union cm_addr *addr)
{
	if (addr->family == AF_IB && IN6_IS_ADDR_LOOPBACK(&addr->ib.gid))
		return port_own_gid(host_first_port(id->host));
	return addr_ip(addr);
}

/* On InfiniBand the IP addresses of a port are IPoIB's, and AF_IB cannot name them. */
static bool lacks_gid(const union cm_addr *addr, const struct port *port)
{
	struct in6_addr gid;

	if (addr->family != AF_IB || !port_is_infiniband(port))
		return false;
	gid = port_own_gid(port);
	return !IN6_IS_ADDR_LOOPBACK(&addr->ib.gid) && !IN6_ARE_ADDR_EQUAL(&addr->ib.gid, &gid);
}

/* Only AF_IB can name a partition; IPoIB's addresses are in the default one. */
static bool choose_partition(struct cm_path *path, const union cm_addr *addr)
{
	return addr->family != AF_IB || !port_is_infiniband(path->sport) ||
	       path_set_pkey(path, ntohs(addr->ib.pkey));
}

static bool lacks_ipoib(const struct cm_id *id, const struct port *port)
{
	return id->port_space == RDMA_PS_IPOIB && !port_is_infiniband(port);
}

/* Finds the port that has @addr, which is no wildcard. It starts @path there, and sets @ifindex. */
static int find_port(struct command *cmd, const union cm_addr *addr, struct cm_path *path,
		     int *ifindex)
{
	const struct cm_id *id = cmd->id;
	struct in6_addr ip = host_ip(id, addr);
	struct netdev_address local;

	if (is_mapped(addr) || !locate_own(id->host, &ip, &local))
		return command_refuse(cmd, EADDRNOTAVAIL, "%s is not an address of this host",
				      addr_text(addr).text);
	/*
	 * Where the devices have other addresses, localhost gives none, as in Linux. libfabric binds
	 * to it, and if that gives a device, it tells its peers to call there.
	 */
	if (host_find(1) && addr->family != AF_IB && ip_is_host_local(&ip))
		return 0;
	if (local.port->device->removals)
		return command_refuse(cmd, ENODEV, "the device has been removed");
	if (lacks_gid(addr, local.port))
		return command_refuse(cmd, ENODEV, "%s is not the GID of a port",
				      addr_text(addr).text);
	if (lacks_ipoib(id, local.port))
		return command_refuse(cmd, EINVAL, "RDMA_PS_IPOIB needs an InfiniBand port");
	path->sport = local.port;
	path->sgid = local.gid;
	*ifindex = local.ifindex;
	if (!choose_partition(path, addr))
		return command_refuse(cmd, ENODEV, "no port has the P_Key %#x",
				      ntohs(addr->ib.pkey));
	return 0;
}

static int bind_to(struct command *cmd, const union cm_addr *addr)
{
	struct cm_id *id = cmd->id;
	struct cm_path path = id->path;
	int ifindex = 0, err;

	if (id->state != ID_IDLE)
		return command_refuse_state(cmd);
	if (lacks_scope(addr))
		return command_refuse(cmd, EINVAL, "%s needs a scope", addr_text(addr).text);
	err = addr_is_any(addr) ? 0 : find_port(cmd, addr, &path, &ifindex);
	if (err)
		return err;
	if (!id->af_only_set)
		id->af_only = addr->family == AF_INET ||
			      (addr->family == AF_INET6 && host_binds_ipv6_only());

	id->src = *addr;
	err = port_claim(id, cmd->in->may_bind_service);
	if (err) {
		id->src = (union cm_addr){ 0 };
		return command_refuse(cmd, err, "cannot have the port of %s; see `umbra show cm`",
				      addr_text(addr).text);
	}
	id->dst.family = addr->family;
	id->ifindex = ifindex;
	id->path = path;
	id->state = ID_BOUND;
	return 0;
}

static int bind_from(struct command *cmd, const void *from, size_t size)
{
	union cm_addr addr;
	int err = command_address(cmd, &addr, from, size);

	return err ? err : bind_to(cmd, &addr);
}

int cm_bind_ip(struct command *cmd)
{
	return bind_from(cmd, &cmd->in->bind_ip.addr, 0);
}

int cm_bind(struct command *cmd)
{
	return bind_from(cmd, &cmd->in->bind.addr, cmd->in->bind.addr_size);
}

int cm_listen(struct command *cmd)
{
	static const union cm_addr any = { .ib.family = AF_INET };
	uint32_t backlog = cmd->in->listen.backlog;
	struct cm_id *id = cmd->id;
	int err = id->state == ID_IDLE ? bind_to(cmd, &any) : 0;

	if (err)
		return err;
	if (id->state != ID_BOUND)
		return command_refuse_state(cmd);
	err = port_make_exclusive(id);
	if (err)
		return command_refuse(cmd, err, "another id shares %s", addr_text(&id->src).text);
	id->backlog[0] = id->backlog[1] = backlog && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG;
	id->state = ID_LISTEN;
	cm_conn_offer_parked(id->service_id);
	return 0;
}

/* The wildcard as a destination means this host. */
static struct in6_addr own_destination(const struct cm_id *id)
{
	const struct in_addr ipv4 = { htonl(INADDR_LOOPBACK) };

	if (!addr_is_any(&id->src))
		return host_ip(id, &id->src);
	if (id->dst.family == AF_IB)
		return port_own_gid(host_first_port(id->host));
	return id->dst.family == AF_INET6 ? in6addr_loopback : netdev_map_ipv4(&ipv4);
}

/* Returns what the transport's route() does. In any case @path gets a source port. */
static int find_route(const struct cm_id *id, struct in6_addr *src, struct cm_path *path)
{
	struct in6_addr dst = host_ip(id, &id->dst);
	int err = ENOENT;

	*src = host_ip(id, &id->src);
	if (!path->sport)
		path->sport = host_first_port(id->host);
	if (is_mapped(&id->dst))
		return ENETUNREACH;
	path->scope = id->dst.family == AF_INET6 ? id->dst.in6.sin6_scope_id : 0;
	for (size_t i = 0; i < ARRAY_SIZE(transports) && err == ENOENT; i++) {
		path->transport = transports[i];
		err = transports[i]->route(id->host, src, &dst, path);
	}
	return !err && path->dport && lacks_gid(&id->dst, path->dport) ? ENXIO : err;
}

/* Binds the id to the route's device. Only success changes it. */
static int take_route(struct cm_id *id, const struct in6_addr *src, struct cm_path *path)
{
	struct netdev_address local;

	if (!locate_own(id->host, src, &local))
		return EADDRNOTAVAIL;
	if (lacks_ipoib(id, path->sport))
		return EINVAL;
	if (!id->ifindex && !choose_partition(path, &id->dst))
		return ENODEV;
	addr_set_ip(&id->src, src);
	if (lacks_scope(&id->src))
		id->src.in6.sin6_scope_id = local.ifindex;
	id->ifindex = local.ifindex;
	id->path = *path;
	return 0;
}

static void end_query(struct cm_id *id, int err)
{
	id->state = err ? ID_BOUND : ID_ADDR_RESOLVED;
	event_raise(id, err ? CM_EVENT_ADDR_ERROR : CM_EVENT_ADDR_RESOLVED, -err);
}

/* Ends the query or sets its timer, unless the system has no route: that errno is returned. */
static int advance_query(struct cm_id *id)
{
	uint64_t now = umbra_now(), pause = (now - id->query_start) / 2;
	struct cm_path path = id->path;
	struct in6_addr src;
	int err = find_route(id, &src, &path);

	if (path.sport->device->removals || path.sport->outages) {
		end_query(id, path.sport->device->removals ? ENODEV : ENETUNREACH);
		return 0;
	}
	switch (err) {
	case EINPROGRESS:
		if (id->state == ID_ADDR_QUERY && now >= id->query_deadline) {
			end_query(id, ETIMEDOUT);
			return 0;
		}
		id->state = ID_ADDR_QUERY;
		pause = min_u64(max_u64(pause, SHORTEST_PAUSE_NS), LONGEST_PAUSE_NS);
		loop_timer_set(&id->query_timer, min_u64(now + pause, id->query_deadline));
		return 0;
	case ENXIO:
		end_query(id, EHOSTUNREACH);
		return 0;
	case EADDRNOTAVAIL:
		end_query(id, err);
		return 0;
	case 0:
		end_query(id, take_route(id, &src, &path));
		return 0;
	default:
		return err;
	}
}

static void query_again(struct loop_timer *timer)
{
	struct cm_id *id = container_of(timer, struct cm_id, query_timer);
	int err = advance_query(id);

	if (err)
		end_query(id, err);
}

static int bind_for(struct command *cmd, const union cm_addr *dst)
{
	union cm_addr any = { .ib.family = dst->family };

	if (dst->family == AF_IB) {
		any.ib.pkey = dst->ib.pkey;
		any.ib.sid = dst->ib.sid & ~htobe64(UINT16_MAX);
		any.ib.sid_mask = dst->ib.sid_mask;
	}
	return bind_to(cmd, &any);
}

/* @src is NULL if the program leaves it open. */
static int resolve(struct command *cmd, const void *src, size_t src_size, const void *dst,
		   size_t dst_size, uint32_t timeout_ms)
{
	struct cm_id *id = cmd->id;
	union cm_addr to;
	int err = command_address(cmd, &to, dst, dst_size);

	if (!err && id->state == ID_IDLE)
		err = src ? bind_from(cmd, src, src_size) : bind_for(cmd, &to);
	if (err)
		return err;
	if (id->state != ID_BOUND)
		return command_refuse_state(cmd);
	if (id->src.family != to.family)
		return command_refuse(cmd, EINVAL, "%s and %s are of different families",
				      addr_text(&id->src).text, addr_text(&to).text);

	id->dst = to;
	if (addr_is_any(&to)) {
		struct in6_addr own = own_destination(id);

		addr_set_ip(&id->dst, &own);
	}
	id->query_start = umbra_now();
	id->query_deadline = id->query_start + timeout_ms * (NSEC_PER_SEC / 1000);
	id->query_timer.expired = query_again;
	err = advance_query(id);
	if (err)
		return command_refuse(cmd, err, "there is no route to %s from %s",
				      addr_text(&to).text, addr_text(&id->src).text);
	return 0;
}

int cm_resolve_ip(struct command *cmd)
{
	const struct rdma_ucm_resolve_ip *in = &cmd->in->resolve_ip;

	return resolve(cmd, in->src_addr.sin6_family ? &in->src_addr : NULL, 0, &in->dst_addr, 0,
		       in->timeout_ms);
}

int cm_resolve_addr(struct command *cmd)
{
	const struct rdma_ucm_resolve_addr *in = &cmd->in->resolve_addr;

	return resolve(cmd, in->src_size ? &in->src_addr : NULL, in->src_size, &in->dst_addr,
		       in->dst_size, in->timeout_ms);
}

int cm_resolve_ib_service(struct command *cmd)
{
	if (cmd->id->state != ID_BOUND || !cmd->id->ifindex)
		return command_refuse(cmd, EINVAL,
				      "the id must be bound to an address, and no more");
	if (!port_is_infiniband(cmd->id->path.sport))
		return command_refuse(cmd, EOPNOTSUPP, "RoCE has no subnet administrator to ask");
	/* Nothing registers services with this subnet's administrator. */
	event_raise(cmd->id, CM_EVENT_ADDRINFO_ERROR, -ENOENT);
	return 0;
}

static int finish_route(struct command *cmd)
{
	if (cmd->id->state != ID_ADDR_RESOLVED)
		return command_refuse_state(cmd);
	cmd->id->state = ID_ROUTE_RESOLVED;
	event_raise(cmd->id, CM_EVENT_ROUTE_RESOLVED, 0);
	return 0;
}

/* Adapters make the UDP source port from it, so that connections spread over the network's paths. */
static uint32_t choose_flow_label(const struct cm_id *id)
{
	uint32_t given = id->src.family == AF_INET6 ? ntohl(id->src.in6.sin6_flowinfo) : 0;

	if (given & FLOW_LABEL_MASK)
		return given & FLOW_LABEL_MASK;
	return (addr_port(&id->src) * 31u + addr_port(&id->dst)) & FLOW_LABEL_MASK;
}

static void complete_roce_path(struct cm_id *id)
{
	id->path.traffic_class = id->tos;
	id->path.flow_label = choose_flow_label(id);
	if (id->ack_timeout)
		id->path.ack_timeout = id->ack_timeout;
}

/* As a subnet administrator without a QoS policy answers: the type of service changes nothing. */
static void complete_ib_path(struct cm_id *id)
{
	struct cm_path *path = &id->path;

	/* AF_IB has its flow information at the same place. */
	if (id->src.family != AF_INET)
		path->traffic_class = ntohl(id->src.in6.sin6_flowinfo) >> FLOW_CLASS_SHIFT;
	path->ack_timeout = 1 + (path->sport == path->dport ? 0 : SUBNET_PACKET_LIFE_TIME);
}

int cm_resolve_route(struct command *cmd)
{
	struct cm_id *id = cmd->id;
	int err;

	if (!cmd->in->resolve_route.timeout_ms)
		return command_refuse(cmd, EINVAL, "the timeout is 0");
	err = finish_route(cmd);
	if (err)
		return err;
	if (port_is_infiniband(id->path.sport))
		complete_ib_path(id);
	else
		complete_roce_path(id);
	return 0;
}

/* With another DLID than the destination's, or a P_Key that the ports lack, no message arrives. */
static void use_ib_path(struct cm_path *path, const struct ibv_path_record *record)
{
	if (be16toh(record->dlid) != path->dlid || !path_set_pkey(path, be16toh(record->pkey)))
		path->dport = NULL;
	path->dlid = be16toh(record->dlid);
	path->sl = be16toh(record->qosclass_sl) & SL_MASK;
	path->rate = record->rate & PATH_VALUE_MASK;
	path->hop_limit = (uint8_t)be32toh(record->flowlabel_hoplimit);
	path->ack_timeout = 1 + (record->packetlifetime & PATH_VALUE_MASK);
}

/* The ends of the path stay those of the addresses. */
static int use_path(struct command *cmd, const struct ib_path_rec_data *data)
{
	struct cm_path *path = &cmd->id->path;
	struct ibv_path_record record;
	uint8_t mtu;
	int err;

	memcpy(&record, data->path_rec, sizeof(record));
	mtu = record.mtu & PATH_VALUE_MASK;
	if (mtu < IBV_MTU_256 || mtu > IBV_MTU_4096)
		return command_refuse(cmd, EINVAL, "the path has the MTU code %u", mtu);
	err = finish_route(cmd);
	if (err)
		return err;
	path->mtu = min_u64(path->mtu, mtu);
	path->traffic_class = record.tclass;
	path->flow_label = be32toh(record.flowlabel_hoplimit) >> 8 & FLOW_LABEL_MASK;
	if (port_is_infiniband(path->sport))
		use_ib_path(path, &record);
	return 0;
}

static int set_path(struct command *cmd)
{
	const struct ib_path_rec_data *paths = cmd->in->option.paths;
	size_t count =
		min_u64(cmd->in->set_option.optlen, sizeof(cmd->in->option)) / sizeof(*paths);

	if (cmd->in->set_option.optlen % sizeof(*paths))
		return command_refuse(cmd, EINVAL, "%u bytes are no whole number of paths",
				      cmd->in->set_option.optlen);
	for (size_t i = 0; i < count; i++)
		if (paths[i].flags == (IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL))
			return use_path(cmd, &paths[i]);
	return command_refuse(cmd, EINVAL, "no path is primary and bidirectional");
}

static int set_tos(struct command *cmd)
{
	cmd->id->tos = cmd->in->option.byte;
	return 0;
}

static int set_reuse_addr(struct command *cmd)
{
	bool reuse = cmd->in->option.number;

	if (reuse ? cmd->id->state == ID_LISTEN : cmd->id->state != ID_IDLE)
		return command_refuse_state(cmd);
	cmd->id->reuse_addr = reuse;
	return 0;
}

static int set_af_only(struct command *cmd)
{
	if (cmd->id->state != ID_IDLE && cmd->id->state != ID_BOUND)
		return command_refuse_state(cmd);
	cmd->id->af_only = cmd->in->option.number;
	cmd->id->af_only_set = true;
	return 0;
}

static int set_ack_timeout(struct command *cmd)
{
	if (cmd->id->qp_type != IBV_QPT_RC && cmd->id->qp_type != IBV_QPT_XRC_SEND)
		return command_refuse(cmd, EINVAL, "only RC and XRC senders have an ACK timeout");
	cmd->id->ack_timeout = cmd->in->option.byte;
	cmd->id->ack_timeout_set = true;
	return 0;
}

int cm_set_option(struct command *cmd)
{
	static const struct {
		int (*set)(struct command *cmd);
		size_t size;
	} options[] = {
		[RDMA_OPTION_ID_TOS] = { set_tos, sizeof(uint8_t) },
		[RDMA_OPTION_ID_REUSEADDR] = { set_reuse_addr, sizeof(int32_t) },
		[RDMA_OPTION_ID_AFONLY] = { set_af_only, sizeof(int32_t) },
		[RDMA_OPTION_ID_ACK_TIMEOUT] = { set_ack_timeout, sizeof(uint8_t) },
	};
	const struct rdma_ucm_set_option *in = &cmd->in->set_option;

	if (in->level == RDMA_OPTION_IB && in->optname == RDMA_OPTION_IB_PATH)
		return set_path(cmd);
	if (in->level != RDMA_OPTION_ID || in->optname >= ARRAY_SIZE(options))
		return command_refuse(cmd, ENOSYS, "level %u has no option %u", in->level,
				      in->optname);
	if (in->optlen != options[in->optname].size)
		return command_refuse(cmd, EINVAL, "option %u takes %zu bytes, not %u", in->optname,
				      options[in->optname].size, in->optlen);
	return options[in->optname].set(cmd);
}
