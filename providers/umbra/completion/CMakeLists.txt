# SPDX-License-Identifier: MIT
install(FILES umbra.bash RENAME umbra
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
