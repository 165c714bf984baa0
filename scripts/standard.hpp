// The headers that nearly every file reads. The test and sanitizer builds precompile them, and
// give them to every C++ file. clang-tidy and the release builds do not.
#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <variant>
#include <vector>

// From GoogleTest's pkg-config file.
#ifdef GTEST_HAS_PTHREAD
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#endif
