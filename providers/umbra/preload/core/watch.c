// SPDX-License-Identifier: MIT
#include "preload/core/watch.h"

atomic_uint receive_watchers;
