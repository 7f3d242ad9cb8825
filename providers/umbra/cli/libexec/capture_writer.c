// SPDX-License-Identifier: MIT
/*
 * Turns the daemon's stream, on standard input, into the pcap file that its argument names. It is a
 * program of its own so that neither umbra nor the daemon loads libpcap, or waits for a disk.
 */
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <pcap/pcap.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/report/text.h"
#include "proto/capture.h"
#include "runtime/log.h"
#include "runtime/settings.h"

#define BUFFER_BYTES (1 << 20)

/* Wireshark takes InfiniBand frames only as records of Endace's format, which is ibdump's too. */
#define ERF_TYPE_INFINIBAND 21
#define ERF_VARYING_LENGTH 0x04

struct erf_header {
	uint64_t time; /* little-endian: seconds << 32 | their fraction */
	uint8_t type;
	uint8_t flags;
	uint16_t record_length; /* big-endian from here on */
	uint16_t losses;
	uint16_t wire_length;
};

static const char *path;
static bool is_infiniband;
static pcap_dumper_t *dumper;

static _Noreturn UMBRA_PRINTF(1, 2) void die(const char *fmt, ...)
{
	char text[8192];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	text_make_printable(text);
	fprintf(stderr, "umbra: %s\n", text);
	exit(EXIT_FAILURE);
}

static _Noreturn void cannot_write(void)
{
	die("cannot write the capture to %s: %s", path, strerror(errno));
}

static void flush(void)
{
	if (ferror(pcap_dump_file(dumper)) || pcap_dump_flush(dumper))
		cannot_write();
}

static void find_link_layer(void)
{
	struct fabric_settings settings;
	struct umbra_fabric fabric;
	char why[1024];
	int err;

	if (umbra_fabric_open(&fabric, false, why, sizeof(why)))
		die("%s", why);
	err = settings_load(fabric.fd, &settings);
	if (err)
		die("cannot read the fabric's settings: %s", strerror(err));
	is_infiniband = adapter_is_infiniband(&settings.adapter);
	umbra_fabric_close(&fabric);
}

static void open_file(void)
{
	static char buffer[BUFFER_BYTES];
	FILE *file = fopen(path, "we");
	pcap_t *pcap;

	if (!file)
		cannot_write();
	setvbuf(file, buffer, _IOFBF, sizeof(buffer));
	pcap = pcap_open_dead_with_tstamp_precision(is_infiniband ? DLT_ERF : DLT_EN10MB,
						    CAPTURE_MAX_FRAME, PCAP_TSTAMP_PRECISION_MICRO);
	dumper = pcap ? pcap_dump_fopen(pcap, file) : NULL;
	if (!dumper)
		cannot_write();
	pcap_close(pcap);
	flush();
}

static struct erf_header erf_header_of(const struct capture_record *record)
{
	uint64_t fraction = (record->time_ns % NSEC_PER_SEC << 32) / NSEC_PER_SEC;

	return (struct erf_header){
		.time = htole64(record->time_ns / NSEC_PER_SEC << 32 | fraction),
		.type = ERF_TYPE_INFINIBAND,
		.flags = ERF_VARYING_LENGTH,
		.record_length = htobe16(sizeof(struct erf_header) + record->captured),
		.wire_length = htobe16(record->length),
	};
}

static void dump(const struct capture_record *record, const uint8_t *frame)
{
	static uint8_t wrapped[sizeof(struct erf_header) + CAPTURE_MAX_FRAME];
	struct pcap_pkthdr header = {
		.ts = { (time_t)(record->time_ns / NSEC_PER_SEC),
			(suseconds_t)(record->time_ns % NSEC_PER_SEC / 1000) },
		.caplen = record->captured,
		.len = record->length,
	};

	if (is_infiniband) {
		const struct erf_header erf = erf_header_of(record);

		memcpy(mempcpy(wrapped, &erf, sizeof(erf)), frame, record->captured);
		header.caplen += sizeof(erf);
		header.len += sizeof(erf);
		frame = wrapped;
	}
	pcap_dump((u_char *)dumper, &header, frame);
}

/* Returns the number of frames that the daemon has missed. */
static uint64_t copy_frames(void)
{
	static uint8_t buffer[BUFFER_BYTES];
	struct capture_record record;
	size_t filled = 0;
	ssize_t got;

	while ((got = read(STDIN_FILENO, buffer + filled, sizeof(buffer) - filled)) > 0) {
		const uint8_t *at = buffer;

		for (filled += got; filled >= sizeof(record);) {
			memcpy(&record, at, sizeof(record));
			if (!record.length)
				return record.missed;
			if (record.captured > CAPTURE_MAX_FRAME)
				die("%s is incomplete: the daemon's stream is damaged", path);
			if (filled - sizeof(record) < record.captured)
				break;
			dump(&record, at + sizeof(record));
			at += sizeof(record) + record.captured;
			filled -= sizeof(record) + record.captured;
		}
		memmove(buffer, at, filled);
		/* Someone may be watching the file grow. */
		flush();
	}
	die("%s is incomplete: the daemon has ended the capture early", path);
}

int main(int argc, char **argv)
{
	uint64_t missed;

	if (argc != 2) {
		fputs("this program is started by `umbra run --capture`, never by hand\n", stderr);
		return 2;
	}
	path = argv[1];
	find_link_layer();
	open_file();
	prctl(PR_SET_PDEATHSIG, 0);
	if (write(STDIN_FILENO, "", 1) != 1)
		return EXIT_FAILURE;
	missed = copy_frames();
	flush();
	/* pcap_dump_close() would hide an error, and some file systems report theirs only now. */
	if (fclose(pcap_dump_file(dumper)))
		cannot_write();
	if (missed)
		die("%s lacks %" PRIu64 " frames: it was not written fast enough", path, missed);
	return EXIT_SUCCESS;
}
