// SPDX-License-Identifier: MIT
#include "adapters/listing.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "adapters/value.h"
#include "base/util.h"
#include "runtime/log.h"

#define MAX_LINE 256

/* Such lines of any release say nothing that Umbra imitates. A space is on each side of a name. */
static const char unused_keys[] =
	" node_guid sys_image_guid phys_port_cnt max_ee_rd_atom max_res_rd_atom max_ee_init_rd_atom"
	" max_ee max_rdd max_raw_ipv6_qp max_raw_ethy_qp max_total_mcast_qp_attach max_fmr"
	" max_map_per_fmr max_pkeys max_comp_cntr unknown_flags hca_core_clock raw_packet_caps"
	" tso_caps max_tso supported_qp rss_caps max_rwq_indirection_tables"
	" max_rwq_indirection_table_size rx_hash_function rx_hash_fields_mask max_wq_type_rq"
	" packet_pacing_caps qp_rate_limit_min qp_rate_limit_max max_rndv_hdr_size max_num_tags"
	" max_ops flags cq_moderation_caps pci_atomic_caps fetch_add swap compare_swap device_ports"
	" sm_lid port_lid port_lmc port_cap_flags port_cap_flags2 bad_pkey_cntr qkey_viol_cntr"
	" sm_sl pkey_tbl_len subnet_timeout init_type_reply effective_speed phys_state ";

/* Where ibv_devinfo's name is not the field's. */
static const struct {
	const char *key;
	const char *field;
} aliases[] = {
	{ "device_cap_flags_ex", "device_cap_flags" },
	{ "completion_timestamp_mask", "timestamp_mask" },
	{ "maximum_available_device_memory", "max_dm_size" },
};

struct reader {
	listing_report_fn *report;
	void *user;
	unsigned int line;

	bool in_device; /* and not in the rest of a terminal's session */
	bool is_ofed; /* of MLNX_OFED 4, which adds many lines of free text */
	bool after_max_ops;
	const struct field *open_flags; /* to which the following lines add */
	struct listing current;
	struct listing file; /* has only `like`, and the fields that hold for all devices */

	struct listing *chosen;
	bool has_chosen;
	bool ports_differ;
};

/* Returns false, for a caller that fails. */
static bool UMBRA_PRINTF(2, 3) say(const struct reader *reader, const char *fmt, ...)
{
	char message[2 * MAX_LINE];
	va_list args;

	va_start(args, fmt);
	vsnprintf(message, sizeof(message), fmt, args);
	va_end(args);
	reader->report(reader->user, reader->line, message);
	return false;
}

static void end_port(struct reader *reader)
{
	const struct listing *port = &reader->current;
	struct listing *chosen = reader->chosen;

	if (!port->line)
		return;
	if (!reader->has_chosen || (port->is_active && !chosen->is_active))
		*chosen = *port;
	else if (port->is_active == chosen->is_active)
		reader->ports_differ |=
			port->link_layer != chosen->link_layer ||
			memcmp(&port->values, &chosen->values, sizeof(port->values)) != 0;
	reader->has_chosen = true;
}

/* At an `hca_id`, or at a `like` that stands for one. */
static void begin_device(struct reader *reader)
{
	if (*reader->current.device) {
		end_port(reader);
		memset(&reader->current, 0, sizeof(reader->current));
	}
	reader->current.line = reader->line;
	reader->in_device = true;
}

static bool take_like(struct reader *reader, const char *value)
{
	struct listing *listing = &reader->file;

	if (!reader->current.line)
		begin_device(reader);
	snprintf(listing->like, sizeof(listing->like), "%s", value);
	listing->like_line = reader->line;
	return *value || say(reader, "like needs the name of a profile");
}

static bool take_port(struct reader *reader, const char *value)
{
	struct listing *port = &reader->current;

	if (*port->port) {
		end_port(reader);
		for (const struct field *field = adapter_fields; field->name; field++)
			if (field->traits & FIELD_OF_PORT)
				port->given &= ~field_bit(field);
		port->is_active = false;
		port->has_roce_v1 = false;
		port->has_roce_v2 = false;
	}
	snprintf(port->port, sizeof(port->port), "%s", value);
	return isdigit((unsigned char)*value) || say(reader, "port is '%s', not a number", value);
}

static bool take_transport(struct reader *reader, const char *value)
{
	return strcasestr(value, "InfiniBand") ||
	       say(reader,
		   "transport is '%s', and Umbra has only InfiniBand's, which RoCE uses too",
		   value);
}

static bool take_link_layer(struct reader *reader, const char *value)
{
	if (!strcasecmp(value, "InfiniBand") || !strcasecmp(value, "IB"))
		reader->current.link_layer = IBV_LINK_LAYER_INFINIBAND;
	else if (!strcasecmp(value, "Ethernet"))
		reader->current.link_layer = IBV_LINK_LAYER_ETHERNET;
	else
		return say(reader, "link_layer is '%s', not InfiniBand or Ethernet", value);
	return true;
}

static bool take_state(struct reader *reader, const char *value)
{
	reader->current.is_active = strcasestr(value, "ACTIVE");
	return true;
}

/* Of a GID only the type counts, which older releases do not print. */
static bool take_gid(struct reader *reader, const char *value)
{
	reader->current.has_roce_v1 |= !!strcasestr(value, "RoCE v1");
	reader->current.has_roce_v2 |= !!strcasestr(value, "RoCE v2");
	return true;
}

/* Every release prints this with -v, after all of a device's fields that are not optional. */
static bool take_ack_delay(struct reader *reader, const char *value)
{
	reader->current.is_complete = true;
	return true;
}

static bool take_ofed_flags(struct reader *reader, const char *value)
{
	reader->is_ofed = true;
	return true;
}

static const struct {
	const char *key;
	bool (*take)(struct reader *reader, const char *value);
} handlers[] = {
	{ "like", take_like },
	{ "port", take_port },
	{ "transport", take_transport },
	{ "link_layer", take_link_layer },
	{ "state", take_state },
	{ "gid", take_gid },
	{ "local_ca_ack_delay", take_ack_delay },
	{ "device_cap_exp_flags", take_ofed_flags },
};

static bool take_field(struct reader *reader, const struct field *field, const char *key,
		       const char *value)
{
	struct listing *listing = field->traits & FIELD_OF_FILE ? &reader->file : &reader->current;
	const char *expected;
	int err;

	/* The capabilities of tag matching have a max_sge of their own. */
	if (!strcmp(key, "max_sge") && reader->after_max_ops)
		return true;
	/* Some drivers leave the extended flags empty. */
	if (!strcmp(key, "device_cap_flags_ex") && !strcmp(value, "0x0"))
		return true;
	if (field->syntax == SYNTAX_DEVICE) {
		begin_device(reader);
		snprintf(listing->device, sizeof(listing->device), "%s", value);
	}
	err = value_read(&listing->values, field, value, &expected);
	if (err == EINVAL)
		return say(reader, "%s is '%s', not %s", key, value, expected);
	if (!err)
		listing->given |= field_bit(field);
	if (field->syntax == SYNTAX_ODP)
		reader->open_flags = field;
	return true;
}

static bool take_pair(struct reader *reader, const char *key, const char *value)
{
	const struct field *field = field_find(key);
	char padded[MAX_LINE + 2];

	for (size_t i = 0; i < ARRAY_SIZE(aliases); i++)
		if (!strcmp(key, aliases[i].key))
			field = field_find(aliases[i].field);
	if (field)
		return take_field(reader, field, key, value);
	for (size_t i = 0; i < ARRAY_SIZE(handlers); i++)
		if (!strcmp(key, handlers[i].key))
			return handlers[i].take(reader, value);

	/* It may be a typing error, but also a later release's. */
	snprintf(padded, sizeof(padded), " %s ", key);
	if (!strstr(unused_keys, padded) && !reader->is_ofed)
		say(reader, "%s is unknown, and is ignored", key);
	return true;
}

static bool ends_with(const char *line, const char *end)
{
	return strlen(line) >= strlen(end) && !strcmp(line + strlen(line) - strlen(end), end);
}

/* Such a line names a flag of the attribute above it, or says that a feature is missing. */
static bool take_words(struct reader *reader, const char *line)
{
	const struct field *field = reader->open_flags;
	struct adapter *values = &reader->current.values;
	bool is_flag = isupper((unsigned char)*line) &&
		       !line[strspn(line, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")];

	if (field)
		field_set(values, field,
			  field_within_reach(field,
					     field_get(values, field) | value_odp_flags(line)));
	return is_flag || !strcmp(line, "NO SUPPORT") || !strcmp(line, "Delay drop") ||
	       ends_with(line, " not supported") || ends_with(line, " offload") ||
	       reader->is_ofed ||
	       say(reader, "'%s' is no line of `ibv_devinfo -v`: expected NAME: VALUE", line);
}

/* Gives the name before a colon in lower case, with no spaces and no index. Returns the value. */
static const char *split(const char *line, char key[MAX_LINE])
{
	const char *colon = strchr(line, ':');
	size_t len = strcspn(line, ":[");

	while (len && line[len - 1] == ' ')
		len--;
	for (size_t i = 0; i < len; i++)
		key[i] = (char)(line[i] == ' ' ? '_' : tolower((unsigned char)line[i]));
	key[len] = '\0';
	return colon && len ? colon + 1 + strspn(colon + 1, " ") : NULL;
}

/* A shell's prompt, with or without a command, or the fence of a block in Markdown. */
static bool ends_output(const char *line)
{
	for (const char *sign = strpbrk(line, "$#%>"); sign; sign = strpbrk(sign + 1, "$#%>"))
		if (!sign[1] || sign[1] == ' ')
			return true;
	return !strncmp(line, "```", 3) || strstr(line, "ibv_devinfo");
}

static bool take_line(struct reader *reader, const char *line)
{
	const struct field *field;
	char key[MAX_LINE];
	const char *value;
	bool ok;

	if (!*line || *line == '#' || !strcmp(line, "..."))
		return true;
	value = split(line, key);
	field = value ? field_find(key) : NULL;
	if (field) {
		if (!reader->in_device && field->syntax != SYNTAX_DEVICE &&
		    !(field->traits & FIELD_OF_FILE))
			return say(reader,
				   "%s belongs to no device: put it below a line hca_id or like",
				   key);
	} else if (!value || strcmp(key, "like") != 0) {
		reader->in_device = reader->in_device && !ends_output(line);
		if (!reader->in_device)
			return true;
		if (!value)
			return take_words(reader, line);
	}
	reader->open_flags = NULL;
	ok = take_pair(reader, key, value);
	reader->after_max_ops = !strcmp(key, "max_ops");
	return ok;
}

/* The length of the blank at @text, which may be a web page's or a byte order mark; or zero. */
static size_t blank_at(const char *text)
{
	static const char *const blanks[] = { " ", "\t", "\xc2\xa0", "\xef\xbb\xbf" };

	for (size_t i = 0; i < ARRAY_SIZE(blanks); i++)
		if (!strncmp(text, blanks[i], strlen(blanks[i])))
			return strlen(blanks[i]);
	return 0;
}

/* Copies a line, or what fits of it, with one space between words. Returns the rest of @text. */
static const char *next_line(const char *text, char line[MAX_LINE])
{
	const char *end = text + strcspn(text, "\r\n");
	size_t len = 0;

	for (; text < end && len < MAX_LINE - 1; text += max_u64(blank_at(text), 1)) {
		if (!blank_at(text))
			line[len++] = *text;
		else if (len && line[len - 1] != ' ')
			line[len++] = ' ';
	}
	line[len && line[len - 1] == ' ' ? len - 1 : len] = '\0';
	end += *end == '\r';
	return end + (*end == '\n');
}

static void add_file_lines(struct listing *listing, const struct listing *file)
{
	for (const struct field *field = adapter_fields; field->name; field++)
		if (file->given & field_bit(field))
			field_copy(&listing->values, &file->values, field);
	listing->given |= file->given;
	memcpy(listing->like, file->like, sizeof(file->like));
	listing->like_line = file->like_line;
}

bool listing_read(const char *text, struct listing *listing, listing_report_fn *report, void *user)
{
	struct reader reader = { .report = report, .user = user, .chosen = listing };
	char line[MAX_LINE];

	while (*text) {
		text = next_line(text, line);
		reader.line++;
		if (!take_line(&reader, line))
			return false;
	}
	end_port(&reader);
	if (!reader.has_chosen) {
		reader.line = 0;
		return say(
			&reader,
			"it has no line hca_id, with which the output of `ibv_devinfo -v` begins");
	}
	add_file_lines(listing, &reader.file);
	reader.line = listing->line;
	if (reader.ports_differ)
		say(&reader, "the file's ports differ; imitating port %s of %s", listing->port,
		    listing->device);
	return true;
}
