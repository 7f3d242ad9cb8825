// SPDX-License-Identifier: MIT
#include "cli/launch/adapter.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "adapters/builtin.h"
#include "adapters/load.h"
#include "cli/common/cli.h"
#include "cli/launch/configure.h"
#include "cli/launch/option.h"
#include "cli/report/text.h"

/* A device takes 4 KiB. */
#define MAX_FILE (4u << 20)

static void report(void *path, unsigned int line, const char *message)
{
	if (line)
		cli_fail(0, "%s, line %u: %s", (const char *)path, line, message);
	else
		cli_fail(0, "%s: %s", (const char *)path, message);
}

static int refuse_name(const char *name)
{
	char names[128] = "";
	size_t used = 0;

	for (const struct builtin_profile *profile = builtin_profiles; profile->name; profile++)
		used += snprintf(names + used, sizeof(names) - used, " %s", profile->name);
	return cli_misuse("there is no adapter '%s', and no such file; the built-in ones are:%s",
			  name, names);
}

/* Windows' PowerShell saves a command's output so. Returns the new length. */
static size_t decode_utf16(char **text, size_t len)
{
	size_t room = 2 * len;
	char *start = cli_must(calloc(1, room + 1)), *in = *text, *out = start;
	iconv_t decoder = iconv_open("UTF-8", "UTF-16");

	if ((intptr_t)decoder == -1) {
		free(start);
		return len;
	}
	iconv(decoder, &in, &len, &out, &room);
	iconv_close(decoder);
	free(*text);
	*text = start;
	return out - start;
}

/* Returns a new string, or NULL having printed why. */
static char *read_text(const char *path, FILE *file)
{
	char *text = cli_must(calloc(1, MAX_FILE + 1));
	size_t len = fread(text, 1, MAX_FILE, file);
	const char *problem = ferror(file) ? strerror(errno) : NULL;

	if (!problem && len == MAX_FILE)
		problem = "it is too long for the output of `ibv_devinfo -v`";
	if (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2))
		len = decode_utf16(&text, len);
	if (!problem && strlen(text) != len)
		problem = "it is no text";
	if (!problem)
		return text;
	cli_fail(0, "cannot read %s: %s", path, problem);
	free(text);
	return NULL;
}

int adapter_open(const char *name, struct adapter *adapter)
{
	char title[sizeof(adapter->name)], *text;
	FILE *file;
	bool ok;

	if (adapter_find(name, adapter))
		return 0;
	file = fopen(name, "re");
	if (!file && errno == ENOENT && !strchr(name, '/'))
		return refuse_name(name);
	if (!file)
		return cli_fail(EXIT_USAGE, "cannot read %s: %s", name, strerror(errno));
	text = read_text(name, file);
	fclose(file);

	snprintf(title, sizeof(title), "%s", basename(name));
	text_make_valid(title);
	ok = text && adapter_load(title, text, adapter, report, (void *)name);
	free(text);
	return ok ? 0 : EXIT_USAGE;
}

static int take(const char *name)
{
	struct adapter adapter;
	int status = adapter_open(name, &adapter);

	if (!status)
		configure_set_adapter(&adapter);
	return status;
}

const struct run_option adapter_option = {
	.name = "adapter",
	.argument = "NAME|FILE",
	.summary = "Imitate this adapter; see `umbra show adapters`",
	.take = take,
};
