// The host executor, as the communicator sees it.
#pragma once

#include <memory>
#include <span>

#include "base/settings.h"
#include "base/stream_timer.h"
#include "control/executor.h"
#include "control/session.h"
#include "host/message.h"

namespace tutti::host {

std::unique_ptr<Executor> create_executor(Session& session, const Settings& settings);

// Runs a group's tasks, whose executors all come from create_executor. Those with a null stream
// have finished on return. If one of those failed, this gives its executor, whose session holds
// the reason; otherwise null, even if a peer has failed since.
Executor* submit(std::span<const Task> tasks);

// Tagged messages, as tutti.h describes them. Any thread may call these.
uint64_t post_message(Executor& executor, const MessageRequest& request);
std::optional<MessageStatus> wait_for_message(Executor& executor, uint64_t message,
                                              std::optional<std::chrono::milliseconds> limit);
void cancel_message(Executor& executor, uint64_t message);

// Memory that other processes can map. free_memory is false for memory from elsewhere.
void* allocate_memory(size_t bytes);
bool free_memory(void* memory);

// Host streams, which make calls asynchronous. A handle that is not a live stream throws.
void* create_stream();
void destroy_stream(void* stream);
bool is_stream(const void* stream) noexcept;
// Both throw the first fault among the stream's calls, once.
void synchronize_stream(void* stream);
bool stream_is_idle(void* stream);
void add_stream_callback(void* stream, void (*callback)(ncclResult_t, void*), void* data);
// By two callbacks.
std::unique_ptr<StreamTimer> start_timer(void* stream);
// Throws on a callback's thread, if another is blocked in this executor until the callback returns.
void refuse_to_wait_for_blocked_thread(Executor& executor);
// Throws on a stream's callback, if some of the executor's calls cannot run before that returns.
void refuse_to_wait_in_callback(Executor& executor);

}  // namespace tutti::host
