#include "daemon/client/user_names.hpp"

#include "daemon/config/config.hpp"

namespace pinmem::client {
namespace {

constexpr std::chrono::milliseconds kPatience{200};
constexpr std::chrono::seconds kAskAgainAfter{10};

}  // namespace

void UserNames::find(uint32_t uid, Named named) {
    Entry& entry = entries_[uid];
    if (!entry.patience) {
        entry.name = concat(uid);
        entry.patience.emplace(reactor_, [&entry] { answer(entry); }).start(kPatience);
    }
    if (Clock::now() >= entry.ask_again) ask(uid, entry);
    if (!entry.patience->running()) return named(entry.name);
    entry.waiting.push_back(std::move(named));
}

void UserNames::ask(uint32_t uid, Entry& entry) {
    entry.ask_again = Clock::time_point::max();
    lane_.run([uid] { return config::user_name(uid); },
              [&entry](std::string name) {
                  if (name == entry.name) entry.ask_again = Clock::now() + kAskAgainAfter;
                  entry.name = std::move(name);
                  answer(entry);
              },
              uid);
}

void UserNames::answer(Entry& entry) {
    if (entry.patience) entry.patience->stop();
    for (const Named& named : std::exchange(entry.waiting, {})) named(entry.name);
}

}  // namespace pinmem::client
