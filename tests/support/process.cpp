#include "tests/support/process.hpp"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>

#include "common/files.hpp"
#include "protocol/transport.hpp"

namespace pinmem::test {
namespace {

constexpr int kCannotRun = 127;

Fd scratch_file() {
    return Fd(static_cast<int>(must_call(::memfd_create("capture", MFD_CLOEXEC), "memfd_create")));
}

std::string contents(const Fd& file) {
    return must(read_file(concat("/proc/self/fd/", file.get())));
}

std::vector<std::string> environment_with(const std::vector<std::string>& changes) {
    std::vector<std::string> entries;
    for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
    for (const std::string& change : changes) {
        const std::string prefix = change.substr(0, change.find('=')) + '=';
        std::erase_if(entries, [&](const std::string& old) { return old.starts_with(prefix); });
        if (change.starts_with(prefix)) entries.push_back(change);
    }
    return entries;
}

std::vector<char*> pointers_to(const std::vector<std::string>& texts) {
    std::vector<char*> pointers;
    pointers.reserve(texts.size() + 1);
    for (const std::string& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
    pointers.push_back(nullptr);
    return pointers;
}

// Ends a forked child without running the parent's destructors.
[[noreturn]] void finish_child(const std::function<void()>& body, int status_if_thrown) {
    const int earlier = reporter().count();
    int status = 0;
    try {
        body();
        status = reporter().count() > earlier ? 1 : 0;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "in child %d: %s\n", ::getpid(), error.what());
        status = status_if_thrown;
    }
    std::fflush(nullptr);
    ::_exit(status);
}

protocol::Packet next_packet(const Fd& socket, protocol::PacketBuffer& buffer) {
    pollfd readable{.fd = socket.get(), .events = POLLIN};
    if (TEMP_FAILURE_RETRY(::poll(&readable, 1, 2 * kPatience.count())) != 1) {
        give_up("the other process did not reach its next step");
    }
    protocol::Packet packet;
    if (protocol::receive_packet(socket.get(), buffer, packet) != 0 || packet.bytes.empty()) {
        give_up("the other process ended before its next step");
    }
    return packet;
}

}  // namespace

Process::~Process() {
    if (pid_ <= 0 || status_) return;
    ::kill(pid_, SIGKILL);
    TEMP_FAILURE_RETRY(::waitpid(pid_, nullptr, 0));
}

bool Process::fork_as(const std::optional<User>& user, int orphan_signal) {
    std::fflush(nullptr);
    const pid_t parent = ::getpid();
    pid_ = static_cast<pid_t>(must_call(::fork(), "fork"));
    if (pid_ != 0) return false;
    if (user && (::setgroups(user->groups.size(), user->groups.data()) != 0 ||
                 ::setgid(user->gid) != 0 || ::setuid(user->uid) != 0)) {
        std::perror("cannot change user");
        ::_exit(kCannotRun);
    }
    // Changing user clears both of these.
    ::prctl(PR_SET_DUMPABLE, 1);
    ::prctl(PR_SET_PDEATHSIG, orphan_signal);
    if (::getppid() != parent) ::_exit(kCannotRun);
    return true;
}

bool Process::running() {
    int raw = 0;
    if (!status_ && ::waitpid(pid_, &raw, WNOHANG) == pid_) {
        status_ = WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw);
    }
    return !status_;
}

void Process::signal(int number) {
    if (running()) must_call(::kill(pid_, number), "kill");
}

void Process::suspend() {
    signal(SIGSTOP);
    siginfo_t info{};
    must_call(::waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT), "waitid");
}

int Process::wait(Duration limit) {
    if (!wait_until([this] { return !running(); }, limit) || !status_) {
        give_up("process ", pid_, " still runs after ", limit.count(), " ms");
    }
    return *status_;
}

int Process::kill() {
    signal(SIGKILL);
    return wait();
}

Program::Program(const std::vector<std::string>& argv, const ProgramOptions& options) {
    if (options.log_path.empty()) {
        out_ = scratch_file();
        err_ = scratch_file();
    } else {
        out_.reset(
            ::open(options.log_path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644));
        err_.reset(static_cast<int>(must_call(::fcntl(out_.get(), F_DUPFD_CLOEXEC, 0), "the log")));
    }
    const Fd input = scratch_file();
    must_call(::pwrite(input.get(), options.input.data(), options.input.size(), 0), "pwrite");
    // Another user may be unable to enter the folders above the build.
    const bool by_fd = options.user && contains(argv.at(0), "/");
    const Fd image(by_fd ? ::open(argv[0].c_str(), O_PATH | O_CLOEXEC) : -1);

    // All made before the fork: a sanitizer's malloc can deadlock in a threaded process's child.
    const std::vector<std::string> environment = environment_with(options.env);
    std::vector<char*> variables = pointers_to(environment);
    const std::vector<char*> words = pointers_to(argv);
    const std::function<void()> exec = [&] {
        ::dup2(input.get(), STDIN_FILENO);
        ::dup2(out_.get(), STDOUT_FILENO);
        ::dup2(err_.get(), STDERR_FILENO);
        environ = variables.data();
        if (options.before_exec) options.before_exec();
        ::execvp(argv.at(0).c_str(), words.data());
        if (image) ::fexecve(image.get(), words.data(), environ);
        must_call(-1, argv[0].c_str());
    };
    if (fork_as(options.user, options.orphan_signal)) finish_child(exec, kCannotRun);
}

std::string Program::out() const {
    return contents(out_);
}

std::string Program::err() const {
    return contents(err_);
}

Output run(const std::vector<std::string>& argv, const ProgramOptions& options) {
    Program program(argv, options);
    const int status = program.wait();
    return {status, program.out(), program.err()};
}

// Each packet starts with a filler, because an empty one reads as the end of the stream.
void Link::send(std::string_view text) {
    if (protocol::send_packet(socket_.get(), concat('.', text)) != 0) {
        give_up("the other process ended before its next step");
    }
}

std::string Link::receive() {
    protocol::PacketBuffer buffer;
    return std::string(next_packet(socket_, buffer).bytes.substr(1));
}

void Link::send_fd(int fd) {
    if (protocol::send_packet(socket_.get(), ".", {&fd, 1}) != 0) give_up("cannot send an fd");
}

Fd Link::receive_fd() {
    protocol::PacketBuffer buffer;
    return std::move(next_packet(socket_, buffer).fds.at(0));
}

void Link::meet() {
    send();
    receive();
}

void Link::meet_and_stay() {
    meet();
    for (;;) ::pause();
}

Child::Child(const std::optional<User>& user, const Body& body) {
    std::array<int, 2> ends{};
    must_call(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    socket_.reset(ends[0]);
    Fd childs_end(ends[1]);
    if (!fork_as(user, SIGKILL)) return;
    socket_ = std::move(childs_end);
    finish_child([&] { body(*this); }, 1);
}

int in_child(const std::function<void()>& body, const std::optional<User>& user) {
    return Child(user, [&](Link&) { body(); }).wait();
}

void set_limit(int resource, uint64_t value) {
    const rlimit limit{value, value};
    must_call(::setrlimit(static_cast<__rlimit_resource_t>(resource), &limit), "setrlimit");
}

}  // namespace pinmem::test
