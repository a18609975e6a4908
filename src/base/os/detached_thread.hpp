#pragma once

#include <functional>

namespace marquet {

// Runs `body`, which must not throw, on a new thread that nothing joins. The thread takes no signals: they
// are the application's business. Throws LimitExceeded if the system refuses.
void start_detached_thread(std::function<void()> body);

}  // namespace marquet
