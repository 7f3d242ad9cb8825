// SPDX-License-Identifier: MIT
#include "device/step.h"

#include <stdarg.h>
#include <stdio.h>

enum outcome step_fail(struct step *step, enum ibv_wc_status status, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(step->why, sizeof(step->why), fmt, args);
	va_end(args);
	step->status = status;
	return STEP_FAILED;
}

enum outcome step_wait(struct step *step, enum outcome outcome, const char *fmt, ...)
{
	va_list args;

	if (step->explain) {
		va_start(args, fmt);
		vsnprintf(step->why, sizeof(step->why), fmt, args);
		va_end(args);
	}
	return outcome;
}
