// SPDX-License-Identifier: MIT
#include "cli/inspect/hosts.h"

#include <arpa/inet.h>
#include <errno.h>
#include <json.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/common/cli.h"
#include "runtime/hosts.h"

static struct json_object *row_of(const struct fabric_settings *settings, unsigned int host)
{
	struct json_object *row = cli_must(json_object_new_object());
	struct json_object *addresses = cli_must(json_object_new_array());
	char name[HOST_NAME_MAX + 1];

	/* A lone host is the machine itself. */
	if (settings->num_hosts > 1 || gethostname(name, sizeof(name)))
		host_name(name, host);
	for (unsigned int device = 0; device < settings->num_devices; device++) {
		const char *text = inet_ntoa(host_address(settings, host, device));

		json_object_array_add(addresses, json_object_new_string(text));
	}
	json_object_object_add(row, "host", json_object_new_uint64(host + 1));
	json_object_object_add(row, "name", json_object_new_string(name));
	json_object_object_add(row, "addresses", addresses);
	return row;
}

struct json_object *hosts_fetch(void)
{
	struct fabric_settings settings;
	struct umbra_fabric fabric;
	struct json_object *rows;
	bool exists = false;
	char why[1024];
	int err = umbra_fabric_open(&fabric, false, why, sizeof(why));

	if (!err) {
		err = settings_load(fabric.fd, &settings);
		exists = !err && (settings.is_up || umbra_fabric_is_occupied(&fabric));
		umbra_fabric_close(&fabric);
		umbra_explain(
			why, sizeof(why), err, "cannot read %s/" UMBRA_FABRIC_SETTINGS ": %s",
			fabric.path,
			err == EPROTONOSUPPORT ?
				"another build of Umbra has started the fabric; run `umbra down`" :
				strerror(err));
	}
	if (err && err != ENOENT && err != ESTALE) {
		cli_fail(EXIT_FAILURE, "%s", why);
		return NULL;
	}
	rows = cli_must(json_object_new_array());
	for (unsigned int host = 0; exists && host < settings.num_hosts; host++)
		json_object_array_add(rows, row_of(&settings, host));
	return rows;
}
