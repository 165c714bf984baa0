// Other processes: programs, and forked children that run a lambda in step with their parent.
//
// An exit status is the exit code, or 128 plus the signal, as in a shell. A process that is still
// running is killed when its object is destroyed, or when the thread that started it ends.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "common/fd.hpp"
#include "tests/support/harness.hpp"

namespace pinmem::test {

inline constexpr int kKilled = 128 + SIGKILL;

struct User {
    uid_t uid = 0;
    gid_t gid = 0;
    std::vector<gid_t> groups;  // supplementary
};

// Accounts that Debian and Ubuntu always have. dbus-daemon turns away a uid with no account.
inline const User kNobody{.uid = 65534, .gid = 65534};
inline const User kGames{.uid = 5, .gid = 60};

class Process {
public:
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    ~Process();

    pid_t pid() const { return pid_; }
    bool running();
    void signal(int number);
    // Returns once SIGSTOP has taken effect.
    void suspend();
    // Returns the exit status. Throws if it still runs after `limit`.
    int wait(Duration limit = kPatience);
    int kill();

protected:
    Process() = default;
    // True in the child, which then runs as `user` and gets `orphan_signal` if its parent dies.
    bool fork_as(const std::optional<User>& user, int orphan_signal);

private:
    pid_t pid_ = -1;
    std::optional<int> status_;
};

struct ProgramOptions {
    std::vector<std::string> env;  // on top of ours: "NAME=value" sets, "NAME" unsets
    std::optional<User> user;
    std::string input;
    std::string log_path;               // append stdout and stderr here instead of capturing them
    std::function<void()> before_exec;  // in the child, as `user`
    int orphan_signal = SIGKILL;
};

class Program : public Process {
public:
    // A name without a slash is looked up in $PATH.
    explicit Program(const std::vector<std::string>& argv, const ProgramOptions& options = {});

    // What it has written so far.
    std::string out() const;
    std::string err() const;

private:
    Fd out_;
    Fd err_;
};

struct Output {
    int status = 0;
    std::string out;
    std::string err;
};

Output run(const std::vector<std::string>& argv, const ProgramOptions& options = {});

// One end of the line between a child and its parent. Receiving throws if the other end has gone.
class Link {
public:
    void send(std::string_view text = {});
    std::string receive();
    void send_number(int64_t number) { send(concat(number)); }
    int64_t receive_number() { return std::stoll(receive()); }
    void send_fd(int fd);
    Fd receive_fd();
    // Returns once the other end has called it too.
    void meet();
    // Meets, and then waits to be killed.
    [[noreturn]] void meet_and_stay();

private:
    friend class Child;
    Fd socket_;
};

// Exits with 1 if the body throws or fails an EXPECT, so check wait(). It inherits the parent's
// mappings and fds, and so keeps their leases alive: start it before acquiring.
class Child : public Process, public Link {
public:
    using Body = std::function<void(Link& parent)>;
    explicit Child(const Body& body) : Child(std::nullopt, body) {}
    Child(const std::optional<User>& user, const Body& body);
};

// Runs `body` in a child to its end, and returns the exit status.
[[nodiscard]] int in_child(const std::function<void()>& body, const std::optional<User>& user = {});

// Sets this process's soft and hard limit.
void set_limit(int resource, uint64_t value);

}  // namespace pinmem::test
