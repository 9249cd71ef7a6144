// The logging functions that plugins receive.
#pragma once

#include <nccl_logger.h>

#include <string>
#include <vector>

namespace tutti {

// Its warnings concern settings, so they are shown by default.
__attribute__((format(printf, 5, 6))) void log_for_env_plugin(ncclDebugLogLevel level,
                                                              unsigned long flags, const char* file,
                                                              int line, const char* format, ...);

// For the other kinds of plugin. Its warnings are shown from NCCL_DEBUG=WARN up.
__attribute__((format(printf, 5, 6))) void log_for_plugin(ncclDebugLogLevel level,
                                                          unsigned long flags, const char* file,
                                                          int line, const char* format, ...);

// Until a plugin's init returns, the logging settings are unknown, so its lines are held back.
void hold_plugin_lines();
// Logs the held lines, and returns the warnings among them.
std::vector<std::string> release_plugin_lines();

}  // namespace tutti
