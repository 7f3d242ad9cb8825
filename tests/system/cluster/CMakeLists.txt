# SPDX-License-Identifier: MIT
umbra_add_script_test(cluster_settings settings.sh)
