#pragma once

namespace marquet::cpu {

// Whether some of this many threads will be on much slower cores than others. It then pays to cut each
// thread's share into several tasks, even where each task repeats some work.
bool has_slow_threads(int threads);

}  // namespace marquet::cpu
